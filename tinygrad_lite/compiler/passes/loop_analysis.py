"""Analyses of a lowered loop: which results are live, and which carried buffers can be updated in place."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from ..ir.structural_ops import Load, Loop, LoopResult, Store, Stride
from .lowered_ir import LoweredInstruction, LoweredProgram, find_dependencies, get_loop_body, get_op

_CONTIGUOUS_STRIDE = Stride(0, (1,))


def get_carry_input(body: LoweredProgram, position: int) -> LoweredInstruction:
    """Return the input of `body` for the carry at `position`. Input 0 is the iteration number."""
    return body.inputs[1 + position]


def find_live_results(loop: Loop, used_positions: Iterable[int]) -> list[int]:
    """Return the positions of the body results that those at `used_positions` depend on in any iteration."""
    body = get_loop_body(loop)
    live_positions = set(used_positions)
    if loop.has_condition:
        live_positions.add(len(body.results) - 1)
    while True:
        live_nodes = set(find_dependencies(body.results[position] for position in live_positions))
        live_carries = {
            position for position in range(loop.carry_count) if get_carry_input(body, position) in live_nodes
        }
        if live_carries <= live_positions:
            return sorted(live_positions)
        live_positions |= live_carries


def get_initial_carry(node: LoweredInstruction) -> LoweredInstruction | None:
    """If `node` is a final carry of a loop, return the initial value of that carry."""
    if type(node.op) is not LoopResult:
        return None
    (loop,) = node.operands
    is_carry = node.op.position < get_op(loop, Loop).carry_count
    return loop.operands[node.op.position] if is_carry else None


class InPlaceUpdates(NamedTuple):
    """The `positions` of the carries to update in place, and the `prerequisites` to emit before them."""

    positions: list[int]
    prerequisites: list[LoweredInstruction]


def find_in_place_updates(
    body: LoweredProgram,
    buffer_positions: Sequence[int],
    live_results: list[LoweredInstruction],
    use_counts: Counter[LoweredInstruction],
) -> InPlaceUpdates:
    """Find the carried buffers, among `buffer_positions`, whose next value may overwrite the present one.

    Each is stored along one axis, and those stores load the old buffers only at the index that they write.
    `use_counts` covers `live_results` and their dependencies.
    """
    updates: dict[LoweredInstruction, LoweredInstruction] = {}
    for position in buffer_positions:
        carry, store = get_carry_input(body, position), body.results[position]
        if _is_contiguous_store(store) and use_counts[store] == 1 and carry not in live_results:
            updates[carry] = store
    stores = set(updates.values())
    axis_invariants = {node for node in find_dependencies(stores) if node not in body.free_axes} - stores
    store_bodies = find_dependencies(stores, skip=axis_invariants)
    for node in store_bodies:
        if type(node.op) is Load and (update := updates.get(node.operands[0])):
            is_safe = node.op.stride == _CONTIGUOUS_STRIDE and node.operands[1] is update.operands[0]
        else:
            is_safe = len(body.free_axes.get(node, ())) <= 1
        if not is_safe:
            return InPlaceUpdates([], live_results)
    prerequisites = [result for result in live_results if result not in stores]
    prerequisites += [
        operand for node in store_bodies for operand in node.operands if operand in axis_invariants
    ]
    positions = [position for position in buffer_positions if get_carry_input(body, position) in updates]
    return InPlaceUpdates(positions, prerequisites)


def _is_contiguous_store(node: LoweredInstruction) -> bool:
    """Whether `node` writes element i of its buffer at index i of its only axis."""
    op = node.op
    return (
        type(op) is Store
        and op.axis_count == 1
        and op.strides == (_CONTIGUOUS_STRIDE,)
        and not op.accumulates
        and node.operands[2] is node.operands[0]
    )
