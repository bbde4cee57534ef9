"""A guard is a source, which identifies one piece of state, and a check that this state is unchanged."""

from collections.abc import Callable, Iterable, Sequence
from enum import Enum
from typing import NamedTuple

import numpy as np

# Immutable types that hold no references, and whose instances are compared by value.
PRIMITIVE_TYPES = frozenset({float, int, bool, str, bytes, complex, type(None), np.float64})


class SourceType(Enum):
    """The categories of guarded state. Each value is the template of a source's description."""

    GLOBAL = "global `{}`"
    MODULE = "module `{}`"
    CLOSURE_VARIABLE = "closure variable `{}`"
    ATTRIBUTE = "attribute `{}`"
    ATTRIBUTE_NAMES = "the attribute names of `{}`"
    INSTANCE_DICT = "the instance dict of `{}`"
    CLASS = "the class of `{}`"
    FUNCTION_DEFINITION = "the code or defaults of function `{}`"
    CONTENTS = "the contents of `{}`"
    RANDOM_STATE = "the state of random generator `{}`"


class Source(NamedTuple):
    """The state that a guard covers. `name` is the variable or attribute through which it was reached."""

    source_type: SourceType
    name: str
    container: object = None  # the container or generator whose contents are guarded, if any


class Check(NamedTuple):
    """Passes while `read_value()` is equivalent to `expected`."""

    read_value: Callable[[], object]
    expected: object = True


class Guard(NamedTuple):
    """A `check` on a `source`. `restore_value`, if there is one, writes back the state that was expected."""

    source: Source
    check: Check
    restore_value: Callable[[], object] | None = None
    original_entries: Sequence[object] = ()  # of `source.container`; for a mapping, the keys and then values

    def is_satisfied(self) -> bool:
        try:
            return is_equivalent(self.check.read_value(), self.check.expected)
        except ValueError:  # a closure variable was deleted
            return False


def is_equivalent(actual: object, expected: object) -> bool:
    """Whether `actual` is `expected`, or an equal primitive of the same type. 0.0 and -0.0 differ."""
    if actual is expected:
        return True
    is_equal = type(actual) is type(expected) and type(actual) in PRIMITIVE_TYPES and actual == expected
    return bool(is_equal and (actual or repr(actual) == repr(expected)))


class Guards:
    """The guards of one compiled function. Its code is valid only while all of them are satisfied."""

    def __init__(self, guards: Iterable[Guard]) -> None:
        self._guards = list(guards)
        self._flattened_checks = [(*guard.check, guard) for guard in self._guards]

    def has_any_name(self, names: Iterable[str]) -> bool:
        """Whether the source of any guard has one of `names`."""
        return not set(names).isdisjoint(guard.source.name for guard in self._guards)

    def check_all(self) -> bool:
        """Whether every guard is satisfied. This runs on every compiled call, so it tests identity first."""
        try:
            for read_value, expected, guard in self._flattened_checks:
                if read_value() is not expected and not guard.is_satisfied():
                    return False
        except ValueError:  # a closure variable was deleted
            return False
        return True

    def describe_failure(self) -> str | None:
        """Describe the first guard that fails, as in "global `a` changed", or return None if none does."""
        for guard in self._guards:
            if not guard.is_satisfied():
                return f"{guard.source.source_type.value.format(guard.source.name)} changed"
        return None
