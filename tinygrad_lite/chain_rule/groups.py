"""Group similar named nodes, such as one layer's weights or one time step's states, for summaries."""

import math
from collections import defaultdict
from dataclasses import dataclass

from ..core.value import Value
from .network import GroupKey, Network
from .path_analysis import PathAnalysis

MAX_CHUNK_COUNT = 8


@dataclass
class NodeGroup:
    """Named `nodes`, whose gradients come from `paths`."""

    nodes: list[Value]
    paths: PathAnalysis

    @property
    def gradient_rms(self) -> float:
        """The root mean square of the gradients of `nodes`."""
        return math.hypot(*map(self.paths.compute_gradient, self.nodes)) / math.sqrt(len(self.nodes))


def group_nodes(paths: PathAnalysis) -> list[NodeGroup]:
    """Partition the named nodes of `paths.graph`, except the output, by depth and group key, deepest first.

    Nodes that would be alone in a group are pooled: first by key alone, then regardless of key.
    """
    graph = paths.graph
    network = Network(graph)
    buckets: dict[tuple[int, GroupKey], list[Value]] = defaultdict(list)
    for node in graph.named_nodes[:-1]:
        buckets[graph.depths[node], network.get_group_key(node)].append(node)
    groups = [nodes for nodes in buckets.values() if len(nodes) > 1]
    singletons_by_key: dict[GroupKey, list[Value]] = defaultdict(list)
    for (_, key), nodes in buckets.items():
        singletons_by_key[key] += nodes if len(nodes) == 1 else []
    ungrouped_nodes = [nodes[0] for nodes in singletons_by_key.values() if len(nodes) == 1]
    for nodes in [*singletons_by_key.values(), ungrouped_nodes]:
        groups += _split_into_chunks(nodes)
    if len(ungrouped_nodes) == 1 and groups:
        [ungrouped_node] = ungrouped_nodes

        def compute_distance(group: list[Value]) -> tuple[bool, int]:
            is_other_role = network.is_parameter(group[0]) != network.is_parameter(ungrouped_node)
            return is_other_role, abs(graph.depths[group[0]] - graph.depths[ungrouped_node])

        min(groups, key=compute_distance).append(ungrouped_node)
    groups.sort(key=lambda nodes: -graph.depths[nodes[0]])
    return [NodeGroup(nodes, paths) for nodes in groups]


def _split_into_chunks(nodes: list[Value]) -> list[list[Value]]:
    """Split `nodes` into chunks of two or more, so that a chain shows how its gradient decays."""
    chunk_count = min(len(nodes) // 2, MAX_CHUNK_COUNT)
    return [
        nodes[len(nodes) * i // chunk_count : len(nodes) * (i + 1) // chunk_count] for i in range(chunk_count)
    ]
