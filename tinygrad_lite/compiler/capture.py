"""Trace a function, and check that the trace is all that the function does.

`jit`, `.map`, `predict` and `fit` all enter the compiler through `capture`.
"""

from collections.abc import Iterable, Sequence

from ..core.value import Value
from ..transforms.pytree import STATIC, walk_treedef
from .guards.observer import TraceObserver
from .trace_result import TraceRequest, TraceResult, trace_function
from .tracing import size_limit
from .validation import check_handled_errors, compare_with_eager_runs, have_same_outcome


def capture(
    request: TraceRequest,
    *,
    masks_untaken_branches: bool = False,
    trained: Sequence[Value] = (),
    volatile_attributes: Iterable[tuple[object, str]] = (),
) -> TraceResult:
    """Trace `request`, or raise a TraceError and undo the function's side effects.

    `trained` are Values, and `volatile_attributes` are (object, name) pairs, that change while compiled code
    runs. autodiff/scalar.py explains `masks_untaken_branches`.
    """
    if len(request.leaves) > size_limit.MAX_NODES:
        raise size_limit.make_too_large_error()
    nodes = list(walk_treedef(request.treedef))
    argument_classes = {node_type for node_type, _, _ in nodes if isinstance(node_type, type)}
    static_arguments = [argument for node_type, argument, _ in nodes if node_type is STATIC]
    guard_roots = [request.function, *argument_classes, *static_arguments]
    observers: list[TraceObserver] = []

    def trace_with_observer() -> TraceResult:
        trace = request.create_trace(trained, masks_untaken_branches)
        observers.append(TraceObserver(trace, guard_roots, request.owner))
        return trace_function(request, trace, observers[-1])

    try:
        result = trace_with_observer()
        if first_change := observers[0].find_failed_guard():  # it may only have filled a cache
            first_result, result = result, trace_with_observer()
            if second_change := observers[1].find_failed_guard():
                raise observers[1].make_side_effect_error(second_change)
            if not have_same_outcome(first_result, result, request.leaves):
                raise observers[0].make_side_effect_error(first_change)
        observer = observers[-1]
        for owner, name in volatile_attributes:
            if observer.guard_builder.is_attribute_guarded(owner, name):
                raise observer.make_error(name, f"`.{name}` changes at every step")
        if result.handled_errors:
            check_handled_errors(request, result, observer)
        compare_with_eager_runs(request, result, observer)
    except BaseException:
        for observer in reversed(observers):
            observer.restore_state()
        raise
    return result
