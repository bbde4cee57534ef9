"""Build the structural instructions: axes, reductions, loads, stores and loops."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple, Protocol

import numpy as np

from ...core import ops
from ..errors import TooLargeError
from .program import Instruction, IrOp, Operand, Program, has_op, sort_topologically
from .rewrite import rewrite_instructions
from .structural_ops import (
    BATCH_AXIS_LEVEL,
    Axis,
    BufferInput,
    ConstantBuffer,
    Load,
    Loop,
    LoopResult,
    Reduce,
    Store,
    Stride,
    compute_free_axes,
    get_buffer_size,
)

MAX_BUFFER_ELEMENTS = 250_000_000  # in all the buffers of one compiled call: 2 GB
MIN_VECTOR_STORE_SIZE = 8  # a smaller buffer is less than one vector, and is stored element by element
MIN_COPY_LOOP_LENGTH = 32


class AffineIndex(NamedTuple):
    """A symbolic index: `start`, plus each instruction in `terms` times its step."""

    start: int
    terms: tuple[tuple[Instruction, int], ...]


type Index = int | AffineIndex
type LoopBodyResults = tuple[list[Operand], list[Operand], list[Operand]]  # next carries, stacked, summed
type LoopBody = Callable[[Instruction, list[Instruction]], LoopBodyResults]  # of (iteration, carries)


class InstructionFactory(Protocol):
    def __call__[OpT: IrOp](self, op: OpT, /, *operands: Operand) -> Instruction[OpT]: ...


def combine_indices(start: int, weighted_indices: Iterable[tuple[Index, int]]) -> Index:
    """Return `start`, plus each index in `weighted_indices` times its step."""
    steps: dict[Instruction, int] = {}
    for index, step in weighted_indices:
        if isinstance(index, int):
            start += step * index
            continue
        start += step * index.start
        for term, term_step in index.terms:
            steps[term] = steps.get(term, 0) + step * term_step
    terms = tuple((term, step) for term, step in steps.items() if step)
    return AffineIndex(start, terms) if terms else start


def make_index(operand: Operand) -> Index:
    return AffineIndex(0, ((operand, 1),)) if isinstance(operand, Instruction) else int(operand)


def _split_index(index: Index) -> tuple[Stride, list[Instruction]]:
    start, terms = (index, ()) if isinstance(index, int) else index
    return Stride(start, tuple(step for _, step in terms)), [term for term, _ in terms]


def join_index(stride: Stride, index_operands: Sequence[Operand]) -> Index:
    """Return the index that `stride` describes with these operands."""
    return combine_indices(stride.start, zip(map(make_index, index_operands), stride.steps))


def check_memory_limit(element_count: int, description: str) -> None:
    if element_count > MAX_BUFFER_ELEMENTS:
        raise TooLargeError(
            f"compiled code may keep {MAX_BUFFER_ELEMENTS:,} numbers, and {description} needs "
            f"{element_count:,}; use fewer rows or steps in one call"
        )


def _make_instruction[OpT: IrOp](op: OpT, /, *operands: Operand) -> Instruction[OpT]:
    return Instruction(op, operands)


class Builder:
    """Emits instructions through `make_instruction`, with which a trace counts them against its limit."""

    def __init__(self, make_instruction: InstructionFactory = _make_instruction) -> None:
        self._make_instruction = make_instruction
        self.has_structural_ops = False
        self.loop_body_start = 0  # the index of the first instruction of the loop body being built
        # For a loop, the results of an equivalent loop that also carries tangents.
        self.extended_loops: dict[Instruction, list[Instruction]] = {}
        self._axes: dict[Axis, Instruction[Axis]] = {}
        self._free_axes: dict[Instruction, frozenset[Instruction]] = {}
        self._constant_buffers: dict[tuple[object, ...], Instruction[ConstantBuffer]] = {}

    def emit[OpT: IrOp](self, op: OpT, *operands: Operand) -> Instruction[OpT]:
        """Emit an instruction. Equal `Axis` ops share one, so that their loops can be fused."""
        self.has_structural_ops = True
        if not isinstance(op, Axis):
            return self._make_instruction(op, *operands)
        if op not in self._axes:
            self._axes[op] = self._make_instruction(op)
        return self._axes[op]  # type: ignore[return-value]

    # Axes

    def get_free_axes(self, operand: Operand) -> frozenset[Instruction[Axis]]:
        if not isinstance(operand, Instruction):
            return frozenset()
        free_axes = self._free_axes
        for instruction in sort_topologically([operand], skip=free_axes):
            free_axes[instruction] = compute_free_axes(
                instruction.op, instruction, instruction.operands, free_axes
            )
        return free_axes.get(operand, frozenset())  # type: ignore[return-value]

    def allocate_axes(
        self, lengths: Iterable[int], outer_indices: Iterable[Index] = ()
    ) -> list[Instruction[Axis]]:
        """Return an axis for each of `lengths`, at the lowest level that `outer_indices` do not use.

        Equal computations then share their instructions and their loop.
        """
        used_axes = {
            axis
            for index in outer_indices
            if isinstance(index, AffineIndex)
            for term, _ in index.terms
            for axis in self.get_free_axes(term)
        }
        axes = []
        for length in lengths:
            level = 0
            while (axis := self.emit(Axis(length, level))) in used_axes:
                level += 1
            used_axes.add(axis)
            axes.append(axis)
        return axes

    def reduce(self, axes: Iterable[Instruction[Axis]], value: Operand, is_sum: bool = True) -> Operand:
        """Return the sum or the maximum of `value` over `axes`."""
        for axis in reversed(list(axes)):
            if axis in self.get_free_axes(value):
                value = self.emit(Reduce(is_sum), axis, value)
            elif is_sum:
                value = self.emit(ops.mul, value, float(axis.op.length))
        return value

    @staticmethod
    def sort_axes(axes: Iterable[Instruction[Axis]]) -> list[Instruction[Axis]]:
        """Return `axes` from the outermost loop to the innermost."""
        return sorted(axes, key=lambda axis: (axis.op.level == BATCH_AXIS_LEVEL, axis.index))

    # Buffers

    def load(self, buffer: Operand, index: Index, dtype: str = "f8") -> Instruction:
        stride, index_operands = _split_index(index)
        return self.emit(Load(stride, dtype), buffer, *index_operands)

    def store(
        self,
        size: int,
        axes: Sequence[Instruction],
        indexed_values: Iterable[tuple[Index, Operand]],
        accumulates: bool,
        starts_at_negative_zero: bool = False,
    ) -> Instruction:
        """Return a buffer of `size` elements with each value at its index, for every index of `axes`."""
        check_memory_limit(size, "one array")
        strides = []
        operands: list[Operand] = list(axes)
        for index, value in indexed_values:
            stride, index_operands = _split_index(index)
            strides.append(stride)
            operands += value, *index_operands
        op = Store(size, len(axes), tuple(strides), accumulates, starts_at_negative_zero)
        return self.emit(op, *operands)

    def store_elements(self, size: int, compute_element: Callable[[Index], Operand]) -> Instruction:
        """Return a buffer that holds `compute_element(index)` at each index below `size`."""
        if size < MIN_VECTOR_STORE_SIZE:
            elements = [(index, compute_element(index)) for index in range(size)]
            return self.store(size, [], elements, accumulates=False)
        [axis] = self.allocate_axes([size])
        axis_index = make_index(axis)
        return self.store(size, [axis], [(axis_index, compute_element(axis_index))], accumulates=False)

    def store_scalars(self, scalars: Sequence[Operand]) -> Instruction:
        """Return a buffer of `scalars`. If all but zeros are loads from one buffer, a loop copies them."""
        loads = [scalar for scalar in scalars if has_op(scalar, Load)]
        sources = {(load.operands, load.op.stride.steps, load.op.dtype) for load in loads}
        zero_count = sum(isinstance(x, float) and x == 0 and not np.signbit(x) for x in scalars)
        if len(scalars) < MIN_COPY_LOOP_LENGTH or len(sources) != 1 or len(loads) + zero_count < len(scalars):
            return self.store(len(scalars), [], enumerate(scalars), accumulates=False)
        buffer, *index_operands = loads[0].operands
        stride, dtype = loads[0].op.stride, loads[0].op.dtype
        offsets = np.array([x.op.stride.start - stride.start if has_op(x, Load) else 0 for x in scalars])

        def load_element(index: Index) -> Operand:
            if not zero_count and len(np.unique(np.diff(offsets))) == 1:
                offset = index, int(offsets[1])
            else:
                offset_table = self.make_constant_buffer(offsets.astype(np.int32))
                offset = make_index(self.load(offset_table, index, "i4")), 1
            element = self.load(
                buffer, combine_indices(0, [(join_index(stride, index_operands), 1), offset]), dtype
            )
            if not zero_count:
                return element
            return self.emit(
                ops.where, self.load(self.make_constant_buffer(is_load), index, "u1"), element, 0.0
            )

        is_load = np.array([has_op(scalar, Load) for scalar in scalars])
        return self.store_elements(len(scalars), load_element)

    def add_buffers(self, size: int, buffers: Sequence[Operand]) -> Operand:
        """Return the elementwise sum of `buffers`, which is zeros if there are none."""
        if len(buffers) < 2:
            return buffers[0] if buffers else self.store(size, [], [], accumulates=True)
        return self.store_elements(
            size, lambda index: self.emit(ops.total, *[self.load(buffer, index) for buffer in buffers])
        )

    def make_zero_like(self, operand: Operand) -> Operand:
        size = get_buffer_size(operand)
        return 0.0 if size is None else self.add_buffers(size, [])

    def load_row(self, buffer: Operand, row: Operand, size: int | None) -> Operand:
        """Return one iteration's part of a stacked result: a buffer of `size`, or a scalar for None."""
        if size is None:
            return self.load(buffer, make_index(row))
        return self.store_elements(
            size, lambda index: self.load(buffer, combine_indices(0, [(make_index(row), size), (index, 1)]))
        )

    def make_constant_buffer(self, array: np.ndarray) -> Instruction:
        """Return a buffer with a row-major copy of `array`, shared with earlier uses of the same data."""
        key = array.__array_interface__["data"][0], array.shape, array.strides, array.dtype
        cached = self._constant_buffers.get(key)
        if cached is None or cached.op.array.tobytes() != array.tobytes():
            check_memory_limit(array.size, "one array")
            self._constant_buffers[key] = self.emit(ConstantBuffer(array.size, np.array(array, order="C")))
        return self._constant_buffers[key]

    # Loops

    def build_loop(
        self,
        length: int | None,
        initial_carries: Sequence[Operand],
        build_body: LoopBody,
        is_reversed: bool = False,
        has_condition: bool = False,
        is_stateless: bool = False,
    ) -> list[Instruction]:
        """Emit a loop, and return its final carries, its stacked results and its summed buffers.

        With a `length`, the stacked results end with the carries before each iteration, for a backward pass.
        """
        iteration: Instruction = Instruction()
        carries = list(map(create_placeholder, initial_carries))
        outer_start, self.loop_body_start = self.loop_body_start, iteration.index
        try:
            next_carries, stacked, summed = build_body(iteration, carries)
        finally:
            self.loop_body_start = outer_start
        stacked = [*stacked, *carries] if length else stacked
        results = [*next_carries, *stacked, *summed]
        body, invariants = self._extract_body([iteration, *carries], results)
        op = Loop(
            body, len(carries), len(stacked), length, is_reversed, has_condition or not length, is_stateless
        )
        loop = self.emit(op, *initial_carries, *invariants)
        return [self.get_loop_result(loop, position) for position in range(len(results))]

    def _extract_body(
        self, loop_inputs: list[Instruction], results: list[Operand]
    ) -> tuple[Program, list[Instruction]]:
        """Return a closed program for `results`, and the loop invariants that become its further inputs.

        An invariant is hoisted out of the loop only if it is one scalar or one buffer.
        """
        instructions = sort_topologically(results)
        varying = set(loop_inputs)
        for instruction in instructions:
            if not varying.isdisjoint(instruction.operands):
                varying.add(instruction)
        varying.update(filter(self.get_free_axes, instructions))
        invariants = _find_loop_invariants(results, varying)
        placeholders = {invariant: create_placeholder(invariant) for invariant in invariants}
        replacements = rewrite_instructions(
            sort_topologically(results, skip=placeholders),
            lambda instruction, operands: self.emit(instruction.op, *operands),
            placeholders,
        )
        body_results = [replacements.get(result, result) for result in results]
        return Program([*loop_inputs, *placeholders.values()], body_results), invariants

    def get_loop_result(self, loop: Instruction[Loop], position: int) -> Instruction:
        op = loop.op
        size = get_buffer_size(op.body.results[position])
        if op.length is not None and 0 <= position - op.carry_count < op.stacked_count:
            size = op.length * (size or 1)
        return self.emit(LoopResult(position, size), loop)

    def inline_program(self, program: Program, inputs: Sequence[Operand]) -> list[Operand]:
        """Emit a copy of `program` on `inputs`, and return its results."""

        def emit_copy(op: IrOp, operands: list[Operand]) -> Operand:
            return self.store_scalars(operands) if is_scalar_list(op) else self.emit(op, *operands)

        return program.evaluate(inputs, emit_copy)


def is_scalar_list(op: IrOp | None) -> bool:
    """Whether `op` stores its operands as consecutive elements, and nothing else."""
    if not isinstance(op, Store) or op.accumulates or op.axis_count or len(op.strides) != op.size:
        return False
    return op.strides == tuple(Stride(index, ()) for index in range(op.size))


def create_placeholder(operand: Operand) -> Instruction:
    """Return a new input of the same type as `operand`."""
    size = get_buffer_size(operand)
    return Instruction() if size is None else BufferInput(size)


def _find_loop_invariants(results: Sequence[Operand], varying: set[Instruction]) -> list[Instruction]:
    """Return what `results` and the `varying` instructions read from outside the loop, in creation order."""
    visited: set[Instruction] = set()
    pending = list(results)
    while pending:
        operand = pending.pop()
        if isinstance(operand, Instruction) and operand not in visited:
            visited.add(operand)
            if operand in varying:
                pending += operand.operands
    return sorted(visited - varying, key=lambda instruction: instruction.index)
