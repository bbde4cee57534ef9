"""Print a backpropagation exercise and its solution.

`sheet` defines the questions, `pages` writes the content as the blocks of `blocks`, and `document` renders
them as text, Markdown, HTML or, through `latex` and `latex_picture`, LaTeX.
"""

from .sheet import Worksheet, worksheet

__all__ = ["Worksheet", "worksheet"]
