"""The tracing strategies: what stays symbolic in a trace, and what to try next if the function needs more."""

from dataclasses import dataclass

from ..transforms.pytree import FlattenArray
from .tracing.marshalling import flatten_indices_or_long_array, flatten_long_array, flatten_static_indices


@dataclass(frozen=True, slots=True, eq=False)
class TracingStrategy:
    """One way to trace a function.

    Attributes:
        name: What the log calls it.
        flatten_array: Passed to `tree_flatten`, to keep an array argument whole or to make it a constant.
        keeps_arrays_symbolic: Whether a long axis stays a loop.
        keeps_loops: Whether `scan` and `while_loop` stay loops.
        if_unrolling_required: The strategy to try after an `UnrollingRequiredError`.
        if_indices_required: The strategy to try after a `ConcreteIndicesRequiredError`.
    """

    name: str
    flatten_array: FlattenArray | None
    keeps_arrays_symbolic: bool
    keeps_loops: bool
    if_unrolling_required: TracingStrategy | None = None
    if_indices_required: TracingStrategy | None = None


# From the last resort to the first choice, SYMBOLIC.
FULLY_UNROLLED = TracingStrategy("fully-unrolled", None, keeps_arrays_symbolic=False, keeps_loops=False)
UNROLLED_ARRAYS_STATIC_INDICES = TracingStrategy(
    "unrolled-arrays-static-indices",
    flatten_static_indices,
    keeps_arrays_symbolic=False,
    keeps_loops=True,
    if_unrolling_required=FULLY_UNROLLED,
)
UNROLLED_ARRAYS = TracingStrategy(
    "unrolled-arrays",
    None,
    keeps_arrays_symbolic=False,
    keeps_loops=True,
    if_unrolling_required=FULLY_UNROLLED,
    if_indices_required=UNROLLED_ARRAYS_STATIC_INDICES,
)
STATIC_INDICES = TracingStrategy(
    "static-indices",
    flatten_indices_or_long_array,
    keeps_arrays_symbolic=True,
    keeps_loops=True,
    if_unrolling_required=UNROLLED_ARRAYS_STATIC_INDICES,
)
SYMBOLIC = TracingStrategy(
    "symbolic",
    flatten_long_array,
    keeps_arrays_symbolic=True,
    keeps_loops=True,
    if_unrolling_required=UNROLLED_ARRAYS,
    if_indices_required=STATIC_INDICES,
)
