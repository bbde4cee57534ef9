"""Typeset subscripts, superscripts and Greek for Graphviz, HTML and LaTeX. Names are always escaped."""

import html
import re
import unicodedata
from collections.abc import Callable

_GREEK_LETTERS = "αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΥΦΨΩϵϕϑϱςµ"
_GREEK_COMMANDS = (
    "alpha beta gamma delta varepsilon zeta eta theta iota kappa lambda mu nu xi pi rho sigma tau "
    "upsilon varphi chi psi omega Gamma Delta Theta Lambda Xi Pi Sigma Upsilon Phi Psi Omega epsilon phi "
    "vartheta varrho varsigma mu"
)
_SYMBOLS = "\\^~|*`∂×÷·…√∞ℓ∇→⊙≤≥≠"
_SYMBOL_COMMANDS = (
    "backslash wedge sim vert ast prime partial times div cdot ldots surd infty ell nabla rightarrow "
    "odot le ge ne"
)
_LATEX_ESCAPES = {
    **{letter: f"\\{name}" for letter, name in zip(_GREEK_LETTERS, _GREEK_COMMANDS.split(), strict=True)},
    **{symbol: f"\\{name}" for symbol, name in zip(_SYMBOLS, _SYMBOL_COMMANDS.split(), strict=True)},
    **{character: f"\\{character}" for character in "_%$#&{} "},
    **{character: f"{{{character}}}" for character in "<>[]=+,;:!"},
    **{"'": r"{}^{\prime}", '"': r"{}^{\prime\prime}", "′": r"{}^{\prime}", "-": r"\text{-}", "−": "{-}"},
}
_ACCENT_COMMANDS = {
    "\u0302": "hat",
    "\u0304": "bar",
    "\u0305": "bar",
    "\u0303": "tilde",
    "\u0307": "dot",
    "\u20d7": "vec",
}
_LATEX_SCRIPT_OPERATORS = {"": "", "sub": "_", "sup": "^"}
_LETTER_REGEX = r"[^\W\d_][\u0300-\u036f\u20d7]?"
_CONTENT_REGEX = r"[\w\u0300-\u036f,+\-−·/. ]{1,16}"
_SUPERSCRIPT_REGEX = (
    rf"\({_CONTENT_REGEX}\)|\[{_CONTENT_REGEX}\]|\{{[()\[\]]?{_CONTENT_REGEX}[()\[\]]?\}}|\d+\.\d+|[^\W_]+"
)
_SUBSCRIPT_REGEX = rf"\{{{_CONTENT_REGEX}\}}|(?:\d+|[^\W\d_⁰¹²³⁴⁵⁶⁷⁸⁹]{{1,2}})(?![^\W⁰¹²³⁴⁵⁶⁷⁸⁹])"
# Only a single letter takes a subscript: out_h1 and E_total are words, and stay as they are typed.
_SCRIPT_PATTERN = re.compile(
    rf"(?<=[\w)\]|\u0300-\u036f\u20d7}}])\^(?P<superscript>{_SUPERSCRIPT_REGEX})"
    rf"(?:_(?P<paired_subscript>{_SUBSCRIPT_REGEX}))?"
    rf"|(?<![\w\u0300-\u036f$\\])(?P<letter>{_LETTER_REGEX})_(?P<subscript>{_SUBSCRIPT_REGEX})"
    rf"|(?<!\w)(?P<greek_letter>[{_GREEK_LETTERS}ℓ])(?P<digits>[0-9]+)(?!\w)"
)
_INDEXED_NAME_PATTERN = re.compile(r"([A-Za-z]+?|δ)(?:_([A-Za-z0-9_]+)|(\d[\d_]*))(\[\d+\])?", re.ASCII)
type TextSpan = tuple[str, str]  # the HTML tag ("sub", "sup", or "" on the baseline) and the text


def split_scripts(text: str) -> list[TextSpan]:
    """Split `text` into baseline, subscript and superscript spans.

    It recognises names such as w^(L), a^[1], z_1, h_{t-1} and ω0, and powers in a formula.
    """
    spans = []
    offset = 0
    for match in _SCRIPT_PATTERN.finditer(text):
        spans.append(("", text[offset : match.start()] + (match["letter"] or match["greek_letter"] or "")))
        subscript = match["paired_subscript"] or match["subscript"] or match["digits"]
        for tag, script in (("sup", match["superscript"]), ("sub", subscript)):
            if script:
                content = script[1:-1] if script[0] == "{" else script
                spans.append((tag, content.replace("-", "−")))
        offset = match.end()
    spans.append(("", text[offset:]))
    return [(tag, content) for tag, content in spans if content]


def format_script_tags(text: str, escape_text: Callable[[str], str]) -> str:
    """Mark up `text` with <sub> and <sup>, for HTML and for Graphviz's HTML-like labels."""
    return "".join(
        f"<{tag}>{escape_text(content)}</{tag}>" if tag else escape_text(content)
        for tag, content in split_scripts(text)
    )


def format_html(text: str) -> str:
    return format_script_tags(text, html.escape)


def escape_latex(text: str) -> str:
    """Translate `text` character by character to LaTeX's maths mode, with its accents and Unicode scripts."""
    fragments: list[str] = []
    for character in text:
        if character in _ACCENT_COMMANDS and fragments:
            fragments[-1] = rf"\{_ACCENT_COMMANDS[character]}{{{fragments[-1]}}}"
        else:
            fragments.append(_escape_latex_character(character))
    return "".join(fragments)


def _escape_latex_character(character: str) -> str:
    base_letter, *combining_marks = list(unicodedata.normalize("NFD", character))
    if len(combining_marks) == 1 and combining_marks[0] in _ACCENT_COMMANDS:
        return rf"\{_ACCENT_COMMANDS[combining_marks[0]]}{{{escape_latex(base_letter)}}}"
    decomposition_tag = unicodedata.decomposition(character).partition(" ")[0]
    if decomposition_tag in ("<sub>", "<super>"):
        content = escape_latex(unicodedata.normalize("NFKC", character))
        return f"{{}}{'_' if decomposition_tag == '<sub>' else '^'}{{{content}}}"
    if decomposition_tag == "<font>" and character not in _LATEX_ESCAPES:
        content = escape_latex(unicodedata.normalize("NFKC", character))
        unicode_name = unicodedata.name(character)
        if "SCRIPT CAPITAL" in unicode_name:
            return rf"\mathcal{{{content}}}"
        return rf"\mathbf{{{content}}}" if "BOLD" in unicode_name else content
    latex = _LATEX_ESCAPES.get(character) or (character if character.isascii() else rf"\text{{{character}}}")
    is_command = latex[0] == "\\" and latex[1:].isalpha()
    return f"{{{latex}}}" if is_command else latex


def format_latex_text(text: str, upright: bool = True) -> str:
    """Typeset `text` in maths mode, where LaTeX, MathJax and KaTeX agree on the escapes."""
    latex = ""
    used_tags: set[str] = set()
    for tag, content in split_scripts(text):
        if not tag:
            used_tags.clear()
        elif tag in used_tags:  # TeX allows one subscript and one superscript per base, so add an empty base
            latex += "{}"
            used_tags.clear()
        latex += f"{_LATEX_SCRIPT_OPERATORS[tag]}{{{escape_latex(content)}}}"
        used_tags.add(tag)
    return rf"\mathrm{{{latex}}}" if upright else f"{{{latex}}}"


def format_latex_name(name: str) -> str:
    """Typeset a node's `name`, in italics if it is one letter. Here out_h1 and w5 get subscripts too."""
    if match := _INDEXED_NAME_PATTERN.fullmatch(name):
        stem = escape_latex(match[1]) if len(match[1]) == 1 else format_latex_text(match[1])
        subscript = format_latex_text((match[2] or match[3]).replace("_", ","))
        row_index = f"{{{match[4]}}}" if match[4] else ""
        return f"{stem}_{{{subscript}}}{row_index}"
    spans = split_scripts(name)
    is_single_letter = bool(spans) and re.fullmatch(rf"{_LETTER_REGEX}[^A-Za-z]*", spans[0][1]) is not None
    return format_latex_text(name, upright=not is_single_letter)
