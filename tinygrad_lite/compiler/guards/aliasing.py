"""Detect arguments that are one object. Each gets its own tracer, so `X is Y` is always false in a trace."""

import math
from collections.abc import Iterable, Set

import numpy as np

from ...core.floats import NUMBER_TYPES
from ...transforms.pytree import get_children, walk_tree

_LIBRARY_CONSTANT_IDS = frozenset(map(id, [np.nan, np.inf, math.nan, math.inf]))


def has_aliases(arguments: Iterable[object], captured_ids: Set[int]) -> bool:
    """Whether an object occurs twice in `arguments`, or is among the function's `captured_ids`."""
    traced_arguments = [argument for argument in arguments if not isinstance(argument, (bool, np.bool_))]
    object_ids = [id(argument) for argument in traced_arguments if isinstance(argument, NUMBER_TYPES)]
    object_ids += [
        id(node) for argument in traced_arguments for node in walk_tree(argument) if _is_container(node)
    ]
    return len(set(object_ids)) < len(object_ids) or any(
        object_id in captured_ids or object_id in _LIBRARY_CONSTANT_IDS for object_id in object_ids
    )


def _is_container(node: object) -> bool:
    return isinstance(node, np.ndarray) or get_children(node) is not None
