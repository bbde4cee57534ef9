"""`tg.worksheet`: its questions, its printed forms, and its marking."""

import math
import re
import shutil
import subprocess

import pandas as pd
import pytest
from support import FIGURES, SPECIAL_CHARACTER_LABELS, assert_close

import tinygrad_lite as tg
from tinygrad_lite import Value, nn
from tinygrad_lite.examples import bptt, mazur


def build_mazur_sheet():
    return tg.worksheet(mazur.first_pass(), mazur.TRAINED_WEIGHTS, mazur.LEARNING_RATE)


def build_special_label_sheet():
    weights = [Value(0.1, label) for label in [*SPECIAL_CHARACTER_LABELS, "a^b~c#&", "x__1", "it's", "a-b c"]]
    return tg.worksheet(tg.total([w**2 for w in weights]).named("[net]").gelu().named("^"), weights[:5], 0.1)


def build_adam_sheet():
    model = nn.MLP(2, [2, 3], "relu", "softmax", seed=3)
    return tg.worksheet(
        lambda: nn.cross_entropy(model([0.5, 1]), 2),
        "w1",
        optimizer=nn.Adam(model.parameters(), 0.1),
        steps=2,
    )


def build_long_formula_sheet():
    weights = [Value(0.01 * i, f"w{i}") for i in range(1, 41)]
    return tg.worksheet(sum(tg.sin(3.14159 * w) * w for w in weights).named("E"), weights[0])


@pytest.mark.parametrize("method_name", ["markdown", "latex", "html"])
def test_only_the_solution_contains_the_answers(method_name):
    sheet = build_mazur_sheet()
    for answer in ("0.3775", "0.2984", "0.08217", "0.3589", "0.2910"):
        assert answer in getattr(sheet.solution, method_name)()
        assert answer not in getattr(sheet.exercise, method_name)()
    assert (
        sheet.variant in getattr(sheet.exercise, method_name)()
        and sheet.variant in getattr(sheet.solution, method_name)()
    )


def test_exercise_figure_hides_the_answers(tmp_path):
    build_mazur_sheet().exercise.save(tmp_path / "sheet.md")
    assert "(sheet-1.svg)" in (tmp_path / "sheet.md").read_text("utf-8")
    picture = (tmp_path / "sheet-1.svg").read_text("utf-8")
    assert "w5 = 0.4" in picture and "0.3775" not in picture and "0.08217" not in picture


def test_answer_key_is_correct_and_passes_check():
    sheet = build_mazur_sheet()
    assert_close(sheet.answers["new E_total"], FIGURES["mazur_2_2_2"]["E_after_1"])
    assert sheet.check({key: f"{answer:.4g}" for key, answer in sheet.answers.items()}).ok


def test_solution_computes_each_delta_once():
    text = repr(build_mazur_sheet().solution)
    assert text.count("δ_o1 = ") == 1
    assert "∂E_total/∂out_h1 = δ_o1 × w5 + δ_o2 × w7 = 0.1385 × 0.4 + (−0.03810) × 0.5 = 0.03635" in text


def evaluate_exercise_text(page):
    """Return the values of the forward pass by name, from evaluating each formula in `page` as Python."""
    namespace = {"σ": lambda x: 1 / (1 + math.exp(-x)), "ReLU": lambda x: max(x, 0), **vars(math)}
    page = page.replace("−", "-").replace("·", "*").replace("²", "**2").replace("\N{NO-BREAK SPACE}", " ")
    leaf_text, formula_text = page.partition("Given")[2].partition("Gradients")[0].split("\n\n", 2)[1:]
    namespace |= {name: float(number) for name, number in re.findall(r"(\w+) = ([-\d.e]+)", leaf_text)}
    for name, formula in re.findall(r"^(\w+) = ([^=\n]+)", formula_text, re.MULTILINE):
        namespace[name] = eval(formula, namespace)
    return namespace


@pytest.mark.parametrize(
    "compute_loss", [lambda out: nn.cross_entropy(out, 1), lambda out: nn.mse(out, [1 / 3] * 12)]
)
@pytest.mark.parametrize("hidden_activation", ["sigmoid", "relu"])
def test_exercise_text_determines_the_answers(hidden_activation, compute_loss):
    for sheet in (
        tg.worksheet(compute_loss(nn.MLP(2, [2, 12], hidden_activation, seed=0)([0.123456, math.e])), "w1"),
        build_long_formula_sheet(),
    ):
        page_values = evaluate_exercise_text(repr(sheet.exercise))
        forward_answers = {key: x for key, x in sheet.answers.items() if "/" not in key}
        assert_close([page_values[key] for key in forward_answers], list(forward_answers.values()), 1e-12)
        assert "net_o1" not in sheet.answers and not re.search(r"\d{8}", repr(sheet.exercise))


def test_exercise_defines_its_functions_and_update_rule():
    assert "σ(x) = 1 / (1 + exp(−x)). Its slope is σ(x)(1 − σ(x))." in repr(build_mazur_sheet().exercise)
    page = repr(build_adam_sheet().exercise)
    for expected_text in (
        "The slope at 0 is 0",
        "natural logarithm",
        "target class is class 2",
        "m′ = 0.1·g + 0.9·m",
        "Name",
    ):
        assert expected_text in page
    cube = tg.Op("cube", lambda x: x**3, lambda x, out: 3 * x**2)
    assert "cube(x) = x³" in repr(tg.worksheet(cube(Value(2, "w")).named("E"), "w").exercise)


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        *((x, "blank") for x in ("", " ", None, math.nan, pd.NA, "?", "…………")),
        *((x, "unreadable") for x in ("half", [1], True, "1e")),
    ],
)
def test_a_missing_answer_is_a_finding(answer, cause):
    sheet = build_mazur_sheet()
    report = sheet.check(sheet.answers | {"out_h1": answer})
    assert (report.ok, report.first_wrong.key, report.first_wrong.cause) == (False, "out_h1", cause)
    assert report.score == 1 - 1 / len(sheet.answers)
    assert sheet.check({}).score == 0


def test_only_the_sheets_questions_earn_marks():
    sheet = build_mazur_sheet()
    report = sheet.check({"dw5": "0.08217", "δ_o1": "0.1385", "w1": 0.15, "out_hl": 1})
    assert report.score == 1 / len(sheet.answers) and report.ignored == ["out_hl"]


def test_follow_on_error_earns_its_mark():
    w = Value(0.5, "w")
    sheet = tg.worksheet((((w * 1.3).named("net").tanh().named("out") - 1) ** 2).named("E"), w, 0.1)
    out = math.tanh(0.56)
    gradient = 2 * (out - 1) * (1 - out**2) * 1.3
    numbers = (
        0.56,
        out,
        (out - 1) ** 2,
        gradient,
        0.5 - 0.1 * gradient,
        (math.tanh(1.3 * (0.5 - 0.1 * gradient)) - 1) ** 2,
    )
    report = sheet.check({key: f"{x:.4g}" for key, x in zip(sheet.answers, numbers)})
    assert report.score == 5 / 6 and not report.ok


def test_labels_are_escaped_in_html_and_markdown():
    assert (
        "</script>" not in build_special_label_sheet().html()
        and "<img src=x>" not in build_special_label_sheet().markdown()
    )


@pytest.mark.skipif(shutil.which("pdflatex") is None, reason="needs pdflatex")
@pytest.mark.parametrize(
    "build_sheet",
    [
        build_mazur_sheet,
        build_special_label_sheet,
        build_adam_sheet,
        build_long_formula_sheet,
        lambda: tg.worksheet(bptt.first_pass(), "W"),
    ],
)
def test_latex_compiles_without_overfull_boxes(build_sheet, tmp_path):
    build_sheet().save(tmp_path / "sheet.tex")
    process = subprocess.run(
        ["pdflatex", "-halt-on-error", "sheet.tex"], cwd=tmp_path, capture_output=True, check=False
    )
    assert process.returncode == 0, process.stdout[-1000:]
    assert b"Overfull" not in process.stdout


def test_the_solution_of_a_hand_built_graph_states_its_assumption():
    w = Value(0.9, "w")

    def compute_loss():
        return (3 * w if w.data > 0.5 else w * w).named("E")

    note = "same formulas as in the first pass"
    assert note in tg.worksheet(compute_loss(), w, 0.4).solution.markdown()
    for sheet in (tg.worksheet(compute_loss, w, 0.4), tg.worksheet(compute_loss(), w), build_mazur_sheet()):
        assert note not in sheet.solution.markdown()


def test_variant_code_and_keys_match_those_of_printed_sheets():
    sheet = build_mazur_sheet()
    assert sheet.variant == "34516F"
    assert list(sheet.answers)[:2] == ["net_h1", "net_h2"]
    assert list(sheet.answers)[-2:] == ["new w8", "new E_total"]
