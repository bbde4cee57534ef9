"""Support: IEEE 754 results (inf and NaN) for float functions where Python would raise an exception."""

import math
from collections.abc import Callable
from contextvars import ContextVar

import numpy as np

from .floats import as_float

# True while a function is retried on np.float64. The ops inside it must then return np.float64 too,
# or 1 / sqrt(0) would raise again.
is_retrying = ContextVar("is_retrying", default=False)


def wrap_ieee_semantics(function: Callable[..., object]) -> Callable[..., float]:
    """Wrap `function` of floats to return inf or NaN where it would raise or return a complex number."""
    fallback = function
    if getattr(function, "__self__", None) is math:  # NumPy's equivalent distinguishes inf, -inf and NaN
        fallback = getattr(np, "power" if function is math.pow else function.__name__, function)

    def evaluate(*inputs: float) -> float:
        try:
            result = function(*inputs)
            if type(result) is float:
                return result
            if not isinstance(result, complex):
                return as_float(result, "the result of an op's function")
        except ArithmeticError, ValueError:
            pass
        token = is_retrying.set(True)
        try:
            with np.errstate(all="ignore"):
                result = fallback(*map(np.float64, inputs))
        except OverflowError:
            return math.inf
        except ArithmeticError, ValueError:
            return math.nan
        finally:
            is_retrying.reset(token)
        return as_float(result, "the result of an op's function")

    return evaluate
