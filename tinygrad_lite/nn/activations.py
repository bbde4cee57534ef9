"""The registry of activation functions, and conversion between their names and the functions."""

from collections.abc import Callable

from ..core import functions, ops
from ..core.value import Value

type ActivationFunction = Callable[[Value], Value]
type Activation = str | ActivationFunction

ELEMENTWISE_ACTIVATIONS: dict[str, ActivationFunction] = {
    "linear": ops.identity,  # records a node, so that `net` and `out` are distinct and ∂out/∂net is 1
    "tanh": ops.tanh,
    "sigmoid": ops.sigmoid,
    "relu": ops.relu,
    "leaky_relu": functions.leaky_relu,
    "gelu": ops.gelu,
    "softplus": ops.softplus,
}
SOFTMAX = "softmax"


def normalize_activation(activation: object, output_count: int = 1) -> Activation:
    """Return the canonical name of a built-in `activation`, or a user's function unchanged.

    `output_count` is the size of the layer, which must be at least 2 for a softmax.
    """
    if activation is functions.softmax or (isinstance(activation, str) and activation.lower() == SOFTMAX):
        if output_count < 2:
            raise ValueError('"softmax" needs a layer of two or more outputs; for one, use "sigmoid"')
        return SOFTMAX
    for name, function in ELEMENTWISE_ACTIVATIONS.items():
        if activation is function or (isinstance(activation, str) and activation.lower() == name):
            return name
    if callable(activation):
        return activation
    names = ", ".join([*ELEMENTWISE_ACTIVATIONS, SOFTMAX])
    raise ValueError(f"expected a function or one of {names} as the activation, got {activation!r}")


def get_activation_function(activation: Activation) -> ActivationFunction | None:
    """Return the elementwise function of `activation`, or None for a softmax, which takes a whole layer."""
    if not isinstance(activation, str):
        return activation
    if activation in ELEMENTWISE_ACTIVATIONS:
        return ELEMENTWISE_ACTIVATIONS[activation]
    if activation == SOFTMAX:
        return None
    return get_activation_function(normalize_activation(activation))  # assigned after construction


def get_activation_name(activation: Activation) -> str:
    if isinstance(activation, str):
        return activation
    return str(getattr(activation, "__name__", None) or getattr(activation, "name", activation))
