"""The cost of one lowered instruction, in units of one simple operation on one scalar."""

from collections.abc import Mapping

from ...core import ops
from ..ir.program import round_to_float32
from ..ir.structural_ops import Axis, Load, LoopResult, StructuralOp
from .lowered_ir import (
    COMPARISON_OPS,
    VECTOR_MATH_OPS,
    AxisSet,
    LoweredInstruction,
    get_constant,
    get_integer_exponent,
    repeated_product,
)

MAX_FUNCTION_OPERANDS = 600  # Longer straight-line code is outlined, because LLVM's time is superlinear.
_GATHER_COST = 4
_DIVISION_COST = 6
_VECTOR_MATH_COST = 25
_LIBRARY_CALL_COST = 100

# The scalar ops that take about one machine instruction for every two operands.
CHEAP_OPS = COMPARISON_OPS | {
    *(ops.logical_and, ops.logical_or, ops.where, ops.relu, ops.maximum, ops.minimum),
    *(ops.add, ops.sub, ops.mul, ops.neg, ops.absolute, round_to_float32),
    *(ops.total, ops.dot, repeated_product),
}


def is_cheap(node: LoweredInstruction) -> bool:
    return isinstance(node.op, StructuralOp) or node.op in CHEAP_OPS


def is_division_or_square_root(node: LoweredInstruction) -> bool:
    if node.op is ops.power:
        return get_constant(node.operands[1]) == 0.5
    return node.op is ops.div or node.op is ops.sqrt


def is_gather(node: LoweredInstruction, free_axes: Mapping[LoweredInstruction, AxisSet]) -> bool:
    """Whether `node` is a load along a single axis, at indices that are computed from that axis."""
    if type(node.op) is not Load:
        return False
    has_computed_index = any(index in free_axes and type(index.op) is not Axis for index in node.operands[1:])
    return has_computed_index and len(free_axes[node]) == 1


def estimate_instruction_cost(
    node: LoweredInstruction, free_axes: Mapping[LoweredInstruction, AxisSet]
) -> int:
    """Return the cost of `node` at one index of each of its axes."""
    if not node.operands or type(node.op) is LoopResult:
        return 0
    if is_cheap(node):
        return _GATHER_COST if is_gather(node, free_axes) else max(1, len(node.operands) // 2)
    if node.op in VECTOR_MATH_OPS or get_integer_exponent(node) is not None:
        return _VECTOR_MATH_COST
    return _DIVISION_COST if is_division_or_square_root(node) else _LIBRARY_CALL_COST
