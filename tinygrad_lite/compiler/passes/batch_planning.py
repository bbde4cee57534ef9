"""Plan how to vectorise one row's program over a batch: its schedule, its batch size and its matrices.

batching.py emits the plan.
"""

from collections.abc import Sequence

import numpy as np

from ...arrays.protocols import LONG
from ..ir.builder import Builder, is_scalar_list
from ..ir.program import Instruction, Operand, Program
from ..ir.structural_ops import BATCH_AXIS_LEVEL, Axis, StructuralOp, compute_balanced_chunk_size
from .dot_fusion import Vector
from .loop_rerolling import RerollingAnalysis, RowSlice
from .matmul_recognition import MatrixProduct, ScheduleStep, recognize_matrix_products
from .parameter_layout import ParameterIndices

MAX_BATCH_SIZE = 128
MAX_CACHED_ELEMENTS = 1 << 16  # of a batch's intermediate values, which should stay in the processor's cache
MAX_UNROLLED_PARAMETERS = 128  # unbatched straight-line code keeps this many in registers between steps


class BatchPlan:
    """The plan for `program`, whose first `row_width` inputs are a row's and whose others are parameters.

    `parameter_indices` are the indices of those other inputs in the flat array of parameters.

    `batch_size` is a multiple of the vector length, at most `lane_count`, and is balanced so that
    `row_count` rows need little padding. It is 1 for a program that has axes or loops of its own.

    Sums are reordered only if `trained_count`, the count of leading parameters that are trained, is positive.
    Without `recognizes_matmuls`, the schedule is the program's instructions.
    """

    def __init__(
        self,
        program: Program,
        row_width: int,
        parameter_indices: Sequence[int],
        row_count: int,
        lane_count: int,
        trained_count: int = 0,
        recognizes_matmuls: bool = True,
    ) -> None:
        self.row_columns: dict[Operand, int] = dict(zip(program.inputs, range(row_width)))
        self.parameter_indices: dict[Operand, int] = dict(
            zip(program.inputs[row_width:], parameter_indices, strict=True)
        )
        self.schedule: Sequence[ScheduleStep] = program.instructions
        self.results = program.results
        self.batch_size = 1
        self.rerolling = RerollingAnalysis([], {}, rerolls_sums=False)
        self._lane_count = lane_count
        if any(isinstance(instruction.op, StructuralOp) for instruction in program.instructions):
            return
        is_batched = row_count > 1 and 3 * row_count > lane_count
        if recognizes_matmuls:
            self.schedule, self.results = recognize_matrix_products(
                program, row_width, trained_count, is_batched
            )
            stays_unrolled = (
                not is_batched
                and len(parameter_indices) <= MAX_UNROLLED_PARAMETERS
                and MatrixProduct not in map(type, self.schedule)
            )
            rerolls_sums = trained_count > 0 and not stays_unrolled
            self.rerolling = RerollingAnalysis(self.schedule, self.row_columns, rerolls_sums)
        if is_batched:
            self.batch_size = self._choose_batch_size(row_count)

    def emit_batch_axes(self, builder: Builder) -> list[Instruction[Axis]]:
        """Return the axis over the batch's rows, or no axis if `batch_size` is 1."""
        return [builder.emit(Axis(self.batch_size, BATCH_AXIS_LEVEL))] if self.batch_size > 1 else []

    def find_parameter_indices(self, matrix: Sequence[Vector]) -> ParameterIndices | None:
        """Return the parameter index of each element of `matrix`, or None if any is not a parameter."""
        try:
            return np.array([list(map(self.parameter_indices.__getitem__, row)) for row in matrix])
        except KeyError:
            return None

    def has_row_major_input(self, product: MatrixProduct) -> bool:
        """Whether the vector of `product` is a slice of the row, and is stored as the data is: row-major.

        Other vectors are stored with the batch axis innermost.
        """
        if not self.rerolling.is_rerolled(product) or len(product.vectors) != 1:
            return False
        return isinstance(self.rerolling.match_pattern(product.vectors[0]), RowSlice)

    def find_parameter_matrices(self) -> list[ParameterIndices]:
        """Return the matrices and vectors of parameters that are read as buffers, each in its best layout."""
        matrices = [
            self.find_parameter_indices([vector]) for vector in self.rerolling.iterate_shared_vectors()
        ]
        for step in self.schedule:
            if isinstance(step, MatrixProduct):
                indices = self.find_parameter_indices(step.matrix)
                if indices is not None:
                    matrices.append(indices.T if self._prefers_column_major(step) else indices)
            elif is_scalar_list(step.op) and len(step.operands) >= LONG:
                matrices.append(self.find_parameter_indices([step.operands]))
        return [indices for indices in matrices if indices is not None]

    def _choose_batch_size(self, row_count: int) -> int:
        vector_length = min(self._lane_count, 1 << (row_count - 1).bit_length())
        elements_per_row = sum(
            len(step.matrix) if isinstance(step, MatrixProduct) else len(step.operands) // 2
            for step in self.schedule
        )
        max_batch_size = min(MAX_BATCH_SIZE, MAX_CACHED_ELEMENTS // max(elements_per_row, 1))
        max_vector_count = max(1, max_batch_size // vector_length)
        return vector_length * compute_balanced_chunk_size(-(-row_count // vector_length), max_vector_count)

    def _prefers_column_major(self, product: MatrixProduct) -> bool:
        """Whether vectors along the matrix's columns need less padding or, in a tie, less transposing."""
        height, depth = len(product.matrix), len(product.matrix[0])
        column_padding = -height % self._lane_count / height
        row_padding = -depth % self._lane_count / depth
        if column_padding != row_padding:
            return column_padding < row_padding
        return self.batch_size == 1 or (height < depth and not self.has_row_major_input(product))
