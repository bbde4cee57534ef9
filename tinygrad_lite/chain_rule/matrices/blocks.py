"""The graph behind an output with whole arrays as its nodes, read from how each array was made."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from ...arrays.origin import Cells, Origin, origin_behind
from ...core import ops
from ...core.backward import topological_order
from ...core.op import Op
from ...core.value import Value
from ..contraction import ContractedGraph

MOST_BLOCKS = 2000
MOST_SCALAR_STEPS = 60  # between arrays; more is a loop over entries, which has no matrix form


@dataclass(eq=False, repr=False)
class Block:
    """`kind` is an origin's, or "softmax", or "opaque" for a step that we cannot write.

    `cells` are None for plain numbers. `slopes` are an activation's, where it is not one op.
    """

    kind: str
    numbers: Cells
    cells: Cells | None = None
    operands: list[Block] = field(default_factory=list)
    op: Op | None = None
    axes: tuple[int, ...] = ()
    label: str = ""
    slopes: Cells | None = None

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.numbers.shape)


def numbers_in(fold: ContractedGraph, cells: Cells) -> Cells:
    """As they were in the forward pass."""
    known = fold.forward_values
    numbers = [(known.get(x, x.result)) if isinstance(x, Value) else x for x in cells.flat]
    return np.array(numbers, dtype=float).reshape(cells.shape)


def in_order(output: Block, is_a_stop: Callable[[Block], bool] = lambda _: False) -> list[Block]:
    """Return `output` and its dependencies in topological order, up to and including each stop block."""
    return [node.op for node in topological_order(_SortNode(output, output, is_a_stop))]


class _SortNode(NamedTuple):
    """Adapts a block to `topological_order`, which omits a node whose `op` is None, as most blocks' is."""

    op: Block
    output: Block
    is_stop: Callable[[Block], bool]

    @property
    def operands(self) -> list[_SortNode]:
        if self.op is not self.output and self.is_stop(self.op):
            return []
        return [_SortNode(operand, self.output, self.is_stop) for operand in self.op.operands]


def blocks_behind(fold: ContractedGraph) -> Block | None:
    """The output's block, if any array lies behind it."""
    if not any(map(origin_behind, fold.forward_values)):
        return None
    made: dict[Any, Block] = {}
    pending: list[tuple[Block, Iterable[Any]]] = []

    def block_of(item: Any) -> Block:
        if isinstance(item, np.ndarray):
            return Block("given", item.astype(float))
        if isinstance(item, float):
            return Block("given", np.array(item))
        if item not in made:
            made[item], operands = (
                _of_a_value(fold, item) if isinstance(item, Value) else _of_an_origin(fold, item, item.cells)
            )
            pending.append((made[item], operands))
        return made[item]

    output = block_of(fold.output)
    for block, operands in pending:
        if len(made) > MOST_BLOCKS:
            return None
        block.operands = list(map(block_of, operands))
    leaves = [x for x in made.values() if x.kind == "given" and x.cells is not None]
    owners = {id(x): block for block in leaves if block.shape for x in block.cells.flat}  # type: ignore[union-attr]
    for block in (x for x in leaves if not x.shape and id(x.cells.item()) in owners):  # type: ignore[union-attr]
        block.kind, block.label, block.operands = "move", "", [owners[id(block.cells.item())]]  # type: ignore[union-attr]
    for block in in_order(output):
        _recognise(block)
    return output


def _of_an_origin(fold: ContractedGraph, origin: Origin, cells: Any) -> tuple[Block, Iterable[Any]]:
    has_values = cells.dtype == object and any(isinstance(x, Value) for x in cells.flat)
    block = Block(
        origin.kind,
        numbers_in(fold, cells),
        cells if has_values else None,
        [],
        origin.op,
        origin.axes,
        origin.label,
    )
    if origin.kind == "given" and any(isinstance(x, Value) and x.op for x in cells.flat):
        block.kind = "opaque"
        return block, _arrays_behind([x for x in cells.flat if isinstance(x, Value)], origin)[0]
    return block, origin.operands


def _of_a_value(fold: ContractedGraph, value: Value) -> tuple[Block, Iterable[Any]]:
    cells, origin = np.array(value, dtype=object), origin_behind(value)
    operands: Iterable[Any]
    if origin is not None and origin.cells is None:
        block, operands = _of_an_origin(fold, origin, cells)
    elif origin is not None:
        block, operands = Block("move", numbers_in(fold, cells), cells), [origin]
    elif value.op is None:
        block, operands = Block("given", numbers_in(fold, cells), cells if value.label else None), []
    else:
        arrays, count = _arrays_behind([value], None)
        is_short = count <= MOST_SCALAR_STEPS and (value.op.arity or value.op in (ops.total, ops.dot))
        block = Block("each" if is_short else "opaque", numbers_in(fold, cells), cells, op=value.op)
        operands = value.operands if is_short else arrays
    block.label = value.label if block.kind != "move" or value is fold.output else ""
    return block, operands


def _arrays_behind(values: list[Value], own: Origin | None) -> tuple[list[Any], int]:
    """The nearest ones, and how many scalar steps lie between."""
    arrays: dict[Any, None] = {}
    seen, pending = set(values), list(values)
    for value in pending:
        if (origin := origin_behind(value)) is not None and origin is not own:
            arrays[value if origin.cells is None else origin] = None
        else:
            fresh = [x for x in value.operands if isinstance(x, Value) and x not in seen]
            seen.update(fresh)
            pending += fresh
    return list(arrays), len(seen)


def _softmax(z: Cells, axis: int) -> Cells:
    return np.exp(z - np.logaddexp.reduce(z, axis, keepdims=True))  # type: ignore[no-any-return]


def _recognise(block: Block) -> None:
    """A sigmoid or a softmax that was written out with exp becomes one step, with its usual slope."""
    if block.kind != "each" or not block.shape or block.op not in (ops.div, ops.mul, ops.sub, ops.power):
        return
    near, frontier = [], [block]
    for _ in range(6):
        frontier = [
            x
            for each in frontier
            if each.kind in ("each", "reduce", "move") and (each is block or not each.label)
            for x in each.operands
        ]
        near += frontier
    for source in (
        x for x in dict.fromkeys(reversed(near)) if x.shape == block.shape and x.cells is not None
    ):
        between = in_order(block, lambda x: x is source or x not in near)[:-1]  # noqa: B023
        is_sealed = all(
            x is source or x.cells is None or (x in near and x.operands and not x.label) for x in between
        )
        if not is_sealed or all(x.op is not ops.exp or x is source for x in between):
            continue
        z = source.numbers
        with np.errstate(all="ignore"):
            for op, numbers in ((ops.sigmoid, 1 / (1 + np.exp(-z))), (ops.tanh, np.tanh(z))):
                if np.allclose(block.numbers, numbers, 1e-11, 0) and np.ptp(z):
                    block.op, block.operands = op, [source]
                    return
            for axis in (k for k, size in enumerate(z.shape) if size > 1):
                shares = Block("softmax", _softmax(z, axis), block.cells, [source], axes=(axis,))
                if np.allclose(block.numbers, shares.numbers, 1e-11, 0):
                    block.kind, block.op, block.operands, block.axes = "softmax", None, [source], (axis,)
                    return
                if np.allclose(block.numbers, np.log(shares.numbers), 1e-11, 1e-14):
                    shares.cells = np.zeros(z.shape, dtype=object)  # it has a slope, but no Values of its own
                    block.op, block.operands = ops.log, [shares]
                    return
