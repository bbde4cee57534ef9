"""A convolution's backward pass: a 2 × 2 kernel on a 4 × 4 image. The numbers are ours."""

import numpy as np

import tinygrad_lite as tg
from tinygrad_lite import Value, nn

IMAGE: list[list[float]] = [[1, 2, 0, -1], [0.5, -1, 3, 2], [2, 0, 1, -2], [-1.5, 1, 0.5, 1]]
TARGET = [[1, 0, 1], [0, 1, 0], [1, 0, 1]]
WRT = "k1_1"


def build_network() -> nn.Conv2d:
    return nn.Conv2d(1, 1, 2).load_state_dict({"weight": [[[[0.2, -0.1], [0.4, 0.3]]]], "bias": [0.1]})


def first_pass() -> Value:
    return nn.half_squared_error(build_network()(IMAGE), TARGET)


def compute_gradients() -> dict[str, list[list[float]]]:
    """Return the gradient of the loss with respect to each element of the output, kernel and image."""
    layer = build_network()
    image = [[Value(pixel) for pixel in row] for row in IMAGE]
    output = layer(image)[0]
    nn.half_squared_error(output, TARGET).backward()
    matrices = {"output": output, "kernel": layer.weight[0, 0], "image": image}
    return {name: [[value.grad for value in row] for row in matrix] for name, matrix in matrices.items()}


def main() -> None:
    print(f"A kernel weight has a branch for each position.\n{tg.explain(first_pass(), WRT)}")
    for name, gradient in compute_gradients().items():
        print(f"\nGradient of the {name}:\n{np.round(gradient, 4)}")


if __name__ == "__main__":
    main()
