"""Emit the product of two matrices in buffers, tiled for the registers and blocked for the cache."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from itertools import product
from typing import NamedTuple

from ..ir.structural_ops import MatMul, compute_balanced_chunk_size
from ..passes.lowered_ir import LoweredInstruction, get_op
from . import memory, parallel_for
from .interrupts import emit_polling_loop
from .llvm_builder import FunctionBuilder, Integer, LoopState, round_down_to_power_of_two
from .memory import VectorIndex
from .scope import Scope
from .vector_builder import VectorBuilder
from .workspace import CACHE_LINE_SLOTS, emit_buffer_pointer

TILE_HEIGHT = 4
BLOCK_DEPTH = 128  # of a block that stays in the cache
MAX_DOT_KERNEL_ROWS = 32  # Up to this, horizontal sums cost less than transposing the right operand.
_MIN_SHARD_LENGTH = 32  # rows or columns
_TRANSPOSE_BAND_VECTORS = 8
_MICROKERNEL_PARAMETERS = "ptr %out, ptr %a, ptr %b, i64 %rows"


class _Pointers(NamedTuple):
    result: str
    left: str
    right: str


class _TileRun(NamedTuple):
    """`tile_count` consecutive tiles of `tile_size` indices each, from the index `start`."""

    start: int
    tile_size: int
    tile_count: int

    @property
    def length(self) -> int:
        return self.tile_size * self.tile_count


def _split_into_tiles(length: int, tile_size: int) -> list[_TileRun]:
    """Return the run of full tiles and the run of the remainder, if they are not empty."""
    tile_count, remainder = divmod(length, tile_size)
    runs = _TileRun(0, tile_size, tile_count), _TileRun(tile_count * tile_size, remainder, 1)
    return [run for run in runs if run.length]


def emit_matmul(scope: Scope, node: LoweredInstruction) -> None:
    """Emit the MatMul instruction `node`, on several threads if it is large."""
    op = get_op(node, MatMul)
    function, context = scope.function, scope.context
    is_left_transposed, is_right_transposed = op.is_transposed
    lane_count = min(context.lane_count, round_down_to_power_of_two(op.columns))
    result, left, right = map(scope.get_buffer_location, (node, *node.operands))
    cost = op.size * op.depth / 2  # Here a multiply-add is one operation, and its latency is hidden.
    shard_count = 1
    if scope.is_outermost:
        shard_count = parallel_for.plan_shards(scope, cost, max(op.rows, op.columns) // _MIN_SHARD_LENGTH)
    if is_right_transposed and op.depth > 1:
        has_few_rows = (
            not is_left_transposed and shard_count == 1 and op.rows <= min(op.depth, MAX_DOT_KERNEL_ROWS)
        )
        if op.rows == 1 or has_few_rows:
            pointers = _Pointers(
                *[emit_buffer_pointer(function, location) for location in (result, left, right)]
            )
            _emit_dot_kernel(function, op, pointers, context.lane_count)
            return
        if op.columns > 1:  # The microkernel's vectors run along the rows of the right operand.
            row_major_copy = context.workspace.allocate_buffer(op.depth * op.columns)
            destination = emit_buffer_pointer(function, row_major_copy)
            _emit_transpose(function, destination, emit_buffer_pointer(function, right), op, lane_count)
            right = row_major_copy

    is_split_by_rows = op.rows >= op.columns
    length = op.rows if is_split_by_rows else op.columns
    shard_length = length // shard_count // CACHE_LINE_SLOTS * CACHE_LINE_SLOTS if shard_count > 1 else length
    shard_count = length // shard_length

    def emit_slice(builder: FunctionBuilder, start: Integer, slice_length: int) -> None:
        """Emit `slice_length` rows or columns of the result, from the index `start`."""
        row, column = (start, 0) if is_split_by_rows else (0, start)
        left_row_step = 1 if is_left_transposed else op.depth
        result_row = builder.emit_strided_address(emit_buffer_pointer(builder, result), row, op.columns)
        pointers = _Pointers(
            builder.emit_address(result_row, column),
            builder.emit_strided_address(emit_buffer_pointer(builder, left), row, left_row_step),
            builder.emit_address(emit_buffer_pointer(builder, right), column),
        )
        shape = (slice_length, op.columns) if is_split_by_rows else (op.rows, slice_length)
        _emit_blocked_product(builder, op, pointers, *shape, lane_count)

    def emit_shard(job: FunctionBuilder, shard_index: str) -> None:
        last_start = shard_length * (shard_count - 1)
        is_last = job.emit_integer_op("icmp eq", shard_index, shard_count - 1)
        with job.emit_if(is_last):
            emit_slice(job, last_start, length - last_start)
        with job.emit_if(job.emit_not(is_last)):
            emit_slice(job, job.emit_integer_op("mul", shard_index, shard_length), shard_length)

    if shard_count == 1:
        emit_slice(function, 0, length)
    else:
        parallel_for.emit_parallel_job(scope, emit_shard, shard_count, cost)


# The dot kernel, for a column-major right operand


def _emit_dot_kernel(function: FunctionBuilder, op: MatMul, pointers: _Pointers, max_lane_count: int) -> None:
    """Emit each element as the dot of a contiguous row and column. The vectors run along the depth."""
    vector = VectorBuilder(function, min(max_lane_count, round_down_to_power_of_two(op.depth)))

    def emit_tile(row: str, height: int, column: str, width: int) -> None:
        left_rows = function.emit_strided_address(pointers.left, row, op.depth)
        right_columns = function.emit_strided_address(pointers.right, column, op.depth)
        accumulators = _emit_dot_accumulators(vector, op.depth, left_rows, height, right_columns, width)
        tile = function.emit_address(function.emit_strided_address(pointers.result, row, op.columns), column)
        rows_per_vector = vector.lane_count // width
        for first_row in range(0, height, rows_per_vector):
            sums = vector.emit_packed_sums(
                accumulators[first_row * width : (first_row + rows_per_vector) * width]
            )
            for i in range(min(rows_per_vector, height - first_row)):
                row_sums = vector.emit_shuffle(sums, "poison", range(i * width, (i + 1) * width))
                function.emit_store(row_sums, tile, (first_row + i) * op.columns, f"<{width} x double>")

    def emit_tile_loop(run: _TileRun, cost_per_index: int) -> AbstractContextManager[LoopState]:
        stop = run.start + run.length
        return emit_polling_loop(
            function, stop, run.tile_size, run.start, index_count=run.length, cost_per_index=cost_per_index
        )

    for rows in _split_into_tiles(op.rows, function.module.processor.register_count // 8):
        for columns in _split_into_tiles(op.columns, min(vector.lane_count, 4 if rows.tile_size > 1 else 8)):
            with (
                emit_tile_loop(rows, columns.length * op.depth) as row_loop,
                emit_tile_loop(columns, rows.tile_size * op.depth) as column_loop,
            ):
                emit_tile(row_loop.index, rows.tile_size, column_loop.index, columns.tile_size)


def _emit_dot_accumulators(
    vector: VectorBuilder, depth: int, left_rows: str, height: int, right_columns: str, width: int
) -> list[str]:
    """Return, for each of `height` rows and `width` columns, a vector whose lanes add up to their dot."""
    function, lane_count = vector.function, vector.lane_count

    def emit_step(offset: Integer, accumulators: list[str], source_lanes: Sequence[int] = ()) -> list[str]:
        left_start = function.emit_address(left_rows, offset)
        right_start = function.emit_address(right_columns, offset)
        left_values = [function.emit_load(left_start, i * depth, vector.value_type) for i in range(height)]
        right_values = [function.emit_load(right_start, j * depth, vector.value_type) for j in range(width)]
        if source_lanes:
            left_values = [
                vector.emit_shuffle(value, "zeroinitializer", source_lanes) for value in left_values
            ]
            right_values = [
                vector.emit_shuffle(value, "zeroinitializer", source_lanes) for value in right_values
            ]
        return [
            vector.emit_mul_add(*factors, accumulator)
            for factors, accumulator in zip(product(left_values, right_values), accumulators)
        ]

    remainder = depth % lane_count
    zeros = [vector.format_operand(0.0)] * (height * width)
    with function.emit_loop(depth - remainder, lane_count, 0, vector.value_type, zeros) as loop:
        loop.carries = emit_step(loop.index, loop.carries)
    if not remainder:
        return loop.carries
    # The last vector is moved back to end at `depth`, and has zeros where it overlaps the previous one.
    source_lanes = [
        lane if lane >= lane_count - remainder else lane_count + lane for lane in range(lane_count)
    ]
    return emit_step(depth - lane_count, loop.carries, source_lanes)


# The outer-product kernel, for a row-major right operand


def _emit_transpose(
    function: FunctionBuilder, destination: str, source: str, op: MatMul, lane_count: int
) -> None:
    """Copy the column-major right operand of `op` in row-major order, two rows of one vector at a time.

    A vector or a pair of rows that would pass the end is moved back.
    """
    band_width = _TRANSPOSE_BAND_VECTORS * lane_count
    with function.emit_loop(op.columns, band_width) as band_loop, function.emit_loop(op.depth, 2) as row_loop:
        row = function.emit_integer_min(row_loop.index, op.depth - 2)
        band_stop = function.emit_integer_min(
            function.emit_integer_op("add", band_loop.index, band_width), op.columns
        )
        with function.emit_loop(band_stop, lane_count, band_loop.index) as column_loop:
            column = function.emit_integer_min(column_loop.index, op.columns - lane_count)
            source_offset = function.emit_integer_op(
                "add", function.emit_integer_op("mul", column, op.depth), row
            )
            offset = function.emit_integer_op("add", function.emit_integer_op("mul", row, op.columns), column)
            address = function.emit_address(destination, offset)
            source_index = VectorIndex(source_offset, op.depth, None, lane_count)
            for i, value in enumerate(memory.emit_coalesced_loads(function, source, source_index, 2)):
                index = VectorIndex(i * op.columns, 1, None, lane_count)
                memory.emit_store(function, address, index, value, accumulates=False)


def _emit_blocked_product(
    function: FunctionBuilder,
    op: MatMul,
    pointers: _Pointers,
    row_count: int,
    column_count: int,
    lane_count: int,
) -> None:
    """Emit `row_count` × `column_count` elements of the result, in blocks of depth and panels of columns."""
    left_row_step, left_depth_step = (1, op.rows) if op.is_transposed[0] else (op.depth, 1)
    vector_count = column_count // lane_count
    register_count = function.module.processor.register_count
    max_panel_width = (register_count - 1) // (TILE_HEIGHT + 1) if row_count > 1 else 8
    panel_width = compute_balanced_chunk_size(vector_count, max_panel_width)  # A narrow panel is slow.

    def emit_panel(column: Integer, width: int, depth_start: Integer, depth: int) -> None:
        for rows in _split_into_tiles(row_count, 2 * TILE_HEIGHT if width == 1 else TILE_HEIGHT):
            kernel = _Microkernel(
                rows.tile_size,
                width,
                lane_count,
                left_row_step,
                left_depth_step,
                op.columns,
                depth,
                depth_start != 0,
            )
            callee = function.module.get_or_define_function(
                kernel.name, _MICROKERNEL_PARAMETERS, kernel.emit_body
            )
            result = function.emit_address(
                function.emit_address(pointers.result, rows.start * op.columns), column
            )
            left_row = function.emit_address(pointers.left, rows.start * left_row_step)
            left = function.emit_strided_address(left_row, depth_start, left_depth_step)
            right = function.emit_address(
                function.emit_strided_address(pointers.right, depth_start, op.columns), column
            )
            function.emit_call(callee, result, left, right, rows.length)

    def emit_block(depth_start: Integer, depth: int) -> None:
        for panels in _split_into_tiles(vector_count, panel_width):
            stop = panels.length * lane_count
            with emit_polling_loop(
                function,
                stop,
                panels.tile_size * lane_count,
                index_count=stop,
                cost_per_index=row_count * depth,
            ) as panel_loop:
                column = function.emit_integer_op("add", panel_loop.index, panels.start * lane_count)
                emit_panel(column, panels.tile_size, depth_start, depth)

    first_depth = (op.depth - 1) % BLOCK_DEPTH + 1
    emit_block(0, first_depth)
    if first_depth < op.depth:
        with emit_polling_loop(
            function,
            op.depth,
            BLOCK_DEPTH,
            first_depth,
            index_count=op.depth,
            cost_per_index=row_count * column_count,
        ) as block_loop:
            emit_block(block_loop.index, BLOCK_DEPTH)
    if column_count % lane_count:
        # The last vector overlaps the previous one, so it is written last, summed over the whole depth.
        emit_panel(column_count - lane_count, 1, 0, op.depth)


class _Microkernel(NamedTuple):
    """A function that multiplies tiles of `height` rows and `width` vectors, with the sums in registers."""

    height: int
    width: int
    lane_count: int
    left_row_step: int
    left_depth_step: int
    row_step: int  # of the right operand and of the result
    depth: int
    accumulates: bool  # whether it adds to the result of an earlier block

    @property
    def name(self) -> str:
        return "multiply_" + "_".join(map(str, self))

    def emit_body(self, function: FunctionBuilder) -> None:
        vector = VectorBuilder(function, self.lane_count)
        value_type = vector.value_type
        tile_indices = list(product(range(self.height), range(self.width)))
        offsets = [i * self.row_step + j * self.lane_count for i, j in tile_indices]
        with function.emit_loop("%rows", self.height) as row_loop:
            tile = function.emit_strided_address("%out", row_loop.index, self.row_step)
            left_rows = function.emit_strided_address("%a", row_loop.index, self.left_row_step)
            if self.accumulates:
                initial_sums = [function.emit_load(tile, offset, value_type) for offset in offsets]
            else:
                initial_sums = [vector.format_operand(0.0)] * len(offsets)
            with function.emit_loop(
                self.depth, carry_types=value_type, initial_carries=initial_sums
            ) as depth_loop:
                left_column = function.emit_strided_address(left_rows, depth_loop.index, self.left_depth_step)
                right_row = function.emit_strided_address("%b", depth_loop.index, self.row_step)
                right_values = [
                    function.emit_load(right_row, j * self.lane_count, value_type) for j in range(self.width)
                ]
                left_values = [
                    vector.emit_broadcast(function.emit_load(left_column, i * self.left_row_step))
                    for i in range(self.height)
                ]
                depth_loop.carries = [
                    vector.emit_mul_add(left_values[i], right_values[j], accumulator)
                    for (i, j), accumulator in zip(tile_indices, depth_loop.carries)
                ]
            for offset, accumulator in zip(offsets, depth_loop.carries):
                function.emit_store(accumulator, tile, offset, value_type)
