"""Trace `tg.scan` and `tg.while_loop` into a Loop instruction, whose body is the step function traced once.

Each leaf of the loop's state is a *carry*. In the IR, a carry with a long axis is one buffer, and any other
is one operand per element. The program's status is carried first.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np

from ...core import ops
from ...core.context import get_context
from ...transforms import control_flow
from ..ir.builder import Index, make_index
from ..ir.program import DERIVATIVE_HAS_NAN, Instruction, Operand
from .array_tracer import raise_loop_side_effect_error, wrap_lazy_array
from .dtypes import (
    BOOL_TYPES,
    FLOAT64_TYPES,
    PYTHON_TYPES,
    ScalarType,
    get_scalar_type,
    is_integer_type,
    promote_types,
    to_numpy_type,
)
from .lazy_array import (
    BOOL_DTYPE,
    BufferView,
    Indices,
    LazyArray,
    apply_scalar_op,
    compute_c_strides,
    compute_flat_index,
    has_long_axis,
    make_buffer_array,
    make_prototype,
    pack_operands,
    to_lazy_array,
)
from .movement_ops import AxisMapping, make_view
from .trace import Trace
from .tracer import TracerLevel

MAX_RETRACE_COUNT = 8  # of a step function, while the types of its carries change


def trace_loop(
    trace: Trace,
    step: Callable[..., object],
    state: object,
    xs: object,
    length: int | None,
    condition: Callable[..., object] | None = None,
    retrace_count: int = 0,
) -> tuple[object, object]:
    """Emit a loop that starts from `state`, and return its final state and its stacked outputs.

    A scan calls `step(state, x)` for `length` rows of `xs`. A while loop has `condition` and no `length`,
    and its `step(state)` returns only the next state. If `step` promotes the type of a carry, the loop is
    traced again from a promoted `state`, which `retrace_count` counts.
    """
    outer_status = trace.status
    body = _LoopBody(trace, step, state, xs, condition)
    initial_operands = [outer_status, *_flatten_arrays(body.carries)]
    results = iter(
        trace.builder.build_loop(length, initial_operands, body.emit, is_stateless=not body.carries)
    )
    trace.status = next(results)

    leaves = control_flow.get_loop_leaves(state)
    unified_types = [
        _unify_carry_type(trace, leaf, input_type, output_type)
        for leaf, input_type, output_type in zip(leaves, body.carry_types, body.next_carry_types)
    ]
    if unified_types != body.carry_types:
        if retrace_count < MAX_RETRACE_COUNT:
            trace.status = outer_status
            promoted = control_flow.replace_leaves(state, map(trace.typed_ops.promote, leaves, unified_types))
            return trace_loop(trace, step, promoted, xs, length, condition, retrace_count + 1)
        trace.add_guard(False)

    level = max([carry.level for carry in (*body.carries, *body.next_carries)], default=TracerLevel.PLAIN)
    final_types = [
        output_type if {input_type, output_type} <= FLOAT64_TYPES else input_type
        for input_type, output_type in zip(body.carry_types, body.next_carry_types)
    ]
    final_state = body.build_state(results, level, final_types)
    if condition is not None:
        condition(final_state)  # emits its guards, because the test that ends the loop carries no status
    stacked_leaves = [_build_stacked_output(leaf, results, length or 0) for leaf in body.output_leaves]
    return final_state, control_flow.replace_leaves(body.output, iter(stacked_leaves))


class _LoopBody:
    """Emits one iteration of `trace_loop`, and records what the step function returned."""

    def __init__(
        self,
        trace: Trace,
        step: Callable[..., object],
        state: object,
        xs: object,
        condition: Callable[..., object] | None,
    ) -> None:
        self._trace = trace
        self._step = step
        self._state = state
        self._xs = xs
        self._condition = condition
        leaves = control_flow.get_loop_leaves(state)
        self.carries = [to_lazy_array(trace, leaf) for leaf in leaves]
        self.carry_types = list(map(get_scalar_type, leaves))
        self._scan_inputs = [
            to_lazy_array(trace, array).materialized for array in control_flow.get_scan_inputs(xs)
        ]
        min_level = TracerLevel.LOCAL if get_context().derivative_depth else TracerLevel.PLAIN
        self._carry_level = max([min_level, *[carry.level for carry in self.carries]])

        # Set by `emit`.
        self.next_carries: list[LazyArray] = []
        self.next_carry_types: list[ScalarType] = []
        self.output: object = None
        self.output_leaves: list[LazyArray] = []

    def build_state(
        self, operands: Iterator[Operand], level: TracerLevel, scalar_types: Sequence[ScalarType]
    ) -> object:
        """Return a state whose leaves have `level` and `scalar_types`, consuming their `operands`."""
        leaves = [
            _build_carry(carry, operands, level, scalar_type)
            for carry, scalar_type in zip(self.carries, scalar_types)
        ]
        return control_flow.replace_leaves(self._state, iter(leaves))

    def emit(
        self, iteration: Instruction, inputs: list[Instruction]
    ) -> tuple[list[Operand], list[Operand], list[Operand]]:
        """Return the next carries, the outputs to stack and any condition, for `Builder.build_loop`."""
        trace = self._trace
        trace.status, *carry_inputs = inputs

        def build_input_state() -> object:
            return self.build_state(iter(carry_inputs), self._carry_level, self.carry_types)

        conditions = []
        if self._condition is not None:
            predicate = _call_without_side_effects(trace, self._condition, lambda: [build_input_state()])
            conditions.append(_emit_loop_condition(to_lazy_array(trace, predicate)))
            next_state = _call_without_side_effects(trace, self._step, lambda: [build_input_state()])
        else:
            rows = [_select_row(array, make_index(iteration)) for array in self._scan_inputs]

            def build_step_arguments() -> list[object]:
                return [build_input_state(), control_flow.replace_scan_inputs(self._xs, map(_wrap_row, rows))]

            step_result = _call_without_side_effects(trace, self._step, build_step_arguments)
            next_state, self.output = control_flow.unpack_step_result(step_result)

        next_leaves = control_flow.get_matching_leaves(self._state, next_state)
        self.next_carry_types = list(map(get_scalar_type, next_leaves))
        self.next_carries = [to_lazy_array(trace, leaf) for leaf in next_leaves]
        self.output_leaves = [
            to_lazy_array(trace, leaf) for leaf in control_flow.get_loop_leaves(self.output)
        ]
        for carry, next_carry in zip(self.carries, self.next_carries):
            control_flow.check_carry_shape(carry.shape, next_carry.shape)
        next_operands = _flatten_arrays(self.next_carries)
        output_operands = _flatten_arrays(self.output_leaves)
        return [trace.status, *next_operands], output_operands, conditions


def _call_without_side_effects(
    trace: Trace, function: Callable[..., object], build_arguments: Callable[[], Iterable[object]]
) -> object:
    """Return `function(*build_arguments())`, or raise TraceError if every call changes reachable state."""
    for _ in range(2):  # the first call may only have filled a cache
        has_changed = trace.snapshot_state(function)
        result = function(*build_arguments())
        if not has_changed():
            return result
    raise_loop_side_effect_error()


def _emit_loop_condition(predicate: LazyArray) -> Operand:
    """Return the condition that `predicate` is true and that no failed guard has invalidated the state."""
    if predicate.shape:
        raise ValueError(f"condition must return a scalar, got an array of shape {predicate.shape}")
    trace = predicate.trace
    is_true = predicate(())
    is_state_valid = apply_scalar_op(trace, ops.less_equal, [trace.status, DERIVATIVE_HAS_NAN])
    return apply_scalar_op(trace, ops.logical_and, [is_true, is_state_valid])


def _select_row(array: LazyArray, row_index: Index) -> LazyArray:
    row_shape = array.shape[1:]
    mappings = [
        AxisMapping(row_index),
        *[AxisMapping(0, axis) for axis in range(len(row_shape))],
    ]
    return make_view(array, row_shape, mappings)


def _wrap_row(row: LazyArray) -> object:
    """Return `row` as the step function receives it. An eager scan passes a scalar as a Python number."""
    traced_row = wrap_lazy_array(row)
    return traced_row if row.shape else row.trace.typed_ops.convert_to_python(traced_row)


def _flatten_arrays(arrays: Iterable[LazyArray]) -> list[Operand]:
    """Return one buffer for each of `arrays` that has a long axis, and the elements of the others."""
    operands: list[Operand] = []
    for array in arrays:
        if has_long_axis(array.shape):
            operands.append(array.contiguous.buffer)
        else:
            operands += map(array, np.ndindex(array.shape))
    return operands


def _build_carry(
    template: LazyArray, operands: Iterator[Operand], level: TracerLevel, scalar_type: ScalarType
) -> object:
    """Invert `_flatten_arrays` for a leaf with the shape of `template`, consuming its `operands`."""
    trace, shape = template.trace, template.shape
    prototype = make_prototype(trace, level, np.dtype(scalar_type))
    if has_long_axis(shape):
        view = BufferView(next(operands), 0, compute_c_strides(shape))
        return wrap_lazy_array(make_buffer_array(prototype, shape, view))
    elements = [next(operands) for _ in range(math.prod(shape))]
    if prototype.dtype == BOOL_DTYPE:
        elements = [apply_scalar_op(trace, ops.not_equal, [element, 0.0]) for element in elements]
    leaf = wrap_lazy_array(pack_operands(prototype, shape, elements))
    return trace.typed_ops.convert_to_python(leaf) if scalar_type in PYTHON_TYPES else leaf


def _build_stacked_output(template: LazyArray, buffers: Iterator[Operand], length: int) -> object:
    """Return `length` outputs like `template` stacked along a new first axis, consuming their `buffers`."""
    shape = (length, *template.shape)
    if has_long_axis(template.shape):
        view = BufferView(next(buffers), 0, compute_c_strides(shape))
        return wrap_lazy_array(make_buffer_array(template, shape, view))
    columns = [
        make_buffer_array(template, (length,), BufferView(next(buffers), 0, (1,)))
        for _ in range(math.prod(template.shape))
    ]
    if not template.shape:
        return wrap_lazy_array(columns[0])
    strides = compute_c_strides(template.shape)

    def load_element(index: Indices) -> Operand:
        return columns[compute_flat_index(index[1:], strides)](index[:1])

    prototype = make_prototype(template.trace, template.level)
    return wrap_lazy_array(LazyArray(template.trace, shape, load_element, [prototype], template.dtype))


def _unify_carry_type(
    trace: Trace, leaf: object, input_type: ScalarType, output_type: ScalarType
) -> ScalarType:
    """Return one type for a `leaf` that enters a step with `input_type` and leaves it with `output_type`."""
    if output_type is input_type or output_type in BOOL_TYPES:
        return input_type
    if {input_type, output_type} <= FLOAT64_TYPES:  # these differ only in promotion with a float32
        return np.float64 if trace.uses_float32 else input_type
    is_bool_or_64_bit = input_type in BOOL_TYPES or np.dtype(input_type).itemsize == 8
    if is_bool_or_64_bit and to_numpy_type(promote_types([input_type, output_type])) is to_numpy_type(
        output_type
    ):
        return output_type
    if is_integer_type(output_type) and type(leaf) is float and leaf.is_integer():
        return output_type
    trace.add_guard(False)  # the first step and the later ones compute in incompatible types
    return input_type
