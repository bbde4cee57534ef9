"""The 3-1 and 3-4-1 networks of Andrew Trask's "A Neural Network in 11 lines of Python" (2015).

His conventions: a row per example, layers l0, l1, …, and weights syn0, syn1, … stored [from][to].
"""

from itertools import pairwise

import numpy as np

import tinygrad_lite as tg
from tinygrad_lite import Value

type Matrix = np.ndarray[tuple[int, int], np.dtype[np.float64]]

X = np.array([[0.0, 0, 1], [0, 1, 1], [1, 0, 1], [1, 1, 1]])
FIRST_COLUMN = np.array([[0.0], [0], [1], [1]])
XOR = np.array([[0.0], [1], [1], [0]])
LEARNING_RATE = 1.0
WRT = "syn0"


def initialize_weights(layer_sizes: list[int]) -> list[Matrix]:
    """Draw the weights for `layer_sizes` as Trask does, from NumPy's legacy generator with seed 1."""
    generator = np.random.RandomState(1)
    return [2 * generator.random_sample(shape) - 1 for shape in pairwise([3, *layer_sizes])]


def compute_outputs(weights: list[Matrix]) -> Matrix:
    activations = X
    for matrix in weights:
        activations = tg.sigmoid(activations @ matrix)
    return activations


def build_error_graph(weights: list[Matrix], y: Matrix) -> Value:
    """Return the squared error of `compute_outputs(weights)` against `y`, with a label on each array."""
    activations = tg.array(X, "l0")
    for k, matrix in enumerate(weights):
        net = (activations @ tg.array(matrix, f"syn{k}")).named(f"net{k + 1}")
        activations = tg.sigmoid(net).named(f"l{k + 1}")
    error: Value = np.sum((tg.array(y, "y") - activations) ** 2) / 2
    return error.named("E")


def first_pass() -> Value:
    return build_error_graph(initialize_weights([4, 1]), XOR)


def train_weights(weights: list[Matrix], y: Matrix, step_count: int) -> list[Matrix]:
    """Return `weights` after `step_count` steps of full-batch gradient descent on the targets `y`."""
    compute_gradients = tg.jit(tg.grad(lambda weights: np.sum((y - compute_outputs(weights)) ** 2) / 2))
    for _ in range(step_count):
        gradients = compute_gradients(weights)
        weights = [matrix - LEARNING_RATE * gradient for matrix, gradient in zip(weights, gradients)]
    return weights


def main() -> None:
    print(tg.explain(first_pass(), WRT))
    # Trask prints the outputs from before the last of his 10,000 updates.
    weights = train_weights(initialize_weights([1]), FIRST_COLUMN, 9_999)
    print(f"\n3-1 after 9,999 updates: {compute_outputs(weights).ravel().round(8)}")
    weights = initialize_weights([4, 1])
    for update_count in range(0, 60_000, 10_000):
        if update_count:
            weights = train_weights(weights, XOR, 10_000)
        error = np.abs(compute_outputs(weights) - XOR).mean()
        print(f"3-4-1 on XOR after {update_count:6,} updates: mean absolute error {error:.11f}")


if __name__ == "__main__":
    main()
