"""Reference: backpropagation. Sort the graph topologically, then apply the chain rule in reverse order.

A node's gradient is complete once every node that uses it has added its contribution. Reverse topological
order guarantees that, so each node is visited once, however many paths lead to it.

`Value.backward()` runs the equivalent code in fast_backward.py.
"""

from collections.abc import Container, Sequence
from typing import TYPE_CHECKING, Any, Protocol

if TYPE_CHECKING:
    from .value import Value


class GraphNode(Protocol):
    """A Value, or any other node of a computation graph. A leaf has no `op`."""

    @property
    def op(self) -> object: ...
    @property
    def operands(self) -> Sequence[Any]: ...  # nodes and floats


def topological_order[Node: GraphNode](*outputs: Node | float, skip: Container[Node] = ()) -> list[Node]:
    """Return the computed nodes that `outputs` depend on, each after its operands."""
    order: list[Node] = []
    visited: set[Node] = set()
    # A depth-first search with an explicit stack, because recursion would limit the graph's depth.
    path: list[Node] = []
    unvisited_operands = [iter(outputs)]
    while unvisited_operands:
        for node in unvisited_operands[-1]:
            if (
                not isinstance(node, float)
                and node.op is not None
                and node not in visited
                and node not in skip
            ):
                visited.add(node)
                path.append(node)
                unvisited_operands.append(iter(node.operands))
                break
        else:  # every operand of the last node on the path is listed
            unvisited_operands.pop()
            if path:
                order.append(path.pop())
    return order


def backward(output: Value) -> None:
    """Compute the derivative of `output` with respect to each node of its graph, into the node's `.grad`."""
    grads = {output: 1.0}
    for node in reversed(topological_order(output)):
        node.grad = grads.get(node, 0.0)
        if node not in grads:  # it is on a branch that was not taken, such as the unused side of a `where`
            continue
        for operand, partial in zip(node.operands, node.partials()):
            if partial is not None and not isinstance(operand, float):
                grads[operand] = grads.get(operand, 0.0) + node.grad * partial  # the chain rule
    for node, grad in grads.items():
        if node.op is None:  # a leaf, such as a weight: its gradient accumulates over calls
            node.grad += grad
