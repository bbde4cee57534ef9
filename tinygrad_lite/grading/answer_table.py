"""Read a class's table of answers, and reject one whose layout would cost the students marks."""

import re
import warnings
from collections import Counter
from collections.abc import Collection, Hashable, Mapping, Sequence
from typing import Protocol

import numpy as np

from ..chain_rule.notation import escape_unprintable, format_list
from .answers import is_blank
from .submissions import Submission, is_same_number, parse_cell

_ID_HEADER_PATTERN = re.compile(r"(?<![a-z])id\b|number|candidate|matric", re.IGNORECASE)
_NAME_HEADER_PATTERN = re.compile(r"student|name|e-?mail", re.IGNORECASE)


class Series(Protocol):
    """The part of a pandas Series or Index that is used here. pandas is not a dependency."""

    @property
    def name(self) -> Hashable: ...
    @property
    def dtype(self) -> np.dtype[np.generic]: ...
    def tolist(self) -> Sequence[Hashable]: ...
    def __len__(self) -> int: ...


class DataFrame(Protocol):
    """The part of a pandas DataFrame that is used here."""

    @property
    def index(self) -> Series: ...
    @property
    def columns(self) -> Series: ...
    def __getitem__(self, header: Hashable, /) -> Series: ...


def extract_rows(table: DataFrame) -> dict[Hashable, dict[Hashable, object]]:
    """Map each student in the index of `table` to their cells by header. Empty rows are dropped."""
    # One empty row makes pandas read every ID as a float, and 1001.0 may seed another variant than 1001.
    students = [
        int(label) if isinstance(label, float) and label.is_integer() else label
        for label in table.index.tolist()
    ]
    students_by_row = {
        row_index: student
        for row_index, student in enumerate(students)
        if not is_blank(student) or (isinstance(student, str) and student.strip())
    }
    headers = table.columns.tolist()
    _reject_duplicates(students_by_row.values(), "row")
    _reject_duplicates(headers, "column")
    columns = {header: table[header].tolist() for header in headers}
    for row_index in range(len(students)):
        if row_index not in students_by_row and not all(
            is_blank(cells[row_index]) for cells in columns.values()
        ):
            raise ValueError(
                f"row {row_index}, counting from 0, has answers but no student; fill that in, or drop the row"
            )
    return {
        student: {header: cells[row_index] for header, cells in columns.items()}
        for row_index, student in students_by_row.items()
    }


def _reject_duplicates(labels: Collection[Hashable], axis_name: str) -> None:
    if duplicates := [str(label) for label, count in Counter(labels).items() if count > 1]:
        raise ValueError(
            f"`answers` has more than one {axis_name} for {format_list(duplicates)}; keep only one of them"
        )


def validate_columns(submissions: Collection[Submission], is_table: bool) -> None:
    """Raise ValueError if a question has no column, or if some of its answers are under another header.

    Unless `is_table`, a question may be absent if all the keys of `submissions` match a question.
    """
    unmatched_keys = list(
        dict.fromkeys(key for submission in submissions for key in submission.report.ignored)
    )
    questions = dict.fromkeys(key for submission in submissions for key in submission.sheet.answers)
    answered_questions = {key for submission in submissions for key in submission.answers}
    missing_questions = [key for key in questions if key not in answered_questions]
    if unmatched_keys and not answered_questions:
        raise ValueError(
            f"none of {_format_keys(unmatched_keys)} is a question on the sheet; "
            f"rename them to {_format_keys(missing_questions)}"
        )
    if missing_questions and (unmatched_keys or is_table):
        noun = "question" if len(missing_questions) == 1 else "questions"
        message = f"no column matches the {noun} {_format_keys(missing_questions)}. "
        if unmatched_keys:
            message += f"The columns that match no question are {_format_keys(unmatched_keys)}. "
        raise ValueError(
            f"{message}Rename the column that has the answers, or add an empty one if nobody answered"
        )
    misplaced_counts = Counter(
        pair for submission in submissions for pair in _find_misplaced_answers(submission)
    )
    for (question, column), student_count in misplaced_counts.most_common(1):
        if student_count >= 2:
            raise ValueError(
                f"{student_count} students have no answer for the question {question!r}, and its correct "
                f"answer in the column {column!r}, which matches no question. Merge the two columns"
            )


def _find_misplaced_answers(submission: Submission) -> list[tuple[str, Hashable]]:
    """Return (question, column) where `submission` has the question blank, and its answer in that column."""
    cells = dict(submission.row.items())
    return [
        (question, column)
        for question, expected in submission.sheet.answers.items()
        if is_blank(submission.answers.get(question))
        for column in submission.report.ignored
        if (parsed := parse_cell(cells.get(column), expected)) is not None
        and parsed.significant_digits >= 3
        and is_same_number(parsed, expected)
    ]


def validate_index(submissions: Mapping[Hashable, Submission], index: Series) -> None:
    """Raise ValueError if a DataFrame's `index` holds row numbers, and a column identifies the students.

    The index's type is no evidence: pandas stores evenly spaced IDs in a RangeIndex too.
    """
    headers = [str(key) for submission in submissions.values() for key in submission.report.ignored]
    id_headers = [*filter(_ID_HEADER_PATTERN.search, headers), *filter(_NAME_HEADER_PATTERN.search, headers)]
    if index.name is not None or index.dtype.kind not in "iu" or not id_headers:
        return
    if len({submission.sheet.variant for submission in submissions.values()}) == 1:
        return
    is_default_index = set(submissions) == set(range(len(index)))
    if is_default_index or _count_unexplained_first_answers(submissions.values()) > len(submissions) / 2:
        raise ValueError(
            "the index of `answers` holds row numbers, so each row would be marked against the variant of "
            f"its number. Index it by student, as with answers.set_index({id_headers[0]!r}). If those "
            "numbers are the IDs, name the index, as with answers.rename_axis('ID')"
        )


def validate_id_types(submissions: Mapping[Hashable, Submission]) -> None:
    """Raise ValueError if a row such as "Total" made the IDs strings, which seed other variants."""
    string_ids = [student for student in submissions if isinstance(student, str)]
    non_numeric_ids = [student for student in string_ids if not student.strip().isdecimal()]
    half_count = len(submissions) / 2
    is_mostly_numeric = len(string_ids) - len(non_numeric_ids) > half_count
    if (
        non_numeric_ids
        and is_mostly_numeric
        and _count_unexplained_first_answers(submissions.values()) > half_count
    ):
        raise ValueError(
            f"the IDs were read as strings because of {_format_keys(non_numeric_ids)}, and most answers do "
            "not fit the sheets for those strings. Correct or delete those rows, and read the file again"
        )


def warn_of_wrong_variants(
    submissions: Mapping[Hashable, Submission], matched_students: Collection[Hashable]
) -> None:
    """Warn if most `submissions`, apart from those of `matched_students`, seem to be for other sheets."""
    unexplained_count = _count_unexplained_first_answers(
        [submission for student, submission in submissions.items() if student not in matched_students]
    )
    if unexplained_count > max(2, len(submissions) / 2):
        warnings.warn(
            f"{unexplained_count} of {len(submissions)} students have the first answer wrong, for no known "
            f"cause. Check that sheet_for({next(iter(submissions))!r}) is the sheet handed out: "
            "1001 and '1001' seed differently",
            stacklevel=3,
        )


def _count_unexplained_first_answers(submissions: Collection[Submission]) -> int:
    """Count the `submissions` whose first answer is wrong, with no certain cause."""
    findings = [submission.report.findings[0] for submission in submissions]
    return sum(not finding.ok and (finding.cause is None or not finding.is_certain) for finding in findings)


def _format_keys(keys: Collection[object]) -> str:
    return format_list([escape_unprintable(f"{key!s:.80}") for key in keys], 40)
