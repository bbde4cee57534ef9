"""Emit the sequential loop of a `scan` or a `while_loop`. Scalar carries stay in registers."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence

from ..ir.structural_ops import Loop, Store
from ..passes.cost_model import estimate_cost
from ..passes.loop_analysis import (
    find_in_place_updates,
    find_live_results,
    get_carry_input,
    get_initial_carry,
)
from ..passes.lowered_ir import LoweredInstruction, count_uses, find_dependencies, get_loop_body, get_op
from ..passes.slp_vectorizer import plan_packs
from . import interrupts, memory, parallel_for
from .llvm_builder import UNBOUNDED_TRIP_COUNT, FunctionBuilder, LoopState
from .scope import Scope, get_undefined_value
from .slp import PackEmitter
from .workspace import emit_buffer_pointer

_ITERATION_OVERHEAD_COST = 10

# Emits the given instructions in a scope, with their dependencies.
type RegionEmitter = Callable[[Scope, Sequence[LoweredInstruction]], None]


def emit_loop(
    scope: Scope,
    node: LoweredInstruction,
    outputs: Mapping[int, LoweredInstruction],
    emit_region: RegionEmitter,
) -> None:
    """Emit the Loop instruction `node`. `outputs` has the LoopResult of each position that is used."""
    _LoopEmitter(scope, node, outputs, emit_region).emit_loop()


class _LoopEmitter:
    """The state of `emit_loop`. A *position* is an index into the body's results."""

    def __init__(
        self,
        outer_scope: Scope,
        node: LoweredInstruction,
        outputs: Mapping[int, LoweredInstruction],
        emit_region: RegionEmitter,
    ) -> None:
        self._outer_scope = outer_scope
        self._function = outer_scope.function
        self._context = outer_scope.context
        self._operands = node.operands
        self._outputs = outputs
        self._emit_region = emit_region
        self._op = op = get_op(node, Loop)
        self._body = body = get_loop_body(op)
        self._scope = Scope(self._function, body, self._context, 1, self._get_packed_value)

        live_positions = find_live_results(op, outputs)
        self._live_results = [body.results[position] for position in live_positions]
        self._live_nodes = find_dependencies(self._live_results)
        self._use_counts = count_uses(self._live_nodes, self._live_results)

        self._scalar_carries: dict[int, LoweredInstruction] = {}
        self._buffer_carries: dict[int, LoweredInstruction] = {}
        self._stacked_positions: list[int] = []
        # The outputs for each summed result of the body, of which there may be several.
        self._summed_outputs: dict[LoweredInstruction, list[LoweredInstruction]] = defaultdict(list)
        for position in live_positions:
            if position < op.carry_count:
                carry = get_carry_input(body, position)
                carries = self._buffer_carries if carry in body.buffer_sizes else self._scalar_carries
                carries[position] = carry
            elif position in outputs and position < op.carry_count + op.stacked_count:
                self._stacked_positions.append(position)
            elif position in outputs:
                self._summed_outputs[body.results[position]].append(outputs[position])
        self._in_place_updates = find_in_place_updates(
            body, list(self._buffer_carries), self._live_results, self._use_counts
        )

        next_carries = {carry: body.results[position] for position, carry in self._scalar_carries.items()}
        other_results = [
            body.results[position] for position in live_positions if position not in self._scalar_carries
        ]
        condition_nodes = set(find_dependencies(body.results[-1:])) if op.has_condition else set()
        self._plan = plan_packs(body, self._live_nodes, next_carries, other_results, condition_nodes)
        self._unpacked_carries = [carry for carry in next_carries if carry not in self._plan.packs]

    def _get_packed_value(self, node: LoweredInstruction) -> str:
        return self._pack_emitter.emit_scalar(node) if node in self._plan.packs else get_undefined_value(node)

    def emit_loop(self) -> None:
        self._bind_invariants()
        self._emit_buffer_carry_initialization()
        self._emit_sum_initialization()
        self._bind_in_place_updates()
        self._pack_emitter: PackEmitter = PackEmitter(self._scope, self._plan)
        initial_carries = self._emit_initial_carries()
        carry_types = ["double"] * len(self._unpacked_carries)
        carry_types += [self._pack_emitter.vector.value_type] * len(self._plan.carry_packs)
        trip_count = self._op.length or UNBOUNDED_TRIP_COUNT
        with (
            parallel_for.emit_pool_around_loop(self._outer_scope, self._body),
            self._function.emit_loop(
                trip_count, carry_types=carry_types, initial_carries=initial_carries
            ) as loop,
        ):
            self._emit_iteration(loop, carry_types)
        self._emit_outputs(loop.carries)

    # Before the loop

    def _bind_invariants(self) -> None:
        carry_count = self._op.carry_count
        for body_input, operand in zip(self._body.inputs[1 + carry_count :], self._operands[carry_count:]):
            if body_input in self._body.buffer_sizes:
                self._scope.buffer_locations[body_input] = self._outer_scope.get_buffer_location(operand)
            else:
                self._scope.values[body_input] = self._outer_scope.get_value(operand)

    def _emit_buffer_carry_initialization(self) -> None:
        """Copy each initial buffer to the location of its carry, which it shares with its output, if any."""
        locations = self._scope.buffer_locations
        for position, carry in self._buffer_carries.items():
            size = self._body.buffer_sizes[carry]
            if position in self._outputs:
                locations[carry] = self._outer_scope.get_buffer_location(self._outputs[position])
            else:
                locations[carry] = self._context.workspace.allocate_buffer(size)
            destination = self._scope.get_buffer_pointer(carry)
            source = self._outer_scope.get_buffer_pointer(self._operands[position])
            _emit_copy_if_distinct(self._function, destination, source, size)
            next_carry = self._body.results[position]
            if self._use_counts[carry] == 1 and get_initial_carry(next_carry) is carry:
                locations[next_carry] = locations[carry]  # An inner loop carries it on in place.

    def _emit_sum_initialization(self) -> None:
        """Zero each summed output. An accumulating store with no other use adds to it directly."""
        for result, outputs in self._summed_outputs.items():
            pointer = self._outer_scope.get_buffer_pointer(outputs[0])
            memory.emit_zero_fill(self._function, pointer, self._body.buffer_sizes[result])
            if (
                type(result.op) is Store
                and result.op.accumulates
                and self._use_counts[result] == len(outputs)
            ):
                self._scope.buffer_locations[result] = self._outer_scope.buffer_locations[outputs[0]]
                self._context.accumulated_in_place.add(result)

    def _bind_in_place_updates(self) -> None:
        locations = self._scope.buffer_locations
        for position in self._in_place_updates.positions:
            store = self._body.results[position]
            locations[store] = locations[self._buffer_carries[position]]
            self._context.updated_in_place.add(store)

    def _emit_initial_carries(self) -> list[str]:
        """Return the initial value of each unpacked scalar carry, and then of each carry pack."""
        operands = dict(zip(self._body.inputs[1:], self._operands))
        values = [self._outer_scope.get_value(operands[carry]) for carry in self._unpacked_carries]
        for pack in self._plan.carry_packs:
            scalars = [self._outer_scope.get_value(operands[carry]) for carry in pack]
            values.append(self._pack_emitter.emit_gather(scalars))
        return values

    # Inside the loop

    def _emit_iteration(self, loop: LoopState, carry_types: list[str]) -> None:
        function, scope, op = self._function, self._scope, self._op
        iteration = loop.index
        if op.is_reversed:
            assert op.length is not None
            iteration = function.emit_integer_op("sub", op.length - 1, loop.index)
        iteration_input = self._body.inputs[0]
        scope.axis_indices[iteration_input] = iteration
        scope.values[iteration_input] = function.emit_integer_to_double(iteration)
        scope.values.update(zip(self._unpacked_carries, loop.carries))
        self._pack_emitter.bind_carries(loop.carries[len(self._unpacked_carries) :])
        if op.has_condition:
            condition = self._body.results[-1]
            self._emit_region(scope, [condition])
            should_continue = scope.block.get_mask(condition)
            with function.emit_if(should_continue, loop.carries, carry_types) as next_carries:
                next_carries[:] = self._emit_body(iteration)
            loop.carries = next_carries
            loop.exit_condition = function.emit_not(should_continue)
        else:
            loop.carries = self._emit_body(iteration)
        cost = int(estimate_cost(self._body, self._live_nodes)) + _ITERATION_OVERHEAD_COST
        interrupts.emit_fuel_check(function, cost)

    def _emit_body(self, iteration: str) -> list[str]:
        """Emit the live instructions and the output writes. Return the next scalar and packed carries."""
        scope, results, plan = self._scope, self._body.results, self._plan
        self._pack_emitter.emit_schedule()
        self._emit_region(scope, self._in_place_updates.prerequisites)
        self._emit_region(scope, [results[position] for position in self._in_place_updates.positions])
        for position in self._stacked_positions:
            pointer = self._outer_scope.get_buffer_pointer(self._outputs[position])
            _emit_output_write(scope, results[position], pointer, iteration)
        for result, outputs in self._summed_outputs.items():
            _emit_output_write(scope, result, self._outer_scope.get_buffer_pointer(outputs[0]), None)
        self._emit_buffer_carry_updates()
        vectors = [self._pack_emitter.get_vector(plan.get_next_carries(pack)) for pack in plan.carry_packs]
        scalars = [scope.get_value(plan.next_carries[carry]) for carry in self._unpacked_carries]
        return scalars + vectors

    def _emit_buffer_carry_updates(self) -> None:
        """A next carry may be another carry's old buffer, so those are saved before any is overwritten."""
        function, scope, body = self._function, self._scope, self._body
        temporaries = {
            position: emit_buffer_pointer(
                function, self._context.workspace.allocate_buffer(body.buffer_sizes[carry])
            )
            for position, carry in self._buffer_carries.items()
            if body.results[position] in body.inputs
        }
        for position, temporary in temporaries.items():
            next_carry = body.results[position]
            memory.emit_copy(
                function, temporary, scope.get_buffer_pointer(next_carry), body.buffer_sizes[next_carry]
            )
        for position, carry in self._buffer_carries.items():
            destination = scope.get_buffer_pointer(carry)
            source = temporaries.get(position) or scope.get_buffer_pointer(body.results[position])
            _emit_copy_if_distinct(function, destination, source, body.buffer_sizes[carry])

    # After the loop

    def _emit_outputs(self, final_carries: list[str]) -> None:
        """Copy each sum to its duplicate outputs, and define the outputs of the scalar carries."""
        outer_scope = self._outer_scope
        for result, (first_output, *duplicates) in self._summed_outputs.items():
            for duplicate in duplicates:
                destination = outer_scope.get_buffer_pointer(duplicate)
                source = outer_scope.get_buffer_pointer(first_output)
                memory.emit_copy(self._function, destination, source, self._body.buffer_sizes[result])
        values = dict(zip(self._unpacked_carries, final_carries))
        values |= self._pack_emitter.emit_carry_extraction(final_carries[len(self._unpacked_carries) :])
        for position, carry in self._scalar_carries.items():
            if position in self._outputs:
                outer_scope.values[self._outputs[position]] = values[carry]


def _emit_copy_if_distinct(function: FunctionBuilder, destination: str, source: str, size: int) -> None:
    if destination != source:
        memory.emit_copy(function, destination, source, size)


def _emit_output_write(scope: Scope, result: LoweredInstruction, pointer: str, row: str | None) -> None:
    """Write the body's `result` to `row` of the stacked output at `pointer`, or add it if `row` is None."""
    function = scope.function
    size = scope.program.buffer_sizes.get(result)
    if size is None:
        assert row is not None, "only buffers are summed"
        function.emit_store(scope.get_value(result), pointer, row)
    elif row is not None:
        destination = function.emit_strided_address(pointer, row, size)
        memory.emit_copy(function, destination, scope.get_buffer_pointer(result), size)
    elif result not in scope.context.accumulated_in_place:
        with function.emit_loop(size) as loop:
            value = function.emit_load(scope.get_buffer_pointer(result), loop.index)
            function.emit_accumulation(value, pointer, loop.index)
