"""Search the catalogue of mutations for the cause of a wrong answer.

Among hundreds of hypotheses, some are close to any number. So a hypothesis is reported only if its p-value is
small: the probability that a random answer would be as close to it, or to any likelier hypothesis.
"""

import math
from collections.abc import Callable, Hashable, Iterable, Iterator
from functools import cached_property
from itertools import chain, combinations, product
from typing import NamedTuple

import numpy as np

from ..chain_rule.path_analysis import PathAnalysis
from .batched_ops import FloatArray
from .fault_simulator import Hypothesis
from .hypotheses import Evidence, HypothesisSet
from .mutations.catalogue import MutationCatalogue
from .mutations.mutation import Mutation
from .tolerance import Answer

MAX_P_VALUE = 0.009
MAX_PAIRED_MUTATIONS = 40
MAX_UNFILTERED_NODE_COUNT = 200  # in a larger graph, only nodes that affect the wrong gradients are mutated
_REFUTATION_PENALTY = 30
_REPEATED_MISTAKE_RANK = 0.1


class Diagnosis(NamedTuple):
    """The likeliest cause of one wrong answer."""

    mutations: Hypothesis
    p_value: float
    alternatives: tuple[Mutation, ...] = ()  # the mutations that give the same digits
    is_certain: bool = True
    is_repeated: bool = False  # whether all of `mutations` were reported for an earlier answer


class _Candidate(NamedTuple):
    """A single mutation that gives an answer's digits."""

    mutation: Mutation
    prediction: float
    is_refuted: bool
    rank: float


class Diagnoser:
    """Diagnoses the answers in `evidence`. A mutation found for one answer is likelier for later ones."""

    def __init__(self, evidence: Evidence) -> None:
        self._evidence = evidence
        self._graph = evidence.exercise.first_pass.graph
        self._reported_mutations: list[Mutation] = []
        self._hypothesis_sets: dict[Hashable, HypothesisSet] = {}

    def diagnose_answer(self, answer: Answer) -> Diagnosis | None:
        """Return the cause of the wrong `answer`, or None if no hypothesis fits it better than chance."""
        if not math.isfinite(answer.value):
            return None
        digits = answer.parsed.significant_digits
        with np.errstate(all="ignore"):
            if digits <= 2 and (diagnosis := self._diagnose_short_answer(answer, 0.0)):
                return diagnosis
            if not answer.value:
                return None
            diagnosis = self._search_hypotheses(answer)
            if diagnosis is None:
                is_short = digits <= (2 if self._evidence.tolerance.digits else 3)
                return self._diagnose_short_answer(answer, answer.parsed.margin) if is_short else None
        new_mutations = [
            mutation for mutation in diagnosis.mutations if mutation not in self._reported_mutations
        ]
        self._reported_mutations += new_mutations
        return diagnosis._replace(is_repeated=not new_mutations)

    def diagnose_small_error(self, answer: Answer) -> Diagnosis | None:
        """For an `answer` that rounding could explain, return a mutation that gives its exact digits."""
        error = abs(answer.value - answer.expected)
        margin = max(answer.parsed.margin, 1e-11 * abs(answer.value))
        hypothesis_set = self._single_mutation_set
        with np.errstate(all="ignore"):
            fit = hypothesis_set.get_fit(answer)
        match_indices = np.flatnonzero(fit.distances <= margin)
        if not len(match_indices) or fit.baseline_distance <= 4 * margin:
            return None
        prefix = slice(match_indices[0] + 1)  # the first match, and all likelier hypotheses
        nearby_predictions = fit.predictions[prefix][fit.distances[prefix] < 2 * error]
        p_value = len(np.unique(np.round(nearby_predictions / margin / 2))) * margin / error
        if p_value > 3 * MAX_P_VALUE:
            return None
        matches = [hypothesis_set.hypotheses[index] for index in match_indices]
        self._reported_mutations += matches[0]
        return Diagnosis(matches[0], p_value, tuple(mutation for (mutation,) in matches))

    def find_common_mutations(self, answer: Answer) -> list[Mutation]:
        """Return the common single mutations that give the digits of `answer`, likeliest first."""
        hypothesis_set = self._single_mutation_set
        with np.errstate(all="ignore"):
            distances = hypothesis_set.get_fit(answer).distances
        match_indices = np.flatnonzero(distances <= answer.parsed.margin)
        mutations = [hypothesis_set.hypotheses[index][0] for index in match_indices]
        return [mutation for mutation in mutations if mutation.rarity == 0]

    # The hypotheses

    @cached_property
    def _catalogue(self) -> MutationCatalogue:
        graph = self._graph
        relevant_nodes = set(graph.named_nodes)
        wrong_gradient_names = {
            answer.quantity.name
            for answer in self._evidence.wrong_answers
            if answer.quantity.category == "derivative"
        }
        if (
            len(relevant_nodes) > MAX_UNFILTERED_NODE_COUNT
            and wrong_gradient_names
            and wrong_gradient_names <= graph.nodes_by_name.keys()
        ):
            paths = PathAnalysis(graph)
            relevant_nodes = {
                node
                for name in wrong_gradient_names
                for node in paths.find_nodes_between(graph.output, graph.nodes_by_name[name])
            }
        return MutationCatalogue(self._evidence.exercise, relevant_nodes)

    def _get_hypothesis_set(
        self, cache_key: Hashable, build_hypotheses: Callable[[], Iterable[Hypothesis]]
    ) -> HypothesisSet:
        if cache_key not in self._hypothesis_sets:
            self._hypothesis_sets[cache_key] = HypothesisSet(self._evidence, build_hypotheses())
        return self._hypothesis_sets[cache_key]

    @cached_property
    def _single_mutation_set(self) -> HypothesisSet:
        catalogue = self._catalogue
        mutations = chain(catalogue.systematic_mutations, catalogue.iterate_single_site_mutations())
        return HypothesisSet(self._evidence, zip(mutations))

    def _get_path_subset_set(self, name: str) -> HypothesisSet:
        return self._get_hypothesis_set(
            ("path subsets", name), lambda: zip(self._catalogue.iterate_path_subsets(name))
        )

    def _iterate_hypothesis_sets(self, answer: Answer) -> Iterator[HypothesisSet]:
        """Yield the sets to test for `answer`, likeliest first. Each is simulated only when it is reached."""
        reported_mutations = tuple(self._reported_mutations)
        category, name, _, _ = answer.quantity
        if len(reported_mutations) > 1:
            yield self._get_hypothesis_set(
                ("reported", reported_mutations),
                lambda: [*combinations(reported_mutations, 2), reported_mutations],
            )
        yield self._single_mutation_set
        if abs(answer.value - answer.expected) < 0.5 * abs(answer.expected) + 0.01:
            yield self._get_hypothesis_set(
                "rounding", lambda: zip(self._catalogue.iterate_rounding_mutations())
            )
        depends_on_gradient = category != "value" or name in self._evidence.exercise.weight_names
        if depends_on_gradient and name in self._graph.nodes_by_name:
            yield self._get_path_subset_set(name)
        applicable_mutations = [
            mutation for mutation in self._catalogue.systematic_mutations if mutation.faults
        ]
        paired_mutations = applicable_mutations[:MAX_PAIRED_MUTATIONS]
        if reported_mutations:
            yield self._get_hypothesis_set(
                ("reported and new", reported_mutations),
                lambda: (
                    pair for pair in product(reported_mutations, paired_mutations) if len(set(pair)) == 2
                ),
            )
        yield self._get_hypothesis_set(
            "pairs",
            lambda: sorted(
                combinations(paired_mutations, 2), key=lambda pair: pair[0].rarity + pair[1].rarity
            ),
        )

    # The ranking

    def _search_hypotheses(self, answer: Answer) -> Diagnosis | None:
        """Return the diagnosis of `answer` with the lowest p-value under `MAX_P_VALUE`, stopping early."""
        best_diagnosis: Diagnosis | None = None
        tested_count = 0.0
        for hypothesis_set in self._iterate_hypothesis_sets(answer):
            if not hypothesis_set.hypotheses:
                continue
            # Rounding is common, so it ranks before most of the single-site mutations tested earlier.
            is_rounding = hypothesis_set.hypotheses[0][0].cause == "rounding"
            rank_offset = tested_count / 3 if is_rounding else tested_count
            ranks = hypothesis_set.compute_ranks(answer)
            p_values = self._compute_p_values(hypothesis_set, answer, rank_offset + ranks)
            tested_count += ranks.max()
            lowest_p_value = p_values.min()
            if lowest_p_value < (MAX_P_VALUE if best_diagnosis is None else best_diagnosis.p_value):
                best_diagnosis = self._select_diagnosis(hypothesis_set, answer, p_values)
            if lowest_p_value < MAX_P_VALUE / 4:
                break
        return best_diagnosis

    def _compute_p_values(
        self, hypothesis_set: HypothesisSet, answer: Answer, ranks: FloatArray
    ) -> FloatArray:
        """Return each hypothesis's p-value for `answer`, or inf if it does not match.

        `ranks` counts the predictions tested up to each one. The p-value is lower for a hypothesis that has
        been reported already, or that also matches other wrong answers.
        """
        evidence = self._evidence
        fit = hypothesis_set.get_fit(answer)
        is_reported = [
            all(mutation in self._reported_mutations for mutation in hypothesis)
            for hypothesis in hypothesis_set.hypotheses
        ]
        ranks = np.where(is_reported, _REPEATED_MISTAKE_RANK, ranks)
        p_values = np.where(
            fit.is_match, ranks * evidence.compute_match_probability(answer, fit.distances), np.inf
        )
        if not fit.is_match.any():
            return p_values
        for other_answer in evidence.wrong_answers:
            if other_answer is not answer and not other_answer.is_trivial:
                other_fit = hypothesis_set.get_fit(other_answer)
                probabilities = evidence.compute_match_probability(other_answer, other_fit.distances)
                p_values *= np.where(other_fit.is_match, np.minimum(1, 30 * probabilities), 1)
        return p_values

    def _select_diagnosis(
        self, hypothesis_set: HypothesisSet, answer: Answer, p_values: FloatArray
    ) -> Diagnosis:
        """Return the hypothesis with the lowest of `p_values`, after a penalty on the refuted ones."""
        hypotheses = hypothesis_set.hypotheses
        penalties = np.where(hypothesis_set.compute_refuted_mask(), _REFUTATION_PENALTY, 1)
        scores = np.where(p_values < MAX_P_VALUE, p_values * penalties, np.inf)
        best_index = int(np.flatnonzero(scores <= 1.001 * scores.min())[0])
        best_hypothesis = hypotheses[best_index]
        p_value = float(p_values[best_index])
        fit = hypothesis_set.get_fit(answer)
        margin = self._evidence.tolerance.compute_padded_margin(answer) + 1e-9 * abs(answer.value)
        has_same_digits = abs(fit.predictions - fit.predictions[best_index]) <= margin
        alternatives = tuple(
            mutation
            for index in np.flatnonzero(fit.is_match & has_same_digits)
            if len(hypotheses[index]) == 1 or not set(hypotheses[index]).isdisjoint(best_hypothesis)
            for mutation in hypotheses[index]
        )
        # Under any mistake a new value stays near the previous one, so only its change is evidence.
        change = abs(answer.value - (answer.previous_value or 0.0))
        is_certain = p_value * abs(answer.value) <= 10 * MAX_P_VALUE * change
        return Diagnosis(best_hypothesis, p_value, alternatives, is_certain)

    def _diagnose_short_answer(self, answer: Answer, margin: float) -> Diagnosis | None:
        """Return the likeliest mutation within `margin` of `answer`, as uncertain: many fit so few digits."""
        candidates = self._find_candidates(self._single_mutation_set, answer, margin)
        category, name, _, _ = answer.quantity
        if category == "derivative" and name in self._graph.nodes_by_name:
            candidates += self._find_candidates(self._get_path_subset_set(name), answer, margin)
        candidates.sort(
            key=lambda candidate: (
                candidate.mutation not in self._reported_mutations,
                candidate.is_refuted,
                candidate.mutation.cause != "missing-path",
            )
        )
        plausible_candidates = candidates
        if margin:  # an inexact match is accepted only for a common mistake
            plausible_candidates = [candidate for candidate in candidates if candidate.mutation.rarity == 0]
        if answer.parsed.significant_digits > 2:
            probability = self._evidence.compute_match_probability(answer, 0.0)
            plausible_candidates = [
                candidate
                for candidate in plausible_candidates
                if candidate.rank * probability < 4 * MAX_P_VALUE
            ]
        if not plausible_candidates:
            return None
        best_candidate = plausible_candidates[0]
        alternatives = tuple(
            candidate.mutation
            for candidate in candidates
            if candidate.mutation.rarity == 0
            or math.isclose(candidate.prediction, best_candidate.prediction, rel_tol=1e-9)
        )
        return Diagnosis((best_candidate.mutation,), 1.0, alternatives, is_certain=False)

    def _find_candidates(
        self, hypothesis_set: HypothesisSet, answer: Answer, margin: float
    ) -> list[_Candidate]:
        """Return the single mutations in `hypothesis_set` whose prediction is within `margin` of `answer`."""
        if not hypothesis_set.hypotheses:
            return []
        is_refuted = hypothesis_set.compute_refuted_mask()
        ranks = hypothesis_set.compute_ranks(answer)
        fit = hypothesis_set.get_fit(answer)
        return [
            _Candidate(
                hypothesis_set.hypotheses[index][0], fit.predictions[index], is_refuted[index], ranks[index]
            )
            for index in np.flatnonzero(fit.distances <= margin + 1e-9 * abs(answer.value))
        ]
