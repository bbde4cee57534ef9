"""Parse typed answers such as "−0,019" or "8.2 × 10⁻²" into a number and its precision."""

import math
import re
import unicodedata
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, replace
from decimal import Decimal
from typing import Protocol

import numpy as np

from ..core.floats import as_float

MAX_DIGITS = 17  # significant digits that identify any float
_MAX_NUMBER_LENGTH = 100  # in characters
_DASH_TRANSLATION = dict.fromkeys(map(ord, "−–—‐‑"), "-")
_SUPERSCRIPT_POWER_PATTERN = re.compile("10([⁻⁺]?[⁰¹²³⁴⁵⁶⁷⁸⁹]+)")
_NUMBER_PATTERN = re.compile(
    r"([+-]?(?:\d+\.?\d*|\.\d+))(?:(?:e|[x×*·⋅]10(?:\^|\*\*))[({]?([+-]?\d{1,3})[)}]?)?", re.ASCII
)
_FRACTION_PATTERN = re.compile(r"([+-]?\d{1,15})[/⁄](\d{1,15})", re.ASCII)
_THOUSANDS_PATTERN = re.compile(r"[+-]?[1-9]\d{0,2}(,\d{3})+(\.\d*)?")
_BLANK_STRINGS = ("", "none", "nan", "<na>", "nat", "n/a", "na")


class RawAnswers(Protocol):
    """Unparsed answers by key: a mapping, or a row of a DataFrame."""

    def items(self) -> Iterable[tuple[Hashable, object]]: ...


@dataclass(frozen=True)
class ParsedNumber:
    """A number, with the precision to which it was typed."""

    value: float
    margin: float  # half a unit of the last typed digit, or 0 for a fraction
    text: str
    significant_digits: int = MAX_DIGITS

    def divide_by(self, divisor: float) -> ParsedNumber:
        return replace(self, value=self.value / divisor, margin=self.margin / abs(divisor))


def compute_rounding_bound(x: float, digits: int) -> float:
    """Return the largest error of rounding `x` to `digits` significant digits."""
    if not x or not math.isfinite(x):
        return 0.0
    return float(f"5e{math.floor(math.log10(abs(x)) + 1e-12) - digits}")


def convert_to_dict(answers: RawAnswers) -> dict[Hashable, object]:
    """Return `answers` as a dict. Raise ValueError unless it is a mapping or one row of a DataFrame."""
    if not hasattr(answers, "items") or hasattr(answers, "columns"):
        raise ValueError(f'expected answers such as {{"dE_total/dw5": "0.082"}}, got {answers!r:.60}')
    return dict(answers.items())


def is_blank(answer: object) -> bool:
    """Return whether `answer` is empty, the NaN of a form's empty cell, or a sheet's placeholder dots."""
    return str(answer).strip(" \t\r\n\N{NO-BREAK SPACE}.…_?-–—").lower() in _BLANK_STRINGS


def parse_answer(key: str, answer: object, expected: float) -> ParsedNumber:
    """Parse `answer`, a number or a string, or raise an error that names `key`.

    `expected` only decides whether the comma in "1,234" is a decimal or a thousands separator.
    """
    if isinstance(answer, (bool, np.bool_)):
        raise TypeError(f"the answer for {key!r} is {answer}; expected a number")
    if isinstance(answer, (str, Decimal, np.floating, int)):
        raw_text = str(answer)
    else:
        raw_text = repr(as_float(answer, f"the answer for {key!r}")).removesuffix(".0")
    text = _normalize_text(raw_text)
    if text.lstrip("+-") in ("inf", "∞", "nan") and text[1:2] not in ("+", "-"):
        return ParsedNumber(float(text.replace("∞", "inf")), 0.0, raw_text.strip())
    if (fraction := _FRACTION_PATTERN.fullmatch(text)) and int(fraction[2]):
        return ParsedNumber(int(fraction[1]) / int(fraction[2]), 0.0, raw_text.strip())
    spellings = [text.replace(",", ".")]
    if _THOUSANDS_PATTERN.fullmatch(text):
        spellings.append(text.replace(",", ""))
    candidates = [
        _build_number(match[1], int(match[2] or 0), raw_text.strip())
        for spelling in spellings
        if len(spelling) < _MAX_NUMBER_LENGTH and (match := _NUMBER_PATTERN.fullmatch(spelling))
    ]
    if not candidates:
        raise ValueError(
            f"the answer for {key!r} is {raw_text!r:.60}; expected a number such as 0.082, 0,082 or 8.2e-2"
        )
    return min(candidates, key=lambda candidate: abs(candidate.value - expected))


def _normalize_text(raw_text: str) -> str:
    """Return the final result in `raw_text`, in lower case and without spaces, quotes or brackets."""
    text = unicodedata.normalize("NFKC", _SUPERSCRIPT_POWER_PATTERN.sub(r"10^\1", raw_text))
    text = "".join(text.translate(_DASH_TRANSLATION).lower().split())
    text = re.split("[=≈]", text)[-1]  # intermediate steps may precede the result
    text = text.strip("~'$\N{ZERO WIDTH SPACE}\N{ZERO WIDTH NO-BREAK SPACE}").rstrip(".,;")
    return text[1:-1] if text.startswith("(") and text.endswith(")") else text


def _build_number(mantissa: str, exponent: int, text: str) -> ParsedNumber:
    """Return `mantissa` × 10^`exponent`, with the precision that the digits of `mantissa` imply."""
    decimal_count = len(mantissa.partition(".")[2])
    digit_count = len(re.sub(r"\D", "", mantissa).lstrip("0"))
    return ParsedNumber(
        value=float(f"{mantissa}e{exponent}"),
        margin=float(f"5e{exponent - decimal_count - 1}"),
        text=text,
        significant_digits=min(max(digit_count, 1), MAX_DIGITS),
    )
