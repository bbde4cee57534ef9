"""Split long straight-line code into functions, so that LLVM's compile time stays linear in its length."""

from collections.abc import Container, Iterator, Sequence

from ..ir.structural_ops import Load
from ..passes.instruction_cost import MAX_FUNCTION_OPERANDS
from ..passes.lowered_ir import LoweredInstruction, count_uses
from .scope import Scope

# Above this many operands of straight-line code, optimising costs more time than it is likely to save.
MAX_OPTIMIZED_OPERANDS = 40_000
MAX_UNOPTIMIZED_FUNCTION_OPERANDS = 10 * MAX_FUNCTION_OPERANDS


def emit_outlined_if_long(scope: Scope, nodes: Sequence[LoweredInstruction]) -> None:
    """Emit `nodes` in `scope`, or if they have too many operands as calls of new functions.

    Values pass between those functions through workspace slots. A load with no computed index is repeated.
    """
    operand_count = sum([len(node.operands) for node in nodes])
    if operand_count <= MAX_FUNCTION_OPERANDS:
        scope.emit_instructions(nodes)
        return
    local_use_counts = count_uses(nodes)
    repeatable_loads = {
        node
        for node in nodes
        if type(node.op) is Load
        and local_use_counts[node] == scope.program.use_counts[node]
        and all(index in scope.axis_indices for index in node.operands[1:])
    }
    is_optimized = operand_count <= MAX_OPTIMIZED_OPERANDS
    max_operands = MAX_FUNCTION_OPERANDS if is_optimized else MAX_UNOPTIMIZED_FUNCTION_OPERANDS
    for chunk in _split_into_chunks([node for node in nodes if node not in repeatable_loads], max_operands):
        _emit_outlined_call(scope, chunk, repeatable_loads, is_optimized)


def _split_into_chunks(
    nodes: list[LoweredInstruction], max_operands: int
) -> Iterator[list[LoweredInstruction]]:
    """Yield consecutive chunks of `nodes`, each ending when its operand count exceeds `max_operands`."""
    start = operand_count = 0
    for stop, node in enumerate(nodes, 1):
        operand_count += len(node.operands)
        if operand_count > max_operands or stop == len(nodes):
            yield nodes[start:stop]
            start = stop
            operand_count = 0


def _emit_outlined_call(
    scope: Scope,
    nodes: list[LoweredInstruction],
    repeatable_loads: Container[LoweredInstruction],
    is_optimized: bool,
) -> None:
    """Define a function that evaluates `nodes`, and call it from `scope`."""
    caller, workspace, slots = scope.function, scope.context.workspace, scope.value_slots
    value_type = scope.vector.value_type
    index_names = {axis: f"%index{position}" for position, axis in enumerate(scope.axis_indices)}
    arguments = {f"i64 {name}": scope.axis_indices[axis] for axis, name in index_names.items()}
    if scope.active_mask:
        arguments[f"{scope.vector.mask_type} %is_real"] = scope.active_mask
    callee = caller.module.add_function(
        f"piece{len(caller.module.functions)}", ", ".join(["ptr %memory", *arguments])
    )
    callee.optimization_level = 1 if is_optimized else 0

    def emit_reload(node: LoweredInstruction) -> str:
        if node in repeatable_loads:
            return callee_scope.emit_single_load(node)
        if node not in slots:
            value = scope.get_value(node)
            slots[node] = workspace.allocate_vector(scope.lane_count)
            caller.emit_store(value, "%memory", slots[node], value_type)
        return callee.emit_load("%memory", slots[node], value_type)

    def emit_spill(node: LoweredInstruction) -> None:
        if node in slots:
            callee.emit_store(callee_scope.get_value(node), "%memory", slots[node], value_type)

    callee_scope = scope.create_child(callee, scope.lane_count, emit_reload)
    callee_scope.axis_indices = index_names
    callee_scope.active_mask = "%is_real" if scope.active_mask else None
    local_use_counts, use_counts = count_uses(nodes), scope.program.use_counts
    for node in nodes:
        if local_use_counts[node] < use_counts[node]:
            slots[node] = workspace.allocate_vector(scope.lane_count)
    callee_scope.emit_instructions(nodes, emit_spill)
    caller.emit_call(callee, "%memory", *arguments.values())
