"""`tg.check`: decide which exercise a set of answers belongs to, and return the report on it."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from ..chain_rule.report import Report
from ..core.value import Value
from .answers import RawAnswers, convert_to_dict, parse_answer
from .array_answers import ArrayExpander
from .exercise import Exercise, UpdateRule
from .fault_simulator import FaultSimulator
from .forward_runner import ForwardRunner, Output
from .scoring import Entry, build_report, parse_entry
from .tolerance import Tolerance, build_tolerance
from .weight_selection import WeightCandidates, infer_weights, list_weight_references, resolve_weight_names
lazy from ..nn import Optimizer

MAX_AMBIGUOUS_LEAF_TESTS = 8


def check(
    output: Output,
    answers: RawAnswers,
    learning_rate: float | None = None,
    *,
    weights: Iterable[Value | str] | None = None,
    optimizer: Optimizer | None = None,
    digits: int | None = None,
    rtol: float | None = None,
) -> Report:
    """Mark a hand calculation, and diagnose its mistakes.

    Args:
        output: The loss, or a function of no arguments that computes it.
        answers: Numbers, or strings as typed, under keys such as "out_h1", "dE/dw5", "δ_h1", "new w5" or
            "step 2: new E". "new" means after an update.
        learning_rate: The rate of gradient descent in an update.
        weights: The leaves to update. By default they are the parameters of `optimizer`, or are inferred.
        optimizer: An optimiser whose rule replaces gradient descent. It and the weights are not modified.
        digits: Rounding each step to this many significant digits is accepted.
        rtol: A relative tolerance that replaces the allowance for rounding.
    """
    raw_answers = convert_to_dict(answers)
    if not raw_answers:
        raise ValueError(f'expected answers such as {{"dE_total/dw5": "0.082"}}, got {raw_answers!r}')
    tolerance = build_tolerance(digits, rtol)
    update_rule = UpdateRule(learning_rate, optimizer)
    weight_references: Sequence[object] | None = None
    if weights is not None:
        weight_references = list_weight_references(weights)
    elif optimizer is not None:
        weight_references = list(update_rule.initial_states)
    runner = ForwardRunner(output, [*raw_answers, *(weight_references or ())])
    expander = ArrayExpander(runner.original_pass.full_graph)
    entries = [
        parse_entry(raw_key, raw_answer, runner.first_pass)
        for raw_key, raw_answer in expander.expand_answers(raw_answers).items()
    ]
    updated_quantities = [entry.key.quantity for entry in entries if entry.key.quantity.requires_update]
    if updated_quantities and update_rule.learning_rate is None:
        raise ValueError(
            f"the new value of {updated_quantities[0].name} needs a learning rate, and none was given"
        )
    if weight_references is not None:
        weight_names = resolve_weight_names(runner, expander.expand_labels(weight_references), update_rule)
        candidates = WeightCandidates({"": weight_names})
    else:
        answered_leaf_names = dict.fromkeys(
            quantity.name
            for quantity in updated_quantities
            if quantity.category != "derivative" and runner.first_pass.is_leaf(quantity.name)
        )
        candidates = infer_weights(runner.first_pass, answered_leaf_names)
    return expander.merge_findings(_build_best_report(runner, update_rule, candidates, entries, tolerance))


def _build_best_report(
    runner: ForwardRunner,
    update_rule: UpdateRule,
    candidates: WeightCandidates,
    entries: list[Entry],
    tolerance: Tolerance,
) -> Report:
    """Return the report on `entries` under the selection of weights in `candidates` that fits them best.

    Raise ValueError if a verdict depends on a leaf that may or may not be a weight.
    """
    exercises = {note: Exercise(runner, update_rule, names) for note, names in candidates.selections.items()}
    default_exercise = next(iter(exercises.values()))
    dependent_labels = {
        entry.label for entry in entries if default_exercise.depends_on_weight_selection(entry.key.quantity)
    }
    if not dependent_labels:
        exercises = {"": default_exercise}
    elif not default_exercise.weight_names:
        candidates.raise_ambiguity_error()
    reports = []
    for weight_note, exercise in _iterate_exercise_variants(exercises):
        report = build_report(FaultSimulator(exercise), entries, tolerance, weight_note)
        if report.ok:
            return report
        reports.append(report)
    best_report = min(reports, key=_compute_report_cost)
    wrong_labels = [
        finding.key
        for finding in best_report.findings
        if finding.key in dependent_labels and not finding.ok and finding.cause != "follows"
    ]
    ambiguous_names = candidates.ambiguous_names
    if wrong_labels and ambiguous_names:
        single_names = [[name] for name in ambiguous_names[:MAX_AMBIGUOUS_LEAF_TESTS]]
        for extra_names in (ambiguous_names, *single_names):
            exercise = replace(default_exercise, weight_names=(*default_exercise.weight_names, *extra_names))
            report = build_report(FaultSimulator(exercise), entries, tolerance)
            if not candidates.is_reliable or any(report[label].ok for label in wrong_labels):
                candidates.raise_ambiguity_error()
    return best_report


def _iterate_exercise_variants(exercises: Mapping[str, Exercise]) -> Iterator[tuple[str, Exercise]]:
    """Yield the items of `exercises`, and then each one again without flushing sums that cancel.

    Where a sum is 0 by hand and 8e−17 in floating point, either derivative of a ReLU after it is accepted.
    """
    yield from exercises.items()
    for weight_note, exercise in exercises.items():
        if exercise.runner.first_pass is not exercise.runner.original_pass:
            yield weight_note, replace(exercise, runner=exercise.runner.copy_without_flushing())


def _compute_report_cost(report: Report) -> tuple[float, int, float]:
    """Return the sort key of `report`: highest score, then fewest unknown causes, then least total error."""
    wrong_findings = [finding for finding in report.findings if not finding.ok]
    errors = []
    for finding in wrong_findings:
        expected = float(finding.expected)
        errors.append(abs(parse_answer(finding.key, finding.answer, expected).value - expected))
    return -report.score, sum(finding.cause is None for finding in wrong_findings), sum(errors)
