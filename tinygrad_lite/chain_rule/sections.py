"""The sections under a derivation's main product, each of which expands one term that is a sum or product."""

from collections.abc import Sequence
from dataclasses import dataclass

from .equations import MAX_INTERMEDIATE_LINES, Line, build_text_line, build_value_line
from .notation import format_factor, format_latex_fraction, format_latex_numbers, format_number
from .terms import MAX_DISPLAYED_FACTORS, Term


@dataclass
class Product:
    """`terms` that multiply to `value`: a whole derivative, a merged term, or the branch through `via`.

    Past MAX_DISPLAYED_FACTORS, the middle terms are shown as an ellipsis.
    """

    terms: Sequence[Term]
    value: float
    digits: int
    via: str = ""

    @property
    def displayed_terms(self) -> Sequence[Term]:
        if len(self.terms) <= MAX_DISPLAYED_FACTORS:
            return self.terms
        end_count = MAX_DISPLAYED_FACTORS // 2
        return [*self.terms[:end_count], *self.terms[-end_count:]]

    def _join_factors(self, factors: list[str], operator: str = "×", ellipsis: str = "…") -> str:
        """Join `factors`, one per displayed term, with `ellipsis` in place of the omitted terms."""
        if len(self.terms) > MAX_DISPLAYED_FACTORS:
            end_count = MAX_DISPLAYED_FACTORS // 2
            factors = [*factors[:end_count], ellipsis, *factors[end_count:]]
        return f" {operator} ".join(factors)

    def format_term(self, term: Term, is_latex: bool) -> str:
        """Return `term` as a factor of this product: its formula if it is an edge, otherwise its fraction."""
        if not term.is_edge:
            return format_latex_fraction(term.of, term.wrt) if is_latex else term.fraction
        formula = term.display_formula
        if not formula.needs_parentheses or len(self.terms) == 1:
            return formula.latex if is_latex else formula.text
        return rf"\left({formula.latex}\right)" if is_latex else f"({formula.text})"

    def format_fractions(self) -> str:
        return self._join_factors([term.fraction for term in self.displayed_terms])

    def format_formulas(self) -> str:
        return self._join_factors([self.format_term(term, is_latex=False) for term in self.displayed_terms])

    def format_numeric_factors(self) -> str:
        """Return the terms' values as "a × b", or "" if there are fewer than two terms."""
        if len(self.terms) < 2:
            return ""
        first_term, *other_terms = self.displayed_terms
        other_factors = [format_factor(term.value, self.digits) for term in other_terms]
        return self._join_factors([format_number(first_term.value, self.digits), *other_factors])

    def format_numbers(self) -> str:
        """Return "a × b = value", or the value alone if there are fewer than two terms."""
        result = format_number(self.value, self.digits)
        factors = self.format_numeric_factors()
        return f"{factors} = {result}" if factors else result

    def format_latex_lines(self) -> tuple[str, str, str]:
        """Return the product in LaTeX as fractions, as formulas and as numbers."""
        fractions = [format_latex_fraction(term.of, term.wrt) for term in self.displayed_terms]
        formulas = [self.format_term(term, is_latex=True) for term in self.displayed_terms]
        return (
            self._join_factors(fractions, r"\times", r"\cdots"),
            self._join_factors(formulas, r"\times", r"\cdots"),
            format_latex_numbers(self.format_numbers()).replace("…", r"\cdots"),
        )


@dataclass
class Section:
    """`term` expanded into `products`: one per displayed branch of a sum, or one of its factors."""

    term: Term
    products: list[Product]
    omitted_count: int = 0  # of branches
    omitted_sum: float = 0.0

    @classmethod
    def from_term(cls, term: Term) -> Section:
        if not term.branches:
            return cls(term, [Product(term.factors, term.value, term.digits)])
        branches, omitted_count, omitted_sum = term.select_largest_branches()
        products = [Product(branch.terms, branch.value, term.digits, branch.via) for branch in branches]
        return cls(term, products, omitted_count, omitted_sum)

    @property
    def displayed_terms(self) -> list[Term]:
        return [term for product in self.products for term in product.displayed_terms]

    @property
    def heading(self) -> str:
        term = self.term
        if term.branches:
            return (
                f"{term.fraction} is a sum of {len(term.branches):,} branches, "
                f"one for each value that uses {term.wrt}:"
            )
        return f"{term.fraction} is a product of {len(term.factors):,} factors:"

    def build_intermediate_lines(self) -> list[Line]:
        """Define the intermediates that the displayed terms mention, if `term` needed an expansion."""
        if self.term.expansion is None:
            return []
        subgraph = self.term.expansion.paths.graph
        outer_names = self.term.paths.graph.names
        mentioned_nodes = {
            node
            for term in self.displayed_terms
            for endpoint in (term.of_node, term.wrt_node)
            for node in (endpoint, *subgraph.get_local_derivatives(endpoint))
        }
        lines = [
            build_value_line(subgraph, node, self.term.digits, substitute=False)
            for node in subgraph.named_nodes
            if node in mentioned_nodes and (node is subgraph.output or node not in outer_names)
        ]
        if (omitted_count := len(lines) - MAX_INTERMEDIATE_LINES) > 1:
            notice = build_text_line(f"{omitted_count:,} more steps are left out")
            lines[MAX_INTERMEDIATE_LINES - 2 : -2] = [notice]
        return lines
