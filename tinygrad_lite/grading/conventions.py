"""Conventions that differ between courses: the sign of δ, and where a mean's 1/m is applied.

Any convention is correct if all the answers use it.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

from ..core import ops
from ..core.value import Value
from .forward_pass import ForwardPass
from .keys import Key

_MAX_VISITED_NODES = 20


class Convention(NamedTuple):
    """The factors by which a course's abbreviated gradients differ from the true ones."""

    delta_sign: float = 1.0
    intermediate_scale: float = 1.0  # for a δ, or for the `dz` of a computed node
    leaf_scale: float = 1.0  # for the `dw` of a leaf

    def compute_factor(self, key: Key, forward_pass: ForwardPass) -> float:
        """Return the ratio of an answer for `key` under this convention to the true number."""
        if key.abbreviation is None:
            return 1.0
        sign = self.delta_sign if key.abbreviation == "δ" else 1.0
        scale = self.leaf_scale if forward_pass.is_leaf(key.quantity.name) else self.intermediate_scale
        return sign * scale

    def build_notes(self, keys: Sequence[Key], output_name: str) -> list[str]:
        """Return the sentences that tell the student how `keys` were interpreted."""
        notes = []
        if any(key.abbreviation == "δ" for key in keys):
            sign = "−" if self.delta_sign < 0 else ""
            notes.append(f"δ is read as {sign}∂{output_name}/∂net.")
        if self.intermediate_scale != 1:
            stage_name = "the update" if self.leaf_scale != 1 else "the weights' gradients"
            notes.append(f"The mean's 1/{self.intermediate_scale:g} is read as left until {stage_name}.")
        return notes


def list_conventions(forward_pass: ForwardPass, keys: Sequence[Key]) -> list[Convention]:
    """Return the conventions that could change the meaning of `keys`, with the default first."""
    scale_pairs = [(1.0, 1.0)]
    if any(key.abbreviation for key in keys) and (term_count := count_mean_terms(forward_pass)) != 1:
        scale_pairs.append((float(term_count), 1.0))
        # Without an update to show that 1/m was applied later, a weight's gradient that lacks it is wrong.
        if any(key.quantity.requires_update for key in keys):
            scale_pairs.append((float(term_count), float(term_count)))
    signs = (1.0, -1.0) if any(key.abbreviation == "δ" for key in keys) else (1.0,)
    return [Convention(sign, *scales) for scales in scale_pairs for sign in signs]


def count_mean_terms(forward_pass: ForwardPass) -> int:
    """Return m if the loss of `forward_pass` is a sum of m terms divided by m or 2m, and otherwise 1."""
    queue: list[tuple[Value, float, bool]] = [(forward_pass.graph.output, 1.0, False)]
    for node, scale, has_division in queue:
        computed_operands = [
            operand for operand in node.operands if isinstance(operand, Value) and operand.op is not None
        ]
        if node.op in (ops.add, ops.total) and scale != 1:
            term_count = _count_addends(node)
            has_mean_scale = any(math.isclose(abs(scale) * term_count * factor, 1) for factor in (1, 2))
            # ½ × a sum of two squares is the textbooks' squared error, and not a mean.
            if has_mean_scale and (has_division or scale != 0.5):
                return term_count
        elif node.op is ops.add and len(queue) < _MAX_VISITED_NODES:  # a penalty may be added to the mean
            queue += [(operand, 1.0, False) for operand in computed_operands]
        elif node.op in (ops.mul, ops.div, ops.neg, ops.identity) and len(computed_operands) == 1:
            [scaled_node] = computed_operands
            partial = next(
                partial for operand, partial in zip(node.operands, node.partials()) if operand is scaled_node
            )
            queue.append((scaled_node, scale * (partial or 0.0), has_division or node.op is ops.div))
    return 1


def _count_addends(node: Value) -> int:
    """Count the Values that `node` sums, through the left-nested additions that Python's `sum` builds."""
    addend_count = 0
    while (
        node.op is ops.add
        and isinstance(left_operand := node.operands[0], Value)
        and left_operand.op is ops.add
        and not left_operand.label
    ):
        node = left_operand
        addend_count += 1
    return addend_count + sum(isinstance(operand, Value) for operand in node.operands)
