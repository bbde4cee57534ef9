"""Pass arrays with a long axis into a compiled function as buffers, and return them as buffers.

The `flatten_*` functions are `flatten_array` callbacks of `tree_flatten`. Each returns the treedef of an
array, or None to have it flattened into scalars.
"""

from typing import NamedTuple

import numpy as np

from ...arrays.protocols import FAIRLY_LONG, LONG
from ...transforms.pytree import ARRAY_LEAF, Leaves, TreeDef, make_constant_array_treedef
from ..errors import TooLargeError
from ..ir.program import Instruction
from ..ir.structural_ops import BufferInput, LoopResult, MatMul, Store
from .array_tracer import ArrayTracer
from .dtypes import ScalarType
from .lazy_array import (
    FLOAT_DTYPE,
    BufferView,
    compute_c_strides,
    has_loadable_layout,
    make_buffer_array,
    make_prototype,
)
from .trace import Trace
from .tracer import Tracer, TracerLevel

LARGE_ARRAY_SIZE = 512  # from this element count, an axis of FAIRLY_LONG makes an argument symbolic
MAX_ARGUMENT_SIZE = 1_000_000_000  # in elements


def flatten_long_array(array: np.ndarray, leaves: Leaves) -> TreeDef | None:
    """Append `array` to `leaves` as one leaf if it has a long axis.

    Compiled code reads the array without a copy, so the treedef includes its strides and its storage dtype.
    """
    size = array.size
    if size < LONG:
        return None
    dtype = array.dtype
    if dtype is not FLOAT_DTYPE or array.strides != (8,):  # a contiguous float64 vector needs no more tests
        min_length = LONG if size < LARGE_ARRAY_SIZE else FAIRLY_LONG
        if max(array.shape) < min_length or dtype.kind not in "biuf":
            return None
        if (dtype is not FLOAT_DTYPE or not array.flags.c_contiguous) and not has_loadable_layout(array):
            array = np.array(array, float if dtype.kind == "f" else dtype.newbyteorder("="))
    leaves.append(array)
    return ARRAY_LEAF, array.shape, (dtype, array.dtype, array.strides)


def flatten_static_indices(array: np.ndarray, leaves: Leaves) -> TreeDef | None:
    """Make a Boolean or integer `array` a constant of its treedef, with nothing added to `leaves`."""
    return make_constant_array_treedef(array) if array.dtype.kind in "biu" and array.ndim else None


def flatten_indices_or_long_array(array: np.ndarray, leaves: Leaves) -> TreeDef | None:
    return flatten_static_indices(array, leaves) or flatten_long_array(array, leaves)


def add_array_input(trace: Trace, array: np.ndarray, scalar_type: ScalarType) -> ArrayTracer:
    """Append a buffer input with the layout of `array` to `trace`, and return its tracer of `scalar_type`."""
    if array.size > MAX_ARGUMENT_SIZE:
        raise TooLargeError(
            f"an array argument has {array.size:,} elements; the limit is {MAX_ARGUMENT_SIZE:,}"
        )
    if max(array.shape) < LONG:
        trace.min_symbolic_axis_length = FAIRLY_LONG
    trace.argument_element_count += array.size
    trace.builder.has_structural_ops = True
    buffer = BufferInput(array.size)
    trace.inputs.append(buffer)
    if array.flags.c_contiguous:
        strides = compute_c_strides(array.shape)
    else:
        strides = tuple(byte_stride // array.itemsize for byte_stride in array.strides)
    prototype = make_prototype(trace, dtype=np.dtype(scalar_type))
    return ArrayTracer(make_buffer_array(prototype, array.shape, BufferView(buffer, 0, strides, array.dtype)))


class OutputLayout(NamedTuple):
    """The layout of an array result in its float64 buffer, and the `dtype` that the caller receives."""

    shape: tuple[int, ...]
    byte_strides: tuple[int, ...]
    dtype: np.dtype

    def build_array(self, buffer: np.ndarray) -> np.ndarray:
        array = buffer
        if len(self.shape) > 1:
            array = np.ndarray(self.shape, FLOAT_DTYPE, buffer, 0, self.byte_strides)
        return array if self.dtype is FLOAT_DTYPE else array.astype(self.dtype)


def store_array_results(trace: Trace, results: Leaves) -> dict[int, OutputLayout]:
    """Replace each array tracer in `results` by the tracer of a buffer, and return the layouts by index."""
    layouts = {}
    for index, result in enumerate(results):
        if type(result) is not ArrayTracer:
            continue
        array = result.lazy_array.materialized
        # An argument, a constant or a part of a buffer cannot be returned without a copy.
        is_computed = isinstance(array.buffer, Instruction) and type(array.buffer.op) in (
            Store,
            MatMul,
            LoopResult,
        )
        if not (is_computed and array.is_dense()):
            array = array.store_in_buffer(compute_c_strides(array.shape))
        view = array.get_view()
        assert isinstance(view.buffer, Instruction)
        byte_strides = tuple(FLOAT_DTYPE.itemsize * stride for stride in view.strides)
        layouts[index] = OutputLayout(array.shape, byte_strides, array.dtype)
        results[index] = Tracer(trace, view.buffer, TracerLevel.PLAIN)
    return layouts
