"""Convert users' data to a float64 array for `fit`, `predict` and `.map`. Errors give the row and column."""

from collections.abc import Sequence

import numpy as np
import numpy.typing as npt

from ..core.floats import NUMBER_TYPES, reject_datetime_dtype

type Array = npt.NDArray[np.float64]


def as_array(data: object, name: str, require_finite: bool = True) -> Array:
    """Convert `data`: nested lists, an array, a sparse matrix or a pandas object of real numbers.

    `name` identifies the argument in error messages. If `require_finite`, NaN and inf raise ValueError.
    """
    column_labels = list(getattr(data, "columns", ()))
    if isinstance(data, np.ma.MaskedArray):
        data = data.tolist()  # masked entries become None, and are reported as missing
    elif hasattr(data, "toarray"):
        data = data.toarray()
    try:
        array = np.asarray(data)
    except ValueError:
        array = None
    if array is None or array.dtype.kind not in "biuf":
        reject_datetime_dtype(array, name)
        elements = (
            data if isinstance(data, (list, tuple)) or array is None else np.asarray(data, dtype=object)
        )
        _check_elements(elements, (), name, column_labels)
        array = np.asarray(elements)
    numbers = np.asarray(array, dtype=np.float64, order="C")
    if require_finite and not np.isfinite(numbers).all():
        index = tuple(np.argwhere(~np.isfinite(numbers))[0].tolist())
        invalid_number = "NaN" if np.isnan(numbers[index]) else numbers[index]
        raise ValueError(
            f"{name} has {invalid_number}{_format_location(index, column_labels)}; expected a finite number"
        )
    return numbers


def _check_elements(
    data: object, index: tuple[int, ...], name: str, column_labels: Sequence[object]
) -> tuple[int, ...]:
    """Return the shape of `data`, the part of a table at `index`. Raise at a non-number or a ragged row."""
    reject_datetime_dtype(data, name)
    if hasattr(data, "__array__"):
        data = np.asarray(data).tolist()
    if isinstance(data, NUMBER_TYPES):
        return ()
    if not isinstance(data, (list, tuple, range)):
        prefix = "the text " if isinstance(data, str) else ""
        expected = "a number" if index else "a list, an array or a pandas object of numbers"
        error_type = ValueError if index else TypeError
        # `data` may be a tracer, whose text a trace allows in a `raise` statement but not in an assignment.
        raise error_type(
            f"{name} has {prefix}{data!r:.50}{_format_location(index, column_labels)}; expected {expected}"
        )
    shapes = [_check_elements(element, (*index, i), name, column_labels) for i, element in enumerate(data)]
    for i, shape in enumerate(shapes):
        if shape != shapes[0]:
            raise ValueError(
                f"{name} is ragged{_format_location((*index, i), column_labels)}: expected "
                f"{_format_shape(shapes[0])} like the first, got {_format_shape(shape)}"
            )
    return (len(shapes), *(shapes[0] if shapes else ()))


def _format_shape(shape: tuple[int, ...]) -> str:
    return f"{' × '.join(map(str, shape))} column(s)" if shape else "one number"


def _format_location(index: tuple[int, ...], column_labels: Sequence[object]) -> str:
    """Format `index` as " in row 1, column 2 ('age') (counting from 0)", or as "" if it is empty."""
    if not index:
        return ""
    location = f" in row {index[0]}"
    if len(index) > 1:
        location += f", column {', '.join(map(str, index[1:]))}"
        if column_labels and column_labels[index[1]] != index[1]:
            location += f" ({column_labels[index[1]]!r})"
    return f"{location} (counting from 0)"
