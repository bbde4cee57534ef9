"""Compilation time, and the time from process start to a trained model."""

import random
import statistics
import subprocess
import sys
from functools import partial

import tinygrad_lite as tg
from tinygrad_lite.compiler.runtime import cache

from .timing import (
    format_duration,
    format_target,
    measure_mean_seconds,
    measure_seconds,
    print_row,
    print_table_header,
)
from .workloads import HEADLINE_WORKLOADS, WIDE_WORKLOAD


def measure_compile_seconds(workload):
    cache.compiled_programs.clear()
    return measure_seconds(partial(workload.fit, workload.build_model(), 0, compiled=True))


def build_irregular_graph(point, node_count=100_000):
    """Return the output of a seeded random graph that has no repeated structure."""
    rng = random.Random(0)
    values = list(point)
    while len(values) < node_count:
        a, b = values[-1], rng.choice(values[-500:])
        op_selector = rng.random()
        if op_selector < 0.2:
            values.append(tg.sin(a))
        elif op_selector < 0.4:
            values.append(a * b)
        elif op_selector < 0.7:
            values.append(a - b)
        else:
            values.append(a + b)
    return values[-1]


DATA_SCRIPT = """
import numpy as np
X = np.random.default_rng(0).normal(size=(100, 2))
y = np.sign(X[:, :1] * X[:, 1:])
"""
TINYGRAD_SCRIPT = """
from tinygrad_lite import nn
model = nn.MLP(2, [16, 16, 1], "relu")
nn.fit(model, X, y, loss=nn.hinge, optimizer=nn.SGD(model.parameters(), 0.01), epochs=100, batch_size=100)
"""
JAX_SCRIPT = """
import jax
jax.config.update("jax_enable_x64", True)
weights = [(np.random.normal(size=(i, o)), np.zeros(o)) for i, o in ((2, 16), (16, 16), (16, 1))]
def loss(weights, x=X):
    for w, b in weights[:-1]:
        x = jax.nn.relu(x @ w + b)
    return jax.nn.relu(1 - y * (x @ weights[-1][0] + weights[-1][1])).mean()
def step(weights, _):
    return jax.tree.map(lambda w, g: w - 0.01 * g, weights, jax.grad(loss)(weights)), None
jax.block_until_ready(jax.jit(lambda weights: jax.lax.scan(step, weights, length=100))(weights))
"""


def run_suite():
    print_table_header("Compiling", "Measure", "Time", "Target")
    scripts = {"ours": TINYGRAD_SCRIPT, "JAX": JAX_SCRIPT}
    process_seconds = measure_mean_seconds(
        {
            name: partial(subprocess.check_call, [sys.executable, "-c", DATA_SCRIPT + script])
            for name, script in scripts.items()
        }
    )
    ratio = process_seconds["JAX"] / process_seconds["ours"]
    our_time, jax_time = map(format_duration, process_seconds.values())
    result = f"{our_time}, JAX {jax_time}: {ratio:.1f}×"
    print_row("Fresh process to a trained `moons` model", result, format_target("≥ 3×", ratio >= 3))
    for workload, max_seconds in [
        *((workload, 0.1) for workload in HEADLINE_WORKLOADS[:3]),
        (WIDE_WORKLOAD, 2),
    ]:
        elapsed = statistics.median(measure_compile_seconds(workload) for _ in range(3))
        print_row(
            f"Compiling `{workload.name}`",
            format_duration(elapsed),
            format_target(f"≤ {format_duration(max_seconds)}", elapsed <= max_seconds),
        )
    for suffix, function in (
        ("", build_irregular_graph),
        (", with its gradient", tg.grad(build_irregular_graph)),
    ):
        elapsed = measure_seconds(partial(tg.jit(function), [0.3, 0.5, 0.7]))
        print_row(
            f"Compiling 100,000 irregular nodes{suffix}",
            format_duration(elapsed),
            format_target("≤ 5 s", elapsed <= 5),
        )
