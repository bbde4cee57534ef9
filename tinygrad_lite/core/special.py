"""Support: the op table's special functions, which statistics and physics need and networks seldom do."""

import math
from functools import cache
from typing import Any

import numpy as np

from . import ops
from .op import Op, OpOptions, Scalar
from .ops import (
    define_math_op,
    define_nondifferentiable_op,
    erfc,
    exp,
    hypot,
    log,
    log1p,
    maximum,
    normal_cdf,
    sigmoid,
    sqrt,
    tan,
    where,
)

log10 = define_math_op(
    math.log10, "The logarithm to base 10.", lambda x, out: 1 / (x * math.log(10)), sympy=None
)
exp2 = define_math_op(
    math.exp2, "2 to the power x.", lambda x, out: out * math.log(2), sympy=lambda _, x: 2**x
)
cbrt = define_math_op(
    math.cbrt, "The cube root, also of a negative x.", lambda x, out: 1 / (3 * out * out), sympy=None
)
asinh = define_math_op(math.asinh, "The inverse of sinh.", lambda x, out: 1 / hypot(x, 1.0), numpy="arcsinh")
acosh = define_math_op(
    math.acosh, "The inverse of cosh.", lambda x, out: 1 / (sqrt(x - 1) * sqrt(x + 1)), numpy="arccosh"
)
atanh = define_math_op(
    math.atanh, "The inverse of tanh.", lambda x, out: 1 / ((1 - x) * (1 + x)), numpy="arctanh"
)


logaddexp = Op(
    "logaddexp",
    lambda x, y: maximum(x, y) + log1p(exp(-abs(where(x == y, 0.0, x - y)))),
    [lambda x, y, out: _compute_logaddexp_partial(x, y), lambda x, y, out: _compute_logaddexp_partial(y, x)],
    summary="log(exp(x) + exp(y)), without overflow.",
    can_fail=False,
)


def _compute_logaddexp_partial(x: Scalar, y: Scalar) -> Any:
    """Return the partial with respect to `x`, which is 1/2 if `x` and `y` are the same infinity."""
    return sigmoid(where((x == y) & (abs(x) == math.inf), 0.0, x - y))


# Rounding and remainders. A rounding op's derivative is 0, also at its discontinuities.


def _define_rounding_op(name: str, rounding: np.ufunc, summary: str) -> Op:
    """Define an op from NumPy's `rounding`. Python's equivalents return an int, so they fail at inf."""
    return define_nondifferentiable_op(
        name, lambda x: float(rounding(x)), native=rounding.__name__, summary=summary, numpy=rounding.__name__
    )


floor = _define_rounding_op("floor", np.floor, "The largest whole number that is not above x.")
ceil = _define_rounding_op("ceil", np.ceil, "The smallest whole number that is not below x.")
rint = _define_rounding_op("round", np.rint, "The nearest whole number. A half goes to the even one.")
trunc = _define_rounding_op("trunc", np.trunc, "")
fmod: Op = define_math_op(
    math.fmod, "", lambda x, y, out: 1.0, lambda x, y, out: rint((out - x) / y), sympy=None, numpy="fmod"
)


def _compute_remainder(x: Scalar, y: Scalar) -> Any:
    """Return Python's `x % y`, which has the sign of `y`."""
    remainder = fmod(x, y)
    return where((remainder != 0) & ((remainder < 0) != (y < 0)), remainder + y, remainder)


mod: Op = Op(
    "mod",
    _compute_remainder,
    [lambda x, y, out: 1.0, lambda x, y, out: -floordiv(x, y)],
    can_fail=False,
    ufuncs=["remainder"],
)
floordiv: Op = define_nondifferentiable_op(
    "floordiv",
    lambda x, y: where(y == 0, ops.div(x, y), rint(ops.div(x - mod(x, y), y))),
    2,
    ufuncs=["floor_divide"],
)

# The gamma function's logarithm, and its derivatives

_BERNOULLI_NUMBERS = 1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6  # B₂, B₄, …
_ARGUMENT_SHIFT = 12  # above this argument, Stirling's series is accurate to the last digit


def _compute_positive_polygamma(n: int, x: Scalar) -> Any:
    """Return polygamma of order `n` for `x` > 0: Stirling's series at a shifted `x`, and the recurrence."""
    reciprocal = 1 / (x + _ARGUMENT_SHIFT)
    series = sum(
        bernoulli * math.factorial(2 * k + n - 1) / math.factorial(2 * k) * reciprocal ** (2 * k + n)
        for k, bernoulli in enumerate(_BERNOULLI_NUMBERS, 1)
    )
    recurrence_sum = sum((x + k) ** -(n + 1) for k in reversed(range(_ARGUMENT_SHIFT)))
    correction = recurrence_sum + reciprocal ** (n + 1) / 2
    leading_term = math.factorial(n - 1) * reciprocal**n if n else log(reciprocal)
    return (-1) ** (n + 1) * (leading_term + series + math.factorial(n) * correction)


def _compute_polygamma(n: int, x: Scalar) -> Any:
    """Return polygamma of order `n` at `x`.

    For `x` <= 0 it uses the reflection formula, whose n-th derivative of cot is a polynomial in cot.
    """
    is_reflected = x <= 0
    cotangent = ops.div(1.0, tan(math.pi * (x - rint(x))))
    polynomial = np.polynomial.Polynomial([0, 1])
    for _ in range(n):
        polynomial = polynomial.deriv() * np.polynomial.Polynomial([-1, 0, -1])
    reflection_term = math.pi ** (n + 1) * sum(
        coefficient * ops.power(cotangent, degree)
        for degree, coefficient in enumerate(polynomial.coef.tolist())
        if coefficient
    )
    positive_result = _compute_positive_polygamma(n, where(is_reflected, 1 - x, x))
    return where(is_reflected, (-1) ** n * positive_result - reflection_term, positive_result)


@cache
def get_polygamma_op(n: int) -> Op:
    """Return the op for the `n`-th derivative of digamma."""
    options: OpOptions = {} if n else {"summary": "The slope of lgamma.", "ufuncs": ["psi"]}
    name = {0: "digamma", 1: "trigamma"}.get(n, f"polygamma{n}")
    return Op(name, lambda x: _compute_polygamma(n, x), lambda x, out: get_polygamma_op(n + 1)(x), **options)


digamma = get_polygamma_op(0)
trigamma = get_polygamma_op(1)
lgamma = Op(
    "lgamma",
    lambda x: math.inf if x <= 0 and x == floor(x) else math.lgamma(x),
    lambda x, out: digamma(x),
    summary="The logarithm of |Γ(x)|.",
    ufuncs=["gammaln"],
    native="lgamma",
)

# The logarithm of the normal distribution function

_TAIL_THRESHOLD = -30.0  # a little below this, Φ underflows


def _compute_tail_series(x: Scalar) -> Scalar:
    """Return −x·Φ(x)/φ(x) by its asymptotic series, for `x` <= `_TAIL_THRESHOLD`."""
    series: Scalar = 1.0
    for k in range(15, 0, -2):
        series = 1 - k * series / (x * x)
    return series


def _compute_log_normal_cdf(x: Scalar) -> Any:
    tail_x = ops.minimum(x, _TAIL_THRESHOLD)
    tail_result = log(_compute_tail_series(tail_x) / -tail_x) - 0.5 * (tail_x * tail_x + math.log(math.tau))
    return where(
        x > 0,
        log1p(-0.5 * erfc(x * math.sqrt(0.5))),
        where(x < _TAIL_THRESHOLD, tail_result, log(normal_cdf(x))),
    )


def _compute_log_normal_cdf_partial(x: Scalar, out: Scalar) -> Any:
    """Return φ(x)/Φ(x). Each branch gets an `x` in its own domain, so that neither is NaN."""
    tail_x = where(x < _TAIL_THRESHOLD, x, _TAIL_THRESHOLD)
    central_x = where(x < _TAIL_THRESHOLD, _TAIL_THRESHOLD, x)
    return where(
        x < _TAIL_THRESHOLD,
        -tail_x / _compute_tail_series(tail_x),
        ops.normal_pdf(central_x) / normal_cdf(central_x),
    )


log_normal_cdf = Op(
    "log_normal_cdf",
    _compute_log_normal_cdf,
    _compute_log_normal_cdf_partial,
    summary="The logarithm of the normal distribution function, also far into its tail.",
    ufuncs=["log_ndtr"],
    can_fail=False,
)

for _op in [
    member for member in globals().values() if isinstance(member, Op) and member.name not in ops.TABLE
]:
    _op.__module__ = __name__  # where pickle looks it up
    ops.TABLE[_op.name] = _op
