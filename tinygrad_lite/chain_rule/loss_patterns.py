"""Recognise a sigmoid or softmax under a cross-entropy, where the gradient of a logit reduces to p − y."""

import math
from collections.abc import Iterable
from typing import NamedTuple

from ..core import ops
from ..core.autodiff import accumulate_derivatives, build_edges
from ..core.functions import softmax
from ..core.value import Value, record_op
from .contraction import ContractedGraph, OptionalDerivative
from .network import Network
from .notation import format_number

MAX_NODE_COUNT = 2000  # matching re-evaluates the graph once per probe
LOGARITHM_OPS = {ops.log, ops.log1p, ops.logsumexp, ops.softplus, ops.log_loss}
_PROBE_OFFSETS = (0.0, 0.7, -1.3, 2.1)


class CrossEntropyPattern(NamedTuple):
    """A logit's gradient as `scale` × (`p` − `y`), for the predicted probability `p` and the target `y`."""

    p: float
    y: float
    scale: float  # such as 1/n, for a mean
    activation_name: str

    def format_equation(self, digits: int) -> str:
        difference = f"{format_number(self.p, digits)} − {format_number(self.y, digits)}"
        result = format_number(self.scale * (self.p - self.y), digits)
        if math.isclose(self.scale, 1):
            return f"p − y = {difference} = {result}"
        scale = format_number(self.scale, digits)
        return f"{scale} × (p − y) = {scale} × ({difference}) = {result}"


def find_softmax_logits(graph: ContractedGraph, logit: Value) -> list[Value]:
    """Return all inputs of the softmax that takes `logit`, or []. The softmax may be fused into the loss."""
    network = Network(graph)
    for user in graph.users[logit]:
        if logits := network.find_softmax_inputs(user):
            return logits
        for node in graph.find_region(user):
            operands = node.operands
            is_softmax_op = node.op in (ops.stabilizing_shift, ops.logsumexp)
            if is_softmax_op and any(operand is logit for operand in operands):
                logits = [
                    operand for operand in operands if isinstance(operand, Value) and operand in graph.names
                ]
                return logits if len(logits) == len(operands) else []
    return []


def compute_fused_softmax_probability(graph: ContractedGraph, logit: Value) -> float | None:
    """Return the probability for `logit` if the loss contains the softmax, as `cross_entropy` does."""
    users = graph.users[logit]
    if len(users) != 1 or users[0] is not graph.output:
        return None
    logits = find_softmax_logits(graph, logit)
    if not logits or not match_cross_entropy(graph, logit):
        return None
    probabilities: dict[Value, float] = dict(
        zip(logits, softmax([graph.forward_values[node] for node in logits]))
    )
    return probabilities[logit]


def compute_gradients_at(graph: ContractedGraph, node: Value, values: Iterable[float]) -> list[float]:
    """Return ∂output/∂node with `node` set to each of `values`. Only its dependents are re-evaluated."""
    dependents = []
    affected_nodes = {node}
    for candidate in graph.forward_values:
        if any(operand in affected_nodes for operand in candidate.operands if isinstance(operand, Value)):
            dependents.append(candidate)
            affected_nodes.add(candidate)
    gradients = []
    for value in values:
        copies = {node: Value(float(value))}
        for dependent in dependents:
            assert dependent.op is not None
            operands = [
                copies.get(operand, forward_value) if isinstance(operand, Value) else operand
                for operand, forward_value in zip(dependent.operands, dependent.inputs)
            ]
            copies[dependent] = record_op(dependent.op, tuple(operands))
        adjoints: dict[Value, OptionalDerivative] = {copies[graph.output]: 1.0}
        accumulate_derivatives(adjoints, build_edges(copies[dependent] for dependent in dependents))
        gradients.append(adjoints.get(copies[node]) or 0.0)
    return gradients


def match_cross_entropy(graph: ContractedGraph, logit: Value) -> CrossEntropyPattern | None:
    """Match numerically: as `logit` varies, its gradient must equal scale × (p − y) for one y in [0, 1]."""
    if len(graph.forward_values) > MAX_NODE_COUNT:
        return None
    if LOGARITHM_OPS.isdisjoint(node.op for node in graph.forward_values):
        return None
    users = graph.users[logit]
    logits = find_softmax_logits(graph, logit) or [
        user for user in users if user.op is ops.identity and find_softmax_logits(graph, user)
    ]
    if not logits and logit.op is None and all(user is graph.output for user in users):
        return None  # a function of one leaf, such as softplus, is not a classifier
    if len(logits) == 1:  # a linear output, whose `out` is a copy of its `net`
        return match_cross_entropy(graph, logits[0])

    probe_values = [graph.forward_values[logit] + offset for offset in _PROBE_OFFSETS]
    other_values = [graph.forward_values[node] for node in logits if node is not logit]
    probabilities = [softmax([z, *other_values])[0] if other_values else ops.sigmoid(z) for z in probe_values]
    gradients = compute_gradients_at(graph, logit, probe_values)
    probability_change = probabilities[1] - probabilities[2]
    if abs(probability_change) < 1e-6:
        return None
    scale = (gradients[1] - gradients[2]) / probability_change
    if not scale > 1e-9:
        return None
    p = probabilities[0]
    y = round(p - gradients[0] / scale, 8)
    matches_all_probes = all(
        math.isclose(gradient / scale, probability - y, abs_tol=1e-7)
        for probability, gradient in zip(probabilities, gradients)
    )
    if not matches_all_probes or not 0 <= y <= 1:
        return None

    def has_user_with_value(value: float) -> bool:
        return any(math.isclose(graph.forward_values[user], value) for user in users)

    if not logits and has_user_with_value(1 - p) and not has_user_with_value(p):  # the graph's p is σ(−z)
        return CrossEntropyPattern(1 - p, 1 - y, -scale, "sigmoid")
    return CrossEntropyPattern(p, y + 0.0, scale, "softmax" if logits else "sigmoid")
