"""Format numbers and names as text, Markdown and LaTeX. A name is never interpreted as markup."""

import math
import re
from collections.abc import Iterable, Sequence

from .typesetting import format_latex_name

_OPERATOR_PATTERN = re.compile(r"^[-−]|[\w)\]]\s*[-+*/×·−]\s*[\w(]")
_BRACKETED_PATTERN = re.compile(r"\([^()]*\)|\[[^\[\]]*\]|\{[^{}]*\}")


def validate_digits(digits: object) -> int:
    """Return `digits`, or raise ValueError unless it is a valid number of significant digits."""
    if not isinstance(digits, int) or not 1 <= digits <= 17:
        raise ValueError(f"expected an integer from 1 to 17 for digits, got {digits!r}")
    return digits


def format_number(x: float, digits: int = 4) -> str:
    """Round `x` to `digits` significant digits. Trailing zeros stay unless `x` is exact: 0.05540, 0.05."""
    if math.isnan(x):
        return "NaN"
    if math.isinf(x):
        return "∞" if x > 0 else "−∞"
    text = f"{x + 0.0:.{digits}g}"
    if not math.isclose(float(text), x, rel_tol=1e-14):
        text = f"{x:#.{digits}g}".replace(".e", "e").removesuffix(".")
    return re.sub(r"e\+?(-?)0*", r"e\1", text).replace("-", "−")


def format_factor(x: float, digits: int = 4) -> str:
    """Format `x` to follow × or +, in parentheses if it is negative."""
    return f"({format_number(x, digits)})" if x < 0 else format_number(x, digits)


def join_numbers(numbers: Iterable[float], operator: str, digits: int) -> str:
    """Format `numbers` with `operator` between them: −1 × 2 × (−3)."""
    first_number, *other_numbers = numbers
    operands = [format_number(first_number, digits), *(format_factor(x, digits) for x in other_numbers)]
    return f" {operator} ".join(operands)


def is_short_decimal(x: float) -> bool:
    """Whether `x` has at most 8 significant digits, like a literal such as 3.14159, or is not finite."""
    return not math.isfinite(x) or float(f"{x:.8g}") == x


def format_constant(x: float, digits: int = 4) -> str:
    """Format `x` exactly if it is a short decimal, otherwise to `digits` significant digits."""
    return format_number(x, max(digits, 8) if is_short_decimal(x) else digits)


def format_operand(name: str) -> str:
    """Parenthesise `name` if it contains an operator, as the label x1*w1 + b does."""
    return f"({name})" if _OPERATOR_PATTERN.search(_BRACKETED_PATTERN.sub("x", name)) else name


def format_fraction(of: str, wrt: str) -> str:
    return f"∂{format_operand(of)}/∂{format_operand(wrt)}"


def format_count(count: int, noun: str) -> str:
    """Return `count` and `noun`, pluralised with an s: "1 value", "2,000 values"."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def format_list(names: Sequence[str], max_length: int = 8) -> str:
    """Join `names` as "a, b and c". Past `max_length` entries, the last counts the remaining names."""
    if len(names) > max_length:
        names = [*names[: max_length - 1], f"{len(names) - max_length + 1:,} more"]
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))


def escape_unprintable(label: str) -> str:
    """Replace line breaks and control characters in `label`, which no format shows safely, by escapes."""
    if label.isprintable():
        return label
    return "".join(
        character if character.isprintable() else character.encode("unicode_escape").decode()
        for character in label
    )


def format_latex_numbers(text: str) -> str:
    """Convert `text`, arithmetic on the results of `format_number` and `format_factor`, to LaTeX."""
    text = re.sub(r"e(−?\d+)", r"{\\cdot}10^{\1}", text)
    return (
        text.replace("−", "-").replace("×", r"\times").replace("∞", r"\infty").replace("NaN", r"\mathrm{NaN}")
    )


def format_latex_fraction(of: str, wrt: str) -> str:
    numerator = format_latex_name(format_operand(of))
    denominator = format_latex_name(format_operand(wrt))
    return rf"\frac{{\partial {numerator}}}{{\partial {denominator}}}"


def format_latex_aligned(lines: Iterable[str]) -> str:
    """Put `lines` in an amsmath `aligned` environment."""
    return "\\begin{aligned}\n" + " \\\\\n".join(lines) + "\n\\end{aligned}"


def escape_markdown(text: str) -> str:
    """Escape `text` for Markdown. An underscore inside a word, as in out_h1, needs no escape."""
    text = text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
    return re.sub(r"[\\`*\[\]|$~#!]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", text)
