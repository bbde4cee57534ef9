"""Eager mode: every call builds a new graph and runs the backward pass."""

import math
import random
import tracemalloc

import micrograd.engine
import micrograd.nn

import tinygrad_lite as tg
from tinygrad_lite import nn

from .timing import (
    assert_results_match,
    format_duration,
    format_target,
    measure_mean_seconds,
    print_row,
    print_table_header,
)
from .workloads import PENDULUM_POINT, simulate_pendulum


def differentiate_readme_example(Value):
    """Differentiate the expression in micrograd's README, using the class `Value`."""
    a, b = Value(-4.0), Value(2.0)
    c, d = a + b, a * b + b**3
    c += c + 1
    c += 1 + c + (-a)
    d += d * 2 + (b + a).relu()
    d += 3 * d + (b - a).relu()
    f = (c - d) ** 2
    g = f / 2.0
    g += 10.0 / f
    g.backward()
    return a.grad, b.grad


def build_moons_benchmarks():
    """Return three functions that compute one gradient: in micrograd, op by op, and with `nn.MLP`."""
    random.seed(0)
    signs = [1.0, -1.0] * 50
    angles = [random.uniform(0, math.pi) for _ in range(100)]
    rows = [
        [sign * (math.cos(angle) - 0.5), sign * (math.sin(angle) - 0.25)]
        for sign, angle in zip(signs, angles)
    ]
    micrograd_model = micrograd.nn.MLP(2, [16, 16, 1])
    model = nn.MLP(2, [16, 16, 1], "relu")
    for parameter, micrograd_parameter in zip(model.parameters(), micrograd_model.parameters(), strict=True):
        parameter.data = micrograd_parameter.data

    def forward_op_by_op(x):
        for layer in model.layers:
            x = [sum((w * xi for w, xi in zip(neuron.w, x)), neuron.b) for neuron in layer.neurons]
            x = x[0] if layer is model.layers[-1] else [net.relu() for net in x]
        return x

    def compute_gradient(model, forward, Value):
        model.zero_grad()
        margins = [(1 - sign * forward([Value(x) for x in xs])).relu() for xs, sign in zip(rows, signs)]
        (sum(margins) / len(rows)).backward()
        return [parameter.grad for parameter in model.parameters()]

    return (
        lambda: compute_gradient(micrograd_model, micrograd_model, micrograd.engine.Value),
        lambda: compute_gradient(model, forward_op_by_op, tg.Value),
        lambda: compute_gradient(model, model, tg.Value),
    )


def differentiate_pendulum_with_backward():
    point = [tg.Value(x) for x in PENDULUM_POINT]
    simulate_pendulum(point, tg.sin).backward()
    return [x.grad for x in point]


def differentiate_pendulum_in_torch():
    import torch

    point = [torch.tensor(x, dtype=torch.float64, requires_grad=True) for x in PENDULUM_POINT]
    simulate_pendulum(point, lambda x: torch.sin(torch.as_tensor(x, dtype=torch.float64))).backward()
    return [x.grad.item() for x in point]


def measure_bytes_per_node(node_count=100_000):
    """Measure after the backward pass, so that each node's gradient is included."""
    x = y = tg.Value(1.0000001)
    tracemalloc.start()
    for _ in range(node_count):
        y = y * x
    y.backward()
    allocated_bytes = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    return allocated_bytes / node_count


def run_suite():
    print_table_header("Eager", "Work", "Ours", "Peer", "Ratio", "Target")
    micrograd_call, op_by_op_call, mlp_call = build_moons_benchmarks()
    for description, our_call, peer, peer_call, min_ratio in [
        (
            "`tiny`",
            lambda: differentiate_readme_example(tg.Value),
            "micrograd",
            lambda: differentiate_readme_example(micrograd.engine.Value),
            2.5,
        ),
        ("`moons`, op by op", op_by_op_call, "micrograd", micrograd_call, 10),
        ("`moons`, `nn.MLP`", mlp_call, "micrograd", micrograd_call, 50),
        (
            "`pendulum`, `backward()`",
            differentiate_pendulum_with_backward,
            "PyTorch",
            differentiate_pendulum_in_torch,
            2.5,
        ),
        (
            "`pendulum`, `tg.grad`",
            lambda: tg.grad(simulate_pendulum)(PENDULUM_POINT, tg.sin),
            "PyTorch",
            differentiate_pendulum_in_torch,
            2.5,
        ),
        ("`moons`, op by op, PyTorch loaded", op_by_op_call, "micrograd", micrograd_call, None),
        ("`moons`, `nn.MLP`, PyTorch loaded", mlp_call, "micrograd", micrograd_call, None),
    ]:
        assert_results_match(description, {"ours": our_call(), peer: peer_call()})
        times = measure_mean_seconds({"ours": our_call, peer: peer_call}, rounds=3, min_seconds=2)
        ratio = times[peer] / times["ours"]
        cells = format_duration(times["ours"]), f"{peer} {format_duration(times[peer])}", f"{ratio:.1f}×"
        print_row(
            description, *cells, format_target(f"≥ {min_ratio}×", ratio >= min_ratio) if min_ratio else ""
        )
    node_bytes = measure_bytes_per_node()
    print_row(
        "Memory per binary node", f"{node_bytes:.0f} B", "", "", format_target("≤ 170 B", node_bytes <= 170)
    )
