"""Content digests of library objects that cannot be stored, such as paths, polynomials and torch tensors.

Pickled bytes would not do: they depend on memory addresses, object identity and the order of sets.
"""

import hashlib
import io
import json
from collections.abc import Iterator, Mapping, Set
from functools import cached_property
from pathlib import PurePath

import numpy as np

from ...core.value import Value
from ..plain_data import ATOMIC_TYPES, encode_data, is_plain_data, is_table
from ..traversal import ModuleBase

_PICKLE_PROTOCOL = 4


def describe_by_digest(value: object) -> str | None:
    """Return the type of `value` and a digest of its content, or None if that is inaccessible.

    A stream or a torch random generator also gives None, because its state changes with every use.
    """
    if isinstance(value, io.IOBase) or hasattr(value, "manual_seed"):
        return None
    try:
        content = json.dumps(_normalize_content(value, ()))
    except Exception:  # a library may raise any error for an open file, a lock or a generator
        return None
    # Path() returns a class that depends on the operating system.
    type_name = "Path" if isinstance(value, PurePath) else type(value).__name__
    return f"a {type_name} with the digest {hashlib.sha256(content.encode()).hexdigest()[:12]}"


def _normalize_content(value: object, ancestor_ids: tuple[int, ...]) -> object:
    """Convert `value` to JSON that depends only on its content. `ancestor_ids` detects a cycle."""
    if type(value) in ATOMIC_TYPES:
        return value
    if isinstance(value, (np.ndarray, np.generic)) and is_plain_data(value):
        return encode_data(value)
    if isinstance(value, bytes):
        return value.hex()
    if isinstance(value, PurePath):
        return value.as_posix()
    if isinstance(value, (Value, ModuleBase)) or id(value) in ancestor_ids:  # parameters are restored
        return type(value).__name__
    if callable(value) and hasattr(value, "__name__"):
        return value.__name__
    ancestor_ids = (*ancestor_ids, id(value))
    components = [_normalize_content(component, ancestor_ids) for component in _list_components(value)]
    return sorted(components, key=json.dumps) if isinstance(value, Set) else components


def _list_components(value: object) -> list[object]:
    """Return the objects that determine `value`. Public accessors come first: they change less by version."""
    if isinstance(value, Mapping):
        return list(value.items())
    if isinstance(value, (list, tuple, Set)):
        return list(value)
    if is_table(value):
        return [*value.axes, np.asarray(value).tolist()]
    if hasattr(value, "tolist"):
        return [str(getattr(value, "dtype", "")), value.tolist()]
    if hasattr(value, "__array__"):
        return [np.asarray(value)]
    if hasattr(value, "state_dict"):  # a torch module, whose repr has its hyperparameters
        return [repr(value).partition(" at 0x")[0], value.state_dict()]
    reduction = value.__reduce_ex__(_PICKLE_PROTOCOL)
    if isinstance(reduction, str):  # the name of a singleton
        return [reduction]
    _, arguments, *state = reduction
    return [type(value).__name__, arguments, *(_normalize_state(value, field) for field in state)]


def _normalize_state(owner: object, field: object) -> object:
    """Expand an iterator in the pickle state of `owner`, and drop the attributes that are only caches."""
    if isinstance(field, Iterator):
        return list(field)
    if isinstance(field, dict):
        return {
            name: attribute
            for name, attribute in field.items()
            if not isinstance(getattr(type(owner), str(name), None), cached_property)
        }
    return field
