"""Group the edges of a graph whose partials one mistake may affect together."""

from collections import defaultdict
from collections.abc import Container, Iterator
from enum import StrEnum
from typing import NamedTuple

from ...chain_rule.network import Network
from ...chain_rule.notation import format_fraction
from ...core.value import Value

type Edge = tuple[Value, Value]  # (node, operand)


class PartialType(StrEnum):
    """What the partial on an edge is, as a report calls it. Likelier sites of a mistake come first."""

    ACTIVATION = "the activation's slope"
    INPUT = "the input"
    WEIGHT = "the weight"
    LOSS = "the error's slope"


class EdgeGroup(NamedTuple):
    description: str
    partial_type: PartialType
    edges: list[Edge]
    rarity: int = 0


class EdgeClassifier:
    """Classifies and groups the edges of `network` whose operand is in `relevant_nodes`."""

    def __init__(self, network: Network, relevant_nodes: Container[Value]) -> None:
        self._network = network
        self._graph = network.graph
        self._output_nodes = set(network.output_nodes)
        self.partial_types: dict[Edge, PartialType] = {
            (node, operand): self._classify_edge(node, operand)
            for node in reversed(self._graph.named_nodes)
            for operand in self._graph.get_local_derivatives(node)
            if operand in relevant_nodes
        }

    def _classify_edge(self, node: Value, operand: Value) -> PartialType:
        if operand in self._output_nodes:
            return PartialType.LOSS
        if self._network.is_activation(node):
            return PartialType.ACTIVATION
        # In weight × input, the partial by the input is the weight, and that by the weight is the input.
        return PartialType.WEIGHT if operand.op else PartialType.INPUT

    def build_systematic_groups(self) -> list[EdgeGroup]:
        """Return groups of all the edges of one type: everywhere, in the hidden layers, or in one layer."""
        graph = self._graph
        last_layer_nodes = {
            node
            for output in self._output_nodes
            for node in (output, *graph.get_local_derivatives(output))
            if node.op is not None
        }
        all_edges: dict[PartialType, list[Edge]] = defaultdict(list)
        hidden_edges: dict[PartialType, list[Edge]] = defaultdict(list)
        layer_edges: dict[tuple[PartialType, int], list[Edge]] = defaultdict(list)
        for edge, partial_type in self.partial_types.items():
            node, _ = edge
            all_edges[partial_type].append(edge)
            layer_edges[partial_type, graph.depths[node]].append(edge)
            if node not in last_layer_nodes:
                hidden_edges[partial_type].append(edge)
        groups = [
            EdgeGroup(f"{partial_type} {scope}", partial_type, edges)
            for scope, edges_by_type in (("everywhere", all_edges), ("in the hidden layers", hidden_edges))
            for partial_type, edges in edges_by_type.items()
        ]
        output_edges = [edge for edge in all_edges[PartialType.ACTIVATION] if edge[0] in self._output_nodes]
        groups.append(
            EdgeGroup(f"{PartialType.ACTIVATION} in the output layer", PartialType.ACTIVATION, output_edges)
        )
        for (partial_type, _), edges in layer_edges.items():
            description = f"{partial_type} all through the layer of {graph.names[edges[-1][0]]}"
            groups.append(EdgeGroup(description, partial_type, edges, rarity=1))
        groups.sort(key=lambda group: list(PartialType).index(group.partial_type))
        product_edges = all_edges[PartialType.INPUT] + all_edges[PartialType.WEIGHT]
        groups.append(EdgeGroup("each input and weight", PartialType.INPUT, product_edges, rarity=1))
        unique_groups: dict[frozenset[Edge], EdgeGroup] = {}
        for group in groups:
            if len(group.edges) == 1:
                group = self._build_single_edge_group(group.edges[0])._replace(rarity=group.rarity)
            unique_groups.setdefault(frozenset(group.edges), group)
        return [group for group in unique_groups.values() if group.edges]

    def iterate_single_site_groups(self) -> Iterator[EdgeGroup]:
        """Yield a group for each edge, and then for all the edges of each shared input or weight."""
        yield from map(self._build_single_edge_group, self.partial_types)
        edges_by_operand: dict[Value, list[Edge]] = defaultdict(list)
        for node, operand in self.partial_types:
            edges_by_operand[operand].append((node, operand))
        for operand, edges in edges_by_operand.items():
            partial_type = self.partial_types[edges[0]]
            if len(edges) > 1 and partial_type in (PartialType.INPUT, PartialType.WEIGHT):
                description = f"{partial_type} on each route out of {self._graph.names[operand]}"
                yield EdgeGroup(description, partial_type, edges)

    def _build_single_edge_group(self, edge: Edge) -> EdgeGroup:
        node, operand = edge
        description = format_fraction(self._graph.names[node], self._graph.names[operand])
        return EdgeGroup(description, self.partial_types[edge], [edge])
