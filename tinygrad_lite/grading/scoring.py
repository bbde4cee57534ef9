"""Build the report for one set of answers: parse them, select a convention, mark them and score them."""

from collections.abc import Sequence
from typing import NamedTuple

from ..chain_rule.notation import format_list
from ..chain_rule.report import Finding, Report
from .answers import ParsedNumber, is_blank, parse_answer
from .conventions import Convention, list_conventions
from .exercise import Exercise
from .fault_simulator import FaultSimulator
from .forward_pass import ForwardPass
from .keys import Key, Quantity, parse_key
from .marker import Marker
from .tolerance import Answer, Tolerance


class Entry(NamedTuple):
    """An answer whose key has been parsed. `label` is the key as the report shows it."""

    label: str
    key: Key
    raw_answer: object


class Question(NamedTuple):
    """A question on a worksheet."""

    label: str
    quantity: Quantity
    expected: float


class _ParsedEntry(NamedTuple):
    label: str
    key: Key
    parsed: ParsedNumber
    expected: float


def parse_entry(raw_key: object, raw_answer: object, forward_pass: ForwardPass) -> Entry:
    key = parse_key(raw_key, forward_pass)
    return Entry(raw_key if isinstance(raw_key, str) else key.quantity.name, key, raw_answer)


def build_report(
    answer_key: FaultSimulator,
    entries: Sequence[Entry],
    tolerance: Tolerance,
    weight_note: str = "",
    questions: Sequence[Question] = (),
    follow_on_credit: bool = True,
) -> Report:
    """Mark `entries` against `answer_key`. `tolerance` and `weight_note` are as for `Marker`.

    With `questions`, only those are scored, and a blank or unreadable answer is a finding and not an error.
    With `follow_on_credit`, an answer that follows from an earlier wrong one earns its mark.
    """
    exercise = answer_key.exercise
    forward_pass = exercise.first_pass
    parsed_entries, invalid_results = _parse_entries(answer_key, entries, questions)
    keys = [entry.key for entry in parsed_entries]
    answers_by_convention = {
        convention: [_build_answer(answer_key, entry, convention) for entry in parsed_entries]
        for convention in list_conventions(forward_pass, keys)
    }
    convention, answers = min(
        answers_by_convention.items(), key=lambda pair: _count_mismatches(exercise, pair[1], keys)
    )
    findings = Marker(answer_key, answers, tolerance, weight_note).mark_answers()
    results = [*zip([answer.quantity for answer in answers], findings), *invalid_results]
    results.sort(key=lambda result: _get_calculation_order(forward_pass, result[0]))
    weight_names, update_notes = _summarize_update(exercise, [quantity for quantity, _ in results])
    return Report(
        findings=[finding for _, finding in results],
        score=_compute_score(results, questions, follow_on_credit),
        moved=weight_names,
        notes=convention.build_notes(keys, forward_pass.output_name) + update_notes,
        follow_on_credit=follow_on_credit,
    )


def _parse_entries(
    answer_key: FaultSimulator, entries: Sequence[Entry], questions: Sequence[Question]
) -> tuple[list[_ParsedEntry], list[tuple[Quantity, Finding]]]:
    """Return the readable `entries` in calculation order, and findings for blank and unreadable answers."""
    forward_pass = answer_key.exercise.first_pass
    if questions:
        entries = [entry for entry in entries if not is_blank(entry.raw_answer)]
    answered_quantities = {entry.key.quantity for entry in entries}
    invalid_results = [
        (quantity, Finding(label, False, expected, "", ["blank"], "no answer was given"))
        for label, quantity, expected in questions
        if quantity not in answered_quantities
    ]
    parsed_entries = []
    ordered_entries = sorted(
        entries, key=lambda entry: _get_calculation_order(forward_pass, entry.key.quantity)
    )
    for label, key, raw_answer in ordered_entries:
        expected = answer_key.compute_scalar(key.quantity)
        try:
            parsed_entries.append(
                _ParsedEntry(label, key, parse_answer(label, raw_answer, expected), expected)
            )
        except ValueError, TypeError:
            if not questions:
                raise
            message = "not read; expected a number such as 0.082, 0,082 or 8.2e-2"
            finding = Finding(label, False, expected, f"{raw_answer!s:.60}", ["unreadable"], message)
            invalid_results.append((key.quantity, finding))
    return parsed_entries, invalid_results


def _build_answer(answer_key: FaultSimulator, entry: _ParsedEntry, convention: Convention) -> Answer:
    """Return `entry`, which is assumed to use `convention`, converted to the default convention."""
    quantity = entry.key.quantity
    factor = convention.compute_factor(entry.key, answer_key.exercise.first_pass)
    previous_value = None
    if quantity.category == "value" and quantity.step > 0:
        previous_value = answer_key.compute_scalar(quantity._replace(step=quantity.step - 1))
    return Answer(
        entry.label, quantity, entry.parsed.divide_by(factor), entry.expected, factor, previous_value
    )


def _count_mismatches(exercise: Exercise, answers: list[Answer], keys: list[Key]) -> tuple[int, int]:
    """Return the cost of the convention that produced `answers`, whose keys are `keys`.

    The first number counts the abbreviated gradients that are far from both the expected number and the
    result of the student's own forward pass. The second counts those with the wrong sign.
    """
    abbreviated_answers = [answer for answer, key in zip(answers, keys) if key.abbreviation]
    if not abbreviated_answers:
        return 0, 0
    forward_answers = {
        answer.quantity: answer.value
        for answer in answers
        if answer.quantity.category == "value" and answer.quantity.step == 0
    }
    simulator = FaultSimulator(exercise, submitted_answers=forward_answers)
    mismatch_count = 0
    for answer in abbreviated_answers:
        reference_values = answer.expected, simulator.compute_scalar(answer.quantity)
        if not any(answer.is_close_to(x, 0.02 * abs(x) + answer.parsed.margin) for x in reference_values):
            mismatch_count += 1
    # If a mean's 1/m is deferred to the update, an update without it outweighs all other mismatches.
    is_scale_deferred = any(
        answer.convention_factor != 1 and exercise.first_pass.is_leaf(answer.quantity.name)
        for answer in abbreviated_answers
    )
    for answer in answers:
        if (
            is_scale_deferred
            and answer.quantity.requires_update
            and answer.quantity.name in exercise.weight_names
        ):
            expected_change = abs(answer.expected - (answer.previous_value or 0))
            if not answer.is_close_to(answer.expected, 0.1 * expected_change + answer.parsed.margin):
                mismatch_count += len(answers)
    return mismatch_count, sum(answer.value * answer.expected < 0 for answer in abbreviated_answers)


def _compute_score(
    results: Sequence[tuple[Quantity, Finding]], questions: Sequence[Question], follow_on_credit: bool
) -> float:
    """Return the fraction of `results`, or of `questions` if there are any, that earn credit.

    A question that is answered under several keys earns credit only if all those answers do.
    """

    def earns_credit(finding: Finding) -> bool:
        return finding.ok or (follow_on_credit and finding.cause == "follows")

    if not questions:
        return sum(earns_credit(finding) for _, finding in results) / len(results)
    question_quantities = {question.quantity for question in questions}
    failed_quantities = {quantity for quantity, finding in results if not earns_credit(finding)}
    return len(question_quantities - failed_quantities) / len(question_quantities)


def _summarize_update(exercise: Exercise, quantities: Sequence[Quantity]) -> tuple[list[str], list[str]]:
    """Return the names of the updated weights that matter to `quantities`, and the notes that list them."""
    if any(map(exercise.depends_on_weight_selection, quantities)):
        weight_names = list(exercise.weight_names)
        notes = [f"The update moves {format_list(weight_names, 12)}, and nothing else."]
        if exercise.may_have_unrecorded_branch:
            notes.append("New values follow the recorded graph. If its code reads `.data`, pass a function.")
        return weight_names, notes
    updated_names = dict.fromkeys(quantity.name for quantity in quantities if quantity.requires_update)
    weight_names = [name for name in updated_names if name in exercise.weight_names]
    notes = [f"The update moves {format_list(weight_names, 12)}."] if weight_names else []
    return weight_names, notes


def _get_calculation_order(forward_pass: ForwardPass, quantity: Quantity) -> tuple[int, ...]:
    """Return the sort key of `quantity`.

    Within a step the order is: leaves, forward pass, backward pass with local derivatives first, update.
    """
    category, name, output_name, step_index = quantity
    graph = forward_pass.full_graph
    depths = forward_pass.depths
    indices = graph.topological_indices
    node = graph.nodes_by_name[name]
    if category == "derivative":
        output = graph.nodes_by_name[output_name]
        return step_index, 2, depths[node], -depths[output], indices[node], indices[output]
    if category == "change":
        return step_index, 3, -depths[node], indices[node]
    return step_index, 0 if node.op is None else 1, -depths[node], indices[node]
