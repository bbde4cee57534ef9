"""Checks each example against its reference values, eagerly and compiled."""

import os
import re
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from support import FIGURES, assert_close, get_parameter_data, needs_llvm

import tinygrad_lite as tg
from tinygrad_lite import Value, nn
from tinygrad_lite.core.backward import topological_order
from tinygrad_lite.core.fast_paths import find_leaves
from tinygrad_lite.examples import (
    bptt,
    chain,
    convolution,
    cs231n,
    dag,
    delta_rule,
    gradient_check,
    lms,
    mazur,
    miller,
    random_walk,
    transformer,
    trask,
    wheat_seeds,
)  # fmt: skip

SMALL_EXAMPLES = [(mazur, "mazur_2_2_2"), (random_walk, "random_walk_3_2_2"), (miller, "miller_2_3_1_xor")]


@pytest.fixture(params=[False, pytest.param(True, marks=needs_llvm)], ids=["eager", "compiled"])
def compiled(request, monkeypatch):
    monkeypatch.setattr(nn, "fit", partial(nn.fit, compiled=request.param))
    return request.param


@pytest.mark.parametrize(("example", "name"), SMALL_EXAMPLES)
def test_forward_pass_gradients_updates_and_terms(example, name):
    reference = FIGURES[name]
    error = example.first_pass()
    answers = {}
    for pattern, key in [
        (r"(net_..|out_..|E_total)", r"\1"),
        (r"dE_d(\w+)", r"dE_total/d\1"),
        (r"dout_dnet_(..)", r"dout_\1/dnet_\1"),
        (r"(\w+)_new", r"new \1"),
        (r"E_after_1", "new E_total"),
    ]:
        answers |= {
            match.expand(key): answer
            for reference_key, answer in reference.items()
            if (match := re.fullmatch(pattern, reference_key))
        }
    assert len(answers) > 35
    for finding in tg.check(error, answers, example.LEARNING_RATE, weights=example.TRAINED_WEIGHTS).findings:
        assert_close(finding.expected, answers[finding.key], 1e-12, 0)
    for weight, terms in reference["terms"].items():
        assert_close(
            [term.value for term in tg.explain(error, weight).terms],
            [terms[f"term{k}"] for k in "123"],
            1e-12,
            0,
        )


@pytest.mark.parametrize(("example", "name"), SMALL_EXAMPLES[:2])
def test_backward_and_long_training(example, name, compiled):
    reference = FIGURES[name]
    model = example.build_network()
    completed_steps = 0
    nn.half_squared_error(model(example.INPUTS), example.TARGETS).backward()
    assert_close(
        [parameter.grad for parameter in model.parameters()],
        [reference[f"dE_d{parameter.label}"] for parameter in model.parameters()],
        1e-12,
        0,
    )
    for step_count in [int(key.removeprefix("E_after_")) for key in reference if key.startswith("E_after_")]:
        example.train_model(model, step_count - completed_steps)
        outputs = model.predict(example.INPUTS)
        completed_steps = step_count
        expected = [reference[f"{figure}_after_{step_count}"] for figure in ("E", "out_o1", "out_o2")]
        assert_close([nn.half_squared_error(outputs, example.TARGETS), *outputs], expected, 1e-9, 0)


@pytest.mark.parametrize(
    ("name", "sizes", "y"), [("trask_3_1", [1], trask.FIRST_COLUMN), ("trask_3_4_1_xor", [4, 1], trask.XOR)]
)
def test_trask(name, sizes, y):
    reference = FIGURES[name]
    weights = trask.initialize_weights(sizes)
    completed_steps = 0
    for layer_index in range(len(sizes)):
        assert_close(
            tg.explain(trask.build_error_graph(weights, y), f"syn{layer_index}").value,
            reference[f"dE_dsyn{layer_index}_initial"],
        )
    for step_count in [
        int(key.removeprefix("outputs_after_")) for key in reference if key.startswith("outputs_after_")
    ]:
        weights = trask.train_weights(weights, y, step_count - completed_steps)
        completed_steps = step_count
        assert_close(trask.compute_outputs(weights).ravel(), reference[f"outputs_after_{step_count}"])
    if f"syn0_after_{completed_steps}" in reference:
        assert_close(weights[0], reference[f"syn0_after_{completed_steps}"])


def test_gradient_check():
    reference = FIGURES["gradient_check_7x"]
    assert_close(
        gradient_check.compute_central_difference(gradient_check.log_loss), reference["central_difference"]
    )
    error = gradient_check.build_error_function(gradient_check.log_loss)
    assert_close(tg.value_and_grad(error)(0.5), [reference["cross_entropy"], reference["cross_entropy_dw5"]])


def test_chain():
    reference = FIGURES["ye_chain"]
    error = chain.first_pass()
    assert_close(error.data, reference["cost"])
    for layer_number, terms in enumerate(reference["terms"], 1):
        derivation = tg.explain(error, f"w{layer_number}")
        assert_close(
            [*(term.value for term in derivation.terms), derivation.value], list(terms.values()), 1e-12, 0
        )
    for depth, gradients in reference["vanishing"].items():
        assert_close(chain.compute_first_and_last_gradients(int(depth)), list(gradients.values()), 1e-9, 0)


def test_dag():
    reference = FIGURES["orr_dag"]
    error = dag.first_pass()
    assert_close(
        [error.data, *dag.compute_error_signals().values()], [reference["E"], *reference["delta"].values()]
    )
    assert_close(
        [tg.explain(error, weight).value for weight in reference["dE_dw"]], list(reference["dE_dw"].values())
    )


def test_delta_rule(compiled):
    reference = FIGURES["utep_delta_rule_xor"]
    model = delta_rule.build_network()
    assert len(delta_rule.train_model(model).loss) == reference["epochs"]
    assert_close(model.predict(delta_rule.X), reference["final_outputs"])
    assert_close(model.state_dict()["layers.0.weight"], reference["final_W"][0])
    assert_close(nn.rms_error(model, delta_rule.X, delta_rule.Y), reference["rms_after_epoch"]["1950"])


@pytest.mark.parametrize("epochs", [1, 10, 100])
def test_lms(epochs, compiled):
    reference = FIGURES["widrow_hoff_lms"]
    model = lms.build_network()
    lms.train_model(model, epochs)
    assert_close(
        get_parameter_data(model),
        reference.get(f"w1_w2_bias_after_epoch_{epochs}", reference["first_epoch"][-1]["w1_w2_bias"]),
    )


def test_bptt():
    reference = FIGURES["bptt_scalar_rnn"]
    error = bptt.first_pass()
    assert_close([state.data for state in bptt.compute_states(bptt.INPUTS, Value(0))], reference["states"])
    assert_close(
        [error.data, *(tg.explain(error, label).value for label in "UWV")],
        [reference[k] for k in ("E", "dE_dU", "dE_dW", "dE_dV")],
    )
    assert_close(tg.explain(error, "W").value, sum(reference["dE_dW_by_step"]))
    for step_count, gradient in reference["vanishing_dsT_ds0"].items():
        assert_close(bptt.compute_state_gradient(int(step_count)), gradient, 1e-9, 0)


def test_convolution():
    reference = FIGURES["conv_4x4_2x2"]
    assert_close(convolution.build_network().predict([convolution.IMAGE])[0, 0], reference["y"])
    for gradient, key in zip(
        convolution.compute_gradients().values(), ("dE_dy", "dE_dk", "dE_dx"), strict=True
    ):
        assert_close(gradient, reference[key])
    assert_close(tg.explain(convolution.first_pass(), "b1").value, reference["dE_db"])


def test_cs231n():
    reference = FIGURES["cs231n_3_4_4_1"]
    model = cs231n.build_network()
    error = nn.half_squared_error(model(cs231n.INPUTS), cs231n.TARGET)
    error.backward()
    assert_close([error.data, len(model.parameters())], [reference["E"], reference["parameters"]])
    for layer, weights, biases in zip(model.layers, reference["dE_dW"], reference["dE_dB"], strict=True):
        assert_close(
            [[parameter.grad for parameter in neuron.parameters()] for neuron in layer.neurons],
            np.column_stack([weights, biases]),
        )


@needs_llvm
@pytest.mark.parametrize(
    "example", [mazur, random_walk, miller, cs231n, chain, dag, bptt, convolution, gradient_check]
)
def test_compiled_gradients_match_eager(example):
    """Replays each example's graph as a function of its leaves."""
    error = example.first_pass()
    order = topological_order(error)
    leaves = find_leaves(order)

    def replay_graph(point):
        values = dict(zip(leaves, point))
        for node in order:
            values[node] = node.op(*[values.get(operand, operand) for operand in node.operands])
        return values[error]

    error.backward()
    value, gradient = tg.jit(tg.value_and_grad(replay_graph))([leaf.data for leaf in leaves])
    assert_close([value, *gradient], [error.data, *(leaf.grad for leaf in leaves)])


@needs_llvm
def test_compiled_transformer_training_matches_eager():
    (X, y) = transformer.build_windows()
    results = []
    for compiled in (False, True):
        model = transformer.Transformer()
        optimizer = nn.SGD(model.parameters(), 0.1)
        history = nn.fit(
            model,
            X[:7],
            y[:7],
            loss=transformer.compute_loss,
            optimizer=optimizer,
            epochs=2,
            compiled=compiled,
        )
        results.append(history.loss + get_parameter_data(model))
    assert_close(*results)
    assert history.compiled and 3500 < len(model.parameters()) < 4500


@pytest.mark.parametrize("name", ["seeds_dataset.txt", "wheat-seeds.csv"])
def test_wheat_seeds(name):
    path = Path(os.environ.get("WHEAT_SEEDS_DIR", "."), name)
    if not path.exists():
        pytest.skip(f"set WHEAT_SEEDS_DIR to a directory that contains {name}")
    X, y = wheat_seeds.load_dataset(path)
    assert_close(wheat_seeds.cross_validate(X, y), FIGURES["brownlee_wheat_seeds"]["fold_accuracy"])
    assert wheat_seeds.cross_validate(X, y, 5, compiled=False) == wheat_seeds.cross_validate(
        X, y, 5, compiled=True
    )


SEED_ROWS = [[10.5 + k, 14.25, 0.871, 5.763, 3.312, 2.221, 5.22, k % 3 + 1] for k in range(6)]
SEED_CSV = "\n".join(",".join(map(str, row)) for row in SEED_ROWS)


@pytest.mark.parametrize(
    "text",
    [
        SEED_CSV.replace(",", "\t\t"),
        SEED_CSV.replace(",", "   "),
        SEED_CSV.replace(",", ", "),
        SEED_CSV.replace(",", ";").replace(".", ","),
        "\ufeffSeeds, 2010\n\na,b,c,d,e,f,g,class\n" + SEED_CSV.replace("\n", ",\r\n") + "\n,,,,,,,\n",
        '"' + SEED_CSV.replace(",", '","').replace("\n", '"\n"').replace(".", ",") + '"',
    ],
)
def test_wheat_seeds_accepts_common_delimiters_and_headers(text, tmp_path):
    (tmp_path / "seeds").write_bytes(text.encode())
    assert wheat_seeds.read_rows(tmp_path / "seeds") == SEED_ROWS


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (SEED_CSV.replace("12.5,", ",").encode(), "line 3"),
        (SEED_CSV.replace("10.5", "?").encode(), "line 1"),
        (SEED_CSV.encode("utf-16"), "UTF-8"),
        (b"", "0 row"),
    ],
)
def test_wheat_seeds_reports_an_invalid_file(content, message, tmp_path):
    (tmp_path / "seeds").write_bytes(content)
    with pytest.raises(ValueError, match=message):
        wheat_seeds.read_rows(tmp_path / "seeds")
