"""The colours, font and sizes of all pictures, and estimates of text width.

Each colour has one meaning and is never the only cue, so pictures work in greyscale and for colour-blind
readers. Lengths are in points.
"""

import unicodedata
from collections.abc import Iterable

from ..chain_rule.typesetting import split_scripts

GRADIENT_COLOR = "#005a9c"
GRADIENT_FILL = "#e3f0fa"
HIGHLIGHT_COLOR = "#a84300"  # for local derivatives, and the paths of the selected gradient
HIGHLIGHT_FILL = "#fff0dc"
MUTED_COLOR = "#5b6472"
MUTED_FILL = "#f3f4f6"
MUTED_LINE_COLOR = "#a3abb8"
TEXT_COLOR = "#1b1f27"
WHITE = "#ffffff"
HIGHLIGHTED_EDGE_ATTRIBUTES = {"color": HIGHLIGHT_COLOR, "penwidth": "2.2"}

FONT_FAMILY = "Helvetica,Arial,sans-serif"
FONT_SIZE = 14
PAGE_WIDTH = 900 * FONT_SIZE // 11 - 30  # so that text is 11 px when the page, with margins, is 900 px wide
ROW_HEIGHT = 22  # of one line in a card
MAX_NAME_LENGTH = 30  # characters
MAX_CAPTION_LINE_LENGTH = 125  # characters


def truncate_name(name: str) -> str:
    """Replace the middle of `name` by an ellipsis if it is longer than MAX_NAME_LENGTH."""
    return name if len(name) <= MAX_NAME_LENGTH else f"{name[: MAX_NAME_LENGTH - 9]}…{name[-8:]}"


def estimate_cell_width(lines: Iterable[str]) -> int:
    """Return a cell width that fits all `lines`, with a margin for bold type and for a browser's font."""
    return round(1.04 * max(map(_estimate_text_width, lines))) + 6


def _estimate_text_width(text: str) -> float:
    return FONT_SIZE * sum(sum(map(_estimate_glyph_width, content)) for _, content in split_scripts(text))


def _estimate_glyph_width(character: str) -> float:
    """Return the approximate width of `character` in Helvetica, in ems."""
    if character in " .,:;!|'ijlftrI()[]/-":
        return 0.31
    if character in "mwMW…%@" or unicodedata.east_asian_width(character) in "WF":
        return 1
    if unicodedata.combining(character):
        return 0
    return 0.72 if character.isupper() else 0.58
