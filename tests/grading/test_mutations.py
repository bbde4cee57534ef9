"""The catalogue of mutations, and the loss terms that it takes from `nn`."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from tinygrad_lite import nn
from tinygrad_lite.grading.exercise import Exercise, UpdateRule
from tinygrad_lite.grading.forward_runner import ForwardRunner
from tinygrad_lite.grading.mutations import loss_terms
from tinygrad_lite.grading.mutations.catalogue import CAUSE_SUMMARIES, MutationCatalogue


def test_every_cause_in_the_catalogue_is_summarized_and_documented():
    model = nn.MLP(2, [2, 2], "tanh", "sigmoid", seed=0)
    runner = ForwardRunner(nn.binary_cross_entropy(model([0.5, 1.0]), [0, 1]), [])
    exercise = Exercise(runner, UpdateRule(None, nn.Adam(model.parameters(), 0.1)), ("w1",))
    catalogue = MutationCatalogue(exercise, set(runner.first_pass.graph.named_nodes))
    mutations = [
        *catalogue.systematic_mutations,
        *catalogue.iterate_single_site_mutations(),
        *catalogue.iterate_rounding_mutations(),
        *catalogue.iterate_path_subsets("w1"),
    ]
    causes = {mutation.cause for mutation in mutations}
    documentation = (Path(__file__).parents[2] / "docs/checking.md").read_text("utf-8")
    assert causes == CAUSE_SUMMARIES.keys() - {"blank", "digits", "other-variant", "unreadable"}
    assert [cause for cause in causes if f"`{cause}`" not in documentation] == []


def compute_sigmoid(z):
    return 1 / (1 + np.exp(-z))


def compute_cross_entropy(p, target):
    return -target * np.log(p) - (1 - target) * np.log(1 - p)


@pytest.mark.parametrize("target", [0.0, 0.3, 1.0])
@pytest.mark.parametrize(
    ("term", "compute_expected"),
    [
        (loss_terms.SQUARED_ERROR, lambda out, target: (out - target) ** 2 / 2),
        (loss_terms.SIGMOID_SQUARED_ERROR, lambda z, target: (compute_sigmoid(z) - target) ** 2 / 2),
        (loss_terms.BINARY_CROSS_ENTROPY, compute_cross_entropy),
        (loss_terms.LOGIT_CROSS_ENTROPY, lambda z, target: compute_cross_entropy(compute_sigmoid(z), target)),
        (loss_terms.CATEGORICAL_CROSS_ENTROPY, lambda p, target: -target * np.log(p)),
    ],
)
def test_loss_term_matches_numpy_and_finite_differences(term, compute_expected, target):
    outputs = np.array([0.05, 0.4, 0.9])
    derivatives = (compute_expected(outputs + 1e-6, target) - compute_expected(outputs - 1e-6, target)) / 2e-6
    assert term.compute_value(outputs, target) == pytest.approx(compute_expected(outputs, target))
    assert term.compute_derivative(outputs, target) == pytest.approx(derivatives, abs=1e-6)
    assert term.compute_derivative(0.4, target) == pytest.approx(derivatives[1], abs=1e-6)


def test_cross_entropy_term_accepts_an_output_that_is_not_a_probability():
    assert loss_terms.BINARY_CROSS_ENTROPY.compute_derivative(2.0, 0.5) == pytest.approx(-0.75)


def test_diagnosis_loads_nn_lazily_and_needs_no_library_that_the_web_page_lacks():
    script = """
import sys
sys.modules.update(dict.fromkeys(["safetensors", "tqdm", "llvmlite", "matplotlib", "pandas"]))
import tinygrad_lite as tg
out = (tg.Value(0.4, "w") * 1.5).named("net").sigmoid().named("out")
loss = ((out - 1) ** 2 / 2).named("E")
print(tg.check(loss, {"E": "0.06278"}).ok, "tinygrad_lite.nn" in sys.modules)
print(tg.check(loss, {"E": "0.4375"})["E"].cause)
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "True False\nother-loss\n"
