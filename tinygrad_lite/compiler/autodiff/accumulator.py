"""Collect the contributions to one instruction's tangent or adjoint, and emit their sum.

Sums are deferred until the derivative is read. Contributions along the same axes then share one reduction,
and contributions to the same buffer share one store.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from ..ir.builder import AffineIndex, Builder, Index, join_index
from ..ir.program import Instruction, Operand, has_op
from ..ir.structural_ops import Axis, Store, get_buffer_size
from .scalar import UNIT_PARTIAL, ChainRuleEmitter, DerivativeSum, MaskedPartial

type Axes = tuple[Instruction[Axis], ...]
type IndexedValue = tuple[Index, Operand]

MIN_STORE_DISTANCE = 16  # in elements. Vectors that are stored closer together may overlap


class Accumulator:
    """The derivative of `instruction` in one direction: a tangent or an adjoint, as the sweep's mode is."""

    def __init__(self, builder: Builder, chain_rule: ChainRuleEmitter, instruction: Instruction) -> None:
        self._builder = builder
        self._chain_rule = chain_rule
        self._instruction = instruction
        # For a scalar: its sum, and the sums that must first be reduced over some axes.
        self._scalar_sum: DerivativeSum | None = None
        self._unreduced_sums: dict[Axes, DerivativeSum] = {}
        # For a buffer: whole buffers to add, and elements to scatter-add for every index of some axes.
        self.buffer_terms: list[Operand] = []
        self._scattered_values: dict[Axes, list[IndexedValue]] = defaultdict(list)
        # The tangents of the operands of a Store or a Loop, or the adjoints of the results of a Loop.
        self.by_position: dict[int, Operand] = {}
        # What the VJPs of Store and Loop compute once for all their operands, by operand position.
        self.store_indices: dict[int, Index] | None = None
        self.loop_operand_adjoints: dict[int, list[Operand]] | None = None

    def add(self, contribution: Operand, axes: Iterable[Instruction[Axis]] = ()) -> None:
        """Add `contribution`: a buffer, or a scalar that is summed over `axes`."""
        if get_buffer_size(self._instruction) is None:
            self.add_product(DerivativeSum(total=contribution), UNIT_PARTIAL, axes)
        else:
            self.buffer_terms.append(contribution)

    def add_product(
        self, derivative: DerivativeSum, partial: MaskedPartial, axes: Iterable[Instruction[Axis]] = ()
    ) -> None:
        """Add `derivative` × `partial`, summed over `axes`, to a scalar's derivative."""
        sorted_axes = tuple(self._builder.sort_axes(axes))
        if sorted_axes:
            accumulated = self._unreduced_sums.get(sorted_axes)
            self._unreduced_sums[sorted_axes] = self._chain_rule.add_product(accumulated, derivative, partial)
        else:
            self._scalar_sum = self._chain_rule.add_product(self._scalar_sum, derivative, partial)

    def scatter_add(self, index: Index, value: Operand, axes: Iterable[Instruction[Axis]]) -> None:
        """Add `value` at `index` of a buffer's derivative, for every index of `axes`."""
        self._scattered_values[tuple(self._builder.sort_axes(axes))].append((index, value))

    def emit_reductions(self) -> DerivativeSum:
        """Emit the deferred reductions, and return a scalar's complete derivative."""
        for axes in list(self._unreduced_sums):
            unreduced = self._chain_rule.emit_total(self._unreduced_sums.pop(axes))
            self.add_product(DerivativeSum(total=self._builder.reduce(axes, unreduced)), UNIT_PARTIAL)
        return self._scalar_sum or DerivativeSum(total=0.0)

    def emit_buffer_terms(self) -> list[Operand]:
        """Emit the deferred stores, and return the buffers whose sum is a buffer's derivative."""
        size = get_buffer_size(self._instruction) or 0
        for axes in list(self._scattered_values):
            indexed_values = self._scattered_values.pop(axes)
            accumulates = not _covers_buffer_once(size, axes, indexed_values)
            groups = _separate_overlapping_stores(indexed_values) if accumulates else [indexed_values]
            self.buffer_terms += [self._builder.store(size, axes, group, accumulates) for group in groups]
        if self.by_position and has_op(self._instruction, Store):
            self.buffer_terms.append(self._emit_store_tangent(self._instruction))
        return self.buffer_terms

    def emit_total(self) -> Operand:
        """Return the complete derivative as one scalar or one buffer."""
        size = get_buffer_size(self._instruction)
        if size is None:
            return self._chain_rule.emit_total(self.emit_reductions())
        total = self._builder.add_buffers(size, self.emit_buffer_terms())
        self.buffer_terms[:] = [total]
        return total

    def _emit_store_tangent(self, store: Instruction[Store]) -> Operand:
        """Emit a copy of `store` that writes the tangents in `by_position` instead of the values."""
        op, tangents = store.op, self.by_position
        indexed_tangents = [
            (join_index(stride, index_operands), tangents.pop(position, 0.0))
            for position, stride, index_operands in op.iterate_parts(store.operands)
            if position in tangents or not op.accumulates
        ]
        return self._builder.store(op.size, get_store_axes(store), indexed_tangents, op.accumulates)


def get_store_axes(store: Instruction[Store]) -> list[Instruction[Axis]]:
    """Return the axes that `store` binds."""
    return [operand for operand in store.operands[: store.op.axis_count] if has_op(operand, Axis)]


def _separate_overlapping_stores(indexed_values: list[IndexedValue]) -> list[list[IndexedValue]]:
    """Group `indexed_values` so that shifted indices, such as i and i + 1, go to separate buffers.

    A vector load that overlaps a vector just stored stalls until that store completes.
    """
    groups: dict[int, list[IndexedValue]] = defaultdict(list)
    starts_by_terms: dict[tuple[tuple[Instruction, int], ...], list[int]] = defaultdict(list)
    for index, value in indexed_values:
        overlap_count = 0
        if isinstance(index, AffineIndex) and any(abs(step) == 1 for _, step in index.terms):
            starts = starts_by_terms[index.terms]
            if index.start not in starts:
                starts.append(index.start)
            earlier_starts = starts[: starts.index(index.start)]
            overlap_count = sum(abs(start - index.start) < MIN_STORE_DISTANCE for start in earlier_starts)
        groups[overlap_count].append((index, value))
    return list(groups.values())


def _covers_buffer_once(size: int, axes: Axes, indexed_values: Sequence[IndexedValue]) -> bool:
    """Whether the indices, over all of `axes`, hit each of `size` elements exactly once.

    The store can then write its values instead of adding them to zeros.
    """
    indices = [AffineIndex(index, ()) if isinstance(index, int) else index for index, _ in indexed_values]
    if len({index.terms for index in indices}) > 1:
        return False
    steps = dict(indices[0].terms)
    starts = sorted(index.start for index in indices)
    start_step = starts[1] if len(starts) > 1 else size
    if steps.keys() != set(axes) or starts != [i * start_step for i in range(len(starts))]:
        return False
    dimensions = [(start_step, len(starts)), *[(steps[axis], axis.op.length) for axis in axes]]
    covered_size = 1
    for step, length in sorted(dimensions):
        if step != covered_size:
            return False
        covered_size *= length
    return covered_size == size
