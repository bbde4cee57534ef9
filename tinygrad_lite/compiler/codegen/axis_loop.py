"""The loop over one axis that several sinks share, and the choice of its vector width."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from ..ir.structural_ops import Axis, Load, Reduce, Store, Stride
from ..passes.instruction_cost import is_cheap
from ..passes.lowered_ir import LoweredInstruction, find_dependencies, get_axis_length, get_bound_axes
from .llvm_builder import round_down_to_power_of_two
from .scheduling import Sink
from .scope import Scope

# Several vector registers in each iteration, so that the latency of an accumulation is hidden.
INTERLEAVED_LANE_COUNT = 16
_MAX_SMALL_BODY_INSTRUCTIONS = 8


@dataclass(frozen=True)
class AxisLoop:
    """The loop over `axis` that evaluates `sinks`. `body` has their dependencies that are not emitted yet."""

    axis: LoweredInstruction
    sinks: Sequence[Sink]
    body: Sequence[LoweredInstruction]

    @property
    def length(self) -> int:
        return get_axis_length(self.axis)

    @property
    def reductions(self) -> list[LoweredInstruction]:
        return [sink.node for sink in self.sinks if type(sink.node.op) is Reduce]


def build_axis_loop(scope: Scope, axis: LoweredInstruction, sinks: Sequence[Sink]) -> AxisLoop:
    return AxisLoop(axis, sinks, find_dependencies([sink.node for sink in sinks], scope.emitted_nodes))


def choose_lane_count(scope: Scope, loop: AxisLoop) -> int:
    """Return the lane count of the body of `loop`. It exceeds that of `scope` if this loop is vectorised."""
    if scope.lane_count > 1 or not _is_contiguous_axis(scope, loop):
        return scope.lane_count
    lane_count = 2 * INTERLEAVED_LANE_COUNT if _is_column_sum(scope, loop) else scope.context.lane_count
    return min(lane_count, round_down_to_power_of_two(loop.length))


def should_interleave(scope: Scope, loop: AxisLoop) -> bool:
    """Whether `loop` is a long innermost loop with a small body, which INTERLEAVED_LANE_COUNT speeds up."""
    return (
        loop.length >= 2 * INTERLEAVED_LANE_COUNT
        and all(get_bound_axes(node)[-1:] in ((), (loop.axis,)) for node in loop.body)
        and _is_small_body(_find_varying_nodes(scope, loop))
    )


def _find_varying_nodes(scope: Scope, loop: AxisLoop) -> list[LoweredInstruction]:
    return [node for node in loop.body if loop.axis in scope.program.free_axes.get(node, ())]


def _is_small_body(nodes: list[LoweredInstruction]) -> bool:
    return len(nodes) <= _MAX_SMALL_BODY_INSTRUCTIONS and all(map(is_cheap, nodes))


def _is_column_sum(scope: Scope, loop: AxisLoop) -> bool:
    """Whether the body is small and has one long reduction, as Xᵀr does, which is bound by latency."""
    nodes = _find_varying_nodes(scope, loop)
    lengths = [get_axis_length(node.operands[0]) for node in nodes if type(node.op) is Reduce]
    return len(lengths) == 1 and lengths[0] >= INTERLEAVED_LANE_COUNT and _is_small_body(nodes)


def _is_contiguous_axis(scope: Scope, loop: AxisLoop) -> bool:
    """Whether at least as many memory accesses are contiguous along the loop's axis as along an inner one."""
    outer_count = inner_count = 0
    for stride, indices in _iterate_accesses(loop.body):
        steps = {
            index: step
            for index, step in zip(indices, stride.steps)
            if type(index.op) is Axis and index not in scope.axis_indices
        }
        if len(steps) > 1:
            outer_count += steps.pop(loop.axis, 0) == 1
            inner_count += 1 in steps.values()
    return outer_count >= inner_count


def _iterate_accesses(
    nodes: Sequence[LoweredInstruction],
) -> Iterator[tuple[Stride, Sequence[LoweredInstruction]]]:
    """Yield the stride and the index operands of each load and each write in `nodes`."""
    for node in nodes:
        if type(node.op) is Load:
            yield node.op.stride, node.operands[1:]
        elif type(node.op) is Store:
            for _, stride, indices in node.op.iterate_parts(node.operands):
                yield stride, indices
