import contextlib
import math
import os
import subprocess
import sys

import pytest
from hypothesis import given, strategies

from tinygrad_lite import examples
from tinygrad_lite.cli import main
from tinygrad_lite.cli.formula_parser import Formula

pytestmark = pytest.mark.usefixtures("in_temporary_directory")


def test_default_command_prints_mazur_example_without_overwriting_files(capsys, in_temporary_directory):
    (in_temporary_directory / "mazur.svg").write_text("existing content")
    assert main([]) == 0
    stdout = capsys.readouterr().out
    for line in (
        "0.7414 × 0.1868 × 0.5933 = 0.08217",
        "0.03635 × 0.2413 × 0.05 = 0.0004386",
        "0.358916",
        "0.0000351019",
    ):
        assert line in stdout
    assert "mazur-2.svg" in stdout
    assert "term 3" in (in_temporary_directory / "mazur-2.svg").read_text("utf-8")
    assert (in_temporary_directory / "mazur.svg").read_text() == "existing content"


@pytest.mark.parametrize("encoding", ["cp1252", "ascii"])
def test_output_is_transliterated_for_non_utf_8_console(encoding):
    environment = os.environ | {"PYTHONIOENCODING": encoding}
    command = [sys.executable, "-m", "tinygrad_lite"]
    stdout = subprocess.check_output(command, env=environment).decode(encoding)
    assert "dE_total/dout_o1 = out_o1 - target_o1 = 0.7414" in stdout


@pytest.mark.parametrize("name", [name for name in examples.EXAMPLE_NAMES if name != "wheat_seeds"])
def test_each_example_is_listed_and_runs(name, capsys, in_temporary_directory):
    if name == "transformer":
        pytest.importorskip("llvmlite")
    assert main(["example"]) == 0 and name in capsys.readouterr().out
    assert main(["example", name]) == 0
    assert "∂" in capsys.readouterr().out and (in_temporary_directory / f"{name}.svg").exists()


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["tanh(w*x + b)", "w=0.5", "x=2", "b=-1", "--wrt", "w", "-o", "out.svg"], "= 1 × 1 × 2 = 2"),
        (["y = tanh(w×x − 1)", "--wrt", "w", "w", "=", "0,5", "x=2", "-o", "out.html"], "= 1 × 1 × 2 = 2"),
        (
            ["net = w*x + b; out = sigmoid(net); E = (t - out)^2 / 2", "w=0.5", "x=2", "b=-1", "t=1"],
            "−0.5 × 0.25 × 2 = −0.25",
        ),
        (["-x^2", "x=−3"], "= 6"),
    ],
)
def test_explain_prints_derivation(arguments, expected, capsys):
    assert main(["explain", *arguments]) == 0
    assert expected in capsys.readouterr().out


@pytest.mark.parametrize(
    ("arguments", "expected_status", "expected"),
    [
        (["mazur", "dE_total/dw5=0,0822", "new w5 = 0.3589"], 0, "All 2 answers are right"),
        (["random-walk", "dE/db1=0.0008"], 1, "missing-path"),
        (["E = (t - w*x)^2 / 2", "w=1", "x=2", "t=1", "new w=1.2", "--rate", "0.1"], 1, "(sign)"),
    ],
)
def test_check_prints_report_and_sets_exit_status(arguments, expected_status, expected, capsys):
    assert main(["check", *arguments]) == expected_status
    assert expected in capsys.readouterr().out


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        (["explain", "__import__('os').mkdir('x')"], "no function"),
        (["explain", "x.real", "x=1"], "unexpected '.'"),
        (["explain", "2x", "x=1"], "write *"),
        (["explain", "(x", "x=1"], "closing )"),
        (["explain", "x + y", "x=1"], "y has no value"),
        (["explain", "x", "x=1", "z=1"], "no such variable"),
        (["explain", "x", "x=one"], "expected a number"),
        (["explain", "x", "x=1,234"], "ambiguous"),
        (["explain", "(" * 5000 + "x", "x=1"], "nested"),
        (["explain", "x*x", "x=1", "--wrt", "w"], "no value is named"),
        (["explain", "x*x", "x=1", "-o", "missing/out.svg"], "No such file"),
        (["explain", "x*x", "x=1", "-o", "a.gif"], ".svg"),
        (["explain"], "required"),
        (["example", "nope"], "there are mazur"),
        (["example", "wheat_seeds"], "doi.org"),
        (["check", "mazur"], "nothing to check"),
        (["--frobnicate"], "no option"),
    ],
)
def test_invalid_input_prints_one_error_line(arguments, expected_message, capsys, in_temporary_directory):
    assert main(arguments) == 2
    [line] = capsys.readouterr().err.splitlines()
    assert expected_message in line and not list(in_temporary_directory.iterdir())


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("2^3^2", 512),
        ("-x²", -9),
        ("2^-1*x", 1.5),
        ("12 ÷ x · 2", 8),
        ("|1 − x| + √4", 4),
        ("ln(e) + x⁻¹", 4 / 3),
        ("9^9^9^9", math.inf),
    ],
)
def test_formula_evaluates_operators(text, expected):
    assert Formula(f"x = 3; {text}").evaluate({}).data == pytest.approx(expected)


@given(
    strategies.recursive(
        strategies.sampled_from(["x", "2.0", "0.5"]),
        lambda operand: (
            strategies.builds("{}{}{}".format, operand, strategies.sampled_from("+-*"), operand)
            | strategies.builds("(-{})**2".format, operand)
        ),
        max_leaves=8,
    )
)
def test_operator_precedence_matches_python(text):
    assert Formula(f"x = 1.5; {text}").evaluate({}).data == pytest.approx(eval(text, {"x": 1.5}))


@given(
    strategies.lists(
        strategies.sampled_from([*"x12.e+-*/^()[]|,;= √²−", "sin(", "clip(", "y="])
        | strategies.text(max_size=1)
    )
)
def test_arbitrary_input_evaluates_or_raises_value_error(tokens):
    with contextlib.suppress(ValueError):
        assert type(Formula("x = 1;" + "".join(tokens)).evaluate({}).data) is float


def test_check_requires_weights_option_when_update_is_ambiguous(capsys):
    arguments = ["check", "f = x^2 + y^2", "x=1", "y=2", "new f=3.2", "--rate", "0.1"]
    assert main(arguments) == 2 and "--weights" in capsys.readouterr().err
    for weights in (["--weights", "x,y"], ["--weights", "x", "y"], ["--weights=x", "--weights", "y"]):
        assert main([*arguments, *weights]) == 0 and "moves x and y" in capsys.readouterr().out
