"""Every op in the table, against finite differences and mpmath."""

import builtins
import inspect
import math
import re
import warnings

import mpmath
import numpy as np
import pytest
from support import CORNERS, assert_close, assert_corner, build_corner_function, needs_llvm

import tinygrad_lite as tg
from tinygrad_lite import Value, nn
from tinygrad_lite.cli.formula_parser import Formula
from tinygrad_lite.core import ops

# Points away from kinks. An op that is missing here fails the tests.
SAMPLES = {
    **{
        name: [[-1.3], [0.4]]
        for name in [
            "neg",
            "identity",
            "exp",
            "expm1",
            "sin",
            "cos",
            "tan",
            "atan",
            "sinh",
            "cosh",
            "tanh",
            "sigmoid",
            "softplus",
            "erf",
            "erfc",
        ]
    },
    **{
        name: [[-1.3], [0.4]]
        for name in ["normal_pdf", "normal_cdf", "gelu", "step", "sign", "detach", "abs", "relu"]
    },
    **{name: [[0.3], [2.5]] for name in ("log", "log2", "log1p", "sqrt")},
    **{name: [[-0.7], [0.2]] for name in ("asin", "acos")},
    **{
        name: [[-1.3, 0.6], [0.8, -0.4]]
        for name in ["add", "sub", "mul", "div", "hypot", "atan2", "leaky_relu", "maximum", "minimum"]
    },
    **{name: [[0.3], [2.7]] for name in ("log10", "lgamma", "digamma", "trigamma")},
    **{name: [[-1.3], [0.4]] for name in ("exp2", "cbrt", "asinh", "floor", "ceil", "round", "trunc")},
    **{name: [[-1.3, 0.6], [0.9, -0.4]] for name in ("logaddexp", "mod", "fmod", "floordiv")},
    "acosh": [[1.7]],
    "atanh": [[-0.7]],
    "log_normal_cdf": [[-1.3], [0.4], [-35.0]],
    "power": [[1.7, -0.6], [0.4, 2.0], [2.0, 0.0]],
    "log_loss": [[0.3, 0.8]],
    "where": [[1.0, 0.3, -2.0]],
    "clip": [[0.2, -1.0, 1.0], [-3.0, -1.0, 1.0], [3.0, -1.0, 1.0], [0.0, 1.0, -1.0]],
    **{
        name: [[0.5, -1.0, 2.0, 0.3], [0.5, -1.0, 2.0]]
        for name in ("dot", "total", "peak", "logsumexp", "max", "min", "first_max")
    },
}
STOP_GRADIENT_OPS = ("detach", "peak")
CASES = [
    (name, point) for name, op in ops.TABLE.items() if op not in ops.CONDITIONS for point in SAMPLES[name]
]


def compute_central_differences(function, point, step=1e-6):
    perturbations = step * np.eye(len(point))
    return [(function(point + delta) - function(point - delta)) / (2 * step) for delta in perturbations]


@pytest.mark.parametrize(("name", "point"), CASES)
def test_backward_matches_finite_differences(name, point):
    op = ops.TABLE[name]
    values = [Value(x) for x in point]
    op(*values).backward()
    expected = (
        [0] * len(point)
        if name in STOP_GRADIENT_OPS
        else compute_central_differences(lambda p: op(*p), point)
    )
    assert_close([value.grad for value in values], expected, 1e-7, 1e-9)


@pytest.mark.parametrize(("name", "point"), CASES)
def test_hessian_matches_finite_differences_of_the_gradient(name, point):
    def function(p):
        return ops.TABLE[name](*p)

    assert_close(
        tg.hessian(function)(point), compute_central_differences(tg.grad(function), point), 1e-6, 1e-8
    )


@needs_llvm
@pytest.mark.parametrize(("name", "point"), CASES)
def test_compiled_ops_match_eager(name, point):
    value_and_gradient = tg.value_and_grad(lambda p: ops.TABLE[name](*p))
    expected = np.hstack(value_and_gradient(point))
    compiled = tg.jit(value_and_gradient)
    assert_close(np.hstack(compiled(point)), expected, 1e-14)
    assert_close(np.column_stack(compiled.map([point] * 3))[2], expected, 1e-13)


@pytest.mark.parametrize(("name", "point"), CASES)
def test_every_op_has_a_formula(name, point):
    values = [Value(x, f"x{i}") for i, x in enumerate(point)]
    output = ops.TABLE[name](*values).named("y")
    output.backward()
    for value in values:
        [term] = tg.explain(output, value).terms
        assert term.value == value.grad
        assert "too long" not in term.formula


@pytest.mark.parametrize(
    ("function", "reference"),
    [
        *(
            (getattr(tg, name), getattr(mpmath, name))
            for name in ["exp", "expm1", "sin", "tan", "atan", "sinh", "tanh", "erf"]
        ),
        (tg.sigmoid, mpmath.sigmoid),
        (tg.softplus, lambda x: mpmath.log1p(mpmath.exp(x))),
        (tg.gelu, lambda x: x * mpmath.ncdf(x)),
    ],
)
@pytest.mark.parametrize("x", [-20.0, -0.3, 1e-9, 2.0])
def test_values_and_derivatives_match_mpmath(function, reference, x):
    with mpmath.workdps(250):
        assert_close(function(x), float(reference(mpmath.mpf(x))), 1e-12, 0)
        assert_close(tg.grad(function)(x), float(mpmath.diff(reference, x)), 1e-12, 1e-15)


@pytest.mark.parametrize(
    ("function", "reference", "points"),
    [
        (tg.lgamma, lambda x: mpmath.log(abs(mpmath.gamma(x))), [-7.3, -0.5, 1e-8, 0.4, 3, 1e6]),
        (tg.digamma, mpmath.digamma, [-7.3, -0.4, 1e-8, 0.4, 3, 1e6]),
        (tg.log_normal_cdf, lambda x: mpmath.log(mpmath.ncdf(x)), [-1e4, -30.1, -29.9, -3, 0, 2, 9]),
        (tg.asinh, mpmath.asinh, [-1e20, 1e-9, 2]),
        (lambda x: tg.logaddexp(x, 3), lambda x: mpmath.log(mpmath.exp(x) + mpmath.exp(3)), [-20, 3, 9]),
    ],
)
def test_special_functions_match_mpmath_to_the_second_derivative(function, reference, points):
    with mpmath.workdps(80):
        for x in points:
            for order, derivative in enumerate([function, tg.grad(function), tg.hessian(function)]):
                assert_close(
                    derivative(float(x)),
                    float(mpmath.diff(reference, x, order)),
                    1e-8 if order == 2 else 1e-11,
                    0,
                )


@pytest.mark.parametrize(("x", "y"), [(7.5, 2), (-7.5, 2), (7.5, -2), (1.0, 0.1), (-1e-20, 3), (6, 3)])
def test_floor_division_and_remainder_match_python(x, y):
    assert [result.data for result in divmod(Value(x), y)] == list(divmod(x, y))
    assert tg.jit(lambda x, y: (x // y, x % y, round(x), math.floor(x)))(x, y) == (
        *divmod(x, y),
        round(x),
        math.floor(x),
    )


@pytest.mark.parametrize("case", CORNERS, ids=lambda case: f"{case['expression']} {case['at']}")
def test_edge_cases_match_the_specification(case):
    values = [Value(float(x)) for x in case["at"].values()]
    output = build_corner_function(case)(values)
    with warnings.catch_warnings(record=True) as caught_warnings:
        warnings.simplefilter("always")
        output.backward()
    assert len(caught_warnings) == np.isnan([output.data, *(value.grad for value in values)]).any()
    assert_corner(case, output.data, [value.grad for value in values])


def test_softmax_of_huge_logits_still_sums_to_one():
    assert tg.softmax([1e17, 1e17]) == [0.5, 0.5]
    assert tg.grad(tg.logsumexp)([1e17, 1e17]).tolist() == [0.5, 0.5]


def test_overflow_keeps_its_sign():
    assert [tg.sinh(-1000), tg.cosh(-1000), (Value(-1e200) ** 3).data] == [-math.inf, math.inf, -math.inf]


def test_custom_op_supports_grad_explain_and_draw():
    cube = tg.Op("cube", lambda x: x**3, partials=[lambda x, out: 3 * x**2], latex=r"\left({0}\right)^3")
    x = Value(2.0, "x")
    y = cube(x).named("y")
    assert (cube(2), tg.grad(cube)(2.0), tg.hessian(cube)(2.0)) == (8, 12, 12)
    assert tg.explain(y, x).terms[0].formula == "3·x²"
    assert "y (cube)" in tg.draw(y).source


def test_custom_op_with_float_only_partials_supports_explain():
    sine = tg.Op("sine", math.sin, [lambda x, out: math.cos(x)])
    [term] = tg.explain(sine(Value(0.0, "x")).named("y"), "x").terms
    assert (term.formula, term.value) == ("sine'(x)", 1)


def test_custom_op_has_ieee_semantics():
    root = tg.Op("root", lambda x: x**0.5, [lambda x, out: 0.5 / out])
    assert math.isnan(root(Value(-1)).data)
    assert tg.grad(root)(0.0) == math.inf
    root_with_nested_op = tg.Op("root", math.sqrt, [lambda x, out: -1 / (-2 * tg.sqrt(x))])
    assert tg.grad(root_with_nested_op)(0.0) == math.inf


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: tg.dot([1, 2], [3]), "2 and 1"),
        (lambda: tg.mean([]), "at least one"),
        (lambda: tg.clip(1, 2, 0), "low <= high"),
        (lambda: tg.exp("1"), "real number"),
        (lambda: tg.pick([1, 2], -1), "from 0 to 1"),
        (lambda: tg.Op("f", abs, [lambda x: 1]), "then the result"),
        (lambda: ops.add(1), "takes 2"),
        (lambda: tg.Op("f", abs, []), "one partial"),
    ],
)
def test_invalid_operands_raise_descriptive_errors(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()


eager_and_compiled = pytest.mark.parametrize("transform", [lambda f: f, tg.jit], ids=["eager", "compiled"])


@eager_and_compiled
@pytest.mark.filterwarnings("error")
def test_logits_of_minus_infinity_and_huge_logits(transform):
    def compute_nested_logsumexp(p):
        return tg.logsumexp([tg.logsumexp(p[:2]), p[2]])

    assert transform(tg.grad(compute_nested_logsumexp))([-math.inf, -math.inf, 2]).tolist() == [0, 0, 1]
    loss = transform(tg.value_and_grad(nn.cross_entropy))
    for target in (1, [0.0, 1.0, 0.0]):
        assert_close(np.hstack(loss([-math.inf, 3.0, 3.0], target)), [math.log(2), 0, -0.5, 0.5])
        assert_close(np.hstack(loss([0.0, 1e17, 1e17], target)), [math.log(2), 0, -0.5, 0.5])


@eager_and_compiled
@pytest.mark.parametrize(
    "singular_function",
    [
        lambda p, n: p / n,
        lambda p, n: n**p,
        tg.Op("scaled", lambda p, n: p * n**-0.5, [lambda p, n, out: n**-0.5] * 2),
    ],
)
@pytest.mark.parametrize("n", [0, -1])
def test_a_plain_operand_on_an_untaken_branch_cannot_raise(transform, singular_function, n):
    for derivative in (tg.grad, tg.hessian):
        assert transform(derivative(lambda p: tg.where(n > 0, singular_function(p, n), 0.0)))(1.5) == 0


@pytest.mark.parametrize("repeat_count", [1, 50])
def test_sums_add_from_left_to_right_eagerly_and_compiled(repeat_count):
    xs = [1e16, 1.0, -1e16] * repeat_count
    assert tg.total(xs) == tg.total(map(Value, xs)).data == tg.jit(tg.total)(xs) == 0
    assert tg.dot(xs, [1] * len(xs)) == nn.Neuron(len(xs), "linear", weights=xs)([1] * len(xs)).data == 0


@pytest.mark.parametrize("op", [op for op in ops.TABLE.values() if op.summary], ids=lambda op: op.name)
def test_public_op_is_available_under_every_name(op):
    point = SAMPLES[op.name][0]
    expected = op(*point)
    assert (op.name in tg.__all__ or hasattr(builtins, op.name)) and getattr(tg, op.name)(*point) == expected
    for name in filter(None, (op.name, op.numpy, *op.aliases)):
        assert Formula(f"{name}({', '.join(map(str, point))})").evaluate({}).data == expected
    if op.arity == 1:
        assert getattr(Value(*point), op.name)().data == expected
        assert re.search(rf"\b{op.name} =", inspect.getsource(ops.Methods)), "type checkers need it listed"
    if hasattr(np, numpy_name := op.numpy or op.name) and isinstance(getattr(np, numpy_name), np.ufunc):
        for make_array in [tg.array, *[np.array] * (op.name not in ("sign", "logaddexp"))]:
            assert getattr(np, numpy_name)(*[make_array([Value(x)]) for x in point])[0].data == expected


def test_op_accepts_keyword_operands():
    assert tg.atan2(x=0.0, y=1.0) == math.pi / 2 and tg.where(condition=False, a=1, b=2) == 2
