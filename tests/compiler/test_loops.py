"""Compiled `tg.scan` and `tg.while_loop`, and their derivatives, against eager code."""

import math
import os
import signal
import threading

import numpy as np
import pytest
from support import assert_close, jit_without_unrolling, needs_llvm

import tinygrad_lite as tg
from tinygrad_lite.compiler.codegen import control_flow

pytestmark = needs_llvm
POINT = np.array([0.7, -0.4, 1.3])


def simulate_decay(p):
    return tg.scan(lambda x, _: (x * (1 - p[0] / 50) + p[1] * p[2] / 50, x), 1.0, length=50)[0]


def compute_newton_root(p):
    square = p @ p
    return tg.while_loop(lambda x: abs(x * x - square) > 1e-13, lambda x: (x + square / x) / 2, 1.0)


def scan_over_dict_rows(p):
    def step(state, row):
        hidden = np.tanh(state["h"] * p + row["u"])
        return {"h": hidden, "n": state["n"] + 1}, (hidden.sum() * row["t"], hidden)

    rows = {"u": np.cos(np.arange(120.0)).reshape(40, 3), "t": np.linspace(0, 1, 40)}
    final_state, (sums, states) = tg.scan(step, {"h": np.zeros(3), "n": 0}, rows)
    return np.sum(sums**2) + states[::2, 1].sum() + final_state["h"][0] * final_state["n"]


def run_nested_loops(p):
    def outer_step(x, scale):
        return tg.scan(lambda y, _: (tg.sin(y * p[0]) + x * p[1], None), x, length=4)[
            0
        ] + compute_newton_root(p * scale), None

    return tg.scan(outer_step, p[2], [1.0, 2.0, 0.5])[0]


def simulate_heat(p):
    def step(u, _):
        next_u = u.copy()
        next_u[1:-1] += 0.2 * p[0] * (u[2:] - 2 * u[1:-1] + u[:-2])
        return next_u, next_u[5]

    final_u, probe = tg.scan(step, np.sin(np.linspace(0, 3, 41) * p[2]), length=6)
    return np.sum(final_u**2) + p[1] * probe.sum()


def swap_array_carries(p):
    initial_state = np.linspace(0, 1, 33) * p[0], np.linspace(1, 2, 33) * p[1]
    (a, b), _ = tg.scan(
        lambda state, _: ((state[1], state[0] * p[2] + state[1]), None), initial_state, length=5
    )
    return a @ np.sin(b)


def count_while_steps(p):
    step_count, x = tg.while_loop(
        lambda state: (state[1] < 40) & (state[0] < 99),
        lambda state: (state[0] + 1, state[1] * p[2] + p[0]),
        (0, 1.0),
    )
    return x / step_count + tg.while_loop(lambda y: y > 5, lambda y: y - 1, p[1])


def update_carry_in_place(p):
    def step(state, row):
        state[0] *= p[1]
        row += 1
        return [state[0], state[1] + row[0]], None

    initial_state, rows = p[0] * np.ones(40), np.ones((3, 2))
    return np.sum(sum(tg.scan(step, [initial_state, initial_state], rows)[0]) * initial_state) + rows.sum()


def compute_array_roots(p):
    a = p[0] * np.linspace(1, 3, 40) + p[1] + p[2]
    return tg.while_loop(lambda x: np.max(abs(x * x - a)) > 1e-13, lambda x: (x + a / x) / 2, a).sum()


def scan_with_lookups(p):
    table, pairs = np.cos(np.arange(3000.0)), np.outer(p, [1, 2])
    return tg.scan(
        lambda state, index: (state * p[0] + tg.pick(table, index) * pairs[index % 3, 1], None),
        0.0,
        np.arange(50),
    )[0]


LOOP_FUNCTIONS = (
    simulate_decay,
    compute_newton_root,
    scan_over_dict_rows,
    run_nested_loops,
    simulate_heat,
    swap_array_carries,
    count_while_steps,
    update_carry_in_place,
    compute_array_roots,
    scan_with_lookups,
)


@pytest.mark.parametrize("function", LOOP_FUNCTIONS)
@pytest.mark.parametrize("derivative", [lambda f: f, tg.grad, tg.hessian])
def test_compiled_loops_equal_eager_ones(function, derivative):
    compiled = jit_without_unrolling(derivative(function))
    for p in (POINT, POINT * 1.2):
        assert_close(compiled(p), derivative(function)(p))


def test_loop_gradients_match_closed_forms():
    assert_close(tg.jit(tg.grad(compute_newton_root))(POINT), POINT / math.sqrt(POINT @ POINT))
    growth_derivative = tg.jit(
        tg.grad(lambda rate: tg.scan(lambda x, _: (x * (1 + rate / 1e6), None), 1.0, length=10**6)[0])
    )
    assert_close(growth_derivative(1.0), (1 + 1e-6) ** (10**6 - 1), 1e-8)


def assert_map_matches_eager(function, row_count):
    rows = POINT * np.linspace(0.8, 1.2, row_count)[:, None]
    actual = tg.jit(function).map(rows)
    expected = [function(row) for row in rows]
    for actual_part, expected_part in (
        zip(actual, zip(*expected)) if isinstance(actual, tuple) else [(actual, expected)]
    ):
        assert_close(actual_part, expected_part)


@pytest.mark.parametrize("function", LOOP_FUNCTIONS)
@pytest.mark.parametrize("derivative", [tg.value_and_grad, tg.hessian])
def test_loop_derivatives_inside_map(function, derivative):
    assert_map_matches_eager(derivative(function), 5)


@pytest.mark.parametrize("function", [compute_newton_root, tg.grad(run_nested_loops)])
def test_map_of_a_loop_and_of_a_gradient_without_its_value(function):
    assert_map_matches_eager(function, 5)


def compute_trajectories(p):
    def step(state, t):
        return (state[0] + p[0] * tg.sin(state[1]), state[1] * p[1] + t), (state[0], 2 * t, np.stack(state))

    xs, doubled, states = tg.scan(step, (p[2], 1.0), np.arange(35.0))[1]
    return xs, doubled, states[::-1], np.cumsum(xs * p[0]).max(), tg.pick(xs, tg.floor(20 * p[0]))


@pytest.mark.parametrize("row_count", [3, 4, 16, 37, 70])
@pytest.mark.parametrize("function", [compute_trajectories, count_while_steps])
def test_batched_rows_have_independent_control_flow(function, row_count, lanes):
    assert_map_matches_eager(function, row_count)


def test_map_of_a_chaotic_loop_is_bitwise_equal_to_python():
    def compute_orbit(rate):
        return tg.scan(lambda x, _: (rate * x * (1 - x) / 1.001 + 1e-4, x), 0.3, length=400)[1]

    rates = np.linspace(3.6, 3.99, 45)
    assert tg.jit(compute_orbit).map(rates).tolist() == [
        compute_orbit(rate).tolist() for rate in rates.tolist()
    ]


def test_a_masked_row_fails_no_guard_and_starts_no_infinite_loop(eager_fallbacks):
    table = np.arange(6.0)

    def sum_table_suffix(start):
        return tg.while_loop(
            lambda state: state[0] < 6,
            lambda state: (state[0] + 1, state[1] + tg.pick(table, state[0])),
            (start, 0),
        )[1]

    def sum_nested_loops(x):
        def step(state):
            return state[0] - 1, state[1] + tg.while_loop(lambda y: y < 9, lambda y: y + state[0], 0.0)

        return tg.while_loop(lambda state: state[0] > 0, step, (x, 0.0))[1]

    assert tg.jit(sum_table_suffix).map(range(7)).tolist() == [15, 15, 14, 12, 9, 5, 0]
    assert tg.jit(sum_nested_loops).map(range(5)).tolist() == [0, 9, 19, 28, 40]
    with pytest.raises(ValueError, match="got -9"):
        tg.jit(sum_table_suffix).map([0, 1, 2, 3, -9, 4])


def test_map_returns_strings_and_reports_unsupported_uses(eager_fallbacks):
    result = tg.jit(lambda p: {"root": compute_newton_root(p), "method": "Newton"}).map(np.array([[3, 4, 0]]))
    assert (result["root"].tolist(), result["method"]) == ([5], "Newton")
    with pytest.raises(ValueError, match="the form of"):
        tg.scan(lambda state, name: (state, name), 0.0, ["a", "b"])
    with pytest.raises(IndexError, match="may be out of range"):
        tg.jit(
            lambda indices, table: tg.scan(lambda state, index: (state + table[index], None), 0, indices)[0]
        ).map([[1, 40]], np.ones(40))
    for transform in tg.jit, tg.grad:
        with pytest.raises((TypeError, ValueError), match=r"write tg.scan\(lambda _, row"):
            transform(lambda xs: tg.jit(tg.sin).map(xs).sum())(POINT)


def test_hessian_of_a_scan_accumulates_buffers_in_place(monkeypatch):
    def compute_smoothing_loss(p, xs):
        def step(state, x):
            residual = x - state[0] - state[1]
            return (state[0] + state[1] + p[0] * residual, state[1] + p[1] * p[2] * residual), residual

        return np.sum(tg.scan(step, (0.0, 0.0), xs)[1] ** 2)

    def check_output_write(scope, result, pointer, stacked_row):
        # Otherwise every iteration would write the whole buffer.
        assert stacked_row is not None or result in scope.context.accumulated_in_place
        emit_output_write(scope, result, pointer, stacked_row)

    emit_output_write = control_flow._emit_output_write
    xs = np.sin(np.arange(40))
    monkeypatch.setattr(control_flow, "_emit_output_write", check_output_write)
    assert_close(
        jit_without_unrolling(tg.hessian(compute_smoothing_loss))(POINT, xs),
        tg.hessian(compute_smoothing_loss)(POINT, xs),
    )


def test_while_loop_derivatives_by_a_long_array():
    def compute_halved_norm(x):
        return np.sum(tg.while_loop(lambda state: state.sum() > 1, lambda state: state / 2, x) ** 2)

    x = np.linspace(0, 1, 2001)
    assert_close(jit_without_unrolling(tg.grad(compute_halved_norm))(x), 2 * x / 1024**2)
    assert_close(jit_without_unrolling(tg.hessian(compute_halved_norm))(x[-33:]), 2 * np.eye(33) / 64**2)
    with pytest.raises(tg.TraceError, match="20,000 numbers at most"):
        tg.jit(tg.grad(compute_halved_norm))(np.ones(20_001))


def test_stateless_scan_value_and_gradient():
    def sum_squared_decays(p):
        final_values = tg.scan(lambda _, x: (None, simulate_decay(p * x)), None, np.linspace(0.5, 1, 11))[1]
        return final_values @ final_values

    assert_close(tg.jit(sum_squared_decays)(POINT), sum_squared_decays(POINT))
    assert_close(tg.jit(tg.grad(sum_squared_decays))(POINT), tg.grad(sum_squared_decays)(POINT))


@pytest.mark.parametrize("transform", [lambda f: f, tg.jit])
@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: tg.scan(lambda s, _: s, x, length=3), r"must return \(state, y\)"),
        (lambda x: tg.scan(lambda s, _: ((s, s), None), x, length=3), "the form of"),
        (lambda x: tg.scan(lambda s, _: (s * np.ones(2), None), x, length=3), "must keep one"),
        (lambda x: tg.scan(lambda s, _: (s, None), x, ([1, 2], [1, 2, 3])), "one length"),
        (lambda x: tg.scan(lambda s, _: (s, None), x, length=10**10), "1,000,000,000 steps"),
    ],
)
def test_invalid_scan_arguments_raise(transform, function, message):
    with pytest.raises((TypeError, ValueError), match=message):
        transform(function)(1.0)


def test_a_loop_body_with_a_side_effect_is_rejected():
    def append_to_list(x):
        states = []
        tg.scan(lambda state, _: (state * 2, states.append(state)), x, length=5)
        return sum(states)

    def increment_counter(x):
        count = [0]

        def step(state, _):
            count[0] += 1
            return state + count[0], None

        return tg.scan(step, x, length=5)[0]

    def draw_random_numbers(x):
        rng = np.random.default_rng(0)
        return tg.scan(lambda state, _: (state + rng.normal(), None), x, length=5)[0]

    def write_to_array(x):
        captured_array = x * np.ones(40)
        tg.scan(lambda state, _: (state, captured_array.__iadd__(1)), x, length=5)
        return captured_array

    def advance_iterator(x):
        numbers = iter(range(9))
        return tg.scan(lambda state, _: (state + next(numbers), None), x, length=5)[0]

    for function in (
        append_to_list,
        increment_counter,
        draw_random_numbers,
        write_to_array,
        advance_iterator,
    ):
        with pytest.raises(tg.TraceError, match="outside it"):
            tg.jit(function)(1.0)


def test_sigint_stops_an_infinite_loop():
    count_up = tg.jit(lambda x, stop: tg.while_loop(lambda y: y != stop, lambda y: y + 1, x))
    assert count_up(0.0, 5.0) == 5
    threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT)).start()
    with pytest.raises(KeyboardInterrupt):
        count_up(0.0, -1.0)
    assert count_up(0.0, 7.0) == 7
