"""The web page's request handlers, called without a browser."""

import pytest
from support import assert_close

import tinygrad_lite as tg
from playground.examples import build_examples
from playground.handlers import handle_request
from tinygrad_lite.examples import cs231n, mazur, miller

EXAMPLES = build_examples()
MAZUR = EXAMPLES[0]


def send_request(action="show", fields=MAZUR, changes=None, **request):
    return handle_request({"action": action, "fields": fields | (changes or {}), **request})


def build_formula_fields(text, **variables):
    return {"kind": "formula", "formula": text} | {
        f"v.{name}": str(value) for name, value in variables.items()
    }


@pytest.mark.parametrize(("index", "example"), [(0, mazur), (1, miller), (3, cs231n)])
def test_example_loss_matches_library_example(index, example):
    result = send_request(fields=EXAMPLES[index])["result"]
    assert_close(float(result.split("=")[1]), example.first_pass().data, 1e-5)


def test_training_step_matches_mazurs_published_values():
    response = send_request("train", step_count=1)
    assert_close(response["losses"], [0.298371109, 0.291027774], 1e-8)
    assert_close(
        [float(response["changes"][field]) for field in ("W1.1.1", "W2.1.1")], [0.149780716, 0.35891648], 1e-8
    )
    assert "b1.1" not in response["changes"] and "0.298371" in send_request()["result"]


@pytest.mark.parametrize("fields", EXAMPLES, ids=[fields["title"] for fields in EXAMPLES])
def test_expected_answers_pass_and_wrong_answer_is_located(fields):
    sections = send_request(fields=fields, changes={"tab": "check"})["questions"]
    answers = {f"a.{key}": number for _, rows in sections for key, number in rows}
    assert set(send_request("mark", fields, answers)["marks"].values()) == {"right"}
    first_key = sections[0][1][0][0]
    assert send_request("mark", fields, answers | {f"a.{first_key}": "77.77"})["firstWrongKey"] == first_key


EXPORTED_EXERCISES = [
    *EXAMPLES,
    build_formula_fields(
        "output = abs(tg) - round(lambda)*-2^lambda + clip(tg, -1, pi); -√(output^2)", tg=-2
    ),
]


@pytest.mark.parametrize("fields", EXPORTED_EXERCISES)
def test_exported_program_prints_same_derivative_as_page(fields, in_temporary_directory, capsys):
    fields = fields | {"view": ""}
    exec(send_request("download", fields, file_type="code")["text"], {})
    response = send_request(fields=fields)
    assert (
        capsys.readouterr().out.split()[-1]
        == "".join(text for _, text in response["pathStep"]["text"]).split()[-1]
    )
    assert (in_temporary_directory / "picture.svg").exists()


def test_downloaded_worksheet_matches_library_output():
    assert (
        send_request("download", file_type="solution")["text"]
        == tg.worksheet(mazur.first_pass(), "w5", 0.5).solution.html()
    )
    assert "0.08217" not in send_request("download", file_type="exercise")["text"]


@pytest.mark.parametrize(
    "text",
    [
        "0.5\t-1\r\n2\t4\r\n",
        "0,5\t−1\n2\t4",
        "0,5;-1\n2;4",
        "0.5,-1\n2,4",
        "[[0.5, -1], [2, 4]]",
        "[0.5 -1; 2 4]",
        "0,5 -1\n2 4",
        "[0,5 -1; 2 4]",
        "tensor([[ 0.5, -1.],\n        [ 2.,  4.]], requires_grad=True)",
        r"\begin{bmatrix} 0.5 & -1 \\ 2 & 4 \end{bmatrix}",
    ],
)
def test_paste_parses_matrix_formats(text):
    changes = send_request("paste", field="W1.1.1", text=text)["changes"]
    expected_changes = {"W1.1.1": "0.5", "W1.1.2": "-1", "W1.2.1": "2", "W1.2.2": "4"}
    assert (
        changes.keys() == expected_changes.keys()
        and send_request(changes=changes)["result"] == send_request(changes=expected_changes)["result"]
    )


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [("1,2\n3,4", "commas"), ("1 2 3\n4 5 6", "2 × 3"), ("1 2\n3", "one length")],
)
def test_paste_rejects_ambiguous_oversized_or_ragged_matrix(text, expected_message):
    assert expected_message in send_request("paste", field="W1.1.1", text=text)["error"]["message"]


@pytest.mark.parametrize(
    ("action", "changes", "field", "expected_message"),
    [
        ("show", {"sizes": "2 99999999999 1"}, "sizes", "from 1 to 16"),
        ("show", {"sizes": "16 16 16"}, "sizes", "300 weights"),
        ("show", {"sizes": "two"}, "sizes", "whole numbers"),
        ("show", {"hidden": "__import__"}, "hidden", "expected one of"),
        ("show", {"sizes": "2 1", "output": "softmax"}, "output", "two or more"),
        ("show", {"loss": "categorical_cross_entropy"}, "loss", "softmax"),
        ("show", {"x.1": ""}, "x.1", "expected a number for i1"),
        ("show", {"x.1": "1/0"}, "x.1", "finite"),
        ("show", {"x.1": "1" * 5000}, "x.1", "100 characters"),
        ("show", {"rate": "-1"}, "rate", "above 0"),
        ("show", build_formula_fields("log(x)", x=-1), "formula", "nan"),
        ("show", build_formula_fields("__import__('os').system(x)"), "formula", "no function"),
        ("show", build_formula_fields("x+" * 500), "formula", "600 characters"),
        ("show", build_formula_fields("L = a^2; a = w*x"), "formula", "before the step"),
        ("show", build_formula_fields("y = sin x"), "formula", "needs brackets"),
        ("show", build_formula_fields("3"), "formula", "from a variable"),
        ("train", build_formula_fields("x*x"), "train", "name one or more"),
        ("train", {"hidden": "linear", "output": "linear", "rate": "1e9"}, "rate", ""),
        ("mark", {}, "mark", "type one or more"),
        ("mark", {"a.out_h1": "about a half"}, "a.out_h1", "expected a number"),
    ],
)
def test_invalid_input_is_reported_at_its_field(action, changes, field, expected_message):
    error = send_request(action, changes=changes, step_count=100)["error"]
    assert error["field"] == field and expected_message in error["message"]


@pytest.mark.parametrize("sizes", ["1 1", "16 14 5", "6 6 6 6 6 6 6"])
def test_networks_up_to_size_limit_are_drawn_and_marked(sizes):
    response = send_request(fields={"sizes": sizes, "tab": "check"})
    assert "<svg" in response["picture"]["svg"]
    key, number = response["questions"][-2][1][0]
    assert send_request("mark", {"sizes": sizes, f"a.{key}": number})["marks"] == {key: "right"}


@pytest.mark.parametrize("text", ["L = ½*(y-x)^2", "L(x, y) = (y - x)²/2", "y = 3\nx = 1\nL = (y-x)^2/2"])
def test_formula_accepts_handwritten_notation(text):
    response = send_request(fields=build_formula_fields(text, y=3, x=1) | {"tab": "check"})
    assert response["result"] == "L = 2" and ("∂L/∂x", "−2") in response["questions"][-1][1]
