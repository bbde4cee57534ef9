"""The blocks that a document consists of, independent of its output format."""

from collections.abc import Sequence
from dataclasses import dataclass

from ...chain_rule.equations import Line
from ...viz.figure import Figure


@dataclass
class Heading:
    text: str
    level: int = 2  # level 1 starts a page


@dataclass
class QuestionBlock:
    """`prompts`, each followed by `separator`, a blank for the answer and `blank_line_count` empty lines.

    `context_lines` precede them, and need no answer.
    """

    prompts: list[Line]
    blank_line_count: int = 0
    context_lines: Sequence[Line] = ()
    separator: str = " ="


type Block = Heading | str | list[Line] | QuestionBlock | Figure  # a string is a paragraph
