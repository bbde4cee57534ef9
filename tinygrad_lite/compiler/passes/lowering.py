"""Lower a program to the ops that the code generator implements. lowered_ir.py describes the result."""

import dataclasses
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import cast

from ...core import ops
from ...core.op import Op
from ..autodiff.trace import DifferentiableTrace
from ..ir.builder import create_placeholder
from ..ir.program import IrOp, Program
from ..ir.relaxed_ops import RELAXED_OPS, STRICT_OPS
from ..ir.structural_ops import BufferAlias, Loop
from .fast_math import FastMathMode
from .lowered_ir import Exactness, LoweredInstruction, LoweredProgram
from .simplification import Simplifier

# A float becomes a Constant instruction only when an instruction uses it.
type _Value = LoweredInstruction | float


def lower_program(
    program: Program, fast_math: FastMathMode, optimize_body: Callable[[Program], LoweredProgram]
) -> LoweredProgram:
    """Lower `program`, and replace each loop body by the result of `optimize_body`.

    A relaxed op becomes its strict counterpart. The result's exactness table lists the user's arithmetic.
    """
    lowering = _Lowering(fast_math, optimize_body)
    inputs = [cast(LoweredInstruction, create_placeholder(node)) for node in program.inputs]
    results = lowering.emit_values(program.evaluate(inputs, lowering.lower_instruction))
    exactness = Exactness(frozenset(lowering.user_arithmetic))
    return LoweredProgram(inputs, results, fast_math, exactness, lowering.builder.find_next_loads())


@lru_cache(maxsize=256)
def _decompose_op(op: Op, operand_count: int) -> Program:
    """Return the trace of the forward function of `op`, which has no native name."""
    trace = DifferentiableTrace()
    with trace.activate():
        return trace.build_program([op.forward(*[trace.add_input() for _ in range(operand_count)])])


class _Lowering:
    """The state of `lower_program`, and its rules."""

    def __init__(self, fast_math: FastMathMode, optimize_body: Callable[[Program], LoweredProgram]) -> None:
        self.user_arithmetic: set[LoweredInstruction] = set()
        self._is_fast = fast_math is FastMathMode.FAST
        self.builder = Simplifier(self._is_fast)
        self._optimize_body = optimize_body
        self._lowered_loops: dict[Loop, Loop] = {}

    def emit_values(self, values: Sequence[_Value]) -> list[LoweredInstruction]:
        """Return `values`, with a Constant instruction for each float."""
        return [self.builder.emit_constant(value) if isinstance(value, float) else value for value in values]

    def lower_instruction(self, op: IrOp, operands: list[_Value]) -> _Value:
        """Return the value of `op` applied to the lowered `operands`."""
        if isinstance(op, Op):
            return _SCALAR_RULES.get(op, _Lowering.lower_scalar_op)(self, op, operands)
        return _STRUCTURAL_RULES.get(type(op), _Lowering.keep_op)(self, op, operands)

    def lower_scalar_op(self, op: Op, operands: list[_Value]) -> _Value:
        """The default rule: emit `op` if it is native, and otherwise inline its decomposition."""
        if op.native:
            return self.builder.emit_simplified(op, self.emit_values(operands))
        return _decompose_op(op, len(operands)).evaluate(operands, self.lower_instruction)[0]

    def lower_user_arithmetic(self, op: Op, operands: list[_Value]) -> _Value:
        node = self.builder.emit_simplified(op, self.emit_values(operands))
        if node not in operands:
            self.user_arithmetic.add(node)
        return node

    def lower_relaxed_arithmetic(self, op: Op, operands: list[_Value]) -> _Value:
        return self.builder.emit_simplified(STRICT_OPS[op], self.emit_values(operands))

    def lower_sigmoid(self, op: Op, operands: list[_Value]) -> _Value:
        """Keep a sigmoid along an axis or under fast math, where it is faster than its decomposition."""
        if self._is_fast or operands[0] in self.builder.free_axes:
            return self.keep_op(op, operands)
        return self.lower_scalar_op(op, operands)

    def lower_loop(self, op: IrOp, operands: list[_Value]) -> _Value:
        assert isinstance(op, Loop)
        if op not in self._lowered_loops:
            self._lowered_loops[op] = dataclasses.replace(op, body=self._optimize_body(op.body))
        return self.keep_op(self._lowered_loops[op], operands)

    def keep_op(self, op: IrOp, operands: list[_Value]) -> _Value:
        return self.builder.emit(op, *self.emit_values(operands))

    def forward_operand(self, op: IrOp, operands: list[_Value]) -> _Value:
        return operands[0]


type _Rule[OpT] = Callable[[_Lowering, OpT, list[_Value]], _Value]

_SCALAR_RULES: dict[IrOp, _Rule[Op]] = {
    **dict.fromkeys(RELAXED_OPS, _Lowering.lower_user_arithmetic),
    **dict.fromkeys(STRICT_OPS, _Lowering.lower_relaxed_arithmetic),
    ops.identity: _Lowering.forward_operand,
    ops.detach: _Lowering.forward_operand,
    ops.sigmoid: _Lowering.lower_sigmoid,
}
_STRUCTURAL_RULES: dict[type[IrOp], _Rule[IrOp]] = {
    BufferAlias: _Lowering.forward_operand,
    Loop: _Lowering.lower_loop,
}
