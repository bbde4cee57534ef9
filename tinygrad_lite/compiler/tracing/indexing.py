"""Interpret the key of a NumPy subscript as movement ops on a lazy array."""

from collections.abc import Sequence
from typing import TypeGuard

import numpy as np

from ...arrays.array import Array, is_a_condition
from ...arrays.protocols import Protocols
from ..errors import ConcreteIndicesRequiredError
from .lazy_array import LazyArray
from .movement_ops import BasicSubscript, gather_elements, make_view, resolve_basic_key


def normalize_key(array: LazyArray, key: object) -> list[object]:
    """Return `key` as one subscript for each axis of `array`, and None for each new axis.

    A constant mask becomes index arrays. A traced mask aborts the trace.
    """
    subscripts: list[object] = []
    for subscript in key if type(key) is tuple else (key,):
        if isinstance(subscript, (list, range)):
            subscript = np.asarray(subscript)
        if _is_traced_mask(subscript):
            array.trace.abort(
                ConcreteIndicesRequiredError, "the size of this result depends on a traced Boolean mask"
            )
        if isinstance(subscript, np.ndarray) and subscript.dtype == bool:
            subscripts += np.nonzero(subscript)
        else:
            subscripts.append(subscript)
    ndim = len(array.shape)
    indexed_count = sum(subscript is not None and subscript is not Ellipsis for subscript in subscripts)
    if indexed_count > ndim:
        raise IndexError(f"too many indices: got {indexed_count} for an array of {ndim} dimension(s)")
    ellipsis_index = next(
        (index for index, subscript in enumerate(subscripts) if subscript is Ellipsis), len(subscripts)
    )
    subscripts[ellipsis_index : ellipsis_index + 1] = [slice(None)] * (ndim - indexed_count)
    return subscripts


def _is_traced_mask(subscript: object) -> bool:
    if type(subscript) is Array:
        return all(map(is_a_condition, subscript.cells.flat))
    return isinstance(subscript, Protocols) and is_a_condition(subscript)


def is_basic_key(subscripts: Sequence[object]) -> TypeGuard[Sequence[BasicSubscript]]:
    """Whether `subscripts` select a view: they are all ints, slices or None."""
    return all(
        subscript is None or isinstance(subscript, (slice, int, np.integer)) for subscript in subscripts
    )


def apply_advanced_key(array: LazyArray, subscripts: Sequence[object]) -> LazyArray:
    """Index `array` first with the slices and new axes of `subscripts`, and then with the index arrays."""
    slice_key: list[BasicSubscript] = []
    gather_key: list[object] = []
    for subscript in subscripts:
        if subscript is None or isinstance(subscript, slice):
            slice_key.append(subscript)
            gather_key.append(slice(None))
        else:
            slice_key.append(slice(None))
            gather_key.append(
                np.asarray(subscript) if isinstance(subscript, (int, np.integer)) else subscript
            )
    return gather_elements(make_view(array, *resolve_basic_key(array.shape, slice_key)), gather_key)
