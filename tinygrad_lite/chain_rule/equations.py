"""Equations for single steps of the forward pass, backward pass and update: in symbols, then in numbers."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from ..core.value import Value
from .contraction import ContractedGraph
from .network import Network
from .notation import (
    format_count,
    format_factor,
    format_fraction,
    format_latex_fraction,
    format_latex_numbers,
    format_number,
)
from .path_analysis import PathAnalysis
from .terms import Term
from .typesetting import format_latex_name, format_latex_text
lazy from .formulas import Formula, build_definition_formula

MAX_INTERMEDIATE_LINES = 12
FULL_PRECISION_DIGITS = 15  # enough for any literal, and too few to show a float's rounding error


class Line(NamedTuple):
    """An equation, or part of one, as text and as LaTeX."""

    text: str
    latex: str

    def append_line(self, other: Line | Formula, operator: str = "=") -> Line:
        """Return a new line: this one, `operator`, then `other`."""
        latex_operator = r"\times" if operator == "×" else operator
        return Line(f"{self.text} {operator} {other.text}", f"{self.latex} {latex_operator} {other.latex}")


def build_numbers_line(text: str) -> Line:
    return Line(text, format_latex_numbers(text))


def build_text_line(text: str) -> Line:
    return Line(text, format_latex_text(text))


def build_name_line(name: str, is_updated: bool = False) -> Line:
    """Return `name`, preceded by "new" if `is_updated`."""
    if is_updated:
        return Line(f"new {name}", rf"\text{{new }}{format_latex_name(name)}")
    return Line(name, format_latex_name(name))


def build_gradient_line(of: str, wrt: str) -> Line:
    return Line(format_fraction(of, wrt), format_latex_fraction(of, wrt))


def _join_lines(lines: Sequence[Line], text_separator: str, latex_separator: str) -> Line:
    return Line(
        text_separator.join(line.text for line in lines), latex_separator.join(line.latex for line in lines)
    )


def _append_result(line: Line, value: float, digits: int) -> Line:
    """Append "= value" to `line`, unless it already ends with that."""
    result = format_number(value, digits)
    return line if line.text.endswith(f" = {result}") else line.append_line(build_numbers_line(result))


def _expand_definition(graph: ContractedGraph, node: Value) -> tuple[ContractedGraph, list[Value]]:
    """Return the expanded region of `node`, and the nodes to define in it: its intermediates, then `node`."""
    subgraph = graph.expand_region(node)
    return subgraph, [step for step in subgraph.named_nodes if step is node or step not in graph.names]


def build_value_line(graph: ContractedGraph, node: Value, digits: int, substitute: bool = True) -> Line:
    """Return the forward equation of `node`: net = w·x + b = 0.5 × 2 + 0.1 = 1.1.

    Without `substitute`, the part with the sources' values is omitted.
    """
    line = build_name_line(graph.names[node])
    if node.op is not None:
        if (formula := build_definition_formula(graph, node, digits)) is None:
            line = _build_stepwise_line(graph, node, digits)
        else:
            line = line.append_line(formula)
            if substitute and (numeric_formula := build_definition_formula(graph, node, digits, digits)):
                line = line.append_line(numeric_formula)
    return _append_result(line, graph.forward_values[node], digits)


def _build_stepwise_line(graph: ContractedGraph, node: Value, digits: int) -> Line:
    """Define `node` through intermediates. Past MAX_INTERMEDIATE_LINES, only two at each end are shown."""
    subgraph, steps = _expand_definition(graph, node)

    def build_step_line(step: Value) -> Line:
        line = build_name_line(subgraph.names[step])
        if formula := build_definition_formula(subgraph, step, digits):
            return line.append_line(formula)
        # One op with too many operands to list.
        description = f"{step.op and step.op.symbol} of {format_count(len(step.operands), 'number')}"
        return line.append_line(build_text_line(description))

    if len(steps) <= MAX_INTERMEDIATE_LINES:
        lines = [build_step_line(step) for step in steps]
    else:
        lines = [build_step_line(step) for step in (*steps[:2], *steps[-2:])]
        lines.insert(2, build_text_line(f"{len(steps) - 4:,} more steps"))
    return _join_lines(lines, "; ", r";\quad ")


def build_unabridged_lines(graph: ContractedGraph, node: Value, digits: int | None = None) -> list[Line]:
    """Return the complete definition of `node`, after those of its intermediates if it needs any.

    With `digits`, each line also substitutes the sources' values and gives the result.
    """
    steps = [node]
    if build_definition_formula(graph, node, FULL_PRECISION_DIGITS, unabridged=True) is None:
        graph, steps = _expand_definition(graph, node)
    lines = []
    for step in steps:
        formula = build_definition_formula(graph, step, FULL_PRECISION_DIGITS, unabridged=True)
        if formula is None:
            raise ValueError(
                f"the formula for {graph.names[node]} cannot be written out; "
                "label some of its intermediate values"
            )
        line = build_name_line(graph.names[step]).append_line(formula)
        if digits:
            numeric_formula = build_definition_formula(
                graph, step, FULL_PRECISION_DIGITS, digits, unabridged=True
            )
            if numeric_formula and graph.get_local_derivatives(step):
                line = line.append_line(numeric_formula)
            line = _append_result(line, graph.forward_values[step], digits)
        lines.append(line)
    return lines


def build_backward_lines(graph: ContractedGraph, weights: Iterable[Value], digits: int) -> list[Line]:
    """Return an equation for each gradient between the output and `weights`, in terms of earlier ones.

    The gradient of a neuron's `net` is named δ.
    """
    paths = PathAnalysis(graph)
    nodes = {node for weight in weights for node in paths.find_nodes_between(graph.output, weight)}
    nodes.discard(graph.output)
    delta_names = {
        neuron.net: build_name_line("δ_" + graph.names[neuron.net].removeprefix("net_").removeprefix("out_"))
        for neuron in Network(graph).neurons
        if neuron.net in nodes
    }

    def get_sort_key(node: Value) -> tuple[int, bool, int]:
        return graph.depths[node], node.op is not None, graph.topological_indices[node]

    return [
        _build_backward_line(paths, node, delta_names, digits) for node in sorted(nodes, key=get_sort_key)
    ]


def _build_backward_line(
    paths: PathAnalysis, node: Value, delta_names: dict[Value, Line], digits: int
) -> Line:
    """Return the gradient of `node` as a sum, over its users, of their gradient × the local derivative."""
    graph = paths.graph
    output_name = graph.names[graph.output]
    users = graph.users[node]
    symbolic_addends = []
    numeric_addends = []
    for user in users:
        term = Term(paths, user, node, digits, edge_only=True)
        formula = term.display_formula
        partial = Line(formula.text, formula.latex)
        if formula.needs_parentheses and (user is not graph.output or len(users) > 1):
            partial = Line(f"({formula.text})", rf"\left({formula.latex}\right)")
        partial_value = format_factor(term.value, digits)
        if user is graph.output:
            symbolic_addends.append(partial)
            if len(users) > 1:  # otherwise the number would repeat the result
                numeric_addends.append(partial_value)
        else:
            adjoint = delta_names.get(user, build_gradient_line(output_name, graph.names[user]))
            symbolic_addends.append(adjoint.append_line(partial, "×"))
            numeric_addends.append(f"{format_factor(paths.compute_gradient(user), digits)} × {partial_value}")
    line = build_gradient_line(output_name, graph.names[node])
    if node in delta_names:
        line = delta_names[node].append_line(line)
    line = line.append_line(_join_lines(symbolic_addends, " + ", " + "))
    if numeric_addends:
        line = line.append_line(build_numbers_line(" + ".join(numeric_addends)))
    return _append_result(line, paths.compute_gradient(node), digits)


def build_update_line(
    graph: ContractedGraph, weight: Value, gradient: float, learning_rate: float, digits: int
) -> Line:
    """Return the equation of one step of gradient descent on `weight`."""
    name = build_name_line(graph.names[weight])
    fraction = build_gradient_line(graph.names[graph.output], graph.names[weight])
    rule = Line(
        f"{name.text} − rate × {fraction.text}", rf"{name.latex} - \text{{rate}} \times {fraction.latex}"
    )
    old_value = graph.forward_values[weight]
    new_value = old_value - learning_rate * gradient
    numbers = (
        f"{format_number(old_value, digits)} − {format_number(learning_rate, digits)} × "
        f"{format_factor(gradient, digits)} = {format_number(new_value, digits)}"
    )
    new_name = build_name_line(graph.names[weight], is_updated=True)
    return new_name.append_line(rule).append_line(build_numbers_line(numbers))
