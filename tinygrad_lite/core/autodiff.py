"""Reference: the chain rule of backward.py for any number type: floats, Values, tracers or formulas.

`build_edges` linearises a graph, and `accumulate_derivatives` multiplies and adds along the edges.
Higher derivatives, compiled gradients, derivations, the explorer and the diagnosis of a student's mistake
all use them. A partial or a derivative of None marks a branch that was not taken: it counts as 0, even
when multiplied by inf or NaN.

Partials and derivatives are typed `Any`, because each caller chooses their representation.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, Protocol

# (source, target, partial): the source's derivative × the partial is added to the target's derivative.
type Edge[Node] = tuple[Node, Node, Any]
# Maps a node and some operand indices to the node's partials with respect to those operands.
type PartialsFunction = Callable[[Any, list[int]], Sequence[object]]
# Maps (total, derivative, partial) to total + derivative × partial. The first total is None.
type AddProduct = Callable[..., object]


class _EvaluatedNode(Protocol):
    def partials(self) -> Sequence[float | None]: ...


def evaluate_partials(node: _EvaluatedNode, operand_indices: list[int]) -> list[float | None]:
    """Return the float partials of `node` at its forward-pass inputs, for `operand_indices`."""
    partials = node.partials()
    return [partials[index] for index in operand_indices]


def build_edges[Node](
    order: Iterable[Node],
    get_partials: PartialsFunction = evaluate_partials,
    inputs: Iterable[Node] | None = None,
) -> list[Edge[Node]]:
    """Return an edge from each node of the topological `order` to each operand, in reverse order.

    If `inputs` is given, only the edges on a path to one of them are returned.
    """
    active_nodes = None if inputs is None else set(inputs)
    edges_by_node = []
    for node in order:
        operands = node.operands  # type: ignore[attr-defined]
        indices = [
            index
            for index, operand in enumerate(operands)
            if type(operand) is not float and (active_nodes is None or operand in active_nodes)
        ]
        if indices:
            partials = get_partials(node, indices)
            edges_by_node.append([(node, operands[i], partial) for i, partial in zip(indices, partials)])
            if active_nodes is not None and any(partial is not None for partial in partials):
                active_nodes.add(node)
    return [edge for node_edges in reversed(edges_by_node) for edge in node_edges]


def add_product(total: Any, derivative: Any, partial: object) -> Any:
    """Return `total + derivative * partial`, omitting a `total` of None and a `partial` of 1."""
    contribution = derivative if type(partial) is float and partial == 1 else derivative * partial
    return contribution if total is None else total + contribution


def compute_contribution(derivative: float | None, partial: float | None) -> float | None:
    """Return the term that one edge adds to its target: `derivative * partial`, or None if either is None."""
    return None if derivative is None or partial is None else derivative * partial


def accumulate_derivatives[Node](
    derivatives: dict[Node, Any], edges: Iterable[Edge[Node]], add: AddProduct = add_product
) -> None:
    """Propagate the seeds in `derivatives` along `edges`, in place.

    The derivatives are adjoints in reverse mode and tangents in forward mode. If `edges` is a generator,
    it may read and modify `derivatives` between edges.
    """
    for source, target, partial in edges:
        derivative = derivatives.get(source)
        total = derivatives.get(target)
        if derivative is not None and partial is not None:
            total = add(total, derivative, partial)
        derivatives[target] = total


def transpose_edges[Node](edges: Sequence[Edge[Node]]) -> list[Edge[Node]]:
    """Convert reverse-mode `edges` to forward mode, which propagates one input's tangent to every output."""
    return [(target, source, partial) for source, target, partial in reversed(edges)]


def compute_jacobian[Node](
    outputs: Sequence[Node],
    inputs: Sequence[Node],
    edges: Sequence[Edge[Node]],
    seed: object = 1.0,
    add: AddProduct = add_product,
) -> list[Sequence[Any]]:
    """Return a row of derivatives with respect to `inputs` for each of `outputs`. `seed` represents 1.

    It runs one reverse pass per output or one forward pass per input, whichever are fewer.
    """

    def run_pass(source: Node, pass_edges: Sequence[Edge[Node]], targets: Sequence[Node]) -> Sequence[object]:
        derivatives = {source: seed}
        accumulate_derivatives(derivatives, pass_edges, add)
        return [derivatives.get(target) for target in targets]

    if 0 < len(inputs) < len(outputs):
        forward_edges = transpose_edges(edges)
        columns = [run_pass(source, forward_edges, outputs) for source in inputs]
        return list(zip(*columns))
    return [run_pass(source, edges, inputs) for source in outputs]
