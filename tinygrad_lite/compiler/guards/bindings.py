"""Guard the bindings of names: globals, attributes and slots.

An attribute is guarded only if code that ran references its name, so an object's other attributes cost
nothing. Once code looks attributes up by computed names, all are guarded.
"""

import sys
import weakref
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from functools import partial
from types import LazyImportType, MemberDescriptorType
from typing import NamedTuple

from ...introspection.references import ABSENT, read_slot
from .guard import Check, Guard, Source, SourceType

type ValueWriter = Callable[[object], object]

# Python adds these to a class when they are first requested.
_LAZY_CLASS_ATTRIBUTES = {"__slotnames__", "__annotations__", "__annotations_cache__"}


@dataclass
class _TrackedNamespace:
    """The attribute dict of the object `owner_name`, with a snapshot from when that object was reached."""

    owner_name: str
    attributes: Mapping[str, object]
    write_attribute: Callable[[str, object], None]
    is_class: bool = False
    guards_all: bool | None = None  # None: only if code computes attribute names
    required_names: Collection[str] = ()  # guarded even if no code references them
    snapshot: dict[str, object] = field(init=False)
    guarded_names: set[str] = field(default_factory=set)

    def __post_init__(self) -> None:
        self.snapshot = dict(self.attributes)


class _LazyImport(NamedTuple):
    """A `lazy import` whose name in `namespace` is still bound to `proxy`."""

    source: Source
    namespace: Mapping[str, object]
    proxy: object
    write_value: ValueWriter | None


class BindingTracker:
    """Creates a guard for each binding that code can read, and passes it to `add_guard`.

    The guards hold no strong reference to `method_owner`.
    """

    def __init__(self, add_guard: Callable[[Guard], None], method_owner: object) -> None:
        self._add_guard = add_guard
        self._method_owner = method_owner
        self._referenced_names: set[str] = set()
        self._computes_module_keys = False
        self._namespaces: dict[int, _TrackedNamespace] = {}  # by the id of their owner
        self._unguarded_slots: list[tuple[object, dict[str, MemberDescriptorType]]] = []
        self.computes_names = False
        self.lazy_imports: list[_LazyImport] = []

    def add_names(self, names: Collection[str], computes_names: bool, computes_module_keys: bool) -> None:
        """Guard the attributes `names` in all objects. The flags are those of `ReferencedNames`."""
        has_new_flag = (
            computes_names > self.computes_names or computes_module_keys > self._computes_module_keys
        )
        if not has_new_flag and self._referenced_names.issuperset(names):
            return
        self._referenced_names.update(names)
        self.computes_names |= computes_names
        self._computes_module_keys |= computes_module_keys
        for namespace in self._namespaces.values():
            self._guard_attributes(namespace)
        for instance, slots in self._unguarded_slots:
            self._guard_slots(instance, slots)

    def guard_variable(self, source: Source, variables: dict[str, object], can_restore: bool) -> None:
        """Guard `source.name` in `variables`. If it is absent it must stay so, or it could hide a builtin."""
        write_value = partial(_write_dict_item, variables, source.name) if can_restore else None
        self._guard_binding(source, variables, variables.get(source.name, ABSENT), write_value)

    def track_instance(
        self,
        name: str,
        instance: object,
        guards_all: bool | None = None,
        required_names: Collection[str] = (),
    ) -> None:
        """Track the instance dict of `instance`. The options are those of `_TrackedNamespace`."""
        attributes = vars(instance)
        namespace = _TrackedNamespace(
            name,
            attributes,
            partial(_write_dict_item, attributes),
            guards_all=guards_all,
            required_names=required_names,
        )
        self._namespaces[id(instance)] = namespace
        self._guard_attributes(namespace)

    def track_class(self, cls: type) -> None:
        write_attribute = partial(_write_class_attribute, cls)
        namespace = _TrackedNamespace(cls.__name__, vars(cls), write_attribute, is_class=True)
        self._namespaces[id(cls)] = namespace
        self._guard_attributes(namespace)

    def track_slots(self, instance: object, slots: dict[str, MemberDescriptorType], guards_all: bool) -> None:
        self._unguarded_slots.append((instance, slots))
        self._guard_slots(instance, slots, guards_all)

    def is_attribute_guarded(self, instance: object, name: str) -> bool:
        namespace = self._namespaces.get(id(instance))
        return namespace is not None and name in namespace.guarded_names

    def guard_resolved_imports(self) -> None:
        """Guard the lazy imports that Python has resolved on their first use, which is not a side effect."""
        for lazy_import in self.lazy_imports.copy():
            source, namespace, proxy, write_value = lazy_import
            if (resolved := namespace.get(source.name, ABSENT)) is not proxy:
                self.lazy_imports = [other for other in self.lazy_imports if other is not lazy_import]
                self._guard_binding(source, namespace, resolved, write_value)

    def guard_absent_names(self) -> None:
        """Guard the unresolved imports and absent attributes: an instance may later override a default."""
        for source, variables, proxy, _ in self.lazy_imports:
            self._add_guard(Guard(source, Check(partial(variables.get, source.name), proxy)))
        absent_name_cache: dict[frozenset[str], set[str]] = {}  # the instances of a class share one set
        for namespace in self._namespaces.values():
            original_names = frozenset(namespace.snapshot)
            absent_names = absent_name_cache.setdefault(
                original_names, self._referenced_names - original_names
            )
            self._guard_attribute_names(namespace, original_names, absent_names)

    def _guard_attribute_names(
        self, namespace: _TrackedNamespace, allowed_names: frozenset[str], absent_names: set[str]
    ) -> None:
        """Require that `namespace` gains none of `absent_names`, or no name at all if any may be read."""
        live_names = namespace.attributes.keys()
        rejects_any_name = self._should_guard_all(namespace)
        if namespace.is_class:  # Python would call a new special method implicitly
            rejects_any_name = True
            allowed_names |= _LAZY_CLASS_ATTRIBUTES
        for name in set(live_names) - allowed_names:
            # Importing a submodule binds it in its package, which must not be undone.
            if (rejects_any_name or name in absent_names) and not _is_submodule(namespace.attributes, name):
                self._guard_attribute(namespace, name, ABSENT)
        if rejects_any_name:
            check = Check(partial(allowed_names.issuperset, live_names))
        else:
            check = Check(partial(live_names.isdisjoint, absent_names))
        self._add_guard(Guard(Source(SourceType.ATTRIBUTE_NAMES, namespace.owner_name), check))

    def _should_guard_all(self, namespace: _TrackedNamespace) -> bool:
        return self.computes_names if namespace.guards_all is None else namespace.guards_all

    def _guard_attributes(self, namespace: _TrackedNamespace) -> None:
        """Guard the attributes in `namespace` that code can read and that have no guard yet."""
        if len(namespace.guarded_names) == len(namespace.snapshot):
            return
        guards_all = self._should_guard_all(namespace)
        for name, value in namespace.snapshot.items():
            if name in namespace.guarded_names:
                continue
            if str(name).startswith("__") and name.endswith("__"):  # Python calls special methods implicitly
                should_guard = namespace.is_class and callable(value)
            elif name == "modules" and namespace.attributes is vars(sys):
                # It reaches every imported module. A lookup by a constant key is guarded as an import.
                should_guard = self._computes_module_keys
            else:
                should_guard = (
                    name in self._referenced_names
                    or name in namespace.required_names
                    or (guards_all and name != "_abc_impl")
                )
            if should_guard:
                namespace.guarded_names.add(name)
                self._guard_attribute(namespace, name, value)

    def _guard_attribute(self, namespace: _TrackedNamespace, name: str, expected: object) -> None:
        write_value = partial(namespace.write_attribute, name)
        self._guard_binding(Source(SourceType.ATTRIBUTE, name), namespace.attributes, expected, write_value)

    def _guard_binding(
        self,
        source: Source,
        namespace: Mapping[str, object],
        expected: object,
        write_value: ValueWriter | None,
    ) -> None:
        if type(expected) is LazyImportType:
            self.lazy_imports.append(_LazyImport(source, namespace, expected, write_value))
            return
        check = Check(partial(namespace.get, source.name, ABSENT), expected)
        self._add_guard(Guard(source, check, write_value and partial(write_value, expected)))

    def _guard_slots(
        self, instance: object, slots: dict[str, MemberDescriptorType], guards_all: bool = False
    ) -> None:
        """Guard the `slots` of `instance` that code can read, and remove them from `slots`."""
        names = [
            name for name in slots if guards_all or self.computes_names or name in self._referenced_names
        ]
        for name in names:
            descriptor = slots.pop(name)
            expected = read_slot(descriptor, instance)
            read_value = bind_instance(partial(read_slot, descriptor), instance, self._method_owner)
            restore_value = bind_instance(
                partial(_write_slot, descriptor, expected), instance, self._method_owner
            )
            self._add_guard(
                Guard(Source(SourceType.ATTRIBUTE, name), Check(read_value, expected), restore_value)
            )


def bind_instance(
    function: Callable[[object], object], instance: object, method_owner: object
) -> Callable[[], object]:
    """Return `partial(function, instance)`, with a weak reference if `instance` is `method_owner`."""
    if instance is not method_owner or not type(instance).__weakrefoffset__:
        return partial(function, instance)
    weak_reference = weakref.ref(instance)
    return lambda: function(weak_reference())


def _is_submodule(namespace: Mapping[str, object], name: str) -> bool:
    return sys.modules.get(f"{namespace.get('__name__')}.{name}", ABSENT) is namespace.get(name)


def _write_dict_item(namespace: dict[str, object], name: str, value: object) -> None:
    if value is ABSENT:
        namespace.pop(name, None)
    else:
        namespace[name] = value


def _write_class_attribute(cls: type, name: str, value: object) -> None:
    if value is not ABSENT:
        type.__setattr__(cls, name, value)
    elif name in vars(cls):
        type.__delattr__(cls, name)


def _write_slot(descriptor: MemberDescriptorType, value: object, instance: object) -> None:
    if value is ABSENT:
        descriptor.__delete__(instance)
    else:
        descriptor.__set__(instance, value)
