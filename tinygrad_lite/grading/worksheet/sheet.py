"""`tg.worksheet`: an exercise on a small network, with its solution and its marking."""

import hashlib
import warnings
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property

from ...chain_rule.notation import escape_unprintable, format_list, validate_digits
from ...chain_rule.report import Report
from ...core.value import Value
from ...viz.graph_view import MAX_CARDS
from ..answers import RawAnswers, convert_to_dict, is_blank
from ..array_answers import ArrayExpander
from ..exercise import Exercise, UpdateRule
from ..fault_simulator import FaultSimulator
from ..forward_runner import ForwardRunner, Output
from ..keys import MAX_STEP_COUNT, Key, Quantity
from ..scoring import Entry, Question, build_report, parse_entry
from ..tolerance import Tolerance, build_tolerance
from ..weight_selection import list_weight_references, resolve_weight_names
from .blocks import Block
from .document import Document
from .pages import PageBuilder, list_computed_nodes
lazy from ...nn import Optimizer

MAX_INPUT_DIGITS = 4  # long weights and inputs are rounded to at most this many significant digits


class Worksheet(Document):
    """An exercise and its solution in one document. `.exercise` and `.solution` are documents too.

    `.answers` holds the correct numbers under `check`'s keys, and `.check(answers)` marks a student's.
    """

    def __init__(
        self, exercise: Exercise, gradient_names: list[str], step_count: int, tolerance: Tolerance
    ) -> None:
        self._exercise = exercise
        self._answer_key = FaultSimulator(exercise)
        self._gradient_names = gradient_names
        self._step_count = step_count
        self._tolerance = tolerance
        self._questions = [
            Question(label, quantity, self._answer_key.compute_scalar(quantity))
            for label, quantity in self._iterate_question_keys()
        ]
        self.answers = {question.label: question.expected for question in self._questions}

    def _iterate_question_keys(self) -> Iterator[tuple[str, Quantity]]:
        """Yield each question's label and quantity. `variant` hashes the labels, so they must not change."""
        first_pass = self._exercise.first_pass
        output_name = first_pass.output_name
        for step_index in range(self._step_count):
            prefix = f"step {step_index + 1}: " if step_index > 0 else ""
            graph = self._answer_key.get_step(step_index).forward_pass.graph
            for node in list_computed_nodes(graph):
                name = graph.names[node]
                if name in first_pass.full_graph.nodes_by_name:
                    yield prefix + name, Quantity("value", name, step=step_index)
            for name in self._gradient_names:
                yield f"{prefix}d{output_name}/d{name}", Quantity("derivative", name, output_name, step_index)
            updated_names = list(self._exercise.weight_names)
            if updated_names and step_index + 1 == self._step_count:
                updated_names.append(output_name)
            for name in updated_names:
                yield f"{prefix}new {name}", Quantity("value", name, step=step_index + 1)

    @cached_property
    def variant(self) -> str:
        """A short hash of the questions and numbers, printed on both parts. It is stable across versions."""
        graph = self._exercise.first_pass.graph
        numbers = [*(graph.forward_values[node] for node in graph.named_nodes), *self.answers.values()]
        text = " ".join([*self.answers, *(f"{number:.8g}" for number in numbers)])
        return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:6].upper()

    @cached_property
    def _page_builder(self) -> PageBuilder:
        digits = self._tolerance.digits or 4
        return PageBuilder(self._answer_key, self._gradient_names, self._step_count, digits, self.variant)

    @cached_property
    def exercise(self) -> Document:
        return Document(self._page_builder.build_exercise())

    @cached_property
    def solution(self) -> Document:
        return Document(self._page_builder.build_solution())

    @property
    def blocks(self) -> Sequence[Block]:
        return [*self.exercise.blocks, *self.solution.blocks]

    def check(self, answers: RawAnswers, *, follow_on_credit: bool = True) -> Report:
        """Mark `answers`. A missing or unreadable one is a finding. Extra ones, such as δ, earn no marks.

        With `follow_on_credit`, an answer that follows from an earlier wrong one earns its mark.
        """
        expander = ArrayExpander(self._exercise.runner.original_pass.full_graph)
        entries, ignored_keys = self._parse_keys(answers, expander)
        report = build_report(
            self._answer_key,
            entries,
            self._tolerance,
            questions=self._questions,
            follow_on_credit=follow_on_credit,
        )
        if ignored_keys:
            key_list = format_list([escape_unprintable(f"{key!s:.40}") for key in ignored_keys])
            report.notes.append(f"Not on this sheet, and so not marked: {key_list}.")
        return replace(expander.merge_findings(report), ignored=ignored_keys)

    def select_answers(self, answers: RawAnswers) -> dict[str, object]:
        """Return the items of `answers` that answer a question, under the keys of `.answers`."""
        entries, _ = self._parse_keys(answers, ArrayExpander(self._exercise.runner.original_pass.full_graph))
        labels = {question.quantity: question.label for question in self._questions}
        # If two keys mean one question, an answer overwrites a blank.
        entries.sort(key=lambda entry: not is_blank(entry.raw_answer))
        return {labels[key.quantity]: raw_answer for _, key, raw_answer in entries if key.quantity in labels}

    def _parse_keys(self, answers: RawAnswers, expander: ArrayExpander) -> tuple[list[Entry], list[Hashable]]:
        """Expand `answers` with `expander`. Return the entries that can be marked, and the other keys."""
        entries = []
        ignored_keys = []
        quantities = {question.label: question.quantity for question in self._questions}
        for raw_key, raw_answer in expander.expand_answers(convert_to_dict(answers)).items():
            try:
                if isinstance(raw_key, str) and raw_key in quantities:
                    entry = Entry(raw_key, Key(quantities[raw_key]), raw_answer)
                else:
                    entry = parse_entry(raw_key, raw_answer, self._exercise.first_pass)
                if entry.key.quantity.requires_update and not self._exercise.weight_names:
                    raise ValueError(f"the key {raw_key!r} needs an update, and this sheet has none")
                self._answer_key.compute_quantity(entry.key.quantity)  # raises if its step lacks the node
                entries.append(entry)
            except ValueError, TypeError:
                ignored_keys.append(raw_key)
        return entries, ignored_keys


def worksheet(
    output: Output,
    wrt: Value | str | Iterable[Value | str],
    learning_rate: float | None = None,
    *,
    weights: Iterable[Value | str] | None = None,
    optimizer: Optimizer | None = None,
    steps: int = 1,
    digits: int = 4,
    rtol: float | None = None,
) -> Worksheet:
    """Return an exercise on the gradients of `output` by `wrt`, one weight or several, with its solution.

    With a `learning_rate` or an `optimizer`, it continues for `steps` updates and asks for the new loss. They
    update `weights`, or else the optimiser's parameters, or else `wrt`. `output`, `digits` and `rtol` are as
    for `check`. Write the result with `.save(path)`, or get `.markdown()`, `.latex()` or `.html()`.
    """
    tolerance = build_tolerance(validate_digits(digits), rtol)
    update_rule = UpdateRule(learning_rate, optimizer)
    has_update = update_rule.learning_rate is not None
    if not isinstance(steps, int) or not 1 <= steps <= MAX_STEP_COUNT:
        raise ValueError(f"expected a whole number from 1 to {MAX_STEP_COUNT} for steps, got {steps!r}")
    if not has_update and (steps > 1 or weights is not None):
        raise ValueError("steps and weights are for an update, which needs a learning rate or an optimiser")
    gradient_references = list_weight_references(wrt)
    if not gradient_references:
        raise ValueError("expected one or more weights for wrt, got none")
    weight_references: Sequence[object]
    if weights is not None:
        weight_references = list_weight_references(weights)
    elif optimizer is not None:
        weight_references = list(update_rule.initial_states)
    else:
        weight_references = gradient_references
    input_digits = min(max(digits, 2), MAX_INPUT_DIGITS)
    runner = ForwardRunner(output, [*gradient_references, *weight_references], input_digits)
    graph = runner.original_pass.graph
    if len(graph.named_nodes) > MAX_CARDS:
        raise ValueError(
            f"a worksheet has up to {MAX_CARDS} named values, and this graph has {len(graph.named_nodes):,}"
        )
    expander = ArrayExpander(graph)
    gradient_nodes = dict.fromkeys(
        graph.find_node(
            runner.original_pass.resolve_value(reference) if isinstance(reference, Value) else reference
        )
        for reference in expander.expand_labels(gradient_references)
    )
    weight_names: tuple[str, ...] = ()
    if has_update:
        weight_names = resolve_weight_names(runner, expander.expand_labels(weight_references), update_rule)
    gradient_names = [graph.names[node] for node in gradient_nodes]
    sheet = Worksheet(Exercise(runner, update_rule, weight_names), gradient_names, steps, tolerance)
    if not any(
        question.expected for question in sheet._questions if question.quantity.category == "derivative"
    ):
        warnings.warn(
            f"every gradient on variant {sheet.variant} is 0, as behind a dead ReLU, so zeros earn its marks",
            stacklevel=2,
        )
    return sheet
