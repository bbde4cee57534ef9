"""The "summary" view, for a graph too large for the others: a table row per group of similar nodes."""

import numpy as np

from ..chain_rule.groups import NodeGroup, group_nodes
from ..chain_rule.notation import format_count
from . import style
from .figure import Figure
from .markup import build_table, build_text_cell
from .scene import Scene

MAX_ROW_COUNT = 22
_HEADINGS = "Inputs first", "How many", "Values", "Grads", "Typical size of grad"


def draw_summary(scene: Scene, note: str) -> Figure:
    """Draw the groups of `scene`. Past MAX_ROW_COUNT, one row counts the nodes of the middle groups."""
    groups = group_nodes(scene.paths)
    rows = [[build_text_cell(heading, bold=True, border=1, sides="b", align="left") for heading in _HEADINGS]]
    if len(groups) <= MAX_ROW_COUNT:
        rows += [_build_group_row(scene, group) for group in groups]
    else:
        end_count = MAX_ROW_COUNT // 2
        omitted_count = sum(len(group.nodes) for group in groups[end_count:-end_count])
        notice = f"… {format_count(omitted_count, 'more value')} …"
        rows += [_build_group_row(scene, group) for group in groups[:end_count]]
        rows.append([build_text_cell(notice, style.MUTED_COLOR, style.MUTED_FILL, colspan=len(_HEADINGS))])
        rows += [_build_group_row(scene, group) for group in groups[-end_count:]]
    figure = Figure("summary")
    figure.add_node("summary", build_table(*rows, cellpadding=5))
    captions = [
        f"grad = ∂{scene.output_name}/∂(value), and its typical size is the root mean square.",
        f"{scene.output_name} = {scene.format_value(scene.graph.output)}. Give wrt to see one value's terms.",
    ]
    figure.set_footer([], captions, note)
    return figure


def _format_range(scene: Scene, numbers: list[float]) -> str:
    """Return "minimum to maximum", or one number if the two look the same."""
    return " to ".join(dict.fromkeys(map(scene.format_number, (np.min(numbers), np.max(numbers)))))


def _build_group_row(scene: Scene, group: NodeGroup) -> list[str]:
    names = dict.fromkeys(map(scene.format_name, (group.nodes[0], group.nodes[-1])))
    values = [scene.graph.forward_values[node] for node in group.nodes]
    gradients = [scene.paths.compute_gradient(node) for node in group.nodes]
    gradient_colors = style.GRADIENT_COLOR, style.GRADIENT_FILL
    return [
        build_text_cell(" … ".join(names), align="left"),
        build_text_cell(f"{len(values):,}", align="left"),
        build_text_cell(_format_range(scene, values), align="left"),
        build_text_cell(_format_range(scene, gradients), *gradient_colors, align="left"),
        build_text_cell(scene.format_number(group.gradient_rms), *gradient_colors, align="left"),
    ]
