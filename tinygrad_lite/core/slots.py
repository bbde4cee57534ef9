"""Fast path: write a node's slots directly, without the validation in `Value.__setattr__`."""

from collections.abc import Callable
from typing import TYPE_CHECKING

from .context import get_context
from .floats import as_float
from .node import Node

if TYPE_CHECKING:
    from .value import Value

# A zero gradient that is recognised by identity: no gradient has reached the node, so it propagates none.
UNREACHED = float("0")


def _get_setter(slot_name: str) -> Callable[[Node, object], None]:
    setter: Callable[[Node, object], None] = vars(Node)[slot_name].__set__
    return setter


set_number = _get_setter("_number")
set_grad = _get_setter("_grad")
set_label = _get_setter("_label")
set_role = _get_setter("_role")
set_result = _get_setter("_result")
set_source_op = _get_setter("_source_op")
set_variadic = _get_setter("_variadic")
set_comparison_mark = _get_setter("_comparison_mark")


def initialize_leaf(leaf: Value, data: object, label: str) -> None:
    """Fill the slots of a new `leaf`, and register it with the active derivative or trace."""
    context = get_context()
    if type(data) is not float:
        if context.trace is not None and isinstance(data, Node):
            data = context.trace.register_traced_leaf(leaf, data)  # type: ignore[arg-type]  # it is a Value
        else:
            data = as_float(data)
    if context.local_leaves is not None:
        context.local_leaves[leaf] = len(context.local_leaves)
    set_number(leaf, data)
    set_grad(leaf, 0.0)
    set_label(leaf, label or None)
    set_role(leaf, None)
    set_source_op(leaf, None)
