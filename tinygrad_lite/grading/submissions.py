"""One student's answers, with the sheet that they are marked against."""

import contextlib
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

from ..chain_rule.report import Report
from .answers import ParsedNumber, RawAnswers, parse_answer

RELATIVE_TOLERANCE = 1.5e-3  # between two hand calculations of one number


class Sheet(Protocol):
    """The part of a worksheet that `mark` uses."""

    answers: dict[str, float]

    @property
    def variant(self) -> str: ...
    def check(self, answers: RawAnswers, *, follow_on_credit: bool = True) -> Report: ...
    def select_answers(self, answers: RawAnswers) -> dict[str, object]: ...


@dataclass
class Submission:
    """The answers in `row`, under the student's or the table's keys, to the questions of `sheet`."""

    sheet: Sheet
    row: RawAnswers

    @cached_property
    def report(self) -> Report:
        return self.sheet.check(self.row)

    @cached_property
    def answers(self) -> dict[str, object]:
        """The cells that answer a question, blank or not, under the sheet's keys."""
        return self.sheet.select_answers(self.row)

    @cached_property
    def parsed_answers(self) -> dict[str, ParsedNumber]:
        """The readable answers other than 0, which is too common to identify a variant."""
        return {
            key: parsed
            for key, cell in self.answers.items()
            if (parsed := parse_cell(cell, self.sheet.answers[key])) is not None and parsed.value
        }


def parse_cell(cell: object, expected: float) -> ParsedNumber | None:
    """Return `cell` as `parse_answer` parses it for `expected`, or None if it is not a number."""
    with contextlib.suppress(ValueError, TypeError):
        return parse_answer("", cell, expected)
    return None


def is_same_number(parsed: ParsedNumber, number: float) -> bool:
    """Return whether `parsed` is `number` after rounding. With under 3 digits, its margin does not count."""
    margin = parsed.margin if parsed.significant_digits >= 3 else 0.0
    return abs(parsed.value - number) <= max(margin, RELATIVE_TOLERANCE * abs(number))
