"""Derivations use the notation and the simplified forms that textbooks use."""

import math

import pytest
from support import assert_close

import tinygrad_lite as tg
from tinygrad_lite import Value, nn
from tinygrad_lite.chain_rule.typesetting import format_html, format_latex_name
from tinygrad_lite.examples import mazur


def test_table_rows_refer_only_to_earlier_rows():
    error = mazur.first_pass()
    table = tg.explain(error)
    lines = str(table).splitlines()
    assert len(lines) == len(table.gradients) == 23
    assert_close(table.gradients["w5"], 0.082167041, rel=1e-7)
    for line_index, line in enumerate(lines):
        for name in list(table.gradients)[line_index + 1 :]:
            assert f"∂E_total/∂{name} " not in line
    assert "∂E_total/∂w5        = ∂E_total/∂net_o1 × ∂net_o1/∂w5 = 0.1385 × 0.5933 = 0.08217" in lines


def test_a_sigmoid_under_cross_entropy_reduces_to_p_minus_y():
    w, y = Value(0.4, "w"), Value(1, "y")
    p = (w * 2).named("z").sigmoid().named("p")
    text = str(tg.explain((-(y * p.log() + (1 - y) * (1 - p).log())).named("L"), w))
    assert "(1 − y)/(1 − p) − y/p" in text
    assert f"Terms 1 and 2 reduce to p − y = {1 / (1 + math.exp(-0.8)):.4f} − 1" in text
    assert "reduce" not in str(tg.explain(((p - y) ** 2).named("L"), w))


def test_softmax_partials_have_textbook_form():
    logits = [Value(x, f"z{i}") for i, x in enumerate([1, 2, 0.5], 1)]
    p1, p2, _ = (p.named(f"p{i}") for i, p in enumerate(tg.softmax(logits), 1))
    assert tg.explain(p1, "z1").terms[0].formula == "p1(1 − p1)"
    assert "−p1·p2" in str(tg.explain((p1 * p2).named("L"), "z2"))
    wide_loss = nn.cross_entropy(nn.MLP(1, [27], seed=0)([1]), 0)
    assert tg.explain(wide_loss, "w1").terms[0].formula == "softmax(out_o1) − 1"


def test_label_with_operator_is_parenthesized():
    x = Value(2, "x1*w1 + x2*w2")
    assert str(tg.explain((x * x).named("y"), x)) == "∂y/∂(x1*w1 + x2*w2) = 2·(x1*w1 + x2*w2) = 4"


@pytest.mark.parametrize(
    ("label", "expected_html", "expected_latex"),
    [
        ("w^(L)", "w<sup>(L)</sup>", "^{(L)}"),
        ("a^[1]", "a<sup>[1]</sup>", "^{{[}1{]}}"),
        ("z_1", "z<sub>1</sub>", "z_{"),
        ("ω0", "ω<sub>0</sub>", r"\omega"),
        ("ℓ", "ℓ", r"\ell"),
        ("𝓛", "𝓛", r"\mathcal{L}"),
        ("ŷ", "ŷ", r"\hat{y}"),
        ("x̄", "x̄", r"\bar{x}"),
        ("<b>\\input{x}", "&lt;b&gt;\\input{x}", r"{\backslash}input\{x\}"),
    ],
)
def test_labels_are_typeset_and_escaped(label, expected_html, expected_latex):
    assert format_html(label) == expected_html and expected_latex in format_latex_name(label)


def test_cross_entropy_remark_uses_probability_from_graph():
    p = (-(Value(0.4, "w") * 1.5 + 0.1).named("z")).sigmoid().named("p")
    assert "−1 × (0.3318 − 1) = 0.6682" in str(tg.explain((-p.log()).named("L"), "w"))


def test_direct_edge_does_not_reuse_total_derivative_symbol():
    w = Value(3, "w")
    text = str(tg.explain(((w * 2).named("z") + w * w).named("J"), w))
    assert "directly: 2·w = 6" in text and text.count("∂J/∂w") == 2


def test_table_shows_zero_partial_of_dead_relu():
    z = (Value(-1, "w") * 2).named("z")
    assert "∂L/∂a × ∂a/∂z = 3 × 0 = 0" in str(tg.explain((3 * z.relu().named("a")).named("L")))
