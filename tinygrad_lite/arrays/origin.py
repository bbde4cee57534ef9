"""How an array was made. The matrix form is read from this; gradients come from the entries alone."""

from typing import Any, Literal

import numpy as np

from ..core import fast_paths, ops
from ..core.context import get_context
from ..core.node import Role
from ..core.value import Value

type Cells = np.ndarray[Any, Any]  # a plain NumPy array of Values and floats
# "given" has no known origin. A "move" only rearranges its operands' entries.
type Kind = Literal["given", "each", "reduce", "product", "move"]


class Origin:
    """`cells` are the entries as they were made. An operand is an origin, a Value, or plain numbers."""

    __slots__ = ("axes", "cells", "kind", "label", "op", "operands")

    def __init__(
        self,
        kind: Kind,
        cells: Cells | None,
        operands: tuple[Any, ...] = (),
        op: Any = None,
        axes: tuple[int, ...] = (),
    ) -> None:
        self.kind, self.operands, self.op, self.axes, self.label = kind, operands, op, axes, ""
        self.cells = None if cells is None else np.array(cells)  # None for one number, which points here

    def __reduce__(self) -> tuple[Any, ...]:
        return type(None), ()  # a copied graph keeps its numbers and gradients, but not its matrix form


def is_kept() -> bool:
    """Under `tg.grad` and `tg.jit`, nobody will ask how an array was made."""
    return get_context().local_leaves is None


def point_to(origin: Origin, entry: Any) -> None:
    """From this Value, the arrays behind it can be found."""
    if isinstance(entry, Value) and entry.op is not None and entry.role is None:
        fast_paths.set_role(entry, Role("entry", "", origin=origin))


def origin_behind(value: Value) -> Origin | None:
    return None if value.role is None else value.role.origin


def left_factor(result: Cells, right: Cells) -> Cells | None:
    """The plain X for which NumPy's own `X.dot(right)` made these Values, adding one product at a time."""
    if (
        right.ndim not in (1, 2)
        or not result.size
        or (right.ndim == 2 and result.shape[-1:] != right.shape[1:])
    ):
        return None
    firsts, column = (result, right) if right.ndim == 1 else (result[..., 0], right[:, 0])
    rows = []
    for entry in firsts.flat:
        products: list[Any] = []
        while len(products) < len(column) - 1 and getattr(entry, "op", None) is ops.add:
            entry, last = entry.operands
            products.append(last)
        pairs = [x.operands for x in (entry, *products[::-1]) if getattr(x, "op", None) is ops.mul]
        rows.append([a if b is w else b for (a, b), w in zip(pairs, column) if a is w or b is w])
        if len(rows[-1]) != len(column) or any(isinstance(x, Value) for x in rows[-1]):
            return None
    return np.array(rows, dtype=float).reshape(*firsts.shape, len(column))
