"""Every public call and command, at a typical size and at ten times that size.

Each `prepare_*` function does the untimed setup, and returns the function to time.
"""

import contextlib
import gc
import pickle
import subprocess
import sys
import tempfile
import tracemalloc
from functools import partial
from pathlib import Path

import numpy as np

import tinygrad_lite as tg
from tinygrad_lite import Value, nn
from tinygrad_lite.compiler.runtime import cache

from .timing import (
    format_duration,
    format_target,
    measure_mean_seconds,
    measure_seconds,
    print_row,
    print_table_header,
)
from .workloads import PENDULUM_POINT, scan_pendulum, simulate_pendulum

sample_normal = np.random.default_rng(1).normal


def build_batch_loss(row_count, sizes=(16, 16, 1)):
    model = nn.MLP(2, sizes, seed=1)
    return tg.mean([nn.mse(model(x), 1) for x in sample_normal(size=(row_count, 2))]).named("loss")


def build_network_loss(hidden_size):
    """Return the loss of a 2-`hidden_size`-1 MLP on one row. Its graph has 6 × hidden_size + 7 labels."""
    return nn.half_squared_error(nn.MLP(2, [hidden_size, 1], "sigmoid", "sigmoid", seed=1)([0.3, 0.8]), 0.1)


def build_chain(length):
    y = x = Value(0.5, "x")
    for _ in range(length // 2):
        y = y.sin() + x
    return y


def build_diamond_chain(diamond_count):
    y = Value(1.0, "x")
    for k in range(diamond_count):
        y = ((y * 0.5).named(f"a{k}") + y.sin().named(f"b{k}")).named(f"y{k}")
    return y


def compute_ring_sum(p):
    return tg.total([tg.sin(a * b) for a, b in zip(p, [*p[1:], p[0]])])


def build_unrolled_pendulum(step_count):
    return partial(simulate_pendulum, sin=tg.sin, step_count=step_count)


def compute_recurrence(p, step_count):
    angles = [p[0]]
    for _ in range(step_count):
        angles.append(tg.sin(angles[-1]) + p[1])
    return angles


def prepare_fit(row_count, compiled, hidden_size=16):
    model = nn.MLP(4, [hidden_size, 3], seed=1)
    X, y = sample_normal(size=(row_count, 4)), np.arange(row_count) % 3
    return lambda: nn.fit(model, X, y, epochs=1, compiled=compiled, progress=False)


def prepare_draw(loss, *arguments, extension="svg"):
    return lambda: tg.draw(loss, *arguments).save(f"picture.{extension}")


def prepare_backward(model, shape):
    x = sample_normal(size=shape)
    return lambda: tg.total(np.ravel(model(x))).backward()


def prepare_load(model):
    model.save("weights")
    return partial(model.load, "weights")


def prepare_plot(plot, *arguments):
    from matplotlib.figure import Figure

    return lambda: plot(*arguments, ax=Figure().subplots()).savefig("plot.png")


def prepare_python_process(*arguments):
    return partial(subprocess.run, [sys.executable, *arguments], capture_output=True, check=False)


def prepare_cli_command(*arguments):
    return prepare_python_process("-m", "tinygrad_lite", *arguments)


def build_formula_arguments(term_count):
    return "E = " + " + ".join(f"tanh({k}*w + b)" for k in range(1, term_count + 1)), "w=0.1", "b=0.2"


def prepare_boundary_plot(row_count):
    return prepare_plot(
        tg.plot_decision_boundary,
        nn.MLP(2, [8, 1]),
        sample_normal(size=(row_count, 2)),
        np.arange(row_count) % 2,
    )


def build_wide_layer(weight_count):
    return nn.Layer(100, weight_count // 100)


def prepare_check(loss, factor):
    return partial(tg.check, loss, {"dE_total/dw1": f"{factor * tg.explain(loss, 'w1').value:.5g}"}, 0.5)


def prepare_explain(loss, wrt):
    return lambda: str(tg.explain(loss, wrt))


def prepare_explore(loss):
    return lambda: tg.explore(loss).save("page.html")


def prepare_network_draw(view, extension, hidden_size):
    return prepare_draw(build_network_loss(hidden_size), "w1", view, extension=extension)


def prepare_worksheet(extension, hidden_size):
    loss = build_network_loss(hidden_size)
    return lambda: tg.worksheet(loss, ["w1", "w2"], 0.5).save(f"sheet.{extension}")


def prepare_predict(row_count, compiled=None):
    return partial(nn.MLP(4, [16, 3]).predict, sample_normal(size=(row_count, 4)), compiled=compiled)


def differentiate_dag(unit_count):
    nn.DAG([(k - offset, k) for k in range(2, unit_count) for offset in (1, 2)])([1, 2]).backward()


def compile_uncached(function):
    cache.compiled_programs.clear()
    tg.jit(function)(PENDULUM_POINT)


def build_guarded_polynomial(term_count):
    coefficients = sample_normal(size=term_count).tolist()
    return tg.jit(lambda x: tg.total([k * x**n for n, k in enumerate(coefficients)]))


def prepare_captured_values_call(step_count):
    point = [Value(x) for x in PENDULUM_POINT]
    compiled = tg.jit(lambda: build_unrolled_pendulum(step_count)(point))
    compiled().backward()
    return lambda: compiled().backward()


def build_history(epochs):
    return nn.fit(nn.Neuron(1), [1], [0.5], epochs=epochs)


def build_scanned_pendulum(step_count):
    return partial(scan_pendulum, step_count=step_count)


def prepare_while_loop(step_count):
    gradient = tg.jit(
        tg.grad(
            lambda x: tg.while_loop(
                lambda state: state[0] < step_count,
                lambda state: (state[0] + 1, tg.sin(state[1]) + x),
                (0, x),
            )[1]
        )
    )
    return partial(gradient, 0.5)


def compute_two_layer_loss(p, X):
    return np.mean(np.tanh(np.tanh(X @ p["W1"]) @ p["W2"]) ** 2)


def prepare_array_call(row_count, call):
    weights = {"W1": sample_normal(size=(8, 8)), "W2": sample_normal(size=(8, 2))}
    X = sample_normal(size=(row_count, 8))
    return partial(call, weights, X)


def explain_matrix_form(weights, X):
    arrays = {name: tg.array(matrix, name) for name, matrix in weights.items()}
    return tg.explain(compute_two_layer_loss(arrays, X), "W1").numpy()


def check_wrong_gradients(weights, X):
    return str(
        tg.check_backprop(
            partial(compute_two_layer_loss, X=X), weights, {"dW1": weights["W1"], "dW2": weights["W2"]}
        )
    )


def prepare_mark(student_count):
    worksheet = tg.worksheet(build_network_loss(2), ["w1", "w5"], 0.5)
    answers = {k: worksheet.answers | {"dE_total/dw1": 0.01 + k / 1000} for k in range(student_count)}
    return lambda: str(tg.mark(lambda _: worksheet, answers))


def prepare_first_epoch(build_model, shape):
    X, y = sample_normal(size=(64, *shape)), np.arange(64) % 10
    return lambda: nn.fit(build_model(), X, y, loss="cross_entropy", epochs=1, compiled=True, progress=False)


def prepare_convolution_epoch(height):
    def build_model():
        dense = nn.Layer(8 * 13 * (height // 2 - 1), 10, "linear")
        return nn.Sequential(nn.Conv2d(1, 8, 3, activation="relu"), nn.MaxPool2d(2), nn.Flatten(), dense)

    return prepare_first_epoch(build_model, (height, 28))


def prepare_rnn_epoch(step_count):
    return prepare_first_epoch(
        lambda: nn.Sequential(nn.RNN(3, 32, last=True), nn.Layer(32, 10, "linear")), (step_count, 3)
    )


VIEW_FORMATS = [
    ("neurons", "svg"),
    ("full", "svg"),
    *(("graph", extension) for extension in ("svg", "png", "pdf", "dot")),
]

# (description, typical size, unit of the size, function from a size to the function to time)
FEATURES = [
    ("Forward pass and `backward()`", 10_000, "nodes", lambda n: lambda: build_chain(n).backward()),
    ("Pickling a graph", 10_000, "nodes", lambda n: partial(pickle.dumps, build_chain(n))),
    (
        "`grad`, `value_and_grad`",
        1000,
        "inputs",
        lambda n: partial(tg.grad(compute_ring_sum), sample_normal(size=n)),
    ),
    (
        "`jacobian`, 2 inputs",
        1000,
        "outputs",
        lambda n: partial(tg.jacobian(compute_recurrence), [0.3, 0.1], n),
    ),
    (
        "`hessian`, 2 inputs",
        200,
        "steps",
        lambda n: partial(tg.hessian(build_unrolled_pendulum(n)), PENDULUM_POINT),
    ),
    (
        "`hessian`: the result grows 100×",
        20,
        "inputs",
        lambda n: partial(tg.hessian(compute_ring_sum), sample_normal(size=n)),
    ),
    (
        "`gradcheck`, 2 inputs",
        200,
        "steps",
        lambda n: partial(tg.gradcheck, build_unrolled_pendulum(n), PENDULUM_POINT),
    ),
    ("`explain`, 2-16-16-1", 100, "rows", lambda n: prepare_explain(build_batch_loss(n), "w3")),
    ("`explain`, deep", 10_000, "nodes", lambda n: prepare_explain(build_chain(n), "x")),
    ("`explain`, 2ⁿ routes", 60, "forks", lambda n: prepare_explain(build_diamond_chain(n), "x")),
    ("`draw`, path, 2-16-16-1", 100, "rows", lambda n: prepare_draw(build_batch_loss(n), "w3")),
    ("`draw`, layers, 2-16-16-1", 100, "rows", lambda n: prepare_draw(build_batch_loss(n))),
    *(
        (f"`draw`, {view}, .{extension}", 2, "neurons", partial(prepare_network_draw, view, extension))
        for view, extension in VIEW_FORMATS
    ),
    ("`explore`", 2, "neurons", lambda n: prepare_explore(build_network_loss(n))),
    ("`check`, right", 2, "neurons", lambda n: prepare_check(build_network_loss(n), 1)),
    ("`check`, wrong", 2, "neurons", lambda n: prepare_check(build_network_loss(n), 1.37)),
    *(
        (f"`worksheet`, .{extension}", 2, "neurons", partial(prepare_worksheet, extension))
        for extension in ("md", "tex", "html")
    ),
    ("Building a `Layer`", 10_000, "weights", lambda n: partial(build_wide_layer, n)),
    ("`fit`, an eager epoch", 200, "rows", lambda n: prepare_fit(n, False)),
    ("`fit`, a compiled epoch", 100_000, "rows", lambda n: prepare_fit(n, True)),
    ("`fit`, set-up once compiled", 1000, "neurons", lambda n: prepare_fit(32, True, n)),
    ("`predict`, eager", 100, "rows", lambda n: prepare_predict(n, compiled=False)),
    ("`predict`", 100_000, "rows", prepare_predict),
    ("`RNN`, with backward", 50, "steps", lambda n: prepare_backward(nn.RNN(4, 16), (n, 4))),
    ("`Conv2d`, with backward", 28, "lines of 28", lambda n: prepare_backward(nn.Conv2d(1, 4, 3), (n, 28))),
    ("`DAG`, built, with backward", 500, "units", lambda n: partial(differentiate_dag, n)),
    (
        "`jit`, compiling",
        1000,
        "steps",
        lambda n: partial(compile_uncached, tg.grad(build_unrolled_pendulum(n))),
    ),
    (
        "`jit`, a call",
        100,
        "inputs",
        lambda n: partial(tg.jit(tg.grad(compute_ring_sum)), sample_normal(size=n)),
    ),
    ("`jit`, a call with guarded state", 3, "numbers", lambda n: partial(build_guarded_polynomial(n), 0.5)),
    ("`jit` that gives a Value, with backward", 1000, "steps", prepare_captured_values_call),
    (
        "`jit` of a frozen model",
        20,
        "neurons",
        lambda n: partial(tg.jit(tg.frozen(nn.MLP(2, [n, 1]))), [1.0, 2.0]),
    ),
    (
        "`grad` of a frozen model",
        20,
        "neurons",
        lambda n: partial(tg.grad(tg.frozen(nn.MLP(2, [n, 1]))), [1, 2]),
    ),
    (
        "`scan`, with its gradient, eagerly",
        1000,
        "steps",
        lambda n: partial(tg.grad(build_scanned_pendulum(n)), PENDULUM_POINT),
    ),
    (
        "`scan`, compiling",
        1000,
        "steps",
        lambda n: partial(compile_uncached, tg.grad(build_scanned_pendulum(n))),
    ),
    (
        "`scan`, a compiled call",
        1000,
        "steps",
        lambda n: partial(tg.jit(tg.grad(build_scanned_pendulum(n))), PENDULUM_POINT),
    ),
    ("`while_loop`, a compiled call", 1000, "steps", prepare_while_loop),
    (
        "`grad` of NumPy code, 8-8-2",
        100,
        "rows",
        lambda n: prepare_array_call(n, tg.grad(compute_two_layer_loss)),
    ),
    (
        "The same, compiled",
        10_000,
        "rows",
        lambda n: prepare_array_call(n, tg.jit(tg.grad(compute_two_layer_loss))),
    ),
    (
        "`array`, and `explain`'s matrix form",
        100,
        "rows",
        lambda n: prepare_array_call(n, explain_matrix_form),
    ),
    ("`check_backprop`, wrong", 100, "rows", lambda n: prepare_array_call(n, check_wrong_gradients)),
    ("`mark`, a slip each", 12, "students", prepare_mark),
    ("`Conv2d`, compiled, a first epoch", 28, "lines of 28", prepare_convolution_epoch),
    ("`RNN`, compiled, a first epoch", 100, "steps", prepare_rnn_epoch),
    (
        "`.map`",
        100_000,
        "rows",
        lambda n: partial(tg.jit(tg.grad(compute_ring_sum)).map, sample_normal(size=(n, 4))),
    ),
    ("`save`", 10_000, "weights", lambda n: partial(build_wide_layer(n).save, "weights")),
    ("`load`", 10_000, "weights", lambda n: prepare_load(build_wide_layer(n))),
    ("`plot_loss`", 10_000, "epochs", lambda n: prepare_plot(tg.plot_loss, build_history(n))),
    ("`plot_decision_boundary`", 200, "rows", prepare_boundary_plot),
    (
        "`plot_gradient_sizes`",
        10,
        "rows",
        lambda n: prepare_plot(tg.plot_gradient_sizes, build_batch_loss(n)),
    ),
    (
        "`tinygrad-lite explain`",
        3,
        "terms",
        lambda n: prepare_cli_command("explain", *build_formula_arguments(n), "--wrt", "w"),
    ),
    (
        "`tinygrad-lite check`",
        3,
        "terms",
        lambda n: prepare_cli_command("check", *build_formula_arguments(n), "dE/dw=1.2345"),
    ),
]


def measure_peak_bytes(function):
    tracemalloc.start()
    function()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def report_targets():
    print_table_header("Start-up and first results, in a fresh process", "Measure", "Time", "Target")
    imports = measure_mean_seconds(
        {name: prepare_python_process("-c", f"import {name}") for name in ("numpy", "tinygrad_lite")},
        rounds=21,
    )
    import_overhead = imports["tinygrad_lite"] - imports["numpy"]
    print_row(
        "`import tinygrad_lite`, beyond NumPy's",
        f"{import_overhead * 1000:.0f} ms",
        format_target("≤ 30 ms", import_overhead <= 0.03),
    )
    repository_root = str(Path(__file__).parent.parent)
    prelude = f"import sys; sys.path.insert(0, {repository_root!r}); from benchmarks.features import *; "
    explain_and_draw = "loss = build_batch_loss(100); str(tg.explain(loss, 'w3')); prepare_draw(loss, 'w3')()"
    for description, function, max_seconds in [
        ("`tinygrad-lite`", prepare_cli_command(), 1.5),
        ("`tinygrad-lite example trask`", prepare_cli_command("example", "trask"), None),
        (
            "First picture",
            prepare_python_process("-c", prelude + "prepare_draw(build_network_loss(2), 'w1')()"),
            None,
        ),
        (
            "Explain 2⁶⁰ routes",
            prepare_python_process("-c", prelude + "str(tg.explain(build_diamond_chain(60), 'x'))"),
            1,
        ),
        (
            "Explain and draw a weight of 2-16-16-1 on 100 rows",
            prepare_python_process("-c", prelude + explain_and_draw),
            3,
        ),
    ]:
        function().check_returncode()
        elapsed = measure_mean_seconds({description: function}, rounds=3)[description]
        print_row(
            description,
            format_duration(elapsed),
            format_target(f"≤ {max_seconds} s", elapsed <= max_seconds) if max_seconds else "",
        )
    print_row(
        "A million nodes: build, backward and free",
        format_duration(measure_seconds(lambda: build_chain(10**6).backward())),
        "",
    )


def run_suite():
    with tempfile.TemporaryDirectory() as working_directory, contextlib.chdir(working_directory):
        report_targets()
        print_table_header(
            "Every feature",
            "Call",
            "Usual size",
            "Time",
            "At 10×",
            "Growth in time",
            "With the collector off",
            "In Python's memory",
        )
        for description, size, unit, prepare in FEATURES:
            times, times_without_gc, peak_bytes = [], [], []
            for scaled_size in (size, 10 * size):
                function = prepare(scaled_size)
                function()
                times.append(measure_mean_seconds({description: function}, rounds=3)[description])
                gc.disable()
                times_without_gc.append(measure_mean_seconds({description: function}, rounds=3)[description])
                gc.enable()
                peak_bytes.append(measure_peak_bytes(function))
            growth = [f"{large / baseline:.1f}×" for baseline, large in (times, times_without_gc, peak_bytes)]
            print_row(description, f"{size:,} {unit}", *map(format_duration, times), *growth)
