"""Elementwise ops, reductions and matrix products of lazy arrays."""

import math
from collections.abc import Sequence

import numpy as np

from ...core import ops, special
from ...core.op import Op
from ..ir.program import Operand, round_to_float32
from ..ir.structural_ops import MatMul
from .lazy_array import (
    BOOL_DTYPE,
    FLOAT_DTYPE,
    MAX_DEPTH,
    BufferView,
    Indices,
    LazyArray,
    apply_scalar_op,
    get_broadcast_element,
    has_long_axis,
    make_buffer_array,
    make_prototype,
)
from .tracer import TracerLevel

_CHEAP_OPS = {
    *(ops.add, ops.sub, ops.mul, ops.div, ops.neg, ops.power, special.mod, special.floordiv),
    *(ops.absolute, ops.sign, ops.maximum, ops.minimum, ops.clip, ops.relu, ops.where, *ops.CONDITIONS),
    *(ops.identity, ops.detach, special.trunc, round_to_float32),
}
_EXPENSIVE_OP_COST = 10  # relative to a cheap op


def apply_elementwise(op: Op, operands: Sequence[LazyArray]) -> LazyArray:
    """Apply `op` to `operands` elementwise in float64, with NumPy's broadcasting."""
    trace = operands[0].trace
    shape = np.broadcast_shapes(*[operand.shape for operand in operands])
    sources = [operand.materialized if operand.depth > MAX_DEPTH else operand for operand in operands]
    if op not in _CHEAP_OPS:
        reductions = {reduction for source in sources for reduction in source.row_reductions}
        for reduction in sorted(reductions, key=lambda reduction: reduction.creation_index):
            reduction.materialize_row_reductions()  # so that `op` can be vectorized

    def compute_element(index: Indices) -> Operand:
        return apply_scalar_op(trace, op, [get_broadcast_element(source, index) for source in sources])

    is_condition = op in ops.CONDITIONS
    dtype = BOOL_DTYPE if is_condition else FLOAT_DTYPE
    cost = 1 if op in _CHEAP_OPS else _EXPENSIVE_OP_COST
    result = LazyArray(trace, shape, compute_element, sources, dtype, cost)
    if is_condition:
        result.level = TracerLevel.PLAIN
    return result


def reduce_axes(op: Op, array: LazyArray, axes: Sequence[int]) -> LazyArray:
    """Reduce `axes` of `array` to length 1 with `op`, which is a sum, a maximum or a minimum."""
    trace = array.trace

    def compute_element(index: Indices) -> Operand:
        loop_axes, reduced_indices = array.enumerate_indices(axes, index)
        terms = []
        for reduced_index in reduced_indices:
            positions = dict(zip(axes, reduced_index))
            terms.append(array(tuple(positions.get(axis, position) for axis, position in enumerate(index))))
        unrolled_result = terms[0] if len(terms) == 1 else apply_scalar_op(trace, op, terms)
        if not loop_axes:
            return unrolled_result
        if op is not ops.reduce_min:
            return array.builder.reduce(loop_axes, unrolled_result, is_sum=op is ops.total)
        # The IR has no minimum over an axis, so this is −max(−x).
        negated = apply_scalar_op(trace, ops.neg, [unrolled_result])
        return apply_scalar_op(trace, ops.neg, [array.builder.reduce(loop_axes, negated, is_sum=False)])

    shape = tuple(1 if axis in axes else length for axis, length in enumerate(array.shape))
    reduced_shape = tuple(array.shape[axis] for axis in axes)
    result = LazyArray(trace, shape, compute_element, [array], cost=math.prod(reduced_shape))
    if has_long_axis(shape) and has_long_axis(reduced_shape):
        result.row_reductions = frozenset([result])
    return result


def multiply_matrices(left: LazyArray, right: LazyArray) -> LazyArray:
    """Return `left @ right` as one MatMul instruction, for which both matrices are materialized."""
    row_count, depth = left.shape
    column_count = right.shape[1]
    prototype = make_prototype(left.trace, max(left.level, right.level))
    # MatMul reads dense float64 buffers, in row-major or column-major order.
    left, right = [
        matrix.materialized if matrix.materialized.is_dense() else matrix.contiguous
        for matrix in (left, right)
    ]
    left, right = [
        matrix if matrix.get_view().dtype == FLOAT_DTYPE else matrix.contiguous for matrix in (left, right)
    ]
    is_left_transposed = left.get_view().strides[0] == 1
    is_right_transposed = right.get_view().strides[0] == 1
    if has_long_axis((column_count,)):
        op = MatMul(row_count, depth, column_count, (is_left_transposed, is_right_transposed))
        view = BufferView(left.builder.emit(op, left.buffer, right.buffer), 0, (column_count, 1))
    else:  # compute the transposed product, so that the long axis is innermost
        op = MatMul(column_count, depth, row_count, (not is_right_transposed, not is_left_transposed))
        view = BufferView(left.builder.emit(op, right.buffer, left.buffer), 0, (1, row_count))
    return make_buffer_array(prototype, (row_count, column_count), view)
