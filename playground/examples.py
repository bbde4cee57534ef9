"""The form fields of the page's examples. The networks' weights come from `tinygrad_lite.examples`."""

from collections.abc import Sequence

from tinygrad_lite import nn
from tinygrad_lite.examples import cs231n, delta_rule, mazur, miller

from .exercise import DEFAULT_FIELDS, NetworkExercise


def _build_network_fields(
    model: nn.MLP, inputs: Sequence[float], targets: Sequence[float], **extra_fields: str
) -> dict[str, str]:
    """Return the fields that describe `model` on one sample of `inputs` and `targets`."""
    sizes = [len(inputs), *[len(layer.neurons) for layer in model.layers]]
    fields = {
        "sizes": " ".join(map(str, sizes)),
        "hidden": model.layers[0].neurons[0].activation,
        "output": model.layers[-1].neurons[0].activation,
        **extra_fields,
    }
    values_by_label = {parameter.label: parameter.data for parameter in model.parameters()}
    values_by_label |= {f"i{i}": value for i, value in enumerate(inputs, 1)}
    values_by_label |= {f"target_o{i}": value for i, value in enumerate(targets, 1)}
    cells = [cell for table in NetworkExercise(fields).tables for row in table.rows for cell in row]
    return fields | {cell.field: f"{values_by_label[cell.label]:g}" for cell in cells}


def _build_formula_fields(formula: str, trainable_names: str, **variables: float) -> dict[str, str]:
    fields = {
        "kind": "formula",
        "formula": formula,
        "train": trainable_names,
        "rate": "0.1",
        "wrt": trainable_names.split()[0],
    }
    return fields | {f"v.{name}": str(number) for name, number in variables.items()}


def build_examples() -> list[dict[str, str]]:
    """Return the fields of each example. The page shows the first one when its URL has no fragment."""
    miller_network = nn.MLP(
        2, [3, 1], "sigmoid", "sigmoid", False, weights=[W.T for W in miller.INITIAL_WEIGHTS]
    )
    classifier = nn.MLP(
        2,
        [2, 3],
        "relu",
        "softmax",
        weights=[[[0.5, 0.3], [0.2, 0.8]], [[0.6, -0.4], [0.1, 0.9], [-0.7, 0.3]]],
    )
    fields_by_title = {
        "Mazur's 2-2-2 network": _build_network_fields(
            mazur.build_network(), mazur.INPUTS, mazur.TARGETS, bias="fixed", wrt=mazur.WRT
        ),
        "Miller's 2-3-1, without biases": _build_network_fields(
            miller_network, miller.INPUTS, [miller.TARGET], bias="none", rate="1", wrt="w7"
        ),
        "The delta rule on XOR": _build_network_fields(
            delta_rule.build_network(),
            delta_rule.X[1],
            delta_rule.Y[1:2],
            rate=str(delta_rule.LEARNING_RATE),
            wrt=delta_rule.WRT,
        ),
        "CS231n's 3-4-4-1 network": _build_network_fields(
            cs231n.build_network(), cs231n.INPUTS, [cs231n.TARGET], rate="0.1", view="layers"
        ),
        "Softmax with cross-entropy": _build_network_fields(
            classifier, [1, 2], [0, 0, 1], loss="categorical_cross_entropy", rate="0.1", wrt="w5"
        ),
        "One neuron, as a formula": _build_formula_fields(
            DEFAULT_FIELDS["formula"], "w b", w=0.4, x=0.59, b=0.6, y=0.01
        ),
        "A value that is used twice": _build_formula_fields(
            "q = x + y\nm = max(y, z)\nf = q * m", "y", x=1, y=2, z=0
        ),
    }
    return [{"title": title, **fields} for title, fields in fields_by_title.items()]
