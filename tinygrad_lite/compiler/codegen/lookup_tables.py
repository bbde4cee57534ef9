"""Emit a scalar sigmoid or tanh as the Taylor series about the nearest point of a table.

This needs no division and no second series, so its latency is lower, which matters in a sequential loop.
"""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...core import ops
from ...core.op import Op
from . import vector_math
from .vector_builder import VectorBuilder

_TERM_COUNT = 8
_POINT_COUNT = 512  # half of them below 0
_MAX_POINT_OFFSET = 192  # The table is used up to this many points from 0, where the sigmoid is nearly 1.


class TableSpec(NamedTuple):
    """The `spacing` of a function's points, its derivative as a quadratic in its result, and its fallback."""

    spacing: float
    derivative_coefficients: tuple[int, int, int]
    emit_fallback: Callable[[VectorBuilder, str], str]


TABLE_SPECS = {
    ops.sigmoid: TableSpec(2.0**-4, (0, 1, -1), vector_math.emit_direct_sigmoid),
    ops.tanh: TableSpec(2.0**-5, (1, 0, -1), vector_math.emit_tanh),
}


@cache
def _build_table(op: Op) -> NDArray[np.float64]:
    """Return a row of Taylor coefficients for each point. The derivative gives each from the earlier ones."""
    spec = TABLE_SPECS[op]
    constant, linear, quadratic = spec.derivative_coefficients
    points = (spec.spacing * np.arange(-_POINT_COUNT // 2, _POINT_COUNT // 2)).tolist()
    terms = [np.array(list(map(op.evaluate, points)))]
    for n in range(1, _TERM_COUNT):
        square_term = sum(left * right for left, right in zip(terms, reversed(terms)))
        terms.append((constant * (n == 1) + linear * terms[-1] + quadratic * square_term) / n)
    return np.stack(terms, axis=1)


def emit_lookup(scalar: VectorBuilder, op: Op, x: str) -> str:
    """Apply `op`, a key of TABLE_SPECS, to `x`. `scalar` must have one lane."""
    function = scalar.function
    spec = TABLE_SPECS[op]
    table = _build_table(op)
    function.module.referenced_objects.append(table)
    rounding_offset = spec.spacing * (vector_math.ROUNDING_OFFSET + _POINT_COUNT // 2)
    shifted = scalar.emit_add(x, rounding_offset)
    bits = function.emit_instruction(f"bitcast double {shifted} to i64")
    point_index = function.emit_integer_op("and", bits, _POINT_COUNT - 1)
    row = function.emit_strided_address(
        f"inttoptr (i64 {table.ctypes.data} to ptr)", point_index, _TERM_COUNT
    )
    remainder = scalar.emit_sub(x, scalar.emit_sub(shifted, rounding_offset))
    series = vector_math.emit_polynomial(
        scalar, remainder, [function.emit_load(row, n) for n in range(_TERM_COUNT)]
    )
    is_out_of_range = vector_math.emit_series_range_check(scalar, x, spec.spacing * _MAX_POINT_OFFSET)
    return vector_math.emit_slow_path(scalar, is_out_of_range, series, lambda: spec.emit_fallback(scalar, x))
