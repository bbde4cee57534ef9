"""Decide which instructions must round exactly as Python's and NumPy's operations do."""

from ...core import ops, special
from ..ir.structural_ops import Loop, Reduce
from .fast_math import FastMathMode
from .lowered_ir import (
    COMPARISON_OPS,
    Exactness,
    LoweredInstruction,
    LoweredProgram,
    count_ops,
    get_loop_body,
    is_batch_axis,
)

# The last bit of an operand can change the result of these ops by a whole step.
_DISCONTINUOUS_OPS = COMPARISON_OPS | {special.floor, special.ceil, special.trunc, special.rint, special.fmod}
# On a scalar, the generated code may approximate these instead of calling the C library.
_APPROXIMATED_OPS = frozenset({ops.sin, ops.cos, ops.tanh})
# Division is not listed, because in training the mean and the optimiser always divide.
_ERROR_AMPLIFYING_OPS = frozenset({ops.log, ops.log1p})
_MAX_SHORT_SUM_OPERANDS = 3


def infer_exactness(program: LoweredProgram, is_loop_body: bool) -> LoweredProgram:
    """Return `program` with the exactness table that its fast-math mode asks for.

    The table of `program` must list the user's arithmetic, as `lower_program` leaves it.
    """
    if program.fast_math is FastMathMode.STRICT:
        return program.replace_exactness(Exactness(frozenset(program.instructions)))
    if program.fast_math is FastMathMode.FAST:
        return program.replace_exactness(Exactness())
    user_arithmetic = program.exactness.required - _find_summed_products(program)
    required = user_arithmetic | _find_discontinuity_inputs(program)
    preferred = _find_per_row_scalars(program) if is_loop_body else frozenset()
    return program.replace_exactness(Exactness(required, preferred))


def find_exact_instructions(
    program: LoweredProgram, approximates_math: bool
) -> frozenset[LoweredInstruction]:
    """Return the instructions to emit exactly, given whether scalar sin, cos and tanh are approximated.

    After an approximation the last bit differs anyway, so sums and derivatives that depend on one may fuse.
    """
    required, preferred = program.exactness
    if not preferred:
        return required
    if not approximates_math:
        return required | preferred
    approximate_nodes: set[LoweredInstruction] = set()
    for node in program.instructions:
        if node.op in _APPROXIMATED_OPS or not approximate_nodes.isdisjoint(node.operands):
            approximate_nodes.add(node)
    return required | (preferred - approximate_nodes)


def can_amplify_sigmoid_error(program: LoweredProgram) -> bool:
    """Whether a sigmoid may reach an op that amplifies the last bit of a number near 1, like log(1 − p)."""
    dependents: set[LoweredInstruction] = set()
    for node in program.instructions:
        if type(node.op) is Loop:
            body = get_loop_body(node.op)
            has_sigmoid = count_ops(body, {ops.sigmoid}) > 0
            is_amplifying = count_ops(body, _ERROR_AMPLIFYING_OPS) > 0
        else:
            has_sigmoid = node.op is ops.sigmoid
            is_amplifying = node.op in _ERROR_AMPLIFYING_OPS
        if has_sigmoid or not dependents.isdisjoint(node.operands):
            if is_amplifying:
                return True
            dependents.add(node)
    return False


def _is_sum_reduction(node: LoweredInstruction) -> bool:
    return type(node.op) is Reduce and node.op.is_sum


def _find_summed_products(program: LoweredProgram) -> set[LoweredInstruction]:
    """Return the products that are terms of a sum, and so may fuse with it.

    LLVM fuses two operations only if both allow it, so an exact user still reads the rounded product.
    """
    return {
        term
        for node in program.instructions
        if node.op is ops.total or _is_sum_reduction(node)
        for term in node.operands
        if term.op is ops.mul
    }


def _find_per_row_scalars(program: LoweredProgram) -> frozenset[LoweredInstruction]:
    """Return the instructions whose only free axes, if any, are batch axes."""
    free_axes = program.free_axes
    return frozenset(
        node for node in program.instructions if all(map(is_batch_axis, free_axes.get(node, ())))
    )


def _find_discontinuity_inputs(program: LoweredProgram) -> set[LoweredInstruction]:
    """Return all that a comparison, a rounding op or a maximum depends on, where the last bit may matter.

    The search stops at a long sum, whose order differs from NumPy's anyway. For a maximum it does not,
    because the derivative finds the largest element again with `==`.
    """
    comparison_inputs: set[LoweredInstruction] = set()
    maximum_inputs: set[LoweredInstruction] = set()
    for node in reversed(program.instructions):
        op, operands = node.op, node.operands
        is_long_sum = (op is ops.total or op is ops.dot) and len(operands) > _MAX_SHORT_SUM_OPERANDS
        is_nan_test = len(operands) == 2 and operands[0] is operands[1]
        if node in maximum_inputs or (type(op) is Reduce and not op.is_sum):
            maximum_inputs.update(operands)
        elif is_long_sum or type(op) is Reduce:
            comparison_inputs.discard(node)
        elif node in comparison_inputs or (op in _DISCONTINUOUS_OPS and not is_nan_test):
            comparison_inputs.update(operands)
    return comparison_inputs | maximum_inputs
