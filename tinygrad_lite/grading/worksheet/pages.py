"""The content of a worksheet: an exercise that can be solved from the page alone, and its solution."""

from collections.abc import Iterator, Sequence

from ...chain_rule import glossary
from ...chain_rule.contraction import ContractedGraph
from ...chain_rule.equations import (
    FULL_PRECISION_DIGITS,
    Line,
    build_backward_lines,
    build_gradient_line,
    build_name_line,
    build_numbers_line,
    build_text_line,
    build_unabridged_lines,
    build_update_line,
)
from ...chain_rule.loss_patterns import match_cross_entropy
from ...chain_rule.network import Network
from ...chain_rule.notation import format_factor, format_list, format_number
from ...core import ops
from ...core.value import Value
from ...viz.figure import Figure
from ...viz.graph_view import GraphView
from ...viz.neuron_view import NeuronView
from ...viz.scene import Scene, get_natural_sort_key
from ..fault_simulator import FaultSimulator
from .blocks import Block, Heading, QuestionBlock


def _merge_identity_nodes(graph: ContractedGraph) -> ContractedGraph:
    """Return `graph` without the step `out = net` of a linear neuron, whose sum then defines `out`."""
    return Scene(graph).merge_identity_nodes().graph


def list_computed_nodes(graph: ContractedGraph) -> list[Value]:
    """Return the nodes of `graph` that a student computes, in the order of the forward pass."""
    return sorted(
        (node for node in _merge_identity_nodes(graph).names if node.op),
        key=lambda node: (-graph.depths[node], get_natural_sort_key(graph.names[node])),
    )


class PageBuilder:
    """Builds both parts of the sheet `variant` from `answer_key`, with numbers at `digits` digits.

    The sheet has `step_count` steps, and each asks for the gradients at `gradient_names`.
    """

    def __init__(
        self,
        answer_key: FaultSimulator,
        gradient_names: list[str],
        step_count: int,
        digits: int,
        variant: str,
    ) -> None:
        self._answer_key = answer_key
        self._gradient_names = gradient_names
        self._step_count = step_count
        self._digits = digits
        self._variant = variant
        self._exercise = answer_key.exercise
        self._update_rule = self._exercise.update_rule
        self._weight_names = self._exercise.weight_names
        pass_count = step_count + 1 if self._weight_names else step_count
        self._graphs = [
            _merge_identity_nodes(answer_key.get_step(step_index).forward_pass.graph)
            for step_index in range(pass_count)
        ]
        optimizer = self._update_rule.optimizer
        self._state_names = [] if optimizer is None else optimizer.get_state_names()

    # The exercise

    def build_exercise(self) -> list[Block]:
        blocks: list[Block] = [
            Heading("Exercise: backpropagation by hand", 1),
            QuestionBlock([build_text_line("Name")], separator=":"),
            f"Variant {self._variant}. Keep {self._digits} significant digits in each number you work out.",
            *self._draw_figures(hide_answers=True),
            Heading("Given"),
            self._build_leaf_lines(),
            *self._describe_target_classes(),
            *glossary.build_op_definitions(self._graphs),
        ]
        for step_index in range(self._step_count):
            graph = self._graphs[step_index]
            output_name = graph.names[graph.output]
            gradient_prompts = [build_gradient_line(output_name, name) for name in self._gradient_names]
            blocks += [
                self._build_heading(1, "Forward pass and error", step_index),
                *self._build_forward_questions(step_index),
                self._build_heading(2, "Gradients", step_index),
                "Go backward by the chain rule, and work each derivative out as a product of terms.",
                QuestionBlock(gradient_prompts, blank_line_count=3),
            ]
            if self._weight_names:
                update_prompts = [build_name_line(name, is_updated=True) for name in self._weight_names]
                blocks += [
                    self._build_update_heading(step_index),
                    *self._describe_update_rule(step_index),
                    QuestionBlock(update_prompts, blank_line_count=1),
                ]
        if self._weight_names:
            loss_prompt = build_name_line(self._graphs[0].names[self._graphs[0].output], is_updated=True)
            blocks += [
                "Repeat the forward pass with the new values.",
                *self._describe_changed_formulas(self._step_count),
                QuestionBlock([loss_prompt], blank_line_count=6),
            ]
        return blocks

    def _build_leaf_lines(self) -> list[Line]:
        """Return one line with the initial number of every leaf that any step uses, at full precision."""
        leaf_names = {name for graph in self._graphs for node, name in graph.names.items() if not node.op}
        numbers = {
            name: graph.forward_values[node]
            for graph in (*reversed(self._graphs), self._exercise.first_pass.full_graph)  # the earliest wins
            for node, name in graph.names.items()
        }
        assignments = [
            build_name_line(name).append_line(
                build_numbers_line(format_number(numbers[name], FULL_PRECISION_DIGITS))
            )
            for name in sorted(leaf_names.union(self._weight_names), key=get_natural_sort_key)
        ]
        return [_join_assignments(assignments)]

    def _describe_target_classes(self) -> Iterator[str]:
        """Yield a sentence for the target class of each softmax cross-entropy."""
        graph = self._graphs[0]
        if {ops.stabilizing_shift, ops.logsumexp}.isdisjoint(node.op for node in graph.forward_values):
            return
        network = Network(graph)
        outputs_by_logit = {
            network.find_matching_logit(output) if network.find_softmax_inputs(output) else output: output
            for output in network.output_nodes
        }
        for logit, output in outputs_by_logit.items():
            pattern = match_cross_entropy(graph, logit)
            if pattern and pattern.activation_name == "softmax" and pattern.y == 1:
                index_clause = ""
                if output.role and output.role.place:
                    index_clause = f"class {output.role.place[0]}, counting from 0, which is "
                yield f"The target class is {index_clause}the class of {graph.names[output]}."

    def _build_forward_questions(self, step_index: int) -> list[Block]:
        """Return the questions on the forward pass at `step_index`. Only the first step has the formulas."""
        graph = self._graphs[step_index]
        first_pass_names = self._exercise.first_pass.full_graph.nodes_by_name
        nodes = [node for node in list_computed_nodes(graph) if graph.names[node] in first_pass_names]
        if step_index > 0:
            prompts = [build_name_line(graph.names[node]) for node in nodes]
            return [*self._describe_changed_formulas(step_index), QuestionBlock(prompts, blank_line_count=1)]
        blocks: list[Block] = []
        for node in nodes:
            *context_lines, prompt = build_unabridged_lines(graph, node)
            blocks.append(QuestionBlock([prompt], blank_line_count=1, context_lines=context_lines))
        return blocks

    def _describe_changed_formulas(self, step_index: int) -> list[Block]:
        """Return the formulas at `step_index` that are new because the function takes another branch."""

        def build_formulas(graph: ContractedGraph) -> list[Line]:
            return [
                line for node in list_computed_nodes(graph) for line in build_unabridged_lines(graph, node)
            ]

        if not self._exercise.runner.is_function:
            return []
        previous_formulas = build_formulas(self._graphs[step_index - 1])
        new_formulas = [
            line for line in build_formulas(self._graphs[step_index]) if line not in previous_formulas
        ]
        return ["With the new values another case applies:", new_formulas] if new_formulas else []

    def _describe_update_rule(self, step_index: int) -> Iterator[Block]:
        """Yield the instructions for the update at `step_index`."""
        weight_list = format_list(self._weight_names, len(self._weight_names))
        if step_index > 0:
            yield "Update the same values again, by the same rule."
        elif self._update_rule.optimizer is None:
            rate_text = format_number(self._update_rule.learning_rate or 0.0, FULL_PRECISION_DIGITS)
            yield (
                f"Take a step of gradient descent on {weight_list}, with a learning rate of {rate_text}. "
                "Leave all other values as given."
            )
        else:
            rule_lines = glossary.build_update_rule(self._update_rule.optimizer, self._state_names)
            yield (
                f"Update {weight_list} by this rule, and leave all other values as given. "
                "It takes a weight w, with the gradient g, to w′. "
                f"This is step t = {self._update_rule.initial_step_count + 1}."
            )
            yield rule_lines
            if len(rule_lines) > 1:  # the rule uses the optimiser's state
                yield from self._describe_initial_states()

    def _describe_initial_states(self) -> list[Block]:
        states = {name: self._exercise.get_initial_state(name) for name in self._weight_names}
        if not any(map(any, states.values())):
            return [f"Each weight has its own {format_list(self._state_names)}, starting at 0."]
        return [
            [self._build_state_line(name, state, FULL_PRECISION_DIGITS)] for name, state in states.items()
        ]

    # The solution

    def build_solution(self) -> list[Block]:
        blocks: list[Block] = [
            Heading("Solution", 1),
            f"Variant {self._variant}. Numbers are shown rounded, and carried in full.",
            *self._draw_figures(hide_answers=False),
        ]
        for step_index in range(self._step_count):
            graph = self._graphs[step_index]
            gradient_nodes = [
                graph.nodes_by_name[name]
                for name in dict.fromkeys([*self._gradient_names, *self._weight_names])
                if name in graph.nodes_by_name
            ]
            blocks += [
                self._build_heading(1, "Forward pass and error", step_index),
                self._build_forward_lines(step_index),
                self._build_heading(2, "Gradients", step_index),
            ]
            if step_index == 0 and Network(graph).neurons:
                blocks.append(
                    "A weight's gradient is term 1 × term 2 × term 3. Its neuron's δ is term 1 × term 2, "
                    "so that is worked out once and used again."
                )
            blocks.append(build_backward_lines(graph, gradient_nodes, self._digits))
            if self._weight_names:
                blocks += [
                    self._build_update_heading(step_index),
                    list(self._iterate_update_lines(step_index)),
                ]
        if self._weight_names:
            blocks += [
                "The forward pass again, with the new values:",
                self._build_forward_lines(self._step_count),
            ]
            if self._exercise.may_have_unrecorded_branch:
                blocks.append("The new values assume that the same formulas as in the first pass apply.")
        return blocks

    def _build_forward_lines(self, step_index: int) -> list[Line]:
        graph = self._graphs[step_index]
        return [
            line
            for node in list_computed_nodes(graph)
            for line in build_unabridged_lines(graph, node, self._digits)
        ]

    def _iterate_update_lines(self, step_index: int) -> Iterator[Line]:
        """Yield the calculation of each weight's update at `step_index`."""
        step = self._answer_key.get_step(step_index)
        digits = self._digits
        for name, update in step.updates.items():
            node = step.get_node(name)
            if self._update_rule.optimizer is None:
                gradient = float(step.compute_derivative(self._exercise.first_pass.output_name, name))
                yield build_update_line(
                    step.graph, node, gradient, self._update_rule.learning_rate or 0.0, digits
                )
                continue
            state = [float(number) for number in update.optimizer_state]
            if any(state):
                yield self._build_state_line(name, state, digits, suffix="′")
            old_weight = format_number(float(step.stored_values[node]), digits)
            change = format_factor(float(update.change), digits)
            new_weight = format_number(float(update.new_weight), digits)
            yield build_name_line(name, is_updated=True).append_line(
                build_numbers_line(f"{old_weight} + {change} = {new_weight}")
            )

    # Both parts

    def _draw_figures(self, hide_answers: bool) -> list[Figure]:
        """Return the first view that can draw the graph, as a list of at most one figure."""
        scene = Scene(self._graphs[0], digits=self._digits, hide_answers=hide_answers)
        for view in (NeuronView(scene), GraphView(scene)):
            if view.is_drawable():
                return [view.draw()]
        return []

    def _build_heading(self, section_number: int, title: str, step_index: int) -> Heading:
        if self._step_count > 1:
            return Heading(f"Step {step_index + 1}: {title.lower()}")
        return Heading(f"{section_number}. {title}")

    def _build_update_heading(self, step_index: int) -> Heading:
        is_last_step = step_index + 1 == self._step_count
        return self._build_heading(3, "Updates and new error" if is_last_step else "Updates", step_index)

    def _build_state_line(
        self, weight_name: str, state: Sequence[float], digits: int, suffix: str = ""
    ) -> Line:
        """Return a line with the optimiser's `state` for `weight_name`, with `suffix` after each name."""
        assignments = ", ".join(
            f"{name}{suffix} = {format_number(number, digits)}"
            for name, number in zip(self._state_names, state)
        )
        return build_text_line(f"for {weight_name}: {assignments}")


def _join_assignments(assignments: list[Line]) -> Line:
    """Join `assignments` into one line, which wraps only between them."""
    text = ", \N{EN SPACE}".join(
        line.text.replace(" = ", "\N{NO-BREAK SPACE}=\N{NO-BREAK SPACE}") for line in assignments
    )
    return Line(text, r",\quad ".join(f"{{{line.latex}}}" for line in assignments))
