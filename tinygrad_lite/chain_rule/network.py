"""Interpret a contracted graph as a neural network: inputs, weights, biases, targets and neurons.

`nn` records each node's role as it creates the node. In a graph built by hand, roles are inferred from
the structure, and from the labels where the structure is ambiguous.
"""

import math
import re
from dataclasses import dataclass
from functools import cached_property

from ..core import ops
from ..core.functions import softmax
from ..core.value import Value
from .contraction import ContractedGraph

type GroupKey = tuple[str, int]  # a role and a layer index, or a label's stem and -1

_LABEL_PATTERNS_BY_ROLE = {
    "input": re.compile(r"(i|x|in|inp|inputs?|[ahs]_?0)(?![a-z])|$", re.IGNORECASE),
    "target": re.compile(r"(t|y|targets?|label)(?![a-z])", re.IGNORECASE),
    "bias": re.compile(r"(b[UWhoxy]?|B|[Bb]ias)(?![a-z])"),
}
_INDEX_SUFFIX_PATTERN = re.compile(r"([0-9]+|\[[0-9,]+\])$")
# The ops of weighted sums and losses. Any other unary or binary op counts as an activation.
_ARITHMETIC_OPS = {ops.add, ops.sub, ops.mul, ops.div, ops.neg, ops.power, ops.log, ops.absolute}


@dataclass(eq=False)
class NeuronNodes:
    """A neuron's weighted sum `net` and its activation `out`, which is `net` if that is not a named node."""

    net: Value
    out: Value
    weighted_inputs: list[tuple[Value, Value | float | None]]  # (weight, input), or (bias, None)

    @property
    def connections(self) -> list[tuple[Value, Value | float]]:
        """The (weight, input) pairs, without the biases."""
        return [(weight, source) for weight, source in self.weighted_inputs if source is not None]

    @property
    def biases(self) -> list[Value]:
        return [bias for bias, source in self.weighted_inputs if source is None]


def _get_role(node: Value) -> str | None:
    """Return the role that `nn` recorded on `node`. Being an array's entry is not a role in a network."""
    return None if node.role is None or node.role.kind == "entry" else node.role.kind


def _is_close(x: float, y: float) -> bool:
    return math.isclose(x, y, rel_tol=1e-7, abs_tol=1e-15)


class Network:
    """Classifies the named nodes of `graph` by their role in a neural network."""

    def __init__(self, graph: ContractedGraph) -> None:
        self.graph = graph

    def classify_leaf(self, node: Value) -> str | None:
        """Return "input", "target", "bias" or "weight" if `node` is a leaf, otherwise None."""
        if node.op is not None:
            return None
        return self.get_recorded_role(node) or next(
            (role for role, pattern in _LABEL_PATTERNS_BY_ROLE.items() if pattern.match(node.label)), "weight"
        )

    def get_recorded_role(self, node: Value) -> str | None:
        """Return the role of `node` if `nn` created it or was given it, without guessing from its label."""
        return _get_role(node) or self._operand_roles.get(node)

    @cached_property
    def _operand_roles(self) -> dict[Value, str]:
        """The roles of user-created nodes in `nn`'s neurons, whose dot has weights, inputs, then a bias."""
        roles = {}
        for net in self.graph.named_nodes:
            if _get_role(net) == "net":
                input_count = len(net.operands) // 2
                positional_roles = [*["weight"] * input_count, *["input"] * input_count, "bias"]
                for operand, role in zip(net.operands, positional_roles):
                    if isinstance(operand, Value) and not _get_role(operand):
                        roles[operand] = role
        return roles

    def is_parameter(self, node: Value) -> bool:
        return self.classify_leaf(node) in ("weight", "bias")

    def is_unambiguous_target(self, node: Value) -> bool:
        """Whether `node` is a target on stronger evidence than a label such as `t` or `y`."""
        return self.classify_leaf(node) == "target" and (
            node.role is not None or node.label.lower().startswith("target")
        )

    def is_neuron_output(self, node: Value) -> bool:
        """Whether `node` is the result of an activation, which may be composed of several ops."""
        if (role := _get_role(node)) is not None:
            return role == "out"
        region = self.graph.find_region(node)
        if node is self.graph.output and node.op is not ops.div:  # a loss may contain activations too
            region = region[-1:]
        return any(
            member.op not in _ARITHMETIC_OPS and member.op and member.op.arity in (1, 2) for member in region
        )

    def is_activation(self, node: Value) -> bool:
        """Whether `node` is a neuron output that is computed from exactly one named node."""
        return self.is_neuron_output(node) and len(self.graph.get_local_derivatives(node)) == 1

    def find_softmax_inputs(self, node: Value) -> list[Value] | None:
        """Return the logits if `node` is one output of a softmax of named nodes, otherwise None.

        The test is numerical, so it also recognises a softmax that is written with `exp`.
        """
        graph = self.graph
        partials = graph.get_local_derivatives(node)
        if len(partials) < 2 or not any(member.op is ops.exp for member in graph.find_region(node)):
            return None
        matching_logit = self.find_matching_logit(node)
        p = graph.forward_values[node]
        probabilities = dict(zip(partials, softmax([graph.forward_values[logit] for logit in partials])))
        has_softmax_partials = all(
            _is_close(partial or 0.0, p * ((logit is matching_logit) - probabilities[logit]))
            for logit, partial in partials.items()
        )
        is_softmax = has_softmax_partials and _is_close(p, probabilities[matching_logit]) and 0 < p < 1
        return list(partials) if is_softmax else None

    def find_matching_logit(self, node: Value) -> Value:
        """Return the logit with the same index as the softmax output `node`: only its partial is positive."""
        partials = self.graph.get_local_derivatives(node)
        return max(partials, key=lambda logit: partials[logit] or 0.0)

    @cached_property
    def neurons(self) -> list[NeuronNodes]:
        """Each named node that multiplies inputs by weights, with the activation that follows it."""
        neurons = []
        for net in self.graph.named_nodes:
            inputs_by_weight = self._find_weighted_inputs(net)
            if not inputs_by_weight:
                continue
            factors = {source for source in inputs_by_weight.values() if isinstance(source, Value)}
            factors.update(inputs_by_weight)
            biases = [
                source
                for source in self.graph.get_local_derivatives(net)
                if source.op is None
                and source not in factors
                and (self.classify_leaf(source) != "target" or source.role is None)
            ]
            users = self.graph.users[net]
            out = users[0] if len(users) == 1 and self.is_activation(users[0]) else net
            neurons.append(
                NeuronNodes(net, out, [*inputs_by_weight.items(), *((bias, None) for bias in biases)])
            )
        return neurons

    def find_bias_signs(self, neuron: NeuronNodes) -> list[int] | None:
        """Return 1 for each bias of `neuron` that is added, and −1 for each threshold that is subtracted.

        Return None if its `net` is not just a weighted sum plus at most two biases.
        """
        graph = self.graph
        values = graph.forward_values
        connections = neuron.connections
        biases = neuron.biases
        if len(biases) > 2:
            return None
        if not all(source in graph.names for _, source in connections if isinstance(source, Value)):
            return None
        weighted_sum = sum(
            values[weight] * (values[source] if isinstance(source, Value) else source)
            for weight, source in connections
        )
        region = graph.find_region(neuron.net)
        # If the activation is not a separate named node, the sum may be any node of the region.
        for candidate in region if neuron.net is neuron.out else region[-1:]:
            subgraph = graph.contract_to_names(candidate, {**graph.names, candidate: ""})
            partials = subgraph.get_local_derivatives(candidate)
            signs = [round(partials[bias] or 0) if partials.get(bias) in (1, -1) else 0 for bias in biases]
            bias_sum = sum(sign * values[bias] for sign, bias in zip(signs, biases))
            if (
                all(signs)
                and partials.keys() == graph.get_local_derivatives(neuron.net).keys()
                and math.isclose(values[candidate], weighted_sum + bias_sum, rel_tol=1e-9, abs_tol=1e-12)
            ):
                return signs
        return None

    def _find_weighted_inputs(self, node: Value) -> dict[Value, Value | float]:
        """Map each weight in a product in the region of `node` to the input that it multiplies."""
        graph = self.graph
        inputs_by_weight = {}
        for member in graph.find_region(node):
            if member.op not in (ops.mul, ops.dot):
                continue
            product_count = len(member.operands) // 2
            for left, right in zip(member.operands[:product_count], member.operands[product_count:]):
                if (weight := self._select_weight(left, right)) is not None:
                    source = right if left is weight else left
                    if isinstance(source, Value) and source not in graph.names and source.op is None:
                        source = graph.forward_values[source]
                    inputs_by_weight[weight] = source
        return inputs_by_weight

    def _select_weight(self, *factors: Value | float) -> Value | None:
        """Return the one of two `factors` that is a weight, by its role or else by the graph's structure."""
        graph = self.graph
        named_factors = [factor for factor in factors if isinstance(factor, Value) and factor in graph.names]
        leaves = [factor for factor in named_factors if factor.op is None]
        leaves.sort(key=lambda leaf: len(graph.users[leaf]))  # an input has several users, a weight one
        for leaf in leaves:
            if self.classify_leaf(leaf) == "weight":
                return leaf
        return leaves[0] if leaves and len(named_factors) == 2 else None

    @cached_property
    def net_nodes(self) -> list[Value]:
        """The inputs of the activations, identified by role or by a label that starts with "net"."""
        return [
            node
            for node in self.graph.named_nodes
            if node.op is not None
            and (_get_role(node) == "net" or (not _get_role(node) and node.label.startswith("net")))
        ]

    @cached_property
    def output_nodes(self) -> list[Value]:
        """The network's outputs: the last computed nodes before the loss that are not terms of the loss."""
        visited: dict[Value, None] = {}
        outputs = []
        queue = [self.graph.output]
        for node in queue:
            for source in self.graph.get_local_derivatives(node):
                if source.op is None or source in visited:
                    continue
                visited[source] = None
                has_parameters = any(map(self.is_parameter, self.graph.get_local_derivatives(source)))
                if self.is_neuron_output(source) or has_parameters:
                    outputs.append(source)
                else:
                    queue.append(source)
        return outputs or list(visited)[-1:]

    def get_group_key(self, node: Value) -> GroupKey:
        """Return a key that `node` shares with similar nodes, such as the other weights of its layer."""
        if node.role and _get_role(node):
            return node.role.kind, node.role.layer
        return _INDEX_SUFFIX_PATTERN.sub("", node.label), -1
