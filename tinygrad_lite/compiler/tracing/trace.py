"""The trace, which records the scalar ops of one run of a function as instructions.

While a trace is active, every op on a Value is dispatched to it. A Value created before the trace, such as a
weight, is *captured*: it becomes an input of the program that each call reads again, and is never modified.
"""

import math
import sys
from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any, NoReturn

import numpy as np

from ...arrays.protocols import LONG
from ...core import fast_paths, ops
from ...core.backward import topological_order
from ...core.context import Context, Leaf, get_context
from ...core.floats import as_float
from ...core.op import Op, Scalar
from ...core.value import Value, record_op
from ..errors import (
    EagerExecutionRequiredError,
    TooLargeError,
    TraceError,
    UnrollingRequiredError,
    find_user_location,
    make_trace_error,
)
from ..ir.builder import Builder
from ..ir.program import (
    ASSUMPTION_FAILED,
    DERIVATIVE_HAS_NAN,
    EAGER_REQUIRED,
    Instruction,
    Operand,
    guard,
    sort_topologically,
)
from .dtypes import ScalarType
from .size_limit import SizeLimitedTrace
from .text_use import is_only_displayed
from .tracer import Tracer, TracerLevel, raise_escaped_tracer_error, raise_trace_error
from .user_ops import BUILTIN_OPS, trace_user_op

MAX_UNROLLED_ARGUMENT_ELEMENTS = 20_000
MAX_UNROLLED_ELEMENTS_PER_READ = 8  # unroll only if at least one argument element in 8 is read as a scalar


def _take_empty_snapshot(function: object) -> Callable[[], bool]:
    return lambda: False


class Trace(SizeLimitedTrace):
    """The record of one run of a function.

    `trained_values` are captured Values that change between the steps of one compiled call, so the trace
    cannot specialize on them. autodiff/scalar.py explains `masks_untaken_branches`. `has_size_limit`
    enables the limits of size_limit.py. `keeps_arrays_symbolic` and `keeps_loops` prevent the unrolling of
    long arrays, and of `tg.scan` and `tg.while_loop`.
    """

    def __init__(
        self,
        trained_values: Iterable[Value] = (),
        masks_untaken_branches: bool = False,
        has_size_limit: bool = True,
        keeps_arrays_symbolic: bool = False,
        keeps_loops: bool = False,
    ) -> None:
        super().__init__(has_size_limit)
        self.masks_untaken_branches = masks_untaken_branches
        self.keeps_arrays_symbolic = keeps_arrays_symbolic
        self.keeps_loops = keeps_loops
        self.min_symbolic_axis_length = LONG

        # The program under construction. Its inputs are `inputs` and then `captured_inputs`.
        self.builder = Builder(self.emit)
        self.inputs: list[Instruction] = []
        self.captured_inputs: dict[Value, Instruction] = {value: Instruction() for value in trained_values}
        self.status: Operand = 0.0

        # What the run has done so far.
        self.attributes_read: dict[tuple[Value, str], None] = {}  # an ordered set
        self.has_unmasked_branches = False
        self.has_user_ops = False
        self.has_assumptions = False
        self.catches_errors = False
        self.uses_float32 = False
        self.has_narrow_elements = False  # whether an element was read from an array that is not float64
        self.needs_validation = False  # whether a program with loops must be compared with an eager run
        self.argument_element_count = 0  # of the symbolic arrays among the arguments
        self.scalar_read_count = 0  # of subscripts of symbolic arrays that gave a scalar or a short array

        # Hooks that the guards' observer replaces. `snapshot_state(function)` returns a predicate that
        # tells whether the state reachable from `function` has changed since.
        self.suspend_monitoring: Callable[[], AbstractContextManager[object]] = nullcontext
        self.is_printing: Callable[[], bool] = lambda: False
        self.snapshot_state: Callable[[object], Callable[[], bool]] = _take_empty_snapshot

        self.pending_error: TraceError | TooLargeError | None = None
        self.final_checks: list[Callable[[], None]] = []
        self.frozen_start_index: int | None = None  # inside `tg.frozen`, earlier instructions are detached
        self._trained_values = set(self.captured_inputs)
        self._local_values: dict[Value, int] = {}  # created from constants in this run, and computed eagerly
        self._traced_leaves: dict[Value, Instruction] = {}
        self._concrete_values: dict[Instruction, float] = {}

    @contextmanager
    def activate(self) -> Iterator[None]:
        """Make this the thread's trace. On exit, run `final_checks` and raise `pending_error`, if any."""
        suppresses_warnings = get_context().suppresses_warnings
        try:
            with Context(self, suppresses_warnings=suppresses_warnings, local_leaves=self._local_values):
                yield
                for check in self.final_checks:
                    check()
        except Exception as error:
            if self.pending_error is None or error is self.pending_error:
                raise
        if self.pending_error is not None:
            raise self.pending_error

    # Operands

    def add_input(self, scalar_type: ScalarType = float) -> Tracer:
        """Append a scalar input to the program, and return its tracer."""
        instruction: Instruction = Instruction()
        self.inputs.append(instruction)
        return Tracer(self, instruction, TracerLevel.PLAIN, scalar_type)

    def make_constant(self, number: float, scalar_type: ScalarType) -> Tracer:
        """Return a tracer for the constant `number`, whose `scalar_type` a plain float would lose."""
        instruction = self.emit(ops.identity, number)
        self._concrete_values[instruction] = number
        return Tracer(self, instruction, TracerLevel.PLAIN, scalar_type, (number, number))

    def resolve_operand(self, scalar: Any) -> tuple[Operand, TracerLevel]:
        """Return the operand and the level of `scalar`, which is a tracer, a Value or a number."""
        if type(scalar) is Tracer:
            if scalar.trace is not self:
                raise_escaped_tracer_error()
            instruction, level = scalar.instruction, scalar.level
        elif not isinstance(scalar, Value):
            return float(scalar), TracerLevel.PLAIN
        elif scalar in self._local_values:
            return self._traced_leaves.get(scalar) or fast_paths.get_number(scalar), TracerLevel.LOCAL
        else:
            instruction = self.captured_inputs.get(scalar) or self._capture_value(scalar)
            level = TracerLevel.CAPTURED
        if self.frozen_start_index is None or level is TracerLevel.PLAIN:
            return instruction, level
        is_captured_input = instruction.op is None and level is TracerLevel.CAPTURED
        if is_captured_input or instruction.index < self.frozen_start_index:
            return self.emit(ops.detach, instruction), TracerLevel.LOCAL
        return instruction, level

    def _capture_value(self, value: Value) -> Instruction:
        """Add an input for `value`, which was created before the trace."""
        trained_values = self._trained_values
        if trained_values and not trained_values.isdisjoint(fast_paths.find_leaves(topological_order(value))):
            raise_trace_error(
                "this uses a Value that was computed earlier from a trained parameter",
                "Compute it in forward().",
            )
        instruction: Instruction = Instruction()
        self.captured_inputs[value] = instruction
        self._concrete_values[instruction] = fast_paths.get_number(value)
        return instruction

    # The operations that Value dispatches to the active trace

    def apply_op(
        self, op: Op, operands: tuple[Scalar, ...], result_type: ScalarType | None = None
    ) -> Value | bool:
        """Record `op` on float64 `operands`, or evaluate it if they are all constants.

        `result_type` defaults to a NumPy type inside a NumPy call, and to a Python type elsewhere.
        """
        ir_operands: list[Operand] = []
        level = TracerLevel.PLAIN
        is_constant = True
        ir_operand: Operand
        for operand in operands:
            # The first two cases are fast paths of resolve_operand.
            if type(operand) is Tracer and operand.trace is self and self.frozen_start_index is None:
                ir_operand, operand_level = operand.instruction, operand.level
                is_constant = False
            elif type(operand) is float:
                ir_operands.append(operand)
                continue
            else:
                ir_operand, operand_level = self.resolve_operand(operand)
                is_constant = is_constant and type(ir_operand) is float
            ir_operands.append(ir_operand)
            if operand_level is not level and operand_level > level:
                level = operand_level

        is_in_numpy_call = self.typed_ops.is_in_numpy_call
        if op in ops.CONDITIONS:
            if is_constant:
                return op.evaluate(*ir_operands) != 0
            result_type = result_type or (np.bool_ if is_in_numpy_call else bool)
            return Tracer(self, self.emit(op, *ir_operands), TracerLevel.PLAIN, result_type)
        if is_constant:
            return self._create_local_value(op, operands)
        if op not in BUILTIN_OPS:
            self.has_user_ops = True
            return trace_user_op(self, op, ir_operands, level, self._trace_partials)
        scalar_type = result_type or (np.float64 if is_in_numpy_call else float)
        result = Tracer(self, self.emit(op, *ir_operands), level, scalar_type)
        # Python's / and ** raise where ours give inf or NaN, and the function may handle the exception.
        may_raise = self.catches_errors and result_type in (float, int) and op in (ops.div, ops.power)
        if may_raise and level is TracerLevel.PLAIN and not self.builder.get_free_axes(result.instruction):
            self.add_guard(abs(result) < math.inf)
        return result

    def _create_local_value(self, op: Op, operands: tuple[Scalar, ...]) -> Value:
        """Apply `op` eagerly to constant `operands`."""
        node_operands = [operand if isinstance(operand, Value) else float(operand) for operand in operands]
        value = record_op(op, tuple(node_operands))
        self._local_values[value] = len(self._local_values)
        return value

    @abstractmethod
    def _trace_partials(self, instruction: Instruction) -> None:
        """Run the partials of the user-defined op of `instruction`, so that the guards see what they read."""

    def read_data(self, value: Value) -> Scalar:
        """Trace `value.data`: a plain, non-differentiable number that each call computes from `value`."""
        operand, level = self.resolve_operand(value)
        if level is TracerLevel.PLAIN:
            raise_trace_error("a plain number has no attribute `.data`", "Remove `.data`, or use tg.detach.")
        if isinstance(operand, float):
            return operand
        return Tracer(self, self.emit(ops.detach, operand), TracerLevel.PLAIN)

    def detach_value(self, value: Value) -> Value:
        """Trace `value.detach()`."""
        operand, level = self.resolve_operand(value)
        if isinstance(operand, float):
            return +Value(operand)
        if get_context().derivative_depth:
            level = min(level, TracerLevel.LOCAL)
        return Tracer(self, self.emit(ops.detach, operand), level)

    def register_traced_leaf(self, leaf: Value, number: Value) -> float:
        """Trace `leaf = Value(number)`: map `leaf` to an instruction, and return NaN as its stored data."""
        operand, level = self.resolve_operand(number)
        if level is not TracerLevel.PLAIN:
            return as_float(number)
        self._traced_leaves[leaf] = self.emit(ops.detach, operand)
        return math.nan

    def record_attribute_read(self, value: Value, name: str) -> None:
        """Record that the attribute `name` of `value` needs a guard, unless `value` is local."""
        if name == "grad" and value in self._trained_values:
            raise_trace_error("`.grad` of a trained parameter changes at every step", "Use tg.grad.")
        if value not in self._local_values:
            self.attributes_read[value, name] = None

    def check_attribute_write(self, value: Value, name: str) -> None:
        """Reject an assignment to the attribute `name`, unless `value` is a local constant."""
        if type(value) is Tracer or value not in self._local_values or value in self._traced_leaves:
            raise_trace_error(
                f"compiled code cannot set `.{name}` of a Value", "Set it outside the function."
            )

    def check_text_use(self) -> None:
        """Require eager execution unless a tracer's text, which is a placeholder, is only displayed."""
        self.needs_validation = True  # displayed text can still be read back, as from an exception
        if get_context().trace is not self or self.is_printing():
            return
        with self.suspend_monitoring():  # the analysis reads source files
            is_displayed = is_only_displayed(sys._getframe(1))
        if not is_displayed:
            self.abort(
                EagerExecutionRequiredError, "this uses a traced value as text", "Use the number itself."
            )

    def create_variable(self, number: Leaf) -> Leaf:
        """Return a tracer with the value of `number` and its own instruction, to differentiate by."""
        operand, level = self.resolve_operand(number)
        return Tracer(self, self.emit(ops.identity, operand), max(level, TracerLevel.LOCAL))

    # Aborting the trace

    def abort(
        self,
        error_type: type[TraceError],
        problem: str,
        fix: str = "Use np.where, which keeps the array's size.",
    ) -> NoReturn:
        """Raise an `error_type`, which `activate` raises again if the traced function catches it."""
        with self.suspend_monitoring():  # building the message reads a source file
            error = error_type(*make_trace_error(find_user_location(), problem, fix).args)
        self.pending_error = self.pending_error or error
        raise self.pending_error

    def request_unrolling(self) -> NoReturn:
        self.abort(UnrollingRequiredError, "this needs the individual elements of a long array")

    def unroll_if_small(self, read_count: int) -> None:
        """Request unrolling for `read_count` scalar reads, unless the arguments are much larger."""
        max_element_count = min(MAX_UNROLLED_ARGUMENT_ELEMENTS, MAX_UNROLLED_ELEMENTS_PER_READ * read_count)
        if self.keeps_arrays_symbolic and self.argument_element_count <= max_element_count:
            self.request_unrolling()

    # Run-time checks

    def add_guard(self, condition: object, status_code: float = EAGER_REQUIRED) -> None:
        """Emit a check that raises the program's status to `status_code` if `condition` is false."""
        if condition is not True:
            self.status = self.emit(guard, self.status, self.resolve_operand(condition)[0], status_code)

    def emit_nan_guard(self, operand: Operand, status_code: float = DERIVATIVE_HAS_NAN) -> None:
        """Emit a check that raises the program's status to `status_code` if `operand` is NaN."""
        self.status = self.emit(guard, self.status, self.emit(ops.equal, operand, operand), status_code)

    def evaluate_tracer(self, tracer: Tracer) -> float | None:
        """Return the current value of `tracer`, or None unless constants and captured Values determine it."""
        if get_context().trace is not self:
            raise_escaped_tracer_error()
        values = self._concrete_values
        if not values:
            return None
        try:
            for instruction in sort_topologically([tracer.instruction], skip=values):
                if not isinstance(instruction.op, Op):
                    return None
                arguments = [
                    operand if isinstance(operand, float) else values[operand]
                    for operand in instruction.operands
                ]
                values[instruction] = instruction.op.evaluate(*arguments)
            return values[tracer.instruction]
        except KeyError:  # it depends on an argument or a trained Value
            return None

    def specialize_on_value(self, tracer: Tracer, problem: str, fix: str) -> float:
        """Return the current value of `tracer` and guard it, or raise a TraceError for `problem`."""
        number = self.evaluate_tracer(tracer)
        if number is None:
            raise_trace_error(problem, fix)
        self.has_assumptions = True
        self.add_guard(tracer == number, ASSUMPTION_FAILED)
        return number
