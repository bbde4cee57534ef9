"""Undo the changes that a traced function made to guarded state, and none that another thread made."""

from collections import deque
from collections.abc import Callable, Container, Sequence
from contextlib import suppress

from ..tracing.array_tracer import ArrayTracer
from ..tracing.trace import Trace
from ..tracing.tracer import Tracer
from .guard import Guard

type Predicate = Callable[[object], bool]

_MAX_SEARCH_DEPTH = 3  # of the nested containers that are searched for a tracer


def revert_tracer_stores(guard: Guard, trace: Trace, guarded_ids: Container[int]) -> None:
    """Remove the tracers of `trace` from the source of `guard`, which another thread may also have changed.

    Only the traced function can have stored those. `guarded_ids` are the objects with guards of their own.
    """

    def contains_tracer(value: object, max_depth: int = _MAX_SEARCH_DEPTH) -> bool:
        if type(value) is Tracer:
            return value.trace is trace
        if type(value) is ArrayTracer:
            return value.belongs_to(trace)
        if max_depth and isinstance(value, (tuple, list, dict)) and id(value) not in guarded_ids:
            entries = list(value.values() if isinstance(value, dict) else value)
            return any(contains_tracer(entry, max_depth - 1) for entry in entries)
        return False

    container = guard.source.container
    if isinstance(container, (list, deque)):
        _revert_elements(container, guard.original_entries, contains_tracer)
    elif isinstance(container, dict):
        _revert_items(container, guard.original_entries, contains_tracer)
    elif container is None and guard.restore_value is not None:
        with suppress(ValueError):  # a closure variable was deleted
            if contains_tracer(guard.check.read_value()):
                guard.restore_value()


def _revert_elements(
    sequence: list[object] | deque[object], original_elements: Sequence[object], should_revert: Predicate
) -> None:
    """Revert single elements of `sequence`, and keep those that another thread adds concurrently."""
    for index, element in reversed(list(enumerate(list(sequence)))):
        if not should_revert(element) or index >= len(sequence) or sequence[index] is not element:
            continue
        has_replaced_original = index < len(original_elements) and not any(
            current is original_elements[index] for current in list(sequence)
        )
        if has_replaced_original:
            sequence[index] = original_elements[index]
        else:
            del sequence[index]


def _revert_items(
    mapping: dict[object, object], original_keys_and_values: Sequence[object], should_revert: Predicate
) -> None:
    """Revert single items of `mapping`, and keep those that another thread adds concurrently."""
    key_count = len(original_keys_and_values) // 2
    original_items = dict(zip(original_keys_and_values, original_keys_and_values[key_count:]))
    for key, value in list(mapping.items()):
        if not should_revert(value):
            continue
        if key in original_items:
            mapping[key] = original_items[key]
        else:
            mapping.pop(key, None)
