"""Estimate the run time of code, in units of one simple operation on one scalar."""

from collections.abc import Iterable

from ..ir.program import Program
from ..ir.structural_ops import Loop, MatMul
from .instruction_cost import estimate_instruction_cost
from .lowered_ir import LoweredInstruction, LoweredProgram, get_axis_length, get_bound_axes, get_loop_body
from .pipeline import PipelineOptions, optimize_program


def estimate_cost(
    program: LoweredProgram,
    nodes: Iterable[LoweredInstruction],
    fixed_axes: Iterable[LoweredInstruction] = (),
) -> float:
    """Return the cost of `nodes`, which belong to `program`, at one index of each of `fixed_axes`."""
    free_axes = program.free_axes
    total = 0.0
    for node in nodes:
        op = node.op
        if type(op) is Loop:
            total += (op.length or 1) * estimate_program_cost(get_loop_body(op))
        elif type(op) is MatMul:
            total += op.size * op.depth
        else:
            execution_count = 1.0
            if free_axes:
                for axis in {*free_axes.get(node, ()), *get_bound_axes(node)}.difference(fixed_axes):
                    execution_count *= get_axis_length(axis)
            total += execution_count * estimate_instruction_cost(node, free_axes)
    return total


def estimate_program_cost(program: LoweredProgram) -> float:
    return estimate_cost(program, program.instructions)


def estimate_array_cost(program: Program) -> float:
    """Return the cost of the array operations of `program`: the buffers, and all that has a free axis."""
    lowered = optimize_program(program, PipelineOptions(packs_scalar_inputs=False))
    array_nodes = [
        node for node in lowered.instructions if node in lowered.free_axes or node in lowered.buffer_sizes
    ]
    return estimate_cost(lowered, array_nodes)
