"""The JVP and VJP rule of each type of op. To differentiate a new structural op, add it to the table.

A JVP rule adds the contribution of one operand's tangent to the result's tangent. A VJP rule adds the
contribution of the result's adjoint to one operand's adjoint. In reverse mode a broadcast along an axis
becomes a sum over that axis, and a load becomes a scatter-add.
"""

from ...core import ops
from ...core.op import Op
from ..ir.builder import Builder, join_index
from ..ir.program import Instruction, has_op
from ..ir.structural_ops import Axis, BufferAlias, Load, Loop, LoopResult, MatMul, Reduce, Store
from . import loop_rules
from .accumulator import Accumulator, get_store_axes
from .scalar import UNIT_PARTIAL, MaskedPartial
from .sweep import DerivativeRules, Edge, RuleTable, Sweep, apply_per_direction


@apply_per_direction
def _apply_scalar_jvp(sweep: Sweep, edge: Edge[Op], tangent: Accumulator, target: Accumulator) -> None:
    target.add_product(tangent.emit_reductions(), edge.partial)


@apply_per_direction
def _apply_scalar_vjp(sweep: Sweep, edge: Edge[Op], adjoint: Accumulator, target: Accumulator) -> None:
    builder = sweep.builder
    broadcast_axes = builder.get_free_axes(edge.instruction) - builder.get_free_axes(edge.operand)
    target.add_product(adjoint.emit_reductions(), edge.partial, broadcast_axes)


def _get_reduced_axis(reduction: Instruction[Reduce]) -> Instruction[Axis]:
    axis = reduction.operands[0]
    assert has_op(axis, Axis)
    return axis


def _emit_reduce_partial(builder: Builder, reduction: Instruction[Reduce]) -> MaskedPartial:
    """Return the partial of `reduction` by one element. Elements that tie for a maximum share it equally."""
    if reduction.op.is_sum:
        return UNIT_PARTIAL
    is_maximum = builder.emit(ops.equal, reduction.operands[1], reduction)
    tie_count = builder.reduce([_get_reduced_axis(reduction)], is_maximum)
    return builder.emit(ops.div, 1.0, tie_count), is_maximum


@apply_per_direction
def _apply_reduce_jvp(sweep: Sweep, edge: Edge[Reduce], tangent: Accumulator, target: Accumulator) -> None:
    partial = _emit_reduce_partial(sweep.builder, edge.instruction)
    target.add_product(tangent.emit_reductions(), partial, [_get_reduced_axis(edge.instruction)])


@apply_per_direction
def _apply_reduce_vjp(sweep: Sweep, edge: Edge[Reduce], adjoint: Accumulator, target: Accumulator) -> None:
    target.add_product(adjoint.emit_reductions(), _emit_reduce_partial(sweep.builder, edge.instruction))


@apply_per_direction
def _apply_load_jvp(sweep: Sweep, edge: Edge[Load], tangent: Accumulator, target: Accumulator) -> None:
    load = edge.instruction
    target.add(sweep.builder.emit(load.op, tangent.emit_total(), *load.operands[1:]))


@apply_per_direction
def _apply_load_vjp(sweep: Sweep, edge: Edge[Load], adjoint: Accumulator, target: Accumulator) -> None:
    load = edge.instruction
    index = join_index(load.op.stride, load.operands[1:])
    target.scatter_add(index, adjoint.emit_total(), sweep.builder.get_free_axes(load))


@apply_per_direction
def _defer_jvp(sweep: Sweep, edge: Edge[Store | Loop], tangent: Accumulator, target: Accumulator) -> None:
    """Record the operand's tangent. The JVP of a Store or a Loop is emitted once, for all its operands."""
    target.by_position[edge.position] = tangent.emit_total()


@apply_per_direction
def _apply_store_vjp(sweep: Sweep, edge: Edge[Store], adjoint: Accumulator, target: Accumulator) -> None:
    builder, store = sweep.builder, edge.instruction
    if adjoint.store_indices is None:
        adjoint.store_indices = {
            position: join_index(stride, index_operands)
            for position, stride, index_operands in store.op.iterate_parts(store.operands)
        }
    element_adjoint = builder.load(adjoint.emit_total(), adjoint.store_indices[edge.position])
    broadcast_axes = set(get_store_axes(store)) - builder.get_free_axes(edge.operand)
    target.add(element_adjoint, broadcast_axes)


@apply_per_direction
def _apply_matmul_jvp(sweep: Sweep, edge: Edge[MatMul], tangent: Accumulator, target: Accumulator) -> None:
    factors = list(edge.instruction.operands)
    factors[edge.position] = tangent.emit_total()
    target.add(sweep.builder.emit(edge.instruction.op, *factors))


@apply_per_direction
def _apply_matmul_vjp(sweep: Sweep, edge: Edge[MatMul], adjoint: Accumulator, target: Accumulator) -> None:
    matmul = edge.instruction
    other_factor = matmul.operands[1 - edge.position]
    op, left, right = matmul.op.build_adjoint_product(edge.position, adjoint.emit_total(), other_factor)
    target.add(sweep.builder.emit(op, left, right))


@apply_per_direction
def _apply_alias_jvp(
    sweep: Sweep, edge: Edge[BufferAlias], tangent: Accumulator, target: Accumulator
) -> None:
    target.add(tangent.emit_total())


@apply_per_direction
def _apply_alias_vjp(
    sweep: Sweep, edge: Edge[BufferAlias], adjoint: Accumulator, target: Accumulator
) -> None:
    target.buffer_terms += adjoint.emit_buffer_terms()


def _get_all_positions(instruction: Instruction) -> range:
    return range(len(instruction.operands))


def _find_value_positions(store: Instruction[Store]) -> set[int]:
    return {position for position, _, _ in store.op.iterate_parts(store.operands)}


DERIVATIVE_RULES: RuleTable = {
    Op: DerivativeRules(_apply_scalar_jvp, _apply_scalar_vjp, _get_all_positions),
    Reduce: DerivativeRules(_apply_reduce_jvp, _apply_reduce_vjp, lambda reduction: (1,)),
    Load: DerivativeRules(_apply_load_jvp, _apply_load_vjp, lambda load: (0,)),
    Store: DerivativeRules(_defer_jvp, _apply_store_vjp, _find_value_positions),
    MatMul: DerivativeRules(_apply_matmul_jvp, _apply_matmul_vjp, _get_all_positions),
    BufferAlias: DerivativeRules(_apply_alias_jvp, _apply_alias_vjp, _get_all_positions),
    Loop: DerivativeRules(_defer_jvp, loop_rules.apply_loop_vjp, _get_all_positions),
    LoopResult: DerivativeRules(
        loop_rules.apply_loop_result_jvp, loop_rules.apply_loop_result_vjp, _get_all_positions
    ),
}
