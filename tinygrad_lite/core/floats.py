"""Support: validate users' numbers and sequences, and convert them to floats and lists.

Each `description` parameter names the argument in error messages.
"""

import math
from collections import Counter
from collections.abc import Iterable, Mapping
from decimal import Decimal
from numbers import Real

import numpy as np

NUMBER_TYPES = (float, int, Real, np.bool_, Decimal)


def as_float(number: object, description: str = "a Value's data") -> float:
    """Convert any real `number` to a float. Raise TypeError for text, None and complex numbers."""
    if type(number) is float or type(number) is int:
        return float(number)
    reject_datetime_dtype(number, description)
    if isinstance(number, NUMBER_TYPES):
        return float(number)
    if isinstance(number, np.ndarray) and number.ndim == 0:
        return as_float(number.item(), description)
    raise TypeError(f"{description} must be a real number, got {type(number).__name__}: {number!r:.60}")


def reject_datetime_dtype(data: object, description: str) -> None:
    """Raise TypeError if `data` holds dates or durations, which NumPy would convert in an arbitrary unit."""
    if isinstance(data, (np.ndarray, np.generic)) and data.dtype.kind in "mM":
        raise TypeError(
            f"{description} holds {data.dtype}; expected real numbers, such as days since some date"
        )


def as_list[T](sequence: Iterable[T], description: str) -> list[T]:
    """Return the elements of `sequence`, which may be a table of one row or one column.

    Plain iteration would silently give the keys of a dict, or the column labels of a DataFrame.
    """
    if type(sequence) is list:
        return sequence
    if isinstance(sequence, (str, bytes, Mapping)):
        raise TypeError(f"{description} expected a sequence of numbers, got {type(sequence).__name__}")
    if not hasattr(sequence, "columns"):
        return list(sequence)
    table = np.asarray(sequence)
    if 1 not in table.shape:
        raise ValueError(f"{description} expected one row or one column, got a table of shape {table.shape}")
    return list(table.ravel())


def check_index_alignment(first: object, second: object, description: str) -> None:
    """Raise ValueError if `first` and `second` are pandas objects whose indexes are permutations.

    Callers pair the rows by position, which is wrong if only one of the two was shuffled.
    """
    if not (hasattr(first, "iloc") and hasattr(second, "iloc")):
        return
    if not (hasattr(first, "index") and hasattr(second, "index")):
        return
    if not first.index.equals(second.index) and Counter(first.index) == Counter(second.index):
        raise ValueError(
            f"{description} have the same index labels in another order. To pair them by label, write "
            "second.loc[first.index]; to pair them by position, pass np.asarray of one"
        )


def as_index(index: object, size: int) -> int:
    """Convert `index` to an int in `range(size)`. It may be a float with an integer value."""
    number = as_float(index, "an index")
    if not (number.is_integer() and 0 <= number < size):
        raise ValueError(f"expected an integer index from 0 to {size - 1}, got {number:g}")
    return int(number)


def as_rate(number: object, description: str, upper_bound: float = math.inf) -> float:
    """Convert `number` to a float in the interval [0, `upper_bound`)."""
    rate = as_float(number, description)
    if not 0 <= rate < upper_bound:
        constraint = "finite" if upper_bound == math.inf else f"below {upper_bound:g}"
        raise ValueError(f"{description} must be 0 or more and {constraint}, got {rate}")
    return rate


def resolve_clip_bounds[T](low: T | None, high: T | None) -> tuple[T | float, T | float]:
    """Check that `low <= high` if both are plain numbers, and replace None by an infinite bound."""
    if isinstance(low, NUMBER_TYPES) and isinstance(high, NUMBER_TYPES) and float(low) > float(high):
        raise ValueError(f"clip needs low <= high, got low={low} and high={high}")
    return -math.inf if low is None else low, math.inf if high is None else high
