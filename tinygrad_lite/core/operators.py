"""Fast path: Value's operators and methods, generated from the op table. Each inlines `value.record_op`."""

import operator
import sys
import warnings
from collections.abc import Callable
from typing import Any

from . import ops, special
from .comparison_log import UNLOGGED_MODULES, comparison_log
from .context import active_traces, get_context
from .floats import NUMBER_TYPES
from .node import allocate_node
from .op import Op, Operand, Rule, Scalar
from .slots import UNREACHED
lazy from .value import Value  # for annotations only, which `inspect.signature` evaluates

# The first argument is a Value, which a type checker cannot know of the mixin `Operators`.
type UnaryMethod = Callable[[Any], Value]
type BinaryMethod = Callable[[Any, object], Value]

_OPERAND_TYPES = (Operand, *NUMBER_TYPES)
_REBINDING_WARNING = (
    "`p {symbol} number` creates a new Value and leaves the old one unchanged, so it trains nothing. "
    "To update a parameter, write `p.data {symbol} number`."
)

_value_class: type[Value]


def bind_value_class(value_class: type[Value]) -> None:
    """Set the class of the operators' results. It inherits from `Operators`, so it is defined later."""
    global _value_class
    _value_class = value_class


def _build_unary_method(op: Op) -> UnaryMethod:
    evaluate = op.evaluate

    def method(self: Value) -> Any:
        if active_traces and (trace := get_context().trace) is not None:
            return trace.apply_op(op, (self,))
        node = allocate_node()
        node._source_op = op
        node._left = self
        node._left_input = x = self._number
        node._number = node._result = evaluate(x)
        node._grad = UNREACHED
        node._right = node._label = node._role = node._comparison_mark = None
        node.__class__ = _value_class
        return node

    method.__name__ = op.name
    method.__doc__ = op.summary
    return method


def _build_binary_method(op: Op, reflected: bool = False, in_place_symbol: str = "") -> BinaryMethod:
    """Return a method that applies `op` to (self, other), or to (other, self) if `reflected`.

    With an `in_place_symbol` such as "-=", the method warns if it looks like a parameter update.
    """
    evaluate = op.evaluate

    def method(self: Value, other: Any) -> Any:
        if active_traces and (trace := get_context().trace) is not None and isinstance(other, _OPERAND_TYPES):
            operands: tuple[Any, ...] = (other, self) if reflected else (self, other)
            return trace.apply_op(op, operands)
        # A plain number gets no node, so `other` becomes None.
        if (other_type := type(other)) is _value_class:
            number = other._number
        elif other_type is float:
            number, other = other, None
        elif other_type is int:
            number, other = other + 0.0, None
        elif isinstance(other, _value_class):
            number = other._number
        elif isinstance(other, NUMBER_TYPES):
            number, other = float(other), None
        else:
            return NotImplemented
        if in_place_symbol and other is None and self._source_op is None and self._grad:
            warnings.warn(_REBINDING_WARNING.format(symbol=in_place_symbol), stacklevel=2)
        node = allocate_node()
        node._source_op = op
        if reflected:
            node._left = other
            node._right = self
            node._left_input = x = number
            node._right_input = y = self._number
        else:
            node._left = self
            node._right = other
            node._left_input = x = self._number
            node._right_input = y = number
        node._number = node._result = evaluate(x, y)
        node._grad = UNREACHED
        node._label = node._role = node._comparison_mark = None
        node.__class__ = _value_class
        return node

    return method


def _build_operator_pair(op: Op) -> tuple[BinaryMethod, BinaryMethod]:
    """Return the operator method for `op` and its reflected form."""
    return _build_binary_method(op), _build_binary_method(op, reflected=True)


def _build_comparison(predicate: Rule, op: Op, reflected: bool = False) -> Callable[..., bool]:
    """Return a comparison method. It evaluates `predicate` eagerly, and records `op` under a trace.

    If `reflected`, `op` receives the operands in reverse order.
    """
    is_equality = op in (ops.equal, ops.not_equal)

    def method(self: Value, other: Scalar) -> Any:
        if isinstance(other, _value_class):
            if is_equality and self.op is None and other.op is None:
                return predicate(id(self), id(other))  # two weights with equal data are still distinct
        elif type(other) is not float and not isinstance(other, NUMBER_TYPES):
            return NotImplemented
        if active_traces and (trace := get_context().trace) is not None:
            return trace.apply_op(op, (other, self) if reflected else (self, other))
        if not isinstance(other, _value_class):
            other = float(other)
        if sys._getframe(1).f_globals.get("__name__", "").startswith(UNLOGGED_MODULES):
            return predicate(self._number, other if isinstance(other, float) else other._number)
        return comparison_log.record_comparison(predicate, self, other)

    return method


class Operators:
    """The mixin that gives Value Python's numeric operators."""

    __slots__ = ()
    __add__, __radd__ = _build_operator_pair(ops.add)
    __sub__, __rsub__ = _build_operator_pair(ops.sub)
    __mul__, __rmul__ = _build_operator_pair(ops.mul)
    __truediv__, __rtruediv__ = _build_operator_pair(ops.div)
    __pow__, __rpow__ = _build_operator_pair(ops.power)
    __mod__, __rmod__ = _build_operator_pair(special.mod)
    __floordiv__, __rfloordiv__ = _build_operator_pair(special.floordiv)
    __iadd__ = _build_binary_method(ops.add, in_place_symbol="+=")
    __isub__ = _build_binary_method(ops.sub, in_place_symbol="-=")
    __neg__ = _build_unary_method(ops.neg)
    __pos__ = _build_unary_method(ops.identity)
    __abs__ = _build_unary_method(ops.absolute)
    __floor__ = _build_unary_method(special.floor)
    __ceil__ = _build_unary_method(special.ceil)
    __trunc__ = _build_unary_method(special.trunc)
    __lt__ = _build_comparison(operator.lt, ops.less)
    __gt__ = _build_comparison(operator.gt, ops.less, reflected=True)
    __le__ = _build_comparison(operator.le, ops.less_equal)
    __ge__ = _build_comparison(operator.ge, ops.less_equal, reflected=True)
    __eq__ = _build_comparison(operator.eq, ops.equal)
    __ne__ = _build_comparison(operator.ne, ops.not_equal)
    __hash__ = object.__hash__

    def __bool__(self) -> bool:
        return bool(self != 0)

    def __round__(self, digits: int | None = None) -> Value:
        rounded: Value = special.rint(self * 10.0**digits) / 10.0**digits if digits else special.rint(self)
        return rounded

    def __divmod__(self, other: Scalar) -> tuple[Value, Value]:
        return self // other, self % other


def _install_op_methods() -> None:
    """Add a method to `ops.Methods` for each public unary op, and for each name that NumPy calls."""
    for op in ops.TABLE.values():
        if op.summary and op.arity == 1:
            op.unary_method = _build_unary_method(op)
            setattr(ops.Methods, op.name, op.unary_method)
        if op.numpy:
            method = _build_unary_method(op) if op.arity == 1 else _build_binary_method(op)
            setattr(ops.Methods, op.numpy, method)


_install_op_methods()
