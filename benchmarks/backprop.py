"""How long `check_backprop` takes to find one bug. Each size runs in a fresh process."""

import resource
import subprocess
import sys
from itertools import pairwise

import numpy as np

import tinygrad_lite as tg

from .timing import format_duration, format_target, measure_seconds, print_row, print_table_header


def build_buggy_network(sizes, row_count):
    """Return `check_backprop`'s arguments for a ReLU MLP whose gradients omit the first ReLU's derivative."""
    rng = np.random.default_rng(0)
    X = rng.random((row_count, sizes[0]))
    Y = np.eye(sizes[-1])[rng.integers(sizes[-1], size=row_count)]
    params = {}
    for k, shape in enumerate(pairwise(sizes), 1):
        params |= {f"W{k}": rng.normal(0, shape[0] ** -0.5, shape), f"b{k}": np.zeros(shape[1])}
    layer_count = len(sizes) - 1

    def forward(params):
        cache = {"A0": X}
        for k in range(1, layer_count + 1):
            Z = cache[f"Z{k}"] = cache[f"A{k - 1}"] @ params[f"W{k}"] + params[f"b{k}"]
            cache[f"A{k}"] = (
                np.maximum(0, Z) if k < layer_count else np.exp(Z) / np.exp(Z).sum(1, keepdims=True)
            )
        return -np.sum(Y * np.log(cache[f"A{layer_count}"])) / row_count, cache

    _, cache = forward(params)
    grads = {}
    dZ = (cache[f"A{layer_count}"] - Y) / row_count
    for k in range(layer_count, 0, -1):
        grads |= {f"dW{k}": cache[f"A{k - 1}"].T @ dZ, f"db{k}": dZ.sum(0)}
        dZ = dZ @ params[f"W{k}"].T * (cache[f"A{k - 1}"] > 0 if k > 2 else 1)
    return forward, params, grads


def report_measurement(sizes, row_count, max_seconds):
    arguments = build_buggy_network(sizes, row_count)
    reports = []
    elapsed = measure_seconds(lambda: reports.append(tg.check_backprop(*arguments)))
    assert reports[0].first_wrong.key == "dW1"
    peak_megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1000
    method = "differences" if reports[0].notes else "graph"
    target = (
        format_target(f"< {max_seconds} s, < 1 GB", elapsed < max_seconds and peak_megabytes < 1000)
        if max_seconds
        else ""
    )
    print_row(
        f"{'-'.join(map(str, sizes))} on {row_count:,} rows",
        method,
        format_duration(elapsed),
        f"{peak_megabytes:.0f} MB",
        target,
    )


def run_suite():
    print_table_header(
        "`check_backprop`, with one bug", "Network", "By", "Time", "The process's memory", "Target"
    )
    for arguments in [([20, 16, 8, 3], 32, 2), ([20, 16, 8, 3], 320, None), ([784, 64, 10], 1000, 10)]:
        script = f"from benchmarks.backprop import report_measurement; report_measurement{arguments}"
        subprocess.run([sys.executable, "-c", script], check=True)
