"""A picture: its DOT source, its export to files, and its display in a notebook."""

import base64
import re
import textwrap
from collections.abc import Sequence
from pathlib import Path

import graphviz

from ..files import PathLike, get_file_format, write_atomically
from . import render, style
from .markup import build_table, build_text_cell, stack_tables

DEFAULT_DPI = 72
PNG_FILE_DPI = 108
MAX_NOTEBOOK_WIDTH = 900  # pixels


class Figure:
    """The result of `tg.draw`. `.view` is the view that was drawn, and `.note` says what it omits.

    `graph_attributes` are passed to Graphviz.
    """

    def __init__(self, view: str, **graph_attributes: str) -> None:
        self.view = view
        self.note = ""
        font_attributes = {"fontname": style.FONT_FAMILY, "fontsize": str(style.FONT_SIZE)}
        self.digraph = graphviz.Digraph(
            "picture",
            graph_attr={
                "bgcolor": style.WHITE,
                "pad": "0.15",
                "labelloc": "b",
                "tooltip": " ",
                **font_attributes,
                **graph_attributes,
            },
            node_attr={"shape": "plain", "tooltip": " ", **font_attributes},
            edge_attr={
                "arrowsize": "0.7",
                "color": style.MUTED_LINE_COLOR,
                "tooltip": " ",
                **font_attributes,
            },
        )
        self._render_cache: dict[tuple[str, int], bytes] = {}

    def add_node(self, node_id: str, label: str, **attributes: str) -> None:
        """Add a node with the HTML-like `label`. `node_id` is its name in DOT and its id in the SVG."""
        self.digraph.node(node_id, f"<{label}>", id=node_id, **attributes)

    def set_footer(self, panels: Sequence[str], captions: Sequence[str], note: str = "") -> None:
        """Put the tables `panels` under the graph, followed by `note` and `captions` as wrapped text."""
        self.note = note
        cells = [
            build_text_cell(line, style.MUTED_COLOR)
            for caption in (note, *captions)
            for line in textwrap.wrap(caption, style.MAX_CAPTION_LINE_LENGTH, break_on_hyphens=False)
        ]
        self.digraph.attr(label=f"<{stack_tables(*panels, build_table(*cells, cellpadding=1))}>")

    @property
    def source(self) -> str:
        """The picture in the DOT language."""
        return str(self.digraph.source)

    def render(self, file_format: str, dpi: int = DEFAULT_DPI) -> bytes:
        """Return the picture in `file_format`, which may be any that Graphviz writes."""
        if (file_format, dpi) not in self._render_cache:
            self._render_cache[file_format, dpi] = render.renderer(self.source, file_format, dpi)
        return self._render_cache[file_format, dpi]

    def svg(self) -> str:
        """Return the <svg> element without the XML prolog, for embedding in a page."""
        document = self.render("svg").decode()
        return document[document.index("<svg") :]

    def save(self, path: PathLike) -> Path:
        """Write the picture to `path`, a .svg, .png, .pdf or .dot file, and return the absolute path."""
        file_format = get_file_format(path, ("svg", "png", "pdf", "dot"))
        if file_format == "dot":
            return write_atomically(path, self.source.encode())
        dpi = PNG_FILE_DPI if file_format == "png" else DEFAULT_DPI
        return write_atomically(path, self.render(file_format, dpi))

    def build_data_url(self) -> str:
        """Return the SVG as a data: URL."""
        return "data:image/svg+xml;base64," + base64.b64encode(self.render("svg")).decode()

    def _repr_html_(self) -> str:
        """Return an <img>, which a notebook scales down to fit, whereas it would crop an inline <svg>."""
        svg_width = float(re.findall(r'width="([\d.]+)pt"', self.svg())[0])
        width = min(MAX_NOTEBOOK_WIDTH, round(svg_width))
        url = self.build_data_url()
        return f'<img alt="The {self.view} view" width="{width}" style="max-width:100%" src="{url}">'

    def _repr_png_(self) -> bytes:
        return self.render("png")  # for viewers that show no HTML

    def __repr__(self) -> str:
        return f"<Figure: {self.view} view. {self.note}>" if self.note else f"<Figure: {self.view} view>"
