"""Support: Value's formatting and copying, and its errors for unsupported conversions and attributes."""

import opcode
import sys
from typing import Any, NoReturn, SupportsIndex

from . import pickling
from .context import get_context

FLOAT_ARRAY_HINT = "Make the array with tg.array(np.zeros(…)), or collect the Values in a list for tg.array."

_MICROGRAD_REPLACEMENTS = {
    "_prev": "`.operands` holds what a Value was computed from, and tg.draw(output) draws the graph",
    "_op": "`.op` is the op that computed a Value, and `.op.symbol` is its symbol",
    "_backward": "`.backward()` runs the whole pass, `.partials()` gives one node's local derivatives, "
    "and tg.Op(name, forward, partials) defines a custom op",
}


def is_item_assignment() -> bool:
    """Whether the frame that called this function's caller is executing `target[key] = …`."""
    frame = sys._getframe(2)
    return opcode.opname[frame.f_code.co_code[frame.f_lasti]] in ("STORE_SUBSCR", "STORE_SLICE")


def as_label(label: object) -> str:
    """Return `label` as a plain string. A tuple is probably micrograd's argument for a node's operands."""
    if not isinstance(label, str):
        hint = "; for a custom op, use tg.Op" if isinstance(label, tuple) else ""
        raise TypeError(f"a label must be a string, got {type(label).__name__}: {label!r:.60}{hint}")
    return str(label)


def _build_micrograd_property(name: str) -> property:
    """Return a property whose error gives the replacement for micrograd's attribute `name`."""

    def raise_attribute_error(*_: object) -> NoReturn:
        raise AttributeError(
            f"a Value has no `{name}`, which is micrograd's. Here {_MICROGRAD_REPLACEMENTS[name]}."
        )

    return property(raise_attribute_error, raise_attribute_error)


class ValueProtocols:
    """The mixin with Value's non-arithmetic special methods. `self` is always a Value."""

    __slots__ = ()
    _prev, _op, _backward = map(_build_micrograd_property, _MICROGRAD_REPLACEMENTS)

    def __setattr__(self, name: str, value: object) -> None:
        try:
            object.__setattr__(self, name, value)
        except AttributeError:
            if hasattr(type(self), name):
                raise
            raise AttributeError(
                f"cannot set `.{name}` on a Value: only `.data`, `.grad` and `.label` can be set. Store it "
                f"in a dict, as in `{name}[value] = …`, or subclass Value."
            ) from None

    def __float__(self: Any) -> float:
        if (float_conversions := get_context().float_conversions) is not None:
            float_conversions.append(self)
            return float(self.data)
        if is_item_assignment():
            raise TypeError(f"an array of floats cannot hold a Value. {FLOAT_ARRAY_HINT}")
        raise TypeError(
            "cannot convert a Value to a float, because that would drop its gradient. Use tg.exp, "
            "tg.sin, … in place of math.exp, math.sin, …, and tg.array(…) in place of an array of floats; "
            "or take `.data` for the plain number."
        )

    def __index__(self) -> NoReturn:
        raise TypeError(
            "a Value cannot be a count or an index. Under tg.grad every number in the point is a Value, so "
            "pass a count as another argument. To index by a Value, use tg.pick."
        )

    def __format__(self: Any, format_spec: str) -> str:
        return format(self.data, format_spec) if format_spec else repr(self)

    def __repr__(self: Any) -> str:
        label = f", label={self.label!r}" if self.label else ""
        return f"Value(data={self._number}, grad={self._grad}{label})"

    def __reduce_ex__(self: Any, protocol: SupportsIndex) -> str | tuple[object, ...]:
        # Inside a derivative or a trace, a copy would lose the gradient. If this returns a string,
        # `copy` returns the Value itself, and `pickle` raises an error that quotes the string.
        if self.op is not None and get_context().local_leaves is not None:
            return "a_number_whose_gradient_a_pickle_would_lose"
        return object.__reduce_ex__(self, protocol)

    __getstate__ = pickling.get_node_state
    __setstate__ = pickling.set_node_state
