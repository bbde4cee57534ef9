"""The state of the analysis, and its operations on references. These are mutually recursive."""

import builtins
import re
import sys
from abc import ABC, abstractmethod
from argparse import Namespace
from collections.abc import Hashable, Mapping
from contextlib import suppress
from types import FunctionType, LazyImportType, ModuleType, SimpleNamespace

import numpy as np

from ...core.value import Value
from ...introspection.purity import is_pure_module
from ..members import ModuleBase, list_members
from ..plain_data import is_plain_data, is_table
from ..traversal import is_parameter, list_entries
from .accesses import UNKNOWN, Accesses, Keywords, Origin, Reference, References, merge_references
from .classification import get_module_name, should_interpret_module


class AnalysisBase(ABC):
    """An operation takes the references that each operand may hold, and returns those of its result."""

    def __init__(self, model: object) -> None:
        self.accesses = Accesses()
        entries = [
            entry
            for entry in list_entries(model, follow_functions=False)
            if not isinstance(entry.value, Value) and not is_plain_data(entry.value)
        ]
        module_entries = [entry for entry in entries if isinstance(entry.value, ModuleBase)]
        self.modules = merge_references(
            (Reference(entry.value, "model", entry.key),) for entry in module_entries
        )
        self._model_paths_by_id = {id(entry.value): entry.key for entry in reversed(entries)}
        classes = {base for entry in module_entries for base in type(entry.value).__mro__}
        self._model_packages = {cls.__module__.partition(".")[0] for cls in classes} - sys.stdlib_module_names
        self._interned_patterns: dict[str, References] = {}
        self._interned_tuples: dict[tuple[object, ...], tuple[object, ...]] = {}

    def is_user_code(self, target: object) -> bool:
        """Whether `target`, a function, class or Python module, is one whose code the analysis interprets."""
        return should_interpret_module(get_module_name(target), self._model_packages)

    def is_record(self, target: object) -> bool:
        """Whether the attributes of `target` are tracked individually, unlike those of a library's object."""
        if isinstance(target, (type, ModuleType, FunctionType)):
            return self.is_user_code(target)
        return (
            isinstance(target, (ModuleBase, SimpleNamespace, Namespace))
            or (hasattr(type(target), "__dataclass_fields__") and not is_pure_module(type(target).__module__))
            or self.is_user_code(type(target))
        )

    def follow_edge(self, owner: Reference, key: Hashable, target: object, path: str) -> Reference:
        """Record the read of `target`, the attribute or item `key` of `owner`, with the access `path`."""
        self.accesses.record_read(owner.target, key)
        if isinstance(target, LazyImportType):
            target = target.resolve()
        is_code = isinstance(target, ModuleType) or (callable(target) and not isinstance(target, ModuleBase))
        if id(target) in self._model_paths_by_id and not is_code:
            return Reference(target, "model", self._model_paths_by_id[id(target)])
        reference = Reference(target, owner.origin, path, (*owner.edges, (id(owner.target), key)))
        is_container = isinstance(target, (list, set, Mapping, np.ndarray)) or is_table(target)
        if owner.origin == "external" and not is_container:  # a container is recorded when it escapes
            self.accesses.external_references.append(reference)
        if isinstance(target, Value):
            self.accesses.record_full_read(target)
            self.accesses.is_pure &= is_parameter(target)
        return reference

    def read_members(self, owner: Reference) -> References:
        """Record the read of every member of `owner`."""
        self.accesses.record_full_read(owner.target)
        members = list_members(owner.target, follow_functions=False) or ()
        return tuple(self.follow_edge(owner, key, member, f"{owner.name}.{key}") for key, member in members)

    def read_global(self, function: Reference, name: str) -> References:
        namespace = function.target.__globals__
        if name in namespace:
            return (self.follow_edge(Reference(namespace, "external"), name, namespace[name], name),)
        return (Reference(vars(builtins)[name], "library"),) if name in vars(builtins) else UNKNOWN

    def import_module(
        self, function: Reference, name: str, level: References, from_list: References
    ) -> References:
        """Import `name` as a statement in `function` would. The other arguments are as for `__import__`."""
        imported_names = from_list[0].target if from_list[0].origin == "literal" else None
        with suppress(ImportError):
            module = __import__(name, function.target.__globals__, None, imported_names, level[0].target)
            return (Reference(module, "external", module.__name__),)
        return UNKNOWN

    def intern_pattern(self, regex: str) -> References:
        """Return the one reference to a string that is only known to match `regex`."""
        return self._interned_patterns.setdefault(regex, (Reference(re.compile(regex), "pattern"),))

    def intern_tuple(self, elements: tuple[object, ...], origin: Origin) -> References:
        """Return one reference for all equal `elements`, so that the interpreter reaches a fixed point."""
        return (Reference(self._interned_tuples.setdefault(elements, elements), origin),)

    # Implemented in attributes.py.

    @abstractmethod
    def read_attribute(self, owners: References, name: str) -> References:
        """Analyse `owner.name`."""

    @abstractmethod
    def read_record_attribute(self, owner: Reference, name: str) -> References:
        """Analyse `owner.name` by Python's lookup rules. The target of `owner` satisfies `is_record`."""

    @abstractmethod
    def read_super_attribute(self, classes: References, instances: References, name: str) -> References:
        """Analyse `super(cls, instance).name`."""

    @abstractmethod
    def read_computed_attribute(self, owners: References, names: References) -> References:
        """Analyse `getattr(owner, name)`. An unknown name may be that of any numeric attribute."""

    @abstractmethod
    def write_attribute(self, owners: References, name: str, values: References) -> None:
        """Analyse `owner.name = value`."""

    # Implemented in subscripts.py.

    @abstractmethod
    def read_item(self, containers: References, keys: References) -> References:
        """Analyse `container[key]`."""

    @abstractmethod
    def write_item(self, containers: References, keys: References) -> None:
        """Analyse an assignment to `container[key]`. An unknown key represents any mutation."""

    @abstractmethod
    def read_elements(self, containers: References, include_keys: bool = True) -> References:
        """Analyse an iteration. The elements of a dict are its values, unless `include_keys`."""

    @abstractmethod
    def unpack_sequence(self, sequences: References, target_count: int) -> list[References]:
        """Return the possible values of each of the `target_count` targets of an unpacking assignment."""

    # Implemented in calls.py.

    @abstractmethod
    def analyse_call(
        self, callees: References, positional: list[References], keywords: Keywords
    ) -> References:
        """Analyse `callee(*positional, **keywords)`. An omitted argument is unknown."""

    @abstractmethod
    def analyse_mapping_call(self, callees: References, mappings: References) -> References:
        """Analyse `callee(**mapping)`, which reads only the named parameters if `**kwargs` is unused."""

    @abstractmethod
    def analyse_module_call(self, module: Reference) -> None:
        """Analyse a call of `module`. This package's layers read all the attributes that they assign."""

    # Implemented in escapes.py.

    @abstractmethod
    def mark_escaped(self, *operands: References) -> None:
        """Record everything that code which is not analysed can do with `operands`."""

    @abstractmethod
    def read_unresolved_attribute(self, owner: Reference, name: str) -> None:
        """Analyse `owner.name` for an unknown `owner`, which may be any escaped record."""

    @abstractmethod
    def analyse_truth_test(self, *operands: References) -> None:
        """Analyse `bool(operand)` or `left is right`."""

    @abstractmethod
    def analyse_augmented_assignment(self, targets: References, operands: References) -> None:
        """Analyse `target += operand`, or another in-place operator."""
