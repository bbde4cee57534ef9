"""`jit(f)` returns what `f` would return in the current state, or raises TraceError."""

import collections
import cProfile
import dataclasses
import datetime
import enum
import functools
import gc
import importlib
import itertools
import logging
import operator
import os
import queue
import random
import runpy
import sys
import threading
import time
import types
import warnings
import weakref

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings, strategies
from scipy import interpolate, special, stats
from sklearn.preprocessing import StandardScaler
from support import assert_close, needs_llvm

import tinygrad_lite as tg
from tinygrad_lite import Value, nn

pytestmark = needs_llvm
GAIN = 2.0
CASES = []


def register_case(build_case):
    """`build_case` returns a function, and a callback that changes state on which its result depends."""
    CASES.append(build_case)
    return build_case


@dataclasses.dataclass(slots=True)
class SlottedConfig:
    gain: object = 2.0


class Config:
    gain = 2.0

    def __init__(self, private_gain=2.0):
        self.__private_gain = private_gain

    @property
    def private_gain(self):
        return self.__private_gain

    @staticmethod
    def get_global_gain():
        return GAIN

    def __call__(self, x):
        return x * self.gain


def make_setter(owner, name, value=5.0):
    return lambda: setattr(owner, name, value)


def increment_global_gain():
    globals()["GAIN"] += 1


@register_case
def build_slot_case():
    slotted = SlottedConfig()
    return lambda x: x * slotted.gain, make_setter(slotted, "gain")


@register_case
def build_property_case():
    config = Config()
    return lambda x: x * config.private_gain, make_setter(config, "_Config__private_gain")


@register_case
def build_overridden_class_default_case():
    config = Config()
    return config, make_setter(config, "gain")


@register_case
def build_overridden_base_attribute_case():
    cls = type("Derived", (Config,), {})
    return cls(), make_setter(cls, "gain")


@register_case
def build_reassigned_class_case():
    config = Config()
    return config, make_setter(config, "__class__", type("Other", (Config,), {"gain": 3}))


@register_case
def build_static_method_global_case():
    return lambda x: x * Config.get_global_gain(), increment_global_gain


@register_case
def build_shadowed_builtin_case():
    namespace = {}
    return eval("lambda x: abs(x)", namespace), lambda: namespace.update(abs=lambda x: 7 * x)


@register_case
def build_dataframe_column_case():
    frame = pd.DataFrame({"a": [1.0, 2.0], "name": ["p", "q"]})
    return lambda x: x * frame["a"].sum(), lambda: frame.__setitem__("a", [3.0, 4.0])


@register_case
def build_dataframe_cell_case():
    frame = pd.DataFrame({"a": [1.0, 2.0]})
    return lambda x: np.sum(x * frame.a.to_numpy()), lambda: frame.iloc.__setitem__((0, 0), 9.0)


@register_case
def build_series_name_case():
    series = pd.Series([1.0], name="a")
    return lambda x: x * len(series.name), make_setter(series, "name", "longer")


@register_case
def build_array_record_case():
    row = np.array([(1.0, 2.0)], dtype=[("offset", float), ("gain", float)])[0]
    return lambda x: x * row["gain"], lambda: row.__setitem__("gain", 5)


@register_case
def build_format_string_case():
    config = Config()
    return lambda x: x * float("{0.gain}".format(config)), make_setter(config, "gain")  # noqa: UP030, UP032


@register_case
def build_added_special_method_case():
    instance = type("Empty", (), {})()
    return lambda x: x if instance else -x, make_setter(type(instance), "__len__", lambda _: 0)


@register_case
def build_query_after_warning_case():
    frame = pd.DataFrame({"a": [1.0, 2.0]})
    return (
        lambda x: warnings.warn("traced", stacklevel=1) or x * len(frame.query("a > 1")),
        lambda: frame.__imul__(2),
    )


@register_case
def build_replaced_layer_case():
    model = nn.MLP(1, [2, 1], seed=0)
    return tg.frozen(model), lambda: model.layers.__setitem__(-1, nn.Layer(2, 1, seed=1))


@register_case
def build_replaced_activation_case():
    model = nn.MLP(1, [2, 1], seed=0)
    return tg.frozen(model), make_setter(model.layers[0].neurons[1], "activation", "sigmoid")


@register_case
def build_added_parameter_case():
    model = nn.Sequential(nn.Layer(1, 1))
    return lambda x: x * len(model.parameters()), make_setter(model, "extra", Value(1.0))


@register_case
def build_autoreloaded_code_case():
    def scale_input(x):
        return 2 * x

    return lambda x: scale_input(x), make_setter(scale_input, "__code__", (lambda x: 3 * x).__code__)


@register_case
def build_replaced_default_case():
    def scale_input(x, gain=2.0):
        return gain * x

    return scale_input, make_setter(scale_input, "__defaults__", (3.0,))


@register_case
def build_computed_name_case():
    config = types.SimpleNamespace(gain=1)
    return lambda x: x * getattr(config, "GAIN".lower()), make_setter(config, "gain")


@register_case
def build_absent_attribute_case():
    config = types.SimpleNamespace()
    return lambda x: x * getattr(config, "GAIN".lower(), 1), make_setter(config, "gain")


@register_case
def build_asdict_case():
    slotted = SlottedConfig()
    return lambda x: x * sum(dataclasses.asdict(slotted).values()), make_setter(slotted, "gain")


@register_case
def build_attrgetter_case():
    config = types.SimpleNamespace(gain=1)
    get_gain = operator.attrgetter("gain")
    return lambda x: x * get_gain(config), make_setter(config, "gain")


@register_case
def build_cleared_cache_case():
    get_cached_gain = functools.cache(lambda: GAIN)
    return lambda x: x * get_cached_gain(), lambda: (increment_global_gain(), get_cached_gain.cache_clear())


@register_case
def build_cached_property_case():
    class LazyConfig:
        @functools.cached_property
        def gain(self):
            return 2.0

    config = LazyConfig()
    return lambda x: x * config.gain, make_setter(config, "gain")


@register_case
def build_singledispatch_case():
    gains = [2.0]
    get_gain = functools.singledispatch(lambda _: 0)
    get_gain.register(str, lambda _: gains[0])
    return lambda x: x * get_gain("a"), lambda: gains.insert(0, 3)


@register_case
def build_local_import_case():
    module = sys.modules["local_settings"] = types.ModuleType("local_settings")
    module.gain = 2

    def function(x):
        from local_settings import gain

        return x * gain

    return function, make_setter(module, "gain")


@register_case
def build_environment_variable_case():
    os.environ["GUARD_TEST_GAIN"] = "2"
    return lambda x: x * float(os.getenv("GUARD_TEST_GAIN")), lambda: os.environ.update(GUARD_TEST_GAIN="3")


@register_case
def build_fitted_scaler_case():
    scaler = StandardScaler().fit([[0.0], [2.0]])
    return lambda x: x * scaler.transform([[5.0]])[0, 0], lambda: scaler.fit([[0.0], [4.0]])


@register_case
def build_spline_case():
    spline = interpolate.CubicSpline([0, 1, 2], [0, 1, 4])
    return lambda x: x * float(spline(1.5)), lambda: spline.c.fill(1)


@register_case
def build_polynomial_case():
    polynomial = np.poly1d([1.0, 2.0])
    return lambda x: x * polynomial(2.0), lambda: polynomial.__setitem__(0, 7)


@register_case
def build_masked_array_case():
    array = np.ma.array([1.0, 2.0])
    return lambda x: x * array.sum(), lambda: array.__setitem__(0, np.ma.masked)


@register_case
def build_user_op_partial_case():
    partials = [1.0]
    op = tg.Op("op", lambda x: x, [lambda x, out: partials[0]])
    return tg.grad(op), lambda: partials.insert(0, 2.0)


@register_case
def build_nested_jit_case():
    inner_function = tg.jit(lambda x: x * GAIN)
    return lambda x: inner_function(x) + inner_function(1.0), increment_global_gain


@register_case
def build_stateless_objects_case():
    lock = threading.Lock()
    logger = logging.getLogger("test")
    mode = enum.Enum("Mode", "A B")
    config = types.SimpleNamespace(mode=mode.A, unused=iter([]))

    def function(x):
        with lock:
            logger.error("at %.2f", x)
            return (
                x
                * sys.float_info.radix
                * config.mode.value
                * special.gamma(2.5)
                * stats.norm.pdf(0.3)
                * special.logsumexp([1, 2])
            )

    return function, make_setter(config, "mode", mode.B)


@pytest.mark.parametrize("build_case", CASES, ids=lambda build_case: build_case.__name__)
def test_state_change_affects_the_next_call(build_case):
    function, change_state = build_case()
    compiled = tg.jit(function)
    original_result = compiled(1.5)
    assert_close([original_result, *compiled.map([1.5])], function(1.5))
    change_state()
    assert_close([compiled(1.5), *compiled.map([1.5])], function(1.5))
    assert compiled(1.5) != original_result


def test_reloaded_module_causes_a_new_trace(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "reloaded.py").write_text("def f(x): return 2 * x")
    module = importlib.import_module("reloaded")
    compiled = tg.jit(lambda x: module.f(x))
    assert compiled(1.0) == 2
    (tmp_path / "reloaded.py").write_text("def f(x): return 30 * x")
    importlib.reload(module)
    assert compiled(1.0) == 30


def test_state_that_is_not_read_causes_no_new_trace(capsys):
    config = types.SimpleNamespace(gain=2.0, history=[])
    compiled = tg.jit(lambda x: print("traced") or x * config.gain)
    compiled(1.0)
    capsys.readouterr()
    config.history.append(1)
    config.gain, config.unread = float("2"), 1
    assert compiled(1.0) == 2 and not capsys.readouterr().out


def wrap_in_container(container_type, content):
    """Store `content` in a container. Return its getter, and its setter or None if it has none."""
    if container_type == "closure":
        return (lambda: content), None
    if container_type == "default":
        return (lambda default=content: default), None
    if container_type == "partial":
        return functools.partial(lambda argument: argument, content), None
    if container_type == "generator":
        iterator = itertools.repeat(content)
        return (lambda: next(iterator)), None
    if container_type in (list, collections.deque, tuple, "array"):
        sequence = np.empty(1, dtype=object) if container_type == "array" else container_type([content])
        setter = None if container_type is tuple else functools.partial(sequence.__setitem__, 0)
        if setter:
            setter(content)
        return (lambda: sequence[0]), setter
    if container_type in (dict, collections.OrderedDict, collections.UserDict, collections.ChainMap):
        mapping = container_type({"key": content})
        return (lambda: mapping["key"]), functools.partial(mapping.__setitem__, "key")
    if container_type == "property":
        config = Config(content)
        return (lambda: config.private_gain), functools.partial(setattr, config, "_Config__private_gain")
    class_default = staticmethod(content) if callable(content) else content
    owner = {
        "slots": SlottedConfig,
        "namespace": types.SimpleNamespace,
        "local": threading.local,
        "module": lambda: types.ModuleType("synthetic_module"),
        "function": lambda: lambda: None,
        "class": lambda: type("Owner", (), {}),
        "class default": lambda: type("Owner", (), {"gain": class_default})(),
    }[container_type]()
    if container_type != "class default":
        owner.gain = content
    return (lambda: owner.gain), functools.partial(setattr, owner, "gain")


GUARDABLE_CONTAINERS = [
    list, tuple, dict, collections.deque, collections.OrderedDict, collections.UserDict, collections.ChainMap,
    "array", "closure", "default", "partial", "property", "slots", "namespace", "module", "function",
    "class", "class default",
]  # fmt: skip
UNGUARDABLE_CONTAINERS = ["generator", "local"]


@settings(max_examples=200)
@given(
    strategies.lists(
        strategies.sampled_from(GUARDABLE_CONTAINERS + UNGUARDABLE_CONTAINERS), min_size=1, max_size=5
    ),
    strategies.data(),
)
def test_state_in_randomly_nested_containers(container_types, data):
    def nest_containers(container_types, number):
        content, setters = number, []
        for container_type in container_types:
            content, setter = wrap_in_container(container_type, content)
            setters.append(setter)
        return content, setters

    def function(x):
        content = outermost_getter
        while callable(content):
            content = content()
        return x * content

    outermost_getter, setters = nest_containers(container_types, 2.0)
    compiled = tg.jit(function)
    if set(container_types) & set(UNGUARDABLE_CONTAINERS):
        with pytest.raises(tg.TraceError, match="as an argument"):
            compiled(1.5)
        return
    for number in (3.0, 4.0):
        assert compiled(1.5) == function(1.5)
        depth = data.draw(strategies.integers(0, len(container_types) - 1))
        if setters[depth]:
            setters[depth](nest_containers(container_types[:depth], number)[0])
    assert compiled(1.5) == function(1.5)


@pytest.mark.parametrize(
    "read_state",
    [
        lambda: time.time() > 0,
        lambda: datetime.datetime.now().year,
        lambda: len(open(__file__).name),  # noqa: SIM115
        lambda: np.loadtxt(os.devnull).size,
        lambda: np.random.default_rng().random() < 2,
        lambda: random.SystemRandom().random() < 2,
        lambda: stats.norm.rvs() < 99,
        lambda: pd.Timestamp.now().year,
        lambda jobs=queue.Queue(): jobs.get(),  # noqa: B008
        lambda: globals()["GAIN"],
        lambda: threading.Thread(target=int).start() or 1,
    ],
)
def test_unguardable_state_is_rejected(read_state):
    with pytest.raises(tg.TraceError, match="as an argument"):
        tg.jit(lambda x: x * read_state())(1.0)


@pytest.mark.parametrize("compute_result", [lambda x: x, lambda x: x if x > 0 else 0, lambda x: 1 / 0])
def test_failed_trace_restores_all_state(compute_result):
    log, array, call_count = [], np.zeros(2), 0
    config, slotted = Config(), SlottedConfig()
    generators = random.Random(0), np.random.default_rng(0)
    original_states = random.getstate(), np.random.get_state()[1].tolist()

    def function(x):
        nonlocal call_count
        call_count += 1
        log.append(x)
        config.last, slotted.gain, array[0] = x, x, call_count
        return (
            compute_result(x)
            * random.random()
            * np.random.rand()
            * generators[0].random()
            * generators[1].random()
        )

    with pytest.raises((tg.TraceError, ZeroDivisionError)):
        tg.jit(function)(1.0)
    assert (log, hasattr(config, "last"), slotted.gain, array.tolist(), call_count) == (
        [],
        False,
        2,
        [0, 0],
        0,
    )
    assert (random.getstate(), np.random.get_state()[1].tolist()) == original_states
    assert [generator.random() for generator in generators] == [
        random.Random(0).random(),
        np.random.default_rng(0).random(),
    ]


@pytest.mark.parametrize("get_stored_value", [lambda x: x, lambda x: True])
def test_first_call_that_differs_from_later_calls_is_rejected(get_stored_value):
    config = types.SimpleNamespace(first=None)

    def function(x):
        if config.first is None:
            config.first = get_stored_value(x)
            return 0 * x
        return x

    with pytest.raises(tg.TraceError, match="first"):
        tg.jit(function)(1.0)
    assert config.first is None


def increment_first_element(sequence):
    sequence[0] += 1
    return sequence[0]


def invert_or_return_zero(x):
    try:
        return 1 / x
    except ZeroDivisionError:
        return 0.0


@pytest.mark.parametrize(
    ("function", "arguments"),
    [
        (lambda series: series.var(), [pd.Series([1, 2, 4])]),
        (lambda masked: (masked * masked).sum(), [np.ma.array([1.0, 2.0])]),
        (lambda mapping: mapping["absent"], [collections.defaultdict(float)]),
        (lambda key: {1: 10.0}.get(key, 0.0), [2, 1]),
        (lambda key: 1.0 * (key in {1, 2}), [7, 1]),
        (lambda x: 2 * x if np.isscalar(x) else x, [0, 3]),
        (lambda x: 2 * x if isinstance(x, int) else x, [3.0, 3]),
        (tg.grad(lambda x: x * x if np.isscalar(x) else x), [0.0]),
        (lambda n: n | 2, [5]),
        (lambda n: n & 1, [5]),
        (increment_first_element, [[1.0, 2.0]]),
        (increment_first_element, [np.ones(2)]),
        (lambda mapping: mapping.pop("a"), [{"a": 1.0}]),
    ],
)
def test_arguments_whose_semantics_tracing_changes_are_rejected(function, arguments):
    compiled = tg.jit(function)
    with pytest.raises(TypeError, match=r"eagerly|np\.asarray"):
        for argument in arguments:
            assert compiled(argument) == function(argument)


@pytest.mark.parametrize(
    ("function", "arguments"),
    [
        (
            lambda mask: (mask + mask).sum() + (~mask).sum(),
            [np.array([False, False]), np.array([True, False])],
        ),
        (invert_or_return_zero, [2.0, 0.0]),
        (lambda indices: indices.stop * 1.0, [range(3), range(4)]),
        (lambda pair: (pair[0] == pair[1]) * 3.0, [[1.0, 2.0], [2.0, 2.0]]),
    ],
)
def test_arguments_whose_semantics_tracing_preserves_are_accepted(function, arguments, eager_fallbacks):
    assert list(map(tg.jit(function), arguments)) == list(map(function, arguments))


def test_amplified_rounding_error_is_not_rejected():
    def iterate_logistic_map(point):
        x = np.sum(point * point) / 100
        for _ in range(200):
            x = 3.9 * x * (1 - x)
        return x, np.sum(point - np.mean(point))

    assert 0 < tg.jit(iterate_logistic_map)(np.random.default_rng(0).uniform(size=99))[0] < 1


class Base:
    def __init__(self, gain=1.0):
        self.gain = gain

    @tg.jit
    def scale_input(self, x):
        return self.gain * x


class Derived(Base):
    @tg.jit
    def scale_input(self, x):
        return super().scale_input(x) + 100


class PlainOverride(Base):
    def scale_input(self, x):
        return super().scale_input(x) + 100


@pytest.mark.parametrize("cls", [Derived, PlainOverride])
def test_compiled_method_is_guarded_per_instance_and_does_not_retain_it(cls):
    instance, other_instance = cls(), cls(2.0)
    assert [instance.scale_input(1.0), instance.scale_input(1.0), other_instance.scale_input(1.0)] == [
        101,
        101,
        102,
    ]
    assert vars(instance) == {"gain": 1}
    weak_reference = weakref.ref(instance)
    del instance
    gc.collect()
    assert weak_reference() is None


def test_compiled_method_can_be_called_through_its_class():
    class ExplicitBaseCall(Base):
        @tg.jit
        def scale_input(self, x):
            return Base.scale_input(self, x) + 100

    instance = ExplicitBaseCall()
    assert [
        instance.scale_input(1.0),
        Base.scale_input(instance, 1.0),
        ExplicitBaseCall.scale_input(instance, 1.0),
    ] == [101, 1, 101]
    instance.gain = 3.0
    assert [instance.scale_input(1.0), Base.scale_input(instance, x=1.0)] == [103, 3]
    with pytest.raises(TypeError, match="expected real numbers"):
        Base.scale_input(instance, object())


def test_attributes_of_an_enum_argument_are_guarded():
    member = enum.Enum("Mode", "A").A
    compiled = tg.jit(lambda x, mode: (x * mode.gain, 3))
    for member.gain in (1, 4):
        assert repr(compiled(1.0, member)) == f"({member.gain}.0, 3)"


def test_trace_error_names_the_line_of_the_script(tmp_path):
    (tmp_path / "script.py").write_text(
        "import tinygrad_lite as tg\ntg.jit(lambda x: x if x > 0 else -x)(1.0)"
    )
    with pytest.raises(tg.TraceError, match=r"(?s)script.py, line 2: `if`.*tg\.where"):
        runpy.run_path(str(tmp_path / "script.py"))


def test_profiler_stays_active_after_tracing():
    with cProfile.Profile() as profile:
        tg.jit(lambda x: x + 1)(1.0)
        increment_global_gain()
    assert any(entry.code is increment_global_gain.__code__ for entry in profile.getstats())
