"""Parse the page's form fields, which are all strings, as a network or a formula."""

import math
import random
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping
from itertools import pairwise
from typing import NamedTuple

from tinygrad_lite import Value, nn
from tinygrad_lite.cli.formula_parser import Formula, parse_number
from tinygrad_lite.nn.layers import BiasMode

from .errors import FieldError, attribute_errors_to

MAX_LAYERS = 6
MAX_LAYER_SIZE = 16
MAX_WEIGHTS = 300
MAX_VARIABLES = 30
MAX_FIELD_LENGTH = 100
MAX_FORMULA_LENGTH = 600
ACTIVATIONS = "sigmoid", "tanh", "relu", "leaky_relu", "softplus", "linear"
LOSSES = "half_squared_error", "mse", "binary_cross_entropy", "categorical_cross_entropy"
REQUIRED_OUTPUT_ACTIVATIONS = {"binary_cross_entropy": "sigmoid", "categorical_cross_entropy": "softmax"}
# The `bias` argument of `nn.MLP` for each value of the bias field.
BIAS_ARGUMENTS: dict[str, BiasMode] = {"each": True, "shared": "shared", "fixed": "shared", "none": False}
DEFAULT_FIELDS = {
    "sizes": "2 2 1",
    "hidden": "sigmoid",
    "output": "sigmoid",
    "loss": "half_squared_error",
    "bias": "each",
    "formula": "net = w*x + b\nout = sigmoid(net)\nE = (y - out)^2 / 2",
    "train": "",
    "rate": "0.5",
}
# Matches a variable name such as `wx`, which is probably a product without its `*`.
_IMPLICIT_PRODUCT = re.compile(r"([a-zA-Zθ]\d?)([a-zA-Z]\d?)")


class Cell(NamedTuple):
    """A numeric input: its form field (`W1.1.1`) and the label of its Value (`w1`)."""

    field: str
    label: str


class Table(NamedTuple):
    title: str
    rows: list[list[Cell]]


class Exercise(ABC):
    """The structure of a computation, parsed from `submitted_fields`.

    `fields` records every field that has been read, so that the page can show the default of a missing one.
    Methods that take `cell_values` expect the number in each table cell, by field name.
    """

    ERROR_FIELD: str  # receives the errors that belong to no single field

    def __init__(self, submitted_fields: Mapping[str, str]) -> None:
        self._submitted_fields = submitted_fields
        self.fields: dict[str, str] = {}
        self.tables: list[Table] = []
        self.trainable_fields: dict[str, str] = {}  # by the label of the Value that training updates

    def read_text(self, field: str, default: str = "", max_length: int = MAX_FIELD_LENGTH) -> str:
        text = self._submitted_fields.get(field, DEFAULT_FIELDS.get(field, default))
        self.fields[field] = text
        if len(text) > max_length:
            raise FieldError(field, f"this may have {max_length} characters, and has {len(text):,}")
        return text

    def read_choice(self, field: str, choices: Collection[str]) -> str:
        text = self.read_text(field)
        if text not in choices:
            raise FieldError(field, f"expected one of {', '.join(choices)}")
        return text

    def read_number(self, field: str, label: str) -> float:
        """Parse `field` as a finite number. Error messages refer to it as `label`."""
        with attribute_errors_to(field):
            number = parse_number(label, self.read_text(field, self.fields.get(field, "")).strip())
        if not math.isfinite(number):
            raise FieldError(field, f"{label} must be a finite number")
        return number

    def read_cell_values(self) -> dict[str, float]:
        cells = [cell for table in self.tables for row in table.rows for cell in row]
        return {cell.field: self.read_number(cell.field, cell.label) for cell in cells}

    def read_learning_rate(self) -> float:
        learning_rate = self.read_number("rate", "the learning rate")
        if learning_rate <= 0:
            raise FieldError("rate", "the learning rate must be above 0")
        return learning_rate

    def add_table(self, title: str, rows: list[list[Cell]], get_default: Callable[[str], str]) -> None:
        """Add a table unless it is empty. `get_default(field)` is the text of a cell that is missing."""
        if rows[0]:
            self.tables.append(Table(title, rows))
        for row in rows:
            for cell in row:
                self.fields[cell.field] = self._submitted_fields.get(cell.field, get_default(cell.field))

    def compute_output(self, cell_values: Mapping[str, float]) -> Value:
        """Run the forward pass. Raise FieldError if it fails or its result is not finite."""
        with attribute_errors_to(self.ERROR_FIELD):
            output = self._build_graph(cell_values)
        if not math.isfinite(output.data):
            raise FieldError(self.ERROR_FIELD, f"with these numbers the result is {output.data}")
        return output

    @abstractmethod
    def _build_graph(self, cell_values: Mapping[str, float]) -> Value: ...


def _generate_default_weight(field: str) -> str:
    """Return a nonzero multiple of 0.1, seeded by `field` so that it is the same on every request."""
    return str(random.Random(field).choice([tenths for tenths in range(-9, 10) if tenths]) / 10)


class NetworkExercise(Exercise):
    """An MLP and its loss on one sample."""

    ERROR_FIELD = "loss"

    def __init__(self, submitted_fields: Mapping[str, str]) -> None:
        super().__init__(submitted_fields)
        self.sizes = self._read_sizes()
        self.bias_mode = self.read_choice("bias", BIAS_ARGUMENTS)
        self.hidden_activation = self.read_choice("hidden", ACTIVATIONS)
        self.output_activation = self.read_choice("output", [*ACTIVATIONS, "softmax"])
        self.loss_name = self.read_choice("loss", LOSSES)
        self._input_cells = [Cell(f"x.{i}", f"i{i}") for i in range(1, self.sizes[0] + 1)]
        self._target_cells = [Cell(f"y.{i}", f"target_o{i}") for i in range(1, self.sizes[-1] + 1)]
        self.add_table("Inputs", [self._input_cells], lambda _: "0.5")
        self.add_table("Targets", [self._target_cells], lambda field: "1" if field == "y.1" else "0")
        with attribute_errors_to("output"):
            self.model = nn.MLP(
                self.sizes[0],
                self.sizes[1:],
                self.hidden_activation,
                self.output_activation,
                BIAS_ARGUMENTS[self.bias_mode],
                seed=0,
            )
        self.parameters: dict[str, Value] = {}  # by field
        for layer_number, layer in enumerate(self.model.layers, 1):
            self._add_layer_tables(layer_number, layer)

    def get_inputs(self, cell_values: Mapping[str, float]) -> list[float]:
        return [cell_values[cell.field] for cell in self._input_cells]

    def get_targets(self, cell_values: Mapping[str, float]) -> list[float]:
        return [cell_values[cell.field] for cell in self._target_cells]

    def _read_sizes(self) -> list[int]:
        """Return the input count, followed by the size of each layer."""
        tokens = re.split(r"[\s,;x×→>–—-]+", self.read_text("sizes").strip("[]() "))
        if not 2 <= len(tokens) <= MAX_LAYERS + 1 or not all(token.isdecimal() for token in tokens):
            raise FieldError(
                "sizes", f"give the inputs and 1 to {MAX_LAYERS} layers as whole numbers, such as 2 3 1"
            )
        sizes = list(map(int, tokens))
        if not 1 <= min(sizes) <= max(sizes) <= MAX_LAYER_SIZE:
            raise FieldError("sizes", f"each size must be from 1 to {MAX_LAYER_SIZE}")
        weight_count = sum(fan_in * fan_out for fan_in, fan_out in pairwise(sizes))
        if weight_count > MAX_WEIGHTS:
            raise FieldError("sizes", f"this page takes {MAX_WEIGHTS} weights, and that has {weight_count}")
        return sizes

    def _add_layer_tables(self, layer_number: int, layer: nn.Layer) -> None:
        weight_rows = [
            {f"W{layer_number}.{i}.{j}": weight for j, weight in enumerate(neuron.w, 1)}
            for i, neuron in enumerate(layer.neurons, 1)
        ]
        title = f"Layer {layer_number}: weights W{layer_number}, a row per neuron"
        self._add_parameter_table(title, weight_rows, is_trainable=True)
        biases = dict.fromkeys(neuron.b for neuron in layer.neurons if neuron.b is not None)
        bias_row = {f"b{layer_number}.{i}": bias for i, bias in enumerate(biases, 1)}
        title = f"Layer {layer_number}: biases"
        self._add_parameter_table(title, [bias_row], is_trainable=self.bias_mode != "fixed")

    def _add_parameter_table(self, title: str, rows: list[dict[str, Value]], *, is_trainable: bool) -> None:
        """Add a table whose `rows` map each field to its parameter."""
        cell_rows = [[Cell(field, parameter.label) for field, parameter in row.items()] for row in rows]
        self.add_table(title, cell_rows, _generate_default_weight)
        for row in rows:
            self.parameters |= row
            if is_trainable:
                self.trainable_fields |= {parameter.label: field for field, parameter in row.items()}

    def _build_graph(self, cell_values: Mapping[str, float]) -> Value:
        """Overwrite the model's parameters with `cell_values`, and compute the loss."""
        required_activation = REQUIRED_OUTPUT_ACTIVATIONS.get(self.loss_name)
        if required_activation not in (None, self.output_activation):
            raise ValueError(f"this loss needs {required_activation} as the output's activation")
        for field, parameter in self.parameters.items():
            parameter.data = cell_values[field]
        prediction = self.model(self.get_inputs(cell_values))
        loss: Value = getattr(nn, self.loss_name)(prediction, self.get_targets(cell_values))
        return loss


class FormulaExercise(Exercise):
    """A formula of named variables."""

    ERROR_FIELD = "formula"

    def __init__(self, submitted_fields: Mapping[str, str]) -> None:
        super().__init__(submitted_fields)
        with attribute_errors_to("formula"):
            self.formula = Formula(self.read_text("formula", max_length=MAX_FORMULA_LENGTH))
        names = [name for name in self.formula.variables if name not in ("e", "pi", "π")]
        if len(names) > MAX_VARIABLES:
            raise FieldError(
                "formula", f"a formula may have {MAX_VARIABLES} variables, and this has {len(names)}"
            )
        self._variable_names = names
        title = "Variables"
        if match := next(filter(None, map(_IMPLICIT_PRODUCT.fullmatch, names)), None):
            title += f" ({match[0]} is one; to multiply, write {match[1]}*{match[2]})"
        self.add_table(title, [[Cell(f"v.{name}", name) for name in names]], lambda _: "1")
        names_to_train = re.findall(r"[^\s,;]+", self.read_text("train"))
        self.trainable_fields = {name: f"v.{name}" for name in names_to_train if name in names}
        # An undefined name makes training fail, but the graph can still be drawn.
        self.undefined_trainable_names = [name for name in names_to_train if name not in names]

    def _build_graph(self, cell_values: Mapping[str, float]) -> Value:
        output = self.formula.evaluate({name: cell_values[f"v.{name}"] for name in self._variable_names})
        if output.op is None:
            raise ValueError("the last step must be worked out from a variable")
        return output


def parse_exercise(fields: Mapping[str, str]) -> Exercise:
    return FormulaExercise(fields) if fields.get("kind") == "formula" else NetworkExercise(fields)
