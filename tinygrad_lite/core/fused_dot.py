"""Fast path: the operand record of a neuron's dot product.

It replaces `VariadicOperands` by a plain list, which is faster to allocate and to garbage-collect:

    [computed_operands, xs, x_numbers, bias, bias_number, *weights, *weight_numbers]

A layer's neurons share the first three entries. Without a bias, `bias` and `bias_number` are None.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .op import Scalar

type DotRecord = list[Any]  # the type of an entry depends on its index

XS, X_NUMBERS, BIAS, BIAS_NUMBER, FIRST_WEIGHT = range(1, 6)


def pack_operands[T](weights: Sequence[T], xs: Sequence[T], bias: T | None) -> tuple[T, ...]:
    """Return `weights`, `xs` and `bias` in the operand order of `ops.dot`."""
    return (*weights, *xs) if bias is None else (*weights, *xs, bias)


def get_operands(record: DotRecord) -> tuple[Scalar, ...]:
    weights = record[FIRST_WEIGHT : FIRST_WEIGHT + len(record[XS])]
    return pack_operands(weights, record[XS], record[BIAS])


def get_inputs(record: DotRecord) -> tuple[float, ...]:
    weight_numbers = record[FIRST_WEIGHT + len(record[XS]) :]
    return pack_operands(weight_numbers, record[X_NUMBERS], record[BIAS_NUMBER])
