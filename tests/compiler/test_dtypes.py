"""`jit` gives the values and the dtypes that Python and NumPy give."""

import dataclasses
import functools
import warnings
from collections import defaultdict

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from support import needs_llvm

import tinygrad_lite as tg

pytestmark = needs_llvm
parametrize_length = pytest.mark.parametrize("length", [5, 50])
DTYPES = [np.bool_, np.uint8, np.int8, np.int16, np.int32, np.int64, np.uint64, np.float32, np.float64]


def assert_same_result(actual, expected, rtol=0):
    assert np.asarray(actual).dtype == np.asarray(expected).dtype
    if rtol and np.asarray(expected).dtype.kind == "f":
        np.testing.assert_allclose(actual, expected, rtol=rtol, atol=rtol)
    else:
        np.testing.assert_array_equal(actual, expected)


def assert_matches_eager(function, *calls, rtol=0):
    """Each of `calls` is a tuple of arguments. They share one compiled function."""
    compiled = tg.jit(function)
    for arguments in calls:
        with warnings.catch_warnings(action="ignore"):
            assert_same_result(compiled(*arguments), function(*arguments), rtol)


def assign_element(array, value):
    array = array.copy()
    array[1] = value
    return array


def add_in_place(array, other):
    array = array.copy()
    array += other
    return array


@parametrize_length
@pytest.mark.parametrize(
    "function",
    [
        lambda d: np.where(d == -9999.9, 0, d),
        lambda d: d > 0.1,
        lambda d: (d + 1e8) - 1e8,
        lambda d: np.sqrt(abs(d) / 3) * 0.7,
        lambda d: d[1] * 0.3 + d[2],
        lambda d: d * np.float64(0.3),
        lambda d: d.astype(float) / 3,
        lambda d: np.round(d + 0.185, 2),
        lambda d: np.clip(d, -0.3, 0.3),
        lambda d: np.concatenate([d, np.zeros(2)]) / 3,
        lambda d: np.pad(d, 1)[0] + 0.1,
        lambda d: np.nan_to_num(d * 1e38),
        lambda d: assign_element(d, 0.7),
        lambda d: add_in_place(d, np.float64(0.1)),
        lambda d: d.tolist()[1] / 3,
        lambda d: tg.tanh(d)[:2] * 0,
    ],
)
def test_float32_is_rounded_as_numpy_rounds_it(function, length):
    data = np.resize(np.float32([-9999.9, 0.1, 2.5, 1 / 3]), length)
    assert_matches_eager(function, (data,), (data[::-1].copy(),))


@parametrize_length
def test_float32_constants_and_casts_round_a_float64_argument(length):
    scale = np.linspace(0, 1, length, dtype=np.float32)
    assert_matches_eager(lambda x: x * scale, (0.1,), (np.float64(0.1),))
    assert_matches_eager(lambda x: x.astype(np.float32) == 0.1, (np.full(length, 0.1),))
    assert_matches_eager(lambda x: x / 3, (np.float32(0.1),))


@parametrize_length
def test_a_derivative_treats_float32_data_as_eager_grad_does(length):
    gradient = tg.grad(lambda w, d: np.sum(np.where(d == -9999.9, 0, d * 0.1) * w))
    data = np.resize(np.float32([-9999.9, 0.1, 2.5]), length)
    assert_matches_eager(gradient, (np.ones(length, np.float32), data))


INTEGER_FUNCTIONS = [
    lambda u, v: u - v,
    lambda u, v: u[0] - v[0],
    lambda u, v: (u * v) / 2,
    lambda u, v: np.clip(u + v, 0, 100),
    lambda u, v: u @ v,
    lambda u, v: np.dot(u, v) * 0.5,
    lambda u, v: np.einsum("i,i", u, v),
    lambda u, v: np.diff(np.stack([v, u]), axis=0),
    lambda u, v: np.convolve(u, v[:2]),
    lambda u, v: np.trapezoid(u),
    lambda u, v: np.square(u),
    lambda u, v: u // v + u % v,
    lambda u, v: np.sum(u, dtype=u.dtype),
    lambda u, v: (u * 0.75).astype(v.dtype),
    lambda u, v: np.cumsum(u),
    lambda u, v: np.mean(u) + np.max(v),
    lambda u, v: np.full_like(u, 2.5) * v,
    lambda u, v: np.zeros_like(u) + v,
    lambda u, v: assign_element(u, v[0] * 0.75),
    lambda u, v: add_in_place(u, v),
    lambda u, v: (u * 1.5).astype(np.uint8),
    lambda u, v: np.sort(u - v),
    lambda u, v: sum(a - b for a, b in zip(u, v)),
]


@parametrize_length
@pytest.mark.parametrize("function", INTEGER_FUNCTIONS)
def test_integers_compile_and_wrap_on_a_later_call(function, length, eager_fallbacks):
    small_arguments = np.resize(np.uint8([3, 2, 2]), length), np.resize(np.uint8([1, 2]), length)
    overflowing_arguments = np.full(length, 200, np.uint8), np.full(length, 250, np.uint8)
    assert_matches_eager(function, small_arguments)
    assert not eager_fallbacks
    assert_matches_eager(function, small_arguments, overflowing_arguments)


@parametrize_length
@pytest.mark.parametrize(
    "function",
    [
        lambda t: t - t[0],
        lambda t: t[1] > t[0],
        lambda t: np.diff(t) / 1e9,
        lambda t: t[::-1],
        lambda t: t[1],
        lambda t: np.ptp(t),
        lambda t: t % 1000,
    ],
)
def test_int64_keeps_digits_that_a_float_would_lose(function, length, eager_fallbacks):
    offsets = 100 * np.arange(length)
    assert_matches_eager(function, (offsets,))
    assert not eager_fallbacks
    assert_matches_eager(function, (offsets,), (offsets + 1_700_000_000_000_000_001,))


@parametrize_length
def test_large_integers_that_only_become_floats_stay_compiled(length):
    assert_matches_eager(lambda t: t * 1e-9, (np.arange(length) + 1_700_000_000_000_000_001,))


@parametrize_length
def test_a_sum_whose_partial_sums_are_inexact(length, eager_fallbacks):
    terms = np.zeros(length, np.int64)
    terms[:5] = 2**53 - 1, 2**53 - 1, 1, 1 - 2**53, 1 - 2**53
    assert_matches_eager(np.sum, (terms,))


@parametrize_length
@pytest.mark.parametrize(
    "function",
    [
        lambda x: (x > 0)[0] + (x > 0)[2],
        lambda x: (x[0] > 0) + (x[2] > 0),
        lambda x: (x > 0) + (x > 1),
        lambda x: (x > 0) @ (x > 1),
        lambda x: np.sum(x > 0),
        lambda x: np.count_nonzero(x),
        lambda x: np.where(x > 0, x > 1, True) + (x > 2),
        lambda x: 2 * (x > 0) - 1,
        lambda x: np.diff(x > 0),
        lambda x: 1 / (0 * -(x > 0).astype(int)),
    ],
)
def test_booleans_follow_numpy(function, length, eager_fallbacks):
    assert_matches_eager(function, (np.linspace(-2, 2, length),))
    assert not eager_fallbacks
    assert_matches_eager(function, (np.linspace(-2, 2, length),), (np.linspace(1, 3, length),))


@parametrize_length
def test_linspace_between_traced_endpoints(length):
    assert_matches_eager(lambda a, b: np.linspace(a, b, length), (0.1, 0.7), (3, 1))
    assert_matches_eager(lambda b: np.linspace(0, b, length, endpoint=False), (0.7,))


def test_python_integers_are_exact(eager_fallbacks):
    function = tg.jit(lambda n, k: (n + 1) * k - n * k)
    assert (function(3, 5), type(function(3, 5)), function(0.5, 5)) == (5, int, 5.0)
    assert not eager_fallbacks
    assert function(2**53, 5) == function(2**40, 2**40 + 1) - 2**40 + 4 == 5
    assert_matches_eager(lambda pair: pair[0] * 3**33 + 1, ([1.0, 3],), ([3, 1.0],))
    assert_matches_eager(lambda n, k: n**k, (2, 3), (2, -1), (3, 39))
    assert_matches_eager(lambda x: round(x) * 3**33 % 7, (1.2,), (5.2,))
    assert_matches_eager(lambda a, b: (a > 0) + (b > 0), (1.0, 2.0))


@pytest.mark.parametrize("dtype", [np.float16, np.longdouble])
@parametrize_length
def test_other_float_types_run_eagerly_unless_they_are_promoted(dtype, length, eager_fallbacks):
    data = np.linspace(0, 1, length).astype(dtype)
    assert_matches_eager(lambda x: x.astype(float) / 3, (data,))
    assert not eager_fallbacks
    assert_matches_eager(lambda x: x / 3, (data,))


@pytest.mark.parametrize("width", [2, 40])
def test_map_passes_each_row_in_its_dtype(width, eager_fallbacks):
    cases = [
        (lambda row: np.where(row == -9999.9, 0, row), np.full((3, width), -9999.9, np.float32)),
        (lambda row: row[0] - row[1], np.resize(np.uint8([3, 1, 1, 3, 2]), (5, width))),
        (lambda row: row[0] + row[1], np.resize([True, True, False], (3, width))),
        (lambda row: row[0] + row[1], np.arange(4 * width).reshape(4, width) >= width),
        (lambda row: row[1] - row[0], np.arange(3 * width).reshape(3, width) + 2**60),
        (lambda seed: run_generator(seed, 1103515245, 2**31)[-1], [1, 2, 3]),
        (lambda n: n * 3**33 % 7, range(9)),
    ]
    for function, rows in cases:
        with np.errstate(all="ignore"):
            expected = np.array([function(row) for row in rows], float)
            np.testing.assert_array_equal(tg.jit(function).map(rows), expected, strict=True)


def run_generator(seed, multiplier, modulus):
    return tg.scan(lambda state, _: ((state * multiplier + 12345) % modulus,) * 2, seed, length=40)[1]


def test_an_integer_generator_as_the_state_of_a_scan(eager_fallbacks):
    assert_matches_eager(run_generator, (1, 75, 65537))
    assert not eager_fallbacks
    assert_matches_eager(run_generator, (1, 75, 65537), (1, 1103515245, 2**31))
    assert_matches_eager(lambda x: x * run_generator(1, 6364136223846793005, 2**64)[-1], (1.0,))
    assert_matches_eager(lambda n: tg.while_loop(lambda k: k < 2**62, lambda k: 3 * k + 1, n), (1,))


@pytest.mark.parametrize("initial", [0, 0.0, False])
@pytest.mark.parametrize("dtype", [np.float32, np.int16, np.float64])
def test_the_state_of_a_scan_takes_the_type_that_its_step_gives(initial, dtype):
    rows = (np.arange(80).reshape(40, 2) / 7).astype(dtype)
    assert_matches_eager(lambda xs: tg.scan(lambda s, x: (s + x[0],) * 2, initial, xs)[1], (rows,))
    assert_matches_eager(lambda xs: tg.scan(lambda s, x: (s + x, None), initial, xs)[0], (rows[:, 0],))


@dataclasses.dataclass(frozen=True)
class HalvedState:
    value: float

    def __post_init__(self):
        object.__setattr__(self, "value", self.value / 2)


@pytest.mark.parametrize("transform", [lambda function: function, tg.jit])
def test_scan_does_not_construct_its_state_again(transform):
    def step(state, _):
        next_state = HalvedState(2 * state.value + 2)
        return next_state, next_state

    def run_loops(x):
        final_value, history = tg.scan(step, HalvedState(x), length=5)
        while_result = tg.while_loop(
            lambda state: state.value < 9, lambda state: step(state, None)[0], HalvedState(x)
        )
        return final_value.value, history.value, while_result.value

    final_value, history, while_result = transform(run_loops)(8.0)
    assert (final_value, history.tolist(), while_result) == (9.0, [5.0, 6.0, 7.0, 8.0, 9.0], 9.0)


@pytest.mark.parametrize("transform", [lambda function: function, tg.jit])
def test_scan_keeps_the_class_of_a_mapping(transform):
    def run_loops(x):
        state = defaultdict(lambda: 2.0, total=x)
        return tg.scan(lambda s, _: ({"total": s["total"] * s.default_factory()}, None), state, length=1)[0][
            "total"
        ]

    assert transform(run_loops)(3.0) == 6.0


@pytest.mark.parametrize("transform", [lambda function: function, tg.jit])
def test_a_state_keeps_its_key_order_and_may_cache_a_property(transform):
    @dataclasses.dataclass
    class Particle:
        speed: float

        @functools.cached_property
        def energy(self):
            return self.speed**2

    def swap_keys(state, _):
        return {"b": state["b"] + 1, "a": 2 * state["a"]}, next(iter(state.values()))

    def update_speed(particle, _):
        return Particle(particle.speed + particle.energy), None

    def run_loops(x):
        _, first_values = tg.scan(swap_keys, {"a": x, "b": 0.0}, length=3)
        particle, _ = tg.scan(update_speed, Particle(x), length=2)
        return first_values, particle.speed

    first_values, speed = transform(run_loops)(1.0)
    assert (first_values.tolist(), speed) == ([1, 2, 4], 6)


@parametrize_length
def test_integer_labels_select_rows(length):
    x, labels = np.linspace(0, 1, length), np.arange(length) % 2
    assert_matches_eager(lambda x, y: x[y == 1].sum(), (x, labels), (x, 1 - labels), rtol=1e-12)


def test_a_power_of_minus_one_is_a_reciprocal():
    assert_matches_eager(lambda x: x**-1, (np.random.default_rng(0).uniform(0.1, 9, 5000),))


def test_a_complex_result_raises_type_error():
    with pytest.raises(TypeError, match="complex"):
        tg.jit(lambda x: (x, np.complex128(1)))(1.0)


def test_frozendict_and_sentinel_are_arguments():
    missing = sentinel("missing")

    def function(point, scale):
        return point["x"] ** 2 * (1 if scale is missing else scale)

    point = frozendict(x=3.0)
    for transform in (tg.grad, lambda f: tg.jit(tg.grad(f))):
        gradient = transform(function)
        assert (gradient(point, missing), gradient(point, 2.0)) == (frozendict(x=6.0), frozendict(x=12.0))
        assert type(gradient(point, missing)) is frozendict


UNARY_FUNCTIONS = [
    np.abs,
    np.square,
    np.cumsum,
    np.flip,
    lambda x: x + 1,
    lambda x: x * 0.1,
    lambda x: x > 2,
    lambda x: x - x[0],
]
BINARY_FUNCTIONS = [np.add, np.subtract, np.multiply, np.divide, np.maximum, np.less, np.floor_divide]
BINARY_FUNCTIONS += [lambda x, y: np.where(x > y, x, y)]
expressions = st.recursive(
    st.sampled_from([0, 1]),
    lambda operand: (
        st.tuples(st.sampled_from(UNARY_FUNCTIONS), operand)
        | st.tuples(st.sampled_from(BINARY_FUNCTIONS), operand, operand)
    ),
    max_leaves=4,
)


def evaluate_expression(expression, arguments):
    if isinstance(expression, int):
        return arguments[expression]
    function, *operands = expression
    return function(*[evaluate_expression(operand, arguments) for operand in operands])


def make_array(generator, dtype, length, is_extreme):
    if dtype is np.bool_:
        return generator.random(length) < 0.5
    if np.dtype(dtype).kind == "f":
        return generator.uniform(1, 1e4 if is_extreme else 4, length).astype(dtype)
    limits = np.iinfo(dtype)
    return generator.integers(*((limits.min, limits.max) if is_extreme else (1, 4)), length, dtype)


@settings(max_examples=150, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    expressions,
    st.tuples(*[st.sampled_from(DTYPES)] * 2),
    st.sampled_from([3, 31, 32, 45]),
    st.integers(0, 99),
)
def test_random_expressions_match_numpy(eager_fallbacks, expression, dtypes, length, seed):
    generator = np.random.default_rng(seed)
    compiled = tg.jit(lambda *arguments: evaluate_expression(expression, arguments))
    for is_extreme in (False, True):
        arguments = [make_array(generator, dtype, length, is_extreme) for dtype in dtypes]
        eager_fallbacks.clear()
        with np.errstate(all="ignore"):
            try:
                expected = evaluate_expression(expression, arguments)
            except TypeError:  # NumPy does not subtract Booleans
                with pytest.raises(TypeError):
                    compiled(*arguments)
                return
            assert_same_result(compiled(*arguments), expected)
        if set(dtypes) <= {np.int32, np.int64, np.float32, np.float64} and not is_extreme:
            assert not eager_fallbacks or "floor_divide" in repr(expression) or np.isnan(expected).any()
