"""Contract a graph to its named nodes.

The unnamed nodes between two named nodes collapse into one edge, which has one local derivative.
"""

import difflib
import itertools
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from functools import cached_property

from ..arrays.array import Array
from ..core.autodiff import accumulate_derivatives, build_edges
from ..core.backward import topological_order
from ..core.value import Value
from .notation import escape_unprintable

type OptionalDerivative = float | None  # None on a branch that was not taken
MAX_REPEATED_NODE_VISITS = 200_000
MAX_INTERMEDIATE_OP_COUNT = 3  # `expand_region` names a subexpression once it has this many ops


def accumulate_contribution(total: OptionalDerivative, adjoint: float, partial: float) -> float:
    """Return `total + adjoint * partial`, or exactly 0 if the two cancel to within rounding error."""
    contribution = adjoint * partial
    if total is None:
        return contribution
    return 0.0 if abs(total + contribution) < 2e-14 * abs(contribution) else total + contribution


def unwrap_scalar_array[Output](output: Output) -> Output | Value:
    """Return the element of `output` if it is an Array of size 1, such as a 1×1 loss, otherwise `output`."""
    if isinstance(output, Array) and output.size == 1:
        element: Value = output.item()
        return element
    return output


class ContractedGraph:
    """The named nodes that `output` depends on, with their values from the forward pass.

    By default the named nodes are `output`, the labelled nodes and the Values in `keep_nodes`. Every node
    is named if `name_all` is set or no computed node has a label. With `name_only_kept`, labels are
    ignored. `extra_roots` are further nodes to include, which `output` does not depend on.

    `forward_values` and `topological_indices` cover every node, in topological order. `named_nodes` is in
    that order too, and `names` gives each a unique name.
    """

    def __init__(
        self,
        output: Value,
        keep_nodes: Iterable[object] = (),
        name_all: bool = False,
        name_only_kept: bool = False,
        extra_roots: Iterable[Value] = (),
    ) -> None:
        root = unwrap_scalar_array(output)
        if not isinstance(root, Value):
            raise TypeError(f"expected a Value as the output, got {type(root).__name__}: {root!r:.60}")
        self.output = root
        roots = [*extra_roots, root]
        computed_nodes = topological_order(*roots)
        self.forward_values = _collect_forward_values(roots, computed_nodes)
        self.topological_indices = {node: index for index, node in enumerate(self.forward_values)}
        nodes_to_name = {root, *(node for node in keep_nodes if isinstance(node, Value))}
        if not name_only_kept:
            if name_all or not any(node.label for node in computed_nodes):
                nodes_to_name = set(self.forward_values)
            else:
                nodes_to_name.update([node for node in self.forward_values if node.label])
                nodes_to_name |= _find_expensive_shared_nodes(computed_nodes, nodes_to_name)
        self.named_nodes = [node for node in self.forward_values if node in nodes_to_name]
        self.names = _assign_unique_names(self.named_nodes)
        self._local_derivatives: dict[Value, dict[Value, OptionalDerivative]] = {}

    def extract_subgraph(self, output: Value) -> ContractedGraph:
        """Return the subgraph that `output` depends on, with the same names."""
        return self.contract_to_names(output, self.names)

    def contract_to_names(self, output: Value, names: dict[Value, str]) -> ContractedGraph:
        """Return the subgraph that `output` depends on, contracted to the nodes in `names`."""
        subgraph = ContractedGraph(output, keep_nodes=names, name_only_kept=True)
        subgraph.names = {node: names[node] for node in subgraph.named_nodes}
        return subgraph

    def expand_region(self, node: Value) -> ContractedGraph:
        """Return the region of `node` as a graph, with intermediates u1, u2, … that keep formulas short."""
        region = self.find_region(node)
        use_counts = Counter(
            operand for member in region for operand in member.operands if isinstance(operand, Value)
        )
        unused_names = (name for i in itertools.count(1) if (name := f"u{i}") not in self.nodes_by_name)
        sources = self.get_local_derivatives(node)
        names = {named_node: self.names[named_node] for named_node in (*sources, node)}
        op_counts: dict[Value, int] = {}
        for member in region[:-1]:
            op_count = 1 + sum(
                op_counts.get(operand, 0) for operand in member.operands if isinstance(operand, Value)
            )
            op_count += len(member.operands) // 3  # so that a long sum gets a name of its own
            if op_count >= MAX_INTERMEDIATE_OP_COUNT or (op_count > 1 and use_counts[member] > 1):
                names[member] = next(unused_names)
            else:
                op_counts[member] = op_count
        subgraph = self.contract_to_names(node, names)
        subgraph._local_derivatives.update({source: {} for source in sources})  # they act as leaves
        return subgraph

    @cached_property
    def nodes_by_name(self) -> dict[str, Value]:
        return {name: node for node, name in self.names.items()}

    def find_node(self, query: object, parameter_name: str = "wrt") -> Value:
        """Return the named node for `query`: a Value, a label, or a generated name such as out_h1[3].

        `parameter_name` is the caller's name for `query`, for the error message.
        """
        if isinstance(query, Value):
            if query not in self.names:
                raise ValueError(
                    f"{self.names[self.output]} does not depend on {query!r}: it is not in the graph"
                )
            return query
        if not isinstance(query, str):
            raise TypeError(
                f"expected a Value or a label for {parameter_name}, got {type(query).__name__}: {query!r:.60}"
            )
        matches = [self.names[node] for node in self.named_nodes if node.label == query] if query else []
        if len(matches) > 1:
            raise ValueError(
                f"the label {query!r} is ambiguous: {len(matches)} values have it. "
                f"Pass the Value itself, or one of {matches[0]} to {matches[-1]}"
            )
        name = matches[0] if matches else query.strip()
        if name not in self.nodes_by_name:
            suggestions = ", ".join(self._suggest_names(name))
            raise ValueError(f"no value is named {query!r:.60}; the nearest are {suggestions}")
        return self.nodes_by_name[name]

    def _suggest_names(self, unknown_name: str) -> list[str]:
        """Return the names closest to `unknown_name`, ignoring case, or the first few if none is close."""
        names_by_lowercase = {name.lower(): name for name in itertools.islice(self.nodes_by_name, 20_000)}
        matches = difflib.get_close_matches(unknown_name.lower()[:100], names_by_lowercase, n=4, cutoff=0.4)
        return [names_by_lowercase[match] for match in matches or list(names_by_lowercase)[:6]]

    def find_region(self, node: Value) -> list[Value]:
        """Return the unnamed computed nodes that collapse into `node`, in topological order, then `node`.

        The region of a leaf is empty.
        """
        visited = {node}
        stack = [node]
        while stack:
            for operand in stack.pop().operands:
                if (
                    isinstance(operand, Value)
                    and operand not in self.names
                    and operand.op
                    and operand not in visited
                ):
                    visited.add(operand)
                    stack.append(operand)
        return sorted(visited, key=self.topological_indices.__getitem__) if node.op else []

    def get_local_derivatives(self, node: Value) -> dict[Value, OptionalDerivative]:
        """Return ∂node/∂source for each source: a named node that `node` is computed from directly."""
        if node not in self._local_derivatives:
            adjoints: dict[Value, OptionalDerivative] = {node: 1.0}
            accumulate_derivatives(adjoints, build_edges(self.find_region(node)), accumulate_contribution)
            self._local_derivatives[node] = {
                source: adjoint
                for source, adjoint in adjoints.items()
                if source in self.names and source is not node
            }
        return self._local_derivatives[node]

    @cached_property
    def users(self) -> dict[Value, list[Value]]:
        """For each named node, the named nodes that are computed directly from it."""
        users: dict[Value, list[Value]] = defaultdict(list)
        for node in self.named_nodes:
            for source in self.get_local_derivatives(node):
                users[source].append(node)
        return users

    @cached_property
    def depths(self) -> dict[Value, int]:
        """For each named node, the number of edges on its longest path to the output."""
        depths: dict[Value, int] = {}
        for node in reversed(self.named_nodes):
            depths[node] = max([depths[user] + 1 for user in self.users[node]], default=0)
        return depths


def _collect_forward_values(roots: list[Value], computed_nodes: list[Value]) -> dict[Value, float]:
    """Map `roots`, `computed_nodes` and their operands to their forward values, in topological order."""
    values: dict[Value, float] = {}
    for node in computed_nodes:
        for operand, value in zip(node.operands, node.inputs):
            if isinstance(operand, Value):
                first_value = values.setdefault(operand, value)
                if first_value != value and (first_value == first_value or value == value):  # not two NaNs
                    raise ValueError(
                        f"{operand.label or 'a value'} was {first_value} in one part of this graph and "
                        f"{value} in another, because its .data changed in between; "
                        "run the forward pass again"
                    )
        values[node] = node.result
    return {root: root.result for root in roots if root not in values} | values


def _find_expensive_shared_nodes(computed_nodes: list[Value], named_nodes: set[Value]) -> set[Value]:
    """Return the unnamed nodes at which regions start to overlap, if the overlap is large.

    An unnamed node is visited once for every region that contains it. Naming the returned nodes makes the
    regions disjoint.
    """
    region_roots: dict[Value, Value] = {}
    fan_out_nodes: set[Value] = set()
    shared_nodes: set[Value] = set()
    for node in reversed(computed_nodes):
        root = node if node in named_nodes or node in fan_out_nodes else region_roots[node]
        for operand in node.operands:
            if isinstance(operand, Value) and operand.op is not None and operand not in named_nodes:
                if region_roots.setdefault(operand, root) is not root:
                    fan_out_nodes.add(operand)
                if operand in fan_out_nodes or node in shared_nodes:
                    shared_nodes.add(operand)
    is_expensive = len(shared_nodes) * len(named_nodes) > MAX_REPEATED_NODE_VISITS and len(shared_nodes) > 100
    return fan_out_nodes if is_expensive else set()


def _assign_unique_names(nodes: list[Value]) -> dict[Value, str]:
    """Name `nodes`, of which the last is the output.

    Repeated labels are indexed from 0, like the rows of a batch. Unlabelled nodes are v1, v2, …
    """
    labels = [escape_unprintable(str(node.label)) for node in nodes]
    label_counts = Counter(labels)
    counters: dict[str, Iterator[int]] = defaultdict(itertools.count)
    names = {}
    for node, label in zip(nodes, labels):
        name = label
        if not label and node is nodes[-1] and "output" not in label_counts:
            name = "output"
        elif not label or label_counts[label] > 1:
            while not name or name in label_counts:
                name = f"{label}[{next(counters[label])}]" if label else f"v{next(counters[label]) + 1}"
        names[node] = name
    return names
