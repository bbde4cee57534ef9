"""The compiler's exceptions, whose messages quote the user's line."""

import linecache
import sys
import traceback
from types import FrameType

from ..introspection.purity import is_installed_code, is_user_module

type SourceLocation = tuple[str, int]  # a filename and a line number
_SCAN_ADVICE = """To keep a Python loop a loop, write
    def step(state, x):
        ...  # the loop's body
        return state, None  # or a y to keep from each step
    state, ys = tg.scan(step, state, xs)  # or length=steps"""


class TraceError(TypeError):
    """Compiled code could give another answer than eager code, so it is refused."""


class EagerExecutionRequiredError(TraceError):
    """Only eager code gives this function's result, so `jit` runs it eagerly."""


class UnrollingRequiredError(TraceError):
    """The function must be traced again, with a separate tracer for each array element."""


class ConcreteIndicesRequiredError(TraceError):
    """The function must be traced again, with its Boolean and integer arrays as constants."""


class TooLargeError(ValueError):
    """The graph or its buffers exceed the compiler's size limit."""


def find_user_location(frame: FrameType | None = None) -> SourceLocation:
    """Return the innermost running line of the user's code, preferring one that is not installed."""
    stack = [caller for caller, _ in traceback.walk_stack(frame or sys._getframe(1))]
    user_frames = [caller for caller in stack if is_user_module(caller.f_globals.get("__name__"))]
    frames = [caller for caller in user_frames if not is_installed_code(caller.f_code)] or user_frames
    return (frames[0].f_code.co_filename, frames[0].f_lineno) if frames else ("<unknown>", 0)


def suggest_smaller_graph(location: SourceLocation, is_in_jacobian: bool) -> str:
    """Return advice for a graph that grew large at `location`."""
    if is_in_jacobian:
        return (
            "Each derivative by a short array is unrolled. Give the point as one flat array, "
            "and reshape it in the function."
        )
    if ".dot(" in linecache.getline(*location).replace("np.dot(", ""):
        return f"X.dot(w) is unrolled unless X is an argument, so write X @ w. {_SCAN_ADVICE}"
    return _SCAN_ADVICE


def make_trace_error(location: SourceLocation, problem: str, fix: str) -> TraceError:
    """Return an error that states `problem`, quotes the line at `location`, and suggests `fix`."""
    filename, line_number = location
    source = linecache.getline(filename, line_number).strip()
    quoted_source = f"\n    {source}" if source else ""
    return TraceError(
        f"{filename}, line {line_number}: {problem}.{quoted_source}\n"
        f"{fix} Or run it eagerly: without tg.jit, or with compiled=False."
    )
