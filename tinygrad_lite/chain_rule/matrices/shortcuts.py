"""The short lines that textbooks give, such as (A − Y)/m.

They are guesses, until their numbers are checked.
"""

import math
from collections.abc import Iterator

import numpy as np

from ...core import ops
from ..loss_patterns import LOGARITHM_OPS
from . import algebra
from .algebra import ONE, Formula, multiply, scaled, subtract
from .blocks import Block
from .writing import NoCodeError, evaluate
lazy from .form import Form


def guesses(form: Form, block: Block, worked_out: Formula | None) -> Iterator[Formula]:
    """For the block's gradient. `worked_out` is what the chain rule gave, if anything."""
    own, users = form.symbol(block), form.users[block]
    if (
        block.shape
        and block.operands
        and all(user is form.output or form.users[user] == [form.output] for user in users)
    ):
        if not LOGARITHM_OPS.isdisjoint(node.op for node in form.fold.forward_values):
            for shares in _probabilities(form, block):
                yield from _less_a_target(form, block, shares, ONE)
        if worked_out is None and form.is_a_network:
            yield from _less_a_target(form, block, own, ONE)
            yield from _less_a_target(form, block, own, algebra.raised(multiply(own, subtract(ONE, own)), -1))
        if (worked_out is None and form.is_a_network) or (
            worked_out and any(x.kind == "put" for x in worked_out.inside())
        ):
            yield from _over_its_share(form, block)
    if worked_out is not None and form.is_a_network and not block.operands and block.numbers.any():
        try:  # the loss may add a penalty on the weights
            rest = form.gradient(block) - evaluate(worked_out, form.arrays)
        except NoCodeError:
            return
        decay = float(f"{np.vdot(rest, block.numbers) / np.vdot(block.numbers, block.numbers):.12g}")
        if abs(decay) > 1e-10:
            yield algebra.add(worked_out, scaled(decay, own))


def _probabilities(form: Form, block: Block) -> Iterator[Formula]:
    for user in form.users[block]:
        if user.operands == [block] and (user.kind == "softmax" or user.op is ops.sigmoid):
            yield form.symbol(user)
            return
    if form.users[block] == [form.output]:  # the loss takes the softmax or the sigmoid itself
        yield from (
            algebra.softmax(form.symbol(block), axis) for axis, size in enumerate(block.shape) if size > 1
        )
        yield algebra.call(ops.sigmoid, form.symbol(block))


def _scales(block: Block) -> list[float]:
    return list(
        dict.fromkeys(k / count for k in (1, 2) for count in (1, *block.shape, math.prod(block.shape)))
    )


def _targets(form: Form, block: Block, numbers: np.ndarray) -> Formula | None:
    """These numbers as an array with a name, if each is 0 or 1, or is given somewhere in the graph."""
    fold = form.fold
    near = [
        x for node in fold.forward_values if node.op is ops.sub or node.op is ops.mul for x in node.inputs
    ]
    given = np.unique(
        [
            0.0,
            1.0,
            *near,
            *(
                x
                for node, x in fold.forward_values.items()
                if node.op is None and node.role and node.role.kind == "target"
            ),
        ]
    )
    after = np.searchsorted(given, numbers).clip(1, len(given) - 1)
    nearest = np.where(numbers - given[after - 1] < given[after] - numbers, given[after - 1], given[after])
    is_own = np.allclose(nearest, block.numbers, 0, 1e-9)
    return form.constant(nearest, "Y") if np.allclose(nearest, numbers, 0, 1e-9) and not is_own else None


def _less_a_target(form: Form, block: Block, outputs: Formula, factor: Formula) -> Iterator[Formula]:
    with np.errstate(all="ignore"):
        numbers, slopes = evaluate(outputs, form.arrays), form.gradient(block) / evaluate(factor, form.arrays)
    for scale in _scales(block):
        if np.isfinite(slopes).all() and (targets := _targets(form, block, numbers - slopes / scale)):
            yield scaled(scale, multiply(subtract(outputs, targets), factor))


def _over_its_share(form: Form, block: Block) -> Iterator[Formula]:
    """−Y/A, for −Σ Y log A."""
    for scale in _scales(block):
        if targets := _targets(form, block, -form.gradient(block) * block.numbers / scale):
            yield scaled(-scale, multiply(targets, algebra.raised(form.symbol(block), -1)))
