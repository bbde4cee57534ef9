"""Slices, transposes, reshapes, gathers, concatenations and slice assignments of lazy arrays.

Each is a transformation of indices, and stores elements in a buffer only where that is not sufficient.
"""

import bisect
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ...arrays.protocols import long_axis
from ...core import ops, special
from ..ir.builder import AffineIndex, Index, combine_indices, make_index
from ..ir.program import Operand
from .lazy_array import (
    BOOL_DTYPE,
    BufferView,
    Indices,
    LazyArray,
    Shape,
    apply_scalar_op,
    broadcast_array,
    compute_c_strides,
    get_broadcast_element,
    make_buffer_array,
    make_prototype,
    to_lazy_array,
)
from .trace import Trace

type BasicSubscript = int | np.integer | slice | None

MAX_RECOMPUTE_COST = 6  # up to this `LazyArray.cost`, an element is recomputed for each shifted read
_GATHER_COST = 2
_ASSIGNMENT_COST = 4


class AxisMapping(NamedTuple):
    """The index on one axis of a base array: `start`, plus `step` times a view's index on `view_axis`."""

    start: Index
    view_axis: int | None = None  # None if the index is `start` throughout the view
    step: int = 1


def _map_index(view_index: Indices, mappings: Sequence[AxisMapping]) -> Indices:
    """Return the index into the base array that corresponds to `view_index`."""
    return tuple(
        start if view_axis is None else combine_indices(0, [(start, 1), (view_index[view_axis], step)])
        for start, view_axis, step in mappings
    )


# Views


def resolve_basic_key(shape: Shape, key: Sequence[BasicSubscript]) -> tuple[Shape, list[AxisMapping]]:
    """Return the shape and the axis mappings of the view `key`, which covers every axis of `shape`."""
    view_shape: list[int] = []
    mappings: list[AxisMapping] = []
    for subscript in key:
        if subscript is None:
            view_shape.append(1)
            continue
        axis_range = range(shape[len(mappings)])
        if isinstance(subscript, slice):
            selected = axis_range[subscript]
            mappings.append(AxisMapping(selected.start, len(view_shape), selected.step))
            view_shape.append(len(selected))
        else:
            mappings.append(AxisMapping(axis_range[subscript]))
    return tuple(view_shape), mappings


def make_view(base: LazyArray, shape: Shape, mappings: Sequence[AxisMapping]) -> LazyArray:
    """Return the view of `base` with `shape` and one of `mappings` for each axis of `base`.

    `base` is materialized if a short axis gets a symbolic index, or if its elements are expensive and a long
    axis is read at other indices than its own, which would compute them again.
    """
    has_shifted_axis = has_symbolic_short_index = False
    for length, (start, view_axis, step) in zip(base.shape, mappings):
        if length < long_axis():
            has_symbolic_short_index |= not isinstance(start, int)
        else:
            has_shifted_axis |= view_axis is None or (start, step, shape[view_axis]) != (0, 1, length)
    if has_symbolic_short_index or (has_shifted_axis and base.cost > MAX_RECOMPUTE_COST):
        base = base.materialized

    if base.view is not None:
        base_strides = base.view.strides
        offset = combine_indices(base.view.offset, zip([mapping.start for mapping in mappings], base_strides))
        if isinstance(offset, int):
            strides = [0] * len(shape)
            for mapping, base_stride in zip(mappings, base_strides):
                if mapping.view_axis is not None:
                    strides[mapping.view_axis] += mapping.step * base_stride
            return make_buffer_array(base, shape, base.view._replace(offset=offset, strides=tuple(strides)))
    return LazyArray(base.trace, shape, lambda index: base(_map_index(index, mappings)), [base], base.dtype)


def transpose_array(array: LazyArray, axes: Sequence[int]) -> LazyArray:
    """Return the view of `array` whose axis i is `axes[i]`."""
    shape = tuple(array.shape[axis] for axis in axes)
    return make_view(array, shape, [AxisMapping(0, axes.index(axis)) for axis in range(len(axes))])


def reshape_array(array: LazyArray, shape: Shape) -> LazyArray:
    """Return `array` with `shape`. It is materialized unless only axes of length 1 are added or removed."""
    if [length for length in shape if length != 1] == [length for length in array.shape if length != 1]:
        view_axes = (axis for axis, length in enumerate(shape) if length != 1)
        mappings = [AxisMapping(0, None if length == 1 else next(view_axes)) for length in array.shape]
        return make_view(array, shape, mappings)
    if array.view is None or array.view.strides != compute_c_strides(array.shape):
        array = array.contiguous
    return make_buffer_array(array, shape, array.get_view()._replace(strides=compute_c_strides(shape)))


def _flatten_array(array: LazyArray) -> LazyArray:
    return reshape_array(array, (math.prod(array.shape),))


def restride_array(array: LazyArray, make_numpy_view: Callable[[np.ndarray], np.ndarray]) -> LazyArray:
    """Apply `make_numpy_view`, which must keep the first element and only change the shape and strides.

    The function runs on a dummy array of bytes, whose strides therefore count elements.
    """
    array = array.materialized
    view = array.get_view()
    dummy = make_numpy_view(np.lib.stride_tricks.as_strided(np.zeros(1, np.uint8), array.shape, view.strides))
    return make_buffer_array(array, dummy.shape, view._replace(strides=dummy.strides))


# Gathers


def _normalize_indices(indices: LazyArray, length: int) -> LazyArray:
    """Return `indices` into an axis of `length`, with negative ones counted from the end.

    An index that is out of range or not an integer fails a guard, and becomes 0 so that its load is safe.
    """
    trace = indices.trace

    def check_index(index: Indices) -> Operand:
        position = indices(index)
        integer = apply_scalar_op(trace, special.floor, [position]) if indices.dtype.kind == "f" else position
        nearest_valid = apply_scalar_op(trace, ops.clip, [integer, float(-length), length - 1.0])
        return apply_scalar_op(trace, ops.equal, [position, nearest_valid])

    def normalize_index(index: Indices) -> Operand:
        position = indices(index)
        is_negative = apply_scalar_op(trace, ops.less, [position, 0.0])
        wrapped = apply_scalar_op(trace, ops.add, [position, float(length)])
        nonnegative = apply_scalar_op(trace, ops.where, [is_negative, wrapped, position])
        return apply_scalar_op(trace, ops.where, [is_valid(index), nonnegative, 0.0])

    is_valid = LazyArray(trace, indices.shape, check_index, [indices], BOOL_DTYPE)
    is_valid.require_all_true()
    return LazyArray(trace, indices.shape, normalize_index, [indices])


class _IndexArray(NamedTuple):
    """An array of indices with `shape`. `get_index` broadcasts it, and returns one element."""

    shape: Shape
    get_index: Callable[[Indices], Index]


def _resolve_index_array(trace: Trace, subscript: object, length: int) -> _IndexArray:
    """Convert `subscript`, a constant or traced array of indices into an axis of `length`."""
    if type(subscript) is np.ndarray and subscript.dtype.kind in "iu":
        if subscript.size and not -length <= subscript.min() <= subscript.max() < length:
            raise IndexError(
                f"indices from {subscript.min()} to {subscript.max()} are out of bounds "
                f"for an axis of size {length}"
            )
        constants = subscript.astype(np.int64) % length
        flat = constants.ravel()
        if flat.size > 1 and flat.size in constants.shape and len(np.unique(np.diff(flat))) == 1:
            # An arithmetic progression, such as np.arange gives, is an affine index and needs no load.
            axis = constants.shape.index(flat.size) - constants.ndim
            start, step = int(flat[0]), int(flat[1] - flat[0])
            return _IndexArray(constants.shape, lambda index: combine_indices(start, [(index[axis], step)]))
        indices = to_lazy_array(trace, constants)
    else:
        indices = _normalize_indices(to_lazy_array(trace, subscript), length)
    return _IndexArray(indices.shape, lambda index: make_index(get_broadcast_element(indices, index)))


def gather_elements(array: LazyArray, key: Sequence[object]) -> LazyArray:
    """Return `array[key]`, where `key` has `slice(None)` or an array of indices for each axis."""
    array = array.materialized
    index_arrays = {
        axis: _resolve_index_array(array.trace, subscript, array.shape[axis])
        for axis, subscript in enumerate(key)
        if not isinstance(subscript, slice)
    }
    gathered_shape = np.broadcast_shapes(*[index_array.shape for index_array in index_arrays.values()])
    sliced_axes = [axis for axis in range(len(key)) if axis not in index_arrays]
    sliced_shape = [array.shape[axis] for axis in sliced_axes]
    # As in NumPy, the gathered axes come first if a slice separates the index arrays.
    are_adjacent = max(index_arrays) - min(index_arrays) < len(index_arrays)
    start = min(index_arrays) if are_adjacent else 0
    stop = start + len(gathered_shape)

    def load_element(index: Indices) -> Operand:
        positions = dict(zip(sliced_axes, index[:start] + index[stop:]))
        for axis, index_array in index_arrays.items():
            positions[axis] = index_array.get_index(index[start:stop])
        return array(tuple(positions[axis] for axis in range(len(key))))

    shape = (*sliced_shape[:start], *gathered_shape, *sliced_shape[start:])
    return LazyArray(array.trace, shape, load_element, [array], array.dtype, _GATHER_COST)


def rearrange_elements(array: LazyArray, function: Callable[[np.ndarray], np.ndarray]) -> LazyArray:
    """Apply a `function` that only moves elements or inserts zeros, by running it on their positions."""
    trace = array.trace
    positions = function(np.arange(1, math.prod(array.shape) + 1).reshape(array.shape))  # 0 if inserted
    gathered = gather_elements(_flatten_array(array), [np.maximum(positions - 1, 0)])
    if positions.all():
        return gathered
    is_from_array = to_lazy_array(trace, positions > 0)

    def select_element(index: Indices) -> Operand:
        return apply_scalar_op(trace, ops.where, [is_from_array(index), gathered(index), 0.0])

    return LazyArray(trace, gathered.shape, select_element, [gathered], array.dtype)


def roll_array(array: LazyArray, shift: ArrayLike, axis: ArrayLike | None = None) -> LazyArray:
    """Return `np.roll(array, shift, axis)`, as a slice of a buffer that holds `array` twice."""
    if axis is None:
        return reshape_array(roll_array(_flatten_array(array), np.sum(np.asarray(shift)), 0), array.shape)
    for axis_shift, rolled_axis in np.broadcast(shift, axis):
        length = array.shape[rolled_axis]
        doubled_shape = list(array.shape)
        doubled_shape[rolled_axis] *= 2
        strides = compute_c_strides(doubled_shape)
        loop_axes, indices = array.enumerate_indices()
        writes = [
            (combine_indices(start * strides[rolled_axis], zip(index, strides)), array(index))
            for index in indices
            for start in (0, length)
        ]
        buffer = array.builder.store(math.prod(doubled_shape), loop_axes, writes, accumulates=False)
        offset = int(-axis_shift % length) * strides[rolled_axis]
        array = make_buffer_array(array, array.shape, BufferView(buffer, offset, strides))
    return array


# Scatters


def _scatter_into_zeros(array: LazyArray, shape: Shape, mappings: Sequence[AxisMapping]) -> Operand:
    """Return a row-major buffer of `shape` that holds `array` in the view `mappings`, and zeros elsewhere."""
    strides = compute_c_strides(shape)
    loop_axes, indices = array.enumerate_indices()
    writes = [
        (combine_indices(0, zip(_map_index(index, mappings), strides)), array(index)) for index in indices
    ]
    return array.builder.store(
        math.prod(shape), loop_axes, writes, accumulates=True, starts_at_negative_zero=True
    )


def concatenate_arrays(arrays: Sequence[LazyArray], axis: int) -> LazyArray:
    """Concatenate `arrays` along `axis`. If that is long, each is padded with zeros and they are summed."""
    trace = arrays[0].trace
    dtype = np.result_type(*[array.dtype for array in arrays])
    starts = np.cumsum([0, *[array.shape[axis] for array in arrays]]).tolist()
    shape = (*arrays[0].shape[:axis], starts[-1], *arrays[0].shape[axis + 1 :])

    def select_element(index: Indices) -> Operand:
        position = index[axis]
        assert isinstance(position, int), "a short axis has constant indices"
        array_index = bisect.bisect_right(starts, position) - 1
        return arrays[array_index]((*index[:axis], position - starts[array_index], *index[axis + 1 :]))

    if shape[axis] < long_axis():
        return LazyArray(trace, shape, select_element, arrays, dtype)
    padded_buffers = []
    for array, start in zip(arrays, starts):
        mappings = [
            AxisMapping(start if view_axis == axis else 0, view_axis) for view_axis in range(len(shape))
        ]
        padded_buffers.append(_scatter_into_zeros(array, shape, mappings))
    view = BufferView(
        trace.builder.add_buffers(math.prod(shape), padded_buffers), 0, compute_c_strides(shape)
    )
    return make_buffer_array(make_prototype(trace, max(array.level for array in arrays), dtype), shape, view)


def _get_selected_range(mapping: AxisMapping, view_shape: Shape) -> range:
    """Return the indices of the base axis that a view of `view_shape` selects. `mapping` must be constant."""
    start, view_axis, step = mapping
    assert isinstance(start, int)
    length = 1 if view_axis is None else view_shape[view_axis]
    return range(start, start + step * length, step)


def _emit_range_test(trace: Trace, index: AffineIndex, selected: range) -> Operand:
    """Emit the condition `index in selected`."""
    terms = [term for term, _ in index.terms]
    steps = [float(step) for _, step in index.terms]
    position = apply_scalar_op(trace, ops.dot, [*terms, *steps, float(index.start)])
    low, high = sorted([selected[0], selected[-1]])
    clipped = apply_scalar_op(trace, ops.clip, [position, float(low), float(high)])
    is_within_bounds = apply_scalar_op(trace, ops.equal, [position, clipped])
    step = abs(selected.step)
    if step == 1:
        return is_within_bounds
    remainder = apply_scalar_op(trace, special.mod, [position, float(step)])
    is_on_step = apply_scalar_op(trace, ops.equal, [remainder, float(selected[0] % step)])
    return apply_scalar_op(trace, ops.logical_and, [is_within_bounds, is_on_step])


def assign_slice(
    base: LazyArray, shape: Shape, mappings: Sequence[AxisMapping], values: LazyArray
) -> LazyArray:
    """Return `base` after `base[key] = values`, where `resolve_basic_key` gave `shape` and `mappings`."""
    trace = base.trace
    selected_ranges = [_get_selected_range(mapping, shape) for mapping in mappings]
    covers_long_axes = all(
        length < long_axis() or selected == range(length)
        for length, selected in zip(base.shape, selected_ranges)
    )
    # If the slice shifts a long axis, the values are scattered to the indices that they have in `base`.
    is_scattered = bool(values.shape) and not covers_long_axes
    update = broadcast_array(values, shape)
    if is_scattered:
        buffer = _scatter_into_zeros(update, base.shape, mappings)
        update = make_buffer_array(update, base.shape, BufferView(buffer, 0, compute_c_strides(base.shape)))

    def get_assigned_element(index: Indices) -> Operand:
        if is_scattered:
            return update(index)
        view_index = {
            mapping.view_axis: selected.index(position)
            if isinstance(position, int) and covers_long_axes
            else position
            for position, selected, mapping in zip(index, selected_ranges, mappings)
        }
        return update(tuple(view_index.get(view_axis, 0) for view_axis in range(len(shape))))

    def select_element(index: Indices) -> Operand:
        for position, selected in zip(index, selected_ranges):
            if isinstance(position, int) and position not in selected:
                return base(index)
        element = get_assigned_element(index)
        for position, selected, length in zip(index, selected_ranges, base.shape):
            if not isinstance(position, int) and len(selected) < length:
                is_selected = _emit_range_test(trace, position, selected)
                element = apply_scalar_op(trace, ops.where, [is_selected, element, base(index)])
        return element

    if not math.prod(shape):
        return base
    return LazyArray(trace, base.shape, select_element, [base, update], base.dtype, _ASSIGNMENT_COST)
