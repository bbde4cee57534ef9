"""Formulas for a named node and for its local derivatives, each checked against its numerical value.

This module imports SymPy, so import it lazily.
"""

import math
from collections.abc import Callable, Mapping
from typing import NamedTuple

import sympy

from ..core import ops
from ..core.functions import softmax
from ..core.value import Value
from .contraction import ContractedGraph
from .notation import format_factor
from .printers import print_latex, print_text
from .symbolic import ExpressionBuilder, ExpressionTooLargeError, UnevaluatedConstant
from .typesetting import format_latex_name

# A formula with more subexpressions or characters than these is too long to read.
MAX_EXPRESSION_SIZE = 150
MAX_TEXT_LENGTH = 160
MAX_UNABRIDGED_EXPRESSION_SIZE = 1000  # for a worksheet, which must omit nothing
MAX_EXPANDED_LOGIT_COUNT = 4
_FLOAT_SYNTAX_TABLE = str.maketrans({"−": "-", "∞": "inf"})


class Formula(NamedTuple):
    """An expression printed as text and as LaTeX."""

    text: str
    latex: str
    needs_parentheses: bool  # as a factor, because it is a sum or is negative


def build_derivative_formula(
    graph: ContractedGraph, node: Value, source: Value, digits: int = 4
) -> Formula | None:
    """Return the formula for the local derivative ∂node/∂source, or None if it is too long to read."""
    partials = graph.get_local_derivatives(node)
    if len(partials) > MAX_EXPANDED_LOGIT_COUNT and (
        formula := _build_cross_entropy_formula(graph, node, source)
    ):
        return formula
    return _build_verified_formula(
        graph, lambda builder: builder.build_derivative(node, source), partials[source] or 0.0, digits, {}
    )


def build_definition_formula(
    graph: ContractedGraph,
    node: Value,
    digits: int = 4,
    substitution_digits: int | None = None,
    unabridged: bool = False,
) -> Formula | None:
    """Return the formula that computes `node` from its sources, or None if it is too long to read.

    Constants are rounded to `digits`. With `substitution_digits`, each source is replaced by its value,
    rounded to that many digits. `unabridged` raises the size limit and removes the length limit.
    """
    substitutions = {}
    if substitution_digits:
        substitutions = {
            graph.names[source]: format_factor(graph.forward_values[source], substitution_digits)
            for source in graph.get_local_derivatives(node)
        }
    return _build_verified_formula(
        graph,
        lambda builder: builder.build_expression(node, expand_root=True),
        graph.forward_values[node],
        digits,
        substitutions,
        unabridged,
    )


def _build_verified_formula(
    graph: ContractedGraph,
    build_expression: Callable[[ExpressionBuilder], sympy.Expr],
    expected: float,
    digits: int,
    substitutions: Mapping[str, str],
    unabridged: bool = False,
) -> Formula | None:
    """Print the simplest variant of `build_expression` that evaluates to `expected`, or return None.

    The simplest has constants rounded to `digits`, which gives a wrong value if they nearly cancel.
    """
    max_size = MAX_UNABRIDGED_EXPRESSION_SIZE if unabridged else MAX_EXPRESSION_SIZE
    variants = (
        build_expression(ExpressionBuilder(graph, constant_digits, drops_shifts, max_size))
        for drops_shifts in (True, False)
        for constant_digits in (digits, 17)
    )
    try:
        expression = next(
            (variant for variant in variants if _is_accurate(variant, graph, expected, min(digits, 12))), None
        )
    except ExpressionTooLargeError, ArithmeticError:
        return None
    if expression is None:
        return None
    text = print_text(expression, substitutions)
    if not unabridged and len(text) > MAX_TEXT_LENGTH:
        return None
    needs_parentheses = expression.is_Add or expression.could_extract_minus_sign()
    return Formula(text, print_latex(expression, substitutions), needs_parentheses)


def _is_accurate(expression: sympy.Expr, graph: ContractedGraph, expected: float, digits: int) -> bool:
    """Whether `expression` evaluates to `expected`, to about `digits` significant digits."""
    try:
        actual, magnitude = _evaluate_expression(expression, graph)
    except KeyError, TypeError:  # SymPy introduced a complex number, or a function that is not an op
        return False
    if not (math.isfinite(actual) and math.isfinite(expected)):  # cannot be checked in floating point
        return True
    return abs(actual - expected) <= 2 * 10.0 ** (1 - digits) * abs(expected) + 1e-13 * magnitude


def _evaluate_expression(expression: sympy.Expr, graph: ContractedGraph) -> tuple[float, float]:
    """Return the value of `expression` as printed, and its magnitude had no addends cancelled.

    The magnitude sets the scale of the rounding error.
    """
    if not expression.args:
        value = _evaluate_atom(expression, graph)
        return value, abs(value)
    values, magnitudes = zip(*[_evaluate_expression(argument, graph) for argument in expression.args])
    if expression.is_Add:
        return sum(values), sum(magnitudes)
    if expression.is_Mul:
        return math.prod(values), math.prod(magnitudes)
    if expression.is_Pow:
        op = ops.power
    else:
        op = getattr(expression, "op", None) or ops.TABLE[expression.func.__name__]
    value = op.evaluate(*values)
    cancellation_ratios = [magnitude / abs(x) for x, magnitude in zip(values, magnitudes) if x]
    return value, abs(value) * max([1, *cancellation_ratios])


def _evaluate_atom(atom: sympy.Expr, graph: ContractedGraph) -> float:
    if isinstance(atom, UnevaluatedConstant):
        return float(atom.name.translate(_FLOAT_SYNTAX_TABLE))
    if atom.is_Symbol:
        return graph.forward_values[graph.nodes_by_name[atom.name]]
    return float(atom)


def _build_cross_entropy_formula(graph: ContractedGraph, node: Value, source: Value) -> Formula | None:
    """Return ∂node/∂source as softmax(source) − y, if `node` is a cross-entropy with 0/1 targets."""
    if {ops.stabilizing_shift, ops.logsumexp}.isdisjoint(member.op for member in graph.find_region(node)):
        return None
    partials = graph.get_local_derivatives(node)
    probabilities = softmax([graph.forward_values[logit] for logit in partials])
    targets = {logit: p - (partial or 0.0) for p, (logit, partial) in zip(probabilities, partials.items())}
    if not all(min(abs(y), abs(y - 1)) < 1e-12 for y in targets.values()):
        return None
    text = f"softmax({graph.names[source]})"
    latex = rf"\mathrm{{softmax}}\left({format_latex_name(graph.names[source])}\right)"
    if targets[source] > 0.5:
        return Formula(f"{text} − 1", f"{latex} - 1", needs_parentheses=True)
    return Formula(text, latex, needs_parentheses=False)
