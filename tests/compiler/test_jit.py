"""`tg.jit`: agreement with eager mode, numerical accuracy, cache invalidation and errors."""

import itertools
import math
import pickle
import random
import subprocess
import sys
import types
from concurrent.futures import ThreadPoolExecutor

import mpmath
import numpy as np
import pytest
from support import (
    CORNERS,
    assert_close,
    assert_corner,
    build_corner_function,
    generate_function,
    generate_point,
    needs_llvm,
)

import tinygrad_lite as tg
from tinygrad_lite import Value, nn
from tinygrad_lite.compiler.tracing import size_limit

pytestmark = needs_llvm
SCALE = 10


@tg.jit
def decorated_square(x):
    return x * x


@pytest.mark.parametrize("seed", range(25))
def test_random_piecewise_functions_match_eager(seed):
    value_and_gradient = tg.value_and_grad(generate_function(seed, piecewise=True))
    points = [generate_point(seed + k) for k in range(37)]
    compiled = tg.jit(value_and_gradient)
    expected = [np.hstack(value_and_gradient(point)) for point in points]
    assert_close([np.hstack(compiled(point)) for point in points], expected)
    assert_close(np.column_stack(compiled.map(points)), expected)


@pytest.mark.parametrize("seed", range(8))
def test_hessians_and_jacobians_match_eager(seed):
    function = generate_function(seed, op_count=6, piecewise=True)
    for eager in (tg.hessian(function), tg.jacobian(lambda p: [function(p), p[0], 2, p[1] * p[2]])):
        compiled = tg.jit(eager)
        for point in map(generate_point, range(8)):
            assert_close(compiled(point), eager(point))


@pytest.mark.parametrize("case", CORNERS, ids=lambda case: f"{case['expression']} {case['at']}")
@pytest.mark.filterwarnings("ignore:.*NaN")
def test_corner_cases_match_reference_values(case, eager_fallbacks):
    compiled = tg.jit(tg.value_and_grad(build_corner_function(case)))
    point = [float(x) for x in case["at"].values()]
    assert_corner(case, *compiled(point))
    assert_corner(case, *(results[0] for results in compiled.map([point])))
    assert not eager_fallbacks or np.isnan(np.hstack(compiled(point))).any()


@pytest.mark.parametrize(
    ("function", "reference"),
    [
        (tg.exp, mpmath.exp),
        (tg.tanh, mpmath.tanh),
        (tg.log, mpmath.log),
        (tg.log1p, mpmath.log1p),
        (tg.gelu, None),
    ],
)
def test_vector_math_is_accurate_over_whole_range(function, reference):
    magnitudes = np.concatenate([np.geomspace(1e-300, 700, 300), np.linspace(0.01, 30, 300)])
    xs = np.concatenate(
        [magnitudes, -magnitudes, [0, 5e-324, 1e308, 709.7, 710, -750, -1, np.inf, -np.inf, np.nan]]
    )
    results = tg.jit(function).map(xs)
    assert_close(results, [function(x) for x in xs], 1e-15 if reference else 1e-12, 1e-305)
    if reference:
        assert_close(results[:600], [float(reference(x)) for x in magnitudes], 1e-15, 0)


def test_batched_sigmoid_is_accurate_in_both_tails():
    magnitudes = np.concatenate(
        [np.geomspace(1e-300, 709, 300), np.linspace(0, 60, 300), [750, 1e308, np.inf]]
    )
    xs = np.concatenate([magnitudes, -magnitudes, [np.nan]])
    assert_close(tg.jit(tg.sigmoid).map(xs), [float(1 / (1 + mpmath.exp(-x))) for x in xs], 1e-13, 1e-308)


@pytest.mark.parametrize("amplify_error", [lambda p: np.log(1 - p), lambda p: p / (1 - p)])
def test_saturated_sigmoid_rounds_like_python_when_error_is_amplified(amplify_error):
    xs = np.linspace(8, 36, 300)
    expected = amplify_error(np.array([1 / (1 + math.exp(-x)) for x in xs]))
    assert_close(tg.jit(lambda x: amplify_error(tg.sigmoid(x))).map(xs), expected, 1e-10)
    assert_close(tg.jit(lambda xs: amplify_error(tg.sigmoid(xs)))(xs), expected, 1e-10)


@pytest.mark.parametrize("name", ["sin", "cos"])
def test_sin_and_cos_in_scan_are_accurate_around_branch_thresholds(name):
    magnitudes = np.concatenate(
        [np.geomspace(1e-300, 1e9, 200), np.linspace(0.7, 0.9, 41), np.arange(40) / 4]
    )
    xs = np.concatenate([magnitudes, -magnitudes])
    results = tg.jit(lambda xs: tg.scan(lambda _, x: (x, getattr(tg, name)(x)), 0.0, xs)[1])(xs)
    assert_close(results, [float(getattr(mpmath, name)(x)) for x in xs], 1e-14, 0)


@pytest.mark.parametrize("state_size", [1, 5])
def test_tanh_in_scan_is_accurate_at_and_between_lookup_table_entries(state_size):
    magnitudes = np.concatenate([np.geomspace(1e-300, 1e300, 200), np.arange(2200) / 128, [np.inf]])
    xs = np.concatenate([magnitudes, -magnitudes, [np.nan]])
    compiled = tg.jit(lambda xs: tg.scan(lambda _, x: (np.tanh(x), np.tanh(x)), np.zeros(state_size), xs)[1])
    assert_close(
        compiled(np.tile(xs, (state_size, 1)).T)[:, -1], [float(mpmath.tanh(x)) for x in xs], 1e-15, 0
    )


def test_jit_composes_with_nested_grad():
    assert tg.jit(tg.grad(lambda x: x * tg.grad(lambda y: x + y)(1.0)))(1.0) == 1
    assert tg.grad(tg.jit(lambda x: x**3))(2.0) == 12


def test_argument_and_result_structures_are_preserved():
    compiled = tg.jit(
        lambda x, y, flip=False: {"sum": (-1 if flip else 1) * sum(x) + y, "pair": (y, [x[0], 2])}
    )
    assert compiled([1, 2], 3) == {"sum": 6, "pair": (3, [1, 2])}
    assert compiled(np.arange(10, dtype=np.int8)[::3], 1, flip=True)["sum"] == -17
    assert tg.jit(lambda m: m.T * 2)(np.array([[1, 2]])).tolist() == [[2], [4]]
    assert tg.jit(lambda x, y: x - y).map([[5, 1], [7, 2]]).tolist() == [4, 5]
    assert tg.jit(lambda p, k: [k * p[0], p[1]]).map([[5, 1], [7, 2]], 10).tolist() == [[50, 1], [70, 2]]
    assert tg.jit(tg.sin).map([]).shape == (0,)


@pytest.mark.parametrize(
    ("function", "expected_hint"),
    [
        (lambda x: x * x if x > 0 else -x, "tg.where"),
        (lambda x: max(x, 0), "tg.maximum"),
        (lambda x: x * x.data, "tg.detach"),
        (lambda x: math.exp(x), "tg.exp"),
        (lambda x: [1, 2][x], "tg.pick"),
        (lambda x: x * random.random(), "random numbers"),
        (lambda x: x * (np.random.rand() < 0.999), "random numbers"),
        (lambda x, rng=np.random.default_rng(0): x * (rng.random() < 0.999), "random numbers"),  # noqa: B008
        (lambda x: x * np.random.default_rng().random(), "random numbers"),
        (lambda x, counter=itertools.count(): x * (next(counter) > 100), "changes"),  # noqa: B008
        (lambda x, calls=[]: calls.append(1) or x * (len(calls) > 100), "changes"),
    ],
)
def test_trace_error_names_source_line_and_fix(function, expected_hint):
    with pytest.raises(tg.TraceError, match=f"line {function.__code__.co_firstlineno}: ") as error_info:
        tg.jit(function)(2.0)
    problem, _quoted_line, advice = str(error_info.value).splitlines()
    assert expected_hint in problem + advice


def test_trace_error_caught_by_user_code_is_reraised():
    def function(x):
        try:
            return x if x > 0 else 0
        except TypeError:
            return -x

    with pytest.raises(tg.TraceError):
        tg.jit(function)(1.0)


def test_changed_global_invalidates_cache(monkeypatch):
    def scale_square(x):
        return SCALE * x * x

    gradient = tg.jit(tg.grad(lambda x: scale_square(x)))
    assert gradient(2.0) == 40
    monkeypatch.setitem(globals(), "SCALE", 20)
    assert gradient(2.0) == 80


def test_result_follows_mutated_closure_variables():
    number = 1
    nested = {"a": [1]}
    array = np.ones(2)
    value = Value(1.0)
    values = [Value(1.0)]
    settings = types.SimpleNamespace(k=1)
    read_as_float = Value(1.0)
    compiled = tg.jit(
        lambda x: (
            x * number * nested["a"][0] * array[1] * value**2 * values[0] * settings.k * read_as_float.data
        )
    )
    results = [compiled(1.0)]
    number = 2
    results.append(compiled(1.0))
    for mutate in (
        lambda: nested["a"].insert(0, 2),
        lambda: array.fill(2),
        lambda: setattr(value, "data", 2),
        lambda: values.insert(0, Value(2.0)),
        lambda: setattr(settings, "k", 2),
        lambda: setattr(read_as_float, "data", 2),
    ):
        mutate()
        results.append(compiled(1.0))
    assert results == [1, 2, 4, 8, 32, 64, 128, 256]


def test_model_parameters_are_read_on_every_call():
    model = nn.MLP(8, [16, 1], seed=0)
    gradient = tg.jit(tg.grad(model))
    point = np.linspace(-1, 1, 8)
    for _ in range(2):
        assert_close([x.data for x in gradient(point)], [x.data for x in tg.grad(model)(point)])
        nn.fit(model, [point], [3], epochs=2)


def test_retrace_traces_function_again(capsys):
    compiled = tg.jit(lambda x: print("traced") or x)
    compiled(1.0)
    first_output = capsys.readouterr().out
    compiled.retrace()
    assert compiled(1.0) == 1 and capsys.readouterr().out == first_output


def test_gradient_of_matrix_argument_matches_eager():
    def function(p):
        return np.sum(np.tanh(p[:, :11] @ np.tanh(p[:11, :11].T @ p[:11, 11])) ** 2)

    point = np.random.default_rng(0).normal(size=(13, 12)) / 3
    assert_close(tg.jit(tg.grad(function))(point), tg.grad(function)(point))


def test_custom_ops_compile_or_raise_trace_error():
    cube = tg.Op("cube", lambda x: x**3, [lambda x, out: 3 * x**2])
    sine = tg.Op("sine", math.sin, [lambda x, out: tg.cos(x)])
    assert tg.jit(tg.value_and_grad(lambda x: cube(x) + sine(x)))(0.0) == (0, 1)
    with pytest.raises(tg.TraceError, match="op 'gamma'"):
        tg.jit(tg.Op("gamma", math.gamma, [lambda x, out: out]))(1.0)


def test_invalid_arguments_raise_before_native_call(eager_fallbacks):
    with pytest.raises(ValueError, match="from 0 to 2"):
        tg.jit(lambda logits, index: nn.cross_entropy(logits, index))([1, 2, 3], 7)
    with pytest.raises(ValueError, match="ragged in row 1"):
        decorated_square.map([[1, 2], [3]])
    for invalid_argument in (1j, np.array(["a"]), object()):
        with pytest.raises(TypeError, match="real numbers"):
            decorated_square(invalid_argument)


def test_graph_over_node_limit_raises(monkeypatch):
    def loop_forever(x):
        while True:
            x = x * x

    monkeypatch.setattr(size_limit, "MAX_NODES", 1000)
    with pytest.raises(ValueError, match="limit"):
        tg.jit(loop_forever)(1.0)


def test_long_graph_with_outlined_functions_matches_eager():
    function = tg.grad(generate_function(0, op_count=2000))
    point = generate_point(0)
    assert_close(tg.jit(function)(point), function(point), 1e-7)


def test_jit_function_is_picklable_and_thread_safe():
    assert pickle.loads(pickle.dumps(decorated_square))(3.0) == 9
    compiled = pickle.loads(pickle.dumps(tg.jit(tg.grad(tg.sin))))
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(compiled, range(2000))) == [math.cos(x) for x in range(2000)]


def test_jit_and_fit_fall_back_to_eager_without_llvmlite():
    script = """
import sys; sys.modules["llvmlite"] = None
import tinygrad_lite as tg
gradient = tg.jit(tg.grad(lambda x: x.tanh() * 3))
assert gradient(0) == 3 and gradient.map([0, 0]).tolist() == [3, 3] and tg.jit(lambda x: x.relu())(2) == 2
history = tg.nn.fit(tg.nn.Neuron(1), [1], [0], epochs=2, compiled=True)
assert not history.compiled and "llvmlite" in history.reason
"""
    subprocess.run([sys.executable, "-c", script], check=True)
