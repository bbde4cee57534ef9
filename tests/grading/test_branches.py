"""A graph is replayed at new weights only where its code would take the same branches."""

import copy
import pickle
import sys
import tracemalloc
import warnings

import numpy as np
import pytest
from support import assert_close

import tinygrad_lite as tg
from tinygrad_lite import Value, nn
from tinygrad_lite.core import comparison_log


def compute_huber(w):
    r = (2 * w - 1).named("r")
    return (r * r / 2 if abs(r) <= 1 else abs(r) - 0.5).named("E")


def compute_until_small(w):
    x = 2 * w
    while x > 2:
        x = x / 3
    return x * x


def evict_comparisons():
    x = Value(1.0)
    assert all(x > 0 for _ in range(comparison_log.MAX_OPERAND_COUNT))


# From w = 1.2, a learning rate of 0.3 changes the branch of graph_copy, and one of 0.001 does not.
BRANCHING_LOSSES = {
    "if": compute_huber,
    "if on a leaf": lambda w: w * w if w > 1 else 3 * w,
    "reflected": lambda w: w * w if w > 1 else 3 * w,
    "max": lambda w: max(w * w, 2.2 - w),
    "min": lambda w: min(w * w, 5 * w - 4),
    "constant branch": lambda w: w * w + max(0, 1 - w),
    "sorted": lambda w: sorted([w * w, 2.2 - w, w - 5])[-1],
    "bool": lambda w: w * w if (w - 1).relu() else 3 * w,
    "equality": lambda w: 3 * w if (w - 1).relu() == 0 else w * w,
    "boolean factor": lambda w: w * w * (w > 1),
    "while": compute_until_small,
}


@pytest.mark.parametrize("compute_loss", BRANCHING_LOSSES.values(), ids=BRANCHING_LOSSES)
def test_a_changed_branch_needs_a_function(compute_loss):
    w = Value(1.2, "w")
    graph = compute_loss(w).named("E")
    with pytest.raises(ValueError, match=r"the comparison .* becomes .* pass a function"):
        tg.worksheet(graph, w, 0.3)
    with pytest.raises(ValueError, match="pass a function"):
        tg.check(graph, {"new E": 0.02}, 0.3)
    answers = tg.worksheet(lambda: compute_loss(w).named("E"), w, 0.3).answers
    assert_close(answers["new E"], compute_loss(Value(answers["new w"])).data)
    assert tg.check(graph, {key: answers[key] for key in ("dE/dw", "new w")}, 0.3).ok


@pytest.mark.parametrize("compute_loss", BRANCHING_LOSSES.values(), ids=BRANCHING_LOSSES)
def test_an_unchanged_branch_is_replayed(compute_loss):
    w = Value(1.2, "w")
    answers = tg.worksheet(compute_loss(w).named("E"), w, 0.001).answers
    assert_close(answers["new E"], compute_loss(Value(answers["new w"])).data)


def test_a_branch_may_change_in_a_later_step():
    w = Value(1.2, "w")
    assert_close(tg.worksheet(compute_huber(w), w, 0.06).answers["new E"], 0.66)
    with pytest.raises(ValueError, match="pass a function"):
        tg.worksheet(compute_huber(w), w, 0.06, steps=2)


@pytest.mark.parametrize("compute_loss", [lambda z: (z * z * (z > 1)).sum(), lambda z: z[np.argmax(z)] ** 2])
def test_a_comparison_on_an_array_is_a_branch(compute_loss):
    w = Value(1.2, "w")
    with pytest.raises(ValueError, match="pass a function"):
        tg.worksheet(compute_loss(tg.array([w, 2 - w])), w, 0.3)


def test_a_custom_activation_is_a_branch():
    model = nn.MLP(1, [1, 1], lambda z: z if z > 0 else 0.1 * z, weights=[[[0.1]], [[1.0]]])
    with pytest.raises(ValueError, match="pass a function"):
        tg.worksheet(nn.mse(model([1.0]), -1), "w1", 0.5)


def test_a_detached_value_needs_a_function():
    w = Value(1.2, "w")
    with pytest.raises(ValueError, match=r"detached number 0\.6,.* pass a function"):
        tg.worksheet(((w - (w / 2).detach()) ** 2).named("E"), w, 0.25)
    weight = w.detach().named("w")
    assert_close(tg.worksheet((weight**2).named("E"), weight, 0.25).answers["new E"], 0.36)


def test_rounding_the_sheets_numbers_may_not_change_a_branch():
    w = Value(1 + 1e-5 / 3, "w")
    with pytest.raises(ValueError, match="Round them before"):
        tg.worksheet(compute_huber(w), w)


@pytest.mark.parametrize("copy_graph", [copy.deepcopy, lambda graph: pickle.loads(pickle.dumps(graph))])
def test_a_copy_of_a_branching_graph_needs_a_function(copy_graph):
    with pytest.raises(ValueError, match="pass a function"):
        tg.worksheet(copy_graph(compute_huber(Value(1.2, "w"))), "w", 0.3)


@pytest.mark.parametrize("later_weights", [[], [0.3], [0.3, 1.2]])
def test_an_evicted_comparison_still_needs_a_function(later_weights):
    w = Value(1.2, "w")
    graph = compute_huber(w)
    for number in later_weights:
        compute_huber(w)
        w.data = number
    evict_comparisons()
    with pytest.raises(ValueError, match=r"no longer available.* pass a function"):
        tg.worksheet(graph, w, 0.3)


def test_a_sheet_marks_any_answer_after_eviction():
    w = Value(1.2, "w")
    sheet = tg.worksheet(compute_huber(w), w, 0.05)
    evict_comparisons()
    assert sheet.check(sheet.answers).ok
    assert sheet.check(sheet.answers | {"new w": "0.6000", "new E": "-0.3000"})["new E"].cause == "follows"


def test_comparisons_during_training_neither_leak_nor_block_a_later_graph():
    w = Value(1.2, "w")

    def measure_memory_after_training(step_count):
        for _ in range(step_count):
            w.grad = 0.0
            compute_huber(w).backward()
            w.data -= 1e-5 * w.grad
        return tracemalloc.get_traced_memory()[0]

    tracemalloc.start()
    try:
        baseline = measure_memory_after_training(1500)
        growth = measure_memory_after_training(3000) - baseline
    finally:
        tracemalloc.stop()
    assert growth < 50_000
    answers = tg.worksheet((w * w).named("E"), w, 0.25).answers
    assert_close(answers["new E"], answers["E"] / 4)


def test_the_comparisons_inside_a_loss_of_nn_are_not_branches():
    model = nn.MLP(2, [2, 1], "tanh", "sigmoid", seed=0)
    graph = nn.binary_cross_entropy(model([0.5, 1.0]), 1)
    evict_comparisons()
    answers = tg.worksheet(graph, "w1", 0.5).answers
    assert answers["new E_total"] < answers["E_total"]


DATA_READERS = {
    "relu": lambda r: (r if r.data > 0 else 0.1 * r) ** 2,
    "huber": lambda r: r * r / 2 if abs(r.data) <= 1 else abs(r) - 0.5,
    "key function": lambda r: 2 * max([r, 1 - r], key=lambda x: x.data),
    "constant": lambda r: r.data * r,
    "neuron input": lambda r: nn.MLP(1, [1], seed=0)([r if r.data > 0 else -r]) ** 2,
}


@pytest.mark.parametrize("compute_loss", DATA_READERS.values(), ids=DATA_READERS)
def test_reading_data_in_the_forward_pass_warns(compute_loss):
    w = Value(1.2, "w")

    def run_forward_pass():
        return compute_loss((2 * w - 1).named("r")).named("E")

    with pytest.warns(UserWarning, match=r"read `\.data` of r, .* pass a function") as warning_records:
        tg.worksheet(run_forward_pass(), w, 0.3)
    assert [warning.filename for warning in warning_records] == [__file__]
    with pytest.warns(UserWarning, match=r"read `\.data` of r"):
        tg.check(run_forward_pass(), {"new E": 0.02}, 0.3, weights=[w])
    with warnings.catch_warnings(action="error"):
        tg.worksheet(run_forward_pass, w, 0.3)
        tg.worksheet(run_forward_pass(), w)


def test_a_read_that_cannot_affect_the_new_values_does_not_warn():
    w, x = Value(1.2, "w"), Value(2.0, "x") * 1
    r = (w * (x if x.data > 0 else -x) - 1).named("r")
    assert f"{r:.1f}" == "1.4"
    graph = (r * r).named("E")
    assert_close([r.data, graph.data], [1.4, 1.96])
    with warnings.catch_warnings(action="error"):
        for graph_copy in (graph, copy.deepcopy(graph), pickle.loads(pickle.dumps(graph))):
            assert_close(tg.worksheet(graph_copy, "w", 0.1).answers["new E"], 0.28**2)


def test_a_node_has_no_more_than_eleven_slots():
    assert sys.getsizeof(Value(1.0) * 2) <= 120
