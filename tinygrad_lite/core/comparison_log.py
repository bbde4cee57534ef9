"""Support: a bounded log of the latest comparisons made on Values.

A graph holds only the branches that were taken. Code that replays it at other leaf numbers uses this
log to find out whether the forward pass would have taken the same ones.

The log keeps the compared nodes alive, so it evicts old entries. Each leaf behind a comparison has a
`LeafMark`, which shows whether an entry that concerns it was evicted.
"""

import sys
import threading
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

from .op import Scalar
from .slots import set_comparison_mark, set_number

if TYPE_CHECKING:
    from .value import Value

MAX_OPERAND_COUNT = 4096  # in the graphs that the log's entries keep alive: under 1 MB of nodes
EVICTED = -MAX_OPERAND_COUNT - 1  # a timestamp that always counts as evicted
# Their comparisons validate input, choose between equivalent formulas, or search a list of nodes.
UNLOGGED_MODULES = (
    "tinygrad_lite.nn.losses",
    "tinygrad_lite.viz.",
    "tinygrad_lite.chain_rule.",
    "tinygrad_lite.grading.",
)

type Predicate = Callable[[float, float], bool]
type _Entry = tuple[int, Predicate, tuple[Scalar, Scalar], tuple[float, float]]


class Comparison(NamedTuple):
    """An entry of the log."""

    timestamp: int
    predicate: Predicate
    operands: tuple[Scalar, Scalar]
    inputs: tuple[float, float]  # the operands' numbers when they were compared


@dataclass(slots=True)
class LeafMark:
    """When comparisons depended on a leaf, and at which number."""

    first_timestamp: int  # of the first comparison that depended on the leaf
    number: float  # the leaf's number in the latest one
    number_timestamp: int  # of the first comparison at that number


class ComparisonLog:
    """A thread-safe queue of comparisons, which evicts the oldest entries."""

    def __init__(self) -> None:
        self._entries = deque[_Entry]()  # each Comparison as a plain tuple, which is faster to build
        self._clock = 0  # counts the operands visited, so an entry's age bounds the memory in use
        self._lock = threading.RLock()

    def record_comparison(self, predicate: Predicate, left: Value, right: Scalar) -> bool:
        """Log the comparison of `left` with `right`, and return `predicate` of their numbers."""
        x = left._number
        y = right if isinstance(right, float) else right._number
        with self._lock:
            entries = self._entries
            timestamp = self._clock
            entries.append((timestamp, predicate, (left, right), (x, y)))
            self._clock = clock = timestamp + _mark_ancestors(left, right, timestamp)
            while entries and entries[0][0] < clock - MAX_OPERAND_COUNT:
                entries.popleft()
        return predicate(x, y)

    def get_entries(self) -> list[Comparison]:
        with self._lock:
            return list(map(Comparison._make, self._entries))

    def is_complete_for(self, leaf: Value, number: float) -> bool:
        """Whether the log has every comparison behind a graph that read `number` from `leaf`."""
        mark = get_leaf_mark(leaf)
        oldest_timestamp = self._clock - MAX_OPERAND_COUNT
        if mark is None or mark.first_timestamp >= oldest_timestamp:
            return True
        # Each assignment to `.data` stores a new float object, so identity shows that there has been
        # none since the graph was built. Comparisons at the leaf's earlier numbers are then irrelevant.
        return number is leaf._number and (mark.number != number or mark.number_timestamp >= oldest_timestamp)


def get_leaf_mark(leaf: Value) -> LeafMark | None:
    return getattr(leaf, "_comparison_mark", None)


def record_data_read(node: Value) -> None:
    """Record that the caller of the `.data` getter read a computed node, unless it is in this package.

    The node's number becomes a new, equal float object. Only the ops applied afterwards store that
    object as their input, which orders them against the read at no cost in memory.
    """
    if node._number is node._result and not sys._getframe(2).f_globals.get("__name__", "").startswith(
        "tinygrad_lite."
    ):
        set_number(node, node._number * 1.0)


def was_read_before_use(operand: Value, number: float) -> bool:
    """Whether `operand.data` had been read when an op stored `number` as that operand's input."""
    return operand._source_op is not None and number is operand._number and number is not operand._result


def _mark_ancestors(left: Value, right: Scalar, timestamp: int) -> int:
    """Mark the ancestors of `left` and `right` with `timestamp`, and return the count of operands visited.

    A computed node is expanded at most once, so all comparisons on a graph take linear time.
    """
    pending: list[Value] = []
    operand_count = 2
    for operand in left, right:
        if not isinstance(operand, float):
            if operand._source_op is None:
                _mark_leaf(operand, operand._number, timestamp)
            else:
                pending.append(operand)
    for node in pending:  # breadth first: the list grows during the loop
        if getattr(node, "_comparison_mark", None):
            continue
        set_comparison_mark(node, True)
        first, second = node._left, node._right
        if first is None and second is None:
            operands = node.operands
            operand_count += len(operands)
            for operand, number in zip(operands, node.inputs):
                if not isinstance(operand, float):
                    if operand._source_op is None:
                        _mark_leaf(operand, number, timestamp)
                    else:
                        pending.append(operand)
            continue
        # The same for one or two operands, without building their tuples.
        if first is not None:
            operand_count += 1
            if first._source_op is None:
                _mark_leaf(first, node._left_input, timestamp)
            else:
                pending.append(first)
        if second is not None:
            operand_count += 1
            if second._source_op is None:
                _mark_leaf(second, node._right_input, timestamp)
            else:
                pending.append(second)
    return operand_count


def _mark_leaf(leaf: Value, number: float, timestamp: int) -> None:
    """Record that the comparison at `timestamp` depended on `leaf`, whose data was `number`."""
    mark = getattr(leaf, "_comparison_mark", None)
    if mark is None:
        set_comparison_mark(leaf, LeafMark(timestamp, number, timestamp))
    elif mark.number != number == leaf._number:
        mark.number = number
        mark.number_timestamp = timestamp


comparison_log = ComparisonLog()
