"""The four steps that array functions are written with: each entry, a reduction, a product and a move."""

import math
import operator
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from ..core import ops
from ..core.comparison_log import comparison_log
from ..core.context import get_context
from ..core.floats import NUMBER_TYPES
from ..core.op import Op
from ..core.value import Value, record_op
from . import numbers
from .array import MOST_ENTRIES, Array, as_cells, wrap
from .numbers import Mask
from .origin import Cells, Kind, Origin, is_kept, point_to
from .protocols import Protocols

MOST_OPERANDS = 50_000_000  # in one step
_QUICKER = {ops.add: operator.add, ops.sub: operator.sub, ops.mul: operator.mul}
_COMPARISONS: dict[Op, Any] = {
    ops.less: np.less,
    ops.less_equal: np.less_equal,
    ops.equal: np.equal,
    ops.not_equal: np.not_equal,
}
_COMPARISONS |= {ops.logical_and: np.logical_and, ops.logical_or: np.logical_or}
_PREDICATES = {
    ops.less: operator.lt,
    ops.less_equal: operator.le,
    ops.equal: operator.eq,
    ops.not_equal: operator.ne,
}
_SCALARS = (Value, *NUMBER_TYPES)
_budget: ContextVar[list[float] | None] = ContextVar("budget", default=None)


class TooManyValuesError(ValueError):
    """Each entry is a Python object, so memory would run out."""


@contextmanager
def budget(operands: int) -> Iterator[None]:
    """Refuse the step that would take the graph past this size."""
    token = _budget.set([operands])
    try:
        yield
    finally:
        _budget.reset(token)


def _spend(entries: int, operands_each: int) -> None:
    if (left := _budget.get()) is not None:
        left[0] -= entries * (operands_each + 10)
    if (
        entries > MOST_ENTRIES
        or entries * operands_each > MOST_OPERANDS
        or (left is not None and left[0] < 0)
    ):
        raise TooManyValuesError(
            f"one step may make {MOST_ENTRIES:,} Values from {MOST_OPERANDS:,} operands, and this makes "
            f"{entries:,} from {entries * operands_each:,}; use fewer rows, or tg.jit"
        )


def _as_operand(x: Any) -> Any:
    if isinstance(x, Array):
        return x.origin
    if isinstance(x, Mask) and x.origin is not None and np.array_equal(x.origin.cells, x):  # type: ignore[arg-type]
        return x.origin
    if isinstance(x, Value):
        return x
    cells = np.array(x)
    return Origin("given", as_cells(cells)) if cells.dtype == object else cells


def _made(kind: Kind, entries: list[Any], shape: tuple[int, ...], operands: Sequence[Any], *more: Any) -> Any:
    result = wrap(entries, shape) if shape else entries[0]
    if is_kept():
        origin = Origin(kind, result if shape else None, tuple(map(_as_operand, operands)), *more)
        if shape:
            result._origin = origin
        if len(entries) == 1:
            point_to(origin, entries[0])
    return result


def rolled(operands: Sequence[Any]) -> Any:
    """Under `tg.jit` a long array has no entries. This gives what takes the step then, and else None."""
    if (trace := get_context().trace) is None:
        return None
    is_there = any(isinstance(x, Protocols) and type(x) is not Array for x in operands)
    is_due = any(
        isinstance(x, np.ndarray)
        and x.dtype != object
        and max(x.shape, default=0) >= trace.min_symbolic_axis_length
        for x in operands
    )
    return trace.get_array_primitives(is_there) if is_there or is_due else None


def each(op: Op, *operands: Any) -> Any:
    """The op on each entry, with NumPy's broadcasting."""
    if all(isinstance(x, _SCALARS) for x in operands):
        result = _compared(op, operands) if op in ops.CONDITIONS else op(*operands)
        return np.bool_(result) if type(result) is bool else result
    if (long := rolled(operands)) is not None:
        return long.apply_elementwise(op, operands)
    cells = list(map(as_cells, operands))
    shape = np.broadcast_shapes(*[x.shape for x in cells])
    if op in ops.CONDITIONS and get_context().trace is None:
        for pair in np.broadcast(*cells):
            _log_comparison(op, pair)
        mask: Any = np.asarray(_COMPARISONS[op](*[numbers.read(x, "data") for x in cells]))
        if not is_kept() or not shape:
            return mask[()]
        mask = mask.view(Mask)
        mask.origin = Origin("each", mask, tuple(map(_as_operand, operands)), op)
        return mask
    _spend(math.prod(shape), len(cells))
    columns = [(x if x.shape == shape else np.broadcast_to(x, shape)).ravel().tolist() for x in cells]
    rule = (lambda *xs: _compared(op, xs)) if op in ops.CONDITIONS else _QUICKER.get(op, op)
    entries = list(map(rule, *columns))
    if op in ops.CONDITIONS and all(type(x) is bool for x in entries):
        return np.array(entries, dtype=bool).reshape(shape)[()]
    return _made("each", entries, shape, operands, op)


def _compared(op: Op, operands: Sequence[Any]) -> Any:
    """By number, also for two leaves."""
    if (trace := get_context().trace) is not None:
        return trace.apply_op(op, tuple([x if isinstance(x, Value) else float(x) for x in operands]))
    _log_comparison(op, operands)
    return op.evaluate(*[x.data if isinstance(x, Value) else float(x) for x in operands]) != 0


def _log_comparison(op: Op, operands: Sequence[Any]) -> None:
    if op in _PREDICATES and any(isinstance(x, Value) for x in operands):
        left, right = (x if isinstance(x, Value) else float(x) for x in operands)
        comparison_log.record_comparison(
            _PREDICATES[op], left if isinstance(left, Value) else Value(left), right
        )


def shape_of(x: Any) -> tuple[int, ...]:
    return x.shape if isinstance(x, (Protocols, np.ndarray)) else () if isinstance(x, Value) else np.shape(x)


def axes_of(x: Any, axis: Any) -> tuple[int, ...]:
    count = len(shape_of(x))
    return tuple(range(count)) if axis is None else tuple(sorted(normalize_axis_tuple(axis, count)))


def reduce(op: Op, x: Any, axis: Any = None, keepdims: bool = False) -> Any:
    """An op of any number of operands, such as `total`, along some axes."""
    axes, shape = axes_of(x, axis), shape_of(x)
    count = math.prod(shape[k] for k in axes)
    if not count and op is not ops.total:
        raise ValueError(f"{op.name} needs at least one number, got an empty array")
    if (long := rolled([x])) is not None:
        return long.reduce_axes(op, x, axes, keepdims)
    left = tuple(1 if k in axes else size for k, size in enumerate(shape) if keepdims or k not in axes)
    _spend(math.prod(left), count)
    rows = np.moveaxis(as_cells(x), axes, range(-len(axes), 0)).reshape(math.prod(left), count).tolist()
    return _made("reduce", [op(*row) for row in rows], left, [x], op, axes)


def product(a: Any, b: Any) -> Any:
    """a @ b, with one node for each entry."""
    left, right = shape_of(a), shape_of(b)
    if not left or not right or left[-1] != right[-2 if len(right) > 1 else 0]:
        raise ValueError(f"@ cannot multiply the shapes {left} and {right}: their inner sizes must agree")
    if (long := rolled([a, b])) is not None:
        return long.matmul(a, b)
    rows = as_cells(a) if len(left) > 1 else as_cells(a)[None]
    columns = as_cells(b).swapaxes(-1, -2) if len(right) > 1 else as_cells(b)[None]
    stack = np.broadcast_shapes(left[:-2], right[:-2])
    shape = (*stack, *left[-2:-1], *(right[-1:] if len(right) > 1 else ()))
    _spend(math.prod(shape), 2 * left[-1])
    rows, columns = (np.broadcast_to(x, stack + x.shape[-2:]) for x in (rows, columns))
    has_values = any(all(type(x) is Value for x in side.flat) for side in (rows, columns))
    is_quick = (
        has_values
        and left[-1]
        and get_context().trace is None
        and not any(type(x) is bool for x in rows.flat)
    )
    entries: list[Any] = []
    for index in np.ndindex(stack):
        theirs = list(map(tuple, columns[index].tolist()))
        for row in map(tuple, rows[index].tolist()):
            entries += [
                record_op(ops.dot, row + column) if is_quick else ops.dot(*row, *column) for column in theirs
            ]
    return _made("product", entries, shape, [a, b])


def move(function: Callable[..., Any], *args: Any, **options: Any) -> Any:
    """A NumPy function that only rearranges entries, run on plain arrays."""
    given = [y for x in args for y in (x if type(x) in (list, tuple) else [x])]
    if (long := rolled([x for x in given if isinstance(x, Protocols)])) is not None and (
        result := long.apply_movement_op(function, *args, **options)
    ) is not NotImplemented:
        return result
    operands: list[Any] = []

    def opened(x: Any) -> Any:
        if type(x) in (list, tuple):
            return type(x)(map(opened, x))
        if isinstance(x, (Protocols, Value)):
            operands.append(x)
            return as_cells(x)
        return x

    def closed(x: Any) -> Any:
        if type(x) in (list, tuple):
            return type(x)(map(closed, x))
        if not isinstance(x, np.ndarray) or x.dtype != object:
            return x
        if not x.ndim:
            return x.item()
        if any(type(y) not in (float, bool) and not isinstance(y, Value) for y in x.flat):  # as np.pad's 0
            x = wrap(
                [np.asarray(y).item() if isinstance(y, (Value, np.ndarray)) else float(y) for y in x.flat],
                x.shape,
            ).cells
        result = x.view(Array)
        result._origin = Origin("move", x, tuple(map(_as_operand, operands))) if is_kept() else None
        return result

    return closed(function(*opened(args), **{name: opened(x) for name, x in options.items()}))


def plain_numbers(x: Any) -> Cells:
    """For a result with no slope, such as an index. Under `tg.jit` that needs the numbers, and is refused."""
    cells = as_cells(x)
    if get_context().trace is None:
        for x in cells.flat:  # the result may depend on any change in an entry
            if isinstance(x, Value):
                comparison_log.record_comparison(operator.eq, x, x.data)
        return numbers.read(cells, "data")
    return np.array(
        [float(y.data if isinstance(y, Value) and not hasattr(y, "instruction") else y) for y in cells.flat]
    ).reshape(cells.shape)
