"""An array as a function from an index to the instruction that computes that element.

Nothing is emitted until an element is requested, so chains of array operations fuse without buffers. An axis
is *long* if its length is at least `long_axis()`. A long axis is indexed by an IR `Axis` and compiles to a
loop. A *short* axis is indexed by ints, and so is unrolled.
"""

import copy
import math
import operator
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ...arrays.array import as_cells
from ...arrays.protocols import long_axis
from ...core import ops
from ...core.op import Op
from ..ir.builder import Index, combine_indices, make_index
from ..ir.program import Instruction, Operand, get_next_index
from ..ir.structural_ops import Axis, get_buffer_size
from .dtypes import get_scalar_type
from .trace import Trace
from .tracer import Bounds, Tracer, TracerLevel, wrap_operands

type Shape = tuple[int, ...]
type Indices = tuple[Index, ...]  # one for each axis

FLOAT_DTYPE = np.dtype(float)
BOOL_DTYPE = np.dtype(bool)
MAX_DEPTH = 50  # of nested element functions. A deeper array is materialized, to bound the recursion


class BufferView(NamedTuple):
    """The location of an array in `buffer`. `offset` and `strides` count elements of `dtype`."""

    buffer: Operand
    offset: int
    strides: Shape
    dtype: np.dtype = FLOAT_DTYPE


class LazyArray:
    """An immutable array of `shape` in `trace`, whose element at an index is `compute_element(index)`.

    Along a short axis, the index is always an int. `sources` are the arrays that `compute_element` reads,
    and `cost` estimates the operations that it adds per element. `dtype` is the one that NumPy would give.
    """

    def __init__(
        self,
        trace: Trace,
        shape: Shape,
        compute_element: Callable[[Indices], Operand],
        sources: Sequence[LazyArray] = (),
        dtype: np.dtype = FLOAT_DTYPE,
        cost: float = 0,
    ) -> None:
        self.trace = trace
        self.builder = trace.builder
        self.shape = shape
        self.dtype = dtype
        self.level: TracerLevel = max([source.level for source in sources], default=TracerLevel.PLAIN)
        self.cost: float = cost + sum(source.cost for source in sources)
        self.depth: int = 1 + max([source.depth for source in sources], default=0)
        self.view: BufferView | None = None  # set if the elements are in a buffer
        self.bounds: Bounds | None = None  # of integer elements, if known
        # The unmaterialized reductions over a long axis that this array depends on. They are vectorized
        # along that axis, so they produce their results one at a time.
        self.row_reductions: frozenset[LazyArray] = frozenset().union(
            *[source.row_reductions for source in sources]
        )
        self.creation_index = get_next_index()  # comparable with Instruction.index
        self._compute_element = compute_element
        self._element_cache: dict[Indices, Operand] = {}

    def __call__(self, index: Indices) -> Operand:
        """Return the element at `index`, and emit its instructions on the first request."""
        if index not in self._element_cache:
            self._element_cache[index] = self._compute_element(index)
        return self._element_cache[index]

    @property
    def buffer(self) -> Operand:
        return self.get_view().buffer

    def get_view(self) -> BufferView:
        assert self.view is not None, "the array is not materialized"
        return self.view

    def copy_with_level(self, level: TracerLevel) -> LazyArray:
        """Return the same elements at `level`, with a new `creation_index`."""
        result = copy.copy(self)
        result.level = level
        result.creation_index = get_next_index()
        result.__dict__.pop("materialized", None)
        result.__dict__.pop("contiguous", None)
        return result

    def copy_with_dtype(self, dtype: np.dtype, bounds: Bounds | None) -> LazyArray:
        """Return the same elements, marked as having `dtype` and lying within `bounds`."""
        result = self.copy_with_level(self.level)
        result.dtype = dtype
        result.bounds = bounds
        result.creation_index = self.creation_index
        return result

    def enumerate_indices(
        self, axes: Sequence[int] | None = None, outer_indices: Indices = ()
    ) -> tuple[list[Instruction[Axis]], Iterator[Indices]]:
        """Return IR axes for the long ones among `axes` (default: all), and indices that cover `axes`.

        There is one index for each combination of positions on the short axes. The IR axes are distinct
        from those that `outer_indices` use.
        """
        lengths = self.shape if axes is None else [self.shape[axis] for axis in axes]
        long_positions = [position for position, length in enumerate(lengths) if length >= long_axis()]
        loop_axes = self.builder.allocate_axes(
            [lengths[position] for position in long_positions], outer_indices
        )
        loop_indices = dict(zip(long_positions, map(make_index, loop_axes)))
        unrolled_shape = [
            1 if position in loop_indices else length for position, length in enumerate(lengths)
        ]
        indices = (
            tuple(loop_indices.get(position, index) for position, index in enumerate(unrolled_index))
            for unrolled_index in np.ndindex(*unrolled_shape)
        )
        return loop_axes, indices

    def store_in_buffer(self, strides: Shape) -> LazyArray:
        """Return a copy in a new float64 buffer with `strides`."""
        loop_axes, indices = self.enumerate_indices()
        writes = [(combine_indices(0, zip(index, strides)), self(index)) for index in indices]
        buffer = self.builder.store(math.prod(self.shape), loop_axes, writes, accumulates=False)
        return make_buffer_array(self, self.shape, BufferView(buffer, 0, strides))

    @cached_property
    def materialized(self) -> LazyArray:
        """This array in a buffer. A new buffer has the long axes innermost, for vectorization."""
        if self.view is not None:
            return self
        axes = range(len(self.shape))
        axis_order = sorted(axes, key=lambda axis: self.shape[axis] >= long_axis())
        strides = dict(zip(axis_order, compute_c_strides([self.shape[axis] for axis in axis_order])))
        return self.store_in_buffer(tuple(strides[axis] for axis in axes))

    @cached_property
    def contiguous(self) -> LazyArray:
        """This array as the whole of a row-major float64 buffer."""
        strides = compute_c_strides(self.shape)
        view = self.view
        is_row_major = view is not None and view == BufferView(view.buffer, 0, strides, FLOAT_DTYPE)
        return self if is_row_major and self.is_dense() else self.store_in_buffer(strides)

    def is_dense(self) -> bool:
        """Whether the array is materialized, and its elements correspond one to one to its buffer's."""
        if self.view is None or get_buffer_size(self.view.buffer) != math.prod(self.shape):
            return False
        axes = [(stride, length) for stride, length in zip(self.view.strides, self.shape) if length > 1]
        axes.sort(reverse=True)
        return tuple(stride for stride, _ in axes) == compute_c_strides([length for _, length in axes])

    def materialize_row_reductions(self) -> None:
        """Make later reads load from a buffer, if this array has `row_reductions`."""
        if self.row_reductions:
            self._compute_element = self.materialized
            self._element_cache = {}
            self.row_reductions = frozenset()

    def require_all_true(self) -> None:
        """Emit a guard that requires eager execution if any element is false."""
        trace = self.trace
        loop_axes, indices = self.enumerate_indices()
        failures = [trace.emit(ops.equal, self(index), 0.0) for index in indices]
        failure_count = self.builder.reduce(loop_axes, trace.emit(ops.total, *failures))
        trace.add_guard(Tracer(trace, trace.emit(ops.equal, failure_count, 0.0), TracerLevel.PLAIN))


def has_long_axis(shape: Shape) -> bool:
    return max(shape, default=0) >= long_axis()


def compute_c_strides(shape: Sequence[int]) -> Shape:
    """Return the strides, in elements, of a row-major array of `shape`."""
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


def compute_flat_index(index: Indices, strides: Shape) -> int:
    """Return the offset of `index`, which must be along short axes, in an array with `strides`."""
    offset: int = sum(map(operator.mul, index, strides))
    return offset


def make_prototype(
    trace: Trace, level: TracerLevel = TracerLevel.PLAIN, dtype: np.dtype = FLOAT_DTYPE
) -> LazyArray:
    """Return a scalar zero that only passes `trace`, `level` and `dtype` on to another array."""
    prototype = LazyArray(trace, (), lambda _: 0.0, dtype=dtype)
    prototype.level = level
    return prototype


def make_buffer_array(prototype: LazyArray, shape: Shape, view: BufferView) -> LazyArray:
    """Return an array of `shape` that loads from `view`, with the trace, level and dtype of `prototype`."""
    builder = prototype.builder
    load_dtype = view.dtype.str[1:].replace("b", "u")  # a Boolean is loaded as a byte

    def load_element(index: Indices) -> Operand:
        element = builder.load(
            view.buffer, combine_indices(view.offset, zip(index, view.strides)), load_dtype
        )
        return builder.emit(ops.not_equal, element, 0.0) if prototype.dtype == BOOL_DTYPE else element

    array = LazyArray(prototype.trace, shape, load_element, dtype=prototype.dtype)
    array.level = prototype.level
    array.view = view
    return array


def has_loadable_layout(array: np.ndarray) -> bool:
    """Whether compiled code can load the elements of `array` without a converted copy."""
    dtype = array.dtype
    is_supported = dtype.isnative and dtype.kind in "biuf" and dtype not in (np.float16, np.longdouble)
    return is_supported and all(stride % array.itemsize == 0 for stride in array.strides)


def to_lazy_array(trace: Trace, operand: object) -> LazyArray:
    """Convert `operand`, which is an array tracer, an array-like or a scalar."""
    if isinstance(lazy_array := getattr(operand, "lazy_array", None), LazyArray):
        return lazy_array
    array = np.asarray(operand)
    is_numeric = array.dtype != object
    if is_numeric and array.ndim > 0 and hasattr(operand, "__array__") and type(operand) is not np.ndarray:
        trace.needs_validation = True  # a type such as pandas.Series has its own semantics
    if is_numeric and has_long_axis(array.shape) and not np.ma.is_masked(operand):
        return _convert_constant_array(trace, array)
    return _convert_scalars(trace, as_cells(operand), np.dtype(get_scalar_type(operand)))


def _convert_constant_array(trace: Trace, array: np.ndarray) -> LazyArray:
    """Return a lazy array that loads the numeric `array` from a constant buffer."""
    if not has_loadable_layout(array):
        array = as_cells(array).astype(float)
    if array.ndim == 2 and array.flags.f_contiguous:  # stored transposed, so that X and X.T share a buffer
        buffer = trace.builder.make_constant_buffer(array.T)
        strides = compute_c_strides(array.T.shape)[::-1]
    else:
        buffer = trace.builder.make_constant_buffer(array)
        strides = compute_c_strides(array.shape)
    prototype = make_prototype(trace, dtype=array.dtype)
    return make_buffer_array(prototype, array.shape, BufferView(buffer, 0, strides, array.dtype))


def _convert_scalars(trace: Trace, scalars: np.ndarray, dtype: np.dtype) -> LazyArray:
    """Return a lazy array of `dtype` for `scalars`, an object array of tracers, Values and floats."""
    resolved = [trace.resolve_operand(scalar) for scalar in scalars.flat]
    operands = [operand for operand, _ in resolved]
    prototype = make_prototype(trace, max([level for _, level in resolved], default=TracerLevel.PLAIN), dtype)
    return pack_operands(prototype, scalars.shape, operands)


def pack_operands(prototype: LazyArray, shape: Shape, operands: Sequence[Operand]) -> LazyArray:
    """Return an array of `shape` with the row-major elements `operands`, and otherwise like `prototype`."""
    strides = compute_c_strides(shape)
    if has_long_axis(shape):
        buffer = prototype.builder.store_scalars(operands)
        return make_buffer_array(prototype, shape, BufferView(buffer, 0, strides))

    def get_element(index: Indices) -> Operand:
        return operands[compute_flat_index(index, strides)]

    return LazyArray(prototype.trace, shape, get_element, [prototype], prototype.dtype)


def apply_scalar_op(trace: Trace, op: Op, operands: Sequence[Operand]) -> Operand:
    """Apply `op` to IR `operands`. Unlike `Trace.emit`, this folds constants and traces user-defined ops."""
    return trace.resolve_operand(trace.apply_op(op, wrap_operands(trace, operands)))[0]


def get_broadcast_element(array: LazyArray, index: Indices) -> Operand:
    """Return the element of `array` that NumPy's broadcasting puts at `index` of a larger array."""
    trailing_index = index[len(index) - len(array.shape) :]
    return array(
        tuple(0 if length == 1 else position for length, position in zip(array.shape, trailing_index))
    )


def broadcast_array(array: LazyArray, shape: Shape, dtype: np.dtype = FLOAT_DTYPE) -> LazyArray:
    """Return `array` broadcast to `shape`, and marked as having `dtype`."""
    return LazyArray(array.trace, shape, lambda index: get_broadcast_element(array, index), [array], dtype)
