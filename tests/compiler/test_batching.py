"""Batching, matmul recognition and loop rerolling on random models, against eager code."""

import random

import numpy as np
import pytest
from support import assert_close, get_parameter_data, needs_llvm

import tinygrad_lite as tg
from tinygrad_lite import Value, nn

pytestmark = needs_llvm
WIDTHS = [1, 2, 3, 8, 9, 12, 16, 19]


class RandomModel(nn.Module):
    """A random sequence of stages, each of which maps the input or an earlier stage's vector to a vector."""

    def __init__(self, seed, width):
        self.rng = random.Random(seed)
        self.weights = []
        self.stages = []
        widths = [width]
        for _ in range(self.rng.randint(2, 6)):
            source_index = self.rng.choice([len(widths) - 1] * 2 + [self.rng.randrange(len(widths))])
            build_stage = self.rng.choice([build_dense_stage] * 4 + STAGE_BUILDERS)
            stage, width = build_stage(self, widths[source_index])
            self.stages.append((source_index, stage))
            widths.append(width)
        self.output_weights = self.create_weights(width)

    def create_weights(self, count):
        self.weights += [Value(self.rng.gauss(0, 0.4)) for _ in range(count)]
        return self.weights[-count:]

    def parameters(self):
        return self.weights

    def forward(self, x):
        vectors = [list(x)]
        for source_index, stage in self.stages:
            vectors.append(stage(vectors[source_index]))
        return [
            tg.dot(self.output_weights, vectors[-1]),
            tg.total([vector[-1] for vector in vectors]) * self.output_weights[0],
        ]


def build_dense_stage(model, width):
    rng, height = model.rng, model.rng.choice(WIDTHS)
    rows, biases = [model.create_weights(width) for _ in range(height)], model.create_weights(height)
    activation = rng.choice([tg.tanh, tg.relu, tg.sigmoid, tg.softplus, lambda z: z * tg.sigmoid(z)])
    if rng.random() < 0.2:
        rows[0][0] = rng.choice([0.5, rows[-1][-1]])
    transform_weight = rng.choice([lambda w: w] * 4 + [lambda w: w * biases[0], lambda w: tg.detach(w) + w])
    compute_net_input = rng.choice([tg.dot, lambda ws, xs, bias: sum((x * w for w, x in zip(ws, xs)), bias)])
    return lambda x: [
        activation(compute_net_input(list(map(transform_weight, row)), x, bias))
        for row, bias in zip(rows, biases)
    ], height


def build_tied_stage(model, width):
    rows = [model.create_weights(width) for _ in range(9)]

    def apply_tied_layers(x):
        hidden = [tg.dot(row, x).tanh() for row in rows]
        return [tg.dot(column, hidden) + residual for column, residual in zip(zip(*rows), x)]

    return apply_tied_layers, width


def build_siamese_stage(model, width):
    apply_layer, height = build_dense_stage(model, width)
    return lambda x: [a * b for a, b in zip(apply_layer(x), apply_layer([tg.sin(xi) for xi in x]))], height


def build_gated_stage(model, width):
    rows = [model.create_weights(width) for _ in range(16)]

    def apply_gates(x):
        net_inputs = [tg.dot(row, x) for row in rows]
        return [a.sigmoid() * b.tanh() for a, b in zip(net_inputs[:8], net_inputs[8:])]

    return apply_gates, 8


def build_normalisation_stage(model, width):
    gains = model.create_weights(width)

    def normalise_vector(x):
        norm = tg.sqrt(tg.dot(x, x) + tg.total(x) ** 2 + 1)
        return [gain * xi / norm for gain, xi in zip(gains, x)]

    return normalise_vector, width


def build_constant_stage(model, width):
    matrix = [[model.rng.gauss(0, 0.4) for _ in range(width)] for _ in range(9)]
    return lambda x: [tg.tanh(tg.dot(row, x)) for row in matrix], 9


def build_gather_stage(model, width):
    indices = model.rng.choice([[*range(width)][::-1], [*range(width // 2, width)], [*range(width), 0]])
    return lambda x: [x[index] for index in indices], len(indices)


STAGE_BUILDERS = [
    build_dense_stage,
    build_tied_stage,
    build_siamese_stage,
    build_gated_stage,
    build_normalisation_stage,
    build_constant_stage,
    build_gather_stage,
]


def assert_fit_matches_eager(seed):
    rng = random.Random(seed)
    generator = np.random.default_rng(seed)
    results = []
    width, row_count = rng.choice(WIDTHS), rng.choice([5, 21, 140])
    X, y = generator.normal(size=(row_count, width)), generator.normal(size=(row_count, 2))
    trained_slice = rng.choice([slice(None)] * 3 + [slice(None, None, 2), slice(-40, None), slice(40)])
    optimizer_class = rng.choice([nn.SGD, nn.Adam])
    options = {"batch_size": rng.choice([1, 2, 8, 13, row_count]), "validation": rng.choice([None, 0.3])}
    for compiled in (False, True):
        model = RandomModel(seed, width)
        optimizer = optimizer_class(model.parameters()[trained_slice], 0.001)
        history = nn.fit(model, X, y, optimizer=optimizer, epochs=2, seed=0, compiled=compiled, **options)
        predictions = model.predict(X[:9], compiled=compiled).ravel()
        results.append([*history.loss, *history.validation_loss, *get_parameter_data(model), *predictions])
    assert_close(*results, 1e-7, 1e-8)


def assert_gradient_matches_eager(seed):
    width = random.Random(seed).choice(WIDTHS)
    model, X = RandomModel(seed, width), np.random.default_rng(seed).normal(size=(3, width)).tolist()
    gradient = tg.grad(tg.frozen(lambda x: model(x)[0] * model(x)[1]))
    expected, compiled = [gradient(x) for x in X], tg.jit(gradient)
    assert_close([compiled(x) for x in X], expected)
    assert_close(compiled.map(X), expected)


@pytest.mark.parametrize("seed", range(8))
def test_fit_and_predict_match_eager(seed, lanes):
    assert_fit_matches_eager(10 * seed + lanes)


@pytest.mark.parametrize("seed", range(6))
def test_gradient_by_the_row_inputs(seed, lanes):
    assert_gradient_matches_eager(10 * seed + lanes)


def test_map_does_not_evaluate_annotations():
    def multiply(x: Undefined, y: Undefined) -> Undefined:  # noqa: F821
        return x * y

    assert tg.jit(multiply).map([[2, 3], [4, 5]]).tolist() == [6, 20]
