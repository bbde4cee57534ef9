"""One forward pass as a graph of named nodes, and its replay at other leaf values."""

import math
from collections.abc import Collection, Mapping
from functools import cached_property
from typing import NamedTuple

from ..chain_rule.contraction import ContractedGraph
from ..chain_rule.network import Network
from ..chain_rule.notation import escape_unprintable, is_short_decimal
from ..core import fast_paths, ops
from ..core.backward import topological_order
from ..core.functions import softmax
from ..core.value import Value, record_op

SUM_OPS = {ops.add, ops.sub, ops.total, ops.dot}
CANCELLATION_TOLERANCE = 4e-15  # a sum below this fraction of its largest term is only rounding error
_MAX_SOFTMAX_OUTPUTS = 10_000


class SoftmaxOutput(NamedTuple):
    """The inputs of the softmax that produced one probability."""

    matching_logit: Value
    probabilities_by_logit: dict[Value, Value | None]  # None where the probability is not a named node


class ForwardPass:
    """A recorded forward pass.

    `graph` has the nodes that the loss depends on. `full_graph` adds `auxiliary_names`: nodes that the loss
    does not use but an answer may name, such as another class's probability. If this pass is a replay,
    `copies` maps each original node to its copy.
    """

    def __init__(
        self, graph: ContractedGraph, auxiliary_names: Mapping[Value, str], copies: Mapping[Value, Value]
    ) -> None:
        self.graph = graph
        self.full_graph = graph
        self.network = Network(graph)
        self.auxiliary_names = auxiliary_names
        self._copies = copies
        if auxiliary_names:
            self.full_graph = ContractedGraph(
                graph.output,
                keep_nodes=[*graph.names, *auxiliary_names],
                name_only_kept=True,
                extra_roots=auxiliary_names,
            )
            self.full_graph.names = {
                node: graph.names.get(node) or auxiliary_names[node] for node in self.full_graph.named_nodes
            }

    @property
    def output_name(self) -> str:
        return self.graph.names[self.graph.output]

    def is_leaf(self, name: str) -> bool:
        return self.full_graph.nodes_by_name[name].op is None

    def get_number(self, name: str) -> float:
        return self.full_graph.forward_values[self.full_graph.nodes_by_name[name]]

    def resolve_value(self, value: Value) -> Value | str:
        """Return this pass's node for the user's `value`, or its label if it comes from another call."""
        node = self._copies.get(value, value)
        return node if node in self.full_graph.names or not value.label else value.label

    @cached_property
    def regions(self) -> dict[Value, list[Value]]:
        """For each named node, the unnamed nodes contracted into it and then itself, in topological order."""
        return {node: self.full_graph.find_region(node) for node in self.full_graph.named_nodes}

    @cached_property
    def softmax_outputs(self) -> dict[Value, SoftmaxOutput]:
        """The named nodes that are outputs of a softmax."""
        network = Network(self.full_graph)
        logits_by_node = {
            node: logits
            for node in self.full_graph.named_nodes
            if (logits := network.find_softmax_inputs(node))
        }
        probabilities = {
            (network.find_matching_logit(node), frozenset(logits)): node
            for node, logits in logits_by_node.items()
        }
        return {
            node: SoftmaxOutput(
                network.find_matching_logit(node),
                {logit: probabilities.get((logit, frozenset(logits))) for logit in logits},
            )
            for node, logits in logits_by_node.items()
        }

    @cached_property
    def depths(self) -> dict[Value, int]:
        """Each named node's distance to the output. An auxiliary node's is 1 less than its operands'."""
        depths = dict(self.graph.depths)
        for node in self.full_graph.named_nodes:
            if node not in depths:
                operand_depths = [depths[operand] for operand in self.full_graph.get_local_derivatives(node)]
                depths[node] = min(operand_depths, default=len(depths)) - 1
        return depths

    def replay(
        self, new_numbers: Mapping[Value, float], flush_cancellation: bool, digits: int | None
    ) -> ForwardPass:
        """Return this pass evaluated with `new_numbers` at its leaves, or itself if nothing changes.

        With `digits`, the other named leaves that are too long to have been typed are rounded to that many
        significant digits. With `flush_cancellation`, a sum that cancels is 0, as it is by hand, and not
        8e−17, which a ReLU would treat as positive.
        """
        old_numbers = self.full_graph.forward_values
        leaf_numbers = {
            node: new_numbers.get(node, number) for node, number in old_numbers.items() if node.op is None
        }
        if digits is not None:
            leaf_numbers |= {
                leaf: float(f"{number:.{digits}g}")
                for leaf, number in leaf_numbers.items()
                if leaf in self.full_graph.names and leaf not in new_numbers and not is_short_decimal(number)
            }
        is_unchanged = all(number is old_numbers[leaf] for leaf, number in leaf_numbers.items())
        if is_unchanged and not (flush_cancellation and any(map(_is_cancellation_residue, old_numbers))):
            return self
        copies: dict[Value, Value] = {}
        for node in old_numbers:
            if node.op is None:
                copy = Value(leaf_numbers[node])
            else:
                operands = tuple(
                    copies[operand] if isinstance(operand, Value) else operand for operand in node.operands
                )
                copy = record_op(node.op, operands)
                if flush_cancellation and _is_cancellation_residue(copy):
                    copy = record_op(node.op, operands, 0.0)
            fast_paths.set_role(copy, node.role)
            copies[node] = copy.named(node.label)
        names = {copies[node]: name for node, name in self.graph.names.items()}
        auxiliary_names = {copies[node]: name for node, name in self.auxiliary_names.items()}
        graph = self.graph.contract_to_names(copies[self.graph.output], names)
        return ForwardPass(graph, auxiliary_names, copies)


def build_forward_pass(graph: ContractedGraph, extra_nodes: Collection[Value]) -> ForwardPass:
    """Return the pass of `graph`. It also names `extra_nodes`, their labelled ancestors and probabilities."""
    roots = [*extra_nodes, *_rebuild_unused_probabilities(graph)]
    labeled_ancestors = [
        node
        for ancestor in topological_order(*roots, skip=graph.forward_values)
        for node in (*ancestor.operands, ancestor)
        if isinstance(node, Value) and node.label
    ]
    auxiliary_names: dict[Value, str] = {}
    used_names = set(graph.nodes_by_name)
    for node in dict.fromkeys([*roots, *labeled_ancestors]):
        name = escape_unprintable(node.label) or f"value {len(auxiliary_names) + 1}"
        if node not in graph.forward_values and name not in used_names:
            auxiliary_names[node] = name
            used_names.add(name)
    return ForwardPass(graph, auxiliary_names, {})


def _rebuild_unused_probabilities(graph: ContractedGraph) -> list[Value]:
    """Return the outputs of each softmax layer that `graph` lacks because the loss did not select them."""
    probabilities = []
    for node in graph.named_nodes:
        if node.role is not None and node.role.kind == "out" and node.op is ops.div:
            logits = sorted(
                graph.get_local_derivatives(node), key=lambda logit: logit.role.place if logit.role else ()
            )
            for logit, probability in zip(logits, softmax(logits)):
                if logit.role is not None and len(logits) > 1:
                    probabilities.append(probability.named(graph.names[logit].replace("net", "out", 1)))
            if len(probabilities) > _MAX_SOFTMAX_OUTPUTS:
                break
    return [probability for probability in probabilities if probability.label not in graph.nodes_by_name]


def _is_cancellation_residue(node: Value) -> bool:
    """Return whether `node` is a sum whose terms cancel, leaving a non-zero rounding error."""
    if node.op not in SUM_OPS or not node.result:
        return False
    terms = node.inputs
    if node.op is ops.dot:
        pair_count = len(terms) // 2
        products = map(math.prod, zip(terms[:pair_count], terms[pair_count:]))
        terms = (*products, *terms[2 * pair_count :])
    return abs(node.result) < CANCELLATION_TOLERANCE * max(map(abs, terms)) < math.inf
