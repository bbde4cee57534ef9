"""Propagate tangents or adjoints through a graph that may have axes, buffers and loops.

The traversal is core/autodiff.py's. For each edge, a sweep applies the JVP or the VJP rule of the edge's op.
It propagates several directions at once, so that they share the partials and the loops.
"""

from collections import defaultdict
from collections.abc import Callable, Container, Mapping, Sequence
from functools import partial
from typing import NamedTuple

from ...core import autodiff, ops
from ...core.op import Op
from ..ir.builder import Builder
from ..ir.program import Instruction, IrOp, Operand, sort_topologically
from ..ir.structural_ops import BufferAlias, get_buffer_size
from ..tracing.trace import Trace
from .accumulator import Accumulator
from .scalar import UNIT_PARTIAL, ChainRuleEmitter, MaskedPartial

type Seeds = Sequence[Sequence[Operand | None]]  # indexed by direction, then by the seeded operand
type Accumulators = defaultdict[int, Accumulator]  # one instruction's, by direction


class Edge[OpT: IrOp | None](NamedTuple):
    """The dependence of `instruction` on its operand at `position`. Only scalar ops have a `partial`."""

    instruction: Instruction[OpT]
    position: int
    partial: MaskedPartial = UNIT_PARTIAL

    @property
    def operand(self) -> Operand:
        return self.instruction.operands[self.position]


class DerivativeRules(NamedTuple):
    """How to differentiate one type of op.

    `jvp` and `vjp` take (sweep, edge, sources, targets), and add to the target `Accumulators`. For `jvp`
    the sources are the operand's tangents, and for `vjp` they are the instruction's adjoints.
    `find_differentiable_positions` maps an instruction to the positions of the operands that have an edge.
    """

    jvp: Callable[..., None]
    vjp: Callable[..., None]
    find_differentiable_positions: Callable[..., Container[int]]


type RuleTable = Mapping[type[IrOp], DerivativeRules]


def apply_per_direction[OpT: IrOp](
    rule: Callable[[Sweep, Edge[OpT], Accumulator, Accumulator], None],
) -> Callable[[Sweep, Edge[OpT], Accumulators, Accumulators], None]:
    """Decorate a `rule` for one direction, so that it runs for each direction that has a derivative."""

    def apply_rule(sweep: Sweep, edge: Edge[OpT], sources: Accumulators, targets: Accumulators) -> None:
        for direction in sorted(sources):
            rule(sweep, edge, sources[direction], targets[direction])

    return apply_rule


def find_dependencies(outputs: Sequence[Operand], boundary: Sequence[Operand]) -> list[Instruction[IrOp]]:
    """Return the instructions that `outputs` depend on, in topological order, without crossing `boundary`."""
    skipped = {operand for operand in boundary if isinstance(operand, Instruction)}
    return sort_topologically(outputs, skip=skipped)


def emit_variable(builder: Builder, operand: Operand) -> Instruction:
    """Return a distinct instruction with the value of `operand`, to differentiate by."""
    size = get_buffer_size(operand)
    return builder.emit(ops.identity if size is None else BufferAlias(size), operand)


class Sweep:
    """One forward or reverse pass, which applies `rules` and emits into the active `trace`."""

    def __init__(self, trace: Trace, rules: RuleTable, is_forward: bool) -> None:
        self.builder = trace.builder
        self.direction_count = 0
        self.active_operands: set[Operand] = set()  # those on a path from an input to an output
        # For each loop that the JVP has extended, its results' tangents by direction and then by position.
        self.loop_tangents: dict[Operand, list[dict[int, Operand]]] = {}
        self._trace = trace
        self._rules = rules
        self._is_forward = is_forward
        self._chain_rule = ChainRuleEmitter(trace)
        self._accumulators: dict[Instruction, Accumulators | None] = {}

    def create_nested(self, is_forward: bool) -> Sweep:
        """Return a new sweep with the same trace and rules, for a loop's body."""
        return Sweep(self._trace, self._rules, is_forward)

    def propagate(
        self,
        outputs: Sequence[Operand],
        inputs: Sequence[Operand],
        seeds: Seeds,
        boundary: Sequence[Operand] = (),
    ) -> None:
        """Propagate `seeds`: the tangents of `inputs` in forward mode, or else the adjoints of `outputs`.

        The instructions behind `inputs` and `boundary` are not visited.
        """
        self.direction_count = len(seeds)
        order = find_dependencies(outputs, [*inputs, *boundary])
        variables = [operand for operand in inputs if isinstance(operand, Instruction)]
        edges = autodiff.build_edges(order, self._build_operand_edges, variables)
        self.active_operands = {operand for _, operand, edge in edges if edge is not None}
        for direction, direction_seeds in enumerate(seeds):
            for operand, seed in zip(inputs if self._is_forward else outputs, direction_seeds):
                if seed is not None and isinstance(operand, Instruction):
                    accumulators = self._accumulators.get(operand) or self._create_accumulators(operand)
                    accumulators[direction].add(seed)
                    self._accumulators[operand] = accumulators
        if self._is_forward:
            edges = autodiff.transpose_edges(edges)
        autodiff.accumulate_derivatives(self._accumulators, edges, self._apply_rule)

    def emit_derivative(self, operand: Operand, direction: int = 0) -> Operand | None:
        """Return the tangent or adjoint of `operand` in `direction`, or None if no seed reaches it."""
        accumulator = self._get_accumulator(operand, direction)
        return None if accumulator is None else accumulator.emit_total()

    def emit_derivative_or_zero(self, operand: Operand, direction: int = 0) -> Operand:
        return self.emit_derivative(operand, direction) or self.builder.make_zero_like(operand)

    def emit_buffer_terms(self, buffer: Operand) -> list[Operand]:
        """Return buffers whose sum is the derivative of `buffer` in direction 0."""
        accumulator = self._get_accumulator(buffer, 0)
        return [] if accumulator is None else accumulator.emit_buffer_terms()

    def _get_accumulator(self, operand: Operand, direction: int) -> Accumulator | None:
        accumulators = self._accumulators.get(operand) if isinstance(operand, Instruction) else None
        return None if accumulators is None else accumulators.get(direction)

    def _create_accumulators(self, instruction: Instruction) -> Accumulators:
        return defaultdict(partial(Accumulator, self.builder, self._chain_rule, instruction))

    def _get_rules(self, op: IrOp | None) -> DerivativeRules:
        assert op is not None
        return self._rules[Op if isinstance(op, Op) else type(op)]

    def _build_operand_edges(
        self, instruction: Instruction, positions: list[int]
    ) -> list[Edge[IrOp | None] | None]:
        """Return the edge to the operand at each of `positions`, or None where no derivative flows."""
        differentiable_positions = self._get_rules(instruction.op).find_differentiable_positions(instruction)
        partials: Sequence[MaskedPartial | None] = [UNIT_PARTIAL] * len(positions)
        if isinstance(instruction.op, Op):
            partials = self._chain_rule.emit_partials(instruction, positions)
        return [
            Edge(instruction, position, masked_partial)
            if masked_partial is not None and position in differentiable_positions
            else None
            for position, masked_partial in zip(positions, partials)
        ]

    def _apply_rule(
        self, targets: Accumulators | None, sources: Accumulators, edge: Edge[IrOp | None]
    ) -> Accumulators | None:
        """Propagate `sources` along `edge`. Return the updated `targets`, or None if they are empty."""
        if targets is None:
            target_instruction = edge.instruction if self._is_forward else edge.operand
            assert isinstance(target_instruction, Instruction)
            targets = self._create_accumulators(target_instruction)
        rules = self._get_rules(edge.instruction.op)
        rule = rules.jvp if self._is_forward else rules.vjp
        rule(self, edge, sources, targets)
        return targets or None
