"""The "graph" and "full" views: a card per named node, with each local derivative on an input pin."""

from functools import cached_property
from typing import NamedTuple

from ..chain_rule.notation import format_factor, format_operand
from ..core.value import Value
from . import style
from .figure import Figure
from .layout import Box, Layout
from .markup import Attributes, build_cell, build_table, build_term_badge, build_text_cell
from .scene import Scene

MAX_AUTO_CARDS = 60  # past this, view="auto" selects another view
# The limits when this view is requested by name.
MAX_CARDS = 150
MAX_PINS = 400
_ARROWHEAD_LENGTH = 7  # points
_CARD_PADDING = 4  # points


class Pin(NamedTuple):
    """An input of a card: the `source` node, and the card's local derivative with respect to it."""

    source: Value
    partial: float


class GraphView:
    """Draws `scene` as cards. If `is_full`, there is a pin per operand, and targets get cards too."""

    def __init__(self, scene: Scene, is_full: bool = False) -> None:
        self.scene = scene
        self.graph = scene.graph
        self._is_full = is_full
        self._hidden_nodes = set() if is_full else set(scene.caption_targets)
        self.nodes = [node for node in self.graph.named_nodes if node not in self._hidden_nodes]

    @cached_property
    def pins(self) -> dict[Value, list[Pin]]:
        """The pins of each card. `draw` sorts them from top to bottom."""
        return {
            node: [pin for pin in self._build_pins(node) if pin.source not in self._hidden_nodes]
            for node in self.nodes
        }

    def _build_pins(self, node: Value) -> list[Pin]:
        if self._is_full and node.op is not None:  # here x * x has two pins
            return [
                Pin(operand, partial or 0.0)
                for operand, partial in zip(node.operands, node.partials())
                if isinstance(operand, Value)
            ]
        partials = self.graph.get_local_derivatives(node)
        return [Pin(source, partial or 0.0) for source, partial in partials.items()]

    def is_small(self) -> bool:
        return len(self.nodes) <= MAX_AUTO_CARDS

    def is_drawable(self) -> bool:
        return self.is_small() or (
            len(self.nodes) <= MAX_CARDS and sum(map(len, self.pins.values())) <= MAX_PINS
        )

    def get_pin_id(self, node: Value, pin_index: int) -> str:
        return f"{self.scene.get_node_id(node)}_pin{pin_index}"

    def get_edge_id(self, node: Value, pin_index: int) -> str:
        return f"{self.scene.get_node_id(node)}_edge{pin_index}"

    def draw(self, note: str = "") -> Figure:
        """Lay the cards out and return the figure, with `note` as its first caption."""
        scene = self.scene
        figure = Figure("full" if self._is_full else "graph", layout="nop2", outputorder="edgesfirst")
        boxes = {node: self._create_box(node) for node in self.nodes}
        for node, box in boxes.items():
            box.sources = [boxes[pin.source] for pin in self.pins[node]]
        layout = Layout(list(boxes.values()), style.PAGE_WIDTH)
        for node, box in boxes.items():
            self.pins[node].sort(key=lambda pin: box.sources.index(boxes[pin.source]))
            pin_cells, box.pin_offsets = self._build_pin_cells(node)
            columns = [build_cell(build_table(*pin_cells, cellpadding=0))] if pin_cells else []
            columns.append(build_cell(self._build_card(node)))
            label = build_table(columns, cellpadding=0)
            figure.add_node(scene.get_node_id(node), label, pos=_format_position(box.x, box.y))
        for node, box in boxes.items():
            self._add_edges(figure, layout, node, box)
        names = {box: scene.format_name(node) for node, box in boxes.items()}
        for index, (source_box, position) in enumerate(layout.continuation_labels):
            label = build_table(build_text_cell(names[source_box], style.MUTED_COLOR), cellpadding=0)
            figure.add_node(f"sign{index}", label, pos=_format_position(*position))
        captions = [] if self._is_full else [scene.format_output_caption()]
        figure.set_footer(scene.build_panels(), [*captions, scene.format_legend()], note)
        return figure

    def _create_box(self, node: Value) -> Box:
        return Box(
            self.graph.depths[node],
            width=self._estimate_pin_width(node) + self._estimate_text_width(node) + _CARD_PADDING,
            height=style.ROW_HEIGHT * self._count_rows(node) + _CARD_PADDING,
            is_bias=self.scene.network.classify_leaf(node) == "bias",
            label_width=style.estimate_cell_width([self.scene.format_name(node)]),
        )

    def _add_edges(self, figure: Figure, layout: Layout, node: Value, box: Box) -> None:
        """Add an edge for each pin of `node`, with its arrowhead at the source."""
        scene = self.scene
        for pin_index, pin in enumerate(self.pins[node]):
            points = layout.build_edge_spline(box, pin_index, _ARROWHEAD_LENGTH)
            arrow_tip = points[0][0] - _ARROWHEAD_LENGTH, points[0][1]
            figure.digraph.edge(
                scene.get_node_id(pin.source),
                scene.get_node_id(node),
                dir="back",
                pos="s," + " ".join(_format_position(x, y) for x, y in [arrow_tip, *points]),
                id=self.get_edge_id(node, pin_index),
                **(style.HIGHLIGHTED_EDGE_ATTRIBUTES if pin.source in scene.highlighted_nodes else {}),
            )

    def _format_title(self, node: Value) -> str:
        """Return the title of `node`, as an equation for a binary op with a constant, which has no card."""
        scene = self.scene
        op = node.op
        if op is None or op.arity != 2 or len(self.graph.find_region(node)) > 1:
            return scene.format_title(node)
        if all(isinstance(operand, Value) and operand in self.graph.names for operand in node.operands):
            return scene.format_title(node)
        operands = [
            format_operand(scene.format_name(operand))
            if isinstance(operand, Value) and operand in self.graph.names
            else format_factor(value, scene.digits)
            for operand, value in zip(node.operands, node.inputs)
        ]
        if len(op.symbol) == 1:
            formula = f" {op.symbol} ".join(operands)
        else:
            formula = f"{style.truncate_name(op.symbol)}({', '.join(operands)})"
        return f"{scene.format_name(node)} = {formula}"

    def _format_card_lines(self, node: Value) -> list[str]:
        return [self._format_title(node), *self.scene.format_card_body(node)]

    def _count_rows(self, node: Value) -> int:
        pin_row_count = len(self.pins[node]) + len(self._find_pin_terms(node))
        has_badge = self._find_gradient_term(node) is not None
        return max(pin_row_count, len(self._format_card_lines(node)) + has_badge)

    def _estimate_text_width(self, node: Value) -> int:
        return style.estimate_cell_width(self._format_card_lines(node))

    def _estimate_pin_width(self, node: Value) -> int:
        lines = [self.scene.format_multiplier(pin.partial) for pin in self.pins[node]]
        if self._find_pin_terms(node):
            lines.append("term 1")
        return style.estimate_cell_width(lines) if lines else 0

    def _find_pin_terms(self, node: Value) -> dict[Value, int]:
        """Return the number of each term that is a pin of `node`, keyed by the pin's source."""
        return {
            term.wrt_node: term_number
            for term_number, term in self.scene.numbered_terms
            if term.of_node is node and term.is_edge
        }

    def _find_gradient_term(self, node: Value) -> int | None:
        """Return the number of the term that is the gradient of `node` and spans several edges, if any."""
        for term_number, term in self.scene.numbered_terms:
            if term.wrt_node is node and term.of_node is self.graph.output and not term.is_edge:
                return term_number
        return None

    def _build_pin_cells(self, node: Value) -> tuple[list[str], list[float]]:
        """Return the pin and badge cells of `node`, and each pin's y offset from the card's centre."""
        scene = self.scene
        term_numbers = self._find_pin_terms(node)
        attributes: Attributes = {
            "width": self._estimate_pin_width(node),
            "height": style.ROW_HEIGHT,
            "border": 1,
            "color": style.WHITE,
        }
        cells = []
        pin_rows = []
        for pin_index, (source, partial) in enumerate(self.pins[node]):
            if source in term_numbers:
                cells.append(build_term_badge(term_numbers.pop(source), **attributes))
            pin_rows.append(len(cells))
            colors = style.HIGHLIGHT_COLOR, style.HIGHLIGHT_FILL
            if scene.is_muted(source):
                colors = style.MUTED_COLOR, style.MUTED_FILL
            pin_attributes: Attributes = {"id": self.get_pin_id(node, pin_index), **attributes}
            is_highlighted = source in scene.highlighted_nodes
            cells.append(
                build_text_cell(
                    scene.format_multiplier(partial), *colors, bold=is_highlighted, **pin_attributes
                )
            )
        height = style.ROW_HEIGHT * self._count_rows(node)
        return cells, [height * ((row + 0.5) / len(cells) - 0.5) for row in pin_rows]

    def _build_card(self, node: Value) -> str:
        footer_cells = []
        if (term_number := self._find_gradient_term(node)) is not None:
            footer_cells.append(build_term_badge(term_number, "↑ ", height=style.ROW_HEIGHT))
        return self.scene.build_card(
            node, self._format_title(node), self._estimate_text_width(node), footer_cells
        )


def create_compact_view(scene: Scene) -> GraphView:
    """Return the graph view of `scene` with identity nodes merged, unless it is far too large to draw."""
    may_be_drawable = len(scene.graph.named_nodes) <= 2 * MAX_CARDS
    return GraphView(scene.merge_identity_nodes() if may_be_drawable else scene)


def _format_position(x: float, y: float) -> str:
    """Convert a layout position to Graphviz's, where y increases upwards."""
    return f"{x:.1f},{-y:.1f}"
