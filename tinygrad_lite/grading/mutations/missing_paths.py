"""Mutations that sum the chain rule over only some of the paths to the output."""

import math
from collections.abc import Container, Iterable, Iterator, Mapping
from itertools import combinations, pairwise

from ...chain_rule.contraction import ContractedGraph
from ...chain_rule.notation import format_list
from ...core.value import Value
from .edge_groups import Edge
from .mutation import Fault, Mutation, Site, make_constant_fault

MAX_PATH_COUNT = 64
MAX_SUBSET_COUNT = 500  # for each subset size
MAX_UNCONTRACTED_NODE_COUNT = 500
MAX_USER_COUNT = 4  # of a node's first users, each of which is tested as the only one
_ZERO_FAULT = make_constant_fault(0.0)


def iterate_systematic_path_omissions(
    graph: ContractedGraph, relevant_nodes: Container[Value]
) -> Iterator[Mutation]:
    """Yield mutations that omit the same paths at every computed fan-out in `relevant_nodes`."""
    fan_outs = [node for node in _find_fan_outs(graph, relevant_nodes) if node.op is not None]
    if not fan_outs:
        return
    user_count = min(max(len(graph.users[node]) for node in fan_outs), MAX_USER_COUNT)
    for user_index in (*range(user_count), -1):
        edges = [edge for node in fan_outs for edge in _list_other_edges(graph, node, user_index)]
        description = "only one route out of each hidden value was followed"
        yield _omit_edges(graph, description, edges, rarity=0 if user_index == 0 else 1)
    edges = [edge for index, node in enumerate(fan_outs) for edge in _list_other_edges(graph, node, index)]
    yield _omit_edges(graph, "the routes that cross over were left out", edges)
    if user_count > 2:
        for user_index in (0, -1):
            edges = [(graph.users[node][user_index], node) for node in fan_outs]
            yield _omit_edges(graph, "one route out of each hidden value was left out", edges)


def iterate_single_site_path_omissions(
    graph: ContractedGraph, relevant_nodes: Container[Value]
) -> Iterator[Mutation]:
    """For each fan-out in `relevant_nodes`, yield mutations that omit one user, or keep only one."""
    names = graph.names
    for node in _find_fan_outs(graph, relevant_nodes):
        for user_index, user in enumerate(graph.users[node]):
            description = f"the routes from {names[node]} through {names[user]} were left out"
            yield _omit_edges(graph, description, [(user, node)])
            if len(graph.users[node]) > 2:
                description = f"from {names[node]}, only the routes through {names[user]} were added"
                yield _omit_edges(graph, description, _list_other_edges(graph, node, user_index))


def iterate_path_subsets(graph: ContractedGraph, source: Value) -> Iterator[Mutation]:
    """Yield a mutation for each proper subset of the paths from `source` to the output of `graph`.

    Paths through the named nodes come first, and then, in a small graph, paths through every op.
    """
    yield from _iterate_subset_mutations(graph, source, graph.names)
    if len(graph.named_nodes) < len(graph.forward_values) <= MAX_UNCONTRACTED_NODE_COUNT:
        symbols = {node: node.op.symbol for node in graph.forward_values if node.op is not None}
        uncontracted_graph = ContractedGraph(graph.output, name_all=True)
        yield from _iterate_subset_mutations(uncontracted_graph, source, symbols | graph.names)


def _omit_edges(graph: ContractedGraph, description: str, edges: Iterable[Edge], rarity: int = 1) -> Mutation:
    faults: dict[Site, Fault] = {
        ("partial", graph.names[node], graph.names[operand]): _ZERO_FAULT for node, operand in edges
    }
    return Mutation("missing-path", description, faults, rarity)


def _find_fan_outs(graph: ContractedGraph, relevant_nodes: Container[Value]) -> list[Value]:
    return [node for node in graph.named_nodes if node in relevant_nodes and len(graph.users[node]) > 1]


def _list_other_edges(graph: ContractedGraph, node: Value, user_index: int) -> list[Edge]:
    """Return the edges to `node` from all its users except the one at `user_index`, which wraps around."""
    users = graph.users[node]
    return [(user, node) for index, user in enumerate(users) if index != user_index % len(users)]


def _enumerate_paths(graph: ContractedGraph, source: Value) -> list[list[Value]]:
    """Return the paths from `source` to the output, or an empty list if there are too many."""
    paths: list[list[Value]] = []
    stack = [[source]]
    for _ in range(50 * MAX_PATH_COUNT):
        if not stack:
            break
        path = stack.pop()
        if path[-1] is graph.output:
            paths.append(path)
        stack += [[*path, user] for user in reversed(graph.users[path[-1]])]
    return [] if stack or len(paths) > MAX_PATH_COUNT else paths


def _iterate_subset_mutations(
    graph: ContractedGraph, source: Value, names: Mapping[Value, str]
) -> Iterator[Mutation]:
    """Yield mutations that set the gradient at `source` to a sum over some paths, described with `names`."""
    paths = _enumerate_paths(graph, source)
    path_count = len(paths)
    products = [
        math.prod(graph.get_local_derivatives(user)[node] or 0.0 for node, user in pairwise(path))
        for path in paths
    ]
    path_labels = [" → ".join(names[node] for node in path) for path in paths]
    for subset_size in sorted(range(1, path_count), key=lambda size: math.comb(path_count, size)):
        if math.comb(path_count, subset_size) > MAX_SUBSET_COUNT:
            break
        for subset in combinations(range(path_count), subset_size):
            omitted_labels = [label for index, label in enumerate(path_labels) if index not in subset]
            yield Mutation(
                "missing-path",
                f"only {subset_size} of the {path_count} routes, without {format_list(omitted_labels, 3)}",
                {("adjoint", names[source]): make_constant_fault(sum(products[index] for index in subset))},
            )
