"""Outer-loop vectorisation: run a stateless scan, such as `.map`, on a batch of rows at a time.

This applies if each row runs an inner loop with scalar carries. Such a loop is latency-bound, since every
iteration depends on the previous one. With a row in each vector lane, the rows share that latency.
"""

from collections.abc import Callable, Mapping, Sequence

from ...core import ops
from ..ir.builder import (
    MAX_BUFFER_ELEMENTS,
    Builder,
    Index,
    LoopBodyResults,
    combine_indices,
    join_index,
    make_index,
)
from ..ir.program import Instruction, IrOp, Operand, Program, has_op
from ..ir.rewrite import rewrite_instructions, rewrite_program
from ..ir.structural_ops import (
    BATCH_AXIS_LEVEL,
    Axis,
    BufferAlias,
    Load,
    Loop,
    LoopResult,
    MatMul,
    Store,
    compute_balanced_chunk_size,
    get_buffer_size,
    walk_instructions,
)

type Operands = tuple[Operand, ...]

MIN_ROW_COUNT = 4
MAX_BATCH_SIZE = 32
MAX_BATCH_ELEMENTS = 1 << 23  # in all the buffers of one batch


def batch_inner_loops(program: Program, lane_count: int) -> Program:
    """Batch the eligible scans of `program`, with a multiple of `lane_count` rows in a batch."""
    batch_sizes: dict[Instruction, int] = {
        instruction: batch_size
        for instruction in program.instructions
        if isinstance(instruction.op, Loop) and (batch_size := _choose_batch_size(instruction.op, lane_count))
    }
    if not batch_sizes:
        return program
    builder = Builder()
    scan_results: dict[Operand, list[Operand]] = {}

    def rewrite_instruction(instruction: Instruction[IrOp], operands: Operands) -> Operand:
        op = instruction.op
        if isinstance(op, Loop) and instruction in batch_sizes:
            scan_results[instruction] = _ScanBatcher(builder, batch_sizes[instruction]).batch_scan(
                op, operands
            )
            return instruction  # only its LoopResults use it, and they are replaced
        if isinstance(op, LoopResult) and operands[0] in scan_results:
            return scan_results[operands[0]][op.position]
        return builder.emit(op, *operands)

    return rewrite_program(program, rewrite_instruction)


def _choose_batch_size(scan: Loop, lane_count: int) -> int:
    """Return the count of rows in a batch, or 0 if `scan` is not to be batched."""
    row_count = scan.length or 0
    if not scan.is_stateless or row_count < MIN_ROW_COUNT:
        return 0
    body = list(walk_instructions(scan.body.instructions))
    inner_loops = [instruction.op for instruction in body if isinstance(instruction.op, Loop)]
    if not inner_loops or not all(map(_is_batchable, inner_loops)):
        return 0
    if any(has_op(instruction, MatMul) for instruction in body):
        return 0
    result_size = row_count * sum(get_buffer_size(result) or 1 for result in scan.body.results)
    if 4 * result_size > MAX_BUFFER_ELEMENTS:  # removing the padding copies the results
        return 0
    elements_per_row = 1 + sum(get_buffer_size(instruction) or 0 for instruction in body)
    max_vector_count = min(MAX_BATCH_SIZE, MAX_BATCH_ELEMENTS // elements_per_row) // lane_count
    if max_vector_count == 0:
        return 0
    return lane_count * compute_balanced_chunk_size(-(-row_count // lane_count), max_vector_count)


def _is_batchable(loop: Loop) -> bool:
    """Whether `loop` has scalar carries and no axes, and is not a while loop that contains another.

    A row that has left a while loop still runs its iterations, masked, so each of those must terminate.
    """
    for instruction in walk_instructions(loop.body.instructions):
        op = instruction.op
        if isinstance(op, Axis) or (isinstance(op, Loop) and op.has_condition and loop.has_condition):
            return False
    return not any(map(get_buffer_size, loop.body.results[: loop.carry_count]))


class _ScanBatcher:
    """Rewrites the body of one scan for `batch_size` rows.

    A batched scalar has the batch axis free. A batched buffer has the batch as its innermost dimension.
    """

    def __init__(self, builder: Builder, batch_size: int) -> None:
        self._builder = builder
        self._batch_size = batch_size
        self._batch_axis = builder.emit(Axis(batch_size, BATCH_AXIS_LEVEL))
        self._batch_index = make_index(self._batch_axis)
        self._batched_buffers: set[Operand] = set()
        self._inner_loop_results: dict[Operand, list[Operand]] = {}

    def batch_scan(self, scan: Loop, operands: Operands) -> list[Operand]:
        """Emit a loop over batches, and return the results of `scan`. Padding lanes repeat the last row."""
        builder, row_count = self._builder, scan.length or 0
        batch_count = -(-row_count // self._batch_size)

        def build_body(iteration: Instruction, carries: list[Instruction]) -> LoopBodyResults:
            first_row = builder.emit(ops.mul, iteration, float(self._batch_size))
            row = builder.emit(
                ops.minimum, builder.emit(ops.add, first_row, self._batch_axis), row_count - 1.0
            )
            status, *row_results = self._batch_body(scan.body, [row, *carries, *operands[1:]])
            max_status = builder.reduce([self._batch_axis], status, is_sum=False)
            return [max_status], list(map(self._store_row_major, row_results)), []

        def remove_padding(buffer: Operand) -> Operand:
            if row_count % self._batch_size == 0:
                return buffer
            elements_per_row = (get_buffer_size(buffer) or 0) // (batch_count * self._batch_size)
            return builder.store_elements(
                row_count * elements_per_row, lambda index: builder.load(buffer, index)
            )

        status, *stacked = builder.build_loop(batch_count, operands[:1], build_body)
        return [status, *map(remove_padding, stacked[: scan.stacked_count])]

    def _batch_body(self, body: Program, inputs: Sequence[Operand]) -> list[Operand]:
        substitutions = dict(zip(body.inputs, inputs, strict=True))
        replacements = rewrite_instructions(body.instructions, self._batch_instruction, substitutions)
        return [replacements.get(result, result) for result in body.results]

    def _batch_instruction(self, instruction: Instruction[IrOp], operands: Operands) -> Operand:
        rule = _BATCHING_RULES.get(type(instruction.op))
        replacement = None if rule is None else rule(self, instruction, operands)
        return self._builder.emit(instruction.op, *operands) if replacement is None else replacement

    # The batching rules

    def batch_alias(self, alias: Instruction[BufferAlias], operands: Operands) -> Operand:
        return operands[0]

    def batch_load(self, load: Instruction[Load], operands: Operands) -> Operand | None:
        if operands[0] not in self._batched_buffers:
            return None
        index = join_index(load.op.stride, operands[1:])
        return self._builder.load(operands[0], self._add_batch_dimension(index))

    def batch_store(self, store: Instruction[Store], operands: Operands) -> Operand | None:
        if not any(map(self._is_batched, operands)):
            return None
        op = store.op
        axes = [operand for operand in operands[: op.axis_count] if has_op(operand, Axis)]
        indexed_values = [
            (self._add_batch_dimension(join_index(stride, index_operands)), operands[position])
            for position, stride, index_operands in op.iterate_parts(operands)
        ]
        buffer = self._builder.store(
            op.size * self._batch_size,
            [*axes, self._batch_axis],
            indexed_values,
            op.accumulates,
            op.starts_at_negative_zero,
        )
        self._batched_buffers.add(buffer)
        return buffer

    def batch_loop(self, loop: Instruction[Loop], operands: Operands) -> Operand | None:
        if not any(map(self._is_batched, operands)):
            return None
        self._inner_loop_results[loop] = self._emit_batched_loop(loop.op, operands)
        return loop  # only its LoopResults use it, and they are replaced

    def batch_loop_result(self, result: Instruction[LoopResult], operands: Operands) -> Operand | None:
        loop_results = self._inner_loop_results.get(operands[0])
        return None if loop_results is None else loop_results[result.op.position]

    def _emit_batched_loop(self, loop: Loop, operands: Operands) -> list[Operand]:
        """Emit `loop` with a buffer of one element per row for each carry, and return its results.

        A while loop runs until the condition of every row fails, and keeps the carries of finished rows.
        """
        builder, carry_count = self._builder, loop.carry_count
        # A batched invariant is stored first, or else every iteration would recompute it.
        invariants = [
            self._load_lanes(self._store_lanes(operand)) if builder.get_free_axes(operand) else operand
            for operand in operands[carry_count:]
        ]
        body_outputs: list[Operand] = []  # the stacked and summed results of the body

        def build_body(iteration: Instruction, carry_buffers: list[Instruction]) -> LoopBodyResults:
            carries = list(map(self._load_lanes, carry_buffers))
            body_results = self._batch_body(loop.body, [iteration, *carries, *invariants])
            next_carries = body_results[:carry_count]
            body_outputs.extend(body_results[carry_count:])
            if loop.has_condition:
                is_running = builder.emit(ops.not_equal, body_outputs.pop(), 0.0)
                next_carries = [
                    builder.emit(ops.where, is_running, next_carry, carry)
                    for next_carry, carry in zip(next_carries, carries)
                ]
                next_buffers = list(map(self._store_lanes, next_carries))
                return next_buffers, [], [builder.reduce([self._batch_axis], is_running, is_sum=False)]
            outputs = [
                self._store_lanes(output) if builder.get_free_axes(output) else output
                for output in body_outputs
            ]
            next_buffers = list(map(self._store_lanes, next_carries))
            return next_buffers, outputs[: loop.stacked_count], outputs[loop.stacked_count :]

        initial_buffers = list(map(self._store_lanes, operands[:carry_count]))
        results = builder.build_loop(loop.length, initial_buffers, build_body, loop.is_reversed)
        # `build_loop` stacks the new carries after the stacked results. Nothing reads those.
        stacked_stop = carry_count + loop.stacked_count
        output_results = results[carry_count:stacked_stop] + results[stacked_stop + carry_count :]
        self._batched_buffers.update(
            result for result, output in zip(output_results, body_outputs) if self._is_batched(output)
        )
        return [*map(self._load_lanes, results[:carry_count]), *output_results]

    # Layout

    def _is_batched(self, operand: Operand) -> bool:
        return operand in self._batched_buffers or self._batch_axis in self._builder.get_free_axes(operand)

    def _add_batch_dimension(self, index: Index) -> Index:
        return combine_indices(0, [(index, self._batch_size), (self._batch_index, 1)])

    def _store_lanes(self, scalar: Operand) -> Operand:
        """Return a buffer with the value of `scalar` in each row."""
        indexed_values = [(self._batch_index, scalar)]
        return self._builder.store(self._batch_size, [self._batch_axis], indexed_values, accumulates=False)

    def _load_lanes(self, buffer: Operand) -> Operand:
        return self._builder.load(buffer, self._batch_index)

    def _store_row_major(self, result: Operand) -> Operand:
        """Return a buffer of each row's `result`, with the batch as the outermost dimension."""
        builder, size = self._builder, get_buffer_size(result)
        if size is None:
            return self._store_lanes(result)
        is_batched = result in self._batched_buffers
        row_size = size // self._batch_size if is_batched else size
        [axis] = builder.allocate_axes([row_size])
        index = make_index(axis)
        element = builder.load(result, self._add_batch_dimension(index) if is_batched else index)
        indexed_values = [(combine_indices(0, [(self._batch_index, row_size), (index, 1)]), element)]
        axes = [self._batch_axis, axis]
        return builder.store(row_size * self._batch_size, axes, indexed_values, accumulates=False)


# A rule takes (batcher, instruction, rewritten operands), and returns the replacement. If it returns None,
# or the op has no rule, the instruction is copied: the free batch axis of an operand then batches it.
_BATCHING_RULES: Mapping[type[IrOp], Callable[..., Operand | None]] = {
    BufferAlias: _ScanBatcher.batch_alias,
    Load: _ScanBatcher.batch_load,
    Store: _ScanBatcher.batch_store,
    Loop: _ScanBatcher.batch_loop,
    LoopResult: _ScanBatcher.batch_loop_result,
}
