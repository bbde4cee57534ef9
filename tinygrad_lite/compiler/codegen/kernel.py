"""Generate the LLVM module of a lowered program: a function of one pointer, to the call's workspace."""

import ctypes
from contextlib import nullcontext
from dataclasses import dataclass

from ..ir.structural_ops import LoopResult, MatMul, Store
from ..passes.cost_model import estimate_program_cost
from ..passes.exactness import can_amplify_sigmoid_error
from ..passes.fast_math import FastMathMode
from ..passes.lowered_ir import VECTOR_MATH_OPS, LoweredInstruction, LoweredProgram, count_ops
from . import interrupts, thread_pool
from .context import CodegenContext
from .llvm import MachineCode, Processor
from .llvm_builder import FunctionBuilder, ModuleBuilder
from .loop_nest import emit_region
from .parallel_for import MIN_COST_PER_THREAD
from .scope import Scope
from .workspace import BufferLocation, WorkspaceLayout

MAX_OPTIMIZED_LINES = 100_000  # of one function. Above it, optimising costs more than it is likely to save.
MAX_INLINED_MATH_CALLS = 8
_PROTOTYPE_WITHOUT_GIL = ctypes.CFUNCTYPE(None, ctypes.c_void_p)
_PROTOTYPE_WITH_GIL = ctypes.PYFUNCTYPE(None, ctypes.c_void_p)


@dataclass(frozen=True)
class Kernel:
    """A program's LLVM IR, and its calling convention.

    From `arguments_slot`, the caller writes the program's inputs and then an empty array for each of
    `buffer_results`. An array is passed as its `id`. The kernel writes `scalar_results` from `results_slot`.
    """

    entry: FunctionBuilder
    workspace: WorkspaceLayout
    arguments_slot: int
    results_slot: int
    scalar_results: list[LoweredInstruction]
    buffer_results: list[LoweredInstruction]
    has_threads: bool
    cost: float
    """The estimated count of simple operations in a call, or 0 if the program is only scalar arithmetic."""


def generate_kernel(program: LoweredProgram, processor: Processor, allows_threads: bool) -> Kernel:
    """Emit `program` for `processor`. Unless `allows_threads`, it runs only on the calling thread."""
    cost = estimate_program_cost(program) if program.structural_instructions else 0.0
    context = CodegenContext(
        lane_count=processor.lane_count,
        fast_math=program.fast_math,
        inlines_math=count_ops(program, VECTOR_MATH_OPS) <= MAX_INLINED_MATH_CALLS,
        allows_threads=allows_threads,
        persistent_thread_count=0 if program.loop_bodies else int(cost // MIN_COST_PER_THREAD),
    )
    has_exact_saturation = program.fast_math is not FastMathMode.FAST or can_amplify_sigmoid_error(program)
    entry = ModuleBuilder(processor, has_exact_saturation).add_function("entry", "ptr %memory")

    sizes = program.buffer_sizes
    scalar_results = [node for node in program.results if node not in sizes]
    buffer_results = [
        node
        for node in dict.fromkeys(program.results)
        if node in sizes and type(node.op) in (Store, MatMul, LoopResult)
    ]
    arguments = [*program.inputs, *buffer_results]
    arguments_slot = context.workspace.allocate_slots(len(arguments))
    results_slot = context.workspace.allocate_slots(len(scalar_results))
    scope = Scope(entry, program, context)
    for slot, node in enumerate(arguments, arguments_slot):
        if node in sizes:
            scope.buffer_locations[node] = BufferLocation(slot, is_external=True)
        else:
            scope.value_slots[node] = slot

    emit_region(scope, program.results)
    for slot, node in enumerate(scalar_results, results_slot):
        entry.emit_store(scope.get_value(node), "%memory", slot)
    if len(entry.lines) > MAX_OPTIMIZED_LINES:
        entry.optimization_level = 0
    return Kernel(
        entry,
        context.workspace,
        arguments_slot,
        results_slot,
        scalar_results,
        buffer_results,
        context.has_threads,
        cost,
    )


def compile_kernel(kernel: Kernel) -> MachineCode:
    """Compile `kernel`. One that polls for signals gets a wrapper, whose cleanup runs if it returns early."""
    module = kernel.entry.module
    if not kernel.has_threads and interrupts.POLL_FUNCTION_NAME not in module.functions:
        return module.compile_entry(kernel.entry, _PROTOTYPE_WITHOUT_GIL)
    wrapper = module.add_function("interruptible_entry", "ptr %memory")
    with (
        interrupts.emit_gil_release(wrapper),
        thread_pool.emit_join_on_exit(wrapper) if kernel.has_threads else nullcontext(),
    ):
        wrapper.emit_call(kernel.entry, "%memory")
    return module.compile_entry(wrapper, _PROTOTYPE_WITH_GIL)
