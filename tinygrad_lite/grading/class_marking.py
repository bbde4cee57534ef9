"""`tg.mark`: mark a whole class, and summarise its scores and common mistakes."""

import html
import statistics
from collections import Counter
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeIs

from ..chain_rule.notation import escape_unprintable, format_count, format_list
from ..chain_rule.report import Report, format_html_report, format_html_table
from .answer_table import (
    DataFrame,
    extract_rows,
    validate_columns,
    validate_id_types,
    validate_index,
    warn_of_wrong_variants,
)
from .answers import RawAnswers
from .mutations.catalogue import CAUSE_SUMMARIES
from .submissions import Sheet, Submission
from .variant_matching import find_match

type _Table = list[list[str]]  # the first row is the header


@dataclass(repr=False)
class Marks:
    """The result of `mark`. `.scores` and `.reports` are by student, and `.causes` counts students by cause.

    `.matches` maps each student who submitted the answers to another variant to that variant's student.
    `.unresolved_matches` pairs students who share wrong answers that fit neither variant better.
    """

    reports: dict[Hashable, Report]
    matches: dict[Hashable, Hashable] = field(default_factory=dict)
    unresolved_matches: dict[Hashable, Hashable] = field(default_factory=dict)

    @property
    def scores(self) -> dict[Hashable, float]:
        return {student: report.score for student, report in self.reports.items()}

    @property
    def causes(self) -> Counter[str]:
        cause_counts = Counter(cause for student in self.reports for cause in self._list_causes(student))
        return Counter(dict(cause_counts.most_common()))

    def _list_causes(self, student: Hashable) -> list[str]:
        """Return the distinct causes of the independent errors of `student`."""
        if student in self.matches:
            return ["other-variant"]
        causes = dict.fromkeys(cause for finding in self.reports[student].findings for cause in finding.made)
        return [cause for cause in causes if cause != "follows"]

    def _build_summary_lines(self) -> list[str]:
        """Return the headline, followed by notes on matches, unknown causes and ignored columns."""
        reports = self.reports.values()
        mean_score = statistics.mean(self.scores.values())
        lines = [
            f"{format_count(len(reports), 'student')}. Mean score: {mean_score:.0%}. "
            f"Full marks: {sum(report.ok for report in reports)}."
        ]
        for heading, matches in (
            ("Answers that match another student's variant, given no follow-on credit", self.matches),
            ("Shared wrong answers on different variants, marked as usual", self.unresolved_matches),
        ):
            if matches:
                pairs = [
                    escape_unprintable(f"{student} matches {source}") for student, source in matches.items()
                ]
                lines.append(f"{heading}: {'; '.join(pairs)}.")
        unexplained_count = sum(
            any(not finding.ok and not finding.cause for finding in report.findings)
            for student, report in self.reports.items()
            if student not in self.matches
        )
        if unexplained_count:
            lines.append(f"With a wrong answer that no common mistake explains: {unexplained_count}.")
        ignored_keys = dict.fromkeys(
            escape_unprintable(f"{key!s:.40}") for report in reports for key in report.ignored
        )
        if ignored_keys:
            lines.append(f"Not on the sheet, and so not marked: {format_list(list(ignored_keys))}.")
        return lines

    def _build_tables(self) -> list[_Table]:
        """Return the table of causes, unless it is empty, and the table of students."""
        cause_rows = [
            [str(count), cause, CAUSE_SUMMARIES.get(cause, "")] for cause, count in self.causes.items()
        ]
        student_rows = [
            [
                escape_unprintable(str(student)),
                f"{report.score:.0%}",
                report.first_wrong.key if report.first_wrong else "",
                ", ".join(self._list_causes(student)),
            ]
            for student, report in self.reports.items()
        ]
        tables = [
            [["Students", "Cause", "Mistake"], *cause_rows],
            [["Student", "Score", "First wrong step", "Causes"], *student_rows],
        ]
        return [table for table in tables if len(table) > 1]

    def __repr__(self) -> str:
        lines = self._build_summary_lines()
        for table in self._build_tables():
            widths = [max(map(len, column)) for column in zip(*table)]
            lines += ["", *("  ".join(map(str.ljust, row, widths)).rstrip() for row in table)]
        return "\n".join(lines)

    def _repr_html_(self) -> str:
        html_tables = []
        for header, *rows in self._build_tables():
            html_rows = [[html.escape(cell) for cell in row] for row in rows]
            html_tables.append(format_html_table([[f"<b>{cell}</b>" for cell in header], *html_rows]))
        headline, *notes = self._build_summary_lines()
        return format_html_report(headline, notes, "<br>".join(html_tables))


def mark(sheet_for: Callable[[Any], Sheet], answers: Mapping[Any, RawAnswers | None] | DataFrame) -> Marks:
    """Mark a class. `sheet_for(student)` returns that student's worksheet.

    `answers` maps each student to their answers, or is a DataFrame with a row per student, indexed by
    student, and a column per question. Other columns, such as a form's timestamp, are ignored.
    """
    if not callable(sheet_for):
        raise TypeError(
            "sheet_for must be a function from a student to a worksheet; for one sheet, pass lambda _: sheet"
        )
    rows = extract_rows(answers) if _is_data_frame(answers) else answers
    if not isinstance(rows, Mapping) or not rows:
        raise ValueError(
            f"expected a dict or a DataFrame with the answers of each student, got {answers!r:.60}"
        )
    submissions: dict[Hashable, Submission] = {}
    for student, row in rows.items():
        sheet = sheet_for(student)
        if not hasattr(sheet, "variant"):
            raise TypeError(f"sheet_for({student!r}) must return a worksheet, got {type(sheet).__name__}")
        submissions[student] = Submission(sheet, {} if row is None else row)
    validate_columns(submissions.values(), is_table=_is_data_frame(answers))
    if _is_data_frame(answers):
        validate_index(submissions, answers.index)
        validate_id_types(submissions)
    marks = Marks({student: submission.report for student, submission in submissions.items()})
    for student, submission in submissions.items():
        match = find_match(submission, submissions)
        if match is not None and match.is_source:
            report = submission.sheet.check(submission.row, follow_on_credit=False)
            report.notes.append(
                "These answers match another student's variant, so they earn no follow-on credit."
            )
            marks.reports[student] = report
            marks.matches[student] = match.student
        elif match is not None:
            marks.unresolved_matches[student] = match.student
    warn_of_wrong_variants(submissions, marks.matches)
    return marks


def _is_data_frame(answers: object) -> TypeIs[DataFrame]:
    return hasattr(answers, "columns")
