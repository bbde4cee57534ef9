"""NumPy's sums, means, maxima and their kin."""

import math
import operator
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import numpy as np

from ..core import ops
from ..core.op import Op
from . import steps
from .protocols import FUNCTIONS, implements, long_axis
from .steps import axes_of, each, shape_of
from .ufuncs import accumulate, isnan, where


def count_along(x: Any, axis: Any) -> int:
    return math.prod(shape_of(x)[k] for k in axes_of(x, axis))


def _reduction(op: Op, nothing: float) -> Callable[..., Any]:
    def function(
        x: Any,
        axis: Any = None,
        *,
        dtype: Any = None,
        keepdims: bool = False,
        initial: Any = None,
        where: Any = True,
    ) -> Any:
        result = steps.reduce(op, x if where is True else each(ops.where, where, x, nothing), axis, keepdims)
        return (
            result if initial is None else steps.reduce(op, np.stack(np.broadcast_arrays(result, initial)), 0)
        )

    return function


_sum = implements(np.sum)(_reduction(ops.total, 0.0))
_max = implements(np.max, np.amax)(_reduction(ops.reduce_max, -math.inf))
_min = implements(np.min, np.amin)(_reduction(ops.reduce_min, math.inf))


@implements(np.mean)
def _mean(x: Any, axis: Any = None, dtype: Any = None, *, keepdims: bool = False, where: Any = True) -> Any:
    count = (
        count_along(x, axis)
        if where is True
        else np.sum(where * np.ones(shape_of(x)), axis, keepdims=keepdims)  # type: ignore[call-overload]
    )
    return each(ops.div, _sum(x, axis, keepdims=keepdims, where=where), count)


@implements(np.var)
def _var(x: Any, axis: Any = None, dtype: Any = None, *, ddof: float = 0, keepdims: bool = False) -> Any:
    return _sum((x - _mean(x, axis, keepdims=True)) ** 2, axis, keepdims=keepdims) / (
        count_along(x, axis) - ddof
    )


@implements(np.prod)
def _prod(x: Any, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Any:
    axes, shape = axes_of(x, axis), shape_of(x)
    left = [1 if k in axes else size for k, size in enumerate(shape) if keepdims or k not in axes]
    factors = np.reshape(np.moveaxis(x, axes, range(len(axes))), (count_along(x, axis), *left))
    if steps.rolled([factors]) is not None and len(factors) >= long_axis():
        return accumulate(np.multiply, factors)[-1]
    return reduce(operator.mul, factors) if len(factors) else np.ones(left)[()]


@implements(np.average)
def _average(x: Any, axis: Any = None, weights: Any = None, *, keepdims: bool = False) -> Any:
    if weights is None:
        return np.mean(x, axis, keepdims=keepdims)  # type: ignore[call-overload]
    if shape_of(weights) != shape_of(x):
        weights = np.reshape(
            weights, [size if k in axes_of(x, axis) else 1 for k, size in enumerate(shape_of(x))]
        )
    return np.sum(np.multiply(x, weights), axis, keepdims=keepdims) / np.sum(weights, axis, keepdims=keepdims)  # type: ignore[call-overload]


def _nanvar(x: Any, axis: Any = None, *, ddof: float = 0, keepdims: bool = False) -> Any:
    deviations = where(isnan(x), 0.0, x - np.nanmean(x, axis, keepdims=True))
    return _sum(deviations**2, axis, keepdims=keepdims) / (
        np.sum(np.equal(x, x), axis, keepdims=keepdims) - ddof  # type: ignore[call-overload]
    )


def _without_nans(
    function: Callable[..., Any], nothing: float, x: Any, axis: Any = None, **options: Any
) -> Any:
    result = function(where(isnan(x), nothing, x), axis, **options)
    return where(np.all(isnan(x), axis, **options), math.nan, result) if math.isinf(nothing) else result


def _along(ufunc: np.ufunc, x: Any, axis: int | None = None, dtype: Any = None) -> Any:
    return accumulate(ufunc, np.ravel(x), 0) if axis is None else accumulate(ufunc, x, axis)


FUNCTIONS |= {
    np.std: lambda x, *args, **options: each(ops.sqrt, _var(x, *args, **options)),
    np.ptp: lambda x, axis=None, *, keepdims=False: (
        _max(x, axis, keepdims=keepdims) - _min(x, axis, keepdims=keepdims)
    ),
    np.count_nonzero: lambda x, axis=None, *, keepdims=False: np.sum(
        np.not_equal(x, 0), axis, keepdims=keepdims
    ),
    np.any: lambda x, axis=None, *, keepdims=False: np.greater(
        np.count_nonzero(x, axis, keepdims=keepdims), 0
    ),
    np.all: lambda x, axis=None, *, keepdims=False: np.equal(
        np.count_nonzero(x, axis, keepdims=keepdims), count_along(x, axis)
    ),
    np.cumsum: partial(_along, np.add),
    np.cumprod: partial(_along, np.multiply),
    np.nansum: partial(_without_nans, np.sum, 0.0),
    np.nanprod: partial(_without_nans, np.prod, 1.0),
    np.nancumsum: partial(_without_nans, np.cumsum, 0.0),
    np.nancumprod: partial(_without_nans, np.cumprod, 1.0),
    np.nanmax: partial(_without_nans, np.max, -math.inf),
    np.nanmin: partial(_without_nans, np.min, math.inf),
    np.nanmean: lambda x, axis=None, *, keepdims=False: _mean(
        x, axis, keepdims=keepdims, where=np.equal(x, x)
    ),
    np.nanvar: _nanvar,
    np.nanstd: lambda x, *args, **options: each(ops.sqrt, _nanvar(x, *args, **options)),
}
