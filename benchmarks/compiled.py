"""Compiled training and simulation, against the fastest of JAX, CasADi and PyTorch."""

import statistics
from functools import partial

import numpy as np

import tinygrad_lite as tg

from . import peers
from .eager import differentiate_pendulum_in_torch
from .timing import (
    assert_results_match,
    format_duration,
    format_target,
    measure_mean_seconds,
    measure_seconds,
    print_row,
    print_table_header,
)
from .workloads import HEADLINE_WORKLOADS, PENDULUM_POINT, WIDE_WORKLOAD, scan_pendulum

PEERS = ("JAX", "CasADi", "PyTorch")


def measure_step_times(workload):
    """Return each library's seconds per step. They include per-call setup, which is at most 10% of ours."""
    weights = workload.build_initial_weights()
    model = workload.build_model()
    trainers = {"JAX": peers.build_jax_trainer, "PyTorch": peers.build_torch_trainer}
    if workload in HEADLINE_WORKLOADS:
        trainers["CasADi"] = peers.build_casadi_trainer
    trainers = {
        name: build_trainer(workload, weights, *workload.data) for name, build_trainer in trainers.items()
    }
    workload.fit(model, 2, compiled=True)
    trained_weights = {
        "ours": model.state_dict().values(),
        **{name: train(2) for name, train in trainers.items()},
    }
    assert_results_match(
        workload,
        {name: np.concatenate([w.ravel() for w in arrays]) for name, arrays in trained_weights.items()},
    )

    trainers["ours"] = partial(workload.fit, model, compiled=True)
    setup_seconds = measure_seconds(partial(trainers["ours"], 0))
    epochs = {name: _calibrate_epoch_count(train, 0.15) for name, train in trainers.items()}
    epochs["ours"] = _calibrate_epoch_count(trainers["ours"], max(0.15, 10 * setup_seconds))
    times = measure_mean_seconds(
        {name: partial(train, epochs[name]) for name, train in trainers.items()}, rounds=3
    )
    return {name: elapsed / (epochs[name] * workload.steps_per_epoch) for name, elapsed in times.items()}


def _calibrate_epoch_count(train, min_seconds):
    """Return an epoch count for which `train` takes longer than `min_seconds`."""
    epochs = 1
    while True:
        train(epochs)
        elapsed = measure_seconds(partial(train, epochs))
        if elapsed > min_seconds:
            return epochs
        epochs *= 8 if elapsed < min_seconds / 4 else 2


def measure_pendulum_times():
    point = np.array(PENDULUM_POINT)
    functions = {
        "ours": partial(tg.jit(tg.value_and_grad(scan_pendulum)), point),
        "JAX": peers.build_jax_pendulum(point),
        "CasADi": peers.build_casadi_pendulum(point),
    }
    assert_results_match("pendulum", {name: np.hstack(function()) for name, function in functions.items()})
    return measure_mean_seconds({"PyTorch": differentiate_pendulum_in_torch} | functions)


def print_comparison_header(title):
    print_table_header(title, "Work", "Ours", *PEERS, "CasADi's compiling", "Against the fastest")


def report_comparison(name, description, times):
    """Print one row of `times`, and return our speedup over the fastest peer."""
    ratio = min(times[peer] for peer in PEERS if peer in times) / times["ours"]
    cells = [*(times.get(library) for library in ("ours", *PEERS)), peers.casadi_compile_seconds.get(name)]
    print_row(
        f"`{name}`: {description}" if name else description, *map(format_duration, cells), f"{ratio:.2f}×"
    )
    return ratio


def run_suite():
    print_comparison_header("Compiled: time per step")
    ratios = [
        report_comparison(workload.name, workload, measure_step_times(workload))
        for workload in HEADLINE_WORKLOADS
    ]
    ratios.append(report_comparison("pendulum", "value and gradient", measure_pendulum_times()))
    wide_ratio = report_comparison("wide", WIDE_WORKLOAD, measure_step_times(WIDE_WORKLOAD))

    print_table_header("Compiled: targets", "Measure", "Result", "Target")
    mean_ratio = statistics.geometric_mean(ratios)
    min_ratio = min(*ratios, wide_ratio)
    print_row(
        "Geometric mean of the first five rows",
        f"{mean_ratio:.2f}×",
        format_target("≥ 2.5×", mean_ratio >= 2.5),
    )
    print_row("Lowest of all six", f"{min_ratio:.2f}×", format_target("≥ 1×", min_ratio >= 1))
