"""Total derivatives and post-dominators in a contracted graph, computed without enumerating paths."""

from collections import defaultdict
from collections.abc import Container, Iterator

from ..core.autodiff import accumulate_derivatives
from ..core.value import Value
from .contraction import ContractedGraph, OptionalDerivative, accumulate_contribution


class PathAnalysis:
    """Memoised queries about the paths between the named nodes of `graph`."""

    def __init__(self, graph: ContractedGraph) -> None:
        self.graph = graph
        self._adjoints_by_root: dict[Value, dict[Value, OptionalDerivative]] = defaultdict(dict)
        self._immediate_post_dominators: dict[Value, Value] = {graph.output: graph.output}

    def find_nodes_between(self, of: Value, wrt: Value, excluded: Container[Value] = ()) -> list[Value]:
        """Return `wrt` and its transitive users that precede `of`, in reverse topological order.

        The search stops at the nodes in `excluded`.
        """
        indices = self.graph.topological_indices
        visited = {wrt}
        stack = [wrt]
        while stack:
            for user in self.graph.users[stack.pop()]:
                if indices[user] < indices[of] and user not in visited and user not in excluded:
                    visited.add(user)
                    stack.append(user)
        return sorted(visited, key=indices.__getitem__, reverse=True)

    def compute_derivative(self, of: Value, wrt: Value) -> OptionalDerivative:
        """Return ∂of/∂wrt summed over all paths, or None if no path was taken."""
        adjoints = self._adjoints_by_root[of]
        adjoints[of] = 1.0
        if wrt not in adjoints:
            edges = [
                (user, node, self.graph.get_local_derivatives(user)[node])
                for node in self.find_nodes_between(of, wrt, adjoints)
                for user in self.graph.users[node]
            ]
            accumulate_derivatives(adjoints, edges, accumulate_contribution)
        return adjoints.get(wrt)

    def compute_gradient(self, wrt: Value) -> float:
        """Return ∂output/∂wrt."""
        return self.compute_derivative(self.graph.output, wrt) or 0.0

    def iterate_post_dominators(self, of: Value, wrt: Value) -> Iterator[Value]:
        """Yield `wrt`, then each node that all paths from it pass through, up to `of`, which must be one."""
        post_dominators = self._immediate_post_dominators
        if wrt not in post_dominators:
            for node in self.find_nodes_between(self.graph.output, wrt, post_dominators):
                post_dominators[node] = self._find_common_post_dominator(self.graph.users[node])
        node = wrt
        yield node
        while node is not of:
            node = post_dominators[node]
            yield node

    def _find_common_post_dominator(self, nodes: list[Value]) -> Value:
        """Return the lowest common ancestor of `nodes` in the post-dominator tree."""
        parents = self._immediate_post_dominators
        indices = self.graph.topological_indices
        ancestor = nodes[0]
        for node in nodes[1:]:
            while ancestor is not node and ancestor is not self.graph.output:
                if indices[ancestor] < indices[node]:
                    ancestor = parents[ancestor]
                else:
                    node = parents[node]
        return ancestor
