"""Array and loop jobs that have no performance target, including those on which JAX is faster."""

from functools import partial

import numpy as np

import tinygrad_lite as tg

from . import peers
from .data import build_jax_call, build_tinygrad_call, flatten_result
from .jobs import Job, sample_normal
from .timing import assert_results_match, format_duration, measure_mean_seconds, print_row, print_table_header
from .workloads import step_pendulum


def build_least_squares_loss(xp, scan):
    return lambda w, X, y: xp.mean((X @ w - y) ** 2)


def build_poisson_loss(xp, scan):
    return lambda w, X, y: xp.sum(xp.exp(X @ w) - y * (X @ w))


def build_garch_loss(xp, scan):
    def compute_loss(p, returns):
        def step(variance, x):
            return p[0] + p[1] * x * x + p[2] * variance, xp.log(variance) + x * x / variance

        return xp.sum(scan(step, 1.0, returns)[1])

    return compute_loss


def build_rnn_loss(xp, scan):
    def compute_loss(W, xs):
        final_state, _ = scan(lambda h, x: (xp.tanh(W @ h + x), None), xp.zeros(len(W)), xs)
        return xp.sum(final_state**2)

    return compute_loss


def build_heat_energy(xp, scan):
    def compute_energy(rate, u):
        final_state, _ = scan(
            lambda u, _: (u + rate * (xp.roll(u, 1) - 2 * u + xp.roll(u, -1)), None), u, None, 200
        )
        return xp.sum(final_state**2)

    return compute_energy


def build_regression_generator(row_count):
    return lambda column_count: (
        0.1 * sample_normal(column_count),
        sample_normal(row_count, column_count),
        sample_normal(row_count),
    )


def generate_rnn_data(width):
    return sample_normal(width, width) / width**0.5, sample_normal(500, width)


JOBS = [
    Job(
        "Least squares",
        "1,000 × 10",
        "value_and_grad",
        build_least_squares_loss,
        build_regression_generator(1000),
        10,
    ),
    Job(
        "Least squares",
        "2,000 × 50",
        "value_and_grad",
        build_least_squares_loss,
        build_regression_generator(2000),
        50,
    ),
    Job(
        "Least squares",
        "10,000 × 100",
        "value_and_grad",
        build_least_squares_loss,
        build_regression_generator(10_000),
        100,
    ),
    Job(
        "Poisson regression",
        "Hessian, 5,000 × 12",
        "hessian",
        build_poisson_loss,
        build_regression_generator(5000),
        12,
    ),
    Job(
        "Poisson regression",
        "Hessian, 2,000 × 50",
        "hessian",
        build_poisson_loss,
        build_regression_generator(2000),
        50,
    ),
    Job(
        "GARCH",
        "5,000 steps",
        "value_and_grad",
        build_garch_loss,
        lambda n: (np.array([0.1, 0.1, 0.8]), sample_normal(n)),
        5000,
    ),
    Job("An RNN as a scan", "8 wide, 500 steps", "grad", build_rnn_loss, generate_rnn_data, 8),
    Job("An RNN as a scan", "32 wide, 500 steps", "grad", build_rnn_loss, generate_rnn_data, 32),
    Job(
        "Heat on a ring",
        "300 cells, 200 steps",
        "grad",
        build_heat_energy,
        lambda n: (0.2, sample_normal(n)),
        300,
    ),
]


def build_pendulum_simulation(xp, scan):
    def compute_final_angle(p):
        return scan(lambda state, _: (step_pendulum(*state, p, xp.sin), None), (1.0, 0.0), None, 1000)[0][0]

    return compute_final_angle


def build_logistic_map(xp, scan):
    return lambda p: scan(lambda x, _: (3.5 * p[0] * x * (1 - x), x), 0.3, None, 300)[1]


MAP_JOBS = {
    "A pendulum of 1,000 steps": (build_pendulum_simulation, None),
    "Its gradient": (build_pendulum_simulation, "grad"),
    "The logistic map, 300 steps kept": (build_logistic_map, None),
}


def build_map_calls(build_function, derivative):
    """Return each library's call on 1,000 rows of parameters. `derivative` is a transform's name or None."""
    jax, jnp = peers.import_jax()
    rows = np.random.default_rng(0).random((1000, 2))
    our_function = build_function(np, tg.scan)
    jax_function = build_function(jnp, jax.lax.scan)
    if derivative:
        our_function = getattr(tg, derivative)(our_function)
        jax_function = getattr(jax, derivative)(jax_function)
    compiled = jax.jit(jax.vmap(jax_function))
    device_arguments = jnp.asarray(rows)
    return {
        "ours": partial(tg.jit(our_function).map, rows),
        "JAX": lambda: jax.block_until_ready(compiled(device_arguments)),
    }


def report_comparison(description, calls):
    assert_results_match(description, {name: flatten_result(call()) for name, call in calls.items()})
    times = measure_mean_seconds(calls, rounds=5, min_seconds=0.2)
    print_row(description, *map(format_duration, times.values()), f"{times['JAX'] / times['ours']:.1f}×")


def run_suite():
    print_table_header("Data and loops: other jobs", "Work", "Ours", "JAX", "Ratio")
    for job in JOBS:
        report_comparison(
            f"{job.name}: {job.description}",
            {"ours": build_tinygrad_call(job, job.size), "JAX": build_jax_call(job)},
        )
    print_table_header("Data and loops: `.map` over 1,000 rows", "Work", "Ours", "JAX's `vmap`", "Ratio")
    for description, map_job in MAP_JOBS.items():
        report_comparison(description, build_map_calls(*map_job))
