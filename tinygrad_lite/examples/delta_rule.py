"""The generalised delta rule on XOR: an update per pattern, until the RMS error is below 0.05.

The procedure follows a thesis from the University of Texas at El Paso; the numbers are ours.
"""

import tinygrad_lite as tg
from tinygrad_lite import Value, nn

X = [[0, 0], [0, 1], [1, 0], [1, 1]]
Y = [0.1, 0.9, 0.9, 0.1]
LEARNING_RATE = 0.9
WRT = "w7"


def build_network() -> nn.MLP:
    weights = [[[0.3, -0.2], [-0.4, 0.5], [0.1, 0.45]], [[0.25, -0.35, 0.15]]]
    return nn.MLP(2, [3, 1], "sigmoid", "sigmoid", weights=weights, biases=[[0.1, -0.1, 0.05], [-0.2]])


def first_pass() -> Value:
    return nn.half_squared_error(build_network()(X[0]), Y[0])


def train_model(model: nn.MLP, max_epochs: int = 100_000) -> nn.History:
    return nn.fit(
        model,
        X,
        Y,
        loss=nn.half_squared_error,
        optimizer=nn.SGD(model.parameters(), lr=LEARNING_RATE),
        epochs=max_epochs,
        batch_size=1,
        shuffle=False,
        until=lambda history: nn.rms_error(model, X, Y) < 0.05,
    )


def main() -> None:
    print(f"For the first pattern:\n{tg.explain(first_pass(), WRT)}")
    model = build_network()
    history = train_model(model)
    print(f"\nAfter {history.epochs:,} epochs the RMS error is {nn.rms_error(model, X, Y):.5f}")
    print(f"Outputs {model.predict(X).round(4)}, for targets {Y}")


if __name__ == "__main__":
    main()
