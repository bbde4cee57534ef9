"""The rule tables that trace NumPy's movement functions on symbolic arrays.

A rule takes the NumPy function and then its arguments. It returns NotImplemented for arguments that it does
not support, and the caller then applies the function to the individual elements.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple
from numpy.typing import ArrayLike

from ...arrays import steps
from ...arrays.protocols import Protocols
from ...core.value import Value
from . import movement_ops
from .array_tracer import ArrayTracer, wrap_lazy_array
from .lazy_array import LazyArray, Shape, to_lazy_array
from .trace import Trace

type NumpyFunction = Callable[..., np.ndarray]
type MovementRule = Callable[..., object]


def apply_movement_rule(
    trace: Trace, function: Callable[..., object], args: Sequence[object], options: Mapping[str, object]
) -> object:
    """Return `function(*args, **options)` in `trace`, or NotImplemented if no rule supports the call."""
    if rule := _GENERAL_RULES.get(function):
        return rule(trace, function, *args, **options)
    rule = _STATIC_ARGUMENT_RULES.get(function)
    has_traced_argument = any(isinstance(arg, (Protocols, Value)) for arg in (*args[1:], *options.values()))
    if rule is None or type(args[0]) is not ArrayTracer or has_traced_argument:
        return NotImplemented
    return rule(function, *args, **options)


# Rules for any mix of traced and constant arguments. They also take the trace.


def _concatenate_reshaped(trace: Trace, arrays: Sequence[object], shapes: list[Shape], axis: int) -> object:
    """Reshape `arrays` to `shapes`, and concatenate them along `axis`."""
    [axis] = normalize_axis_tuple(axis, len(shapes[0]))
    if len({(*shape[:axis], *shape[axis + 1 :], len(shape)) for shape in shapes}) > 1:
        raise ValueError(f"cannot concatenate arrays of shapes {shapes} along axis {axis}")
    reshaped = [
        movement_ops.reshape_array(to_lazy_array(trace, array), shape) for array, shape in zip(arrays, shapes)
    ]
    return wrap_lazy_array(movement_ops.concatenate_arrays(reshaped, axis))


def _get_padded_shapes(arrays: Sequence[object], min_ndim: int) -> list[Shape]:
    """Return the shapes of `arrays`, with leading axes of length 1 added up to `min_ndim`."""
    return [(1,) * (min_ndim - len(shape)) + shape for shape in map(steps.shape_of, arrays)]


def _trace_concatenate(
    trace: Trace, _: NumpyFunction, arrays: Sequence[object], axis: int | None = 0
) -> object:
    shapes = list(map(steps.shape_of, arrays))
    if axis is None:
        return _concatenate_reshaped(trace, arrays, [(math.prod(shape),) for shape in shapes], 0)
    return _concatenate_reshaped(trace, arrays, shapes, axis)


def _trace_stack(trace: Trace, _: NumpyFunction, arrays: Sequence[object], axis: int = 0) -> object:
    shapes = [np.expand_dims(np.broadcast_to(0, shape), axis).shape for shape in map(steps.shape_of, arrays)]
    return _concatenate_reshaped(trace, arrays, shapes, axis)


def _trace_hstack(trace: Trace, _: NumpyFunction, arrays: Sequence[object]) -> object:
    shapes = _get_padded_shapes(arrays, 1)
    return _concatenate_reshaped(trace, arrays, shapes, 1 if len(shapes[0]) > 1 else 0)


def _trace_vstack(trace: Trace, _: NumpyFunction, arrays: Sequence[object]) -> object:
    return _concatenate_reshaped(trace, arrays, _get_padded_shapes(arrays, 2), 0)


def _trace_column_stack(trace: Trace, _: NumpyFunction, arrays: Sequence[object]) -> object:
    shapes = [(*shape, 1) if len(shape) == 1 else shape for shape in _get_padded_shapes(arrays, 1)]
    return _concatenate_reshaped(trace, arrays, shapes, 1)


def _trace_append(
    trace: Trace, _: NumpyFunction, array: ArrayLike, values: ArrayLike, axis: int | None = None
) -> object:
    if axis is None:
        return np.concatenate([np.ravel(array), np.ravel(values)])
    return np.concatenate([array, values], axis)


def _trace_take(
    trace: Trace, _: NumpyFunction, array: object, *args: object, axis: int | None = None, **options: object
) -> object:
    if len(args) != 1 or options:
        return NotImplemented
    [indices] = args
    source = ArrayTracer(to_lazy_array(trace, array))
    if axis is None:
        flat_source = source.flat
        return flat_source[indices]
    return source[(*[slice(None)] * (axis % source.ndim), indices)]


def _trace_meshgrid(
    trace: Trace, _: NumpyFunction, *vectors: object, indexing: object = "xy", **options: object
) -> object:
    if options or indexing not in ("xy", "ij"):
        return NotImplemented
    grid_axes = list(range(len(vectors)))  # the axis along which each vector varies
    if indexing == "xy" and len(vectors) > 1:
        grid_axes[:2] = 1, 0
    grid_shape = [math.prod(steps.shape_of(vectors[axis])) for axis in grid_axes]
    grids = []
    for vector, grid_axis in zip(vectors, grid_axes):
        vector_shape = [length if axis == grid_axis else 1 for axis, length in enumerate(grid_shape)]
        aligned = ArrayTracer(to_lazy_array(trace, vector)).reshape(vector_shape)
        assert isinstance(aligned, (ArrayTracer, np.ndarray))
        grids.append(np.broadcast_to(aligned, grid_shape).copy())
    return tuple(grids)


def _trace_atleast_1d(trace: Trace, _: NumpyFunction, *arrays: object) -> object:
    return arrays[0] if len(arrays) == 1 else NotImplemented


_GENERAL_RULES: dict[object, MovementRule] = {
    np.concatenate: _trace_concatenate,
    np.stack: _trace_stack,
    np.hstack: _trace_hstack,
    np.vstack: _trace_vstack,
    np.column_stack: _trace_column_stack,
    np.append: _trace_append,
    np.take: _trace_take,
    np.meshgrid: _trace_meshgrid,
    np.atleast_1d: _trace_atleast_1d,
}


# Rules for one array tracer, whose other arguments are constants.


def _trace_split(function: Any, array: ArrayTracer, *args: object, **options: object) -> object:
    return function._implementation(array, *args, **options)  # NumPy's implementation only takes slices


def _trace_strided_view(
    function: NumpyFunction, array: ArrayTracer, *args: object, **options: object
) -> object:
    return array.create_view(
        lambda base: movement_ops.restride_array(base, lambda dummy: function(dummy, *args, **options))
    )


def _trace_atleast_2d(function: NumpyFunction, array: ArrayTracer, *other_arrays: object) -> object:
    return NotImplemented if other_arrays else _trace_strided_view(function, array)


def _trace_roll(
    _: NumpyFunction, array: ArrayTracer, shift: ArrayLike, axis: ArrayLike | None = None
) -> object:
    return wrap_lazy_array(movement_ops.roll_array(array.lazy_array, shift, axis))


def _rearrange_array(
    function: NumpyFunction, array: LazyArray, args: Sequence[object], options: Mapping[str, object]
) -> LazyArray:
    return movement_ops.rearrange_elements(array, lambda positions: function(positions, *args, **options))


def _trace_rearranged_view(
    function: NumpyFunction, array: ArrayTracer, *args: object, **options: object
) -> object:
    return array.create_view(lambda base: _rearrange_array(function, base, args, options))


def _trace_rearranged_copy(
    function: NumpyFunction, array: ArrayTracer, *args: object, **options: object
) -> object:
    return wrap_lazy_array(_rearrange_array(function, array.lazy_array, args, options))


def _trace_pad(
    function: NumpyFunction, array: ArrayTracer, *args: object, mode: object = "constant", **options: object
) -> object:
    """Trace the modes of np.pad that only copy elements or insert zeros."""
    if len(args) != 1 or options or mode not in ("constant", "edge", "wrap"):
        return NotImplemented
    return _trace_rearranged_copy(function, array, *args, mode=mode)


_STATIC_ARGUMENT_RULES: dict[object, MovementRule] = {
    **dict.fromkeys([np.split, np.array_split, np.hsplit, np.vsplit, np.dsplit], _trace_split),
    **dict.fromkeys([np.lib.stride_tricks.sliding_window_view, np.broadcast_to], _trace_strided_view),
    **dict.fromkeys([np.diagonal, np.diag, np.rot90, np.flip, np.fliplr, np.flipud], _trace_rearranged_view),
    **dict.fromkeys([np.tile, np.repeat, np.triu, np.tril, np.delete], _trace_rearranged_copy),
    np.atleast_2d: _trace_atleast_2d,
    np.roll: _trace_roll,
    np.pad: _trace_pad,
}
