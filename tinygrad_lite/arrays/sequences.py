"""NumPy's functions of neighbours along an axis: differences, integrals and sorting."""

import math
from typing import Any

import numpy as np

from ..core.context import get_context
from .protocols import implements
from .reductions import count_along
from .steps import axes_of, shape_of
from .ufuncs import isnan, where


def _part(x: Any, axis: int, start: int | None, stop: int | None) -> Any:
    return x[(slice(None),) * axes_of(x, axis)[0] + (slice(start, stop),)]


@implements(np.diff)
def _diff(x: Any, n: int = 1, axis: int = -1, prepend: Any = None, append: Any = None) -> Any:
    if prepend is not None or append is not None:
        edge = _part(np.zeros(shape_of(x)), axis, 0, 1)
        x = np.concatenate(
            [y if np.ndim(y) else y + edge for y in (prepend, x, append) if y is not None], axis
        )
    for _ in range(n):
        step = np.not_equal if getattr(x, "is_condition", False) else np.subtract
        x = step(_part(x, axis, 1, None), _part(x, axis, None, -1))
    return x


@implements(np.trapezoid)
def _trapezoid(y: Any, x: Any = None, dx: Any = 1.0, axis: int = -1) -> Any:
    y, widths = (
        np.moveaxis(y, axis, -1),
        dx if x is None else np.diff(x if np.ndim(x) == 1 else np.moveaxis(x, axis, -1)),
    )
    return np.sum((y[..., 1:] + y[..., :-1]) * widths, -1) / 2


@implements(np.gradient)
def _gradient(y: Any, spacing: Any = 1.0, *, axis: int | None = None) -> Any:
    if axis is None and np.ndim(y) > 1:
        return tuple(_gradient(y, spacing, axis=k) for k in range(np.ndim(y)))
    y = np.moveaxis(y, axis or 0, -1)
    widths = np.diff(spacing) if np.ndim(spacing) else spacing + np.zeros(y.shape[-1] - 1)
    slopes, before, after = np.diff(y) / widths, widths[:-1], widths[1:]
    inner = (slopes[..., :-1] * after + slopes[..., 1:] * before) / (before + after)
    return np.moveaxis(np.concatenate([slopes[..., :1], inner, slopes[..., -1:]], -1), -1, axis or 0)


@implements(np.convolve)
def _convolve(a: Any, v: Any, mode: str = "full") -> Any:
    short, long = sorted((np.atleast_1d(x) for x in (v, a)), key=len)
    margin = {"full": len(short) - 1, "same": len(short) // 2, "valid": 0}.get(mode)
    if margin is None or short.ndim > 1 or long.ndim > 1:
        raise ValueError("convolve takes two vectors, and the mode 'full', 'same' or 'valid'")
    padded = np.concatenate([np.zeros(margin), long, np.zeros(margin)]) if margin else long
    result = np.lib.stride_tricks.sliding_window_view(padded, len(short)) @ short[::-1]
    return result[: len(long)] if mode == "same" else result


@implements(np.correlate)
def _correlate(a: Any, v: Any, mode: str = "valid") -> Any:
    return _convolve(a, v[::-1], mode) if len(a) >= len(v) else _convolve(v, a[::-1], mode)[::-1]


@implements(np.sort)
def _sort(x: Any, axis: int | None = -1, kind: Any = None, *, stable: Any = None) -> Any:
    if axis is None:
        x, axis = np.ravel(x), 0
    if get_context().trace is None:
        return np.take_along_axis(x, np.argsort(x, axis, "stable"), axis)
    parts = list(np.moveaxis(x, axis, 0))
    for i, j in _sorting_network(len(parts)):
        is_swapped = np.logical_or(np.less(parts[j], parts[i]), isnan(parts[i]))
        parts[i], parts[j] = where(is_swapped, parts[j], parts[i]), where(is_swapped, parts[i], parts[j])
    return np.stack(parts, axis)


def _sorting_network(count: int) -> list[tuple[int, int]]:
    """Batcher's pairs to compare, which sort any numbers."""
    spans = [1 << k for k in range(max(count - 1, 0).bit_length())]
    return [
        (i, i + gap)
        for span in spans
        for gap in spans[spans.index(span) :: -1]
        for start in range(gap % span, count - gap, 2 * gap)
        for i in range(start, min(start + gap, count - gap))
        if i // (2 * span) == (i + gap) // (2 * span)
    ]


@implements(np.quantile)
def _quantile(x: Any, q: Any, axis: int | None = None) -> Any:
    if np.ndim(q):
        return np.stack([_quantile(x, share, axis) for share in q])
    if not 0 <= q <= 1:
        raise ValueError(f"a quantile must be from 0 to 1, got {q}")
    ordered, place = np.moveaxis(_sort(x, axis), axis or 0, 0), float(q) * (count_along(x, axis) - 1)
    below, above = ordered[math.floor(place)], ordered[math.ceil(place)]
    return where(isnan(ordered[-1]), math.nan, below + (place % 1) * (above - below))


@implements(np.percentile)
def _percentile(x: Any, q: Any, axis: int | None = None) -> Any:
    return _quantile(x, np.divide(q, 100), axis)


@implements(np.median)
def _median(x: Any, axis: int | None = None, *, keepdims: bool = False) -> Any:
    middle = _quantile(x, 0.5, axis)
    return np.expand_dims(middle, axes_of(x, axis)) if keepdims else middle


@implements(np.fill_diagonal)
def _fill_diagonal(x: Any, number: Any) -> None:
    x[(np.arange(min(x.shape)),) * x.ndim] = number
