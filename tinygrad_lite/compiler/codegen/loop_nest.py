"""Walk a lowered program and emit it as loop nests. Independent sinks over the same axis share a loop."""

import math
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import partial, reduce
from itertools import groupby

from ..ir.program import IrOp
from ..ir.structural_ops import Axis, ConstantBuffer, Loop, LoopResult, MatMul, Reduce, Store
from ..passes.cost_model import estimate_cost
from ..passes.lowered_ir import LoweredInstruction, find_dependencies, get_op
from . import control_flow, interrupts, matmul, parallel_for
from .axis_loop import INTERLEAVED_LANE_COUNT, AxisLoop, build_axis_loop, choose_lane_count, should_interleave
from .llvm_builder import Integer, format_lane_indices
from .outlining import emit_outlined_if_long
from .scheduling import Sink, group_math_calls, hoist_trig_calls, interleave_stores, schedule_stages
from .scope import Scope
from .vector_builder import VectorBuilder

# The LoopResult instructions of one Loop instruction, by position.
type _LoopOutputs = dict[int, LoweredInstruction]
type _CompoundRule = Callable[[Scope, LoweredInstruction, _LoopOutputs], None]

# The ops that have control flow of their own, and so end a run of straight-line code.
_COMPOUND_RULES: dict[type[IrOp | None], _CompoundRule] = {
    MatMul: lambda scope, node, outputs: matmul.emit_matmul(scope, node),
    Loop: lambda scope, node, outputs: control_flow.emit_loop(scope, node, outputs, emit_region),
    LoopResult: lambda scope, node, outputs: None,  # The loop defines its results.
}


def emit_region(scope: Scope, roots: Sequence[LoweredInstruction], open_sinks: Sequence[Sink] = ()) -> None:
    """Emit `roots` with their dependencies in `scope`, and the remaining loops and writes of `open_sinks`."""
    scope.emitted_nodes = set(scope.emitted_nodes)  # a copy, because the enclosing scope cannot use them
    sink_operands = [operand for sink in open_sinks for operand in sink.node.operands]
    nodes = find_dependencies([*roots, *sink_operands], scope.emitted_nodes)
    loop_outputs: dict[LoweredInstruction, _LoopOutputs] = defaultdict(dict)
    for node in nodes:
        if type(node.op) is LoopResult:
            loop_outputs[node.operands[0]][node.op.position] = node
    for stage in schedule_stages(scope.program, nodes, open_sinks, frozenset(scope.axis_indices)):
        _emit_straight_line(
            scope, stage.nodes, [sink.node for sink in stage.sinks if not sink.axes], loop_outputs
        )
        sinks_by_axis: dict[LoweredInstruction, list[Sink]] = defaultdict(list)
        for sink in stage.sinks:
            if sink.axes:
                sinks_by_axis[sink.axes[0]].append(sink)
        for axis, sinks in sinks_by_axis.items():
            _emit_axis_loop(scope, build_axis_loop(scope, axis, sinks))


def _emit_straight_line(
    scope: Scope,
    nodes: list[LoweredInstruction],
    open_stores: list[LoweredInstruction],
    loop_outputs: Mapping[LoweredInstruction, _LoopOutputs],
) -> None:
    """Emit `nodes`, which bind no axis, and the writes of `open_stores`, whose loops are all open."""
    updated_in_place = scope.context.updated_in_place
    scope.emitted_nodes.update(nodes)
    scalar_stores = [node for node in nodes if type(node.op) is Store]
    for store in scalar_stores:
        scope.emit_store_initialization(store)
    schedule = group_math_calls(nodes) if scope.block.packs_calls else hoist_trig_calls(nodes)
    schedule = interleave_stores(schedule, scalar_stores + open_stores, updated_in_place)
    schedule = [node for node in schedule if type(node.op) not in (Store, ConstantBuffer)]
    can_outline = not scope.is_in_shard and updated_in_place.isdisjoint(open_stores)
    for is_compound, group in groupby(schedule, lambda node: type(node.op) in _COMPOUND_RULES):
        if is_compound:
            for node in group:
                _COMPOUND_RULES[type(node.op)](scope, node, loop_outputs.get(node, {}))
            continue
        # Inputs and constants need no code.
        instructions = [node for node in group if node.operands or type(node.op) is Axis]
        if can_outline:
            emit_outlined_if_long(scope, instructions)
        else:
            scope.emit_instructions(instructions)


def _emit_axis_loop(scope: Scope, loop: AxisLoop) -> None:
    """Emit `loop`: on several threads, interleaved, or as one plain loop."""
    for node, remaining_axes in loop.sinks:
        if type(node.op) is Store and len(remaining_axes) == node.op.axis_count:
            scope.emit_store_initialization(node)
    lane_count = choose_lane_count(scope, loop)
    shard_count = parallel_for.plan_loop_shards(scope, loop, lane_count) if scope.is_outermost else 1
    if shard_count > 1:
        emit_shard_range = partial(_emit_range, loop, lane_count)
        results = parallel_for.emit_parallel_loop(scope, loop, lane_count, shard_count, emit_shard_range)
    elif lane_count > scope.lane_count and should_interleave(scope, loop):
        results = _emit_interleaved_loop(scope, loop, lane_count)
    else:
        results = _emit_range(loop, lane_count, scope, 0, loop.length)
    scope.values.update(zip(loop.reductions, results))
    scope.emitted_nodes.update(sink.node for sink in loop.sinks)


def _emit_interleaved_loop(scope: Scope, loop: AxisLoop, remainder_lane_count: int) -> list[str]:
    """Emit a main loop of INTERLEAVED_LANE_COUNT lanes and a remainder loop. Return the reductions."""
    main_length = loop.length // INTERLEAVED_LANE_COUNT * INTERLEAVED_LANE_COUNT
    results = _emit_range(loop, INTERLEAVED_LANE_COUNT, scope, 0, main_length)
    if main_length == loop.length:
        return results
    remainder_results = _emit_range(loop, remainder_lane_count, scope, main_length, loop.length)
    scalar = VectorBuilder(scope.function, 1)
    return [
        scope.emit_reduction_step(scalar, reduction, result, remainder_result)
        for reduction, result, remainder_result in zip(loop.reductions, results, remainder_results)
    ]


def _emit_range(loop: AxisLoop, lane_count: int, scope: Scope, start: Integer, stop: Integer) -> list[str]:
    """Emit the iterations of `loop` from `start` to `stop`, and return the value of each of its reductions.

    If `lane_count` exceeds that of `scope`, the lanes run along the loop's axis. The last vector then ends
    at the last index, and so may overlap the previous one.
    """
    function, axis, reductions = scope.function, loop.axis, loop.reductions
    stores = [Sink(node, axes[1:]) for node, axes in loop.sinks if type(node.op) is Store]
    is_vectorized = lane_count != scope.lane_count
    vector = VectorBuilder(function, lane_count)
    identities = [vector.format_operand(0.0 if _is_sum(reduction) else -math.inf) for reduction in reductions]
    # The bounds of a shard are not constants. Only the last shard can have an overlap.
    static_start, static_stop = (
        (start, stop) if isinstance(start, int) and isinstance(stop, int) else (0, loop.length)
    )
    with interrupts.emit_polling_loop(
        function,
        stop,
        lane_count if is_vectorized else 1,
        start,
        vector.value_type,
        identities,
        index_count=static_stop - static_start,
        cost_per_index=estimate_cost(scope.program, loop.body, fixed_axes={axis, *scope.axis_indices}),
    ) as state:
        body_scope = scope.create_child(function, lane_count)
        body_scope.axis_indices[axis] = state.index
        if is_vectorized:
            body_scope.vector_axis = axis
            if static_stop % lane_count:
                _emit_overlap_mask(body_scope, loop)
        emit_region(body_scope, [reduction.operands[1] for reduction in reductions], stores)
        for position, reduction in enumerate(reductions):
            value = body_scope.get_value(reduction.operands[1])
            if is_vectorized and body_scope.active_mask and _is_sum(reduction):
                value = vector.emit_select(body_scope.active_mask, value, 0.0)
            state.carries[position] = scope.emit_reduction_step(
                vector, reduction, state.carries[position], value
            )
    return _emit_lane_reductions(scope, vector, reductions, state.carries) if is_vectorized else state.carries


def _emit_overlap_mask(body_scope: Scope, loop: AxisLoop) -> None:
    """Clamp the index of `loop` so that its vector stays in range, and mask the lanes that it repeats."""
    function, vector = body_scope.function, body_scope.vector
    index = body_scope.axis_indices[loop.axis]
    clamped_index = function.emit_integer_min(index, loop.length - vector.lane_count)
    overlap = function.emit_integer_to_double(function.emit_integer_op("sub", index, clamped_index))
    body_scope.axis_indices[loop.axis] = clamped_index
    body_scope.active_mask = vector.emit_compare(
        "oge", format_lane_indices(vector.lane_count), vector.emit_broadcast(overlap)
    )


def _emit_lane_reductions(
    scope: Scope, vector: VectorBuilder, reductions: list[LoweredInstruction], accumulators: list[str]
) -> list[str]:
    """Reduce the lanes of each of `accumulators` to a scalar, as its entry in `reductions` does."""
    sum_accumulators = [
        accumulator for reduction, accumulator in zip(reductions, accumulators) if _is_sum(reduction)
    ]
    sums = iter(vector.emit_horizontal_sums(sum_accumulators))
    scalar = VectorBuilder(scope.function, 1)
    results = []
    for reduction, accumulator in zip(reductions, accumulators):
        if _is_sum(reduction):
            results.append(next(sums))
        else:
            lane_values = [vector.emit_extract(accumulator, lane) for lane in range(vector.lane_count)]
            results.append(reduce(partial(scope.emit_reduction_step, scalar, reduction), lane_values))
    return results


def _is_sum(reduction: LoweredInstruction) -> bool:
    return get_op(reduction, Reduce).is_sum
