"""A gradient check that came out seven times too large, because it used another loss.

The figures are from a reader's question about the 3-2-2 network. The cause is deduced from them.
"""

from collections.abc import Callable

import tinygrad_lite as tg
from tinygrad_lite import Value, nn
from tinygrad_lite.examples.random_walk import INPUTS, TARGETS, build_network

type Loss = Callable[[list[Value], list[float]], Value]

WRT = "w5"


def log_loss(outputs: list[Value], targets: list[float]) -> Value:
    """The summed binary cross-entropy, which the reader differentiated numerically."""
    log_likelihood: Value = tg.total(
        [t * p.log() + (1 - t) * (1 - p).log() for p, t in zip(outputs, targets)]
    )
    return -log_likelihood


def build_error_function(loss: Loss) -> Callable[[Value], Value]:
    """Return the network's `loss` as a function of the weight w5."""

    def compute_error(w5: Value) -> Value:
        model = build_network()
        model.layers[0].neurons[0].w[2] = w5
        return loss(model(INPUTS), TARGETS)

    return compute_error


def compute_central_difference(loss: Loss, step_size: float = 1e-4) -> float:
    """Estimate the derivative of `loss` with respect to w5, at its initial value of 0.5."""
    compute_error = build_error_function(loss)
    return (compute_error(Value(0.5 + step_size)).data - compute_error(Value(0.5 - step_size)).data) / (
        2 * step_size
    )


def first_pass() -> Value:
    return nn.half_squared_error(build_network()(INPUTS), TARGETS)


def main() -> None:
    derivation = tg.explain(first_pass(), WRT)
    estimate = compute_central_difference(log_loss)
    ratio = estimate / derivation.value
    print(f"{derivation}\n\nThe reader's central difference is {estimate:.4g}: {ratio:.2f} times that.")
    print(tg.check(first_pass(), {"dE_total/dw5": f"{estimate:.4g}"}))
    print("\nEach loss passes against its own differences:")
    for loss in (nn.half_squared_error, log_loss):
        print(f"  {loss.__name__}, {tg.gradcheck(build_error_function(loss), 0.5)}")


if __name__ == "__main__":
    main()
