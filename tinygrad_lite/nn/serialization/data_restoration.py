"""Assigns the data of a format version 3 file to a model, such that a failed `load` can undo it."""

import operator
from collections import UserDict, defaultdict
from collections.abc import Collection, Hashable, Mapping, MutableMapping, MutableSequence
from contextlib import ExitStack
from copy import copy
from types import MappingProxyType
from typing import Any

from ..plain_data import Table, decode_data, is_table
from ..traversal import ModuleBase, is_parameter, list_entries, list_members
from .architecture_signature import create_mismatch_error
from .model_state import is_assignable
from .schema import DataEntry, EncodedContent


def restore_data(model: object, saved_entries: list[DataEntry], rollback: ExitStack) -> None:
    """Assign each of `saved_entries` to `model`, and register the inverse assignment with `rollback`."""
    entries_by_path = {
        tuple(map(str, entry.path)): entry for entry in list_entries(model, follow_functions=False)
    }
    # A table with a column that cannot be encoded has one entry for each saved column.
    saved_columns: dict[tuple[str, ...], list[Hashable]] = defaultdict(list)
    for saved_entry in saved_entries:
        if "columns" in saved_entry:
            saved_columns[tuple(saved_entry["path"])].extend(decode_data(saved_entry["columns"]))
    for saved_entry in saved_entries:
        path = tuple(saved_entry["path"])
        existing_entry = entries_by_path.get(path)
        key = existing_entry.path[-1] if existing_entry else decode_data(saved_entry["key"])
        owner = _resolve_path(model, path[:-1])
        members = list_members(owner, follow_functions=False)
        existing_values = dict(members or ())
        is_protected = path[-1].startswith("__") or (
            existing_entry is not None
            and (is_parameter(existing_entry.value) or isinstance(existing_entry.value, ModuleBase))
        )
        if isinstance(owner, MutableSequence) and isinstance(key, int):
            is_valid_key = key in existing_values
        else:
            is_valid_key = isinstance(owner, MutableMapping) or isinstance(key, str)
        if members is not None and is_valid_key and is_assignable(owner, key) and not is_protected:
            value = _merge_content(existing_values.get(key), saved_entry, ".".join(path), saved_columns[path])
            _assign_member(owner, key, value, rollback)
        elif not saved_entry["optional"]:
            raise create_mismatch_error(f"the file has data for {'.'.join(path)}, which cannot be set here")


def _resolve_path(model: object, path: tuple[str, ...]) -> object:
    """Return the object at `path` in `model`, or None if there is none."""
    node = model
    for name in path:
        members = list_members(node, follow_functions=False) or ()
        node = next((member for key, member in members if str(key) == name), None)
    return node


def _assign_member(owner: object, key: object, value: object, rollback: ExitStack) -> None:
    """Set the attribute or item `key` of `owner` to `value`, and register the inverse with `rollback`."""
    if key in getattr(owner, "__dict__", ()):
        _assign_item(vars(owner), key, value, rollback)
    elif isinstance(owner, MutableMapping) or not isinstance(key, str):
        _assign_item(owner, key, value, rollback)
    elif hasattr(owner, "__dict__") and not hasattr(type(owner), key):
        _assign_item(vars(owner), key, value, rollback)
    else:  # a slot, or an attribute whose default is in the class
        if hasattr(owner, key) and not hasattr(owner, "__dict__"):
            rollback.callback(object.__setattr__, owner, key, getattr(owner, key))
        else:
            rollback.callback(object.__delattr__, owner, key)
        object.__setattr__(owner, key, value)


def _assign_item(container: Any, key: object, value: object, rollback: ExitStack) -> None:
    if isinstance(container, MutableMapping) and key not in container:
        rollback.callback(container.pop, key)
    else:
        rollback.callback(operator.setitem, container, key, container[key])
    container[key] = value


def _merge_content(
    existing_value: object, content: EncodedContent, name: str, saved_columns: Collection[Hashable] = ()
) -> object:
    """Decode `content`. If it is part of a container, copy the other parts from `existing_value`.

    Errors refer to the value as `name`. For a table, `saved_columns` are the columns in all of its entries.
    """
    if "value" in content:
        return decode_data(content["value"])
    if "elements" in content:
        existing_elements = dict(enumerate(existing_value)) if isinstance(existing_value, list) else {}
        return [
            _merge_content(existing_elements.get(index), element, f"{name}.{index}")
            for index, element in enumerate(content["elements"])
        ]
    if "columns" in content:
        return _merge_columns(existing_value, content, name, saved_columns)
    return _merge_items(existing_value, content, name)


def _merge_columns(
    existing_table: object, content: EncodedContent, name: str, saved_columns: Collection[Hashable]
) -> Table:
    """Return a table with the index and the columns of `content`, and the other columns of `existing_table`.

    Raises ValueError if those other columns cannot be aligned with the saved index.
    """
    saved_table = decode_data(content["columns"])
    if not is_table(existing_table) or existing_table.ndim != 2:
        return saved_table
    merged_table = existing_table.drop(columns=content.get("absent", []), errors="ignore")
    if not merged_table.index.equals(saved_table.index):
        unsaved_columns = [column for column in merged_table if column not in (*saved_table, *saved_columns)]
        if not unsaved_columns or merged_table.empty:
            return saved_table
        if not _is_permutation(merged_table.index, saved_table.index):
            raise ValueError(
                f"{name} has another index than in the file ({len(merged_table)} row(s) here, and "
                f"{len(saved_table)} in the file), so loading would discard its columns "
                f"{unsaved_columns!r:.200}, which the file does not contain. Move those columns to another "
                f"attribute, or save the whole table with include=[{name!r}]"
            )
        merged_table = merged_table.reindex(saved_table.index.set_names(merged_table.index.names))
    merged_table[list(saved_table)] = saved_table
    return merged_table


def _is_permutation(labels: Collection[Hashable], other_labels: Collection[Hashable]) -> bool:
    """Return whether `labels` are unique, and `other_labels` are the same ones in any order."""
    return len(labels) == len(other_labels) == len(set(labels)) and set(labels) == set(other_labels)


def _merge_items(existing_mapping: object, content: EncodedContent, name: str) -> Mapping[object, object]:
    """Return a copy of `existing_mapping` with the items of `content`."""
    merged_mapping: MutableMapping[object, object] = {}
    if isinstance(existing_mapping, (dict, UserDict)):
        merged_mapping = copy(existing_mapping)
    elif isinstance(existing_mapping, Mapping):
        merged_mapping = dict(existing_mapping)
    for encoded_key, item_content in content["items"]:
        key = decode_data(encoded_key)
        merged_mapping[key] = _merge_content(merged_mapping.get(key), item_content, f"{name}.{key}")
    for key in content["absent"]:
        merged_mapping.pop(key, None)
    if type(existing_mapping) is frozendict:
        return frozendict(merged_mapping)
    if type(existing_mapping) is MappingProxyType:
        return MappingProxyType(merged_mapping)
    return merged_mapping
