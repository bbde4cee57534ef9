"""The plain arrays that come from one of Values: its `.data`, its `.grad`, and a comparison's result."""

from typing import Any

import numpy as np

from ..core import fast_paths
from ..core.value import Value
from .origin import Cells, Origin

_WRITERS = np.copyto, np.put, np.putmask, np.place, np.fill_diagonal


def read(cells: Cells, name: str) -> Cells:
    """A plain number among the entries is its own data, and has no gradient."""
    get_slot = fast_paths.get_number if name == "data" else fast_paths.get_grad
    numbers = [get_slot(x) if isinstance(x, Value) else x if name == "data" else 0.0 for x in cells.flat]
    return np.array(numbers, dtype=float).reshape(cells.shape)


def write(cells: Cells, name: str, numbers: Any) -> None:
    given = np.asarray(numbers)
    if given.dtype.kind not in "fiub":
        raise TypeError(
            f"`.{name}` takes plain numbers, got an array of {given.dtype}; write `.data` or "
            "`.grad` on the right too"
        )
    try:
        floats = np.broadcast_to(given.astype(float), cells.shape).ravel().tolist()
    except ValueError:
        raise ValueError(
            f"`.{name}` has the shape {cells.shape}, and cannot take one of {given.shape}"
        ) from None
    if not all(isinstance(x, Value) for x in cells.flat):
        raise TypeError(f"some entries are plain numbers, which have no `.{name}` to set")
    (fast_paths.set_numbers if name == "data" else fast_paths.set_grads)(cells.ravel().tolist(), floats)


class Plain(np.ndarray):
    """Plain numbers that know where they came from. What is computed from them does not."""

    def _write_back(self, key: Any = ...) -> None:
        """Called after each change."""

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Any:  # type: ignore[override]
        if any(
            hasattr(x, "applying") for x in inputs
        ):  # Values take it from here, and see where we came from
            return NotImplemented
        written = options.get("out", inputs[:1] if method == "at" else ())
        options |= {"out": tuple(map(_writable, written))} if "out" in options else {}
        result = getattr(ufunc, method)(*map(_writable, inputs), **options)
        for each in written:
            if isinstance(each, Plain):
                each._write_back()
        return written[0] if len(written) == 1 and result is not None else result

    def __array_function__(self, function: Any, types: Any, args: Any, options: Any) -> Any:
        if not all(issubclass(kind, Plain) or kind is np.ndarray for kind in types):
            return NotImplemented
        if function in _WRITERS and isinstance(args[0], Plain):
            function(*map(_writable, args), **{name: _writable(x) for name, x in options.items()})
            return args[0]._write_back()
        return super().__array_function__(function, (np.ndarray,), args, options)

    def copy(self, order: Any = "C") -> Any:
        return np.array(self, order=order)

    def __reduce__(self) -> Any:
        return self.copy().__reduce__()

    def __reduce_ex__(self, _: Any) -> Any:
        return self.__reduce__()

    def __repr__(self) -> str:
        return repr(self.view(np.ndarray))


class Mask(Plain):
    """The result of a comparison, which remembers what was compared."""

    origin: Origin | None = None


class Numbers(Plain):
    """`.data` or `.grad`. A write to it, or to a view of it, reaches the Values.

    To NumPy it is read-only, so a write that would go past us is refused and not lost.
    """

    # The Values, which of their numbers, those as we last saw them, and our first byte
    _source: tuple[Cells, str, Cells, int] | None = None

    @classmethod
    def of(cls, cells: Cells, name: str) -> Numbers:
        numbers = read(cells, name).view(cls)
        numbers._source = cells.flatten(), name, np.array(numbers).ravel(), numbers.ctypes.data
        numbers.flags.writeable = False
        return numbers

    def __array_finalize__(self, parent: Any) -> None:
        source = getattr(parent, "_source", None)
        self._source = (
            source
            if source is not None and np.may_share_memory(self.view(np.ndarray), parent.view(np.ndarray))
            else None
        )

    def _write_back(self, key: Any = ...) -> None:
        if self._source is not None:
            cells, name, seen, start = self._source
            strides = [
                np.arange(size).reshape(-1, *[1] * k) * step
                for k, (size, step) in enumerate(zip(self.shape[::-1], self.strides[::-1]))
            ]
            places = np.ravel(np.asarray((self.ctypes.data - start + sum(strides)) // self.itemsize)[key])
            if not np.array_equal(read(cells[places], name), seen[places], equal_nan=True):
                raise ValueError(
                    f"`.{name}` has changed since this array was taken from it, and a write would undo "
                    f"that. Take `.{name}` again, or keep `.{name}.copy()`"
                )
            written = np.ravel(self.view(np.ndarray)[key])
            write(cells[places], name, written)
            seen[places] = written

    def __setitem__(self, key: Any, numbers: Any) -> None:
        _writable(self)[key] = numbers
        self._write_back(key)

    def fill(self, value: Any) -> None:
        self[...] = value

    @property  # type: ignore[misc]
    def flat(self) -> Any:
        return self.reshape(-1) if self.flags.c_contiguous else self.view(np.ndarray).flat


def _writable(x: Any) -> Any:
    if not isinstance(x, Plain):
        return x
    view = x.view(np.ndarray)
    view.flags.writeable = True
    return view
