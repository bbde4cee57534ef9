"""The simulation and training workloads on which this package and its peers are timed."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

import tinygrad_lite as tg
from tinygrad_lite import nn

PENDULUM_POINT = [9.0, 0.3]


def step_pendulum(angle, velocity, point, sin):
    velocity = velocity - 0.01 * (point[0] * sin(angle) + point[1] * velocity)
    return angle + 0.01 * velocity, velocity


def simulate_pendulum(point, sin, step_count=1000):
    angle, velocity = 1.0, 0.0
    for _ in range(step_count):
        angle, velocity = step_pendulum(angle, velocity, point, sin)
    return angle * angle


def scan_pendulum(point, step_count=1000):
    (angle, _), _ = tg.scan(
        lambda state, _: (step_pendulum(*state, point, tg.sin), None), (1.0, 0.0), length=step_count
    )
    return angle * angle


@dataclass(frozen=True)
class TrainingWorkload:
    """An MLP on seeded random data of the named data set's shape, in a fixed order of rows."""

    name: str
    sizes: tuple[int, ...]
    activation: str
    loss: str
    row_count: int
    batch_size: int
    optimizer: str = "SGD"
    learning_rate: float = 0.01

    @property
    def output_activation(self):
        return "sigmoid" if self.loss == "half_squared_error" else "linear"

    @property
    def steps_per_epoch(self):
        return self.row_count // self.batch_size

    @cached_property
    def data(self):
        rng = np.random.default_rng(0)
        X = rng.normal(size=(self.row_count, self.sizes[0]))
        scores = X @ rng.normal(size=(self.sizes[0], self.sizes[-1]))
        if self.loss == "cross_entropy":
            return X, scores.argmax(axis=1)
        return X, np.sign(scores) if self.loss == "hinge" else 0.1 + 0.8 * (scores > 0)

    def build_model(self):
        return nn.MLP(self.sizes[0], self.sizes[1:], self.activation, self.output_activation, seed=0)

    def build_initial_weights(self):
        """Return the arrays [weight, bias, weight, bias, …]."""
        return list(self.build_model().state_dict().values())

    def fit(self, model, epochs, **options):
        optimizer = getattr(nn, self.optimizer)(model.parameters(), self.learning_rate)
        settings = {"loss": self.loss, "epochs": epochs, "batch_size": self.batch_size, "shuffle": False}
        return nn.fit(model, *self.data, optimizer=optimizer, progress=False, **settings, **options)

    def __str__(self):
        return (
            f"{'-'.join(map(str, self.sizes))} {self.activation}, batch {self.batch_size}, {self.optimizer}"
        )


HEADLINE_WORKLOADS = [
    TrainingWorkload("textbook", (2, 2, 2), "sigmoid", "half_squared_error", 1, 1),
    TrainingWorkload("wheat", (7, 5, 3), "sigmoid", "half_squared_error", 210, 1),
    TrainingWorkload("moons", (2, 16, 16, 1), "relu", "hinge", 100, 100),
    TrainingWorkload("digits", (64, 32, 10), "relu", "cross_entropy", 1792, 32),
]
WIDE_WORKLOAD = TrainingWorkload("wide", (784, 128, 10), "relu", "cross_entropy", 1792, 32)
OTHER_WORKLOADS = [
    TrainingWorkload("", (2, 4, 1), "tanh", "mse", 4, 4, "Adam"),
    TrainingWorkload("", (4, 16, 3), "tanh", "cross_entropy", 150, 1, "Adam"),
    TrainingWorkload("", (64, 32, 10), "tanh", "cross_entropy", 500, 1),
    TrainingWorkload("", (13, 24, 12, 1), "sigmoid", "mse", 500, 10, "Adam"),
    TrainingWorkload("", (30, 50, 50, 5), "tanh", "cross_entropy", 1024, 64, "Adam"),
    TrainingWorkload("", (8, 40, 2), "gelu", "mse", 1000, 250),
    TrainingWorkload("", (100, 100, 10), "relu", "cross_entropy", 512, 4),
]
