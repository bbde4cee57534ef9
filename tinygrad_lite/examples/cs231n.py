"""The 3-4-4-1 network of Stanford's CS231n notes, "Neural Networks Part 1". The numbers are ours."""

import tinygrad_lite as tg
from tinygrad_lite import Value, nn

INPUTS = [0.5, -1, 2]
TARGET = 1
WRT = "w1"


def build_network() -> nn.MLP:
    model = nn.MLP(3, [4, 4, 1], activation="sigmoid")
    neurons = [neuron for layer in model.layers for neuron in layer.neurons]
    parameters = [weight for neuron in neurons for weight in neuron.w] + [neuron.b for neuron in neurons]
    for position, parameter in enumerate(parameters, 1):
        parameter.data = (37 * position % 101 - 50) / 50  # pseudorandom, from −1 to 1, with two decimals
    return model


def first_pass() -> Value:
    return nn.half_squared_error(build_network()(INPUTS), TARGET)


def main() -> None:
    model = build_network()
    print(f"{model} has {len(model.parameters())} parameters.\n")
    print(tg.explain(first_pass(), WRT))


if __name__ == "__main__":
    main()
