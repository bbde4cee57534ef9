"""The rules for attribute access on references. `AnalysisBase` documents the public methods."""

import inspect
from collections.abc import Mapping, MutableMapping, MutableSequence, MutableSet
from dataclasses import replace
from functools import cached_property
from types import FunctionType, ModuleType

from ..members import ModuleBase
from ..plain_data import is_table
from .accesses import ABSENT, UNKNOWN, Origin, Reference, References, merge_references
from .base import AnalysisBase
from .classification import (
    MUTATING_METHODS,
    WRITE_ONLY_METHODS,
    is_model_dict,
    is_numeric,
    is_pure_method_name,
)
from .tables import is_tracked_table, read_table_attribute


class AttributeRules(AnalysisBase):
    """Resolves attributes statically. A property or a user's descriptor is interpreted, and never run."""

    def read_attribute(self, owners: References, name: str) -> References:
        return merge_references(self._read_owner_attribute(owner, name) for owner in owners)

    def _read_owner_attribute(self, owner: Reference, name: str) -> References:
        target = owner.target
        if owner.origin == "unknown":
            self.read_unresolved_attribute(owner, name)
            return UNKNOWN
        if name == "__class__":
            return (Reference(type(target), "external", type(target).__name__),)
        if name == "get" and (owner.is_namespace or isinstance(target, Mapping)):
            return (Reference(dict.get, "library", receiver=owner),)
        if name == "copy" and is_model_dict(owner):
            return (Reference(dict, "library", receiver=owner),)
        if is_tracked_table(owner) and (attribute := read_table_attribute(self, owner, name)):
            return attribute
        if self.is_record(target) and not owner.is_namespace:
            if name == "__dict__":
                return (replace(owner, is_namespace=True),)
            return self.read_record_attribute(owner, name)
        if isinstance(target, (ModuleType, type)):
            return (Reference(getattr(target, name), "library", name),) if hasattr(target, name) else UNKNOWN
        exposes_keys = isinstance(target, dict) or (is_table(target) and target.ndim == 2)
        if exposes_keys and not hasattr(type(target), name) and name in target:
            return self.read_item((owner,), (Reference(name, "literal"),))
        return self._read_library_attribute(owner, name)

    def _read_library_attribute(self, owner: Reference, name: str) -> References:
        """Infer from `name` alone what the attribute or method does to `owner`, a library's object."""
        is_container = isinstance(owner.target, (MutableSequence, MutableMapping, MutableSet))
        if name in MUTATING_METHODS and (is_container or name != "add"):  # Series.add is arithmetic
            self.write_item((owner,), UNKNOWN)
        self.accesses.is_pure &= is_pure_method_name(name)
        if not is_container or name not in WRITE_ONLY_METHODS:
            self.mark_escaped((owner,))
        return UNKNOWN

    def read_record_attribute(self, owner: Reference, name: str) -> References:
        target = owner.target
        if isinstance(target, (type, ModuleType, FunctionType)):
            owner = replace(owner, origin="external")
        classes = target.__mro__ if isinstance(target, type) else type(target).__mro__
        defining_class = next((base for base in classes if name in vars(base)), None)
        attribute = inspect.getattr_static(target, name, ABSENT)
        is_instance_attribute = not isinstance(target, type) and name in getattr(target, "__dict__", ())
        if (
            defining_class is not None
            and attribute is vars(defining_class)[name]
            and not is_instance_attribute
        ):
            return self._read_class_attribute(owner, defining_class, name)
        if attribute is ABSENT:
            getattr_method = getattr(type(target), "__getattr__", None)
            if isinstance(getattr_method, FunctionType):
                callee = Reference(getattr_method, "external", receiver=owner)
                return self.analyse_call((callee,), [(Reference(name, "literal"),)], {})
        return (self.follow_edge(owner, name, attribute, _join_path(owner, name)),)

    def _read_class_attribute(self, owner: Reference, defining_class: type, name: str) -> References:
        """Read the attribute `name` of `defining_class` through `owner`, by the descriptor protocol."""
        attribute = vars(defining_class)[name]
        path = _join_path(owner, name)
        is_instance = not isinstance(owner.target, type)
        if isinstance(attribute, (property, cached_property)) and is_instance:
            getter = attribute.fget if isinstance(attribute, property) else attribute.func
            return self.analyse_call((Reference(getter, "external", path, receiver=owner),), [], {})
        if isinstance(attribute, classmethod):
            owner_class = type(owner.target) if is_instance else owner.target
            receiver = Reference(owner_class, "external", owner_class.__name__)
            return (Reference(attribute.__func__, "external", path, receiver=receiver),)
        if isinstance(attribute, staticmethod):
            attribute = attribute.__func__
        elif hasattr(type(attribute), "__get__") and is_instance:
            return self._read_descriptor(owner, attribute, name)
        self.accesses.record_read(owner.target, name)
        origin: Origin = "external" if self.is_user_code(defining_class) else "library"
        class_reference = Reference(defining_class, origin, edges=((id(owner.target), name),))
        return (self.follow_edge(class_reference, name, attribute, path),)

    def _read_descriptor(self, instance: Reference, descriptor: object, name: str) -> References:
        """Read `instance.name`, which is a method, a named tuple's field, a user's descriptor or a slot."""
        path = _join_path(instance, name)
        if callable(descriptor) or not inspect.isdatadescriptor(descriptor):
            return (Reference(descriptor, "external", path, receiver=instance),)
        target = instance.target
        if isinstance(target, tuple) and name in (field_names := getattr(target, "_fields", ())):
            index = field_names.index(name)
            return (self.follow_edge(instance, index, target[index], path),)
        if self.is_user_code(type(descriptor)):
            getters = self.read_attribute((Reference(descriptor, "external", path),), "__get__")
            return self.analyse_call(getters, [(instance,), UNKNOWN], {})
        return (self.follow_edge(instance, name, getattr(target, name, ABSENT), path),)

    def read_super_attribute(self, classes: References, instances: References, name: str) -> References:
        results = []
        for instance in instances:
            for cls in (reference.target for reference in classes if isinstance(reference.target, type)):
                mro = type(instance.target).__mro__ if isinstance(instance.target, cls) else cls.__mro__
                defining_class = next(
                    (base for base in mro[mro.index(cls) + 1 :] if name in vars(base)), None
                )
                if defining_class is not None:
                    results.append(self._read_class_attribute(instance, defining_class, name))
        return merge_references(results) or UNKNOWN

    def read_computed_attribute(self, owners: References, names: References) -> References:
        results = []
        for name in names:
            if isinstance(name.target, str):
                results.append(self.read_attribute(owners, name.target))
                continue
            results.append(UNKNOWN)
            for owner in owners:
                if not self.is_record(owner.target):
                    self.mark_escaped((owner,))
                    continue
                for candidate_name in dir(owner.target):
                    if _may_select_attribute(name, owner.target, candidate_name):
                        results.append(self._read_owner_attribute(owner, candidate_name))
        return merge_references(results)

    def write_attribute(self, owners: References, name: str, values: References) -> None:
        self.mark_escaped(values)
        for owner in owners:
            self.accesses.record_write(owner.target, name)


def _join_path(owner: Reference, name: str) -> str:
    return f"{owner.name}.{name}".lstrip(".")


def _may_select_attribute(computed_name: Reference, owner: object, candidate_name: str) -> bool:
    """Whether `getattr(owner, computed_name)` may read the attribute `candidate_name`."""
    if candidate_name.startswith("__") or hasattr(ModuleBase, candidate_name):
        return False
    if computed_name.origin == "pattern":
        return bool(computed_name.target.fullmatch(candidate_name))
    return is_numeric(inspect.getattr_static(owner, candidate_name, None))
