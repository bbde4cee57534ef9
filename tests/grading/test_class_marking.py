"""`tg.mark` on simulated classes: answers to another variant, and the layout of the table."""

import io
import json
import random

import pandas as pd
import pytest

import tinygrad_lite as tg
from tinygrad_lite import nn

STUDENTS = range(1001, 1013)


def make_sheet(student):
    rng = random.Random(student)

    def draw_numbers(count):
        return [rng.randint(1, 9) / 10 for _ in range(count)]

    weights = [[draw_numbers(2), draw_numbers(2)], [draw_numbers(2)]]
    model = nn.MLP(2, [2, 1], "sigmoid", "sigmoid", bias="shared", weights=weights, biases=draw_numbers(2))
    return tg.worksheet(nn.half_squared_error(model(draw_numbers(2)), 1), ["w1", "w5"], learning_rate=0.5)


def make_rows(students=STUDENTS):
    return {
        student: {key: f"{x:#.4g}" for key, x in make_sheet(student).answers.items()} for student in students
    }


def make_table(students=(1001, 1002, 1003)):
    return pd.DataFrame(
        [
            {"Name": f"N{student}", "Student ID": student, **row}
            for student, row in make_rows(students).items()
        ]
    )


@pytest.mark.parametrize(
    "copy_row",
    [
        dict,
        lambda row: {key: f"{float(x):#.3g}".replace(".", ",") for key, x in row.items()},
        lambda row: dict(list(row.items())[:7]),
        lambda row: {key.replace("dE_total/d", "grad "): x for key, x in row.items()},
    ],
    ids=["verbatim", "rounded", "forward pass only", "other keys"],
)
def test_answers_to_another_variant_earn_no_follow_on_credit(copy_row):
    rows, sources = make_rows(), {student: student + 6 for student in STUDENTS[:6]}
    rows |= {student: copy_row(rows[source]) for student, source in sources.items()}
    marks = tg.mark(make_sheet, rows)
    assert marks.matches == sources and marks.causes == {"other-variant": 6}
    assert "1001 matches 1007" in repr(marks) and "1001 matches 1007" in marks._repr_html_()
    for student, source in sources.items():
        findings = marks.reports[student].findings
        assert marks.scores[student] == sum(finding.ok for finding in findings) / len(findings) < 0.2
        assert "With credit" not in repr(marks.reports[student]) and marks.scores[source] == 1


def test_a_source_with_an_error_keeps_its_marks():
    rows = make_rows()
    rows[1012] |= {"net_h1": "0.1234", "dE_total/dw5": "0.4321"}
    expected_score = make_sheet(1012).check(rows[1012]).score
    marks = tg.mark(make_sheet, rows | dict.fromkeys(STUDENTS[:6], rows[1012]))
    assert marks.matches == dict.fromkeys(STUDENTS[:6], 1012) and not marks.unresolved_matches
    assert marks.scores[1012] == expected_score


def test_shared_answers_of_unknown_origin_are_only_reported():
    marks = tg.mark(make_sheet, make_rows() | dict.fromkeys((1001, 1002), make_rows([7])[7]))
    assert not marks.matches and marks.unresolved_matches == {1001: 1002, 1002: 1001}


def test_a_common_mistake_that_gives_another_variant_is_no_match():
    def make_bias_sheet(bias):
        neuron = nn.Neuron(2, "sigmoid", bias=bias, weights=[0.31, 0.47])
        return tg.worksheet(nn.half_squared_error(neuron([0.73, 0.29]), 1), "w1", 0.5)

    marks = tg.mark(make_bias_sheet, dict.fromkeys((0.0, 0.4), make_bias_sheet(0.0).answers))
    assert not marks.matches and marks.causes == {"missing-term": 1}


def test_a_misread_input_that_gives_another_variants_sum_is_no_match():
    def make_neuron_sheet(numbers):
        neuron = nn.Neuron(2, "sigmoid", bias=0.1, weights=numbers[2:])
        return tg.worksheet(nn.half_squared_error(neuron(numbers[:2]), 1), ["w1", "w2"], 0.5)

    assigned_numbers, misread_numbers, other_numbers = (
        (0.3, 0.6, 0.5, 0.2),
        (0.4, 0.6, 0.5, 0.2),
        (0.4, 0.3, 0.2, 0.8),
    )
    rows = {
        assigned_numbers: make_neuron_sheet(misread_numbers).answers,
        other_numbers: make_neuron_sheet(other_numbers).answers,
    }
    marks = tg.mark(make_neuron_sheet, rows)
    assert (
        not marks.matches and marks.scores[assigned_numbers] == 5 / 8
    )  # x1 is read in net, dE/dw1 and new E


@pytest.mark.parametrize("convert_table", [lambda table: table, lambda table: table.to_dict("index")])
def test_a_reworded_header_is_an_error(convert_table):
    table = make_table().set_index("Student ID").rename(columns={"new w5": "w5 after the update"})
    with pytest.raises(ValueError, match=r"question new w5\. .* are Name and w5 after the update"):
        tg.mark(make_sheet, convert_table(table))


def test_a_header_that_names_another_value_is_an_error():
    table = make_table().set_index("Student ID").drop(columns="Name").rename(columns={"new w5": "w5"})
    with pytest.raises(ValueError, match="no column matches the question new w5"):
        tg.mark(make_sheet, table)


def test_a_header_reworded_for_part_of_the_class_is_an_error():
    reworded_table = make_table([1004, 1005]).rename(columns={"out_h1": "First hidden output"})
    with pytest.raises(ValueError, match=r"2 students .* 'out_h1'.* 'First hidden output'"):
        tg.mark(make_sheet, pd.concat([make_table(), reworded_table]).set_index("Student ID"))


def test_a_question_that_nobody_answered_is_marked():
    marks = tg.mark(make_sheet, make_table().set_index("Student ID").assign(E_total=None))
    assert marks.causes == {"blank": 3}


@pytest.mark.parametrize("students", [(1001, 1002, 1003), (10, 20, 30), (3, 2, 1), (0, 1, 2)])
def test_evenly_spaced_ids_are_marked(students):
    table = make_table(students).set_index("Student ID")
    assert tg.mark(make_sheet, table).scores == dict.fromkeys(students, 1)
    if 0 not in students:
        assert tg.mark(make_sheet, table.rename_axis(None)).scores == dict.fromkeys(students, 1)


def test_a_total_row_that_changes_the_type_of_the_ids_is_an_error():
    csv_file = io.StringIO(make_table().to_csv(index=False) + ",Total,1.5\n")
    with pytest.raises(ValueError, match="read as strings because of Total"):
        tg.mark(make_sheet, pd.read_csv(csv_file).set_index("Student ID"))


@pytest.mark.parametrize("row_indices", [[0, 1, 2], [2, 0, 1], [0, 2, 3], [1, 2]])
def test_row_numbers_are_rejected_after_sorting_or_filtering(row_indices):
    with pytest.raises(ValueError, match=r"set_index\('Student ID'\)"):
        tg.mark(make_sheet, make_table(STUDENTS[:4]).iloc[row_indices])


def make_tanh_sheet(student):
    rng = random.Random(student)
    w = tg.Value(rng.randint(11, 99) / 100, "w")
    return tg.worksheet((((w * 1.3).named("net").tanh().named("out") - 1) ** 2).named("E"), w, 0.1)


def make_form_export(students):
    rows = [
        {
            "Timestamp": "2026/10/05 9:14",
            "Student ID": student,
            **{key: f"{x:#.4g}" for key, x in make_tanh_sheet(student).answers.items()},
        }
        for student in students
    ]
    rows[0]["E"] = ""
    rows[1]["out"] = "no idea"
    for row in rows[2:4]:
        row["dE/dw"] = row["dE/dw"].replace("-", "")
    return pd.read_csv(io.StringIO(pd.DataFrame(rows).to_csv(index=False)))


def test_form_export_is_marked():
    marks = tg.mark(make_tanh_sheet, make_form_export(range(100, 140)).set_index("Student ID"))
    assert list(marks.scores.values()) == [5 / 6] * 4 + [1] * 36
    assert marks.causes == {"sign": 2, "blank": 1, "unreadable": 1}
    assert marks.reports[102].first_wrong.key == "dE/dw" and "Timestamp" in repr(marks)
    assert (
        json.dumps(marks.scores)
        and "<b>" not in tg.mark(make_tanh_sheet, {"<b>": {}})._repr_html_().partition("Causes")[2]
    )


@pytest.mark.parametrize(
    ("transform_table", "message"),
    [
        (lambda table: table, r"set_index\('Student ID'\)"),
        (lambda table: pd.concat([table, table[:1]]).set_index("Student ID"), "more than one row for 100"),
        (lambda table: table.set_index("Student ID").add_prefix("Question "), "rename them to net"),
    ],
)
def test_table_with_an_invalid_layout_is_rejected(transform_table, message):
    with pytest.raises(ValueError, match=message):
        tg.mark(make_tanh_sheet, transform_table(make_form_export(range(100, 105))))


def test_empty_row_does_not_change_the_variants():
    csv_text = make_form_export(range(100, 110)).to_csv(index=False) + ",,,,,,,\n"
    marks = tg.mark(
        lambda student: make_tanh_sheet(int(str(student))),
        pd.read_csv(io.StringIO(csv_text)).set_index("Student ID"),
    )
    assert list(marks.scores.values())[4:] == [1] * 6
    with pytest.warns(UserWarning, match="seed differently"):
        tg.mark(
            make_tanh_sheet,
            make_form_export(range(100, 110)).astype({"Student ID": str}).set_index("Student ID"),
        )


def test_error_for_an_unnamed_index_suggests_rename_axis():
    def create_sheet(student):
        w = tg.Value(student + 1.5, "w")
        return tg.worksheet((w * w).named("E"), w)

    table = pd.DataFrame([create_sheet(student).answers for student in range(2)]).assign(Name=["a", "b"])
    with pytest.raises(ValueError, match=r"rename_axis\('ID'\)"):
        tg.mark(create_sheet, table)
    assert tg.mark(create_sheet, table.rename_axis("ID")).scores == {0: 1.0, 1: 1.0}
