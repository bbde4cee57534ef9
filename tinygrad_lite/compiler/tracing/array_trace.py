"""The part of a trace that handles symbolic arrays, loops and dtypes."""

from collections.abc import Callable

from ...core import ops
from ...core.context import Leaf, get_context
from ..ir.program import Operand, get_next_index
from .array_primitives import ArrayPrimitives
from .array_tracer import ArrayTracer
from .lazy_array import LazyArray, to_lazy_array
from .loop_tracing import trace_loop
from .trace import Trace
from .tracer import Tracer, TracerLevel
from .typed_ops import TypedOps


class ArrayTrace(Trace):
    """A trace that also accepts array tracers. transforms/eager.py has the eager forms of its methods."""

    _typed_ops: TypedOps | None = None

    @property
    def typed_ops(self) -> TypedOps:
        # Not a cached_property, whose use of __dict__ would make the guards follow every attribute.
        self._typed_ops = self._typed_ops or TypedOps(self)
        return self._typed_ops

    def get_array_primitives(self, is_required: bool) -> ArrayPrimitives | None:
        """Return the primitives on symbolic arrays, or None if arrays are unrolled and not `is_required`."""
        return ArrayPrimitives(self) if is_required or self.keeps_arrays_symbolic else None

    def trace_loop(
        self,
        step: Callable[..., object],
        state: object,
        xs: object,
        length: int | None,
        condition: Callable[..., object] | None = None,
    ) -> tuple[object, object] | None:
        """Return the final state and the stacked outputs of a loop, or None if the caller must unroll it."""
        return trace_loop(self, step, state, xs, length, condition) if self.keeps_loops else None

    def get_result_level(self, level: TracerLevel) -> TracerLevel:
        """Return the level that a tracer of `level` has as a result of the current derivative.

        The outermost derivative returns plain numbers, unless they depend on a captured Value.
        """
        if level is TracerLevel.CAPTURED or get_context().derivative_depth > 1:
            return level
        return TracerLevel.PLAIN

    def unwrap_constants(self, leaves: list[Leaf]) -> list[Leaf]:
        """Return `leaves` with each tracer at the level that `get_result_level` gives it."""
        return [
            self._copy_with_level(leaf, self.get_result_level(to_lazy_array(self, leaf).level))
            if isinstance(leaf, (Tracer, ArrayTracer))
            else leaf
            for leaf in leaves
        ]

    def _copy_with_level(self, tracer: Tracer | ArrayTracer, level: TracerLevel) -> Tracer | ArrayTracer:
        if type(tracer) is ArrayTracer:
            return ArrayTracer(tracer.lazy_array.copy_with_level(level))
        scalar_type = tracer.scalar_type if tracer.level is TracerLevel.PLAIN else float
        return Tracer(self, tracer.instruction, level, scalar_type, tracer.bounds)

    # tg.frozen

    def call_frozen(self, function: Callable[[list[Leaf]], list[Leaf]], leaves: list[Leaf]) -> list[Leaf]:
        """Return `function(leaves)`, with gradients flowing into `leaves` and into no other earlier value."""
        arguments = [self._resolve_scalar_or_array(leaf) for leaf in leaves]
        max_level = max([level for _, level in arguments], default=TracerLevel.PLAIN)
        outer_start_index = self.frozen_start_index
        self.frozen_start_index = get_next_index()
        try:
            inner_arguments = [
                leaf if level is TracerLevel.PLAIN else self._create_alias(operand, level)
                for leaf, (operand, level) in zip(leaves, arguments)
            ]
            results = [self._resolve_frozen_result(result) for result in function(inner_arguments)]
        finally:
            self.frozen_start_index = outer_start_index
        return [
            self._copy_with_level(result, min(max_level, level))
            if isinstance(result, (Tracer, ArrayTracer))
            else result
            for result, level in results
        ]

    def _resolve_scalar_or_array(self, value: object) -> tuple[Operand | LazyArray, TracerLevel]:
        if type(value) is ArrayTracer:
            array = value.lazy_array
            return array, array.level
        return self.resolve_operand(value)

    def _create_alias(self, operand: Operand | LazyArray, level: TracerLevel) -> Tracer | ArrayTracer:
        """Return a tracer for `operand` that is newer than `frozen_start_index`, and so is not detached."""
        if isinstance(operand, LazyArray):
            return ArrayTracer(operand.copy_with_level(level))
        return Tracer(self, self.emit(ops.identity, operand), level)

    def _resolve_frozen_result(self, result: object) -> tuple[Tracer | ArrayTracer | float, TracerLevel]:
        """Return a frozen function's `result` as a tracer or a constant, and its level in that function."""
        if type(result) is ArrayTracer:
            return result, result.lazy_array.level
        if type(result) is int or (type(result) is Tracer and result.level is TracerLevel.PLAIN):
            return result, TracerLevel.PLAIN
        operand, level = self.resolve_operand(result)
        return (operand if isinstance(operand, float) else Tracer(self, operand, TracerLevel.PLAIN)), level
