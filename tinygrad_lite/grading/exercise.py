"""The calculation to mark: a forward pass, the weights to update, and the update rule."""

import copy
from dataclasses import dataclass

from ..core.floats import as_rate
from ..core.value import Value
from .batched_ops import Batch
from .forward_pass import ForwardPass
from .forward_runner import ForwardRunner
from .keys import Quantity
lazy from ..nn import Optimizer


class UpdateRule:
    """Gradient descent at `learning_rate`, or the rule of `optimizer`, starting from its current state.

    `optimizer` is copied and never modified. If both arguments are None, the exercise has no update.
    """

    def __init__(self, learning_rate: float | None, optimizer: Optimizer | None) -> None:
        self.learning_rate = None if learning_rate is None else as_rate(learning_rate, "the learning rate")
        self.optimizer: Optimizer | None = None
        self.initial_step_count = 0
        self.initial_states: dict[Value, list[float]] = {}
        if optimizer is None:
            return
        if not all(hasattr(optimizer, name) for name in ("update", "params", "state", "steps")):
            raise TypeError(f"optimizer must be an nn optimiser, such as nn.SGD(…), got {optimizer!r:.60}")
        if self.learning_rate not in (None, optimizer.lr):
            raise ValueError(
                f"learning_rate is {self.learning_rate}, and optimizer.lr is {optimizer.lr}; pass only one"
            )
        self.learning_rate = as_rate(optimizer.lr, "lr")
        self.optimizer = copy.copy(optimizer)
        self.initial_step_count = optimizer.steps
        self.initial_states = dict(zip(optimizer.params, optimizer.state.T.tolist()))

    def compute_update(
        self, weight: Batch, gradient: Batch, state: list[Batch], step_count: Batch
    ) -> tuple[Batch, list[Batch]]:
        """Return the new `weight` and the new optimiser `state`. `step_count` counts from 1."""
        learning_rate = self.learning_rate or 0.0
        if self.optimizer is None:
            return weight - learning_rate * gradient, state
        new_weight, new_state = self.optimizer.update(weight, gradient, state, learning_rate, step_count)
        return _get_data(new_weight), [_get_data(number) for number in new_state]


def _get_data(number: Batch | Value) -> Batch:
    return number.data if isinstance(number, Value) else number


@dataclass(frozen=True)
class Exercise:
    """The forward passes of `runner`, between which `update_rule` updates the leaves in `weight_names`."""

    runner: ForwardRunner
    update_rule: UpdateRule
    weight_names: tuple[str, ...]

    @property
    def first_pass(self) -> ForwardPass:
        return self.runner.first_pass

    @property
    def may_have_unrecorded_branch(self) -> bool:
        """Whether the output is a graph that the user's own code, and not only `nn`, helped to build."""
        network = self.first_pass.network
        return not self.runner.is_function and any(
            not network.get_recorded_role(node) for node in self.first_pass.graph.named_nodes if node.op
        )

    def get_initial_state(self, weight_name: str) -> list[float]:
        """Return the optimiser's state for the weight `weight_name` before the first update."""
        weight = self.runner.original_pass.full_graph.nodes_by_name[weight_name]
        return self.update_rule.initial_states.get(weight, [])

    def depends_on_weight_selection(self, quantity: Quantity) -> bool:
        """Return whether `quantity` depends on which other leaves are updated.

        Nothing in the first step does, including a weight's first update.
        """
        update_count = quantity.step + (quantity.category == "change")
        if quantity.category != "derivative" and self.first_pass.is_leaf(quantity.name):
            return update_count > 1
        return update_count > 0
