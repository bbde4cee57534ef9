"""Run a function once on tracers, and collect the program and everything needed to call it."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from ..arrays.protocols import explain_if_from_scipy
from ..core.value import Value
from ..transforms.handled_errors import ErrorRecorder, HandledErrors
from ..transforms.pytree import Leaves, TreeDef, build_array, convert_array_like, tree_flatten, tree_unflatten
from .autodiff.trace import DifferentiableTrace
from .errors import SourceLocation, find_user_location, make_trace_error
from .guards.guard import Guards
from .guards.observer import TraceObserver
from .ir.program import Instruction, Program
from .ir.structural_ops import Loop, StructuralOp
from .passes.cost_model import estimate_array_cost
from .runtime.executable import Executable
from .strategies import FULLY_UNROLLED, TracingStrategy
from .tracing.array_tracer import ArrayTracer
from .tracing.dtypes import FLOAT64_TYPES, ScalarType, get_leaf_types, get_scalar_type
from .tracing.marshalling import OutputLayout, add_array_input, flatten_static_indices, store_array_results
from .tracing.nan_check import guard_results_against_nan, has_nan_constant
from .tracing.tracer import TracerLevel

MAX_UNROLLED_ROW_COST = 10_000  # operations

type Leaf = float | np.ndarray  # a scalar argument, or a long array that stays whole


@dataclass(frozen=True)
class TraceRequest:
    """A function, and the flattened (args, kwargs) to trace it on."""

    function: Callable[..., object]
    treedef: TreeDef
    leaves: Sequence[Leaf]
    strategy: TracingStrategy = FULLY_UNROLLED
    owner: object = None  # the object whose method it is, which the guards must not keep alive
    checks_nan: bool = False  # whether a NaN among the results sets the status

    def build_arguments(self, leaves: Iterable[object]) -> tuple[tuple[object, ...], dict[str, object]]:
        """Return (args, kwargs) with these `leaves`."""
        args, kwargs = tree_unflatten(self.treedef, iter(leaves), build_array)
        return args, kwargs

    def create_trace(
        self, trained: Sequence[Value] = (), masks_untaken_branches: bool = False
    ) -> DifferentiableTrace:
        return DifferentiableTrace(
            trained,
            masks_untaken_branches,
            keeps_arrays_symbolic=self.strategy.keeps_arrays_symbolic,
            keeps_loops=self.strategy.keeps_loops,
        )


@dataclass(frozen=True, eq=False)
class TraceResult:
    """A traced program. Its inputs are the arguments' leaves, and then the numbers of `captured_values`."""

    program: Program
    captured_values: list[Value]
    result_treedef: TreeDef
    result_casts: dict[int, ScalarType]  # by index, the type of each scalar result that is not a float64
    value_indices: list[int]  # of the results that depend on a captured Value, and so are Values
    array_results: dict[int, OutputLayout]  # by index, the results that are long arrays
    has_structural_ops: bool
    masks_untaken_branches: bool
    has_unmasked_branches: bool
    has_user_ops: bool
    has_assumptions: bool
    needs_validation: bool
    guards: Guards
    large_graph_site: tuple[SourceLocation, bool] | None
    handled_errors: HandledErrors  # that the function caught while it was traced
    captured_ids: frozenset[int] | None  # None unless the function uses `is` or `id`

    @cached_property
    def executable(self) -> Executable:
        return Executable(self.program, batch_loops=True)

    @cached_property
    def has_nan_constant(self) -> bool:
        return has_nan_constant(self.program)

    @property
    def has_loop(self) -> bool:
        return self.has_structural_ops and any(isinstance(x.op, Loop) for x in self.program.instructions)

    def prefers_unrolling(self) -> bool:
        """Whether a row's program is small and loop-free, so that unrolled it can be vectorised over rows."""
        if not self.has_structural_ops or self.has_loop:
            return False
        return estimate_array_cost(self.program) <= MAX_UNROLLED_ROW_COST

    def convert_results(self, outputs: Sequence[Any]) -> Leaves:
        """Give the program's float64 scalars and flat buffers the results' types and shapes."""
        results = list(outputs)
        for index, scalar_type in self.result_casts.items():
            results[index] = scalar_type(results[index])
        for index, layout in self.array_results.items():
            results[index] = layout.build_array(results[index])
        return results


def trace_function(
    request: TraceRequest, trace: DifferentiableTrace, observer: TraceObserver | None = None
) -> TraceResult:
    """Run the function of `request` in `trace`. Without an `observer`, the result has no guards."""
    with trace.activate():
        inputs = [
            add_array_input(trace, leaf, leaf_type)
            if isinstance(leaf, np.ndarray)
            else trace.add_input(leaf_type)
            for leaf, leaf_type in zip(request.leaves, get_leaf_types(request.treedef), strict=True)
        ]
        args, kwargs = arguments = request.build_arguments(inputs)
        input_treedef = tree_flatten(arguments, [], flatten_array=flatten_static_indices)
        try:
            with ErrorRecorder() as handled_errors, observer.observe_trace() if observer else nullcontext():
                returned = request.function(*args, **kwargs)
        except Exception as error:
            explain_if_from_scipy(error)
            raise
        if observer and _are_arguments_mutated(arguments, input_treedef, inputs):
            fix = "Change a copy, such as list(x) or x.copy(), and return that."
            raise make_trace_error(observer.function_location, "this function changes its arguments", fix)

        results: Leaves = []
        result_treedef = tree_flatten(returned, results, convert_array_like)
        levels = [
            result.lazy_array.level if type(result) is ArrayTracer else trace.resolve_operand(result)[1]
            for result in results
        ]
        result_casts = _get_result_casts(results, result_treedef)
        for result in results:
            trace.typed_ops.require_exact(result)
        if request.checks_nan:
            guard_results_against_nan(trace, results)
        array_results = store_array_results(trace, results)
        program = trace.build_program(results)
        has_structural_ops = ArrayTracer in map(type, inputs) or any(
            isinstance(instruction.op, StructuralOp) for instruction in program.instructions
        )
        if has_structural_ops and _reads_loop_carry(program):
            problem = "a value from inside a loop's step is used outside it"
            raise make_trace_error(find_user_location(), problem, "Return it as the step's y.")
    return TraceResult(
        program=program,
        captured_values=list(trace.captured_inputs),
        result_treedef=result_treedef,
        result_casts=result_casts,
        value_indices=[index for index, level in enumerate(levels) if level == TracerLevel.CAPTURED],
        array_results=array_results,
        has_structural_ops=has_structural_ops,
        masks_untaken_branches=trace.masks_untaken_branches,
        has_unmasked_branches=trace.has_unmasked_branches,
        has_user_ops=trace.has_user_ops,
        has_assumptions=trace.has_assumptions,
        needs_validation=trace.needs_validation,
        guards=observer.build_guards() if observer else Guards([]),
        large_graph_site=trace.large_graph_site,
        handled_errors=handled_errors,
        captured_ids=observer.get_captured_ids() if observer else None,
    )


def _are_arguments_mutated(arguments: object, treedef: TreeDef, inputs: Sequence[object]) -> bool:
    """Whether `arguments` no longer have the `treedef` and the `inputs` that they were built with."""
    leaves: Leaves = []
    return (
        tree_flatten(arguments, leaves, lambda _: None, flatten_static_indices) != treedef
        or list(map(id, leaves)) != list(map(id, inputs))
        or any(type(tracer) is ArrayTracer and tracer.is_written for tracer in inputs)
    )


def _get_result_casts(results: Sequence[object], treedef: TreeDef) -> dict[int, ScalarType]:
    casts = {}
    for index, (result, constant_type) in enumerate(zip(results, get_leaf_types(treedef), strict=True)):
        result_type = get_scalar_type(result) if isinstance(result, Value) else constant_type
        if result_type not in FLOAT64_TYPES:
            casts[index] = bool if result_type is np.bool_ else result_type
    return casts


def _reads_loop_carry(program: Program) -> bool:
    """Whether `program` reads an input that is not its own, which can only be a loop body's."""
    operands = {operand for instruction in program.instructions for operand in instruction.operands}
    foreign_operands = operands.union(program.results).difference(program.inputs)
    return any(isinstance(operand, Instruction) and operand.op is None for operand in foreign_operands)
