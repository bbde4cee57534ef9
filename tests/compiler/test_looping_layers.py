"""`Conv2d` and `RNN` as loops, against the same training and prediction done eagerly."""

import numpy as np
import pytest
from support import assert_close, get_parameter_data, needs_llvm

import tinygrad_lite as tg
from tinygrad_lite import nn
from tinygrad_lite.compiler import trace_result, training
from tinygrad_lite.nn import trainers, vectorization

pytestmark = needs_llvm


class ResidualModel(nn.Module):
    """User code between the layers still receives lists."""

    def __init__(self):
        self.convolution, self.output_layer = (
            nn.Conv2d(1, 1, 3, padding=1, seed=1),
            nn.Layer(56, 2, "linear", seed=2),
        )

    def forward(self, x):
        [plane] = self.convolution(x)
        return self.output_layer(
            [tg.tanh(a + b) for output_row, input_row in zip(plane, x) for a, b in zip(output_row, input_row)]
            + []
        )


MODELS = {
    "pooled": (
        (9, 10),
        lambda: nn.Sequential(
            nn.Conv2d(1, 4, 3, activation="relu", seed=0),
            nn.MaxPool2d(2, padding=1),
            nn.Flatten(),
            nn.Layer(80, 2, "softmax", seed=1),
        ),
    ),
    "strided": (
        (2, 13, 12),
        lambda: nn.Sequential(
            nn.Conv2d(2, 5, (3, 4), 2, (1, 2), "tanh", bias=False, seed=0),
            nn.Conv2d(5, 1, 2, seed=1),
            nn.Flatten(),
            nn.Dropout(0.2),
            nn.Layer(36, 2, "linear", seed=2),
        ),
    ),
    "residual": ((7, 8), ResidualModel),
    "last_state": ((33, 2), lambda: nn.Sequential(nn.RNN(2, 3, last=True, seed=0), nn.Layer(3, 2, seed=1))),
    "wide": ((32, 1), lambda: nn.Sequential(nn.RNN(1, 33, last=True, seed=0), nn.Layer(33, 2, seed=1))),
    "all_states": ((35, 2), lambda: nn.Sequential(nn.RNN(2, 1, seed=0), nn.Layer(35, 2, "linear", seed=1))),
}


@pytest.mark.parametrize("model_name", MODELS)
@pytest.mark.parametrize("rows_before_unrolling", [10**6, 12])
def test_training_and_prediction_equal_eager_ones(model_name, rows_before_unrolling, monkeypatch):
    monkeypatch.setattr(vectorization, "MIN_PRODUCT_COUNT", 100)
    monkeypatch.setattr(trace_result, "MAX_UNROLLED_ROW_COST", 100)
    monkeypatch.setattr(trainers, "ROWS_BEFORE_UNROLLING", rows_before_unrolling)
    run_steps = training.CompiledTrainingSteps.run
    has_structural_ops = []

    def record_run(training_steps, *args):
        has_structural_ops.append(training_steps._loss.has_structural_ops)
        return run_steps(training_steps, *args)

    monkeypatch.setattr(training.CompiledTrainingSteps, "run", record_run)
    input_shape, build_model = MODELS[model_name]
    rng = np.random.default_rng(0)
    results = []
    X, y = rng.normal(size=(9, *input_shape)).round(1), rng.integers(0, 2, 9)
    for compiled in (False, True):
        model = build_model()
        options = {"epochs": 3, "batch_size": 3, "validation": 0.2, "seed": 0, "compiled": compiled}
        history = nn.fit(model, X, y, loss="cross_entropy", **options)
        predictions = model.predict(X, compiled=compiled).ravel()
        results.append([*history.loss, *history.validation_loss, *get_parameter_data(model), *predictions])
    assert_close(*results, 1e-8, 1e-10)
    assert has_structural_ops[0]
