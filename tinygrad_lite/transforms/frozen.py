"""`tg.frozen`: treat the Values that a function captures, such as a model's weights, as constants."""

from collections.abc import Callable
from typing import Any

from ..arrays.protocols import Protocols
from ..core.context import get_context
from ..core.value import Value
from .derivatives import Transform
from .eager import EagerInterpreter
from .pytree import Leaves, TreeDef, build_array, convert_array_like, tree_flatten, tree_unflatten


class Frozen(Transform):
    """The function that `frozen` returns."""

    def __call__(self, /, *args: object, **kwargs: object) -> Any:
        argument_leaves: Leaves = []
        argument_treedef = tree_flatten((args, kwargs), argument_leaves, convert_unknown=lambda node: node)
        result_treedef: TreeDef = float

        def call_flattened(leaves: Leaves) -> Leaves:
            nonlocal result_treedef, args, kwargs
            if any(isinstance(leaf, (Value, Protocols)) for leaf in leaves):
                args, kwargs = tree_unflatten(argument_treedef, iter(leaves), build_array)
            result_leaves: Leaves = []
            result_treedef = tree_flatten(
                self.__wrapped__(*args, **kwargs), result_leaves, convert_array_like
            )
            return result_leaves

        interpreter = get_context().trace or EagerInterpreter()
        results = interpreter.call_frozen(call_flattened, argument_leaves)
        return tree_unflatten(result_treedef, iter(results), build_array)


def frozen(function: Callable[..., object]) -> Frozen:
    """Wrap `function` so that each call reads every Value that it captures as a plain number.

    Gradients flow only through its arguments, and on plain numbers it returns floats. So
    `tg.jit(tg.frozen(model))` returns floats, and `tg.value_and_grad(tg.frozen(model))` works with SciPy.
    """
    return Frozen(function, "frozen")
