"""Convert a region of a contracted graph, or its local derivative, to a SymPy expression.

All derivatives come from the partials in the op table. SymPy only simplifies.
"""

import math
from functools import lru_cache

import sympy

from ..core import ops
from ..core.autodiff import accumulate_derivatives, add_product, build_edges
from ..core.op import Op
from ..core.value import Value
from .contraction import ContractedGraph
from .network import Network
from .notation import format_constant

MAX_EXPRESSION_DEPTH = 60


class ExpressionTooLargeError(Exception):
    """The expression exceeds the builder's `max_size` or MAX_EXPRESSION_DEPTH."""


class UnevaluatedConstant(sympy.Symbol):  # type: ignore[misc]
    """A constant such as 0.35, as a symbol so that SymPy does not fold it into other constants.

    SymPy orders some operands by class name, so printed formulas depend on this name sorting after "Symbol".
    """

    def sort_key(self, order: str | None = None) -> tuple[object, ...]:
        """Sort as a number does, which is first in a product."""
        return (*sympy.Integer(2).sort_key()[:1], *super().sort_key(order)[1:])


def _build_constant(x: float, digits: int) -> sympy.Expr:
    """Return `x` as an exact rational if it is ±½ or a small integer, otherwise as an UnevaluatedConstant."""
    if math.isfinite(x) and (abs(x) == 0.5 or (x.is_integer() and abs(x) < 1e4)):
        return sympy.Rational(x)
    return (-1 if x < 0 else 1) * UnevaluatedConstant(format_constant(abs(x), digits))


@lru_cache(maxsize=256)
def _get_function_class(op: Op) -> sympy.FunctionClass:
    """Return a SymPy function that is never simplified, with `op` as its attribute `op`."""
    return type(sympy.Function)(op.name, (sympy.Function,), {"op": op})


def _build_derivative_op(op: Op, operand_index: int) -> Op:
    """Return an op that evaluates a partial of `op`, and prints as f' or ∂1 f."""

    def evaluate_partial(*inputs: float) -> float:
        return op.slopes_at(inputs, op.evaluate(*inputs))[operand_index] or 0.0

    name = f"{op.symbol}'" if op.arity == 1 else f"∂{operand_index + 1} {op.symbol}"
    return Op(name, evaluate_partial, op.partials)


class ExpressionBuilder:
    """Builds one SymPy expression in the named nodes of `graph`, with constants rounded to `digits`.

    It raises ExpressionTooLargeError once it has built more than `max_size` subexpressions. With
    `drops_shifts`, a softmax's shift against overflow is written as 0, which is valid if the whole softmax
    is inside the expression.
    """

    def __init__(self, graph: ContractedGraph, digits: int, drops_shifts: bool, max_size: int) -> None:
        self._graph = graph
        self._digits = digits
        self._drops_shifts = drops_shifts
        self._max_size = max_size
        self._size = 0
        self._originals_by_placeholder: dict[Value, Value] = {}

    def build_expression(self, node: Value | float, expand_root: bool = False, depth: int = 0) -> sympy.Expr:
        """Return the expression for `node`. A named node is a symbol, unless `expand_root` is set."""
        self._size += 1
        if self._size > self._max_size or depth > MAX_EXPRESSION_DEPTH:
            raise ExpressionTooLargeError
        if not isinstance(node, Value):
            return _build_constant(float(node), self._digits)
        node = self._originals_by_placeholder.get(node, node)
        if node in self._graph.names and not expand_root:
            return sympy.Symbol(self._graph.names[node])
        if node.op is None:
            return _build_constant(self._graph.forward_values.get(node, node.data), self._digits)
        if node.op is ops.stabilizing_shift and self._drops_shifts:
            return sympy.Integer(0)
        if node.op is ops.where:
            return self.build_expression(node.operands[1 if node.inputs[0] else 2], depth=depth + 1)
        operands = [self.build_expression(operand, depth=depth + 1) for operand in node.operands]
        if all(operand.is_Number for operand in operands):
            return _build_constant(node.op.evaluate(*map(float, operands)), self._digits)
        if node.op is ops.absolute:  # SymPy's Abs would split its argument into real and imaginary parts
            return _get_function_class(node.op)(*operands)
        if node.op is ops.div and operands[1] == 0:
            operands[1] = UnevaluatedConstant("0")  # or SymPy evaluates the quotient to complex infinity
        return node.op.sympy(sympy, *operands) if node.op.sympy else _get_function_class(node.op)(*operands)

    def build_derivative(self, node: Value, source: Value) -> sympy.Expr:
        """Return the local derivative ∂node/∂source, by reverse accumulation over the region of `node`."""

        def list_operand_slots(member: Value, operand_indices: list[int]) -> list[tuple[Value, int]]:
            return [(member, index) for index in operand_indices]

        def add_contribution(
            total: sympy.Expr | None, adjoint: sympy.Expr, operand_slot: tuple[Value, int]
        ) -> sympy.Expr | None:
            """Build the partial for `operand_slot` only if it is needed, as it counts towards `max_size`."""
            if total is not None:
                self._size += sympy.count_ops(adjoint)
            return total if adjoint == 0 else add_product(total, adjoint, self._build_partial(*operand_slot))

        if (logits := Network(self._graph).find_softmax_inputs(node)) is not None:
            return self._build_softmax_derivative(node, source, logits)
        adjoints: dict[Value, sympy.Expr | None] = {node: sympy.Integer(1)}
        edges = build_edges(self._graph.find_region(node), list_operand_slots, [source])
        accumulate_derivatives(adjoints, edges, add_contribution)
        return _distribute_negation(sympy.factor_terms(adjoints.get(source) or sympy.Integer(0), clear=False))

    def _build_partial(self, node: Value, operand_index: int) -> sympy.Expr:
        """Apply the op's partial for `operand_index` to placeholders, and convert the graph that results."""
        op = node.op
        assert op is not None
        arguments = [
            self._create_placeholder(original, value)
            for original, value in zip((*node.operands, node), (*node.inputs, node.result))
        ]
        if op is ops.div:  # −x/y², not −out/y
            arguments[-1] = arguments[0] / arguments[1]
        if op is ops.log_loss and operand_index == 0:  # the textbook form, with one fraction
            p, y = map(self.build_expression, node.operands)
            return (p - y) / (p * (1 - p))
        if op.arity is None:
            [(partial, _)] = op.build_partials(arguments[:-1], arguments[-1], [operand_index])
            return self.build_expression(0.0 if partial is None else partial)
        try:  # even on a branch that was not taken, so that a dead ReLU still reads step(net)
            return self.build_expression(op.partials[operand_index](*arguments))
        except TypeError:  # a user-defined partial that accepts only floats is written as f′(x)
            function_class = _get_function_class(_build_derivative_op(op, operand_index))
            return function_class(*map(self.build_expression, node.operands))

    def _create_placeholder(self, original: Value | float, value: float) -> Value | float:
        """Return a new node that holds `value` from the forward pass, and converts as `original` does."""
        if not isinstance(original, Value):
            return Value(value) if value == 0 else value
        placeholder = +Value(value)
        self._originals_by_placeholder[placeholder] = original
        return placeholder

    def _build_softmax_derivative(self, node: Value, source: Value, logits: list[Value]) -> sympy.Expr:
        """Return ∂node/∂source for a softmax of `logits`: p1(1 − p1) on the diagonal, otherwise −p1·p2."""
        graph = self._graph
        network = Network(graph)
        p = self.build_expression(node)
        outputs_by_logit = {
            network.find_matching_logit(user): user
            for user in graph.users[source]
            if network.find_softmax_inputs(user)
        }
        source_output = outputs_by_logit.get(source)
        if source_output is node:
            return p * (1 - p)
        if source_output is not None and set(graph.get_local_derivatives(source_output)) == set(logits):
            return -p * self.build_expression(source_output)
        numerator = -p * sympy.exp(self.build_expression(source))
        return numerator / sum(sympy.exp(self.build_expression(logit)) for logit in logits)


def _distribute_negation(expression: sympy.Expr) -> sympy.Expr:
    """Rewrite a negated sum such as −((y − 1)/(1 − p) + y/p) as (1 − y)/(1 − p) − y/p."""
    if not (expression.is_Mul and len(expression.args) == 2 and expression.args[0] == -1):
        return expression
    operand = expression.args[1]
    return sympy.Add(*map(_negate_term, operand.args)) if operand.is_Add else expression


def _negate_term(term: sympy.Expr) -> sympy.Expr:
    """Negate `term`, by reversing a factor such as (y − 1) if it has one."""
    for factor in sympy.Mul.make_args(term):
        if factor.is_Add and factor.as_coeff_Add()[0] < 0:
            return term / factor * -factor
    return -term
