"""Render a sequence of blocks as a self-contained LaTeX document."""

import re
from collections.abc import Sequence
from itertools import pairwise

from ...chain_rule.typesetting import format_latex_text
from ...viz.figure import Figure
from .blocks import Block, Heading, QuestionBlock
from .latex_picture import render_latex_picture

_PREAMBLE = r"""\documentclass[a4paper,11pt]{article}
\usepackage{amsmath,graphicx,color}
\setlength{\textwidth}{17.6cm}\setlength{\oddsidemargin}{-0.84cm}
\setlength{\textheight}{24.5cm}\setlength{\topmargin}{-1.8cm}
\setlength{\parindent}{0pt}\setlength{\parskip}{6pt}\raggedright
% A part of a formula. Lines break between these, and one that is too wide for a line shrinks.
\newcommand{\fit}[1]{\leavevmode\sbox0{$\displaystyle#1$}%
\ifdim\wd0>0.95\linewidth\resizebox{0.95\linewidth}{!}{\usebox0}\else\usebox0\fi\allowbreak}
\newcommand{\working}[1]{{\lineskiplimit=3pt\lineskip=4pt\hangindent=2em#1\par}}
% A picture's text, at a scale and no wider than its place.
\newcommand{\piece}[3]{\sbox0{\scalebox{#2}{#3}}%
\makebox[0pt]{\ifdim\wd0>#1pt\resizebox{#1pt}{\ht0}{\usebox0}\else\usebox0\fi}}
"""
_SUPPORTED_LETTERS = "àáâãäåæçèéêëìíîïñòóôõöøùúûüýÿßÀÁÂÃÄÅÆÇÈÉÊËÌÍÎÏÑÒÓÔÕÖØÙÚÛÜÝ"
_PLAIN_WORD_PATTERN = re.compile(r"[A-Za-z0-9.,:;'()/]+")
_FORMULA_TOKEN_PATTERN = re.compile(r"\\left\b|\\right\b|\\quad|\\.|[{}]|(?<=\S) [=+-] ")
_MAX_UNBREAKABLE_LENGTH = 400  # in characters of LaTeX


def render_latex_document(blocks: Sequence[Block]) -> str:
    body = "\n\n".join(map(_render_block, blocks))
    return (
        f"{_PREAMBLE}{_declare_fallback_glyphs(body)}\n\\begin{{document}}\n\n{body}\n\n\\end{{document}}\n"
    )


def _declare_fallback_glyphs(body: str) -> str:
    """Return commands that print each character of `body` that would stop pdfLaTeX as its code point."""
    code_points = sorted(
        {
            ord(character)
            for character in body
            if not character.isascii() and character not in _SUPPORTED_LETTERS
        }
    )
    if not code_points:
        return ""
    declarations = "".join(
        rf"\DeclareUnicodeCharacter{{{code_point:04X}}}{{[U+{code_point:04X}]}}" for code_point in code_points
    )
    return rf"\ifdefined\DeclareUnicodeCharacter{declarations}\fi"


def _render_block(block: Block) -> str:
    if isinstance(block, Heading):
        command = r"\clearpage\section*" if block.level == 1 else r"\subsection*"
        return f"{command}{{{block.text}}}"
    if isinstance(block, str):
        return _render_paragraph(block) + r"\nopagebreak"
    if isinstance(block, Figure):
        return rf"\medskip\centerline{{{render_latex_picture(block)}}}"
    lines = block if isinstance(block, list) else block.context_lines
    formulas = [_render_formula(line.latex) for line in lines]
    if isinstance(block, QuestionBlock):
        separator = block.separator.replace(":", r"\text{:}")
        field_width = 3 if block.blank_line_count else 8
        answer_field = rf"\fit{{{{}}{separator}\ \makebox[{field_width}cm]{{\dotfill}}}}"
        strut = rf"\rule[-{0.55 * block.blank_line_count:.2f}cm]{{0pt}}{{0pt}}"
        formulas += [_render_formula(prompt.latex) + answer_field + strut for prompt in block.prompts]
    return "\n".join(rf"\working{{{formula}}}" for formula in formulas)


def _render_paragraph(text: str) -> str:
    """Return `text` with each word that has a special character escaped, so that none becomes a command."""
    return " ".join(
        word if _PLAIN_WORD_PATTERN.fullmatch(word) else f"${format_latex_text(word)}$"
        for word in text.split(" ")
    )


def _render_formula(formula: str) -> str:
    """Return `formula` in segments, so that a line can break before each top-level =, + or −."""
    if len(formula) > _MAX_UNBREAKABLE_LENGTH:  # TeX cannot break a line between \left and \right
        formula = formula.replace(r"\left(", r"\bigl(").replace(r"\right)", r"\bigr)")
    break_offsets = [0]
    depth = 0
    for token in _FORMULA_TOKEN_PATTERN.finditer(formula):
        if token[0] in ("{", r"\left"):
            depth += 1
        elif token[0] in ("}", r"\right"):
            depth -= 1
        elif depth == 0 and token[0] == r"\quad":
            break_offsets.append(token.end())
        elif depth == 0 and token[0].strip() in ("=", "+", "-"):
            break_offsets.append(token.start())
    first_segment, *later_segments = [
        formula[start:end] for start, end in pairwise([*break_offsets, len(formula)])
    ]
    # An empty group keeps the spacing of a binary operator at the start of a segment.
    segments = [first_segment, *("{}" + segment for segment in later_segments)]
    return "%\n".join(rf"\fit{{{segment}}}" for segment in segments)
