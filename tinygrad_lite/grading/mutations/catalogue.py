"""The catalogue of causes of error: every mutation that the diagnosis tests comes from `MutationCatalogue`.

To add a cause of error:

1. Add its name and summary to `CAUSE_SUMMARIES`, unless it is another form of a cause that is there.
2. Write a method of `MutationCatalogue` that yields a `Mutation` for it: the cause, the description that
   the student reads, and a fault for each affected site. `mutation.py` lists the sites, and
   `_iterate_update_mutations` is a short example. A mistake in any partial needs only a row in
   `_PARTIAL_ERRORS`, and a wrong derivative of an activation only one in `_WRONG_ACTIVATION_PARTIALS`.
3. Call the method from `systematic_mutations` if a student would repeat the mistake throughout, or from
   `iterate_single_site_mutations` if it affects one node. Of two mutations with the same result, the one
   with the lower `rarity` is reported first, and then the earlier one.
4. Add a case to `test_cause_is_diagnosed` in tests/grading/test_diagnosis.py, and a row to the table of
   causes in docs/checking.md. Run `python -m benchmarks marking`: each mutation adds chance matches.
"""

from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Iterator
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from ...chain_rule.notation import format_fraction
from ...core import ops
from ...core.op import Op
from ...core.value import Value
from ..batched_ops import Batch, evaluate_op
from ..exercise import Exercise
from .edge_groups import Edge, EdgeClassifier, EdgeGroup, PartialType
from .losses import build_loss_mutations
from .missing_paths import (
    iterate_path_subsets,
    iterate_single_site_path_omissions,
    iterate_systematic_path_omissions,
)
from .mutation import (
    Fault,
    FaultContext,
    Mutation,
    Site,
    make_constant_fault,
    make_scaling_fault,
    make_substitution_fault,
)
from .rounding import iterate_rounding_mutations

# Each cause's name, and its summary in the table that `tg.mark` prints.
CAUSE_SUMMARIES = {
    "activation-derivative": "a wrong slope for an activation",
    "divided": "dividing by a term",
    "factor": "a lost ½, 1/m or learning rate",
    "logarithm": "a wrong logarithm",
    "missing-path": "a route left out",
    "missing-term": "a term left out",
    "optimizer": "a part of the optimiser's rule left out",
    "other-loss": "another loss",
    "rounding": "rounding too soon",
    "sign": "a wrong sign",
    "transpose": "crossing weights swapped",
    "update": "the update given for the gradient",
    "updated-weights": "weights updated too soon",
    "wrong-value": "one number used for another",
    # These are detected without a mutation.
    "blank": "no answer",
    "digits": "too few digits",
    "other-variant": "the answers to another student's variant",
    "unreadable": "an answer that is not a number",
}

_ZERO_FAULT = make_constant_fault(0.0)
_ONE_FAULT = make_constant_fault(1.0)
_NEGATION_FAULT = make_scaling_fault(-1.0)


class _PartialError(NamedTuple):
    """A mistake that can be made in any factor of the chain rule."""

    cause: str
    description_template: str
    fault: Fault
    common_partial_types: tuple[PartialType, ...] = ()  # on other edges, its rarity is 1 higher
    applies_to_adjoints: bool = True


_PARTIAL_ERRORS = [
    _PartialError("missing-term", "leaving out {}", _ONE_FAULT, (PartialType.ACTIVATION, PartialType.INPUT)),
    _PartialError(
        "divided",
        "dividing by {}, where the chain rule multiplies",
        lambda x, context: np.where(x, 1 / x, 0),
        (PartialType.INPUT,),
    ),
    _PartialError("sign", "the wrong sign for {}", _NEGATION_FAULT, applies_to_adjoints=False),
]


class _Activation(NamedTuple):
    """An activation node, as a wrong formula for its partial sees it."""

    net: Batch
    out: Batch
    evaluate: Callable[[Batch], Batch]  # the activation function
    evaluate_partial: Callable[[Batch, Batch], Batch]  # its correct partial, from an input and a result


type _ActivationFormula = Callable[[_Activation], Batch]

# Each row is (description, rarity, formula).
_WRONG_ACTIVATION_PARTIALS: list[tuple[str, int, _ActivationFormula]] = [
    (
        "the derivative was applied to `out` where `net` belongs",
        0,
        lambda node: node.evaluate_partial(node.out, node.evaluate(node.out)),
    ),
    (
        "`net` was put into the formula where `out` belongs",
        0,
        lambda node: node.evaluate_partial(node.net, node.net),
    ),
    ("the sigmoid's derivative was used", 1, lambda node: node.out * (1 - node.out)),
    ("tanh's derivative was used", 1, lambda node: 1 - node.out * node.out),
    ("the activation's value was used for its slope", 1, lambda node: node.out),
]


class _Product(NamedTuple):
    """The names in one weight × input term of a neuron's sum."""

    net_name: str
    weight_name: str
    input_name: str


class MutationCatalogue:
    """The mutations of `exercise`, limited to `relevant_nodes`, which can affect the wrong answers."""

    def __init__(self, exercise: Exercise, relevant_nodes: Container[Value]) -> None:
        self._update_rule = exercise.update_rule
        self._relevant_nodes = relevant_nodes
        self._forward_pass = exercise.first_pass
        self._graph = self._forward_pass.graph
        self._network = self._forward_pass.network
        self._names = self._graph.names
        self._edge_classifier = EdgeClassifier(self._network, relevant_nodes)
        self._partial_types = self._edge_classifier.partial_types

    @cached_property
    def systematic_mutations(self) -> list[Mutation]:
        """Mistakes repeated throughout a calculation, likeliest first. These are also tested in pairs."""
        loss_mutations = build_loss_mutations(self._forward_pass)
        activation_omissions = []
        other_partial_mutations = []
        for group in self._edge_classifier.build_systematic_groups():
            for mutation in self._iterate_partial_mutations(group):
                if mutation.cause == "missing-term" and group.partial_type is PartialType.ACTIVATION:
                    activation_omissions.append(mutation)
                else:
                    other_partial_mutations.append(mutation)
        mutations = [
            *self._iterate_update_mutations(),
            *(mutation for mutation in loss_mutations if mutation.cause != "other-loss"),
            # Omitting a sigmoid output's partial gives the cross-entropy's gradient, and is more likely.
            *activation_omissions,
            *(mutation for mutation in loss_mutations if mutation.cause == "other-loss"),
            *self._iterate_early_update_mutations(),
            *iterate_systematic_path_omissions(self._graph, self._relevant_nodes),
            *other_partial_mutations,
            *self._iterate_penalty_mutations(),
            *self._iterate_forward_mutations(),
            *self._iterate_leaf_gradient_mutations(),
            *self._iterate_product_mutations(),
        ]
        return sorted(mutations, key=lambda mutation: mutation.rarity)

    def iterate_single_site_mutations(self) -> Iterator[Mutation]:
        """Yield mistakes made at one node or edge, likeliest first."""
        yield from iterate_single_site_path_omissions(self._graph, self._relevant_nodes)
        for group in self._edge_classifier.iterate_single_site_groups():
            yield from self._iterate_partial_mutations(group._replace(rarity=2))
        yield from self._iterate_adjoint_mutations()
        yield from self._iterate_parameter_mutations()

    def iterate_rounding_mutations(self) -> Iterator[Mutation]:
        """Yield coarse roundings. These are tested only for an answer that is close to the expected one."""
        return iterate_rounding_mutations(self._forward_pass)

    def iterate_path_subsets(self, name: str) -> Iterator[Mutation]:
        """Yield sums over some paths from the node `name`. These are tested only for answers about it."""
        return iterate_path_subsets(self._graph, self._graph.nodes_by_name[name])

    def _build_edge_faults(self, site_type: str, edges: Iterable[Edge], fault: Fault) -> dict[Site, Fault]:
        """Return `fault` at each of `edges`. `site_type` is "input" or "partial"."""
        return {(site_type, self._names[node], self._names[operand]): fault for node, operand in edges}

    def _iterate_update_mutations(self) -> Iterator[Mutation]:
        """Yield mistakes in the update rule."""
        if learning_rate := self._update_rule.learning_rate:
            description = "the gradient was added, where descent subtracts it"
            yield Mutation("sign", description, {("weight_change",): _NEGATION_FAULT})
            description = "the learning rate was left out"
            yield Mutation("factor", description, {("weight_change",): make_scaling_fault(1 / learning_rate)})
        if self._update_rule.optimizer is not None:
            description = "what the optimiser remembers was left out"
            yield Mutation("optimizer", description, {("optimizer_state",): _ZERO_FAULT})
            description = "the bias correction was left out"
            yield Mutation("optimizer", description, {("step_count",): make_constant_fault(np.inf)})
            yield Mutation("optimizer", "the count of steps stayed at 1", {("step_count",): _ONE_FAULT})

    def _iterate_early_update_mutations(self) -> Iterator[Mutation]:
        if self._update_rule.learning_rate:
            description = "the later weights were updated before the gradient was carried back through them"
            yield Mutation("updated-weights", description, {("early_update",): _ONE_FAULT})

    def _iterate_partial_mutations(self, group: EdgeGroup) -> Iterator[Mutation]:
        """Yield mistakes that affect the partial on every edge of `group`."""
        for error in _PARTIAL_ERRORS:
            description = error.description_template.format(group.description)
            faults = self._build_edge_faults("partial", group.edges, error.fault)
            is_rare = group.partial_type not in error.common_partial_types
            yield Mutation(error.cause, description, faults, group.rarity + is_rare)
        if group.partial_type is PartialType.ACTIVATION:
            name_pairs = [(self._names[node], self._names[operand]) for node, operand in group.edges]
            for description, rarity, formula in _WRONG_ACTIVATION_PARTIALS:
                faults = {
                    ("partial", name, net_name): partial(_apply_activation_formula, formula, name, net_name)
                    for name, net_name in name_pairs
                }
                description = f"for {group.description}, {description}"
                yield Mutation("activation-derivative", description, faults, group.rarity + rarity)
        has_named_loss_terms = any(node is not self._graph.output for node, _ in group.edges)
        if group.partial_type is PartialType.LOSS and has_named_loss_terms:
            for scale, description in ((2.0, "a ½ was lost"), (0.5, "a 2 was lost")):
                faults = self._build_edge_faults("partial", group.edges, make_scaling_fault(scale))
                yield Mutation("factor", f"in {group.description}, {description}", faults)

    def _iterate_adjoint_mutations(self) -> Iterator[Mutation]:
        """Yield mistakes in the whole upstream gradient at one computed node."""
        for node in self._graph.named_nodes:
            if node.op and node in self._relevant_nodes and self._graph.depths[node] > 1:
                name = self._names[node]
                fraction = format_fraction(self._forward_pass.output_name, name)
                for error in _PARTIAL_ERRORS:
                    if error.applies_to_adjoints:
                        description = error.description_template.format(fraction)
                        yield Mutation(error.cause, description, {("adjoint", name): error.fault}, rarity=2)

    def _iterate_parameter_mutations(self) -> Iterator[Mutation]:
        """Yield mistakes that omit or negate one weight or bias in the forward pass."""
        for node, operand in self._partial_types:
            if self._network.is_parameter(operand):
                name = self._names[node]
                parameter_name = self._names[operand]
                site: Site = ("input", name, parameter_name)
                description = f"{parameter_name} was left out of {name}"
                yield Mutation("missing-term", description, {site: _ZERO_FAULT}, rarity=2)
                description = f"{parameter_name} has the wrong sign in {name}"
                yield Mutation("sign", description, {site: _NEGATION_FAULT}, rarity=2)

    def _iterate_penalty_mutations(self) -> Iterator[Mutation]:
        """Yield mistakes in a penalty: a parameter that the loss uses directly, and not only in a neuron."""
        depths = self._graph.depths
        edges = [
            (node, operand)
            for node, operand in self._partial_types
            if self._network.is_parameter(operand)
            and depths[node] < depths[operand] - 1
            and depths[node] <= 1
        ]
        faults = self._build_edge_faults("partial", edges, _ZERO_FAULT)
        yield Mutation("missing-path", "the penalty's gradient was left out", faults)
        faults = self._build_edge_faults("input", edges, _ZERO_FAULT)
        yield Mutation("missing-term", "the penalty was left out", faults)
        for cause, scale, verb in (
            ("factor", 2, "doubled"),
            ("factor", 0.5, "halved"),
            ("sign", -1, "subtracted"),
        ):
            faults = self._build_edge_faults("partial", edges, make_scaling_fault(scale))
            yield Mutation(cause, f"the penalty's gradient was {verb}", faults)

    def _iterate_forward_mutations(self) -> Iterator[Mutation]:
        """Yield mistakes in the biases and activations of the forward pass."""
        names = self._names
        bias_edges = [edge for edge in self._partial_types if self._network.classify_leaf(edge[1]) == "bias"]
        faults = self._build_edge_faults("input", bias_edges, _ZERO_FAULT)
        yield Mutation("missing-term", "the biases were left out", faults)
        activation_edges = [
            edge
            for edge, partial_type in self._partial_types.items()
            if partial_type is PartialType.ACTIVATION
        ]
        faults = {("value", names[out]): make_substitution_fault(names[net]) for out, net in activation_edges}
        yield Mutation("missing-term", "the activation was left out", faults, rarity=1)
        sigmoid_edges = [(out, net) for out, net in activation_edges if out.op is ops.sigmoid]
        faults = self._build_edge_faults("input", sigmoid_edges, _NEGATION_FAULT)
        yield Mutation("sign", "exp(x) was used for exp(−x) in the sigmoid", faults, rarity=1)
        for op in (ops.sigmoid, ops.tanh):
            faults = {
                ("value", names[out]): partial(_apply_other_activation, op, names[net])
                for out, net in activation_edges
                if out.op is not ops.identity
            }
            yield Mutation("wrong-value", f"{op.name} was used as the activation", faults, rarity=2)

    def _iterate_leaf_gradient_mutations(self) -> Iterator[Mutation]:
        """Yield mistakes that report another number as the gradient of each leaf."""
        learning_rate = self._update_rule.learning_rate
        leaf_names = {
            node: self._names[node]
            for node in self._graph.named_nodes
            if node.op is None and node in self._relevant_nodes
        }
        faults: dict[Site, Fault] = {
            ("adjoint", name): partial(_multiply_by_value, name)
            for leaf, name in leaf_names.items()
            if self._network.classify_leaf(leaf) == "bias"
        }
        yield Mutation("wrong-value", "the bias's value was used for its slope, which is 1", faults)
        for rate in dict.fromkeys([1.0, learning_rate or 1.0]):
            faults = {
                ("adjoint", name): partial(_compute_updated_weight, name, rate)
                for name in leaf_names.values()
            }
            yield Mutation("update", "the updated weight was given for the gradient", faults)
        if learning_rate and learning_rate != 1:
            sites: list[Site] = [("adjoint", name) for name in leaf_names.values()]
            for scale in (learning_rate, -learning_rate):
                description = "the step, rate × gradient, was given for the gradient"
                yield Mutation(
                    "update", description, dict.fromkeys(sites, make_scaling_fault(scale)), rarity=1
                )

    def _iterate_product_mutations(self) -> Iterator[Mutation]:
        """Yield mistakes that use the wrong factor as the partial of each weight × input."""
        names = self._names
        products = [
            _Product(names[neuron.net], names[weight], names[input_node])
            for neuron in self._network.neurons
            for weight, input_node in neuron.weighted_inputs
            if isinstance(input_node, Value)
            and input_node in names
            and (weight in self._relevant_nodes or input_node in self._relevant_nodes)
        ]
        faults: dict[Site, Fault] = {
            ("partial", net_name, weight_name): make_substitution_fault(weight_name)
            for net_name, weight_name, _ in products
        }
        description = "a weight's own value was used for its slope, which is its input"
        yield Mutation("wrong-value", description, faults, rarity=1)
        faults = {
            ("partial", net_name, input_name): make_substitution_fault(input_name)
            for net_name, _, input_name in products
        }
        description = "a neuron's output was used on the way back, where the weight belongs"
        yield Mutation("wrong-value", description, faults, rarity=2)
        description = "on the way back, the weights of crossing lines were swapped"
        yield Mutation("transpose", description, _build_transpose_faults(products), rarity=1)


def _build_transpose_faults(products: list[_Product]) -> dict[Site, Fault]:
    """Return faults that transpose each square weight matrix among `products` in the backward pass."""
    weight_rows: dict[str, dict[str, str]] = defaultdict(dict)
    for net_name, weight_name, input_name in products:
        weight_rows[net_name][input_name] = weight_name
    layers: dict[tuple[str, ...], list[str]] = defaultdict(list)
    for net_name, row in weight_rows.items():
        layers[tuple(row)].append(net_name)
    return {
        ("partial", net_name, input_name): make_substitution_fault(weight_rows[net_names[j]][input_names[i]])
        for input_names, net_names in layers.items()
        if len(input_names) == len(net_names)
        for i, net_name in enumerate(net_names)
        for j, input_name in enumerate(input_names)
    }


# Each function below becomes a `Fault` when `partial` binds its leading parameters.


def _apply_activation_formula(
    formula: _ActivationFormula, name: str, net_name: str, x: Batch, context: FaultContext
) -> Batch:
    activation = _Activation(
        net=context.get_value(net_name),
        out=context.get_value(name),
        evaluate=partial(context.evaluate_activation, name, net_name),
        evaluate_partial=partial(context.evaluate_activation_partial, name, net_name),
    )
    return formula(activation)


def _apply_other_activation(op: Op, net_name: str, x: Batch, context: FaultContext) -> Batch:
    return evaluate_op(op, [context.get_value(net_name)])


def _multiply_by_value(name: str, adjoint: Batch, context: FaultContext) -> Batch:
    return context.get_value(name) * adjoint


def _compute_updated_weight(name: str, learning_rate: float, adjoint: Batch, context: FaultContext) -> Batch:
    return context.get_value(name) - learning_rate * adjoint
