"""Compile a `jit` function for one structure of arguments and one tracing strategy."""

import builtins
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from operator import itemgetter
from typing import Any

import numpy as np

from ..transforms import pytree
from ..transforms.pytree import TreeDef, build_array, tree_unflatten
from .capture import capture
from .errors import (
    ConcreteIndicesRequiredError,
    EagerExecutionRequiredError,
    TraceError,
    UnrollingRequiredError,
    suggest_smaller_graph,
)
from .runtime import cache
from .runtime.batched_executable import BatchedExecutable
from .runtime.captured_values import CallRecorder
from .runtime.scalar_executable import compile_scalar_program
from .strategies import FULLY_UNROLLED, STATIC_INDICES, SYMBOLIC, UNROLLED_ARRAYS, TracingStrategy
from .trace_result import TraceRequest, TraceResult

type ResultBuilder = Callable[[Sequence[Any]], object]


@dataclass(frozen=True, slots=True)
class CacheEntry:
    """Machine code for a trace. `call_recorder` makes Values of the results that depend on captured ones."""

    trace_result: TraceResult
    executable: Any
    build_result: ResultBuilder
    call_recorder: CallRecorder | None = None


@dataclass(frozen=True, slots=True)
class Redirect:
    """A strategy that cannot compile the function, and the one to try next. None stands for eager code."""

    strategy: TracingStrategy | None
    reason: str


def compile_entry(
    request: TraceRequest, name: str, masks_untaken_branches: bool, row_width: int | None
) -> CacheEntry | Redirect:
    """Compile `request` for one call, or for a table of rows if there is a `row_width`."""
    strategy, is_batched = request.strategy, row_width is not None
    try:
        result = capture(request, masks_untaken_branches=masks_untaken_branches)
    except (TraceError, IndexError) as error:
        return _redirect_after_error(request, error, is_batched)
    if is_batched and strategy.keeps_arrays_symbolic and result.prefers_unrolling():
        return Redirect(UNROLLED_ARRAYS, "a small row is faster unrolled, with vectors across the rows")
    if result.large_graph_site:
        location, is_in_jacobian = result.large_graph_site
        suggestion = suggest_smaller_graph(location, is_in_jacobian)
        message = f"this line has been unrolled so often that compiling is slow. {suggestion}"
        warnings.warn_explicit(message, UserWarning, *location)

    program, value_indices = result.program, result.value_indices
    build_result = _make_result_builder(result.result_treedef, has_values=bool(value_indices))
    if result.has_structural_ops and (value_indices or is_batched):
        following = None if strategy is FULLY_UNROLLED else FULLY_UNROLLED
        return Redirect(following, "only a scalar program can return Values or be batched over rows")
    if result.has_structural_ops:
        return CacheEntry(result, result.executable, build_result)
    if is_batched:
        return CacheEntry(result, cache.get_or_compile(BatchedExecutable, program, row_width), build_result)
    recorder = (
        CallRecorder(name, program, value_indices, len(result.captured_values)) if value_indices else None
    )
    return CacheEntry(result, cache.get_or_compile(compile_scalar_program, program), build_result, recorder)


def _redirect_after_error(
    request: TraceRequest, error: TraceError | IndexError, is_batched: bool
) -> Redirect:
    """Return the strategy that may avoid `error`, or raise it if there is none."""
    strategy, reason = request.strategy, str(error).partition("\n")[0]
    if isinstance(error, UnrollingRequiredError):
        return Redirect(strategy.if_unrolling_required, reason)
    if isinstance(error, (ConcreteIndicesRequiredError, IndexError)):
        # The rows of a table cannot be constants, so a batch has no last resort.
        if strategy.if_indices_required and not (is_batched and strategy is UNROLLED_ARRAYS):
            return Redirect(strategy.if_indices_required, reason)
        raise error if isinstance(error, IndexError) else TraceError(*error.args) from None
    if isinstance(error, EagerExecutionRequiredError) or strategy is FULLY_UNROLLED:
        return Redirect(None, reason)  # in the second case, a while_loop cannot be unrolled
    if strategy is SYMBOLIC and not is_batched and _has_integer_array(request.treedef):
        return Redirect(STATIC_INDICES, reason)  # a short array may be a mask or an index
    raise error


def _has_integer_array(treedef: TreeDef) -> bool:
    return any(
        node_type is np.ndarray and isinstance(dtype, np.dtype) and dtype.kind in "iu"
        for node_type, _, dtype in pytree.walk_treedef(treedef)
    )


def _make_result_builder(treedef: TreeDef, has_values: bool) -> ResultBuilder:
    """Return `tree_unflatten` for `treedef`, specialised for a number, a gradient, or the pair of them."""
    match treedef:
        case builtins.float | (pytree.ARRAY_LEAF, _, _):
            return itemgetter(0)
        case np.ndarray, (int(size),), None if not has_values:
            return lambda results: np.array(results[:size])
        case builtins.tuple, (builtins.float, (np.ndarray, (int(size),), None)), None if not has_values:
            return lambda results: (results[0], np.array(results[1 : size + 1]))
    return lambda results: tree_unflatten(treedef, iter(results), build_array)
