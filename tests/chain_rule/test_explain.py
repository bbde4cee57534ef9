"""`tg.explain`: terms that multiply to the gradient, their formatting, and invalid arguments."""

import math

import pytest
from support import SPECIAL_CHARACTER_LABELS, assert_close, generate_function, generate_point

import tinygrad_lite as tg
from tinygrad_lite import Value, nn
from tinygrad_lite.chain_rule import notation
from tinygrad_lite.examples import mazur


def assert_terms_consistent(terms, expected):
    """Check recursively that `terms` multiply to `expected`, and that branches add up to their term."""
    assert_close(math.prod(term.value for term in terms), expected)
    for term in terms:
        if term.branches:
            assert_close(sum(branch.value for branch in term.branches), term.value)
        if term.factors:
            assert_terms_consistent(term.factors, term.value)
        for branch in term.branches:
            assert_terms_consistent(branch.terms, branch.value)


def test_terms_have_textbook_formulas():
    w5, w1 = (tg.explain(mazur.first_pass(), name) for name in ("w5", "w1"))
    assert [(term.of, term.wrt, term.formula) for term in w5.terms] == [
        ("E_total", "out_o1", "out_o1 − target_o1"),
        ("out_o1", "net_o1", "out_o1(1 − out_o1)"),
        ("net_o1", "w5", "out_h1"),
    ]
    assert [term.formula for term in w1.terms] == ["0.05540 + (−0.01905)", "out_h1(1 − out_h1)", "i1"]
    assert "0.7414 × 0.1868 × 0.5933 = 0.08217" in str(w5)
    assert "0.7414 × 0.1868 × 0.5933 = 0.08217" in w5.markdown()
    assert r"0.7414 \times 0.1868 \times 0.5933 = 0.08217" in w5.latex()


@pytest.mark.parametrize("is_labelled", [True, False])
@pytest.mark.parametrize("seed", range(30))
def test_terms_multiply_to_the_gradient_on_random_graphs(seed, is_labelled):
    inputs = [Value(x) for x in generate_point(seed)]
    output = generate_function(seed, piecewise=True, labelled=is_labelled)(inputs)
    derivations = [tg.explain(output, x, expand=seed % 2) for x in inputs]
    assert not any(x.grad for x in inputs)
    output.backward()
    for x, derivation in zip(inputs, derivations):
        assert_close(derivation.value, x.grad)
        assert_terms_consistent(derivation.terms, x.grad)
    assert all((str(derivation), derivation.latex(), derivation.markdown()))


def test_term_count_is_three_unless_expanded():
    error = nn.mse(nn.MLP(1, [1] * 5, seed=0)(1.0), 0)
    assert [len(tg.explain(error, "w1", expand=expand).terms) for expand in (False, True)] == [3, 11]


@pytest.mark.parametrize("is_labelled", [True, False])
def test_exponential_path_count_gives_bounded_output(is_labelled):
    x = y = Value(1.0, "x")
    for i in range(60):
        left_label, right_label, sum_label = (f"{stem}{i}" if is_labelled else "" for stem in "aby")
        y = ((y * 1).named(left_label) + (y * 1).named(right_label)).named(sum_label)
    derivation = tg.explain(y, x)
    assert derivation.value == 2.0**60
    assert_terms_consistent(derivation.terms, 2.0**60)
    assert len(str(derivation)) < 3000


def test_deep_graph_is_summarized_with_intermediates():
    x = y = Value(0.5, "x")
    for _ in range(20_000):
        y = y.sin()
    assert "a product of 19,998 factors" in str(tg.explain(y, x))
    [term] = tg.explain(y.named("y"), x).terms
    assert term.formula == f"{notation.format_number(term.value)} (a product of 6,667 factors)"
    assert "where u1 = sin(sin(sin(x)))" in str(tg.explain(y, x))


def test_named_nodes_can_share_a_long_unnamed_chain():
    w = Value(0.9, "w")
    state = w
    losses = []
    for t in range(3000):
        state = (state * w).tanh() + 0.1
        losses.append((state * state).named(f"e{t}"))
    output = tg.total(losses)
    output.backward()
    assert_close(tg.explain(output, w).value, w.grad)


def test_batch_selects_largest_branches_and_sums_the_omitted():
    model = nn.MLP(1, [2, 1], seed=0)
    error = tg.total([nn.mse(model(x / 10), 1) for x in range(20)])
    [term] = tg.explain(error, "w1").terms
    displayed, omitted_count, omitted_sum = term.select_largest_branches()
    assert (len(displayed), omitted_count) == (4, 16)
    assert_close(sum(branch.value for branch in displayed) + omitted_sum, term.value)
    assert tg.explain(error, "out_h1[3]").wrt == "out_h1[3]"
    with pytest.raises(ValueError, match="ambiguous"):
        tg.explain(error, "out_h1")


def test_mutated_data_uses_forward_values_or_raises():
    w = Value(2.0, "w")
    y = tg.maximum(w * w, 3).named("y")
    expected = str(tg.explain(y, w)), tg.draw(y, w).source
    w.data = 0.0
    assert (str(tg.explain(y, w)), tg.draw(y, w).source) == expected
    with pytest.raises(ValueError, match="changed in between"):
        tg.explain(y + w, w)


def test_formula_handles_division_by_zero():
    assert tg.explain((Value(1.0, "x") / 0).named("y"), "x").terms[0].formula == "∞"


def test_untaken_branch_masks_nan():
    x = Value(-1.0, "x")
    derivation = tg.explain(tg.where(x > 0, x.sqrt().named("root"), 0).named("y"), x)
    assert derivation.value == math.prod(term.value for term in derivation.terms) == 0


@pytest.mark.parametrize("label", SPECIAL_CHARACTER_LABELS)
def test_labels_are_escaped(label):
    x = Value(2.0, label)
    derivation = tg.explain((x * x).named("square").sin().named("y"), label)
    assert derivation.terms[1].formula == f"2·{notation.format_operand(label)}"
    assert "<" not in derivation.markdown()
    assert derivation.markdown().replace("\\|", "").count("|") == 4 * 5


@pytest.mark.parametrize(
    ("wrt", "message"), [("w55", "nearest are w5"), (Value(1.0), "not in the graph"), (5, "Value or a label")]
)
def test_invalid_wrt_raises(wrt, message):
    with pytest.raises((ValueError, TypeError), match=message):
        tg.explain(mazur.first_pass(), wrt)


@pytest.mark.parametrize(
    ("x", "expected"),
    [
        (0.05, "0.05"),
        (0.0553994, "0.05540"),
        (-3.51019e-5, "−3.510e−5"),
        (-0.0, "0"),
        (1234.5678, "1235"),
        (1e20, "1e20"),
    ],
)
def test_format_number(x, expected):
    assert notation.format_number(x) == expected
