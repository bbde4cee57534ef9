"""The "layers" view: a card per array, with its values and its gradient as grids."""

import textwrap
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..arrays.origin import origin_behind
from ..chain_rule.contraction import ContractedGraph
from ..chain_rule.explain import build_matrix_derivation
from ..chain_rule.matrices.blocks import Block, in_order
from ..chain_rule.matrices.derivation import MatrixDerivation
from ..chain_rule.matrices.finding import labelled_arrays
from ..chain_rule.matrices.form import Form, form_of
from ..chain_rule.matrices.writing import shape_text, write
from ..chain_rule.notation import format_fraction, format_number
from ..core import ops
from ..core.value import Value
from . import style
from .figure import Figure
from .grids import HEATMAP_LEGEND, SizedMarkup, build_grid, needs_heatmap
from .layers_layout import compute_card_positions
from .markup import build_cell, build_table, build_term_badge, build_text_cell

MAX_ARRAY_COUNT = 40
WIDE_PAGE_WIDTH = 1700  # points; used when this view is requested by name
_LINE_HEIGHT = 19  # points
_INPUT_NAME_PREFIXES = ("x", "l0", "a0", "in")
_LEGEND = "Each card: an array's formula, shape and values, and in blue its gradient. ⊙ is entry by entry."


class _CardSection(NamedTuple):
    """The half of a card that shows an array's values, or its gradient."""

    is_gradient: bool
    heading: str
    values: NDArray[np.float64]
    text_color: str
    fill_color: str


class LayersView:
    """Draws the named arrays of `matrix_form`.

    `derivation` highlights the terms of one array. `entry`, an element of that array, also highlights the
    row and column whose products add up to its gradient.
    """

    def __init__(
        self,
        matrix_form: Form,
        digits: int,
        derivation: MatrixDerivation | None = None,
        entry: Value | None = None,
        page_width: float = style.PAGE_WIDTH,
    ) -> None:
        self.matrix_form = matrix_form
        self.digits = digits
        self._derivation = derivation
        self._entry = entry
        self._page_width = page_width
        self.sources = {block: self._find_sources(block) for block in matrix_form.named}
        self.blocks = list(
            dict.fromkeys(block for user, sources in self.sources.items() for block in (*sources, user))
        )
        self.card_ids = {block: f"a{index}" for index, block in enumerate(self.blocks)}
        self._terms = [] if derivation is None else derivation.terms
        self._highlighted_blocks: set[Block] = set()
        if derivation is not None and derivation.block is not None:
            self._highlighted_blocks = {*matrix_form.on_the_way([derivation.block]), matrix_form.output}
        self._highlighted_entries = set[Value]() if entry is None else self._find_related_entries(entry)

    def is_drawable(self) -> bool:
        return 1 < len(self.blocks) <= MAX_ARRAY_COUNT

    def _find_sources(self, block: Block) -> list[Block]:
        """Return the named arrays that `block` is computed from: the constant ones, then those of Values."""
        names = self.matrix_form.name
        region = in_order(block, names.__contains__)
        constants = [
            operand
            for member in region
            if member.cells is not None and (member is block or member not in names)
            for operand in member.operands
            if operand.cells is None and operand.shape
        ]
        constant_names = {
            subexpression.detail
            for constant in constants
            for subexpression in self.matrix_form.formula(constant).inside()
            if subexpression.kind == "name"
        }
        constant_sources = [source for source, name in names.items() if name in constant_names]
        return constant_sources + [
            source for source in region[:-1] if source in names and source.cells is not None
        ]

    def _find_related_entries(self, entry: Value) -> set[Value]:
        """Return `entry`, the nodes that multiply it, and the entries of the next array that depend on it."""
        next_cells = self._terms[-1].upper.cells if self._terms else None
        next_entries = set() if next_cells is None else set(next_cells.flat)
        factors = {entry}
        dependents = {entry}
        for node in self.matrix_form.fold.forward_values:
            operands = node.operands
            if not any(
                isinstance(operand, Value) and operand in dependents and operand not in next_entries
                for operand in operands
            ):
                continue
            dependents.add(node)
            if node.op in (ops.dot, ops.mul):
                product_count = len(operands) // 2
                for left, right in zip(operands[:product_count], operands[product_count:]):
                    if left is entry or right is entry:
                        factors.update(factor for factor in (left, right) if isinstance(factor, Value))
        return factors | (dependents & next_entries)

    def has_gradient(self, block: Block) -> bool:
        """Whether the card of `block` shows a gradient. Constants, inputs and the output show none."""
        matrix_form = self.matrix_form
        is_network_input = matrix_form.is_a_network and block.label[0] == "X"
        return (
            block.cells is not None
            and block is not matrix_form.output
            and not is_network_input
            and block in matrix_form.users
        )

    def get_edge_id(self, source: Block, user: Block) -> str:
        return f"{self.card_ids[user]}_from_{self.card_ids[source]}"

    def format_definition(self, block: Block) -> str:
        """Return the name of `block`, and its formula if it is computed."""
        name = self.matrix_form.name[block].text
        formula = self.matrix_form.true_definition(block) if block.operands else None
        return f"{name} = {write(formula, 'text', self.digits)}" if formula else name

    def format_gradient_equation(self, block: Block) -> str:
        """Return the symbol for the gradient of `block`, and its formula if it has one."""
        formula = self.matrix_form.line(block).formula
        symbol = write(self.matrix_form.gradient_symbol(block), "text")
        return f"{symbol} = {write(formula, 'text', self.digits)}" if formula else symbol

    def _shows_highlights(self, block: Block, is_gradient: bool) -> bool:
        """Whether a section is a factor of the entry's gradient: next array's gradient × other values."""
        if not self._terms or block is self._terms[-1].lower:
            return True
        return is_gradient == (block is self._terms[-1].upper)

    def _build_highlight_mask(self, block: Block) -> NDArray[np.bool]:
        if block.cells is None:
            return np.zeros(block.shape, bool)
        flags = [
            isinstance(entry, Value) and entry in self._highlighted_entries for entry in block.cells.flat
        ]
        return np.array(flags).reshape(block.shape)

    def _build_card_sections(self, block: Block) -> list[_CardSection]:
        heading = self.format_definition(block)
        if block.shape:
            heading += f"   ({shape_text(block.shape)})"
        sections = [_CardSection(False, heading, block.numbers, style.TEXT_COLOR, style.WHITE)]
        if self.has_gradient(block):
            heading = self.format_gradient_equation(block)
            gradient = self.matrix_form.gradient(block)
            sections.append(_CardSection(True, heading, gradient, style.GRADIENT_COLOR, style.GRADIENT_FILL))
        return sections

    def _build_card(self, block: Block) -> SizedMarkup:
        highlight_mask = self._build_highlight_mask(block)
        cells = []
        width = 0.0
        height = 8.0
        for section in self._build_card_sections(block):
            section_mask = highlight_mask & self._shows_highlights(block, section.is_gradient)
            grid = build_grid(section.values, section_mask, self.digits, section.text_color)
            heading_lines = _wrap_heading(section.heading, grid.width)
            if section.is_gradient and len(self._terms) == 3 and self._terms[0].lower is block:
                cells.append(build_term_badge(1))
                height += _LINE_HEIGHT + 4
            grid_id = f"{self.card_ids[block]}_{'grad' if section.is_gradient else 'value'}"
            heading = "\n".join(heading_lines)
            cells += [
                build_text_cell(
                    heading, section.text_color, section.fill_color, bold=not section.is_gradient
                ),
                build_cell(grid.markup, bgcolor=section.fill_color, id=grid_id, tooltip=" "),
            ]
            width = max(width, grid.width + 8, style.estimate_cell_width(heading_lines) + 4)
            height += _LINE_HEIGHT * len(heading_lines) + grid.height + 8
        if block in self._highlighted_blocks:
            markup = build_table(*cells, border=2, color=style.HIGHLIGHT_COLOR, bgcolor=style.WHITE)
        else:
            border_color = style.MUTED_LINE_COLOR if self._highlighted_blocks else style.MUTED_COLOR
            markup = build_table(*cells, border=1, color=border_color, bgcolor=style.WHITE)
        return SizedMarkup(markup, width, height)

    def _select_input_block(self) -> Block:
        """Return the source of the first computed array that is most like an input, by type and by name."""

        def get_sort_key(source: Block) -> tuple[bool, bool]:
            has_input_name = self.matrix_form.name[source].text.lower().startswith(_INPUT_NAME_PREFIXES)
            return source.cells is not None, not has_input_name

        first_computed_block = next(block for block in self.blocks if self.sources.get(block))
        return min(self.sources[first_computed_block], key=get_sort_key)

    def draw(self) -> Figure:
        """Lay the cards out and return the figure."""
        figure = Figure("layers", layout="nop2", splines="true", esep="+3", outputorder="edgesfirst")
        cards = {block: self._build_card(block) for block in self.blocks}
        positions = compute_card_positions(cards, self.sources, self._select_input_block(), self._page_width)
        for block, (x, y) in positions.items():
            figure.add_node(self.card_ids[block], cards[block].markup, pos=f"{x:.0f},{y:.0f}")
        self._add_edges(figure)
        captions = [_LEGEND]
        if any(needs_heatmap(block.numbers) for block in self.blocks):
            captions.append(HEATMAP_LEGEND)
        panels = []
        if self._derivation is not None:
            panels.append(self._build_terms_panel(self._derivation))
            if self._entry is not None:
                panels.append(self._build_entry_panel(self._entry))
        figure.set_footer(panels, captions)
        return figure

    def _add_edges(self, figure: Figure) -> None:
        """Add all edges, with a badge on those that are a term after the first."""
        term_numbers = {
            (term.lower, term.upper): term_number for term_number, term in enumerate(self._terms[1:], 2)
        }
        for user, sources in self.sources.items():
            for source in sources:
                attributes = {"color": style.MUTED_COLOR}
                if {source, user} <= self._highlighted_blocks:
                    attributes |= style.HIGHLIGHTED_EDGE_ATTRIBUTES
                if (source, user) in term_numbers:
                    badge = build_term_badge(term_numbers[source, user])
                    attributes["xlabel"] = f"<{build_table(badge, cellpadding=1)}>"
                edge_id = self.get_edge_id(source, user)
                figure.digraph.edge(self.card_ids[source], self.card_ids[user], id=edge_id, **attributes)

    def _build_terms_panel(self, derivation: MatrixDerivation) -> str:
        """Return a table with the result of `derivation`, and a row per term if it has several."""
        headline = derivation.headline().text()
        rows = [
            [
                build_cell(),
                build_text_cell(headline, style.GRADIENT_COLOR, bold=True, font_size=18, align="left"),
                build_text_cell(shape_text(derivation.value.shape), style.MUTED_COLOR),
            ]
        ]
        terms = [*self._terms, *derivation.others] if len(self._terms) > 1 else []
        for term_number, term in enumerate(terms, 1):
            is_factor = term_number <= len(self._terms)
            rows.append(
                [
                    build_term_badge(term_number)
                    if is_factor
                    else build_text_cell("plus", style.HIGHLIGHT_COLOR),
                    build_text_cell(term.row.text(), fill_color=style.HIGHLIGHT_FILL, align="left"),
                    build_text_cell(shape_text(term.row.shape) if term.row.shape else "", style.MUTED_COLOR),
                ]
            )
        return build_table(*rows, cellspacing=2, cellpadding=3)

    def _build_entry_panel(self, entry: Value) -> str:
        matrix_form = self.matrix_form
        fraction = format_fraction(matrix_form.name[matrix_form.output].text, matrix_form.fold.names[entry])
        gradient = format_number(float(matrix_form.gradient_of(np.array(entry, dtype=object))), self.digits)
        text = f"{fraction} = {gradient}: the lit gradients times the lit values, added up"
        return build_table(build_text_cell(text, style.HIGHLIGHT_COLOR))


def _wrap_heading(heading: str, grid_width: float) -> list[str]:
    line_length = max(24, int(grid_width / 7))
    return textwrap.wrap(heading, line_length, break_on_hyphens=False, max_lines=4, placeholder=" …")


def create_layers_view(graph: ContractedGraph, wrt: object, view: str, digits: int) -> LayersView | None:
    """Return the layers view of `graph` if it applies and is drawable, otherwise None.

    It applies if `view` is "layers", if `wrt` is an array, or by default if `graph` has labelled arrays.
    """
    matrix_form = None
    if view == "layers" or (
        view == "auto" and any(map(origin_behind, graph.forward_values)) and labelled_arrays(graph)
    ):
        matrix_form = form_of(graph)
    derivation = None if wrt is None else build_matrix_derivation(graph, wrt, digits, matrix_form)
    entry = None
    if derivation is not None:
        if view not in ("auto", "layers") or derivation.form is None:
            raise ValueError(
                "only the layers view takes a whole array as wrt, and only if it has a matrix form; "
                f"pass one entry of {derivation.wrt}"
            )
        matrix_form = derivation.form
    elif wrt is not None and matrix_form is not None:
        node = graph.find_node(wrt)
        block = _find_containing_block(matrix_form, node)
        if block is None or block.cells is None:
            return None
        derivation = MatrixDerivation(graph, matrix_form, block, block.cells, block.label, digits)
        matrix_form = derivation.form
        entry = node if block.shape else None
    if matrix_form is None:
        return None
    page_width = WIDE_PAGE_WIDTH if view == "layers" else style.PAGE_WIDTH
    layers_view = LayersView(matrix_form, digits, derivation, entry, page_width)
    return layers_view if layers_view.is_drawable() else None


def _find_containing_block(matrix_form: Form, node: Value) -> Block | None:
    """Return the first named array of `matrix_form` that has `node` as an entry."""
    for block in matrix_form.named:
        if block.cells is not None and any(entry is node for entry in block.cells.flat):
            return block
    return None
