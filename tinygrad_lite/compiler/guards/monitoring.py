"""Deliver `sys.monitoring` events to the listener of the thread that they occur in.

Monitoring is global to the interpreter, so all traces share one tool ID. Its events are enabled while any
thread has a listener.
"""

import ctypes
import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from functools import partial
from types import CodeType, FrameType, MethodType
from typing import Protocol

from ...introspection import purity
from ...introspection.tool_ids import TOOL_IDS, acquire_tool_id
from .concurrency import ThreadActivity

_TOOL_NAME = purity.PACKAGE_NAME
_EVENTS = sys.monitoring.events


class Listener(Protocol):
    """Receives the events of one thread. Its `thread_activity` records those of all threads."""

    thread_activity: ThreadActivity

    def on_start(self, frame: FrameType) -> None:
        """`frame` starts or resumes."""

    def on_call(self, frame: FrameType, function: object, first_argument: object) -> None:
        """`frame` is about to call `function`."""

    def on_exit(self, frame: FrameType, is_c_call: bool) -> None:
        """`frame` exits, if it runs ignored code, or a C function that it called does, if `is_c_call`."""


class _ThreadState(threading.local):
    listener: Listener | None = None
    has_received_probe = False


_thread_state = _ThreadState()
_listeners: tuple[Listener, ...] = ()  # of all threads; immutable, since callbacks read it without the lock
_lock = threading.RLock()


def _send_probe_event() -> None:
    """Cause a start event, to test whether the current thread receives events."""


def _on_start(code: CodeType, *_: object) -> object:
    frame = sys._getframe(1)
    if purity.is_engine_module(frame.f_globals.get("__name__")):
        if code is not _send_probe_event.__code__:
            return sys.monitoring.DISABLE
        _thread_state.has_received_probe = True
        return None
    for active_listener in _listeners:
        if active_listener.thread_activity.is_concurrent:
            active_listener.thread_activity.record_frame(frame)
    if (listener := _thread_state.listener) is not None:
        listener.on_start(frame)
    return None


def _on_call(code: CodeType, offset: int, function: object, first_argument: object) -> object:
    """Report a call, with bound methods and partials unwrapped to the underlying `function`."""
    frame = sys._getframe(1)
    if purity.is_engine_module(frame.f_globals.get("__name__")):
        return sys.monitoring.DISABLE
    while type(function) is partial or type(function) is MethodType:
        if type(function) is MethodType:
            first_argument = function.__self__
            function = function.__func__
        else:
            first_argument = function.args[0] if function.args else first_argument
            function = function.func
    if (listener := _thread_state.listener) is not None:
        listener.on_call(frame, function, first_argument)
    for active_listener in _listeners:
        if active_listener.thread_activity.is_concurrent:
            active_listener.thread_activity.record_call(function, first_argument)
    return None


def _on_return(code: CodeType, *_: object) -> object:
    frame = sys._getframe(1)
    if not purity.is_ignored_code(frame.f_globals, code):
        return sys.monitoring.DISABLE
    if (listener := _thread_state.listener) is not None:
        listener.on_exit(frame, False)
    return None


def _on_unwind(*_: object) -> None:
    if (listener := _thread_state.listener) is not None:
        listener.on_exit(sys._getframe(1), False)


def _on_c_exit(*_: object) -> None:
    if (listener := _thread_state.listener) is not None:
        listener.on_exit(sys._getframe(1), True)


_CALLBACKS: dict[int, Callable[..., object]] = {
    _EVENTS.PY_START: _on_start,
    _EVENTS.PY_RESUME: _on_start,
    _EVENTS.PY_RETURN: _on_return,
    _EVENTS.PY_YIELD: _on_return,
    _EVENTS.PY_UNWIND: _on_unwind,
    _EVENTS.CALL: _on_call,
    _EVENTS.C_RETURN: _on_c_exit,
    _EVENTS.C_RAISE: _on_c_exit,
}


@contextmanager
def monitor_thread(listener: Listener) -> Iterator[None]:
    """Send the current thread's events to `listener` in a `with` block."""
    global _listeners
    try:
        with _lock:
            _listeners += (listener,)
            tool_id = acquire_tool_id(_TOOL_NAME)
            for event, callback in _CALLBACKS.items():
                sys.monitoring.register_callback(tool_id, event, callback)
            sys.monitoring.set_events(tool_id, sum(_CALLBACKS))
        _thread_state.has_received_probe = False
        _send_probe_event()
        with (
            nullcontext() if _thread_state.has_received_probe else _enable_events_in_callback(tool_id),
            ListenerScope(listener),
        ):
            yield
    finally:
        with _lock:
            _listeners = tuple(other for other in _listeners if other is not listener)
            if not _listeners:
                sys.monitoring.set_events(acquire_tool_id(_TOOL_NAME), _EVENTS.NO_EVENTS)


class ListenerScope:
    """Replace the current thread's listener in a `with` block. None suspends its events.

    This is a class because the code of `contextlib` would itself be monitored.
    """

    def __init__(self, listener: Listener | None) -> None:
        self._listener = listener

    def __enter__(self) -> None:
        self._previous_listener = _thread_state.listener
        _thread_state.listener = self._listener

    def __exit__(self, *_: object) -> None:
        _thread_state.listener = self._previous_listener


@contextmanager
def _enable_events_in_callback(tracing_tool_id: int) -> Iterator[None]:
    """Enable events inside another tool's callback, such as a pdb prompt, where Python suspends them.

    This is `sys.call_tracing` as a context manager. The other tools still receive no events from this
    thread, so a debugger does not step into the trace.
    """
    get_thread_state = ctypes.PYFUNCTYPE(ctypes.c_void_p)(("PyThreadState_Get", ctypes.pythonapi))
    prototype = ctypes.PYFUNCTYPE(None, ctypes.c_void_p)
    thread_id = threading.get_ident()

    def forward_event(callback: Callable[..., object], *arguments: object) -> object:
        return None if threading.get_ident() == thread_id else callback(*arguments)

    # BRANCH is an alias of BRANCH_LEFT and BRANCH_RIGHT.
    events = set(vars(_EVENTS).values()) - {_EVENTS.NO_EVENTS, _EVENTS.BRANCH}
    with ExitStack() as stack:
        for tool_id in set(TOOL_IDS) - {tracing_tool_id}:
            for event in events:
                register_callback = partial(sys.monitoring.register_callback, tool_id, event)
                if (callback := register_callback(None)) is not None:
                    stack.callback(register_callback, callback)
                    register_callback(partial(forward_event, callback))
        stack.callback(sys.settrace, sys.gettrace())
        stack.callback(sys.setprofile, sys.getprofile())
        sys.settrace(None)
        sys.setprofile(None)
        prototype(("PyThreadState_LeaveTracing", ctypes.pythonapi))(get_thread_state())
        stack.callback(prototype(("PyThreadState_EnterTracing", ctypes.pythonapi)), get_thread_state())
        yield


def _reset_after_fork() -> None:
    """Only the forking thread exists in the child, and another thread may have held the lock."""
    global _lock, _listeners
    _lock = threading.RLock()
    thread_id = threading.get_ident()
    _listeners = tuple(listener for listener in _listeners if listener.thread_activity.thread_id == thread_id)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reset_after_fork)
