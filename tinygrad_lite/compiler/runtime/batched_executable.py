"""Compile one row's scalar program into a loop over batches, and run it on a table in several threads."""

import struct
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from ...core import ops
from ...transforms.tables import Array
from ..codegen import thread_pool
from ..ir.builder import Builder, Index, LoopBodyResults, combine_indices, make_index
from ..ir.program import Instruction, Operand, Program
from ..ir.structural_ops import BufferInput
from ..passes.batch_planning import BatchPlan
from ..passes.batching import emit_batch
from ..passes.fast_math import FastMathMode
from ..passes.parameter_layout import ParameterLayout
from .executable import Executable, get_lane_count

TARGET_BATCH_SIZE = 48
MAX_RESULTS_PER_CALL = 1 << 16  # so that they are still in the cache when they are copied
TARGET_COST_PER_CALL = 10_000_000  # simple operations: about a millisecond, which is worth a thread


class BatchedExecutable:
    """Machine code for `program`, whose first `row_width` inputs are a row's. All rows share the others."""

    def __init__(self, program: Program, row_width: int) -> None:
        parameter_count = len(program.inputs) - row_width
        plan = BatchPlan(program, row_width, range(parameter_count), TARGET_BATCH_SIZE, get_lane_count())
        self._row_width = row_width
        self._result_count = len(program.results)
        self._batch_size = plan.batch_size
        self._layout = ParameterLayout(parameter_count, 0, plan.find_parameter_matrices())
        max_batch_count = max(1, MAX_RESULTS_PER_CALL // (self._result_count * plan.batch_size))
        batch_loop = _build_batch_loop(plan, self._layout, row_width, max_batch_count)
        self._executable = Executable(batch_loop, FastMathMode.STRICT, allows_threads=False)
        self._cost_per_row = self._executable.cost / (max_batch_count * plan.batch_size)
        target_batch_count = int(TARGET_COST_PER_CALL * max_batch_count / self._executable.cost)
        self._rows_per_call = plan.batch_size * max(1, min(max_batch_count, target_batch_count))

    def __call__(self, rows: Array, parameters: Sequence[float]) -> Array:
        """Return an array indexed by result, then by row. It does not depend on the thread count."""
        if rows.ndim != 2 or rows.shape[1] != self._row_width:
            raise ValueError(f"expected rows of {self._row_width} number(s), got shape {rows.shape}")
        batch_size = self._batch_size
        groups = self._layout.gather_groups(np.frombuffer(struct.pack(f"{len(parameters)}d", *parameters)))
        results = np.empty((self._result_count, -(-len(rows) // batch_size), batch_size))

        def run_chunk(first_row: int) -> None:
            chunk = np.ascontiguousarray(rows[first_row : first_row + self._rows_per_call], float)
            if padding_count := -len(chunk) % batch_size:  # padding lanes repeat the last row
                chunk = np.concatenate([chunk, chunk[-1:].repeat(padding_count, axis=0)])
            first_batch, batch_count = first_row // batch_size, len(chunk) // batch_size
            [stacked] = self._executable([chunk, batch_count, *groups], ())
            batch_results = np.asarray(stacked).reshape(-1, self._result_count, batch_size)[:batch_count]
            results[:, first_batch : first_batch + batch_count] = batch_results.swapaxes(0, 1)

        chunk_starts = range(0, len(rows), self._rows_per_call)
        thread_count = int(len(rows) * self._cost_per_row / TARGET_COST_PER_CALL)
        if thread_count > 1:
            thread_count = min(thread_count, thread_pool.get_thread_count())
        if thread_count > 1:
            with ThreadPoolExecutor(thread_count) as pool:
                list(pool.map(run_chunk, chunk_starts))
        else:
            for first_row in chunk_starts:
                run_chunk(first_row)
        return results.reshape(self._result_count, -1)[:, : len(rows)]


def _build_batch_loop(
    plan: BatchPlan, layout: ParameterLayout, row_width: int, max_batch_count: int
) -> Program:
    """Return the program from (table, batch count, *parameter groups) to a buffer of all the results.

    That buffer is indexed by batch, up to `max_batch_count`, then by result, then by row.
    """
    builder, batch_size = Builder(), plan.batch_size
    table = BufferInput(0)  # its size is not known until the call
    batch_count: Instruction = Instruction()
    groups = layout.create_inputs()

    def build_body(batch: Instruction, _carries: list[Instruction]) -> LoopBodyResults:
        batch_axes = plan.emit_batch_axes(builder)
        row = make_index(batch_axes[0]) if batch_axes else 0

        def load_column(column: Index) -> Operand:
            weighted_indices = [(make_index(batch), batch_size * row_width), (row, row_width), (column, 1)]
            return builder.load(table, combine_indices(0, weighted_indices))

        results = emit_batch(builder, plan, layout, groups, load_column)
        indexed_results = [
            (combine_indices(position * batch_size, [(row, 1)]), result)
            for position, result in enumerate(results)
        ]
        buffer = builder.store(len(results) * batch_size, batch_axes, indexed_results, accumulates=False)
        return [], [buffer], [builder.emit(ops.less, batch, batch_count)]

    stacked = builder.build_loop(max_batch_count, [], build_body, has_condition=True)[0]
    return Program([table, batch_count, *groups], [stacked])
