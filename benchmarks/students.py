"""Simulated students, who solve a small network with a calculator. This module does not use the package."""

import math
import random
from dataclasses import dataclass
from itertools import pairwise

# Each mistake that a student can make, and the cause that `tg.check` should report for it.
EXPECTED_CAUSES = {
    "negated error": "sign",
    "doubled loss": "factor",
    "no activation derivative": "missing-term",
    "no hidden activation derivative": "missing-term",
    "no input factor": "missing-term",
    "no bias": "missing-term",
    "divided by input": "divided",
    "first path only": "missing-path",
    "early update": "updated-weights",
    "net in place of out": "activation-derivative",
    "activation applied twice": "activation-derivative",
    "gradient ascent": "sign",
    "no learning rate": "factor",
    "log10": "logarithm",
}
ACTIVATION_DERIVATIVES = {
    "sigmoid": lambda out: out * (1 - out),
    "tanh": lambda out: 1 - out * out,
    "relu": lambda out: float(out > 0),
    "linear": lambda out: 1.0,
}


@dataclass
class Problem:
    """One training step of an MLP. `weights` is indexed by layer, neuron and input."""

    inputs: list[float]
    weights: list[list[list[float]]]
    biases: list[list[float]]
    hidden_activation: str
    output_activation: str
    loss_name: str
    target: int | list[float]
    learning_rate: float

    @property
    def weight_names(self):
        return [f"w{index + 1}" for index in range(len(flatten_layers(self.weights)))]


def flatten_layers(layers):
    return [number for layer in layers for row in layer for number in row]


def generate_problem(seed):
    rng = random.Random(seed)

    def draw_numbers(count, low=-90, high=90):
        return [(rng.randint(low, high) or 7) / 100 for _ in range(count)]

    output_activation, loss_name = rng.choice(
        [
            *[("sigmoid", "half_squared_error")] * 2,
            ("linear", "half_squared_error"),
            ("tanh", "mse"),
            ("sigmoid", "binary_cross_entropy"),
            ("softmax", "cross_entropy"),
            ("linear", "cross_entropy"),
        ]
    )
    output_count = rng.randint(2, 3) if loss_name == "cross_entropy" else rng.randint(1, 2)
    input_count = rng.randint(2, 3)
    hidden_sizes = [rng.randint(2, 3) for _ in range(rng.choice([1, 1, 2]))]
    layer_sizes = [input_count, *hidden_sizes, output_count]
    target = draw_numbers(output_count, 1, 99)
    if loss_name == "cross_entropy":
        target = rng.randrange(output_count)
    elif loss_name == "binary_cross_entropy":
        target = [round(probability) for probability in target]
    weights = [[draw_numbers(fan_in) for _ in range(fan_out)] for fan_in, fan_out in pairwise(layer_sizes)]
    hidden_activation = rng.choice(["sigmoid", "tanh", "relu"])
    learning_rate = rng.choice([0.1, 0.3, 0.5])
    inputs = draw_numbers(input_count, 10, 190)
    biases = [draw_numbers(size) for size in layer_sizes[1:]]
    return Problem(
        inputs, weights, biases, hidden_activation, output_activation, loss_name, target, learning_rate
    )


class Student:
    """Solves `problem` with `mistakes`, rounding each named number to `digits` significant digits.

    With `rounds_intermediates`, every product and exponential is rounded too.
    """

    def __init__(self, problem, digits=4, rounds_intermediates=False, mistakes=()):
        self.problem = problem
        self.digits = digits
        self.rounds_intermediates = rounds_intermediates
        self.mistakes = mistakes

    def compute_answers(self):
        """Return every value, gradient and new weight as a string, under the keys of a worksheet."""
        problem = self.problem
        nets, activations, loss = self._run_forward_pass(problem.weights)
        gradients = self._run_backward_pass(nets, activations)
        learning_rate = 1 if "no learning rate" in self.mistakes else problem.learning_rate
        if "gradient ascent" in self.mistakes:
            learning_rate = -learning_rate
        new_weights = [
            [
                [
                    self._round_result(weight - self._round_intermediate(learning_rate * gradient))
                    for weight, gradient in zip(weight_row, gradient_row)
                ]
                for weight_row, gradient_row in zip(layer_weights, layer_gradients)
            ]
            for layer_weights, layer_gradients in zip(problem.weights, gradients)
        ]
        _, _, new_loss = self._run_forward_pass(new_weights)
        answers = {"E_total": loss, "new E_total": new_loss}
        for layer_index, layer_nets in enumerate(nets):
            prefix = _get_neuron_prefix(layer_index, len(nets))
            for neuron_number, (net, out) in enumerate(zip(layer_nets, activations[layer_index + 1]), 1):
                answers |= {f"net_{prefix}{neuron_number}": net, f"out_{prefix}{neuron_number}": out}
        for prefix, layers in (("dE_total/d", gradients), ("new ", new_weights)):
            answers |= {prefix + name: x for name, x in zip(problem.weight_names, flatten_layers(layers))}
        return {key: f"{x:#.{self.digits}g}" if x else "0" for key, x in answers.items()}

    def _round_result(self, x):
        return float(f"{x:.{self.digits}g}")

    def _round_intermediate(self, x):
        return self._round_result(x) if self.rounds_intermediates else float(x)

    def _apply_activation(self, activation, net):
        if activation == "sigmoid":
            return 1 / self._round_intermediate(1 + self._round_intermediate(math.exp(-net)))
        return {"tanh": math.tanh(net), "relu": max(net, 0.0)}.get(activation, net)

    def _compute_softmax(self, logits):
        exponentials = [self._round_intermediate(math.exp(logit)) for logit in logits]
        denominator = self._round_intermediate(sum(exponentials))
        return [self._round_result(exponential / denominator) for exponential in exponentials]

    def _compute_probabilities(self, outputs):
        return outputs if self.problem.output_activation == "softmax" else self._compute_softmax(outputs)

    def _compute_net(self, weight_row, inputs, bias):
        net = sum(self._round_intermediate(weight * x) for weight, x in zip(weight_row, inputs))
        if "no bias" not in self.mistakes:
            net += bias
        return self._round_result(round(net, 14))  # a sum that cancels is exactly 0

    def _run_forward_pass(self, weights):
        """Return the nets by layer, the activations from the inputs on, and the loss at `weights`."""
        problem = self.problem
        nets = []
        activations = [problem.inputs]
        for layer_weights, biases in zip(weights, problem.biases):
            layer_nets = [
                self._compute_net(row, activations[-1], bias) for row, bias in zip(layer_weights, biases)
            ]
            activation = (
                problem.output_activation if layer_weights is weights[-1] else problem.hidden_activation
            )
            if activation == "softmax":
                outputs = self._compute_softmax(layer_nets)
            else:
                outputs = [self._round_result(self._apply_activation(activation, net)) for net in layer_nets]
            nets.append(layer_nets)
            activations.append(outputs)
        return nets, activations, self._round_result(self._compute_loss(activations[-1]))

    def _compute_loss(self, outputs):
        problem = self.problem
        log = math.log10 if "log10" in self.mistakes else math.log
        if problem.loss_name == "cross_entropy":
            return -log(self._compute_probabilities(outputs)[problem.target])
        pairs = list(zip(outputs, problem.target))
        if problem.loss_name == "binary_cross_entropy":
            terms = [-log(out if target else 1 - out) for out, target in pairs]
            return sum(map(self._round_intermediate, terms)) / len(terms)
        terms = [(out - target) ** 2 for out, target in pairs]
        return self._get_squared_error_scale() / 2 * sum(map(self._round_intermediate, terms))

    def _get_squared_error_scale(self):
        """Return the factor on Σ (out − target)² / 2."""
        scale = 2 / len(self.problem.target) if self.problem.loss_name == "mse" else 1
        return 2 * scale if "doubled loss" in self.mistakes else scale

    def _differentiate_activation(self, activation, net, out, is_hidden):
        if "no activation derivative" in self.mistakes:
            return 1.0
        if is_hidden and "no hidden activation derivative" in self.mistakes:
            return 1.0
        if activation in ("sigmoid", "tanh"):
            if "net in place of out" in self.mistakes:
                out = net
            elif "activation applied twice" in self.mistakes:
                out = self._apply_activation(activation, out)
        return self._round_result(ACTIVATION_DERIVATIVES[activation](out))

    def _compute_output_deltas(self, nets, outputs):
        """Return the gradient of the loss at each of `nets`, the pre-activations of `outputs`."""
        problem = self.problem
        if problem.loss_name == "cross_entropy":
            probabilities = self._compute_probabilities(outputs)
            return [
                probability - (index == problem.target) for index, probability in enumerate(probabilities)
            ]
        if problem.loss_name == "binary_cross_entropy":
            return [(out - target) / len(outputs) for out, target in zip(outputs, problem.target)]
        return [
            self._round_result(self._get_squared_error_scale() * (out - target))
            * self._differentiate_activation(problem.output_activation, net, out, is_hidden=False)
            for net, out, target in zip(nets, outputs, problem.target)
        ]

    def _get_input_factor(self, x):
        """Return the factor that the student uses for ∂net/∂weight, where the weight's input is `x`."""
        if "no input factor" in self.mistakes:
            return 1
        return 1 / x if x and "divided by input" in self.mistakes else x

    def _run_backward_pass(self, nets, activations):
        """Return the gradients, in the shape of the weights, from the results of `_run_forward_pass`."""
        sign = -1 if "negated error" in self.mistakes else 1
        deltas = [
            self._round_result(sign * delta)
            for delta in self._compute_output_deltas(nets[-1], activations[-1])
        ]
        gradients = []
        for layer_index in reversed(range(len(nets))):
            layer_inputs = activations[layer_index]
            layer_gradients = [
                [self._round_result(delta * self._get_input_factor(x)) for x in layer_inputs]
                for delta in deltas
            ]
            gradients.insert(0, layer_gradients)
            if layer_index > 0:
                layer_weights = self._get_backward_weights(layer_index, layer_gradients)
                deltas = self._propagate_deltas(deltas, layer_weights, nets[layer_index - 1], layer_inputs)
        return gradients

    def _get_backward_weights(self, layer_index, layer_gradients):
        """Return the weights of layer `layer_index` that the student propagates the deltas through."""
        learning_rate = self.problem.learning_rate if "early update" in self.mistakes else 0.0
        return [
            [self._round_result(weight - learning_rate * gradient) for weight, gradient in zip(*row_pair)]
            for row_pair in zip(self.problem.weights[layer_index], layer_gradients)
        ]

    def _propagate_deltas(self, deltas, layer_weights, hidden_nets, hidden_outputs):
        """Return the deltas at `hidden_nets`, from the `deltas` and `layer_weights` of the next layer."""
        paths = list(zip(deltas, layer_weights))
        if "first path only" in self.mistakes:
            paths = paths[:1]
        hidden_deltas = []
        for index, (net, out) in enumerate(zip(hidden_nets, hidden_outputs)):
            adjoint = self._round_result(
                sum(self._round_intermediate(delta * row[index]) for delta, row in paths)
            )
            partial = self._differentiate_activation(self.problem.hidden_activation, net, out, is_hidden=True)
            hidden_deltas.append(self._round_result(adjoint * partial))
        return hidden_deltas


def _get_neuron_prefix(layer_index, layer_count):
    """Return the start of a neuron's subscript, such as "h" for net_h1."""
    if layer_index + 1 == layer_count:
        return "o"
    return "h" if layer_count == 2 else f"h{layer_index + 1}_"
