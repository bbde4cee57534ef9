"""Weight initialisation: from values that the user supplies, or random (He or Glorot uniform)."""

import math
import random
from collections.abc import Iterable
from typing import Any, Protocol

from ..core.floats import as_list
from ..core.value import Value
from ..transforms.tables import as_array
from .activations import Activation
from .arguments import as_count
from .rows import as_row_iterable

MAX_WEIGHT_COUNT = 10_000_000
_RECTIFIERS = ("relu", "leaky_relu", "gelu", "softplus")


class RandomGenerator(Protocol):
    """A `random.Random`, or the `random` module itself."""

    def uniform(self, low: float, high: float, /) -> float: ...
    def gauss(self, mean: float, standard_deviation: float, /) -> float: ...


type Seed = int | RandomGenerator | None


def resolve_generator(seed: Seed) -> RandomGenerator:
    """Return a generator for `seed`. None selects the global generator, which `random.seed` controls."""
    if seed is None or seed is random:
        return random
    if isinstance(seed, random.Random):
        return seed
    return random.Random(as_count(seed, "seed", minimum=0))


def check_weight_count(weight_count: int) -> None:
    if weight_count > MAX_WEIGHT_COUNT:
        raise ValueError(
            f"a layer or an MLP may have at most {MAX_WEIGHT_COUNT:,} weights, got {weight_count:,}"
        )


def initialize_weights(
    shape: tuple[int, int],
    activation: Activation,
    seed: Seed,
    initial_weights: Iterable[object] | None = None,
    fan_out: int | None = None,
) -> list[list[Value]]:
    """Return a weight matrix of `shape` (n_out, n_in), with one row per neuron.

    Without `initial_weights`, it is drawn from `seed`: He uniform if `activation` is a rectifier, and
    otherwise Glorot uniform, for which `fan_out` defaults to n_out.
    """
    n_out, n_in = shape
    check_weight_count(int(n_out) * int(n_in))
    if initial_weights is not None:
        rows = [as_parameters(row, n_in, "a neuron's weights") for row in as_row_iterable(initial_weights)]
        if len(rows) != n_out:
            raise ValueError(f"expected {n_out} row(s) of weights, one per neuron, got {len(rows)}")
        return rows
    fan = n_in if activation in _RECTIFIERS else n_in + (fan_out or n_out)
    bound = math.sqrt(6 / fan)
    draw_uniform = resolve_generator(seed).uniform
    return [[Value(draw_uniform(-bound, bound)) for _ in range(n_in)] for _ in range(n_out)]


def as_parameters(initial_values: Any, expected_count: int, name: str) -> list[Value]:
    """Convert `initial_values` to `expected_count` Values. Error messages refer to them as `name`.

    Numbers become new leaves. Values are not copied, so that the user can share or label them.
    """
    is_sequence = hasattr(initial_values, "__len__") and getattr(initial_values, "ndim", True)
    scalars = as_list(initial_values, name) if is_sequence else [initial_values]
    if len(scalars) != expected_count:
        raise ValueError(f"expected {expected_count} number(s) for {name}, got {len(scalars)}")
    numbers = as_array([0.0 if isinstance(scalar, Value) else scalar for scalar in scalars], name)
    return [
        scalar if isinstance(scalar, Value) else Value(number) for scalar, number in zip(scalars, numbers)
    ]
