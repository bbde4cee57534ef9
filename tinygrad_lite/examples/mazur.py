"""The 2-2-2 network of Matt Mazur's "A Step by Step Backpropagation Example" (2015).

Each layer has one shared bias, which is never updated.
"""

import tinygrad_lite as tg
from tinygrad_lite import Value, nn

INPUTS = [0.05, 0.10]
TARGETS = [0.01, 0.99]
LEARNING_RATE = 0.5
WRT = "w5"
TRAINED_WEIGHTS = [f"w{number}" for number in range(1, 9)]


def build_network() -> nn.MLP:
    weights = [[[0.15, 0.20], [0.25, 0.30]], [[0.40, 0.45], [0.50, 0.55]]]
    return nn.MLP(2, [2, 2], "sigmoid", "sigmoid", bias="shared", weights=weights, biases=[0.35, 0.60])


def first_pass() -> Value:
    return compute_error(build_network())


def compute_error(model: nn.MLP) -> Value:
    return nn.half_squared_error(model(INPUTS), TARGETS)


def get_trained_weights(model: nn.MLP) -> list[Value]:
    return [parameter for parameter in model.parameters() if parameter.label in TRAINED_WEIGHTS]


def train_model(model: nn.MLP, step_count: int) -> nn.History:
    optimizer = nn.SGD(get_trained_weights(model), lr=LEARNING_RATE)
    return nn.fit(
        model, [INPUTS], [TARGETS], loss=nn.half_squared_error, optimizer=optimizer, epochs=step_count
    )


def main() -> None:
    model = build_network()
    print(f"Mazur's 2-2-2 network: inputs {INPUTS}, targets {TARGETS}\n\nForward pass")
    hidden = model.layers[0](INPUTS)
    outputs = model.layers[1](hidden)
    for out in (*hidden, *outputs):
        [net] = out.operands
        print(f"  {net.label} = {net:.4f}   {out.label} = {out:.4f}")
    error = nn.half_squared_error(outputs, TARGETS)
    print(f"  E_total = {error:.4f}")
    print(f"\nAn output weight\n{tg.explain(error, 'w5')}\n\nA hidden weight\n{tg.explain(error, 'w1')}")

    error.backward()
    snapshots = [(weight, weight.data, weight.grad) for weight in get_trained_weights(model)]
    train_model(model, 1)
    print(f"\nWeight update: w − {LEARNING_RATE} × ∂E_total/∂w")
    for weight, old_data, grad in snapshots:
        grad_text = f"(−{-grad:.6f})" if grad < 0 else f"{grad:.6f}"
        print(f"  {weight.label} = {old_data:.2f} − {LEARNING_RATE} × {grad_text} = {weight:.6f}")
    print(f"  E_total is now {compute_error(model):.9f}")
    train_model(model, 9_999)
    output_1, output_2 = model.predict(INPUTS)
    error = compute_error(model)
    print(f"\nAfter 10,000 steps: E_total = {error:.10f}, outputs {output_1:.6f} and {output_2:.6f}")


if __name__ == "__main__":
    main()
