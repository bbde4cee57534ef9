"""NumPy code on arrays of Values, against the same code on floats and its finite differences."""

import copy
import math
import pickle

import numpy as np
import pandas as pd
import pytest
import scipy.linalg
import scipy.optimize
import scipy.special as sp
from expressions import EXPRESSIONS
from support import assert_close, needs_llvm

import tinygrad_lite as tg
from tinygrad_lite import Value

POINT = np.array([0.31, -1.27, 0.83, 1.92, -0.46, 0.58])
NAMES = {
    "np": np, "sp": sp, "math": math, "la": np.linalg, "tg": tg,
    "C": np.array([[1.0, -2, 0.5], [0.3, 0.7, -1.1]]), "c": np.array([0.2, 1.5, -0.7]),
    "k": np.array([2, 0, 2]), "gaps": np.array([0, math.nan, 0, 0, math.nan, 0]),
}  # fmt: skip
ONLY_EAGER = [
    "x[x > 0]",
    "x[np.argmax(x)]",
    "x[np.argsort(x)][:2]",
    "x[np.where(x > 0)]",
    "c[np.argmin(v)] * s",
]


def function_of(expression):
    code = compile(f"lambda x, M, v, p, s, S: {expression}", "expression", "eval")
    work = eval(code, NAMES)
    return lambda x: work(
        x, x.reshape(2, 3), x[:3], x * x + 0.5, x[0], np.outer(x[:3], x[3:]) + 2 * np.eye(3)
    )


def differences(function):
    columns = [
        (np.asarray(function(POINT + step)) - function(POINT - step)) / 2e-6 for step in 1e-6 * np.eye(6)
    ]
    return np.stack(columns, -1)


@pytest.mark.parametrize("expression", EXPRESSIONS + ONLY_EAGER)
def test_eagerly(expression):
    function = function_of(expression)
    assert_close(tg.jacobian(function)(POINT), differences(function), 1e-6, 1e-7)
    result = function(tg.array(POINT, "x"))
    assert_close(tg.array([result]).data[0], function(POINT), 1e-12, 1e-14)


@needs_llvm
@pytest.mark.parametrize("expression", EXPRESSIONS)
def test_compiled(expression):
    function = function_of(expression)
    compiled = tg.jit(tg.jacobian(lambda x: (function(x), function(x)), has_aux=True))
    compiled(POINT[::-1] * 0.9)  # so that no choice made while tracing can stand
    slopes, value = compiled(POINT)
    assert_close(slopes, differences(function), 1e-6, 1e-7)
    assert_close(value, function(POINT), 1e-12, 1e-14)


def assignments(x):
    y = tg.array(np.zeros((2, 3))) if isinstance(x, tg.Array) else np.zeros((2, 3))
    y[0], y[1, ::2] = x[:3], x[3]
    view = y.T
    view[1] += x[4:] * 2
    y[y < 0] = 0.1
    y *= y
    np.add.at(y, (0, [1, 1]), x[:2])
    np.fill_diagonal(view, x[5])
    return y


@pytest.mark.parametrize("run", [lambda f: f, tg.jit])
def test_assignment_views_and_masks(run):
    assert_close(run(tg.jacobian(assignments))(POINT), differences(assignments), 1e-6, 1e-7)


def test_an_array_of_whole_numbers_indexes_under_jit(eager_fallbacks):
    picked = tg.jit(tg.grad(lambda P, y: np.log(P[np.arange(2), y]).sum()))
    for y in ([0, 2], [-1, 1]):
        expected = np.zeros((2, 3))
        expected[[0, 1], y] = 0.5
        assert_close(picked(np.full((2, 3), 2.0), np.array(y)), expected)
    with pytest.raises((ValueError, IndexError)):
        picked(np.ones((2, 3)), np.array([0, 3]))


def test_names_data_and_gradients():
    W = tg.array([[1, 2], [3, 4]], "W")
    assert (W[0, 1].label, W.T.named("Wt")[1, 0].label, repr(W[0])) == (
        "W[0,1]",
        "W[0,1]",
        "tg.array([1., 2.])",
    )
    (W * W).sum().backward()
    W.data -= 0.25 * W.grad
    assert W.data.tolist() == [[0.5, 1], [1.5, 2]] and type(W.data * 2) is np.ndarray
    W.data[0, 1] = 7
    W.data[1][::-1] += [1, 2]
    W.data.T[0, 0] = 5
    W.data.copy()[:] = W.data[[0]][0, 0] = 9
    W.grad[:, 0] = 0
    assert W.data.tolist() == [[5, 7], [3.5, 3]] and W.grad.tolist() == [[0, 4], [0, 8]]
    W.grad.fill(0)
    assert W[1, 1].grad == 0
    for twin in (copy.deepcopy(W), pickle.loads(pickle.dumps(W))):
        assert (twin.label, twin.data.tolist()) == ("W", W.data.tolist()) and twin[0, 0] is not W[0, 0]


def test_a_dead_unit_stays_in_the_graph():
    Z = tg.array([-1.0, 2.0], "Z")
    assert tg.explain(np.maximum(0, Z).sum(), Z[0]).value == 0


def test_a_singular_matrix(eager_fallbacks):
    assert tg.grad(np.linalg.det)(np.array([[0.0, 1], [0, 2]])).tolist() == [[2, 0], [-1, 0]]
    for run in (lambda f: f, tg.jit):
        with pytest.raises(np.linalg.LinAlgError):
            run(tg.jacobian(np.linalg.inv))(np.ones((2, 2)))


def test_other_containers_of_values():
    v, w = Value(1), Value(2)
    plain = np.array([v, w])
    assert type(plain * 2) is np.ndarray and tg.array(plain)[1] is w and isinstance(np.ones(2) * v, tg.Array)
    assert (pd.Series([1.0, 2.0]) * w).sum().data == (w * pd.Series([1.0, 2.0])).sum().data == 6


def store(x):
    np.zeros(2)[0] = x[0]


def add_in_place(x):
    total = np.zeros(2)
    total += x


@pytest.mark.parametrize("run", [lambda f: f, tg.jit])
@pytest.mark.parametrize(
    ("function", "message"),
    [
        (store, r"^(?!.*\.data)(?s:.*)tg\.array"),
        (add_in_place, r"tg\.array"),
        (np.fft.fft, "np.fft.fft does not work on Values.*np.cos"),
        (lambda x: np.linalg.eigvals(np.outer(x, x)), "np.linalg.eigvals.*power iteration"),
        (sp.j0, "scipy.special.j0"),
        (lambda x: np.sum(x, out=x), "np.sum.*out"),
        (lambda x: x & x, "comparisons"),
    ],
)
def test_what_is_refused_is_named(run, function, message):
    with pytest.raises(TypeError, match=message):
        run(tg.jacobian(function))(np.array([1.0, 2.0]))


def test_too_many_values_are_refused_at_once():
    with pytest.raises(ValueError, match="one step may make"):
        tg.array(np.ones((1000, 1))) * np.ones(100_000)


@pytest.mark.parametrize("name", ["data", "grad"])
def test_a_write_to_an_array_taken_earlier_does_not_undo_a_later_change(name):
    W = tg.array([[1.0, 2.0]])
    earlier = getattr(W, name)
    earlier += 1
    earlier += 1
    setattr(W, name, 7.0)
    with pytest.raises(ValueError, match="has changed since"):
        earlier *= 2
    assert getattr(W, name).tolist() == [[7.0, 7.0]]


@pytest.mark.parametrize(
    "write",
    [
        lambda x: x.put(0, 9),
        lambda x: x[:, ::-1].sort(),
        lambda x: np.dot(np.eye(2), np.eye(2), out=x),
        lambda x: np.random.default_rng(0).random(out=x),
        lambda x: np.asarray(x).fill(0),
        lambda x: np.nditer(x, op_flags=["readwrite"]),
    ],
)
def test_a_write_that_cannot_reach_the_values_is_refused(write):
    with pytest.raises(ValueError, match=r"read-only|not acceptable|writ"):
        write(tg.array([[1.0, 2.0], [3.0, 4.0]]).data)


def test_a_refusal_inside_scipy_names_the_function_that_was_called():
    with pytest.raises(TypeError, match=r"scipy.special.logsumexp does not work.*tg.logsumexp"):
        sp.logsumexp(tg.array([1.0, 2.0]))


def test_a_refusal_does_not_blame_the_optimiser_that_asked_for_the_gradient():
    objective = tg.value_and_grad(lambda x: np.linalg.eigvalsh(np.outer(x, x))[0])
    with pytest.raises(TypeError, match=r"^np.linalg.eigvalsh does not work"):
        scipy.optimize.minimize(objective, [1.0, 2.0], jac=True)


@pytest.mark.parametrize(
    ("function", "name"),
    [
        (tg.grad(lambda x: scipy.linalg.solve(np.eye(2), x).sum()), r"scipy.linalg.solve .* np.linalg.solve"),
        pytest.param(tg.jit(sp.logsumexp), r"scipy.special.logsumexp .* tg.logsumexp", marks=needs_llvm),
    ],
)
def test_an_error_in_scipys_own_words_gets_ours_too(function, name):
    with pytest.raises((IndexError, TypeError, ValueError), match=name):
        function(np.array([1.0, 2.0]))
