"""A counter-based random number generator for dropout, with the same stream eagerly and compiled.

Each number is a hash of the row's key, the training step and a counter. The hash uses only arithmetic on
integers that float64 represents exactly, so it is traced like any other computation.
"""

import random
from contextvars import ContextVar

from ..core.context import get_context
from .types import Scalar

MODULUS = 2**26 - 5  # a prime, small enough that products of residues are exact in float64
_ROUNDING_CONSTANT = 1.5 * 2.0**52  # adding and subtracting it rounds to the nearest integer
_STEP_MULTIPLIER = 41_475_557


def _reduce_modulo(x: Scalar) -> Scalar:
    """Return `x` modulo MODULUS, in the range from −MODULUS/2 to MODULUS/2."""
    return x - ((x * (1 / MODULUS) + _ROUNDING_CONSTANT) - _ROUNDING_CONSTANT) * MODULUS


class DropoutRNG:
    """A context manager that supplies the random numbers for the forward pass of one row.

    The stream is determined by the row's `key` and the training `step`. Without a key, dropout is disabled.
    """

    def __init__(self, key: Scalar | None = None, step: Scalar = 0.0) -> None:
        self._key = None if key is None else _reduce_modulo(_reduce_modulo(step) * _STEP_MULTIPLIER + key)
        self._draw_count = 0
        self._trace = get_context().trace

    def __enter__(self) -> None:
        self._token = _active_rng.set(self)

    def __exit__(self, *_: object) -> None:
        _active_rng.reset(self._token)

    def _draw_uniform(self) -> Scalar:
        assert self._key is not None
        self._draw_count += 1
        x = self._key + hash((self._draw_count, 0)) % (MODULUS // 2)
        for round_number in (1, 2, 3):
            x = _reduce_modulo(x * x + hash((self._draw_count, round_number)) % MODULUS)
        return x * (1 / MODULUS) + 0.5


_active_rng: ContextVar[DropoutRNG | None] = ContextVar("dropout_rng", default=None)


def draw_uniform(count: int) -> list[Scalar] | None:
    """Return `count` uniform numbers from 0 to 1, or None if the active DropoutRNG disables dropout.

    Without an active DropoutRNG, as in a user's own training loop, they come from the `random` module.
    """
    rng = _active_rng.get()
    if rng is None or rng._trace is not get_context().trace:
        return [random.random() for _ in range(count)]
    if rng._key is None:
        return None
    if rng._trace is not None:
        primitives = rng._trace.get_array_primitives(True)
        if primitives.is_in_loop_body:
            primitives.request_loop_unrolling("dropout in a loop body would use one mask in every iteration")
    return [rng._draw_uniform() for _ in range(count)]
