"""Support: find the op that first produced a NaN, in a result or in a gradient, and warn about it."""

import math
import sys
import warnings
from collections import defaultdict
from collections.abc import Iterable
from typing import TYPE_CHECKING, NamedTuple

from .autodiff import accumulate_derivatives, build_edges
from .backward import topological_order
from .context import get_context

if TYPE_CHECKING:
    from .value import Value

MAX_DISPLAYED_OPERANDS = 8


class _Contribution(NamedTuple):
    """One term of a node's adjoint: `amount` is the adjoint of `consumer` times `partial`."""

    consumer: Value
    partial: float
    amount: float


def warn_if_nan(action: str, output: Value, nan_gradient_nodes: Iterable[Value]) -> None:
    """Warn if `output` is NaN, or else about the first of `nan_gradient_nodes`, if there is one.

    `action` begins the message for a NaN output, as in "backward() from".
    """
    node = next(iter(nan_gradient_nodes), None)
    if math.isnan(output.data):
        message = f"{action} NaN: {describe_nan_origin(output)}"
    elif node is not None:
        origin = _describe_gradient_origin(output, node)
        message = f"the gradient of {node.label or 'an input'} is NaN: {origin}"
    else:
        return
    frame_depth = 1
    while sys._getframe(frame_depth).f_globals.get("__name__", "").startswith("tinygrad_lite."):
        frame_depth += 1
    if not get_context().suppresses_warnings:
        warnings.warn(message, RuntimeWarning, stacklevel=frame_depth + 1)


def _format_call(node: Value) -> str:
    """Format the op and the inputs of `node`, as in "sqrt(x=-1.0)"."""
    arguments = [
        f"{label}={number!r}" if (label := getattr(operand, "label", "")) else repr(number)
        for operand, number in zip(node.operands[:MAX_DISPLAYED_OPERANDS], node.inputs)
    ]
    if len(node.inputs) > MAX_DISPLAYED_OPERANDS:
        arguments.append("…")
    return f"{node.op and node.op.name}({', '.join(arguments)})"


def describe_nan_origin(output: Value) -> str:
    """Follow NaN operands back from `output`, and describe the node that produced the first NaN."""
    node = output
    while node.op is not None:
        partials = node.partials()
        nan_indices = [index for index, number in enumerate(node.inputs) if math.isnan(number)]
        # At a `where`, the cause is the NaN operand that was taken.
        nan_indices.sort(key=lambda index: partials[index] is None)
        operand = node.operands[nan_indices[0]] if nan_indices else 0.0
        if isinstance(operand, float):
            return f"it first came from {_format_call(node)}"
        node = operand
    suffix = f", on its way into {output.op.name}" if output.op else ""
    return f"the input {node.label or 'Value'} was NaN from the start{suffix}"


def _describe_gradient_origin(output: Value, node: Value) -> str:
    """Follow non-finite contributions from `node` towards `output`, and describe the first to arise."""
    edges = build_edges(topological_order(output))
    adjoints = {output: 1.0}
    accumulate_derivatives(adjoints, edges)
    non_finite_contributions = defaultdict(list)
    for consumer, operand, partial in edges:
        if partial is not None and adjoints.get(consumer) is not None:
            amount = adjoints[consumer] * partial
            if not math.isfinite(amount):
                non_finite_contributions[operand].append(_Contribution(consumer, partial, amount))

    nan_cause = ""  # how an infinite adjoint became NaN
    while contributions := non_finite_contributions[node]:
        consumer, partial, amount = max(contributions, key=lambda term: math.isnan(term.amount))
        if math.isnan(adjoints[node]) and not math.isnan(adjoints[consumer]) and not math.isnan(partial):
            if not math.isnan(amount):
                nan_cause = ", which is added to its opposite"
            elif partial == 0:
                nan_cause = f", which is multiplied by 0 in {_format_call(consumer)}"
            else:
                nan_cause = ", which is multiplied by 0"
        if not math.isfinite(partial) or math.isfinite(adjoints[consumer]):
            problem = "overflows it" if math.isfinite(partial) else f"is {partial}"
            return f"the slope of {_format_call(consumer)} {problem}{nan_cause}"
        node = consumer
    return "an infinite slope is multiplied by 0"
