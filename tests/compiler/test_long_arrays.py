"""Long arrays under `tg.jit`, against NumPy on floats and against eager derivatives."""

import ctypes
import math
import mmap
import random
import sys

import numpy as np
import pandas as pd
import pytest
import scipy.special as sp
from expressions import EXPRESSIONS
from scipy.optimize import least_squares
from support import assert_close, jit_without_unrolling, needs_llvm

import tinygrad_lite as tg

pytestmark = needs_llvm
N = 35
RNG = np.random.default_rng(0)
POINT = RNG.uniform(-1.9, 1.9, 2 * N)
NAMESPACE = {
    "np": np, "sp": sp, "math": math, "la": np.linalg, "tg": tg, "C": RNG.normal(size=(2, N)),
    "c": RNG.normal(size=N), "k": RNG.integers(0, N, N),
    "gaps": np.where(RNG.random(2 * N) < 0.2, math.nan, 0),
}  # fmt: skip
LENGTH_THREE_FRAGMENTS = (
    "cross",
    "(3, -1)",
    "(2, 3)",
    "[-1, 0, 1]",
    "[0, 0.5, 1]",
    "la.det",
    "la.slogdet",
    "la.solve",
    "la.inv",
)
SLOW_EAGER_FRAGMENTS = ("cholesky", "matrix_power", "np.sort", "median", "percentile")
LONG_ARRAY_EXPRESSIONS = [
    expression.replace("[:3]", f"[:{N}]")
    for expression in EXPRESSIONS
    if not any(fragment in expression for fragment in LENGTH_THREE_FRAGMENTS + SLOW_EAGER_FRAGMENTS)
]


@pytest.mark.parametrize("expression", LONG_ARRAY_EXPRESSIONS)
def test_expression_matches_numpy_and_eager_gradient(expression):
    evaluate_expression = eval(f"lambda x, M, v, p, s, S: {expression}", NAMESPACE)

    def function(x):
        result = evaluate_expression(x, x.reshape(2, N), x[:N], x * x + 0.5, x[0], np.outer(x[:N], x[N:]))
        return np.sum(result * np.cos(np.arange(np.size(result))).reshape(np.shape(result))), result

    compiled = tg.jit(tg.grad(function, has_aux=True))
    compiled(POINT[::-1] * 0.9)  # trace at another point, so that a specialization on values would fail
    gradient, value = compiled(POINT)
    assert_close(value, function(POINT)[1], 1e-10, 1e-12)
    assert_close(gradient, tg.grad(function, has_aux=True)(POINT)[0], 1e-9, 1e-10)


def copy_beside_guard_page(array, ends_at_guard):
    """Return a copy of `array` that ends, or else starts, at a page that can be neither read nor written."""
    if sys.platform != "linux":
        return array
    page_count = array.nbytes // mmap.PAGESIZE + 1
    memory = np.frombuffer(mmap.mmap(-1, (page_count + 2) * mmap.PAGESIZE), np.uint8)
    for page_index in (0, page_count + 1):
        address = ctypes.c_void_p(memory.ctypes.data + page_index * mmap.PAGESIZE)
        assert ctypes.CDLL(None).mprotect(address, mmap.PAGESIZE, 0) == 0
    start = (page_count + 1) * mmap.PAGESIZE - array.nbytes if ends_at_guard else mmap.PAGESIZE
    copy = memory[start : start + array.nbytes].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


def randomize_layout(array, generator):
    """Return `array` beside a guard page, in C order, reversed, strided or in Fortran order."""
    ends_at_guard = generator.random() < 0.7
    layout_index = generator.randrange(4)
    if layout_index == 1:
        return copy_beside_guard_page(array[::-1], ends_at_guard)[::-1]
    if layout_index == 2:
        return copy_beside_guard_page(np.repeat(array, 2, 0)[:-1], ends_at_guard)[::2]
    return (
        copy_beside_guard_page(array.T, ends_at_guard).T
        if layout_index
        else copy_beside_guard_page(array, ends_at_guard)
    )


def assign_to_slices(a, b, d):
    c = a.copy()
    c[1:-1] += b[2:] * 0.5
    c[::3] = d["p"][0]
    c[c > 1] = 1.0
    return c


ARRAY_OPERATIONS = [
    lambda a, b, d: np.tanh(a * b) + d["p"][1],
    lambda a, b, d: a / (2 + np.sin(b)),
    lambda a, b, d: np.where(a > 0.01, np.sqrt(abs(a)) * b, -b),
    lambda a, b, d: np.maximum(a, b * d["p"][0]),
    lambda a, b, d: np.where(d["mask"], a, d["counts"] * 0.1 * b),
    lambda a, b, d: a - np.mean(a * b),
    lambda a, b, d: a / np.max(abs(b) + 1),
    lambda a, b, d: tg.softmax(a, 0) + np.std(b),
    lambda a, b, d: np.tanh(d["X"] @ (d["X"].T @ a)) / 3,
    lambda a, b, d: d["X"] @ d["p"] * b,
    lambda a, b, d: a[d["k"]] + b[::-1],
    lambda a, b, d: d["p"][d["counts"] % 3] * a,
    lambda a, b, d: np.concatenate([a[:1], np.diff(np.exp(-a * a))]) + np.roll(b, 3),
    lambda a, b, d: np.mean(np.cos(a[:, None] - b[None, :]), axis=0),
    lambda a, b, d: np.min((a[:, None] - d["X"]) ** 2, axis=1),
    lambda a, b, d: np.stack([a, b], 1).reshape(2, -1)[1] * 1.5,
    lambda a, b, d: np.cumsum(a) / 9,
    lambda a, b, d: tg.scan(lambda s, x: (np.tanh(s * d["p"][2] + x[0]), s * x[1]), 0.1, (a, b))[1],
    lambda a, b, d: tg.scan(lambda s, x: (np.sin(s[::-1] * x) + b / 2, None), a, d["p"])[0],
    assign_to_slices,
]


def make_random_program(seed):
    """Return a function of up to four random array operations, and arguments in random layouts."""
    generator = random.Random(seed)
    rng = np.random.default_rng(seed)
    n = generator.choice([32, 33, 37, 39, 46])
    operations = [
        (generator.choice(ARRAY_OPERATIONS), generator.randrange(k))
        for k in range(2, 2 + generator.randint(1, 4))
    ]
    data = {
        "X": rng.normal(size=(n, 3)).astype(generator.choice(["f4", "f8"])),
        "k": rng.integers(-n, n, n).astype(generator.choice(["i2", "i4", "i8"])),
        "counts": rng.integers(0, 9, n).astype(generator.choice(["u1", "i1", "u8"])),
        "mask": rng.random(n) < 0.5,
    }

    def function(p, x, data):
        values = [np.sin(data["X"][:, 0] * p[0] + p[1]), x * p[2]]
        for operation, other_index in operations:
            values.append(operation(values[-1], values[other_index], data | {"p": p}))
        return values[-1]

    data = {name: randomize_layout(array, generator) for name, array in data.items()}
    return function, (rng.normal(size=3), randomize_layout(rng.normal(size=n), generator), data)


def make_scalar_loss(function):
    return lambda *arguments: np.sum(np.sin(function(*arguments)))


def make_second_order_gradient(function):
    gradient = tg.grad(make_scalar_loss(function), 1)
    return tg.grad(lambda *arguments: np.sum(gradient(*arguments) ** 2), 1)


DERIVATIVE_TRANSFORMS = [
    lambda f: tg.grad(make_scalar_loss(f), 0),
    lambda f: tg.grad(make_scalar_loss(f), 1),
    tg.jacobian,
    lambda f: tg.jacobian(f, 1),
    lambda f: tg.hessian(make_scalar_loss(f)),
    make_second_order_gradient,
]


@pytest.mark.parametrize("seed", range(36))
def test_random_program_derivative_matches_eager(seed, lanes):
    function, arguments = make_random_program(3 * seed + lanes % 3 + (lanes == 8))
    derivative = DERIVATIVE_TRANSFORMS[seed % len(DERIVATIVE_TRANSFORMS)](function)
    assert_close(jit_without_unrolling(derivative)(*arguments), derivative(*arguments), 1e-9, 1e-10)


@pytest.mark.parametrize("seed", range(12))
def test_map_of_random_program_with_scan_matches_single_calls(seed, lanes):
    generator = random.Random(seed + lanes)
    function, (p, x, data) = make_random_program(5 * seed + lanes)

    def apply_after_scan(p, x, data):
        def step(s, k):
            return np.sin(s * p[0] + tg.pick(x, k)), s

        return function(p, x + tg.scan(step, p[1], np.arange(len(x))[::-1])[1], data)

    derivative = generator.choice([lambda f: f, *DERIVATIVE_TRANSFORMS[:2]])(apply_after_scan)
    rows = randomize_layout(np.r_[p, x] * RNG.uniform(0.5, 1, (generator.choice([4, 9, 35]), 1)), generator)
    compiled_row = tg.jit(lambda row, data: derivative(row[:3], row[3:], data))
    assert_close(compiled_row.map(rows, data), [compiled_row(row, data) for row in rows], 1e-9, 1e-10)


@pytest.mark.parametrize(
    "shape", [(33, 13, 9), (5, 131, 35), (37, 32, 4), (12, 35, 10), (7, 45, 39), (32, 3, 67), (301, 150, 141)]
)
def test_matmul_and_its_gradients(shape, lanes):
    rows, depth, columns = shape
    generator = random.Random(sum(shape) + lanes)
    A, B, G = (RNG.normal(size=size) for size in ((rows, depth), (depth, columns), (rows, columns)))
    for _ in range(3):
        arguments = [randomize_layout(x, generator) for x in (A, B)]
        for product in (np.matmul, lambda a, b: (b.T @ a.T).T):
            function = tg.value_and_grad(lambda a, b, product=product: np.sum(product(a, b) ** 2 * G), (0, 1))
            value, (gradient_a, gradient_b) = jit_without_unrolling(function)(*arguments)
            assert_close(value, np.sum((A @ B) ** 2 * G))
            assert_close(gradient_a, 2 * (A @ B * G) @ B.T, 1e-9, 1e-9)
            assert_close(gradient_b, A.T @ (2 * (A @ B * G)), 1e-9, 1e-9)
    assert_close(jit_without_unrolling(tg.jacobian(lambda s, a, b: (s * a) @ (b + s)))(0.0, A, B), A @ B)


@pytest.mark.parametrize("shape", [(16, 32), (30, 19), (33, 47), (50, 65), (3000, 135), (35, 12001)])
def test_column_reductions_of_a_wide_matrix(shape, lanes):
    def function(w, X, y):
        gradient = tg.grad(lambda w: np.sum((X @ w - y) ** 2))(w)
        return gradient, X.max(axis=0), np.sum(y @ X * w)

    rng = np.random.default_rng(0)
    w, X, y = rng.normal(size=shape[1]), rng.normal(size=shape), rng.normal(size=shape[0])
    for seed in range(4):
        results = tg.jit(function)(*[randomize_layout(x, random.Random(seed)) for x in (w, X, y)])
        for result, expected in zip(results, [2 * X.T @ (X @ w - y), X.max(axis=0), y @ X @ w]):
            assert_close(result, expected, 1e-9, 1e-9)


@pytest.mark.parametrize("size", [32, 37, 41])
def test_jacobian_with_a_partial_last_column_chunk(size):
    w, X = RNG.normal(size=size) / 9, RNG.normal(size=(45, size))
    jacobian_w, jacobian_scale = jit_without_unrolling(
        tg.jacobian(lambda w, scale, X: scale * np.exp(X @ w), (0, 1))
    )(w, 2.0, X)
    assert_close(jacobian_w, 2 * np.exp(X @ w)[:, None] * X)
    assert_close(jacobian_scale, np.exp(X @ w))
    assert_close(
        jit_without_unrolling(tg.hessian(lambda w, X: np.sum(np.exp(X @ w))))(w, X),
        X.T * np.exp(X @ w) @ X,
        1e-9,
        1e-9,
    )


@pytest.mark.parametrize("zero_count", [0, 1, 2])
def test_prod_gradient_with_zero_factors(zero_count):
    x = np.r_[np.zeros(zero_count), RNG.uniform(0.9, 1.1, 3000)]
    value, gradient = jit_without_unrolling(tg.value_and_grad(np.prod))(x)
    assert_close(value, np.prod(x))
    assert_close(gradient, [np.prod(np.delete(x, k)) for k in range(len(x))])


@pytest.mark.parametrize("dtype", ["?", "u1", "i4", "i8"])
@pytest.mark.parametrize(
    "function", [np.cumsum, np.cumprod, np.prod, np.maximum.accumulate, lambda k: np.cumsum(k) // 3]
)
@pytest.mark.parametrize("fill_value", [1, 9])
def test_integer_accumulations_match_numpy(function, dtype, fill_value, eager_fallbacks):
    k = np.r_[np.ones(5), np.full(40, fill_value), 2].astype(dtype)
    actual, expected = tg.jit(lambda k: function(k))(k), function(k)
    assert np.array_equal(actual, expected)
    assert np.ndim(expected) == 0 or actual.dtype == expected.dtype


@pytest.mark.parametrize(
    "function",
    [
        lambda x: np.split(x, 2),
        lambda x: np.split(x, [3, 50]),
        lambda x: np.array_split(x.reshape(2, -1), 4, axis=1),
        lambda x: np.hsplit(x.reshape(2, -1), 5) + np.vsplit(x.reshape(2, -1), 2),
        np.meshgrid,
        lambda x: np.meshgrid(x[:33], x[30:]),
        lambda x: np.meshgrid(x, [1.0, 2.0], x[:3]),
        lambda x: np.meshgrid(np.arange(3), x, indexing="ij"),
    ],
)
def test_split_and_meshgrid_are_not_unrolled(function):
    def compute_loss(x):
        return sum(weight * np.sum(np.sin(output)) for weight, output in enumerate(function(x), 1))

    for actual, expected in zip(
        jit_without_unrolling(lambda x: function(x))(POINT), function(POINT), strict=True
    ):
        assert np.array_equal(actual, expected)
    assert_close(jit_without_unrolling(tg.grad(compute_loss))(POINT), tg.grad(compute_loss)(POINT))


def test_split_returns_views():
    def function(x):
        y = x * 2
        np.split(y, 2)[1][:] = 0
        return y

    assert_close(tg.jit(function)(POINT), function(POINT))


def test_sin_and_cos_are_accurate_at_any_magnitude(lanes):
    near_zeros = np.arange(1, 2000, 37) * (np.pi / 2)
    x = np.concatenate([near_zeros, RNG.normal(size=999) * 10.0 ** RNG.integers(-9, 12, 999), [0, 1e300]])
    assert_close(
        jit_without_unrolling(lambda x: np.stack([np.sin(x), np.cos(x)]))(x), [np.sin(x), np.cos(x)], 1e-15, 0
    )


def test_operands_of_floor_and_comparisons_round_as_in_numpy():
    def compute_bins(x, width):
        return np.floor(x / width) + (x * width + width <= 0.3) + (x * width - x * width == 0)

    x = np.arange(500) * 0.1
    assert jit_without_unrolling(compute_bins)(x, 0.1).tolist() == compute_bins(x, 0.1).tolist()


def test_least_squares_recovers_parameters_from_closure_data():
    x = np.linspace(70, 800, 5001)
    y = 240 * (1 - np.exp(-5e-4 * x))

    def compute_residuals(b):
        return b[0] * (1 - np.exp(-b[1] * x)) - y

    compiled, jacobian = (
        jit_without_unrolling(compute_residuals),
        jit_without_unrolling(tg.jacobian(compute_residuals)),
    )
    assert_close(
        least_squares(compiled, [500, 1e-4], jacobian, x_scale="jac", gtol=1e-14).x, [240, 5e-4], 1e-8
    )
    y *= 2
    assert_close(
        least_squares(compiled, [500, 1e-4], jacobian, x_scale="jac", gtol=1e-14).x, [480, 5e-4], 1e-8
    )


def test_integer_and_boolean_operations_match_numpy(eager_fallbacks):
    counts, mask = np.arange(200, dtype=np.uint8), np.arange(200) % 3 == 0
    for function in (
        lambda k, m: k // 7,
        lambda k, m: m + m,
        lambda k, m: ~m & (k > 9),
        lambda k, m: k[m] * 1.5,
    ):
        actual, expected = tg.jit(function)(counts, mask), function(counts, mask)
        assert actual.tolist() == expected.tolist()
    assert tg.jit(lambda k: k * 2)(counts).tolist() == (counts * 2).tolist()  # overflows and wraps


def test_out_of_bounds_index_raises_without_reading_past_the_buffer(eager_fallbacks):
    sum_selected = tg.jit(lambda x, k: np.sum(x[k]))
    x, k = copy_beside_guard_page(np.ones(40), True), np.arange(40)
    assert sum_selected(x, k) == 40
    with pytest.raises(IndexError):
        sum_selected(x, k + 1)


def test_results_alias_neither_arguments_nor_other_results():
    x = np.ones(50)
    first, second, returned_argument = tg.jit(lambda x: (x * 2, x * 2, x))(x)
    first += 1
    returned_argument += 1
    assert (second == 2).all() and (x == 1).all()


def test_write_to_an_argument_raises_trace_error():
    def double_in_place(x):
        x[1:] *= 2
        return x.sum()

    with pytest.raises(tg.TraceError, match="changes its arguments"):
        tg.jit(double_in_place)(np.ones(50))


def test_a_python_loop_over_a_long_array_still_compiles():
    x = np.arange(100.0)
    assert_close(tg.jit(tg.grad(lambda w, x: sum((w * element) ** 2 for element in x)))(2.0, x), 4 * x @ x)


def test_captured_values_receive_gradients():
    w, x = tg.Value(2.0), np.arange(100.0)
    tg.jit(lambda x: np.sum((w * x) ** 2))(x).backward()
    assert_close(w.grad, 4 * x @ x)


def test_frozen_detaches_a_long_array_in_its_closure():
    def function(w, x):
        captured = w * x
        return tg.frozen(lambda argument: np.sum(argument[::-1] * captured[::-1]))(captured * 2)

    x = np.arange(40.0)
    assert_close(jit_without_unrolling(tg.grad(function))(3.0, x), 6 * x @ x)


def test_type_check_that_a_tracer_fails_raises_trace_error():
    x = np.arange(50.0)
    with pytest.raises(tg.TraceError, match="another answer"):
        tg.jit(tg.grad(lambda w, x: np.sum(w * x) * (2 if type(w) is float else 1)))(3.0, x)
    assert_close(jit_without_unrolling(lambda w, x: w * x if isinstance(x, np.ndarray) else w)(3.0, x), 3 * x)


def test_traced_mask_raises_trace_error_with_its_source_line():
    with pytest.raises(tg.TraceError, match=r"(?s)x\[x > 0\].*np.where"):
        tg.jit(lambda x: x[x > 0].sum())(np.ones(50))


def test_map_with_long_data_that_is_shared_or_closed_over():
    x, rows = np.linspace(0, 1, 50_000), RNG.normal(size=(40, 2))
    expected = [np.sum(np.sin(a * x + b)) for a, b in rows]
    assert_close(tg.jit(lambda p, x: np.sum(np.sin(p[0] * x + p[1]))).map(rows, x), expected)
    assert_close(tg.jit(lambda a, b: np.sum(np.sin(a * x + b))).map(rows), expected)


def make_view_writer(make_view):
    def function(x):
        u = np.stack([x, 2 * x, 3 * x], 1)
        w = make_view(u)
        w -= 1
        u[0] = 5
        return u.sum() + 2 * w.sum()

    return function


def make_slice_writer(make_array):
    def function(x):
        k = make_array(x)
        k[3:] = 2.7
        return k * 1.0

    return function


def reshape_in_place(x):
    u = x * 1
    u.shape = (2, 20)
    return u.sum(0)


def replace_nan_in_place(x):
    u = x + np.nan
    np.nan_to_num(u, copy=False)
    return u


SERIES = pd.Series(np.arange(40.0))
SUPPORTED_EDGE_CASES = [
    lambda x: np.cumsum(x > 0),
    lambda x: np.sum(np.diff(x > 0)),
    lambda x: (x > 0) @ (x > 0.5),
    lambda x: np.add(x > 0, x > 0.5, dtype=float),
    lambda x: np.diff((x * 99).astype(np.int8)).sum(),
    lambda x: tg.scan(lambda n, y: (n * 1.0 + y, None), x[1] > 0, x)[0],
    lambda x: np.stack([x, 2 * x]).T.ravel("K"),
    make_view_writer(lambda u: u[:, :2].ravel()),
    make_view_writer(lambda u: u.T.reshape(-1)),
    make_view_writer(lambda u: u.astype(float, copy=False)),
    reshape_in_place,
    replace_nan_in_place,
]
OPTIONAL_EDGE_CASES = [
    lambda x: np.sum((x * SERIES - SERIES[::-1]) ** 2),
    lambda x: np.sum(x - SERIES.where(SERIES != 3)),
    lambda x: np.einsum("ij->i", np.stack([x, x], 1) > 0),
    make_slice_writer(lambda x: (x * 3).astype(int)),
    make_slice_writer(lambda x: x > 0),
    make_slice_writer(lambda x: np.zeros_like(x > 0)),
]


@pytest.mark.parametrize("function", SUPPORTED_EDGE_CASES + OPTIONAL_EDGE_CASES)
def test_booleans_views_and_pandas_follow_numpy_semantics(function):
    x = np.abs(np.sin(np.arange(40))) * (np.arange(40) % 3 > 0)
    try:
        assert_close(tg.jit(function)(x), function(x))
    except tg.TraceError:
        assert function in OPTIONAL_EDGE_CASES


def test_integers_beyond_float64_precision_are_exact(eager_fallbacks):
    times = 1_700_000_000_000_000_000 + np.arange(40)
    assert tg.jit(lambda t: np.diff(t).sum())(times) == 39


def test_large_array_without_a_long_axis_and_interp_are_not_unrolled():
    cube = RNG.normal(size=(20, 17, 5))
    assert_close(jit_without_unrolling(tg.grad(lambda u: np.tanh(u).sum()))(cube), 1 - np.tanh(cube) ** 2)
    for knot_count in (5, 40):
        function = tg.grad(lambda p, x: np.sum(np.interp(x, np.linspace(-2, 2, len(p)), p) ** 2))
        arguments = RNG.normal(size=knot_count), RNG.normal(size=500)
        assert_close(jit_without_unrolling(function)(*arguments), function(*arguments))


def test_floor_division_of_a_short_unsigned_array_compiles():
    counts = np.array([3, 200, 0], np.uint8)
    assert tg.jit(lambda k, x: (k // 7) * x)(counts, 0.5).tolist() == [0, 14, 0]
