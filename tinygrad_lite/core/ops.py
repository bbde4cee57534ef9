"""Reference: the op table, in which each derivative rule is written once.

An op has a name, a forward function, and one partial per operand: the local derivative with respect to
that operand. A partial receives the operands and then `out`, the op's result. op.py explains the other
fields, and special.py has the special functions.
"""

import math
import operator
from collections.abc import Sequence
from functools import reduce
from itertools import accumulate
from typing import TYPE_CHECKING, Self, Unpack

from .op import Op, OpOptions, Rule, Scalar, SequenceOp


def _define_arithmetic_op(
    name: str,
    operator_symbol: str,
    forward: Rule,
    *partials: Rule,
    can_fail: bool = False,
    **options: Unpack[OpOptions],
) -> Op:
    """Define an op whose `forward` also works on SymPy expressions, and which compiles to `f<name>`."""
    defaults: OpOptions = {
        "symbol": operator_symbol,
        "sympy": lambda _, *xs: forward(*xs),
        "native": f"f{name}",
    }
    return Op(name, forward, partials, can_fail=can_fail, **defaults | options)


add = _define_arithmetic_op("add", "+", operator.add, lambda x, y, out: 1.0, lambda x, y, out: 1.0)
sub = _define_arithmetic_op("sub", "−", operator.sub, lambda x, y, out: 1.0, lambda x, y, out: -1.0)
mul = _define_arithmetic_op("mul", "×", operator.mul, lambda x, y, out: y, lambda x, y, out: x)
neg = _define_arithmetic_op("neg", "−", operator.neg, lambda x, out: -1.0)
identity = _define_arithmetic_op(
    "identity", "linear", lambda x: x, lambda x, out: 1.0, native="", numpy="conjugate"
)
# -out / y, not -x / y², which overflows sooner.
div = _define_arithmetic_op(
    "div", "÷", operator.truediv, lambda x, y, out: 1 / y, lambda x, y, out: -out / y, can_fail=True
)
power = Op(
    "power",
    math.pow,
    [
        # Not y * out / x, which fails at x = 0. The comparisons count as 1 or 0, and avoid 0 × inf.
        lambda x, y, out: y * x ** (y - 1 + ((x == 0) & (y == 0))),
        lambda x, y, out: out * log(x + (x == 0)),
    ],
    symbol="^",
    sympy=lambda _, x, y: x**y,
    native="pow",
)


def define_math_op(
    forward: Rule, description: str, *partials: Rule, can_fail: bool = True, **options: Unpack[OpOptions]
) -> Op:
    """Define an op for `forward`, a function of `math` that has the same name in the C library and SymPy."""
    name = forward.__name__
    defaults: OpOptions = {
        "summary": description,
        "sympy": lambda sympy, *xs: getattr(sympy, name)(*xs),
        "native": name,
    }
    return Op(name, forward, partials, can_fail=can_fail, **defaults | options)


# Exponentials and roots

exp = define_math_op(math.exp, "e to the power x.", lambda x, out: out)
expm1 = define_math_op(
    math.expm1, "exp(x) − 1, accurate near 0.", lambda x, out: exp(x), sympy=lambda sympy, x: sympy.exp(x) - 1
)
log: Op = define_math_op(math.log, "The natural logarithm.", lambda x, out: 1 / x, aliases=["ln"])
log2 = define_math_op(math.log2, "The logarithm to base 2.", lambda x, out: 1 / (x * math.log(2)), sympy=None)
log1p = define_math_op(
    math.log1p,
    "log(1 + x), accurate near 0.",
    lambda x, out: 1 / (1 + x),
    sympy=lambda sympy, x: sympy.log(1 + x),
)
sqrt = define_math_op(math.sqrt, "The square root.", lambda x, out: 0.5 / out, symbol="√")
hypot = define_math_op(
    math.hypot,
    "The length of (x, y). Its slopes at the origin are 0.",
    lambda x, y, out: x / (out + (out == 0)),
    lambda x, y, out: y / (out + (out == 0)),
    numpy="hypot",
    sympy=lambda sympy, x, y: sympy.sqrt(x**2 + y**2),
)

# Angles, in radians. (1 - x)(1 + x) is accurate near ±1, where 1 - x² suffers cancellation.

sin: Op = define_math_op(math.sin, "The sine.", lambda x, out: cos(x))
cos: Op = define_math_op(math.cos, "The cosine.", lambda x, out: -sin(x))
tan = define_math_op(math.tan, "The tangent.", lambda x, out: 1 + out * out)
asin = define_math_op(math.asin, "The arcsine.", lambda x, out: 1 / sqrt((1 - x) * (1 + x)), numpy="arcsin")
acos = define_math_op(
    math.acos, "The arccosine.", lambda x, out: -1 / sqrt((1 - x) * (1 + x)), numpy="arccos"
)
atan = define_math_op(math.atan, "The arctangent.", lambda x, out: 1 / (1 + x * x), numpy="arctan")
atan2 = define_math_op(
    math.atan2,
    "The angle of the point (x, y).",
    lambda y, x, out: x / hypot(x, y) / hypot(x, y),
    lambda y, x, out: -y / hypot(x, y) / hypot(x, y),
    numpy="arctan2",
    sympy=None,
)
sinh = define_math_op(math.sinh, "The hyperbolic sine.", lambda x, out: cosh(x))
cosh: Op = define_math_op(math.cosh, "The hyperbolic cosine.", lambda x, out: sinh(x))

# Smooth activations

tanh = define_math_op(math.tanh, "The hyperbolic tangent.", lambda x, out: 1 - out * out, can_fail=False)
sigmoid = Op(
    "sigmoid",
    lambda x: 1 / (1 + exp(-x)),
    lambda x, out: out * (1 - out),
    summary="1 / (1 + exp(−x)).",
    symbol="σ",
    aliases=["σ"],
    ufuncs=["expit"],
    latex=r"\sigma\left({0}\right)",
    can_fail=False,
)
softplus = Op(
    "softplus",
    lambda x: relu(x) + log1p(exp(-abs(x))),
    lambda x, out: sigmoid(x),
    summary="log(1 + exp(x)), without overflow.",
    can_fail=False,
)
erf = define_math_op(math.erf, "The error function.", lambda x, out: 2 / math.sqrt(math.pi) * exp(-x * x))
erfc = define_math_op(
    math.erfc,
    "1 − erf(x), accurate for a large x.",
    lambda x, out: -2 / math.sqrt(math.pi) * exp(-x * x),
    can_fail=False,
)
normal_pdf = Op(
    "normal_pdf",
    lambda x: exp(-0.5 * x * x) * (1 / math.sqrt(math.tau)),
    lambda x, out: -x * out,
    symbol="φ",
    latex=r"\varphi\left({0}\right)",
    can_fail=False,
)
normal_cdf = Op(
    "normal_cdf",
    lambda x: 0.5 * erfc(x * -math.sqrt(0.5)),  # 1 + erf(…) would cancel to 0 in the left tail
    lambda x, out: normal_pdf(x),
    summary="The standard normal distribution function.",
    ufuncs=["ndtr"],
    symbol="Φ",
    latex=r"\Phi\left({0}\right)",
    can_fail=False,
)
gelu = Op(
    "gelu",
    lambda x: x * normal_cdf(x),
    lambda x, out: normal_cdf(x) + x * normal_pdf(x),
    summary="x times the normal distribution function of x: the exact GELU.",
    can_fail=False,
)

# Piecewise constant ops, through which no gradient flows


def _return_zero(*_: object) -> float:
    return 0.0


def _return_false(*_: object) -> bool:
    return False


def define_nondifferentiable_op(name: str, forward: Rule, arity: int = 1, **options: Unpack[OpOptions]) -> Op:
    """Define an op that takes none of its `arity` operands, so that it propagates no gradient."""
    return Op(name, forward, [_return_zero] * arity, takes=[_return_false] * arity, can_fail=False, **options)


step: Op = define_nondifferentiable_op("step", lambda x: 1.0 * (x > 0))
sign = define_nondifferentiable_op(
    "sign", lambda x: where(x == x, 1.0 * (x > 0) - (x < 0), x), summary="−1, 0 or 1."
)
detach = define_nondifferentiable_op("detach", lambda x: x)
# In compiled code a comparison is an op, whose result is 1 or 0.
less = define_nondifferentiable_op("less", lambda x, y: float(x < y), 2, native="olt")
less_equal = define_nondifferentiable_op("at_most", lambda x, y: float(x <= y), 2, native="ole")
equal = define_nondifferentiable_op("equal", lambda x, y: float(x == y), 2, native="oeq")
not_equal = define_nondifferentiable_op("unequal", lambda x, y: float(x != y), 2, native="une")
logical_and = define_nondifferentiable_op("both", lambda x, y: float(x != 0 and y != 0), 2, native="and")
logical_or = define_nondifferentiable_op("either", lambda x, y: float(x != 0 or y != 0), 2, native="or")
CONDITIONS = {less, less_equal, equal, not_equal, logical_and, logical_or}

# Ops with a kink, and ops that select


def _define_selection_op(name: str, forward: Rule, summary: str, *takes: Rule, native: str = "") -> Op:
    """Define an op that returns one operand unchanged. The partial is 1 where its predicate in `takes` is."""
    partials = [lambda *numbers, is_taken=is_taken: 1.0 * is_taken(*numbers[:-1]) for is_taken in takes]
    return Op(name, forward, partials, takes=takes, summary=summary, native=native, can_fail=False)


absolute = _define_arithmetic_op("abs", "abs", abs, lambda x, out: sign(x))
where: Op = _define_selection_op(
    "where",
    lambda condition, a, b: a if condition else b,
    "`a` if the condition holds, else `b`. Unlike `if`, it also works in compiled code.",
    _return_false,
    lambda condition, a, b: condition != 0,
    lambda condition, a, b: condition == 0,
    native="select",
)
clip = _define_selection_op(
    "clip",
    lambda x, low, high: minimum(maximum(x, low), high),
    "x held between two bounds.",
    lambda x, low, high: (low <= x) & (x <= high),
    lambda x, low, high: (x < low) & (low <= high),
    lambda x, low, high: (x > high) | (low > high),
)
relu: Op = Op(
    "relu",
    lambda x: 0.0 if x <= 0 else x,
    lambda x, out: step(x),
    takes=[lambda x: x > 0],
    summary="x where it is positive, else 0. The slope at 0 is 0.",
    symbol="ReLU",
    native="relu",
    can_fail=False,
)
leaky_relu = Op(
    "leaky_relu",
    lambda x, slope: where(x > 0, x, slope * x),
    [lambda x, slope, out: step(x) + slope * (1 - step(x)), lambda x, slope, out: minimum(x, 0.0)],
    summary="x where it is positive, else `slope` times x.",
    can_fail=False,
)
# `x != x` propagates a NaN from either operand.
maximum: Op = Op(
    "maximum",
    lambda x, y: x if x > y or x != x else y,
    [lambda x, y, out: 0.5 * (x > y) + 0.5 * (x >= y), lambda x, y, out: 0.5 * (y > x) + 0.5 * (y >= x)],
    takes=[operator.ge, operator.le],
    summary="The larger of two. A tie splits the gradient evenly.",
    symbol="max",
    aliases=["max"],
    native="maximum",
    can_fail=False,
)
minimum: Op = Op(
    "minimum",
    lambda x, y: x if x < y or x != x else y,
    [lambda x, y, out: 0.5 * (x < y) + 0.5 * (x <= y), lambda x, y, out: 0.5 * (y < x) + 0.5 * (y <= x)],
    takes=[operator.le, operator.ge],
    summary="The smaller of two. A tie splits the gradient evenly.",
    symbol="min",
    aliases=["min"],
    native="minimum",
    can_fail=False,
)

# The binary cross-entropy with PyTorch's lower bounds, which keep it finite where p is 0 or 1.
# The bound in the first partial is 1e-12 rounded to float32.
log_loss = Op(
    "log_loss",
    lambda p, t: (t - 1) * maximum(log1p(-p), -100.0) - t * maximum(log(p), -100.0),
    [
        lambda p, t, out: (p - t) / maximum(p * (1 - p), 9.999999960041972e-13),
        lambda p, t, out: maximum(log1p(-p), -100.0) - maximum(log(p), -100.0),
    ],
    can_fail=False,
)

# Variadic ops: one node for any number of operands.
# They add from left to right, as compiled code does, whereas Python's `sum` compensates for rounding.


def _compute_sum(*xs: Scalar) -> Scalar:
    return reduce(operator.add, xs) if xs else 0.0


def _compute_unit_partials(xs: Sequence[Scalar], out: Scalar) -> list[float]:
    return [1.0] * len(xs)


def _compute_dot(*xs: Scalar) -> Scalar:
    """`xs` holds the first vector, then the second, then an optional bias."""
    size = len(xs) // 2
    return _compute_sum(*map(operator.mul, xs[:size], xs[size:]), *xs[2 * size :])


def _compute_dot_partials(xs: tuple[Scalar, ...], out: Scalar) -> tuple[Scalar, ...]:
    size = len(xs) // 2
    return xs[size : 2 * size] + xs[:size] + (1.0,) * (len(xs) % 2)


def _compute_stabilizing_shift(*xs: Scalar) -> Scalar:
    """Return the maximum of `xs` if it is finite, else 0."""
    max_operand = reduce_max.forward(*xs)
    shift: Scalar = where(abs(max_operand) < math.inf, max_operand, 0.0)
    return shift


def subtract_max(xs: Sequence[Scalar]) -> list[Scalar]:
    """Subtract the maximum from each of `xs`, so that exp cannot overflow."""
    shift = stabilizing_shift(*xs)
    return [x - shift for x in xs]


def _compute_logsumexp(*xs: Scalar) -> Scalar:
    shift: Scalar = stabilizing_shift(*xs)
    log_sum: Scalar = log(total(*[exp(x - shift) for x in xs]))
    return shift + log_sum


def _compute_logsumexp_partials(xs: Sequence[Scalar], out: Scalar) -> list[Scalar]:
    """Return the softmax of `xs`, or zeros if every operand is −inf."""
    exponentials = list(map(exp, subtract_max(xs)))
    normalizer = total(*exponentials)
    normalizer = normalizer + (normalizer == 0)
    return [div(exponential, normalizer) for exponential in exponentials]


def _compute_tie_masks(xs: Sequence[Scalar], out: Scalar) -> list[bool]:
    """Return whether each of `xs` equals the extremum `out`."""
    return [x == out for x in xs]


def _compute_tie_partials(xs: Sequence[Scalar], out: Scalar) -> list[Scalar]:
    """Split a partial of 1 evenly among the `xs` that equal `out`. The masks exclude the others."""
    return [div(1.0, total(*_compute_tie_masks(xs, out)))] * len(xs)


def _compute_first_tie_masks(xs: Sequence[Scalar], out: Scalar) -> list[bool]:
    """Return whether each of `xs` is the first that equals `out`."""
    masks = _compute_tie_masks(xs, out)
    prefix_masks = accumulate(masks, operator.or_, initial=False)
    return [is_tie & (has_earlier_tie == 0) for is_tie, has_earlier_tie in zip(masks, prefix_masks)]


reduce_max = SequenceOp("max", lambda *xs: reduce(maximum, xs), _compute_tie_partials, _compute_tie_masks)
reduce_min = SequenceOp("min", lambda *xs: reduce(minimum, xs), _compute_tie_partials, _compute_tie_masks)
# In pooling, the first of several maxima gets the whole gradient, as in PyTorch.
reduce_first_max = SequenceOp(
    "first_max", reduce_max.forward, _compute_unit_partials, _compute_first_tie_masks, symbol="max"
)
dot = SequenceOp(
    "dot",
    _compute_dot,
    _compute_dot_partials,
    symbol="Σ",
    sympy=lambda _, *xs: _compute_dot(*xs),
    native="dot",
)
total = SequenceOp(
    "total",
    _compute_sum,
    _compute_unit_partials,
    symbol="Σ",
    sympy=lambda sympy, *xs: sympy.Add(*xs),
    native="sum",
)
# The shift cancels out, so no gradient flows through it.
stabilizing_shift = SequenceOp(
    "peak", _compute_stabilizing_shift, lambda xs, out: [None] * len(xs), symbol="max"
)
logsumexp = SequenceOp(
    "logsumexp",
    _compute_logsumexp,
    _compute_logsumexp_partials,
    sympy=lambda sympy, *xs: sympy.log(sympy.Add(*map(sympy.exp, xs))),
)

TABLE: dict[str, Op] = {op.name: op for op in list(globals().values()) if isinstance(op, Op)}


class Methods:
    """The mixin to which operators.py adds each public unary op. The names here are for type checkers."""

    __slots__ = ()
    if TYPE_CHECKING:

        def _unary_method(self) -> Self: ...

        exp = expm1 = log = log2 = log1p = sqrt = sin = cos = tan = asin = acos = atan = _unary_method
        sinh = cosh = tanh = sigmoid = softplus = erf = gelu = relu = erfc = sign = _unary_method
        log10 = exp2 = cbrt = asinh = acosh = atanh = floor = ceil = round = lgamma = digamma = _unary_method
        normal_cdf = log_normal_cdf = _unary_method
