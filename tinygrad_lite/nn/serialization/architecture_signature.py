"""Read format version 2: the architecture that `load` compares, and the data that it restores."""

import enum
import hashlib
import json
from collections import deque
from collections.abc import Callable, Hashable, Mapping
from functools import partial
from numbers import Number
from types import FunctionType, MethodType
from typing import Any, TypeGuard

import numpy as np

from ...core.value import Value
from ..members import ModuleBase, list_basic_members
from ..plain_data import decode_data, encode_data, is_plain_data, is_table
from ..traversal import is_parameter, list_entries
from .lambda_signature import compute_signature, matches_saved_signature

type EntryPath = tuple[Hashable, ...]

# Files hold these strings and depend on these lengths.
_LAMBDA_PREFIX = "a lambda with "
_EMPTY_SIGNATURE = "no ops"
_MAX_DESCRIPTION_LENGTH = 200
_DIGEST_LENGTH = 12

_UNASSIGNABLE_TYPES = tuple, set, frozenset, np.ndarray, partial, FunctionType, MethodType


class ArchitectureSignature:
    """The description of `model` that format version 2 stored, to compare with the one in a file."""

    def __init__(self, model: object) -> None:
        self.entries = list_entries(model, list_basic_members)
        self._container_paths = {
            entry.path for entry in self.entries if isinstance(entry.value, (list, tuple, dict, deque))
        }
        # A container that a forward pass filled with activations may be absent from a new model.
        self._transient_attribute_paths = {
            self._get_attribute_path(entry.path)
            for entry in self.entries
            if isinstance(entry.value, Value) and not is_parameter(entry.value)
        }
        self._descriptions = self._describe_entries()

    def _describe_entries(self) -> dict[str, str]:
        """Return a description of each entry that is compared and not restored, by its key."""
        descriptions: dict[str, str] = {}
        external_paths: set[EntryPath] = set()  # those through a function, which belong to the program
        for entry in self.entries:
            path, owner, value = entry
            if isinstance(owner, FunctionType) or path[:-1] in external_paths:
                external_paths.add(path)
            if isinstance(value, Value):
                continue
            if not is_plain_data(value):
                is_function = callable(value) and not isinstance(value, partial)
                if is_function or isinstance(value, (ModuleBase, enum.Enum)):
                    descriptions[entry.key] = _describe_by_name(value)
                continue
            if self._is_transient(path) and not _is_assignable(owner):
                continue
            if path in external_paths:  # a list is not compared, because it may be a log
                is_compared = isinstance(value, (Number, np.ndarray, tuple)) or is_table(value)
            else:
                is_compared = path[-1] in getattr(owner, "_COMPARED_ATTRIBUTES", ()) or not _is_assignable(
                    owner
                )
            if is_compared:
                descriptions[entry.key] = _describe_data(value)
        return descriptions

    def _get_attribute_path(self, path: EntryPath) -> EntryPath:
        """Return the path of the attribute that holds the entry at `path`, through containers alone."""
        while path[:-1] in self._container_paths:
            path = path[:-1]
        return path

    def _is_transient(self, path: EntryPath) -> bool:
        """Whether the entry at `path` is in a container that also holds activations."""
        is_in_container = path[:-1] in self._container_paths
        return is_in_container and self._get_attribute_path(path) in self._transient_attribute_paths

    def _matches_saved_lambda(self, key: str, saved_description: str) -> bool:
        """Whether the entry `key` is a lambda to which some version of Python gave `saved_description`."""
        function = next((entry.value for entry in self.entries if entry.key == key), None)
        if not _is_lambda(function) or not saved_description.startswith(_LAMBDA_PREFIX):
            return False
        saved_signature = saved_description.removeprefix(_LAMBDA_PREFIX).replace(_EMPTY_SIGNATURE, "")
        return matches_saved_signature(function, saved_signature)

    def _check_descriptions(self, saved_descriptions: dict[str, str]) -> None:
        for key in saved_descriptions | self._descriptions:
            expected = saved_descriptions.get(key, "absent")
            actual = self._descriptions.get(key, "absent")
            # A method may be rewritten to read other variables, and still compute the same function.
            is_rewritten_method = "()" in key and "absent" in (expected, actual)
            if (
                expected != actual
                and not is_rewritten_method
                and not self._matches_saved_lambda(key, expected)
            ):
                raise create_mismatch_error(
                    f"{key or 'the model'} is {expected} in the file, and {actual} here"
                )

    def prepare_restore(self, saved_model: Mapping[str, Any]) -> list[Callable[[], None]]:
        """Return the assignments that restore the data in `saved_model`, a file's decoded JSON metadata.

        Raises ValueError if the file is from a model with another architecture.
        """
        self._check_descriptions(saved_model["make_up"])
        entries_by_path = {tuple(map(str, entry.path)): entry for entry in self.entries}
        assignments: list[Callable[[], None]] = []
        for path, encoded_value, is_transient in saved_model["data"]:
            owner_entry = entries_by_path.get(tuple(path[:-1]))
            current_entry = entries_by_path.get(tuple(path))
            is_in_container = owner_entry is not None and isinstance(owner_entry.value, (list, deque, dict))
            if is_transient and not is_in_container:
                continue
            if (
                owner_entry is None
                or (current_entry is not None and is_parameter(current_entry.value))
                or path[-1].startswith("__")
                or not _is_assignable(owner_entry.value)
            ):
                raise create_mismatch_error(
                    f"the file has data for {'.'.join(path)}, which cannot be set here"
                )
            owner = owner_entry.value
            if is_in_container:
                if current_entry is not None or isinstance(owner, dict):
                    key = current_entry.path[-1] if current_entry else path[-1]
                    assignments.append(partial(owner.__setitem__, key, decode_data(encoded_value)))
            elif list_basic_members(owner, follow_functions=False) is not None:
                assignments.append(partial(object.__setattr__, owner, path[-1], decode_data(encoded_value)))
            else:
                raise create_mismatch_error(
                    f"the file has data for {'.'.join(path)}, and here {owner_entry.key} is {owner!r:.40}"
                )
        return assignments


def _is_lambda(value: object) -> TypeGuard[FunctionType]:
    return isinstance(value, FunctionType) and value.__name__ == "<lambda>"


def _is_assignable(owner: object) -> bool:
    """Whether `load` can assign the members of `owner`."""
    return not isinstance(owner, _UNASSIGNABLE_TYPES) and not is_table(owner)


def _describe_by_name(value: object) -> str:
    """Describe `value`, which is a module, an enum member or a callable."""
    if isinstance(value, enum.Enum):
        return str(value)
    if _is_lambda(value):
        return _LAMBDA_PREFIX + (" ".join(compute_signature(value)) or _EMPTY_SIGNATURE)
    if isinstance(value, FunctionType) and getattr(Value, name := value.__name__, None) is value:
        return repr(name)  # Value.tanh is the activation "tanh"
    if isinstance(value, ModuleBase):
        return type(value).__name__
    return str(getattr(value, "__name__", None)) or type(value).__name__


def _describe_data(data: object) -> str:
    """Return the repr of plain `data`, or a digest if it is long or is a NumPy object."""
    serialized = json.dumps(encode_data(data))
    if len(serialized) < _MAX_DESCRIPTION_LENGTH and not isinstance(data, (np.ndarray, np.generic)):
        return repr(data)
    return f"data with the digest {hashlib.sha256(serialized.encode()).hexdigest()[:_DIGEST_LENGTH]}"


def create_mismatch_error(difference: str) -> ValueError:
    """Return the error for a file that does not match the model, as the clause `difference` describes."""
    return ValueError(
        f"the file is from another model: {difference}. Construct the model as it was when saved, including "
        "any attribute that was set after __init__. To load only the weights, call "
        "model.load_state_dict(safetensors.numpy.load_file(path))"
    )
