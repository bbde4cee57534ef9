"""Backpropagation through time in a recurrent network with one unit.

The notation follows part 3 of Denny Britz's "Recurrent Neural Networks Tutorial"; the numbers are ours.
"""

import tinygrad_lite as tg
from tinygrad_lite import Value

INPUTS = [1, -0.5, 0.25, 0.8, -1]
TARGETS = [0.5, 0.1, -0.2, 0.6, -0.4]
WRT = "W"


def compute_states(inputs: list[float], initial_state: Value) -> list[Value]:
    """Return s = tanh(U x + W s) for each x in `inputs`, with the same U and W at every step."""
    U, W = Value(0.7, "U"), Value(0.9, "W")
    states = [initial_state]
    for t, x in enumerate(inputs, 1):
        net = (U * Value(x, f"x{t}") + W * states[-1]).named(f"net{t}")
        states.append(net.tanh().named(f"s{t}"))
    return states[1:]


def first_pass() -> Value:
    V = Value(1.2, "V")
    states = compute_states(INPUTS, Value(0, "s0"))
    outputs = [(V * state).named(f"o{t}") for t, state in enumerate(states, 1)]
    error: Value = tg.total([(output - target) ** 2 for output, target in zip(outputs, TARGETS)]) / 2
    return error.named("E")


def compute_state_gradient(step_count: int) -> float:
    """Return ∂(last state)/∂(initial state) after `step_count` steps, when every input is 1."""
    initial_state = Value(0, "s0")
    return tg.explain(compute_states([1] * step_count, initial_state)[-1], initial_state).value


def main() -> None:
    print(f"W is used at every step, so its gradient has a branch per step.\n{tg.explain(first_pass(), WRT)}")
    print("\nsteps  ∂(last state)/∂s0")
    for step_count in (1, 2, 5, 10, 20, 50):
        print(f"{step_count:5}  {compute_state_gradient(step_count):.4g}")


if __name__ == "__main__":
    main()
