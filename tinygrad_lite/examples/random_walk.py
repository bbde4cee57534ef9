"""A 3-2-2 network with shared biases, whose gradients are sums over several routes.

The numbers are those quoted from "Backpropagation Example With Numbers Step by Step", on the blog
A Not So Random Walk. Its weights are numbered by input, so we label them ourselves.
"""

import tinygrad_lite as tg
from tinygrad_lite import Value, nn

INPUTS = [1, 4, 5]
TARGETS = [0.1, 0.05]
LEARNING_RATE = 0.01
WRT = "b1"
TRAINED_WEIGHTS = [*(f"w{number}" for number in range(1, 11)), "b1", "b2"]


def build_network() -> nn.MLP:
    w1, w2, w3, w4, w5, w6, w7, w8, w9, w10 = map(
        Value, [0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.1], TRAINED_WEIGHTS
    )
    weights = [[[w1, w3, w5], [w2, w4, w6]], [[w7, w9], [w8, w10]]]
    return nn.MLP(3, [2, 2], "sigmoid", "sigmoid", bias="shared", weights=weights, biases=[0.5, 0.5])


def first_pass() -> Value:
    return nn.half_squared_error(build_network()(INPUTS), TARGETS)


def train_model(model: nn.MLP, step_count: int) -> nn.History:
    optimizer = nn.SGD(model.parameters(), lr=LEARNING_RATE)
    return nn.fit(
        model, [INPUTS], [TARGETS], loss=nn.half_squared_error, optimizer=optimizer, epochs=step_count
    )


def main() -> None:
    print(tg.explain(first_pass(), "b1"))
    print(
        "\nThe figure quoted for ∂E_total/∂b1 is 0.0008.", tg.check(first_pass(), {"dE_total/db1": "0.0008"})
    )
    model = build_network()
    train_model(model, 10_000)
    print(f"\nAfter 10,000 steps the outputs are {model.predict(INPUTS).round(4)}, for targets {TARGETS}")


if __name__ == "__main__":
    main()
