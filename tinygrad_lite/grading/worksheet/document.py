"""Render a sequence of blocks as plain text, Markdown, HTML or LaTeX, and save it."""

from collections.abc import Callable, Sequence
from pathlib import Path
from urllib.parse import quote

from ...chain_rule.equations import Line
from ...chain_rule.notation import escape_markdown
from ...chain_rule.typesetting import format_html
from ...files import PathLike, get_file_format, write_atomically
from ...viz.figure import Figure
from ...viz.scene import ANSWER_PLACEHOLDER
from .blocks import Block, Heading, QuestionBlock
from .latex import render_latex_document

_CSS = """
.sheet { max-width: 56em; margin: 1.5em auto; padding: 0 0.8em; font: 15px/1.5 Helvetica, Arial, sans-serif; }
.sheet ul { list-style: none; padding: 0; margin: 0; } .sheet p { margin: 0.55em 0; }
.sheet li { margin: 0.55em 0; padding-left: 1.5em; text-indent: -1.5em; }
.sheet li { overflow-wrap: anywhere; break-inside: avoid; }
.sheet .blank { display: inline-block; width: 9em; border-bottom: 1px dotted; }
.sheet .wide { width: 18em; max-width: 70%; }
.sheet figure { margin: 1em 0; overflow-x: auto; } .sheet img { max-width: 100%; }
.sheet h1, .sheet h2, .sheet h2 + p { break-after: avoid; } .sheet h1 ~ h1 { break-before: page; }
.sheet h1 { font-size: 1.6em; } .sheet h2 { font-size: 1.2em; margin: 1em 0 0.3em; }
@media screen and (max-width: 700px) { .sheet { font-size: 16px; } .sheet img { max-width: 820px; } }
@media print { .sheet { margin: 0; font-size: 11pt; } .sheet img { max-height: 19cm; } }
"""
_HTML_HEAD = """<!DOCTYPE html>
<html lang="en">
<meta charset="utf-8">
<title>Backpropagation</title>
<meta name="viewport" content="width=device-width, initial-scale=1">"""


class Document:
    """A printable document made of `blocks`."""

    def __init__(self, blocks: Sequence[Block]) -> None:
        self._blocks = blocks

    @property
    def blocks(self) -> Sequence[Block]:
        return self._blocks

    def markdown(self, get_figure_url: Callable[[Figure], str] = Figure.build_data_url) -> str:
        """Return the document as Markdown. Figures are embedded, unless `get_figure_url` locates them."""
        return "\n\n".join(_render_markdown_block(block, get_figure_url) for block in self.blocks) + "\n"

    def latex(self) -> str:
        """Return a complete LaTeX document. It needs only amsmath, graphicx and color, and no other file."""
        return render_latex_document(self.blocks)

    def html(self) -> str:
        """Return a printable HTML page that needs no other file."""
        return f"{_HTML_HEAD}\n{self._repr_html_()}\n</html>\n"

    def save(self, path: PathLike) -> Path:
        """Write a .md, .tex or .html file to `path`. Markdown's figures go next to it, as NAME-1.svg etc."""
        file_format = get_file_format(path, ("md", "tex", "html"))
        figures = [block for block in self.blocks if isinstance(block, Figure)]

        def save_figure(figure: Figure) -> str:
            figure_path = Path(path).with_name(f"{Path(path).stem}-{figures.index(figure) + 1}.svg")
            return quote(figure.save(figure_path).name)

        if file_format == "md":
            text = self.markdown(save_figure)
        elif file_format == "tex":
            text = self.latex()
        else:
            text = self.html()
        return write_atomically(path, text.encode())

    def _repr_html_(self) -> str:
        body = "\n".join(map(_render_html_block, self.blocks))
        return f'<style>{_CSS}</style><div class="sheet tex2jax_ignore mathjax_ignore">\n{body}\n</div>'

    def __repr__(self) -> str:
        return "\n\n".join(
            _render_text_block(block) for block in self.blocks if not isinstance(block, Figure)
        )


def _render_text_lines(block: list[Line] | QuestionBlock) -> list[str]:
    if isinstance(block, list):
        return [line.text for line in block]
    return [
        *(line.text for line in block.context_lines),
        *(f"{prompt.text}{block.separator} {ANSWER_PLACEHOLDER}" for prompt in block.prompts),
    ]


def _render_text_block(block: Heading | str | list[Line] | QuestionBlock) -> str:
    if isinstance(block, Heading):
        return block.text
    if isinstance(block, str):
        return block
    return "\n".join(_render_text_lines(block))


def _render_markdown_block(block: Block, get_figure_url: Callable[[Figure], str]) -> str:
    if isinstance(block, Heading):
        return f"{'#' * block.level} {block.text}"
    if isinstance(block, Figure):
        return f"![The network]({get_figure_url(block)})"
    if isinstance(block, str):
        return escape_markdown(block)
    return "\n".join(f"- {escape_markdown(line)}" for line in _render_text_lines(block))


def _render_html_block(block: Block) -> str:
    if isinstance(block, Heading):
        return f"<h{block.level}>{block.text}</h{block.level}>"
    if isinstance(block, Figure):
        return f'<figure><img alt="The network" src="{block.build_data_url()}"></figure>'
    if isinstance(block, str):
        return f"<p>{format_html(block)}</p>"
    lines = block if isinstance(block, list) else block.context_lines
    list_items = [f"<li>{format_html(line.text)}</li>" for line in lines]
    if isinstance(block, QuestionBlock):
        css_class = "blank" if block.blank_line_count else "blank wide"
        answer_field = f'{block.separator}&nbsp;<span class="{css_class}"></span>'
        start_tag = f'<li style="padding-bottom:{1.4 * block.blank_line_count:.1f}em">'
        list_items += [
            f"{start_tag}{format_html(prompt.text)}{answer_field}</li>" for prompt in block.prompts
        ]
    return f"<ul>{''.join(list_items)}</ul>"
