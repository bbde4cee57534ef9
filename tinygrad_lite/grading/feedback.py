"""Build the finding for each verdict, with the message that the student reads."""

from collections.abc import Callable

from ..chain_rule.derivation import Derivation
from ..chain_rule.equations import build_update_line, build_value_line
from ..chain_rule.notation import format_number
from ..chain_rule.path_analysis import PathAnalysis
from ..chain_rule.report import Finding
from .answers import MAX_DIGITS
from .diagnosis import Diagnosis
from .fault_simulator import FaultSimulator
from .mutations.mutation import Mutation
from .tolerance import Answer, Tolerance


class FindingBuilder:
    """Builds findings against `answer_key`. `tolerance` and `weight_note` are as for `Marker`."""

    def __init__(self, answer_key: FaultSimulator, tolerance: Tolerance, weight_note: str) -> None:
        self._answer_key = answer_key
        self._exercise = answer_key.exercise
        self._tolerance = tolerance
        self._weight_note = weight_note

    def report_correct(self, answer: Answer, is_rounded: bool) -> Finding:
        """Return the finding for a correct `answer`. If `is_rounded`, it needed the tolerance."""
        message = "right"
        if is_rounded:
            message += ", allowing for rounding" if self._tolerance.rtol is None else ", within the tolerance"
        return _build_finding(answer, True, [], message + self._get_weight_note(answer))

    def report_follow_on(self, answer: Answer, source_error: Answer) -> Finding:
        return self._report_wrong(answer, ["follows"], f"It follows from your {source_error.key}.")

    def report_rounded_inputs(self, answer: Answer) -> Finding:
        reason = "This gives your digits: your earlier answers are used as rounded (rounding)."
        return self._report_wrong(answer, ["rounding"], reason)

    def report_missing_update(self, answer: Answer) -> Finding:
        reason = "It is the old value: the update was left out (missing-term)."
        return self._report_wrong(answer, ["missing-term"], reason)

    def report_too_few_digits(self, answer: Answer) -> Finding:
        digits = self._tolerance.compute_requested_digits(answer)
        expected_text = self._format_expected(answer, max(digits, 4))
        message = f"too few digits to show the work; give {digits} significant digits. It is {expected_text}."
        return _build_finding(answer, False, ["digits"], message)

    def report_unknown_cause(self, answer: Answer) -> Finding:
        return self._report_wrong(
            answer,
            [],
            lambda: f"No common mistake gives your digits. The working:\n{self._format_derivation(answer)}",
        )

    def report_diagnosis(self, answer: Answer, diagnosis: Diagnosis) -> Finding:
        """Return the finding for `answer` that describes `diagnosis`, and one alternative per other cause."""
        descriptions_by_cause: dict[str, str] = {}
        for mutation in (*diagnosis.mutations, *diagnosis.alternatives):
            descriptions_by_cause.setdefault(mutation.cause, _describe_mutation(mutation))
        primary_count = len({mutation.cause for mutation in diagnosis.mutations})
        primary_text = "; and ".join(map(_describe_mutation, diagnosis.mutations))
        alternative_text = "; or ".join(list(descriptions_by_cause.values())[primary_count:])
        if not diagnosis.is_certain:
            reason = f"With so few digits the cause is uncertain. The likeliest: {primary_text}."
            if alternative_text:
                reason += f" These give the same digits: {alternative_text}."
        elif len(diagnosis.mutations) > 1:
            reason = f"These together give your digits: {primary_text}."
            if alternative_text:
                reason += f" One of them may instead be: {alternative_text}."
        elif alternative_text:
            reason = f"Each of these gives your digits: {primary_text}; or {alternative_text}."
        else:
            reason = f"This gives your digits: {primary_text}."
        causes = list(descriptions_by_cause)
        finding = self._report_wrong(answer, causes, reason)
        finding.made = causes[:primary_count]
        finding.is_certain = diagnosis.is_certain
        return finding

    def _report_wrong(self, answer: Answer, causes: list[str], reason: str | Callable[[], str]) -> Finding:
        """Return the finding for a wrong `answer`. A callable `reason` is called when the message is read."""
        verdict = f"wrong; it should be {self._format_expected(answer, self._get_display_digits(answer))}. "
        if isinstance(reason, str):
            return _build_finding(answer, False, causes, verdict + reason)
        return _build_finding(answer, False, causes, lambda: verdict + reason())

    def _format_expected(self, answer: Answer, digits: int) -> str:
        return format_number(answer.expected * answer.convention_factor, digits) + self._get_weight_note(
            answer
        )

    def _get_weight_note(self, answer: Answer) -> str:
        """Return the clause that says how the selection of weights affects `answer`, or an empty string."""
        quantity = answer.quantity
        if self._exercise.depends_on_weight_selection(quantity):
            return self._weight_note
        if quantity.requires_update and quantity.name not in self._exercise.weight_names:
            return ", since it is not among the weights"
        return ""

    def _get_display_digits(self, answer: Answer) -> int:
        typed_digits = answer.parsed.significant_digits if answer.parsed.margin else 0
        return min(max(typed_digits + 1, 4, self._tolerance.digits or 0), MAX_DIGITS)

    def _format_derivation(self, answer: Answer) -> str:
        """Return the correct calculation of the quantity of `answer`."""
        category, name, output_name, step_index = answer.quantity
        digits = self._get_display_digits(answer)
        is_weight = name in self._exercise.weight_names
        is_new_weight = category == "value" and step_index > 0 and is_weight
        graph = self._answer_key.get_step(step_index - 1 if is_new_weight else step_index).graph
        node = graph.nodes_by_name[name]
        if category == "value" and not is_new_weight:
            return build_value_line(graph, node, digits).text
        subgraph = graph.extract_subgraph(graph.nodes_by_name[output_name] if output_name else graph.output)
        if node not in subgraph.names:
            return f"{subgraph.names[subgraph.output]} does not depend on {name}."
        derivation = Derivation(PathAnalysis(subgraph), node, digits=digits)
        update_rule = self._exercise.update_rule
        if category == "derivative" or not is_weight or update_rule.optimizer is not None:
            return str(derivation)
        line = build_update_line(subgraph, node, derivation.value, update_rule.learning_rate or 0.0, digits)
        return f"{derivation}\n{line.text}"


def _build_finding(answer: Answer, ok: bool, causes: list[str], message: str | Callable[[], str]) -> Finding:
    expected = answer.expected * answer.convention_factor
    return Finding(answer.key, ok, expected, answer.parsed.text, causes, message)


def _describe_mutation(mutation: Mutation) -> str:
    return f"{mutation.description} ({mutation.cause})"
