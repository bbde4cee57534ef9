"""Decide whether `fit` and `predict` compile."""

from collections.abc import Callable, Sequence

from ..core.backward import topological_order
from ..core.value import Value
lazy from .codegen.llvm import is_available

# Compiling takes about this long, plus the time of this many forward passes.
COMPILE_MICROSECONDS, COMPILE_FORWARD_PASSES = 50_000, 60


def decide_compilation(
    compiled: bool | None, estimate_row_cost: Callable[[], float], pass_count: float
) -> tuple[bool, str]:
    """Return whether to compile, and why. `pass_count` is the eager work, in forward passes of one row."""
    if compiled not in (None, True, False):
        raise ValueError(f"expected None, True or False for compiled, got {compiled!r}")
    if compiled is not None and not compiled:
        return False, "compiled=False was given"
    saved_pass_count = pass_count - COMPILE_FORWARD_PASSES
    if not compiled and (
        saved_pass_count <= 0 or saved_pass_count * estimate_row_cost() < COMPILE_MICROSECONDS
    ):
        return False, "the job is too small for compiling to pay"
    if not is_available():
        return False, "llvmlite is not installed, or may not run code here"
    return True, "compiled=True was given" if compiled else "the job is large enough for compiling to pay"


def estimate_microseconds(outputs: Sequence[object], parameter_count: int = 0) -> float:
    """Estimate one row's forward pass from its graph. Nothing is timed, so the decision is repeatable."""
    order = topological_order(*[output for output in outputs if isinstance(output, Value)])
    return 5 + max(0.15 * parameter_count, sum(0.4 + 0.04 * len(node.operands) for node in order))
