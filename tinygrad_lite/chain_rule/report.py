"""The result of marking: a finding per answer, printed as text or as an HTML table in a notebook."""

import html
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray


@dataclass
class Finding:
    """The verdict on one answer.

    `.causes` lists every cause that gives the answer's digits, and `.cause` is the likeliest. `.made` lists
    the likeliest cause, or the causes that give the digits only in combination.
    """

    key: str
    ok: bool
    expected: float | NDArray[np.float64]
    answer: str
    causes: list[str] = field(default_factory=list)
    # A message with a derivation is slow to format, so it may be a function that `.message` calls once.
    lazy_message: str | Callable[[], str] = field(default="right", repr=False, compare=False)
    made: list[str] = field(default_factory=list)
    is_certain: bool = True

    def __post_init__(self) -> None:
        self.made = self.made or self.causes[:1]

    @property
    def cause(self) -> str | None:
        return self.causes[0] if self.causes else None

    @property
    def message(self) -> str:
        if not isinstance(self.lazy_message, str):
            self.lazy_message = self.lazy_message()
        return self.lazy_message

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"lazy_message": self.message}

    def __str__(self) -> str:
        subject = f"{self.key} = {self.answer}" if self.answer else self.key
        return f"{subject}: {self.message}"


@dataclass(repr=False)
class Report:
    """The `.findings` for a set of answers, in the order of the calculation. `report[key]` returns one.

    `.score` is the fraction of answers that are correct, or follow from an earlier error. `.moved` names the
    updated weights, and `.notes` state the other assumptions.
    """

    findings: list[Finding]
    score: float
    moved: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    ignored: list[Hashable] = field(default_factory=list)  # keys that are not on a worksheet
    follow_on_credit: bool = True  # whether `score` counts the answers that follow from an earlier error

    @property
    def ok(self) -> bool:
        return self.first_wrong is None

    @property
    def first_wrong(self) -> Finding | None:
        return next((finding for finding in self.findings if not finding.ok), None)

    def __bool__(self) -> bool:
        return self.ok

    def __getitem__(self, key: str) -> Finding:
        return {finding.key: finding for finding in self.findings}[key]

    def _format_headline(self) -> str:
        answer_count = len(self.findings)
        if self.first_wrong is None:
            return "The answer is right." if answer_count == 1 else f"All {answer_count} answers are right."
        correct_count = sum(finding.ok for finding in self.findings)
        headline = (
            f"The first wrong step is {self.first_wrong.key}. Right: {correct_count} of {answer_count}."
        )
        follow_on_count = sum(finding.cause == "follows" for finding in self.findings)
        if self.follow_on_credit and follow_on_count:
            headline += (
                f" With credit for {follow_on_count} more, for following on, the score is {self.score:.0%}."
            )
        return headline

    def _sort_findings_for_display(self) -> list[Finding]:
        """Return the wrong findings, and then the correct ones."""
        return sorted(self.findings, key=lambda finding: finding.ok)

    def __repr__(self) -> str:
        lines = [
            f"{'✓' if finding.ok else '✗'} {finding}".replace("\n", "\n    ")
            for finding in self._sort_findings_for_display()
        ]
        return "\n".join([self._format_headline(), *self.notes, "", *lines])

    def _repr_html_(self) -> str:
        table = format_html_table(map(_format_html_cells, self._sort_findings_for_display()))
        return format_html_report(self._format_headline(), self.notes, table)


def _format_html_cells(finding: Finding) -> list[str]:
    verdict, _, details = html.escape(finding.message).partition("\n")
    if details:
        verdict += f"<pre>{details}</pre>"
    return ["✓" if finding.ok else "<b>✗</b>", html.escape(finding.key), html.escape(finding.answer), verdict]


def format_html_table(rows: Iterable[Sequence[str]]) -> str:
    """Return an HTML table of `rows`, whose cells must be escaped already."""
    format_cell = '<td style="text-align:left;vertical-align:top">{}</td>'.format
    return "<table>" + "".join(f"<tr>{''.join(map(format_cell, row))}</tr>" for row in rows) + "</table>"


def format_html_report(headline: str, notes: Iterable[str], body_html: str) -> str:
    """Return the plain text of `headline` and `notes` above `body_html`, in a block that MathJax skips."""
    header = f"<p><b>{html.escape(headline)}</b>{''.join(f'<br>{html.escape(note)}' for note in notes)}</p>"
    return f'<div class="tex2jax_ignore mathjax_ignore">{header}{body_html}</div>'
