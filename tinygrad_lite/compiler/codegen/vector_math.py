"""Emit exp, tanh, sigmoid, log, log1p, erfc, sin and cos on whole vectors, to 13 digits or better.

The C library takes one scalar at a time, and these are the functions that a network calls per neuron.
"""

import math
from collections.abc import Callable, Sequence
from functools import cache, partial

import numpy as np

from ...core import ops
from ...core.op import Op
from .llvm_builder import FunctionBuilder, format_splat, format_vector_type
from .vector_builder import VectorBuilder, VectorOperand

ROUNDING_OFFSET = 1.5 * 2.0**52  # Adding it leaves the nearest integer in the low bits of a double.
_ROUNDING_OFFSET_BITS = 0x4338 << 48
_LN2_HIGH = round(math.log(2) * 2**32) / 2**32  # has few enough bits for exact products with any exponent
_LN2_LOW = -4.2009150726810846e-11  # log(2) − _LN2_HIGH
# These add up to π/2. The first two have 33 bits each.
_HALF_PI_TERMS = (1.5707963267341256, 6.077100506303966e-11, 2.0222662487959506e-21)
_SIGMOID_SATURATION_THRESHOLD = 12.0  # Above it, 1 − sigmoid has lost five digits.
_MAX_REDUCIBLE_ANGLE = 1e6  # Above it, range reduction loses digits.
_MAX_UNREDUCED_ANGLE = 0.78  # just below π/4
_ONE_BITS = 0x3FF << 52
_SQRT_HALF_BITS = 0x3FE6A09E667F3BCD


def _emit_integer_op(vector: VectorBuilder, opcode: str, left: str, right: str | int) -> str:
    if isinstance(right, int) and vector.lane_count > 1:
        right = format_splat(f"i64 {right}")
    integer_type = format_vector_type(vector.lane_count, "i64")
    return vector.function.emit_instruction(f"{opcode} {integer_type} {left}, {right}")


def _emit_to_bits(vector: VectorBuilder, x: str) -> str:
    integer_type = format_vector_type(vector.lane_count, "i64")
    return vector.function.emit_instruction(f"bitcast {vector.value_type} {x} to {integer_type}")


def _emit_from_bits(vector: VectorBuilder, bits: str) -> str:
    integer_type = format_vector_type(vector.lane_count, "i64")
    return vector.function.emit_instruction(f"bitcast {integer_type} {bits} to {vector.value_type}")


def _emit_power_of_two(vector: VectorBuilder, exponent: str) -> str:
    biased_exponent = _emit_integer_op(vector, "add", exponent, 1023)
    return _emit_from_bits(vector, _emit_integer_op(vector, "shl", biased_exponent, 52))


def emit_polynomial(vector: VectorBuilder, x: str, coefficients: Sequence[VectorOperand]) -> str:
    """Evaluate by Estrin's scheme, whose dependency chain is much shorter than that of Horner's."""
    terms = list(coefficients)
    while len(terms) > 1:
        pair_sums = [vector.emit_mul_add(high, x, low) for low, high in zip(terms[::2], terms[1::2])]
        terms = [*pair_sums, *terms[2 * len(pair_sums) :]]
        if len(terms) > 1:
            x = vector.emit_mul(x, x)
    return vector.format_operand(terms[0])


def _emit_upper_clamp(vector: VectorBuilder, x: str, upper_bound: float) -> str:
    return vector.emit_select(vector.emit_compare("olt", upper_bound, x), upper_bound, x)


def _emit_clamp(vector: VectorBuilder, x: str, lower_bound: float, upper_bound: float) -> str:
    x = vector.emit_select(vector.emit_compare("ogt", lower_bound, x), lower_bound, x)
    return _emit_upper_clamp(vector, x, upper_bound)


def _emit_nearest_integer(vector: VectorBuilder, x: str, factor: float) -> tuple[str, str]:
    """Return the integer nearest to `x` × `factor`, as a double and as an i64."""
    shifted = vector.emit_mul_add(x, factor, ROUNDING_OFFSET)
    rounded = vector.emit_sub(shifted, ROUNDING_OFFSET)
    return rounded, _emit_integer_op(vector, "sub", _emit_to_bits(vector, shifted), _ROUNDING_OFFSET_BITS)


def emit_slow_path(
    vector: VectorBuilder, mask: str, fast_result: str, emit_slow_result: Callable[[], str]
) -> str:
    """Return `fast_result`, with the slow result in the lanes of `mask`. A zero mask skips its code."""
    function = vector.function
    is_any_set = function.emit_instruction(
        f"icmp ne i{vector.lane_count} {vector.emit_mask_to_integer(mask)}, 0"
    )
    with function.emit_if(is_any_set, [fast_result], vector.value_type, is_unlikely=True) as results:
        results[0] = vector.emit_select(mask, emit_slow_result(), fast_result)
    return results[0]


def emit_series_range_check(vector: VectorBuilder, x: str, limit: float) -> str:
    """Return the mask of the lanes where a series about 0 fails: |x| > `limit`, or x is NaN or may be −0."""
    is_above_limit = vector.emit_compare("ogt", vector.emit_abs(x), limit)
    return vector.emit_mask_op("or", is_above_limit, vector.emit_compare("ueq", x, 0.0))


# Exponentials


def emit_exp(vector: VectorBuilder, x: str) -> str:
    x = _emit_clamp(vector, x, -746.0, 710.0)
    quotient, exponent = _emit_nearest_integer(vector, x, 1 / math.log(2))
    remainder = vector.emit_mul_add(quotient, -_LN2_LOW, vector.emit_mul_add(quotient, -_LN2_HIGH, x))
    series_tail = emit_polynomial(vector, remainder, [1 / math.factorial(n) for n in range(2, 14)])
    expm1 = vector.emit_mul_add(vector.emit_mul(remainder, remainder), series_tail, remainder)
    # 2**exponent can be out of range, so it is applied as two factors.
    first_exponent = _emit_integer_op(vector, "ashr", exponent, 1)
    second_exponent = _emit_integer_op(vector, "sub", exponent, first_exponent)
    first_scale = _emit_power_of_two(vector, first_exponent)
    second_scale = _emit_power_of_two(vector, second_exponent)
    return vector.emit_mul(vector.emit_mul_add(expm1, first_scale, first_scale), second_scale)


def _emit_pade_exp(vector: VectorBuilder, x: str, factor: int) -> tuple[str, str, str]:
    """Return (scale, even, odd) such that exp(factor × x) = scale × (even + odd) / (even − odd).

    This Padé approximant is shorter than a polynomial, for a function that has to divide anyway.
    """
    quotient, exponent = _emit_nearest_integer(vector, x, factor / math.log(2))
    remainder = vector.emit_mul_add(quotient, -math.log(2) / factor, x)
    coefficients = [math.comb(6, n) / math.perm(12, n) * factor**n for n in range(7)]
    square = vector.emit_mul(remainder, remainder)
    cube = vector.emit_mul(remainder, square)
    linear_term = vector.emit_mul(remainder, coefficients[1])
    odd_part = vector.emit_mul_add(cube, emit_polynomial(vector, square, coefficients[3::2]), linear_term)
    scale = _emit_power_of_two(vector, exponent)
    return scale, emit_polynomial(vector, square, coefficients[::2]), odd_part


def emit_direct_sigmoid(vector: VectorBuilder, x: str) -> str:
    """Emit 1 / (1 + exp(−x)). Near 1 it rounds as Python's does, which matters to a loss with log(1 − p)."""
    return vector.emit_div(1.0, vector.emit_add(1.0, emit_exp(vector, vector.emit_sub(0.0, x))))


def emit_sigmoid(vector: VectorBuilder, x: str) -> str:
    scale, even_part, odd_part = _emit_pade_exp(vector, _emit_clamp(vector, x, -710.0, 50.0), -1)
    numerator = vector.emit_add(even_part, odd_part)
    denominator = vector.emit_sub(even_part, odd_part)
    result = vector.emit_div(denominator, vector.emit_mul_add(scale, numerator, denominator))
    if not vector.function.module.has_exact_sigmoid_saturation:
        return result
    is_saturated = vector.emit_compare("ogt", x, _SIGMOID_SATURATION_THRESHOLD)
    can_scale_overflow = vector.emit_compare("olt", x, -709.0)
    is_extreme = vector.emit_mask_op("or", is_saturated, can_scale_overflow)
    return emit_slow_path(vector, is_extreme, result, lambda: emit_direct_sigmoid(vector, x))


def emit_tanh(vector: VectorBuilder, x: str) -> str:
    """With e = exp(2|x|), emit (e − 1)/(e + 1), or for |x| ≥ 1 the more accurate 1 − 2/(e + 1)."""
    magnitude = vector.emit_abs(x)
    scale, even_part, odd_part = _emit_pade_exp(vector, _emit_upper_clamp(vector, magnitude, 25.0), 2)
    numerator = vector.emit_add(even_part, odd_part)
    denominator = vector.emit_sub(even_part, odd_part)
    difference = vector.emit_mul_add(
        vector.emit_sub(scale, 1.0), numerator, vector.emit_add(odd_part, odd_part)
    )
    is_large = vector.emit_compare("oge", magnitude, 1.0)
    dividend = vector.emit_select(is_large, vector.emit_add(denominator, denominator), difference)
    ratio = vector.emit_div(dividend, vector.emit_mul_add(scale, numerator, denominator))
    return vector.emit_intrinsic(
        "copysign", vector.emit_select(is_large, vector.emit_sub(1.0, ratio), ratio), x
    )


# Logarithms


def emit_log(vector: VectorBuilder, x: str) -> str:
    """Split x into 2**exponent × m, with m from √½ to √2. Then log m = 2 atanh((m − 1)/(m + 1))."""
    is_subnormal = vector.emit_compare("olt", x, 2.0**-1022)
    bits = _emit_to_bits(vector, vector.emit_select(is_subnormal, vector.emit_mul(x, 2.0**54), x))
    integer_exponent = _emit_integer_op(
        vector, "ashr", _emit_integer_op(vector, "sub", bits, _SQRT_HALF_BITS), 52
    )
    exponent_bits = _emit_integer_op(vector, "shl", integer_exponent, 52)
    mantissa = _emit_from_bits(vector, _emit_integer_op(vector, "sub", bits, exponent_bits))
    exponent = _emit_from_bits(
        vector, _emit_integer_op(vector, "add", integer_exponent, _ROUNDING_OFFSET_BITS)
    )
    exponent = vector.emit_sub(
        exponent, vector.emit_select(is_subnormal, ROUNDING_OFFSET + 54, ROUNDING_OFFSET)
    )
    ratio = vector.emit_div(vector.emit_sub(mantissa, 1.0), vector.emit_add(mantissa, 1.0))
    series = emit_polynomial(vector, vector.emit_mul(ratio, ratio), [2 / n for n in range(1, 24, 2)])
    low_part = vector.emit_mul_add(ratio, series, vector.emit_mul(exponent, _LN2_LOW))
    result = vector.emit_mul_add(exponent, _LN2_HIGH, low_part)
    result = vector.emit_select(vector.emit_compare("oeq", x, math.inf), x, result)
    is_positive = vector.emit_compare("ogt", x, 0.0)
    nonpositive_result = vector.emit_select(vector.emit_compare("oeq", x, 0.0), -math.inf, math.nan)
    return vector.emit_select(is_positive, result, nonpositive_result)


def emit_log1p(vector: VectorBuilder, x: str) -> str:
    rounded_sum = vector.emit_add(x, 1.0)
    logarithm = emit_log(vector, rounded_sum)
    correction = vector.emit_div(x, vector.emit_sub(rounded_sum, 1.0))  # undoes the rounding of 1 + x
    result = vector.emit_mul(logarithm, correction)
    is_negligible = vector.emit_compare("oeq", rounded_sum, 1.0)
    result = vector.emit_select(vector.emit_compare("oeq", x, math.inf), x, result)
    return vector.emit_select(is_negligible, x, result)


# The complementary error function


@cache
def _compute_erfc_coefficients() -> list[float]:
    """Fit (1 + 2x) exp(x²) erfc(x), in t = (x − 4)/(x + 4), after Shepherd and Laframboise."""

    def compute_scaled_erfc(t: float) -> float:
        x = 4 * (1 + t) / (1 - t)
        if x < 2:
            return (1 + 2 * x) * math.exp(x * x) * math.erfc(x)
        fraction = x
        for n in range(200, 0, -1):  # Laplace's continued fraction, where erfc itself would underflow
            fraction = x + n / 2 / fraction
        return (1 + 2 * x) / fraction / math.sqrt(math.pi)

    series = np.polynomial.chebyshev.chebinterpolate(np.vectorize(compute_scaled_erfc), 23)
    return np.polynomial.chebyshev.cheb2poly(series).tolist()


def emit_erfc(vector: VectorBuilder, x: str) -> str:
    magnitude = _emit_upper_clamp(vector, vector.emit_abs(x), 30.0)
    t = vector.emit_div(vector.emit_sub(magnitude, 4.0), vector.emit_add(magnitude, 4.0))
    polynomial = emit_polynomial(vector, t, _compute_erfc_coefficients())
    scaled_erfc = vector.emit_div(polynomial, vector.emit_mul_add(magnitude, 2.0, 1.0))
    gaussian = emit_exp(vector, vector.emit_mul(magnitude, vector.emit_sub(0.0, magnitude)))
    upper_tail = vector.emit_mul(scaled_erfc, gaussian)
    result = vector.emit_select(
        vector.emit_compare("olt", x, 0.0), vector.emit_sub(2.0, upper_tail), upper_tail
    )
    # The polynomial is not exactly 1 at 0. Below 2**-18, the tangent line is accurate to the last bit.
    is_near_zero = vector.emit_compare("olt", magnitude, 2.0**-18)
    return vector.emit_select(is_near_zero, vector.emit_mul_add(x, -2 / math.sqrt(math.pi), 1.0), result)


# Sine and cosine


@cache
def _compute_trig_coefficients(start_power: int) -> list[float]:
    """Return the series from `start_power` on, in x². Up to π/4, 6 Chebyshev terms match 8 of Taylor's."""
    taylor_series = np.polynomial.Polynomial(
        [(-1) ** (n // 2) / math.factorial(n) for n in range(start_power, 24, 2)]
    )
    chebyshev_series = taylor_series.convert([0, (math.pi / 4) ** 2], np.polynomial.Chebyshev).truncate(6)
    return list(map(float, chebyshev_series.convert(kind=np.polynomial.Polynomial).coef))


def _emit_trig_series(vector: VectorBuilder, x: str, first_term: VectorOperand, second_power: int) -> str:
    """Emit the series that starts with `first_term`. `second_power` is 3 for sin, and 2 for cos."""
    coefficients = _compute_trig_coefficients(second_power)
    square = vector.emit_mul(x, x)
    low_factor = vector.emit_mul(first_term, square)
    low_terms = vector.emit_mul_add(low_factor, emit_polynomial(vector, square, coefficients[:2]), first_term)
    high_factor = vector.emit_mul(low_factor, vector.emit_mul(square, square))
    return vector.emit_mul_add(high_factor, emit_polynomial(vector, square, coefficients[2:]), low_terms)


def _emit_range_reduced_trig(vector: VectorBuilder, x: str, op: Op) -> str:
    """Emit sin or cos from the remainder of `x` modulo π/2. A very large `x` goes to the C library."""
    quotient, quadrant = _emit_nearest_integer(vector, x, 2 / math.pi)
    remainder = x
    for term in _HALF_PI_TERMS:
        remainder = vector.emit_mul_add(quotient, -term, remainder)
    quadrant = _emit_integer_op(vector, "add", quadrant, int(op is ops.cos))
    sign_bit = _emit_integer_op(vector, "shl", _emit_integer_op(vector, "and", quadrant, 2), 62)
    sign = _emit_from_bits(vector, _emit_integer_op(vector, "or", sign_bit, _ONE_BITS))
    sine = _emit_trig_series(vector, remainder, vector.emit_mul(remainder, sign), 3)
    cosine = _emit_trig_series(vector, remainder, sign, 2)
    is_even_quadrant = _emit_integer_op(vector, "icmp eq", _emit_integer_op(vector, "and", quadrant, 1), 0)
    result = vector.emit_select(is_even_quadrant, sine, cosine)
    if op is ops.sin:  # the series loses the sign of −0
        result = vector.emit_select(vector.emit_compare("oeq", x, 0.0), x, result)
    is_too_large = vector.emit_compare("ogt", vector.emit_abs(x), _MAX_REDUCIBLE_ANGLE)
    return emit_slow_path(vector, is_too_large, result, lambda: vector.emit_libm_call(op.native, x))


def _emit_trig(vector: VectorBuilder, x: str, op: Op) -> str:
    if vector.lane_count > 1:
        return _emit_range_reduced_trig(vector, x, op)
    # In a sequential loop, latency dominates. A branch lets a small angle skip the range reduction.
    series = _emit_trig_series(vector, x, x, 3) if op is ops.sin else _emit_trig_series(vector, x, 1.0, 2)
    with vector.function.emit_if(
        emit_series_range_check(vector, x, _MAX_UNREDUCED_ANGLE), [series]
    ) as results:
        results[0] = _emit_range_reduced_trig(vector, x, op)
    return results[0]


# The keys are the passes' VECTOR_MATH_OPS.
EMITTERS: dict[Op, Callable[[VectorBuilder, str], str]] = {
    ops.exp: emit_exp,
    ops.tanh: emit_tanh,
    ops.sigmoid: emit_sigmoid,
    ops.log: emit_log,
    ops.log1p: emit_log1p,
    ops.erfc: emit_erfc,
    ops.sin: partial(_emit_trig, op=ops.sin),
    ops.cos: partial(_emit_trig, op=ops.cos),
}


def emit_outlined_call(vector: VectorBuilder, op: Op, x: str) -> str:
    """Apply `op` to `x` by calling a function that the module defines once, instead of inlining it."""

    def emit_body(function: FunctionBuilder) -> str:
        return EMITTERS[op](VectorBuilder(function, vector.lane_count), "%x")

    callee = vector.function.module.get_or_define_function(
        f"{op.name}_{vector.lane_count}_lanes", f"{vector.value_type} %x", emit_body, vector.value_type
    )
    return vector.function.emit_call(callee, x)
