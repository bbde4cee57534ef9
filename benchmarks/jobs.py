"""Array and loop jobs, each written once for both libraries. `xp` is `numpy` or `jax.numpy`."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Job:
    name: str
    description: str
    derivative: str  # the name of a transform, such as "grad"
    build_function: Callable  # (xp, scan) -> the function to differentiate
    build_arguments: Callable  # size -> that function's arguments
    size: int


def build_curve_residuals(xp, scan):
    def compute_residuals(p, x, y):
        numerator = p[0] + p[1] * x + p[2] * x**2 + p[3] * x**3
        return numerator / (1 + p[4] * x + p[5] * x**2 + p[6] * x**3) - y

    return compute_residuals


def build_logistic_loss(xp, scan):
    def compute_loss(w, X, y):
        z = X @ w
        return xp.sum(xp.logaddexp(0, z) - y * z)

    return compute_loss


def build_mixture_log_likelihood(xp, scan):
    def compute_log_likelihood(p, x):
        first_density = p[0] * xp.exp(-0.5 * ((x - p[1]) / p[2]) ** 2) / p[2]
        second_density = (1 - p[0]) * xp.exp(-0.5 * ((x - p[3]) / p[4]) ** 2) / p[4]
        return xp.sum(xp.log(first_density + second_density))

    return compute_log_likelihood


def build_pair_energy(xp, scan):
    def compute_energy(x):
        displacements = x[:, None, :] - x[None, :, :]
        is_diagonal = xp.eye(len(x), dtype=bool)
        inverse_r6 = xp.where(is_diagonal, 1.0, xp.sum(displacements**2, axis=-1)) ** -3
        return 2 * xp.sum(inverse_r6**2 - inverse_r6)

    return compute_energy


def step_lotka_volterra(state, p, dt=0.001):
    """Advance `state` by one RK4 step of length `dt`, with the rate constants `p`."""

    def compute_rates(prey, predators):
        return p[0] * prey - p[1] * prey * predators, p[2] * prey * predators - p[3] * predators

    def compute_stage(derivatives, time_step):
        return compute_rates(state[0] + time_step * derivatives[0], state[1] + time_step * derivatives[1])

    k1 = compute_rates(*state)
    k2 = compute_stage(k1, dt / 2)
    k3 = compute_stage(k2, dt / 2)
    k4 = compute_stage(k3, dt)
    return tuple(x + dt / 6 * (a + 2 * b + 2 * c + d) for x, a, b, c, d in zip(state, k1, k2, k3, k4))


def build_predator_loss(xp, scan):
    def compute_loss(p, steps):
        (prey, predators), _ = scan(
            lambda state, _: (step_lotka_volterra(state, p), None), (1.0, 0.5), None, len(steps)
        )
        return (prey - 2) ** 2 + (predators - 1) ** 2

    return compute_loss


def sample_normal(*shape):
    return np.random.default_rng(len(shape) + shape[0]).normal(size=shape)


def _generate_atom_positions(atom_count):
    lattice_size = int(atom_count ** (1 / 3)) + 1
    return (
        1.2 * np.array(list(np.ndindex(lattice_size, lattice_size, lattice_size)))[:atom_count]
        + 0.05 * sample_normal(atom_count, 3),
    )


def _generate_curve_data(size):
    return np.array([1.0, 0.5, -0.3, 0.2, 0.1, 0.4, 0.02]), np.linspace(-2, 2, size), sample_normal(size)


def _generate_mixture_data(size):
    return np.array([0.4, -1, 1.2, 1, 0.8]), sample_normal(size)


JOBS = [
    Job(
        "curve",
        "Jacobian, 7 parameters, 100 points",
        "jacobian",
        build_curve_residuals,
        _generate_curve_data,
        100,
    ),
    Job("curve", "10,000 points", "jacobian", build_curve_residuals, _generate_curve_data, 10_000),
    Job(
        "logistic",
        "10,000 × 20",
        "value_and_grad",
        build_logistic_loss,
        lambda size: (0.3 * sample_normal(20), sample_normal(size, 20), 1.0 * (sample_normal(size) > 0)),
        10_000,
    ),
    Job(
        "mixture",
        "10,000 points",
        "value_and_grad",
        build_mixture_log_likelihood,
        _generate_mixture_data,
        10_000,
    ),
    Job(
        "mixture",
        "1,000,000 points",
        "value_and_grad",
        build_mixture_log_likelihood,
        _generate_mixture_data,
        1_000_000,
    ),
    Job("pairs", "200 atoms", "grad", build_pair_energy, _generate_atom_positions, 200),
    Job(
        "predator",
        "10,000 RK4 steps",
        "value_and_grad",
        build_predator_loss,
        lambda size: (np.array([1.5, 1, 1, 3]), np.zeros(size)),
        10_000,
    ),
]
