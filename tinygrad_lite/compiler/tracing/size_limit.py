"""Count the instructions that a trace emits, and stop it when its graph is too large to compile."""

import linecache
import math

from ..errors import SourceLocation, TooLargeError, TraceError, find_user_location, suggest_smaller_graph
from ..ir.program import Instruction, IrOp, Operand
from .tracer import TracerOwner

MAX_NODES = 1_000_000
MAX_OPERANDS = 5_000_000
LARGE_GRAPH_NODES = 300_000  # a larger graph is slow to compile, so `jit` warns


def make_too_large_error(is_in_large_jacobian: bool = False) -> TooLargeError:
    """Return the error for a graph that exceeded the limit at the user's current source line."""
    filename, line_number = find_user_location()
    source_line = linecache.getline(filename, line_number).strip()
    fix = suggest_smaller_graph((filename, line_number), is_in_large_jacobian)
    return TooLargeError(
        f"the graph exceeds the compiler's limit of {MAX_NODES:,} nodes and {MAX_OPERANDS:,} operands, "
        f"gradients included, at {filename}, line {line_number}:\n    {source_line}\n{fix}"
    )


class SizeLimitedTrace(TracerOwner):
    """The part of a trace that creates instructions, and enforces the limits if `has_size_limit`."""

    pending_error: TraceError | TooLargeError | None

    def __init__(self, has_size_limit: bool) -> None:
        self._node_count = self._operand_count = 0 if has_size_limit else -math.inf
        self._next_node_threshold = min(LARGE_GRAPH_NODES, MAX_NODES)
        self.is_in_large_jacobian = False  # selects the fix that the error or the warning suggests
        # The source location and `is_in_large_jacobian` when the graph passed LARGE_GRAPH_NODES.
        self.large_graph_site: tuple[SourceLocation, bool] | None = None

    def emit[OpT: IrOp](self, op: OpT, /, *operands: Operand) -> Instruction[OpT]:
        """Return a new instruction that applies `op` to `operands`, and count it."""
        self._node_count += 1
        self._operand_count += len(operands)
        if self._node_count > self._next_node_threshold or self._operand_count > MAX_OPERANDS:
            self.check_node_limit(0)
            self._next_node_threshold = MAX_NODES
            self.large_graph_site = find_user_location(), self.is_in_large_jacobian
        return Instruction(op, operands)

    def check_node_limit(self, additional_node_count: int) -> None:
        """Raise TooLargeError if the graph would exceed a limit with `additional_node_count` more nodes."""
        if self._node_count + additional_node_count > MAX_NODES or self._operand_count > MAX_OPERANDS:
            # The error is stored, because NumPy's dot continues after an exception.
            with self.suspend_monitoring():  # building the message reads a source file
                self.pending_error = self.pending_error or make_too_large_error(self.is_in_large_jacobian)
            raise self.pending_error
