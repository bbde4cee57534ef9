"""`load` rejects a model whose code or environment differs from the saved one's, and leaves it unchanged."""

import json
import pickle
import sys
from types import ModuleType

import pytest
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

from tinygrad_lite import nn

SCRIPT_TEMPLATE = """
import dataclasses, enum, fractions, functools, importlib, os, types
import numpy as np
import tinygrad_lite as tg
import saving_test_config
lazy import saving_test_config as lazy_config
from tinygrad_lite import nn

K = saving_test_config.k = {k}
os.environ["SAVING_TEST_K"] = str(K)
CFG = {{"k": K, "nested": {{"k": K}}, "unread": {unread}}}
FROZEN, LIST, ARRAY, FRACTION = frozendict(CFG), [K], np.array([K]), fractions.Fraction(K, 7)
MODE, ACTIVATION = "fast" if K == 2 else "slow", tg.tanh if K == 2 else tg.relu
NAMESPACE, CALLS, COUNT = types.SimpleNamespace(**CFG), [{unread}], {unread}
Color = enum.Enum("Color", "RED GREEN BLUE")
COLOR = Color(K)

class Config:
    k, unread = K, {unread}

    @classmethod
    def get_k(cls):
        return cls.k

config = Config()

def get_k():
    return CFG["k"]

def get_default(*, k=K):
    return k

def get_constant():
    return {k}

get_cached_k = functools.cache(get_k)

class Net(nn.Module):
    k, unread = K, {unread}

    def __init__(self):
        self.layer, self.offset, self.config_class = nn.Layer(2, 1), {unread}, Config

    @property
    def k_property(self):
        return Config.k

    def forward(self, x):
        global COUNT
        {statement}
        return self.layer(x) * ({expression}) + self.offset
"""
# With a side effect, `forward` is never run, so only the static comparison can find the difference.
SIDE_EFFECTS = "COUNT += 1; CALLS.append(len(CALLS))"
MESSAGES_BY_EXPRESSION = {
    "CFG['k']": r"CFG\['k'\] is 2 in the file, and 3 here",
    "CFG.get('nested')['k']": r"CFG\['nested'\]\['k'\] is 2",
    "FROZEN['k']": r"FROZEN\['k'\] is 2",
    "Config.k": r"Config\.k is 2",
    "Config().k": r"Config\.k is 2",
    "Config.get_k()": r"Config\.k is 2",
    "config.k": r"config\.k is 2",
    "NAMESPACE.k": r"NAMESPACE\.k is 2",
    "self.k": "k is 2",
    "type(self).k": r"Net\.k is 2",
    "self.__class__.k": r"Net\.k is 2",
    "self.k_property": r"Config\.k is 2",
    "self.config_class.k": r"config_class\.k is 2",
    "saving_test_config.k": r"saving_test_config\.k is 2",
    "lazy_config.k": r"lazy_config\.k is 2",
    "importlib.import_module('saving_test_config').k": r"saving_test_config\.k is 2",
    "get_k()": r"CFG\['k'\] is 2",
    "get_cached_k()": r"CFG\['k'\] is 2",
    "get_default()": r"get_default\.k is 2",
    "LIST[0]": r"LIST is \[2\]",
    "ARRAY.sum()": "ARRAY is data",
    "float(FRACTION)": "FRACTION is",
    "1 if MODE == 'fast' else 2": "MODE is",
    "1 if COLOR is Color.GREEN else 2": r"COLOR is Color\.GREEN",
    "ACTIVATION(x[0])": "ACTIVATION is tanh",
    "float(os.environ['SAVING_TEST_K'])": "SAVING_TEST_K",
    "float(os.getenv('SAVING_TEST_K'))": "SAVING_TEST_K",
}


@pytest.fixture
def create_model(monkeypatch):
    monkeypatch.setitem(sys.modules, "saving_test_config", ModuleType("saving_test_config"))
    monkeypatch.setenv("SAVING_TEST_K", "")

    def run_script(expression, statement="pass", *, k, unread):
        namespace = {"__name__": "user_script"}
        exec(
            SCRIPT_TEMPLATE.format(expression=expression, statement=statement, k=k, unread=unread), namespace
        )
        return namespace["Net"]()

    return run_script


@pytest.mark.parametrize("statement", ["pass", SIDE_EFFECTS])
@pytest.mark.parametrize(("expression", "message"), MESSAGES_BY_EXPRESSION.items())
def test_a_changed_external_is_rejected(expression, message, statement, create_model, tmp_path):
    model = create_model(expression, statement, k=2, unread=0)
    model.save(tmp_path / "model")
    expected = model([1.0, 2.0]).data
    loaded_model = create_model(expression, statement, k=2, unread=1).load(tmp_path / "model")
    assert loaded_model([1.0, 2.0]).data == expected

    changed_model = create_model(expression, statement, k=3, unread=1)
    original_weights = pickle.dumps(changed_model.state_dict())
    with pytest.raises(ValueError, match=message):
        changed_model.load(tmp_path / "model")
    assert (pickle.dumps(changed_model.state_dict()), changed_model.offset) == (original_weights, 1)


def test_changed_code_is_rejected_by_its_output_and_the_load_is_undone(create_model, tmp_path):
    create_model("get_constant()", k=2, unread=0).save(tmp_path / "model")
    changed_model = create_model("get_constant()", k=3, unread=1)
    original_weights = pickle.dumps(changed_model.state_dict())
    with pytest.raises(ValueError, match=r"synthetic input of shape \(2,\), forward returns"):
        changed_model.load(tmp_path / "model")
    assert (pickle.dumps(changed_model.state_dict()), changed_model.offset) == (original_weights, 1)
    assert create_model("1 + 1", k=3, unread=1).load(tmp_path / "model").offset == 0


def test_an_instance_attribute_that_shadows_a_class_attribute_is_compared(create_model, tmp_path):
    create_model("self.k", SIDE_EFFECTS, k=2, unread=0).save(tmp_path / "model")
    changed_model = create_model("self.k", SIDE_EFFECTS, k=2, unread=0)
    changed_model.k = 4
    with pytest.raises(ValueError, match="k is 2 in the file, and 4 here"):
        changed_model.load(tmp_path / "model")


def test_external_text_is_not_stored_as_plaintext(create_model, tmp_path):
    create_model("len(MODE)", k=2, unread=0).save(tmp_path / "model")
    assert b"fast" not in (tmp_path / "model").read_bytes()


def test_a_lambda_from_another_python_is_compared_by_its_outputs(tmp_path):
    def create_sequential(function):
        return nn.Sequential(nn.RNN(1, 2), function)

    path = tmp_path / "model"
    create_sequential(lambda h: h[-1]).save(path)
    with safe_open(path, framework="numpy") as file:
        metadata = file.metadata()
    description = json.loads(metadata["tinygrad_lite_model"])
    description["probes"]["layers.1"] |= {"python": "cpython-399", "operations": ["unfamiliar"]}
    save_file(load_file(path), path, metadata | {"tinygrad_lite_model": json.dumps(description)})
    create_sequential(lambda h: h[-1]).load(path)
    with pytest.raises(ValueError, match=r"layers\.1 returns"):
        create_sequential(lambda h: h[0]).load(path)


@pytest.mark.parametrize(
    "statement", ["self.last_input = x", "print(x)", SIDE_EFFECTS, "while len(x) > 2: x = x[1:]"]
)
@pytest.mark.parametrize(
    ("saved_expression", "changed_expression", "message"),
    [
        ("2", "3", "forward has `2` in the file, and `3` here"),
        ("tg.tanh(x[0])", "tg.relu(x[0])", "`tanh` in the file, and `relu` here"),
        ("x[0] - x[1]", "x[1] - x[0]", "`0` in the file, and `1` here"),
        ("len('secret')", "len('other')", "text with the digest"),
    ],
)
def test_code_that_cannot_be_run_is_compared_by_its_operations(
    statement, saved_expression, changed_expression, message, create_model, tmp_path
):
    create_model(saved_expression, statement, k=2, unread=0).save(tmp_path / "model")
    assert b"secret" not in (tmp_path / "model").read_bytes()
    with pytest.raises(ValueError, match=message):
        create_model(changed_expression, statement, k=2, unread=0).load(tmp_path / "model")
    assert create_model(saved_expression, statement, k=2, unread=1).load(tmp_path / "model").offset == 0


def test_a_new_print_statement_or_variable_name_is_not_a_difference(create_model, tmp_path):
    create_model("gain", "gain = 2", k=2, unread=0).save(tmp_path / "model")
    model = create_model("factor", "print(f'{len(x)} inputs', self); factor = 2", k=2, unread=1)
    assert model.load(tmp_path / "model").offset == 0


@pytest.mark.parametrize("template", ["min(x[0], {})", "2 if x[0] == {} else 1", "max(x[1], -{})"])
def test_a_changed_threshold_is_rejected(template, create_model, tmp_path):
    create_model(template.format(400), k=2, unread=0).save(tmp_path / "model")
    with pytest.raises(ValueError, match="forward returns"):
        create_model(template.format(450), k=2, unread=0).load(tmp_path / "model")
