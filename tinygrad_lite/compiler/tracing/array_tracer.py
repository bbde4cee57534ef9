"""The array tracer, which replaces a NumPy array with a long axis while a function is traced.

It adds the interface of `np.ndarray`, including views and in-place writes, to an immutable `LazyArray`.
"""

import math
import weakref
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple, NoReturn, final

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple
from numpy.lib.mixins import NDArrayOperatorsMixin
from numpy.typing import DTypeLike

from ...arrays import steps
from ...arrays.array import Array, wrap
from ...arrays.protocols import Protocols, long_axis
from ...core import ops
from ...core.context import get_context
from ...core.op import Scalar
from ...core.value import Value
from ..errors import ConcreteIndicesRequiredError, UnrollingRequiredError
from ..ir.program import Instruction, Operand, get_next_index
from . import arithmetic_ops, indexing, movement_ops
from .lazy_array import (
    BOOL_DTYPE,
    FLOAT_DTYPE,
    MAX_DEPTH,
    LazyArray,
    Shape,
    broadcast_array,
    has_long_axis,
    to_lazy_array,
)
from .trace import Trace
from .tracer import Tracer, TracerLevel, raise_escaped_tracer_error, raise_trace_error

type TracedValue = ArrayTracer | Array | Scalar  # a long array, a short array or a scalar
type ViewFunction = Callable[[LazyArray], LazyArray]

MAX_SCALAR_READS = 24  # more indicate a Python loop over the elements, which compiles better if unrolled


def wrap_lazy_array(array: LazyArray) -> TracedValue:
    """Return an ArrayTracer if `array` has a long axis, and otherwise its scalar or an Array of scalars."""
    if has_long_axis(array.shape) and min(array.shape):
        return ArrayTracer(array)
    return _unroll_array(array) if array.shape else _wrap_element(array, array(()))


def _unroll_array(array: LazyArray) -> Array:
    array.trace.check_node_limit(math.prod(array.shape))
    return wrap([_wrap_element(array, array(index)) for index in np.ndindex(array.shape)], array.shape)


def _wrap_element(array: LazyArray, element: Operand) -> Scalar:
    """Return `element` as a tracer or a constant with the dtype of `array`."""
    array.trace.has_narrow_elements |= array.dtype != FLOAT_DTYPE
    if isinstance(element, Instruction):
        return Tracer(array.trace, element, array.level, array.dtype.type, array.bounds)
    if array.dtype == FLOAT_DTYPE:
        return element
    if array.dtype == BOOL_DTYPE:
        return bool(element)
    return array.trace.make_constant(element, array.dtype.type)


def raise_loop_side_effect_error() -> NoReturn:
    raise_trace_error(
        "a loop's step function is traced only once, and this one modifies an object outside it",
        "Pass that object in the loop's state.",
    )


class _UnrolledView(NamedTuple):
    """A short view of an array tracer. It has its own `elements`, so writes do not propagate either way."""

    reference: weakref.ref[Array]
    elements: np.ndarray
    initial_bytes: bytes


@dataclass(slots=True)
class _AliasGroup:
    """The state that an array tracer shares with all of its views."""

    write_count: int = 0
    unrolled_views: list[_UnrolledView] = field(default_factory=list)


@final
class ArrayTracer(Protocols, NDArrayOperatorsMixin):
    """A mutable array whose current contents are `lazy_array`.

    A view has a `base`. Its contents are `view_function` of the base's, recomputed after each write to the
    base. `write_back` assigns new contents to the view's part of the base, if that is supported.
    """

    def __init__(
        self,
        lazy_array: LazyArray,
        base: ArrayTracer | None = None,
        view_function: ViewFunction | None = None,
        write_back: Callable[[ArrayTracer], None] | None = None,
    ) -> None:
        self._lazy_array = lazy_array
        self._base = base
        self._view_function = view_function
        self._write_back = write_back
        self._base_contents = None if base is None else base.lazy_array  # that `_lazy_array` is a view of
        self._aliases: _AliasGroup = _AliasGroup() if base is None else base._aliases
        self._creation_index = get_next_index()
        self._is_c_contiguous = base is None and len(lazy_array.shape) == 1  # False if unknown
        self.is_written = False

    def belongs_to(self, trace: Trace) -> bool:
        return self._lazy_array.trace is trace

    @property
    def lazy_array(self) -> LazyArray:
        if get_context().trace is not self._lazy_array.trace:
            raise_escaped_tracer_error()
        if self._base is not None and self._view_function is not None:
            base_contents = self._base.lazy_array
            if base_contents is not self._base_contents:
                self._base_contents = base_contents
                self._lazy_array = self._view_function(base_contents)
        array = self._lazy_array
        # Inside tg.frozen, an earlier array is detached, as Trace.resolve_operand detaches a scalar.
        if array.level is not TracerLevel.PLAIN and array.creation_index < (
            array.trace.frozen_start_index or 0
        ):
            return arithmetic_ops.apply_elementwise(ops.detach, [array]).copy_with_level(TracerLevel.LOCAL)
        return array

    __class__ = property(lambda self: np.ndarray)  # for isinstance in traced code
    __hash__ = None  # type: ignore[assignment]
    shape = property(
        lambda self: self._lazy_array.shape, lambda self, _: self.lazy_array.trace.request_unrolling()
    )
    ndim = property(lambda self: len(self.shape))
    size = property(lambda self: math.prod(self.shape))
    dtype = property(lambda self: self._lazy_array.dtype)
    is_condition = property(lambda self: self._lazy_array.dtype == BOOL_DTYPE)
    T = property(lambda self: self.transpose())
    real = property(lambda self: self)
    flat = property(lambda self: self.ravel())
    label = ""

    def named(self, label: str) -> ArrayTracer:
        return self

    @property
    def data(self) -> ArrayTracer:
        detached: ArrayTracer = steps.each(ops.detach, self)
        detached.lazy_array.level = TracerLevel.PLAIN
        return detached

    def __len__(self) -> int:
        return self._lazy_array.shape[0]

    def __bool__(self) -> bool:
        raise ValueError(
            f"the truth value of an array of shape {self.shape} is ambiguous; use .any() or .all()"
        )

    def __repr__(self) -> str:
        self._lazy_array.trace.check_text_use()
        return f"tg.array(traced, shape={self.shape})"

    # Operations that need the individual elements

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> np.ndarray:
        trace = self.lazy_array.trace
        if self.dtype.kind in "biu":
            trace.abort(
                ConcreteIndicesRequiredError, f"NumPy needs the values of a traced {self.dtype} array"
            )
        trace.unroll_if_small(self.size)
        if dtype is not None and np.dtype(dtype) != object:
            raise_trace_error(
                f"cannot convert a traced array to a NumPy array of {np.dtype(dtype)}",
                "Remove the conversion.",
            )
        return self._track_unrolled_view(_unroll_array(self.lazy_array)).cells

    def tolist(self) -> object:
        return _unroll_array(self.lazy_array.materialized).tolist()

    def __iter__(self) -> Iterator[TracedValue]:
        if len(self) >= long_axis():
            self.lazy_array.trace.unroll_if_small(len(self))
        return (self[index] for index in range(len(self)))

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(np.ndarray, name):
            raise AttributeError(f"'numpy.ndarray' object has no attribute {name!r}")
        return getattr(self.__array__().view(Array), name)

    def _track_unrolled_view(self, view: Array) -> Array:
        """Register `view` for `_check_unrolled_views`, and return it."""
        if not self._aliases.unrolled_views:
            self.lazy_array.trace.final_checks.append(self._check_unrolled_views)
        elements = view.base
        assert elements is not None
        self._aliases.unrolled_views.append(_UnrolledView(weakref.ref(view), elements, elements.tobytes()))
        return view

    def _check_unrolled_views(self, is_writing: bool = False) -> None:
        """Request unrolling if an unrolled view was modified, or is alive while this array `is_writing`."""
        for reference, elements, initial_bytes in self._aliases.unrolled_views:
            if elements.tobytes() != initial_bytes or (is_writing and reference() is not None):
                self._lazy_array.trace.abort(
                    UnrollingRequiredError, "this writes to elements that a long array and a short view share"
                )

    # Views and copies

    def create_view(
        self, view_function: ViewFunction, write_back: Callable[[ArrayTracer], None] | None = None
    ) -> TracedValue:
        """Return `view_function` of this array as a view, which is writable if it has `write_back`."""
        view = wrap_lazy_array(view_function(self.lazy_array))
        if type(view) is ArrayTracer:
            return ArrayTracer(view.lazy_array, self, view_function, write_back)
        return self._track_unrolled_view(view) if type(view) is Array else view

    def copy(self, order: object = "C") -> ArrayTracer:
        result = ArrayTracer(self.lazy_array)
        result._is_c_contiguous = order == "C"
        return result

    __copy__ = __deepcopy__ = copy

    def transpose(self, *axes: Any) -> TracedValue:
        requested_axes = axes[0] if len(axes) == 1 and not isinstance(axes[0], int) else axes
        permutation = normalize_axis_tuple(requested_axes or range(self.ndim)[::-1], self.ndim)
        return self.create_view(
            lambda base: movement_ops.transpose_array(base, permutation),
            lambda contents: self.take_over(np.transpose(contents, np.argsort(permutation).tolist())),
        )

    def swapaxes(self, axis1: int, axis2: int) -> TracedValue:
        permutation = list(range(self.ndim))
        permutation[axis1], permutation[axis2] = permutation[axis2], permutation[axis1]
        return self.transpose(permutation)

    def reshape(self, *shape: Any, order: str = "C", copy: bool | None = None) -> TracedValue:
        new_shape = np.broadcast_to(False, self.shape).reshape(*shape).shape
        if order == "F":
            column_major_result: TracedValue = self.T.reshape(new_shape[::-1]).T
            return column_major_result
        trace = self.lazy_array.trace
        if order != "C" and self.ndim > 1:
            trace.request_unrolling()
        if self._is_c_contiguous or self.ndim == 1 or _squeeze_shape(new_shape) == _squeeze_shape(self.shape):
            return self.create_view(
                lambda base: movement_ops.reshape_array(base, new_shape),
                lambda contents: self.take_over(np.reshape(contents, self.shape)),
            )
        initial_write_count = self._aliases.write_count

        def reshape_unmodified_base(base: LazyArray) -> LazyArray:
            # NumPy may return a view or a copy here, so the effect of a later write is unknown.
            if self._aliases.write_count > initial_write_count:
                trace.request_unrolling()
            return movement_ops.reshape_array(base, new_shape)

        return self.create_view(reshape_unmodified_base)

    def ravel(self, order: str = "C") -> TracedValue:
        return self.reshape(-1, order=order)

    def flatten(self, order: str = "C") -> TracedValue:
        return self.copy().ravel(order)

    def squeeze(self, axis: int | tuple[int, ...] | None = None) -> TracedValue:
        return self.reshape(np.broadcast_to(False, self.shape).squeeze(axis).shape)

    def astype(self, dtype: DTypeLike, *args: object, **options: object) -> TracedValue:
        is_unchanged = np.dtype(dtype) == self.dtype and not options.get("copy", True)
        return self if is_unchanged else Protocols.astype(self, dtype)

    # Indexing

    def __getitem__(self, key: object) -> TracedValue:
        subscripts = indexing.normalize_key(self.lazy_array, key)
        if not indexing.is_basic_key(subscripts):
            return wrap_lazy_array(indexing.apply_advanced_key(self.lazy_array, subscripts))
        shape, mappings = movement_ops.resolve_basic_key(self.shape, subscripts)
        if not has_long_axis(shape):
            trace = self.lazy_array.trace
            trace.scalar_read_count += 1
            if trace.scalar_read_count > MAX_SCALAR_READS:
                trace.unroll_if_small(trace.scalar_read_count)
        return self.create_view(
            lambda base: movement_ops.make_view(base, shape, mappings),
            lambda contents: self.__setitem__(key, contents),
        )

    def __setitem__(self, key: Any, value: object) -> None:
        # `x[:3] += 1` modifies a short view and then assigns it, so that write is not lost.
        aliases = self._aliases
        aliases.unrolled_views = [view for view in aliases.unrolled_views if view.reference() is not value]
        trace = self.lazy_array.trace
        values = trace.typed_ops.convert_like(value, self)
        values_shape = steps.shape_of(values)
        if getattr(key, "shape", None) == self.shape and key.dtype == bool and not values_shape:
            self.take_over(np.where(key, values, self))
            return
        subscripts = indexing.normalize_key(self.lazy_array, key)
        if indexing.is_basic_key(subscripts):
            shape, mappings = movement_ops.resolve_basic_key(self.shape, subscripts)
            if np.broadcast_shapes(shape, values_shape) != shape:
                raise ValueError(
                    f"cannot broadcast a value of shape {values_shape} into a slice of shape {shape}"
                )
            contents = movement_ops.assign_slice(
                self.lazy_array, shape, mappings, to_lazy_array(trace, values)
            )
            self.take_over(ArrayTracer(contents))
            return
        if any(isinstance(subscript, (Protocols, Value)) for subscript in subscripts):
            trace.abort(ConcreteIndicesRequiredError, "cannot assign to an array at a traced index")
        # NumPy performs the assignment on 1-based positions in `values`, which turns it into a gather.
        positions = np.zeros(self.shape, dtype=np.int64)
        positions[key] = np.arange(1, 1 + np.size(values)).reshape(values_shape)
        if values_shape:
            values = ArrayTracer(to_lazy_array(trace, np.reshape(values, -1)))[np.maximum(positions - 1, 0)]
        self.take_over(np.where(positions > 0, values, self))

    def fill(self, value: object) -> None:
        self[...] = value

    def take_over(self, result: object) -> None:
        """Assign `result` to the whole array in place, converted to its dtype and broadcast to its shape."""
        trace = self.lazy_array.trace
        self._check_unrolled_views(is_writing=True)
        trace.needs_validation = True
        self._aliases.write_count += 1
        if self._creation_index < trace.builder.loop_body_start:
            raise_loop_side_effect_error()
        contents = to_lazy_array(trace, trace.typed_ops.convert_like(result, self))
        if contents.shape != self.shape or contents.dtype != self.dtype:
            contents = broadcast_array(contents, self.shape, self.dtype)
        if self._base is None:
            self._lazy_array = contents.materialized if contents.depth > MAX_DEPTH else contents
            self.is_written = True
        elif self._write_back is None:
            trace.abort(UnrollingRequiredError, "cannot write through this view of a long array")
        else:
            self._write_back(ArrayTracer(contents))


def _squeeze_shape(shape: Shape) -> Shape:
    return tuple(length for length in shape if length > 1)
