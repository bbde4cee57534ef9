"""Dropout, after Srivastava et al. (2014)."""

import numpy as np

from ..core.floats import as_rate
from ..transforms.pytree import flatten_numbers
from .dropout_rng import draw_uniform
from .module import Module
from .traversal import find_values_and_modules
from .types import TensorLike


class Dropout(Module):
    """During `fit`, sets each input to 0 with probability `p`, and scales the others by 1 / (1 − p).

    It is the identity in `predict` and in validation, and in direct calls until `model.train()`.
    """

    _UNSAVED_ATTRIBUTES = "p", "training"

    def __init__(self, p: float = 0.5) -> None:
        self.p = as_rate(p, "p", upper_bound=1)
        self.training = False

    def _set_training_mode(self, is_training: bool) -> None:
        self.training = is_training

    def forward(self, x: TensorLike) -> TensorLike:
        if not self.training or not self.p:
            return x
        inputs, shape = flatten_numbers(x, "Dropout's input")
        samples = draw_uniform(len(inputs))
        if samples is None:
            return x
        scale = 1 / (1 - self.p)
        outputs = [scalar * ((sample >= self.p) * scale) for scalar, sample in zip(inputs, samples)]
        nested_outputs: TensorLike = np.array(outputs, dtype=object).reshape(shape).tolist()
        return nested_outputs

    def __repr__(self) -> str:
        return f"Dropout({self.p:g})"


def find_dropout_layers(model: object) -> list[Dropout]:
    """Return the Dropout layers of `model`, including those that only its functions refer to."""
    _, modules = find_values_and_modules(model, lambda _: None, follow_functions=True)
    return [module for module in modules if isinstance(module, Dropout)]
