"""Reference values, assertions and random functions that several test files share."""

import importlib.util
import json
import math
import random
from pathlib import Path

import numpy as np
import pytest

import tinygrad_lite as tg
from tinygrad_lite import nn
from tinygrad_lite.compiler.cache_entry import CacheEntry

ROOT = Path(__file__).parent.parent
FIGURES = json.loads((ROOT / "tests/figures/worked_examples.json").read_text("utf-8"))
CORNERS = json.loads((ROOT / "tests/figures/corners.json").read_text("utf-8"))
SPECIAL_CHARACTER_LABELS = [
    "x<y",
    "w{1}",
    '"q"',
    "a\\b",
    "$x_1%",
    "θ₁",
    "</script>",
    "a|b*c_",
    "\\N",
    "é中",
    "<img src=x>",
]
needs_llvm = pytest.mark.skipif(importlib.util.find_spec("llvmlite") is None, reason="needs llvmlite")


def assert_close(actual, expected, rel=1e-9, absolute=1e-12):
    np.testing.assert_allclose(np.array(actual, dtype=float), expected, rtol=rel, atol=absolute)


def get_parameter_data(model):
    return [parameter.data for parameter in model.parameters()]


def build_corner_function(case):
    """Return the expression of `case`, an entry of corners.json, as a function of a list of inputs."""
    op_names = ["sqrt", "log", "log1p", "exp", "expm1", "tanh", "sigmoid", "softplus", "relu", "leaky_relu"]
    op_names += ["maximum", "where", "hypot", "logsumexp", "clip", "asin", "acos", "atan2", "sin"]
    namespace = {name: getattr(tg, name) for name in op_names}
    namespace["cross_entropy"] = nn.cross_entropy
    function = eval(f"lambda {', '.join(case['at'])}: {case['expression']}", namespace)
    return lambda point: function(*point)


def assert_corner(case, value, grads):
    """Compare `value` and `grads` with the reference values of `case`."""
    assert_close(value, float(case["value"]), 0 if case.get("exact_value") else 1e-12, 0)
    for actual, expected in zip(grads, case.get("grad", {}).values()):
        if not (case.get("nan_gradient_allowed") and math.isnan(actual)):
            assert_close(actual, float(expected), 1e-12, case.get("atol", 0))


SMOOTH_OPS = [
    lambda a, b: a + b,
    lambda a, b: a - 0.5 * b,
    lambda a, b: tg.tanh(a * b),
    lambda a, b: a / (2 + tg.sin(b)),
    lambda a, b: tg.sigmoid(a) ** 2,
    lambda a, b: tg.log(1 + a * a),
    lambda a, b: tg.exp(-b * b) * a,
    lambda a, b: tg.softplus(a) - tg.gelu(b),
    lambda a, b: tg.logsumexp([a, b, 0.3]),
    lambda a, b: tg.softmax([a, b])[0],
    lambda a, b: tg.dot([a, 0.3, tg.cos(a)], [tg.atan(b), a, b]),
    lambda a, b: tg.hypot(a, 1.5) ** tg.erf(b),
    lambda a, b: tg.mean([a, b, a]),
]
PIECEWISE_OPS = [
    lambda a, b: tg.relu(a) - tg.leaky_relu(b),
    lambda a, b: tg.maximum(a, b) + tg.minimum(a, 0.2),
    lambda a, b: tg.clip(a, -0.5, abs(b)),
    lambda a, b: tg.where(a > 0.01, tg.sqrt(a) * b, b),
    lambda a, b: tg.where((a < b) & (b > 0.1), tg.dot([tg.log(b), a], [b, b]), -a),
]


def generate_function(seed, op_count=12, piecewise=False, labelled=False):
    """Return a random function of three inputs, whose graph has fan-out.

    `piecewise` adds piecewise ops, and `labelled` labels about 60% of the intermediate values.
    """
    rng = random.Random(seed)
    operations = [
        (
            rng.choice(SMOOTH_OPS + PIECEWISE_OPS * 2 * piecewise),
            rng.randrange(value_count),
            rng.random() < 0.6,
        )
        for value_count in range(3, 3 + op_count)
    ]

    def function(point):
        values = list(point)
        for operation, operand_index, is_labelled in operations:
            values.append(operation(values[-1], values[operand_index]))
            if labelled and is_labelled:
                values[-1].label = f"n{len(values)}"
        return values[-1] + values[0] * values[1] * values[2]

    return function


def generate_point(seed):
    return np.random.default_rng(seed).uniform(-1.5, 1.5, 3).tolist()


def jit_without_unrolling(function):
    """`tg.jit(function)`, which must keep its long arrays and its loops symbolic."""
    compiled = tg.jit(function)

    def call_and_check_cache(*arguments):
        result = compiled(*arguments)
        assert all(isinstance(entry, CacheEntry) for entry in compiled._entries.values())
        return result

    return call_and_check_cache
