"""Guards follow user code through decorators, imports and containers, whatever its module is named."""

import abc
import collections
import importlib
import importlib.util
import logging
import subprocess
import sys
import types
import warnings
from pathlib import Path

import numpy as np
import pytest
from support import assert_close, needs_llvm

import tinygrad_lite as tg
from tinygrad_lite import nn

pytestmark = needs_llvm
SETTINGS_SOURCE = """
import functools

gain, call_count, history = 2.0, 0, []

class Config:
    gain = 1.0

def decorate(function):
    return functools.wraps(function)(lambda x: function(x))

@decorate
def scale(x):
    return x * gain * Config.gain
"""


@pytest.fixture
def load_module(tmp_path, monkeypatch):
    """Execute source as a module that is not in `sys.modules`. It can import `user_settings`."""
    (tmp_path / "user_settings.py").write_text(SETTINGS_SOURCE)
    (tmp_path / "user_package").mkdir()
    (tmp_path / "user_package" / "__init__.py").write_text("lazy import user_settings")
    (tmp_path / "user_package" / "settings.py").write_text("from user_settings import scale")
    monkeypatch.syspath_prepend(tmp_path)

    def execute_source(source, name="user_program"):
        path = tmp_path / "programs" / f"{name}.py"
        path.parent.mkdir(exist_ok=True)
        path.write_text(source)
        spec = importlib.util.spec_from_file_location(name, path)
        module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
        return module

    yield execute_source
    for name in ("user_settings", "user_package", "user_package.settings"):
        sys.modules.pop(name, None)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize(
    "source",
    [
        "@deprecated('old')\ndef f(x): return x * gain",
        "f = deprecated('old')((lambda unit: lambda x: x * gain * unit)(1))",
        "class A:\n @deprecated('old')\n def g(self, x): return x * gain\nf = lambda x: A().g(x)",
        "@deprecated('old')\nclass A:\n def __new__(cls): return gain\nf = lambda x: x * A()",
        "class A:\n def __call__(self, x): return x * gain\nf = deprecated('old')(A())",
    ],
)
def test_global_read_through_deprecated_is_guarded(load_module, source):
    module = load_module(f"from warnings import deprecated\ngain = 2.0\n{source}")
    compiled = tg.jit(module.f)
    assert compiled(1.0) == 2
    module.gain = 5.0
    assert compiled(1.0) == 5


@pytest.mark.parametrize("is_imported", [False, True])
@pytest.mark.parametrize("transform", [lambda function: function, tg.grad], ids=["jit", "grad"])
@pytest.mark.parametrize(
    ("statement", "expression"),
    [
        ("import importlib", "x * importlib.import_module('user_settings').gain"),
        ("from importlib import import_module", "import_module('.settings', 'user_package').scale(x)"),
        ("", "x * __import__('user_settings').gain"),
        ("lazy import user_settings", "x * user_settings.gain"),
        ("lazy import user_settings as s", "s.scale(x)"),
        ("lazy from user_settings import scale", "scale(x)"),
        ("lazy import user_package.settings", "user_package.settings.scale(x)"),
        ("import user_package", "x * user_package.user_settings.gain"),
        ("lazy import user_settings\nlazy import numpy as np", "np.sum(x * np.ones(1)) * user_settings.gain"),
        ("lazy import user_settings\nproxy = [globals()['user_settings']]", "x * proxy[0].resolve().gain"),
    ],
)
def test_global_read_through_an_import_is_guarded(load_module, statement, expression, transform, is_imported):
    if is_imported:
        importlib.import_module("user_settings")
    compiled = tg.jit(transform(load_module(f"{statement}\ndef f(x): return {expression}").f))
    assert compiled(1.0) == 2
    sys.modules["user_settings"].gain = 5.0
    assert compiled(1.0) == 5


def test_unused_lazy_import_stays_unresolved(load_module, capsys):
    module = load_module(
        "lazy import user_settings\nlazy import not_installed\n"
        "def f(x, mode=0):\n print('traced')\n return not_installed.f(user_settings) if mode else 2 * x"
    )
    compiled = tg.jit(module.f)
    assert compiled(1.0) == 2 and "user_settings" not in sys.modules
    capsys.readouterr()
    assert compiled(2.0) == 4 and not capsys.readouterr().out


@pytest.mark.parametrize("statement", ["s.call_count += 1", "s.history.append(1)"])
def test_side_effect_through_a_lazy_import_is_rejected_and_undone(load_module, statement):
    module = load_module(f"lazy import user_settings as s\ndef f(x):\n {statement}\n return x")
    with pytest.raises(tg.TraceError, match="this changes"):
        tg.jit(module.f)(1.0)
    assert (module.s.call_count, module.s.history) == (0, [])


def test_lazy_import_in_a_scan_step_is_guarded(load_module):
    module = load_module(
        "lazy import tinygrad_lite as tg\nlazy from user_settings import scale\n"
        "def f(x): return tg.scan(lambda state, _: (scale(state), None), x, length=40)[0]"
    )
    compiled = tg.jit(module.f)
    assert compiled(1.0) == 2**40
    sys.modules["user_settings"].gain = 0.5
    assert compiled(1.0) == 2**-40


def test_compiled_fit_with_lazy_import_frozendict_and_sentinel(load_module):
    module = load_module("""
lazy import user_settings
from tinygrad_lite import Value, nn

UNSET, OPTIONS = sentinel("UNSET"), frozendict(offset=0.5)

class Model(nn.Module):
    def __init__(self):
        self.weight, self.limit, self.options = Value(0.1), UNSET, frozendict(unit=1.0)

    def forward(self, x, default=UNSET):
        offset = OPTIONS["offset"] if self.limit is default else 0.0
        return user_settings.scale(self.weight * x[0]) * self.options["unit"] + offset
""")
    models = [module.Model(), module.Model()]
    for model, compiled in zip(models, (True, False)):
        nn.fit(model, [[0.0], [1.0], [2.0]], [0.0, 1.0, 2.0], epochs=3, seed=0, compiled=compiled)
    assert_close(models[0].weight.data, models[1].weight.data)
    assert models[0].weight.data != 0.1


@pytest.mark.parametrize(
    "name", ["thread", "_math", "statistics", "logging", "numpy", "pytest", "namedtuple_tools", "signal"]
)
def test_user_module_named_like_a_library_is_guarded(load_module, name):
    module = load_module(SETTINGS_SOURCE, name)
    compiled = tg.jit(lambda x: module.scale(x))
    assert compiled(1.0) == 2
    module.gain = 5.0
    assert compiled(1.0) == 5
    module.Config.gain = 2.0
    assert compiled(1.0) == 10


@pytest.mark.parametrize("create_class", [types.new_class, lambda name: abc.ABCMeta(name, (), {})])
def test_class_that_reports_a_library_as_its_module_is_guarded(create_class):
    config = create_class("Config")
    compiled = tg.jit(lambda x: x * config.gain)
    for config.gain in (2.0, 5.0):
        assert compiled(1.0) == config.gain


def test_user_module_inside_the_python_prefix_is_guarded(tmp_path):
    (tmp_path / "thread.py").write_text(SETTINGS_SOURCE)
    (tmp_path / "main.py").write_text(f"""
import site, sys
directories = [{str(tmp_path)!r}, *site.getsitepackages()]
site.getsitepackages = lambda: directories  # as on Windows
sys.path.append({str(Path(tg.__file__).parents[1])!r})
import numpy as np, thread, tinygrad_lite as tg

class Source:
    def __array__(self, dtype=None, copy=None):
        return np.array([thread.gain])

compiled = tg.jit(lambda x: thread.scale(x)), tg.jit(lambda x: x * np.mean(Source()))
for thread.gain in (2.0, 5.0):
    print(*[function(1.0) for function in compiled])
""")
    output = subprocess.check_output([sys.executable, tmp_path / "main.py"], text=True)
    assert output.split() == ["2.0", "2.0", "5.0", "5.0"]


@pytest.mark.parametrize("transform", [lambda function: function, tg.grad], ids=["jit", "grad"])
def test_frozendict_and_sentinel_are_guarded(transform):
    unset, gains = sentinel("UNSET"), [2.0]
    config = types.SimpleNamespace(mode=unset, table=frozendict(gains=gains))

    def scale_input(x, default=unset, options=frozendict(unit=1.0)):
        return x * options["unit"] * (config.table["gains"][0] if config.mode is default else -1.0)

    compiled = tg.jit(transform(scale_input))
    assert compiled(1.0) == 2
    gains[0] = 3.0
    assert compiled(1.0) == 3
    config.table = frozendict(gains=[4.0])
    assert compiled(1.0) == 4
    config.mode = sentinel("UNSET")
    assert compiled(1.0) == -1


@pytest.mark.parametrize(
    "wrap_mapping",
    [lambda mapping: mapping, types.MappingProxyType, collections.ChainMap],
    ids=["bare", "proxy", "chain"],
)
@pytest.mark.parametrize("mapping_type", [dict, collections.UserDict, collections.ChainMap])
def test_value_replaced_in_a_mapping_is_detected(mapping_type, wrap_mapping):
    mapping = mapping_type({"weight": tg.Value(2.0)})
    view = wrap_mapping(mapping)
    compiled = tg.jit(tg.frozen(lambda x: x * view["weight"]))
    assert compiled(1.0) == 2
    mapping["weight"] = tg.Value(5.0)
    assert compiled(1.0) == 5


def test_user_list_that_only_numpy_reads_is_guarded():
    gains = collections.UserList([2.0])
    compiled = tg.jit(lambda x: x * np.mean(gains))
    assert compiled(1.0) == 2
    gains[0] = 5.0
    assert compiled(1.0) == 5


@pytest.mark.filterwarnings("ignore:traced")
def test_state_read_after_output_is_guarded():
    namespace = {"gain": 2.0}
    read_gain = eval("lambda: gain", namespace)

    def scale_input(x):
        print(x)
        logging.getLogger("test").error("x = %.1f", x)
        with warnings.catch_warnings():
            warnings.warn("traced", stacklevel=1)
            try:
                warnings.simplefilter("invalid action")
            except ValueError:
                return x * read_gain()

    compiled = tg.jit(scale_input)
    for namespace["gain"] in (2.0, 5.0):
        assert compiled(1.0) == namespace["gain"]


def test_indirectly_read_globals_are_guarded_or_rejected(monkeypatch):
    import pandas as pd

    namespace = {"frame": pd.DataFrame({"a": [1.0, 2.0]}), "LIMIT": 1.5, "sys": sys}
    compiled_query = tg.jit(eval("lambda x: x * len(frame.query('a < @LIMIT'))", namespace))
    compiled_builtin_read = tg.jit(eval("lambda x: x * ADDED_BUILTIN", namespace))
    monkeypatch.setattr("builtins.ADDED_BUILTIN", 1.0, raising=False)
    assert (compiled_query(1.0), compiled_builtin_read(1.0)) == (1, 1)
    namespace["LIMIT"] = 3.0
    monkeypatch.setattr("builtins.ADDED_BUILTIN", 4.0)
    assert (compiled_query(1.0), compiled_builtin_read(1.0)) == (2, 4)
    with pytest.raises(tg.TraceError, match="through a frame"):
        tg.jit(eval("lambda x: x * sys._getframe().f_globals['LIMIT']", namespace))(1.0)


@pytest.mark.parametrize("transform", [lambda function: function, tg.grad], ids=["jit", "grad"])
@pytest.mark.parametrize(
    "expression",
    [
        "sys.modules['user_settings'].gain",
        "sys.modules.get('user_settings').gain",
        "getattr(sys.modules['user_settings'], 'gain')",
        "sys.modules[__name__].gain",
    ],
)
def test_constant_key_in_sys_modules_guards_only_that_module(load_module, monkeypatch, expression, transform):
    unrelated_module = types.ModuleType("unrelated_module")
    unrelated_module.gain = iter([])  # cannot be guarded
    monkeypatch.setitem(sys.modules, "unrelated_module", unrelated_module)
    settings = importlib.import_module("user_settings")
    compiled = tg.jit(
        transform(load_module(f"import sys\ndef f(x): return x * {expression}", "user_settings").f)
    )
    assert compiled(1.0) == 2
    settings.gain = 5.0
    assert compiled(1.0) == 5
    sys.modules["user_settings"] = types.SimpleNamespace(gain=7.0)
    assert compiled(1.0) == 7
