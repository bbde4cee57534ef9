import random

import numpy as np
import pytest
from layered import BUGS, Network

import tinygrad_lite as tg


def some_of(grads, seed):
    """All the arrays, or all but the dAs, or only the parameters'."""
    return {key: x for key, x in grads.items() if key[1] in ("WbZA", "WbZ", "Wb")[seed % 3]}


@pytest.mark.parametrize("dtype", [float, np.float32])
def test_right_code_is_never_faulted(dtype):
    for seed in range(90):
        net = Network(seed, dtype=dtype)
        report = tg.check_backprop(net.forward, net.params, some_of(net.backward(), seed))
        assert report.ok and "differences" not in str(report), (seed, report)


@pytest.mark.parametrize("bug", BUGS)
def test_a_planted_bug_is_found_and_named(bug):
    named = []
    for seed in range(24):
        net = Network(seed, size=3)
        at = random.Random(seed).randint(1, net.depth - (BUGS[bug][1] in ("dA", "dZ") and bug != "sign"))
        right, wrong = (some_of(grads, seed) for grads in (net.backward(), net.backward(bug, at)))
        changed = [
            key
            for key in wrong
            if wrong[key].shape != right[key].shape or not np.allclose(wrong[key], right[key])
        ]
        report = tg.check_backprop(net.forward, net.params, wrong)
        assert (report.first_wrong and report.first_wrong.key) == next(iter(changed), None), (seed, report)
        if changed:
            named.append(BUGS[bug][0] in report.first_wrong.causes)
            assert not named[-1] or all(report[key].cause == "follows" for key in changed[1:]), (seed, report)
    assert len(named) >= 8 and sum(named) >= 0.95 * len(named)


def test_the_report_leads_with_one_sentence_and_the_right_line():
    net = next(
        net
        for seed in range(99)
        if (net := Network(seed, 3)).depth == 3
        and not (net.samples_in_rows or net.averages_parameter_grads)
        and net.hidden_activation == "tanh"
    )
    grads = {key: x for key, x in net.backward("no transpose", 2).items() if key[1] in "Wb" or key == "dZ2"}
    lines = str(tg.check_backprop(net.forward, net.params, grads)).splitlines()
    assert lines[0] == "dW3 and db3 are right; dZ2 is the first wrong step: W3 was not transposed."
    assert lines[2].strip() == "dZ2 = (W3.T @ dZ3) * (1 - A2 ** 2)"
    assert "✗ dW1: it only follows from the mistake at dZ2." in lines


X, Y = np.array([[0.5, -1], [1.5, 2], [0.1, 0.3]]), np.array([[1.0], [0], [1]])
W, B = np.array([[0.3], [-0.2]]), np.array([[0.1]])
ERRORS = X @ W + B - Y


@pytest.mark.parametrize(
    ("forward", "has_a_graph"),
    [
        (lambda p: np.sum((X @ p[0] + p[1] - Y) ** 2) / 2, True),
        (lambda p: float(np.squeeze((X @ p[0] + p[1] - Y).T @ (X @ p[0] + p[1] - Y) / 2)), True),
        (lambda p: sum((x @ p[0][:, 0] + p[1][0, 0] - y[0]) ** 2 for x, y in zip(X, Y)) / 2, True),
        (lambda p: np.sum((X @ np.asarray(p[0]) + p[1] - Y) ** 2) / 2, True),
        (lambda p: np.sum((X @ np.array(p[0], dtype=float) + p[1] - Y) ** 2) / 2, False),
    ],
)
def test_other_styles(forward, has_a_graph):
    report = tg.check_backprop(forward, [W, B], [X.T @ ERRORS, ERRORS.sum(0)])
    assert report.ok and ("differences" not in str(report)) == has_a_graph
    report = tg.check_backprop(forward, [W, B], [-X.T @ ERRORS, ERRORS.sum(0)])
    assert (report.first_wrong is report[0], report[0].cause, report[1].ok) == (True, "sign", True)


def test_a_gradient_that_would_broadcast_has_a_wrong_shape():
    report = tg.check_backprop(
        lambda p: np.sum((X @ p["W"] - Y) ** 2) / 2, {"W": W}, {"W": (X.T @ (X @ W - Y)).ravel()}
    )
    assert report["dW"].cause == "axis" and "(2,), where W has (2, 1)" in str(report)


def test_a_large_input_is_checked_by_differences():
    generator = np.random.default_rng(0)
    data, labels = generator.random((300, 200), np.float32), generator.integers(10, size=300)
    params = {
        "W1": generator.normal(0, 0.1, (200, 64)).astype("f"),
        "W2": generator.normal(0, 0.1, (64, 10)).astype("f"),
    }

    def forward(p):
        hidden = np.maximum(0, data @ p["W1"])
        shares = np.exp(hidden @ p["W2"])
        shares /= shares.sum(1, keepdims=True)
        return -np.log(shares[range(300), labels]).mean(), {"H": hidden, "P": shares}

    kept = forward(params)[1]
    delta = (kept["P"] - np.eye(10, dtype="f")[labels]) / 300
    grads = {"dW2": kept["H"].T @ delta, "dW1": data.T @ (delta @ params["W2"].T * (kept["H"] > 0))}
    report = tg.check_backprop(forward, params, grads)
    assert report.ok and "too large for a graph" in str(report)
    assert (
        tg.check_backprop(forward, params, grads | {"dW1": data.T @ (delta @ params["W2"].T)}).first_wrong.key
        == "dW1"
    )
    assert (
        tg.check_backprop(forward, params, grads | {"dW2": 300 * grads["dW2"]}).first_wrong.cause == "factor"
    )


@pytest.mark.parametrize(
    ("forward", "grads", "message"),
    [
        (lambda p: X @ p["W"], {"W": W}, "one number"),
        (lambda p: np.sum(p["W"]) + random.random(), {"W": W}, "another loss"),
        (lambda p: np.sum(p["W"]), {"dV": W}, "dV is the gradient of nothing"),
        (lambda p: np.sum(p["W"]), {"dW": "W"}, "real numbers"),
    ],
)
def test_bad_input_is_named(forward, grads, message):
    with pytest.raises((TypeError, ValueError), match=message):
        tg.check_backprop(forward, {"W": W}, grads)


def test_gradcheck_says_when_it_cannot_tell():
    square = tg.Op("square", lambda x: x * x, lambda x, out: 2.01 * x)
    report = tg.gradcheck(lambda x: square(x) + 1e9, 1.0)
    assert not report and "cannot tell" in str(report)
    assert tg.gradcheck(lambda x: x * x + 1e9, 1.0)


def test_a_plain_arrays_own_dot_keeps_the_matrix_form():
    rng = np.random.default_rng(0)
    X, params = rng.normal(size=(4, 3)), {"W1": rng.normal(size=(3, 2)), "W2": rng.normal(size=(2, 2))}

    def forward(p):
        H = np.tanh(X.dot(p["W1"]))
        Z = H.dot(p["W2"])
        return np.sum(Z**2) / 2, {"H": H, "Z": Z}

    H, Z = forward(params)[1].values()
    report = tg.check_backprop(forward, params, {"dZ": -Z, "dW2": -H.T @ Z})
    assert (report.first_wrong.key, report.first_wrong.cause) == ("dZ", "sign")
    W = tg.array(params["W1"], "W")
    assert "no compact form" not in str(tg.explain(np.sum(np.tanh(X.dot(W).T)), W))


@pytest.mark.parametrize(("divisor", "cause"), [(5, None), (1, "factor")])
def test_a_cost_written_as_a_row_times_a_column(divisor, cause):
    rng = np.random.default_rng(0)
    X, Y, W = rng.normal(size=(3, 5)), np.array([[1, 0, 0, 1, 1]]), rng.normal(size=(1, 3))

    def forward(p):
        A = 1 / (1 + np.exp(-(p["W"] @ X)))
        return np.squeeze(-np.dot(Y, np.log(A).T) - np.dot(1 - Y, np.log(1 - A).T)) / 5, {"A": A}

    report = tg.check_backprop(forward, {"W": W}, {"dW": (forward({"W": W})[1]["A"] - Y) @ X.T / divisor})
    assert report["dW"].cause == cause
    assert "reshape" not in str(report)


@pytest.mark.parametrize(
    ("slip", "words"),
    [
        (None, "is right"),
        ("transpose", "U was not transposed, and so at every step"),
        ("carry", "was left out, and so at every step"),
        ("state", "was used where"),
        ("overwrite", "`=` is written for `+=`"),
    ],
)
def test_a_slip_in_a_loop_over_time_from_a_state_of_zeros(slip, words):
    rng = np.random.default_rng(1)
    U, xs = rng.normal(size=(3, 3)) / 2, rng.normal(size=(4, 3, 1))

    def forward(p):
        h = {-1: np.zeros((3, 1))}
        for t, x in enumerate(xs):
            h[t] = np.tanh(p["U"] @ h[t - 1] + x)
        return sum(np.sum(h[t] ** 2) for t in range(4)) / 2, {"h": h}

    h, dU, carried = forward({"U": U})[1]["h"], 0, 0
    for t in reversed(range(4)):
        dz = (h[t] + carried * (slip != "carry")) * (1 - h[t] ** 2)
        dU = dU * (slip != "overwrite") + dz @ h[t - (slip != "state")].T
        carried = (U if slip == "transpose" else U.T) @ dz
    assert words in str(tg.check_backprop(forward, {"U": U}, {"dU": dU}))


@pytest.mark.parametrize(
    ("slip", "words"),
    [
        ("mask", "the factor mask was left out"),
        ("keep", "the factor 1/0.7 was left out"),
        (None, "are right"),
    ],
)
def test_dropout_and_a_relus_gradient_masked_in_place(slip, words):
    rng = np.random.default_rng(2)
    X, mask = rng.normal(size=(6, 3)), rng.random((6, 4)) < 0.7
    params = {"W1": rng.normal(size=(3, 4)), "W2": rng.normal(size=(4, 2))}

    def forward(p):
        H = np.maximum(0, X @ p["W1"])
        return np.sum((H * mask / 0.7) @ p["W2"]), {"H": H}

    dH = np.ones((6, 2)) @ params["W2"].T * (1 if slip == "mask" else mask) / (1 if slip == "keep" else 0.7)
    dH[forward(params)[1]["H"] <= 0] = 0
    grads = {"dW1": X.T @ dH} | ({} if slip else {"dH": dH})
    assert words in str(tg.check_backprop(forward, params, grads))


def test_a_forward_that_ignores_its_argument_is_refused():
    W = np.ones((2, 2))
    with pytest.raises(ValueError, match="does not depend on params"):
        tg.check_backprop(lambda _: np.sum(W**2), {"W": W}, {"dW": 2 * W})


def test_a_transposed_product_beside_a_regulariser():
    X, Y, W = np.random.default_rng(0).normal(size=(3, 4, 4))

    def forward(p):
        return np.sum((X @ p["W"] - Y) ** 2) / 2 + 0.05 * np.sum(p["W"] ** 2)

    report = tg.check_backprop(forward, {"W": W}, {"W": (X @ W - Y).T @ X + 0.1 * W})
    assert report.first_wrong.cause == "transpose"
