"""Mutations of the loss. A loss is recognised from its derivative, so it may be written in any form."""

import math
from collections.abc import Iterator, Mapping
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from ...chain_rule.contraction import ContractedGraph
from ...chain_rule.loss_patterns import LOGARITHM_OPS, compute_gradients_at, match_cross_entropy
from ...chain_rule.path_analysis import PathAnalysis
from ...core import ops
from ...core.functions import softmax
from ...core.value import Value
from ..batched_ops import Batch, FloatArray
from ..conventions import count_mean_terms
from ..forward_pass import ForwardPass
from .loss_terms import BINARY_CROSS_ENTROPY, LOGIT_CROSS_ENTROPY, SQUARED_ERROR, SUBSTITUTE_LOSSES, LossTerm
from .mutation import Fault, FaultContext, Mutation, Site, make_scaling_fault

MAX_OUTPUT_COUNT = 50
_PROBE_OUTPUTS = np.array([0.2, 0.7, 0.45])  # two to fit the scale and the target, and one to verify them


class _LossMatch(NamedTuple):
    """The graph's loss depends on one output as `scale` × `term`(output, `target`)."""

    term: LossTerm
    scale: float
    target: float


def build_loss_mutations(forward_pass: ForwardPass) -> list[Mutation]:
    """Return the mutations of the loss of `forward_pass`: its sign, scale, formula and logarithms."""
    graph = forward_pass.graph
    network = forward_pass.network
    output_nodes = network.output_nodes or [
        node for node in graph.get_local_derivatives(graph.output) if network.classify_leaf(node) != "target"
    ]
    if len(output_nodes) > MAX_OUTPUT_COUNT:
        output_nodes = []
    mutations = list(_iterate_sign_and_scale_mutations(forward_pass))
    if output_nodes:
        mutations += _iterate_loss_substitutions(forward_pass, output_nodes)
    if not LOGARITHM_OPS.isdisjoint(node.op for node in graph.forward_values):
        mutations.append(_build_target_omission(forward_pass, output_nodes))
        mutations += _iterate_logarithm_base_mutations(graph)
    return mutations


def _iterate_sign_and_scale_mutations(forward_pass: ForwardPass) -> Iterator[Mutation]:
    """Yield mutations that multiply the loss, its gradient or both by a constant."""
    graph = forward_pass.graph
    output_name = forward_pass.output_name
    operands = graph.get_local_derivatives(graph.output)
    value_site: Site = ("value", output_name)
    partial_sites: list[Site] = [("partial", output_name, graph.names[operand]) for operand in operands]
    mean_term_count = count_mean_terms(forward_pass)
    addend_count = sum(operand.op is not None for operand in operands)
    term_counts = {len(forward_pass.network.output_nodes), addend_count, mean_term_count} - {0, 1}

    description = "the opposite sign, as from target − out for out − target"
    yield Mutation("sign", description, dict.fromkeys(partial_sites, make_scaling_fault(-1.0)))
    for scale, description in _describe_wrong_scales(sorted(term_counts)).items():
        if scale != 1:
            faults = dict.fromkeys([value_site, *partial_sites], make_scaling_fault(scale))
            rarity = 0 if scale in (2, 0.5, mean_term_count) else 1
            yield Mutation("factor", f"a factor of {scale:.4g}: {description}", faults, rarity)
    yield Mutation("sign", "the loss has the opposite sign", {value_site: make_scaling_fault(-1.0)})
    if mean_term_count > 1:
        leaf_sites: list[Site] = [("adjoint", name) for node, name in graph.names.items() if node.op is None]
        for scale, predicate in (
            (mean_term_count, "was left out"),
            (1 / mean_term_count, "was applied twice"),
        ):
            faults = dict.fromkeys(leaf_sites, make_scaling_fault(scale))
            yield Mutation("factor", f"the mean's 1/{mean_term_count} {predicate}", faults, rarity=1)


def _describe_wrong_scales(term_counts: list[int]) -> dict[float, str]:
    """Map each likely wrong scale to its description, for a loss with any of `term_counts` terms."""
    descriptions = {2.0: "a ½ was lost", 0.5: "a 2 was lost, or a ½ gained"}
    for term_count in term_counts:
        for scale, description in (
            (1 / term_count, "a mean was taken for a sum"),
            (term_count, "a sum was taken for a mean"),
        ):
            if scale in descriptions:
                description = f"{descriptions[scale]}, or {description}"
            descriptions[scale] = description
        descriptions.setdefault(2 / term_count, "the mean squared error was taken for half the sum")
        descriptions.setdefault(term_count / 2, "half the sum was taken for the mean squared error")
    return descriptions


@cache
def _probe_loss_term(term: LossTerm) -> tuple[FloatArray, FloatArray]:
    """Return (intercepts, coefficients), where the derivative of `term` is intercept − coefficient × target.

    There is one of each for every element of `_PROBE_OUTPUTS`.
    """
    intercepts = np.asarray(term.compute_derivative(_PROBE_OUTPUTS, 0.0))
    return intercepts, intercepts - term.compute_derivative(_PROBE_OUTPUTS, 1.0)


def _match_loss_term(graph: ContractedGraph, output_node: Value) -> _LossMatch | None:
    """Return the known loss whose derivative matches the gradient of `graph` at `output_node`, if any."""
    gradients = np.array(compute_gradients_at(graph, output_node, _PROBE_OUTPUTS))
    for term in SUBSTITUTE_LOSSES:
        # For the matching term, the points lie on the line y = scale × (x − target).
        intercepts, coefficients = _probe_loss_term(term)
        x = intercepts / coefficients
        y = gradients / coefficients
        scale = (y[1] - y[0]) / (x[1] - x[0])
        if abs(scale) > 1e-9 and math.isclose(
            y[2], y[0] + scale * (x[2] - x[0]), rel_tol=1e-9, abs_tol=1e-12
        ):
            return _LossMatch(term, float(scale), float(x[0] - y[0] / scale))
    return None


def _iterate_loss_substitutions(forward_pass: ForwardPass, output_nodes: list[Value]) -> Iterator[Mutation]:
    """Recover the targets of `output_nodes`, and yield mutations that apply another loss to them."""
    graph = forward_pass.graph
    paths = PathAnalysis(graph)
    matches = {node: match for node in output_nodes if (match := _match_loss_term(graph, node))}
    scales = [1.0]
    if len(matches) == len(output_nodes):
        first_match = matches[output_nodes[0]]
        targets = {node: match.target for node, match in matches.items()}
        substitutes = SUBSTITUTE_LOSSES[first_match.term]
        scales.append(first_match.scale)
    elif all(node in forward_pass.softmax_outputs for node in output_nodes):
        # The derivative of −Σ t log(p) by p is −t/p.
        targets = {node: -paths.compute_gradient(node) * graph.forward_values[node] for node in output_nodes}
        substitutes = (SQUARED_ERROR, BINARY_CROSS_ENTROPY)
    else:
        # If the loss is a cross-entropy that includes the softmax, its derivative by a logit is p − t.
        probabilities = softmax([graph.forward_values[node] for node in output_nodes])
        targets = {node: p - paths.compute_gradient(node) for node, p in zip(output_nodes, probabilities)}
        if any(min(abs(target), abs(target - 1)) > 1e-9 for target in targets.values()):
            return
        substitutes = (SQUARED_ERROR, LOGIT_CROSS_ENTROPY)
    scales.append(1 / len(output_nodes))
    targets_by_name = {graph.names[node]: target for node, target in targets.items()}
    for term in substitutes:
        is_rare_term = term is not substitutes[0] and term.cause == "other-loss"
        for scale in dict.fromkeys(scales):
            faults = _build_substitution_faults(forward_pass.output_name, term, scale, targets_by_name)
            yield Mutation(term.cause, term.description, faults, rarity=(scale != 1) + is_rare_term)


def _build_substitution_faults(
    loss_name: str, term: LossTerm, scale: float, targets: Mapping[str, float]
) -> dict[Site, Fault]:
    """Return faults that replace the loss `loss_name` with `scale` × the sum of `term` over `targets`."""

    def compute_loss(x: Batch, context: FaultContext) -> Batch:
        terms = [term.compute_value(context.get_value(name), target) for name, target in targets.items()]
        return scale * sum(terms, 0.0)

    def compute_adjoint(name: str, x: Batch, context: FaultContext) -> Batch:
        return scale * term.compute_derivative(context.get_value(name), targets[name])

    faults: dict[Site, Fault] = {("value", loss_name): compute_loss}
    return faults | {("adjoint", name): partial(compute_adjoint, name) for name in targets}


def _build_target_omission(forward_pass: ForwardPass, output_nodes: list[Value]) -> Mutation:
    """Return the mutation that uses p for p − y as the gradient at the logits of `output_nodes`."""

    def add_offset(offset: float, x: Batch, context: FaultContext) -> Batch:
        return x + offset

    graph = forward_pass.graph
    logits: set[Value] = set()
    are_outputs_linear = all(node.op is ops.identity for node in output_nodes)
    for node in output_nodes:
        if not are_outputs_linear and forward_pass.network.is_neuron_output(node):
            logits.update(graph.get_local_derivatives(node))
        else:
            logits.add(node)
    faults: dict[Site, Fault] = {
        ("adjoint", graph.names[logit]): partial(add_offset, pattern.scale * pattern.y)
        for logit in logits
        if (pattern := match_cross_entropy(graph, logit))
    }
    return Mutation("missing-term", "the −1 of the target class was left out of p − y", faults)


def _iterate_logarithm_base_mutations(graph: ContractedGraph) -> Iterator[Mutation]:
    """Yield mutations that use base 10 or 2 for the natural logarithms in the loss of `graph`."""
    loss_nodes = [
        node
        for node in graph.named_nodes
        if not LOGARITHM_OPS.isdisjoint(inner_node.op for inner_node in graph.find_region(node))
        and (node.role is None or node.role.kind != "out")
    ]
    value_sites: list[Site] = [("value", graph.names[node]) for node in loss_nodes]
    partial_sites: list[Site] = [
        ("partial", graph.names[node], graph.names[operand])
        for node in loss_nodes
        for operand in graph.get_local_derivatives(node)
    ]
    op_sites: list[Site] = [("op", op.name) for op in LOGARITHM_OPS]  # leaves an added penalty unscaled
    for base, symbol in ((10, "log₁₀"), (2, "log₂")):
        for sites, rarity in ((value_sites, 0), (value_sites + partial_sites, 1), (op_sites, 0)):
            faults = dict.fromkeys(sites, make_scaling_fault(1 / math.log(base)))
            yield Mutation("logarithm", f"{symbol} was used for the natural logarithm", faults, rarity)
