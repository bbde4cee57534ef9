"""Common usage: training with a custom loss or a validation set, and repeated calls of `predict`."""

from functools import partial

from sklearn.datasets import load_digits
from sklearn.neural_network import MLPClassifier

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
from .workloads import HEADLINE_WORKLOADS

IMAGES, DIGITS = load_digits(return_X_y=True)


def report_time_ratio(description, function, baseline, baseline_name, max_ratio):
    # Warm up, to exclude compilation.
    function()
    baseline()
    times = measure_mean_seconds({"ours": function, baseline_name: baseline}, rounds=7, min_seconds=0.2)
    ratio = times["ours"] / times[baseline_name]
    cells = (
        format_duration(times["ours"]),
        f"{baseline_name}, {format_duration(times[baseline_name])}",
        f"{ratio:.2f}×",
    )
    print_row(description, *cells, format_target(f"≤ {max_ratio}×", ratio <= max_ratio))


def build_fit_call(workload, X, y, epochs, **options):
    model = workload.build_model()
    settings = {
        "epochs": epochs,
        "batch_size": workload.batch_size,
        "progress": False,
        "loss": workload.loss,
    } | options
    return partial(nn.fit, model, X, y, lr=0.001, **settings)


def build_predict_calls(hidden_size, row_count):
    X = IMAGES[:row_count] / 16
    model = nn.MLP(64, [hidden_size, 10], "relu", "softmax", seed=0)
    sklearn_model = MLPClassifier([hidden_size]).partial_fit(X, DIGITS[:row_count], classes=range(10))
    weights = list(model.state_dict().values())
    sklearn_model.coefs_, sklearn_model.intercepts_ = [w.T.copy() for w in weights[::2]], weights[1::2]
    assert_results_match(
        "predict", {"ours": model.predict(X), "scikit-learn": sklearn_model.predict_proba(X)}
    )
    return partial(model.predict, X), partial(sklearn_model.predict_proba, X)


def run_suite():
    print_table_header("Everyday jobs", "Work", "Time", "Beside", "Ratio of the times", "Target")
    _, wheat, moons, digits = HEADLINE_WORKLOADS
    custom_losses = {
        wheat: lambda out, target: 0.5 * sum((a - b) ** 2 for a, b in zip(out, target)),
        moons: lambda out, target: tg.relu(1 - target * out),
        digits: lambda out, target: tg.logsumexp(out) - tg.pick(out, target),
    }
    for workload, epochs in ((wheat, 3000), (moons, 10_000), (digits, 200)):
        X, y = workload.data
        split_index = workload.row_count * 4 // 5
        custom_loss_call = build_fit_call(workload, X, y, epochs, loss=custom_losses[workload])
        report_time_ratio(
            f"`{workload.name}` with a lambda as its loss",
            custom_loss_call,
            build_fit_call(workload, X, y, epochs),
            "our loss",
            1.5,
        )
        validated_call = build_fit_call(
            workload, X[:split_index], y[:split_index], epochs, validation=(X[split_index:], y[split_index:])
        )
        unvalidated_call = build_fit_call(workload, X[:split_index], y[:split_index], epochs)
        report_time_ratio(
            f"`{workload.name}`, validated on a fifth of its rows",
            validated_call,
            unvalidated_call,
            "without",
            1.3,
        )
    for hidden_size, row_count in ((100, 450), (32, 450), (100, 1797)):
        report_time_ratio(
            f"`predict`, 64-{hidden_size}-10 on {row_count:,} rows",
            *build_predict_calls(hidden_size, row_count),
            "scikit-learn",
            3,
        )
