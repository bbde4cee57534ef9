"""The causes that `tg.check` reports for wrong answers."""

import math
import pickle

import numpy as np
import pytest

import tinygrad_lite as tg
from tinygrad_lite import Value, nn
from tinygrad_lite.examples import mazur, miller, random_walk

MAZUR_LOSS = mazur.first_pass()


@pytest.mark.parametrize(
    ("example", "key", "answer", "cause", "expected"),
    [
        (random_walk, "dE/db1", "0.0008", "missing-path", 0.0023882),
        (random_walk, "dE/dw5", 0.07614, "missing-term", 0.0099196),
        (mazur, "new E_total", "0.291027924", "updated-weights", 0.291027774),
        (miller, "new w7", "0.1149", "divided", 0.2010905),
        (miller, "net_o1", "1.235", "rounding", 1.2332121),
        (mazur, "new w5", "0.4411", "sign", 0.3589165),
        (mazur, "E_total", "0.5967", "factor", 0.2983711),
        (mazur, "net_h1", "0.0275", "missing-term", 0.3775),
        (mazur, "dE_total/dw5", "0.1234", None, 0.0821670),
    ],
)
def test_mistakes_in_worked_examples_are_diagnosed(example, key, answer, cause, expected):
    [finding] = tg.check(example.first_pass(), {key: answer}, example.LEARNING_RATE).findings
    assert (finding.key, finding.ok, finding.cause) == (key, False, cause)
    assert finding.expected == pytest.approx(expected, abs=1e-7)


def test_causes_with_the_same_digits_are_all_reported():
    report = tg.check(random_walk.first_pass(), {"dE/dw5": "0.07614"})
    assert report["dE/dw5"].causes == ["missing-term", "other-loss"]
    assert str(report).index("missing-term") < str(report).index("other-loss")


def test_first_error_is_reported_before_its_follow_on_errors():
    answers = {"new w5": "0.3383", "dE_total/dw5": "0.1234", "out_h1": "0.5933", "dE_total/dw7": "-0.0226"}
    report = tg.check(MAZUR_LOSS, answers, 0.5)
    assert str(report).startswith("The first wrong step is dE_total/dw5")
    assert "out_o1(1 − out_o1)" in report["dE_total/dw5"].message
    assert [report[key].cause for key in answers] == ["follows", None, None, None]
    assert [report[key].ok for key in answers] == [False, False, True, True]


def test_omitted_momentum_is_diagnosed():
    w = Value(1.3, "w")
    report = tg.check(
        (w * w).named("E"), {"new w": "1.040", "step 2: new w": "0.8320"}, optimizer=nn.SGD([w], 0.1, 0.9)
    )
    assert (report.first_wrong.key, report.first_wrong.cause) == ("step 2: new w", "optimizer")


def build_nested_tanh_loss():
    w = Value(2, "w")
    hidden_output = (w / 2).named("n1").tanh().named("a1")
    return (40 * (w * hidden_output).named("n2").tanh().named("a2")).named("f")


def build_logistic_loss(target):
    a = (Value(0.4, "w") * Value(1.5, "x") + Value(0.1, "b")).named("z").sigmoid().named("a")
    return (-(target * a.log() + (1 - target) * (1 - a).log())).named("L")


def build_penalized_loss():
    w, v = Value(0.5, "w1"), Value(0.8, "w2")
    out = (v * (w * 0.7).named("z").tanh().named("h")).named("o")
    return (0.5 * (out - 1) ** 2 + 0.05 * (w * w + v * v)).named("E")


def build_softmax_loss():
    logits = [(Value(w, f"w{i}") * 1.5).named(f"z{i}") for i, w in enumerate([0.2, -0.4, 0.7])]
    return nn.cross_entropy(logits, 0)


LOGISTIC_OUTPUT = 1 / (1 + math.exp(-0.7))
TARGET_PROBABILITY = np.exp(0.3) / np.exp([0.3, -0.6, 1.05]).sum()


@pytest.mark.parametrize(
    ("output", "key", "answer", "expected_causes", "expected_text"),
    [
        (MAZUR_LOSS, "dE/dw5", "−0.08216", ["sign"], "opposite sign"),
        (MAZUR_LOSS, "dE/dw1", "0.000132663", ["missing-term", "updated-weights"], "(other-loss)"),
        (build_nested_tanh_loss(), "df/dw", -40.21530288726289, ["activation-derivative"], "`net` was put"),
        ((1 + Value(0, "b") - 2.9) ** 2, "dE/db", 0, ["wrong-value"], "bias's value"),
        (build_penalized_loss(), "E", "0.2671", ["missing-term"], "penalty"),
        (build_penalized_loss(), "dw2", "-0.08586", ["factor"], "penalty"),
        (build_penalized_loss(), "dw1", "-0.3506", ["updated-weights"], "later weights"),
        (
            (-(Value(0.35, "w")).sigmoid().named("a").log() + 0.0125).named("E"),
            "E",
            "0.2441",
            ["logarithm"],
            "log₁₀",
        ),
        (Value(-1.5319, "x") * 1, "x", "-1.531", ["rounding"], "cut off"),
        (MAZUR_LOSS, "dE/dw5", "0.3178", ["update"], "updated weight"),
        (MAZUR_LOSS, "dE/dw5", "0.3589", ["update"], "updated weight"),
        (build_logistic_loss(0), "L", f"{-(1 - math.log(LOGISTIC_OUTPUT)):.4g}", ["logarithm"], "1 − log(a)"),
        (build_logistic_loss(1), "L", f"{-math.log10(LOGISTIC_OUTPUT):.4g}", ["logarithm"], "log₁₀"),
        (build_softmax_loss(), "E_total", f"{-math.log2(TARGET_PROBABILITY):.4g}", ["logarithm"], "log₂"),
        (build_softmax_loss(), "dE/dz0", f"{TARGET_PROBABILITY:.4g}", ["missing-term"], "−1 of the target"),
        (
            build_softmax_loss(),
            "dE/dw0",
            f"{1.5 * TARGET_PROBABILITY:.4g}",
            ["missing-term"],
            "−1 of the target",
        ),
        (build_logistic_loss(1), "dL/dz", f"{LOGISTIC_OUTPUT:.4g}", ["missing-term"], "−1 of the target"),
    ],
)
def test_cause_is_diagnosed(output, key, answer, expected_causes, expected_text):
    finding = tg.check(output, {key: answer}, 0.5)[key]
    assert finding.made == expected_causes and expected_text in finding.message


@pytest.mark.parametrize("digits", [3, 4, 6])
def test_omitted_sigmoid_derivative_ranks_before_the_cross_entropy(digits):
    rng, explained_count = np.random.default_rng(0), 0
    for _ in range(40):
        w, x = rng.integers(10, 90, 2) / 100
        out = (Value(w, "w") * Value(x, "x")).named("net").sigmoid().named("out")
        answer = f"{w - 0.5 * (out.data - 1) * x:#.{digits}g}"
        finding = tg.check(((out - 1) ** 2 / 2).named("E"), {"new w": answer}, 0.5)["new w"]
        if "other-loss" in finding.causes:
            assert finding.causes.index("missing-term") < finding.causes.index("other-loss")
            assert "∂out/∂net (missing-term)" in finding.message and "cross-entropy" in finding.message
            explained_count += 1
    assert explained_count >= 36


def test_submitted_cross_entropy_loss_ranks_other_loss_first():
    out = (Value(0.4, "w") * Value(1.5, "x")).named("net").sigmoid().named("out")
    answers = {"E": f"{-math.log(out.data):.4g}", "dE/dw": f"{(out.data - 1) * 1.5:.4g}"}
    assert tg.check(((out - 1) ** 2 / 2).named("E"), answers)["dE/dw"].causes == [
        "other-loss",
        "missing-term",
    ]


def test_uncertain_cause_is_reported_with_its_alternatives():
    w, x = Value(3, "w"), Value(2, "x")
    finding = tg.check(((w * x).named("out") ** 2 / 2).named("E"), {"dE/dw": 6}).first_wrong
    assert not finding.is_certain and {"factor", "missing-term"} <= set(finding.causes)


def test_truncation_is_reported_with_its_alternatives():
    finding = tg.check(
        (Value(0.2, "w1") * 2.335 + Value(0.0008, "b")).named("net"), {"net": "0.467"}, rtol=1e-5
    )["net"]
    assert finding.causes == ["rounding", "missing-term"]


def test_short_answer_gets_the_likeliest_cause_as_uncertain():
    x, y, z = Value(1, "x"), Value(2, "y"), Value(0, "z")
    finding = tg.check(((x + y) * tg.maximum(y, z)).named("f"), {"df/dy": 3}).first_wrong
    assert finding.causes == ["missing-path"] and "uncertain" in finding.message


def test_pickled_report_keeps_its_derivation():
    assert "term 1" in str(pickle.loads(pickle.dumps(tg.check(MAZUR_LOSS, {"dE/dw5": "0.1234"}))))
