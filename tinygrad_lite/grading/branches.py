"""Decide whether a recorded graph is still the user's forward pass when its leaves have other numbers."""

import operator
from collections.abc import Container, Mapping

from ..chain_rule.contraction import ContractedGraph
from ..chain_rule.notation import format_number
from ..core.backward import topological_order
from ..core.comparison_log import Comparison, comparison_log, get_leaf_mark, was_read_before_use
from ..core.fast_paths import is_detached_leaf
from ..core.value import Value

_PREDICATE_SYMBOLS: dict[object, str] = {
    operator.lt: "<",
    operator.le: "<=",
    operator.gt: ">",
    operator.ge: ">=",
    operator.eq: "==",
    operator.ne: "!=",
}


def find_unlogged_leaf(graph: ContractedGraph, new_numbers: Mapping[Value, float]) -> Value | None:
    """Return a leaf of `graph` that `new_numbers` changes, and that an evicted comparison may have read."""
    for leaf, new_number in new_numbers.items():
        old_number = graph.forward_values[leaf]
        if new_number != old_number and not comparison_log.is_complete_for(leaf, old_number):
            return leaf
    return None


def find_detached_leaf(graph: ContractedGraph, weight_names: Container[str]) -> Value | None:
    """Return a leaf outside `weight_names` that `detach` created. The forward pass would recompute it."""
    for node, number in graph.forward_values.items():
        if is_detached_leaf(node, number) and graph.names.get(node) not in weight_names:
            return node
    return None


def find_data_read(graph: ContractedGraph, new_numbers: Mapping[Value, float]) -> Value | None:
    """Return a computed node that `new_numbers` changes, and whose `.data` was read before its use."""
    changed_nodes = {leaf for leaf, number in new_numbers.items() if number != graph.forward_values[leaf]}
    for node in graph.forward_values:
        for operand, number in zip(node.operands, node.inputs):
            if isinstance(operand, Value) and operand in changed_nodes:
                if was_read_before_use(operand, number):
                    return operand
                changed_nodes.add(node)
    return None


def describe_changed_comparison(graph: ContractedGraph, new_numbers: Mapping[Value, float]) -> str | None:
    """Describe the first logged comparison with another result when `graph`'s leaves have `new_numbers`."""
    changed_leaves = {
        leaf: number
        for leaf, number in new_numbers.items()
        if number != graph.forward_values[leaf] and get_leaf_mark(leaf) is not None
    }
    if not changed_leaves:
        return None
    new_results: dict[Value, float] = {}

    def get_new_inputs(consumer: Value | Comparison) -> tuple[float, ...]:
        return tuple(map(get_new_number, consumer.operands, consumer.inputs))

    def get_new_number(operand: Value | float, number: float) -> float:
        if not isinstance(operand, Value):
            return number
        # A leaf that was read at another number belongs to another forward pass.
        if operand in changed_leaves and number == graph.forward_values[operand]:
            return changed_leaves[operand]
        return new_results.get(operand, number)

    comparisons = comparison_log.get_entries()
    compared_nodes = [
        operand for comparison in comparisons for operand in comparison.operands if isinstance(operand, Value)
    ]
    for node in topological_order(*compared_nodes):
        if node.op is not None and (new_inputs := get_new_inputs(node)) != node.inputs:
            new_results[node] = node.op.evaluate(*new_inputs)
    for comparison in comparisons:
        new_inputs = get_new_inputs(comparison)
        old_result = comparison.predicate(*comparison.inputs)
        if comparison.predicate(*new_inputs) != old_result:
            return (
                f"the comparison {_format_comparison(comparison, comparison.inputs)}, which was "
                f"{old_result}, becomes {_format_comparison(comparison, new_inputs)}, which is "
                f"{not old_result}"
            )
    return None


def _format_comparison(comparison: Comparison, inputs: tuple[float, ...]) -> str:
    return f" {_PREDICATE_SYMBOLS[comparison.predicate]} ".join(format_number(x, 6) for x in inputs)
