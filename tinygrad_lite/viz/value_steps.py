"""The explorer's steps for the graph view: one node per forward step, and one edge per backward step."""

from ..chain_rule.contraction import OptionalDerivative, accumulate_contribution
from ..chain_rule.derivation import Derivation
from ..chain_rule.equations import build_value_line
from ..chain_rule.notation import format_factor, format_fraction
from ..chain_rule.terms import Term
from ..core.autodiff import accumulate_derivatives, compute_contribution
from ..core.value import Value
from .explorer_step import START_MESSAGE, Step, create_step
from .graph_view import GraphView


class ValueStepBuilder:
    """Builds the steps for `view`, which must have been drawn. `names` maps each card's id to its name."""

    def __init__(self, view: GraphView) -> None:
        self._view = view
        self._scene = view.scene
        self._graph = view.graph
        self._card_ids = {node: view.scene.get_node_id(node) for node in view.nodes}
        self._nodes_by_id = {card_id: node for node, card_id in self._card_ids.items()}
        self.names = {card_id: view.graph.names[node] for node, card_id in self._card_ids.items()}

    def build_steps(self) -> list[Step]:
        """Return the forward and backward pass, between a start step and an end step."""
        steps = [self._build_start_step(), *self._build_forward_steps(), *self._build_backward_steps()]
        end_message = "Every gradient is complete. Click a value to see its terms."
        return [*steps, create_step("Done", end_message, [], visible_ids=steps[-1]["lit"])]

    def _list_edge_ids(self, node: Value) -> list[str]:
        return [self._view.get_edge_id(node, pin_index) for pin_index in range(len(self._view.pins[node]))]

    def _format_softmax_cells(self) -> dict[str, str]:
        """Return the text of each card's softmax line, by cell id."""
        return {
            f"{card_id}_softmax": line
            for node, card_id in self._card_ids.items()
            if (line := self._scene.format_softmax_line(node))
        }

    def _build_start_step(self) -> Step:
        """Return the step that replaces every computed number by a question mark."""
        view = self._view
        cell_texts = {
            f"{card_id}_value": "?" for node, card_id in self._card_ids.items() if node.op is not None
        }
        cell_texts |= {f"{card_id}_grad": "grad ?" for card_id in self._nodes_by_id}
        cell_texts |= {
            view.get_pin_id(node, pin_index): "× ?"
            for node, pins in view.pins.items()
            for pin_index in range(len(pins))
        }
        cell_texts |= dict.fromkeys(self._format_softmax_cells(), "softmax ?")
        deepest_node = max(view.nodes, key=self._graph.depths.__getitem__)
        return create_step("Start", START_MESSAGE, [], cell_texts, visible_ids=[self._card_ids[deepest_node]])

    def _build_forward_steps(self) -> list[Step]:
        graph = self._graph
        computed_nodes = [node for node in self._view.nodes if node.op is not None]
        steps = []
        for node in sorted(computed_nodes, key=lambda node: -graph.depths[node]):
            card_id = self._card_ids[node]
            source_ids = [self._card_ids[pin.source] for pin in self._view.pins[node]]
            highlighted_ids = [card_id, *source_ids, *self._list_edge_ids(node)]
            cell_texts = {f"{card_id}_value": self._scene.format_value(node)}
            if node is graph.output:
                cell_texts |= self._format_softmax_cells()
            equation = build_value_line(graph, node, self._scene.digits)
            steps.append(create_step("Forward pass", equation.text, highlighted_ids, cell_texts))
        return steps

    def _build_backward_steps(self) -> list[Step]:
        graph = self._graph
        output_name = graph.names[graph.output]
        output_id = self._card_ids[graph.output]
        seed_text = f"grad of {output_name} = {format_fraction(output_name, output_name)} = 1"
        steps = [create_step("Backward pass", seed_text, [output_id], {f"{output_id}_grad": "grad 1"})]
        adjoints: dict[Value, OptionalDerivative] = {graph.output: 1.0}
        pending_user_counts = {node: len(graph.users[node]) for node in self._view.nodes}
        for node in sorted(self._view.nodes, key=graph.depths.__getitem__):
            for pin_index, pin in enumerate(self._view.pins[node]):
                pending_user_counts[pin.source] -= 1
                steps.append(self._propagate_edge(node, pin_index, adjoints, pending_user_counts[pin.source]))
        return steps

    def _propagate_edge(
        self, node: Value, pin_index: int, adjoints: dict[Value, OptionalDerivative], pending_count: int
    ) -> Step:
        """Add the contribution of one pin of `node` to `adjoints`, and return the step that shows it.

        `pending_count` is the number of contributions that the pin's source has yet to receive.
        """
        scene = self._scene
        source = self._view.pins[node][pin_index].source
        term = Term(scene.paths, node, source, scene.digits, edge_only=True)
        contribution = compute_contribution(adjoints[node], term.derivative)
        old_total = scene.format_number(adjoints.get(source) or 0.0)
        accumulate_derivatives(adjoints, [(node, source, term.derivative)], accumulate_contribution)
        new_total = scene.format_number(adjoints[source] or 0.0)
        multiplier = scene.format_multiplier(term.value)

        partial_line = f"local derivative: {term.fraction} = {term.formula}"
        if term.formula != scene.format_number(term.value):
            partial_line += f" = {scene.format_number(term.value)}"
        product_line = (
            f"multiply: grad of {term.of} × {term.fraction} = {scene.format_number(adjoints[node] or 0.0)} "
            f"{multiplier} = {scene.format_number(contribution or 0.0)}"
        )
        if contribution is None:
            product_line += " (branch not taken)"
        addend = format_factor(contribution or 0.0, scene.digits)
        sum_line = f"add: grad of {term.wrt} = {old_total} + {addend} = {new_total}"
        if pending_count:
            sum_line += f", with {pending_count} more to come"

        source_id = self._card_ids[source]
        highlighted_ids = [source_id, self._card_ids[node], self._view.get_edge_id(node, pin_index)]
        cell_texts = {
            self._view.get_pin_id(node, pin_index): multiplier,
            f"{source_id}_grad": f"grad {new_total}{'+' if pending_count else ''}",
        }
        return create_step(
            "Backward pass", f"{partial_line}\n{product_line}\n{sum_line}", highlighted_ids, cell_texts
        )

    def build_path_step(self, card_id: str) -> Step:
        """Return the step that shows the derivation for the card `card_id`, and highlights its paths."""
        scene = self._scene
        output = self._graph.output
        wrt = self._nodes_by_id[card_id]
        path_nodes = dict.fromkeys([output, *scene.paths.find_nodes_between(output, wrt)])
        highlighted_ids = [scene.get_node_id(node) for node in reversed(path_nodes)]
        highlighted_ids += [
            self._view.get_edge_id(node, pin_index)
            for node in path_nodes
            for pin_index, pin in enumerate(self._view.pins[node])
            if pin.source in path_nodes
        ]
        derivation = Derivation(scene.paths, wrt, digits=scene.digits)
        step = create_step(f"Routes from {derivation.wrt}", str(derivation), highlighted_ids)
        step["tags"] = {
            cell_id: f"term {term_number}"
            for term_number, term in enumerate(derivation.terms, 1)
            if len(derivation.terms) > 1 and (cell_id := self._find_term_cell_id(term))
        }
        return step

    def _find_term_cell_id(self, term: Term) -> str | None:
        """Return the id of the cell that shows the value of `term`, if one does."""
        if term.is_edge:
            pins = self._view.pins[term.of_node]
            pin_index = next(index for index, pin in enumerate(pins) if pin.source is term.wrt_node)
            return self._view.get_pin_id(term.of_node, pin_index)
        return f"{self._card_ids[term.wrt_node]}_grad" if term.of_node is self._graph.output else None
