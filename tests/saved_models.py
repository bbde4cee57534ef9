"""The model in the saved-model fixtures. Earlier releases import it too, so it must run on Python 3.11."""

from collections import UserDict

import numpy as np

import tinygrad_lite as tg
from tinygrad_lite import Value, nn

GAIN = 1.5


class SequenceModel(nn.Module):
    def __init__(self, select_state=lambda h: h[-1]):
        self.body = nn.Sequential(
            lambda x: np.reshape(x, shape=(-1, 1)).tolist(),
            nn.RNN(1, 2),
            select_state,
            nn.Layer(2, 1, lambda x: tg.tanh(x) - -1),
        )
        self.mean, self.out_dir = np.zeros(3), "default"
        self.extra = UserDict(offset=Value(0.0))

    def forward(self, x):
        return GAIN * self.body(list(x - self.mean)) + self.extra["offset"]


def write_fixture(path):
    """Save a model and its optimiser with fixed numbers, and return its prediction for [1, 2, 3]."""
    model = SequenceModel()
    for index, parameter in enumerate(model.body.parameters()):
        parameter.data = (index - 5) / 10
    model.mean, model.out_dir = np.array([0.5, 1.0, 2.0]), "saved"
    optimizer = nn.Adam(model.parameters(), lr=0.5)
    optimizer.state += 0.25
    model.save(path, optimizer)
    return model([1.0, 2.0, 3.0]).data
