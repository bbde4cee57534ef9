"""Nested points, `argnums`, `has_aux`, `frozen`, and that `grad` preserves a function's semantics."""

import copy
import pickle
from dataclasses import asdict, dataclass, field, replace
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest
from scipy import optimize
from support import assert_close

import tinygrad_lite as tg
from tinygrad_lite import Value, nn

eager_and_compiled = pytest.mark.parametrize("transform", [lambda f: f, tg.jit], ids=["eager", "compiled"])


@dataclass(frozen=True, slots=True)
class State:
    x: float
    name: str = "state"

    @property
    def square(self):
        return self.x**2


class Pair(NamedTuple):
    a: float
    b: float


@eager_and_compiled
def test_gradient_has_the_structure_of_the_point(transform):
    def function(p):
        return p["state"].square * p["pair"].b + p["w"][1] * p["m"].sum() + p["layers"][1][0]

    point = {"state": State(3), "pair": Pair(1, 2), "w": [1, 5], "m": np.ones((2, 2))}
    point["layers"] = [np.zeros(2), np.zeros(1)]
    gradient = transform(tg.grad(function))(point)
    assert (gradient["state"], gradient["pair"]) == (State(12), Pair(0, 9)) and type(gradient["pair"]) is Pair
    assert gradient["w"].tolist() == [0, 4] and gradient["m"].tolist() == [[5, 5], [5, 5]]
    assert [layer.tolist() for layer in gradient["layers"]] == [[0, 0], [1]]
    assert [check.name for check in tg.gradcheck(function, point).inputs[:2]] == [
        "x['state'].x",
        "x['pair'].a",
    ]


@eager_and_compiled
def test_jacobian_and_hessian_of_pytrees(transform):
    point = {"a": 2.0, "v": np.array([3.0, 4.0])}
    hessian = transform(tg.hessian(lambda p: p["a"] ** 2 * (p["v"] @ p["v"])))(point)
    assert hessian["a"]["a"] == 50 and hessian["a"]["v"].tolist() == hessian["v"]["a"].tolist() == [24, 32]
    assert hessian["v"]["v"].tolist() == [[8, 0], [0, 8]]
    jacobian = transform(tg.jacobian(lambda p: {"y": [p["a"] * p["v"][1], 1, p["v"][0]]}))(point)
    assert jacobian["y"]["a"].tolist() == [4, 0, 0] and jacobian["y"]["v"].tolist() == [
        [0, 2],
        [0, 0],
        [1, 0],
    ]


@eager_and_compiled
def test_argnums_and_has_aux(transform):
    def function(x, y, scale=1.0):
        return scale * x * y**2, {"sum": x + y, "note": "fine"}

    aux = {"sum": 5, "note": "fine"}
    assert transform(tg.grad(function, 1, has_aux=True))(2.0, 3.0) == (12, aux)
    assert transform(tg.value_and_grad(function, (1, 0), True))(2.0, 3.0, scale=2) == ((36, aux), (24, 18))
    assert transform(tg.hessian(function, -1, True))(2.0, 3.0) == (4, aux)
    assert type(transform(tg.jacobian(function, has_aux=True))(2.0, 3.0)[1]["sum"]) is float


def compute_newton_sqrt(a):
    x, previous = a, None
    while x != previous:
        x, previous = (x + a / x) / 2, x
    return x


def multiply_copies(k):
    state = {"x": [k * 2], "k": k}
    return copy.deepcopy(state)["x"][0] * copy.copy(k)


@pytest.mark.parametrize(
    ("function", "point", "value", "derivative"),
    [
        (lambda p: np.sum(p[abs(p) == abs(p).max()] ** 2), np.array([1.0, -2.0]), 4, [0, -4]),
        (compute_newton_sqrt, 4.0, 2, 0.25),
        (lambda p: p[0] * p.count(p[0]), [2.0, 2.0], 4, [2, 0]),
        (lambda x: x * (x.detach() == tg.detach(x)), 3.0, 3, 1),
        (lambda k: asdict(State(k))["x"] ** 2, 3.0, 9, 6),
        (multiply_copies, 3.0, 18, 12),
        (lambda state: replace(state, name="other").square, State(3.0), 9, State(6)),
    ],
)
def test_function_behaves_as_it_does_on_floats(function, point, value, derivative):
    np.testing.assert_equal(tg.value_and_grad(function)(point), (value, derivative))


@eager_and_compiled
def test_model_copy_is_independent_and_reads_current_weights(transform):
    model = nn.Neuron(1, "linear", weights=[2.0])

    def function(x):
        model_copy = copy.deepcopy(model)
        assert model_copy.w[0] not in model.parameters() and model.w[0] in model.parameters()
        return model_copy(x)

    derivative = transform(tg.grad(function))
    assert derivative(1.0) == 2
    model.w[0].data = 5
    assert derivative(1.0) == 5


def test_unsupported_points_and_options_raise():
    @dataclass
    class Circle:
        r: float
        area: float = field(init=False)

        def __post_init__(self):
            self.area = 3 * self.r**2

    with pytest.raises(TypeError, match=r"`area`.*property"):
        tg.grad(lambda circle: circle.area)(Circle(1.0))
    with pytest.raises(pickle.PicklingError, match="gradient"):
        tg.grad(lambda x: pickle.loads(pickle.dumps(x)))(1.0)
    with pytest.raises(TypeError, match=r"Series.*np\.asarray"):
        tg.grad(lambda s: s.var())(pd.Series([1, 2, 4]))
    with pytest.raises(TypeError, match="1 positional"):
        tg.grad(abs, 1)(1.0)
    with pytest.raises(TypeError, match=r"\(result, aux\)"):
        tg.grad(abs, has_aux=True)(1.0)


@pytest.mark.parametrize(
    "rule", [lambda x, w: x * w, lambda x, w: tg.dot([x, x], [w, 0]), lambda x, w: x / (1 / w)]
)
def test_derivative_uses_forward_pass_inputs(rule):
    w = Value(2.0)

    def function(x):
        y = rule(x, w)
        w.data = 10
        return y

    derivative = tg.grad(function)(1.0)
    derivative.backward()
    assert (derivative.data, w.grad) == (2, 1)


@eager_and_compiled
def test_frozen_reads_the_weights_at_each_call_and_gives_floats(transform):
    model = nn.MLP(2, [3, 1], seed=0)
    predict, value_and_gradient = transform(tg.frozen(model)), transform(tg.value_and_grad(tg.frozen(model)))
    for _ in range(2):
        expected = tg.value_and_grad(model)([0.5, 1])
        assert type(predict([0.5, 1])) is type(value_and_gradient([0.5, 1])[0]) is float
        assert_close(
            [predict([0.5, 1]), *value_and_gradient([0.5, 1])[1]],
            [x.data for x in (expected[0], *expected[1])],
        )
        model.parameters()[0].data += 1
    assert optimize.minimize(value_and_gradient, [0.0, 0.0], jac=True, bounds=[(-1, 1)] * 2).fun < predict(
        [0, 0]
    )


@eager_and_compiled
def test_frozen_propagates_gradients_only_through_arguments(transform):
    w = Value(3.0)
    transform(lambda x: tg.frozen(lambda y: y * y * w)(w * x))(2.0).backward()
    assert w.grad == 72
    assert transform(tg.grad(lambda a: tg.frozen(lambda y: a * y)(a)))(5.0) == 5
