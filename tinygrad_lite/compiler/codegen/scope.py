"""The values that are available at a point of the generated code, and the emission of loads and stores."""

from collections.abc import Callable, Sequence
from itertools import groupby

from ...core.op import Op
from ..ir.program import IrOp
from ..ir.structural_ops import Axis, ConstantBuffer, Load, Reduce, Store, Stride
from ..passes.fast_math import FastMathMode
from ..passes.lowered_ir import LoweredInstruction, LoweredProgram, get_op
from . import memory
from .basic_block import BasicBlockEmitter, EmissionHook, ValueGetter
from .context import CodegenContext
from .llvm_builder import FunctionBuilder, Integer, format_lane_indices, round_down_to_power_of_two
from .memory import VectorIndex
from .scheduling import StorePart
from .vector_builder import VectorBuilder
from .workspace import BufferLocation, emit_buffer_pointer


def get_undefined_value(node: LoweredInstruction) -> str:
    """The `get_outer_value` of a scope that nothing encloses."""
    return "undef"


class Scope:
    """The body of a function or of one loop, whose values are vectors of `lane_count` doubles.

    An instruction of `program` is emitted in the outermost scope that has all its free axes.
    `get_outer_value` supplies the value of one that was emitted outside this scope.
    """

    def __init__(
        self,
        function: FunctionBuilder,
        program: LoweredProgram,
        context: CodegenContext,
        lane_count: int = 1,
        get_outer_value: ValueGetter = get_undefined_value,
    ) -> None:
        self.function = function
        self.program = program
        self.context = context
        self.lane_count = lane_count
        self.vector = VectorBuilder(function, lane_count)
        self.block = BasicBlockEmitter(
            self.vector,
            self._get_non_arithmetic_value,
            context.get_exact_instructions(program),
            inlines_math=context.inlines_math,
            approximates_scalar_math=context.approximates_scalar_math,
            packs_calls=lane_count == 1 and context.fast_math is FastMathMode.FAST,
        )
        self._get_outer_value = get_outer_value
        self.values: dict[LoweredInstruction, str] = {}  # of loads, axes, reductions and loop variables
        self.value_slots: dict[LoweredInstruction, int] = {}  # of inputs, and of values spilled by outlining
        self.is_outermost = True
        # A child scope inherits the following.
        self.emitted_nodes: set[LoweredInstruction] = set()
        self.axis_indices: dict[LoweredInstruction, str] = {}  # each open axis's i64 index in lane 0
        self.vector_axis: LoweredInstruction | None = None  # the axis that runs along the lanes
        self.active_mask: str | None = None  # the lanes that do not repeat the previous iteration
        self.buffer_locations: dict[LoweredInstruction, BufferLocation] = {}
        self.private_buffers: dict[LoweredInstruction, str] = {}  # a shard's copies of shared accumulators
        self.is_in_shard = False

    def create_child(
        self, function: FunctionBuilder, lane_count: int, get_outer_value: ValueGetter | None = None
    ) -> Scope:
        """Return a nested scope. By default it reads this scope's values, broadcast if it has more lanes."""

        def emit_broadcast(node: LoweredInstruction) -> str:
            return VectorBuilder(function, lane_count).emit_broadcast(self.get_value(node))

        if get_outer_value is None:
            get_outer_value = self.get_value if lane_count == self.lane_count else emit_broadcast
        child = Scope(function, self.program, self.context, lane_count, get_outer_value)
        child.is_outermost = False
        child.emitted_nodes = self.emitted_nodes
        child.axis_indices = dict(self.axis_indices)
        child.vector_axis = self.vector_axis
        child.active_mask = self.active_mask
        child.buffer_locations = self.buffer_locations
        child.private_buffers = self.private_buffers
        child.is_in_shard = self.is_in_shard
        return child

    # Values

    def get_value(self, node: LoweredInstruction) -> str:
        """Return the LLVM value of `node`, which has been emitted here or in an enclosing scope."""
        return self.block.get_value(node)

    def _get_non_arithmetic_value(self, node: LoweredInstruction) -> str:
        if node in self.value_slots:
            return self.function.emit_load("%memory", self.value_slots[node], self.vector.value_type)
        return self.values.get(node) or self._get_outer_value(node)

    def emit_instructions(
        self, nodes: Sequence[LoweredInstruction], on_emitted: EmissionHook | None = None
    ) -> None:
        """Emit `nodes` in order: scalar arithmetic, axes, loads and store parts."""
        for is_arithmetic, group in groupby(nodes, lambda node: isinstance(node.op, Op)):
            if is_arithmetic:
                self.block.emit_instructions(list(group), on_emitted)
                continue
            for node in group:
                if node not in self.values:
                    _STRUCTURAL_RULES[type(node.op)](self, node)
                if on_emitted:
                    on_emitted(node)

    def _emit_axis(self, axis: LoweredInstruction) -> None:
        value = self.vector.emit_broadcast(self.function.emit_integer_to_double(self.axis_indices[axis]))
        if axis is self.vector_axis:
            value = self.vector.emit_add(value, format_lane_indices(self.lane_count))
        self.values[axis] = value

    def emit_reduction_step(
        self, vector: VectorBuilder, reduction: LoweredInstruction, accumulator: str, value: str
    ) -> str:
        """Combine `accumulator` and `value` as the Reduce instruction `reduction` does."""
        if get_op(reduction, Reduce).is_sum:
            opcode = "fadd" if self.program.exactness.includes(reduction) else "fadd contract"
            return vector.emit_binary(opcode, accumulator, value)
        is_nan = vector.emit_compare("uno", accumulator, 0.0)
        maximum = vector.emit_select(vector.emit_compare("ogt", accumulator, value), accumulator, value)
        return vector.emit_select(is_nan, accumulator, maximum)

    # Buffers

    def get_buffer_location(self, node: LoweredInstruction) -> BufferLocation:
        """Return the location of the buffer `node`, allocating it on first use."""
        if node not in self.buffer_locations:
            workspace = self.context.workspace
            if type(node.op) is ConstantBuffer:
                self.buffer_locations[node] = workspace.add_constant_array(node.op.array)
            else:
                self.buffer_locations[node] = workspace.allocate_buffer(self.program.buffer_sizes[node])
        return self.buffer_locations[node]

    def get_buffer_pointer(self, node: LoweredInstruction) -> str:
        return self.private_buffers.get(node) or emit_buffer_pointer(
            self.function, self.get_buffer_location(node)
        )

    def _emit_index(self, stride: Stride, indices: Sequence[LoweredInstruction]) -> VectorIndex:
        """Return each lane's position in a buffer, for `stride` applied to the index operands `indices`."""
        function, vector = self.function, self.vector
        start: Integer = stride.start
        lane_step = 0
        offsets = None
        for index, step in zip(indices, stride.steps):
            if index in self.axis_indices:
                integer_index = self.axis_indices[index]
                if index is self.vector_axis:
                    lane_step += step
            elif self.lane_count == 1:
                integer_index = function.emit_double_to_integer(self.get_value(index))
            elif self.vector_axis not in self.program.free_axes.get(index, ()):
                integer_index = function.emit_double_to_integer(vector.emit_extract(self.get_value(index), 0))
            else:
                offset = vector.emit_mul(self.get_value(index), float(step))
                offsets = offset if offsets is None else vector.emit_add(offsets, offset)
                continue
            start = function.emit_integer_op(
                "add", start, function.emit_integer_op("mul", integer_index, step)
            )
        return VectorIndex(start, lane_step, offsets, self.lane_count)

    def emit_single_load(self, load: LoweredInstruction) -> str:
        """Emit `load` without coalescing it, and return its value without recording it."""
        op = get_op(load, Load)
        pointer = self.get_buffer_pointer(load.operands[0])
        return memory.emit_load(
            self.function, pointer, self._emit_index(op.stride, load.operands[1:]), op.dtype
        )

    def _emit_load(self, load: LoweredInstruction) -> None:
        """Emit `load`, together with the program's loads of the next elements if that is cheaper."""
        op = get_op(load, Load)
        pointer = self.get_buffer_pointer(load.operands[0])
        index = self._emit_index(op.stride, load.operands[1:])
        loads = [load]
        max_count = memory.get_max_coalesced_loads(index, op.dtype)
        while len(loads) < max_count and loads[-1] in self.program.next_loads:
            loads.append(self.program.next_loads[loads[-1]])
        if len(loads) == 1:
            self.values[load] = memory.emit_load(self.function, pointer, index, op.dtype)
        else:
            count = round_down_to_power_of_two(len(loads))
            self.values.update(zip(loads, memory.emit_coalesced_loads(self.function, pointer, index, count)))

    def emit_store_initialization(self, store: LoweredInstruction) -> None:
        """Allocate the buffer of `store`, and zero it if the store accumulates."""
        op = get_op(store, Store)
        pointer = self.get_buffer_pointer(store)
        if op.accumulates and store not in self.context.accumulated_in_place:
            memory.emit_zero_fill(self.function, pointer, op.size, op.starts_at_negative_zero)

    def _emit_store_part(self, part: LoweredInstruction) -> None:
        """An inactive lane repeats an earlier write, which must have no effect if it is not idempotent."""
        op = get_op(part, StorePart)
        accumulates = get_op(op.store, Store).accumulates
        value = self.get_value(part.operands[0])
        index = self._emit_index(op.stride, part.operands[1:])
        pointer = self.get_buffer_pointer(op.store)
        if self.active_mask and accumulates:
            value = self.vector.emit_select(self.active_mask, value, -0.0)
        elif self.active_mask and op.store in self.context.updated_in_place:
            value = self.vector.emit_select(
                self.active_mask, value, memory.emit_load(self.function, pointer, index)
            )
        memory.emit_store(self.function, pointer, index, value, accumulates)


_STRUCTURAL_RULES: dict[type[IrOp | None], Callable[[Scope, LoweredInstruction], None]] = {
    Axis: Scope._emit_axis,
    Load: Scope._emit_load,
    StorePart: Scope._emit_store_part,
}
