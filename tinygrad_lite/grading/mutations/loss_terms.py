"""The term that each common loss adds for one output, evaluated and differentiated on batches.

The formulas are those of `nn`. Each is recorded once as a graph, which is then replayed. A direct call would
reject what a student's calculation may contain, such as the cross-entropy of an output above 1.
"""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import NamedTuple

from ...core import ops
from ...core.autodiff import accumulate_derivatives, build_edges
from ...core.backward import topological_order
from ...core.value import Value
from ..batched_ops import Batch, evaluate_op, evaluate_partials
lazy from ... import nn


class _LossGraph(NamedTuple):
    output: Value
    target: Value
    nodes: list[Value]  # in topological order, so the loss is last


class LossTerm:
    """`loss_function(output, target)`, with the `cause` and `description` of using it by mistake."""

    def __init__(self, cause: str, description: str, loss_function: Callable[[Value, Value], Value]) -> None:
        self.cause = cause
        self.description = description
        self._loss_function = loss_function

    @cached_property
    def _graph(self) -> _LossGraph:
        # At 0.5, every loss passes its range checks and records its textbook formula.
        output = Value(0.5)
        target = Value(0.5)
        return _LossGraph(output, target, topological_order(self._loss_function(output, target)))

    def compute_value(self, output: Batch, target: float) -> Batch:
        return self._replay_graph(output, target)[self._graph.nodes[-1]]

    def compute_derivative(self, output: Batch, target: float) -> Batch:
        """Return the derivative of the term by `output`, by reverse-mode differentiation."""
        graph = self._graph
        values = self._replay_graph(output, target)

        def compute_partials(node: Value, operand_indices: Sequence[int]) -> list[Batch | None]:
            assert node.op is not None
            return evaluate_partials(node.op, _get_inputs(node, values), values[node], operand_indices)

        adjoints: dict[Value, Batch | None] = {graph.nodes[-1]: 1.0}
        accumulate_derivatives(adjoints, build_edges(graph.nodes, compute_partials, [graph.output]))
        derivative = adjoints.get(graph.output)
        return 0.0 if derivative is None else derivative

    def _replay_graph(self, output: Batch, target: float) -> dict[Value, Batch]:
        """Return the value of every node of the graph at `output` and `target`."""
        values = {self._graph.output: output, self._graph.target: target}
        for node in self._graph.nodes:
            assert node.op is not None
            values[node] = evaluate_op(node.op, _get_inputs(node, values))
        return values


def _get_inputs(node: Value, values: dict[Value, Batch]) -> list[Batch]:
    return [values[operand] if isinstance(operand, Value) else operand for operand in node.operands]


def _compute_miswritten_cross_entropy(output: Value, target: Value) -> Value:
    return -target * ops.log(output) - (1 - target) * (1 - ops.log(output))


SQUARED_ERROR = LossTerm(
    "other-loss",
    "another loss was used, the squared error",
    lambda output, target: nn.half_squared_error(output, target),
)
SIGMOID_SQUARED_ERROR = LossTerm(
    "other-loss",
    "another loss was used, the squared error of σ(out)",
    lambda logit, target: nn.half_squared_error(ops.sigmoid(logit), target),
)
BINARY_CROSS_ENTROPY = LossTerm(
    "other-loss",
    "another loss was used, the cross-entropy",
    lambda output, target: nn.binary_cross_entropy(output, target),
)
LOGIT_CROSS_ENTROPY = LossTerm(
    "other-loss",
    "another loss was used, the cross-entropy of the logits",
    lambda logit, target: nn.binary_cross_entropy_with_logits(logit, target),
)
CATEGORICAL_CROSS_ENTROPY = LossTerm(
    "other-loss",
    "another loss was used, the cross-entropy −Σ t log(out)",
    # The function needs two classes. The second has a target of 0, so it adds nothing.
    lambda output, target: nn.categorical_cross_entropy([output, 1.0], [target, 0.0]),
)
MISWRITTEN_CROSS_ENTROPY = LossTerm(
    "logarithm", "1 − log(a) was used for log(1 − a)", _compute_miswritten_cross_entropy
)
MISWRITTEN_LOGIT_CROSS_ENTROPY = LossTerm(
    "logarithm",
    MISWRITTEN_CROSS_ENTROPY.description,
    lambda logit, target: _compute_miswritten_cross_entropy(ops.sigmoid(logit), target),
)

# Each loss that can be recognised in a graph maps to those that students use instead, likeliest first.
SUBSTITUTE_LOSSES: dict[LossTerm, tuple[LossTerm, ...]] = {
    SQUARED_ERROR: (BINARY_CROSS_ENTROPY, CATEGORICAL_CROSS_ENTROPY, LOGIT_CROSS_ENTROPY),
    BINARY_CROSS_ENTROPY: (SQUARED_ERROR, MISWRITTEN_CROSS_ENTROPY, CATEGORICAL_CROSS_ENTROPY),
    LOGIT_CROSS_ENTROPY: (SQUARED_ERROR, SIGMOID_SQUARED_ERROR, MISWRITTEN_LOGIT_CROSS_ENTROPY),
}
