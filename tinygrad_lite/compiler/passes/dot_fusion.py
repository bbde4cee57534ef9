"""Fuse each sum of products into one `dot` instruction, the form that matmul recognition looks for."""

from collections import Counter
from collections.abc import Container, Iterable, Sequence

from ...core import ops
from ..ir import relaxed_ops
from ..ir.program import Instruction, IrOp, Operand, Program
from ..ir.rewrite import rewrite_program

type Vector = tuple[Operand, ...]

MIN_FUSED_PRODUCTS = 4  # a shorter sum keeps its order of terms, and so its rounding


def make_dot(factor_pairs: Iterable[Sequence[Operand]], bias: Sequence[Operand] = ()) -> Instruction:
    """Return the sum of the products of `factor_pairs`, plus the operand in `bias` if there is one."""
    left, right = zip(*factor_pairs)
    return Instruction(ops.dot, (*left, *right, *bias))


def split_dot_operands(operands: Vector) -> tuple[Vector, Vector, Vector]:
    """Return the left vector, the right vector and the bias of a dot. The bias has one operand or none."""
    length = len(operands) // 2
    return operands[:length], operands[length : 2 * length], operands[2 * length :]


def fuse_dot_products(program: Program, is_training: bool = False) -> Program:
    """Rewrite each sum of products in `program` as one dot, which reorders its terms.

    The user's own `+` counts as a sum only if `is_training`, so that `fit` finds layers written by hand.
    """
    sum_ops: set[IrOp | None] = {ops.total, relaxed_ops.add}
    if is_training:
        sum_ops.add(ops.add)
    fusible_sums = _find_fusible_sums(program, sum_ops)
    if not fusible_sums:
        return program
    replacements: dict[Operand, Operand] = {}  # a sum's factors are not among its direct operands

    def get_replacements(operands: Sequence[Operand]) -> Vector:
        return tuple([replacements.get(operand, operand) for operand in operands])

    def fuse_instruction(instruction: Instruction[IrOp], operands: Vector) -> Operand:
        if instruction in fusible_sums:
            factor_pairs, addends = fusible_sums[instruction]
            bias = get_replacements(addends)
            if len(bias) > 1:
                bias = (Instruction(ops.total, bias),)
            replacements[instruction] = make_dot(map(get_replacements, factor_pairs), bias)
        else:
            replacements[instruction] = Instruction(instruction.op, operands)
        return replacements[instruction]

    return rewrite_program(program, fuse_instruction)


def _find_fusible_sums(
    program: Program, sum_ops: Container[IrOp | None]
) -> dict[Instruction, tuple[list[Vector], list[Operand]]]:
    """Map the root of each tree of `sum_ops` with enough products to its factor pairs and other addends.

    A partial sum or a product belongs to a tree only if nothing else uses it.
    """
    use_counts = Counter(program.results)
    use_counts.update([operand for instruction in program.instructions for operand in instruction.operands])
    fusible_sums: dict[Instruction, tuple[list[Vector], list[Operand]]] = {}
    inner_sums: set[Instruction] = set()
    for root in reversed(program.instructions):
        if root.op not in sum_ops or root in inner_sums:
            continue
        factor_pairs: list[Vector] = []
        addends: list[Operand] = []
        pending_terms = list(reversed(root.operands))
        while pending_terms:
            term = pending_terms.pop()
            if not isinstance(term, Instruction) or use_counts[term] != 1:
                if term != 0:
                    addends.append(term)
            elif term.op in sum_ops:
                inner_sums.add(term)
                pending_terms += reversed(term.operands)
            elif term.op is ops.mul or term.op is relaxed_ops.mul:
                factor_pairs.append(term.operands)
            else:
                addends.append(term)
        if len(factor_pairs) >= MIN_FUSED_PRODUCTS:
            fusible_sums[root] = factor_pairs, addends
    return fusible_sums
