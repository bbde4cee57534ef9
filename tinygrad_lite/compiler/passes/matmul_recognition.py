"""Recognise the matrix products in a scalar program.

The program computes one row. An operand *varies* if it depends on the row's inputs, and is otherwise
*shared* by all rows, as a weight is. Dots of shared vectors with the same varying vector are one
matrix-vector product.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import partial
from typing import NamedTuple

from ...core import ops
from ..ir.program import Instruction, IrOp, Operand, Program
from ..ir.rewrite import rewrite_program, run_passes
from .dot_fusion import MIN_FUSED_PRODUCTS, Vector, fuse_dot_products, make_dot, split_dot_operands

type Matrix = tuple[Vector, ...]  # its rows

# A matrix with fewer elements runs as fast in straight-line code.
MIN_BATCHED_MATRIX_SIZE = 32
MIN_UNBATCHED_MATRIX_SIZE = 64


class MatrixProduct(NamedTuple):
    """`matrix` times each of `vectors`, which are independent. `dots[i][j]` is row j times vector i."""

    matrix: Matrix
    vectors: list[Vector]
    dots: list[list[Instruction]]

    @property
    def first_dot(self) -> Instruction:
        return self.dots[0][0]


type ScheduleStep = Instruction[IrOp] | MatrixProduct


def recognize_matrix_products(
    program: Program, row_width: int, trained_count: int, is_batched: bool
) -> tuple[list[ScheduleStep], Vector]:
    """Return a schedule of instructions and matrix products that computes `program`, and its results.

    The first `row_width` inputs are a row's, and the next `trained_count` are differentiated by. If
    `is_batched`, a product takes all the vectors that are ready for its matrix, such as a sentence's words.
    """
    row_inputs = program.inputs[:row_width]
    trained_inputs = program.inputs[row_width : row_width + trained_count]
    passes = [
        partial(_eliminate_common_subexpressions, trained_inputs=trained_inputs),
        partial(fuse_dot_products, is_training=trained_count > 0),
        partial(_isolate_weight_dots, row_inputs=row_inputs),
    ]
    program = run_passes(program, passes)
    min_matrix_size = MIN_BATCHED_MATRIX_SIZE if is_batched else MIN_UNBATCHED_MATRIX_SIZE
    dots_by_vector = _group_dots_by_vector(_find_weight_dots(program, row_inputs), min_matrix_size)
    matrix_dots = {dot for dots in dots_by_vector.values() for dot in dots}

    depths: dict[Operand, int] = {}  # the maximum count of matrix products on a path to each instruction
    for instruction in program.instructions:
        operand_depth = max([depths.get(operand, 0) for operand in instruction.operands], default=0)
        depths[instruction] = operand_depth + (instruction in matrix_dots)
    products: dict[tuple[Matrix, int | Vector], MatrixProduct] = {}
    for vector, dots in dots_by_vector.items():
        matrix = tuple([dot.operands[: len(vector)] for dot in dots])
        key = matrix, depths[dots[0]] if is_batched else vector
        product = products.setdefault(key, MatrixProduct(matrix, [], []))
        product.vectors.append(vector)
        product.dots.append(dots)

    schedule: list[ScheduleStep] = list(products.values())
    schedule += [instruction for instruction in program.instructions if instruction not in matrix_dots]
    schedule.sort(key=lambda step: depths[step.first_dot if isinstance(step, MatrixProduct) else step])
    return schedule, program.results


def find_matrix_inputs(program: Program) -> set[Instruction] | None:
    """Return the inputs to treat as shared, so that the matrix products of an unbatched `program` are found.

    The set is empty if every matrix is constant. None means that there is no matrix product.
    """
    # Either side of a dot may be a matrix's row, if it has only inputs and constants.
    rows_by_dot: dict[Instruction, dict[Vector, Vector]] = defaultdict(dict)  # then by the other side
    for dot in program.instructions:
        if dot.op is ops.dot and len(dot.operands) >= 4:
            left, right, _ = split_dot_operands(tuple(map(_strip_copies, dot.operands)))
            for row, vector in (left, right), (right, left):
                if all(map(_is_leaf, row)) and Instruction in map(type, vector):
                    rows_by_dot[dot][vector] = row
    candidates = [(dot, vector) for dot, rows in rows_by_dot.items() for vector in rows]
    dots_by_vector = _group_dots_by_vector(candidates, MIN_UNBATCHED_MATRIX_SIZE)
    if not dots_by_vector:
        return None
    matrix_inputs: set[Instruction] = set()
    for rows in rows_by_dot.values():
        vector = max(rows, key=lambda candidate: len(dots_by_vector.get(candidate, ())))
        if vector in dots_by_vector:
            matrix_inputs.update(element for element in rows[vector] if isinstance(element, Instruction))
    return matrix_inputs


def _group_dots_by_vector(
    dots_and_vectors: Iterable[tuple[Instruction, Vector]], min_matrix_size: int
) -> dict[Vector, list[Instruction]]:
    """Return the groups of dots that share a vector and form a matrix of at least `min_matrix_size`."""
    groups: dict[Vector, list[Instruction]] = defaultdict(list)
    for dot, vector in dots_and_vectors:
        groups[vector].append(dot)
    return {vector: dots for vector, dots in groups.items() if len(dots) * len(vector) >= min_matrix_size}


def _strip_copies(operand: Operand) -> Operand:
    while isinstance(operand, Instruction) and (operand.op is ops.identity or operand.op is ops.detach):
        [operand] = operand.operands
    return operand


def _is_leaf(operand: Operand) -> bool:
    return not isinstance(operand, Instruction) or operand.op is None


def _find_weight_dots(
    program: Program, row_inputs: Sequence[Instruction]
) -> list[tuple[Instruction, Vector]]:
    """Return each dot of a shared vector with a varying vector, without a bias, and that varying vector."""
    varying: set[Operand] = set(row_inputs)
    weight_dots: list[tuple[Instruction, Vector]] = []
    for instruction in program.instructions:
        if varying.isdisjoint(instruction.operands):
            continue
        varying.add(instruction)
        if instruction.op is ops.dot:
            weights, vector, bias = split_dot_operands(instruction.operands)
            if len(vector) >= 2 and not bias and varying.isdisjoint(weights) and varying.issuperset(vector):
                weight_dots.append((instruction, vector))
    return weight_dots


def _eliminate_common_subexpressions(program: Program, trained_inputs: Iterable[Instruction]) -> Program:
    """Merge equal instructions and remove copies, so that equal vectors and weights compare equal.

    A `detach` stays only if its operand depends on `trained_inputs`.
    """
    active: set[Operand] = set(trained_inputs)
    instructions_by_key: dict[tuple[IrOp | Instruction | str, ...], Instruction] = {}

    def merge_instruction(instruction: Instruction[IrOp], operands: Vector) -> Operand:
        op, is_active = instruction.op, not active.isdisjoint(operands)
        if op is ops.identity or (op is ops.detach and not is_active):
            return operands[0]
        # Constants are compared in hexadecimal, which distinguishes 0.0 from −0.0.
        key = op, *[operand if isinstance(operand, Instruction) else operand.hex() for operand in operands]
        if key not in instructions_by_key:
            instructions_by_key[key] = Instruction(op, operands)
            if is_active:
                active.add(instructions_by_key[key])
        return instructions_by_key[key]

    return rewrite_program(program, merge_instruction)


def _isolate_weight_dots(program: Program, row_inputs: Iterable[Instruction]) -> Program:
    """Move each dot's products of a shared and a varying factor to a new dot, shared factors on the left."""
    varying: set[Operand] = set(row_inputs)

    def split_dot(operands: Vector) -> Instruction:
        left, right, bias = split_dot_operands(operands)
        weight_pairs, other_pairs = [], []
        for left_factor, right_factor in zip(left, right):
            if (left_factor in varying) == (right_factor in varying):
                other_pairs.append((left_factor, right_factor))
            elif left_factor in varying:
                weight_pairs.append((right_factor, left_factor))
            else:
                weight_pairs.append((left_factor, right_factor))
        if len(weight_pairs) < max(2, min(len(left), MIN_FUSED_PRODUCTS)):
            return Instruction(ops.dot, operands)
        weight_dot = make_dot(weight_pairs)
        addends = (make_dot(other_pairs), *bias) if other_pairs else bias
        return Instruction(ops.total, (weight_dot, *addends)) if addends else weight_dot

    def rewrite_instruction(instruction: Instruction[IrOp], operands: Vector) -> Operand:
        replacement = (
            split_dot(operands) if instruction.op is ops.dot else Instruction(instruction.op, operands)
        )
        if not varying.isdisjoint(operands):
            varying.add(replacement)
        return replacement

    return rewrite_program(program, rewrite_instruction)
