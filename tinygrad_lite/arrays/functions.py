"""NumPy's functions that move entries, make arrays, or work entry by entry without being ufuncs."""

import math
from functools import partial, reduce
from typing import Any

import numpy as np

from ..core import ops, special
from ..core.context import get_context
from ..core.floats import resolve_clip_bounds
from ..core.value import Value
from .array import as_cells
from .protocols import FUNCTIONS, Protocols, implements
from .steps import axes_of, each, move, plain_numbers, rolled, shape_of
from .ufuncs import isnan, store, where


def _named(names: str) -> list[Any]:
    """Those that this version of NumPy has."""
    return [getattr(np, name) for name in names.split() if hasattr(np, name)]


# These only rearrange entries, or use nothing but + and ×, so NumPy's own code does for Values too.
for _function in _named(
    "concatenate stack vstack hstack dstack column_stack block append insert delete split array_split hsplit "
    "vsplit unstack tile repeat roll flip fliplr flipud rot90 pad resize take take_along_axis "
    "choose compress "
    "diag diagflat diagonal tril triu atleast_1d atleast_2d atleast_3d broadcast_to "
    "broadcast_arrays meshgrid "
    "rollaxis ediff1d extract dsplit polyint triu_indices_from tril_indices_from diag_indices_from "
    "kron cross vander polyadd polysub polymul polyder apply_along_axis"
):
    FUNCTIONS[_function] = partial(move, _function)
FUNCTIONS[np.lib.stride_tricks.sliding_window_view] = partial(move, np.lib.stride_tricks.sliding_window_view)


def _through_methods(function: Any, x: Any, *args: Any, **options: Any) -> Any:
    """NumPy's code for these calls the array's own `reshape` or `transpose`, and so gives a view."""
    return (
        move(function, x, *args, **options)
        if isinstance(x, Value)
        else function._implementation(x, *args, **options)
    )


for _function in _named("reshape transpose swapaxes moveaxis squeeze"):
    FUNCTIONS[_function] = partial(_through_methods, _function)
# These give an index, a count or a yes or no.
for _function in _named(
    "argmax argmin argsort nonzero flatnonzero argwhere searchsorted allclose array_equal nanargmax nanargmin"
):
    FUNCTIONS[_function] = partial(
        lambda function, *args, **options: function(
            *[plain_numbers(x) if isinstance(x, (Protocols, Value)) else x for x in args], **options
        ),
        _function,
    )
_SIMPLE: dict[Any, Any] = {
    np.shape: shape_of,
    np.ndim: lambda x: len(shape_of(x)),
    np.size: lambda x, axis=None: math.prod(shape_of(x)[k] for k in axes_of(x, axis)),
    np.ravel: lambda x, order="C": np.reshape(x, -1, order=order),
    np.expand_dims: lambda x, axis: np.reshape(
        x, np.expand_dims(np.broadcast_to(0, shape_of(x)), axis).shape
    ),
    np.matrix_transpose: lambda x: np.swapaxes(x, -1, -2),
    np.copy: lambda x, order="K", subok=False: x if isinstance(x, Value) else x.copy(),
    np.real: lambda x: x,
    **dict.fromkeys([np.iscomplexobj, np.iscomplex], lambda x: False),
    np.isrealobj: lambda x: True,
    np.result_type: lambda *_: np.dtype(object),
    **{f: partial(move, f) for f in (np.may_share_memory, np.shares_memory)},
    **dict.fromkeys([np.array_repr, np.array_str, np.array2string], lambda x, *_, **__: repr(x)),
}
FUNCTIONS |= _SIMPLE


@implements(np.full_like)
def _full_like(x: Any, fill_value: Any, dtype: Any = None, shape: Any = None) -> Any:
    """It can take Values later, unless it is asked to be of whole numbers or Booleans."""
    shape = shape_of(x) if shape is None else shape
    if np.dtype(dtype).kind not in "fO":
        return np.full(shape, fill_value, dtype)
    if isinstance(x, Protocols) and (long := rolled([x])) is not None:
        return long.make_full_array(shape, fill_value)
    return move(lambda cells: np.array(np.broadcast_to(cells, shape)), as_cells(fill_value))


for _function, _number in ((np.zeros_like, 0.0), (np.empty_like, 0.0), (np.ones_like, 1.0)):
    FUNCTIONS[_function] = partial(
        lambda number, x, dtype=None, shape=None: _full_like(x, number, dtype, shape), _number
    )


@implements(np.copyto)
def _copyto(dst: Any, src: Any, casting: Any = None) -> None:
    store(dst, src)


# Each entry


@implements(np.where)
def _where(condition: Any, *choices: Any) -> Any:
    return each(ops.where, condition, *choices) if choices else np.nonzero(condition)


@implements(np.select)
def _select(condlist: Any, choicelist: Any, default: Any = 0.0) -> Any:
    return reduce(
        lambda rest, pair: where(pair[0], pair[1], rest),
        list(zip(condlist, choicelist, strict=True))[::-1],
        default,
    )


@implements(np.clip)
def _clip(x: Any, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None) -> Any:
    return each(
        ops.clip, x, *resolve_clip_bounds(min if a_min is None else a_min, max if a_max is None else a_max)
    )


@implements(np.round, np.around)
def _round(x: Any, decimals: int = 0) -> Any:
    scale = 10.0 ** abs(decimals)
    if decimals < 0:
        return each(special.rint, x / scale) * scale
    return each(special.rint, x * scale) / scale if decimals else each(special.rint, x)


@implements(np.nan_to_num)
def _nan_to_num(x: Any, copy: bool = True, nan: float = 0.0, posinf: Any = None, neginf: Any = None) -> Any:
    largest = float(np.finfo(float).max)
    y = where(np.equal(x, math.inf), largest if posinf is None else posinf, where(isnan(x), nan, x))
    y = where(np.equal(y, -math.inf), -largest if neginf is None else neginf, y)
    return y if copy or isinstance(x, Value) else store(x, y)


@implements(np.isclose)
def _isclose(a: Any, b: Any, rtol: float = 1e-5, atol: float = 1e-8) -> Any:
    is_near = np.logical_and(np.abs(np.subtract(a, b)) <= atol + rtol * np.abs(b), np.isfinite(b))
    return np.logical_or(is_near, np.equal(a, b))


@implements(np.sinc)
def _sinc(x: Any) -> Any:
    angle, is_small = math.pi * x, np.less(abs(x), 1e-4)
    safe = where(is_small, 1.0, angle)
    return where(is_small, 1 - angle**2 / 6 + angle**4 / 120, np.sin(safe) / safe)


@implements(np.polyval)
def _polyval(p: Any, x: Any) -> Any:
    first, *others = p
    return reduce(
        lambda total, c: np.multiply(total, x) + c, others, first if others else first + np.zeros(shape_of(x))
    )


@implements(np.linspace)
def _linspace(start: Any, stop: Any, num: int = 50, endpoint: bool = True) -> Any:
    # NumPy's own order of operations, so that the bits agree.
    step = np.subtract(stop, start) / max(num - endpoint, 1)
    samples = np.multiply.outer(np.arange(float(num)), step) + start
    if endpoint and num > 1:
        samples[-1] = stop
    return samples


@implements(np.interp)
def _interp(x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None) -> Any:
    xp, fp = (y if isinstance(y, Protocols) else np.asarray(y) for y in (xp, fp))
    result = fp[0] if left is None else left
    if len(xp) > 1:
        slopes = np.diff(fp) / np.diff(xp)
        if get_context().trace is None or not any(isinstance(y, (Protocols, Value)) for y in (x, xp)):
            pieces: Any = [
                np.clip(np.searchsorted(plain_numbers(xp), plain_numbers(x), "right") - 1, 0, len(xp) - 2)
            ]
        elif (
            len(xp) > 2 and np.ndim(x) and (long := rolled([x, fp]))
        ):  # each point counts the knots before it
            pieces = [np.sum(np.less_equal(xp[1:-1], np.expand_dims(x, -1)), -1)]
            xp, fp, slopes = map(long.to_array_tracer, (xp, fp, slopes))
        else:  # which piece it is in is not known, so each takes its turn
            pieces = list(range(len(xp) - 1))
        for k in pieces:
            result = where(np.less(x, xp[k]), result, fp[k] + slopes[k] * np.subtract(x, xp[k]))
    else:
        result = where(np.less(x, xp[0]), result, fp[0])
    return where(np.greater(x, xp[-1]), fp[-1] if right is None else right, result)
