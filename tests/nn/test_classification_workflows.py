"""Softmax outputs, validation, dropout, pooling, embeddings, and the diagnostics of `fit`."""

import math
import random

import numpy as np
import pytest
from sklearn.datasets import load_digits, load_iris, load_wine
from support import assert_close, get_parameter_data, needs_llvm

import tinygrad_lite as tg
from tinygrad_lite import Value, nn
from tinygrad_lite.compiler import capture
from tinygrad_lite.nn.loss_selection import are_probabilities

eager_and_compiled = pytest.mark.parametrize("compiled", [False, pytest.param(True, marks=needs_llvm)])
IRIS_X, IRIS_Y = (array[::5] for array in load_iris(return_X_y=True))


def compute_manual_softmax(logits):
    exponentials = [z.exp() for z in logits]
    scale = 1 / sum(exponentials)
    return [exponential * scale for exponential in exponentials]


@eager_and_compiled
@pytest.mark.parametrize("options", [{}, {"loss": nn.cross_entropy}])
@pytest.mark.parametrize("y", [IRIS_Y, np.eye(3)[IRIS_Y]])
@pytest.mark.parametrize(
    "build_model",
    [
        lambda: nn.MLP(4, [3], output_activation="softmax", seed=0),
        lambda: nn.Sequential(nn.MLP(4, [3], seed=0), tg.softmax),
        lambda: nn.Sequential(nn.MLP(4, [3], seed=0), tg.softmax, tuple),
        lambda: nn.Sequential(nn.MLP(4, [3], seed=0), compute_manual_softmax),
        lambda: nn.Sequential(
            nn.MLP(4, [3], seed=0), lambda logits: [z.exp() / sum(map(tg.exp, logits)) for z in logits]
        ),
    ],
)
def test_softmax_is_applied_exactly_once(build_model, y, options, compiled):
    expected = nn.fit(nn.MLP(4, [3], seed=0), IRIS_X, IRIS_Y, epochs=4).loss
    assert_close(nn.fit(build_model(), IRIS_X, y, epochs=4, compiled=compiled, **options).loss, expected)


@pytest.mark.parametrize("logit_difference", [1, 2000])
def test_softmax_cross_entropy_gradient_is_p_minus_y(logit_difference):
    logits = [Value(0.0), Value(logit_difference)]
    loss = nn.cross_entropy(probabilities := tg.softmax(logits), 0)
    loss.backward()
    assert_close(
        [loss.data, *(z.grad for z in logits)],
        [tg.softplus(logit_difference), probabilities[0].data - 1, probabilities[1].data],
    )


def test_default_loss_depends_on_the_last_layer():
    def compute_initial_loss(model, y):
        outputs = model.predict(IRIS_X)
        return outputs, nn.fit(model, IRIS_X, y, epochs=1).loss[0]

    z, loss = compute_initial_loss(nn.Sequential(nn.Layer(4, 2), nn.LogisticRegression(2)), IRIS_Y == 1)
    assert_close(loss, np.mean(np.logaddexp(0, z) - z * (IRIS_Y == 1)))
    p, loss = compute_initial_loss(nn.Layer(4, 3, "sigmoid", seed=0), IRIS_Y)
    assert_close(loss, -np.mean(np.log(np.where(np.eye(3)[IRIS_Y], p, 1 - p))))


@pytest.mark.parametrize("transform", [lambda f: f, tg.jit])
def test_max_min_and_pick(transform, eager_fallbacks):
    assert transform(tg.grad(tg.max))([2, 1, 2, 2]).tolist() == [1 / 3, 0, 1 / 3, 1 / 3]
    assert transform(tg.grad(lambda p: tg.min([p[0], p[1], tg.sqrt(p[2]) + 5])))([1, 1, 0]).tolist() == [
        0.5,
        0.5,
        0,
    ]
    assert transform(tg.pick)([[1, 2], [3, math.inf]], 0) == [1, 2]
    with pytest.raises(ValueError, match="from 0 to 1"):
        transform(tg.pick)([[1, 2], [3, 4]], 2)
    namespace = {}
    exec("from tinygrad_lite import *", namespace)
    assert "max" not in namespace


@eager_and_compiled
@pytest.mark.parametrize("batch_size", [1, 7, None])
def test_validation_loss_is_measured_at_the_end_of_each_epoch(batch_size, compiled):
    def train_model(**options):
        model = nn.Sequential(nn.Layer(4, 9, seed=0), nn.Dropout(0.2), nn.Layer(9, 3, "linear", seed=0))
        optimizer = nn.Adam(model.parameters()[5:], 0.02)

        def record_validation_loss(_):
            expected_losses.append(
                np.mean([nn.cross_entropy(model(x), y).data for x, y in zip(IRIS_X[1::2], IRIS_Y[1::2])])
            )

        settings = {"epochs": 40, "batch_size": batch_size, "seed": 0, "optimizer": optimizer}
        return nn.fit(
            model,
            IRIS_X[::2],
            IRIS_Y[::2],
            until=None if options else record_validation_loss,
            **settings,
            **options,
        )

    expected_losses = []
    baseline = train_model()
    history = train_model(validation=(IRIS_X[1::2], IRIS_Y[1::2]), compiled=compiled)
    assert_close(history.validation_loss, expected_losses)
    assert_close(history.loss, baseline.loss)
    assert baseline.validation_loss == []
    assert [text.get_text() for text in history.plot().axes[0].get_legend().texts] == [
        "training",
        "validation",
    ]


def test_validation_fraction_is_held_out_and_lr_configures_the_default_optimizer():
    model = nn.Neuron(1, "linear", bias=False, weights=[0])
    history = nn.fit(model, [1] * 5, [1, 2, 4, 8, 16], validation=0.2, epochs=1, lr=0.25, seed=0)
    validation_target = round(history.validation_loss[0] ** 0.5 + 0.25)
    assert_close([model.w[0].data, 4 * history.loss[0] + validation_target**2], [0.25, 341], 1e-6)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"validation": (IRIS_X[:, :2], IRIS_Y)}, "validation's X has rows of shape"),
        ({"validation": (IRIS_X, IRIS_Y + 1)}, "from 0 to 2"),
        ({"validation": 0.001}, "leaves none"),
        ({"validation": IRIS_X}, r"if not \(X, y\)"),
        ({"lr": 0.1, "optimizer": nn.SGD([Value(1)])}, "default optimiser's rate"),
        ({"loss": nn.categorical_cross_entropy}, "needs probabilities"),
    ],
)
def test_invalid_options_raise_descriptive_errors(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        nn.fit(nn.MLP(4, [3], seed=0), IRIS_X, IRIS_Y, **options)


def test_sgd_weight_decay_is_keyword_only():
    with pytest.raises(TypeError, match="positional"):
        nn.SGD([Value(1)], 0.1, 0.9, 0.5)


def test_dropout_masks_are_unbiased_and_independent():
    masks = []

    def record_mask(x):
        masks.append([value.data for value in x])
        return tg.total(x)

    model = nn.Sequential(nn.Layer(1, 20, "linear", weights=[[1]] * 20), nn.Dropout(0.25), record_mask)
    nn.fit(model, [1] * 40, [0] * 40, lr=0, epochs=50, seed=0, compiled=False, shuffle=False)
    is_kept = np.array(masks[1:]) > 0
    assert set(np.ravel(masks[1:])) == {0, 4 / 3} and abs(is_kept.mean() - 0.75) < 0.01
    for samples in (
        is_kept,
        is_kept.reshape(50, 40, 20).swapaxes(1, 2).reshape(-1, 40),
        is_kept.reshape(50, -1).T,
    ):
        correlations = np.corrcoef(samples.T) - np.eye(samples.shape[1])
        assert np.abs(correlations).max() < 4.5 / len(samples) ** 0.5


def test_dropout_is_off_outside_fit_until_train():
    model = nn.Sequential(nn.Layer(1, 50, seed=0), nn.Dropout(), tg.total)
    nn.fit(model, [1], [0], epochs=1)
    compiled_model = tg.jit(tg.frozen(model))
    eval_output = model(1.0).data
    assert_close(
        [compiled_model(1.0), *model.train().predict([1, 1]), *model.predict([1], compiled=True)], eval_output
    )
    assert model(1.0).data != eval_output == model.eval()(1.0).data
    with pytest.raises(tg.TraceError, match="random"):
        model.train() and compiled_model(1.0)


@needs_llvm
@pytest.mark.parametrize("batch_size", [1, 10])
@pytest.mark.parametrize(
    ("build_model", "shape", "loss"),
    [
        (lambda: nn.Sequential(nn.Dropout(0.1), nn.Layer(4, 9), nn.Dropout(), nn.Layer(9, 2)), (4,), None),
        (
            lambda: nn.Sequential(nn.Embedding(5, 9), nn.Flatten(), nn.Layer(27, 1, "sigmoid")),
            (3,),
            "binary_cross_entropy",
        ),
        (
            lambda: nn.Sequential(
                nn.Conv2d(1, 2, 2), nn.MaxPool2d(2, 1), nn.Flatten(), nn.Layer(8, 2, "softmax")
            ),
            (4, 4),
            None,
        ),
        (lambda: nn.DAG([(1, 3), (2, 3), (3, 4), (3, 5)], output_activation="softmax"), (2,), None),
    ],
)
def test_compiled_layers_match_eager(build_model, shape, loss, batch_size):
    X = np.random.default_rng(0).integers(5, size=(23, *shape))
    results = []
    for compiled in (False, True):
        random.seed(0)
        model = build_model()
        history = nn.fit(
            model, X, np.arange(23) % 2, loss=loss, epochs=3, batch_size=batch_size, compiled=compiled
        )
        results.append(
            [*history.loss, *get_parameter_data(model), *model.predict(X, compiled=compiled).ravel()]
        )
    assert_close(*results, 1e-9, 1e-10)


@needs_llvm
def test_small_convolutional_network_exceeds_97_percent_accuracy_on_digits():
    digits = load_digits()
    is_test_row = np.arange(1797) % 4 == 0
    layers = nn.Conv2d(1, 8, 3, activation="relu", seed=0), nn.MaxPool2d(2), nn.Flatten()
    model = nn.Sequential(*layers, nn.Layer(72, 10, "softmax", seed=0))
    nn.fit(model, digits.images[~is_test_row] / 16, digits.target[~is_test_row], epochs=30, seed=0)
    assert (
        np.mean(model.predict(digits.images[is_test_row] / 16).argmax(axis=1) == digits.target[is_test_row])
        > 0.97
    )


def flip_first_target(model, y):
    y[0] = y[0] * -1 - 1


@needs_llvm
@pytest.mark.parametrize("convert_targets", [list, np.array, lambda y: np.array(y, dtype=float)])
@pytest.mark.parametrize(
    "mutate",
    [
        flip_first_target,
        lambda model, y: setattr(model.layers[0].neurons[0], "activation", "relu"),
        lambda model, y: setattr(model.layers[0].neurons[0], "activation", lambda z: z if z > 0 else -z),
    ],
)
def test_mutations_by_the_until_callback_take_effect(mutate, convert_targets):
    losses = []
    for compiled, should_mutate in ((False, False), (False, True), (None, True)):
        model = nn.MLP(1, [3, 1], seed=0)
        y = convert_targets([0, 1])

        def should_stop(history, model=model, y=y, should_mutate=should_mutate):
            if history.epochs == 2 and should_mutate:
                mutate(model, y)
            return history.epochs == 4

        losses.append(nn.fit(model, [-1, 2], y, until=should_stop, compiled=compiled).loss)
    assert_close(losses[1], losses[2])
    assert losses[0] != losses[1]


@needs_llvm
def test_a_repeated_fit_or_predict_does_not_trace_the_model_again(monkeypatch):
    model = nn.MLP(4, [9, 3])
    captured_counts = []
    original_trace = capture.trace_function

    def record_trace(*args):
        result = original_trace(*args)
        captured_counts.append(len(result.captured_values))
        return result

    monkeypatch.setattr(capture, "trace_function", record_trace)
    for _ in range(2):
        captured_counts.clear()
        nn.fit(model, IRIS_X, IRIS_Y, compiled=True)
        assert_close(model.predict(IRIS_X, compiled=True), model.predict(IRIS_X, compiled=False))
    assert not any(captured_counts)


def test_long_eager_fit_reports_the_reason(capsys):
    nn.fit(nn.Neuron(1), [1], [0], loss=lambda out, t: out if out > t else -out, epochs=8000, progress=True)
    assert "runs eagerly" in (stderr := capsys.readouterr().err) and (
        "`if`" in stderr or "llvmlite" in stderr
    )


@pytest.mark.filterwarnings("error")
def test_feature_scale_imbalance_is_reported_when_the_loss_increases():
    X, y = load_wine(return_X_y=True, as_frame=True)
    with pytest.warns(UserWarning, match="loss rose.*'proline' reaches"):
        nn.fit(nn.MLP(13, [16, 3], seed=0), X, y, seed=0)
    model = nn.MLP(13, [1], seed=0)
    with pytest.raises(nn.NonFiniteError, match="differ in scale"):
        nn.fit(model, X, y, optimizer=nn.SGD(model.parameters()))
    nn.fit(nn.MLP(13, [16, 3], seed=0), (X - X.mean()) / X.std(), y, seed=0)


def test_sigmoids_that_sum_to_one_are_not_a_softmax():
    assert not are_probabilities([z.exp() / (1 + z.exp()) for z in nn.Layer(2, 2, "linear")([0, 0])])
