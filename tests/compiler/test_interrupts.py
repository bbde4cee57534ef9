"""A signal handler that raises stops compiled code inside one long kernel."""

import signal
import subprocess
import sys

import numpy as np
import pytest
from support import needs_llvm

import tinygrad_lite as tg
from tinygrad_lite.compiler.codegen import interrupts
from tinygrad_lite.compiler.runtime import cache

pytestmark = needs_llvm

KERNELS = {
    "broadcast": "lambda x: np.sum(np.sin(x[:, None] - x)), np.ones(100_000)",
    "row sums": "lambda x: np.sum(np.abs(x[:, None] - x), axis=1), np.ones(300_000)",
    "one axis": "lambda x: np.sum(sum(np.tan(k * x) for k in range(1, 21))), np.linspace(0, 1e15, 3_000_000)",
    "gradient": "tg.grad(lambda x: np.sum(np.tanh(x[:, None] * x))), np.ones(100_000)",
    "in a scan": "lambda x: tg.scan(lambda s, _: (np.sum(np.sin(s[:, None] - x), 1), None), x, None, 2)[0], "
    "np.ones(100_000)",
    "matrix product": "lambda a: np.sum(a @ a), np.ones((5000, 5000))",
}
# The handler raises on its third run at one bytecode instruction, which only polling can cause.
SCRIPT = """
import os, signal
import numpy as np
import tinygrad_lite as tg
from tinygrad_lite.compiler.runtime.executable import Executable

def handle_signal(_, frame):
    if frame.f_code is Executable.__call__.__code__:
        offsets.append(frame.f_lasti)
        if offsets.count(frame.f_lasti) == 3:
            raise KeyboardInterrupt

function, argument = {kernel}
compiled = tg.jit(function)
signal.signal(signal.SIGALRM, handle_signal)
signal.setitimer(signal.ITIMER_REAL, 0.005, 0.005)
for thread_count in "122":
    os.environ["OMP_NUM_THREADS"], offsets = thread_count, []
    try:
        compiled(argument)
    except KeyboardInterrupt:
        print("interrupted")
signal.setitimer(signal.ITIMER_REAL, 0)
"""


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs setitimer")
@pytest.mark.parametrize("name", KERNELS)
def test_long_kernel_is_interrupted(name):
    command = [sys.executable, "-c", SCRIPT.format(kernel=KERNELS[name])]
    result = subprocess.run(command, capture_output=True, text=True, timeout=60, check=False)
    assert result.stdout.split() == ["interrupted"] * 3, result.stderr


@pytest.mark.parametrize("poll_cost", [50, 3000])
def test_polling_does_not_change_results(poll_cost, lanes, monkeypatch):
    def compute_loss(x, a):
        return np.sum(np.tanh(x[:, None] - x)) + np.sum((a @ a.T) ** 2) + np.sum(a[:5] @ a.T) + np.max(x * x)

    rng = np.random.default_rng(0)
    arguments = rng.normal(size=203), rng.normal(size=(45, 301))
    expected = tg.jit(tg.value_and_grad(compute_loss))(*arguments)
    monkeypatch.setattr(interrupts, "POLL_COST", poll_cost)
    monkeypatch.setattr(cache, "compiled_programs", {})
    actual = tg.jit(tg.value_and_grad(compute_loss))(*arguments)
    assert actual[0] == expected[0]
    assert np.array_equal(actual[1], expected[1])
