"""`tg.array`: a group of Values that remembers how it was made. It has no calculus of its own."""

from typing import Any, Self

import numpy as np

from ..core import fast_paths
from ..core.context import get_context
from ..core.floats import NUMBER_TYPES, as_float, reject_datetime_dtype
from ..core.value import Value
from ..core.value_protocols import as_label
from . import numbers
from .origin import Cells, Origin, is_kept, left_factor, point_to
from .protocols import FUNCTIONS, Protocols

MOST_ENTRIES = 10_000_000
_READY = {float, Value}


class Array(Protocols, np.ndarray):  # type: ignore[misc]
    """A NumPy array whose entries are Values, with perhaps some plain numbers among them."""

    _origin: Origin | None = None
    _parent: Array | None = None  # what it is a view or a copy of
    _label = ""
    __array_priority__ = 1.0  # a plain array's `.dot` asks no protocol, but then gives one of these

    def __array_finalize__(self, parent: Any) -> None:
        if isinstance(parent, Array) and is_kept():
            self._parent = parent

    @property
    def cells(self) -> Cells:
        return self.view(np.ndarray)

    @property
    def dtype(self) -> Any:
        """`object`, except for a traced array that stands for integers or float32."""
        trace = get_context().trace
        return self.cells.dtype if trace is None else trace.typed_ops.get_array_dtype(self)

    @property
    def origin(self) -> Origin:
        """After a write to some of its entries, that is no longer known."""
        origin = self._origin
        if (
            origin is None
            or origin.cells is None
            or origin.cells.tobytes() != self.cells.tobytes()
            or origin.cells.shape != self.shape
        ):
            self._origin, self._parent = Origin("given", self.cells) if origin else self._traced_back(), None
            self._origin.label = self._label
        return self._origin  # type: ignore[return-value]

    def _traced_back(self) -> Origin:
        """For an array that NumPy made from another without asking us."""
        source = self
        while source._origin is None and (parent := source._parent) is not None:
            if source.base is None and (left := left_factor(source.cells, parent.cells)) is not None:
                source._origin = Origin("product", source.cells, (left, parent.origin))
            else:
                source = parent  # only the first of many views matters
        if source is self:
            return self._origin or Origin("given", self.cells)
        return Origin("move", self.cells, (source.origin,))

    @property
    def label(self) -> str:
        return self._label

    def named(self, label: str) -> Self:
        """Label this array, and its entries as W[0,1] and so on.

        An entry that has a name of its own keeps it.
        """
        before, self._label = self._label, as_label(label)
        if get_context().trace is None and label:
            values = []
            for index, x in zip(np.ndindex(self.shape), self.cells.flat):
                place = f"[{','.join(map(str, index))}]"
                if isinstance(x, Value) and x.label in ("", before + place):
                    fast_paths.set_label(x, label + place)
                    values.append(x)
            get_context().record_labeled_values(values)
        if is_kept():
            self.origin.label = label
            for x in self.cells.flat if self.origin.kind != "move" else ():
                point_to(self.origin, x)
        return self

    @property
    def data(self) -> Any:
        """The entries' numbers. A write to them reaches the Values."""
        if get_context().trace is None:
            return numbers.Numbers.of(self.cells, "data")
        return wrap([x.data if isinstance(x, Value) else x for x in self.cells.flat], self.shape)

    @data.setter
    def data(self, data: Any) -> None:
        numbers.write(self.cells, "data", data)

    @property
    def grad(self) -> Any:
        """The entries' gradients, once `backward()` has run."""
        if get_context().trace is None:
            return numbers.Numbers.of(self.cells, "grad")
        return np.array([x.grad if isinstance(x, Value) else 0.0 for x in self.cells.flat]).reshape(
            self.shape
        )

    @grad.setter
    def grad(self, grad: Any) -> None:
        numbers.write(self.cells, "grad", grad)

    def backward(self) -> None:
        if self.size != 1:
            raise ValueError(
                f"backward() starts from one number, and this array has {self.size}; sum them first"
            )
        self.item().backward()

    def __getitem__(self, key: Any) -> Any:
        if type(key) is not int and _holds_an_array(key):
            return FUNCTIONS["index"](self, key)
        if type(key) is not int and (trace := get_context().trace) is not None and _holds_a_value(key):
            steps = trace.get_array_primitives(False)
            if steps and steps.is_in_loop_body:
                return steps.to_array_tracer(self)[key]
        item = np.ndarray.__getitem__(self, key)
        if (
            type(item) is Value
            and (self._origin or self._parent) is not None
            and item.op is not None
            and is_kept()
        ):
            point_to(self.origin, item)
        return item

    def __setitem__(self, key: Any, given: Any) -> None:
        if (trace := get_context().trace) is not None:
            given = trace.typed_ops.convert_like(given, self)
        cells = as_cells(given)
        if self.ndim and getattr(key, "shape", None) == self.shape and _is_a_mask(key) and not cells.ndim:
            self.take_over(np.where(key, given, self))
        elif _holds_an_array(key):
            FUNCTIONS["assign"](self, key, cells)
        else:
            self.cells[key] = cells if cells.ndim else cells.item()

    def take_over(self, result: Any) -> None:
        """Become `result`, as `A += B` does."""
        if (trace := get_context().trace) is not None:
            result = trace.typed_ops.convert_like(result, self)
        self.cells[...] = as_cells(result)
        if isinstance(result, Array) and result.shape == self.shape:
            self._origin, self._parent = result._origin, None

    def fill(self, value: Any) -> None:
        self[...] = value

    def sort(self, axis: int = -1, *_: Any, **__: Any) -> None:  # type: ignore[override]
        self.take_over(np.sort(self.copy(), axis))

    def tolist(self) -> Any:
        trace = get_context().trace
        return (self if trace is None else trace.typed_ops.convert_to_python(self)).cells.tolist()

    def item(self, *index: Any) -> Any:
        trace, element = get_context().trace, self.cells.item(*index)
        return element if trace is None else trace.typed_ops.convert_to_python(element)

    def tobytes(self, order: Any = "C") -> bytes:
        if (trace := get_context().trace) is not None:
            trace.check_text_use()
        return self.cells.tobytes(order)

    def nonzero(self) -> Any:
        return np.nonzero(self)

    def __reduce__(self) -> Any:
        return _rebuilt, (self.cells.ravel().tolist(), self.shape, self._label)

    def __reduce_ex__(self, _: Any) -> Any:
        return self.__reduce__()

    def __deepcopy__(self, memo: Any) -> Array:
        return _rebuilt(self.cells.__deepcopy__(memo).ravel().tolist(), self.shape, self._label)

    def __repr__(self) -> str:
        if (trace := get_context().trace) is not None:
            trace.check_text_use()
            return f"tg.array(traced, shape={self.shape})"
        shown = np.array2string(numbers.read(self.cells, "data"), separator=", ", prefix="tg.array(")
        return f"tg.array({shown}{f', label={self._label!r}' * bool(self._label)})"

    __str__ = __repr__


def _is_a_mask(key: Any) -> bool:
    return bool(key.dtype == bool or (isinstance(key, Array) and all(map(is_a_condition, key.cells.flat))))


def is_a_condition(x: Any) -> bool:
    return type(x) is bool or getattr(x, "is_condition", False)


def _holds_an_array(key: Any) -> bool:
    return isinstance(key, Protocols) or (type(key) is tuple and any(isinstance(x, Protocols) for x in key))


def _holds_a_value(key: Any) -> bool:
    return any(isinstance(x, Value) for x in (key if type(key) is tuple else (key,)))


def _rebuilt(entries: list[Any], shape: tuple[int, ...], label: str) -> Array:
    made = wrap(entries, shape)
    made._label = label
    return made


def wrap(entries: list[Any], shape: tuple[int, ...]) -> Array:
    return np.fromiter(entries, dtype=object, count=len(entries)).reshape(shape).view(Array)


def as_cells(given: Any, what: str = "an operand") -> Cells:
    """A plain array of Values and floats."""
    if type(given) is Array:
        return given.cells
    if isinstance(given, Value) or type(given) is float:
        return np.array(given, dtype=object)
    if np.ma.is_masked(given):
        raise TypeError(f"{what} has masked entries; fill them first, or use np.where")
    cells = np.asarray(given)
    reject_datetime_dtype(cells, what)
    if cells.dtype.kind in "fiub":
        return cells.astype(float).astype(object)
    if cells.dtype != object or not _READY.issuperset(map(type, cells.flat)):
        entries = [
            x if isinstance(x, Value) else as_float(x, f"each entry of {what}")
            for x in cells.astype(object).flat
        ]
        return wrap(entries, cells.shape).cells
    return cells


def array(data: Any, label: str = "") -> Array:
    """An array of leaf Values, named W[0,1] and so on. Any Values in `data` stay themselves.

    It indexes, broadcasts and goes through NumPy's functions as an array does. `.data` and `.grad` are
    arrays of floats, so `W.data -= 0.1 * W.grad` trains it. `.named(label)` labels a result.
    """
    if (trace := get_context().trace) is not None and np.ndim(data):
        data = trace.typed_ops.convert(data, np.float64)
    if isinstance(data, Protocols) and not isinstance(data, Array):
        return data  # type: ignore[return-value]
    if isinstance(data, (Value, *NUMBER_TYPES)) or getattr(data, "shape", None) == ():
        raise TypeError("tg.array takes a sequence or an array; for one number, use tg.Value")
    if (size := getattr(data, "size", 0)) > MOST_ENTRIES:
        raise ValueError(f"an array of Values may have {MOST_ENTRIES:,} entries, and this has {size:,}")
    cells = as_cells(data, "tg.array's data")
    made = wrap([x if isinstance(x, Value) else Value(x) for x in cells.flat], cells.shape)
    if isinstance(data, Array):
        made._parent = data
    return made.named(label)
