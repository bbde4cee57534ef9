"""Loops that are split among threads, and the limits on a compiled call's memory and graph size."""

import subprocess
import sys

import numpy as np
import pytest
from support import assert_close, needs_llvm

import tinygrad_lite as tg
from tinygrad_lite.compiler.codegen import thread_pool
from tinygrad_lite.compiler.runtime import batched_executable

pytestmark = needs_llvm
POINT = np.array([0.7, -0.4, 1.3])


def compute_log_likelihood(p, x):
    return np.sum(np.log(np.exp(-((x - p[0]) ** 2)) + p[2]))


def test_gradient_is_bitwise_independent_of_thread_count(monkeypatch):
    x = np.random.default_rng(0).normal(size=300_001)
    compiled = tg.jit(tg.grad(compute_log_likelihood, (0, 1)))
    distinct_results = set()
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    assert thread_pool.get_thread_count() == 1
    for thread_count in (1, 2, 7):
        monkeypatch.setattr(thread_pool, "get_thread_count", lambda thread_count=thread_count: thread_count)
        p_gradient, x_gradient = compiled(POINT, x)
        distinct_results.add(p_gradient.tobytes() + x_gradient.tobytes())
    gaussian = np.exp(-((x - POINT[0]) ** 2))
    assert_close(x_gradient, -2 * (x - POINT[0]) * gaussian / (gaussian + POINT[2]))
    assert_close(p_gradient, [-x_gradient.sum(), 0, np.sum(1 / (gaussian + POINT[2]))])
    assert len(distinct_results) == 1


def test_accumulation_into_one_buffer_is_independent_of_thread_count(monkeypatch):
    rng = np.random.default_rng(0)
    distinct_results = set()
    w, X = rng.normal(size=77), rng.normal(size=(30_001, 77))
    compiled = tg.jit(tg.grad(lambda w, X: np.sum((X @ w) ** 2) + np.sum(X[:, :40] @ np.outer(w[:40], w))))
    for thread_count in (1, 5):
        monkeypatch.setattr(thread_pool, "get_thread_count", lambda thread_count=thread_count: thread_count)
        distinct_results.add(compiled(w, X).tobytes())
    column_sums = np.pad(X[:, :40].sum(0), (0, 37))
    assert_close(compiled(w, X), 2 * X.T @ (X @ w) + column_sums * w.sum() + column_sums @ w)
    assert len(distinct_results) == 1


def test_thread_pool_spans_consecutive_loops_but_stops_for_long_serial_work(monkeypatch):
    actions = []
    emit_request = thread_pool._emit_request

    def record_request(function, action, thread_count):
        actions.append(action)
        return emit_request(function, action, thread_count)

    monkeypatch.setattr(thread_pool, "_emit_request", record_request)
    generator = np.random.default_rng(0)
    w, X = generator.normal(size=101), generator.normal(size=(12_001, 101))
    assert_close(tg.jit(tg.grad(lambda w, X: np.sum((X @ w) ** 2)))(w, X), 2 * X.T @ (X @ w), 1e-9, 1e-7)
    assert (actions.count(thread_pool._START), actions[-1]) == (1, thread_pool._STOP)
    assert actions.count(thread_pool._DISPATCH) >= 2

    actions.clear()
    x, indices = generator.normal(size=400_000), generator.integers(0, 400_000, 400_000)
    scatter_gradient = tg.grad(
        lambda x, indices: np.sum(x[indices]) * tg.detach(np.mean(np.sin(x)))
    )  # on one thread
    actual = tg.jit(lambda x, indices: np.sin(scatter_gradient(x, indices)))(x, indices)
    assert_close(actual, np.sin(np.bincount(indices, minlength=len(x)) * np.sin(x).mean()))
    assert actions.count(thread_pool._START) == actions.count(thread_pool._STOP) == 2


def run_in_subprocess(source):
    imports = "import os, resource, numpy as np, tinygrad_lite as tg\n"
    return subprocess.run(
        [sys.executable, "-c", imports + source], capture_output=True, text=True, timeout=120
    )


@pytest.mark.skipif(sys.platform != "linux", reason="needs fork, and a memory limit")
def test_threads_survive_fork_and_joblib():
    process = run_in_subprocess("""
import joblib
x, total = np.arange(1e6), tg.jit(lambda x: np.sum(np.tanh(x / 1e6)))
first = total(x)
if not os.fork():
    os._exit(total(x) != first)
print(os.wait()[1], set(joblib.Parallel(2)(joblib.delayed(total)(x) for _ in range(3))) == {first})
""")
    assert process.stdout == "0 True\n", process.stderr


@pytest.mark.skipif(sys.platform != "linux", reason="needs a memory limit")
def test_memory_limit_is_checked_before_allocation():
    process = run_in_subprocess("""
tg.jit(lambda x: x)(1.0)
resource.setrlimit(resource.RLIMIT_DATA, (2**30, 2**30))
for function, x in [
    (lambda x: x.sum(), np.broadcast_to(1.0, 2 * 10**9)),
    (lambda x: x[:, None] * x, np.ones(10**5)),
    (lambda x: tg.scan(lambda s, _: (s + 1, s), x, length=10**9)[1], 1.0),
    (tg.grad(lambda x: tg.scan(lambda s, _: (np.sin(s), None), x, length=10**7)[0].sum()), np.ones(100)),
]:
    try:
        tg.jit(function)(x)
    except Exception as error:
        print(type(error).__name__)
""")
    assert process.stdout.split() == ["TooLargeError"] * 4, process.stderr


def test_node_limit_error_suggests_scan_for_a_python_loop(monkeypatch):
    monkeypatch.setattr("tinygrad_lite.compiler.tracing.size_limit.MAX_NODES", 1000)

    def multiply_repeatedly(x):
        for _ in range(2000):
            x = x * 1.001
        return x

    with pytest.raises(ValueError, match=r"(?s)x = x \* 1.001.*tg.scan\(step"):
        tg.jit(multiply_repeatedly)(1.0)


def test_node_limit_error_suggests_array_operations_without_a_loop(monkeypatch):
    monkeypatch.setattr("tinygrad_lite.compiler.tracing.size_limit.MAX_NODES", 3000)
    X = np.ones((4000, 3))
    with pytest.raises(ValueError, match="write X @ w"):
        tg.jit(lambda w: X.dot(w).sum())(POINT)
    with pytest.raises(ValueError, match=r"one flat array, and reshape it in the function.$"):
        tg.jit(tg.hessian(lambda W: np.sin(W.sum()) ** 2 * np.sum(np.tanh(W @ W))))(np.ones((6, 6)))


def test_training_is_bitwise_independent_of_thread_count(monkeypatch):
    rng = np.random.default_rng(0)
    distinct_results = set()
    X, y = rng.normal(size=(45, 300)), rng.normal(size=(45, 96))
    for thread_count in (1, 3):
        monkeypatch.setattr(thread_pool, "get_thread_count", lambda thread_count=thread_count: thread_count)
        layer = tg.nn.Layer(300, 96, "linear", bias=False, seed=0)
        W = layer.state_dict()["weight"]
        optimizer = tg.nn.SGD(layer.parameters(), 0.1)
        tg.nn.fit(layer, X, y, loss="mse", optimizer=optimizer, epochs=1, batch_size=45, compiled=True)
        distinct_results.add(layer.state_dict()["weight"].tobytes())
    assert_close(layer.state_dict()["weight"], W - 0.1 * 2 * (X @ W.T - y).T @ X / y.size)
    assert len(distinct_results) == 1


def test_map_distributes_rows_over_threads(monkeypatch):
    monkeypatch.setattr(batched_executable, "TARGET_COST_PER_CALL", 10_000)
    monkeypatch.setattr(thread_pool, "get_thread_count", lambda: 3)
    rows = np.arange(100_003.0)
    assert (tg.jit(lambda x: 2 * x + 1).map(rows) == 2 * rows + 1).all()
