"""Define the ops and the update rule that a worksheet uses, so that the worksheet is self-contained."""

import warnings
from collections.abc import Iterable, Sequence
from typing import Protocol

from ..core import ops
from ..core.op import Op
from ..core.value import Value
from .contraction import ContractedGraph
from .equations import FULL_PRECISION_DIGITS, Line, build_unabridged_lines
from .notation import escape_unprintable
lazy from .formulas import build_derivative_formula

# These never appear by name in a formula, so they need no definition.
_OPERATOR_OPS = {ops.add, ops.sub, ops.mul, ops.div, ops.neg, ops.power, ops.identity, ops.absolute}
_OPERATOR_OPS |= {ops.dot, ops.total, ops.sqrt, ops.hypot, ops.where, ops.stabilizing_shift}
# For each op, the functions that appear in its formula, definition or derivative.
_REFERENCED_OPS = {
    ops.logsumexp: [ops.log, ops.exp],
    ops.log1p: [ops.log],
    ops.expm1: [ops.exp],
    ops.softplus: [ops.softplus, ops.log, ops.sigmoid, ops.exp],
    ops.sigmoid: [ops.sigmoid, ops.exp],
    ops.gelu: [ops.gelu, ops.normal_cdf, ops.normal_pdf],
}
_DEFINITION_OVERRIDES = {
    ops.softplus: "softplus(x) = log(1 + exp(x))",
    ops.leaky_relu: "leaky_relu(x, a) is x where x is positive, else a·x. The slope at 0 is a",
    ops.reduce_max: "max(…) is the largest. A tie splits the gradient evenly",
    ops.reduce_min: "min(…) is the smallest. A tie splits the gradient evenly",
    ops.reduce_first_max: "max(…) is the largest. A tie gives the gradient to the first",
    ops.normal_pdf: "φ(x) = exp(−x²/2)/√(2π)",
    ops.log_loss: "log_loss(p, t) = −t·log(p) − (1 − t)·log(1 − p)",
    ops.detach: "detach(x) is x, and passes no gradient back",
}


class UpdateRule(Protocol):
    """The part of `nn.Optimizer` that is needed here. This package does not import `nn`."""

    @property
    def lr(self) -> float: ...

    def update(
        self, value: Value, grad: Value, state: Sequence[Value], lr: float, step: Value, /
    ) -> tuple[object, Sequence[object]]: ...


def build_op_definitions(graphs: Iterable[ContractedGraph]) -> list[str]:
    """Return a definition for each function in the formulas of `graphs`, in order of first use."""
    used_ops = dict.fromkeys(
        node.op for graph in graphs for node in graph.forward_values if node.op is not None
    )
    ops_to_define = dict.fromkeys(
        referenced_op
        for op in used_ops
        if op not in _OPERATOR_OPS
        for referenced_op in _REFERENCED_OPS.get(op, [op])
    )
    return [_describe_op(op) + _describe_derivative(op) for op in ops_to_define]


def _format_signature(op: Op) -> str:
    return f"{escape_unprintable(op.symbol)}({', '.join(op.__signature__.parameters)})"


def _describe_op(op: Op) -> str:
    """Define `op` by its override, its summary, or the graph that its `forward` builds on Values."""
    if op in _DEFINITION_OVERRIDES:
        return f"{_DEFINITION_OVERRIDES[op]}."
    signature = _format_signature(op)
    if op.summary:
        summary = op.summary.replace("`", "")
        return f"{signature} {'=' if summary[0].isdigit() else 'is'} {summary[0].lower()}{summary[1:]}"
    try:
        result = op.forward(*[Value(0.5, name) for name in op.__signature__.parameters])
        graph = ContractedGraph((+result).named(signature))
    except TypeError, AttributeError:
        warnings.warn(f"the worksheet cannot write out the op {op.name}; give it a summary=", stacklevel=2)
        return f"{signature} is as in your course."
    return "; ".join(line.text for line in build_unabridged_lines(graph, graph.output)) + "."


def _describe_derivative(op: Op) -> str:
    """Return a sentence with the derivative of a unary `op`, or "" if it is standard or has no formula."""
    if op.arity != 1 or op.takes is not None or op in (ops.exp, ops.log, ops.normal_cdf, ops.normal_pdf):
        return ""
    x = Value(0.5, next(iter(op.__signature__.parameters)))
    graph = ContractedGraph(op(x).named(_format_signature(op)))
    formula = build_derivative_formula(graph, graph.output, x, FULL_PRECISION_DIGITS)
    return f" Its slope is {formula.text}." if formula and "'" not in formula.text else ""


def build_update_rule(optimizer: UpdateRule, state_names: list[str]) -> list[Line]:
    """Return the equations of `optimizer.update`, by running it on Values named w, g, t and `state_names`."""
    states = [Value(0.25, name) for name in state_names]
    weight_result, state_results = optimizer.update(
        Value(0.5, "w"), Value(0.3, "g"), states, optimizer.lr, Value(2, "t")
    )
    new_weight = _check_update_result(weight_result)
    new_states = map(_check_update_result, state_results)
    changed_states = [
        new_state.named(f"{state.label}′")
        for new_state, state in zip(new_states, states)
        if new_state is not state and new_state.op
    ]
    graph = ContractedGraph((+new_weight).named("w′"), extra_roots=changed_states)
    return [line for node in graph.named_nodes if node.op for line in build_unabridged_lines(graph, node)]


def _check_update_result(result: object) -> Value:
    if not isinstance(result, Value):
        raise TypeError(f"expected optimizer.update to return Values when given Values, got {result!r:.60}")
    return result
