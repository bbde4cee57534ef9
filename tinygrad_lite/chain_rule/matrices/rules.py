"""For each kind of step: its formula, and what it passes back to an operand for a gradient G."""

import math
from collections.abc import Callable, Sequence
from itertools import permutations

import numpy as np

from ...arrays.origin import Cells
from ...core import ops
from . import algebra
from .algebra import (
    ONE,
    ZERO,
    Formula,
    Symbolic,
    call,
    formula_of,
    matmul,
    multiply,
    reduced,
    reshape,
    spread,
    transpose,
)
from .blocks import Block

MOST_LISTED = 20_000  # entries of an index that is written out


class NoFormError(Exception):
    """The step has no compact form."""


def _places(part: Block, whole: Block) -> Cells | None:
    """Where each entry of `part` lies in `whole`, if all of them do."""
    if part.cells is None or whole.cells is None:
        return None
    at = {id(x): k for k, x in enumerate(whole.cells.flat)}
    found = [at.get(id(x)) for x in part.cells.flat]
    return None if None in found else np.array(found).reshape(part.shape)


def _as_slices(places: Cells, shape: tuple[int, ...]) -> str | None:
    ranges = [sorted(set(index.ravel().tolist())) for index in np.unravel_index(places, shape)]
    slices = tuple(slice(each[0], each[-1] + 1) for each in ranges)
    if not np.array_equal(np.arange(math.prod(shape)).reshape(shape)[slices].ravel(), places.ravel()):
        return None
    return ", ".join(
        ":" if len(each) == size else f"{each[0]}:{each[-1] + 1}" for each, size in zip(ranges, shape)
    )


def _taken(x: Formula, places: Cells) -> Formula:
    """The entries of x at these places, as plainly as that can be said."""
    every = np.arange(math.prod(x.shape)).reshape(x.shape)
    if np.array_equal(places.ravel(), every.ravel()) and places.shape != x.shape[::-1]:
        return reshape(x, places.shape)
    for axes in permutations(range(len(x.shape))) if len(x.shape) < 5 else ():
        if np.array_equal(places, every.transpose(axes)):
            return x if axes == tuple(range(len(axes))) else transpose(x, axes)
    if slices := _as_slices(places, x.shape):
        shape = tuple(len(set(index.flat)) for index in np.unravel_index(places, x.shape))
        return reshape(Formula("take", (x,), slices, shape), places.shape)
    if places.size > MOST_LISTED:
        raise NoFormError
    return Formula("take", (x,), tuple(places.ravel().tolist()), places.shape)


def forward(block: Block, parts: Sequence[Formula]) -> Formula:
    """`parts` are the operands' formulas."""
    if block.kind == "each" and block.op is not None:
        return call(block.op, *parts)
    full = [spread(part, x.shape) for part, x in zip(parts, block.operands)]
    if block.kind == "product":
        return matmul(*full)
    if block.kind == "softmax":
        return algebra.softmax(full[0], block.axes[0])
    if block.kind == "reduce" and block.op in (ops.total, ops.reduce_max):
        keepdims = len(block.shape) == len(full[0].shape)
        return reduced("sum" if block.op is ops.total else "max", full[0], block.axes, keepdims)
    if block.kind == "move" and len(full) == 1 and (places := _places(block, block.operands[0])) is not None:
        return _taken(full[0], places)
    raise NoFormError


def backward(block: Block, k: int, gradient: Formula, formula: Callable[[Block], Formula]) -> Formula:
    """The share of operand k.

    `formula` writes any block. A gradient may be smaller than its block, if it broadcasts.
    """
    operand = block.operands[k]
    if block.kind == "each" and block.op is not None:
        return algebra.gathered(multiply(gradient, _partial(block, k, formula)), block.shape, operand.shape)
    if block.kind == "reduce":
        return _through_a_reduction(block, gradient, formula)
    is_one_number = block.numbers.size == 1 and not gradient.shape
    if is_one_number and block.kind == "move" and operand.numbers.size == 1:
        return gradient
    if block.kind == "product":
        other = spread(formula(block.operands[1 - k]), block.operands[1 - k].shape)
        if is_one_number and len(other.shape) == len(operand.shape):  # a row times a column
            return multiply(gradient, transpose(other))
        return _through_a_product(block, k, spread(gradient, block.shape), other)
    gradient = spread(gradient, block.shape)
    if block.kind == "softmax":
        shares = formula(block)
        return multiply(
            shares, algebra.subtract(gradient, reduced("sum", multiply(gradient, shares), block.axes, True))
        )
    if block.kind != "move":
        raise NoFormError
    sources, targets = _places(block, operand), _places(operand, block)
    if targets is not None and (sources is None or sources.size == targets.size):  # each entry has one place
        return _taken(gradient, targets)
    if (places := sources) is None or places.size > MOST_LISTED:
        raise NoFormError
    scale, rest = algebra.split(gradient)
    return algebra.scaled(scale, Formula("put", (rest,), tuple(places.ravel().tolist()), operand.shape))


def _partial(block: Block, k: int, formula: Callable[[Block], Formula]) -> Formula:
    assert block.op is not None
    op, numbers = block.op, [x.numbers for x in block.operands]
    if op in (ops.maximum, ops.minimum) and not np.any(numbers[0] == numbers[1]):  # with no tie to split
        own, other = formula(block.operands[k]), formula(block.operands[1 - k])
        return call(ops.less, other, own) if op is ops.maximum else call(ops.less, own, other)
    if op in (ops.add, ops.sub, ops.total, ops.neg, ops.identity):  # these need no operand's formula
        return algebra.scaled(-1, ONE) if op is ops.neg or (op is ops.sub and k) else ONE
    if op is ops.mul:
        return formula(block.operands[1 - k])
    parts = list(map(formula, block.operands))
    out = Symbolic(call(op, *parts) if op is ops.div else formula(block))
    try:
        [(partial, _)] = op.build_partials(
            [x.detail if x.kind == "number" else Symbolic(x) for x in parts], out, [k]
        )
    except TypeError, AttributeError, ArithmeticError:  # a user's rule that takes plain numbers only
        raise NoFormError from None
    return ZERO if partial is None else formula_of(partial)


def _through_a_reduction(block: Block, gradient: Formula, formula: Callable[[Block], Formula]) -> Formula:
    [operand], axes = block.operands, block.axes
    kept = tuple(1 if k in axes else size for k, size in enumerate(operand.shape))
    if gradient.shape and block.shape != kept and axes != tuple(range(len(axes))):
        gradient = reshape(spread(gradient, block.shape), kept)
    if block.op is ops.total:
        return gradient
    x = spread(formula(operand), operand.shape)
    if block.op is ops.logsumexp and len(axes) == 1:
        return multiply(gradient, algebra.softmax(x, axes[0]))
    if block.op not in (ops.reduce_max, ops.reduce_min):
        raise NoFormError
    x = x if block.op is ops.reduce_max else algebra.scaled(-1, x)
    is_top = call(ops.equal, x, reduced("max", x, axes, True))
    has_ties = np.count_nonzero(operand.numbers == block.numbers.reshape(kept)) > block.numbers.size
    return multiply(
        gradient, is_top, algebra.raised(reduced("sum", is_top, axes, True), -1) if has_ties else ONE
    )


def _through_a_product(block: Block, k: int, gradient: Formula, other: Formula) -> Formula:
    own = block.operands[k].shape
    if len(own) == len(other.shape) == 1:
        return multiply(gradient, other)
    if len(other.shape) == 1:  # an outer product
        column, row = (gradient, other) if k == 0 else (other, gradient)
        return matmul(reshape(column, (*column.shape, 1)), reshape(row, (*row.shape[:-1], 1, row.shape[-1])))
    if len(own) == 1 and len(other.shape) > 2:
        raise NoFormError
    share = matmul(gradient, transpose(other)) if k == 0 else matmul(transpose(other), gradient)
    return algebra.gathered(share, share.shape, own)
