"""Compile a scalar program for single calls. One with matrix products is compiled as a batch of one row."""

import struct
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from ..ir.builder import Builder
from ..ir.program import Instruction, Program
from ..ir.rewrite import run_passes
from ..ir.structural_ops import BufferInput
from ..passes.batch_planning import BatchPlan
from ..passes.batching import emit_batch
from ..passes.dot_fusion import fuse_dot_products
from ..passes.fast_math import FastMathMode
from ..passes.matmul_recognition import find_matrix_inputs
from ..passes.parameter_layout import ParameterLayout
from .executable import Executable, get_lane_count

# Maps a program's inputs, as the arguments and then the captured values, to its results.
type ScalarFunction = Callable[[Sequence[float], Sequence[float]], Sequence[float]]

MAX_SCALAR_RESULTS = 2000  # more are written to a buffer


def compile_scalar_program(program: Program) -> ScalarFunction:
    """Return machine code for `program`, which has no structural ops."""
    program = run_passes(program, [fuse_dot_products])
    matrix_inputs = find_matrix_inputs(program)
    if matrix_inputs is None and len(program.results) <= MAX_SCALAR_RESULTS:
        return Executable(program, FastMathMode.STRICT)
    return _SingleRowExecutable(program, matrix_inputs)


class _SingleRowExecutable:
    """`program` as a batch of one row, with its inputs and results in buffers.

    `matrix_inputs` are the batch's parameters and the other inputs are its row. None means that the program
    has no matrix product.
    """

    def __init__(self, program: Program, matrix_inputs: set[Instruction] | None) -> None:
        is_parameter = np.array([operand in (matrix_inputs or ()) for operand in program.inputs], bool)
        row_positions, parameter_positions = np.flatnonzero(~is_parameter), np.flatnonzero(is_parameter)
        reordered_inputs = [program.inputs[position] for position in (*row_positions, *parameter_positions)]
        plan = BatchPlan(
            Program(reordered_inputs, program.results),
            row_width=len(row_positions),
            parameter_indices=range(len(parameter_positions)),
            row_count=1,
            lane_count=get_lane_count(),
            recognizes_matmuls=matrix_inputs is not None,
        )
        layout = ParameterLayout(len(parameter_positions), 0, plan.find_parameter_matrices())
        # For each input buffer, the positions of its elements among the program's inputs.
        self._buffer_positions = [row_positions, *layout.gather_groups(parameter_positions)]

        builder, row, groups = Builder(), BufferInput(len(row_positions)), layout.create_inputs()
        results = emit_batch(builder, plan, layout, groups, partial(builder.load, row))
        result_buffer = builder.store(len(results), [], enumerate(results), accumulates=False)
        self._executable = Executable(Program([row, *groups], [result_buffer]), FastMathMode.STRICT)
        self.program = self._executable.program

    def __call__(self, arguments: Sequence[float], captured: Sequence[float]) -> Sequence[float]:
        inputs = np.frombuffer(struct.pack(f"{len(arguments) + len(captured)}d", *arguments, *captured))
        [result_buffer] = self._executable([inputs[positions] for positions in self._buffer_positions], ())
        results: list[float] = np.asarray(result_buffer).tolist()
        return results
