"""Factorise a derivative as term 1 × term 2 × term 3.

The post-dominators of `wrt`, the named nodes that all paths from it pass through, split a derivative into
factors. The two factors nearest `wrt` stay separate, and the rest merge into term 1. A factor with several
paths is a sum of branches, each a product of terms again. Everything is computed lazily.
"""

import math
from functools import cached_property
from itertools import islice, pairwise
from typing import NamedTuple

from ..core.autodiff import compute_contribution
from ..core.value import Value
from .contraction import OptionalDerivative
from .notation import format_fraction, format_latex_numbers, format_number, join_numbers
from .path_analysis import PathAnalysis
lazy from .formulas import Formula, build_derivative_formula

MAX_DISPLAYED_BRANCHES = 4
MAX_DISPLAYED_FACTORS = 6
MAX_NESTING_DEPTH = 3  # of sums within sums: a traversal of `.branches` must end, even with 2⁶⁰ paths


class BranchSelection(NamedTuple):
    """The branches of a sum that are displayed, and the count and sum of those that are omitted."""

    displayed: list[Branch]
    omitted_count: int
    omitted_sum: float


class Term:
    """∂of/∂wrt: one edge with a formula, a sum of `.branches`, or a product of `.factors`.

    `of_node` must post-dominate `wrt_node`, unless `edge_only` restricts the term to the direct edge
    between them. `depth` is the term's nesting depth inside sums and products.
    """

    def __init__(
        self,
        paths: PathAnalysis,
        of_node: Value,
        wrt_node: Value,
        digits: int,
        depth: int = 0,
        edge_only: bool = False,
    ) -> None:
        graph = paths.graph
        users = graph.users[wrt_node]
        self.paths = paths
        self.of_node = of_node
        self.wrt_node = wrt_node
        self.digits = digits
        self._depth = depth
        self.of = graph.names[of_node]
        self.wrt = graph.names[wrt_node]
        self.is_edge = edge_only or (len(users) == 1 and users[0] is of_node)
        self.is_sum = not edge_only and len(users) > 1
        self.derivative: OptionalDerivative
        if self.is_edge:
            self.derivative = graph.get_local_derivatives(of_node)[wrt_node]
        else:
            self.derivative = paths.compute_derivative(of_node, wrt_node)
        self.value = self.derivative or 0.0

    @cached_property
    def _edge_formula(self) -> Formula | None:
        """The symbolic local derivative, or None if the term is not an edge or the formula is too long."""
        if not self.is_edge:
            return None
        return build_derivative_formula(self.paths.graph, self.of_node, self.wrt_node, self.digits)

    @cached_property
    def expansion(self) -> Term | None:
        """For an edge whose formula is too long, the same derivative with named intermediates."""
        if not self.is_edge or self._edge_formula is not None or self._depth >= MAX_NESTING_DEPTH:
            return None
        graph = self.paths.graph
        subgraph = graph.expand_region(self.of_node)
        if all(node in graph.names for node in subgraph.named_nodes):
            return None
        return Term(PathAnalysis(subgraph), self.of_node, self.wrt_node, self.digits, self._depth)

    @cached_property
    def branches(self) -> list[Branch]:
        """One branch per user of `wrt`, if it has several. Their values add up to `value`."""
        if self.expansion is not None:
            return self.expansion.branches
        if not self.is_sum or self._depth >= MAX_NESTING_DEPTH:
            return []
        return [Branch(self, user) for user in self.paths.graph.users[self.wrt_node]]

    @cached_property
    def factors(self) -> list[Term]:
        """The terms that were merged into this one, if it is a product."""
        if self.expansion is not None:
            return self.expansion.factors
        if self.is_edge or self.is_sum or self._depth >= MAX_NESTING_DEPTH:
            return []
        return factorize_derivative(
            self.paths, self.of_node, self.wrt_node, self.digits, self._depth + 1, max_term_count=None
        )

    def select_largest_branches(self) -> BranchSelection:
        """Select the branches of largest magnitude, NaN first, and keep them in graph order."""
        if len(self.branches) <= MAX_DISPLAYED_BRANCHES + 1:
            return BranchSelection(self.branches, 0, 0.0)
        ranking = sorted(
            self.branches, key=lambda branch: -math.inf if math.isnan(branch.value) else -abs(branch.value)
        )
        largest_branches = set(ranking[:MAX_DISPLAYED_BRANCHES])
        displayed = [branch for branch in self.branches if branch in largest_branches]
        omitted_values = [branch.value for branch in self.branches if branch not in largest_branches]
        return BranchSelection(displayed, len(omitted_values), sum(omitted_values))

    @cached_property
    def display_formula(self) -> Formula:
        """The symbolic formula if there is one, else a sum or product of numbers, else a description."""
        if self._edge_formula is not None:
            return self._edge_formula
        if self.expansion is not None:
            return self.expansion.display_formula
        if self.is_edge:
            description = "from the forward pass's numbers"
        elif self.branches:
            selection = self.select_largest_branches()
            addends = [branch.value for branch in selection.displayed]
            if selection.omitted_count:
                addends.append(selection.omitted_sum)
            return self._build_numeric_formula(addends, "+")
        elif self.is_sum:
            description = f"a sum of {len(self.paths.graph.users[self.wrt_node]):,} branches"
        elif 0 < len(self.factors) <= MAX_DISPLAYED_FACTORS:
            return self._build_numeric_formula([factor.value for factor in self.factors], "×")
        else:
            description = f"a product of {len(self.factors):,} factors" if self.factors else "a product"
        value_text = format_number(self.value, self.digits)
        latex = rf"{format_latex_numbers(value_text)}\ \text{{({description})}}"
        return Formula(f"{value_text} ({description})", latex, needs_parentheses=False)

    def _build_numeric_formula(self, numbers: list[float], operator: str) -> Formula:
        text = join_numbers(numbers, operator, self.digits)
        return Formula(text, format_latex_numbers(text), needs_parentheses=True)

    @property
    def formula(self) -> str:
        return self.display_formula.text

    @property
    def fraction(self) -> str:
        return format_fraction(self.of, self.wrt)

    def __repr__(self) -> str:
        return f"Term({self.fraction} = {self.formula}, value={self.value})"


class Branch:
    """The paths of the sum `parent` whose first edge goes to `via_node`, as a product of `.terms`."""

    def __init__(self, parent: Term, via_node: Value) -> None:
        graph = parent.paths.graph
        self._parent = parent
        self._via_node = via_node
        self.of = parent.of
        self.wrt = parent.wrt
        self.via = graph.names[via_node]
        partial = graph.get_local_derivatives(via_node)[parent.wrt_node]
        adjoint = parent.paths.compute_derivative(parent.of_node, via_node)
        self.value = compute_contribution(adjoint, partial) or 0.0

    @cached_property
    def terms(self) -> list[Term]:
        parent = self._parent
        depth = parent._depth + 1
        edge_term = Term(parent.paths, self._via_node, parent.wrt_node, parent.digits, depth, edge_only=True)
        outer_terms = factorize_derivative(
            parent.paths, parent.of_node, self._via_node, parent.digits, depth, max_term_count=2
        )
        return _mask_nonfinite_terms([*outer_terms, edge_term])

    def __repr__(self) -> str:
        return f"Branch(via {self.via}, value={self.value})"


def factorize_derivative(
    paths: PathAnalysis, of: Value, wrt: Value, digits: int, depth: int, max_term_count: int | None
) -> list[Term]:
    """Return the factors of ∂of/∂wrt from `of` to `wrt`. Past `max_term_count`, they merge into the first."""
    split_nodes = list(islice(paths.iterate_post_dominators(of, wrt), max_term_count))
    if split_nodes[-1] is not of:
        split_nodes.append(of)
    terms = [Term(paths, of_node, wrt_node, digits, depth) for wrt_node, of_node in pairwise(split_nodes)]
    return _mask_nonfinite_terms(terms[::-1])


def _mask_nonfinite_terms(terms: list[Term]) -> list[Term]:
    """If one of `terms` is on a branch that was not taken, zero the infs and NaNs, so the product is 0."""
    if any(term.derivative is None for term in terms):
        for term in terms:
            if not math.isfinite(term.value):
                term.value = 0.0
                term._depth = MAX_NESTING_DEPTH  # its branches or factors would contradict that value
    return terms
