"""Modules and layers: parameter discovery, initialisation, shapes and argument validation."""

import random

import numpy as np
import pytest
from support import get_parameter_data

from tinygrad_lite import Value, nn


class CustomModule(nn.Module):
    def __init__(self):
        self.scale = Value(2.0)
        self.table = {"rows": [[Value(1.0), Value(3.0)]]}
        self.neurons = [nn.Neuron(2, seed=0)]
        self.scale_alias = self.scale
        self.self_reference = self
        self.data = np.ones(3)

    def forward(self, x):
        return self.scale * self.neurons[0](x)


def test_custom_module_lists_each_parameter_once():
    model = CustomModule()
    assert len(model.parameters()) == 6
    shapes = {key: array.shape for key, array in model.state_dict().items()}
    assert shapes == {
        "scale": (),
        "table.rows": (1, 2),
        "neurons.0.weight": (1, 2),
        "neurons.0.bias": (1,),
        "scale_alias": (),
    }


def test_layer_calls_neuron_subclasses():
    class NegatedNeuron(nn.Neuron):
        def forward(self, x):
            return -super().forward(x)

    layer = nn.Layer(1, 2, "linear", weights=[[2], [2]])
    layer.neurons[1] = NegatedNeuron(1, "linear", weights=[2])
    assert layer.predict([[3]]).tolist() == [[6, -6]]


def test_a_weight_may_be_a_plain_number_or_computed():
    layer = nn.Layer(1, 2, "linear")
    scale = Value(2.0)
    layer.neurons[0].w = [5.0]
    layer.neurons[1].w = [scale * scale]
    first_output, second_output = layer([3])
    second_output.backward()
    assert (first_output.data, second_output.data, scale.grad) == (15, 12, 12)


def test_seed_determines_the_initial_weights():
    assert get_parameter_data(nn.MLP(2, [3, 1], seed=1)) == get_parameter_data(nn.MLP(2, [3, 1], seed=1))
    assert get_parameter_data(nn.MLP(2, [3, 1], seed=1)) != get_parameter_data(nn.MLP(2, [3, 1], seed=2))
    random.seed(5)
    expected = get_parameter_data(nn.MLP(2, [3, 1]))
    random.seed(5)
    assert get_parameter_data(nn.MLP(2, [3, 1])) == expected


@pytest.mark.parametrize(("activation", "variance"), [("relu", 2 / 50), ("tanh", 2 / 250)])
def test_initial_weight_variance_depends_on_the_activation(activation, variance):
    assert nn.Layer(50, 200, activation, seed=0).state_dict()["weight"].var() == pytest.approx(
        variance, rel=0.05
    )


def test_shapes_and_repr():
    assert isinstance(nn.MLP(2, [1, 1])([1, 2]), Value)
    assert [len(nn.MLP(2, [3, 2], bias=bias).parameters()) for bias in (True, "shared", False)] == [
        17,
        14,
        12,
    ]
    assert nn.MLP(2, [3, 2]).predict([[1, 2]] * 5).shape == (5, 2)
    assert nn.MLP(1, [3, 1]).predict([1, 2]).shape == (2,)
    assert repr(nn.MLP(2, [3, 1], "relu")) == "MLP(Layer(2 → 3, relu), Layer(3 → 1, linear))"


def test_micrograd_training_loop_gives_the_same_parameters():
    micrograd_model = pytest.importorskip("micrograd.nn").MLP(2, [16, 16, 1])
    tinygrad_lite_model = nn.MLP(2, [16, 16, 1], activation="relu")
    for parameter, micrograd_parameter in zip(
        tinygrad_lite_model.parameters(), micrograd_model.parameters(), strict=True
    ):
        parameter.data = micrograd_parameter.data
    for model in (tinygrad_lite_model, micrograd_model):
        value_type = type(model.parameters()[0])
        for _ in range(3):
            scores = [model(list(map(value_type, row))) for row in np.array([[0.5, -1], [2, 0.3]])]
            loss = sum((1 + -y * score).relu() for y, score in zip(np.array([1, -1]), scores))
            loss += 1e-4 * sum(parameter * parameter for parameter in model.parameters())
            model.zero_grad()
            loss.backward()
            for parameter in model.parameters():
                parameter.data -= 0.05 * parameter.grad
    assert get_parameter_data(tinygrad_lite_model) == pytest.approx(
        get_parameter_data(micrograd_model), rel=1e-9
    )


@pytest.mark.parametrize(
    ("run_invalid_call", "message"),
    [
        (lambda: nn.MLP(2, [3, 1])([1, 2, 3]), "expected 2 input.*got 3"),
        (lambda: nn.MLP(2, []), "layer sizes"),
        (lambda: nn.MLP(2, [0]), "at least 1"),
        (lambda: nn.MLP(2, [2], "swish"), "one of"),
        (lambda: nn.MLP(2, [1], weights=[[[1, 2, 3]]]), "expected 2.*got 3"),
        (lambda: nn.Layer(10**6, 10**6), "10,000,000"),
        (lambda: nn.MLP(2, [3000] * 1000), "10,000,000"),
        (lambda: nn.DAG([(1, 2), (2, 3), (3, 2)]), "cycle"),
        (lambda: nn.Conv2d(2, 1, 3)([[1, 2], [3, 4]]), "2 channel"),
        (lambda: nn.RNN(2, 2)([]), "one or more steps"),
        (lambda: nn.mse([1, 2], [1]), "2 output.*1 target"),
        (lambda: nn.SGD([Value(1) * 2]), "leaf"),
        (lambda: nn.SGD([Value(1)], lr=-1), "0 or more"),
        (lambda: nn.Neuron(1).save("/no/such/directory/m"), "/no/such/directory/m"),
    ],
)
def test_invalid_arguments_raise_descriptive_errors(run_invalid_call, message):
    with pytest.raises((TypeError, ValueError, OSError), match=message):
        run_invalid_call()
