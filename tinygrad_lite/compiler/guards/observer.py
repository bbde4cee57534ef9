"""Monitor the code that a trace runs, and build guards on the state that it references."""

import builtins
import dataclasses
import importlib
import importlib.util
import io
import random
import sys
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from types import BuiltinFunctionType, CodeType, FrameType, LazyImportType, MethodDescriptorType, ModuleType
from typing import Any, NamedTuple

import numpy as np

from ...introspection import bytecode, purity, references
from ..errors import (
    EagerExecutionRequiredError,
    SourceLocation,
    TraceError,
    find_user_location,
    make_trace_error,
)
from ..tracing.trace import Trace
from ..tracing.tracer import Tracer
from .builder import GuardBuilder
from .concurrency import ThreadActivity
from .guard import Check, Guard, Guards, Source, SourceType
from .loop_state import create_change_detector
from .monitoring import ListenerScope, monitor_thread
from .rollback import revert_tracer_stores

_EXTERNAL_STATE_HINT = (
    "Compiled code would reuse this call's values in every later call. Pass them as an argument, or as data."
)
_SAFE_RECEIVER_TYPES = {list, dict, set, tuple, str, int, float, io.StringIO, io.BytesIO}  # no external state
_GLOBAL_GENERATOR = random.random.__self__  # type: ignore[attr-defined]
_TYPE_INSPECTION_NAMES = {
    "isinstance", "type", "isscalar", "hasattr", "id", "__class__", "dtype", "issubclass", "get", "types",
}  # fmt: skip
_ARRAY_CONSTRUCTORS = {"array", "asarray"}  # given tracers, these create an array without their dtype
_REFLECTION_BUILTINS = {"getattr", "hasattr", "setattr", "delattr", "vars", "dir"}


class _ExecutedCode(NamedTuple):
    """A code object that ran with the globals `namespace`. Holding both keeps their ids unique."""

    code: CodeType
    namespace: dict[str, object]
    is_ignored: bool


class TraceObserver:
    """Receives the monitoring events of `trace`, builds its guards, and rejects what cannot be guarded.

    `roots` are the traced function, its static arguments and the classes of its other arguments.
    `method_owner` is the object whose method it is, which the guards must not keep alive.
    """

    def __init__(self, trace: Trace, roots: Iterable[object], method_owner: object) -> None:
        self._trace = trace
        self._roots = list(roots)
        self.guard_builder = GuardBuilder(
            self._reject_object, lambda tracer: tracer.trace is trace, method_owner
        )
        self.thread_activity = ThreadActivity(self.guard_builder.visited_ids)
        self.function_location: SourceLocation = find_user_location()
        self._executed_code: dict[tuple[int, int], _ExecutedCode] = {}  # by the ids of code and globals
        self._library_code_ids: set[int] = set()  # of numeric libraries, and of the installed code they call
        self._nested_code_ids: set[int] = set()  # of the functions that guarded code can create
        self._closure_code: dict[int, CodeType] = {}  # by id
        self._name_locations: dict[str, SourceLocation] = {}  # of the names in user code
        # (frame, is_c_call) of the outermost running call that only writes output or imports.
        self._ignored_call: tuple[FrameType, bool] | None = None
        self._has_raised = False
        self._compares_identity = False
        self._matches_classes = False
        self._guards_failed_at_exit: list[Guard] = []

    @contextmanager
    def observe_trace(self) -> Iterator[None]:
        """Monitor the current thread in a `with` block, which runs the traced function."""
        self._trace.suspend_monitoring = partial(ListenerScope, None)
        self._trace.snapshot_state = create_change_detector
        self._trace.is_printing = lambda: self._ignored_call is not None
        self.thread_activity.record_stacks()
        try:
            with monitor_thread(self):
                with ListenerScope(None):
                    for root in self._roots:
                        self.guard_builder.add_root("the function", root)
                yield
        finally:
            self.guard_builder.finalize_guards()
            self.thread_activity.record_stacks()
            if self.thread_activity.is_concurrent:
                self._guards_failed_at_exit = list(self._find_failed_guards())
        self._check_closures()

    def build_guards(self) -> Guards:
        """Return the guards on the reachable state, and on the attributes that were read from Values."""
        value_guards = [
            Guard(
                Source(SourceType.ATTRIBUTE, name), Check(partial(getattr, value, name), getattr(value, name))
            )
            for value, name in self._trace.attributes_read
        ]
        return Guards([*self.guard_builder.guards, *value_guards])

    def find_failed_guard(self) -> Guard | None:
        """Return the first guard whose state has changed since the trace reached it."""
        return next(self._find_failed_guards(), None)

    def may_inspect_types(self) -> bool:
        """Whether the user's code may distinguish a tracer from the number or array that it represents."""
        names = self._name_locations
        loses_dtype = self._trace.has_narrow_elements and not _ARRAY_CONSTRUCTORS.isdisjoint(names)
        return loses_dtype or self._matches_classes or not _TYPE_INSPECTION_NAMES.isdisjoint(names)

    def get_captured_ids(self) -> frozenset[int] | None:
        """Return the ids of the objects that the function read, or None if it never compares identities."""
        if not self._compares_identity:
            return None
        expected_ids = [id(guard.check.expected) for guard in self.guard_builder.guards]
        return frozenset([*self.guard_builder.visited_ids, *expected_ids])

    def restore_state(self) -> None:
        """Undo the traced function's changes, and none that another thread may have made."""
        self.thread_activity.record_stacks()
        for guard in self._find_failed_guards():
            if guard.restore_value is None:
                continue
            if self._is_changed_by_trace(guard):
                guard.restore_value()
            else:
                revert_tracer_stores(guard, self._trace, self.guard_builder.visited_ids)

    def make_error(self, name: str, problem: str) -> TraceError:
        """Return an error that states `problem` at the line where the user's code references `name`."""
        location = self._name_locations.get(name, self.function_location)
        return make_trace_error(location, problem, _EXTERNAL_STATE_HINT)

    def make_side_effect_error(self, guard: Guard) -> TraceError:
        """Return the error for `guard`, which failed while the function ran."""
        if guard.source.source_type is SourceType.RANDOM_STATE:
            method_names = {*dir(random.Random), *dir(np.random.RandomState), *dir(np.random.Generator)}
            used_names = (name for name in self._name_locations if name in method_names and name[0] != "_")
            return self.make_error(next(used_names, ""), "this draws random numbers")
        name = guard.source.name
        alternative = "" if self._is_changed_by_trace(guard) else ", or another thread does"
        return self.make_error(name, f"this changes `{name}`{alternative}")

    def _find_failed_guards(self) -> Iterator[Guard]:
        guards = self.guard_builder.random_state_guards + self.guard_builder.guards
        return (guard for guard in guards if not guard.is_satisfied())

    def _is_changed_by_trace(self, guard: Guard) -> bool:
        """Whether only the traced function can have made `guard` fail."""
        if not self.thread_activity.is_concurrent:
            return True
        has_failed_in_trace = any(guard is failed_guard for failed_guard in self._guards_failed_at_exit)
        return has_failed_in_trace and self.thread_activity.is_changed_by_tracing_thread(guard.source)

    def _reject_object(self, name: str, reason: str) -> None:
        self._abort_trace(self.make_error(name, f"`{name}` {reason}"))

    def _abort_trace(self, error: TraceError) -> None:
        """Record `error`. Only the first is raised, so that the traced function's cleanup code can run."""
        self._trace.pending_error = self._trace.pending_error or error
        if not self._has_raised:
            self._has_raised = True
            raise error

    def on_start(self, frame: FrameType) -> None:
        if self._ignored_call is not None:
            return
        self.guard_builder.guard_resolved_imports()
        key = id(frame.f_code), id(frame.f_globals)
        if key not in self._executed_code:
            is_ignored = purity.is_ignored_code(frame.f_globals, frame.f_code)
            self._executed_code[key] = _ExecutedCode(frame.f_code, frame.f_globals, is_ignored)
            self._scan_frame(frame, is_ignored)
        if self._executed_code[key].is_ignored:
            if frame.f_code is importlib.import_module.__code__ and not self._is_library_frame(frame.f_back):
                self._guard_import(frame.f_locals["name"], frame.f_locals["package"])
            self._ignored_call = frame, False

    def on_call(self, frame: FrameType, function: object, first_argument: object) -> None:
        if self._ignored_call is not None:
            return
        self.guard_builder.guard_resolved_imports()
        if type(function) is BuiltinFunctionType:
            self._check_builtin_call(frame, function, function.__self__, first_argument)
        elif type(function) is MethodDescriptorType and first_argument is not sys.monitoring.MISSING:
            self._check_builtin_call(frame, function, first_argument, None)
        elif function is references.get_instance_attributes:  # like `vars`; its own code is not monitored
            self.guard_builder.add_attribute_names(computes_names=True)

    def on_exit(self, frame: FrameType, is_c_call: bool) -> None:
        if self._ignored_call == (frame, is_c_call):
            self._ignored_call = None

    def _scan_frame(self, frame: FrameType, is_ignored: bool) -> None:
        """Guard what the code of `frame` references. This is the first time that it runs in the trace."""
        code, builder = frame.f_code, self.guard_builder
        library = purity.get_namespace_library(frame.f_globals)
        if library == "random":  # gauss() caches a second sample, so it may return without calling a builtin
            builder.add_root("random", _GLOBAL_GENERATOR)
        if library in purity.NUMERIC_LIBRARIES or self._is_library_dependency(frame):
            self._library_code_ids.add(id(code))
            if library != "numpy" and "numpy.random" in sys.modules:
                builder.add_root("np.random", np.random.random)
        elif not is_ignored:
            names = bytecode.find_referenced_names(code)
            if not library:
                self._scan_user_frame(frame, names)
            builder.add_attribute_names(
                names.attribute_names, names.computes_names, names.computes_module_keys
            )
            if not purity.is_pure_namespace(frame.f_globals):
                self._guard_code(code, frame.f_globals, names)

    def _scan_user_frame(self, frame: FrameType, names: bytecode.ReferencedNames) -> None:
        """Record the constructs that affect tracing, and the locations of `names` for error messages."""
        code = frame.f_code
        self._trace.catches_errors |= names.catches_errors
        self._compares_identity |= names.compares_identity
        self._matches_classes |= names.matches_classes
        self._check_boolean_identity_tests(frame)
        if not purity.is_installed_code(code):
            if not self._name_locations:
                self.function_location = code.co_filename, code.co_firstlineno
            locations = {name: (code.co_filename, line) for name, line in names.line_numbers.items()}
            self._name_locations = locations | self._name_locations

    def _check_boolean_identity_tests(self, frame: FrameType) -> None:
        """Reject `is True` and `is False`, except on an untraced argument: a tracer is neither object."""
        for name in bytecode.find_boolean_identity_tests(frame.f_code):
            if name is None or name not in frame.f_locals or type(frame.f_locals[name]) is Tracer:
                location = frame.f_code.co_filename, frame.f_code.co_firstlineno
                error = make_trace_error(location, "this function tests `is True` or `is False`", "Use `==`.")
                self._abort_trace(EagerExecutionRequiredError(*error.args))

    def _is_library_frame(self, frame: FrameType | None) -> bool:
        return frame is not None and id(frame.f_code) in self._library_code_ids

    def _is_library_dependency(self, frame: FrameType) -> bool:
        """Whether `frame` runs installed code that a library called, and that is no callback of the user's.

        The name of any function that a library calls is registered, since it may be a method of the user's.
        """
        if not self._is_library_frame(frame.f_back):
            return False
        self.guard_builder.add_attribute_names([frame.f_code.co_name])
        return purity.is_installed_code(frame.f_code) and not self._is_reachable_code(id(frame.f_code))

    def _is_reachable_code(self, code_id: int) -> bool:
        """Whether the function with `code_id` was visited, or was created in the trace by guarded code."""
        return code_id in self._nested_code_ids or bool(self.guard_builder.functions_by_code_id.get(code_id))

    def _guard_code(self, code: CodeType, namespace: dict[str, Any], names: bytecode.ReferencedNames) -> None:
        """Guard the globals, imports, closures and defaults of `code`, whose globals are `namespace`."""
        builder = self.guard_builder
        if purity.may_read_library_clock(names.attribute_names):
            self._abort_trace(self.make_error("now", "this reads the clock"))
        if "f_globals" in names.attribute_names and not purity.is_installed_code(code):
            self._abort_trace(self.make_error("f_globals", "this reads variables through a frame"))
        self._nested_code_ids.update(map(id, code.co_consts))
        if code.co_freevars:
            self._closure_code[id(code)] = code
        if "random" in names.attribute_names:
            builder.add_root("np.random", np.random.random)
        for name in names.global_names:
            if type(namespace.get(name)) is LazyImportType:
                _resolve_written_import(code, namespace, name)
            builder.add_global(namespace, name)
            if name not in namespace and _is_added_builtin(name):
                builder.add_global(vars(builtins), name)
        for name, level in names.imports:
            self._guard_import("." * level + name, namespace.get("__package__"))
        for key in names.module_keys:
            builder.add_module(namespace.get("__name__", "") if key is None else key)
        builder.add_executed_code(code)

    def _guard_import(self, name: str, package: str | None) -> None:
        """Guard the module `name`, which may be relative to `package`, and its top-level package."""
        if package or not name.startswith("."):  # otherwise the import itself raises
            absolute_name = importlib.util.resolve_name(name, package)
            for module_name in {absolute_name, absolute_name.partition(".")[0]}:
                self.guard_builder.add_module(module_name)

    def _check_builtin_call(
        self,
        frame: FrameType,
        builtin: BuiltinFunctionType | MethodDescriptorType,
        receiver: object,
        first_argument: object,
    ) -> None:
        """Reject the call of `builtin` from `frame` if it is impure, and guard the state that it reads."""
        if type(receiver) in _SAFE_RECEIVER_TYPES or builtin is len or builtin is isinstance:
            return
        if builtin in (print, breakpoint, warnings.warn) or receiver is sys.stdout or receiver is sys.stderr:
            self._ignored_call = frame, True
            return
        name = builtin.__name__
        module_name = _get_builtin_module_name(builtin, receiver)
        if not purity.is_pure_builtin(module_name, name):
            problem = (
                "draws random numbers" if "random" in name else f"calls `{name}`, whose result can change"
            )
            self._abort_trace(
                make_trace_error(find_user_location(frame), f"this {problem}", _EXTERNAL_STATE_HINT)
            )
        if receiver is _GLOBAL_GENERATOR:
            self.guard_builder.add_root("random", receiver)
        elif builtin is __import__ and type(first_argument) is str and not self._is_library_frame(frame):
            self._guard_import(first_argument, None)
        elif type(receiver) is LazyImportType and name == "resolve":
            self.guard_builder.add_root("a lazy import", receiver.resolve())
        elif name in _REFLECTION_BUILTINS and module_name == "builtins":
            may_read_any_name = name == "vars" or not _uses_only_constant_names(frame)
            if may_read_any_name and not self._is_library_frame(frame):
                self.guard_builder.add_attribute_names(computes_names=True)

    def _check_closures(self) -> None:
        """Reject a closure that ran, but whose function was not reached, so its variables have no guards."""
        for code_id, code in self._closure_code.items():
            # After a change, such as a first import, the function is traced again or rejected.
            if not self._is_reachable_code(code_id) and self.find_failed_guard() is None:
                location = code.co_filename, code.co_firstlineno
                problem = f"`{code.co_name}` is called indirectly, so its closure variables cannot be guarded"
                self._abort_trace(make_trace_error(location, problem, "Call it directly."))


def _get_builtin_module_name(builtin: object, receiver: object) -> str:
    """Return the module that defines `builtin`, or the class of `receiver` if it is a method."""
    if receiver is None or type(receiver) is ModuleType:
        return builtin.__module__ or "builtins"
    receiver_class: type = receiver if isinstance(receiver, type) else type(receiver)
    return references.get_builtin_base(receiver_class).__module__


def _uses_only_constant_names(frame: FrameType) -> bool:
    """Whether the code of `frame` is known to pass only constant names to `getattr` and similar builtins."""
    is_package_code = purity.get_namespace_library(frame.f_globals) == purity.PACKAGE_NAME
    return is_package_code or frame.f_code is dataclasses.is_dataclass.__code__


def _is_added_builtin(name: str) -> bool:
    """Whether `builtins` has an attribute `name` that Python itself does not define."""
    return name in vars(builtins) and getattr(vars(builtins)[name], "__module__", None) not in (
        "builtins",
        "_io",
    )


def _resolve_written_import(code: CodeType, namespace: dict[str, Any], name: str) -> None:
    """Resolve the lazy import `name` early if `code` writes through it: no event precedes a store."""
    names = bytecode.find_written_names(code)
    if name in names.assigned_names | names.mutated_names | names.owner_names:
        with suppress(ImportError):  # raised again if `code` uses the name
            namespace[name] = namespace[name].resolve()
