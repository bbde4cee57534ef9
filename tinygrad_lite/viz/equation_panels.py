"""The panels under a picture: a derivation as aligned fractions, formulas and numbers, and its sections."""

import textwrap
from typing import Unpack

from ..chain_rule.derivation import Derivation
from ..chain_rule.notation import format_factor, format_fraction, format_number, format_operand
from ..chain_rule.sections import Section
from ..chain_rule.terms import Term
from .markup import Attributes, build_cell, build_table, build_term_badge, build_text_cell
from .style import (
    GRADIENT_COLOR,
    GRADIENT_FILL,
    HIGHLIGHT_COLOR,
    HIGHLIGHT_FILL,
    MAX_CAPTION_LINE_LENGTH,
    MUTED_COLOR,
    TEXT_COLOR,
    truncate_name,
)

MAX_SECTION_PANELS = 2
FORMULA_ROW_LENGTH = 96  # characters, divided among the terms


def build_equation_panels(derivation: Derivation) -> list[str]:
    """Return tables for the product of `derivation`, its remark on p − y, and its first sections."""
    terms = derivation.terms
    if not terms:
        return []
    panels = [_build_product_panel(derivation)] if len(terms) > 1 or terms[0].is_edge else []
    if derivation.cross_entropy_remark:
        panels.append(build_table(build_text_cell(derivation.cross_entropy_remark, HIGHLIGHT_COLOR)))
    compound_terms = [term for term in terms if term.branches or term.factors]
    for section in map(Section.from_term, compound_terms[:MAX_SECTION_PANELS]):
        panels.append(_build_section_panel(section))
        definition_cells = [
            build_text_cell(line, MUTED_COLOR)
            for definition in section.build_intermediate_lines()
            for line in textwrap.wrap(f"where {definition.text}", MAX_CAPTION_LINE_LENGTH)
        ]
        if definition_cells:
            panels.append(build_table(*definition_cells, cellpadding=1))
    return panels


def _build_product_panel(derivation: Derivation) -> str:
    """Return a table with a column per term, and rows for its badge, fraction, formula and value."""
    empty_cell = build_cell()
    equals_cell = build_text_cell("=")
    badge_row = [empty_cell, empty_cell]
    fraction_row = [_build_fraction_cell(derivation.of, derivation.wrt, GRADIENT_COLOR), equals_cell]
    formula_row = [empty_cell, equals_cell]
    value_row = [empty_cell, equals_cell]
    formula_width = FORMULA_ROW_LENGTH // len(derivation.terms)
    for term_number, term in enumerate(derivation.terms, 1):
        if term_number > 1:
            badge_row.append(empty_cell)
            for row in (fraction_row, formula_row, value_row):
                row.append(build_text_cell("×"))
        format_value = format_factor if term_number > 1 else format_number
        value = format_value(term.value, derivation.digits)
        badge_row.append(build_term_badge(term_number))
        fraction_row.append(_build_fraction_cell(term.of, term.wrt, bgcolor=HIGHLIGHT_FILL))
        formula_row.append(build_text_cell(_describe_term(term, formula_width), fill_color=HIGHLIGHT_FILL))
        value_row.append(build_text_cell(value, HIGHLIGHT_COLOR, HIGHLIGHT_FILL, bold=True, font_size=18))
    result = format_number(derivation.value, derivation.digits)
    value_row += [
        equals_cell,
        build_text_cell(result, GRADIENT_COLOR, GRADIENT_FILL, bold=True, font_size=18),
    ]
    return build_table(badge_row, fraction_row, formula_row, value_row, cellpadding=4)


def _build_fraction_cell(
    of: str, wrt: str, text_color: str = TEXT_COLOR, **attributes: Unpack[Attributes]
) -> str:
    def format_differential(name: str) -> str:
        return "\n".join(textwrap.wrap(f"∂{format_operand(truncate_name(name))}", 24))

    numerator = build_text_cell(format_differential(of), text_color, border=1, sides="b", color=text_color)
    denominator = build_text_cell(format_differential(wrt), text_color)
    return build_cell(build_table(numerator, denominator, cellpadding=3), **attributes)


def _describe_term(term: Term, line_length: int) -> str:
    """Return the size of `term` if it is a sum or product, otherwise its formula wrapped to `line_length`."""
    if term.branches:
        return f"sum of {len(term.branches):,} branches"
    if term.factors:
        return f"product of {len(term.factors):,} factors"
    return "\n".join(textwrap.wrap(term.formula, line_length, break_on_hyphens=False))


def _build_section_panel(section: Section) -> str:
    """Return a table with a row per branch and one for their sum, or with one row for a product."""
    term = section.term

    def build_row(
        label: str, expression: str, value: float, is_result: bool = False, **attributes: Unpack[Attributes]
    ) -> list[str]:
        label_attributes: Attributes = {"align": "right", **attributes}
        value_attributes: Attributes = {"align": "left", **attributes}
        value_color = GRADIENT_COLOR if is_result else TEXT_COLOR
        return [
            build_text_cell(label, GRADIENT_COLOR if is_result else MUTED_COLOR, **label_attributes),
            build_text_cell(expression, HIGHLIGHT_COLOR, **label_attributes),
            build_text_cell("=", **attributes),
            build_text_cell(
                format_number(value, term.digits), value_color, bold=is_result, **value_attributes
            ),
        ]

    fraction = format_fraction(truncate_name(term.of), truncate_name(term.wrt))
    if not term.branches:
        factors = section.products[0].format_numeric_factors()
        return build_table(build_row(f"{fraction} =", factors, term.value, is_result=True))
    rows = []
    for product in section.products:
        label = "directly" if product.via == term.of else f"via {truncate_name(product.via)}"
        rows.append(build_row(label, product.format_numeric_factors(), product.value))
    if section.omitted_count:
        rows.append(build_row(f"{section.omitted_count:,} more branches", "", section.omitted_sum))
    rows.append(build_row(fraction, "their sum", term.value, is_result=True, border=1, sides="t"))
    return build_table(*rows, cellpadding=3)
