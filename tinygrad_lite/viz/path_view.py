"""The "path" view: only the terms of one derivative, so its size does not depend on the graph's."""

from collections.abc import Sequence

from ..chain_rule.notation import format_count, format_number
from ..chain_rule.terms import Term
from ..core.value import Value
from . import style
from .figure import Figure
from .markup import build_table, build_term_badge, build_text_cell, stack_tables
from .scene import Scene

_BRANCH_LINE_STYLES = ("solid", "dashed", "dotted", "solid", "dashed")


def draw_path(scene: Scene, note: str = "") -> Figure:
    """Draw an edge per term of `scene.derivation`, with the first sum expanded into its branches."""
    assert scene.derivation is not None
    figure = Figure("path", rankdir="LR", nodesep="0.3", ranksep="0.1")
    terms = scene.derivation.terms
    expanded_term = next((term for term in terms if term.is_sum and term.branches), None)
    nodes_by_card_id: dict[str, Value] = {}

    def add_card(node: Value, id_suffix: str = "") -> str:
        card_id = scene.get_node_id(node) + id_suffix
        if card_id not in nodes_by_card_id:
            nodes_by_card_id[card_id] = node
            figure.add_node(card_id, scene.build_card(node))
        return card_id

    def add_edge(wrt_id: str, of_id: str, cells: Sequence[str], line_style: str = "solid") -> None:
        label = f"<{stack_tables(build_table(*cells))}>"
        figure.digraph.edge(
            wrt_id, of_id, label, dir="back", color=style.HIGHLIGHT_COLOR, penwidth="2", style=line_style
        )

    add_card(scene.graph.output)
    for term_number, term in enumerate(terms, 1):
        wrt_id = add_card(term.wrt_node)
        of_id = add_card(term.of_node)
        if term is not expanded_term:
            badges = [build_term_badge(term_number)] if len(terms) > 1 else []
            add_edge(wrt_id, of_id, badges + _build_term_cells(scene, term))
            continue
        branches, omitted_count, omitted_sum = term.select_largest_branches()
        for branch_index, branch in enumerate(branches):
            # Each branch has its own cards. Shared cards would suggest paths that are counted twice.
            inner_ids = [add_card(factor.wrt_node, f"_{branch_index}") for factor in branch.terms[:-1]]
            card_ids = [of_id, *inner_ids, wrt_id]
            for factor, head_id, tail_id in zip(branch.terms, card_ids, card_ids[1:]):
                add_edge(
                    tail_id, head_id, _build_term_cells(scene, factor), _BRANCH_LINE_STYLES[branch_index]
                )
        if omitted_count:
            text = f"{omitted_count:,} more\nbranches add\n{format_number(omitted_sum, scene.digits)}"
            add_edge(wrt_id, of_id, [build_text_cell(text, style.HIGHLIGHT_COLOR)], "dotted")
    if hidden_count := len(scene.graph.named_nodes) - len(set(nodes_by_card_id.values())):
        note = f"{note} It leaves out {format_count(hidden_count, 'value')}.".lstrip()
    figure.set_footer(scene.build_panels(), [scene.format_legend()], note)
    return figure


def _build_term_cells(scene: Scene, term: Term) -> list[str]:
    """Return the label cells for `term`: its value, and whether it is a sum or a product."""
    multiplier = scene.format_multiplier(term.value)
    cells = [build_text_cell(multiplier, style.HIGHLIGHT_COLOR, style.HIGHLIGHT_FILL, bold=True)]
    if not term.is_edge:
        description = "a sum" if term.is_sum else "a product"
        cells.append(build_text_cell(description, style.MUTED_COLOR, style.HIGHLIGHT_FILL))
    return cells
