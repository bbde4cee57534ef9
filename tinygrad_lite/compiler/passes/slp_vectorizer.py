"""Superword-level parallelism: find isomorphic scalar instructions in a loop body, such as a layer's neurons.

A *pack* is a tuple of instructions that share a vector, one in each lane. The program stays unchanged: the
result is a `PackPlan`, from which codegen/slp.py emits vector code.
"""

import itertools
from collections import defaultdict, deque
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from ...core import ops
from ...core.op import Op
from ..ir.structural_ops import Load, compute_balanced_chunk_size
from .cost_model import estimate_cost
from .fast_math import FastMathMode
from .instruction_cost import (
    CHEAP_OPS,
    MAX_FUNCTION_OPERANDS,
    estimate_instruction_cost,
    is_division_or_square_root,
)
from .lowered_ir import VECTOR_MATH_OPS, LoweredInstruction, LoweredProgram, is_structural

MIN_PACK_SIZE = 3
MAX_PACK_SIZE = 8
MAX_VECTOR_COST_RATIO = 0.6  # of vector to scalar cost. It is below 1 because lane shuffles add latency.
_MAX_BODY_INSTRUCTIONS = 8 * MAX_FUNCTION_OPERANDS
_MAX_VECTOR_BODY_OPERANDS = 2 * MAX_FUNCTION_OPERANDS
_VECTORIZABLE_OPS = CHEAP_OPS | VECTOR_MATH_OPS

type Pack = tuple[LoweredInstruction, ...]
type _Opcode = Op | type
type _SharingPattern = bool | list[_SharingPattern]


@dataclass
class PackPlan:
    """The packs of a loop body. An instruction is in one at most; any other tuple of operands is gathered."""

    body: LoweredProgram
    next_carries: Mapping[LoweredInstruction, LoweredInstruction]
    """The next value of each scalar carry."""
    packs: dict[LoweredInstruction, Pack] = field(default_factory=dict)
    """The pack of each instruction that is in one."""
    carry_packs: list[Pack] = field(default_factory=list)
    schedule: list[Pack] = field(default_factory=list)
    """The order of emission: each pack, and each other instruction as a tuple of one."""

    def get_next_carries(self, carry_pack: Pack) -> Pack:
        return tuple(self.next_carries[carry] for carry in carry_pack)

    def is_loop_invariant(self, nodes: Pack) -> bool:
        iteration = self.body.inputs[0]
        return not any(node.operands or node in self.next_carries or node is iteration for node in nodes)

    def find_gathered_operands(self) -> list[Pack]:
        """Return the operand tuples that the vector code reads, and that are not packs themselves."""
        candidates = [
            operands for pack in dict.fromkeys(self.packs.values()) for operands in get_operand_packs(pack)
        ]
        candidates += map(self.get_next_carries, self.carry_packs)
        return [nodes for nodes in dict.fromkeys(candidates) if self.packs.get(nodes[0]) != nodes]


def get_operand_packs(pack: Pack) -> list[Pack]:
    """Return, for each operand position, that operand of every instruction in `pack`."""
    return list(zip(*[node.operands for node in pack]))


def plan_packs(
    body: LoweredProgram,
    nodes: Sequence[LoweredInstruction],
    next_carries: Mapping[LoweredInstruction, LoweredInstruction],
    other_results: Sequence[LoweredInstruction],
    excluded: Container[LoweredInstruction],
) -> PackPlan:
    """Return the packs of a loop body, or a plan without any if vectorising is impossible or unprofitable.

    Args:
        body: The loop body.
        nodes: All that `next_carries` and `other_results` depend on, in program order.
        next_carries: The next value of each scalar carry.
        other_results: The body's other live results.
        excluded: Instructions that are emitted beforehand, and so are neither packed nor scheduled.
    """
    if (
        body.fast_math is not FastMathMode.STRICT
        and len(nodes) <= _MAX_BODY_INSTRUCTIONS
        and not any(is_structural(node) and type(node.op) is not Load for node in nodes)
    ):
        plan = _PackFinder(PackPlan(body, next_carries), nodes, excluded).complete_plan()
        if plan.packs and _is_profitable(plan, nodes, other_results):
            return plan
    return PackPlan(body, next_carries)


class _PackFinder:
    """Fills in `plan`: seeds packs with dots and with carries, and extends them to operands and to users."""

    def __init__(
        self, plan: PackPlan, nodes: Sequence[LoweredInstruction], excluded: Container[LoweredInstruction]
    ) -> None:
        self._plan = plan
        self._nodes = nodes
        self._excluded = excluded
        self._depths = dict.fromkeys(plan.next_carries, 0)
        for node in nodes:
            self._depths[node] = max([self._depths[operand] + 1 for operand in node.operands], default=0)

    def complete_plan(self) -> PackPlan:
        plan = self._plan
        self._add_packs(self._iterate_dot_seeds())
        self._add_packs(self._iterate_carry_seeds())
        self._add_user_packs()
        groups = [plan.packs.get(node, (node,)) for node in self._nodes if node not in self._excluded]
        plan.schedule = sorted(dict.fromkeys(groups), key=lambda group: self._depths[group[0]])
        return plan

    def _iterate_dot_seeds(self) -> Iterator[Pack]:
        """Yield dots that share a vector. With one dot in each lane, they need no horizontal sum."""
        dots_by_vector: dict[Pack, list[LoweredInstruction]] = defaultdict(list)
        for node in self._nodes:
            if node.op is ops.dot:
                length = len(node.operands) // 2
                for vector in dict.fromkeys([node.operands[:length], node.operands[length:]]):
                    dots_by_vector[vector].append(node)
        positions = {node: position for position, node in enumerate(self._nodes)}
        for dots in dots_by_vector.values():
            # Sort by the order of the weights, because a backward pass creates its dots in reverse.
            dots.sort(key=lambda dot: sum(positions[operand] for operand in dot.operands))
            yield from _split_into_packs(dots)

    def _iterate_carry_seeds(self) -> Iterator[Pack]:
        """Yield runs of unpacked carries whose next values have the same pattern of shared operands."""
        next_carries = self._plan.next_carries
        runs: list[list[LoweredInstruction]] = []
        previous_pattern: _SharingPattern = False
        for carry, next_carry in next_carries.items():
            if carry in self._plan.packs:
                continue
            pattern = _compute_sharing_pattern(next_carries[runs[-1][-1]], next_carry) if runs else False
            if pattern and (len(runs[-1]) == 1 or pattern == previous_pattern):
                runs[-1].append(carry)
            else:
                runs.append([carry])
            previous_pattern = pattern
        for run in runs:
            yield from _split_into_packs(run)

    def _add_packs(self, seeds: Iterable[Pack]) -> None:
        """Pack `seeds`, and their operands as far as they are isomorphic. Next carries come last."""
        plan = self._plan
        queue = deque(seeds)
        while queue:
            if self._can_pack(pack := queue.popleft()):
                plan.packs |= dict.fromkeys(pack, pack)
                queue.extendleft(get_operand_packs(pack))
                if pack[0] in plan.next_carries:
                    plan.carry_packs.append(pack)
                    queue.append(plan.get_next_carries(pack))

    def _add_user_packs(self) -> None:
        """Pack the users that apply the same op to every lane of a pack, such as an activation."""
        users: dict[LoweredInstruction, dict[tuple[_Opcode, int, int], LoweredInstruction]] = defaultdict(
            dict
        )
        for node in self._nodes:
            for position, operand in enumerate(node.operands):
                users[operand][_get_opcode(node), position, self._depths[node]] = node
        for node in self._nodes:
            if (pack := self._plan.packs.get(node)) and pack[0] is node:
                shared_uses = [use for use in users[node] if all(use in users[member] for member in pack)]
                self._add_packs([tuple([users[member][use] for member in pack]) for use in shared_uses])

    def _can_pack(self, nodes: Pack) -> bool:
        if len(nodes) < MIN_PACK_SIZE or len(set(nodes)) < len(nodes):
            return False
        if any(node in self._plan.packs or node in self._excluded for node in nodes):
            return False
        # Instructions of equal depth cannot depend on each other.
        signatures = {(_get_opcode(node), len(node.operands), self._depths[node]) for node in nodes}
        return len(signatures) == 1 and all(
            node.op in _VECTORIZABLE_OPS
            or is_division_or_square_root(node)
            or node in self._plan.next_carries
            for node in nodes
        )


def _is_profitable(
    plan: PackPlan, nodes: Sequence[LoweredInstruction], other_results: Sequence[LoweredInstruction]
) -> bool:
    """Whether the vector code is short, and cheap enough with its lane insertions and extractions."""
    gathered_operands = plan.find_gathered_operands()
    insertion_count = sum(len(set(group)) for group in gathered_operands if not plan.is_loop_invariant(group))
    scalar_operands = {operand for group in plan.schedule if len(group) == 1 for operand in group[0].operands}
    extraction_count = len(scalar_operands.union(other_results) & plan.packs.keys())
    operand_count = insertion_count + sum(len(group[0].operands) for group in plan.schedule)
    vector_cost = sum(estimate_instruction_cost(group[0], plan.body.free_axes) for group in plan.schedule)
    vector_cost += insertion_count + extraction_count
    scalar_cost = estimate_cost(plan.body, nodes)
    return operand_count <= _MAX_VECTOR_BODY_OPERANDS and vector_cost <= MAX_VECTOR_COST_RATIO * scalar_cost


def _get_opcode(node: LoweredInstruction) -> _Opcode:
    """Return the op of `node` without its attributes, so that all constants match, as do all loads."""
    return node.op if isinstance(node.op, Op) else type(node.op)


def _compute_sharing_pattern(
    left: LoweredInstruction, right: LoweredInstruction, depth: int = 3
) -> _SharingPattern:
    """Return the tree of which operands `left` and `right` share, down to `depth` levels.

    All pairs of neighbours in a row of a matrix have the same pattern.
    """
    if left is right:
        return True
    if depth == 0 or _get_opcode(left) is not _get_opcode(right) or len(left.operands) != len(right.operands):
        return False
    return [_compute_sharing_pattern(*pair, depth - 1) for pair in zip(left.operands, right.operands)]


def _split_into_packs(nodes: Sequence[LoweredInstruction]) -> Iterator[Pack]:
    return itertools.batched(nodes, compute_balanced_chunk_size(len(nodes), MAX_PACK_SIZE), strict=False)
