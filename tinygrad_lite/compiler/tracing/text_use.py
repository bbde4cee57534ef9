"""Decide from the source whether the text of a traced value is only displayed, or may affect the result."""

import ast
import inspect
import itertools
import linecache
import traceback
from functools import lru_cache
from types import FrameType

_OUTPUT_FUNCTIONS = frozenset(
    {
        "print",
        "pprint",
        "pp",
        "display",
        "warn",
        "debug",
        "info",
        "warning",
        "error",
        "exception",
        "critical",
        "log",
    }
)
_OUTPUT_STREAMS = frozenset({"sys.stdout", "sys.stderr", "stdout", "stderr", "tqdm"})


def is_only_displayed(frame: FrameType) -> bool:
    """Whether `frame`, or a caller in the traced function, builds a message to print, log or raise."""
    frames = [stack_frame for stack_frame, _ in traceback.walk_stack(frame)]
    # The compiler's next frames lie outside the traced function, where print(jit(f)(x)) must not count.
    compiler_frames = list(itertools.takewhile(_is_in_compiler, frames))
    traced_frames = itertools.takewhile(
        lambda caller: not _is_in_compiler(caller), frames[len(compiler_frames) :]
    )
    return any(map(_is_in_message, itertools.chain(compiler_frames, traced_frames)))


def _is_in_compiler(frame: FrameType) -> bool:
    return str(frame.f_globals.get("__name__")).startswith("tinygrad_lite.compiler.")


def _is_in_message(frame: FrameType) -> bool:
    """Whether `frame` is executing one of the expressions that `_find_messages` finds."""
    positions = inspect.getframeinfo(frame, context=0).positions
    if positions is None or positions.lineno is None or positions.col_offset is None:
        return False
    source = "".join(linecache.getlines(frame.f_code.co_filename, frame.f_globals))
    position = positions.lineno, positions.col_offset
    return any(
        (node.lineno, node.col_offset) <= position < (node.end_lineno or 0, node.end_col_offset or 0)
        for node in _find_messages(source)
    )


@lru_cache(maxsize=16)
def _find_messages(source: str) -> list[ast.expr]:
    """Return the expressions in `source` whose text is printed, logged or raised."""
    try:
        tree = ast.parse(source)
    except SyntaxError:  # the file has changed since it was imported
        return []
    messages: list[ast.expr] = []
    for node in ast.walk(tree):
        match node:
            case ast.Raise(exc=ast.expr() as message) | ast.Assert(msg=ast.expr() as message):
                messages.append(message)
            case ast.Call(func=ast.Name("print")) | ast.Expr(value=ast.Call()):
                call = node.value if isinstance(node, ast.Expr) else node
                if isinstance(call, ast.Call) and _is_output_call(call):
                    messages.append(call)
    return messages


def _is_output_call(call: ast.Call) -> bool:
    """Whether `call` writes to a standard stream or a log."""
    receiver, _, name = ast.unparse(call.func).rpartition(".")
    file_arguments = [ast.unparse(keyword.value) for keyword in call.keywords if keyword.arg == "file"]
    if name == "write":
        return receiver in _OUTPUT_STREAMS
    return name in _OUTPUT_FUNCTIONS and _OUTPUT_STREAMS.issuperset(file_arguments)
