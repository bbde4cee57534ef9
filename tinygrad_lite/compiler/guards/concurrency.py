"""Decide whether a change to guarded state was made by the traced function or by another thread.

Python reports no event for a store, so this uses the code that each thread ran and the objects that it
called methods on. A change that another thread may have made is never attributed to the traced function.
"""

import sys
import threading
import traceback
from collections.abc import Container
from dataclasses import dataclass, field
from types import BuiltinMethodType, CodeType, FrameType, MethodWrapperType

from ...introspection import purity
from ...introspection.bytecode import find_referenced_names, find_written_names
from ...introspection.references import IMMUTABLE_TYPE_FLAG
from .guard import Source, SourceType

# Functions that mutate their receiver or first argument.
_MUTATING_FUNCTIONS = frozenset({
    "add", "append", "appendleft", "clear", "copyto", "discard", "extend", "extendleft", "fill", "heapify",
    "heappop", "heappush", "insert", "insort_left", "insort_right", "move_to_end", "pop", "popitem",
    "popleft", "put", "remove", "reverse", "rotate", "setdefault", "shuffle", "sort", "update",
    "__delitem__", "__setitem__",
})  # fmt: skip


@dataclass
class _AccessLog:
    """The code that one or more threads ran during a trace, and the guarded objects that they used."""

    code_by_id: dict[int, CodeType] = field(default_factory=dict)
    user_code_by_id: dict[int, CodeType] = field(default_factory=dict)
    used_ids: set[int] = field(default_factory=set)
    mutated_ids: set[int] = field(default_factory=set)
    calls_setattr: bool = False
    has_events: bool = False

    def add_frame(self, frame: FrameType) -> None:
        code = frame.f_code
        if id(code) not in self.code_by_id:
            self.code_by_id[id(code)] = code
            if not purity.get_namespace_library(frame.f_globals) and not purity.is_installed_code(code):
                self.user_code_by_id[id(code)] = code

    def may_write_source(self, source: Source) -> bool:
        """Whether any of the logged code has `source.name` in an assignment target."""
        written_names = map(find_written_names, list(self.code_by_id.values()))
        if source.container is None:
            return any(source.name in names.assigned_names for names in written_names)
        return any(source.name in names.mutated_names for names in written_names)


class ThreadActivity:
    """The accesses of the tracing thread and of all others. `guarded_ids` grows during the trace."""

    def __init__(self, guarded_ids: Container[int]) -> None:
        self.thread_id = threading.get_ident()
        self.is_concurrent = False
        self._guarded_ids = guarded_ids
        self._tracing_thread_log = _AccessLog()
        self._other_threads_log = _AccessLog()

    def record_stacks(self) -> None:
        """Record the code that other threads are already running, which reports no start event."""
        for thread_id, top_frame in sys._current_frames().items():
            if thread_id != self.thread_id:
                self.is_concurrent = True
                for frame, _ in traceback.walk_stack(top_frame):
                    self._other_threads_log.add_frame(frame)

    def record_frame(self, frame: FrameType) -> None:
        access_log = self._get_current_log()
        access_log.has_events = True
        access_log.add_frame(frame)

    def record_call(self, function: object, first_argument: object) -> None:
        """Record the guarded objects that the current thread passes to `function`, or calls it on."""
        access_log = self._get_current_log()
        access_log.has_events = True
        receiver = function
        if type(function) is BuiltinMethodType or type(function) is MethodWrapperType:
            receiver = function.__self__
        if function is setattr or function is delattr:
            access_log.calls_setattr |= id(first_argument) in self._guarded_ids
        for object_id in (id(receiver), id(first_argument)):
            if object_id in self._guarded_ids:
                access_log.used_ids.add(object_id)
                # A callable instance is skipped, because its `__getattr__` is user code.
                has_builtin_type = type(function).__flags__ & IMMUTABLE_TYPE_FLAG
                if has_builtin_type and getattr(function, "__name__", None) in _MUTATING_FUNCTIONS:
                    access_log.mutated_ids.add(object_id)

    def is_changed_by_tracing_thread(self, source: Source) -> bool:
        """Whether only the tracing thread can have changed `source`."""
        if self._may_be_changed_by_other_thread(source):
            return False
        if not self._other_threads_log.user_code_by_id and not self._other_threads_log.has_events:
            return True  # the other threads are idle, as in a notebook kernel
        access_log = self._tracing_thread_log
        if source.source_type is SourceType.RANDOM_STATE:
            return id(source.container) in access_log.used_ids
        return id(source.container) in access_log.mutated_ids or access_log.may_write_source(source)

    def _may_be_changed_by_other_thread(self, source: Source) -> bool:
        access_log = self._other_threads_log
        if access_log.may_write_source(source):
            return True
        user_code = list(access_log.user_code_by_id.values())
        if source.container is None:
            return access_log.calls_setattr or any(
                find_referenced_names(code).computes_names or "vars" in code.co_names for code in user_code
            )
        # A container may have another name in that thread, so any item assignment counts.
        return id(source.container) in access_log.used_ids or any(
            find_written_names(code).mutated_names or source.name in find_referenced_names(code).line_numbers
            for code in user_code
        )

    def _get_current_log(self) -> _AccessLog:
        return (
            self._tracing_thread_log if threading.get_ident() == self.thread_id else self._other_threads_log
        )
