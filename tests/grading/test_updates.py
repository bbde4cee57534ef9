"""Which leaves an update changes, calls of a loss function at new weights, and optimisers."""

import pytest
from support import assert_close

import tinygrad_lite as tg
from tinygrad_lite import Value, nn
from tinygrad_lite.examples import mazur

MAZUR_LOSS = mazur.first_pass()


def build_lms_loss(target_label="d"):
    w, x, d = Value(0.5, "w"), Value(2, "x"), Value(3, target_label)
    return ((d - w * x) ** 2 / 2).named("E")


def make_huber_function(w):
    def compute_loss():
        r = (2 * w - 1).named("r")
        return tg.where(abs(r) <= 1, r * r / 2, abs(r) - 0.5).named("E")

    return compute_loss


def test_biases_may_be_fixed_or_updated():
    assert tg.check(MAZUR_LOSS, {"new E_total": "0.291028"}, 0.5)
    assert tg.check(MAZUR_LOSS, {"new E_total": "0.285751"}, 0.5)
    assert not tg.check(MAZUR_LOSS, {"new E_total": "0.285751"}, 0.5, weights=mazur.TRAINED_WEIGHTS)


@pytest.mark.parametrize("label", ["d", "price", "a", "wage", "bonus", "weight", "theta"])
def test_leaf_with_an_unconventional_label_is_not_updated(label):
    for answers in ({"new E": "0.7200"}, {"new w": "0.9", "new E": "0.7200"}):
        report = tg.check(build_lms_loss(label), answers, 0.1)
        assert report.ok and report.moved == ["w"] and "The update moves w, and nothing else" in str(report)
    with pytest.raises(ValueError, match=f"candidates are w and {label}"):
        tg.check(build_lms_loss(label), {"new E": "0.5000"}, 0.1)
    assert not tg.check(build_lms_loss(label), {"new E": "0.5000"}, 0.1, weights=["w"]).ok


def test_ambiguous_weights_must_be_named():
    x, y = Value(1, "x"), Value(2, "y")
    f = (x * x + y * y).named("f")
    with pytest.raises(ValueError, match="candidates are x and y"):
        tg.check(f, {"new f": 3.2}, 0.1)
    with pytest.raises(ValueError, match="candidates are x and y"):
        tg.check(f, {"new x": 0.8, "new f": 3.2}, 0.1)
    assert tg.check(f, {"new f": 3.2}, 0.1, weights=[x, y]).ok
    assert tg.check(f, {"new x": 0.8, "new y": 1.6, "new f": 3.2}, 0.1).ok


def test_function_is_called_at_new_weights_which_are_then_restored():
    w = Value(1.2, "w")
    w.grad = 7.0
    sheet = tg.worksheet(make_huber_function(w), w, 0.3)
    assert_close(sheet.answers["new E"], 0.02)
    assert "E = r²/2" in repr(sheet.exercise)
    assert tg.check(make_huber_function(w), {"new E": 0.02}, 0.3).ok
    # If an error keeps the weight in the first branch, later answers are marked in that branch.
    report = tg.check(make_huber_function(w), {"dE/dw": "0.3700", "new w": "1.089", "new E": "0.678"}, 0.3)
    assert [finding.cause for finding in report.findings[1:]] == ["follows", "follows"]
    assert (w.data, w.grad) == (1.2, 7.0)


def test_graph_with_a_recorded_where_is_rejected():
    graph = make_huber_function(Value(1.2, "w"))()
    assert tg.check(graph, {"dE/dw": 2, "new w": 0.6}, 0.3).ok
    for request_new_loss in (
        lambda: tg.worksheet(graph, "w", 0.3),
        lambda: tg.check(graph, {"new E": 0.02}, 0.3),
    ):
        with pytest.raises(ValueError, match="pass a function"):
            request_new_loss()


def test_function_that_cannot_run_at_new_weights_is_rejected():
    graph, w, call_numbers = build_lms_loss(), Value(1, "w"), iter(range(1, 9))
    for loss_function, message in [
        (build_lms_loss, "makes a new w"),
        (lambda: graph, "made earlier"),
        (lambda: w * next(call_numbers), "other numbers"),
    ]:
        with pytest.raises(ValueError, match=message):
            tg.check(loss_function, {"new loss": 0.72}, 0.1, weights=["w"])


@pytest.mark.parametrize(
    ("optimizer_name", "options"),
    [("SGD", {"lr": 0.5, "momentum": 0.9}), ("Adam", {"lr": 0.1}), ("AdamW", {"lr": 0.1})],
)
def test_several_optimizer_steps_match_pytorch(optimizer_name, options):
    torch = pytest.importorskip("torch")
    w, v = Value(0.5, "w"), Value(-0.4, "v")
    optimizer = getattr(nn, optimizer_name)([w, v], **options)
    torch_weights = torch.tensor([0.5, -0.4], dtype=torch.float64, requires_grad=True)
    torch_optimizer = getattr(torch.optim, optimizer_name)([torch_weights], **options)
    answers = {}
    for step in range(4):
        torch_optimizer.zero_grad()
        ((torch_weights[1] * torch.tanh(torch_weights[0] * 2) - 1) ** 2).backward()
        torch_optimizer.step()
        if step > 0:
            answers[f"step {step}: dE/dw"] = torch_weights.grad[0].item()
            answers[f"step {step}: new v"] = torch_weights[1].item()
    ((v * (w * 2).tanh() - 1) ** 2).backward()
    optimizer.step()
    initial_state = w.data, optimizer.steps, optimizer.state.tolist()
    loss = ((v * (w * 2).tanh().named("h") - 1) ** 2).named("E")
    assert tg.check(loss, answers, optimizer=optimizer).ok
    assert tg.check(loss, {key: f"{x:#.4g}" for key, x in answers.items()}, optimizer=optimizer, digits=4).ok
    sheet = tg.worksheet(loss, w, optimizer=optimizer, steps=3)
    assert_close(sheet.answers["step 3: new v"], torch_weights[1].item(), 1e-2)
    assert initial_state == (w.data, optimizer.steps, optimizer.state.tolist())


def test_new_weight_of_zero_is_accepted():
    w = Value(0.1, "w")
    assert tg.check(
        ((w - 0.09) ** 2 / 2).named("E"), {"new w": "0.000"}, optimizer=nn.Adam([w], 0.1), digits=4
    ).ok
