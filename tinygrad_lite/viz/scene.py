"""The content that the scalar views share: each named node's card, and the paths to highlight."""

import re
from collections.abc import Iterable, Sequence
from functools import cached_property

from ..chain_rule import notation
from ..chain_rule.contraction import ContractedGraph
from ..chain_rule.derivation import Derivation
from ..chain_rule.loss_patterns import compute_fused_softmax_probability
from ..chain_rule.network import Network
from ..chain_rule.path_analysis import PathAnalysis
from ..chain_rule.terms import Term
from ..core import ops
from ..core.op import Op
from ..core.value import Value
from . import style
from .equation_panels import build_equation_panels
from .markup import build_table, build_text_cell
lazy from ..chain_rule.formulas import build_definition_formula

ANSWER_PLACEHOLDER = "…………"
MAX_CAPTION_TARGETS = 12


def get_natural_sort_key(name: str) -> list[tuple[int, str]]:
    """Return a sort key for `name` that puts w2 before w10."""
    return [(int(digits[:9] or 0), text) for digits, text in re.findall(r"([0-9]*)([^0-9]*)", name)]


def is_weighted_sum(region: Iterable[Value]) -> bool:
    """Whether the nodes of `region` only add, multiply and copy."""
    return all(node.op in (ops.add, ops.mul, ops.dot, ops.total, ops.identity) for node in region)


class Scene:
    """Formats the named nodes of `graph` to `digits` digits, and highlights the paths from `wrt`.

    With `hide_answers`, every number that a student has to compute is shown as ANSWER_PLACEHOLDER.
    """

    def __init__(
        self, graph: ContractedGraph, wrt: Value | None = None, digits: int = 4, hide_answers: bool = False
    ) -> None:
        self.graph = graph
        self.wrt = wrt
        self.digits = digits
        self.hide_answers = hide_answers
        self.paths = PathAnalysis(graph)
        self.network = Network(graph)
        self.derivation: Derivation | None = None
        self.highlighted_nodes: set[Value] = set()
        if wrt is not None:
            self.derivation = Derivation(self.paths, wrt, digits=digits)
            self.highlighted_nodes = {graph.output, *self.paths.find_nodes_between(graph.output, wrt)}
        self.output_name = self.format_name(graph.output)
        self._softmax_lines: dict[Value, str] = {}

    @cached_property
    def caption_targets(self) -> list[Value]:
        """The targets that only the loss uses. They are listed in its caption, and get no cards."""
        graph = self.graph
        targets = [
            node
            for node in graph.named_nodes
            if self.network.is_unambiguous_target(node)
            and node is not self.wrt
            and all(graph.depths[user] <= 1 for user in graph.users[node])
            and node is not graph.output
        ]
        return targets if len(targets) <= MAX_CAPTION_TARGETS else []

    @property
    def numbered_terms(self) -> list[tuple[int, Term]]:
        """The terms that get a badge, with their numbers. A derivation of one term gets none."""
        terms = self.derivation.terms if self.derivation else []
        return list(enumerate(terms, 1)) if len(terms) > 1 else []

    def get_node_id(self, node: Value) -> str:
        """Return the id of the card of `node` in DOT and SVG."""
        return f"n{self.graph.topological_indices[node]}"

    def is_muted(self, node: Value) -> bool:
        return self.wrt is not None and node not in self.highlighted_nodes

    def format_name(self, node: Value) -> str:
        return style.truncate_name(self.graph.names[node])

    def format_title(self, node: Value) -> str:
        """Return the name of `node`, followed by its op if one symbol describes its region."""
        name = self.format_name(node)
        if self.network.find_softmax_inputs(node):
            return f"{name} (softmax)"
        op = self._find_representative_op(node)
        return f"{name} ({style.truncate_name(notation.escape_unprintable(op.symbol))})" if op else name

    def _find_representative_op(self, node: Value) -> Op | None:
        """Return the only op in the region of `node`, Σ for a weighted sum, or a neuron's activation."""
        region = [member for member in self.graph.find_region(node) if member.op is not ops.identity]
        last_op = region[-1].op if region else node.op
        if len(region) <= 1 or last_op is None:
            return last_op
        if last_op in (ops.add, ops.total):
            return ops.total if is_weighted_sum(region) else None
        has_net_input = is_weighted_sum(region[:-1]) and len(self.graph.get_local_derivatives(node)) > 1
        return last_op if has_net_input and last_op.arity == 1 and last_op is not ops.neg else None

    def format_number(self, x: float) -> str:
        return ANSWER_PLACEHOLDER if self.hide_answers else notation.format_number(x, self.digits)

    def format_multiplier(self, x: float) -> str:
        """Return "× x", as a local derivative is shown."""
        return f"× {ANSWER_PLACEHOLDER if self.hide_answers else notation.format_factor(x, self.digits)}"

    def format_value(self, node: Value) -> str:
        value = self.graph.forward_values[node]
        if node.op is None and self.hide_answers:  # the student computes from a leaf's exact value
            return notation.format_constant(value, self.digits)
        return self.format_number(value)

    def format_gradient(self, node: Value) -> str:
        return self.format_number(self.paths.compute_gradient(node))

    def format_softmax_line(self, node: Value) -> str:
        """Return the probability of a logit whose softmax is fused into the loss, otherwise ""."""
        if node not in self._softmax_lines:
            p = compute_fused_softmax_probability(self.graph, node)
            self._softmax_lines[node] = "" if p is None else f"softmax {self.format_number(p)}"
        return self._softmax_lines[node]

    def format_card_body(self, node: Value) -> list[str]:
        """Return the lines under a card's title: the value, the softmax line if any, and the gradient."""
        lines = self.format_value(node), self.format_softmax_line(node), f"grad {self.format_gradient(node)}"
        return [line for line in lines if line]

    def estimate_card_width(self, node: Value) -> int:
        return style.estimate_cell_width([self.format_title(node), *self.format_card_body(node)])

    def build_card(
        self, node: Value, title: str = "", width: int = 0, footer_cells: Sequence[str] = ()
    ) -> str:
        """Return the table for `node`. `title` and `width` override the defaults."""
        node_id = self.get_node_id(node)
        is_highlighted = node in self.highlighted_nodes
        if self.is_muted(node):
            text_color = style.MUTED_COLOR
            gradient_colors = style.MUTED_COLOR, style.MUTED_FILL
            border_color = style.MUTED_LINE_COLOR
        else:
            text_color = style.TEXT_COLOR
            gradient_colors = style.GRADIENT_COLOR, style.GRADIENT_FILL
            border_color = style.HIGHLIGHT_COLOR if is_highlighted else style.MUTED_COLOR
        value_line, *softmax_lines, gradient_line = self.format_card_body(node)
        width = width or self.estimate_card_width(node)
        height = style.ROW_HEIGHT
        return build_table(
            build_text_cell(title or self.format_title(node), text_color, bold=True, height=height),
            build_text_cell(value_line, text_color, id=f"{node_id}_value", width=width, height=height),
            *[
                build_text_cell(line, text_color, id=f"{node_id}_softmax", height=height)
                for line in softmax_lines
            ],
            build_text_cell(gradient_line, *gradient_colors, id=f"{node_id}_grad", height=height),
            *footer_cells,
            border=2 if is_highlighted else 1,
            color=border_color,
            bgcolor=style.WHITE,
            cellpadding=1,
        )

    def merge_identity_nodes(self) -> Scene:
        """Return a scene in which a node that is only copied, like a linear neuron's net, joins its copy.

        `wrt` and the endpoints of the terms keep their cards.
        """
        graph = self.graph
        endpoints = {node for _, term in self.numbered_terms for node in (term.of_node, term.wrt_node)}
        merged_nodes = {
            node
            for node in graph.named_nodes
            if node.op is not None
            and node not in endpoints
            and node is not self.wrt
            and self._is_only_copied(node)
        }
        if not merged_nodes:
            return self
        names = {node: name for node, name in graph.names.items() if node not in merged_nodes}
        return Scene(graph.contract_to_names(graph.output, names), self.wrt, self.digits, self.hide_answers)

    def _is_only_copied(self, node: Value) -> bool:
        users = self.graph.users[node]
        return len(users) == 1 and all(
            member.op is ops.identity for member in self.graph.find_region(users[0])
        )

    def build_panels(self) -> list[str]:
        return [] if self.derivation is None else build_equation_panels(self.derivation)

    def format_output_caption(self) -> str:
        """Return the output's formula if it has several ops, and the values of `caption_targets`."""
        graph = self.graph
        formula = None
        # An exercise states the formula in its questions.
        if len(graph.find_region(graph.output)) > 1 and not self.hide_answers:
            formula = build_definition_formula(graph, graph.output, self.digits)
        equation = f"{self.output_name} = {formula.text}" if formula else ""
        targets = ", ".join(
            f"{self.format_name(target)} = {self.format_value(target)}" for target in self.caption_targets
        )
        return ", with ".join(filter(None, [equation, targets]))

    def format_legend(self) -> str:
        return (
            f"Each card: name, value, grad = ∂{self.output_name}/∂(name). "
            "Arrows carry the gradient back, × the local derivative."
        )
