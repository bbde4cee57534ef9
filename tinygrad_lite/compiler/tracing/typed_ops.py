"""Traced operators and NumPy calls, with the dtype semantics of Python and NumPy.

Each call infers its types, converts its operands, runs the float64 implementation in `arrays/`, and rounds
or range-checks the result. The operations inside that implementation are untyped.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain, repeat
from typing import Any, overload

import numpy as np

from ...arrays import protocols, steps, ufuncs
from ...arrays.array import Array, as_cells
from ...core.op import Op, Scalar
from ...core.value import Value
from . import casting
from .array_tracer import ArrayTracer
from .casting import get_bounds, is_traced
from .dtypes import (
    BOOL_TYPES,
    FLOAT64_TYPES,
    MAX_EXACT_INTEGER,
    ScalarType,
    Signature,
    get_scalar_type,
    get_type_range,
    infer_operator_signature,
    infer_result_types,
    infer_ufunc_signature,
    is_integer_type,
    to_python_type,
)
from .trace import Trace
from .tracer import Bounds, raise_trace_error

# NumPy rounds or wraps the intermediate results of these, so each inner operation is typed.
_INTERNALLY_TYPED_FUNCTIONS = {np.trapezoid, np.round, np.around, np.polyval}
# These compute no array themselves: they query, assign, or call user code.
_PASS_THROUGH_FUNCTIONS = {
    *(np.shape, np.ndim, np.size, np.may_share_memory, np.shares_memory, np.result_type),
    *(np.copyto, np.fill_diagonal, np.apply_along_axis),
}
_BITWISE_UFUNCS = {np.bitwise_and, np.bitwise_or, np.bitwise_xor, np.invert}  # supported on Booleans only
_FILL_FUNCTIONS = {np.full_like, np.zeros_like, np.ones_like, np.empty_like}
_SELECTION_UFUNCS = {np.maximum, np.minimum, np.fmax, np.fmin}
# A partial sum of these can exceed 2**53 although the result does not.
_SUMMATION_NAMES = {
    *("add", "sum", "nansum", "cumsum", "nancumsum", "trace", "matmul", "vecdot", "dot", "vdot", "inner"),
    *("tensordot", "einsum", "convolve", "correlate", "cross", "multi_dot", "matrix_power", "polymul"),
}


class TypedOps:
    """The typed entry points of one trace."""

    def __init__(self, trace: Trace) -> None:
        self._trace = trace
        self.is_in_numpy_call = False

    @contextmanager
    def _enter_numpy_call(self) -> Iterator[None]:
        """Enter a scope whose operations are untyped, and give NumPy scalars."""
        was_in_numpy_call = self.is_in_numpy_call
        self.is_in_numpy_call = True
        try:
            yield
        finally:
            self.is_in_numpy_call = was_in_numpy_call

    def apply_operator(self, op: Op, ufunc: np.ufunc, operands: tuple[Scalar, ...]) -> object:
        """Trace the Python operator that corresponds to `op` and `ufunc`, on scalars."""
        trace = self._trace
        if self.is_in_numpy_call:
            return trace.apply_op(op, operands)
        signature = infer_operator_signature(ufunc, tuple(map(get_scalar_type, operands)))
        if signature.result_type is np.bool_ and any(map(casting.is_differentiable, operands)):
            return trace.apply_op(op, operands, bool)  # as a comparison of Values gives
        if signature.operand_types[0] in FLOAT64_TYPES:
            result = trace.apply_op(op, operands, signature.result_type)
            return self._check_error_state(result) if signature.result_type is np.float64 else result
        if ufunc is np.power and signature.result_type is int and get_bounds(operands[1])[1] < 0:
            return trace.apply_op(op, operands)  # 2 ** -1 is a float
        with self._enter_numpy_call():
            if ufunc is np.add and signature.result_type is np.bool_:
                # NumPy's + is `or` here, but this may also be the sum of an array that holds tracers.
                trace.add_guard(np.logical_not(np.logical_and(*operands)))
            return self._apply_signature(
                ufunc, signature, lambda *converted: trace.apply_op(op, converted), operands
            )

    def apply_op(self, op: Op, operands: tuple[object, ...]) -> object:
        """Trace a tinygrad_lite `op` on array `operands`. It computes in float64, whatever their dtypes."""
        with self._enter_numpy_call():
            return protocols.METHODS["op"](op, operands)

    def apply_ufunc(
        self, ufunc: np.ufunc, method: str, inputs: tuple[object, ...], options: dict[str, Any]
    ) -> object:
        """Trace `method` of `ufunc`, with the arguments of `__array_ufunc__`."""

        def run_untyped(*operands: object, **keywords: object) -> object:
            return protocols.apply_ufunc(ufunc, method, operands, keywords)

        if self.is_in_numpy_call or ufunc in _BITWISE_UFUNCS or not protocols.is_supported_ufunc(ufunc):
            return run_untyped(*inputs, **options)
        if method == "at":
            self._trace.add_guard(get_scalar_type(inputs[0]) is np.float64)
            with self._enter_numpy_call():
                return run_untyped(*inputs, **options)
        if method not in ("__call__", "outer"):
            return self._apply_inferred_types(
                getattr(ufunc, method), ufunc.__name__, run_untyped, inputs, options
            )
        dtype = None if options.get("dtype") is None else np.dtype(options["dtype"]).type
        signature = infer_ufunc_signature(ufunc, tuple(map(get_scalar_type, inputs)), dtype)
        with self._enter_numpy_call():
            if "out" not in options or not is_traced(options["out"][0]):
                return self._apply_signature(
                    ufunc, signature, lambda *converted: run_untyped(*converted, **options), inputs
                )
            [out] = options.pop("out")
            mask = options.pop("where", True)
            out_type = get_scalar_type(out)
            if not np.can_cast(signature.result_type, out_type, options.get("casting", "same_kind")):
                raise_trace_error(
                    f"NumPy cannot cast the {signature.result_type.__name__} result of np.{ufunc.__name__} "
                    f"into an array of {out_type.__name__}",
                    "Write a = a + b for a += b, or convert the array with astype.",
                )
            result = self._apply_signature(
                ufunc, signature, lambda *converted: run_untyped(*converted, **options), inputs
            )
            result = self.convert(result, out_type)
            return ufuncs.store(out, result if mask is True else ufuncs.where(mask, result, out))

    def apply_function(
        self, function: Callable[..., object], args: tuple[object, ...], options: dict[str, object]
    ) -> object:
        """Trace the NumPy `function`, with the arguments of `__array_function__`."""

        def run_untyped(*operands: object, **keywords: object) -> object:
            return protocols.apply_function(function, operands, keywords)

        if function in (np.may_share_memory, np.shares_memory):
            self._trace.add_guard(False)  # a trace does not know where its arguments are stored
        if (
            self.is_in_numpy_call
            or function in _PASS_THROUGH_FUNCTIONS
            or function not in protocols.FUNCTIONS
        ):
            return run_untyped(*args, **options)
        if function is np.nan_to_num and len(args) < 4 and get_scalar_type(args[0]) is np.float32:
            max_float32 = float(np.finfo(np.float32).max)
            options = {"posinf": max_float32, "neginf": -max_float32} | options
        return self._apply_inferred_types(function, function.__name__, run_untyped, args, options)

    def get_array_dtype(self, array: Array) -> np.dtype:
        """Return `array.dtype`. For float64 it is `object`, so that np.zeros(n, x.dtype) can hold tracers."""
        scalar_type = get_scalar_type(array)
        return np.dtype(object if scalar_type in (np.float64, np.bool_) else scalar_type)

    def is_plain_data(self, operand: object) -> bool:
        """Whether eager code would hold NumPy scalars in `operand`, and no Values."""
        return not casting.is_differentiable(operand)

    @overload
    def convert(self, operand: ArrayTracer, scalar_type: ScalarType) -> ArrayTracer: ...
    @overload
    def convert(self, operand: object, scalar_type: ScalarType) -> object: ...
    def convert(self, operand: object, scalar_type: ScalarType) -> object:
        """Return `operand` converted to `scalar_type`, as `astype` converts it."""
        with self._enter_numpy_call():
            return casting.convert(self._trace, operand, scalar_type)

    def promote(self, operand: object, scalar_type: ScalarType) -> object:
        """Like `convert`, but a constant changes its type too."""
        if is_traced(operand) or np.asarray(operand).dtype == object:
            return self.convert(operand, scalar_type)
        return np.asarray(operand, scalar_type) if steps.shape_of(operand) else scalar_type(operand)

    def convert_like(self, operand: object, target: object) -> object:
        """Convert `operand` for an assignment into the array `target`."""
        scalar_type = get_scalar_type(target)
        converted = self.convert(operand, scalar_type)
        if type(target) is not Array or is_traced(converted) or scalar_type is np.float64:
            return converted
        # A short array has no dtype but that of its elements, so a constant must carry it too.
        constants = as_cells(converted).view(Array) if steps.shape_of(converted) else converted
        return casting.set_type(self._trace, constants, scalar_type)

    def convert_to_python(self, operand: object) -> object:
        """Give the elements of `operand` the Python type that `tolist` and `item` return."""
        return casting.set_type(self._trace, operand, to_python_type(get_scalar_type(operand)))

    def require_exact(self, operand: object) -> None:
        """Check that float64 holds an integer `operand` exactly."""
        if is_integer_type(get_scalar_type(operand)):
            with self._enter_numpy_call():
                casting.limit_range(self._trace, operand, get_type_range(int))

    def _apply_signature(
        self,
        ufunc: np.ufunc,
        signature: Signature,
        run_untyped: Callable[..., object],
        operands: Sequence[object],
    ) -> object:
        """Convert `operands` as `signature` requires, call `run_untyped` on them, and round its result."""
        trace = self._trace
        operand_types, result_type = signature
        converted = list(operands)
        bounds: list[Bounds] = []
        for index, (operand, operand_type) in enumerate(zip(operands, operand_types)):
            if is_integer_type(operand_type):
                bounds.append(casting.limit_range(trace, operand, get_type_range(operand_type)))
            elif operand_type not in FLOAT64_TYPES and operand_type not in BOOL_TYPES:
                converted[index] = casting.convert(trace, operand, operand_type)
        if result_type is np.float64:
            return self._check_error_state(run_untyped(*converted))
        if not is_integer_type(result_type):
            return self._check_error_state(casting.round_to_type(trace, run_untyped(*converted), result_type))
        if ufunc is np.power:  # Python gives a float for a negative exponent, and NumPy raises
            casting.limit_range(trace, operands[1], (0, math.inf), bounds[1])
        if ufunc.signature is not None:
            self._limit_summands(operands)
        return casting.round_to_type(
            trace, run_untyped(*converted), result_type, _propagate_bounds(ufunc, bounds)
        )

    def _apply_inferred_types(
        self,
        function: Callable[..., object],
        name: str,
        run_untyped: Callable[..., object],
        args: tuple[object, ...],
        options: dict[str, object],
    ) -> object:
        """Return `run_untyped(*args, **options)`, converted to the result types of `function`.

        `name` is that of the NumPy function, or of the ufunc whose method `function` is.
        """
        trace = self._trace
        operands = list(_find_operands([*args, *options.values()]))
        operand_types = set(map(get_scalar_type, operands))
        has_dtype_argument = "dtype" in options or any(
            isinstance(arg, (type, np.dtype, str)) for arg in args[1:]
        )
        if operand_types == {np.float64} and not has_dtype_argument and function is not np.count_nonzero:
            if function in _INTERNALLY_TYPED_FUNCTIONS:
                return run_untyped(*args, **options)
            with self._enter_numpy_call():
                return run_untyped(*args, **options)

        with trace.suspend_monitoring():
            result_types = infer_result_types(function, args, options)
        result_type = result_types[0] if result_types else np.float64
        if function not in _FILL_FUNCTIONS:
            if is_integer_type(result_type):
                for operand in operands:
                    self.require_exact(operand)
            if options.get("dtype") is not None and is_traced(args[0]):
                args = (self.convert(args[0], result_type), *args[1:])
        if function in _INTERNALLY_TYPED_FUNCTIONS:
            result = run_untyped(*args, **options)
        with self._enter_numpy_call():
            if name in _SUMMATION_NAMES and is_integer_type(result_type):
                self._limit_summands(operands)
            if function not in _INTERNALLY_TYPED_FUNCTIONS:
                result = run_untyped(*args, **options)
            if result_types is None:
                trace.add_guard(False)  # eager code reports NumPy's error
                return result
        if not isinstance(result, (tuple, list)):
            return self.convert(result, result_type) if is_traced(result) else result
        outputs = [
            self.convert(output, output_type) if is_traced(output) else output
            for output, output_type in zip(result, chain(result_types, repeat(result_type)))
        ]
        return getattr(type(result), "_make", type(result))(outputs)  # a named tuple has _make

    def _check_error_state(self, result: Any) -> object:
        """Run eagerly where np.errstate makes NumPy raise, since the function may catch that."""
        if not self._trace.catches_errors or not is_traced(result) or casting.is_differentiable(result):
            return result
        error_modes = np.geterr()
        scalar_type = get_scalar_type(result)
        if "raise" in error_modes.values() and issubclass(scalar_type, np.floating):
            min_magnitude = (
                float(np.finfo(scalar_type).smallest_normal) if error_modes["under"] == "raise" else 0.0
            )
            with self._enter_numpy_call():
                is_normal = np.logical_and(np.isfinite(result), np.abs(result) >= min_magnitude)
                self._trace.add_guard(np.all(is_normal))
        return result

    def _limit_summands(self, operands: Sequence[object]) -> None:
        """Bound the integer factors of a sum of products, so that every partial sum is exact."""
        term_count = max(1, *[math.prod(steps.shape_of(operand)) for operand in operands])
        limit = math.floor((MAX_EXACT_INTEGER / term_count) ** (1 / len(operands)))
        for operand in operands:
            casting.limit_range(self._trace, operand, (-limit, limit))


def _find_operands(arguments: Sequence[object]) -> Iterator[object]:
    """Yield the tracers and arrays among `arguments`. A Python number may be an axis, so it is skipped."""
    for argument in arguments:
        if type(argument) is list or type(argument) is tuple:
            yield from _find_operands(argument)
        elif isinstance(argument, (Value, np.ndarray, np.floating)) or hasattr(argument, "iloc"):
            yield argument


def _propagate_bounds(ufunc: np.ufunc, bounds: Sequence[Bounds]) -> Bounds | None:
    """Return the bounds of an integer result from those of its operands, which can save a range check."""
    if len(bounds) != 2:
        return None
    (left_low, left_high), (right_low, right_high) = bounds
    if ufunc is np.add:
        return left_low + right_low, left_high + right_high
    if ufunc is np.subtract:
        return left_low - right_high, left_high - right_low
    if ufunc is np.multiply:
        products = [left * right for left in bounds[0] for right in bounds[1]]
        return min(products), max(products)
    if ufunc in _SELECTION_UFUNCS:
        return min(left_low, right_low), max(left_high, right_high)
    return None
