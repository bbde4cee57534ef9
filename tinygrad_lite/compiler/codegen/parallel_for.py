"""Split a long loop into shards for the thread pool. The shards' partial results are combined in order."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import groupby

from ..ir.structural_ops import Constant, MatMul, Reduce, Store
from ..passes.cost_model import estimate_cost
from ..passes.lowered_ir import LoweredInstruction, LoweredProgram, get_axis_length, get_bound_axes, get_op
from . import memory, thread_pool
from .axis_loop import AxisLoop
from .context import CodegenContext
from .llvm_builder import FunctionBuilder
from .scope import Scope
from .vector_builder import VectorBuilder
from .workspace import emit_buffer_pointer, round_up_to_cache_line

MIN_COST_PER_THREAD = 1_500_000  # in simple operations. With less, starting a thread took all that it saved.
MIN_COST_PER_SHARD = 50_000  # when the pool is already running
MAX_SHARDS = 256
SHARDS_PER_THREAD = 8
_MIN_COST_PER_PRIVATE_ELEMENT = 50  # of a shard, for each buffer element that it zeroes and adds
_MAX_THREADS_AROUND_LOOP = 4

# Emits the iterations from `start` to `stop` in the given scope, and returns the value of each reduction.
type RangeEmitter = Callable[[Scope, str, str], list[str]]


def plan_shards(scope: Scope, cost: float, max_shards: int) -> int:
    """Return the shard count for work of `cost`. Before long serial work, stop a persistent pool."""
    context = scope.context
    shard_count = max(1, min(_compute_shard_count(context, cost), max_shards))
    if (
        shard_count == 1
        and cost > MIN_COST_PER_THREAD
        and context.persistent_thread_count
        and context.is_pool_running
    ):
        thread_pool.emit_stop(scope.function)  # Otherwise the workers would spin throughout the work.
        context.is_pool_running = False
    return shard_count


def _compute_shard_count(context: CodegenContext, cost: float) -> int:
    thread_count = int(cost // MIN_COST_PER_THREAD)
    if thread_count < 2:
        return min(SHARDS_PER_THREAD, int(cost // MIN_COST_PER_SHARD)) if context.is_pool_running else 1
    return min(MAX_SHARDS, SHARDS_PER_THREAD * thread_count) if context.allows_threads else 1


def plan_loop_shards(scope: Scope, loop: AxisLoop, lane_count: int) -> int:
    """Call `plan_shards` for `loop`, whose body has `lane_count` lanes."""
    cost = estimate_cost(scope.program, loop.body)
    private_size = sum(scope.program.buffer_sizes[store] for store in _find_conflicting_stores(loop))
    min_shard_length = lane_count if lane_count > scope.context.lane_count else 2 * lane_count
    max_shards = min(
        loop.length // min_shard_length, int(cost / (_MIN_COST_PER_PRIVATE_ELEMENT * private_size + 1))
    )
    return plan_shards(scope, cost, max_shards)


def _find_conflicting_stores(loop: AxisLoop) -> list[LoweredInstruction]:
    """Return the stores in which two iterations of `loop` may add to the same element."""
    return [
        node
        for node, _ in loop.sinks
        if type(node.op) is Store and node.op.accumulates and not _has_disjoint_writes(node, loop.axis)
    ]


def _has_disjoint_writes(store: LoweredInstruction, axis: LoweredInstruction) -> bool:
    """Whether each index of `axis` writes a range of the buffer of `store` that no other index does."""
    axis_steps: set[int] = set()
    min_offsets: list[int] = []
    max_offsets: list[int] = []
    for _, stride, indices in get_op(store, Store).iterate_parts(store.operands):
        steps = dict(zip(indices, stride.steps))
        if len(steps) < len(indices) or not steps.keys() <= set(get_bound_axes(store)):
            return False
        axis_steps.add(steps.pop(axis, 0))
        extents = [step * (get_axis_length(index) - 1) for index, step in steps.items()]
        min_offsets.append(stride.start + sum(min(extent, 0) for extent in extents))
        max_offsets.append(stride.start + sum(max(extent, 0) for extent in extents))
    return len(axis_steps) == 1 and max(max_offsets) - min(min_offsets) < abs(axis_steps.pop())


def emit_parallel_loop(
    scope: Scope, loop: AxisLoop, lane_count: int, shard_count: int, emit_range: RangeEmitter
) -> list[str]:
    """Run `loop` in about `shard_count` shards, and return the value of each of its reductions.

    Each shard has private copies of the buffers that several shards add to.
    """
    function, workspace, sizes = scope.function, scope.context.workspace, scope.program.buffer_sizes
    reductions = loop.reductions
    # The last shard takes the remainder, so that no vector extends into another shard.
    shard_length = loop.length // shard_count // lane_count * lane_count
    shard_count = loop.length // shard_length
    captured_slots = {node: workspace.allocate_slots(1) for node in _find_captured_scalars(scope, loop)}
    partials_slot = workspace.allocate_buffer(shard_count * max(len(reductions), 1)).slot
    private_copies = {
        store: workspace.allocate_buffer(shard_count * round_up_to_cache_line(sizes[store]))
        for store in _find_conflicting_stores(loop)
    }
    for node, slot in captured_slots.items():
        function.emit_store(scope.get_value(node), "%memory", slot)

    def emit_private_pointer(builder: FunctionBuilder, store: LoweredInstruction, shard_index: str) -> str:
        pointer = emit_buffer_pointer(builder, private_copies[store])
        return builder.emit_strided_address(pointer, shard_index, round_up_to_cache_line(sizes[store]))

    def emit_shard(job: FunctionBuilder, shard_index: str) -> None:
        captured_values = {node: job.emit_load("%memory", slot) for node, slot in captured_slots.items()}
        start = job.emit_integer_op("mul", shard_index, shard_length)
        is_last = job.emit_integer_op("icmp eq", shard_index, shard_count - 1)
        regular_stop = job.emit_integer_op("add", start, shard_length)
        stop = job.emit_instruction(f"select i1 {is_last}, i64 {loop.length}, i64 {regular_stop}")
        shard_scope = scope.create_child(job, 1, captured_values.__getitem__)
        shard_scope.is_in_shard = True
        shard_scope.private_buffers = {
            store: emit_private_pointer(job, store, shard_index) for store in private_copies
        }
        for store, pointer in shard_scope.private_buffers.items():
            memory.emit_zero_fill(job, pointer, sizes[store], get_op(store, Store).starts_at_negative_zero)
        for position, partial_result in enumerate(emit_range(shard_scope, start, stop)):
            shard_base = job.emit_strided_address("%memory", shard_index, len(reductions))
            job.emit_store(partial_result, shard_base, partials_slot + position)

    emit_parallel_job(scope, emit_shard, shard_count, estimate_cost(scope.program, loop.body))
    for store in private_copies:
        with function.emit_loop(shard_count) as shard_loop, function.emit_loop(sizes[store]) as element_loop:
            value = function.emit_load(
                emit_private_pointer(function, store, shard_loop.index), element_loop.index
            )
            function.emit_accumulation(value, scope.get_buffer_pointer(store), element_loop.index)
    return _emit_final_reductions(scope, reductions, partials_slot, shard_count)


def _find_captured_scalars(scope: Scope, loop: AxisLoop) -> list[LoweredInstruction]:
    """Return the scalars that the body of `loop` reads from `scope`, in program order."""
    captured_nodes = {
        operand
        for node in loop.body
        for operand in node.operands
        if operand in scope.emitted_nodes
        and operand not in scope.program.buffer_sizes
        and type(operand.op) is not Constant
    }
    return sorted(captured_nodes, key=lambda node: node.index)


def _emit_final_reductions(
    scope: Scope, reductions: list[LoweredInstruction], partials_slot: int, shard_count: int
) -> list[str]:
    """Reduce the table at `partials_slot`, which has a row of partial results for each shard, into row 0."""
    function = scope.function
    scalar = VectorBuilder(function, 1)
    start = 0
    for _, group in groupby(reductions, lambda reduction: get_op(reduction, Reduce).is_sum):
        similar_reductions = list(group)
        stop = start + len(similar_reductions)
        with (
            function.emit_loop(shard_count, start=1) as shard_loop,
            function.emit_loop(stop, start=start) as column_loop,
        ):
            address = function.emit_address(
                function.emit_address("%memory", partials_slot), column_loop.index
            )
            row_offset = function.emit_integer_op("mul", shard_loop.index, len(reductions))
            partial_result = function.emit_load(address, row_offset)
            accumulator = function.emit_load(address)
            function.emit_store(
                scope.emit_reduction_step(scalar, similar_reductions[0], accumulator, partial_result), address
            )
        start = stop
    return [function.emit_load("%memory", partials_slot + position) for position in range(len(reductions))]


def emit_parallel_job(
    scope: Scope, emit_shard: thread_pool.ShardEmitter, shard_count: int, cost: float
) -> None:
    """Run `shard_count` shards of total `cost` on the pool, starting it if it is not running."""
    function, context = scope.function, scope.context
    context.has_threads = True
    if context.persistent_thread_count and not context.is_pool_running:
        thread_pool.emit_start(function, context.persistent_thread_count)
        context.is_pool_running = True
    if context.is_pool_running:
        thread_pool.emit_dispatch(function, emit_shard, shard_count)
    else:
        with thread_pool.emit_running_pool(function, int(cost // MIN_COST_PER_THREAD)):
            thread_pool.emit_dispatch(function, emit_shard, shard_count)


def _compute_max_matmul_cost(program: LoweredProgram) -> int:
    costs = [
        node.op.size * node.op.depth for node in program.structural_instructions if type(node.op) is MatMul
    ]
    return max([*costs, *map(_compute_max_matmul_cost, program.loop_bodies)], default=0)


@contextmanager
def emit_pool_around_loop(scope: Scope, body: LoweredProgram) -> Iterator[None]:
    """Enclose a sequential loop. If its `body` multiplies large matrices, one pool serves all iterations."""
    context = scope.context
    thread_count = _compute_max_matmul_cost(body) // (4 * MIN_COST_PER_SHARD)
    if thread_count < 2 or context.is_pool_running or not context.allows_threads:
        yield
        return
    context.has_threads = True
    context.is_pool_running = True
    with thread_pool.emit_running_pool(scope.function, min(thread_count, _MAX_THREADS_AROUND_LOOP)):
        yield
    context.is_pool_running = False
