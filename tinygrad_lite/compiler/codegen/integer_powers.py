"""Emit `x ** n` on a vector for a small integer n, with the bits of the C library's `pow`.

Plain products round at each step, so `c**3 - x**3` could be negative where x equals c. Here the products are
in double-double arithmetic. `pow` is called only for a lane whose result is close to a rounding tie.
"""

from .llvm_builder import FunctionBuilder, format_double
from .vector_builder import VectorBuilder

# For results from 1 / _MAX_MAGNITUDE to _MAX_MAGNITUDE, glibc's pow errs by under 0.5 + _TIE_MARGIN ulp.
_MAX_MAGNITUDE = 2.0**200
_TIE_MARGIN = 1 / 64


def _emit_double_double_power(vector: VectorBuilder, x: str, exponent: int) -> tuple[str, str | None]:
    """Return (high, low), whose sum is `x ** exponent` to about 100 bits. `low` is None if it is 0."""
    if exponent == 1:
        return x, None
    if exponent < 0:
        high, low = _emit_double_double_power(vector, x, -exponent)
        quotient = vector.emit_div(1.0, high)
        negated_quotient = vector.emit_neg(quotient)
        residual = vector.emit_intrinsic("fma", negated_quotient, high, 1.0)
        if low:
            residual = vector.emit_intrinsic("fma", negated_quotient, low, residual)
        return quotient, vector.emit_mul(quotient, residual)
    is_odd = exponent % 2 == 1
    high, low = _emit_double_double_power(vector, x, exponent - 1 if is_odd else exponent // 2)
    factor = x if is_odd else high
    product = vector.emit_mul(high, factor)
    error = vector.emit_intrinsic("fma", high, factor, vector.emit_neg(product))
    if low:
        error = vector.emit_intrinsic("fma", low, x if is_odd else vector.emit_add(high, high), error)
    return product, error


def _emit_pow_fallback(vector: VectorBuilder, x: str, exponent: int, estimate: str, needs_pow: str) -> str:
    """Return `estimate`, with the result of `pow` in each lane of the mask `needs_pow`."""
    caller, value_type = vector.function, vector.value_type

    def emit_body(function: FunctionBuilder) -> str:
        with function.emit_loop(
            vector.lane_count, carry_types=["i64", value_type], initial_carries=["%mask", "%estimate"]
        ) as loop:
            mask, results = loop.carries
            lane = function.emit_instruction(f"call i64 @llvm.cttz.i64(i64 {mask}, i1 true)")
            base = function.emit_instruction(f"extractelement {value_type} %x, i64 {lane}")
            power = function.emit_libm_call("pow", base, "%exponent")
            remaining_mask = function.emit_integer_op("and", mask, function.emit_integer_op("sub", mask, 1))
            results = function.emit_instruction(
                f"insertelement {value_type} {results}, double {power}, i64 {lane}"
            )
            loop.carries = [remaining_mask, results]
            loop.exit_condition = function.emit_integer_op("icmp eq", remaining_mask, 0)
        return loop.carries[1]

    caller.module.declarations["@llvm.cttz.i64"] = "declare i64 @llvm.cttz.i64(i64, i1)"
    parameters = f"{value_type} %x, double %exponent, {value_type} %estimate, i64 %mask"
    fallback = caller.module.get_or_define_function(
        f"masked_pow_{vector.lane_count}_lanes", parameters, emit_body, value_type
    )
    mask = caller.emit_instruction(
        f"zext i{vector.lane_count} {vector.emit_mask_to_integer(needs_pow)} to i64"
    )
    is_any_set = caller.emit_integer_op("icmp ne", mask, 0)
    with caller.emit_if(is_any_set, [estimate], value_type, is_unlikely=True) as results:
        results[0] = caller.emit_call(fallback, x, format_double(exponent), estimate, mask)
    return results[0]


def emit_power(vector: VectorBuilder, x: str, exponent: int) -> str:
    """Return `x ** exponent` for a nonzero `exponent`. The processor must have a fused multiply-add."""
    high, low = _emit_double_double_power(vector, x, exponent)
    if low is None:
        return high
    rounded = vector.emit_add(high, low)
    error = vector.emit_add(vector.emit_sub(high, rounded), low)
    magnitude = vector.emit_abs(high)
    perturbed = vector.emit_intrinsic("fma", error, 0.5 / (0.5 - _TIE_MARGIN), rounded)
    needs_pow = vector.emit_compare("une", perturbed, rounded)
    for predicate, limit in (("ogt", _MAX_MAGNITUDE), ("olt", 1 / _MAX_MAGNITUDE)):
        needs_pow = vector.emit_mask_op("or", needs_pow, vector.emit_compare(predicate, magnitude, limit))
    is_nonzero = vector.emit_compare("une", x, 0.0)  # zeros are common, and for them `high` is exact
    needs_pow = vector.emit_mask_op("and", needs_pow, is_nonzero)
    return _emit_pow_fallback(vector, x, exponent, vector.emit_select(is_nonzero, rounded, high), needs_pow)
