"""Support: pickle and deep-copy a graph of any depth.

Both recurse into an object's state, unless the object is in their memo. So a node's state begins with its
ancestors in topological order: each ancestor's operands are then memoised already, and recursion is shallow.
"""

import threading
import weakref
from typing import TYPE_CHECKING, Any

from .backward import topological_order
from .comparison_log import EVICTED, LeafMark
from .slots import initialize_leaf

if TYPE_CHECKING:
    from .value import Value

_thread_state = threading.local()


class _VisitedNodes:
    """The nodes serialised so far. Only the pickler's memo keeps it alive, so it lasts for one pickling."""

    def __init__(self) -> None:
        self.nodes: set[Value] = set()

    def __reduce__(self) -> tuple[object, ...]:
        self.nodes.clear()  # only a pickler that has not memoised this object calls this method
        return tuple, ()


class _LazyAncestors:
    """The ancestors of `node` that are not in `visited`, computed when the pickler reaches this object."""

    def __init__(self, node: Value, visited: _VisitedNodes) -> None:
        self.node = node
        self.visited = visited

    def __reduce__(self) -> tuple[object, ...]:
        unvisited = topological_order(self.node, skip=self.visited.nodes)
        self.visited.nodes.update(unvisited)
        return len, (unvisited[:-1],)


def get_node_state(node: Value) -> tuple[object, ...]:
    """Return the pickle state of `node`, which ends with its instance dict (or None) and its slots."""
    default_state: Any = object.__getstate__(node)
    attributes, slots = default_state
    mark = slots.pop("_comparison_mark", None)
    if node.op is None:
        if mark is not None:  # the log's entries refer to the original, so for the copy they count as evicted
            slots["_comparison_mark"] = LeafMark(EVICTED, mark.number, EVICTED)
        return attributes, slots | {"_number": node.data}  # `.data` reports the read to an active trace
    visited = _thread_state.visited() if hasattr(_thread_state, "visited") else None
    if visited is None:
        visited = _VisitedNodes()
        _thread_state.visited = weakref.ref(visited)
    return visited, _LazyAncestors(node, visited), attributes, slots


def set_node_state(node: Value, state: tuple[Any, ...]) -> None:
    """Initialise `node` from a `state` that `get_node_state` returned."""
    attributes, slots = state[-2:]
    fields = slots | (attributes or {})
    if fields["_source_op"] is None:
        initialize_leaf(node, fields.pop("_number"), "")
    for name, value in fields.items():
        object.__setattr__(node, name, value)
