"""Simulate a set of hypotheses, and measure how well each one fits a student's answers."""

import math
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

import numpy as np

from .batched_ops import Batch, BoolArray, FloatArray
from .exercise import Exercise
from .fault_simulator import FaultSimulator, Hypothesis
from .mutations.mutation import Mutation
from .tolerance import Answer, Tolerance

# Limits on one simulation. On a large graph, only the likelier hypotheses are tested.
MAX_ELEMENT_COUNT = 4_000_000  # hypotheses × nodes
MAX_FAULT_COUNT = 200_000
MIN_HYPOTHESIS_LIMIT = 50


@dataclass(frozen=True)
class Evidence:
    """One student's answers to `exercise`, against which hypotheses are tested."""

    exercise: Exercise
    tolerance: Tolerance
    answers: Sequence[Answer]
    wrong_answers: Collection[Answer]
    propagated_answers: Sequence[Answer]  # those that later answers were computed from
    estimate_slack: Callable[[Answer], float]  # the error that rounding may add to a mutation's prediction

    def compute_match_probability(self, answer: Answer, distance: Batch) -> Batch:
        """Return the probability that a random number, from ½ to 2 × `answer`, is within `distance`."""
        radius = np.maximum(distance, self.tolerance.compute_padded_margin(answer))
        probability: Batch = np.maximum(2 * radius / (abs(answer.value) or 1.0) / math.log(4), 1e-15)
        return probability


class Fit(NamedTuple):
    """One answer compared with each hypothesis."""

    predictions: FloatArray
    distances: FloatArray  # inf where the hypothesis does not change the quantity
    is_changed: BoolArray
    is_match: BoolArray
    baseline_distance: float  # with no mutation, but computed from the student's earlier answers


class HypothesisSet:
    """The applicable `hypotheses`, up to the size limits, simulated together against `evidence`.

    Each is simulated twice: from all the student's answers, and from only the wrong ones, with the other
    numbers at full precision.
    """

    def __init__(self, evidence: Evidence, hypotheses: Iterable[Hypothesis]) -> None:
        self._evidence = evidence
        self.hypotheses = _select_hypotheses(hypotheses, evidence.exercise)
        run_size = len(self.hypotheses) + 1  # the first element of a run has no mutation
        has_correct_answers = any(
            answer not in evidence.wrong_answers for answer in evidence.propagated_answers
        )
        self._run_count = 2 if has_correct_answers else 1
        submitted_answers = {
            answer.quantity: (
                answer.value
                if answer in evidence.wrong_answers
                else np.repeat([answer.value, np.nan], run_size)
            )
            for answer in evidence.propagated_answers
        }
        self._simulator = FaultSimulator(
            evidence.exercise, [(), *self.hypotheses] * self._run_count, submitted_answers
        )
        self._fit_cache: dict[Answer, Fit] = {}

    def get_fit(self, answer: Answer) -> Fit:
        if answer not in self._fit_cache:
            self._fit_cache[answer] = self._compute_fit(answer)
        return self._fit_cache[answer]

    def _compute_fit(self, answer: Answer) -> Fit:
        """Compare `answer` with each hypothesis, in whichever run predicts it more closely."""
        runs = self._simulator.compute_array(answer.quantity).reshape(self._run_count, -1)
        baselines = runs[:, :1]
        predictions = runs[:, 1:]
        is_changed = abs(predictions - baselines) > 1e-12 * abs(baselines)
        run_distances = np.where(is_changed, abs(predictions - answer.value), np.inf)
        distances = run_distances.min(0)
        # A rounding hypothesis models the rounding itself, so it gets no slack.
        is_rounding = np.array([hypothesis[0].cause == "rounding" for hypothesis in self.hypotheses], bool)
        slack = np.where(is_rounding, 0.0, self._evidence.estimate_slack(answer)) + 1e-11 * abs(answer.value)
        return Fit(
            predictions=predictions[run_distances.argmin(0), np.arange(len(self.hypotheses))],
            distances=distances,
            is_changed=is_changed[0],
            is_match=distances <= self._evidence.tolerance.compute_padded_margin(answer) + slack,
            baseline_distance=abs(runs[0, 0] - answer.value),
        )

    def compute_ranks(self, answer: Answer) -> FloatArray:
        """Count the distinct predictions within a factor of 2 of `answer`, up to that of each hypothesis."""
        fit = self.get_fit(answer)
        ratios = np.nan_to_num(fit.predictions / (answer.value or 1.0))
        nearby_indices = np.flatnonzero((ratios > 0.5) & (ratios < 2) & np.isfinite(fit.distances))
        bin_width = max(float(self._evidence.compute_match_probability(answer, 0.0)), 1e-9)
        bins = np.round(np.log(ratios[nearby_indices]) / bin_width)
        _, first_indices, bin_indices = np.unique(bins, return_index=True, return_inverse=True)
        ranks = np.ones(len(self.hypotheses))
        ranks[nearby_indices] = first_indices.argsort().argsort()[bin_indices] + 1
        return ranks

    def compute_refuted_mask(self) -> BoolArray:
        """Return whether each hypothesis would have made a correct answer wrong.

        A refuted mistake may still have been made once.
        """
        is_refuted = np.zeros(len(self.hypotheses), bool)
        for answer in self._evidence.answers:
            if answer not in self._evidence.wrong_answers:
                fit = self.get_fit(answer)
                is_refuted |= fit.is_changed & ~fit.is_match
        return is_refuted


def _select_hypotheses(candidates: Iterable[Hypothesis], exercise: Exercise) -> list[Hypothesis]:
    """Return the first `candidates` whose mutations all apply to `exercise`, within the size limits."""
    node_count = len(exercise.first_pass.full_graph.forward_values)
    hypotheses = []
    fault_count = 0
    counted_mutations: set[Mutation] = set()
    for hypothesis in islice(candidates, max(MIN_HYPOTHESIS_LIMIT, MAX_ELEMENT_COUNT // node_count)):
        if fault_count >= MAX_FAULT_COUNT:
            break
        if all(mutation.faults for mutation in hypothesis):
            hypotheses.append(hypothesis)
            fault_count += sum(
                len(mutation.faults) for mutation in hypothesis if mutation not in counted_mutations
            )
            counted_mutations.update(hypothesis)
    return hypotheses
