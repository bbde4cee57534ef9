"""The primitives of arrays/steps.py on symbolic arrays: elementwise, reduce, matmul and movement."""

from collections.abc import Callable, Sequence
from typing import NoReturn

import numpy as np

from ...arrays import steps
from ...arrays.protocols import UFUNCS
from ...core import ops
from ...core.op import Op
from ...transforms.control_flow import scan
from ..errors import UnrollingRequiredError
from . import arithmetic_ops, movement_rules
from .array_tracer import ArrayTracer, TracedValue, wrap_lazy_array
from .lazy_array import LazyArray, Shape, broadcast_array, to_lazy_array
from .movement_ops import reshape_array, transpose_array
from .trace import Trace

# A MatMul instruction needs both operands in buffers, which is profitable only for large dimensions.
MIN_MATMUL_DIMENSION = 4
MIN_MATMUL_AREA = 96  # the product of the two smallest dimensions


class ArrayPrimitives:
    """Operations on symbolic arrays of `trace`, which arrays/ and nn/ reach through the active trace."""

    def __init__(self, trace: Trace) -> None:
        self._trace = trace

    def apply_elementwise(self, op: Op, operands: Sequence[object]) -> TracedValue:
        arrays = [to_lazy_array(self._trace, operand) for operand in operands]
        return wrap_lazy_array(arithmetic_ops.apply_elementwise(op, arrays))

    def reduce_axes(self, op: Op, array: np.ndarray, axes: tuple[int, ...], keepdims: bool) -> TracedValue:
        """Reduce `axes` of `array` with the variadic `op`. They keep a length of 1 if `keepdims`."""
        if op is ops.logsumexp:
            shift = steps.each(ops.detach, np.max(array, axes, keepdims=True))
            shift = np.where(np.isfinite(shift), shift, 0.0)
            log_sum = np.log(np.sum(np.exp(array - shift), axes, keepdims=True)) + shift
            result: TracedValue = log_sum if keepdims else np.squeeze(log_sum, axes)[()]
            return result
        reduced = arithmetic_ops.reduce_axes(op, to_lazy_array(self._trace, array), axes)
        if not keepdims:
            shape = tuple(length for axis, length in enumerate(reduced.shape) if axis not in axes)
            reduced = reshape_array(reduced, shape)
        return wrap_lazy_array(reduced)

    def matmul(self, left: object, right: object) -> TracedValue:
        """Return `left @ right`."""
        left_array = to_lazy_array(self._trace, left)
        right_array = to_lazy_array(self._trace, right)
        if _is_large_matrix_product(left_array.shape, right_array.shape):
            return wrap_lazy_array(arithmetic_ops.multiply_matrices(left_array, right_array))
        return wrap_lazy_array(_multiply_and_sum(left_array, right_array))

    def apply_movement_op(
        self, function: Callable[..., object], /, *args: object, **options: object
    ) -> object:
        """Return `function(*args, **options)`, or NotImplemented if that needs the individual elements."""
        return movement_rules.apply_movement_rule(self._trace, function, args, options)

    def make_full_array(self, shape: int | Sequence[int], fill_value: object) -> TracedValue:
        fill_array = to_lazy_array(self._trace, fill_value)
        return wrap_lazy_array(broadcast_array(fill_array, np.broadcast_shapes(shape)))

    def accumulate_ufunc(self, ufunc: np.ufunc, array: np.ndarray, axis: int) -> np.ndarray:
        """Return `ufunc.accumulate(array, axis)` in float64, computed by a scan."""
        combine = UFUNCS[ufunc.__name__]
        rows = np.moveaxis(array.astype(float), axis, 0)
        _, later_totals = scan(lambda total, row: (combine(total, row),) * 2, rows[0], rows[1:])
        return np.moveaxis(np.concatenate([rows[:1], later_totals]), 0, axis)

    def to_array_tracer(self, array: object) -> ArrayTracer:
        """Return `array`, even a short one, as an array tracer, which accepts a traced index."""
        return ArrayTracer(to_lazy_array(self._trace, array))

    def pack_scalars(self, scalars: object) -> TracedValue:
        """Return the nested lists `scalars` as an array, which is symbolic if it has a long axis."""
        return wrap_lazy_array(to_lazy_array(self._trace, np.array(scalars, dtype=object)))

    @property
    def is_in_loop_body(self) -> bool:
        return self._trace.builder.loop_body_start > 0

    @property
    def has_structural_ops(self) -> bool:
        return self._trace.builder.has_structural_ops

    def request_loop_unrolling(self, reason: str) -> NoReturn:
        self._trace.abort(UnrollingRequiredError, reason, "Write a Python loop.")


def _is_large_matrix_product(left_shape: Shape, right_shape: Shape) -> bool:
    if len(left_shape) != 2 or len(right_shape) != 2:
        return False
    smallest, second_smallest, _ = sorted([*left_shape, right_shape[1]])
    return smallest >= MIN_MATMUL_DIMENSION and smallest * second_smallest >= MIN_MATMUL_AREA


def _multiply_and_sum(left: LazyArray, right: LazyArray) -> LazyArray:
    """Return `left @ right` as a broadcast product that is summed over its last axis."""
    right_ndim = len(right.shape)
    if right_ndim > 1:  # align each row of `left` with each column of `right`
        right = transpose_array(right, [*range(right_ndim - 2), right_ndim - 1, right_ndim - 2])
        if len(left.shape) > 1:
            left = reshape_array(left, (*left.shape[:-1], 1, left.shape[-1]))
            right = reshape_array(right, (*right.shape[:-2], 1, *right.shape[-2:]))
    products = arithmetic_ops.apply_elementwise(ops.mul, [left, right])
    sums = arithmetic_ops.reduce_axes(ops.total, products, [len(products.shape) - 1])
    return reshape_array(sums, products.shape[:-1])
