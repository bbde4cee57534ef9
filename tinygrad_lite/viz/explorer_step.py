"""One step of the explorer, in the JSON form that assets/explorer.js reads."""

from typing import NotRequired, TypedDict

from ..chain_rule.typesetting import TextSpan, split_scripts

START_MESSAGE = "The inputs and weights are known. Step forward to compute the rest."


class Step(TypedDict):
    """What the explorer shows at one step. All ids are those of SVG elements."""

    title: str
    text: list[TextSpan]
    lit: list[str]  # the ids to highlight
    texts: dict[str, str]  # the new text of each cell that changes, by id
    follow: list[str]  # the ids to keep in the viewport, highest priority first
    hidden: NotRequired[list[str]]  # in the layers view, the ids of the grids that are not yet computed
    tags: NotRequired[dict[str, str]]  # only in a path step: the term badge for each cell, by id


def create_step(
    title: str,
    text: str,
    highlighted_ids: list[str],
    cell_texts: dict[str, str] | None = None,
    visible_ids: list[str] | None = None,
) -> Step:
    """Return a step. The viewport follows `visible_ids`, which default to `highlighted_ids`."""
    return {
        "title": title,
        "text": split_scripts(text),
        "lit": highlighted_ids,
        "texts": cell_texts or {},
        "follow": visible_ids or highlighted_ids,
    }
