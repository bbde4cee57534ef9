import numpy as np
import pytest
from layered import Network
from support import SPECIAL_CHARACTER_LABELS, assert_close

import tinygrad_lite as tg
from tinygrad_lite import nn


def run(derivation):
    names = {"np": np, **derivation.arrays}
    exec(derivation.numpy(), names)
    return names


def graph_of(net, is_labelled=True):
    params = {name: tg.array(x, name) for name, x in net.params.items()}
    if is_labelled:
        net.X, net.Y = tg.array(net.X, "X"), tg.array(net.Y, "Y")
    loss, kept = net.forward(params)
    for name, x in kept.items() if is_labelled else ():
        x.named(x.label or name)
    return loss.named("J"), params


@pytest.mark.parametrize("seed", range(60))
def test_the_code_gives_the_scalar_engines_gradients(seed):
    loss, params = graph_of(Network(seed), seed % 3 > 0)
    loss.backward()
    for name, x in params.items():
        derivation = tg.explain(loss, x if seed % 2 else name)
        assert "no compact form" not in str(derivation)
        assert_close(derivation.value, x.grad, 1e-12, 1e-15)
        assert_close(run(derivation)[f"d{name}"], x.grad, 1e-10, 1e-13)


def test_three_terms():
    generator = np.random.default_rng(0)
    X, W1, b1, W2 = (
        tg.array(generator.normal(size=shape), name)
        for name, shape in {"X": (2, 4), "W1": (3, 2), "b1": (3, 1), "W2": (1, 3)}.items()
    )
    A1 = np.tanh((W1 @ X + b1).named("Z1")).named("A1")
    derivation = tg.explain(np.mean((W2 @ A1).named("Z2") ** 2).named("J"), W1)
    assert str(derivation).splitlines()[:4] == [
        "∂J/∂W1 = (∂J/∂A1 ⊙ ∂A1/∂Z1) · Xᵀ                     3×2",
        "  term 1  ∂J/∂A1  = W2ᵀ · ∂J/∂Z2                     3×4",
        "  term 2  ∂A1/∂Z1 = 1 − A1², entry by entry          3×4",
        "  term 3  ∂Z1/∂W1 gives Xᵀ, on the right             4×2",
    ]
    one, two, three = (term.value for term in derivation.terms)
    assert_close(one * two @ three, derivation.value)


@pytest.mark.parametrize(
    "loss",
    [
        lambda W, v: np.sum(np.tanh(W.T @ np.tanh(W @ v)) ** 2),
        lambda W, v: np.sum((W @ W.T) ** 2) + np.abs(W).sum(),
        lambda W, v: np.tanh(W @ v) @ np.tanh(v @ W.T),
        lambda W, v: np.sum(((W - W.mean(0)) / np.sqrt(W.var(0) + 1) * v) ** 3),
        lambda W, v: np.sum(np.hstack([W, np.ones((2, 1))]) @ np.append(v, 1.0) ** 2),
        lambda W, v: np.sum(W[:, 1:] ** 2) * v[0] + W.reshape(3, 2).T.max(1).sum() * v.sum(),
        lambda W, v: tg.logsumexp(W @ v) - (W @ v)[0],
        lambda W, v: np.sum(np.outer(v, v) @ W.T) + np.einsum("ij,j->", W, v),
        lambda W, v: np.sum(tg.gelu(W * v)) + np.sum(np.clip(W, -0.5, 0.5) * (W > 0)),
        lambda W, v: np.sum(W[[0, 0, 1]] ** 2 * v),
    ],
)
def test_other_graphs(loss):
    W, v = tg.array([[0.3, -0.8, 0.1], [1.2, 0.4, -0.6]], "W"), tg.array([0.7, -0.2, 0.9], "v")
    (output := loss(W, v)).backward()
    for x in (W, v) if v.grad.any() else (W,):
        derivation = tg.explain(output, x)
        assert "no compact form" not in str(derivation) and derivation.latex()
        assert_close(run(derivation)[f"d{x.label}"], x.grad, 1e-10, 1e-13)


@pytest.mark.parametrize(
    "loss",
    [lambda W: np.linalg.det(W), lambda W: np.cumsum(W).sum() ** 2, lambda W: np.sum(np.asarray(W) ** 2)],
)
def test_without_a_compact_form_it_says_so_and_gives_an_entrys_terms(loss):
    W = tg.array([[0.3, -0.8], [1.2, 0.4]], "W")
    (output := loss(W)).backward()
    derivation = tg.explain(output, W)
    assert "no compact" in str(derivation) and "/∂W[" in str(derivation)
    assert_close(run(derivation)["dW"], W.grad)


@pytest.mark.parametrize(
    ("hidden", "last", "loss", "target", "bias"),
    [
        ("sigmoid", "sigmoid", nn.half_squared_error, [0.1, 0.9], "shared"),
        ("relu", "softmax", nn.cross_entropy, 1, True),
        ("tanh", "linear", nn.cross_entropy, 0, False),
        ("leaky_relu", "sigmoid", nn.binary_cross_entropy, [1, 0], True),
        (lambda x: x * x.sigmoid(), "linear", nn.mse, [0.5, 2], True),
    ],
)
@pytest.mark.parametrize("rows", [1, 4])
def test_a_network_gives_the_textbooks_recurrences(hidden, last, loss, target, bias, rows):
    model = nn.MLP(2, [3, 4, 2], hidden, last, bias, seed=1)
    output = tg.mean([loss(model(x), target) for x in np.random.default_rng(0).normal(size=(rows, 2))])
    (output := output + 0.1 * sum(w * w for w in model.layers[0].neurons[0].w) * 0).backward()
    for number, layer in enumerate(model.layers, 1):
        derivation = tg.explain(output, layer)
        assert "no compact form" not in str(derivation)
        assert_close(
            run(derivation)[f"dW{number}"],
            [[w.grad for w in neuron.w] for neuron in layer.neurons],
            1e-10,
            1e-14,
        )
    assert "= (W2ᵀ · δ2) ⊙ " in str(tg.explain(output, "W1"))


@pytest.mark.parametrize("label", [*SPECIAL_CHARACTER_LABELS, "np", "lambda", "a\nimport os", "dW", "1"])
def test_a_label_is_only_an_identifier_in_code(label):
    W, X = tg.array([[0.3, -0.8]], "W"), tg.array([[1.0], [2.0]], label)
    derivation = tg.explain(np.sum(np.tanh(W @ X).named(f"{label}!")), W)
    assert (
        all(name.isidentifier() for name in derivation.arrays) and "import" not in derivation.numpy().split()
    )
    assert_close(run(derivation)[derivation.numpy().splitlines()[-1].split()[0]], derivation.value)


def small():
    W, X = tg.array([[0.3, -0.8], [0.5, 0.2]], "W"), np.array([[1.0, 0.5], [2.0, -1.0]])
    A = np.tanh((W @ X).named("Z")).named("A")
    return np.sum(A**2).named("J"), W, (2 * A.data * (1 - A.data**2)) @ X.T


def test_check_takes_whole_arrays():
    loss, W, gradient = small()
    report = tg.check(
        loss, {"dW": gradient.round(4), "new W": (W.data - 0.1 * gradient).tolist(), "J": loss.data}, 0.1
    )
    assert report.ok and [finding.key for finding in report.findings] == ["J", "dW", "new W"]
    for answer, cause in ((gradient.T, "transpose"), (-gradient, "sign"), (gradient[0], "axis")):
        assert tg.check(loss, {"dJ/dW": answer})["dJ/dW"].cause == cause


def test_a_worksheet_takes_whole_arrays():
    loss, W, gradient = small()
    for wrt in (W, "W", [W]):
        sheet = tg.worksheet(loss, wrt, 0.1)
        others = {key: x for key, x in sheet.answers.items() if not key.startswith("dJ")}
        assert sheet.check(others | {"dJ/dW": gradient}).ok and sheet.check(
            {"dW": gradient}
        ).score == 4 / len(sheet.answers)
