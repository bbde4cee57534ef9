"""Constant folding and algebraic simplification, which lowering applies to each scalar op that it emits."""

import math
from collections.abc import Callable, Sequence

from ...core import ops
from ...core.op import Op
from ..ir.structural_ops import Constant
from .lowered_ir import LoweredInstruction, get_constant
from .value_numbering import ValueNumberingBuilder

MAX_SUM_TERMS = 64  # A longer sum is split, because outlining cannot split an instruction.
_MIN_MERGED_FACTOR, _MAX_MERGED_FACTOR = 1e-9, 1e9

type _Operands = Sequence[LoweredInstruction]
# A rule returns the simplified instruction, or None if it does not apply to the operands.
type _Rule = Callable[[Simplifier, _Operands], LoweredInstruction | None]


class Simplifier(ValueNumberingBuilder):
    """A builder that applies the rules below. `is_fast` enables those that change the rounding."""

    def __init__(self, is_fast: bool) -> None:
        super().__init__()
        self._early_rules = _EARLY_RULES | _FAST_MATH_RULES if is_fast else _EARLY_RULES

    def emit_simplified(self, op: Op, operands: _Operands) -> LoweredInstruction:
        """Return the simplest instruction that applies `op` to `operands`."""
        if op in self._early_rules and (node := self._early_rules[op](self, operands)):
            return node
        return self.emit_folded(op, operands)

    def emit_folded(self, op: Op, operands: _Operands) -> LoweredInstruction:
        """Like `emit_simplified`, with only constant folding and `_RULES`."""
        # The common case. A rule for a binary op without a constant operand belongs in `_EARLY_RULES`.
        if len(operands) == 2 and Constant not in (type(operands[0].op), type(operands[1].op)):
            return self.emit(op, *operands)
        values = [operand.op.value for operand in operands if type(operand.op) is Constant]
        if len(values) == len(operands):
            return self.emit_constant(op.evaluate(*values))
        if op in _RULES and (node := _RULES[op](self, operands)):
            return node
        return self.emit(op, *operands)


def _simplify_total(builder: Simplifier, terms: _Operands) -> LoweredInstruction | None:
    """Split a long sum into a chain of short ones, which keeps the order of its terms."""
    if 1 < len(terms) <= MAX_SUM_TERMS:
        return None
    total = terms[0]
    for start in range(1, len(terms), MAX_SUM_TERMS - 1):
        total = builder.emit(ops.total, total, *terms[start : start + MAX_SUM_TERMS - 1])
    return total


def _simplify_mul(builder: Simplifier, operands: _Operands) -> LoweredInstruction | None:
    left, right = operands
    if get_constant(left) == 1:
        return right
    return left if get_constant(right) == 1 else None


def _simplify_where(builder: Simplifier, operands: _Operands) -> LoweredInstruction | None:
    condition = get_constant(operands[0])
    if condition is None:
        return None
    return operands[1] if condition else operands[2]


def _simplify_power(builder: Simplifier, operands: _Operands) -> LoweredInstruction | None:
    base, exponent = operands
    match get_constant(exponent):
        case 2:
            return builder.emit(ops.mul, base, base)
        case 1:
            return base
        case 0:
            return builder.emit_constant(1.0)
        case -1:  # NumPy computes this as a reciprocal too
            return builder.emit(ops.div, builder.emit_constant(1.0), base)
    return None


def _simplify_and(builder: Simplifier, operands: _Operands) -> LoweredInstruction | None:
    return builder.emit_constant(0.0) if 0 in map(get_constant, operands) else None


def _simplify_truth_test(builder: Simplifier, operands: _Operands) -> LoweredInstruction | None:
    """`condition | 0` and `condition != 0` are `condition`."""
    condition, other = operands
    return condition if get_constant(other) == 0 and condition.op in ops.CONDITIONS else None


def _split_dot(builder: Simplifier, operands: _Operands) -> LoweredInstruction:
    """Return a sum of short dots and the bias, if any. A lowered dot has two vectors and no bias."""
    length = len(operands) // 2
    terms = []
    for start in range(0, length, MAX_SUM_TERMS):
        stop = min(start + MAX_SUM_TERMS, length)
        factors = [*operands[start:stop], *operands[length + start : length + stop]]
        is_single_product = len(factors) == 2
        terms.append(
            builder.emit_simplified(ops.mul, factors)
            if is_single_product
            else builder.emit(ops.dot, *factors)
        )
    return builder.emit_simplified(ops.total, [*terms, *operands[2 * length :]])


def _convert_power_to_exp(builder: Simplifier, operands: _Operands) -> LoweredInstruction | None:
    """Compute Adam's `β ** step` with exp. pow would take as long as the rest of a small training step."""
    base, exponent = get_constant(operands[0]), operands[1]
    if base is None or not 0 < base < 1 or type(exponent.op) is Constant:
        return None
    log_base = builder.emit_constant(math.log(base))
    return builder.emit(ops.exp, builder.emit_simplified(ops.mul, [log_base, exponent]))


def _split_constant_factor(factors: _Operands) -> tuple[float, list[LoweredInstruction]]:
    """Return the product of the constants among `factors`, and the other factors."""
    constants = [factor.op.value for factor in factors if type(factor.op) is Constant]
    return math.prod(constants, start=1.0), [factor for factor in factors if type(factor.op) is not Constant]


def _merge_constant_factors(builder: Simplifier, operands: _Operands) -> LoweredInstruction:
    """Merge the constants of nested products, such as the 2 and the ½ in a squared error's derivative."""
    factor, variables = _split_constant_factor(operands)
    if len(variables) == 1 and variables[0].op is ops.mul:
        inner_factor, inner_variables = _split_constant_factor(variables[0].operands)
        if len(inner_variables) == 1 and _MIN_MERGED_FACTOR < abs(factor * inner_factor) < _MAX_MERGED_FACTOR:
            factor *= inner_factor
            variables = inner_variables
            operands = [builder.emit_constant(factor), *variables]
    if factor == -1 and len(variables) == 1 and variables[0].op is ops.sub:
        return builder.emit(ops.sub, *reversed(variables[0].operands))
    return builder.emit_folded(ops.mul, operands)


# These are tried before constant folding.
_EARLY_RULES: dict[Op, _Rule] = {ops.dot: _split_dot}
_FAST_MATH_RULES: dict[Op, _Rule] = {ops.power: _convert_power_to_exp, ops.mul: _merge_constant_factors}
# These are tried after it, so at least one operand is not a constant.
_RULES: dict[Op, _Rule] = {
    ops.total: _simplify_total,
    ops.mul: _simplify_mul,
    ops.where: _simplify_where,
    ops.power: _simplify_power,
    ops.logical_and: _simplify_and,
    ops.logical_or: _simplify_truth_test,
    ops.not_equal: _simplify_truth_test,
}
