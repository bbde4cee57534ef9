"""The arithmetic ops of generated derivative code.

The user's own arithmetic must round as NumPy's does. These ops compute the same functions, but may be
reordered, fused, or replaced by cheaper forms. The permission is part of the op, so every pass preserves it.
"""

from collections.abc import Container, Sequence

from ...core import ops
from ...core.op import Op
from .program import Instruction, IrOp, Operand, sort_topologically
from .rewrite import rewrite_instructions


def _define_relaxed_op(op: Op) -> Op:
    return Op(f"{op.name} in a derivative", op.forward, op.partials, symbol=op.symbol)


add, sub, mul, div, power = map(_define_relaxed_op, (ops.add, ops.sub, ops.mul, ops.div, ops.power))
RELAXED_OPS: dict[IrOp, Op] = {ops.add: add, ops.sub: sub, ops.mul: mul, ops.div: div, ops.power: power}
STRICT_OPS: dict[IrOp, Op] = {add: ops.add, sub: ops.sub, mul: ops.mul, div: ops.div, power: ops.power}


def relax_instructions(results: Sequence[Operand], primals: Container[Instruction]) -> list[Operand]:
    """Rebuild `results` with relaxed ops. `primals`, and what they depend on, are unchanged."""
    replacements = rewrite_instructions(sort_topologically(results, skip=primals), _relax_instruction)
    return [replacements.get(result, result) for result in results]


def _relax_instruction(instruction: Instruction[IrOp], operands: tuple[Operand, ...]) -> Operand:
    return Instruction(RELAXED_OPS.get(instruction.op, instruction.op), operands)
