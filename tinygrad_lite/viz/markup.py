"""Build Graphviz's HTML-like labels: tables and their cells."""

import html
import re
from collections.abc import Mapping
from typing import TypedDict, Unpack

from ..chain_rule.typesetting import format_script_tags
from . import style


class Attributes(TypedDict, total=False):
    """The Graphviz attributes of a <table> or a <td> that the views use."""

    align: str
    bgcolor: str
    border: int
    cellborder: int
    cellpadding: int
    cellspacing: int
    color: str  # of the border
    colspan: int
    fixedsize: str
    height: int
    id: str
    sides: str
    tooltip: str
    width: int


def build_text_cell(
    text: str,
    text_color: str = style.TEXT_COLOR,
    fill_color: str = "",
    *,
    bold: bool = False,
    font_size: int = style.FONT_SIZE,
    **attributes: Unpack[Attributes],
) -> str:
    """Return a cell with `text`, which is escaped and typeset and keeps its line breaks."""
    if "id" in attributes:
        attributes["tooltip"] = " "  # Graphviz writes a cell's id to the SVG only if it has a tooltip
    if fill_color:
        attributes["bgcolor"] = fill_color
    content = "<br/>".join(format_script_tags(line, _escape_text) or " " for line in text.split("\n"))
    if bold:
        content = f"<b>{content}</b>"
    return build_cell(f'<font color="{text_color}" point-size="{font_size}">{content}</font>', **attributes)


def build_term_badge(term_number: int, prefix: str = "", **attributes: Unpack[Attributes]) -> str:
    """Return the cell that marks a number in a picture as "term 1", "term 2" and so on."""
    text = f"{prefix}term {term_number}"
    return build_text_cell(text, style.WHITE, style.HIGHLIGHT_COLOR, bold=True, **attributes)


def build_cell(content: str = "", **attributes: Unpack[Attributes]) -> str:
    """Return a cell with `content`, which is markup such as a nested table."""
    return f"<td{_format_attributes(attributes)}>{content}</td>"


def build_table(*rows: str | list[str], **attributes: Unpack[Attributes]) -> str:
    """Return a table, borderless by default. Each of `rows` is one cell or a list of cells."""
    defaults = {"border": 0, "cellborder": 0, "cellspacing": 0, "cellpadding": 2}
    body = "".join(f"<tr>{''.join(row)}</tr>" for row in rows)
    return f"<table{_format_attributes({**defaults, **attributes})}>{body}</table>"


def stack_tables(*tables: str) -> str:
    """Return one table that holds `tables` vertically, with padding."""
    return build_table(*map(build_cell, tables), cellpadding=5)


def _escape_text(text: str) -> str:
    """Escape `text`. Graphviz expands \\N to the node's name, and passes entity-like text on unescaped."""
    text = re.sub(r"&(?=#?\w*;)", "&\N{ZERO WIDTH SPACE}", text.replace("\\", "\\\\"))
    return html.escape(text).replace("]", "&#93;")


def _format_attributes(attributes: Mapping[str, object]) -> str:
    return "".join(f' {name}="{value}"' for name, value in attributes.items())
