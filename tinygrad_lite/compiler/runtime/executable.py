"""Compile a program to machine code, and call it. Array arguments are read in place, without a copy."""

import struct
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..codegen import thread_pool
from ..codegen.kernel import compile_kernel, generate_kernel
from ..codegen.llvm import get_processor
from ..codegen.workspace import CACHE_LINE_SLOTS, SLOT_BYTES, WorkspaceLayout
from ..ir.builder import check_memory_limit
from ..ir.program import Program
from ..ir.structural_ops import get_buffer_size
from ..passes.fast_math import FastMathMode
from ..passes.pipeline import PipelineOptions, optimize_program

MAX_RETAINED_WORKSPACE_SLOTS = 8_000_000  # A larger workspace is freed after each call.


def get_lane_count() -> int:
    """Return the number of doubles in a vector register of the host."""
    return get_processor().lane_count


def _allocate_workspace(layout: WorkspaceLayout) -> tuple[memoryview, int]:
    """Return the memory and the address of a new workspace, aligned to a cache line."""
    allocation = np.empty(layout.slot_count + CACHE_LINE_SLOTS)
    slots = allocation[-allocation.ctypes.data // SLOT_BYTES % CACHE_LINE_SLOTS :]
    for slot, array in layout.constant_arrays.items():
        slots.view(np.uintp)[slot] = id(array)
    return slots.data, slots.ctypes.data


class Executable:
    """The machine code of `program`. Each argument and result is a float, or an array for a buffer.

    Args:
        program: The program, before any pass of passes/pipeline.py.
        fast_math: Which instructions must round as Python's operations do.
        allows_threads: Whether long loops may run on several threads.
        batch_loops: Whether to run the loop-batching pass.

    Attributes:
        program: The program after all passes.
        cost: The estimated count of simple operations in a call, or 0 if there is only scalar arithmetic.
    """

    def __init__(
        self,
        program: Program,
        fast_math: FastMathMode = FastMathMode.SELECTIVE,
        allows_threads: bool = True,
        *,
        batch_loops: bool = False,
    ) -> None:
        processor = get_processor()
        options = PipelineOptions(fast_math, batch_lane_count=processor.lane_count if batch_loops else None)
        self.program = optimize_program(program, options)
        kernel = generate_kernel(self.program, processor, allows_threads)
        self.cost = kernel.cost
        sizes = self.program.buffer_sizes
        self._result_sizes = [sizes[node] for node in kernel.buffer_results]
        check_memory_limit(
            kernel.workspace.slot_count + sum(self._result_sizes),
            "this call, with the states that its gradient reads,",
        )
        self._code = compile_kernel(kernel)
        self._layout = kernel.workspace
        self._has_threads = kernel.has_threads
        self._is_scalar_only = not sizes and not kernel.has_threads
        self._idle_workspaces: list[tuple[memoryview, int]] = []

        # Arguments
        inputs = self.program.inputs
        self._has_packed_inputs = len(inputs) != len(program.inputs)  # as `pack_scalar_inputs` leaves them
        self._scalar_positions = [i for i, node in enumerate(program.inputs) if get_buffer_size(node) is None]
        self._buffer_positions = [
            i for i, node in enumerate(program.inputs) if get_buffer_size(node) is not None
        ]
        self._array_argument_positions = [i for i, node in enumerate(inputs) if node in sizes]
        argument_format = "".join("P" if node in sizes else "d" for node in (*inputs, *kernel.buffer_results))
        self._write_arguments = struct.Struct(argument_format).pack_into
        self._arguments_offset = SLOT_BYTES * kernel.arguments_slot

        # Results
        results = self.program.results
        self._read_scalar_results = struct.Struct(f"{len(kernel.scalar_results)}d").unpack_from
        self._results_offset = SLOT_BYTES * kernel.results_slot
        output_positions = {
            node: i for i, node in enumerate([*kernel.scalar_results, *kernel.buffer_results])
        }
        self._result_order = [output_positions[node] for node in results]
        self._duplicate_positions = [
            i for i, node in enumerate(results) if node in sizes and node in results[:i]
        ]

    # The type of a result depends on the program, which only the caller knows.
    def __call__(self, arguments: Sequence[object], captured_arguments: Sequence[float]) -> Sequence[Any]:
        """Run the program, whose inputs are `arguments` and then `captured_arguments`."""
        try:  # Each call takes a workspace of its own, so threads never share one.
            workspace = self._idle_workspaces.pop()
        except IndexError:
            workspace = _allocate_workspace(self._layout)
        memory, address = workspace
        if self._is_scalar_only:
            self._write_arguments(memory, self._arguments_offset, *arguments, *captured_arguments)
            self._code.call(address)
            scalar_results = self._read_scalar_results(memory, self._results_offset)
            self._idle_workspaces.append(workspace)
            return scalar_results

        inputs = [*arguments, *captured_arguments]
        buffer_results = list(map(np.empty, self._result_sizes))
        if self._has_packed_inputs:
            packed_scalars = np.array([*map(inputs.__getitem__, self._scalar_positions)], dtype=float)
            inputs = [packed_scalars, *map(inputs.__getitem__, self._buffer_positions)]
        for position in self._array_argument_positions:
            inputs[position] = id(inputs[position])
        self._write_arguments(memory, self._arguments_offset, *inputs, *map(id, buffer_results))
        if self._has_threads:
            struct.pack_into(
                "q", memory, SLOT_BYTES * thread_pool.THREAD_COUNT_SLOT, thread_pool.get_thread_count()
            )
        self._code.call(address)
        scalar_results = self._read_scalar_results(memory, self._results_offset)
        if self._layout.slot_count <= MAX_RETAINED_WORKSPACE_SLOTS:
            self._idle_workspaces.append(workspace)
        if not buffer_results:
            return scalar_results
        results = [*map([*scalar_results, *buffer_results].__getitem__, self._result_order)]
        for position in self._duplicate_positions:  # Two equal results must still be two arrays.
            results[position] = results[position].copy()
        return results
