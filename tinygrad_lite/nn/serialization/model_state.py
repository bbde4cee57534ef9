"""Selects which attributes of a model a file of format version 3 restores, compares or omits."""

import enum
import logging
import random
import re
from collections import defaultdict, deque
from collections.abc import Hashable, Iterable, Mapping, MutableMapping, MutableSequence
from functools import partial
from pathlib import Path
from types import FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from ...core.value import Value
from ..analysis.access_analysis import AccessAnalysis
from ..analysis.accesses import ABSENT, Accesses
from ..plain_data import Table, encode_data, is_encodable, is_plain_data, is_table
from ..traversal import ModelEntry, ModuleBase, is_parameter, list_entries, list_members
from .descriptions import REPR_COMPARED_TYPES, describe_object
from .digests import describe_by_digest
from .schema import DataEntry, EncodedContent

type AttributePath = tuple[Hashable, ...]

_RUNTIME_TYPES = random.Random, np.random.Generator, np.random.RandomState, logging.Logger, ModuleType
_IMMUTABLE_OWNER_TYPES = tuple, set, frozenset, Mapping, np.ndarray, partial, FunctionType, MethodType


def analyse_model(model: object) -> Accesses:
    """Return what the `predict` of `model`, and the forward pass of each of its modules, can access."""
    analysis = AccessAnalysis(model)
    for module in analysis.modules:
        analysis.analyse_module_call(module)
    predict_method = analysis.read_attribute(analysis.modules[:1], "predict")
    analysis.mark_escaped(analysis.analyse_call(predict_method, [], {}))
    return analysis.accesses


def get_weight_entries(model: object, accesses: Accesses) -> list[ModelEntry]:
    """Return the entries of `model`, then the Values that its code reads from classes and Python modules."""
    external_entries = [
        ModelEntry((reference.name,), None, reference.target)
        for reference in accesses.external_references
        if isinstance(reference.target, Value)
    ]
    return [*list_entries(model), *external_entries]


def is_assignable(owner: object, key: object) -> bool:
    """Return whether `load` can set the attribute or item `key` of `owner`."""
    if isinstance(owner, (MutableMapping, MutableSequence)) or key in getattr(owner, "__dict__", ()):
        return not isinstance(owner, partial)
    return not isinstance(owner, _IMMUTABLE_OWNER_TYPES) and not is_table(owner)


def _format_path(path: AttributePath) -> str:
    return ".".join(map(str, path))


def _contains_activations(container: object) -> bool:
    """Return whether a forward pass stored Values in `container`, so that a new model may lack it."""
    queue = [container]
    visited_ids = set()
    for node in queue:
        if isinstance(node, Value) and not is_parameter(node):
            return True
        if isinstance(node, (list, tuple, deque, dict, np.ndarray)) and id(node) not in visited_ids:
            visited_ids.add(id(node))
            queue += [member for _, member in list_members(node, follow_functions=False) or ()]
    return False


def _is_torch_module(value: object) -> bool:
    return hasattr(type(value), "named_parameters") and not isinstance(value, ModuleBase)


def _is_opaque(value: object) -> bool:
    """Return whether the traversal cannot reach the content of `value`, which is not encodable."""
    is_array_subclass = isinstance(value, np.ndarray) and not value.dtype.hasobject  # such as a masked array
    return is_array_subclass or list_members(value, follow_functions=False) is None


def describe_external_objects(accesses: Accesses) -> dict[str, str]:
    """Return digests of the opaque globals, closure variables and class attributes in `accesses`."""
    descriptions = defaultdict(set)  # two Python modules may each have a global of one name
    for reference in accesses.get_external_constants():
        target = reference.target
        is_unsupported = _is_torch_module(target) or (_is_opaque(target) and not is_encodable(target))
        if target is ABSENT or not is_unsupported or _is_runtime_object(target):
            continue
        if isinstance(target, (enum.Enum, *REPR_COMPARED_TYPES)) or hasattr(target, "__name__"):
            continue  # `describe_externals` covers these
        if description := describe_by_digest(target):
            descriptions[reference.name].add(description)
    return {name: " and ".join(sorted(texts)) for name, texts in descriptions.items()}


def _is_runtime_object(value: object) -> bool:
    """Return whether `value` is infrastructure, such as a logger or an optimiser, and not model state."""
    return (
        isinstance(value, _RUNTIME_TYPES)
        or (hasattr(value, "zero_grad") and hasattr(value, "step"))
        or type(value).__module__.startswith(("tinygrad_lite", "_thread", "matplotlib"))
    )


class ModelState:
    """Classifies the attributes of `model` by whether `accesses` reads them, or `include` names them.

    In the methods, `is_included` means that `include` names the entry or one of its ancestors, and
    `is_optional` that the entry is in a container that a forward pass filled.
    """

    def __init__(self, model: object, accesses: Accesses, include: Iterable[str] = ()) -> None:
        self._accesses = accesses
        self._included_paths = set(include)
        self._matched_paths: set[str] = set()
        self._visited_ids = {id(model)}
        self.structure = {"": type(model).__name__}  # the descriptions to compare, by path
        self.data_entries: list[DataEntry] = []  # the data to restore
        self.omitted_paths: list[str] = []  # of data that is not read
        self.unsupported_objects: list[str] = []  # the path and type of each that is read and not encodable
        self.object_digests: dict[str, str] = {}  # of the unsupported objects, by path
        self.assigned_paths: set[str] = set()  # of the attributes that the forward pass assigns
        self._visit_members((), model, is_included=False, is_optional=False)
        if unmatched_paths := sorted(self._included_paths - self._matched_paths):
            raise ValueError(
                f"include has {unmatched_paths[0]!r}, which is not an instance attribute of the model; "
                "expected a name such as 'vocabulary', or a path such as 'encoder.vocabulary'"
            )

    def _match_include(self, path: AttributePath) -> bool:
        """Return whether `include` names `path`. If so, record it and its descendants as matched."""
        dotted_path = _format_path(path)
        if dotted_path not in self._included_paths:
            return False
        self._matched_paths.update([dotted_path, *self._find_included_descendants(path)])
        return True

    def _find_included_descendants(self, path: AttributePath) -> list[str]:
        prefix = f"{_format_path(path)}."
        return [included_path for included_path in self._included_paths if included_path.startswith(prefix)]

    def _visit_members(
        self, path: AttributePath, owner: object, is_included: bool, is_optional: bool
    ) -> None:
        for key, member in list_members(owner, follow_functions=False) or ():
            if not isinstance(member, Value):
                self._visit_entry(ModelEntry((*path, key), owner, member), is_included, is_optional)
            elif self._included_paths:
                self._match_include((*path, key))

    def _visit_entry(self, entry: ModelEntry, is_included: bool, is_optional: bool) -> None:
        """Classify `entry` by the type of its value, and recurse into its members."""
        path, owner, value = entry
        is_included |= self._match_include(path)
        is_read = self._accesses.is_read(owner, path[-1])
        if (id(owner), path[-1]) in self._accesses.written_edges:
            self.assigned_paths.add(entry.key)
        if is_encodable(value) or (is_included and isinstance(value, Path)):
            self._visit_data(entry, is_read, is_included, is_optional)
            return
        if is_table(value) and not is_included and id(value) not in self._accesses.fully_read_objects:
            self._visit_mixed_table(entry, value, is_read, is_optional)
            return
        if is_read and isinstance(value, REPR_COMPARED_TYPES) and not is_included and not is_optional:
            hide_text = isinstance(value, (bytes, re.Pattern))
            self.structure[entry.key] = describe_object(value, hide_text) or ""
            return
        is_enum = isinstance(value, enum.Enum)
        is_compared = isinstance(value, ModuleBase) or (is_read and (callable(value) or is_enum))
        if is_compared and not is_optional and (description := describe_object(value)):
            self.structure[entry.key] = description
        if is_enum or _is_opaque(value):
            has_name = is_enum or (callable(value) and hasattr(value, "__name__"))
            if not has_name or (is_included and not is_read):
                self._visit_opaque_object(entry, is_read, is_included, is_optional)
        elif id(value) not in self._visited_ids:
            self._visited_ids.add(id(value))
            if is_read and _is_torch_module(value):  # a user's subclass, whose tensors only torch reads
                self._add_digest(entry.key, value, is_optional)
            is_optional = not isinstance(value, ModuleBase) and (is_optional or _contains_activations(value))
            self._visit_members(path, value, is_included, is_optional)

    def _visit_mixed_table(self, entry: ModelEntry, table: Table, is_read: bool, is_optional: bool) -> None:
        """Visit a `table` in which some columns cannot be encoded, such as those of dates or of Values."""
        if table.ndim == 1:
            if not all(isinstance(cell, Value) for cell in np.asarray(table).flat):
                self._visit_opaque_object(entry, is_read, is_included=False, is_optional=is_optional)
            return
        read_columns = self._accesses.read_keys.get(id(table), {})
        # When the table escapes to a library, the analysis reads its cells by position.
        if table.size and all(position in read_columns for position in range(table.size)):
            self._add_digest(entry.key, table, is_optional)
        is_index_read = id(table) in self._accesses.read_keys  # also by `len(table)`, which reads no column
        if is_index_read and is_plain_data(table[[]]) and is_assignable(entry.owner, entry.path[-1]):
            self._add_data_entry(entry, is_optional, {"columns": encode_data(table[[]])})
        for column in table:
            if all(isinstance(cell, Value) for cell in table[column]):
                continue
            if column not in read_columns and not self._match_include((*entry.path, column)):
                self.omitted_paths.append(f"{entry.key}.{column}")
            elif is_plain_data(table[[column]]) and is_assignable(entry.owner, entry.path[-1]):
                self._add_data_entry(entry, is_optional, {"columns": encode_data(table[[column]])})
            else:
                self.unsupported_objects.append(f"{entry.key}.{column} (a column of {table[column].dtype})")
                self._add_digest(f"{entry.key}.{column}", table[column], is_optional)

    def _add_digest(self, dotted_path: str, value: object, is_optional: bool) -> None:
        """Record a digest of `value`, unless the forward pass created it or mutates it, as it would a log."""
        if is_optional or id(value) in self._accesses.mutated_ids:
            return
        if description := describe_by_digest(value):
            self.object_digests[dotted_path] = description

    def _add_data_entry(self, entry: ModelEntry, is_optional: bool, content: EncodedContent) -> None:
        key = entry.path[-1] if is_plain_data(entry.path[-1]) else str(entry.path[-1])
        self.data_entries.append(
            {"path": list(map(str, entry.path)), "optional": is_optional, "key": encode_data(key), **content}
        )

    def _visit_opaque_object(
        self, entry: ModelEntry, is_read: bool, is_included: bool, is_optional: bool
    ) -> None:
        """Visit an object that can be neither encoded nor traversed."""
        if _is_runtime_object(entry.value) and entry.key not in self._included_paths:
            return
        label = f"{entry.key} (a {type(entry.value).__name__})"
        if is_included:
            raise TypeError(
                f"include selects {label}, which cannot be saved; expected numbers, text, paths, arrays, "
                "pandas tables or containers of those"
            )
        if is_read:
            self.unsupported_objects.append(label)
            self._add_digest(entry.key, entry.value, is_optional)
        else:
            self.omitted_paths.append(entry.key)

    def _visit_data(self, entry: ModelEntry, is_read: bool, is_included: bool, is_optional: bool) -> None:
        """Visit encodable data: omit it if unused, compare it if it cannot be assigned, or else store it."""
        path, owner, data = entry
        is_write_only = id(data) in self._accesses.mutated_ids and not self._is_content_read(data)
        is_used = is_included or (is_read and not is_write_only) or self._find_included_descendants(path)
        if not is_used:
            if data is not None and not is_optional:
                self.omitted_paths.append(entry.key)
        elif path[-1] in getattr(owner, "_COMPARED_ATTRIBUTES", ()) or not is_assignable(owner, path[-1]):
            if not is_optional:
                self.structure[entry.key] = describe_object(self._select_read_items(path, data)) or ""
        else:
            self._add_data_entry(entry, is_optional, self._encode_content(path, data, is_included, is_read))

    def _is_content_read(self, container: object) -> bool:
        return id(container) in self._accesses.read_keys or id(container) in self._accesses.fully_read_objects

    def _get_read_keys(self, container: object) -> list[Hashable] | None:
        """Return the keys or columns of `container` that are read, or None if all of them may be."""
        keys = self._accesses.read_keys.get(id(container))
        return None if keys is None or id(container) in self._accesses.fully_read_objects else list(keys)

    def _select_read_items(self, path: AttributePath, data: Any) -> object:
        """Return `data`, which is at `path`, without the items that are not read."""
        read_keys = self._get_read_keys(data)
        if read_keys is None:
            return data
        if isinstance(data, list):
            return [self._select_read_items((*path, index), element) for index, element in enumerate(data)]
        self.omitted_paths += [_format_path((*path, key)) for key in data if key not in read_keys]
        return {key: self._select_read_items((*path, key), data[key]) for key in data if key in read_keys}

    def _encode_element(self, path: AttributePath, element: object) -> EncodedContent:
        return self._encode_content(path, element, self._match_include(path), self._is_content_read(element))

    def _encode_content(
        self, path: AttributePath, data: Any, is_included: bool, is_read: bool
    ) -> EncodedContent:
        """Encode all of `data`, or only the items or columns that are included or read by a constant key."""
        read_keys = self._get_read_keys(data) if is_read else []
        if isinstance(data, list) and read_keys and not is_included:  # a list of dicts
            elements = [self._encode_element((*path, index), element) for index, element in enumerate(data)]
            return {"elements": elements}
        if not isinstance(data, Mapping) and not (is_table(data) and data.ndim == 2):
            return {"value": encode_data(data)}
        included_keys = {key for key in data if self._match_include((*path, key))}
        if is_included or read_keys is None:
            return {"value": encode_data(data)}
        selected_keys = [
            key
            for key in data
            if key in read_keys or key in included_keys or self._find_included_descendants((*path, key))
        ]
        self.omitted_paths += [_format_path((*path, key)) for key in data if key not in selected_keys]
        absent_keys: list[object] = [key for key in read_keys if key not in data]
        if is_table(data):
            return {"columns": encode_data(data[selected_keys]), "absent": absent_keys}
        encoded_items = [
            (
                encode_data(key),
                self._encode_content((*path, key), data[key], key in included_keys, key in read_keys),
            )
            for key in selected_keys
        ]
        return {"items": encoded_items, "absent": absent_keys}
