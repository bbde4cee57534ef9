"""Widrow and Hoff's LMS rule (1960): gradient descent on one linear neuron. The numbers are ours."""

import tinygrad_lite as tg
from tinygrad_lite import Value, nn

X = [[1, 2], [-1, 1], [2, -1], [0, -2]]
Y = [1, -2, 4.5, 2]
LEARNING_RATE = 0.1
WRT = "w2"


def build_network() -> nn.Neuron:
    return nn.Neuron(2, "linear", weights=[0, 0])


def first_pass() -> Value:
    return nn.half_squared_error(build_network()(X[0]), Y[0])


def train_model(model: nn.Neuron, epochs: int) -> nn.History:
    optimizer = nn.SGD(model.parameters(), lr=LEARNING_RATE)
    return nn.fit(
        model,
        X,
        Y,
        loss=nn.half_squared_error,
        optimizer=optimizer,
        epochs=epochs,
        batch_size=1,
        shuffle=False,
    )


def main() -> None:
    print(f"The rule Δw = rate × (target − out) × input is this gradient:\n{tg.explain(first_pass(), WRT)}\n")
    for epochs in (1, 10, 100):
        model = build_network()
        train_model(model, epochs)
        assignments = [f"{parameter.label} = {parameter:.4f}" for parameter in model.parameters()]
        print(f"After epoch {epochs:3}:", ", ".join(assignments))
    print("At a fixed rate it settles near the least-squares answer, not on it.")


if __name__ == "__main__":
    main()
