"""Emit the scalar arithmetic of the chain rule: partials, and sums of derivative × partial.

The branch that a `where` or a `relu` takes is unknown while tracing, so the contribution along each
selecting edge is masked by a `where`. Behind an untaken branch the derivative is then exactly 0, and stays
0 unless it is multiplied by an inf or a NaN. That is rare, and masking every edge would hide the dot
products, so the first compilation only guards against NaN. If that guard fails, the function is compiled
again with `Trace.masks_untaken_branches`, which masks every edge behind a branch.
"""

from collections.abc import Sequence
from typing import Literal

from ...core import ops
from ...core.op import Op
from ...transforms.eager import build_graph_partials
from ..ir import relaxed_ops
from ..ir.program import Instruction, Operand
from ..tracing.trace import Trace
from ..tracing.tracer import Tracer, TracerLevel

type Mask = Operand | Literal[True]  # a run-time condition, or True if it always holds
type MaskedPartial = tuple[Operand, Mask]  # a partial, and whether the op takes that operand
type Product = tuple[Operand, Operand]  # (derivative, partial)

UNIT_PARTIAL: MaskedPartial = (1.0, True)

# Each partial of these ops is a constant or an operand, so it can be read off without tracing.
_OPS_WITH_TRIVIAL_PARTIALS = {ops.add, ops.sub, ops.mul, ops.neg, ops.identity, ops.dot, ops.total}
_OPS_WITH_TRIVIAL_PARTIALS |= {relaxed_ops.add, relaxed_ops.sub, relaxed_ops.mul}


class DerivativeSum:
    """A scalar tangent or adjoint, as a sum of `products` that is emitted only when it is complete.

    `mask` is whether any path to it is taken. `total` is the emitted sum.
    """

    __slots__ = ("mask", "products", "total")

    def __init__(self, mask: Mask = True, total: Operand | None = None) -> None:
        self.mask = mask
        self.products: list[Product] = []
        self.total = total


class ChainRuleEmitter:
    """Emits partials and their sums of products into `trace`, which must be active."""

    def __init__(self, trace: Trace) -> None:
        self._trace = trace
        self._emit = trace.emit

    def emit_partials(self, instruction: Instruction, positions: list[int]) -> Sequence[MaskedPartial | None]:
        """Return the partials of a scalar `instruction` by its operands at `positions`.

        None stands for an operand that is never taken.
        """
        op, trace = instruction.op, self._trace
        assert isinstance(op, Op)
        if op in _OPS_WITH_TRIVIAL_PARTIALS:
            return op.build_partials(instruction.operands, instruction, positions)
        operand_tracers = [
            operand if isinstance(operand, float) else Tracer(trace, operand, TracerLevel.PLAIN)
            for operand in instruction.operands
        ]
        out = Tracer(trace, instruction, TracerLevel.PLAIN)
        traced_partials = build_graph_partials(op, operand_tracers, out, positions, trace.create_variable)
        partials = [
            0.0 if partial is None else trace.resolve_operand(partial)[0] for partial, _ in traced_partials
        ]
        if op.name in ops.TABLE or op in relaxed_ops.STRICT_OPS:  # the partials of a user's op stay strict
            primals = {operand for operand in instruction.operands if isinstance(operand, Instruction)}
            primals.add(instruction)
            partials = relaxed_ops.relax_instructions(partials, primals)
        return [
            None if traced_partial is None else (partial, mask is True or trace.resolve_operand(mask)[0])
            for partial, (traced_partial, mask) in zip(partials, traced_partials)
        ]

    def add_product(
        self, accumulated: DerivativeSum | None, derivative: DerivativeSum, masked_partial: MaskedPartial
    ) -> DerivativeSum:
        """Add `derivative` × `masked_partial` to `accumulated`, or to a new sum for None. Return the sum."""
        partial, mask = masked_partial
        propagates_masks = self._trace.masks_untaken_branches
        if propagates_masks and derivative.mask is not True:
            mask = derivative.mask if mask is True else self._emit(ops.logical_and, derivative.mask, mask)
        if accumulated is None:
            accumulated = DerivativeSum(mask)
        elif propagates_masks and accumulated.mask is not True and accumulated.mask is not mask:
            accumulated.mask = mask is True or self._emit(ops.logical_or, accumulated.mask, mask)
        if mask is True:
            accumulated.products.append((self.emit_total(derivative), partial))
        else:
            self._trace.has_unmasked_branches = not propagates_masks
            contribution = self._emit_product(self.emit_total(derivative), partial)
            accumulated.products.append((self._emit(ops.where, mask, contribution, 0.0), 1.0))
        return accumulated

    def emit_total(self, derivative: DerivativeSum | None) -> Operand:
        """Return the value of `derivative`, which must be complete. None counts as 0."""
        if derivative is None:
            return 0.0
        if derivative.total is None:
            derivative.total = self._emit_sum_of_products(derivative.products)
        return derivative.total

    def _emit_product(self, derivative: Operand, partial: Operand) -> Operand:
        if partial == 1:
            return derivative
        if derivative == 1:
            return partial
        return self._emit(relaxed_ops.mul, derivative, partial)

    def _emit_sum_of_products(self, products: list[Product]) -> Operand:
        """Emit the sum. Three or more `products` become a dot, so a layer's backward pass is a matmul."""
        if len(products) == 1:
            return self._emit_product(*products[0])
        if len(products) == 2:
            for (derivative, partial), other_product in (products, products[::-1]):
                if partial == -1:
                    return self._emit(relaxed_ops.sub, self._emit_product(*other_product), derivative)
            return self._emit(relaxed_ops.add, *[self._emit_product(*product) for product in products])
        addends = [derivative for derivative, partial in products if partial == 1]
        dot_products = [(derivative, partial) for derivative, partial in reversed(products) if partial != 1]
        if dot_products:
            derivatives, partials = zip(*dot_products)
            addends.append(self._emit(ops.dot, *derivatives, *partials))
        return addends[0] if len(addends) == 1 else self._emit(ops.total, *addends)
