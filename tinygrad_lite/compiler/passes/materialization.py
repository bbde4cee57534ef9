"""Store a value that several loop nests need in the first of them, instead of recomputing it in the others.

A *sink* is a Store or a Reduce that has no free axes, and so is the root of a loop nest. The *stage* of an
instruction is the length of the longest chain of sinks that precedes its first evaluation.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator

from ..ir.structural_ops import Load, Store, Stride
from .instruction_cost import estimate_instruction_cost
from .lowered_ir import (
    AxisSet,
    LoweredInstruction,
    LoweredProgram,
    compute_buffer_layout,
    copy_instruction,
    get_axis_length,
    get_bound_axes,
    rewrite_lowered_program,
)

MAX_STORED_ELEMENTS = 8192  # of one value. A larger buffer would leave the cache, so it is recomputed.
MAX_RECOMPUTED_COST = 3  # in simple operations

type _Operands = tuple[LoweredInstruction, ...]
type _LoadTemplate = tuple[Load, _Operands]


def materialize_shared_values(program: LoweredProgram) -> LoweredProgram:
    """Return `program` with a load for each use of an expensive value in a later stage, sorted by stage."""
    return _Materializer(program).rewrite_program() if program.free_axes else program


class _Materializer:
    """The tables of `materialize_shared_values`.

    New stores and loads are first created on the old instructions. The program is then copied in the order
    of `_build_schedule`.
    """

    def __init__(self, program: LoweredProgram) -> None:
        self._program = program
        self._sinks = dict.fromkeys(
            node for node in program.instructions if node not in program.free_axes and get_bound_axes(node)
        )
        self._stages = dict.fromkeys(program.inputs, 0)
        # The outermost axis of the loop nest that first evaluates each value.
        self._outermost_axes: dict[LoweredInstruction, LoweredInstruction | None] = {}
        self._assign_stages()

    def _assign_stages(self) -> None:
        """A value with free axes gets the stage of its earliest user, in whose loop nest it is evaluated."""
        stages, sinks, instructions = self._stages, self._sinks, self._program.instructions
        for node in instructions:
            stages[node] = max([stages[operand] + (operand in sinks) for operand in node.operands], default=0)
        first_users: dict[LoweredInstruction, LoweredInstruction] = {}
        for node in reversed(instructions):
            if node in self._program.free_axes:
                stages[node] = stages[first_users[node]]
                self._outermost_axes[node] = self._outermost_axes.get(first_users[node])
            elif node in sinks:
                self._outermost_axes[node] = node.operands[0]
            for operand in node.operands:
                if operand not in first_users or stages[node] < stages[first_users[operand]]:
                    first_users[operand] = node

    def rewrite_program(self) -> LoweredProgram:
        stages = self._stages
        candidates = _find_candidates(self._program)
        # For each value and later stage, the first instruction of that stage to use the value.
        first_users: dict[tuple[LoweredInstruction, int], LoweredInstruction] = {}
        users: set[LoweredInstruction] = set()
        for user in self._program.instructions:
            for operand in user.operands:
                if operand in candidates and stages[operand] < stages[user]:
                    first_users.setdefault((operand, stages[user]), user)
                    users.add(user)
        if not first_users:
            return self._program

        templates = self._find_existing_stores()
        templates |= self._create_stores(
            dict.fromkeys(node for node, _ in first_users if node not in templates)
        )
        loads = {(node, stage): LoweredInstruction(*templates[node]) for node, stage in first_users}
        schedule = self._build_schedule({loads[key]: user for key, user in first_users.items()})
        copies: dict[LoweredInstruction, LoweredInstruction] = {}

        def rewrite_instruction(node: LoweredInstruction, operands: _Operands) -> LoweredInstruction:
            if node in users:
                operands = tuple(
                    copies[load] if (load := loads.get((old_operand, stages[node]))) else new_operand
                    for old_operand, new_operand in zip(node.operands, operands)
                )
            copies[node] = copy_instruction(node, operands)
            return copies[node]

        return rewrite_lowered_program(self._program, rewrite_instruction, schedule, uncoalesced_loads=users)

    def _find_existing_stores(self) -> dict[LoweredInstruction, _LoadTemplate]:
        """Return how to load each value that a sink of its own stage stores anyway."""
        return {
            node: template
            for sink in self._sinks
            for node, template in _iterate_stored_values(self._program, sink)
            if self._stages[node] == self._stages[sink]
        }

    def _create_stores(self, nodes: Iterable[LoweredInstruction]) -> dict[LoweredInstruction, _LoadTemplate]:
        """Create one Store for all of `nodes` that share a loop nest, and return how to load each node."""
        groups: dict[tuple[AxisSet, int, LoweredInstruction | None], list[LoweredInstruction]] = defaultdict(
            list
        )
        for node in nodes:
            groups[self._program.free_axes[node], self._stages[node], self._outermost_axes[node]].append(node)
        preceding_sinks = {
            self._stages[sink] + 1: sink for sink in self._sinks if sink not in self._program.results
        }
        templates: dict[LoweredInstruction, _LoadTemplate] = {}
        for (free_axes, stage, outermost_axis), group in groups.items():
            axes, size, steps = compute_buffer_layout(free_axes)
            strides = tuple(Stride(position * size, steps) for position in range(len(group)))
            operands = sorted(axes, key=lambda axis: axis is not outermost_axis)
            for node in group:
                operands += node, *axes
            if stage in preceding_sinks:
                # An ordering operand, which is not stored. Without it, the store could get an earlier loop.
                operands.append(preceding_sinks[stage])
            op = Store(len(group) * size, len(axes), strides, accumulates=False)
            store = LoweredInstruction(op, tuple(operands))
            self._stages[store] = stage
            self._sinks[store] = None
            for node, stride in zip(group, strides):
                templates[node] = Load(stride), (store, *axes)
        return templates

    def _build_schedule(
        self, load_users: dict[LoweredInstruction, LoweredInstruction]
    ) -> list[LoweredInstruction]:
        """Sort by stage, with a stage's sinks last. Each load precedes its user in `load_users`."""
        sort_keys = {
            node: (stage, node in self._sinks, node.index, 1) for node, stage in self._stages.items()
        }
        for load, user in load_users.items():
            sort_keys[load] = self._stages[user], False, user.index, 0
        return sorted(sort_keys, key=sort_keys.__getitem__)


def _find_candidates(program: LoweredProgram) -> set[LoweredInstruction]:
    """Return the values with free axes that are expensive to recompute and small enough to store."""
    free_axes = program.free_axes
    costs: dict[LoweredInstruction, int] = {}
    for node in free_axes:
        operand_cost = sum([costs.get(operand, 0) for operand in node.operands])
        # The cap keeps the total small, which otherwise grows exponentially with shared operands.
        costs[node] = min(estimate_instruction_cost(node, free_axes) + operand_cost, MAX_RECOMPUTED_COST + 1)
    small_axis_sets = {
        axes
        for axes in set(free_axes.values())
        if math.prod(map(get_axis_length, axes)) <= MAX_STORED_ELEMENTS
    }
    return {
        node
        for node, cost in costs.items()
        if cost > MAX_RECOMPUTED_COST and free_axes[node] in small_axis_sets
    }


def _iterate_stored_values(
    program: LoweredProgram, sink: LoweredInstruction
) -> Iterator[tuple[LoweredInstruction, _LoadTemplate]]:
    """Yield each value that `sink` stores at every index of its axes, and how to load it."""
    op = sink.op
    if type(op) is not Store or op.accumulates:
        return
    for position, stride, indices in op.iterate_parts(sink.operands):
        node = sink.operands[position]
        if set(program.free_axes.get(node, ())) == set(indices) == set(get_bound_axes(sink)):
            yield node, (Load(stride), (sink, *indices))
