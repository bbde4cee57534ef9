"""Timing and printing that the suites share."""

import gc
import time

import numpy as np


def measure_seconds(function):
    start_time = time.perf_counter()
    function()
    return time.perf_counter() - start_time


def measure_mean_seconds(functions, rounds=5, min_seconds=0.05):
    """Return the mean seconds per call of each of `functions`, by name, garbage collection included.

    Each runs for at least `min_seconds` per round. They are interleaved, so noise affects them equally.
    """
    total_seconds = dict.fromkeys(functions, 0.0)
    call_counts = dict.fromkeys(functions, 0)
    calls_per_batch = {
        name: max(1, int(0.01 / measure_seconds(function))) for name, function in functions.items()
    }
    for _ in range(rounds):
        for name, function in functions.items():
            gc.collect()
            start_time = time.perf_counter()
            while (elapsed := time.perf_counter() - start_time) < min_seconds:
                for _ in range(calls_per_batch[name]):
                    function()
                call_counts[name] += calls_per_batch[name]
            total_seconds[name] += elapsed
    return {name: total_seconds[name] / call_counts[name] for name in functions}


def assert_results_match(description, results, rtol=1e-7):
    """Raise AssertionError unless every entry of `results` is close to `results["ours"]`."""
    for name, result in results.items():
        np.testing.assert_allclose(
            result, results["ours"], rtol=rtol, atol=1e-10, err_msg=f"{description}: {name}"
        )


def format_duration(seconds):
    if seconds is None:
        return "–"
    for unit, unit_seconds in (("s", 1), ("ms", 1e-3), ("µs", 1e-6)):
        if seconds >= unit_seconds * 0.9995 or unit == "µs":
            return f"{seconds / unit_seconds:.3g} {unit}"


def format_target(target, is_met):
    return f"{target}: {'met' if is_met else 'MISSED'}"


def print_table_header(title, *columns):
    print(f"\n### {title}\n")
    print_row(*columns)
    print_row(*["---"] * len(columns))


def print_row(*cells):
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)
