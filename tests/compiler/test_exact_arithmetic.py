"""The user's own + − × ÷ and sqrt give NumPy's bits, at every length and through every interface."""

import math
import random

import numpy as np
import pytest
from support import assert_close, needs_llvm

import tinygrad_lite as tg
from tinygrad_lite import nn
from tinygrad_lite.compiler.passes import slp_vectorizer

pytestmark = [needs_llvm, pytest.mark.filterwarnings("ignore::RuntimeWarning")]

LENGTHS = [31, 32, 75]
SPECIAL_VALUES = [
    0.0,
    -0.0,
    1.0,
    -1.0,
    math.inf,
    -math.inf,
    math.nan,
    5e-324,
    1e-311,
    -1e-160,
    1e160,
    1.7e308,
]
CONSTANTS = ["0.0", "-0.0", "1.0", "-1.0", "2.0", "3.0", "0.1", "1e-310", "1e300", "np.inf"]


@pytest.fixture(autouse=True)
def ignore_invalid_operations():
    """Otherwise a call with a NaN result runs eagerly, to give NumPy's warning."""
    with np.errstate(invalid="ignore"):
        yield


def assert_same_bits(actual, expected):
    def format_elements(array):
        return [x.hex() for x in np.asarray(array, float).ravel().tolist()]

    assert format_elements(actual) == format_elements(expected)


def generate_expression(rng, depth, constants):
    """Return the source of an expression of x, y and s. Each operation has a traced operand."""
    if depth == 0:
        return rng.choice("xxyys")
    a, b = (generate_expression(rng, rng.randrange(depth // 2, depth), constants) for _ in range(2))
    symbol, constant = rng.choice("+-*/"), rng.choice(constants)
    return rng.choice(
        [
            *[f"({a} {symbol} {b})"] * 4,
            f"({a} {symbol} {constant})",
            f"({constant} {symbol} {a})",
            f"({a} / s)",
            f"(-{a})",
            f"np.sqrt(abs({a}))",
            f"np.square({a})",
            f"({a} * x + {b} * y - x * s + y * y + s * s + x * y + {constant})",
        ]
    )


def generate_function(seed, constants=CONSTANTS, expression_count=6):
    rng = random.Random(seed)
    expressions = [f"{generate_expression(rng, 4, constants)} * (x / y)" for _ in range(expression_count)]
    return eval(f"lambda x, y, s: ({', '.join(expressions)},)", {"np": np})


def generate_inputs(seed, length, special_fraction=0.2):
    rng = np.random.default_rng(seed)
    x, y = np.where(
        rng.random((2, length)) < special_fraction,
        rng.choice(SPECIAL_VALUES, (2, length)),
        rng.normal(size=(2, length)),
    )
    y[::5] = x[::5]
    return x, y, np.float64(rng.normal())


@pytest.mark.parametrize("length", [3, *LENGTHS])
@pytest.mark.parametrize("seed", range(3))
def test_random_expressions_on_arrays(seed, length, lanes):
    seed = (seed, length, lanes)
    function, inputs = generate_function(str(seed), expression_count=3), generate_inputs(seed, length)
    assert_same_bits(tg.jit(function)(*inputs), function(*inputs))


@pytest.mark.parametrize("seed", range(4))
def test_random_expressions_on_scalars_and_rows(seed, lanes):
    function, (x, y, s) = generate_function(10 * seed + lanes), generate_inputs(seed, 75)
    compiled, expected = tg.jit(function), function(x, y, s)
    assert_same_bits(np.transpose([compiled(a, b, s) for a, b in zip(x, y)]), expected)
    assert_same_bits(compiled.map(np.stack([x, y], axis=1), s), expected)


@pytest.mark.parametrize("width", [1, 6, 40])
@pytest.mark.parametrize("seed", range(2))
def test_random_expressions_in_loops(seed, width, lanes, monkeypatch):
    monkeypatch.setattr(slp_vectorizer, "MAX_VECTOR_COST_RATIO", math.inf)
    function = generate_function(100 * seed + width + lanes, expression_count=2)
    x, y, s = generate_inputs(seed, 8 * width)

    def run_loops(x, y, s):
        outputs = tg.scan(lambda state, row: (row[0], function(state, row[1], s)), y[0], (x, y))[1]
        _, final_state = tg.while_loop(
            lambda state: state[0] < 2,
            lambda state: (state[0] + 1, function(state[1], y[0], s)[0]),
            (0, x[1]),
        )
        return np.concatenate([*outputs, final_state[None]])

    inputs = x.reshape(8, width), y.reshape(8, width), s
    assert_same_bits(tg.jit(run_loops)(*inputs), run_loops(*inputs))


@pytest.mark.parametrize("length", LENGTHS)
def test_primal_values_under_a_derivative(length, lanes):
    """The gradient by `weights` is the primal values, multiplied by 1."""
    function = generate_function(length + lanes, constants=["3.0", "0.1"], expression_count=1)
    x, y, s = generate_inputs(lanes, length, special_fraction=0)
    gradient = tg.grad(lambda weights, x, y, s: np.sum(weights * function(x, y, s)[0] + x * y))
    expected = function(x, y, s)[0]
    assert np.isfinite(expected).all()
    assert_same_bits(tg.jit(gradient)(np.ones(length), x, y, s), expected)


def test_backward_loop_recomputes_the_same_primal_values(lanes):
    def compute_total(weights, x, y):
        def compute_step(total, row):
            return total + np.sum(row[0] * np.sqrt(row[1] * row[1] - row[2] * row[2])), None

        return tg.scan(compute_step, 0.0, (weights, x, y))[0]

    x = np.random.default_rng(0).random((5, 40))
    value, gradient = tg.jit(tg.value_and_grad(compute_total))(np.ones_like(x), x, x.copy())
    assert value == 0
    assert not gradient.any()


@pytest.mark.parametrize("length", LENGTHS)
def test_division_by_a_scalar(length):
    t, w = np.linspace(0, 10, length), np.arange(1, length + 1) * 2.0**-1040
    assert_close(tg.jit(lambda t, T: np.sum((1 - t / T) ** 1.5))(t, 10.0), np.sum((1 - t / 10) ** 1.5))
    assert_same_bits(tg.jit(lambda w: w / w.sum())(w), w / w.sum())
    assert_same_bits(tg.jit(lambda t: t / 49)(t), t / 49)


@pytest.mark.parametrize("length", LENGTHS)
def test_difference_of_equal_products_is_zero(length):
    x = np.random.default_rng(0).random(length)
    assert not tg.jit(lambda x, y: np.sqrt(x * x - y * y))(x, x.copy()).any()
    assert tg.jit(lambda x, y: np.sum(x * x) * 0 + np.sum(np.sqrt(x**2 - y**2)))(x, x.copy()) == 0


def test_arithmetic_after_a_sine_in_a_loop_body_is_not_fused():
    def compute_step(_, row):
        return None, np.sqrt(np.sin(row[0]) * np.sin(row[0]) - np.sin(row[1]) * np.sin(row[1]))

    x = np.random.default_rng(0).random(50)
    assert not tg.jit(lambda x, y: tg.scan(compute_step, None, (x, y))[1])(x, x.copy()).any()


def test_predict_keeps_the_order_of_a_hand_written_sum():
    class Model(nn.Module):
        def __init__(self):
            self.weights = [tg.Value(0.1 * k + 0.3) for k in range(40)]

        def forward(self, x):
            return sum((w * element for w, element in zip(self.weights, x)), 0.7)

    model, rows = Model(), np.random.default_rng(0).normal(size=(50, 40))
    assert_same_bits(model.predict(rows, compiled=True), model.predict(rows, compiled=False))


@pytest.mark.parametrize("exponent", [3, 4, 5, 7, 12, 16, -2, -3, -6, -16])
def test_integer_powers_do_not_depend_on_the_length(exponent, lanes):
    """A short array calls the C library's pow. Another library than glibc may differ from it near a tie."""
    rng = np.random.default_rng(abs(exponent))
    limits = 2.0 ** (np.array([[1024], [-1022], [-1074]]) / exponent).clip(-1074, 1023) * rng.uniform(
        0.99, 1.01, 9
    )
    x = np.concatenate(
        [SPECIAL_VALUES, limits.ravel(), rng.normal(size=4000), np.exp(rng.normal(0, 20, 2000))]
    )
    expected = [(tg.Value(element) ** exponent).data for element in x.tolist()]
    assert_same_bits(tg.jit(lambda x: x**exponent)(x), expected)


@pytest.mark.parametrize("length", LENGTHS)
def test_difference_of_equal_powers_is_zero(length):
    compiled = tg.jit(lambda t, T: np.sqrt(T**5 - t**5))
    for end in np.random.default_rng(0).uniform(1, 9, 50):
        assert compiled(np.linspace(0, end, length), end)[-1] == 0


def assign_slice(x):
    result = x * 2
    result[3:] = x[:-3]
    return result


@pytest.mark.parametrize("length", [*LENGTHS, 1_000_003])
@pytest.mark.parametrize(
    "function",
    [
        lambda x: np.concatenate([x, [-0.0, 0.0], np.sin(x)]),
        lambda x: np.vstack([x, -x]),
        assign_slice,
    ],
)
def test_concatenation_and_assignment_keep_the_sign_of_zero(function, length):
    x = np.resize([0.0, -0.0, -0.0], length)
    assert tg.jit(function)(x).tobytes() == function(x).tobytes()


def test_array_of_elements_keeps_a_constant_negative_zero():
    def append_zeros(x):
        return np.array([*x[:40], -0.0, 0.0]) * x[:42]

    x = np.ones(30_000)
    assert_same_bits(tg.jit(append_zeros)(x), append_zeros(x))
