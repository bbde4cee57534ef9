"""The rules for subscription and iteration on references. `AnalysisBase` documents the public methods."""

from collections.abc import Mapping
from dataclasses import replace
from types import FunctionType

from ...core.value import Value
from ..members import list_members
from ..plain_data import ATOMIC_TYPES, is_table
from .accesses import ABSENT, LOCAL_CONTAINER, UNKNOWN, Reference, References, merge_references
from .base import AnalysisBase
from .classification import is_list_of_dicts
from .tables import is_tracked_table, read_table_item


class SubscriptRules(AnalysisBase):
    """A constant key reads one item of a mapping or table. Any other key may read every item."""

    def read_item(self, containers: References, keys: References) -> References:
        self.mark_escaped(keys)
        return merge_references(
            self._read_container_item(container, key) for container in containers for key in keys
        )

    def _read_container_item(self, container: Reference, key: Reference) -> References:
        target = container.target
        if container.is_namespace:
            return self.read_computed_attribute((replace(container, is_namespace=False),), (key,))
        if self.is_record(target) and isinstance(getattr(type(target), "__getitem__", None), FunctionType):
            return self.analyse_call(self.read_attribute((container,), "__getitem__"), [(key,)], {})
        if is_tracked_table(container):
            return read_table_item(self, container, key)
        if container.origin == "zip":
            self.mark_escaped((container,))
            return UNKNOWN
        if type(target) in (list, tuple) and isinstance(key.target, slice):
            return (container,)
        # A key that the model holds may change, so it does not narrow the read.
        is_constant_key = key.origin in ("literal", "external") and type(key.target) in ATOMIC_TYPES
        if is_constant_key and (
            isinstance(target, Mapping)
            or (is_table(target) and target.ndim == 2 and target.columns.nlevels == 1)
        ):
            if container.origin == "library":  # as os.environ is
                container = replace(container, origin="external")
            value = target[key.target] if key.target in target else ABSENT
            return (self.follow_edge(container, key.target, value, f"{container.name}[{key.target!r}]"),)
        return self.read_elements((container,), include_keys=False)

    def write_item(self, containers: References, keys: References) -> None:
        for container in containers:
            if (container,) == LOCAL_CONTAINER:
                continue
            for key in keys:
                if key.origin == "literal" and isinstance(container.target, Mapping):
                    self.accesses.record_write(container.target, key.target)
                else:
                    self.accesses.record_mutation(container.target)

    def read_elements(self, containers: References, include_keys: bool = True) -> References:
        return merge_references(
            self._read_container_elements(container, include_keys) for container in containers
        )

    def _read_container_elements(self, container: Reference, include_keys: bool) -> References:
        target = container.target
        if container.origin == "literal" and isinstance(target, tuple):
            return tuple(Reference(element, "literal") for element in target)
        if container.origin == "zip" and container.view is None:
            return (replace(container, view="element"),)
        if is_list_of_dicts(container):
            return tuple(
                self.follow_edge(container, index, element, f"{container.name}.{index}")
                for index, element in enumerate(target)
            )
        indexed_types = (list, tuple) if include_keys else (list, tuple, dict)
        if container.origin != "zip" and type(target) in indexed_types and self._contains_record(target):
            return self.read_members(container)
        self.mark_escaped((container,))
        return UNKNOWN

    def _contains_record(self, container: object) -> bool:
        members = list_members(container, follow_functions=False) or ()
        return any(not isinstance(member, Value) and self.is_record(member) for _, member in members)

    def unpack_sequence(self, sequences: References, target_count: int) -> list[References]:
        if (
            len(sequences) == 1
            and sequences[0].view == "element"
            and len(sequences[0].target) == target_count
        ):
            return [self.read_elements(iterables) for iterables in sequences[0].target]
        self.mark_escaped(sequences)
        return [UNKNOWN] * target_count
