"""Detect side effects in the body of a traced loop, which compiled code would not repeat."""

from collections.abc import Callable

from .builder import GuardBuilder
from .monitoring import ListenerScope


def create_change_detector(loop_body: object) -> Callable[[], bool]:
    """Snapshot the state that `loop_body` holds, and return a function that tells whether it has changed.

    The guards of the trace are not sufficient, because this state may have been created during the trace.
    """
    rejection_reasons: list[str] = []
    with ListenerScope(None):
        builder = GuardBuilder(
            reject_object=lambda _, reason: rejection_reasons.append(reason),
            is_active_tracer=lambda _: True,
            method_owner=None,
            guards_all_functions=True,
        )
        builder.add_attribute_names(computes_names=True)
        builder.add_root("the loop body", loop_body)
        builder.finalize_guards()

    def has_changed() -> bool:
        with ListenerScope(None):
            if any("iterator" in reason or "generator" in reason for reason in rejection_reasons):
                return True
            return not all(guard.is_satisfied() for guard in builder.random_state_guards + builder.guards)

    return has_changed
