"""`tg.draw`: view selection, the content of each view, escaping, and export."""

import re
import subprocess
import sys
from xml.etree import ElementTree

import numpy as np
import pytest
from support import SPECIAL_CHARACTER_LABELS, generate_function, generate_point

import tinygrad_lite as tg
from tinygrad_lite import Value, nn
from tinygrad_lite.chain_rule.contraction import ContractedGraph
from tinygrad_lite.chain_rule.groups import group_nodes
from tinygrad_lite.chain_rule.path_analysis import PathAnalysis
from tinygrad_lite.examples import bptt, cs231n, dag, mazur, trask
from tinygrad_lite.viz import render

VIEWS = ["graph", "path", "neurons", "full"]


def extract_texts(figure):
    return [
        element.text
        for element in ElementTree.fromstring(figure.svg()).iter()
        if element.tag.endswith("}text")
    ]


def compute_min_font_size_at_900_px(figure):
    svg = figure.svg()
    width = float(re.search(r'width="([\d.]+)pt"', svg)[1])
    return min(map(float, re.findall(r'font-size="([\d.]+)"', svg))) * 900 / width


def build_batch_loss():
    model = nn.MLP(2, [16, 16, 1], seed=0)
    return tg.mean([nn.mse(model(x), 1) for x in np.random.default_rng(0).normal(size=(30, 2))])


def build_long_chain():
    x = y = Value(0.5, "w1")
    for _ in range(5000):
        y = y.sin() + x
    return y


@pytest.mark.parametrize("view", VIEWS)
def test_each_view_shows_three_terms_without_backward(view):
    figure = tg.draw(mazur.first_pass(), "w5", view)
    assert figure.view == view
    assert {"term 1", "term 2", "term 3", "0.7414", "0.1868", "0.5933", "grad 0.08217"} <= set(
        extract_texts(figure)
    )
    assert "grad 0" not in extract_texts(figure)


def test_path_view_shows_every_branch():
    assert {"0.05540", "−0.01905", "0.03635"} <= set(extract_texts(tg.draw(mazur.first_pass(), "w1", "path")))


@pytest.mark.parametrize(
    ("build_output", "wrt", "expected_view"),
    [
        (mazur.first_pass, "w5", "graph"),
        (cs231n.first_pass, None, "neurons"),
        (cs231n.first_pass, "w1", "path"),
        (dag.first_pass, "w31", "graph"),
        (bptt.first_pass, "W", "graph"),
        (lambda: nn.mse(nn.MLP(4, [8, 1], seed=0)([1, 2, 3, 4]), 1), None, "neurons"),
        (build_batch_loss, "w1", "path"),
        (build_long_chain, None, "summary"),
        (build_long_chain, "w1", "path"),
    ],
)
def test_auto_view_is_legible_and_reports_omissions(build_output, wrt, expected_view):
    figure = tg.draw(build_output(), wrt)
    assert figure.view == expected_view
    assert expected_view == "graph" or re.search(r"\d named values", figure.note)
    assert compute_min_font_size_at_900_px(figure) >= 11


@pytest.mark.parametrize("view", ["graph", "neurons", "full"])
def test_oversized_view_falls_back_to_layers(view):
    assert tg.draw(build_batch_loss(), view=view).view == "layers"


@pytest.mark.parametrize("seed", range(4))
def test_random_graphs_show_gradient_in_every_view(seed):
    inputs = [Value(x) for x in generate_point(seed)]
    output = generate_function(seed, op_count=4, piecewise=True, labelled=seed % 2)(inputs)
    output.backward()
    for view in VIEWS:
        assert f"grad {inputs[0].grad:#.4g}".replace("-", "−") in extract_texts(
            tg.draw(output, inputs[0], view)
        )


@pytest.mark.parametrize("view", VIEWS)
def test_labels_are_escaped(view):
    weights = [Value(0.1, label) for label in SPECIAL_CHARACTER_LABELS]
    output = (
        tg.dot(weights, [Value(1, f"i{i}") for i in range(len(weights))]).named("<net>").tanh().named("&")
    )
    rendered_text = " ".join(extract_texts(tg.draw(output, "</script>", view)))
    assert all(
        label in rendered_text
        for label in (["</script>", "&"] if view == "path" else SPECIAL_CHARACTER_LABELS)
    )


@pytest.mark.parametrize(
    ("extension", "magic_bytes"),
    [("svg", b"<?xml"), ("png", b"\x89PNG"), ("pdf", b"%PDF"), ("dot", b"digraph")],
)
def test_formats_need_no_system_graphviz(extension, magic_bytes, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", "")
    assert tg.draw(mazur.first_pass()).save(tmp_path / f"é.{extension}").read_bytes().startswith(magic_bytes)


def test_dot_source_is_deterministic():
    script = "import tinygrad_lite as tg; from tinygrad_lite.examples import mazur\n"
    script += f"print([ascii(tg.draw(mazur.first_pass(), 'w1', view).source) for view in {VIEWS}])"
    assert len({subprocess.check_output([sys.executable, "-c", script]) for _ in range(2)}) == 1


def test_rendering_needs_no_subprocess(monkeypatch):
    monkeypatch.setattr(sys, "executable", "")
    monkeypatch.delattr(subprocess, "Popen")
    assert tg.draw(mazur.first_pass()).render("png").startswith(b"\x89PNG")


def test_the_renderer_can_be_replaced(monkeypatch):
    monkeypatch.setattr(
        render, "renderer", lambda source, file_format, dpi: f"<svg>{file_format} {source[:7]}</svg>".encode()
    )
    assert tg.draw(mazur.first_pass()).svg() == "<svg>svg digraph</svg>"


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: tg.draw(1.0), "expected a Value"),
        (lambda: tg.draw(Value(1), view="big"), "one of"),
        (lambda: tg.draw(Value(1), view="path"), "needs a wrt"),
        (lambda: tg.draw(Value(1)).save("a.jpg"), r"\.svg"),
        (lambda: tg.explore(build_long_chain()), "limit is 150"),
        (lambda: tg.worksheet(build_batch_loss(), "w1"), "up to 150"),
    ],
)
def test_invalid_arguments_raise(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()


def test_unlabelled_expression_is_not_drawn_as_neurons():
    w0, x0, w1, x1, w2 = map(Value, [2, -1, -3, -2, -3], ["w0", "x0", "w1", "x1", "w2"])
    for view in ("auto", "neurons"):
        figure = tg.draw(1 / (1 + tg.exp(-(w0 * x0 + w1 * x1 + w2))), view=view)
        assert (
            figure.view == "graph" and sum(text.startswith("grad ") for text in extract_texts(figure)) == 13
        )


@pytest.mark.parametrize(
    ("bias_label", "bias_sign", "expected_text"), [("w04", 1, "w04 = 0.2"), ("th", -1, "subtract th = 0.2")]
)
def test_neurons_are_detected_regardless_of_labels(bias_label, bias_sign, expected_text):
    def build_neuron(name, inputs, bias_label):
        net = sum(Value(0.3, f"a{name}{i}") * x for i, x in enumerate(inputs))
        bias = Value(0.2, bias_label)
        net = net + bias if bias_sign > 0 else net - bias
        return net.named(name).sigmoid().named(f"o{name}")

    inputs = [Value(1, "u"), Value(2, "v"), Value(3, "s")]
    hidden_layer = [build_neuron("p", inputs, bias_label), build_neuron("q", inputs, "c")]
    error = ((build_neuron("r", hidden_layer, "d") - 1) ** 2).named("E")
    figure = tg.draw(error, view="neurons")
    assert figure.view == "neurons" and {expected_text, "ap0 = 0.3", "u"} <= set(extract_texts(figure))


def test_net_with_extra_addend_is_not_drawn_as_neuron():
    net = (Value(0.5, "w1") * Value(2, "x1") + Value(0.1, "b") + 7).named("net")
    assert tg.draw((net.tanh().named("out") ** 2).named("E"), view="neurons").view == "graph"


def test_summary_has_no_singleton_groups_and_keeps_signs():
    output = -build_long_chain()
    groups = group_nodes(PathAnalysis(ContractedGraph(output)))
    assert min(len(group.nodes) for group in groups) > 1
    assert sum(len(group.nodes) for group in groups) == len(ContractedGraph(output).named_nodes) - 1
    assert sum(text.startswith("−") for text in extract_texts(tg.draw(output))) > 1


def test_classifier_shows_softmax_and_merges_identity_nodes():
    model = nn.MLP(2, [3], seed=0)
    figure = tg.draw(nn.cross_entropy(model([1, 2]), 0))
    logits = model.predict([1, 2])
    assert {f"softmax {p:#.4g}" for p in np.exp(logits) / np.exp(logits).sum()} <= set(extract_texts(figure))
    assert "leaves out 3 values" in figure.note and not any("net_" in text for text in extract_texts(figure))


def test_a_skip_connection_is_not_drawn_as_a_bias():
    x = Value(1, "x1")
    h = (Value(0.5, "w1") * x + Value(0.1, "b")).named("z").tanh().named("h")
    assert tg.draw(((Value(2, "v") * h + x).named("y") ** 2).named("E"), view="neurons").view == "graph"


def test_card_title_names_op_only_for_single_op_region():
    z = (Value(0.5, "w") * Value(2, "x")).named("z")
    nodes = [z.tanh().exp().named("a"), (-z).sigmoid().named("b"), z.tanh().named("c")]
    assert {"a", "b", "c (tanh)"} <= set(extract_texts(tg.draw(tg.total(nodes).named("L"))))


def test_the_note_counts_leaves_without_a_label():
    h = (Value(0.3) * 2).tanh().named("h")
    assert "leaves out 2 values with no label" in tg.draw(Value(0.4) * h).note


def test_a_graph_of_arrays_or_a_batch_is_drawn_as_layers():
    for figure in (
        tg.draw(trask.first_pass()),
        tg.draw(trask.first_pass(), "syn0"),
        tg.draw(build_batch_loss()),
    ):
        assert figure.view == "layers" and compute_min_font_size_at_900_px(figure) >= 11 * 12 / 14
    source = tg.draw(trask.first_pass(), "syn0", "layers").source
    assert all(
        fragment in source for fragment in ("term 1", "term 3", "l0ᵀ, on the left", "(3×4)", "0.004965")
    )


def test_entry_highlights_its_row_and_column():
    W, X = tg.array([[11, 12], [13, 14]], "W"), tg.array([[21, 22, 23], [24, 25, 26]], "X")
    source = tg.draw(((W @ X).named("Z") * np.arange(31, 37).reshape(2, 3)).sum(), W[1, 0]).source
    highlighted_numbers = re.findall(r'color="#a84300" point-size="14"><b>(\d+)<', source)
    assert sorted(map(int, highlighted_numbers)) == [13, 21, 22, 23, 34, 35, 36, 21 * 34 + 22 * 35 + 23 * 36]


@pytest.mark.parametrize("label", SPECIAL_CHARACTER_LABELS)
def test_array_label_is_escaped(label):
    W = tg.array([[1, 2]], label)
    svg = tg.draw(np.tanh(W).named(label + "2").sum(), W).svg()
    assert "<script" not in svg and "<img" not in svg
