"""Emit straight-line arithmetic, on scalars or on vectors. The tables at the end have each op's rule."""

import math
from collections import deque
from collections.abc import Callable, Container, Sequence
from itertools import takewhile

from ...core import ops
from ...core.op import Op
from ..ir.program import IrOp, round_to_float32
from ..ir.structural_ops import Constant
from ..passes.lowered_ir import (
    COMPARISON_OPS,
    VECTOR_MATH_OPS,
    LoweredInstruction,
    get_constant,
    get_integer_exponent,
    get_op,
    repeated_product,
)
from . import integer_powers, lookup_tables, vector_math
from .llvm_builder import format_vector_type, round_up_to_power_of_two
from .vector_builder import VectorBuilder

MIN_PACKED_CALLS = 3  # Two calls to the C library overlap well enough.
MAX_ACCUMULATORS = 4  # of a sum that may be reassociated

type ValueGetter = Callable[[LoweredInstruction], str]
# Called on each instruction, directly after it is emitted.
type EmissionHook = Callable[[LoweredInstruction], None]


class BasicBlockEmitter:
    """Emits scalar instructions with `vector`, and remembers their LLVM values.

    Args:
        vector: The builder, whose lane count every value has.
        get_external_value: Supplies the value of an instruction that was not emitted here.
        exact_nodes: The instructions that must round as Python's operations do. The others may fuse.
        inlines_math: Whether to inline the functions of vector_math.py.
        approximates_scalar_math: Whether a scalar sin, cos, tanh or sigmoid avoids the C library.
        packs_calls: Whether adjacent scalar calls of one such function become one call on a vector.
    """

    def __init__(
        self,
        vector: VectorBuilder,
        get_external_value: ValueGetter,
        exact_nodes: Container[LoweredInstruction],
        *,
        inlines_math: bool,
        approximates_scalar_math: bool = False,
        packs_calls: bool = False,
    ) -> None:
        self.vector = vector
        self.exact_nodes = exact_nodes
        self.approximates_scalar_math = approximates_scalar_math
        self.packs_calls = packs_calls
        self._get_external_value = get_external_value
        self._inlines_math = inlines_math
        self._values: dict[LoweredInstruction, str] = {}
        self._masks: dict[LoweredInstruction, str] = {}  # A condition stays a mask until a double is needed.

    def get_value(self, node: LoweredInstruction) -> str:
        """Return `node` as doubles, emitting a conversion or a fetch on first use."""
        value = self._values.get(node)
        if value is None:
            if type(node.op) is Constant:
                value = self.vector.format_operand(node.op.value)
            elif node in self._masks:
                value = self.vector.emit_select(self._masks[node], 1.0, 0.0)
            else:
                value = self._get_external_value(node)
            self._values[node] = value
        return value

    def get_operand_values(self, node: LoweredInstruction) -> list[str]:
        return [self.get_value(operand) for operand in node.operands]

    def get_mask(self, node: LoweredInstruction) -> str:
        """Return the mask of the lanes in which `node` is not 0."""
        return self._masks.get(node) or self.vector.emit_compare("une", self.get_value(node), 0.0)

    def emit_instructions(
        self, nodes: Sequence[LoweredInstruction], on_emitted: EmissionHook | None = None
    ) -> None:
        """Emit `nodes`, which have scalar ops, in order."""
        values = self._values
        for position, node in enumerate(nodes):
            op = node.op
            assert isinstance(op, Op)
            if self.packs_calls and op in VECTOR_MATH_OPS and node not in values:
                self._emit_packed_calls(
                    nodes[position : position + self.vector.function.module.processor.lane_count]
                )
            if op in _MASK_RULES:
                self._masks[node] = _MASK_RULES[op](self, op, node)
            elif node not in values:
                values[node] = _VALUE_RULES.get(op, _emit_libm_call)(self, op, node)
            if on_emitted:
                on_emitted(node)

    def emit_vector_math(self, vector: VectorBuilder, op: Op, x: str) -> str:
        if self._inlines_math:
            return vector_math.EMITTERS[op](vector, x)
        return vector_math.emit_outlined_call(vector, op, x)

    def _emit_packed_calls(self, nodes: Sequence[LoweredInstruction]) -> None:
        """Emit the leading independent calls of one function in `nodes` as one call on a vector."""
        op = get_op(nodes[0], Op)
        calls = list(takewhile(lambda node: node.op is op and node.operands[0] not in nodes, nodes))
        if len(calls) < MIN_PACKED_CALLS:
            return
        vector = VectorBuilder(self.vector.function, round_up_to_power_of_two(len(calls)))
        arguments = vector.emit_pack([self.get_value(call.operands[0]) for call in calls])
        results = self.emit_vector_math(vector, op, arguments)
        for lane, call in enumerate(calls):
            self._values[call] = vector.emit_extract(results, lane)


def _emit_comparison(block: BasicBlockEmitter, op: Op, node: LoweredInstruction) -> str:
    return block.vector.emit_compare(op.native, *block.get_operand_values(node))


def _emit_logical_op(block: BasicBlockEmitter, op: Op, node: LoweredInstruction) -> str:
    return block.vector.emit_mask_op(op.native, *map(block.get_mask, node.operands))


def _emit_arithmetic(block: BasicBlockEmitter, op: Op, node: LoweredInstruction) -> str:
    left, right = node.operands
    flags = "" if node in block.exact_nodes else " contract"
    vector = block.vector  # This is the most frequent rule, so it bypasses emit_binary.
    return vector.function.emit_instruction(
        f"{op.native}{flags} {vector.value_type} {block.get_value(left)}, {block.get_value(right)}"
    )


def _emit_where(block: BasicBlockEmitter, op: Op, node: LoweredInstruction) -> str:
    condition, if_true, if_false = node.operands
    return block.vector.emit_select(
        block.get_mask(condition), block.get_value(if_true), block.get_value(if_false)
    )


def _emit_negation(block: BasicBlockEmitter, op: Op, node: LoweredInstruction) -> str:
    return block.vector.emit_neg(*block.get_operand_values(node))


def _emit_float32_rounding(block: BasicBlockEmitter, op: Op, node: LoweredInstruction) -> str:
    vector = block.vector
    (x,) = block.get_operand_values(node)
    float32_type = format_vector_type(vector.lane_count, "float")
    rounded = vector.function.emit_instruction(f"fptrunc {vector.value_type} {x} to {float32_type}")
    return vector.function.emit_instruction(f"fpext {float32_type} {rounded} to {vector.value_type}")


def _emit_intrinsic(block: BasicBlockEmitter, op: Op, node: LoweredInstruction) -> str:
    return block.vector.emit_intrinsic(op.native, *block.get_operand_values(node))


def _emit_libm_call(block: BasicBlockEmitter, op: Op, node: LoweredInstruction) -> str:
    return block.vector.emit_libm_call(op.native, *block.get_operand_values(node))


def _emit_relu(block: BasicBlockEmitter, op: Op, node: LoweredInstruction) -> str:
    (x,) = block.get_operand_values(node)
    return block.vector.emit_select(block.vector.emit_compare("ole", x, 0.0), 0.0, x)


def _emit_extremum(block: BasicBlockEmitter, op: Op, node: LoweredInstruction) -> str:
    """Emit a maximum or a minimum that propagates a NaN in either operand."""
    vector = block.vector
    x, y = block.get_operand_values(node)
    extremum = vector.emit_select(vector.emit_compare("ogt" if op is ops.maximum else "olt", x, y), x, y)
    return vector.emit_select(vector.emit_compare("uno", x, 0.0), x, extremum)


def _emit_sum(block: BasicBlockEmitter, op: Op, node: LoweredInstruction) -> str:
    """Emit a total or a dot. Unless it is exact, several accumulators shorten its dependency chain."""
    vector = block.vector
    values = block.get_operand_values(node)
    term_count = len(values) // 2 if op is ops.dot else len(values)
    is_exact = node in block.exact_nodes
    add_opcode, mul_opcode = ("fadd", "fmul") if is_exact else ("fadd contract", "fmul contract")
    accumulator_count = 1 if is_exact else min(MAX_ACCUMULATORS, (term_count + 1) // 2)
    accumulators: deque[str] = deque()
    for i in range(term_count):
        term = (
            vector.emit_binary(mul_opcode, values[i], values[term_count + i]) if op is ops.dot else values[i]
        )
        if i >= accumulator_count:
            term = vector.emit_binary(add_opcode, accumulators.popleft(), term)
        accumulators.append(term)
    while len(accumulators) > 1:
        accumulators.append(vector.emit_binary(add_opcode, accumulators.popleft(), accumulators.popleft()))
    return accumulators[0]


def _emit_power_by_squaring(vector: VectorBuilder, x: str, exponent: int) -> str:
    if exponent == 1:
        return x
    root = _emit_power_by_squaring(vector, x, exponent // 2)
    square = vector.emit_mul(root, root)
    return vector.emit_mul(square, x) if exponent % 2 else square


def _emit_repeated_product(block: BasicBlockEmitter, op: Op, node: LoweredInstruction) -> str:
    return _emit_power_by_squaring(block.vector, block.get_value(node.operands[0]), len(node.operands))


def _emit_power(block: BasicBlockEmitter, op: Op, node: LoweredInstruction) -> str:
    """Avoid `pow` for some constant exponents, except in an exact scalar."""
    vector = block.vector
    x, y = block.get_operand_values(node)
    is_exact = node in block.exact_nodes
    is_vector = vector.lane_count > 1
    if get_constant(node.operands[1]) == 0.5 and (is_vector or not is_exact):
        root = vector.emit_abs(vector.emit_intrinsic("sqrt", x))  # pow and sqrt differ at −0 and −inf
        return vector.emit_select(vector.emit_compare("oeq", x, -math.inf), math.inf, root)
    if exponent := get_integer_exponent(node):
        if exponent in (3, 4) and not is_exact:
            return _emit_power_by_squaring(vector, x, exponent)
        if is_vector and vector.function.module.processor.has_fma:
            return integer_powers.emit_power(vector, x, exponent)
    return vector.emit_libm_call(op.native, x, y)


def _emit_transcendental(block: BasicBlockEmitter, op: Op, node: LoweredInstruction) -> str:
    """Emit one of VECTOR_MATH_OPS. A scalar calls the C library, unless it may be approximated."""
    vector = block.vector
    (x,) = block.get_operand_values(node)
    if vector.lane_count > 1:
        return block.emit_vector_math(vector, op, x)
    if block.approximates_scalar_math and op in lookup_tables.TABLE_SPECS:
        return lookup_tables.emit_lookup(vector, op, x)
    if not op.native or (block.approximates_scalar_math and op in (ops.sin, ops.cos)):
        return block.emit_vector_math(vector, op, x)
    return vector.emit_libm_call(op.native, x)


type _Rule = Callable[[BasicBlockEmitter, Op, LoweredInstruction], str]

# These rules return a mask.
_MASK_RULES: dict[IrOp, _Rule] = {
    **dict.fromkeys(COMPARISON_OPS, _emit_comparison),
    **dict.fromkeys([ops.logical_and, ops.logical_or], _emit_logical_op),
}
# These return doubles. An op that is in neither table calls the C function that its `native` names.
_VALUE_RULES: dict[IrOp, _Rule] = {
    **dict.fromkeys([ops.add, ops.sub, ops.mul, ops.div], _emit_arithmetic),
    **dict.fromkeys([ops.absolute, ops.sqrt], _emit_intrinsic),
    **dict.fromkeys([ops.maximum, ops.minimum], _emit_extremum),
    **dict.fromkeys([ops.total, ops.dot], _emit_sum),
    **dict.fromkeys(VECTOR_MATH_OPS, _emit_transcendental),
    ops.neg: _emit_negation,
    ops.where: _emit_where,
    ops.relu: _emit_relu,
    ops.power: _emit_power,
    repeated_product: _emit_repeated_product,
    round_to_float32: _emit_float32_rounding,
}
