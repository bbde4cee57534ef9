"""Create the guards on the state of random generators, which detect a draw during tracing."""

import random
from functools import partial
from typing import Any

import numpy as np

from .guard import Check, Guard, Source, SourceType

_MAX_STATE_LENGTH = 10_000  # NumPy abbreviates the repr of a longer array


def guard_random_state(name: str, generator: Any) -> Guard:
    """Guard `generator`: a `random.Random`, or a NumPy Generator, BitGenerator or RandomState."""
    source = Source(SourceType.RANDOM_STATE, name, generator)
    if isinstance(generator, random.Random):
        state = generator.getstate()
        return Guard(source, Check(lambda: generator.getstate() == state), partial(generator.setstate, state))
    state_owner = getattr(generator, "bit_generator", generator)
    if hasattr(state_owner, "get_state"):  # a RandomState
        read_state, write_state = state_owner.get_state, state_owner.set_state
    else:
        read_state = partial(getattr, state_owner, "state")
        write_state = partial(setattr, state_owner, "state")
    expected_state = read_state()

    def is_unchanged() -> bool:
        with np.printoptions(threshold=_MAX_STATE_LENGTH):
            return repr(read_state()) == repr(expected_state)

    return Guard(source, Check(is_unchanged), partial(write_state, expected_state))
