"""An index that is itself an array of Values: a traced mask, or traced whole numbers."""

from typing import Any

import numpy as np

from ..core import functions as scalar
from ..core import ops
from ..core.context import get_context
from .array import Array, as_cells, is_a_condition, wrap
from .protocols import FUNCTIONS, Protocols, refuse
from .steps import plain_numbers, rolled, shape_of


def _as_key(part: Any) -> Any:
    if not isinstance(part, Protocols):
        return part
    if all(map(is_a_condition, as_cells(part).flat)):  # under `tg.jit`, whose result must have one size
        return np.array([bool(x) for x in as_cells(part).flat]).reshape(shape_of(part))
    if (
        get_context().trace is None
        and (numbers := plain_numbers(part)).astype(int).tolist() == numbers.tolist()
    ):
        return numbers.astype(int)
    return part


def _index(x: Array, key: Any) -> Any:
    if (
        long := rolled(
            [part for part in (key if type(key) is tuple else (key,)) if isinstance(part, Protocols)]
        )
    ) is not None:
        return long.to_array_tracer(x)[key]
    key = tuple(map(_as_key, key if type(key) is tuple else (key,)))
    if not any(isinstance(part, Protocols) for part in key):
        return x[key]
    if get_context().trace is None or not all(
        isinstance(part, (Protocols, np.ndarray, list, int)) for part in key
    ):
        refuse("this index, which holds Values,")
    # Under `tg.jit` an array of whole numbers is data, so each entry picks among the rows.
    places = np.broadcast_arrays(*map(as_cells, key))
    picked = []
    for index in zip(*[part.flat for part in places]):
        item = x.cells.reshape(*x.shape[: len(key)], -1)
        for k in index:
            k = ops.where(k < 0, k + len(item), k)
            item = np.array(scalar.pick(item.reshape(len(item), -1).tolist(), k), dtype=object).reshape(
                item.shape[1:]
            )
        picked += item.tolist()
    return wrap(picked, places[0].shape + x.shape[len(key) :])


def _assign(x: Array, key: Any, cells: Any) -> None:
    key = tuple(map(_as_key, key if type(key) is tuple else (key,)))
    if any(isinstance(part, Protocols) for part in key):
        refuse("assigning at an index that holds Values")
    x[key] = cells


FUNCTIONS |= {"index": _index, "assign": _assign}
