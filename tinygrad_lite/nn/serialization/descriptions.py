"""Text descriptions of the objects that `load` compares instead of restoring."""

import datetime
import enum
import hashlib
import json
import re
from collections import defaultdict
from functools import partial
from numbers import Number
from types import FunctionType

import numpy as np

from ...core.value import Value
from ..analysis.accesses import ABSENT, Accesses
from ..plain_data import encode_data, is_encodable, is_plain_data, is_table
from ..traversal import ModuleBase

# Immutable types that are compared by their repr if they cannot be encoded.
REPR_COMPARED_TYPES = Number, bytes, range, slice, datetime.date, datetime.timedelta, re.Pattern, np.dtype
_MAX_DESCRIPTION_LENGTH = 200


def describe_object(value: object, hide_text: bool = False) -> str | None:
    """Return text that changes when `value` does, or None if `value` is not compared as a whole.

    With `hide_text`, data that contains strings is described by a digest, since they may be secrets.
    """
    if value is ABSENT:
        return "absent"
    if isinstance(value, enum.Enum):
        return f"{type(value).__name__}.{value.name}"
    if isinstance(value, REPR_COMPARED_TYPES) and not is_plain_data(value):
        return _describe_data(repr(value), hide_text)
    if is_encodable(value):
        return _describe_data(value, hide_text)
    if isinstance(value, ModuleBase):
        return type(value).__name__
    if isinstance(value, FunctionType) and value is getattr(Value, name := value.__name__, None):
        return repr(name)  # Value.tanh is the activation "tanh"
    if callable(value) and not isinstance(value, partial):
        return str(getattr(value, "__name__", type(value).__name__))
    return None


def _describe_data(data: object, hide_text: bool) -> str:
    """Return the repr of `data` if that is short, exact and reproducible, and otherwise a digest."""
    serialized = json.dumps(encode_data(data))
    has_stable_repr = not isinstance(data, (np.ndarray, np.generic, set, frozenset)) and not is_table(data)
    if has_stable_repr and len(serialized) < _MAX_DESCRIPTION_LENGTH:
        text = repr(data)
        contains_numpy = re.search(r"array|np\.", text)  # its repr is rounded, and depends on its version
        if not contains_numpy and not (hide_text and re.search("['\"]", text)):
            return text
    return f"data with the digest {hashlib.sha256(serialized.encode()).hexdigest()[:12]}"


def describe_externals(accesses: Accesses) -> dict[str, str]:
    """Describe the globals, closure variables and class attributes in `accesses`, by access path."""
    descriptions = defaultdict(set)  # two Python modules may each have a global of one name
    for reference in accesses.get_external_constants():
        if description := describe_object(reference.target, hide_text=True):
            descriptions[reference.name].add(description)
    return {name: " and ".join(sorted(texts)) for name, texts in descriptions.items()}
