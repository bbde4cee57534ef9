"""The entry point of every derivative that is taken while tracing, and the guard against NaN in it."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import nullcontext
from itertools import chain

from ...core import autodiff, ops
from ...core.context import Leaf
from ..ir.program import Instruction, Operand, sort_topologically
from ..ir.structural_ops import Axis
from ..tracing.array_trace import ArrayTrace
from ..tracing.array_tracer import ArrayTracer, wrap_lazy_array
from ..tracing.lazy_array import LazyArray, make_prototype, to_lazy_array
from ..tracing.tracer import Tracer, TracerLevel
from .array_jacobian import emit_jacobian_blocks
from .scalar import ChainRuleEmitter, DerivativeSum

type ValuesAndJacobian = tuple[Sequence[Leaf], Sequence[Sequence[Leaf]]]
type _ElementGroup = tuple[Sequence[Instruction[Axis]], Iterable[Operand]]  # free axes, and elements


def emit_jacobian(trace: ArrayTrace, outputs: list[Leaf], inputs: Sequence[Leaf]) -> ValuesAndJacobian:
    """Return `outputs`, and for each a row of its derivatives by `inputs`, which are variables of `trace`."""
    is_scalar_graph = not trace.builder.has_structural_ops and not any(
        isinstance(value, ArrayTracer) for value in (*outputs, *inputs)
    )
    differentiate = _differentiate_scalar_graph if is_scalar_graph else _differentiate_array_graph
    # The partials of a user's op are the user's code, so the guards must see what they read.
    with nullcontext() if trace.has_user_ops else trace.suspend_monitoring():
        return differentiate(trace, outputs, inputs)


def _differentiate_scalar_graph(
    trace: ArrayTrace, outputs: list[Leaf], inputs: Sequence[Leaf]
) -> ValuesAndJacobian:
    """Differentiate a graph of scalar ops only, which needs neither `Sweep` nor its accumulators."""
    output_tracers = [_narrow_to_tracer(trace.create_variable(value)) for value in outputs]
    input_tracers = list(map(_narrow_to_tracer, inputs))
    level = _compute_result_level(trace, [*output_tracers, *input_tracers])
    results = [tracer.instruction for tracer in output_tracers]
    variables = [tracer.instruction for tracer in input_tracers]

    chain_rule = ChainRuleEmitter(trace)
    order = sort_topologically(results, skip=set(variables))
    edges = autodiff.build_edges(order, chain_rule.emit_partials, variables)
    seed = DerivativeSum(total=1.0)
    sums = autodiff.compute_jacobian(results, variables, edges, seed, chain_rule.add_product)
    rows = [list(map(chain_rule.emit_total, row)) for row in sums]
    _emit_nan_guard(trace, [((), chain(results, *rows))])

    def create_tracers(operands: Sequence[Operand]) -> list[Leaf]:
        return [Tracer(trace, trace.emit(ops.identity, operand), level) for operand in operands]

    return create_tracers(results), list(map(create_tracers, rows))


def _differentiate_array_graph(
    trace: ArrayTrace, outputs: list[Leaf], inputs: Sequence[Leaf]
) -> ValuesAndJacobian:
    """Differentiate a graph that has axes, buffers or loops."""
    output_arrays = [to_lazy_array(trace, value) for value in outputs]
    input_arrays = [to_lazy_array(trace, value) for value in inputs]
    level = _compute_result_level(trace, [*output_arrays, *input_arrays])
    values = trace.unwrap_constants(outputs)
    rows = emit_jacobian_blocks(output_arrays, input_arrays, make_prototype(trace, level))
    _emit_nan_guard(trace, _iterate_element_groups(chain(output_arrays, *rows)))
    return values, [list(map(wrap_lazy_array, row)) for row in rows]


def _narrow_to_tracer(variable: Leaf) -> Tracer:
    assert isinstance(variable, Tracer)
    return variable


def _compute_result_level(trace: ArrayTrace, values: Iterable[Tracer | LazyArray]) -> TracerLevel:
    return max((trace.get_result_level(value.level) for value in values), default=TracerLevel.PLAIN)


def _iterate_element_groups(arrays: Iterable[LazyArray]) -> Iterator[_ElementGroup]:
    for array in arrays:
        axes, indices = array.enumerate_indices()
        yield axes, map(array, indices)


def _emit_nan_guard(trace: ArrayTrace, element_groups: Iterable[_ElementGroup]) -> None:
    """Guard against a NaN in `element_groups`. The sum of their magnitudes is NaN only if an element is."""
    magnitudes_by_axes: dict[tuple[Instruction[Axis], ...], list[Operand]] = defaultdict(list)
    for axes, elements in element_groups:
        magnitudes_by_axes[tuple(axes)] += [trace.emit(ops.absolute, element) for element in elements]
    sums = [
        trace.builder.reduce(axes, trace.emit(ops.total, *magnitudes))
        for axes, magnitudes in magnitudes_by_axes.items()
    ]
    trace.emit_nan_guard(sums[0] if len(sums) == 1 else trace.emit(ops.total, *sums))
