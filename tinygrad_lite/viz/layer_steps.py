"""The explorer's steps for the layers view: one array per step."""

from ..chain_rule.matrices.derivation import MatrixDerivation
from ..chain_rule.matrices.writing import shape_text
from .explorer_step import START_MESSAGE, Step, create_step
from .layers_view import LayersView


class LayerStepBuilder:
    """Builds the steps for `view`. `names` maps the id of each selectable card to its array's name."""

    def __init__(self, view: LayersView) -> None:
        self._view = view
        self._blocks_by_id = {
            view.card_ids[block]: block for block in view.blocks if view.has_gradient(block)
        }
        self.names = {
            card_id: view.matrix_form.name[block].text for card_id, block in self._blocks_by_id.items()
        }

    def build_steps(self) -> list[Step]:
        """Return the forward and backward pass. Each step reveals one grid."""
        view = self._view
        matrix_form = view.matrix_form
        card_ids = view.card_ids
        steps = [create_step("Start", START_MESSAGE, [], visible_ids=[card_ids[view.blocks[0]]])]
        grid_ids = []
        for block in view.blocks:
            if sources := view.sources.get(block):
                highlighted_ids = [card_ids[block]]
                for source in sources:
                    highlighted_ids += [card_ids[source], view.get_edge_id(source, block)]
                text = f"{view.format_definition(block)}   ({shape_text(block.shape)})"
                steps.append(create_step("Forward pass", text, highlighted_ids))
                grid_ids.append(f"{card_ids[block]}_value")
        for block in matrix_form.on_the_way(list(matrix_form.users)):
            if view.has_gradient(block):
                highlighted_ids = [card_ids[block]]
                for user in matrix_form.users[block]:
                    highlighted_ids += [card_ids[user], view.get_edge_id(block, user)]
                text = f"{view.format_gradient_equation(block)}   ({shape_text(block.shape)})"
                steps.append(create_step("Backward pass", text, highlighted_ids))
                grid_ids.append(f"{card_ids[block]}_grad")
        end_message = "Every gradient is complete. Click an array to see its terms."
        steps.append(create_step("Done", end_message, [], visible_ids=steps[-1]["lit"]))
        for step_index, step in enumerate(steps):
            step["hidden"] = grid_ids[step_index:]
        return steps

    def build_path_step(self, card_id: str) -> Step:
        """Return the step that shows the derivation for the card `card_id`, and highlights its paths."""
        view = self._view
        matrix_form = view.matrix_form
        wrt = self._blocks_by_id[card_id]
        assert wrt.cells is not None
        blocks = [*matrix_form.on_the_way([wrt])[::-1], matrix_form.output]
        highlighted_ids = [view.card_ids[block] for block in blocks]
        highlighted_ids += [
            view.get_edge_id(block, user) for block in blocks for user in matrix_form.users[block]
        ]
        derivation = MatrixDerivation(matrix_form.fold, matrix_form, wrt, wrt.cells, wrt.label, view.digits)
        step = create_step(f"Routes from {derivation.wrt}", str(derivation), highlighted_ids)
        step["tags"] = {}
        return step
