"""Round trips through `save` and `load`, older formats, and rejection of mismatched models."""

import collections
import copy
import dataclasses
import functools
import json
import os
import pickle
import random
import types

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings, strategies
from safetensors.numpy import load_file, save_file
from saved_models import SequenceModel
from sklearn.preprocessing import StandardScaler
from support import ROOT, get_parameter_data, needs_llvm

import tinygrad_lite as tg
from tinygrad_lite import Value, nn

X = np.random.default_rng(0).normal(size=(6, 2))
Y = X[:, ::-1] ** 2


def test_saving_and_pickling_are_bit_exact(tmp_path):
    model = nn.MLP(2, [3, 1], seed=0)
    model.save(tmp_path / "m")
    assert get_parameter_data(nn.MLP(2, [3, 1]).load(tmp_path / "m")) == get_parameter_data(model)
    assert pickle.loads(pickle.dumps(model)).predict([1, 2]) == model.predict([1, 2])


def test_format_version_1_loads():
    model = nn.MLP(2, [1]).load(ROOT / "tests/figures/format_1.safetensors")
    assert get_parameter_data(model) == [0.1, -2.5, 3.0]


@pytest.mark.parametrize("fault", ["truncated", "shape", "keys", "version", "NaN"])
def test_invalid_file_leaves_the_model_unchanged(fault, tmp_path):
    model = nn.MLP(2, [3, 1], seed=0)
    state = nn.MLP(2, [3, 1]).state_dict()
    path = tmp_path / "m"
    state |= {
        "shape": {"layers.1.bias": np.zeros(2)},
        "keys": {"x": np.zeros(1)},
        "NaN": {"layers.1.bias": np.full(1, np.nan)},
    }.get(fault, {})
    save_file(state, path, {"tinygrad_lite_format_version": "99" if fault == "version" else "1"})
    if fault == "truncated":
        path.write_bytes(path.read_bytes()[:-5])
    with pytest.raises(ValueError, match=fault):
        model.load(path)
    assert get_parameter_data(model) == get_parameter_data(nn.MLP(2, [3, 1], seed=0))


@pytest.mark.parametrize("failure", [OSError(28, "No space left on device"), KeyboardInterrupt()])
def test_failed_save_preserves_the_existing_file(failure, tmp_path, monkeypatch):
    def raise_failure(descriptor):
        raise failure

    (tmp_path / "m").write_bytes(b"old")
    monkeypatch.setattr(os, "fsync", raise_failure)
    with pytest.raises(type(failure)):
        nn.Neuron(1).save(tmp_path / "m")
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"old"]


def build_format_2_model():
    model = Scaled(nn.MLP(2, [2, 2], Sloped(), "softmax"))
    return model, nn.Adam(model.parameters())


def test_format_version_2_loads():
    model, optimizer = build_format_2_model()
    model.load(ROOT / "tests/figures/format_2.safetensors", optimizer)
    assert get_parameter_data(model) == [k / 10 for k in range(13)]
    assert (model.mean.tolist(), model.gain, optimizer.steps, optimizer.lr) == ([1, 2], 3, 7, 0.5)
    assert optimizer.state.tolist() == np.arange(26).reshape(2, 13).tolist()
    assert model.predict(pd.DataFrame({"b": [5], "a": [4]})).tolist() == model.predict([[4, 5]]).tolist()


@pytest.mark.filterwarnings("ignore:the file has no numbers for ..extra.offset")
@pytest.mark.parametrize("name", ["2_python_3.11", "2_python_3.14", "2_python_3.15", "3"])
def test_model_with_lambdas_loads_across_python_versions(name):
    path = ROOT / f"tests/figures/format_{name}.safetensors"
    model = SequenceModel()
    model.load(path, optimizer := nn.Adam(model.parameters()))
    assert model([1.0, 2.0, 3.0]).data == pytest.approx(2.4920342660017534)  # from the release that saved it
    assert model.out_dir == ("default" if name == "3" else "saved")
    assert (optimizer.lr, optimizer.state[:, :-1].min()) == (0.5, 0.25)
    with pytest.raises(ValueError, match=r"body\.layers\.2"):
        SequenceModel(lambda states: states[0]).load(path)


def test_parameters_missing_from_a_version_2_file_cause_a_warning():
    with pytest.warns(UserWarning, match=r"no numbers for \['extra.offset'\]"):
        SequenceModel().load(ROOT / "tests/figures/format_2_python_3.11.safetensors")


class Sloped(nn.Module):
    """A parametric ReLU. The format 2 fixture contains the class and attribute names."""

    def __init__(self):
        self.slope = Value(random.random())

    def forward(self, x):
        return tg.leaky_relu(x, self.slope)


class Scaled(nn.Module):
    """Scales the inputs of `inner`. The format 2 fixture contains the class and attribute names."""

    def __init__(self, inner):
        self.inner = inner
        self.mean = np.array([random.random(), 0])
        self.gain = random.random()

    def forward(self, x):
        return self.inner([self.gain * (a - b) for a, b in zip(x, self.mean)])


class OffsetSequential(nn.Sequential):
    def __init__(self, inner):
        super().__init__(inner)
        self.offset = Value(random.random())

    def forward(self, x):
        return [y + self.offset for y in super().forward(x)]


@dataclasses.dataclass(slots=True)
class SlottedContainer:
    module: object


class ObjectContainer:
    def __init__(self, module):
        self.module = module

    def call_module(self, x):
        return self.module(x)


CONTAINER_ACCESSORS = {
    "dict": (lambda module: {3: module, "k": 2.0}, lambda container: container[3]),
    "tuple": (lambda module: (1, module), lambda container: container[1]),
    "deque": (lambda module: collections.deque([module]), lambda container: container[0]),
    "namespace": (lambda module: types.SimpleNamespace(module=module), lambda container: container.module),
    "slots": (SlottedContainer, lambda container: container.module),
    "object": (ObjectContainer, lambda container: container.module),
    "method": (lambda module: ObjectContainer(module).call_module, lambda container: container),
    "partial": (
        lambda module: functools.partial(ObjectContainer.call_module, ObjectContainer(module)),
        lambda container: container,
    ),
}


class ContainerModule(nn.Module):
    def __init__(self, container_name, inner):
        self.container_name = container_name
        self.container = CONTAINER_ACCESSORS[container_name][0](inner)

    def forward(self, x):
        self.cache = {
            "x": list(x),
            "out": CONTAINER_ACCESSORS[self.container_name][1](self.container)(x),
            "pair": (x[0], x[0] * Value(1)),
        }
        return self.cache["out"]


def append_tied_layers(inner):
    return nn.Sequential(inner, layer := nn.Layer(2, 2, bias="shared"), layer)


WRAPPERS = [
    Scaled,
    OffsetSequential,
    append_tied_layers,
    *(functools.partial(ContainerModule, container_name) for container_name in CONTAINER_ACCESSORS),
]
BASE_MODEL_BUILDERS = [
    lambda: nn.MLP(2, [3, 2], Sloped()),
    lambda: nn.Layer(2, 2, "softmax", bias=False),
    lambda: nn.DAG([("a", "c"), ("b", "c"), ("c", "d"), ("a", "e")]),
    lambda: nn.Sequential(lambda x: [[x[0]], [x[1]]], nn.RNN(1, 2, Sloped(), last=True)),
    lambda: nn.Sequential(lambda x: [x], nn.Conv2d(1, 1, 1, activation=Sloped()), nn.Flatten()),
]


@settings(max_examples=100)
@given(
    strategies.sampled_from(BASE_MODEL_BUILDERS),
    strategies.lists(strategies.sampled_from(WRAPPERS), max_size=4),
)
def test_randomly_nested_modules_round_trip(tmp_path_factory, build_base_model, wrappers):
    def build_model():
        return functools.reduce(lambda inner, wrap_module: wrap_module(inner), wrappers, build_base_model())

    model = build_model()
    path = tmp_path_factory.getbasetemp() / "nest"
    parameter_count = len(model.parameters())
    output_sum = tg.total(model(X[0].tolist()))
    output_sum.backward()
    assert len(model.parameters()) == parameter_count >= len(build_base_model().parameters())
    nn.fit(model, X, Y, epochs=2, loss=nn.mse)
    model.save(path)
    assert build_model().load(path).predict(X).tolist() == model.predict(X).tolist()


class StandardizedModel(nn.Module):
    shift = Value(0.0)

    def __init__(self):
        self.layer = nn.Layer(2, 1)
        self.scaler = StandardScaler()
        self.deviations = None
        self.generator = random.Random()

    def forward(self, x):
        return self.layer(self.scaler.transform([x])[0] * self.deviations["b"]) + self.shift


@pytest.mark.filterwarnings("error")
def test_fitted_scaler_series_and_class_attribute_are_restored(tmp_path):
    model = StandardizedModel()
    model.scaler.fit(X)
    model.deviations = pd.DataFrame(X, columns=["a", "b"]).std()
    model.shift.data = 2
    model.save(tmp_path / "m")
    expected = model.predict(X).tolist()
    model.shift.data = 0
    assert StandardizedModel().load(tmp_path / "m").predict(X).tolist() == expected


def test_weight_in_a_closure_is_restored(tmp_path):
    def build_model(slope):
        return nn.MLP(2, [2, 1], lambda x: tg.leaky_relu(x, slope))

    build_model(Value(0.3)).save(tmp_path / "m")
    build_model(slope := Value(0.9)).load(tmp_path / "m")
    assert slope.data == 0.3


def test_unsupported_attribute_causes_a_warning(tmp_path):
    model = nn.Sequential(nn.Layer(1, 1))
    model.source = iter([1.0])
    with pytest.warns(UserWarning, match="will not hold source"):
        model.save(tmp_path / "m")


def build_leaky_neuron(slope):
    return nn.Neuron(1, lambda x: tg.leaky_relu(x, slope))


@pytest.mark.parametrize(
    ("saved_model", "other_model", "message"),
    [
        (nn.MLP(2, [3, 1], "relu"), nn.MLP(2, [3, 1]), "activation is 'relu' in the file, and 'tanh' here"),
        (nn.DAG([(1, 3), (2, 3)]), nn.DAG([(2, 3), (1, 3)]), r"inputs is \[1, 2\]"),
        (nn.Conv2d(1, 1, 2), nn.Conv2d(1, 1, 2, stride=2), "stride"),
        (nn.RNN(1, 1), nn.RNN(1, 1, last=True), "last"),
        (nn.Sequential(nn.Layer(1, 2), tg.softmax), nn.Sequential(nn.Layer(1, 2)), "softmax in the file"),
        (
            nn.Sequential(nn.Conv2d(1, 1, 1), nn.MaxPool2d(2)),
            nn.Sequential(nn.Conv2d(1, 1, 1), nn.MaxPool2d(3)),
            "kernel",
        ),
        (nn.Neuron(1, lambda x: x.sin()), nn.Neuron(1, lambda x: x.cos()), "lambda with sin"),
        (nn.Neuron(1, lambda x: 2 * x), nn.Neuron(1, lambda x: 3 * x), r"lambda with \* 2"),
        (build_leaky_neuron(0.1), build_leaky_neuron(0.2), "slope is 0.1"),
    ],
)
def test_mismatched_model_is_rejected_but_its_weights_can_be_transferred(
    saved_model, other_model, message, tmp_path
):
    saved_model.save(tmp_path / "m")
    initial_parameters = get_parameter_data(other_model)
    with pytest.raises(ValueError, match=message):
        other_model.load(tmp_path / "m")
    assert get_parameter_data(other_model) == initial_parameters
    assert sorted(get_parameter_data(other_model.load_state_dict(load_file(tmp_path / "m")))) == sorted(
        get_parameter_data(saved_model)
    )


def test_version_1_file_loads_into_a_model_with_extra_parameters(tmp_path):
    save_file(nn.MLP(2, [2, 1], seed=0).state_dict(), tmp_path / "m", {"tinygrad_lite_format_version": "1"})
    with pytest.warns(UserWarning, match="no numbers for.*slope"):
        model = nn.MLP(2, [2, 1], Sloped()).load(tmp_path / "m")
    assert model.layers[1].neurons[0].w[1].data == nn.MLP(2, [2, 1], seed=0).layers[1].neurons[0].w[1].data


@pytest.mark.parametrize(
    ("dtype", "content"), [("BF16", b"\xc0\x3f"), ("F16", b"\x00\x3e"), ("F8_E5M2", b"\x3e")]
)
def test_tensor_dtype_is_converted_or_rejected(dtype, content, tmp_path):
    header = json.dumps(
        {"weight": {"dtype": dtype, "shape": [1, 1], "data_offsets": [0, len(content)]}}
    ).encode()
    (tmp_path / "m").write_bytes(len(header).to_bytes(8, "little") + header + content)
    if dtype == "F8_E5M2":
        with pytest.raises(ValueError, match="dtype F8_E5M2"):
            nn.Neuron(1, bias=False).load(tmp_path / "m")
    else:
        assert get_parameter_data(nn.Neuron(1, bias=False).load(tmp_path / "m")) == [1.5]


@pytest.mark.parametrize("compiled", [False, pytest.param(True, marks=needs_llvm)])
@pytest.mark.parametrize("optimizer_class", [nn.AdamW, functools.partial(nn.SGD, momentum=0.9)])
def test_resumed_training_is_bit_identical(optimizer_class, compiled, tmp_path):
    def train_model(model, optimizer, epochs):
        nn.fit(
            model, X, Y, optimizer=optimizer, epochs=epochs, batch_size=4, shuffle=False, compiled=compiled
        )

    uninterrupted_model, saved_model, resumed_model = (nn.MLP(2, [9, 2], seed=seed) for seed in (0, 0, 1))
    train_model(uninterrupted_model, optimizer_class(uninterrupted_model.parameters()[3:], 0.02), 6)
    train_model(saved_model, optimizer := optimizer_class(saved_model.parameters()[3:], 0.02), 3)
    saved_model.save(tmp_path / "m", optimizer)
    resumed_model.load(tmp_path / "m", optimizer := optimizer_class(resumed_model.parameters()[:2:-1], 0.5))
    train_model(resumed_model, optimizer, 3)
    assert get_parameter_data(resumed_model) == get_parameter_data(uninterrupted_model)


def test_mismatched_optimizer_leaves_the_model_unchanged(tmp_path):
    saved_model = nn.Neuron(2, seed=0)
    model = nn.Neuron(2, seed=1)
    saved_model.save(tmp_path / "with", nn.Adam(saved_model.parameters()))
    saved_model.save(tmp_path / "without")
    for name, optimizer, message in [
        ("with", nn.SGD(model.parameters()), "is Adam, and this is SGD"),
        ("with", nn.Adam(model.w), "3 parameter"),
        ("without", nn.Adam(model.parameters()), "no optimiser"),
    ]:
        with pytest.raises(ValueError, match=message):
            model.load(tmp_path / name, optimizer)
    assert get_parameter_data(model) == get_parameter_data(nn.Neuron(2, seed=1))


class ComputedWeightModel(nn.Module):
    def __init__(self):
        self.w = [Value(random.gauss(0, 1)) * 0.1 for _ in range(2)]
        self.b = Value(0.0)

    def forward(self, x):
        return tg.dot(self.w, x, self.b)


def build_layer_with_computed_weight():
    layer = nn.Layer(2, 1)
    layer.neurons[0].w = [0.1 * Value(1.0), Value(1.0)]
    return layer


@pytest.mark.parametrize(
    "build_model",
    [
        ComputedWeightModel,
        lambda: copy.deepcopy(OffsetSequential(ComputedWeightModel())),
        build_layer_with_computed_weight,
    ],
)
@pytest.mark.parametrize(
    "use_model",
    [nn.Module.parameters, lambda model: model.save("m"), lambda model: nn.fit(model, X, Y[:, 0])],
)
def test_computed_weight_is_rejected_with_advice(build_model, use_model, in_temporary_directory):
    with pytest.raises(TypeError, match=r"w\.0 was computed.*Value\(number \* 0\.1\)"):
        use_model(build_model())


def test_fit_rejects_a_computed_weight_assigned_after_init():
    model = ComputedWeightModel()
    model.w = [Value(1.0), Value(1.0)]
    nn.fit(model, X, Y[:, 0], epochs=1)
    model.b = Value(1.0) / 2
    with pytest.raises(TypeError, match="b was computed"):
        nn.fit(model, X, Y[:, 0])


def build_closure_model(encoder, scale):
    class Net(nn.Module):
        def __init__(self):
            self.head = nn.Layer(2, 1)

        def extract_features(self, x):
            return [scale * feature for feature in encoder(x)]

        def forward(self, x):
            return self.head(self.extract_features(x))

    return Net()


def test_closure_variables_of_forward_are_restored_or_compared(tmp_path):
    model = build_closure_model(nn.Layer(2, 2), 1.0)
    model.save(tmp_path / "m")
    assert (
        build_closure_model(nn.Layer(2, 2), 1.0).load(tmp_path / "m").predict(X) == model.predict(X)
    ).all()
    with pytest.raises(ValueError, match=r"scale is 1\.0 in the file, and 5\.0 here"):
        build_closure_model(nn.Layer(2, 2), 5.0).load(tmp_path / "m")


class BiasedComponent(nn.Module):
    def __init__(self, component):
        self.bias = Value(0.0)
        self.component = component

    def forward(self, x):
        return self.component(x) + self.bias


def test_values_in_a_series_are_parameters_and_are_saved(tmp_path):
    model = BiasedComponent(pd.Series({"a": Value(1.5), "b": Value(2.5)}))
    assert get_parameter_data(model) == [0, 1.5, 2.5]
    model.save(tmp_path / "m")
    assert get_parameter_data(
        BiasedComponent(pd.Series({"a": Value(0), "b": Value(0)})).load(tmp_path / "m")
    ) == [
        0,
        1.5,
        2.5,
    ]


def test_callable_object_is_restored_or_causes_a_warning(tmp_path):
    from scipy.interpolate import CubicSpline

    BiasedComponent(CubicSpline([0, 1, 2], [0, 1, 4])).save(tmp_path / "m")
    assert BiasedComponent(CubicSpline([0, 1, 2], [0, 0, 0])).load(tmp_path / "m").component(1.5) == 2.25
    with pytest.warns(UserWarning, match="component .a poly1d"):
        BiasedComponent(np.poly1d([1, 2])).save(tmp_path / "m")


def test_activation_name_and_value_method_are_equivalent(tmp_path):
    nn.MLP(2, [2, 1], seed=0).save(tmp_path / "m")
    assert get_parameter_data(nn.MLP(2, [2, 1], Value.tanh).load(tmp_path / "m")) == get_parameter_data(
        nn.MLP(2, [2, 1], seed=0)
    )
