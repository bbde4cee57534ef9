"""Decide the order in which instructions are emitted. A schedule is a list beside the IR."""

from collections import defaultdict
from collections.abc import Container, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from ...core import ops
from ...core.op import Op
from ..ir.structural_ops import Store, Stride, StructuralOp
from ..passes.lowered_ir import (
    VECTOR_MATH_OPS,
    AxisSet,
    LoweredInstruction,
    LoweredProgram,
    get_bound_axes,
    get_op,
)

_TRIG_OPS = frozenset({ops.sin, ops.cos})


class Sink(NamedTuple):
    """A Reduce or a Store, with those of its axes whose loops are not open yet, outermost first."""

    node: LoweredInstruction
    axes: tuple[LoweredInstruction, ...]


@dataclass
class Stage:
    """Straight-line `nodes`, and then the loops of `sinks`, which do not depend on each other."""

    nodes: list[LoweredInstruction] = field(default_factory=list)
    sinks: list[Sink] = field(default_factory=list)


@dataclass(frozen=True, slots=True)
class StorePart(StructuralOp):
    """Write operand 0 to the buffer of `store`. The other operands are the indices of `stride`.

    Only a schedule has this op: it stands for one of a Store's writes, so that each can be placed separately.
    """

    store: LoweredInstruction
    stride: Stride


def schedule_stages(
    program: LoweredProgram, nodes: list[LoweredInstruction], open_sinks: Sequence[Sink], open_axes: AxisSet
) -> list[Stage]:
    """Assign each of `nodes` and `open_sinks` to its earliest stage, within the loops over `open_axes`.

    An instruction with another free axis is left out, because it belongs inside the loop of a sink.
    """
    free_axes = program.free_axes
    if not free_axes:
        return [Stage(nodes, list(open_sinks))]
    stages: dict[int, Stage] = defaultdict(Stage)
    ready_stages: dict[LoweredInstruction, int] = defaultdict(
        int
    )  # the first in which each value can be read
    for node in nodes:
        stage_index = ready_stages[node] = max(
            [ready_stages[operand] for operand in node.operands], default=0
        )
        if free_axes.get(node, open_axes) <= open_axes:
            if axes := get_bound_axes(node):
                stages[stage_index].sinks.append(Sink(node, axes))
                ready_stages[node] += 1
            else:
                stages[stage_index].nodes.append(node)
    for sink in open_sinks:
        stages[max(ready_stages[operand] for operand in sink.node.operands)].sinks.append(sink)
    return [stages[stage_index] for stage_index in sorted(stages)]


def hoist_trig_calls(nodes: list[LoweredInstruction]) -> list[LoweredInstruction]:
    """Move each sin or cos directly after its argument, so that its latency overlaps with other work."""
    calls = [node for node in nodes if node.op in _TRIG_OPS and node.operands[0].op not in _TRIG_OPS]
    if not calls:
        return nodes
    sort_keys = {node: (position, 0) for position, node in enumerate(nodes)}
    for call in calls:
        argument_position, _ = sort_keys.get(call.operands[0], (-1, 0))
        sort_keys[call] = argument_position, 1
    return sorted(nodes, key=sort_keys.__getitem__)


def group_math_calls(nodes: list[LoweredInstruction]) -> list[LoweredInstruction]:
    """Make independent calls of one function adjacent, so that they can share a vector."""
    # The call depth, then calls before other instructions, then the function's name.
    sort_keys: dict[LoweredInstruction, tuple[int, bool, str]] = {}
    for node in nodes:
        depth = max([sort_keys[operand][0] for operand in node.operands if operand in sort_keys], default=0)
        if isinstance(node.op, Op) and node.op in VECTOR_MATH_OPS:
            sort_keys[node] = depth + 1, False, node.op.name
        else:
            sort_keys[node] = depth, True, ""
    return sorted(nodes, key=sort_keys.__getitem__)


def interleave_stores(
    nodes: list[LoweredInstruction],
    stores: Sequence[LoweredInstruction],
    updated_in_place: Container[LoweredInstruction],
) -> list[LoweredInstruction]:
    """Return `nodes`, with each write of `stores` as a StorePart directly after its last operand.

    That keeps few registers live. A store in `updated_in_place` comes last, after every read of its buffer.
    """
    if not stores:
        return nodes
    positions = {node: position for position, node in enumerate(nodes)}
    parts_after: dict[int, list[LoweredInstruction]] = defaultdict(list)
    for store in stores:
        min_position = len(nodes) - 1 if store in updated_in_place else -1
        for value_position, stride, indices in get_op(store, Store).iterate_parts(store.operands):
            operands = store.operands[value_position], *indices
            position = max(min_position, *[positions.get(operand, -1) for operand in operands])
            parts_after[position].append(LoweredInstruction(StorePart(store, stride), operands))
    schedule = parts_after[-1]
    for position, node in enumerate(nodes):
        schedule += node, *parts_after.get(position, ())
    return schedule
