"""NumPy's and SciPy's functions of each entry. Most are ops, by the names in their records."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from ..core import ops, special
from ..core.op import Op
from ..core.value import Value
from . import steps
from .array import Array, as_cells, is_a_condition
from .protocols import METHODS, UFUNCS, Protocols, array_function, array_ufunc, long_axis, refuse
from .steps import each

for _op in ops.TABLE.values():
    UFUNCS.update(dict.fromkeys(filter(None, [_op.name, _op.numpy, *_op.ufuncs]), partial(each, _op)))


def where(condition: Any, a: Any, b: Any) -> Any:
    return each(ops.where, condition, a, b)


def isnan(x: Any) -> Any:
    return each(ops.not_equal, x, x)


def _on_conditions(rule: Callable[..., Any], sign: str) -> Callable[..., Any]:
    def ufunc(*operands: Any) -> Any:
        for x in operands:
            is_plain = not isinstance(x, (Protocols, Value))
            if not (
                np.asarray(x).dtype == bool
                if is_plain
                else getattr(x, "is_condition", False)
                or (type(x) is Array and all(map(is_a_condition, x.cells.flat)))
            ):
                raise TypeError(
                    f"on Values, `{sign}` works between comparisons only; write x != 0 for a number x"
                )
        return rule(*operands)

    return ufunc


def _times_unless_0(x: Any, function: Op, y: Any) -> Any:
    is_nothing = each(
        ops.logical_and, each(ops.equal, x, 0.0), each(ops.not_equal, abs(function(y)), math.inf) == 0
    )
    return each(ops.mul, x, function(where(is_nothing, 1.0, y)))


def _gamma(x: Any) -> Any:
    is_negative = each(
        ops.logical_and, each(ops.less, x, 0.0), each(special.mod, each(special.floor, x), 2.0)
    )
    return where(is_negative, -1.0, 1.0) * each(ops.exp, each(special.lgamma, x))


_not = partial(each, ops.equal, 0.0)
UFUNCS |= {
    "subtract": partial(each, ops.sub),
    "multiply": partial(each, ops.mul),
    "divide": partial(each, ops.div),
    "negative": partial(each, ops.neg),
    "positive": partial(each, ops.identity),
    **dict.fromkeys(["absolute", "fabs"], partial(each, ops.absolute)),
    "float_power": partial(each, ops.power),
    "square": lambda x: each(ops.power, x, 2.0),
    "reciprocal": partial(each, ops.div, 1.0),
    "exp10": partial(each, ops.power, 10.0),
    **dict.fromkeys(["deg2rad", "radians"], lambda x: x * (math.pi / 180)),
    **dict.fromkeys(["rad2deg", "degrees"], lambda x: x * (180 / math.pi)),
    "logaddexp2": lambda x, y: (
        each(special.logaddexp, np.multiply(x, math.log(2)), np.multiply(y, math.log(2))) / math.log(2)
    ),
    "copysign": lambda x, y: where(each(ops.less, y, 0.0), -np.abs(x), np.abs(x)),
    "heaviside": lambda x, at_0: where(each(ops.equal, x, 0.0), at_0, each(ops.step, x)),
    "fmax": lambda x, y: where(isnan(x), y, where(isnan(y), x, each(ops.maximum, x, y))),
    "fmin": lambda x, y: where(isnan(x), y, where(isnan(y), x, each(ops.minimum, x, y))),
    "matmul": steps.product,
    "vecdot": lambda x, y: np.sum(np.multiply(x, y), axis=-1),
    # Comparisons
    "less_equal": partial(each, ops.less_equal),
    "not_equal": partial(each, ops.not_equal),
    "greater": lambda x, y: each(ops.less, y, x),
    "greater_equal": lambda x, y: each(ops.less_equal, y, x),
    "isnan": isnan,
    "isinf": lambda x: each(ops.equal, abs(x), math.inf),
    "isfinite": lambda x: each(ops.less, abs(x), math.inf),
    "logical_and": partial(each, ops.logical_and),
    "logical_or": partial(each, ops.logical_or),
    "logical_not": _not,
    "logical_xor": lambda x, y: each(ops.not_equal, _not(x), _not(y)),
    "bitwise_and": _on_conditions(partial(each, ops.logical_and), "&"),
    "bitwise_or": _on_conditions(partial(each, ops.logical_or), "|"),
    "bitwise_xor": _on_conditions(partial(each, ops.not_equal), "^"),
    "invert": _on_conditions(_not, "~"),
    # SciPy's
    "logit": lambda p: each(ops.log, p) - each(ops.log1p, -p),
    "log_expit": lambda x: -each(ops.softplus, -x),
    "gamma": _gamma,
    "betaln": lambda a, b: (
        each(special.lgamma, a) + each(special.lgamma, b) - each(special.lgamma, np.add(a, b))
    ),
    "xlogy": lambda x, y: _times_unless_0(x, ops.log, y),
    "xlog1py": lambda x, y: _times_unless_0(x, ops.log1p, y),
    "entr": lambda x: -_times_unless_0(x, ops.log, x),
}


def _call(ufunc: np.ufunc, *inputs: Any, out: Any = None, dtype: Any = None, **options: Any) -> Any:
    """With options, as in `A += B` or np.divide(a, b, out=…, where=…)."""
    mask = options.pop("where", True)
    if (
        set(options) - {"casting", "order", "subok"}
        or np.dtype(dtype).kind not in "fO"
        or (out is None and mask is not True)
    ):
        refuse(f"np.{ufunc.__name__} with {', '.join(options) or 'those options'}")
    if dtype is not None:  # so that Booleans add as numbers
        inputs = tuple(np.multiply(x, 1.0) for x in inputs)
    result = UFUNCS[ufunc.__name__](*inputs)
    return result if out is None else store(out[0], result if mask is True else where(mask, result, out[0]))


def store(out: Any, result: Any) -> Any:
    if isinstance(out, Protocols):
        if np.broadcast_shapes(out.shape, steps.shape_of(result)) != out.shape:
            raise ValueError(f"a result of shape {result.shape} does not fit into {out.shape}")
        out.take_over(result)
    elif out.dtype == object or not isinstance(result, (Protocols, Value)):
        out[...] = np.asarray(result)
    else:
        raise TypeError(
            "an array of floats cannot hold Values. Make it with tg.array(np.zeros(…)), or write "
            "`a = a + b` for `a += b`"
        )
    return out


def _reduce(ufunc: np.ufunc, x: Any, axis: Any = 0, **options: Any) -> Any:
    functions = {"add": np.sum, "multiply": np.prod, "maximum": np.max, "minimum": np.min}
    functions |= {"logical_and": np.all, "logical_or": np.any}
    if ufunc is np.logaddexp:
        return steps.reduce(ops.logsumexp, x, axis, options.get("keepdims", False))
    if ufunc.__name__ not in functions:
        refuse(f"np.{ufunc.__name__}.reduce")
    return functions[ufunc.__name__](
        x, axis=axis, **{name: x for name, x in options.items() if x is not None}
    )  # type: ignore[operator]


def accumulate(ufunc: np.ufunc, x: Any, axis: int = 0, dtype: Any = None) -> Any:
    if (long := steps.rolled([x])) is not None and x.shape[axis] >= long_axis():
        return long.accumulate_ufunc(ufunc, x, axis)
    running: list[Any] = []
    for part in np.moveaxis(x, axis, 0):
        running.append(UFUNCS[ufunc.__name__](running[-1], part) if running else +part)
    if long is not None:
        return np.stack(running, axis)
    cells = (
        np.moveaxis(np.array([as_cells(part)[()] for part in running], dtype=object), 0, axis)
        if running
        else x
    )
    return steps.move(lambda _: cells, x)


def _at(ufunc: np.ufunc, x: Any, key: Any, other: Any) -> None:
    if isinstance(x, Protocols) and not isinstance(x, Array):  # a long one, whose entries are needed
        x.lazy_array.trace.request_unrolling()  # type: ignore[attr-defined]
    if not isinstance(x, Array):
        store(x, other)
    places = np.arange(x.size).reshape(x.shape)[key]
    for place, entry in zip(np.ravel(places), np.broadcast_to(as_cells(other), np.shape(places)).flat):
        x.flat[place] = UFUNCS[ufunc.__name__](x.flat[place], entry)


def _op_on_arrays(op: Op, operands: tuple[Any, ...]) -> Any:
    return steps.reduce(op, *operands) if op.arity is None else each(op, *operands)


METHODS |= {
    "__call__": _call,
    "reduce": _reduce,
    "accumulate": accumulate,
    "outer": lambda ufunc, a, b: ufunc(np.reshape(a, steps.shape_of(a) + (1,) * np.ndim(b)), b),
    "at": _at,
    "vectorized": steps.move,
    "op": _op_on_arrays,
}
# So that `X * w`, np.exp(w) and np.where(c, w, 0) come here too, for one Value w.
Value.__array_ufunc__, Value.__array_function__ = array_ufunc, array_function  # type: ignore[attr-defined]
Value.applying = Protocols.applying  # type: ignore[attr-defined]
