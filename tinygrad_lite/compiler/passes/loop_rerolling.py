"""Find the vectors of isomorphic instructions, such as a layer's activations, that one loop can compute.

A vector can be rerolled if it matches a pattern that gives its element at a symbolic index.
"""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

from ...core import ops
from ..ir.program import Instruction, IrOp, Operand
from .dot_fusion import Vector, split_dot_operands
from .matmul_recognition import MatrixProduct, ScheduleStep

MIN_LOOP_LENGTH = 8  # a vector register may hold that many elements
MAX_PATTERN_DEPTH = 50  # nested `Elementwise` patterns


@dataclass(frozen=True)
class Broadcast:
    """Every element is the same operand."""


@dataclass(frozen=True)
class SharedVector:
    """No element depends on the row."""


@dataclass(frozen=True)
class RowSlice:
    """The elements are consecutive inputs of the row, from `first_column`."""

    first_column: int


@dataclass(frozen=True)
class ProductSlice:
    """The elements are consecutive results of a matrix product for one vector."""


@dataclass(frozen=True)
class Elementwise:
    """Element i is `op` applied to element i of each of `operand_vectors`."""

    op: IrOp
    operand_vectors: list[Vector]


type VectorPattern = Broadcast | SharedVector | RowSlice | ProductSlice | Elementwise


def split_sum(instruction: Instruction) -> tuple[list[Vector], Vector]:
    """Return the vectors whose elementwise product a dot or a total sums, and its bias.

    For any other `instruction`, both are empty.
    """
    if instruction.op is ops.dot:
        left, right, bias = split_dot_operands(instruction.operands)
        return [left, right], bias
    return [instruction.operands] if instruction.op is ops.total else [], ()


class RerollingAnalysis:
    """Which steps of `schedule` can read their vectors in a loop.

    `row_columns` maps each input of the row to its column. A dot or a total is rerolled only if
    `rerolls_sums`, since that reorders its terms.
    """

    def __init__(
        self, schedule: Iterable[ScheduleStep], row_columns: Mapping[Operand, int], rerolls_sums: bool
    ) -> None:
        self._row_columns = row_columns
        self._varying = set(row_columns)
        # For each dot of a matrix product: the first dot for the same vector, and the matrix row.
        self._dot_positions: dict[Operand, tuple[Instruction, int]] = {}
        self._patterns: dict[Vector, VectorPattern | None] = {}
        self._rerolled_vectors: dict[Instruction, list[Vector]] = {}
        for step in schedule:
            if isinstance(step, MatrixProduct):
                self._try_rerolling(step.first_dot, step.vectors)
                for dots in step.dots:
                    self._dot_positions.update({dot: (dots[0], row) for row, dot in enumerate(dots)})
                    self._varying.update(dots)
            elif not self._varying.isdisjoint(step.operands):
                if rerolls_sums:
                    self._try_rerolling(step, split_sum(step)[0])
                self._varying.add(step)

    def is_rerolled(self, step: ScheduleStep) -> bool:
        """Whether a loop computes the vectors of `step`: a matrix product, a dot or a total."""
        return (step.first_dot if isinstance(step, MatrixProduct) else step) in self._rerolled_vectors

    def match_pattern(self, vector: Vector, depth: int = 0) -> VectorPattern | None:
        """Return the pattern of `vector`, which is nested in `depth` others, or None if it has none."""
        if vector not in self._patterns:
            self._patterns[vector] = self._find_pattern(vector, depth) if depth < MAX_PATTERN_DEPTH else None
        return self._patterns[vector]

    def iterate_shared_vectors(self) -> Iterator[Vector]:
        """Yield each `SharedVector` that the rerolled loops read."""
        visited: set[Vector] = set()
        pending = [vector for vectors in self._rerolled_vectors.values() for vector in vectors]
        while pending:
            vector = pending.pop()
            if vector in visited:
                continue
            visited.add(vector)
            match self._patterns[vector]:
                case Elementwise(_, operand_vectors):
                    pending += operand_vectors
                case SharedVector():
                    yield vector

    def _try_rerolling(self, instruction: Instruction, vectors: list[Vector]) -> None:
        if vectors and len(vectors[0]) >= MIN_LOOP_LENGTH and all(map(self.match_pattern, vectors)):
            self._rerolled_vectors[instruction] = vectors

    def _find_pattern(self, vector: Vector, depth: int) -> VectorPattern | None:
        if len(set(vector)) == 1:
            return Broadcast()
        if self._varying.isdisjoint(vector):
            return SharedVector()
        if vector[0] in self._row_columns:
            first_column = self._row_columns[vector[0]]
            is_consecutive = all(
                self._row_columns.get(element) == column
                for column, element in enumerate(vector, first_column)
            )
            return RowSlice(first_column) if is_consecutive else None
        if vector[0] in self._dot_positions:
            first_dot, first_row = self._dot_positions[vector[0]]
            is_consecutive = all(
                self._dot_positions.get(element) == (first_dot, row)
                for row, element in enumerate(vector, first_row)
            )
            return ProductSlice() if is_consecutive else None
        return self._match_elementwise(vector, depth)

    def _match_elementwise(self, vector: Vector, depth: int) -> Elementwise | None:
        if any(element not in self._varying or element in self._dot_positions for element in vector):
            return None
        instructions = [element for element in vector if isinstance(element, Instruction)]
        op = instructions[0].op
        signatures = {(instruction.op, len(instruction.operands)) for instruction in instructions}
        if op is None or len(signatures) > 1:
            return None
        operand_vectors = list(zip(*[instruction.operands for instruction in instructions]))
        if all(self.match_pattern(operand_vector, depth + 1) for operand_vector in operand_vectors):
            return Elementwise(op, operand_vectors)
        return None
