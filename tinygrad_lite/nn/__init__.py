"""Networks built from Values, with their losses, optimisers and training loop."""

from .convolution import Conv2d, MaxPool2d
from .dag import DAG
from .dropout import Dropout
from .embedding import Embedding
from .fit import fit, rms_error
from .history import History
from .layers import MLP, Flatten, Layer, LogisticRegression, Neuron, Sequential
from .losses import (
    binary_cross_entropy,
    binary_cross_entropy_with_logits,
    categorical_cross_entropy,
    cross_entropy,
    half_squared_error,
    hinge,
    mse,
)
from .module import Module
from .optimizers import SGD, Adam, AdamW, NonFiniteError, Optimizer
from .recurrent import RNN

__all__ = [
    "DAG", "MLP", "RNN", "SGD", "Adam", "AdamW", "Conv2d", "Dropout", "Embedding", "Flatten", "History",
    "Layer", "LogisticRegression", "MaxPool2d", "Module", "Neuron", "NonFiniteError", "Optimizer",
    "Sequential", "binary_cross_entropy", "binary_cross_entropy_with_logits", "categorical_cross_entropy",
    "cross_entropy", "fit", "half_squared_error", "hinge", "mse", "rms_error",
]  # fmt: skip
