"""Support: the public functions that wrap ops, to give them default arguments or to take sequences.

They return `Any` because the result follows the arguments: a float, a Value, an array or a tracer.
"""

from collections.abc import Iterable
from itertools import repeat
from operator import is_
from typing import Any, TypeGuard

import numpy as np

from . import ops
from .context import get_context
from .floats import as_float, as_index, as_list, check_index_alignment, resolve_clip_bounds
from .op import Op, ValueArray
from .op import Scalar as Scalar
from .value import Value


def leaky_relu(x: Scalar, slope: Scalar = 0.01) -> Any:
    """Return `x` where it is positive, else `slope` times `x`."""
    return ops.leaky_relu(x, slope)


def clip(x: Scalar, low: Scalar | None = None, high: Scalar | None = None) -> Any:
    """Return `x` limited to [`low`, `high`]. None means no bound. The derivative at a bound is 1."""
    return ops.clip(x, *resolve_clip_bounds(low, high))


def detach(x: Scalar) -> Any:
    """Return the number in `x`, with no gradient flowing through it."""
    return x.detach() if isinstance(x, Value) else ops.detach(x)


def dot(xs: Iterable[Scalar], ys: Iterable[Scalar], bias: Scalar | None = None) -> Any:
    """Return Σ x·y over `xs` and `ys`, which have equal lengths, plus `bias` if given, as one node."""
    check_index_alignment(xs, ys, "dot's two sequences")
    if (_is_value_array(xs) or _is_value_array(ys)) and _are_equal_length_vectors(xs, ys):
        product = np.dot(_as_float64(xs), _as_float64(ys))
        return product if bias is None else product + bias
    xs, ys = as_list(xs, "dot"), as_list(ys, "dot")
    if len(xs) != len(ys):
        raise ValueError(f"dot needs two sequences of one length, got {len(xs)} and {len(ys)}")
    return ops.dot(*xs, *ys) if bias is None else ops.dot(*xs, *ys, bias)


def total(xs: Iterable[Scalar]) -> Any:
    """Return the sum of `xs`, as one node."""
    return xs.applying(ops.total, (xs,)) if _is_value_array(xs) else ops.total(*as_list(xs, "total"))


def mean(xs: Iterable[Scalar]) -> Any:
    """Return the mean of `xs`."""
    if _is_value_array(xs):
        return _as_float64(xs).mean()
    operands = _as_operands(xs, "mean")
    return ops.total(*operands) / len(operands)


def logsumexp(xs: Iterable[Scalar]) -> Any:
    """Return log Σ exp(x) over `xs`, without overflow."""
    return _apply_reduction(ops.logsumexp, xs)


class Probabilities(list[Scalar]):
    """The result of `softmax`: a list that keeps its logits, for a numerically stable cross-entropy."""

    _logits: list[Scalar]
    _original_entries: list[Scalar]

    @classmethod
    def from_logits(cls, logits: list[Scalar]) -> Probabilities:
        exponentials = list(map(ops.exp, ops.subtract_max(logits)))
        normalizer = ops.total(*exponentials)
        entries = [ops.div(exponential, normalizer) for exponential in exponentials]
        probabilities = cls(entries)
        probabilities._logits = logits
        probabilities._original_entries = entries
        return probabilities

    @property
    def logits(self) -> list[Scalar] | None:
        """The argument of `softmax`, or None if the list has been modified."""
        entries = self._original_entries
        is_unmodified = len(self) == len(entries) and all(map(is_, self, entries))
        return self._logits if is_unmodified else None


def softmax(xs: Iterable[Scalar], axis: int | None = None) -> Any:
    """Return exp(x) / Σ exp(x) for each x in `xs`, without overflow. A matrix needs an `axis`."""
    if axis is not None:
        exponentials = np.exp(xs - np.max(xs, axis, keepdims=True))  # type: ignore[call-overload]
        return exponentials / np.sum(exponentials, axis, keepdims=True)
    if getattr(xs, "ndim", 1) > 1 and not hasattr(xs, "columns"):
        raise ValueError("softmax of a matrix needs axis=0 for each column, or axis=1 for each row")
    return Probabilities.from_logits(_as_operands(xs, "softmax"))


def max(xs: Iterable[Scalar]) -> Any:
    """Return the maximum of `xs`. A tie splits the gradient evenly."""
    return _apply_reduction(ops.reduce_max, xs)


def min(xs: Iterable[Scalar]) -> Any:
    """Return the minimum of `xs`. A tie splits the gradient evenly."""
    return _apply_reduction(ops.reduce_min, xs)


def pick(xs: Iterable[object], index: Scalar) -> Any:
    """Return `xs[index]`, which is a number or a table's row. It compiles even if `index` is traced."""
    trace = get_context().trace
    if trace is not None and isinstance(xs, np.ndarray) and isinstance(index, Value):
        primitives = trace.get_array_primitives(False)
        if primitives and primitives.is_in_loop_body:  # in a loop body, compiled code loads only that element
            trace.add_guard(index >= 0)
            element = ops.identity(primitives.to_array_tracer(xs)[index])
            return element.tolist() if np.ndim(element) else element

    elements: list[Any] = np.asarray(xs).tolist() if hasattr(xs, "columns") else as_list(xs, "pick")
    is_table = len(elements) > 0 and np.iterable(elements[0]) and not isinstance(elements[0], str)
    if not is_table:
        elements = _as_operands(elements, "pick")
    elif len(row_lengths := set(map(len, elements))) > 1:
        raise ValueError(f"pick needs rows that all have one length, got lengths {sorted(row_lengths)}")
    if isinstance(index, Value) and trace is None:
        index = index.data
    if not isinstance(index, Value):
        element = elements[as_index(index, len(elements))]
        return _as_operands(element, "pick") if is_table else element

    masks = encode_one_hot(index, len(elements))
    columns = zip(*elements) if is_table else [elements]
    row = [ops.total(*map(ops.where, masks, column, repeat(0.0))) for column in columns]
    return row if is_table else row[0]


def encode_one_hot(index: Value, size: int) -> list[bool]:
    """Return the traced conditions `index == i` for i in `range(size)`, and guard that one of them holds."""
    masks = [index == i for i in range(size)]
    check_condition(ops.total(*masks) == 1)
    return masks


def check_condition(condition: object) -> bool:
    """Return whether `condition` holds, for input validation.

    A traced condition returns True and becomes a guard: a compiled call that violates it runs eagerly.
    """
    trace = get_context().trace
    if trace is None or not isinstance(condition, Value):
        return bool(condition)
    trace.add_guard(condition)
    return True


def _is_value_array(xs: object) -> TypeGuard[ValueArray]:
    return type(xs) is not list and hasattr(xs, "applying") and hasattr(xs, "shape")


def _are_equal_length_vectors(xs: Any, ys: Any) -> bool:
    return np.ndim(xs) == np.ndim(ys) == 1 and len(xs) == len(ys)


def _as_float64(array: object) -> Any:
    """Convert a traced `array`, which keeps its dtype, because this module computes in float64."""
    trace = get_context().trace
    return array if trace is None else trace.typed_ops.convert(array, np.float64)


def _apply_reduction(op: Op, xs: Iterable[Scalar]) -> object:
    return xs.applying(op, (xs,)) if _is_value_array(xs) else op(*_as_operands(xs, op.name))


def _as_operands(xs: Iterable[object], function_name: str) -> list[Scalar]:
    """Convert `xs` to a non-empty list of Values and floats. `function_name` is for error messages."""
    description = f"an operand of {function_name}"
    operands = [x if isinstance(x, Value) else as_float(x, description) for x in as_list(xs, function_name)]
    if not operands:
        raise ValueError(f"{function_name} needs at least one number, got an empty sequence")
    return operands
