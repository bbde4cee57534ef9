"""Pack many scalar inputs into one buffer, so that a loop, and not unrolled code, copies weights."""

import itertools

from ..ir.builder import Builder
from ..ir.program import Program
from ..ir.structural_ops import BufferInput, Store, get_buffer_size

MAX_UNPACKED_SCALAR_INPUTS = 256


def pack_scalar_inputs(program: Program) -> Program:
    """Return a program that takes one buffer of the scalar inputs of `program`, and then its buffer inputs.

    `program` is returned unchanged if it has few scalar inputs, or no Store that could copy them.
    """
    buffer_inputs = [node for node in program.inputs if get_buffer_size(node) is not None]
    scalar_count = len(program.inputs) - len(buffer_inputs)
    if scalar_count <= MAX_UNPACKED_SCALAR_INPUTS:
        return program
    if not any(type(instruction.op) is Store for instruction in program.instructions):
        return program
    builder = Builder()
    packed_input = BufferInput(scalar_count)
    offsets = itertools.count()
    arguments = [
        builder.load(packed_input, next(offsets)) if get_buffer_size(node) is None else node
        for node in program.inputs
    ]
    return Program([packed_input, *buffer_inputs], builder.inline_program(program, arguments))
