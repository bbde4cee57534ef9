"""`save` writes the data that the forward pass reads, and other data only through `include`."""

import dataclasses
import datetime
import functools
import json
import logging
import operator
import random
from collections import UserDict, defaultdict, namedtuple
from fractions import Fraction
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from safetensors import safe_open
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import tinygrad_lite as tg
from tinygrad_lite import Value, nn

pytestmark = pytest.mark.filterwarnings("ignore:the file will not hold")
ROWS = [[1.0, 2.0], [-3.0, 0.5]]
SETTING_NAME = "gain"
GAIN_GETTER = operator.attrgetter("gain")
Settings = namedtuple("Settings", "gain token")


@dataclasses.dataclass(slots=True)
class Config:
    gain: float
    token: str

    def scale(self, x):
        return self.gain * x


def forward_arguments(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        return function(*args, **kwargs)

    return wrapper


def get_gain(model):
    return model.gain


def get_keyword_gain(gain, **unused):
    return gain


def get_extra_gain(**settings):
    return settings["nested"]["gain"]


def get_setting(settings):
    return settings["gain"]


def match_gain(config):
    match config:
        case Config(gain):
            return gain


class Base(nn.Module):
    """Each container holds a `gain`, which a subclass may read, and a `secret`, which none does."""

    def __init__(self, gain, secret):
        self.layer = nn.Layer(2, 1, seed=0)
        self.gain = gain
        self.gain_2 = gain
        self.api_token = secret
        self.data = pd.DataFrame({"name": [secret], "gain": [gain]})
        self.settings = {"gain": gain, "token": secret, "nested": {"gain": gain, "token": secret}}
        self.user_dict = UserDict(self.settings)
        self.frozen = frozendict(self.settings)
        self.default_dict = defaultdict(float, self.settings)
        self.namespace = SimpleNamespace(gain=gain, token=secret)
        self.config = Config(gain, secret)
        self.configs = [Config(gain, secret), Config(gain, secret)]
        self.named_tuple = Settings(1.0, secret)
        self.pair = (self.layer, secret)
        self.log = [secret]
        self.last_input = secret
        self.layer.owner = secret
        self.callback = functools.partial(print, secret)
        self.closure = lambda: (secret, "constant-in-unread-code")
        self.features = ["gain"]
        self.records = [{"gain": gain, "token": secret}, {"gain": 2 * gain, "token": secret}]
        self.blocks = [{"layer": nn.Layer(1, 1, seed=0), "gain": gain, "token": secret}]
        self.get_by_keyword = functools.partial(get_setting, settings={"gain": 2, "token": secret})
        self.series = pd.Series([gain])
        self.get_closure_gain = lambda: self.gain

    @property
    def doubled_gain(self):
        return 2 * self.gain

    @functools.cache  # noqa: B019
    def get_cached_gain(self):
        return self.gain

    @forward_arguments
    def get_decorated_gain(self):
        return self.gain

    def get_inherited_gain(self):
        return self.gain

    def upload(self):
        return self.api_token


READ_EXPRESSIONS = [
    "self.gain",
    "self.doubled_gain",
    "self.get_cached_gain()",
    "self.get_decorated_gain()",
    "super().get_inherited_gain()",
    "self.get_closure_gain()",
    "get_gain(self)",
    "match_gain(self.config)",
    "operator.attrgetter('config.gain')(self)",
    "GAIN_GETTER(self)",
    "get_gain(model=self)",
    "getattr(self, 'gain')",
    "getattr(self, f'gain_{len(x)}')",
    "getattr(self, 'gain_' + str(len(x)))",
    "getattr(self, 'GAIN'.lower())",
    "vars(self)['gain']",
    "self.series.add(1.0).sum()",
    "self.__dict__.get('gain')",
    "self.settings['gain']",
    "self.settings[SETTING_NAME]",
    "self.settings.get('gain', 1)",
    "alias['nested']['gain'] if (alias := self.settings) else 0",
    "self.user_dict['gain']",
    "self.frozen['gain']",
    "self.default_dict['gain']",
    "self.namespace.gain * self.named_tuple.gain",
    "self.config.scale(1.0)",
    "sum([config.gain for config in self.configs])",
    "sum(config.gain * item for config, item in zip(self.configs, x))",
    "self.data['gain'].mean()",
    "self.data.gain.iloc[0]",
    "self.gain if x[0] < -2 else 1.0",
    "self.gain * Value(1.0).data",
    "self.log.append(1) or self.gain",
    "(lambda: self.gain)()",
    "self.data.loc[0, 'gain']",
    "self.data.at[len(x) - 2, 'gain']",
    "self.data.loc[:, ['gain']].sum().sum()",
    "self.data.loc[self.data.gain > 0, self.features].sum().sum()",
    "self.data[['gain', 'gain']].sum().sum()",
    "self.data[['gain', 'gain', 'gain']].sum().sum()",
    "self.data[self.features].mean().iloc[0]",
    "self.data[self.data['gain'] > 0]['gain'].sum()",
    "self.data.iloc[0]['gain'] + self.data.loc[0].gain",
    "len(self.data) + self.data.shape[0] + len(self.data.index)",
    "self.records[0]['gain']",
    "self.records[1:][0]['gain'] + self.configs[1:][0].gain",
    "1 if 'weight' in self.data else self.data['gain'].sum()",
    "sum(gain for gain in (record['gain'] for record in self.records))",
    "sum([record['gain'] for record in self.records])",
    "sum([index * record['gain'] for index, record in enumerate(self.records)])",
    "sum([item * block['layer']([block['gain']]) for block, item in zip(self.blocks, x)])",
    "sum(record['gain'] * item for record, item in zip(self.records, x))",
    "dict(self.settings)['gain'] + self.settings.copy()['gain']",
    "{'gain': 1, **self.settings}['gain']",
    "({'gain': 1} | self.settings)['gain']",
    "get_keyword_gain(**self.settings)",
    "self.get_by_keyword()",
]


def create_class(expression):
    """The class is compiled from text, so it has no source file, as in an interactive session."""
    namespace = globals() | {"__name__": "user_script"}
    exec(f"class Net(Base):\n def forward(self, x):\n  return self.layer(x) * ({expression})", namespace)
    return namespace["Net"]


def read_file(path):
    with safe_open(path, framework="numpy") as file:
        tensors = {key: file.get_tensor(key).tolist() for key in file.keys()}  # noqa: SIM118
        return json.dumps([file.metadata(), tensors], sort_keys=True)


@pytest.mark.parametrize("expression", READ_EXPRESSIONS)
def test_read_data_is_restored_and_the_file_is_independent_of_unread_data(expression, tmp_path):
    model_class = create_class(expression)
    model = model_class(3.0, "first secret")
    model.save(tmp_path / "first")
    model_class(3.0, "second secret").save(tmp_path / "second")
    assert read_file(tmp_path / "first") == read_file(tmp_path / "second")
    assert "constant-in-unread-code" not in read_file(tmp_path / "first")

    loaded_model = model_class(5.0, "local").load(tmp_path / "first")
    assert loaded_model.predict(ROWS).tolist() == model.predict(ROWS).tolist()
    assert (
        loaded_model.api_token
        == loaded_model.settings["token"]
        == loaded_model.data["name"][0]
        == loaded_model.frozen["token"]
        == "local"
    )


@pytest.mark.parametrize(
    "expression",
    [
        "get_extra_gain(**self.settings)",
        "self.data.iloc[0, 1]",
        "self.data.iloc[0].iloc[1]",
        "self.data['GAIN'.lower()][0]",
        "self.data.select_dtypes('number').sum().sum()",
        "list(zip(self.records, x))[0][0]['gain']",
        "sum([pair[1]['gain'] for pair in enumerate(self.records)])",
        "max(self.records, key=lambda record: record['gain'])['gain']",
        "list({**self.settings}.values())[0]",
    ],
)
def test_a_read_that_cannot_be_narrowed_restores_the_whole_container(expression, tmp_path):
    model_class = create_class(expression)
    model = model_class(3.0, "saved")
    model.save(tmp_path / "model")
    loaded_model = model_class(5.0, "local").load(tmp_path / "model")
    assert loaded_model.predict(ROWS).tolist() == model.predict(ROWS).tolist()


@pytest.mark.parametrize(
    "statement",
    [
        "print(self.api_token, self.settings)",
        "logging.debug('%s', self.data)",
        "if len(x) != 2: raise ValueError(f'{len(x)} inputs for {self.settings}')",
        "assert len(x) == 2, self.api_token",
    ],
)
def test_data_that_only_a_message_reads_is_not_saved(statement, tmp_path):
    namespace = globals() | {"__name__": "user_script", "logging": logging}
    exec(f"class Net(Base):\n def forward(self, x):\n  {statement}\n  return self.layer(x)", namespace)
    namespace["Net"](3.0, "secret").save(tmp_path / "model")
    assert "secret" not in read_file(tmp_path / "model")


@pytest.mark.parametrize(
    "column", [pd.to_datetime(["2020-01-01"]), pd.array([None], dtype="Int64"), [Value(1.0)], [object()]]
)
@pytest.mark.parametrize(
    "expression", ["self.data['gain'].sum() + self.data['bias'].sum()", "len(self.data)"]
)
def test_read_columns_are_restored_beside_one_that_cannot_be_encoded(column, expression, tmp_path):
    model_class = create_class(expression)
    model = model_class(3.0, "secret")
    loaded_model = model_class(5.0, "local")
    model.data = model.data.assign(extra=column, bias=1)
    loaded_model.data = loaded_model.data.assign(extra=column, bias=2)
    model.save(tmp_path / "model")
    assert "secret" not in read_file(tmp_path / "model")
    assert loaded_model.load(tmp_path / "model").predict(ROWS).tolist() == model.predict(ROWS).tolist()
    assert loaded_model.data["name"][0] == "local"


def create_table(gains, index, has_object_column):
    table = pd.DataFrame({"gain": gains, "bias": gains, "name": [f"row {label}" for label in index]}, index)
    return table.assign(extra=object()) if has_object_column else table


@pytest.mark.parametrize("has_object_column", [False, True])
@pytest.mark.parametrize("index", [[0, 1, 2], ["a", "b"], [0], [0, 0]])
@pytest.mark.parametrize("expression", ["self.data['gain'].sum() * self.gain", "len(self.data) * self.gain"])
def test_a_table_with_unsaved_columns_and_another_index_is_rejected(
    expression, index, has_object_column, tmp_path
):
    model_class = create_class(expression)
    model = model_class(3.0, "saved")
    model.data = create_table([1.0, 2.0], [0, 1], has_object_column)
    model.save(tmp_path / "model")
    other_model = model_class(5.0, "local")
    other_model.data = table = create_table([7.0] * len(index), index, has_object_column)
    expected_table = table.copy()
    with pytest.raises(ValueError, match=r"data has another index.*'name'"):
        other_model.load(tmp_path / "model")
    assert other_model.data is table and table.equals(expected_table)
    assert other_model.gain == 5.0


def test_a_nested_table_with_unsaved_columns_and_another_index_is_rejected(tmp_path):
    model_class = create_class("self.settings['table']['gain'].sum()")
    model = model_class(3.0, "saved")
    model.settings["table"] = create_table([1.0], [0], False)
    model.save(tmp_path / "model")
    model.settings["table"] = create_table([1.0], [5], False)
    with pytest.raises(ValueError, match=r"settings\.table has another index"):
        model.load(tmp_path / "model")
    assert model.settings["table"]["name"].tolist() == ["row 5"]


@pytest.mark.parametrize("has_object_column", [False, True])
@pytest.mark.parametrize(
    ("table", "expected_names"),
    [
        (create_table([7.0, 8.0], ["b", "a"], False), ["row a", "row b"]),
        (create_table([7.0], ["c"], False).drop(columns="name"), []),
        (create_table([], [], False), []),
    ],
    ids=["permuted index", "saved columns only", "no rows"],
)
def test_a_table_with_another_index_loads_if_no_data_is_lost(
    table, expected_names, has_object_column, tmp_path
):
    model_class = create_class("self.data['gain'].iloc[0] + self.data['bias'].sum()")
    model = model_class(3.0, "saved")
    model.data = create_table([1.0, 2.0], ["a", "b"], has_object_column).assign(name="secret")
    model.save(tmp_path / "model")
    loaded_model = model_class(5.0, "local")
    loaded_model.data = table
    loaded_model.load(tmp_path / "model")
    assert loaded_model.predict(ROWS).tolist() == model.predict(ROWS).tolist()
    assert list(loaded_model.data.get("name", [])) == expected_names


def test_an_object_of_an_installed_package_is_named_and_not_analysed(tmp_path):
    torch = pytest.importorskip("torch")
    model = create_class("float(self.gain[0])")(3.0, "saved")
    model.gain = torch.tensor([2.0])
    with pytest.warns(UserWarning, match=r"will not hold gain \(a Tensor\)"):
        model.save(tmp_path / "model")


def test_a_table_keeps_its_multi_index(tmp_path):
    model_class = create_class("self.data['a'].sum().sum()")
    model = model_class(3.0, "saved")
    model.data = pd.DataFrame({("a", "x"): [2.0], ("b", "x"): [1.0]})
    model.save(tmp_path / "model")
    assert model_class(5.0, "local").load(tmp_path / "model").data["a"]["x"][0] == 2.0


@pytest.mark.parametrize(
    "create_value", [range, slice, Fraction, lambda day: datetime.date(2020, 1, day), bytes]
)
def test_a_read_value_that_cannot_be_encoded_is_compared(create_value, tmp_path):
    model = create_class("len(str(self.gain))")(3.0, "saved")
    model.gain = create_value(2)
    model.save(tmp_path / "model")
    model.load(tmp_path / "model").gain = create_value(3)
    with pytest.raises(ValueError, match=r"gain is .* in the file"):
        model.load(tmp_path / "model")


def test_the_warning_names_unread_attributes_but_not_their_values(tmp_path):
    model = nn.MLP(2, [1])
    model.api_token = "secret"
    model.out_dir = Path("runs")
    model.names = pd.DataFrame({"name": ["Ada"]})
    with pytest.warns(UserWarning, match="will not hold api_token, out_dir, names, which") as caught_warnings:
        model.save(tmp_path / "model")
    assert caught_warnings[0].filename == __file__
    assert "secret" not in str(caught_warnings[0].message)


def test_included_attributes_are_restored(tmp_path):
    model_class = create_class("self.settings['gain']")
    model = model_class(3.0, "saved")
    model.out_dir = Path("runs")
    model.save(
        tmp_path / "model", include=["out_dir", "data", "config", "layer.owner", "settings.nested.token"]
    )
    loaded_model = model_class(5.0, "local").load(tmp_path / "model")
    assert (loaded_model.out_dir, loaded_model.config, loaded_model.layer.owner) == (
        Path("runs"),
        model.config,
        "saved",
    )
    assert loaded_model.data.equals(model.data)
    assert loaded_model.settings == {"gain": 3.0, "token": "local", "nested": {"gain": 5.0, "token": "saved"}}
    model.save(tmp_path / "model", include="api_token")
    assert loaded_model.load(tmp_path / "model").api_token == "saved"


@pytest.mark.parametrize(
    ("include", "message"),
    [(["tokn"], "'tokn', which is not"), (["stream"], "stream .a list_iterator"), ([1], "attribute names")],
)
def test_an_invalid_include_writes_no_file(include, message, tmp_path):
    model = nn.Neuron(1)
    model.stream = iter([])
    with pytest.raises((TypeError, ValueError), match=message):
        model.save(tmp_path / "model", include=include)
    assert not list(tmp_path.iterdir())


class RunningMean(nn.Module):
    calls = []  # noqa: RUF012

    def __init__(self):
        self.weight = Value(1.0)
        self.mean = 0.0
        self.inputs = []

    def forward(self, x):
        self.last_input = x[0]
        self.inputs.append(x[0])
        self.calls.append(random.random())
        self.mean = 0.5 * self.mean + 0.25
        return self.weight * (self.last_input - self.mean)


def test_a_running_mean_is_saved_but_stored_inputs_are_not(tmp_path):
    model = RunningMean()
    model([123.456])
    call_count = len(model.calls)
    random_state = random.getstate()
    model.save(tmp_path / "model")
    assert "123.456" not in read_file(tmp_path / "model")
    assert RunningMean().load(tmp_path / "model").mean == model.mean == 0.25
    assert (len(model.calls), random.getstate()) == (call_count, random_state)


class Centering:
    def fit(self, X, y=None):
        self.center_ = np.mean(X, axis=0)
        return self

    def transform(self, X):
        return X - self.center_


class PreprocessedModel(nn.Module):
    def __init__(self):
        self.layer = nn.Layer(2, 1)
        self.pipeline = make_pipeline(Centering(), StandardScaler())
        self.statistics = None

    def forward(self, x):
        return self.layer(self.pipeline.transform(np.array([x]))[0] + self.statistics["offset"])


def test_a_pipeline_and_statistics_that_were_set_after_init_are_restored(tmp_path):
    model = PreprocessedModel()
    model.pipeline.fit(np.array(ROWS))
    model.statistics = {"offset": np.array([1.0, 2.0])}
    model.save(tmp_path / "model")
    assert PreprocessedModel().load(tmp_path / "model").predict(ROWS).tolist() == model.predict(ROWS).tolist()


def test_values_that_only_a_callback_refers_to_are_not_saved(tmp_path):
    model = nn.Neuron(1, seed=0)
    private_values = [Value(123.456)]
    model.callback = lambda: tg.total(private_values)
    model.save(tmp_path / "model")
    assert "123.456" not in read_file(tmp_path / "model")


def test_an_optimizer_saves_only_the_attributes_that_it_reads(tmp_path):
    class ScaledSGD(nn.SGD):
        def update(self, value, grad, state, lr, step):
            return value - self.scale * lr * grad, state

    model = nn.Neuron(1)
    optimizer = ScaledSGD(model.parameters())
    loaded_optimizer = ScaledSGD(model.parameters())
    optimizer.scale = 2.0
    optimizer.api_token = "secret"
    optimizer.run_name = "first"
    with pytest.warns(UserWarning, match="will not hold optimizer.api_token,"):
        model.save(tmp_path / "model", optimizer, include=["optimizer.run_name"])
    model.load(tmp_path / "model", loaded_optimizer)
    assert (loaded_optimizer.scale, loaded_optimizer.run_name, hasattr(loaded_optimizer, "api_token")) == (
        2.0,
        "first",
        False,
    )
