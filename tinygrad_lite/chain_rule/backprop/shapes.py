"""Comparing a gradient with the right one, whose shape it may not have."""

import numpy as np

from ...arrays.origin import Cells
from ..report import Finding
from .given import Given


def error_of(numbers: Cells, right: Cells) -> float:
    """The largest difference. Axes of one entry do not count."""
    if right.ndim == 0 and numbers.size > 1:
        right = np.broadcast_to(right, numbers.shape)
    if numbers.squeeze().shape != right.squeeze().shape:
        return np.inf
    with np.errstate(all="ignore"):
        error = float(abs(numbers.squeeze() - right.squeeze()).max(initial=0))
    return np.inf if np.isnan(error) else error


def fits(given: Given, shape: tuple[int, ...]) -> bool:
    """Whether `W -= rate * dW` would work. A (3,) does for a (1, 3), but not for a (3, 1)."""
    own = given.numbers.shape
    return (1,) * (len(shape) - len(own)) + own == shape or (
        given.path is None
        and given.numbers.size == np.prod(shape)
        and given.numbers.squeeze().shape == np.empty(shape).squeeze().shape
    )


def shape_words(given: Given, shape: tuple[int, ...]) -> str:
    return f"its shape is {given.numbers.shape}, where {given.name} has {shape}"


def finding(given: Given, expected: Cells, causes: tuple[str, ...] | None, message: str) -> Finding:
    """`causes` is None for a right one."""
    shown = np.array2string(given.numbers, precision=4, threshold=12, max_line_width=200).replace("\n", "")
    return Finding(given.key, causes is None, expected, shown, list(causes or ()), message)
