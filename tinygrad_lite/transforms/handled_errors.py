"""Record the exceptions that a user's function catches while it runs on Values.

`except Exception: return 1e10` also catches the error of a call that does not support Values. The function
then returns a number that it would not return on floats, with a gradient of 0.
"""

import opcode
import sys
from contextvars import ContextVar
from functools import cache
from types import CodeType, TracebackType

import numpy as np

from ..introspection.tool_ids import acquire_tool_id

# The key identifies the handler: its file name, its function's first line, and its bytecode offset.
type HandledErrors = dict[tuple[str, int, int], Exception]

# What a call raises if it gets a Value, or an array of them, in place of floats.
_UNSUPPORTED_INPUT_ERRORS = (TypeError, ValueError, AttributeError, IndexError, RuntimeError)
# These catch errors to try several input types, and re-raise the last one.
_LIBRARIES = sys.stdlib_module_names | {"tinygrad_lite", "numpy", "scipy", "pandas", "sklearn", "sympy"}
_EVENT = sys.monitoring.events.EXCEPTION_HANDLED

_handled_errors: ContextVar[HandledErrors | None] = ContextVar("handled_errors", default=None)
_active_recorders: set[ErrorRecorder] = set()  # of all threads


class ErrorRecorder:
    """A context manager that collects the errors handled inside its block."""

    __slots__ = ("_token",)

    def __enter__(self) -> HandledErrors:
        errors: HandledErrors = {}
        self._token = _handled_errors.set(errors)
        _active_recorders.add(self)
        sys.monitoring.set_events(_register_callback(), _EVENT)
        return errors

    def __exit__(self, *_: object) -> None:
        _active_recorders.discard(self)
        _handled_errors.reset(self._token)


@cache
def _register_callback() -> int:
    """Register the callback under a free `sys.monitoring` tool ID, and return that ID."""
    tool_id = acquire_tool_id(__name__)
    sys.monitoring.register_callback(tool_id, _EVENT, _record_handled_error)
    return tool_id


def _record_handled_error(code: CodeType, offset: int, error: BaseException) -> None:
    """Record `error`, handled at `offset` in `code`, if user code caught it from a library call."""
    if not _active_recorders:
        # Changing the events is slow, so they stay enabled between calls until one fires with no recorder.
        sys.monitoring.set_events(_register_callback(), 0)
        if _active_recorders:  # another thread has entered meanwhile
            sys.monitoring.set_events(_register_callback(), _EVENT)
    elif (
        (errors := _handled_errors.get()) is not None
        and isinstance(error, _UNSUPPORTED_INPUT_ERRORS)
        and not isinstance(error, np.linalg.LinAlgError)
        and not _is_library(sys._getframe(1).f_globals)
        and not _is_raised_by_user(error)
    ):
        errors.setdefault((code.co_filename, code.co_firstlineno, offset), error)


def _is_library(namespace: dict[str, object]) -> bool:
    return str(namespace.get("__name__")).partition(".")[0] in _LIBRARIES


def _get_innermost_traceback(error: Exception) -> TracebackType | None:
    """Return the traceback entry of the frame that raised `error`."""
    entry = error.__traceback__
    while entry is not None and entry.tb_next is not None:
        entry = entry.tb_next
    return entry


def is_raised_in_library(error: Exception) -> bool:
    return (origin := _get_innermost_traceback(error)) is not None and _is_library(origin.tb_frame.f_globals)


def _is_raised_by_user(error: Exception) -> bool:
    if (origin := _get_innermost_traceback(error)) is None or is_raised_in_library(error):
        return False
    return opcode.opname[origin.tb_frame.f_code.co_code[origin.tb_lasti]] == "RAISE_VARARGS"


def annotate_handled_error(error: Exception) -> Exception:
    """Add a note to `error` that explains why it is raised again, and return it."""
    error.add_note("The function caught this error, which would have given a wrong result.")
    return error
