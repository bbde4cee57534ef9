"""A network on an arbitrary DAG, with each unit's error signal δ.

The notation follows Genevieve Orr's notes "Error Backpropagation" (Willamette CS 449); the numbers are ours.
"""

from collections.abc import Hashable

import tinygrad_lite as tg
from tinygrad_lite import Value, nn

INPUTS = [1, -0.5]
TARGETS = [0.5, -0.25]
WRT = "w31"
WEIGHTS = {
    (1, 3): 0.5, (2, 3): -0.4, (1, 4): 0.3, (3, 4): 0.8, (2, 5): 0.7, (3, 5): -0.6, (4, 5): 0.9,
    (1, 6): 0.2, (4, 6): -0.5, (5, 6): 1.1, (3, 7): 0.4, (5, 7): -0.3,
}  # fmt: skip


def build_network() -> nn.DAG:
    """Label the weights as Orr does: wij connects unit j to unit i."""
    links: dict[tuple[Hashable, Hashable], Value] = {
        (j, i): Value(w, f"w{i}{j}") for (j, i), w in WEIGHTS.items()
    }
    return nn.DAG(links, activation="tanh", bias=False)


def first_pass() -> Value:
    return nn.half_squared_error(build_network()(INPUTS), TARGETS)


def compute_error_signals() -> dict[int, float]:
    """Return δ = −∂E/∂net for each unit. Its sign is the opposite of the gradient's."""
    error = first_pass()
    return {unit: -tg.explain(error, f"net_{unit}").value for unit in range(3, 8)}


def main() -> None:
    for unit, delta in compute_error_signals().items():
        print(f"δ{unit} = {delta:7.4f}")
    print(f"\n{tg.explain(first_pass(), WRT)}")


if __name__ == "__main__":
    main()
