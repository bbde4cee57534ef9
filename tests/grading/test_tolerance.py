"""Which answers `tg.check` accepts: rounding, significant digits and `rtol`."""

import pytest

import tinygrad_lite as tg
from tinygrad_lite import Value, nn
from tinygrad_lite.examples import mazur

MAZUR_LOSS = mazur.first_pass()


def test_unrounded_float32_results_are_accepted():
    torch = pytest.importorskip("torch")
    model = nn.MLP(3, [4, 2], "tanh", "sigmoid", seed=1)
    x, target = [0.3, -1.2, 0.7], [0.1, 0.9]
    tensors = [torch.tensor(a, dtype=torch.float32, requires_grad=True) for a in model.state_dict().values()]
    out = torch.sigmoid(tensors[2] @ torch.tanh(tensors[0] @ torch.tensor(x) + tensors[1]) + tensors[3])
    ((out - torch.tensor(target)) ** 2 / 2).sum().backward()
    grads = torch.cat([tensors[0].grad.ravel(), tensors[2].grad.ravel()])
    for numbers in (grads.tolist(), grads.numpy()):
        answers = {f"dw{k + 1}": x for k, x in enumerate(numbers)}
        assert tg.check(nn.half_squared_error(model(x), target), answers, 0.5).ok


@pytest.mark.parametrize(
    ("key", "answer", "requested_digits"),
    [
        ("dE/dw1", "0", 3),
        ("dE/dw1", 0, 3),
        ("out_h1", "1", 3),
        ("out_h1", 0.6, 3),
        ("new w1", "0.15", 4),
        ("new w1", 0.15, 4),
    ],
)
def test_short_answer_gets_a_request_for_more_digits(key, answer, requested_digits):
    finding = tg.check(MAZUR_LOSS, {key: answer}, 0.5)[key]
    assert (finding.ok, finding.cause) == (False, "digits")
    assert f"give {requested_digits} significant digits" in finding.message


def test_exact_short_answer_is_accepted():
    x, y = Value(1, "x"), Value(-3, "y")
    assert tg.check((x * x + y.relu()).named("f"), {"df/dx": "2", "df/dy": 0, "f": 1.0}, digits=4).score == 1


@pytest.mark.parametrize(
    ("answer", "options", "expected_ok"),
    [
        ("0.08216", {}, True),
        ("0.08271", {}, False),
        ("0.0821912345678", {}, False),
        ("0.0821912345678", {"digits": 4}, True),
        ("0.082", {}, True),
        ("0.082", {"digits": 4}, False),
        ("0.0830", {"rtol": 0.02}, True),
        ("0.08216", {"rtol": 1e-6}, False),
    ],
)
def test_digits_and_rtol_set_the_tolerance(answer, options, expected_ok):
    assert tg.check(MAZUR_LOSS, {"dE/dw5": answer}, **options).ok == expected_ok


def test_rtol_does_not_accept_a_copied_weight():
    assert not tg.check(MAZUR_LOSS, {"new w1": "0.15"}, 0.5, rtol=0.01).ok


def test_relu_of_a_cancelling_sum_accepts_either_derivative():
    net = (Value(0.1, "w1") * 3 + Value(-0.3, "w2") * 1).named("net")
    loss = ((net.relu().named("out") - 1) ** 2 / 2).named("E")
    assert net.data > 0
    with pytest.warns(UserWarning, match="every gradient"):
        assert tg.worksheet(loss, "w1").answers == {"net": 0, "out": 0, "E": 0.5, "dE/dw1": 0}
    assert tg.check(loss, {"net": 0, "dE/dw1": 0}).ok and tg.check(loss, {"dE/dw1": -3}).ok
