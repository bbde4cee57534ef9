"""Recognises plain data, and converts it to and from JSON.

Plain data is numbers, strings, arrays, pandas tables, and containers of those. Decoding constructs only
these types, so a file can never execute code.
"""

import base64
import io
from collections import Counter, OrderedDict, UserDict, UserList, deque
from collections.abc import Callable
from pathlib import Path
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, TypeGuard

import numpy as np

if TYPE_CHECKING:
    from pandas import DataFrame, Series

type Table = DataFrame | Series

ATOMIC_TYPES = frozenset({float, int, bool, str, type(None)})
_COLLECTION_TYPES: dict[str, Callable[..., object]] = {
    cls.__name__: cls for cls in (list, tuple, set, frozenset, deque)
}
# These are encoded as the dict that they are constructed from.
_MAPPING_TYPES: dict[str, Callable[..., object]] = {
    cls.__name__: cls for cls in (frozendict, MappingProxyType, UserDict, OrderedDict, Counter)
}
_MAX_DEPTH = 20  # stops the recursion on a container that contains itself


def is_table(value: object) -> TypeGuard[Table]:
    """Return whether `value` is a Series or a DataFrame, without importing pandas."""
    return type(value).__name__ in ("Series", "DataFrame") and hasattr(value, "iloc")


def is_plain_data(value: Any, depth: int = 0) -> bool:
    """Return whether `value`, which is nested in `depth` containers, consists of plain data only."""
    value_type = type(value)
    if value_type in ATOMIC_TYPES or isinstance(value, np.generic):
        return True
    if depth > _MAX_DEPTH:
        return False
    if value_type is np.ndarray:
        return not value.dtype.hasobject or all(is_plain_data(element, depth + 1) for element in value.flat)
    if is_table(value):
        return all(is_plain_data(np.asarray(component)) for component in (value, *value.axes))
    if value_type is dict:
        return all(is_plain_data(element, depth + 1) for element in (*value, *value.values()))
    return value_type in _COLLECTION_TYPES.values() and all(
        is_plain_data(element, depth + 1) for element in value
    )


def is_encodable(value: Any) -> bool:
    """Return whether `value` is plain data, or a standard-library mapping or UserList of plain data."""
    if type(value) in _MAPPING_TYPES.values():
        return is_plain_data(dict(value))
    return is_plain_data(value.data if type(value) is UserList else value)


def encode_data(value: Any) -> object:
    """Convert an encodable `value` or a Path to JSON: an atom as itself, and otherwise {tag: payload}."""
    value_type = type(value)
    if value_type in _MAPPING_TYPES.values():
        return {value_type.__name__: encode_data(dict(value))}
    if isinstance(value, Path):
        return {"Path": str(value)}
    if value_type in ATOMIC_TYPES:
        return value
    if isinstance(value, np.generic):
        return {"scalar": encode_data(np.asarray(value))}
    if value_type is np.ndarray and value.dtype.hasobject:
        return {"objects": [list(map(encode_data, value.flat)), value.shape]}
    if value_type is np.ndarray:
        buffer = io.BytesIO()
        np.save(buffer, value, allow_pickle=False)
        return {"array": base64.b64encode(buffer.getvalue()).decode()}
    if is_table(value):
        return {value_type.__name__: _encode_table(value)}
    if value_type is dict:
        return {"dict": [[encode_data(key), encode_data(element)] for key, element in value.items()]}
    elements = sorted(value, key=repr) if value_type in (set, frozenset) else value
    encoded: dict[str, object] = {value_type.__name__: list(map(encode_data, elements))}
    if value_type is deque:
        encoded["maxlen"] = value.maxlen
    return encoded


def _encode_table(table: Table) -> object:
    """Encode `table` as [cells, labels of each axis, name]. Datetime labels stay an array."""
    name = table.name if table.ndim == 1 and is_plain_data(table.name) else None
    axes = [np.asarray(axis) if axis.dtype.kind in "mM" else axis.tolist() for axis in table.axes]
    return encode_data([np.asarray(table), *axes, name])


def decode_data(encoded: Any) -> Any:
    """Invert `encode_data`. The tags in `encoded` determine the type of the result."""
    if type(encoded) in ATOMIC_TYPES:
        return encoded
    (tag, payload), *_ = encoded.items()
    if tag in _MAPPING_TYPES:
        return _MAPPING_TYPES[tag](decode_data(payload))
    match tag:
        case "UserList":
            return UserList(map(decode_data, payload))
        case "Path":
            return Path(payload)
        case "scalar":
            return decode_data(payload)[()]
        case "array":
            return np.load(io.BytesIO(base64.b64decode(payload)), allow_pickle=False)
        case "objects":
            return np.fromiter(map(decode_data, payload[0]), dtype=object).reshape(payload[1])
        case "Series" | "DataFrame":
            return _decode_table(tag, payload)
        case "dict":
            return {decode_data(key): decode_data(element) for key, element in payload}
        case "deque":
            return deque(map(decode_data, payload), encoded["maxlen"])
        case _:
            return _COLLECTION_TYPES[tag](map(decode_data, payload))


def _decode_table(tag: str, payload: object) -> Table:
    import pandas

    cells, *axis_labels, name = decode_data(payload)
    axes = [pandas.Index(labels) for labels in axis_labels]  # tuples become a MultiIndex
    if tag == "Series":
        return pandas.Series(cells, *axes, name=name)
    return pandas.DataFrame(cells, *axes).infer_objects()
