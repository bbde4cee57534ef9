"""Decides whether a layer is traced as array ops, which compile to loops, or as unrolled scalar ops.

A vectorised layer still returns lists of scalars. The next one detects that they are the elements of one
array, and so continues with array ops.
"""

from collections.abc import Callable, Sequence
from typing import Any, Protocol

from ..arrays.protocols import LONG
from ..core import ops
from ..core.context import get_context
from ..core.op import Op
from .activations import ELEMENTWISE_ACTIVATIONS, Activation
from .types import ObjectArray

MIN_PRODUCT_COUNT = 10_000  # fewer multiplications compile unrolled in well under a second


class ArrayPrimitives(Protocol):
    """The methods of the trace's array primitives that layers call. A traced array acts as an ndarray."""

    @property
    def has_structural_ops(self) -> bool: ...
    def pack_scalars(self, scalars: object, /) -> ObjectArray: ...
    def apply_elementwise(self, op: Op, operands: Sequence[ObjectArray], /) -> ObjectArray: ...


def find_array_primitives(
    loop_length: int, product_count: int, activation: Activation = "linear"
) -> ArrayPrimitives | None:
    """Return the active trace's array primitives if a layer should be vectorised, and otherwise None.

    Args:
        loop_length: The length of the axis that would become a loop.
        product_count: The layer's number of multiplications. With 0, the layer is vectorised only if the
            trace already contains array ops.
        activation: The layer's activation. Only the built-in elementwise ones are vectorised.
    """
    trace = get_context().trace
    # A list, because a user's activation may be unhashable.
    if trace is None or loop_length < LONG or activation not in list(ELEMENTWISE_ACTIVATIONS):
        return None
    primitives: ArrayPrimitives | None = trace.get_array_primitives(False)
    if primitives and (primitives.has_structural_ops or product_count >= MIN_PRODUCT_COUNT):
        return primitives
    return None


def apply_array_activation(
    function: Callable[..., object] | None, preactivations: ObjectArray
) -> ObjectArray:
    """Apply a built-in activation `function` to a traced array. None stands for the identity."""
    array_function: Callable[..., Any] = function or ops.identity
    outputs: ObjectArray = array_function(preactivations)
    return outputs
