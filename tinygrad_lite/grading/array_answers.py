"""Mark an answer that is a whole array: expand it to one answer per element, and merge their findings."""

import re
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ..arrays.array import Array
from ..arrays.origin import Cells
from ..chain_rule.contraction import ContractedGraph
from ..chain_rule.matrices.blocks import in_order
from ..chain_rule.matrices.finding import labelled_arrays
from ..chain_rule.matrices.layers import stacked_layers
from ..chain_rule.report import Finding, Report
from ..core.value import Value
from .answers import parse_answer
from .batched_ops import FloatArray


class _ExpandedAnswer(NamedTuple):
    element_keys: list[str | None]  # in row-major order; None for an element that is not a named node
    expected_shape: tuple[int, ...]
    submitted_shape: tuple[int, ...]

    @property
    def has_valid_shape(self) -> bool:
        """Whether the shapes are equal apart from axes of length 1."""
        expected_lengths = [length for length in self.expected_shape if length != 1]
        return expected_lengths == [length for length in self.submitted_shape if length != 1]


class ArrayExpander:
    """Translates between the labelled arrays of `graph` and their elements."""

    def __init__(self, graph: ContractedGraph) -> None:
        self._graph = graph
        self._expanded_answers: dict[str, _ExpandedAnswer] = {}

    @cached_property
    def _arrays_by_label(self) -> dict[str, Cells]:
        layers = stacked_layers(self._graph)
        blocks = in_order(layers)[:-1] if layers else []
        layer_arrays = {
            block.label: block.cells for block in blocks if block.label and block.cells is not None
        }
        return layer_arrays | labelled_arrays(self._graph)

    def expand_labels(self, references: Iterable[object]) -> list[object]:
        """Return `references` with each label of an array replaced by the array's Values."""
        expanded_references: list[object] = []
        for reference in references:
            if (
                isinstance(reference, str)
                and reference not in self._graph.nodes_by_name
                and reference in self._arrays_by_label
            ):
                expanded_references.extend(self._arrays_by_label[reference].flat)
            else:
                expanded_references.append(reference)
        return [reference for reference in expanded_references if not isinstance(reference, float)]

    def expand_answers(self, answers: Mapping[Hashable, object]) -> dict[Hashable, object]:
        """Return `answers` with each array replaced by its elements, and record it for `merge_findings`."""
        scalar_answers: dict[Hashable, object] = {}
        for key, answer in answers.items():
            is_array = isinstance(answer, (list, tuple)) or getattr(answer, "ndim", False)
            if isinstance(key, str) and is_array and (label_match := self._find_label(key)):
                scalar_answers.update(self._expand_array(key, label_match, answer))
            else:
                scalar_answers[key] = answer
        return scalar_answers

    def _find_label(self, key: str) -> re.Match[str] | None:
        """Return the last occurrence in `key` of an array's label, preferring the longest label."""
        matches = [
            match
            for label in self._arrays_by_label
            for match in re.finditer(re.escape(label) + r"(?![A-Za-z0-9\[])", key)
        ]
        return max(matches, key=lambda match: (match.end(), len(match[0])), default=None)

    def _expand_array(self, key: str, label_match: re.Match[str], answer: object) -> list[tuple[str, object]]:
        """Return (key, element) pairs for `answer`, with each element's name replacing `label_match`."""
        cells = self._arrays_by_label[label_match[0]]
        names = [self._graph.names.get(cell) if isinstance(cell, Value) else None for cell in cells.flat]
        element_keys = [
            name and key[: label_match.start()] + name + key[label_match.end() :] for name in names
        ]
        elements = np.array(answer.data if isinstance(answer, Array) else answer, dtype=object)
        self._expanded_answers[key] = _ExpandedAnswer(element_keys, cells.shape, elements.shape)
        if not self._expanded_answers[key].has_valid_shape:
            elements = np.full(cells.shape, "inf")  # so that every element is marked wrong
        elif getattr(answer, "dtype", None) == np.float32:
            elements = np.array(answer)
        return [
            (element_key, element) for element_key, element in zip(element_keys, elements.flat) if element_key
        ]

    def merge_findings(self, report: Report) -> Report:
        """Return `report` with one finding for each array that `expand_answers` expanded."""
        array_keys = {
            element_key: key
            for key, expanded_answer in self._expanded_answers.items()
            for element_key in expanded_answer.element_keys
        }
        if not array_keys:
            return report
        findings_by_key = {finding.key: finding for finding in report.findings}
        merged_findings = [
            self._merge_array(key, findings_by_key) if key in self._expanded_answers else findings_by_key[key]
            for key in dict.fromkeys(array_keys.get(finding.key, finding.key) for finding in report.findings)
        ]
        return replace(report, findings=merged_findings)

    def _merge_array(self, key: str, findings_by_key: Mapping[str, Finding]) -> Finding:
        """Return the finding for the array answer `key`, from those of its elements in `findings_by_key`."""
        expanded_answer = self._expanded_answers[key]
        element_keys, expected_shape, submitted_shape = expanded_answer
        optional_findings = [
            findings_by_key.get(element_key) if element_key else None for element_key in element_keys
        ]
        findings = [finding for finding in optional_findings if finding is not None]
        expected_elements = [0.0 if finding is None else finding.expected for finding in optional_findings]
        expected = np.array(expected_elements).reshape(expected_shape)
        if not expanded_answer.has_valid_shape:
            cause = "transpose" if submitted_shape == expected_shape[::-1] else "axis"
            message = f"wrong; its shape is {submitted_shape}, and should be {expected_shape} ({cause})."
            return Finding(key, False, expected, "", [cause], message)
        wrong_findings = [finding for finding in findings if not finding.ok]
        if not wrong_findings:
            return Finding(key, True, expected, "")
        is_square = len(expected_shape) == 2 and expected_shape[0] == expected_shape[1]
        if is_square and _is_transposed(findings, expected):
            return Finding(key, False, expected, "", ["transpose"], "wrong; it is transposed (transpose).")
        first_error = min(wrong_findings, key=lambda finding: finding.cause == "follows")
        return replace(
            first_error,
            key=key,
            expected=expected,
            answer="",
            lazy_message=lambda: f"wrong at {len(wrong_findings)} of {len(findings)} entries. {first_error}",
        )


def _is_transposed(findings: list[Finding], expected: FloatArray) -> bool:
    """Return whether the answers in `findings` are the elements of the transpose of `expected`."""
    try:
        parsed_answers = [
            parse_answer(finding.key, finding.answer, x)
            for finding, x in zip(findings, expected.T.flat, strict=True)
        ]
    except ValueError:
        return False
    return all(
        abs(parsed.value - x) <= parsed.margin + 2e-3 * abs(x)
        for parsed, x in zip(parsed_answers, expected.T.flat)
    )
