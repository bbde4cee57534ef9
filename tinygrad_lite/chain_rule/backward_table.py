"""The whole backward pass as a table: a row per named node, computed from the rows above it."""

import math
from collections.abc import Iterable

from ..core.autodiff import compute_contribution
from ..core.value import Value
from .notation import (
    escape_markdown,
    format_factor,
    format_fraction,
    format_latex_aligned,
    format_latex_fraction,
    format_latex_numbers,
    format_number,
    validate_digits,
)
from .path_analysis import PathAnalysis
from .terms import Term
from .typesetting import format_html

MAX_ROW_COUNT = 500
MAX_DISPLAYED_USERS = 3
_HEADINGS = "Gradient", "From the lines above", "In numbers", "Value"
type _Row = tuple[str, str, str, str]  # one cell per heading


class BackwardPass:
    """The result of `tg.explain(output)`. `.gradients` maps each name to its gradient, the output's first."""

    def __init__(self, paths: PathAnalysis, digits: int) -> None:
        self._paths = paths
        self._graph = graph = paths.graph
        self._digits = validate_digits(digits)
        if len(graph.named_nodes) > MAX_ROW_COUNT:
            raise ValueError(
                f"the table is limited to {MAX_ROW_COUNT} rows, and the graph has "
                f"{len(graph.named_nodes):,} named values; pass wrt to explain one of them"
            )
        self._nodes = sorted(graph.named_nodes, key=graph.depths.__getitem__)
        self.gradients = {graph.names[node]: paths.compute_gradient(node) for node in self._nodes}

    def _build_rows(self, is_latex: bool = False) -> list[_Row]:
        return [self._build_row(node, is_latex) for node in self._nodes]

    def _build_row(self, node: Value, is_latex: bool) -> _Row:
        """Write the gradient of `node` as a sum over its users, with the later ones merged if it has many."""
        users = self._graph.users[node]
        displayed_users = users if len(users) <= MAX_DISPLAYED_USERS + 1 else users[:MAX_DISPLAYED_USERS]
        symbolic_addends = [self._format_symbolic_addend(user, node, is_latex) for user in displayed_users]
        numeric_addends = [self._format_numeric_addend(user, node) for user in displayed_users]
        if omitted_users := users[len(displayed_users) :]:
            omitted_sum = sum(
                compute_contribution(*self._get_edge_factors(user, node)) or 0.0 for user in omitted_users
            )
            description = f"{len(omitted_users):,} more"
            symbolic_addends.append(rf"\text{{{description}}}" if is_latex else description)
            numeric_addends.append(format_factor(omitted_sum, self._digits))
        is_local_derivative = len(users) == 1 and users[0] is self._graph.output
        numeric_sum = "" if is_local_derivative else " + ".join(numeric_addends)
        value = format_number(self._paths.compute_gradient(node), self._digits)
        if is_latex:
            numeric_sum = format_latex_numbers(numeric_sum)
            value = format_latex_numbers(value)
        fraction = self._format_fraction(self._graph.output, node, is_latex)
        return fraction, " + ".join(symbolic_addends), numeric_sum, value

    def _get_edge_factors(self, user: Value, node: Value) -> tuple[float | None, float | None]:
        """Return the adjoint of `user` and the local derivative ∂user/∂node."""
        adjoint = self._paths.compute_derivative(self._graph.output, user)
        return adjoint, self._graph.get_local_derivatives(user)[node]

    def _format_fraction(self, of: Value, wrt: Value, is_latex: bool) -> str:
        names = self._graph.names[of], self._graph.names[wrt]
        return format_latex_fraction(*names) if is_latex else format_fraction(*names)

    def _format_symbolic_addend(self, user: Value, node: Value, is_latex: bool) -> str:
        output = self._graph.output
        if user is not output:
            factors = (
                self._format_fraction(output, user, is_latex),
                self._format_fraction(user, node, is_latex),
            )
            return (r" \times " if is_latex else " × ").join(factors)
        # As a fraction, the output's local derivative would look the same as the row's total derivative.
        formula = Term(self._paths, output, node, self._digits, edge_only=True).display_formula
        text = formula.latex if is_latex else formula.text
        return f"({text})" if formula.needs_parentheses and len(self._graph.users[node]) > 1 else text

    def _format_numeric_addend(self, user: Value, node: Value) -> str:
        adjoint, partial = self._get_edge_factors(user, node)
        is_untaken = compute_contribution(adjoint, partial) is None
        if is_untaken and not math.isfinite((adjoint or 0) * (partial or 0)):
            return "0"  # not 0 × ∞
        partial_text = format_factor(partial or 0.0, self._digits)
        if user is self._graph.output:
            return partial_text
        return f"{format_factor(adjoint or 0.0, self._digits)} × {partial_text}"

    def __repr__(self) -> str:
        rows = self._build_rows()
        width = max(len(row[0]) for row in rows)
        return "\n".join(
            " = ".join([fraction.ljust(width), *_deduplicate_cells(cells)]) for fraction, *cells in rows
        )

    def markdown(self) -> str:
        """Return the table in Markdown."""
        rows = [_HEADINGS, ["---"] * 4, *[list(map(escape_markdown, row)) for row in self._build_rows()]]
        return "\n".join(f"| {' | '.join(row)} |" for row in rows)

    def latex(self) -> str:
        """Return the table as LaTeX for maths mode. It needs amsmath."""
        return format_latex_aligned(
            f"{fraction} &= {' = '.join(_deduplicate_cells(cells))}"
            for fraction, *cells in self._build_rows(is_latex=True)
        )

    def _repr_html_(self) -> str:
        rows = _format_html_row("th", _HEADINGS)
        rows += "".join(_format_html_row("td", row) for row in self._build_rows())
        return f'<div class="tex2jax_ignore mathjax_ignore"><table>{rows}</table></div>'


def _deduplicate_cells(cells: Iterable[str]) -> list[str]:
    """Return `cells` without the empty and the repeated ones."""
    return list(dict.fromkeys(filter(None, cells)))


def _format_html_row(tag: str, cells: _Row) -> str:
    content = "".join(f'<{tag} style="text-align:left">{format_html(cell)}</{tag}>' for cell in cells)
    return f"<tr>{content}</tr>"
