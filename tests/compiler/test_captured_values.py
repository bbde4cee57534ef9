"""`jit` of a function that captures Values returns Values, through which gradients flow."""

import copy
import math
import pickle
import threading

import numpy as np
import pytest
from support import assert_close, generate_function, generate_point, needs_llvm

import tinygrad_lite as tg
from tinygrad_lite import Value, nn

pytestmark = needs_llvm


def test_gradient_flows_through_a_compiled_call(eager_fallbacks):
    w = Value(3.0)
    (tg.jit(lambda x: (w * x) ** 2)(2.0) + 0.1 * w * w).backward()
    assert w.grad == pytest.approx(24.6)
    assert tg.grad(lambda a: tg.jit(lambda x: a * x)(2.0) ** 2 + a)(1.0) == 9
    assert tg.hessian(lambda a: tg.jit(lambda x: (a * x) ** 3)(2.0))(1.0) == 48


@pytest.mark.parametrize("output_count", [1, 2, 5])
@pytest.mark.parametrize("seed", range(6))
def test_gradients_equal_eager_ones(seed, output_count):
    grads = []
    for transform in (lambda f: f, tg.jit):
        a, b = Value(0.3), Value(-0.8)
        product = a * b

        def function(x, a=a, b=b, product=product):
            return [
                generate_function(seed + k, piecewise=True)([a, b * x, product]) for k in range(output_count)
            ]

        function = transform(function)
        results = [y for x in generate_point(seed) for y in function(x)]
        a.data = 7.0  # the gradients belong to the forward pass
        tg.dot(results, range(len(results))).backward()
        grads.append([a.grad, b.grad, *(y.data for y in results)])
    assert_close(*grads)


def test_result_types_match_eager_code():
    w = Value(2.0)

    def function(x):
        return (
            x * w,
            x * w.data,
            x * w.detach(),
            x + 1,
            x > w,
            np.array([x * w, x])[0],
            (x * w).data,
            tg.where(w > 0, x, 0),
        )

    assert list(map(type, tg.jit(function)(3.0))) == list(map(type, function(3.0)))
    assert tg.jit(function)(3.0) == function(3.0)
    assert type(tg.jit(tg.grad(lambda x: x * w.detach()))(1.0)) is float
    assert tg.jit(lambda x: x * w).map([1, 2]).tolist() == [2, 4]


def test_nan_gradient_warning_names_the_op_inside_the_call():
    w = Value(0.0)
    with pytest.warns(RuntimeWarning, match="sqrt|jit") as caught_warnings:
        tg.jit(lambda x: tg.sqrt(w * x) ** 2)(1.0).backward()
    assert "sqrt" in str(caught_warnings[0].message)


def test_compiled_result_supports_pickle_and_explain():
    w = Value(3.0, "w")
    y = tg.jit(lambda x: (w * x) ** 2)(2.0).named("y")
    assert tg.explain(y, w).value == 24 and "24" in str(tg.explain(y, w))
    y, w = pickle.loads(pickle.dumps((y, w)))
    y.backward()
    assert w.grad == 24


@pytest.mark.parametrize(
    "function_of_weight",
    [
        lambda x, w: x * (w * w).tanh(),
        lambda x, w: x * w.data,
        lambda x, w: x * tg.detach(w),
        lambda x, w: tg.where(w > 1.5, x, -x),
        lambda x, w: x if w > 0 else -x,
        lambda x, w: Value(x) * Value(w.data),
    ],
)
def test_changed_weight_is_read_without_retracing(function_of_weight, capsys):
    w = Value(1.0)
    compiled = tg.jit(lambda x: print("traced") or function_of_weight(x, w))
    compiled(2.0)
    capsys.readouterr()
    for w.data in (2.0, 3.0):
        actual, expected = compiled(2.0), function_of_weight(2.0, w)
        assert_close(getattr(actual, "data", actual), getattr(expected, "data", expected))
    assert not capsys.readouterr().out


@pytest.mark.parametrize(
    "function_of_weight",
    [
        lambda x, w: x if w > 0 else -x,
        lambda x, w: x * math.exp(w.data),
        lambda x, w: sum([x] * int(abs(w.data))),
        lambda x, w: x * w.grad,
        lambda x, w: x * len(w.label),
    ],
)
def test_specialisation_on_a_weight_is_guarded(function_of_weight):
    w = Value(1.0)
    compiled = tg.jit(lambda x: function_of_weight(x, w))
    for setting in (1, -2, 3, -2):
        w.data, w.grad, w.label = setting, setting, "w" * abs(setting)
        assert compiled(2.0) == compiled.map([2.0])[0] == function_of_weight(2.0, w)


def test_model_is_unchanged_while_another_thread_traces_it():
    model = nn.MLP(1, [2, 1], seed=0)
    trace_started, may_finish = threading.Event(), threading.Event()
    results = []

    def function(x):
        y = model(x)
        trace_started.set()
        may_finish.wait()
        return y

    thread = threading.Thread(target=lambda: results.append(tg.jit(function)(1.0)))
    thread.start()
    trace_started.wait(10)
    model_copy = copy.deepcopy(model)
    parameter_types = set(map(type, model.parameters()))
    concurrent_output = model(1.0).data
    may_finish.set()
    thread.join()
    assert parameter_types == set(map(type, model_copy.parameters())) == {Value}
    assert results[0].data == model_copy(1.0).data == concurrent_output
