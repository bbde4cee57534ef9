"""One neuron per layer, where gradients vanish. The set-up follows Andre Ye's; the numbers are ours."""

import tinygrad_lite as tg
from tinygrad_lite import Value, nn

WRT = "w1"


def compute_loss(weights: list[float], biases: list[float], x: float, target: float) -> Value:
    model = nn.MLP(
        1, [1] * len(weights), "sigmoid", "sigmoid", weights=[[[w]] for w in weights], biases=biases
    )
    return nn.mse(model(x), target)


def first_pass() -> Value:
    return compute_loss([0.8, -1.2, 0.6, 1.5], [0.1, 0.3, -0.2, 0.05], x=1.5, target=0.25)


def compute_first_and_last_gradients(depth: int) -> tuple[float, float]:
    """Return the gradients of the first and the last of `depth` weights, when every weight is 1."""
    error = compute_loss([1] * depth, [0] * depth, x=1, target=0)
    return tg.explain(error, "w1").value, tg.explain(error, f"w{depth}").value


def main() -> None:
    print(tg.explain(first_pass(), WRT, expand=True))
    print("\nEach sigmoid multiplies the gradient by 0.25 at most.\ndepth  first weight  last weight")
    for depth in (1, 2, 5, 10, 20, 50):
        first_gradient, last_gradient = compute_first_and_last_gradients(depth)
        print(f"{depth:5}  {first_gradient:12.4g}  {last_gradient:11.4g}")


if __name__ == "__main__":
    main()
