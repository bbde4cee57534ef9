"""Export an exercise as a Python program. A user's label appears only as an identifier or a quoted string."""

from collections.abc import Mapping

from tinygrad_lite import Value
from tinygrad_lite.chain_rule.matrices.writing import identifier

from .exercise import BIAS_ARGUMENTS, Exercise, NetworkExercise

_BINARY_OPERATORS = {"add": "+", "sub": "-", "mul": "*", "div": "/", "power": "**"}
_UNARY_PREFIXES = {"neg": "(-", "identity": "(+", "abs": "abs("}
_RESERVED_NAMES = {"tg", "output", "print", "abs"}


def generate_program(exercise: Exercise, cell_values: Mapping[str, float], wrt: str) -> str:
    """Return a program that builds `exercise`, then explains and draws its derivative by the label `wrt`."""
    if isinstance(exercise, NetworkExercise):
        lines = _generate_network_lines(exercise, cell_values)
    else:
        lines = _generate_formula_lines(exercise.compute_output(cell_values))
    lines += ["", f"print(tg.explain(output, {wrt!r}))", f"tg.draw(output, {wrt!r}).save('picture.svg')"]
    return "\n".join(["import tinygrad_lite as tg", "", *lines, ""])


def _generate_network_lines(network: NetworkExercise, cell_values: Mapping[str, float]) -> list[str]:
    def get_matrices(field_prefix: str) -> list[list[list[float]]]:
        tables = [table for table in network.tables if table.rows[0][0].field.startswith(field_prefix)]
        return [[[cell_values[cell.field] for cell in row] for row in table.rows] for table in tables]

    input_count, *layer_sizes = network.sizes
    biases = [matrix[0] for matrix in get_matrices("b")] or None
    activations = f"{network.hidden_activation!r}, {network.output_activation!r}"
    arguments = f"{input_count}, {layer_sizes}, {activations}, bias={BIAS_ARGUMENTS[network.bias_mode]!r}"
    prediction = f"model({network.get_inputs(cell_values)})"
    return [
        f"weights = {get_matrices('W')}  # by layer, then by neuron",
        f"biases = {biases}",
        f"model = tg.nn.MLP({arguments}, weights=weights, biases=biases)",
        f"output = tg.nn.{network.loss_name}({prediction}, {network.get_targets(cell_values)})",
    ]


def _generate_formula_lines(output: Value) -> list[str]:
    """Return one assignment for each labelled Value under `output`. Unlabelled Values are inlined."""
    lines: list[str] = []
    identifiers: dict[Value, str] = {}

    def emit_expression(node: Value | float) -> str:
        if not isinstance(node, Value):
            return _format_constant(node)
        if node not in identifiers:
            if node.op is None:
                expression = f"tg.Value({node.data!r})"
            else:
                expression = _format_op(node.op.name, list(map(emit_expression, node.operands)))
            if not node.label:
                return expression
            identifiers[node] = identifier(node.label, {*_RESERVED_NAMES, *identifiers.values()})
            lines.append(f"{identifiers[node]} = {expression}.named({node.label!r})")
        return identifiers[node]

    output_expression = emit_expression(output)
    return [*lines, f"output = {output_expression}"]


def _format_constant(number: float) -> str:
    if number < 0:
        return f"({number!r})"
    return repr(number).replace("inf", "1e999").replace("nan", "(0 * 1e999)")


def _format_op(op_name: str, operands: list[str]) -> str:
    if op_name in _BINARY_OPERATORS:
        return f"({f' {_BINARY_OPERATORS[op_name]} '.join(operands)})"
    prefix = _UNARY_PREFIXES.get(op_name, f"tg.{op_name}(")
    return f"{prefix}{', '.join(operands)})"
