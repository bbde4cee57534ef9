"""The derivation of one gradient, formatted as text, Markdown, LaTeX or HTML."""

from collections.abc import Iterator
from functools import cached_property

from ..core.value import Value
from .loss_patterns import match_cross_entropy
from .notation import (
    escape_markdown,
    format_fraction,
    format_latex_aligned,
    format_latex_fraction,
    format_latex_numbers,
    format_number,
    format_operand,
    join_numbers,
    validate_digits,
)
from .path_analysis import PathAnalysis
from .sections import Product, Section
from .terms import factorize_derivative
from .typesetting import format_html, format_latex_name, format_latex_text

MAX_SECTION_COUNT = 3
MAX_COLUMN_WIDTH = 44  # in characters, for padding the text table
_COLUMN_STYLE = "display:inline-block;vertical-align:bottom;text-align:center;margin:2px;padding:2px 8px"
_TERM_STYLE = "border:1px solid #a84300;border-radius:4px"
# Both are indexed by a line's indent level.
_TEXT_PREFIXES = ("\n", "  ", "      ")
_MARKDOWN_TEMPLATES = ("\n{}\n", "- {}", "  {}")


class Derivation:
    """∂output/∂wrt as a product of `.terms`, ordered from the output to `wrt`. They multiply to `.value`.

    There are at most three terms, unless `expand` is set. Numbers are shown to `digits` significant digits.
    """

    def __init__(self, paths: PathAnalysis, wrt: Value, expand: bool = False, digits: int = 4) -> None:
        graph = paths.graph
        self.of = graph.names[graph.output]
        self.wrt = graph.names[wrt]
        self.digits = validate_digits(digits)
        self.value = paths.compute_gradient(wrt)
        self.terms = factorize_derivative(
            paths, graph.output, wrt, digits, depth=0, max_term_count=None if expand else 3
        )
        self.note = ""
        if any(term.derivative is None for term in self.terms):
            self.note = (
                "A branch on the way was not taken. It counts as 0, and so does any inf or NaN behind it."
            )

    @cached_property
    def cross_entropy_remark(self) -> str:
        """A sentence saying that the first one or two terms reduce to p − y, or "" if they do not."""
        first_term_subject = "Term 1 reduces" if len(self.terms) > 1 else "It reduces"
        candidates = list(zip(self.terms, (first_term_subject, "Terms 1 and 2 reduce")))
        for term, subject in reversed(candidates):
            if pattern := match_cross_entropy(term.paths.graph, term.wrt_node):
                equation = pattern.format_equation(self.digits)
                return f"{subject} to {equation}, for the {pattern.activation_name} p and the target y."
        return ""

    @property
    def remarks(self) -> list[str]:
        return [remark for remark in (self.cross_entropy_remark, self.note) if remark]

    def build_sections(self) -> list[Section]:
        """Expand the terms that are sums or products, breadth first, up to MAX_SECTION_COUNT."""
        sections: list[Section] = []
        queue = list(self.terms)
        visited = set()
        for term in queue:
            if len(sections) == MAX_SECTION_COUNT:
                break
            if (term.of, term.wrt) in visited or not (term.branches or term.factors):
                continue
            visited.add((term.of, term.wrt))
            section = Section.from_term(term)
            sections.append(section)
            subterms = [subterm for subterm in section.displayed_terms if not subterm.is_edge]
            if len(subterms) < MAX_SECTION_COUNT:
                queue += subterms
        return sections

    def _format_number(self, x: float) -> str:
        return format_number(x, self.digits)

    def _format_latex_number(self, x: float) -> str:
        return format_latex_numbers(self._format_number(x))

    def _format_numeric_product(self) -> str:
        factors = join_numbers([term.value for term in self.terms], "×", self.digits)
        return f"{factors} = {self._format_number(self.value)}"

    def _format_chain_rule(self) -> str:
        return f"{format_fraction(self.of, self.wrt)} = {' × '.join(term.fraction for term in self.terms)}"

    def _format_result(self) -> str:
        """Return the equation that ends in the gradient's value."""
        fraction = format_fraction(self.of, self.wrt)
        result = self._format_number(self.value)
        if not self.terms:
            return f"{fraction} = {result}"
        if len(self.terms) > 1:
            return f"{fraction} = {self._format_numeric_product()}"
        formula = self.terms[0].formula
        if formula.partition(" (")[0] == result:  # the formula is the value, perhaps with a description
            return f"{fraction} = {formula}"
        return f"{fraction} = {formula} = {result}"

    def _build_term_rows(self) -> list[tuple[str, str, str, str]]:
        return [
            (f"term {term_number}", term.fraction, term.formula, self._format_number(term.value))
            for term_number, term in enumerate(self.terms, 1)
        ]

    def _iterate_section_lines(self) -> Iterator[tuple[int, str]]:
        """Yield the lines of all sections as (indent level, text)."""
        for section in self.build_sections():
            term = section.term
            yield 0, section.heading
            for product in section.products:
                if product.via == term.of:  # as a fraction, the direct edge would look like the whole sum
                    yield 1, f"directly: {product.format_formulas()} = {product.format_numbers()}"
                    continue
                prefix = f"via {product.via}: " if product.via else ""
                yield 1, prefix + product.format_fractions()
                yield 2, f"= {product.format_formulas()}"
                yield 2, f"= {product.format_numbers()}"
            if section.omitted_count:
                omitted_sum = self._format_number(section.omitted_sum)
                yield 1, f"the other {section.omitted_count:,} add up to {omitted_sum}"
            if term.branches:
                yield 1, f"sum: {term.formula} = {self._format_number(term.value)}"
            for line in section.build_intermediate_lines():
                yield 1, f"where {line.text}"

    def __str__(self) -> str:
        lines = []
        if len(self.terms) > 1:
            rows = self._build_term_rows()
            widths = [min(max(map(len, column)), MAX_COLUMN_WIDTH) for column in zip(*rows)]
            lines.append(self._format_chain_rule())
            lines += [
                f"  {label:{widths[0]}}  {fraction:{widths[1]}} = {formula:{widths[2]}} = {value}"
                for label, fraction, formula, value in rows
            ]
        lines += [self._format_result(), *self.remarks]
        lines += [_TEXT_PREFIXES[indent_level] + line for indent_level, line in self._iterate_section_lines()]
        return "\n".join(lines)

    __repr__ = __str__

    def markdown(self) -> str:
        """Return a table of the terms, and a list for each section. It needs no maths extension."""
        lines = []
        if len(self.terms) > 1:
            lines += [escape_markdown(self._format_chain_rule()), ""]
            lines += ["| | Derivative | Formula | Value |", "|---|---|---|---|"]
            lines += [f"| {' | '.join(map(escape_markdown, row))} |" for row in self._build_term_rows()]
            lines.append("")
        lines.append(f"**{escape_markdown(self._format_result())}**")
        lines += [f"\n{remark}" for remark in self.remarks]
        for indent_level, line in self._iterate_section_lines():
            if indent_level == 2:
                lines[-1] += "  "  # a line break inside the list item
            lines.append(_MARKDOWN_TEMPLATES[indent_level].format(escape_markdown(line)))
        return "\n".join(lines)

    def latex(self) -> str:
        """Return the derivation as LaTeX for maths mode. It needs amsmath."""
        blocks = [self._format_latex_product(), *map(self._format_latex_section, self.build_sections())]
        return "\\begin{array}{l}\n" + " \\\\ \\\\\n".join(blocks) + "\n\\end{array}"

    def _format_latex_product(self) -> str:
        fraction = format_latex_fraction(self.of, self.wrt)
        result = self._format_latex_number(self.value)
        if len(self.terms) > 1:
            product = Product(self.terms, self.value, self.digits)
            labelled_fractions = [
                rf"\underbrace{{{format_latex_fraction(term.of, term.wrt)}}}_{{\text{{term {term_number}}}}}"
                for term_number, term in enumerate(self.terms, 1)
            ]
            lines = [
                f"{fraction} &= " + r" \times ".join(labelled_fractions),
                "&= " + r" \times ".join(product.format_term(term, is_latex=True) for term in self.terms),
                f"&= {format_latex_numbers(self._format_numeric_product())}",
            ]
        elif self.terms:
            lines = [f"{fraction} &= {self.terms[0].display_formula.latex} = {result}"]
        else:
            lines = [f"{fraction} &= {result}"]
        if self.cross_entropy_remark:
            lines.append(rf"&\quad {format_latex_text(self.cross_entropy_remark)}")
        return format_latex_aligned(lines)

    def _format_latex_section(self, section: Section) -> str:
        term = section.term
        fraction = format_latex_fraction(term.of, term.wrt)
        lines = []
        for product in section.products:
            fractions, formulas, numbers = product.format_latex_lines()
            if product.via == term.of:
                lines.append(rf"\text{{directly}} &:\ {formulas} = {numbers}")
                continue
            prefix = f"{fraction} &= "
            if product.via:
                prefix = rf"\text{{via }} {format_latex_name(product.via)} &:\ "
            lines += [prefix + fractions, f"&= {formulas}", f"&= {numbers}"]
        if section.omitted_count:
            omitted_sum = self._format_latex_number(section.omitted_sum)
            lines.append(rf"\text{{the other {section.omitted_count:,}}} &:\ {omitted_sum}")
        if term.branches:
            result = self._format_latex_number(term.value)
            lines.append(f"{fraction} &= {term.display_formula.latex} = {result}")
        lines += [rf"\text{{where }} &{line.latex}" for line in section.build_intermediate_lines()]
        return format_latex_aligned(lines)

    def _repr_latex_(self) -> str:
        return f"$\\displaystyle {self.latex()}$"

    def _repr_html_(self) -> str:
        """Return a column per term. The columns wrap, whereas a notebook would clip one wide formula."""
        columns = [_format_html_column("", *_format_html_fraction(self.of, self.wrt), "", "")]
        for term_number, term in enumerate(self.terms, 1):
            operator_column = _format_html_column("=" if term_number == 1 else "×", "", "")
            term_column = _format_html_column(
                f"<b>term {term_number}</b>",
                *_format_html_fraction(term.of, term.wrt),
                format_html(term.formula),
                f"<b>{self._format_number(term.value)}</b>",
                style=_TERM_STYLE,
            )
            columns += [operator_column, term_column]
        lines = [(0, f"<b>{format_html(self._format_result())}</b>")]
        lines += [(0, format_html(remark)) for remark in self.remarks]
        lines += [(indent_level, format_html(line)) for indent_level, line in self._iterate_section_lines()]
        paragraphs = "".join(
            f'<div style="margin:0.3em 0 0.3em {1.5 * indent_level}em">{line}</div>'
            for indent_level, line in lines
        )
        return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(columns)}{paragraphs}</div>'


def _format_html_column(*rows: str, style: str = "") -> str:
    content = "".join(f"<div>{row or '&nbsp;'}</div>" for row in rows)
    return f'<div style="{_COLUMN_STYLE};{style}">{content}</div>'


def _format_html_fraction(of: str, wrt: str) -> tuple[str, str]:
    """Return the two rows of ∂of/∂wrt: the underlined numerator, and the denominator."""
    numerator = format_html(f"∂{format_operand(of)}")
    denominator = format_html(f"∂{format_operand(wrt)}")
    return f'<span style="display:inline-block;border-bottom:1px solid">{numerator}</span>', denominator
