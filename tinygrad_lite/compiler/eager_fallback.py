"""Run a `jit` function without compiled code, for a call that compiled code cannot reproduce."""

from collections.abc import Callable

import numpy as np

from ..core.context import Context, get_context
from ..core.value import Value
from ..transforms.eager import EagerInterpreter
from ..transforms.pytree import (
    STATIC,
    Leaves,
    TreeDef,
    build_array,
    convert_array_like,
    raise_unsupported_type,
    tree_flatten,
    tree_unflatten,
)
from .tracing.dtypes import restore_types
from .tracing.marshalling import flatten_static_indices


def call_eagerly(
    function: Callable[..., object], args: tuple[object, ...], kwargs: dict[str, object]
) -> object:
    """Return `function(*args, **kwargs)`, with floats for Values that depend on no captured Value."""
    context = get_context()
    with Context(
        None,
        context.derivative_depth,
        context.suppresses_warnings,
        {} if context.local_leaves is None else context.local_leaves,
    ):
        interpreter = EagerInterpreter()
        try:
            returned = function(*args, **kwargs)
        except AttributeError, TypeError, ArithmeticError:  # x.tanh() and 1 / 0 work only on Values
            leaves: Leaves = []
            treedef = tree_flatten((args, kwargs), leaves, raise_unsupported_type, flatten_static_indices)
            args, kwargs = tree_unflatten(treedef, (+Value(leaf) for leaf in leaves), build_array)
            returned = function(*args, **kwargs)
        results: Leaves = []
        treedef = tree_flatten(returned, results, convert_array_like, _flatten_as_static)
        return tree_unflatten(
            treedef, iter(restore_types(interpreter.unwrap_constants(results), treedef)), build_array
        )


def _flatten_as_static(array: np.ndarray, _: Leaves) -> TreeDef | None:
    return (STATIC, array, np.ndarray) if array.ndim and array.dtype.kind in "biuf" else None
