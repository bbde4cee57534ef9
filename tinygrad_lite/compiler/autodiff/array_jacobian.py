"""Emit the Jacobian of a graph that has axes or loops, in whichever mode is cheapest.

    inputs        outputs       mode
    all scalars   all scalars   forward or reverse, by `_is_forward_mode_cheaper`
    all scalars   some arrays   forward, with a direction per input
    some arrays   all scalars   reverse, with a direction per output
    some arrays   some arrays   forward, in a loop over the columns

"Array" here means a long array that the trace keeps symbolic. A short one is a collection of scalars.
"""

import math
from collections.abc import Sequence
from functools import partial

from ...core import ops
from ..ir.builder import MAX_BUFFER_ELEMENTS, Builder, LoopBodyResults, combine_indices, make_index
from ..ir.program import Instruction, IrOp, Operand, has_op
from ..ir.structural_ops import (
    ConstantBuffer,
    Loop,
    compute_balanced_chunk_size,
    get_buffer_size,
    walk_instructions,
)
from ..tracing import movement_ops
from ..tracing.lazy_array import (
    BufferView,
    Indices,
    LazyArray,
    apply_scalar_op,
    compute_c_strides,
    make_buffer_array,
)
from ..tracing.trace import Trace
from ..tracing.tracer import raise_trace_error
from .loop_rules import ReverseModeUnsupportedError
from .rules import DERIVATIVE_RULES
from .sweep import Seeds, Sweep, find_dependencies

type JacobianBlocks = list[list[LazyArray]]  # by output, then by input; a block has the output's axes first

MAX_FORWARD_LOOP_INPUTS = 2  # carrying this many tangents through a loop costs less than stacking its carries
MAX_FORWARD_GRADIENT_SIZE = 20_000  # input elements of a gradient that takes one forward sweep for each
# Limits for one iteration of the loop over a Jacobian's columns.
MAX_COLUMNS_PER_ITERATION = 8
MAX_INSTRUCTIONS_PER_ITERATION = 400  # which keeps compilation fast


def emit_jacobian_blocks(
    outputs: Sequence[LazyArray], inputs: Sequence[LazyArray], prototype: LazyArray
) -> JacobianBlocks:
    """Return the derivative of each of `outputs` by each of `inputs`, at the level of `prototype`."""
    variables = [array.buffer if array.shape else array(()) for array in inputs]
    output_elements = [{index: array(index) for index in array.enumerate_indices()[1]} for array in outputs]
    results = [element for elements in output_elements for element in elements.values()]
    has_array_outputs = any(array.shape for array in outputs)
    has_array_inputs = any(array.shape for array in inputs)
    if not has_array_outputs and (has_array_inputs or not _is_forward_mode_cheaper(results, variables)):
        try:
            return _emit_reverse_blocks(results, inputs, variables, prototype)
        except ReverseModeUnsupportedError:
            _check_forward_gradient_size(sum(math.prod(array.shape) for array in inputs))
    if has_array_inputs:
        return _emit_blocks_by_column(outputs, inputs, variables, prototype)

    sweep = Sweep(prototype.trace, DERIVATIVE_RULES, is_forward=True)
    sweep.propagate(results, variables, _make_identity_seeds(len(variables)))

    def emit_block(output: LazyArray, elements: dict[Indices, Operand], direction: int) -> LazyArray:
        tangents = {
            index: sweep.emit_derivative(element, direction) or 0.0 for index, element in elements.items()
        }
        return _make_array_from_elements(prototype, output.shape, tangents)

    return [
        [emit_block(output, elements, direction) for direction in range(len(inputs))]
        for output, elements in zip(outputs, output_elements)
    ]


def make_contiguous_array(prototype: LazyArray, shape: tuple[int, ...], buffer: Operand) -> LazyArray:
    """Return the row-major array of `shape` in `buffer`, with the trace and level of `prototype`."""
    return make_buffer_array(prototype, shape, BufferView(buffer, 0, compute_c_strides(shape)))


def _make_array_from_elements(
    prototype: LazyArray, shape: tuple[int, ...], elements: dict[Indices, Operand]
) -> LazyArray:
    """Return the array that has `elements` at the indices of `enumerate_indices`.

    Reading it at any other index materialises it.
    """
    template = LazyArray(prototype.trace, shape, elements.__getitem__, [prototype], cost=math.inf)

    def get_element(index: Indices) -> Operand:
        return elements[index] if index in elements else template.materialized(index)

    return LazyArray(prototype.trace, shape, get_element, [template])


def _make_identity_seeds(count: int) -> Seeds:
    return [[1.0 if i == j else None for j in range(count)] for i in range(count)]


def _is_forward_mode_cheaper(results: Sequence[Operand], variables: Sequence[Operand]) -> bool:
    """Whether forward mode takes fewer sweeps for scalar `variables`, or avoids stacking costly carries."""
    if len(variables) < len(results):
        return True
    instructions = find_dependencies(results, variables)
    loops = [instruction for instruction in instructions if has_op(instruction, Loop)]
    if not loops:
        return False
    history_size = sum(
        (loop.op.length or 0) * (get_buffer_size(carry) or 1)
        for loop in loops
        for carry in loop.operands[: loop.op.carry_count]
    )
    return len(variables) <= MAX_FORWARD_LOOP_INPUTS or history_size > MAX_BUFFER_ELEMENTS / 4


def _check_forward_gradient_size(input_size: int) -> None:
    if input_size > MAX_FORWARD_GRADIENT_SIZE:
        raise_trace_error(
            f"a while_loop can be differentiated by {MAX_FORWARD_GRADIENT_SIZE:,} numbers at most, "
            f"got {input_size:,}",
            "Use tg.scan, with a fixed number of steps.",
        )


def _emit_reverse_blocks(
    results: list[Operand], inputs: Sequence[LazyArray], variables: list[Operand], prototype: LazyArray
) -> JacobianBlocks:
    """Return the gradient of each scalar in `results`. `variables` are the operands that hold `inputs`."""
    sweep = Sweep(prototype.trace, DERIVATIVE_RULES, is_forward=False)
    sweep.propagate(results, variables, _make_identity_seeds(len(results)))

    def emit_block(shape: tuple[int, ...], variable: Operand, direction: int) -> LazyArray:
        adjoint = sweep.emit_derivative(variable, direction)
        if shape and adjoint is not None:
            return make_contiguous_array(prototype, shape, adjoint)
        return LazyArray(prototype.trace, shape, lambda _: adjoint or 0.0, [prototype])

    return [
        [emit_block(array.shape, variable, direction) for array, variable in zip(inputs, variables)]
        for direction in range(len(results))
    ]


def _emit_blocks_by_column(
    outputs: Sequence[LazyArray], inputs: Sequence[LazyArray], variables: list[Operand], prototype: LazyArray
) -> JacobianBlocks:
    """Emit a loop over the elements of each input. An iteration is a forward sweep for several of them."""
    trace, builder = prototype.trace, prototype.builder
    results = [array.contiguous.buffer if array.shape else array(()) for array in outputs]
    max_column_count = _compute_max_column_count(find_dependencies(results, variables))

    def build_body(
        variable: Operand, column_count: int, iteration: Instruction, _carries: list[Instruction]
    ) -> LoopBodyResults:
        first_column = builder.emit(ops.mul, iteration, float(column_count))
        seeds = [
            [_emit_basis_vector(trace, variable, builder.emit(ops.add, first_column, float(direction)))]
            for direction in range(column_count)
        ]
        sweep = Sweep(trace, DERIVATIVE_RULES, is_forward=True)
        sweep.propagate(results, [variable], seeds, boundary=variables)
        columns_by_result = [
            [sweep.emit_derivative_or_zero(result, direction) for direction in range(column_count)]
            for result in results
        ]
        return [], [_emit_concatenation(builder, columns) for columns in columns_by_result], []

    blocks_by_input = []
    for array, variable in zip(inputs, variables):
        size, input_rank = math.prod(array.shape), len(array.shape)
        # The last iteration may compute columns past `size`, which are never read.
        column_count = compute_balanced_chunk_size(size, max_column_count)
        stacked = builder.build_loop(
            -(-size // column_count), [], partial(build_body, variable, column_count)
        )
        blocks = []
        for output, buffer in zip(outputs, stacked):
            transposed_block = make_contiguous_array(prototype, (*array.shape, *output.shape), buffer)
            permutation = [*range(input_rank, len(transposed_block.shape)), *range(input_rank)]
            blocks.append(movement_ops.transpose_array(transposed_block, permutation))
        blocks_by_input.append(blocks)
    return [list(row) for row in zip(*blocks_by_input)]


def _compute_max_column_count(instructions: Sequence[Instruction[IrOp]]) -> int:
    """Return how many columns one sweep over `instructions` may compute.

    The columns share each read of the data, but each needs separate code and buffers.
    """
    element_count = sum(
        get_buffer_size(instruction) or 0
        for instruction in instructions
        if not has_op(instruction, ConstantBuffer)
    )
    instruction_count = sum(not has_op(instruction, Loop) for instruction in walk_instructions(instructions))
    code_limit = MAX_INSTRUCTIONS_PER_ITERATION // (instruction_count + 1)
    memory_limit = MAX_BUFFER_ELEMENTS // (100 * element_count + 1)
    return max(1, min(MAX_COLUMNS_PER_ITERATION, code_limit, memory_limit))


def _emit_basis_vector(trace: Trace, variable: Operand, position: Operand) -> Operand:
    """Return a tangent of `variable` that is 1 at `position` and 0 elsewhere."""
    size = get_buffer_size(variable)
    if size is None:
        return 1.0
    [axis] = trace.builder.allocate_axes([size])
    element = apply_scalar_op(trace, ops.equal, [axis, position])
    return trace.builder.store(size, [axis], [(make_index(axis), element)], accumulates=False)


def _emit_concatenation(builder: Builder, operands: list[Operand]) -> Operand:
    """Concatenate `operands`, which are all scalars or all buffers of one size. One operand is unchanged."""
    if len(operands) == 1:
        return operands[0]
    size = get_buffer_size(operands[0])
    if size is None:
        return builder.store_scalars(operands)
    [axis] = builder.allocate_axes([size])
    index = make_index(axis)
    indexed_values = [
        (combine_indices(position * size, [(index, 1)]), builder.load(buffer, index))
        for position, buffer in enumerate(operands)
    ]
    return builder.store(len(operands) * size, [axis], indexed_values, accumulates=False)
