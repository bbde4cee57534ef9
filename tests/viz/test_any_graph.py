"""Property tests on random graphs: pictures are complete, and printed formulas evaluate correctly."""

import itertools
import json
import math
import random
import re
from functools import partial

import numpy as np
import pytest
from hypothesis import given, settings, strategies
from scipy.special import log_ndtr, polygamma
from support import PIECEWISE_OPS, SMOOTH_OPS

import tinygrad_lite as tg
from tinygrad_lite import Value
from tinygrad_lite.chain_rule.contraction import ContractedGraph
from tinygrad_lite.chain_rule.equations import build_value_line
from tinygrad_lite.core import ops

SUPERSCRIPTS = "⁰¹²³⁴⁵⁶⁷⁸⁹"
# An independent implementation of each function name that a formula can contain.
FUNCTIONS = {name: getattr(math, name) for name in dir(math) if callable(getattr(math, name))} | {
    "σ": lambda x: 1 / (1 + math.exp(-x)),
    "φ": lambda x: math.exp(-x * x / 2) / math.sqrt(2 * math.pi),
    "Φ": lambda x: (1 + math.erf(x / math.sqrt(2))) / 2,
    "gelu": lambda x: x * (1 + math.erf(x / math.sqrt(2))) / 2,
    "softplus": lambda x: math.log1p(math.exp(x)),
    "ReLU": lambda x: max(x, 0),
    "leaky_relu": lambda x, slope: x if x > 0 else slope * x,
    "clip": lambda x, low, high: min(max(x, low), high),
    "step": lambda x: float(x > 0),
    "sign": lambda x: (x > 0) - (x < 0),
    **{
        "max": max,
        "min": min,
        "abs": abs,
        "round": round,
        "floordiv": lambda x, y: x // y,
        "mod": lambda x, y: x % y,
    },
    **{name: partial(polygamma, n) for n, name in enumerate(["digamma", "trigamma", "polygamma2"])},
    **{"logaddexp": np.logaddexp, "log_normal_cdf": log_ndtr},
}


def evaluate_formula(formula, variables):
    """Evaluate the printed `formula` as Python, with names bound by `variables`."""
    digit_table = str.maketrans(SUPERSCRIPTS, "0123456789")
    text = re.sub(f"[{SUPERSCRIPTS}]+", lambda match: f"**{match[0].translate(digit_table)}", formula)
    text = re.sub(r"\|([^|]+)\|", r"abs(\1)", text)
    for symbol, python_syntax in {"−": "-", "·": "*", "×": "*", "^": "**", "√": "sqrt"}.items():
        text = text.replace(symbol, python_syntax)
    text = re.sub(
        r"([\w.]+|\))\(", lambda match: match[0] if match[1] in FUNCTIONS else f"{match[1]}*(", text
    )
    return eval(text, {"__builtins__": {}}, FUNCTIONS | variables)


def generate_graph(seed, node_count, is_labelled):
    """Return the output of a graph of `node_count` nodes, and a list of the other nodes."""
    rng = random.Random(seed)
    nodes = [Value(rng.uniform(-1.5, 1.5), f"x{i}") for i in range(max(1, node_count // 3))]
    unused_nodes = list(nodes)
    while len(nodes) < node_count - 1:
        x = unused_nodes.pop(rng.randrange(len(unused_nodes)))
        y = rng.choice(nodes)
        functions = (
            SMOOTH_OPS + PIECEWISE_OPS
            if is_labelled
            else [lambda x, y: x + y, tg.atan2, lambda x, y: x.sin()]
        )
        node = rng.choice(functions)(x, y)
        node.label = f"n{len(nodes)}" if is_labelled else ""
        nodes.append(node)
        unused_nodes.append(node)
    return tg.total(unused_nodes).named("L") if is_labelled else tg.total(unused_nodes), nodes


def find_named_sources(node, named_nodes):
    """Return the nodes of `named_nodes` that `node` is computed from directly."""
    sources = set()
    for operand in node.operands:
        if isinstance(operand, Value):
            sources |= {operand} if operand in named_nodes else find_named_sources(operand, named_nodes)
    return sources


def assert_no_overlap(first_card, second_card):
    """Graphviz gives the centre `pos` in points, and `width` and `height` in inches of 72 points."""
    x1, y1 = map(float, first_card["pos"].split(","))
    x2, y2 = map(float, second_card["pos"].split(","))
    min_x_distance = 36 * float(first_card["width"]) + 36 * float(second_card["width"])
    min_y_distance = 36 * float(first_card["height"]) + 36 * float(second_card["height"])
    assert abs(x1 - x2) >= min_x_distance or abs(y1 - y2) >= min_y_distance


@settings(max_examples=30, deadline=None, derandomize=True)
@given(strategies.integers(0, 10**6), strategies.integers(2, 60), strategies.booleans())
def test_default_picture_has_every_node_and_edge(seed, node_count, is_labelled):
    output, nodes = generate_graph(seed, node_count, is_labelled)
    figure = tg.draw(output)
    graph = ContractedGraph(output)
    assert (figure.view, figure.note) == ("graph", "")
    layout = json.loads(figure.render("json"))
    cards = {card["name"]: card for card in layout["objects"]}
    node_ids = {node: f"n{graph.topological_indices[node]}" for node in (*nodes, output)}
    card_ids = list(cards)
    edges = {(card_ids[edge["tail"]], card_ids[edge["head"]]) for edge in layout["edges"]}
    assert edges == {
        (node_ids[source], node_ids[node])
        for node in node_ids
        for source in find_named_sources(node, node_ids)
    }
    for node in node_ids:
        texts = [command["text"] for command in cards[node_ids[node]]["_ldraw_"] if command["op"] == "T"]
        assert any(text.startswith(graph.names[node]) for text in texts)
        numbers = [
            float(text.replace("−", "-")) for text in texts if re.fullmatch(r"−?[\d.]+(e−?\d+)?", text)
        ]
        assert pytest.approx(node.data, rel=1e-3) in numbers
    for first_card, second_card in itertools.combinations(cards.values(), 2):
        assert_no_overlap(first_card, second_card)
    assert 14 * 900 / float(re.search(r'width="([\d.]+)pt"', figure.svg())[1]) >= 11


def get_values_by_name(graph):
    return {name: graph.forward_values[node] for name, node in graph.nodes_by_name.items()}


def assert_formulas_correct(term, variables, depth=0):
    """Check that the formulas of `term` and of two levels of its subterms evaluate to their values."""
    variables = variables | get_values_by_name(term.paths.graph)
    if not re.search(r"\((a sum|a product)", term.formula):
        assert evaluate_formula(term.formula, variables) == pytest.approx(term.value, rel=1e-7, abs=1e-9), (
            term
        )
    if depth < 2:
        for subterm in itertools.chain(term.factors, *(branch.terms for branch in term.branches)):
            assert_formulas_correct(subterm, variables, depth + 1)


@settings(max_examples=25, deadline=None, derandomize=True)
@given(strategies.integers(0, 10**6), strategies.integers(3, 14), strategies.sampled_from([1, 2, 5]))
def test_printed_formulas_evaluate_to_their_values(seed, node_count, label_interval):
    output, nodes = generate_graph(seed, node_count, is_labelled=True)
    for index, node in enumerate(nodes):  # fewer labels make longer formulas
        node.label = node.label if node.op is None or index % label_interval == 0 else ""
    graph = ContractedGraph(output)
    variables = get_values_by_name(graph)
    for node in graph.named_nodes:
        for term in tg.explain(output, node, expand=True, digits=12).terms:
            assert_formulas_correct(term, variables)
        line = build_value_line(graph, node, 12, substitute=False).text
        environment = dict(variables)
        if node.op and "more" not in line:
            for equation in line.split("; "):
                name, formula = equation.split(" = ")[:2]
                environment[name] = evaluate_formula(formula, environment)
        assert environment[graph.names[node]] == pytest.approx(node.data, rel=1e-7, abs=1e-9)


@pytest.mark.parametrize("op", ops.TABLE.values(), ids=ops.TABLE)
@pytest.mark.parametrize("point", [(0.6, 0.3, 0.8), (0.2, 0.7, 0.9), (-0.4, 2.0, 0.5)])
def test_printed_partials_of_every_op_are_correct(op, point):
    variables = dict(zip("xyz", point))
    operands = [Value(number, name) for name, number in variables.items()][: op.arity or 2]
    try:
        output = op(*operands)
    except ValueError:  # outside its domain
        return
    output.label = "f"
    if math.isfinite(output.data) and (op is not ops.log_loss or point[0] > 0):
        for operand in operands:
            [term] = tg.explain(output, operand, digits=12).terms
            if math.isfinite(term.value):
                assert_formulas_correct(term, variables)


@pytest.mark.parametrize(
    ("function", "input_value", "expected_suffix"),
    [
        (lambda x: tg.logsumexp([x, 0]), 3, "∂y/∂x = exp(x)/(exp(x) + 1) = 0.9526"),
        (lambda x: 1 / x, 2, "∂y/∂x = −1/x² = −0.25"),
        (lambda x: x * x * 0.10001 - x * x * 0.10002, 0.4, None),
        (lambda x: abs(x.exp()) * x, 0.4, None),
        (lambda x: x * 0.1 + x * 0.2 - x * 0.3, 1, "= 0"),
        (lambda x: x * 1e-20, 1, "1e−20"),
    ],
)
def test_formulas_stay_correct_under_rounding_and_simplification(function, input_value, expected_suffix):
    x = Value(input_value, "x")
    derivation = tg.explain(function(x).named("y"), x)
    assert evaluate_formula(derivation.terms[0].formula, {"x": input_value}) == pytest.approx(
        derivation.value, rel=1e-3, abs=1e-15
    )
    assert expected_suffix is None or str(derivation).endswith(expected_suffix)
