"""Compiled training and prediction against eager code."""

import random

import mpmath
import numpy as np
import pytest
from support import assert_close, get_parameter_data, needs_llvm

import tinygrad_lite as tg
from tinygrad_lite import Value, nn
from tinygrad_lite.compiler.codegen import matmul
from tinygrad_lite.compiler.runtime import cache

pytestmark = needs_llvm


def assert_compiled_matches_eager(
    build_model,
    input_shape,
    output_count,
    *,
    trained_slice=slice(None),
    optimizer_class=nn.Adam,
    row_count=23,
    **options,
):
    """Train and predict eagerly and compiled, and compare the losses, parameters and predictions."""
    generator = np.random.default_rng(0)
    results = []
    X, y = generator.normal(size=(row_count, *input_shape)), generator.normal(size=(row_count, output_count))
    for compiled in (False, True):
        random.seed(0)
        model = build_model()
        optimizer = optimizer_class(model.parameters()[trained_slice], 0.01)
        history = nn.fit(model, X, y, optimizer=optimizer, epochs=2, seed=0, compiled=compiled, **options)
        assert history.compiled == compiled
        predictions = model.predict(X, compiled=compiled).ravel()
        results.append(
            [
                *history.loss,
                *get_parameter_data(model),
                *optimizer.state.ravel(),
                optimizer.steps,
                *predictions,
            ]
        )
    assert_close(*results, 1e-9, 1e-11)


@pytest.mark.parametrize("seed", range(16))
def test_random_networks(seed, lanes):
    rng = random.Random(seed)
    sizes = [rng.choice([1, 3, 8, 9, 17, 33]) for _ in range(rng.randint(2, 4))]
    activation = rng.choice(["tanh", "sigmoid", "relu", "leaky_relu", "gelu", "softplus"])
    bias = rng.choice([True, "shared", False])
    assert_compiled_matches_eager(
        lambda: nn.MLP(sizes[0], sizes[1:], activation, bias=bias),
        sizes[:1],
        sizes[-1],
        row_count=47,
        batch_size=[1, 2, 3, 4, 5, 16, 44, 47][seed % 8],
        reduction=rng.choice(["mean", "sum"]),
    )


@pytest.mark.parametrize("seed", range(16))
def test_small_networks_with_batch_size_one(seed):
    rng = random.Random(seed)
    sizes = [rng.randint(1, 9) for _ in range(rng.randint(2, 4))]
    activations = [rng.choice(["tanh", "sigmoid", "relu", "gelu", "linear"]) for _ in range(2)]
    bias = rng.choice([True, True, "shared", False])
    assert_compiled_matches_eager(
        lambda: nn.MLP(sizes[0], sizes[1:], *activations, bias=bias),
        sizes[:1],
        sizes[-1],
        batch_size=1,
        optimizer_class=nn.Adam if seed % 4 == 3 else nn.SGD,
        loss=rng.choice(["mse", "half_squared_error"]),
    )


def test_training_in_two_calls_is_bitwise_equal_to_one_call():
    X, y = (np.random.default_rng(0).random((30, width)) for width in (7, 3))
    one_call_model, two_call_model = (nn.MLP(7, [5, 3], "sigmoid", "sigmoid", seed=0) for _ in range(2))
    for model, epochs in (one_call_model, 4), (two_call_model, 1), (two_call_model, 3):
        optimizer = nn.SGD(model.parameters(), 0.5)
        nn.fit(model, X, y, optimizer=optimizer, epochs=epochs, batch_size=1, shuffle=False, compiled=True)
    assert get_parameter_data(one_call_model) == get_parameter_data(two_call_model)


class TiedScalarNetwork(nn.Module):
    """Layers of plain sums and products, one tied to another's transpose, with a skip connection."""

    def __init__(self):
        self.w = [[Value(random.gauss(0, 0.3)) for _ in range(9)] for _ in range(12)]

    def forward(self, x):
        hidden = [sum(xi * w for w, xi in zip(row, x)).relu() for row in self.w]
        return [sum((w * h for w, h in zip(column, hidden)), xi) for column, xi in zip(zip(*self.w), x)]


def build_mlp_with_repeated_weights():
    model = nn.MLP(9, [10, 2])
    neurons = model.layers[0].neurons
    neurons[1].w, neurons[2].w[0] = neurons[0].w, neurons[2].w[5]
    return model


def build_convolutional_network():
    return nn.Sequential(nn.Conv2d(2, 4, 3, padding=1, activation="relu"), nn.Flatten(), nn.Layer(48, 2))


@pytest.mark.parametrize("batch_size", [1, 10])
@pytest.mark.parametrize(
    ("build_model", "input_shape", "output_count"),
    [
        (TiedScalarNetwork, (9,), 9),
        (build_mlp_with_repeated_weights, (9,), 2),
        (build_convolutional_network, (2, 3, 4), 2),
        (lambda: nn.Sequential(nn.RNN(3, 9, last=True), nn.Layer(9, 1)), (4, 3), 1),
        (lambda: nn.DAG([(1, 3), (2, 3), (1, 4), (3, 4)]), (2,), 1),
    ],
)
def test_other_architectures(build_model, input_shape, output_count, batch_size):
    assert_compiled_matches_eager(build_model, input_shape, output_count, batch_size=batch_size)


@pytest.mark.parametrize("batch_size", [1, 10])
@pytest.mark.parametrize("trained_slice", [slice(None, None, 3), slice(120, None)])
def test_frozen_parameters(trained_slice, batch_size):
    assert_compiled_matches_eager(
        lambda: nn.MLP(9, [12, 8]),
        (9,),
        8,
        trained_slice=trained_slice,
        optimizer_class=nn.AdamW,
        batch_size=batch_size,
    )


def test_scalar_sums_of_products_become_matmuls(monkeypatch):
    matmul_calls = []
    emit_matmul = matmul.emit_matmul
    monkeypatch.setattr(matmul, "emit_matmul", lambda *args: matmul_calls.append(args) or emit_matmul(*args))
    monkeypatch.setattr(cache, "compiled_programs", {})
    nn.fit(TiedScalarNetwork(), np.ones((16, 9)), np.ones((16, 9)), epochs=1, compiled=True)
    assert len(matmul_calls) == 5  # two forward, one backward, and two for the weights' gradient


class LoopDropoutModel(nn.Module):
    def __init__(self, loop_name):
        self.w, self.dropout, self.loop_name = Value(0.5), nn.Dropout(0.5), loop_name

    def forward(self, x):
        if self.loop_name == "scan":
            return tg.scan(lambda total, xi: (total + self.dropout(self.w * xi), None), 0.0, x)[0]
        return tg.while_loop(
            lambda state: state[0] < x[0],
            lambda state: (state[0] + 1, state[1] + self.dropout(self.w)),
            (-9, 0),
        )[1]


def test_dropout_is_resampled_in_each_loop_iteration():
    assert_compiled_matches_eager(lambda: LoopDropoutModel("scan"), (10,), 1)
    with pytest.raises(tg.TraceError):
        nn.fit(LoopDropoutModel("while_loop"), np.ones((8, 2)), np.ones(8), epochs=1, compiled=True)


@pytest.mark.parametrize("row_count", [1, 8])
def test_the_sigmoid_in_training_is_accurate_in_both_tails(row_count):
    model = nn.MLP(1, [1], output_activation="sigmoid")
    magnitudes = [
        0,
        1e-300,
        1e-9,
        *np.linspace(0.1, 1.5, 15),
        5,
        20,
        11.97,
        12,
        12.01,
        36,
        49.9,
        51,
        300,
        700,
        711,
        1e17,
        1e308,
    ]
    for x in [*magnitudes, *np.negative(magnitudes)]:
        model.load_state_dict(dict(zip(model.state_dict(), [np.ones((1, 1)), np.zeros(1)])))
        settings = {
            "loss": lambda out, _: out,
            "epochs": 1,
            "batch_size": row_count,
            "lr": 0,
            "compiled": True,
        }
        history = nn.fit(model, [[x]] * row_count, [0] * row_count, **settings)
        expected = 1 / (1 + mpmath.exp(-mpmath.mpf(x)))
        assert_close(history.loss[0], float(expected), 1e-15 * max(1, min(abs(x), 700) / 10), 1e-308)


@pytest.mark.parametrize(("row_count", "output_count"), [(1, 1), (1, 5), (8, 1)])
def test_loss_that_amplifies_rounding_of_a_saturated_sigmoid(row_count, output_count):
    model = nn.Layer(1, output_count, "sigmoid", bias=False, weights=[[1.0]] * output_count)
    for x in np.linspace(8, 38, 61) + 0.3:
        data, settings = (
            ([[x]] * row_count, [[0] * output_count] * row_count),
            {"batch_size": row_count, "epochs": 1, "lr": 0},
        )
        losses = [
            nn.fit(model, *data, loss="binary_cross_entropy", compiled=compiled, **settings).loss
            for compiled in (True, False)
        ]
        assert_close(*losses, 1e-10)


def test_custom_loss_and_optimizer():
    class ClippedSGD(nn.Optimizer):
        def update(self, value, grad, state, lr, step):
            return value - lr / step * tg.clip(grad, -0.1, 0.1), []

    def loss(out, target):  # the untaken branch has a NaN derivative
        return tg.where(out > 0, out * tg.sqrt(out), -out) + (out - target) ** 2

    assert_compiled_matches_eager(
        lambda: nn.MLP(8, [8, 1]), (8,), 1, loss=loss, optimizer_class=ClippedSGD, batch_size=5
    )


def test_settings_changed_between_calls_and_between_epochs():
    results = []
    for compiled in (False, True):
        model, penalty = nn.MLP(1, [3, 1], seed=0), [0.1]
        optimizer = nn.SGD(model.parameters(), 0.1, momentum=0.5)

        def loss(out, target, model=model, penalty=penalty):
            return nn.mse(out, target) + penalty[0] * sum(p * p for p in model.parameters())

        def change_settings(history, model=model, optimizer=optimizer, penalty=penalty):
            optimizer.lr /= 2
            optimizer.momentum /= 2
            penalty[0] /= 2
            model.parameters()[0].data += 1

        for until in (None, change_settings, None):
            nn.fit(
                model,
                [1, 2],
                [0, 1],
                loss=loss,
                optimizer=optimizer,
                epochs=3,
                until=until,
                compiled=compiled,
            )
            optimizer.lr *= 0.9
        results.append(get_parameter_data(model))
    assert_close(*results)


class RandomMaskModel(nn.Module):
    def __init__(self):
        self.layer, self.generator = nn.Layer(1, 2), random.Random(0)

    def forward(self, x):
        return sum(h * (self.generator.random() < 0.999) for h in self.layer(x))


class CallCountingModel(RandomMaskModel):
    calls = 0

    def forward(self, x):
        self.calls += 1
        return self.layer(x)[self.calls > 100]


class DataReadingModel(RandomMaskModel):
    def forward(self, x):
        return self.layer(x)[0] * self.layer.neurons[0].w[0].data


@pytest.mark.parametrize(
    ("model_class", "problem"), [(RandomMaskModel, "random"), (CallCountingModel, "calls")]
)
def test_an_impure_model_runs_eagerly_or_is_rejected(model_class, problem):
    history = nn.fit(nn.Sequential(model_class()), [1], [0], epochs=2000)
    assert not history.compiled and "model" in history.reason
    line_number = model_class.forward.__code__.co_firstlineno + 1
    with pytest.raises(tg.TraceError, match=f"line {line_number}: .*{problem}"):
        nn.fit(nn.Sequential(model_class()), [1], [0], compiled=True)


class GradientDecaySGD(nn.SGD):
    def zero_grad(self):
        for parameter in self.params:
            parameter.grad *= 0.5


class NormalisedSGD(nn.Optimizer):
    def update(self, value, grad, state, lr, step):
        return value - lr * grad / np.sqrt(np.sum(grad * grad)), []


class StepReadingSGD(nn.Optimizer):
    def update(self, value, grad, state, lr, step):
        return value - lr * grad / (1 + self.steps), []


class NoisyModel(RandomMaskModel):
    def forward(self, x):
        return sum(h * self.generator.random() for h in self.layer(x))


@pytest.mark.parametrize(
    ("model_class", "optimizer_class"),
    [
        (DataReadingModel, GradientDecaySGD),
        (DataReadingModel, NormalisedSGD),
        (DataReadingModel, StepReadingSGD),
        (NoisyModel, nn.SGD),
    ],
)
def test_eager_fallback_matches_eager_training(model_class, optimizer_class):
    results = []
    for compiled in (None, False):
        random.seed(0)
        model = model_class()
        optimizer = optimizer_class(model.parameters(), 0.01)
        options = {"loss": lambda out, target: (out - target) ** 2, "epochs": 2000, "compiled": compiled}
        history = nn.fit(model, [1], [0.5], optimizer=optimizer, **options)
        assert not history.compiled and "small" not in history.reason
        results.append([*get_parameter_data(model), *model.predict(np.ones(10_000), compiled=compiled)[:3]])
    assert_close(*results, 1e-13)


def test_parameter_data_is_current_during_training():
    assert_compiled_matches_eager(DataReadingModel, (1,), 1)


def test_invalid_target_is_rejected_inside_a_custom_loss():
    with pytest.raises(ValueError, match="-1 or 1"):
        nn.fit(nn.Neuron(1), [1, 2], [1, 0], loss=lambda out, t: nn.hinge(out, t), compiled=True)


def test_parameters_of_a_value_subclass():
    class Parameter(Value):
        pass

    assert_compiled_matches_eager(lambda: nn.Neuron(2, weights=[Parameter(0.1), Parameter(0.2)]), (2,), 1)


def test_a_precomputed_weight_falls_back_to_eager():
    shared = Value(0.5)
    model = nn.Neuron(2, weights=[shared, shared * 2])
    assert not nn.fit(model, [[1, 2]], [0], epochs=3000).compiled
    with pytest.raises(tg.TraceError, match="earlier"):
        nn.fit(model, [[1, 2]], [0], compiled=True)


def test_a_layer_on_constant_inputs_still_trains():
    class OffsetModel(nn.Module):
        def __init__(self):
            self.layer = nn.Layer(2, 1, bias=False)

        def forward(self, x):
            return x[0] + self.layer([0.5, -1.0])

    assert_compiled_matches_eager(OffsetModel, (1,), 1)


def test_fit_compiles_by_default_only_for_long_runs():
    assert [nn.fit(nn.Neuron(1), [1], [0], epochs=epochs).compiled for epochs in (10, 10_000)] == [
        False,
        True,
    ]
