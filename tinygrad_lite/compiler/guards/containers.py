"""Create the guards on the contents of containers, arrays, pandas tables and function caches."""

import gc
from array import array
from collections import OrderedDict, defaultdict, deque
from collections.abc import Callable, Hashable, Mapping
from functools import _lru_cache_wrapper, partial
from operator import is_
from types import MappingProxyType
from typing import Any

import numpy as np

from ...introspection.references import get_proxied_mapping, list_referents
from .guard import Check, Guard, Source, SourceType, is_equivalent

# The guard on a container's contents, or None if they cannot change, and the objects that it holds.
type GuardedContents = tuple[Guard | None, list[object]]

_SEQUENCE_AND_SET_TYPES = frozenset({list, deque, set, array, bytearray})
_DICT_TYPES = frozenset({dict, OrderedDict, defaultdict})
_ARRAY_TYPES = frozenset({np.ndarray, np.void})
_IMMUTABLE_TYPES = frozenset({tuple, frozenset, frozendict, MappingProxyType})
CONTAINER_TYPES = _SEQUENCE_AND_SET_TYPES | _DICT_TYPES | _ARRAY_TYPES | _IMMUTABLE_TYPES


def guard_container(name: str, container: Any, base: Any) -> GuardedContents:
    """Guard `container`, whose built-in `base` is one of CONTAINER_TYPES.

    Only the methods of `base` are called, because a subclass may override them.
    """
    source = Source(SourceType.CONTENTS, name, container)
    guard = None
    if base in _SEQUENCE_AND_SET_TYPES:
        read_entries = container.copy if type(container) is list else lambda: [*base.__iter__(container)]
        guard = _guard_entries(source, read_entries, partial(_write_elements, container, base))
    elif base in _DICT_TYPES:
        write_entries = partial(_write_items, container, base)
        guard = _guard_entries(
            source, lambda: [*base.keys(container), *base.values(container)], write_entries
        )
    elif base in _ARRAY_TYPES:
        guard = _guard_array(source, container)
    elif base is MappingProxyType and (class_namespace := _get_class_namespace(container)) is not None:
        # A class's namespace must not be written directly, so it is not visited as an ordinary dict.
        guard = _guard_entries(source, lambda: [*class_namespace, *class_namespace.values()], None)
        return guard, list_referents(class_namespace, dict)
    referents = list_referents(container, base)
    if base is defaultdict:
        referents.append(container.default_factory)
    return guard, referents


def _get_class_namespace(proxy: Mapping[Hashable, object]) -> dict[str, object] | None:
    """Return the dict behind `proxy` if it is the namespace of a class."""
    mapping = get_proxied_mapping(proxy)
    return mapping if type(mapping) is dict and "__module__" in mapping else None


def _guard_entries(
    source: Source,
    read_entries: Callable[[], list[object]],
    write_entries: Callable[[list[object]], object] | None,
) -> Guard:
    """Guard the list that `read_entries` returns, entry by entry. `write_entries` restores it."""
    expected = read_entries()

    def is_unchanged() -> bool:
        actual = read_entries()
        return len(actual) == len(expected) and (
            all(map(is_, actual, expected)) or all(map(is_equivalent, actual, expected))
        )

    return Guard(source, Check(is_unchanged), write_entries and partial(write_entries, expected), expected)


def _write_elements(container: Any, base: Any, elements: list[object]) -> None:
    if base is array:
        del container[:]
    else:
        base.clear(container)
    add_elements = base.update if base is set else base.extend
    add_elements(container, elements)


def _write_items(
    mapping: dict[object, object], base: type[dict[object, object]], keys_and_values: list[object]
) -> None:
    base.clear(mapping)
    for key, value in zip(keys_and_values, keys_and_values[len(keys_and_values) // 2 :]):
        base.__setitem__(mapping, key, value)


def _guard_array(source: Source, array_or_record: np.ndarray | np.void) -> Guard:
    """Guard the shape, dtype and bytes of `array_or_record`."""
    view = np.asarray(array_or_record)
    # The bytes of an object array are addresses, which this copy keeps from being reused.
    original = view.copy()
    expected_layout = array_or_record.shape, array_or_record.dtype
    expected_bytes = view.tobytes()
    can_compare_in_place = view.flags.c_contiguous and view.dtype.kind in "biuf" and view.size > 1
    buffer = view.data if can_compare_in_place else None

    def is_unchanged() -> bool:
        if (array_or_record.shape, array_or_record.dtype) != expected_layout:
            return False
        return expected_bytes.startswith(buffer) if buffer else view.tobytes() == expected_bytes

    return Guard(source, Check(is_unchanged), lambda: np.copyto(view, original))


def guard_table(name: str, table: Any) -> GuardedContents:
    """Guard the cells, labels and metadata of `table`, a DataFrame or a Series."""
    original = table.copy(deep=True)

    def is_unchanged() -> bool:
        return bool(original.equals(table)) and _get_table_metadata(table) == _get_table_metadata(original)

    source = Source(SourceType.CONTENTS, name, table)
    guard = Guard(source, Check(is_unchanged), lambda: table.__setstate__(original.__getstate__()))
    columns = [original] if original.ndim == 1 else [column for _, column in original.items()]
    return guard, [cell for column in columns if column.dtype == object for cell in column]


def _get_table_metadata(table: Any) -> tuple[object, ...]:
    """Return what `table.equals` does not compare."""
    return repr(table.attrs), [axis.names for axis in table.axes], table.name if table.ndim == 1 else None


def guard_function_cache(name: str, cached_function: _lru_cache_wrapper[object]) -> GuardedContents:
    """Guard the entries of a `functools.lru_cache` wrapper, which only the garbage collector exposes."""

    def read_entries() -> list[object]:
        referents = gc.get_referents(cached_function)
        dicts = [referent for referent in referents if type(referent) is dict]
        referents += [value for mapping in dicts for value in mapping.values()]
        entries = [
            referent
            for referent in referents
            if type(referent) is not dict and type(referent).__name__ != "_lru_list_elem"
        ]
        return sorted(entries, key=id)  # a cache hit changes their order

    source = Source(SourceType.CONTENTS, name, cached_function)
    guard = _guard_entries(source, read_entries, lambda _: cached_function.cache_clear())
    return guard, [*guard.original_entries]
