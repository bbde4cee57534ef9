"""Emit one row's program along a batch axis, as `vmap` does, following a plan from batch_planning.py.

A scalar op is batched by its operands' free axis, so it is copied unchanged. A recognised matrix product
becomes one `MatMul` for the whole batch, and a rerolled sum becomes a `Reduce`.
"""

from collections.abc import Callable, Sequence
from functools import partial, reduce

import numpy as np

from ...core import ops
from ..ir.builder import Builder, Index, combine_indices, is_scalar_list, make_index
from ..ir.program import Instruction, Operand
from ..ir.structural_ops import Axis, Load, MatMul, Stride, get_buffer_size
from .batch_planning import BatchPlan
from .dot_fusion import Vector
from .loop_rerolling import Broadcast, Elementwise, ProductSlice, RowSlice, SharedVector, split_sum
from .matmul_recognition import Matrix, MatrixProduct
from .parameter_layout import ParameterLayout

type ColumnLoader = Callable[[Index], Operand]  # emits a read of one column of the current row

MAX_REGISTER_GROUP_SIZE = 32  # about this many scalar parameters fit in registers


def emit_batch(
    builder: Builder,
    plan: BatchPlan,
    layout: ParameterLayout,
    parameter_groups: Sequence[Operand],
    load_column: ColumnLoader,
) -> list[Operand]:
    """Emit `plan`, and return its results, in which the batch axis is free.

    `parameter_groups` are the operands that hold the groups of `layout`.
    """
    return _BatchEmitter(builder, plan, layout, parameter_groups, load_column).emit_results()


class _BatchEmitter:
    """The state of `emit_batch`: what it has emitted for each scalar, vector and matrix of the plan."""

    def __init__(
        self,
        builder: Builder,
        plan: BatchPlan,
        layout: ParameterLayout,
        parameter_groups: Sequence[Operand],
        load_column: ColumnLoader,
    ) -> None:
        self._builder = builder
        self._plan = plan
        self._layout = layout
        self._parameter_groups = parameter_groups
        self._load_column = load_column
        self._batch_axes = plan.emit_batch_axes(builder)
        self._row_index = make_index(self._batch_axes[0]) if self._batch_axes else 0
        self._emitted_operands: dict[Instruction, Operand] = {}
        self._per_row_loads: dict[tuple[Operand, int], Operand] = {}  # by parameter group and offset
        self._vector_elements: dict[Vector, Operand] = {}
        self._matrix_buffers: dict[Matrix, tuple[Operand, bool]] = {}
        # For each dot of a matrix product: the MatMul, the dot's index in it, and the step to the next dot.
        self._dot_locations: dict[Operand, tuple[Operand, Index, int]] = {}

    def emit_results(self) -> list[Operand]:
        varying = set(self._plan.row_columns)
        for step in self._plan.schedule:
            if isinstance(step, MatrixProduct):
                self._emit_matrix_product(step)
                varying.update(*step.dots)
                continue
            is_varying = not varying.isdisjoint(step.operands)
            if is_varying:
                varying.add(step)
            if self._plan.rerolling.is_rerolled(step):
                self._emitted_operands[step] = self._emit_rerolled_sum(step)
            elif is_scalar_list(step.op) and step.operands:
                self._emitted_operands[step], _ = self._emit_matrix_buffer((step.operands,))
            else:
                is_per_row = is_varying and self._batch_axes
                operands = map(
                    self._emit_per_row_operand if is_per_row else self._emit_operand, step.operands
                )
                self._emitted_operands[step] = self._builder.emit(step.op, *operands)
        return list(map(self._emit_operand, self._plan.results))

    def _locate_parameter(self, parameter: Operand) -> tuple[Operand, int]:
        group_index, offset = self._layout.locate_parameter(self._plan.parameter_indices[parameter])
        return self._parameter_groups[group_index], offset

    def _emit_operand(self, operand: Operand) -> Operand:
        """Return the batched form of `operand`. An input or a matrix product's dot is loaded on first use."""
        if not isinstance(operand, Instruction):
            return operand
        if operand not in self._emitted_operands:
            self._emitted_operands[operand] = self._emit_load(operand)
        return self._emitted_operands[operand]

    def _emit_load(self, operand: Instruction) -> Operand:
        if operand in self._dot_locations:
            matmul, index, _ = self._dot_locations[operand]
            return self._builder.load(matmul, index)
        if operand in self._plan.row_columns:
            return self._load_column(self._plan.row_columns[operand])
        group, offset = self._locate_parameter(operand)
        return group if get_buffer_size(group) is None else self._builder.load(group, offset)

    def _emit_per_row_operand(self, operand: Operand) -> Operand:
        """Like `_emit_operand`, but load a parameter of a large group inside the loop over the rows.

        Its adjoint then accumulates in memory, and needs no register.
        """
        if operand not in self._plan.parameter_indices:
            return self._emit_operand(operand)
        group, offset = self._locate_parameter(operand)
        if (get_buffer_size(group) or 0) <= MAX_REGISTER_GROUP_SIZE:
            return self._emit_operand(operand)
        if (group, offset) not in self._per_row_loads:
            load = Load(Stride(offset, (0,)))
            self._per_row_loads[group, offset] = self._builder.emit(load, group, *self._batch_axes)
        return self._per_row_loads[group, offset]

    def _emit_matrix_buffer(self, matrix: Matrix) -> tuple[Operand, bool]:
        """Return a buffer that holds `matrix`, and whether it is column-major."""
        if matrix not in self._matrix_buffers:
            parameter_indices = self._plan.find_parameter_indices(matrix)
            location = None if parameter_indices is None else self._layout.find_matrix(parameter_indices)
            if location is None:
                self._matrix_buffers[matrix] = self._store_matrix(matrix), False
            else:
                group_index, is_transposed = location
                self._matrix_buffers[matrix] = self._parameter_groups[group_index], is_transposed
        return self._matrix_buffers[matrix]

    def _store_matrix(self, matrix: Matrix) -> Operand:
        elements = [self._emit_operand(element) for row in matrix for element in row]
        if all(isinstance(element, float) for element in elements):
            return self._builder.make_constant_buffer(np.array(elements))
        return self._builder.store_scalars(elements)

    def _emit_vector_axis(self, vector: Vector) -> Instruction[Axis]:
        return self._builder.emit(Axis(len(vector), 0))

    def _emit_vector_element(self, vector: Vector) -> Operand:
        """Return the element of a rerolled `vector` at the index of its axis."""
        if vector in self._vector_elements:
            return self._vector_elements[vector]
        builder, index = self._builder, make_index(self._emit_vector_axis(vector))
        match self._plan.rerolling.match_pattern(vector):
            case Broadcast():
                element = self._emit_operand(vector[0])
            case SharedVector():
                buffer, _ = self._emit_matrix_buffer((vector,))
                element = builder.load(buffer, index)
            case RowSlice(first_column):
                element = self._load_column(combine_indices(first_column, [(index, 1)]))
            case ProductSlice():
                matmul, first_index, step = self._dot_locations[vector[0]]
                element = builder.load(matmul, combine_indices(0, [(index, step), (first_index, 1)]))
            case Elementwise(op, operand_vectors):
                element = builder.emit(op, *map(self._emit_vector_element, operand_vectors))
            case None:
                raise AssertionError("a rerolled vector must match a pattern")
        self._vector_elements[vector] = element
        return element

    def _emit_rerolled_sum(self, instruction: Instruction) -> Operand:
        """Emit a dot or a total as a reduction over the axis of its vectors."""
        builder = self._builder
        vectors, bias = split_sum(instruction)
        term = reduce(partial(builder.emit, ops.mul), map(self._emit_vector_element, vectors))
        total = builder.reduce([self._emit_vector_axis(vectors[0])], term)
        return builder.emit(ops.add, total, self._emit_operand(bias[0])) if bias else total

    def _emit_matrix_product(self, product: MatrixProduct) -> None:
        """Emit one MatMul with a column for each vector of `product` and each row of the batch."""
        builder, batch_size, first_vector = self._builder, self._plan.batch_size, product.vectors[0]
        matrix_buffer, is_matrix_transposed = self._emit_matrix_buffer(product.matrix)
        height, depth = len(product.matrix), len(first_vector)
        column_count = len(product.vectors) * batch_size
        is_input_transposed = self._plan.has_row_major_input(product)

        def compute_index(element_index: Index, vector_index: int) -> Index:
            weighted_indices = [(element_index, column_count), (self._row_index, 1)]
            return combine_indices(vector_index * batch_size, weighted_indices)

        if is_input_transposed:
            axes = [*self._batch_axes, self._emit_vector_axis(first_vector)]
            index = combine_indices(0, [(self._row_index, depth), (make_index(axes[-1]), 1)])
            indexed_values = [(index, self._emit_vector_element(first_vector))]
        elif self._plan.rerolling.is_rerolled(product):
            axes = [self._emit_vector_axis(first_vector), *self._batch_axes]
            indexed_values = [
                (compute_index(make_index(axes[0]), vector_index), self._emit_vector_element(vector))
                for vector_index, vector in enumerate(product.vectors)
            ]
        else:
            axes = self._batch_axes
            indexed_values = [
                (compute_index(element_index, vector_index), self._emit_operand(element))
                for vector_index, vector in enumerate(product.vectors)
                for element_index, element in enumerate(vector)
            ]
        input_buffer = builder.store(depth * column_count, axes, indexed_values, accumulates=False)
        if column_count == 1:  # the transposed product, so that SIMD vectors run along the results
            op = MatMul(1, depth, height, (False, not is_matrix_transposed))
            matmul = builder.emit(op, input_buffer, matrix_buffer)
        else:
            op = MatMul(height, depth, column_count, (is_matrix_transposed, is_input_transposed))
            matmul = builder.emit(op, matrix_buffer, input_buffer)
        for vector_index, dots in enumerate(product.dots):
            for row, dot in enumerate(dots):
                self._dot_locations[dot] = matmul, compute_index(row, vector_index), column_count
