"""Walk the objects that traced code can reach, and guard each before that code can change it."""

import operator
import random
import sys
import threading
import types
import weakref
from collections import ChainMap, UserDict, UserList, UserString, defaultdict
from collections.abc import Callable, Collection, Iterable, KeysView
from functools import _lru_cache_wrapper, partial
from typing import Any

import numpy as np

from ...core.op import Op
from ...core.value import Value
from ...introspection import purity, references
from ...introspection.references import ABSENT
from ..tracing.tracer import Tracer
from ..tracing.user_ops import BUILTIN_OPS
from . import containers
from .bindings import BindingTracker, bind_instance
from .guard import PRIMITIVE_TYPES, Check, Guard, Source, SourceType
from .random_state import guard_random_state
from .stateless import STATELESS_TYPES, is_stateless

_LEAF_TYPES = PRIMITIVE_TYPES | {Value}  # the trace itself records every read of a Value
# These need no guard of their own: only the objects that they refer to do.
_WRAPPER_TYPES = frozenset({
    types.BuiltinMethodType, types.MethodWrapperType, types.MethodType, staticmethod, classmethod, property,
    partial,
})  # fmt: skip
# The types through which a library's decorator can refer to the user's function.
_DECORATED_TYPES = (types.FunctionType, types.MethodType, types.MappingProxyType, partial)
# The attribute in which each collection stores its entries. A library may read it without being monitored.
_STORAGE_ATTRIBUTES = {UserDict: "data", UserList: "data", UserString: "data", ChainMap: "maps"}


class GuardBuilder:
    """Collects the guards on all state that is reachable from the roots and variables that it is given.

    Args:
        reject_object: called with the name of an object that cannot be guarded, and the reason.
        is_active_tracer: whether a tracer belongs to the running trace, and not to an earlier one.
        method_owner: the object whose method is compiled, which the guards must not keep alive.
        guards_all_functions: whether to guard the closures and defaults of functions that have not run.
    """

    def __init__(
        self,
        reject_object: Callable[[str, str], None],
        is_active_tracer: Callable[[Tracer], bool],
        method_owner: object,
        guards_all_functions: bool = False,
    ) -> None:
        self.guards: list[Guard] = []
        self.random_state_guards: list[Guard] = []  # checked only while tracing, to detect a draw
        self.functions_by_code_id: dict[int, list[types.FunctionType]] = defaultdict(list)
        self._reject_object = reject_object
        self._is_active_tracer = is_active_tracer
        self._method_owner = method_owner
        self._guards_all_functions = guards_all_functions
        self._bindings = BindingTracker(self._add_binding_guard, method_owner)
        self._executed_code_ids: set[int] = set()
        self._visited_objects: dict[int, object] = {}  # by id; the references keep the ids unique
        self._worklist: list[tuple[str, object]] = []  # (name, object)

    @property
    def visited_ids(self) -> KeysView[int]:
        return self._visited_objects.keys()

    def is_attribute_guarded(self, instance: object, name: str) -> bool:
        return self._bindings.is_attribute_guarded(instance, name)

    def add_root(self, name: str, root: object) -> None:
        """Guard the state that is reachable from `root`. `name` identifies it in messages."""
        self._worklist.append((name, root))
        self._process_worklist()

    def add_executed_code(self, code: types.CodeType) -> None:
        """Guard the closures and defaults of the functions with `code`, which is about to run."""
        self._executed_code_ids.add(id(code))
        for function in self.functions_by_code_id.get(id(code), ()):
            self._guard_function_state(function)
        self._process_worklist()

    def add_attribute_names(
        self, names: Collection[str] = (), computes_names: bool = False, computes_module_keys: bool = False
    ) -> None:
        """Guard the attributes `names` in all objects. The flags are those of `ReferencedNames`."""
        self._bindings.add_names(names, computes_names, computes_module_keys)
        self._process_worklist()

    def add_global(self, namespace: dict[str, object], name: str) -> None:
        self._bindings.guard_variable(Source(SourceType.GLOBAL, name), namespace, can_restore=True)
        self._process_worklist()

    def add_module(self, name: str) -> None:
        """Guard the entry `name` of `sys.modules`. An import is never undone."""
        modules: dict[str, Any] = sys.modules
        self._bindings.guard_variable(Source(SourceType.MODULE, name), modules, can_restore=False)
        self._process_worklist()

    def guard_resolved_imports(self) -> None:
        if self._bindings.lazy_imports:
            self._bindings.guard_resolved_imports()
            self._process_worklist()

    def finalize_guards(self) -> None:
        """Add the guards that depend on the complete set of referenced names."""
        self.guard_resolved_imports()
        self._process_worklist()
        self._bindings.guard_absent_names()

    def _add_binding_guard(self, guard: Guard) -> None:
        """Add `guard`, and schedule a visit to the object that it expects."""
        self.guards.append(guard)
        self._worklist.append((guard.source.name, guard.check.expected))

    def _schedule_visits(self, name: str, referents: Iterable[object]) -> None:
        self._worklist += [(name, referent) for referent in referents]

    def _add_contents(self, name: str, contents: containers.GuardedContents) -> None:
        guard, referents = contents
        if guard is not None:
            self.guards.append(guard)
        if not _LEAF_TYPES.issuperset(map(type, referents)):
            self._schedule_visits(name, referents)

    def _process_worklist(self) -> None:
        visited_objects = self._visited_objects
        while self._worklist:
            name, target = self._worklist.pop()
            if type(target) not in _LEAF_TYPES and target is not ABSENT and id(target) not in visited_objects:
                visited_objects[id(target)] = target
                self._visit_object(name, target, type(target))

    def _visit_object(self, name: str, target: Any, cls: type) -> None:
        """Guard `target` according to its class `cls`, and schedule visits to the objects it refers to."""
        base = references.get_builtin_base(cls)
        library = purity.get_class_library(cls)
        if cls is Tracer:
            if not self._is_active_tracer(target):
                self._reject_object(name, "holds a traced value from another trace")
        elif issubclass(cls, Op):
            rules = () if target in BUILTIN_OPS else (target.forward, target.partials, target.takes)
            self._worklist.append((name, rules))
        elif purity.is_engine_module(cls.__module__) and base is np.ndarray:
            self._add_contents(name, containers.guard_container(name, target, base))
        elif purity.is_engine_module(cls.__module__):  # a derivative, or a compiled function
            self._worklist.append((name, getattr(target, "__wrapped__", None)))
        elif issubclass(cls, type):
            self._visit_class(target)
        elif base is types.FunctionType:
            self._visit_function(target)
        elif base is types.ModuleType:
            self._visit_module(name, target)
        elif base in _WRAPPER_TYPES:
            self._schedule_visits(name, references.list_referents(target, base))
        elif base is _lru_cache_wrapper:
            self._add_contents(name, containers.guard_function_cache(name, target))
        elif issubclass(cls, random.Random) or str(base.__module__).startswith("numpy.random"):
            if not issubclass(cls, random.SystemRandom) and "Seed" not in base.__name__:
                self.random_state_guards.append(guard_random_state(name, target))
        elif cls in (operator.attrgetter, operator.methodcaller):
            self._bindings.add_names((), computes_names=True, computes_module_keys=False)
        elif cls is threading.Event or cls is weakref.ref:
            read_value = target.is_set if cls is threading.Event else target
            self._add_binding_guard(Guard(Source(SourceType.CONTENTS, name), Check(read_value, read_value())))
        elif cls is threading.Condition:  # as in a queue: running the function again could block indefinitely
            self._reject_object(name, "is shared with other threads")
        elif library == "pandas" and cls.__name__ in ("DataFrame", "Series"):
            self._add_contents(name, containers.guard_table(name, target))
        elif not is_stateless(target, base, library):
            self._visit_instance(name, target, cls, base)

    def _visit_instance(self, name: str, instance: object, cls: type, base: type) -> None:
        """Guard the contents, class, slots and instance dict of `instance`. `base` is its built-in base."""
        if base in containers.CONTAINER_TYPES:
            self._add_contents(name, containers.guard_container(name, instance, base))
        elif base not in (object, types.SimpleNamespace) and not issubclass(base, STATELESS_TYPES):
            self._reject_object(name, f"has the type {cls.__name__}, whose changes cannot be detected")
        # The names that a numeric library's code references are not collected.
        guards_all = any(
            purity.get_module_library(ancestor.__module__) in purity.NUMERIC_LIBRARIES
            for ancestor in cls.__mro__
        )
        if cls is not base:
            read_class = bind_instance(type, instance, self._method_owner)
            self._add_binding_guard(Guard(Source(SourceType.CLASS, name), Check(read_class, cls)))
            if slots := _get_declared_slots(cls):
                self._bindings.track_slots(instance, slots, guards_all)
        if cls.__dictoffset__:
            read_dict = bind_instance(vars, instance, self._method_owner)
            self.guards.append(
                Guard(Source(SourceType.INSTANCE_DICT, name), Check(read_dict, vars(instance)))
            )
            storage_names = [
                attribute
                for collection, attribute in _STORAGE_ATTRIBUTES.items()
                if collection in cls.__mro__
            ]
            self._bindings.track_instance(name, instance, guards_all or None, storage_names)

    def _visit_class(self, cls: type) -> None:
        self._schedule_visits(cls.__name__, references.list_referents(cls, type))
        if cls.__flags__ & references.IMMUTABLE_TYPE_FLAG:
            return
        library = purity.get_class_library(cls)
        is_outside_engine = library == purity.PACKAGE_NAME and not purity.is_engine_module(cls.__module__)
        if is_outside_engine or not purity.is_pure_library(library):
            self._bindings.track_class(cls)

    def _visit_module(self, name: str, module: types.ModuleType) -> None:
        if not purity.is_pure_namespace(vars(module)):
            is_library = bool(purity.get_namespace_library(vars(module)))
            self._bindings.track_instance(name, module, guards_all=False if is_library else None)

    def _visit_function(self, function: types.FunctionType) -> None:
        name = function.__name__
        self.functions_by_code_id[id(function.__code__)].append(function)
        if purity.is_pure_namespace(function.__globals__):
            referents = [*vars(function).values(), *references.get_closure_values(function).values()]
            self._schedule_visits(
                name, (referent for referent in referents if type(referent) in _DECORATED_TYPES)
            )
            self._worklist.append((name, vars(function).get("__wrapped__")))
            return
        if vars(function) or self._bindings.computes_names:
            self._bindings.track_instance(name, function)
        if self._guards_all_functions or id(function.__code__) in self._executed_code_ids:
            self._guard_function_state(function)

    def _guard_function_state(self, function: types.FunctionType) -> None:
        """Guard the code, defaults and closure variables of `function`."""
        if purity.is_pure_namespace(function.__globals__):
            return
        source = Source(SourceType.FUNCTION_DEFINITION, function.__name__)
        for attribute in ("__code__", "__defaults__", "__kwdefaults__"):
            if (expected := getattr(function, attribute)) is not None:
                self.guards.append(Guard(source, Check(partial(getattr, function, attribute), expected)))
        self._worklist += references.get_positional_defaults(function).items()
        self._worklist.append(("a default argument", function.__kwdefaults__))
        for name, cell in references.get_closure_cells(function).items():
            self._add_binding_guard(_guard_cell(name, cell))


def _get_declared_slots(cls: type) -> dict[str, types.MemberDescriptorType]:
    """Return the descriptors of the `__slots__` that `cls` and its bases outside the engine declare."""
    return {
        name: descriptor
        for name, defining_class, descriptor in references.get_slots(cls)
        if "__slots__" in vars(defining_class) and not purity.is_engine_module(defining_class.__module__)
    }


def _guard_cell(name: str, cell: types.CellType) -> Guard:
    expected = references.read_cell(cell)
    # `getattr` is faster than `read_cell`, and raises ValueError for an empty cell.
    read_value = (
        partial(references.read_cell, cell) if expected is ABSENT else partial(getattr, cell, "cell_contents")
    )
    source = Source(SourceType.CLOSURE_VARIABLE, name)
    return Guard(source, Check(read_value, expected), partial(_write_cell, cell, expected))


def _write_cell(cell: types.CellType, value: object) -> None:
    if value is ABSENT:
        del cell.cell_contents
    else:
        cell.cell_contents = value
