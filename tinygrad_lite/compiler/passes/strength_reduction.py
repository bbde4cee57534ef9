"""Replace divisions and integer powers along an axis by multiplications, unless they must be exact."""

from ...core import ops
from ..ir.structural_ops import Constant
from .lowered_ir import (
    LoweredInstruction,
    LoweredProgram,
    copy_instruction,
    get_integer_exponent,
    repeated_product,
    rewrite_lowered_program,
)


def reduce_strength(program: LoweredProgram) -> LoweredProgram:
    """Rewrite `x / y` to `x * (1 / y)` if x has a free axis that y lacks, and `x ** n` to a product."""
    free_axes = program.free_axes
    candidates = [node for node in free_axes if not program.exactness.includes(node)]
    quotients = {
        node
        for node in candidates
        if node.op is ops.div and free_axes.get(node.operands[1], frozenset()) < free_axes[node]
    }
    exponents = {node: exponent for node in candidates if (exponent := get_integer_exponent(node))}
    if not quotients and not exponents:
        return program

    divisors = {node.operands[1] for node in quotients}
    divisors |= {node.operands[0] for node, exponent in exponents.items() if exponent < 0}
    one = LoweredInstruction(Constant(1.0))
    reciprocals: dict[LoweredInstruction, LoweredInstruction] = {}  # each directly follows its divisor

    def rewrite_instruction(
        node: LoweredInstruction, operands: tuple[LoweredInstruction, ...]
    ) -> LoweredInstruction:
        replacement: LoweredInstruction
        if node in quotients:
            replacement = LoweredInstruction(ops.mul, (operands[0], reciprocals[node.operands[1]]))
        elif node in exponents:
            factor = operands[0] if exponents[node] > 0 else reciprocals[node.operands[0]]
            replacement = LoweredInstruction(repeated_product, (factor,) * abs(exponents[node]))
        else:
            replacement = copy_instruction(node, operands)
        if node in divisors:
            reciprocals[node] = LoweredInstruction(ops.div, (one, replacement))
        return replacement

    return rewrite_lowered_program(program, rewrite_instruction)
