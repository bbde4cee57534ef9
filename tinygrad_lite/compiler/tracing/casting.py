"""Casts and range checks that make float64 instructions behave as another scalar type.

Compiled code computes only in float64. A float32 is a float64 that is rounded after each operation, which
gives the same bits for + − × ÷ and sqrt. An integer is a float64 with a run-time check that it is exact
and within its type's range. If a check fails, the call runs eagerly.
"""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from ...arrays import steps
from ...arrays.array import Array, as_cells, wrap
from ...arrays.protocols import Protocols
from ...core import ops, special
from ...core.value import Value
from ..ir.program import round_to_float32
from .array_tracer import ArrayTracer
from .dtypes import (
    BOOL_TYPES,
    FLOAT64_TYPES,
    MAX_EXACT_INTEGER,
    ScalarType,
    get_scalar_type,
    get_type_range,
    is_integer_type,
)
from .trace import Trace
from .tracer import Bounds, Tracer, TracerLevel


def is_traced(operand: object) -> bool:
    return isinstance(operand, (Value, Protocols))


def is_differentiable(operand: object) -> bool:
    """Whether eager code would hold Values here, which are float64 whatever is done to them."""
    if type(operand) is ArrayTracer:
        return operand.lazy_array.level is not TracerLevel.PLAIN
    if type(operand) is Array:
        return any(map(is_differentiable, operand.cells.flat))
    return isinstance(operand, Value) and (
        type(operand) is not Tracer or operand.level is not TracerLevel.PLAIN
    )


def get_bounds(operand: object) -> Bounds:
    """Return a lower and an upper bound on the elements of `operand`."""
    if type(operand) is Tracer:
        return operand.bounds or get_type_range(get_scalar_type(operand))
    if type(operand) is ArrayTracer:
        return operand.lazy_array.bounds or get_type_range(get_scalar_type(operand))
    if isinstance(operand, Value):
        return get_type_range(np.float64)
    array = np.asarray(operand)
    if not array.size:
        return 0, 0
    if array.dtype != object or not array.ndim:
        return np.asarray(array.min()).item(), np.asarray(array.max()).item()
    lower_bounds, upper_bounds = zip(*map(get_bounds, array.flat))
    return min(lower_bounds), max(upper_bounds)


def require_integers(trace: Trace, operand: object, bounds: Bounds) -> None:
    """Emit a check that every element of `operand` is an integer within `bounds`."""
    if not is_traced(operand):
        array = np.asarray(operand)  # compared exactly, where a float would round
        trace.add_guard(bool(np.all((bounds[0] <= array) & (array <= bounds[1]))))
        return
    nearest_valid = steps.each(ops.clip, steps.each(special.trunc, operand), *map(float, bounds))
    is_valid = steps.each(ops.equal, operand, nearest_valid)
    trace.add_guard(np.all(is_valid) if steps.shape_of(is_valid) else is_valid)


def limit_range(trace: Trace, operand: object, bounds: Bounds, known_bounds: Bounds | None = None) -> Bounds:
    """Emit a check that `operand` is within `bounds`, unless `known_bounds` imply it. Return its bounds."""
    low = max(bounds[0], -MAX_EXACT_INTEGER)
    high = min(bounds[1], MAX_EXACT_INTEGER)
    known_bounds = known_bounds or get_bounds(operand)
    if low <= known_bounds[0] and known_bounds[1] <= high:
        return known_bounds
    require_integers(trace, operand, (low, high))
    return low, high


def round_to_type(
    trace: Trace, result: object, scalar_type: ScalarType, bounds: Bounds | None = None
) -> object:
    """Turn a `result` that was computed in float64 into one of `scalar_type`.

    `bounds` are those of an integer result, if they are known_bounds.
    """
    if not is_traced(result) or (scalar_type not in FLOAT64_TYPES and is_differentiable(result)):
        return result
    if is_integer_type(scalar_type):
        bounds = limit_range(trace, result, get_type_range(scalar_type), bounds or get_type_range(float))
        # An integer has no negative zero, and adding 0 removes its sign.
        return set_type(trace, steps.each(ops.add, result, 0.0), scalar_type, bounds)
    if scalar_type in BOOL_TYPES:
        result = result if get_scalar_type(result) in BOOL_TYPES else steps.each(ops.not_equal, result, 0.0)
    elif scalar_type is np.float32:
        trace.uses_float32 = True
        result = steps.each(round_to_float32, result)
    elif scalar_type not in FLOAT64_TYPES:  # float16 or longdouble
        trace.add_guard(False)
    return set_type(trace, result, scalar_type)


def convert(trace: Trace, operand: object, scalar_type: ScalarType) -> object:
    """Return `operand` converted to `scalar_type`, as `astype` or an assignment to an array converts it."""
    if type(operand) is Array:
        return _map_elements(operand, lambda element: _convert_element(trace, element, scalar_type))
    source_type = get_scalar_type(operand)
    if not is_traced(operand):
        if (array := np.asarray(operand)).dtype == object and array.ndim:
            return convert(trace, as_cells(array).view(Array), scalar_type)
        return operand if scalar_type in FLOAT64_TYPES else np.asarray(operand, scalar_type)[()]
    if source_type is scalar_type or is_differentiable(operand):
        return operand
    if not is_integer_type(scalar_type):
        return round_to_type(trace, operand, scalar_type)
    if is_integer_type(source_type) or source_type in BOOL_TYPES:
        return round_to_type(trace, operand, scalar_type, get_bounds(operand))
    return round_to_type(trace, steps.each(special.trunc, operand), scalar_type)


def _convert_element(trace: Trace, element: object, scalar_type: ScalarType) -> object:
    """Convert an `element` of a short array. A constant becomes a tracer if it needs to carry its type."""
    converted = convert(trace, element, scalar_type)
    return converted if isinstance(converted, Value) else set_type(trace, converted, scalar_type)


def set_type(trace: Trace, operand: Any, scalar_type: ScalarType, bounds: Bounds | None = None) -> object:
    """Return `operand` with the same values, marked as having `scalar_type`."""
    if type(operand) is Tracer and operand.level is TracerLevel.PLAIN:
        is_unchanged = operand.scalar_type is scalar_type and bounds is None
        return (
            operand
            if is_unchanged
            else Tracer(trace, operand.instruction, TracerLevel.PLAIN, scalar_type, bounds)
        )
    if type(operand) is ArrayTracer:
        is_unchanged = operand.dtype.type is scalar_type and bounds is None
        return (
            operand
            if is_unchanged
            else ArrayTracer(operand.lazy_array.copy_with_dtype(np.dtype(scalar_type), bounds))
        )
    if type(operand) is Array:
        return _map_elements(operand, lambda element: set_type(trace, element, scalar_type, bounds))
    if isinstance(operand, Value):
        return operand
    if scalar_type in BOOL_TYPES:
        return bool(operand)
    number = float(operand)
    return number if scalar_type in FLOAT64_TYPES else trace.make_constant(number, scalar_type)


def _map_elements(array: Array, function: Callable[[object], object]) -> Array:
    """Return `array` itself if `function` changes no element, so that a view stays a view."""
    elements = array.cells.ravel().tolist()
    mapped_elements = list(map(function, elements))
    return array if all(map(operator.is_, mapped_elements, elements)) else wrap(mapped_elements, array.shape)
