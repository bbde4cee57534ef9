"""The IR's ops that are not scalar arithmetic: axes, reductions, buffers and loops.

An instruction that depends on an `Axis` stands for one scalar at each index of that axis. The axis is *free*
in the instruction until a `Reduce` or a `Store` binds it. A buffer is an instruction too, and has a `size`.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from .program import Instruction, IrOp, Operand, Program
from .program import StructuralOp as StructuralOp

BATCH_AXIS_LEVEL = -1  # of the axis over a batch's rows. It is the innermost, so vectors run along it


class BufferInput(Instruction[None]):
    """An input of a program that is a buffer of `size` elements."""

    __slots__ = ("size",)
    size: int

    def __init__(self, size: int) -> None:
        super().__init__()
        object.__setattr__(self, "size", size)


class Stride(NamedTuple):
    """An affine index into a buffer: `start`, plus each of `steps` times one index operand."""

    start: int
    steps: tuple[int, ...]


@dataclass(frozen=True)
class Constant(StructuralOp):
    """A float constant as an instruction. Only lowered programs have these."""

    value: float


@dataclass(frozen=True)
class Axis(StructuralOp):
    """An index that runs from 0 to `length` − 1. `level` distinguishes nested axes of equal length."""

    length: int
    level: int


@dataclass(frozen=True)
class Reduce(StructuralOp):
    """Reduce operand 1 over the axis in operand 0: a sum if `is_sum`, otherwise a maximum."""

    is_sum: bool


@dataclass(frozen=True)
class Load(StructuralOp):
    """Read an element of `dtype` from the buffer in operand 0. The other operands are `stride`'s indices."""

    stride: Stride
    dtype: str = "f8"


@dataclass(frozen=True)
class Store(StructuralOp):
    """Create a buffer of `size` elements.

    The operands are `axis_count` axes and then, for each of `strides`, a value and the stride's indices.
    If `accumulates`, the values are added to zeros. Otherwise each element is written exactly once.
    A lowered store may have one more operand: a `Store` or a `Reduce` that must run before it.
    """

    size: int
    axis_count: int
    strides: tuple[Stride, ...]
    accumulates: bool
    starts_at_negative_zero: bool = False  # x + −0 is x for every x, but −0 + 0 is 0

    def iterate_parts[T](self, operands: Sequence[T]) -> Iterator[tuple[int, Stride, Sequence[T]]]:
        """Yield, for each stride, its value's position in `operands`, the stride, and its indices."""
        position = self.axis_count
        for stride in self.strides:
            yield position, stride, operands[position + 1 : position + 1 + len(stride.steps)]
            position += 1 + len(stride.steps)


@dataclass(frozen=True)
class MatMul(StructuralOp):
    """Multiply a `rows` × `depth` buffer by a `depth` × `columns` one.

    An operand is row-major, or column-major where `is_transposed` says so. The result is row-major.
    """

    rows: int
    depth: int
    columns: int
    is_transposed: tuple[bool, bool]

    @property
    def size(self) -> int:
        return self.rows * self.columns

    def build_adjoint_product[T](self, position: int, adjoint: T, other_operand: T) -> tuple[MatMul, T, T]:
        """Return the op and operands that give the adjoint of operand `position`, in its layout."""
        rows, depth, columns = self.rows, self.depth, self.columns
        is_left_transposed, is_right_transposed = self.is_transposed
        if position == 0 and not is_left_transposed:
            return MatMul(rows, columns, depth, (False, not is_right_transposed)), adjoint, other_operand
        if position == 0:
            return MatMul(depth, columns, rows, (is_right_transposed, True)), other_operand, adjoint
        if not is_right_transposed:
            return MatMul(depth, rows, columns, (not is_left_transposed, False)), other_operand, adjoint
        return MatMul(columns, rows, depth, (True, is_left_transposed)), adjoint, other_operand


@dataclass(frozen=True, eq=False)
class ConstantBuffer(StructuralOp):
    """A buffer that holds the elements of `array`."""

    size: int
    array: np.ndarray


@dataclass(frozen=True, eq=False)
class BufferAlias(StructuralOp):
    """The buffer in operand 0 as a distinct instruction, to differentiate by."""

    size: int


@dataclass(frozen=True, eq=False)
class Loop(StructuralOp):
    """Run `body` `length` times, or while its condition holds.

    The operands are the `carry_count` initial carries and then the loop invariants. The body's inputs are
    the iteration number and then those. Its results are the next carries, `stacked_count` results that are
    kept for every iteration, and buffers that are summed over the iterations. If `has_condition`, as a loop
    without a `length` must, the last result says whether the iteration takes effect.
    """

    body: Program
    carry_count: int
    stacked_count: int
    length: int | None
    is_reversed: bool
    has_condition: bool
    is_stateless: bool  # its only carry is the program's status


@dataclass(frozen=True)
class LoopResult(StructuralOp):
    """Result `position` of the loop in operand 0: a buffer of `size` elements, or a scalar for None."""

    position: int
    size: int | None


def get_buffer_size(operand: Operand) -> int | None:
    """Return the element count of `operand`, or None if it is not a buffer."""
    if isinstance(operand, BufferInput):
        return operand.size
    return None if isinstance(operand, float) else getattr(operand.op, "size", None)


def walk_instructions(instructions: Iterable[Instruction[IrOp]]) -> Iterator[Instruction[IrOp]]:
    """Yield `instructions`, and those of their loop bodies."""
    for instruction in instructions:
        yield instruction
        if isinstance(instruction.op, Loop):
            yield from walk_instructions(instruction.op.body.instructions)


def compute_balanced_chunk_size(total: int, max_size: int) -> int:
    """Return the chunk size that cuts `total` into the fewest chunks of at most `max_size`, most evenly."""
    chunk_count = -(-total // max_size)
    return -(-total // chunk_count)


def compute_free_axes[T](
    op: IrOp | None, instruction: T, operands: Sequence[T | float], free_axes: Mapping[T, frozenset[T]]
) -> frozenset[T]:
    """Return the free axes of `instruction`, given those of its `operands` in `free_axes`."""
    if type(op) is Axis:
        return frozenset([instruction])
    if type(op) is Store:
        return frozenset()
    axes: frozenset[T] = frozenset()
    for operand in operands:
        if (
            not isinstance(operand, float)
            and (operand_axes := free_axes.get(operand))
            and operand_axes is not axes
        ):
            axes = axes | operand_axes if axes else operand_axes
    return axes - {operands[0]} if type(op) is Reduce else axes
