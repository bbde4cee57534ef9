"""Parsing of keys and numbers, in the notations of courses, forms and spreadsheets."""

import contextlib
import math

import numpy as np
import pytest
from hypothesis import given, strategies

import tinygrad_lite as tg
from tinygrad_lite import Value, nn
from tinygrad_lite.examples import mazur

MAZUR_LOSS = mazur.first_pass()


@pytest.mark.parametrize(
    ("key", "answer"),
    [
        *(
            ("dE_total/dw5", answer)
            for answer in (
                "0,0822",
                " 8.2e-2 ",
                ".082",
                "8,2 × 10⁻²",
                "≈ 0.082 167",
                0.082,
                np.float32(0.082),
            )
        ),
        *((key, "0.0822") for key in ("∂E_total/∂w5", " d E_total / d w5 ", "dE/dw₅", "dEtotal/dW5")),
        ("dE_total/dw7", "(−0.023)"),
        ("net_o1", "1,106"),
        ("dout_o1/dnet_o1", "0.187"),
        ("term 1 of w1", "0.03635"),
        ("dnet_o1/dw6", "0.5969"),
        ("dnet_o1/dw7", 0),
        ("w5_new", "0.3589"),
    ],
)
def test_typed_formats_are_parsed(key, answer):
    assert tg.check(MAZUR_LOSS, {key: answer}, 0.5).ok


@pytest.mark.parametrize(
    ("answers", "message"),
    [
        ({"out_hl": 1}, "nearest are out_h"),
        ({"w5": "about half"}, "expected a number"),
        ({"new w5": 1}, "learning rate"),
        ({}, "expected answers"),
    ],
)
def test_invalid_input_raises_an_error_that_names_the_cause(answers, message):
    with pytest.raises(ValueError, match=message):
        tg.check(MAZUR_LOSS, answers)


@given(
    strategies.sampled_from(["w5", "dE/dw1"]) | strategies.text("d∂/Ew15_ netouhrm+", max_size=12),
    strategies.text("0123456789.,-−e×^()/ ⁻²∞", max_size=9)
    | strategies.text(max_size=5)
    | strategies.floats(),
)
def test_arbitrary_text_gives_a_report_or_a_value_error(key, answer):
    w = tg.Value(0.5, "w5")
    with contextlib.suppress(ValueError):
        assert (
            len(tg.check((w * tg.Value(2, "w1")).named("net").tanh().named("E"), {key: answer}, 0.5).findings)
            == 1
        )


@pytest.mark.parametrize(
    ("key", "answer"),
    [
        *(
            (key, "0.08217")
            for key in ("dw5", "dEdw5", "dE_dw5", "dLdw_5", "grad w5", "w5.grad", "∇w5", "3. dE/dw5 =")
        ),
        *((key, "0.008771") for key in ("δ_h1", "delta_h1", "δh1", "delta h1", "δ_out_h1", "dnet_h1")),
        *((key, "-0.04108") for key in ("Δw5", "Delta w5", "∆w_5")),
        ("step 1: new w5", "0.4 − 0.5 × 0.08217 = 0.3589"),
    ],
)
def test_abbreviated_keys_are_parsed(key, answer):
    assert tg.check(MAZUR_LOSS, {key: answer}, 0.5).ok


def test_either_sign_of_delta_is_accepted_if_consistent():
    report = tg.check(
        MAZUR_LOSS, {"δ_o1": "-0.1385", "δ_o2": "0.03810", "δ_h1": "-0.008771", "dE/dw1": "0.0004386"}
    )
    assert report.ok and "δ is read as −∂E_total/∂net" in str(report)
    report = tg.check(MAZUR_LOSS, {"δ_o1": "0.1385", "δ_o2": "-0.03810", "δ_h1": "-0.008771"})
    assert (report.first_wrong.key, report.first_wrong.cause) == ("δ_h1", "sign")


def test_scale_of_a_mean_may_be_deferred():
    w, rows = Value(0.5, "w"), [(1, 2), (2, 2), (4, 1)]
    loss = (sum(((w * x).named(f"z{i}") - y) ** 2 / 2 for i, (x, y) in enumerate(rows)) / 3).named("J")
    report = tg.check(loss, {"dz0": -1.5, "dz1": -1, "dz2": 1, "dw": "0.1667"})
    assert report.ok and "1/3 is read as left until the weights' gradients" in str(report)
    assert tg.check(loss, {"dz0": -0.5, "dw": "0.1667"}).ok
    assert tg.check(loss, {"dz0": -1.5, "dw": 0.5, "new w": "0.4500"}, 0.3).ok
    assert tg.check(loss, {"dz0": -1.5, "dw": "0.5000"})["dw"].cause == "factor"
    assert not tg.check(loss, {"dJ/dz0": -1.5}).ok
    assert not tg.check(MAZUR_LOSS, {"δ_o1": "0.2770"}).ok


def test_capital_c_is_an_alias_of_the_output():
    w = Value(3, "w")
    output = ((2 * w).named("c") ** 2).named("out")
    assert tg.check(output, {"dC/dw": 24, "dc/dw": 2, "doutdc": 12}).ok


def test_keys_may_name_nodes_that_the_loss_does_not_use():
    model = nn.MLP(2, [3], output_activation="softmax", weights=[[[1, 0], [0, 1], [0, 0]]])
    probability = math.exp(2) / (math.exp(1) + math.exp(2) + 1)
    assert tg.check(nn.cross_entropy(model([1, 2]), 0), {"out_o2": probability, "dE/dout_o2": 0}).ok
    w, v = Value(0.5, "w"), Value(-0.5, "v")

    def compute_loss():
        active_net, inactive_net = (2 * w).named("z1"), (2 * v).named("z2")
        return (max(0, active_net) + max(0, inactive_net)).named("E")

    assert tg.check(compute_loss, {"z2": -1, "dE/dv": 0, "new v": -0.5, "new E": 0.6}, 0.1, weights=[w, v]).ok
    probabilities = tg.softmax([w, v])
    assert tg.check(-tg.log(probabilities[0]), {probabilities[1]: "0.2689"}).ok


@pytest.mark.parametrize(
    "format_header",
    [str.upper, str.capitalize, str.title, "What is {}?".format, "Q3. Calculate the value of {}:".format],
)
def test_reworded_headers_give_the_same_marks(format_header):
    w = tg.Value(0.7, "w")
    sheet = tg.worksheet((((2 * w).named("net") - 3) ** 2).named("E_total"), w, 0.1)
    answers = {"net": 1.4, "E_total": 2.56, "dE_total/dw": -6.4, "new w": 1.34, "new E_total": 9.876}
    row = {format_header(key): number for key, number in answers.items()}
    assert tg.mark(lambda student: sheet, {1: row}).scores == {1: 0.8}


def test_a_label_that_starts_like_a_prompt_is_kept():
    x = tg.Value(2.0, "x")
    output = ((x * 3).named("find x") ** 2).named("E")
    assert tg.check(output, {"find x": 6, "1. find x": 6, "What is x?": 2}).ok
