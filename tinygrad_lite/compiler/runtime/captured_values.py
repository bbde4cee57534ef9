"""Record a compiled call in the eager graph, so that gradients reach the Values that the function captured.

Each result that is a Value becomes one node, whose operands are the arguments and the captured Values.
"""

from collections.abc import Sequence
from functools import partial

import numpy as np

from ...core.fast_paths import record_multi_output_op
from ...core.op import Op, SequenceOp
from ...core.value import Value
from ...transforms.pytree import unwrap_value
from ...transforms.tables import Array
from ..autodiff.derivative_programs import build_jvp, build_vjp
from ..ir.program import IrOp, Program, evaluate_op
from .cache import pause_garbage_collection
from .scalar_executable import ScalarFunction, compile_scalar_program

type _CallInputs = tuple[Value | float, ...]


class CallRecorder:
    """Records the calls of `program` as ops called `name`, and computes their partials.

    The results at `value_positions` are Values. The last `captured_count` inputs are the captured Values.
    """

    def __init__(self, name: str, program: Program, value_positions: list[int], captured_count: int) -> None:
        self._name = name
        self._program = program
        self._value_positions = value_positions
        self._captured_count = captured_count
        self._output_ops = [_CallOutputOp(self, name, index) for index in range(len(value_positions))]
        self._derivative_function: ScalarFunction | None = None
        self._cached_jacobian: tuple[_CallInputs, Array] | None = None  # with the inputs of its call

    def record_results(
        self, results: list[Value | float], arguments: Sequence[float], captured: Sequence[Value]
    ) -> None:
        """Replace the floats at the `value_positions` of `results` with Values, in place."""
        outputs = [unwrap_value(results[position]) for position in self._value_positions]
        values = record_multi_output_op(zip(self._output_ops, outputs), (*map(float, arguments), *captured))
        for position, value in zip(self._value_positions, values):
            results[position] = value

    def evaluate_output(self, output_index: int, *inputs: float) -> float:
        return self._program.evaluate(inputs, evaluate_op)[self._value_positions[output_index]]

    def compute_partials(self, output_index: int, inputs: _CallInputs, out: object) -> list[float | None]:
        """Return one output's partials by `inputs`. All outputs of a call share one Jacobian."""
        cached = self._cached_jacobian
        if cached is None or cached[0] is not inputs:
            cached = self._cached_jacobian = inputs, self._compute_jacobian(list(map(unwrap_value, inputs)))
        _, jacobian = cached
        if np.isnan(jacobian[output_index]).any():
            self._warn_of_nan(output_index, list(map(unwrap_value, inputs)))
        partials: list[float | None] = [None] * (len(inputs) - self._captured_count)
        # A partial of 0 propagates nothing, since it may stand for an untaken branch.
        return partials + [derivative or None for derivative in jacobian[output_index].tolist()]

    def _compute_jacobian(self, inputs: list[float]) -> Array:
        """Return the Jacobian by the captured Values at `inputs`. The first call compiles its code."""
        program, output_count = self._program, len(self._value_positions)
        is_forward = self._captured_count < output_count
        if self._derivative_function is None:
            outputs = [program.results[position] for position in self._value_positions]
            build_derivative = build_jvp if is_forward else build_vjp
            with pause_garbage_collection():
                derivative_program = build_derivative(
                    program, outputs, program.inputs[-self._captured_count :]
                )
                self._derivative_function = compile_scalar_program(derivative_program)
        seeds = np.eye(min(self._captured_count, output_count)).tolist()
        derivatives = np.array([self._derivative_function(seed, inputs)[:-1] for seed in seeds])
        return derivatives.T if is_forward else derivatives

    def _warn_of_nan(self, output_index: int, inputs: list[float]) -> None:
        """Replay the call eagerly, so that `backward` names the op that produced the NaN."""
        arguments, captured = inputs[: -self._captured_count], inputs[-self._captured_count :]
        operands: list[Value | float] = [*arguments, *map(Value, captured)]
        results = self._program.evaluate(operands, _apply_eagerly)
        output = results[self._value_positions[output_index]]
        assert isinstance(output, Value)
        output.backward()

    def __reduce__(self) -> tuple[type[CallRecorder], tuple[str, Program, list[int], int]]:
        return CallRecorder, (self._name, self._program, self._value_positions, self._captured_count)


def _apply_eagerly(op: IrOp, operands: list[Value | float]) -> Value | float:
    assert isinstance(op, Op)
    result: Value | float = op(*operands)
    return result


class _CallOutputOp(SequenceOp):
    """The op that gives output `output_index` of a call that `recorder` records."""

    def __init__(self, recorder: CallRecorder, name: str, output_index: int) -> None:
        forward = partial(recorder.evaluate_output, output_index)
        super().__init__(name, forward, partial(recorder.compute_partials, output_index))
        self._constructor_arguments = recorder, name, output_index

    def __reduce__(self) -> tuple[type[_CallOutputOp], tuple[CallRecorder, str, int]]:
        return _CallOutputOp, self._constructor_arguments
