"""`tg.explore`: an HTML page that steps through the forward and the backward pass.

Every number and formula is computed in Python. The scripts in assets/ only display them.
"""

import base64
import html
import json
from functools import cached_property
from importlib import resources
from pathlib import Path
from string import Template
from typing import TypedDict

from ..chain_rule.contraction import ContractedGraph
from ..chain_rule.notation import validate_digits
from ..core.value import Value
from ..files import PathLike, get_file_format, write_atomically
from .explorer_step import Step
from .graph_view import MAX_CARDS, MAX_PINS, create_compact_view
from .layer_steps import LayerStepBuilder
from .layers_view import MAX_ARRAY_COUNT, create_layers_view
from .scene import Scene
from .value_steps import ValueStepBuilder


class ExplorerData(TypedDict):
    """The JSON that the page embeds."""

    steps: list[Step]
    names: dict[str, str]  # the name of each selectable card, by id
    routes: dict[str, Step]  # the path step of each selectable card, by id


class Explorer:
    """A self-contained page for `output`. It displays in a notebook, and `.save("x.html")` writes it."""

    def __init__(self, output: Value, view: str, digits: int) -> None:
        if view not in ("auto", "layers"):
            raise ValueError(f'expected "auto" or "layers" as the view, got {view!r}')
        graph = ContractedGraph(output)
        digits = validate_digits(digits)
        scene = Scene(graph, digits=digits)
        graph_view = create_compact_view(scene)
        layers_view = create_layers_view(graph, None, view if graph_view.is_drawable() else "layers", digits)
        self.name = scene.output_name
        self.step_builder: LayerStepBuilder | ValueStepBuilder
        if layers_view is not None:
            self.figure = layers_view.draw()
            self.step_builder = LayerStepBuilder(layers_view)
        elif view == "layers":
            raise ValueError(
                f"the layers view needs a graph of up to {MAX_ARRAY_COUNT} arrays, or of `nn`'s layers"
            )
        elif graph_view.is_drawable():
            self.figure = graph_view.draw()
            self.step_builder = ValueStepBuilder(graph_view)
        else:
            raise ValueError(
                f"the explorer's limit is {MAX_CARDS} named values and {MAX_PINS} edges, and this graph "
                f"has {len(graph_view.nodes):,} values. Explore one row or a smaller network, or use "
                "tg.draw(output, wrt)"
            )

    @cached_property
    def data(self) -> ExplorerData:
        builder = self.step_builder
        path_steps = {card_id: builder.build_path_step(card_id) for card_id in builder.names}
        return {"steps": builder.build_steps(), "names": builder.names, "routes": path_steps}

    @cached_property
    def html(self) -> str:
        """The whole page."""
        return Template(_read_asset("explorer.html")).substitute(
            title=html.escape(self.name),
            css=_read_asset("explorer.css"),
            script=_read_asset("camera.js") + "\n" + _read_asset("explorer.js"),
            panel=Template(_read_asset("panel.html")).substitute(picture=self.figure.svg()),
            data=json.dumps(self.data).replace("<", "\\u003c"),  # so that no label can end the <script>
        )

    def save(self, path: PathLike) -> Path:
        """Write the page to `path`, an .html or .htm file, and return the absolute path."""
        get_file_format(path, ("html", "htm"))
        return write_atomically(path, self.html.encode())

    def _build_iframe(self) -> str:
        return (
            f'<iframe class="tinygrad-lite-explorer" sandbox="allow-scripts" title="Backpropagation" '
            f'style="width:100%;height:520px;border:0" srcdoc="{html.escape(self.html)}"></iframe>'
        )

    def _repr_html_(self) -> str:
        # An untrusted notebook strips the iframe and the style rule, which reveals the fallback image.
        png_base64 = base64.b64encode(self.figure.render("png")).decode()
        return (
            "<div><style>.tinygrad-lite-explorer + img { display: none !important }</style>"
            f"{self._build_iframe()}"
            f'<img alt="The graph with its gradients" src="data:image/png;base64,{png_base64}"></div>'
        )

    def _mime_(self) -> tuple[str, str]:
        return "text/html", self._build_iframe()  # for marimo, which would show the fallback image too

    def __repr__(self) -> str:
        return f"<Explorer of {self.name}: show it in a notebook, or .save('page.html')>"


def _read_asset(file_name: str) -> str:
    return (resources.files(__package__) / "assets" / file_name).read_text("utf-8")


def explore(output: Value, *, view: str = "auto", digits: int = 4) -> Explorer:
    """Return a page that steps through the forward and backward pass of `output`.

    Clicking a value shows its terms. The page works offline, as a file or inline in a notebook, and needs
    no `backward()`. `view="layers"` steps through a network one matrix at a time.
    """
    return Explorer(output, view, digits)
