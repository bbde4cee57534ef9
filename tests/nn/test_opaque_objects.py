"""`load` compares the objects that the forward pass reads and that `save` cannot store."""

import array
import io
import statistics
from pathlib import Path, PurePosixPath

import numpy as np
import pandas as pd
import pytest
from support import get_parameter_data

from tinygrad_lite import Value, nn

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.filterwarnings("ignore:the file will not hold")


def create_torch_layer(weight):
    layer = torch.nn.Linear(1, 1, bias=False)
    torch.nn.init.constant_(layer.weight, weight)
    return layer


class TorchGain(torch.nn.Module):
    def __init__(self, weight):
        super().__init__()
        self.layer = create_torch_layer(weight)

    def forward(self, x):
        return self.layer(x)


def create_dates(day):
    return pd.to_datetime([f"2020-01-0{day}"], utc=True)


# For each type: a function that creates an object from an integer, and one that reads a number from it.
OBJECTS = {
    "Path": (lambda k: Path("secret" * k), lambda path: len(path.name)),
    "PurePosixPath": (lambda k: PurePosixPath("secret" * k), lambda path: len(str(path))),
    "poly1d": (lambda k: np.poly1d([k, 1]), lambda polynomial: polynomial(2.0)),
    "Polynomial": (lambda k: np.polynomial.Polynomial([1, k]), lambda polynomial: polynomial(2.0)),
    "Tensor": (lambda k: torch.tensor([k], dtype=torch.bfloat16), lambda tensor: float(tensor[0])),
    "Parameter": (lambda k: torch.nn.Parameter(torch.tensor(1.0 * k)), lambda tensor: tensor.item()),
    "Linear": (create_torch_layer, lambda layer: layer(torch.ones(1)).item()),
    "torch subclass": (TorchGain, lambda layer: layer(torch.ones(1)).item()),
    "NormalDist": (statistics.NormalDist, lambda distribution: distribution.cdf(0.5)),
    "array": (lambda k: array.array("d", [k]), lambda numbers: numbers[0]),
    "MaskedArray": (lambda k: np.ma.masked_equal([2.0, 3.0], k), lambda numbers: numbers.sum()),
    "Index": (lambda k: pd.Index([k]), lambda index: index[0]),
    "in a list": (lambda k: [1.0, np.poly1d([k])], lambda elements: elements[1](0.0)),
    "in a dict": (lambda k: {"path": Path("secret" * k)}, lambda settings: len(settings["path"].name)),
    "Series of dates": (lambda k: pd.Series(create_dates(k)), lambda dates: dates.dt.day.sum()),
    "column of dates": (
        lambda k: pd.DataFrame({"date": create_dates(k)}),
        lambda table: table["date"].dt.day.sum(),
    ),
    "table with dates": (
        lambda k: pd.DataFrame({"date": create_dates(1), "gain": [k]}),
        lambda table: table.select_dtypes("number").sum().sum(),
    ),
}


def build_attribute_model(component, read_number):
    class Model(nn.Module):
        def __init__(self):
            self.layer = nn.Neuron(1, "linear")
            self.component = component

        def forward(self, x):
            return self.layer(x) * float(read_number(self.component))

    return Model()


def build_closure_model(component, read_number):
    return nn.Sequential(nn.Neuron(1, "linear"), lambda y: y * float(read_number(component)))


@pytest.mark.parametrize(
    ("build_model", "type_name"),
    [
        *((build_attribute_model, type_name) for type_name in OBJECTS),
        *(
            (build_closure_model, type_name)
            for type_name in ("Path", "poly1d", "Tensor", "torch subclass", "in a list")
        ),
    ],
)
def test_an_equal_object_loads_and_a_different_one_is_rejected(build_model, type_name, tmp_path):
    create_object, read_number = OBJECTS[type_name]
    model = build_model(create_object(2), read_number)
    expected = model.predict([[1.0]]).tolist()
    model.save(tmp_path / "model")
    assert b"secret" not in (tmp_path / "model").read_bytes()
    loaded_model = build_model(create_object(2), read_number).load(tmp_path / "model")
    assert loaded_model.predict([[1.0]]).tolist() == expected

    other_model = build_model(create_object(3), read_number)
    initial_parameters = get_parameter_data(other_model)
    with pytest.raises(ValueError, match=r"component.* in the file"):
        other_model.load(tmp_path / "model")
    assert get_parameter_data(other_model) == initial_parameters


@pytest.mark.parametrize("replacement", [None, [2.0], iter([2.0])])
def test_an_object_of_another_type_is_rejected(replacement, tmp_path):
    read_number = OBJECTS["Tensor"][1]
    build_attribute_model(torch.tensor([2.0]), read_number).save(tmp_path / "model")
    with pytest.raises(ValueError, match="component is a Tensor with the digest"):
        build_attribute_model(replacement, read_number).load(tmp_path / "model")


def test_an_included_path_is_restored_and_an_unread_one_is_ignored(tmp_path):
    create_path, read_number = OBJECTS["Path"]
    model = build_attribute_model(create_path(2), read_number)
    other_model = build_attribute_model(create_path(3), read_number)
    model.output_directory = Path("first")
    other_model.output_directory = Path("second")
    model.save(tmp_path / "model", include=["component"])
    other_model.load(tmp_path / "model")
    assert (other_model.component, other_model.output_directory) == (model.component, Path("second"))


class LazyModel(nn.Module):
    def __init__(self, log_file):
        self.weight = Value(1.0)
        self.cached_gain = None
        self.inputs = array.array("d")
        self.log_file = log_file

    def forward(self, x):
        if self.cached_gain is None:
            self.cached_gain = torch.tensor([3.0])
        self.inputs.append(x[0])
        self.log_file.write("forward")
        return self.weight * float(self.cached_gain[0])


def test_caches_logs_and_streams_do_not_prevent_loading(tmp_path):
    model = LazyModel(io.StringIO())
    model.weight.data = 2.0
    model([1.0])
    model.save(tmp_path / "model")
    assert LazyModel(io.StringIO()).load(tmp_path / "model")([1.0]).data == 6.0
