"""Array and loop jobs: first-call and steady-state times, against JAX and compiled CasADi."""

import statistics
from dataclasses import replace
from functools import partial

import numpy as np

import tinygrad_lite as tg

from . import peers
from .jobs import JOBS, step_lotka_volterra
from .timing import (
    assert_results_match,
    format_duration,
    format_target,
    measure_mean_seconds,
    measure_seconds,
    print_row,
    print_table_header,
)


def build_tinygrad_call(job, size):
    compiled = tg.jit(getattr(tg, job.derivative)(job.build_function(np, tg.scan)))
    return partial(compiled, *job.build_arguments(size))


def build_jax_call(job):
    jax, jnp = peers.import_jax()
    derivative = jax.jacfwd if job.derivative == "jacobian" else getattr(jax, job.derivative)
    compiled = jax.jit(derivative(job.build_function(jnp, jax.lax.scan)))
    device_arguments = list(map(jnp.asarray, job.build_arguments(job.size)))
    return lambda: jax.block_until_ready(compiled(*device_arguments))


def build_casadi_predator_call(job):
    import casadi

    state = casadi.SX.sym("state", 2)
    p = casadi.SX.sym("p", 4)
    point = casadi.MX.sym("point", 4)
    step = casadi.Function(
        "step", [state, p], [casadi.vertcat(*step_lotka_volterra((state[0], state[1]), p))]
    )
    final_state = step.fold(job.size)([1.0, 0.5], casadi.repmat(point, 1, job.size))
    loss = (final_state[0] - 2) ** 2 + (final_state[1] - 1) ** 2
    call, [input_buffer], results = peers.compile_with_casadi(
        job.name, [point], [loss, casadi.gradient(loss, point)]
    )
    input_buffer[:] = job.build_arguments(1)[0]
    return lambda: call() or results


def flatten_result(result):
    if isinstance(result, (tuple, list)):
        return np.concatenate([np.ravel(array) for array in result])
    return np.ravel(result)


def run_suite():
    # Warm up, so that no first call includes loading a compiler.
    build_tinygrad_call(JOBS[3], 50)()
    build_jax_call(replace(JOBS[3], size=50))()
    columns = (
        "Work",
        "Ours",
        "The fastest peer",
        "Ratio",
        "Our first call",
        "JAX's",
        "Ratio",
        "Our compiling at 10×",
    )
    print_table_header("Data and loops", *columns)
    steady_state_ratios = []
    first_call_ratios = []
    for job in JOBS:
        calls = {"ours": build_tinygrad_call(job, job.size), "JAX": build_jax_call(job)}
        first_call_seconds = {name: measure_seconds(call) for name, call in calls.items()}
        if job.name == "predator":
            calls["CasADi"] = build_casadi_predator_call(job)
        assert_results_match(job.name, {name: flatten_result(call()) for name, call in calls.items()})
        times = measure_mean_seconds(calls, rounds=5, min_seconds=0.2)
        larger_call = build_tinygrad_call(job, 10 * job.size)
        compile_seconds = measure_seconds(larger_call) - measure_seconds(
            larger_call
        )  # only the first call compiles
        peer = min(set(times) - {"ours"}, key=times.get)
        steady_state_ratios.append(times[peer] / times["ours"])
        first_call_ratios.append(first_call_seconds["JAX"] / first_call_seconds["ours"])
        cells = (
            format_duration(times["ours"]),
            f"{peer} {format_duration(times[peer])}",
            f"{steady_state_ratios[-1]:.1f}×",
        )
        print_row(
            f"`{job.name}`: {job.description}",
            *cells,
            *map(format_duration, first_call_seconds.values()),
            f"{first_call_ratios[-1]:.1f}×",
            format_duration(compile_seconds),
        )
    print_table_header("Data and loops: targets", "Measure", "Result", "Target")
    mean_ratio = statistics.geometric_mean(steady_state_ratios)
    print_row("Later calls, geometric mean", f"{mean_ratio:.2f}×", format_target("≥ 2.5×", mean_ratio >= 2.5))
    print_row(
        "Later calls, lowest",
        f"{min(steady_state_ratios):.2f}×",
        format_target("≥ 1×", min(steady_state_ratios) >= 1),
    )
    print_row(
        "First calls, lowest",
        f"{min(first_call_ratios):.2f}×",
        format_target("≥ 2×", min(first_call_ratios) >= 2),
    )
