"""A function cannot tell a tracer or a Value from a number and silently take another branch."""

import contextlib
import io
import logging
import math
import warnings

import numpy as np
import pandas as pd
import pytest
import scipy.linalg
from support import assert_close, needs_llvm

import tinygrad_lite as tg
from tinygrad_lite import nn

pytestmark = needs_llvm
parametrize_length = pytest.mark.parametrize("length", [3, 40])
RATES = {"1.0": 10.0, "2.0": 20.0}


def look_up_printed_text(x):
    buffer = io.StringIO()
    buffer.write(f"{x:.1f}")
    return RATES.get(buffer.getvalue(), 0.0)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x * RATES.get(f"{x:.1f}", 0.0),
        lambda x: x * RATES.get(str(x), 0.0),
        lambda x: RATES["{:.1f}".format(x)] if "." in repr([x]) else 0.0,  # noqa: UP032
        lambda x: float(f"{x / 3:.2f}"),
        lambda x: len(str(x * np.ones(3))),
        lambda x: len(str(x * np.ones(40))),
        lambda x: {np.ones(2).tobytes(): 5.0}.get((x * np.ones(2)).tobytes(), 0.0),
        look_up_printed_text,
    ],
)
def test_formatting_a_number_gives_its_concrete_text(function, eager_fallbacks, capsys):
    compiled = tg.jit(function)
    print(compiled(2.0))  # a print outside the function must not count as displaying a tracer
    assert [compiled(x) for x in (1.0, 2.0)] == [function(x) for x in (1.0, 2.0)]
    assert capsys.readouterr().out == f"{function(2.0)}\n"


def test_a_message_that_is_only_displayed_compiles():
    def format_message(x):
        return f"x is {x:.1f}"

    def function(x, xs):
        print(f"{x:.1f}", format_message(x), xs)
        logging.getLogger(__name__).debug(f"{x} and {xs}")
        return x * xs

    assert tg.jit(function)(2.0, np.ones(40)).tolist() == [2.0] * 40


def test_fit_names_the_text_as_its_reason_to_run_eagerly():
    class Model(nn.Module):
        def __init__(self):
            self.weight = tg.Value(1.0)

        def forward(self, xs):
            return self.weight * RATES.get(f"{xs[0]:.1f}", 0.0)

    with pytest.raises(tg.TraceError, match="as text"):
        nn.fit(Model(), [[1.0], [2.0]], [1.0, 2.0], compiled=True)


def compute_kernel(X, Y):
    return np.outer(X, Y) + (np.eye(len(X)) if X is Y else 0.0)


@parametrize_length
def test_identity_of_arguments_is_that_of_the_call(length, eager_fallbacks):
    X, Y = np.arange(length) / 2, np.arange(length) / 2
    functions = [
        compute_kernel,
        lambda A, B: A * (2 if B is X else 3),
        lambda A, B: A * len({id(A), id(B)}),
    ]
    for function in functions:
        compiled = tg.jit(function)
        eager_fallbacks.clear()
        assert_close(compiled(X + 1, Y), function(X + 1, Y))
        assert not eager_fallbacks
        for arguments in [(X, X), (Y, X), (Y, Y)]:
            assert_close(compiled(*arguments), function(*arguments))
    nested = tg.jit(lambda pair: compute_kernel(pair["train"], pair["test"]))
    assert_close(nested({"train": Y, "test": Y}), compute_kernel(Y, Y))
    assert list(map(tg.jit(lambda x: 0.0 if x is np.nan else 1.0), (2.0, np.nan))) == [1.0, 0.0]
    assert tg.jit(lambda A, B: 1.0 * np.shares_memory(A, B))(X, X[::-1]) == 1


def test_aliased_arguments_stay_compiled_where_only_none_is_tested():
    X = np.ones(3)
    assert_close(tg.jit(lambda A, B=None: A * (1 if B is None else B))(X, X), X)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x * 2 if (x > 100) is True else x,
        lambda x: x * 2 if (np.full(40, 1.0) * x > 100)[0] is np.True_ else x,
        lambda x: tg.scan(lambda first, _: (False, x * (2 if first is True else 1)), True, length=2)[1][0],
        lambda x: round(x + 1.675, 2),
    ],
)
def test_boolean_identity_and_decimal_rounding_match_eager(function, eager_fallbacks):
    points = [0.0, 1.0, 200.0]
    assert list(map(tg.jit(function), points)) == list(map(function, points))


def test_a_static_flag_may_be_tested_by_identity():
    assert tg.jit(lambda x, training: x * 2 if training is True else x)(3.0, True) == 6


def match_float(x):
    match x[0]:
        case float():
            return 2 * x
    return 3 * x


def read_printed_text(x):
    print(x[0], file=(buffer := io.StringIO()))
    return x * len(buffer.getvalue())


def assign_into_copied_elements(x):
    pair = np.array([x.astype(int)[0], 1])
    pair[0] = 2.5
    return pair[0]


@parametrize_length
@pytest.mark.parametrize(
    "function",
    [match_float, read_printed_text, assign_into_copied_elements, lambda x: x * pd.api.types.is_float(x[0])],
)
def test_a_dependence_on_an_element_type_raises_trace_error(function, length):
    with pytest.raises(tg.TraceError, match="another answer"):
        tg.jit(function)(np.linspace(1, 2, length))


@parametrize_length
def test_errors_that_errstate_raises_can_be_caught(length, eager_fallbacks):
    def function(x):
        with np.errstate(all="raise"):
            try:
                return np.sum(np.where(x > 1, np.sqrt(x), 0) * np.exp(x))
            except FloatingPointError:
                return 1e10

    compiled = tg.jit(function)
    assert_close(compiled(np.full(length, 2.0)), function(np.full(length, 2.0)))
    assert not eager_fallbacks
    assert [compiled(np.full(length, x)) for x in (-1.0, 1000.0)] == [1e10] * 2


@parametrize_length
def test_a_gradient_inside_a_with_statement(length):
    def function(x):
        with np.errstate(invalid="ignore"):
            return np.sum(np.sqrt(x))

    assert_close(tg.jit(tg.grad(function))(np.ones(length)), np.full(length, 0.5))


def add_error_penalty(function):
    def compute_objective(x):
        try:
            return function(x)
        except Exception:
            return 1e10

    return compute_objective


def suppress_and_add(x):
    total = np.sum(x**2)
    with contextlib.suppress(TypeError):
        total = total + math.sin(x[0])  # 0 at the point, so only the gradient shows that it is missing
    return total


def make_matrix(x):
    return np.outer(x, x) + np.eye(len(x))


@parametrize_length
@pytest.mark.parametrize("transform", [tg.grad, tg.jit, lambda function: tg.jit(tg.grad(function))])
@pytest.mark.parametrize(
    "objective, message",
    [
        (
            add_error_penalty(lambda x: np.linalg.eigvalsh(make_matrix(x))[-1]),
            "eigvalsh does not work on Values",
        ),
        (add_error_penalty(lambda x: math.exp(x[1])), "tg.exp"),
        (add_error_penalty(lambda x: scipy.linalg.cholesky(make_matrix(x))[1, 1]), "float|object|scipy"),
        (add_error_penalty(lambda x: np.sum(x, out=None)), "out"),
        (suppress_and_add, "tg.exp"),
    ],
)
def test_a_caught_unsupported_operation_error_is_raised_again(objective, message, transform, length):
    with pytest.raises((TypeError, ValueError), match=message):
        transform(objective)(np.linspace(0, 1, length))


def test_a_handled_error_is_checked_again_at_each_point():
    gradient = tg.grad(add_error_penalty(lambda x: scipy.linalg.cholesky((x - 5) * np.eye(2))[0, 0]))
    assert gradient(-1.0) == 0
    for function, x in ((gradient, 9.0), (tg.jit(gradient), -1.0)):
        with pytest.raises((TypeError, ValueError)):
            function(x)


def test_a_missing_attribute_that_is_handled_runs_eagerly(eager_fallbacks):
    function = add_error_penalty(lambda x: x.is_integer() * 3.0)
    assert [tg.jit(function)(x) for x in (1.0, 1.5)] == [3.0, 0.0]
    with pytest.raises(AttributeError, match="is_integer"):
        tg.grad(function)(1.0)


def test_a_handler_that_gives_the_same_result_is_accepted():
    def compute_exp(x):
        try:
            return math.exp(x)
        except TypeError:
            return x.exp()

    assert_close(tg.grad(compute_exp)(1.0), math.e)
    assert_close(tg.hessian(compute_exp)(2.0), math.exp(2))


def test_an_error_that_floats_cause_too_may_be_handled():
    calls = []

    def function(x):
        calls.append(x)
        if x[0] < 0:
            raise ValueError("x[0] is negative")
        return np.linalg.cholesky(x[1] * np.eye(2))[0, 0]

    gradient = tg.grad(add_error_penalty(function))
    assert [gradient(point).tolist() for point in ([-1.0, 1.0], [1.0, -1.0])] == [[0.0, 0.0]] * 2
    assert len(calls) == 2
    assert tg.grad(add_error_penalty(lambda x: x * int("one")))(1.0) == 0


@parametrize_length
@pytest.mark.parametrize("function", [np.log, lambda x: np.sum(np.sqrt(x)), lambda x: x[0] ** 0.5])
def test_a_new_nan_warns_as_numpy_does(function, length, eager_fallbacks):
    compiled = tg.jit(function)
    with warnings.catch_warnings(action="error"):
        compiled(np.ones(length))
        compiled(np.full(length, np.nan))
        assert not eager_fallbacks
        with np.errstate(invalid="ignore"):
            compiled(-np.ones(length))
    with pytest.warns(RuntimeWarning, match="invalid value"):
        assert np.isnan(compiled(-np.ones(length))).all()


def test_a_new_nan_warns_for_a_scalar_and_in_map(eager_fallbacks):
    with pytest.warns(RuntimeWarning, match="invalid value encountered in log"):
        assert np.isnan(tg.jit(np.log)(-1.0))
    with pytest.warns(RuntimeWarning, match="invalid value encountered in log"):
        assert np.isnan(tg.jit(np.log).map([1.0, -1.0])).tolist() == [False, True]


def test_a_nan_constant_stays_compiled():
    assert np.isnan(tg.jit(lambda x: np.where(x > 0, x, np.nan))(np.array([-1.0, 1.0]))).tolist() == [
        True,
        False,
    ]


def test_a_later_call_does_not_run_the_function(capsys):
    def function(x):
        print("running")
        return 2 * x

    compiled = tg.jit(function)
    compiled(1.0)
    capsys.readouterr()
    assert (compiled(2.0), capsys.readouterr().out) == (4.0, "")
