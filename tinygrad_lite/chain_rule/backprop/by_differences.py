"""Without a graph: each array along a few directions and entries, by differences of the user's function."""

import re
from typing import Any

import numpy as np

from ...arrays.origin import Cells
from .. import notation
from ..report import Finding
from .given import Given
from .running import Forward
from .shapes import finding, fits, shape_words

DIRECTIONS, ENTRIES = 4, 4
ROUNDING = 1e-3  # of a typical slope


def _directions(numbers: Cells, theirs: Cells) -> list[Cells]:
    """Random ones, a few single entries, and the two in which a wrong factor or a lost penalty shows most."""
    generator = np.random.default_rng(0)
    found: list[Any] = [generator.normal(size=numbers.shape) for _ in range(DIRECTIONS)]
    for place in generator.choice(numbers.size, min(ENTRIES, numbers.size), replace=False):
        found.append((np.arange(numbers.size) == place).reshape(numbers.shape) * 1.0)
    found += [np.nan_to_num(theirs), numbers]
    return [x / np.linalg.norm(x) for x in found if np.any(x)]


def _slope(forward: Forward, given: Given, direction: Cells) -> tuple[float, float]:
    """With how far off it may be.

    Near a kink the two sides differ, so the step at which they agree best is used.
    """
    assert given.path is not None
    numbers, tries = forward.numbers[given.path], []
    for size in (1e-2, 1e-3) if forward.is_coarse else (1e-5, 1e-6, 1e-7):
        step = size * max(1.0, float(abs(numbers).max()))
        above, below = (forward.at({given.path: numbers + sign * step * direction}) for sign in (1, -1))
        rounding = (5e-7 if forward.is_coarse else 2e-15) * abs(forward.loss) / step
        tries.append(((above - below) / (2 * step), abs(above + below - 2 * forward.loss) / step + rounding))
    return min(tries, key=lambda pair: pair[1])


def _finding(forward: Forward, given: Given) -> Finding:
    assert given.path is not None
    numbers = forward.numbers[given.path]
    unknown = np.full(numbers.shape, np.nan)
    if not fits(given, numbers.shape):
        cause = "transpose" if given.numbers.shape == numbers.shape[::-1] else "axis"
        return finding(given, unknown, (cause,), f"{shape_words(given, numbers.shape)}.")
    theirs = given.numbers.reshape(numbers.shape)
    directions = _directions(numbers, theirs)
    slopes, doubts = np.array([_slope(forward, given, each) for each in directions]).T
    typical = float(np.sqrt(np.mean(slopes[:DIRECTIONS] ** 2)))

    def along(gradient: Cells) -> Cells:
        return np.array([np.vdot(gradient, each) for each in directions])

    def is_right(found: Cells) -> bool:
        return bool(np.all(abs(found - slopes) <= doubts + ROUNDING * np.maximum(typical, abs(slopes) / 10)))

    if is_right(found := along(theirs)):
        if np.median(doubts) > 0.1 * typical and np.median(doubts) > 1e-7:
            return finding(given, unknown, (), "cannot tell, since rounding or a kink hides its slopes.")
        return finding(given, unknown, None, "right, in each direction that was tried")
    with np.errstate(all="ignore"):
        factor, decay = (
            found @ slopes / (slopes @ slopes),
            (slopes - found) @ along(numbers) / (along(numbers) @ along(numbers)),
        )
        if factor and is_right(found / factor):
            cause, story = (
                ("sign", "the sign is wrong")
                if abs(factor + 1) < 0.01
                else ("factor", f"it is {notation.format_number(factor)} times the right one")
            )
            return finding(given, unknown, (cause,), f"{story}.")
    if theirs.ndim == 2 and theirs.shape == theirs.T.shape and is_right(along(theirs.T)):
        return finding(given, unknown, ("transpose",), "the result is transposed.")
    if is_right(found + decay * along(numbers)):
        return finding(
            given,
            unknown,
            ("missing-path", "missing-term"),
            f"it lacks a regulariser's {notation.format_number(decay)} × {given.name}.",
        )
    worst = int(np.argmax(np.nan_to_num(abs(found - slopes) - doubts, nan=np.inf)))
    return finding(
        given,
        unknown,
        (),
        f"along one direction it gives the slope {notation.format_number(found[worst])}, and the loss has "
        f"{notation.format_number(slopes[worst])}.",
    )


def findings(forward: Forward, gradients: list[Given]) -> list[Finding]:
    """The last layer's first, going by the numbers in their names, or else by their order."""
    paths = list(forward.numbers)

    def place(given: Given) -> tuple[int, int]:
        numbers = re.findall(r"[0-9]{1,9}", given.name)
        return -int(numbers[0]) if numbers else -paths.index(given.path or ()), paths.index(given.path or ())

    return [_finding(forward, given) for given in sorted(gradients, key=place)]
