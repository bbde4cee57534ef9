"""`fit`: its defaults, input formats, validation errors, early stopping and interruption."""

import _thread
import random
import subprocess
import sys
import threading

import joblib
import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_digits
from support import assert_close, get_parameter_data, needs_llvm

from tinygrad_lite import TraceError, Value, nn

X = [[0, 0], [0, 1], [1, 0], [1, 1]]
XOR = [0, 1, 1, 0]
eager_and_compiled = pytest.mark.parametrize("compiled", [False, pytest.param(True, marks=needs_llvm)])


def train_xor_model(seed):
    model = nn.MLP(2, [4, 1], seed=seed)
    nn.fit(model, X, XOR)
    return model


def test_defaults_learn_xor():
    assert sum(np.abs(train_xor_model(seed).predict(X) - XOR).max() < 0.1 for seed in range(20)) >= 19


def test_a_sweep_runs_in_other_processes():
    histories = joblib.Parallel(n_jobs=2)(
        joblib.delayed(nn.fit)(nn.MLP(2, [4, 1], seed=seed), X, XOR) for seed in (0, 1)
    )
    assert histories[1].loss == nn.fit(nn.MLP(2, [4, 1], seed=1), X, XOR).loss


@needs_llvm
def test_mlp_reaches_95_percent_accuracy_on_digits():
    images, labels = load_digits(return_X_y=True)
    model = nn.MLP(64, [32, 10], "relu", seed=0)
    is_test_row = np.arange(len(labels)) % 4 == 0
    assert nn.fit(model, images[~is_test_row] / 16, labels[~is_test_row], seed=0).compiled
    assert np.mean(model.predict(images[is_test_row] / 16).argmax(axis=1) == labels[is_test_row]) >= 0.95


def test_logistic_regression_converges_to_the_class_frequencies():
    model = nn.LogisticRegression(1, seed=0)
    nn.fit(model, [0] * 4 + [1] * 4, [0, 0, 0, 1, 0, 1, 1, 1], epochs=3000)
    assert_close(model.predict_proba([0, 1]), [0.25, 0.75], 1e-4)


@pytest.mark.parametrize(
    ("inputs", "targets"),
    [
        (np.array(X, dtype=np.uint8), np.array(XOR, dtype=bool)),
        (np.asfortranarray(X, dtype=np.float32), np.array(XOR)[:, None]),
        (pd.DataFrame(X, index=[9, 3, 5, 1]), pd.Series(XOR, dtype="Int64")),
        (pd.DataFrame({"a": [False, False, True, True], "b": [0, 1.0, 0, 1]}), pd.DataFrame(XOR)),
        (tuple(map(tuple, X)), [[target] for target in XOR]),
    ],
)
@eager_and_compiled
def test_all_input_formats_give_the_same_losses(inputs, targets, compiled):
    def compute_losses(inputs, targets):
        return nn.fit(nn.MLP(2, [2, 1], seed=0), inputs, targets, epochs=3, compiled=compiled).loss

    assert compute_losses(inputs, targets) == compute_losses(X, XOR)


@eager_and_compiled
def test_one_hot_targets_match_class_indices(compiled):
    def compute_losses(y):
        return nn.fit(
            nn.MLP(2, [3, 2], seed=0), X, y, loss=nn.cross_entropy, epochs=5, compiled=compiled
        ).loss

    assert_close(compute_losses(np.eye(2)[XOR]), compute_losses(XOR))


@pytest.mark.parametrize(
    ("output_count", "inputs", "targets", "options", "message"),
    [
        (1, [[0, 0], [1, np.nan]], [0, 1], {}, "NaN in row 1, column 1"),
        (1, [[0, "1"], [1, 1]], [0, 1], {}, "text '1' in row 0, column 1"),
        (1, [[0, 0], [1]], [0, 1], {}, "ragged in row 1"),
        (1, pd.DataFrame({"a": [0, 1], "b": [1, pd.NA]}), [0, 1], {}, r"row 1, column 1 \('b'\)"),
        (1, np.ma.masked_equal(X, 1), XOR, {}, "None in row 1, column 1"),
        (1, X, [0, 1, None, 0], {}, "y has None in row 2"),
        (1, X, [0, 1], {}, "4 rows in X and 2"),
        (1, [[1, 2, 3]], [0], {}, "2 input"),
        (1, [], [], {}, "one or more rows"),
        (2, X, XOR, {"loss": nn.mse}, "class indices"),
        (1, X, XOR, {"loss": nn.hinge}, "-1 or 1.*row 0"),
        (1, X, XOR, {"loss": nn.cross_entropy}, "one output per class"),
        (2, X, [0, 1, 2, 0], {}, "from 0 to 1, got 2 in row 2"),
        (1, X, XOR, {"epochs": 1.5}, "whole number"),
        (1, X, XOR, {"reduction": "max"}, "reduction"),
        (1, X, XOR, {"optimizer": nn.SGD([Value(1)])}, "another model"),
        (1, X, XOR, {"optimizer": nn.SGD}, "optimiser such as"),
    ],
)
def test_invalid_input_is_rejected_before_any_update(output_count, inputs, targets, options, message):
    model = nn.MLP(2, [2, output_count])
    initial_parameters = get_parameter_data(model)
    with pytest.raises((TypeError, ValueError), match=message):
        nn.fit(model, inputs, targets, **options)
    assert get_parameter_data(model) == initial_parameters


@eager_and_compiled
def test_until_stops_at_a_threshold_or_a_callback(compiled):
    def train_model(**options):
        model = nn.MLP(2, [4, 1], seed=0)
        return nn.fit(model, X, XOR, batch_size=2, seed=0, compiled=compiled, **options), get_parameter_data(
            model
        )

    history, weights = train_model(until=0.01)
    assert history.stopped_early and history.loss[-1] < 0.01 <= min(history.loss[:-1])
    assert (
        train_model(epochs=history.epochs)[1]
        == weights
        == train_model(until=lambda history: history.loss[-1] < 0.01)[1]
    )


@eager_and_compiled
def test_divergence_keeps_the_last_finite_weights(compiled):
    model = nn.Neuron(1, "linear", bias=False, weights=[1.0])
    with pytest.raises(nn.NonFiniteError, match=r"epoch 513, batch 1, the loss of row 0 is inf"):
        nn.fit(model, [1], [0], optimizer=nn.SGD(model.parameters(), 1.5), compiled=compiled)
    assert get_parameter_data(model) == [2.0**512]


def test_step_rejects_a_non_finite_gradient():
    a = Value(1.0, "a")
    b = Value(0.0, "b")
    (a + b.sqrt()).backward()
    with pytest.raises(nn.NonFiniteError, match="gradient of b is inf"):
        nn.SGD([a, b], 0.1).step()
    assert (a.data, b.data) == (1, 0)


@eager_and_compiled
def test_keyboard_interrupt_leaves_the_model_at_a_step_boundary(compiled):
    def train_model(model, optimizer, epochs):
        nn.fit(model, X, XOR, optimizer=optimizer, epochs=epochs, compiled=compiled)

    model = nn.MLP(2, [4, 1], seed=0)
    reference_model = nn.MLP(2, [4, 1], seed=0)
    optimizer = nn.SGD(model.parameters(), 1e-5)
    train_model(model, optimizer, 1)
    threading.Timer(0.2, _thread.interrupt_main).start()
    with pytest.raises(KeyboardInterrupt):
        train_model(model, optimizer, 10**12)
    train_model(reference_model, nn.SGD(reference_model.parameters(), 1e-5), optimizer.steps)
    assert get_parameter_data(model) == get_parameter_data(reference_model)


def test_progress_bar_is_hidden_in_a_pipe_unless_requested(capsys):
    script = "from tinygrad_lite import nn; nn.fit(nn.Neuron(1), [1], [0], epochs=50)"
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, check=True).stderr == b""
    nn.fit(nn.Neuron(1), [1], [0], epochs=50, progress=True)
    assert "epoch 50/50" in capsys.readouterr().err


@needs_llvm
@pytest.mark.parametrize("batch_size", [2, None])
def test_until_observes_the_same_gradients_compiled_and_eager(batch_size):
    def collect_max_gradients(compiled):
        model = nn.MLP(1, [3, 1], seed=0)
        max_gradients = []

        def record_max_gradient(history):
            max_gradients.append(max(abs(parameter.grad) for parameter in model.parameters()))

        options = {"epochs": 3, "seed": 0, "batch_size": batch_size, "compiled": compiled}
        nn.fit(model, [[0], [1], [2], [3], [4]], [0, 1, 0, 1, 1], until=record_max_gradient, **options)
        return max_gradients

    assert min(collect_max_gradients(False)) > 0
    assert_close(collect_max_gradients(True), collect_max_gradients(False))


@needs_llvm
@pytest.mark.parametrize("prior_draw_count", [0, 1])
def test_gaussian_noise_is_never_compiled_into_a_constant(prior_draw_count):
    random.seed(0)
    [random.gauss(0, 1) for _ in range(prior_draw_count)]  # gauss draws two numbers at a time
    model = nn.Sequential(nn.Dropout(0.5), nn.MLP(1, [1]), lambda y: y + random.gauss(0, 1))
    with pytest.raises(TraceError, match="draws random numbers"):
        nn.fit(model, [[0], [1]], [0, 1], compiled=True)
