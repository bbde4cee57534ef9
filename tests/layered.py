"""Random MLPs in plain NumPy, with a manual backward pass into which a bug can be injected."""

import random

import numpy as np

# The function of Z, and its derivative as a function of Z and A.
ACTIVATIONS = {
    "tanh": (np.tanh, lambda Z, A: 1 - A**2),
    "sigmoid": (lambda Z: 1 / (1 + np.exp(-Z)), lambda Z, A: A * (1 - A)),
    "relu": (lambda Z: np.maximum(0, Z), lambda Z, A: Z > 0),
    "leaky": (lambda Z: np.where(Z > 0, Z, 0.1 * Z), lambda Z, A: np.where(Z > 0, 1, 0.1)),
}
# The cause that `check_backprop` should report for each bug, and the first array that the bug affects.
BUGS = {
    "no transpose": ("transpose", "dA"),
    "transposed result": ("transpose", "dW"),
    "other weights": ("wrong-array", "dA"),
    "other activations": ("wrong-array", "dW"),
    "wrong axis": ("axis", "db"),
    "no sum": ("axis", "db"),
    "no 1/m": ("factor", "dW"),
    "1/m twice": ("factor", "db"),
    "* for @": ("elementwise", "dA"),
    "no activation derivative": ("missing-term", "dZ"),
    "derivative applied to Z": ("activation-derivative", "dZ"),
    "sign": ("sign", "dZ"),
    "no penalty": ("missing-path", "dW"),
}


class Network:
    """A random MLP with a batch of `m` samples.

    If `size` is given, `m` and all layer sizes equal it, so that no bug causes a shape error.
    """

    def __init__(self, seed, size=None, dtype=float):
        rng = random.Random(seed)
        numpy_rng = np.random.default_rng(seed)
        self.depth = rng.randint(2, 3)
        self.m = size or rng.randint(1, 5)
        sizes = [size or rng.randint(1 + (k > 0), 4) for k in range(self.depth + 1)]
        self.samples_in_rows = rng.random() < 0.5
        # Whether 1/m is applied to dW and db, or to the last layer's dZ.
        self.averages_parameter_grads = rng.random() < 0.5
        self.hidden_activation = rng.choice(list(ACTIVATIONS))
        self.loss = rng.choice(["mse", "binary", "softmax"])
        self.weight_decay = rng.choice([0, 0.1])
        self.X = self.to_layout(numpy_rng.normal(size=(sizes[0], self.m)).astype(dtype))
        self.Y = self.to_layout(np.eye(sizes[-1], dtype=dtype)[:, numpy_rng.integers(sizes[-1], size=self.m)])
        self.params = {}
        for k in range(1, self.depth + 1):
            self.params[f"W{k}"] = self.to_layout(
                numpy_rng.normal(size=(sizes[k], sizes[k - 1])).astype(dtype)
            )
            bias = (numpy_rng.normal(size=(sizes[k], 1)) * rng.choice([0, 1, 1])).astype(dtype)
            self.params[f"b{k}"] = bias.ravel() if self.samples_in_rows else bias

    def to_layout(self, matrix):
        """Convert `matrix` from the layout with one sample per column to this network's layout."""
        return matrix.T if self.samples_in_rows else matrix

    def forward(self, params):
        """Return the loss, and every Z and A by name."""
        A = self.X
        cache = {"A0": A}
        for k in range(1, self.depth + 1):
            W, b = params[f"W{k}"], params[f"b{k}"]
            Z = cache[f"Z{k}"] = A @ W + b if self.samples_in_rows else np.dot(W, A) + b
            if k < self.depth or self.loss != "softmax":
                A = ACTIVATIONS[self.hidden_activation if k < self.depth else "sigmoid"][0](Z)
            else:
                exponentials = np.exp(Z - Z.max(axis=int(self.samples_in_rows), keepdims=True))
                A = exponentials / exponentials.sum(axis=int(self.samples_in_rows), keepdims=True)
            cache[f"A{k}"] = A
        if self.loss == "mse":
            total_loss = 0.5 * np.sum((A - self.Y) ** 2)
        else:
            total_loss = -np.sum(
                self.Y * np.log(A) + ((1 - self.Y) * np.log(1 - A) if self.loss == "binary" else 0)
            )
        penalty = (
            sum(np.sum(params[f"W{k}"] ** 2) for k in range(1, self.depth + 1)) if self.weight_decay else 0
        )
        return total_loss / self.m + self.weight_decay / 2 * penalty, cache

    def backward(self, bug=None, bug_layer=None):
        """Return the gradients by name, with `bug` (a key of BUGS) injected in layer number `bug_layer`."""
        _, cache = self.forward(self.params)
        grads = {}
        output_divisor, parameter_divisor = (1, self.m) if self.averages_parameter_grads else (self.m, 1)
        A = cache[f"A{self.depth}"]
        dZ = (A - self.Y) / output_divisor * (A * (1 - A) if self.loss == "mse" else 1)
        for k in range(self.depth, 0, -1):
            active_bug = bug if k == bug_layer else None
            dZ = grads[f"dZ{k}"] = -dZ if active_bug == "sign" else dZ
            layer_input = cache[f"A{k}" if active_bug == "other activations" else f"A{k - 1}"]
            dW = (layer_input.T @ dZ if self.samples_in_rows else dZ @ layer_input.T) / parameter_divisor
            if active_bug == "no 1/m":
                dW = dW * self.m
            if active_bug != "no penalty":
                dW = dW + self.weight_decay * self.params[f"W{k}"]
            grads[f"dW{k}"] = dW.T if active_bug == "transposed result" else dW
            sample_axis = 0 if self.samples_in_rows else 1
            sum_axis = 1 - sample_axis if active_bug == "wrong axis" else sample_axis
            db = dZ if active_bug == "no sum" else dZ.sum(sum_axis).reshape(self.params[f"b{k}"].shape)
            grads[f"db{k}"] = db / parameter_divisor / (self.m if active_bug == "1/m twice" else 1)
            if k > 1:
                grads[f"dA{k - 1}"], dZ = self._backpropagate(
                    dZ, k - 1, cache, bug if k - 1 == bug_layer else None
                )
        return grads

    def _backpropagate(self, next_dZ, layer, cache, bug):
        """Return dA and dZ of layer number `layer`, given the dZ of the next layer."""
        W = self.params[f"W{layer}" if bug == "other weights" else f"W{layer + 1}"]
        if bug != "no transpose":
            W = W.T
        if bug == "* for @":
            dA = W * next_dZ
        elif self.samples_in_rows:
            dA = next_dZ @ W
        else:
            dA = W @ next_dZ
        Z, A = cache[f"Z{layer}"], cache[f"A{layer}"]
        if bug == "no activation derivative":
            derivative = 1
        elif bug == "derivative applied to Z":
            derivative = Z * (1 - Z)
        else:
            derivative = ACTIVATIONS[self.hidden_activation][1](Z, A)
        return dA, (dA * derivative).astype(dA.dtype)
