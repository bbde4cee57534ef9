"""Create lowered instructions, with common subexpressions eliminated and expensive values hoisted."""

from collections import defaultdict

from ..ir.program import IrOp
from ..ir.structural_ops import Axis, Constant, Load, Reduce, Store, Stride, compute_free_axes
from .instruction_cost import is_cheap, is_gather
from .lowered_ir import AxisSet, LoweredInstruction, compute_buffer_layout

type _Operands = tuple[LoweredInstruction, ...]


class ValueNumberingBuilder:
    """Returns one instruction for each distinct op and operands.

    An expensive operand that does not depend on all of its user's axes would be recomputed in the loop over
    the others. It is stored in a buffer instead, which the user loads.
    """

    def __init__(self) -> None:
        self.free_axes: dict[LoweredInstruction, AxisSet] = {}
        self._constants: dict[str, LoweredInstruction] = {}
        self._instructions: dict[IrOp, dict[_Operands, LoweredInstruction]] = defaultdict(dict)
        self._expensive_nodes: set[LoweredInstruction] = set()

    def emit_constant(self, value: float) -> LoweredInstruction:
        key = value.hex()  # distinguishes −0 from 0, and equates NaNs
        if key not in self._constants:
            self._constants[key] = LoweredInstruction(Constant(value))
        return self._constants[key]

    def emit(self, op: IrOp, *operands: LoweredInstruction) -> LoweredInstruction:
        """Return the instruction that applies `op` to `operands`, creating it on first use."""
        instructions = self._instructions[op]
        node = instructions.get(operands)
        if node is None:
            if self.free_axes or type(op) is Axis:
                node = LoweredInstruction(op, self._hoist_operands(op, operands))
                self._record_free_axes(node)
            else:
                node = LoweredInstruction(op, operands)
            instructions[operands] = node
        return node

    def find_next_loads(self) -> dict[LoweredInstruction, LoweredInstruction]:
        """Map each load that has index operands to the load of the following element, if one was emitted."""
        next_loads: dict[LoweredInstruction, LoweredInstruction] = {}
        for op, loads in self._instructions.items():
            if type(op) is Load and op.stride.steps:
                next_op = Load(Stride(op.stride.start + 1, op.stride.steps), op.dtype)
                candidates = self._instructions.get(next_op, {})
                next_loads |= {
                    load: candidates[load.operands] for load in loads.values() if load.operands in candidates
                }
        return next_loads

    def _record_free_axes(self, node: LoweredInstruction) -> None:
        axes = compute_free_axes(node.op, node, node.operands, self.free_axes)
        if not axes:
            return
        self.free_axes[node] = axes
        if (
            not self._expensive_nodes.isdisjoint(node.operands)
            or type(node.op) is Reduce
            or not is_cheap(node)
            or is_gather(node, self.free_axes)
        ):
            self._expensive_nodes.add(node)

    def _hoist_operands(self, op: IrOp, operands: _Operands) -> _Operands:
        """Return `operands`, with a load for each expensive one that lacks an axis of the loop nest."""
        if self._expensive_nodes.isdisjoint(operands):
            return operands
        if type(op) is Store:
            loop_axes = set(operands[: op.axis_count])
        else:
            loop_axes = {axis for operand in operands for axis in self.free_axes.get(operand, ())}
        if len(loop_axes) < 2:
            return operands
        return tuple(
            self._emit_stored_copy(operand)
            if operand in self._expensive_nodes and self.free_axes[operand] < loop_axes
            else operand
            for operand in operands
        )

    def _emit_stored_copy(self, node: LoweredInstruction) -> LoweredInstruction:
        """Store `node` along its free axes, and return the load of that buffer."""
        axes, size, steps = compute_buffer_layout(self.free_axes[node])
        stride = Stride(0, steps)
        buffer = self.emit(Store(size, len(axes), (stride,), accumulates=False), *axes, node, *axes)
        return self.emit(Load(stride), buffer, *axes)
