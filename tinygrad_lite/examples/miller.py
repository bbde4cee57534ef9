"""The 2-3-1 XOR network of Steven Miller's "Mind: How to Build a Neural Network" (2015).

Part One numbers the weights w1 to w9, and Part Two keeps them in two matrices. Here they have both labels.
"""

from typing import Any

import numpy as np
import numpy.typing as npt

import tinygrad_lite as tg
from tinygrad_lite import Value

type Matrix = np.ndarray[tuple[int, int], np.dtype[np.float64]]

INPUTS = [1, 1]
TARGET = 0
LEARNING_RATE = 1.0
WRT = "W2"
TRAINED_WEIGHTS = [f"w{number}" for number in range(1, 10)]
INITIAL_WEIGHTS = [np.array([[0.8, 0.4, 0.3], [0.2, 0.9, 0.5]]), np.array([[0.3], [0.5], [0.9]])]
X = np.array([[0.0, 0], [0, 1], [1, 0], [1, 1]])
XOR = np.array([[0.0], [1], [1], [0]])


def _label_array(data: npt.ArrayLike, label: str, element_prefix: str, first_number: int = 1) -> Any:
    """Give the array `label`, and its elements `element_prefix` plus a count from `first_number`."""
    array = tg.array(data)
    for number, element in enumerate(array.flat, first_number):
        element.named(f"{element_prefix}{number}")
    return (data if isinstance(data, tg.Array) else array).named(label)


def first_pass() -> Value:
    hidden_weights = _label_array(INITIAL_WEIGHTS[0], "W1", "w")
    output_weights = _label_array(INITIAL_WEIGHTS[1], "W2", "w", first_number=7)
    inputs = _label_array([INPUTS], "X", "i")
    hidden_net = _label_array(inputs @ hidden_weights, "Z1", "net_h")
    hidden = _label_array(tg.sigmoid(hidden_net), "A1", "out_h")
    output_net = _label_array(hidden @ output_weights, "Z2", "net_o")
    output = _label_array(tg.sigmoid(output_net), "A2", "out_o")
    error: Value = np.sum((Value(TARGET, "target_o1") - output) ** 2) / 2
    return error.named("E_total")


def compute_outputs(weights: list[Matrix], inputs: Matrix) -> Matrix:
    outputs: Matrix = tg.sigmoid(tg.sigmoid(inputs @ weights[0]) @ weights[1])
    return outputs


def train_weights(inputs: Matrix, targets: Matrix, step_count: int) -> list[Matrix]:
    """Return the weights after `step_count` steps of full-batch gradient descent."""
    compute_gradients = tg.jit(
        tg.grad(lambda weights: np.sum((targets - compute_outputs(weights, inputs)) ** 2) / 2)
    )
    weights = INITIAL_WEIGHTS
    for _ in range(step_count):
        gradients = compute_gradients(weights)
        weights = [matrix - LEARNING_RATE * gradient for matrix, gradient in zip(weights, gradients)]
    return weights


def main() -> None:
    print(f"One weight\n{tg.explain(first_pass(), 'w7')}\n")
    print(f"Its whole matrix\n{tg.explain(first_pass(), WRT)}")
    published_answers = {"net_o1": "1.235", "dE_total/dnet_o1": "0.1344", "new w7": "0.1162"}
    print("\nThe published figures, marked.", tg.check(first_pass(), published_answers, LEARNING_RATE))
    outputs = compute_outputs(train_weights(X, XOR, 10_000), X).ravel().round(3)
    print(f"\nAfter 10,000 epochs on all of XOR the outputs are {outputs}, for targets {XOR.ravel()}")


if __name__ == "__main__":
    main()
