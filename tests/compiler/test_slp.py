"""SLP vectorisation of loop bodies, against eager code."""

import math
import random

import numpy as np
import pytest
from support import assert_close, needs_llvm

import tinygrad_lite as tg
from tinygrad_lite.compiler.codegen import slp
from tinygrad_lite.compiler.passes import slp_vectorizer

pytestmark = needs_llvm

# Each maps two state vectors and a weight matrix to a new vector.
UPDATES = [
    lambda h, g, W: np.tanh(W @ h + g),
    lambda h, g, W: np.sin(h @ W) * g,
    lambda h, g, W: np.roll(h, 1) - 0.5 * g[::-1],
    lambda h, g, W: np.where(h > g, h * 0.5, np.exp(-g * g)),
    lambda h, g, W: np.where((h > 0) & (g < h.sum()), g, -h),
    lambda h, g, W: np.maximum(h, g) / (1 + np.abs(h).max()),
    lambda h, g, W: (h * h + 1) ** 0.5 - np.log(2 + np.cos(g)),
    lambda h, g, W: h / (1 + np.sum(g * g)) + np.diag(W),
    lambda h, g, W: np.cumsum(h * g) / (1 + np.abs(h) ** 1.5 + g * g),
    lambda h, g, W: np.concatenate([g[:1], h[1:-1], [0.25]]),
    lambda h, g, W: tg.sigmoid(h) * (g > 0),
    lambda h, g, W: g,
]


def generate_loop(seed):
    """Return a function with a scan or a while loop of three random updates, and its two arguments."""
    python_rng = random.Random(seed)
    numpy_rng = np.random.default_rng(seed)
    width = python_rng.randint(3, 11)
    updates = python_rng.choices(UPDATES, k=3)

    def update_state(h, g, x, W):
        return updates[1](updates[0](h, x, W), g, W), updates[2](g, h, W)

    def run_scan(W, xs):
        def compute_step(state, x):
            return update_state(*state, x, W), state[0] * state[1]

        (h, g), products = tg.scan(compute_step, (xs[0], W[0]), xs)
        return h @ g + np.sum(products**2)

    def run_while_loop(W, xs):
        def compute_step(state):
            return state[0] + 1, *update_state(*state[1:], xs[1], W * 1.0)

        _, h, g = tg.while_loop(
            lambda state: state[0] + np.tanh(state[1][0]) < 4, compute_step, (0, xs[0], xs[2])
        )
        return h @ g

    W = numpy_rng.normal(size=(width, width)) / width
    xs = numpy_rng.normal(size=(5, width))
    if seed % 3:
        return run_scan, W, xs
    return lambda scale, xs: run_while_loop(scale * W, xs), 0.9, xs


@pytest.mark.parametrize("seed", range(24))
def test_random_loop_bodies_with_every_pack_vectorized(seed, monkeypatch):
    monkeypatch.setattr(slp_vectorizer, "MAX_VECTOR_COST_RATIO", math.inf)
    function, *arguments = generate_loop(seed)
    value_and_grad = tg.value_and_grad(function)
    for actual, expected in zip(tg.jit(value_and_grad)(*arguments), value_and_grad(*arguments)):
        assert_close(actual, expected, 1e-9, 1e-12)


def record_carry_pack_sizes(monkeypatch, function, *arguments):
    """Compile `function`, and return the sizes of the carry packs of each loop."""
    pack_sizes = []
    bind_carries = slp.PackEmitter.bind_carries

    def record_and_bind_carries(emitter, vectors):
        pack_sizes.append([len(pack) for pack in emitter.plan.carry_packs])
        bind_carries(emitter, vectors)

    monkeypatch.setattr(slp.PackEmitter, "bind_carries", record_and_bind_carries)
    tg.jit(function)(*arguments)
    return pack_sizes


def test_carries_of_a_small_recurrent_layer_and_its_gradient_are_packed(monkeypatch):
    def sum_final_state(W, xs):
        return tg.scan(lambda h, x: (np.tanh(W @ h + x), None), np.zeros(6), xs)[0].sum()

    pack_sizes = record_carry_pack_sizes(monkeypatch, tg.grad(sum_final_state), np.eye(6), np.ones((50, 6)))
    assert pack_sizes == [[6], [6] * 7]


def test_non_isomorphic_updates_are_not_packed(monkeypatch):
    def compute_lorenz_step(state, _):
        x, y, z = state
        return (x + 0.1 * (y - x), y + 0.01 * (x * (28 - z) - y), z + 0.01 * (x * y - 2.6 * z)), None

    def integrate_lorenz(state):
        return tg.scan(compute_lorenz_step, state, None, 99)[0]

    assert record_carry_pack_sizes(monkeypatch, integrate_lorenz, (1.0, 2.0, 3.0)) == [[]]
