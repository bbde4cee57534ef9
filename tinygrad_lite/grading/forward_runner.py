"""Produce the forward pass at updated weights, by calling the user's function or replaying their graph."""

import copy
import warnings
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from ..chain_rule.contraction import ContractedGraph, unwrap_scalar_array
from ..core import fast_paths, ops
from ..core.context import get_context
from ..core.value import Value
from .branches import describe_changed_comparison, find_data_read, find_detached_leaf, find_unlogged_leaf
from .forward_pass import ForwardPass, build_forward_pass

type Output = Value | Callable[[], Value]
type _CacheKey = tuple[tuple[str, float], ...]
_FUNCTION_DESCRIPTION = "a function of no arguments that runs the forward pass and returns the loss"
_FUNCTION_HINT = f"For new values, pass {_FUNCTION_DESCRIPTION}"


class ForwardRunner:
    """The forward passes of `output`, which is a loss or a function that computes one.

    Each Value in `references` gets a name, so that an answer can refer to it. `original_pass` is the user's
    own graph. `first_pass` is that graph as it is computed by hand: sums that cancel are 0, and with
    `digits`, long weights and inputs are rounded to that many significant digits.
    """

    def __init__(self, output: Output, references: Iterable[object], digits: int | None = None) -> None:
        output = unwrap_scalar_array(output)
        if not isinstance(output, Value) and not callable(output):
            raise TypeError(
                f"expected a Value as the output, or {_FUNCTION_DESCRIPTION}; "
                f"got {type(output).__name__}: {output!r:.60}"
            )
        self.is_function = not isinstance(output, Value)
        self._output = output
        self._referenced_nodes = [reference for reference in references if isinstance(reference, Value)]
        self._digits = digits
        self._flush_cancellation = True
        self._pass_cache: dict[_CacheKey, ForwardPass] = {}
        self._verified_weights: set[_CacheKey] = set()
        self.original_pass = self._record_pass()
        self.first_pass = self.original_pass.replay({}, self._flush_cancellation, digits)
        if change := describe_changed_comparison(self.original_pass.full_graph, self._get_leaf_numbers({})):
            raise ValueError(
                f"the sheet rounds long weights and inputs to {digits} significant digits, and then "
                f"{change}, so the forward pass may take another branch. Round them beforehand"
            )

    def copy_without_flushing(self) -> ForwardRunner:
        """Return a runner in which a sum that cancels keeps its floating-point rounding error."""
        runner = copy.copy(self)
        runner.first_pass = self.original_pass
        runner._flush_cancellation = False
        runner._pass_cache = {}
        return runner

    def run_with_weights(self, weights: Mapping[str, float]) -> ForwardPass:
        """Return the forward pass in which the leaves named in `weights` have those numbers."""
        cache_key = tuple(weights.items())
        if cache_key not in self._pass_cache:
            run_pass = self._call_function if self.is_function else self._replay_graph
            self._pass_cache[cache_key] = run_pass(weights)
        return self._pass_cache[cache_key]

    def verify_branches(self, weights: Mapping[str, float]) -> None:
        """Raise ValueError if the output is a graph, and its code may take another branch at `weights`."""
        cache_key = tuple(weights.items())
        if self.is_function or cache_key in self._verified_weights:
            return
        graph = self.original_pass.full_graph
        new_numbers = self._get_leaf_numbers(weights)
        hint = f"A graph holds only the branch that was taken. {_FUNCTION_HINT}"
        if change := describe_changed_comparison(graph, new_numbers):
            raise ValueError(f"after the update, {change}. {hint}")
        if (leaf := find_unlogged_leaf(graph, new_numbers)) is not None:
            raise ValueError(
                f"comparisons were made on values that depend on {graph.names[leaf]}, and their record is no "
                f"longer available, so the update may change a branch. {hint}"
            )
        if (leaf := find_detached_leaf(graph, weights)) is not None:
            raise ValueError(
                f"the graph of `output` holds the detached number {graph.forward_values[leaf]:.6g}, and not "
                f"the calculation that produced it, which the update may change. {_FUNCTION_HINT}"
            )
        # Not an error: the read may only have printed the number.
        if (node := find_data_read(graph, new_numbers)) is not None:
            warnings.warn(
                f"the forward pass read `.data` of {graph.names.get(node) or node.result}, which the update "
                "changes. If that number selected a branch or was used as a constant, the new values may "
                f"be wrong. Use the Value itself, or pass {_FUNCTION_DESCRIPTION}",
                skip_file_prefixes=(str(Path(__file__).parents[1]),),
            )
        self._verified_weights.add(cache_key)  # a sheet stays valid after the log evicts its comparisons

    def _record_pass(self) -> ForwardPass:
        """Return the pass of the user's graph, or of one call of their function."""
        output = self._output
        labeled_values: list[Value] = []
        if not isinstance(output, Value):
            with replace(get_context(), labeled_values=labeled_values):
                output = unwrap_scalar_array(output())
            if not isinstance(output, Value):
                raise TypeError(f"`output` returned {output!r:.60}; expected {_FUNCTION_DESCRIPTION}")
        graph = ContractedGraph(output, keep_nodes=self._referenced_nodes)
        # With a function, a referenced node that is not a leaf belongs to an earlier call.
        current_nodes = [node for node in self._referenced_nodes if not self.is_function or node.op is None]
        return build_forward_pass(graph, [*current_nodes, *labeled_values])

    def _get_leaf_numbers(self, weights: Mapping[str, float]) -> dict[Value, float]:
        """Map the user's named leaves to their numbers in `weights`, or else in the first pass."""
        return {
            leaf: weights.get(name, self.first_pass.get_number(name))
            for leaf, name in self.original_pass.full_graph.names.items()
            if leaf.op is None
        }

    def _replay_graph(self, weights: Mapping[str, float]) -> ForwardPass:
        """Replay the first pass at `weights`. Raise ValueError if it has a `where` on a fixed condition."""
        graph = self.first_pass.full_graph
        for node in graph.forward_values:
            if node.op is ops.where and not isinstance(node.operands[0], Value):
                raise ValueError(
                    "the graph of `output` has a `where`, whose branch could change with the weights, and a "
                    f"graph holds only the branch that was taken. {_FUNCTION_HINT}"
                )
        new_numbers = {graph.nodes_by_name[name]: number for name, number in weights.items()}
        return self.first_pass.replay(new_numbers, self._flush_cancellation, None)

    @cached_property
    def _captured_leaves(self) -> dict[str, Value]:
        """The leaves, by name, that two calls of the function share. Only those can be updated."""
        first_graph = self.original_pass.full_graph
        second_graph = self._record_pass().full_graph
        first_numbers = list(first_graph.forward_values.values())
        if repr(first_numbers) != repr(list(second_graph.forward_values.values())):
            raise ValueError(
                "the function `output` returned other numbers on a second call. It must be deterministic: "
                "disable dropout, and do not update weights or draw random numbers in it"
            )
        return {
            name: node
            for node, name in first_graph.names.items()
            if node.op is None and node in second_graph.forward_values
        }

    def _call_function(self, weights: Mapping[str, float]) -> ForwardPass:
        """Call the function with `weights` assigned to its captured leaves, and then restore them."""
        if local_names := [name for name in weights if name not in self._captured_leaves]:
            raise ValueError(
                f"the function `output` makes a new {local_names[0]} at each call, so that weight cannot be "
                "updated; create the weights outside the function"
            )
        leaf_names = {leaf: name for name, leaf in self._captured_leaves.items()}
        new_numbers = {
            leaf: weights.get(name, self.first_pass.get_number(name)) for leaf, name in leaf_names.items()
        }
        leaves = list(leaf_names)
        saved_numbers = fast_paths.get_numbers(leaves)
        try:
            fast_paths.set_numbers(leaves, list(new_numbers.values()))
            forward_pass = self._record_pass()
        finally:
            for leaf, number in zip(leaves, saved_numbers):
                leaf.data = number
        recorded_numbers = forward_pass.full_graph.forward_values
        for leaf, number in new_numbers.items():
            if repr(recorded_numbers.get(leaf, number)) != repr(number):
                raise ValueError(
                    f"`output` returned a graph that was made earlier; expected {_FUNCTION_DESCRIPTION}"
                )
        # A leaf keeps its name, even if another branch numbers the nodes differently or does not use it.
        graph = forward_pass.graph
        auxiliary_names = dict(forward_pass.auxiliary_names)
        auxiliary_names |= {leaf: name for leaf, name in leaf_names.items() if leaf not in graph.names}
        graph.names |= {leaf: name for leaf, name in leaf_names.items() if leaf in graph.names}
        renamed_pass = ForwardPass(graph, auxiliary_names, {})
        return renamed_pass.replay(new_numbers, self._flush_cancellation, self._digits)
