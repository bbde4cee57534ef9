"""Find submissions whose answers belong to another student's variant.

Such answers are consistent with each other, so they would earn follow-on credit without any work.
"""

from collections.abc import Hashable, Mapping
from typing import NamedTuple

from ..chain_rule.report import Finding
from .submissions import Submission, is_same_number

MAX_CANDIDATE_COUNT = 3  # each takes two more runs of `check`
MIN_SOURCE_SCORE = 2 / 3  # of the shared answers, on the sheet that they are attributed to


class Match(NamedTuple):
    student: Hashable
    is_source: bool  # whether the answers fit that student's sheet; otherwise their origin is unknown


def find_match(submission: Submission, submissions: Mapping[Hashable, Submission]) -> Match | None:
    """Return the student on another variant in `submissions` whose numbers `submission` repeats."""
    if submission.report.ok or len(submission.parsed_answers) < 2:
        return None
    answers = {key: submission.answers[key] for key in submission.parsed_answers}
    findings = submission.report.findings
    if not answers.keys() <= {finding.key for finding in findings}:  # the row spells its keys differently
        findings = submission.sheet.check(answers).findings
    errors = [finding for finding in findings if not finding.ok and finding.key in answers]
    candidates = [
        (student, shared_keys)
        for student, other_submission in submissions.items()
        if other_submission.sheet.variant != submission.sheet.variant
        and _is_significant(
            shared_keys := _find_shared_keys(submission, other_submission), errors, len(answers)
        )
    ]
    candidates.sort(key=lambda pair: (-_count_key_matches(submission, submissions[pair[0]]), -len(pair[1])))
    match = None
    for student, shared_keys in candidates[:MAX_CANDIDATE_COUNT]:
        shared_answers = {key: answers[key] for key in shared_keys}
        assigned_score = _score_answers(submission, shared_answers)
        candidate_score = _score_answers(submissions[student], shared_answers)
        if candidate_score > assigned_score and candidate_score >= MIN_SOURCE_SCORE:
            return Match(student, is_source=True)
        if match is None and not (assigned_score > candidate_score and assigned_score >= MIN_SOURCE_SCORE):
            match = Match(student, is_source=False)
    return match


def _find_shared_keys(submission: Submission, other_submission: Submission) -> set[str]:
    """Return the keys at which `submission` equals the answers or the answer key of `other_submission`."""
    answer_key = other_submission.sheet.answers
    other_answers = other_submission.parsed_answers
    return {
        key
        for key, parsed in submission.parsed_answers.items()
        if key in answer_key
        and (
            is_same_number(parsed, answer_key[key])
            or (key in other_answers and is_same_number(parsed, other_answers[key].value))
        )
    }


def _is_significant(shared_keys: set[str], errors: list[Finding], answer_count: int) -> bool:
    """Return whether chance or a common mistake cannot account for the `errors` at `shared_keys`.

    One error can equal another variant's number by chance, and its follow-on answers then match too.
    """
    shared_errors = [finding for finding in errors if finding.key in shared_keys]
    independent_errors = [finding for finding in shared_errors if finding.cause != "follows"]
    if len(shared_errors) < 2 or all(map(_is_explained, independent_errors)):
        return False
    shared_fraction = len(shared_errors) / len(errors)
    return (
        len(shared_keys) == answer_count
        or (len(independent_errors) >= 2 and shared_fraction >= 0.8)
        or (len(independent_errors) >= 4 and shared_fraction >= 0.5)
    )


def _is_explained(finding: Finding) -> bool:
    return finding.ok or (finding.cause is not None and finding.is_certain)


def _count_key_matches(submission: Submission, other_submission: Submission) -> int:
    """Count the answers of `submission` that are in the answer key of `other_submission`."""
    answer_key = other_submission.sheet.answers
    return sum(
        key in answer_key and is_same_number(parsed, answer_key[key])
        for key, parsed in submission.parsed_answers.items()
    )


def _score_answers(submission: Submission, answers: Mapping[str, object]) -> float:
    """Return the fraction of `answers` that are correct or diagnosed on the sheet of `submission`."""
    findings = submission.sheet.check(answers).findings
    return sum(_is_explained(finding) for finding in findings if finding.key in answers) / len(answers)
