"""The rules for references that escape. `AnalysisBase` documents the public methods.

A reference escapes when it goes where the analysis cannot follow, such as into a library function or a new
list. An escaped container is fully read. An escaped record is not: it is only assumed to be the owner in
every attribute access whose owner is unknown.
"""

import enum
import inspect
import re
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from types import FunctionType, MethodType

import numpy as np

from ...core.value import Value
from ...introspection.purity import get_module_library
from ..members import ModuleBase, list_members
from ..plain_data import ATOMIC_TYPES, is_encodable
from ..traversal import is_parameter
from .accesses import ABSENT, LOCAL_CONTAINER, UNKNOWN, Reference, References, merge_references
from .base import AnalysisBase
from .classification import MUTATING_METHODS, is_pure_library_callable, is_pure_method_name, is_wrapper
from .tables import is_tracked_table

# Python may call any other special method implicitly on an escaped object.
_LIFECYCLE_METHODS = re.compile(
    "__(init|post_init|new|del|repr|str|format|eq|hash|[gs]etstate|reduce.*|(deep)?copy|replace|init_subclass"
    "|annotate.*|(get|set|del)attr|(set|del)item)__"
)


class EscapeRules(AnalysisBase):
    """Pairs every escaped record with every attribute name that is read from an unknown owner."""

    def __init__(self, model: object) -> None:
        super().__init__(model)
        self._escaped_references: set[Reference] = set()
        self._escaped_records: list[Reference] = []
        self._unresolved_names: list[str] = []
        self._has_escaped_array = False
        self._has_unresolved_update = False

    def mark_escaped(self, *operands: References) -> None:
        for reference in merge_references(operands):
            if reference.origin in ("unknown", "literal", "pattern") or reference.target is ABSENT:
                continue
            if reference not in self._escaped_references:
                self._escaped_references.add(reference)
                self._analyse_escape(reference)

    def _analyse_escape(self, reference: Reference) -> None:
        target = reference.target
        if reference.origin == "zip":
            self.mark_escaped(*target)
        elif reference.is_namespace:
            self.mark_escaped(
                self.read_computed_attribute((replace(reference, is_namespace=False),), UNKNOWN)
            )
        elif (
            reference.receiver
            or isinstance(target, (FunctionType, MethodType, partial))
            or is_wrapper(target)
        ):
            self.mark_escaped(self.analyse_call((reference,), [], {}))
        elif self.is_record(target):
            self._analyse_record_escape(reference)
        elif isinstance(target, (Value, enum.Enum)):
            return
        elif is_encodable(target):
            self.accesses.record_full_read(target)
            self._has_escaped_array |= isinstance(target, np.ndarray)
            self._check_aliased_update()
            if reference.origin == "external":
                self.accesses.external_references.append(reference)
        elif reference.origin == "model" and type(target) is list and all(map(is_parameter, target)):
            return  # a fast path for rows of weights
        elif get_module_library(type(target).__module__) in ("sklearn", "scipy"):
            self._analyse_library_object_escape(reference)
        elif reference.origin != "library" and list_members(target, follow_functions=False) is not None:
            self.mark_escaped(self.read_members(reference))
        elif type(target) not in ATOMIC_TYPES:
            is_function = callable(target) and hasattr(target, "__name__")
            self.accesses.is_pure &= is_function and is_pure_library_callable(target)

    def _analyse_library_object_escape(self, root: Reference) -> None:
        """Read all members of `root`, recursively, such as the user's step in a scikit-learn pipeline."""
        worklist = [root]
        visited_ids: set[int] = set()
        for reference in worklist:
            target = reference.target
            if (
                id(target) not in visited_ids
                and not isinstance(target, ModuleBase)
                and not is_encodable(target)
            ):
                visited_ids.add(id(target))
                worklist += self.read_members(reference)
        self.mark_escaped(tuple(worklist[1:]))
        self.accesses.is_pure &= len(worklist) > 1  # otherwise it is opaque

    def _analyse_record_escape(self, record: Reference) -> None:
        """Read the attributes of `record` that unknown code, a library base class or Python itself may."""
        target = record.target
        self._escaped_records.append(record)
        for name in list(self._unresolved_names):
            self._mark_attribute_escaped(record, name)
        if isinstance(target, ModuleBase):
            self.analyse_module_call(record)
        elif isinstance(target, (list, tuple, Mapping)) or hasattr(target, "get_params"):
            self.mark_escaped(self.read_members(record))  # its base class, from a library, reads it
        record_class = target if isinstance(target, type) else type(target)
        for user_class in filter(self.is_user_code, record_class.__mro__):
            for name, method in vars(user_class).items():
                is_special_method = name.startswith("__") and isinstance(method, FunctionType)
                if is_special_method and not _LIFECYCLE_METHODS.fullmatch(name):
                    self._mark_attribute_escaped(record, name)

    def read_unresolved_attribute(self, owner: Reference, name: str) -> None:
        if (owner,) == LOCAL_CONTAINER:
            return
        self.accesses.is_pure &= is_pure_method_name(name) and name not in MUTATING_METHODS
        if name not in self._unresolved_names:
            self._unresolved_names.append(name)
            for record in list(self._escaped_records):
                self._mark_attribute_escaped(record, name)

    def _mark_attribute_escaped(self, record: Reference, name: str) -> None:
        if inspect.getattr_static(record.target, name, ABSENT) is not ABSENT:
            self.mark_escaped(self.read_record_attribute(record, name))

    def analyse_truth_test(self, *operands: References) -> None:
        for operand in merge_references(operands):
            if not isinstance(operand.target, (Mapping, ModuleBase)) and not is_tracked_table(operand):
                self.mark_escaped((operand,))

    def analyse_augmented_assignment(self, targets: References, operands: References) -> None:
        self.mark_escaped(targets, operands)
        containers = tuple(reference for reference in targets if hasattr(reference.target, "__setitem__"))
        self.write_item(containers, UNKNOWN)
        self._has_unresolved_update |= UNKNOWN[0] in targets
        self._check_aliased_update()

    def _check_aliased_update(self) -> None:
        """Record a side effect if `row += x` may change an escaped array, of which `row` is a view."""
        self.accesses.is_pure &= not (self._has_unresolved_update and self._has_escaped_array)
