"""Replay a calculation as a student might have done it: from their own answers, and with faults injected.

A hypothesis is a sequence of mutations. Every number is a batch with one element per hypothesis, so one
replay tests hundreds of them. `mutations.mutation` lists the sites at which faults are injected.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ..core.autodiff import accumulate_derivatives
from ..core.value import Value
from .batched_ops import Batch, FloatArray, get_first_element
from .exercise import Exercise
from .forward_pass import ForwardPass
from .keys import Quantity
from .mutations.mutation import Fault, Mutation, Site
from .regions import Derivatives, Tape, accumulate_product, differentiate_region, evaluate_region

type Hypothesis = tuple[Mutation, ...]


class FaultSimulator:
    """Computes the quantities of `exercise` under each of `hypotheses`. The default is the answer key.

    A quantity is computed from the `submitted_answers` that precede it, where there are any. A NaN in a
    submitted array means that this hypothesis uses the computed number.
    """

    def __init__(
        self,
        exercise: Exercise,
        hypotheses: Sequence[Hypothesis] = ((),),
        submitted_answers: Mapping[Quantity, Batch] | None = None,
    ) -> None:
        self.exercise = exercise
        self.submitted_answers = submitted_answers or {}
        self.batch_size = len(hypotheses)
        indices_by_mutation: dict[Mutation, list[int]] = defaultdict(list)
        for index, hypothesis in enumerate(hypotheses):
            for mutation in hypothesis:
                indices_by_mutation[mutation].append(index)
        # Each fault at a site maps to the indices of the hypotheses that include it.
        self.faults_by_site: dict[Site, dict[Fault, list[int]]] = defaultdict(lambda: defaultdict(list))
        for mutation, indices in indices_by_mutation.items():
            for site, fault in mutation.faults.items():
                self.faults_by_site[site][fault] += indices
        self._steps: list[SimulatedStep] = []

    def compute_quantity(self, quantity: Quantity) -> Batch:
        """Return `quantity` as computed, before a submitted answer for it replaces it."""
        category, name, output_name, step_index = quantity
        is_weight = name in self.exercise.weight_names
        with np.errstate(all="ignore"):
            if category == "derivative":
                return self.get_step(step_index).compute_derivative(output_name, name)
            if category == "change" and is_weight:
                return self.get_step(step_index).updates[name].change
            if category == "change":
                new_value = self.compute_quantity(Quantity("value", name, step=step_index + 1))
                return new_value - self.compute_quantity(Quantity("value", name, step=step_index))
            if step_index > 0 and is_weight:
                return self.get_step(step_index - 1).updates[name].new_weight
            if step_index > 0 and self.exercise.first_pass.is_leaf(name):
                return self.exercise.first_pass.get_number(name)
            step = self.get_step(step_index)
            return step.computed_values[step.get_node(name)]

    def compute_array(self, quantity: Quantity) -> FloatArray:
        """Return `quantity` as an array with one element per hypothesis."""
        return np.broadcast_to(self.compute_quantity(quantity), self.batch_size)

    def compute_scalar(self, quantity: Quantity) -> float:
        """Return `quantity` under the first hypothesis."""
        return get_first_element(self.compute_quantity(quantity))

    def get_step(self, step_index: int) -> SimulatedStep:
        """Return the step at `step_index`, from 0, simulating it and the earlier steps on first use."""
        with np.errstate(all="ignore"):
            while len(self._steps) <= step_index:
                self._steps.append(SimulatedStep(self, self._steps[-1] if self._steps else None))
        return self._steps[step_index]


class WeightUpdate(NamedTuple):
    change: Batch
    new_weight: Batch
    optimizer_state: list[Batch]


class SimulatedStep:
    """The training step of `simulator` after `previous_step`: forward pass, backward pass and update.

    A number is first *computed*, with the faults at its site. It is then *stored*: replaced by the submitted
    answer if there is one, and rounded if a hypothesis says so. Later numbers read the stored one.
    """

    def __init__(self, simulator: FaultSimulator, previous_step: SimulatedStep | None) -> None:
        self._simulator = simulator
        self._exercise = simulator.exercise
        self._previous_step = previous_step
        self.index: int = 0 if previous_step is None else previous_step.index + 1
        previous_updates = {} if previous_step is None else previous_step.updates
        new_weights = {name: update.new_weight for name, update in previous_updates.items()}
        self.forward_pass = self._select_forward_pass(new_weights)
        self.graph = self.forward_pass.full_graph
        self._names = self.graph.names
        self.computed_values: dict[Value, Batch] = {}
        self.stored_values: dict[Value, Batch] = {}
        self._tapes: dict[Value, Tape] = {}
        self._partials: dict[Value, Derivatives] = {}
        self._adjoints: dict[Value, tuple[Derivatives, Derivatives]] = {}  # computed and stored, by root
        self._run_forward_pass(new_weights)

    def get_node(self, name: str) -> Value:
        if name not in self.graph.nodes_by_name:
            raise ValueError(f"in step {self.index + 1} the function takes a branch that has no {name}")
        return self.graph.nodes_by_name[name]

    def _inject_faults[Number: Batch | None](self, site: Site, x: Number) -> Number | FloatArray:
        """Return `x` with each fault at `site` applied to the hypotheses that include it."""
        if site not in self._simulator.faults_by_site:
            return x
        batch_size = self._simulator.batch_size
        result = np.full(batch_size, 0.0 if x is None else x, dtype=float)
        for fault, indices in self._simulator.faults_by_site[site].items():
            selection = slice(None) if len(indices) == batch_size else indices
            result[selection] = fault(result[selection], _StepView(self, selection))
        return result

    def _substitute_answer[Number: Batch | None](self, quantity: Quantity, x: Number) -> Number | Batch:
        """Return the submitted answer for `quantity` where there is one, and `x` elsewhere."""
        answer = self._simulator.submitted_answers.get(quantity)
        if answer is None:
            return x
        if type(answer) is float:
            return answer
        return np.where(np.isnan(answer), 0.0 if x is None else x, answer)

    def _store_number[Number: Batch | None](
        self, quantity: Quantity, x: Number, node: Value
    ) -> Number | Batch:
        """Return the stored number for `quantity`, which belongs to `node` and was computed as `x`."""
        category = "leaf" if quantity.category == "value" and node.op is None else quantity.category
        number = self._substitute_answer(quantity, x)
        if number is None:
            return x
        rounded_number = self._inject_faults(("stored", category), number)
        return self._inject_faults(("stored", category, quantity.name), rounded_number)

    # The forward pass

    def _select_forward_pass(self, new_weights: Mapping[str, Batch]) -> ForwardPass:
        """Return the graph at `new_weights`. The first hypothesis decides the branches for all of them."""
        if self.index == 0:
            return self._exercise.first_pass
        weights = {
            name: get_first_element(self._substitute_answer(Quantity("value", name, "", self.index), weight))
            for name, weight in new_weights.items()
        }
        forward_pass = self._exercise.runner.run_with_weights(weights)
        # Only for the answer key: a student's error must not raise.
        if not self._simulator.submitted_answers and not self._simulator.faults_by_site:
            self._exercise.runner.verify_branches(weights)
        return forward_pass

    def _run_forward_pass(self, new_weights: Mapping[str, Batch]) -> None:
        """Compute and store the value of each named node, with `new_weights` at the updated leaves."""
        stores_products = ("stored", "intermediate") in self._simulator.faults_by_site
        for node, name in self._names.items():
            if node.op is None:
                value = new_weights.get(name, self.graph.forward_values[node])
            else:
                operand_values = {
                    operand: self._inject_faults(
                        ("input", name, self._names[operand]), self.stored_values[operand]
                    )
                    for operand in self.graph.get_local_derivatives(node)
                }
                self._tapes[node] = evaluate_region(
                    self.forward_pass, node, operand_values, self._inject_faults, stores_products
                )
                _, result = self._tapes[node][node]
                value = self._inject_faults(("value", name), result)
            self.computed_values[node] = value
            self.stored_values[node] = self._store_number(
                Quantity("value", name, "", self.index), value, node
            )

    # The backward pass

    def _differentiate_softmax(self, node: Value) -> Derivatives:
        """Return the partials of the softmax output `node` from the stored probabilities, as by hand."""
        matching_logit, probabilities_by_logit = self.forward_pass.softmax_outputs[node]
        values = self.stored_values
        partials: Derivatives = {}
        for logit, probability_node in probabilities_by_logit.items():
            probability: Batch
            if probability_node is None:
                probability = values[node] * np.exp(values[logit] - values[matching_logit])
            else:
                probability = values[probability_node]
            partials[logit] = values[node] * ((logit is matching_logit) - probability)
        return partials

    def _get_partials(self, node: Value) -> Derivatives:
        """Return the computed partials of `node` by its named operands, and cache them."""
        if node.op is None:
            return {}
        if node not in self._partials:
            if node in self.forward_pass.softmax_outputs:
                partials = self._differentiate_softmax(node)
            else:
                tape = self._tapes[node]
                partials = differentiate_region(
                    self.forward_pass, node, tape, self.stored_values[node], self._inject_faults
                )
            self._partials[node] = {
                operand: self._inject_faults(("partial", self._names[node], self._names[operand]), partial)
                for operand, partial in partials.items()
            }
        return self._partials[node]

    def _store_partial(self, node: Value, operand: Value, partial: Batch | None) -> Batch | None:
        """Return the stored partial of `node` by `operand`, which was computed as `partial`."""
        quantity = Quantity("derivative", self._names[operand], self._names[node], self.index)
        depths = self.graph.depths
        # An answer for ∂node/∂operand is this partial only if no other user of `operand` leads to `node`.
        if quantity in self._simulator.submitted_answers and all(
            user is node or depths[user] <= depths[node] for user in self.graph.users[operand]
        ):
            partial = self._substitute_answer(quantity, partial)
        return None if partial is None else self._inject_faults(("stored", "partial"), partial)

    def compute_derivative(self, output_name: str, name: str, use_stored: bool = False) -> Batch:
        """Return the computed derivative of `output_name` by `name`, or the stored one if `use_stored`."""
        root = self.get_node(output_name)
        if root not in self._adjoints:
            computed_adjoints: Derivatives = {}
            stored_adjoints: Derivatives = {root: 1.0}
            edges = self._iterate_edges(root, computed_adjoints, stored_adjoints)
            accumulate_derivatives(stored_adjoints, edges, self._accumulate_stored_product)
            self._adjoints[root] = computed_adjoints, stored_adjoints
        computed_adjoints, stored_adjoints = self._adjoints[root]
        adjoint = (stored_adjoints if use_stored else computed_adjoints).get(self.get_node(name))
        return 0.0 if adjoint is None else adjoint

    def _accumulate_stored_product(self, total: Batch | None, adjoint: Batch, partial: Batch) -> Batch:
        """Return `total` + `adjoint` × `partial`. A product added to a total is stored as an intermediate."""
        product = adjoint * partial
        if total is None:
            return product
        return accumulate_product(total, self._inject_faults(("stored", "intermediate"), product), 1.0)

    def _iterate_edges(
        self, root: Value, computed_adjoints: Derivatives, stored_adjoints: Derivatives
    ) -> Iterator[tuple[Value, Value, Batch | None]]:
        """Yield (node, operand, partial) for a reverse sweep from `root` that fills `stored_adjoints`.

        When the sweep reaches a node, its adjoint is complete. It is then moved to `computed_adjoints`, and
        the stored adjoint replaces it.
        """
        for node in reversed(self.graph.named_nodes):
            if node not in stored_adjoints:
                continue
            name = self._names[node]
            adjoint = stored_adjoints[node]
            if root is self.graph.output:
                adjoint = self._inject_faults(("adjoint", name), adjoint)
            computed_adjoints[node] = adjoint
            quantity = Quantity("derivative", name, self._names[root], self.index)
            stored_adjoints[node] = self._store_number(quantity, adjoint, node)
            partials = self._get_partials(node)
            if ("early_update",) in self._simulator.faults_by_site:
                partials = self._apply_early_update(node, stored_adjoints, partials)
            for operand, partial in partials.items():
                yield node, operand, partial if node is root else self._store_partial(node, operand, partial)

    def _apply_early_update(self, node: Value, adjoints: Derivatives, partials: Derivatives) -> Derivatives:
        """Return `partials` of `node`, recomputed from its updated weights if a hypothesis updates early."""
        adjoint = adjoints[node]
        weight_partials = {
            operand: partial
            for operand, partial in partials.items()
            if self._names[operand] in self._weight_names and partial is not None
        }
        if adjoint is None or not weight_partials or all(operand.op is None for operand in partials):
            return partials
        rate = self._inject_faults(("early_update",), 0.0) * (self._exercise.update_rule.learning_rate or 0.0)
        operand_values = {operand: self.stored_values[operand] for operand in partials}
        for weight, weight_partial in weight_partials.items():
            # The adjoint so far is the gradient of a penalty, if there is one.
            gradient = accumulate_product(adjoints.get(weight), adjoint, weight_partial)
            operand_values[weight] = operand_values[weight] - rate * gradient
        tape = evaluate_region(self.forward_pass, node, operand_values)
        updated_partials = differentiate_region(self.forward_pass, node, tape, self.stored_values[node])
        result = dict(partials)
        for operand, partial in partials.items():
            updated_partial = updated_partials.get(operand)
            if operand.op is not None and updated_partial is not None and partial is not None:
                site = ("partial", self._names[node], self._names[operand])
                result[operand] = np.where(rate != 0, self._inject_faults(site, updated_partial), partial)
        return result

    # The update

    @cached_property
    def _weight_names(self) -> set[str]:
        return set(self._exercise.weight_names)

    @cached_property
    def updates(self) -> dict[str, WeightUpdate]:
        """The update of each weight at the end of this step, by name."""
        update_rule = self._exercise.update_rule
        step_count = self._inject_faults(("step_count",), update_rule.initial_step_count + self.index + 1.0)
        updates = {}
        for name in self._exercise.weight_names:
            node = self.get_node(name)
            old_weight = self.stored_values[node]
            gradient = self.compute_derivative(self._names[self.graph.output], name, use_stored=True)
            state = [self._inject_faults(("optimizer_state",), x) for x in self._get_optimizer_state(name)]
            new_weight, new_state = update_rule.compute_update(old_weight, gradient, state, step_count)
            change = self._inject_faults(("weight_change",), new_weight - old_weight)
            stored_change = self._store_number(Quantity("change", name, "", self.index), change, node)
            stored_state = [self._inject_faults(("stored", "intermediate"), x) for x in new_state]
            updates[name] = WeightUpdate(change, old_weight + stored_change, stored_state)
        return updates

    def _get_optimizer_state(self, weight_name: str) -> Sequence[Batch]:
        if self._previous_step is None:
            return self._exercise.get_initial_state(weight_name)
        return self._previous_step.updates[weight_name].optimizer_state


class _StepView(NamedTuple):
    """The `FaultContext` of `step`, restricted to the hypotheses in `selection`."""

    step: SimulatedStep
    selection: slice | list[int]

    def get_value(self, name: str) -> Batch:
        node = self.step.graph.nodes_by_name.get(name)
        value = np.nan if node is None else self.step.stored_values.get(node, np.nan)
        return value[self.selection] if isinstance(value, np.ndarray) else value

    def evaluate_activation(self, name: str, operand_name: str, x: Batch) -> Batch:
        node = self.step.get_node(name)
        _, result = evaluate_region(self.step.forward_pass, node, {self.step.get_node(operand_name): x})[node]
        return result

    def evaluate_activation_partial(self, name: str, operand_name: str, x: Batch, out: Batch) -> Batch:
        node = self.step.get_node(name)
        operand = self.step.get_node(operand_name)
        tape = evaluate_region(self.step.forward_pass, node, {operand: x})
        partial = differentiate_region(self.step.forward_pass, node, tape, out).get(operand)
        return 0.0 if partial is None else partial
