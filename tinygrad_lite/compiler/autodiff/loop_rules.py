"""The JVP and VJP of a loop, each of which is another loop.

The JVP extends the loop's carries with their tangents. The VJP of a scan runs in the opposite order, and
recomputes each iteration from its stacked carries. A while loop stacks nothing, so its VJP uses the JVP.
"""

from collections import defaultdict
from collections.abc import Container, Mapping, Sequence

from ...core import ops
from ..errors import TraceError, find_user_location, make_trace_error
from ..ir import relaxed_ops
from ..ir.builder import Builder, LoopBodyResults, make_index
from ..ir.program import Instruction, IrOp, Operand, guard, has_op, sort_topologically
from ..ir.rewrite import rewrite_instructions
from ..ir.structural_ops import Loop, LoopResult, get_buffer_size
from .accumulator import Accumulator
from .sweep import Accumulators, Edge, Sweep, apply_per_direction, emit_variable

type TangentKey = tuple[int, int]  # (direction, position among a loop's results)


class ReverseModeUnsupportedError(TraceError):
    """A while loop has no VJP by a buffer. Forward mode still works, one element at a time."""


def apply_loop_result_jvp(
    sweep: Sweep, edge: Edge[LoopResult], operand_tangents: Accumulators, targets: Accumulators
) -> None:
    """Add a result's tangents to `targets`. One extended loop serves all results and all directions."""
    loop = edge.operand
    assert has_op(loop, Loop)
    if loop not in sweep.loop_tangents:
        tangents_by_direction = [
            operand_tangents[direction].by_position if direction in operand_tangents else {}
            for direction in range(sweep.direction_count)
        ]
        sweep.loop_tangents[loop] = _build_loop_jvp(sweep, loop, tangents_by_direction)
    for direction, result_tangents in enumerate(sweep.loop_tangents[loop]):
        tangent = result_tangents.get(edge.instruction.op.position)
        if tangent is not None:
            targets[direction].add(tangent)


@apply_per_direction
def apply_loop_result_vjp(
    sweep: Sweep, edge: Edge[LoopResult], adjoint: Accumulator, target: Accumulator
) -> None:
    """Record a result's adjoint in the loop's accumulator, `target`."""
    op, total = edge.instruction.op, adjoint.emit_total()
    previous_total = target.by_position.get(op.position)
    if previous_total is None:
        target.by_position[op.position] = total
    elif op.size is None:
        target.by_position[op.position] = sweep.builder.emit(relaxed_ops.add, previous_total, total)
    else:
        target.by_position[op.position] = sweep.builder.add_buffers(op.size, [previous_total, total])


@apply_per_direction
def apply_loop_vjp(sweep: Sweep, edge: Edge[Loop], adjoint: Accumulator, target: Accumulator) -> None:
    """Add an operand's adjoint to `target`. One loop computes the adjoints of all operands."""
    if adjoint.loop_operand_adjoints is None:
        loop = edge.instruction
        active_positions = [
            position for position, operand in enumerate(loop.operands) if operand in sweep.active_operands
        ]
        build_vjp = _build_while_vjp if loop.op.length is None else _build_scan_vjp
        adjoint.loop_operand_adjoints = build_vjp(sweep, loop, adjoint.by_position, active_positions)
    for contribution in adjoint.loop_operand_adjoints.get(edge.position, ()):
        target.add(contribution)


def _find_active_carries(op: Loop, active_positions: Container[int]) -> list[int]:
    """Return the positions of the carries that, in any iteration, depend on one of `active_positions`."""
    body_inputs = op.body.inputs[1:]
    active: set[Operand] = {
        body_input for position, body_input in enumerate(body_inputs) if position in active_positions
    }
    while True:
        for instruction in op.body.instructions:
            if not active.isdisjoint(instruction.operands) and not _has_zero_derivative(instruction.op):
                active.add(instruction)
        next_carries = op.body.results[: op.carry_count]
        active_carries = {carry for carry, result in zip(body_inputs, next_carries) if result in active}
        if active_carries <= active:
            return [position for position in range(op.carry_count) if body_inputs[position] in active]
        active |= active_carries


def _has_zero_derivative(op: IrOp) -> bool:
    return op in ops.CONDITIONS or op is guard or op is ops.detach


def _build_loop_jvp(
    sweep: Sweep, loop: Instruction[Loop], operand_tangents: Sequence[Mapping[int, Operand]]
) -> list[dict[int, Operand]]:
    """Emit a copy of `loop` that also computes tangents, and return the tangents of its results.

    Both those and `operand_tangents` are indexed by direction, then by position.
    """
    builder, op = sweep.builder, loop.op
    carry_count = op.carry_count
    initial_carries, invariants = loop.operands[:carry_count], loop.operands[carry_count:]
    summed_start = carry_count + op.stacked_count
    summed_stop = len(op.body.results) - (op.length is None)  # a while loop's last result is its condition
    carried_keys = [
        (direction, position)
        for direction, tangents in enumerate(operand_tangents)
        for position in _find_active_carries(op, tangents)
    ]
    stacked_keys: list[TangentKey] = []
    summed_keys: list[TangentKey] = []

    def build_body(iteration: Instruction, carries: list[Instruction]) -> LoopBodyResults:
        variables = [emit_variable(builder, operand) for operand in (*carries[:carry_count], *invariants)]
        primals = builder.inline_program(op.body, [iteration, *variables])
        carry_tangents: dict[TangentKey, Operand] = dict(zip(carried_keys, carries[carry_count:]))
        seeds = [
            [carry_tangents.get((direction, position)) for position in range(carry_count)]
            + [tangents.get(position) for position in range(carry_count, len(variables))]
            for direction, tangents in enumerate(operand_tangents)
        ]
        body_tangents = _emit_body_tangents(sweep, primals[:summed_stop], variables, seeds)
        stacked_keys.extend(key for key in body_tangents if carry_count <= key[1] < summed_start)
        summed_keys.extend(key for key in body_tangents if key[1] >= summed_start)
        next_carry_tangents = [
            body_tangents[key] if key in body_tangents else builder.make_zero_like(initial_carries[key[1]])
            for key in carried_keys
        ]
        stacked_tangents = [body_tangents[key] for key in stacked_keys]
        summed_tangents = [body_tangents[key] for key in summed_keys]
        return (
            [*primals[:carry_count], *next_carry_tangents],
            [*stacked_tangents, *primals[carry_count:summed_start]],
            [*primals[summed_start:summed_stop], *summed_tangents, *primals[summed_stop:]],
        )

    initial_tangents = [
        operand_tangents[direction].get(position) or builder.make_zero_like(initial_carries[position])
        for direction, position in carried_keys
    ]
    results = builder.build_loop(op.length, [*initial_carries, *initial_tangents], build_body, op.is_reversed)

    primal_results = results[:carry_count]
    tangent_results = dict(zip(carried_keys + stacked_keys, results[carry_count:]))
    if op.length:
        summed_tangents_start = len(results) - len(summed_keys)
        primal_results += results[carry_count + len(tangent_results) :][: op.stacked_count]
        primal_results += results[
            summed_tangents_start - (summed_stop - summed_start) : summed_tangents_start
        ]
        tangent_results.update(zip(summed_keys, results[summed_tangents_start:]))
    builder.extended_loops[loop] = primal_results
    result_tangents: list[dict[int, Operand]] = [{} for _ in operand_tangents]
    for (direction, position), tangent in tangent_results.items():
        result_tangents[direction][position] = tangent
    return result_tangents


def _emit_body_tangents(
    sweep: Sweep,
    results: Sequence[Operand],
    variables: Sequence[Instruction],
    seeds: Sequence[Sequence[Operand | None]],
) -> dict[TangentKey, Operand]:
    """Return the tangents of the `results` that `seeds`, the tangents of `variables` by direction, reach."""
    seeded_positions = [
        position
        for position in range(len(variables))
        if any(direction_seeds[position] is not None for direction_seeds in seeds)
    ]
    body_sweep = sweep.create_nested(is_forward=True)
    body_sweep.propagate(
        results,
        [variables[position] for position in seeded_positions],
        [[direction_seeds[position] for position in seeded_positions] for direction_seeds in seeds],
        boundary=variables,
    )
    return {
        (direction, position): tangent
        for direction in range(len(seeds))
        for position, result in enumerate(results)
        if (tangent := body_sweep.emit_derivative(result, direction)) is not None
    }


def _build_scan_vjp(
    sweep: Sweep, loop: Instruction[Loop], result_adjoints: Mapping[int, Operand], active_positions: list[int]
) -> dict[int, list[Operand]]:
    """Emit the reversed loop of `loop`, and return the terms of each active operand's adjoint, by position.

    Its carries are the adjoints of the active carries, and then those of the active scalar invariants.
    The adjoints of buffer invariants are summed results.
    """
    builder, op = sweep.builder, loop.op
    carry_count = op.carry_count
    operand_sizes = list(map(get_buffer_size, loop.operands))
    carry_positions = _find_active_carries(op, active_positions)
    invariant_positions = [position for position in active_positions if position >= carry_count]
    scalar_positions = [position for position in invariant_positions if operand_sizes[position] is None]
    buffer_positions = [position for position in invariant_positions if operand_sizes[position] is not None]
    # The stacked results end with the carries of every iteration.
    histories = [builder.get_loop_result(loop, op.stacked_count + i) for i in range(carry_count)]
    summed_positions: list[int] = []  # for each summed result, the operand whose adjoint it adds to

    def build_body(iteration: Instruction, adjoints: list[Instruction]) -> LoopBodyResults:
        carries = [
            builder.load_row(history, iteration, size) for history, size in zip(histories, operand_sizes)
        ]
        variables = [emit_variable(builder, operand) for operand in (*carries, *loop.operands[carry_count:])]
        primals = builder.inline_program(op.body, [iteration, *variables])
        seeds: dict[int, Operand] = dict(zip(carry_positions, adjoints))
        for position, adjoint in result_adjoints.items():
            if position >= carry_count + op.stacked_count:
                seeds[position] = adjoint
            elif position >= carry_count:
                seeds[position] = builder.load_row(adjoint, iteration, get_buffer_size(primals[position]))
        body_sweep = sweep.create_nested(is_forward=False)
        body_sweep.propagate(
            [primals[position] for position in seeds],
            [variables[position] for position in (*carry_positions, *invariant_positions)],
            [list(seeds.values())],
            boundary=variables,
        )
        next_adjoints = [body_sweep.emit_derivative_or_zero(variables[i]) for i in carry_positions]
        for position, running_sum in zip(scalar_positions, adjoints[len(carry_positions) :]):
            contribution = body_sweep.emit_derivative_or_zero(variables[position])
            next_adjoints.append(builder.emit(relaxed_ops.add, running_sum, contribution))
        summed_terms = []
        for position in buffer_positions:
            for term in body_sweep.emit_buffer_terms(variables[position]):
                summed_terms.append(term)
                summed_positions.append(position)
        return next_adjoints, [], summed_terms

    initial_adjoints = [
        result_adjoints.get(position) or builder.make_zero_like(loop.operands[position])
        for position in carry_positions
    ]
    initial_adjoints += [0.0] * len(scalar_positions)
    results = builder.build_loop(op.length, initial_adjoints, build_body, not op.is_reversed)

    operand_adjoints: dict[int, list[Operand]] = defaultdict(list)
    for position, result in zip(carry_positions + scalar_positions, results):
        operand_adjoints[position].append(result)
    for position, result in zip(summed_positions, results[len(results) - len(summed_positions) :]):
        operand_adjoints[position].append(result)
    return operand_adjoints


def _build_while_vjp(
    sweep: Sweep, loop: Instruction[Loop], result_adjoints: Mapping[int, Operand], active_positions: list[int]
) -> dict[int, list[Operand]]:
    """Return the terms of each active operand's adjoint, by position, from one JVP direction per operand.

    The iteration count is unknown, so the carries cannot be stacked for a reversed loop.
    """
    if any(get_buffer_size(loop.operands[position]) for position in active_positions):
        error = make_trace_error(
            find_user_location(),
            "a while_loop cannot be differentiated in reverse mode by a long array",
            "Use tg.scan, with a fixed number of steps.",
        )
        raise ReverseModeUnsupportedError(*error.args)
    jacobian_columns = _build_loop_jvp(sweep, loop, [{position: 1.0} for position in active_positions])
    return {
        operand_position: [
            _emit_inner_product(sweep.builder, result_adjoints[position], column[position])
            for position in result_adjoints.keys() & column.keys()
        ]
        for operand_position, column in zip(active_positions, jacobian_columns)
    }


def _emit_inner_product(builder: Builder, left: Operand, right: Operand) -> Operand:
    """Return the inner product of two scalars, or of two buffers of one size."""
    size = get_buffer_size(left)
    if size is None:
        return builder.emit(relaxed_ops.mul, left, right)
    [axis] = builder.allocate_axes([size])
    index = make_index(axis)
    return builder.reduce(
        [axis], builder.emit(ops.mul, builder.load(left, index), builder.load(right, index))
    )


def eliminate_redundant_loops(builder: Builder, results: list[Operand]) -> list[Operand]:
    """Rewrite `results` to read primals from the loops that a JVP extended, so the originals become dead."""
    for original_loop, primal_results in builder.extended_loops.items():
        instructions = sort_topologically(results)
        extended_loop = primal_results[0].operands[0]
        are_both_live = original_loop in instructions and extended_loop in instructions
        if not are_both_live or original_loop in sort_topologically([extended_loop]):
            continue
        substitutions: dict[Instruction, Operand] = {
            instruction: primal_results[instruction.op.position]
            for instruction in instructions
            if isinstance(instruction.op, LoopResult) and instruction.operands[0] is original_loop
        }
        replacements = rewrite_instructions(instructions, _copy_if_changed, substitutions)
        results = [replacements.get(result, result) for result in results]
    return results


def _copy_if_changed(instruction: Instruction[IrOp], operands: tuple[Operand, ...]) -> Operand:
    return instruction if operands == instruction.operands else Instruction(instruction.op, operands)
