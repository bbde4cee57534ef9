"""The complete trace, which can also differentiate what it has recorded."""

from collections.abc import Iterable, Sequence

import numpy as np

from ...arrays.protocols import LONG
from ...core.context import Leaf
from ..ir.program import Instruction, Program
from ..tracing.array_trace import ArrayTrace
from ..tracing.array_tracer import ArrayTracer
from ..tracing.lazy_array import make_prototype
from ..tracing.tracer import TracerLevel
from .array_jacobian import make_contiguous_array
from .jacobian import ValuesAndJacobian, emit_jacobian
from .loop_rules import eliminate_redundant_loops
from .scalar import ChainRuleEmitter
from .sweep import emit_variable


class DifferentiableTrace(ArrayTrace):
    """A trace that `tg.grad` can use in place of the eager interpreter."""

    def build_program(self, results: Iterable[object]) -> Program:
        """Return the program from the inputs and the captured values to `results` and the status."""
        operands = [self.resolve_operand(result)[0] for result in results]
        return Program(
            [*self.inputs, *self.captured_inputs.values()],
            eliminate_redundant_loops(self.builder, [*operands, self.status]),
        )

    def _trace_partials(self, instruction: Instruction) -> None:
        operands = instruction.operands[:-1]  # the last operand of a user's op is its result
        positions = [
            position for position, operand in enumerate(operands) if isinstance(operand, Instruction)
        ]
        ChainRuleEmitter(self).emit_partials(instruction, positions)

    def create_variable(self, value: Leaf) -> Leaf:
        """Return a float64 copy of `value`, a scalar or a symbolic array, to differentiate by."""
        if not isinstance(value, ArrayTracer):
            variable: Leaf = super().create_variable(value)
            return variable
        array = self.typed_ops.convert(value, np.float64).lazy_array
        prototype = make_prototype(array.trace, max(array.level, TracerLevel.LOCAL))
        buffer = emit_variable(array.builder, array.contiguous.buffer)
        return ArrayTracer(make_contiguous_array(prototype, array.shape, buffer))

    def compute_jacobian(self, outputs: list[Leaf], inputs: Sequence[Leaf]) -> ValuesAndJacobian:
        """Return `outputs`, and for each a row of its derivatives by the variables in `inputs`."""
        self.is_in_large_jacobian = min(len(outputs), len(inputs)) >= LONG
        values_and_jacobian = emit_jacobian(self, outputs, inputs)
        self.is_in_large_jacobian = False
        return values_and_jacobian
