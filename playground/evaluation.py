"""The forward pass of an exercise, and everything that the page derives from it."""

from collections.abc import Mapping
from functools import cached_property

import tinygrad_lite as tg
from tinygrad_lite import Value, nn
from tinygrad_lite.core.backward import topological_order
from tinygrad_lite.viz.explorer import Explorer

from .errors import FieldError, attribute_errors_to
from .exercise import Exercise, FormulaExercise


class Evaluation:
    """`exercise` evaluated at the numbers in its cells. `view` is passed to `tg.explore`."""

    def __init__(self, exercise: Exercise, view: str) -> None:
        self.exercise = exercise
        self.view = view
        self.cell_values = exercise.read_cell_values()
        self.output = exercise.compute_output(self.cell_values)
        self.leaves = find_labelled_leaves(self.output)

    @cached_property
    def explorer(self) -> Explorer:
        with attribute_errors_to(self.exercise.ERROR_FIELD):
            return tg.explore(self.output, view=self.view)

    @cached_property
    def picture(self) -> dict[str, object]:
        """The arguments of the JavaScript method `Explorer.loadPicture`."""
        step_builder = self.explorer.step_builder
        svg = self.explorer.figure.svg()
        return {"svg": svg, "steps": step_builder.build_steps(), "names": step_builder.names}

    @property
    def trainable_labels(self) -> list[str]:
        """The labels of the trainable leaves that the output depends on."""
        return [label for label in self.exercise.trainable_fields if label in self.leaves]

    def resolve_label(self, requested_label: str) -> str:
        """Return `requested_label` if it is valid, and otherwise the first weight's or leaf's label."""
        node_labels = [node.label for node in topological_order(self.output)]
        labels = [*self.exercise.trainable_fields, *self.leaves, *node_labels]
        return requested_label if requested_label and requested_label in labels else labels[0]

    def resolve_node(self, requested_label: str) -> tuple[str, str]:
        """Return the name and ID of the drawn node that best matches `requested_label`."""
        node_ids = {name: node_id for node_id, name in self.explorer.step_builder.names.items()}
        # The layers view draws matrices: the weight in the field W2.1.1 belongs to the node W2.
        matrix_name = self.exercise.trainable_fields.get(requested_label, "").partition(".")[0]
        candidates = requested_label, matrix_name, self.resolve_label(requested_label), "W1", *node_ids
        name = next(name for name in candidates if name in node_ids)
        return name, node_ids[name]

    def restore_parameters(self) -> None:
        """Reset a network's parameters, which all its forward passes share, to `self.cell_values`."""
        self.exercise.compute_output(self.cell_values)

    def compute_sgd_step(self, cell_values: Mapping[str, float]) -> dict[str, float]:
        """Return `cell_values` after one step of gradient descent."""
        exercise = self.exercise
        output = exercise.compute_output(cell_values)
        parameters = {
            exercise.trainable_fields[label]: leaf
            for label, leaf in find_labelled_leaves(output).items()
            if label in exercise.trainable_fields
        }
        if isinstance(exercise, FormulaExercise) and (exercise.undefined_trainable_names or not parameters):
            raise FieldError("train", "name one or more variables to train, from those in the formula")
        optimizer = nn.SGD(list(parameters.values()), exercise.read_learning_rate())
        optimizer.zero_grad()
        with attribute_errors_to("rate"):
            output.backward()
            optimizer.step()
        updated_values = {**cell_values, **{field: leaf.data for field, leaf in parameters.items()}}
        self.restore_parameters()
        return updated_values

    def build_answer_key(self, wrt: str) -> dict[str, dict[str, float]]:
        """Return the expected answers by section title, then by `tg.check` key.

        The derivative with respect to the label `wrt` is also asked term by term.
        """
        derivation = tg.explain(self.output, wrt)
        terms = derivation.terms if len(derivation.terms) > 1 else []
        labelled_nodes = [node for node in topological_order(self.output) if node.label]
        labelled_nodes.sort(key=_compute_depths(self.output).__getitem__)
        forward_values = {node.label: node.data for node in labelled_nodes}
        gradient_labels = self.trainable_labels if self.exercise.trainable_fields else list(self.leaves)
        sections = {
            "Forward pass": forward_values | {derivation.of: self.output.data},
            f"The terms of {wrt}": {term.fraction: term.value for term in terms},
            "Gradients": {
                f"∂{derivation.of}/∂{label}": tg.explain(self.output, label).value
                for label in gradient_labels
            },
        }
        if self.trainable_labels:
            updated_values = self.compute_sgd_step(self.cell_values)
            sections[f"After one step, at a rate of {self.exercise.read_learning_rate():g}"] = {
                f"new {label}": updated_values[self.exercise.trainable_fields[label]]
                for label in self.trainable_labels
            }
        return sections


def find_labelled_leaves(output: Value) -> dict[str, Value]:
    """Return the labelled leaves that `output` depends on, by label."""
    return {
        operand.label: operand
        for node in topological_order(output)
        for operand in node.operands
        if isinstance(operand, Value) and operand.op is None and operand.label
    }


def _compute_depths(output: Value) -> dict[Value, int]:
    """Return the length of the longest path from a leaf to each computed node under `output`."""
    depths: dict[Value, int] = {}
    for node in topological_order(output):
        operand_depths = [depths.get(operand, 0) for operand in node.operands if isinstance(operand, Value)]
        depths[node] = 1 + max(operand_depths, default=0)
    return depths
