"""Decide whether each answer is correct, follows from an earlier error, or has a cause of its own."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, partial

import numpy as np

from ..chain_rule.report import Finding
from .answers import MAX_DIGITS, compute_rounding_bound
from .batched_ops import Batch
from .diagnosis import Diagnoser, Diagnosis
from .fault_simulator import FaultSimulator
from .feedback import FindingBuilder
from .hypotheses import Evidence
from .keys import Quantity
from .mutations.mutation import Mutation
from .mutations.rounding import keeps_three_digits
from .rounding_error import RoundingErrorEstimator
from .tolerance import MIN_WORKING_DIGITS, Answer, Tolerance

MAX_TRACKED_ERRORS = 500  # wrong answers whose effect on later answers is simulated


class Marker:
    """Marks `answers`, which are in the order of the calculation, against `answer_key` within `tolerance`.

    `weight_note` says which weights were assumed to be updated. It ends each verdict that depends on that.
    """

    def __init__(
        self, answer_key: FaultSimulator, answers: Sequence[Answer], tolerance: Tolerance, weight_note: str
    ) -> None:
        self._exercise = answer_key.exercise
        self._answers = answers
        self._tolerance = tolerance
        self._finding_builder = FindingBuilder(answer_key, tolerance, weight_note)
        self._estimators: dict[tuple[int | None, bool], RoundingErrorEstimator] = {}
        self._working_digits = _estimate_working_digits(answers, tolerance)
        self._wrong_answers = dict.fromkeys(answer for answer in answers if not self._is_correct(answer))
        # Nothing is computed from a wrong 0 or a copied weight, so neither can earn follow-on credit.
        self._propagated_answers = [
            answer
            for answer in answers
            if math.isfinite(answer.value) and not (answer.is_trivial and answer in self._wrong_answers)
        ]

    def mark_answers(self) -> list[Finding]:
        """Return a finding for each answer, in order."""
        findings: dict[Answer, Finding] = {}
        for answer in self._answers:
            if answer in self._wrong_answers:
                findings[answer] = self._mark_wrong_answer(answer, findings)
            else:
                findings[answer] = self._mark_correct_answer(answer)
        return list(findings.values())

    # The allowance for rounding

    def _estimate_rounding_error(self, answer: Answer, from_submitted: bool = False) -> float:
        """Return how far careful rounding can move `answer`.

        With `from_submitted`, the calculation starts from the student's earlier answers. A 0 or a copied
        weight is allowed only float32's error.
        """
        previous_value = answer.previous_value
        if previous_value is not None and answer.quantity.name in self._exercise.weight_names:
            is_copy = answer.is_close_to(previous_value, answer.parsed.margin if answer.value else 0.0)
            is_calculated = from_submitted or not is_copy
        else:
            is_calculated = answer.value != 0
        digits = self._working_digits[answer] if is_calculated else None
        if (digits, from_submitted) not in self._estimators:
            submitted_answers = self._build_submitted_intervals() if from_submitted else {}
            estimator = RoundingErrorEstimator(self._exercise, digits, submitted_answers)
            self._estimators[digits, from_submitted] = estimator
        return self._estimators[digits, from_submitted].estimate_bound(answer.quantity)

    def _build_submitted_intervals(self) -> dict[Quantity, tuple[float, float]]:
        """Map the quantity of each propagated answer to its (value, margin). An exact one has no margin."""
        intervals = {}
        for answer in self._propagated_answers:
            is_exact = answer.is_close_to(answer.expected)
            margin = 0.0 if is_exact else self._tolerance.compute_margin(answer, answer.value)
            intervals[answer.quantity] = answer.value, margin
        return intervals

    def _estimate_slack(self, answer: Answer) -> float:
        """Return the rounding error of a mutation's prediction: about the relative error of the true one."""
        previous_value = answer.previous_value or 0.0
        unit = max(compute_rounding_bound(1.0, self._working_digits[answer]), 3e-7)
        rounding_error = self._estimate_rounding_error(answer)
        relative_error = rounding_error / (abs(answer.expected - previous_value) or math.inf)
        relative_error = min(max(relative_error, 3 * unit), 60 * unit)
        return max(relative_error * abs(answer.value - previous_value), rounding_error)

    def _matches_number(self, answer: Answer, number: float, estimate_error: Callable[[], float]) -> bool:
        """Return whether `answer` is `number`, to its last digit or else within `estimate_error()` more."""
        margin = self._tolerance.compute_margin(answer, number)
        if answer.is_close_to(number, margin):
            return True
        if answer.parsed.significant_digits < self._tolerance.get_minimum_digits(answer):
            # The implied zeros stand for all the working digits.
            margin = min(margin, compute_rounding_bound(answer.value, self._working_digits[answer]))
        return answer.is_close_to(number, margin + estimate_error())

    def _is_correct(self, answer: Answer) -> bool:
        if self._tolerance.rtol is None:
            return self._matches_number(
                answer, answer.expected, partial(self._estimate_rounding_error, answer)
            )
        margin = self._tolerance.rtol * abs(answer.expected)
        if answer.is_trivial:
            margin = min(margin, self._tolerance.compute_margin(answer, answer.expected))
        return answer.is_close_to(answer.expected, margin)

    def _is_carefully_rounded(self, answer: Answer) -> bool:
        """Return whether `answer` is precise enough for later answers to be computed from it."""
        if answer not in self._propagated_answers:
            return True
        digits = min(MIN_WORKING_DIGITS, self._tolerance.digits or MIN_WORKING_DIGITS)
        margin = max(compute_rounding_bound(answer.expected, digits), self._estimate_rounding_error(answer))
        return answer.is_close_to(answer.expected, margin)

    # Follow-on errors

    @cached_property
    def _tracked_errors(self) -> list[Answer]:
        errors = [answer for answer in self._propagated_answers if answer in self._wrong_answers]
        return errors[:MAX_TRACKED_ERRORS]

    @cached_property
    def _follow_on_simulator(self) -> FaultSimulator:
        """Element 0 continues from the student's answers. Element i also perturbs tracked error i."""
        batch_size = len(self._tracked_errors) + 1
        perturbations = {
            error: 1e-6 * (abs(error.value) + 1e-3) * (np.arange(batch_size) == index)
            for index, error in enumerate(self._tracked_errors, 1)
        }
        submitted_answers: dict[Quantity, Batch] = {
            answer.quantity: answer.value + perturbations[answer] if answer in perturbations else answer.value
            for answer in self._propagated_answers
        }
        return FaultSimulator(self._exercise, [()] * batch_size, submitted_answers)

    # The verdicts

    @cached_property
    def _diagnoser(self) -> Diagnoser:
        evidence = Evidence(
            self._exercise,
            self._tolerance,
            self._answers,
            self._wrong_answers,
            self._propagated_answers,
            self._estimate_slack,
        )
        return Diagnoser(evidence)

    def _mark_correct_answer(self, answer: Answer) -> Finding:
        """Mark an `answer` that is within the tolerance. It is still wrong if a mutation gives its digits."""
        error = abs(answer.value - answer.expected)
        is_error_measurable = error > 40 * max(answer.parsed.margin, 1e-11 * abs(answer.value))
        should_diagnose = is_error_measurable and not answer.is_trivial and self._tolerance.rtol is None
        if should_diagnose and (diagnosis := self._diagnoser.diagnose_small_error(answer)):
            return self._finding_builder.report_diagnosis(answer, diagnosis)
        is_rounded = not answer.is_close_to(answer.expected, answer.parsed.margin)
        return self._finding_builder.report_correct(answer, is_rounded)

    def _mark_wrong_answer(self, answer: Answer, earlier_findings: Mapping[Answer, Finding]) -> Finding:
        """Mark an `answer` outside the tolerance, first testing whether it follows from earlier answers."""
        follow_on_value, *perturbed_values = self._follow_on_simulator.compute_array(answer.quantity).tolist()
        is_affected = abs(follow_on_value - answer.expected) > 1e-12 * abs(follow_on_value)
        earlier_errors = {
            error: perturbed_value
            for error, perturbed_value in zip(self._tracked_errors, perturbed_values)
            if error in earlier_findings and not earlier_findings[error].ok
        }
        source_error = next(
            (
                error
                for error, perturbed_value in earlier_errors.items()
                if perturbed_value != follow_on_value
            ),
            None,
        )
        if source_error is None and is_affected and answer.is_trivial:
            # A perturbation has no effect through a ReLU that the error made inactive.
            source_error = next(reversed(earlier_errors), None)
        estimate_error = partial(
            self._estimate_rounding_error, answer, from_submitted=source_error is not None
        )
        if source_error is not None:
            if self._matches_number(answer, follow_on_value, estimate_error):
                return self._finding_builder.report_follow_on(answer, source_error)
        elif is_affected and self._matches_number(answer, follow_on_value, estimate_error):
            if self._tolerance.rtol is None and all(map(self._is_carefully_rounded, earlier_findings)):
                return self._finding_builder.report_correct(answer, is_rounded=True)
            return self._finding_builder.report_rounded_inputs(answer)
        return self._mark_independent_error(answer, follow_on_value, source_error)

    def _mark_independent_error(
        self, answer: Answer, follow_on_value: float, source_error: Answer | None
    ) -> Finding:
        """Mark an `answer` that matches neither the expected number nor `follow_on_value`.

        `source_error` is the first earlier wrong answer that it depends on.
        """
        margin = answer.parsed.margin
        digits = answer.parsed.significant_digits
        reference_values = answer.expected, follow_on_value
        is_too_short = digits < self._tolerance.compute_requested_digits(answer) and any(
            answer.is_close_to(x, margin) for x in reference_values
        )
        if is_too_short and (answer.value or abs(answer.expected) < 0.05):
            return self._finding_builder.report_too_few_digits(answer)
        if answer.is_trivial and answer.value:
            return self._finding_builder.report_missing_update(answer)
        is_truncated = any(answer.is_close_to(x - math.copysign(margin, x), margin) for x in reference_values)
        if is_truncated and digits >= MIN_WORKING_DIGITS:
            truncation = Mutation("rounding", "the last digit is cut off instead of rounded", {})
            alternatives = tuple(self._diagnoser.find_common_mutations(answer))
            return self._finding_builder.report_diagnosis(answer, Diagnosis((truncation,), 1.0, alternatives))
        if diagnosis := self._diagnoser.diagnose_answer(answer):
            return self._mark_diagnosed_answer(answer, diagnosis, source_error)
        if is_too_short:
            return self._finding_builder.report_too_few_digits(answer)
        return self._finding_builder.report_unknown_cause(answer)

    def _mark_diagnosed_answer(
        self, answer: Answer, diagnosis: Diagnosis, source_error: Answer | None
    ) -> Finding:
        """Report `diagnosis`, unless it is acceptable rounding or repeats the cause of `source_error`."""
        if self._tolerance == Tolerance() and any(map(keeps_three_digits, diagnosis.alternatives)):
            error = RoundingErrorEstimator(self._exercise, MIN_WORKING_DIGITS).estimate_bound(answer.quantity)
            if self._matches_number(answer, answer.expected, lambda: error):
                return self._finding_builder.report_correct(answer, is_rounded=True)
        # The loss after an update repeats the whole calculation, including a mistake already reported.
        if (
            source_error is not None
            and diagnosis.is_repeated
            and self._exercise.depends_on_weight_selection(answer.quantity)
        ):
            return self._finding_builder.report_follow_on(answer, source_error)
        return self._finding_builder.report_diagnosis(answer, diagnosis)


def _estimate_working_digits(answers: Sequence[Answer], tolerance: Tolerance) -> dict[Answer, int]:
    """Map each of `answers` to its working precision. An earlier, shorter answer may have been its input."""
    working_digits = {}
    digit_limit = MAX_DIGITS
    for answer in answers:
        working_digits[answer] = min(digit_limit, tolerance.estimate_working_digits(answer))
        if not answer.is_close_to(answer.expected) and not answer.is_trivial:
            digit_limit = working_digits[answer]
    return working_digits
