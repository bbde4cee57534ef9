"""The scalar tracer, which replaces a number while a function is traced.

A tracer holds an instruction and no value. Its operators record ops in the active trace. An operation that
needs a concrete value, such as `bool` or `float`, raises TraceError unless the value can be computed from
constants and captured Values.
"""

import math
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, nullcontext
from enum import IntEnum
from typing import Any, NoReturn, Protocol, cast, final

import numpy as np

from ...core import ops, special
from ...core.context import Tracing, get_context
from ...core.floats import NUMBER_TYPES
from ...core.op import Op
from ...core.value import SymbolicValue, Value
from ...core.value_protocols import FLOAT_ARRAY_HINT, is_item_assignment
from ..errors import TooLargeError, TraceError, find_user_location, make_trace_error
from ..ir.program import Instruction, IrOp, Operand

type Bounds = tuple[float, float]  # inclusive

_SCALAR_TYPES = (Value, *NUMBER_TYPES)
_CONVERSION_HINT = "Use tg.exp, tg.maximum, tg.where, tg.array, … instead of math and float."
_INDEXING_HINT = "Use tg.pick(sequence, index), or make it a constant with a closure or functools.partial."


class TracerLevel(IntEnum):
    """What eager code would hold instead of a tracer. A result has the highest level of its operands."""

    PLAIN = 0
    """A Python or NumPy number."""
    LOCAL = 1
    """A Value that depends only on Values created during the trace, such as a variable of `tg.grad`."""
    CAPTURED = 2
    """A Value that depends on one created before the trace, such as a weight. It is returned as a Value."""


class TracerOwner(Tracing, Protocol):
    """The interface of a trace for the modules that trace.py imports. `Trace` documents each member."""

    pending_error: TraceError | TooLargeError | None
    is_printing: Callable[[], bool]
    suspend_monitoring: Callable[[], AbstractContextManager[object]]

    def emit[OpT: IrOp](self, op: OpT, /, *operands: Operand) -> Instruction[OpT]: ...
    def resolve_operand(self, scalar: Any) -> tuple[Operand, TracerLevel]: ...
    def specialize_on_value(self, tracer: Tracer, problem: str, fix: str) -> float: ...
    def evaluate_tracer(self, tracer: Tracer) -> float | None: ...


def raise_trace_error(problem: str, fix: str) -> NoReturn:
    """Raise a TraceError at the user's source line, and store it in case the traced function catches it."""
    trace = cast("TracerOwner | None", get_context().trace)
    with trace.suspend_monitoring() if trace else nullcontext():  # building the message reads a source file
        error = make_trace_error(find_user_location(), problem, fix)
    if trace is not None and trace.pending_error is None:
        trace.pending_error = error
    raise error


def raise_escaped_tracer_error() -> NoReturn:
    raise_trace_error(
        "a traced value was used after its trace ended, or in another thread",
        "Return it from the function instead of storing it.",
    )


def wrap_operands(trace: TracerOwner, operands: Iterable[Operand]) -> tuple[Tracer | float, ...]:
    """Return `operands` with each instruction wrapped in a plain tracer of `trace`."""
    return tuple(
        [
            operand if isinstance(operand, float) else Tracer(trace, operand, TracerLevel.PLAIN)
            for operand in operands
        ]
    )


def _require_active_trace() -> Tracing:
    return get_context().trace or raise_escaped_tracer_error()


def _convert_to_number[Number](tracer: Tracer, conversion: Callable[..., Number], *args: object) -> Number:
    """Return `conversion(value, *args)` for the current value of `tracer`, and guard that value."""
    if tracer.trace.is_printing():
        return conversion(0.0, *args)
    problem = "cannot convert a traced value to a Python number"
    if tracer.level is not TracerLevel.PLAIN:
        raise_trace_error(problem, _CONVERSION_HINT)
    return conversion(tracer.trace.specialize_on_value(tracer, problem, _CONVERSION_HINT), *args)


def _make_unsupported_method(problem: str, fix: str) -> Callable[..., NoReturn]:
    return lambda *_: raise_trace_error(problem, fix)


def _make_rounding_method(rounding_function: Callable[..., object], method_name: str) -> Callable[..., Any]:
    """Return the method `method_name`, which gives a concrete result for a plain tracer of known value."""

    def round_tracer(self: Tracer, ndigits: int | None = None) -> object:
        args = () if ndigits is None else (ndigits,)
        is_plain = self.level is TracerLevel.PLAIN
        if is_plain and self.trace.evaluate_tracer(self) is not None:
            return _convert_to_number(self, rounding_function, *args)
        if ndigits is not None and is_plain and self.scalar_type is float:
            # Python rounds the exact decimal expansion, which matters only next to a tie.
            scaled = self * 10.0**ndigits
            distance_to_tie = abs(abs(scaled - special.rint(scaled)) - 0.5)
            self.trace.add_guard(distance_to_tie > 1e-15 * abs(scaled))
        rounded = getattr(Value, method_name)(self, *args)
        return self.trace.typed_ops.convert(rounded, int if ndigits is None else self.scalar_type)

    return round_tracer


def _make_unary_operator(op: Op, ufunc: np.ufunc) -> Callable[..., Any]:
    return lambda self: _require_active_trace().typed_ops.apply_operator(op, ufunc, (self,))


def _make_binary_operator(op: Op, ufunc: np.ufunc, is_reflected: bool = False) -> Callable[..., Any]:
    """Return an operator method that records `op`, with the type promotion rules of `ufunc`."""

    def apply_operator(self: Tracer, other: object) -> object:
        if not isinstance(other, _SCALAR_TYPES):
            return NotImplemented
        operands = (other, self) if is_reflected else (self, other)
        return _require_active_trace().typed_ops.apply_operator(op, ufunc, operands)

    return apply_operator


def _make_operator_pair(op: Op, ufunc: np.ufunc) -> tuple[Callable[..., Any], Callable[..., Any]]:
    """Return an operator method and its reflected form."""
    return _make_binary_operator(op, ufunc), _make_binary_operator(op, ufunc, is_reflected=True)


def _make_logical_operator(op: Op, ufunc: np.ufunc) -> Callable[..., Any]:
    """Return the method for `&` or `|`, which accepts only Boolean scalars."""

    def apply_operator(self: Tracer, other: object) -> object:
        for operand in (self, other):
            if getattr(operand, "shape", ()):
                return NotImplemented
            is_boolean = operand.is_condition if type(operand) is Tracer else operand in (True, False)
            if not is_boolean:
                raise_trace_error(
                    "the operands of a traced `&` or `|` must be Boolean", "Write x != 0 for a number x."
                )
        return _require_active_trace().typed_ops.apply_operator(op, ufunc, (self, other))

    return apply_operator


@final
class Tracer(SymbolicValue):
    """The result of `instruction` in `trace`.

    `level` and `scalar_type` describe what eager code would hold. `bounds` limit an integer, if known.
    """

    __slots__ = ("bounds", "instruction", "label", "level", "scalar_type", "trace")
    __setattr__ = object.__setattr__  # type: ignore[assignment]
    role = None
    _reject_slot_read = staticmethod(raise_escaped_tracer_error)

    def __init__(
        self,
        trace: TracerOwner,
        instruction: Instruction,
        level: TracerLevel,
        scalar_type: type = float,
        bounds: Bounds | None = None,
    ) -> None:
        self.trace = trace
        self.instruction = instruction
        self.level = level
        self.scalar_type = scalar_type
        self.bounds = bounds
        self.label = ""

    @property
    def op(self) -> Op:
        """Never None, so that a tracer is not taken for a leaf such as a weight."""
        op = self.instruction.op
        return op if isinstance(op, Op) else ops.identity

    @property
    def is_condition(self) -> bool:
        return self.scalar_type is bool or self.scalar_type is np.bool_

    def named(self, label: str) -> Tracer:
        self.label = label
        return self

    def __bool__(self) -> bool:
        condition = self if self.is_condition else self != 0
        problem = "`if`, `while`, `and`, `or`, `max` or `min` tests a value that can differ between calls"
        fix = "Write tg.where(condition, a, b), tg.maximum or tg.minimum, and join conditions with & and |."
        return self.trace.specialize_on_value(condition, problem, fix) != 0

    def __hash__(self) -> int:
        if self.level is TracerLevel.CAPTURED:
            return id(self)
        problem = "cannot hash a traced value for use as a dict key or a set element"
        return hash(self.trace.specialize_on_value(self, problem, _INDEXING_HINT))

    __add__, __radd__ = _make_operator_pair(ops.add, np.add)
    __sub__, __rsub__ = _make_operator_pair(ops.sub, np.subtract)
    __mul__, __rmul__ = _make_operator_pair(ops.mul, np.multiply)
    __truediv__, __rtruediv__ = _make_operator_pair(ops.div, np.divide)
    __pow__, __rpow__ = _make_operator_pair(ops.power, np.power)
    __mod__, __rmod__ = _make_operator_pair(special.mod, np.remainder)
    __floordiv__, __rfloordiv__ = _make_operator_pair(special.floordiv, np.floor_divide)
    __iadd__ = __add__
    __isub__ = __sub__
    __lt__, __gt__ = _make_operator_pair(ops.less, np.less)
    __le__, __ge__ = _make_operator_pair(ops.less_equal, np.less_equal)
    __eq__ = _make_binary_operator(ops.equal, np.equal)
    __ne__ = _make_binary_operator(ops.not_equal, np.not_equal)
    __neg__ = _make_unary_operator(ops.neg, np.negative)
    __pos__ = _make_unary_operator(ops.identity, np.positive)
    __abs__ = _make_unary_operator(ops.absolute, np.absolute)
    __round__ = _make_rounding_method(round, "__round__")
    __trunc__ = _make_rounding_method(math.trunc, "__trunc__")
    __floor__ = _make_rounding_method(math.floor, "__floor__")
    __ceil__ = _make_rounding_method(math.ceil, "__ceil__")
    __and__ = __rand__ = _make_logical_operator(ops.logical_and, np.logical_and)
    __or__ = __ror__ = _make_logical_operator(ops.logical_or, np.logical_or)
    __invert__ = __xor__ = __rxor__ = _make_unsupported_method(
        "`~` and `^` are not supported on a traced scalar", "Write np.logical_not(c), or a != b."
    )
    backward = _make_unsupported_method("backward() cannot be traced", "Use tg.grad.")
    grad = operands = inputs = result = property(
        _make_unsupported_method(
            "a traced value has no `.grad`, `.operands`, `.inputs` or `.result`", "Use tg.grad."
        )
    )

    def __int__(self) -> int:
        return _convert_to_number(self, int)

    def __float__(self) -> float:
        if is_item_assignment() and self.trace.evaluate_tracer(self) is None:
            raise_trace_error("an array of floats cannot hold a traced value", FLOAT_ARRAY_HINT)
        return _convert_to_number(self, float)

    def __index__(self) -> int:  # type: ignore[override]
        problem = "cannot use a traced value as a count or an index"
        if not self.is_condition:
            raise_trace_error(problem, _INDEXING_HINT)
        return int(self.trace.specialize_on_value(self, problem, _INDEXING_HINT))

    def __format__(self, format_spec: str) -> str:
        return repr(self)

    def __repr__(self) -> str:
        self.trace.check_text_use()
        return "Value(traced)"
