"""Neurons, fully connected layers, and sequences of layers.

They label their Values as the textbooks do: inputs i1, i2, …, weights w1, w2, …, and `net_h1` and
`out_h1` for the pre-activation and the output of neuron h1.
"""

import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Literal

import numpy as np

from ..core import ops
from ..core.backward import topological_order
from ..core.fast_paths import apply_neurons, find_leaves, set_role
from ..core.node import Role
from ..core.value import Value
from ..transforms.pytree import flatten_numbers
from ..transforms.tables import Array
from .activations import (
    SOFTMAX,
    Activation,
    get_activation_function,
    get_activation_name,
    normalize_activation,
)
from .arguments import as_count
from .initialization import Seed, as_parameters, check_weight_count, initialize_weights, resolve_generator
from .losses import binary_cross_entropy_with_logits
from .module import Module
from .roles import apply_softmax, as_input_values, create_neuron_roles
from .types import Scalar, TensorLike
from .vectorization import apply_array_activation, find_array_primitives

type BiasMode = bool | Literal["shared"] | None
type RowFunction = Callable[..., object]


class Neuron(Module):
    """Computes activation(w · x + b) for `n_in` inputs.

    `bias` is True for a bias that starts at 0, False for no bias, or the initial value. The initial weights
    are `weights`, or else random from `seed`.
    """

    _COMPARED_ATTRIBUTES = ("activation",)
    _UNSAVED_ATTRIBUTES = "n_in", "_roles"

    def __init__(
        self,
        n_in: int,
        activation: Activation = "tanh",
        bias: bool | float | Value | None = True,
        seed: Seed = None,
        *,
        weights: Sequence[Scalar] | None = None,
    ) -> None:
        self.n_in = as_count(n_in, "n_in")
        self.activation = normalize_activation(activation)
        [self.w] = initialize_weights(
            (1, n_in), self.activation, seed, None if weights is None else [weights]
        )
        self.b: Value | None = None
        if bias is not None and bias is not False:
            [self.b] = as_parameters(0.0 if bias is True else bias, 1, "the bias")
        self._assign_roles("", first_weight_number=1, bias_label="b", layer_number=1, neuron_index=0)

    def _assign_roles(
        self, suffix: str, first_weight_number: int, bias_label: str, layer_number: int, neuron_index: int
    ) -> None:
        """Label this neuron as number `neuron_index` of layer `layer_number`. Explicit labels are kept.

        `suffix` follows "net" and "out", and the weights are numbered from `first_weight_number`.
        """
        self._roles = create_neuron_roles(suffix, layer_number, neuron_index)
        for i, weight in enumerate(self.w):
            set_role(weight, Role("weight", f"w{first_weight_number + i}", layer_number, (neuron_index, i)))
        if self.b is not None:
            set_role(self.b, Role("bias", bias_label, layer_number, (neuron_index,)))

    def forward(self, x: TensorLike) -> Value:
        neuron = self.w, self.b, get_activation_function(self.activation), self._roles
        return apply_neurons([neuron], as_input_values(x, len(self.w), "Neuron"))[0]

    def _get_tensor_attributes(self) -> Mapping[str, object]:
        return _collect_linear_tensors([self])

    def _find_untrainable_values(self, parameters: set[Value]) -> list[Value]:
        """A computed weight is trainable if it depends on one of `parameters`, as in a hypernetwork."""
        untrainable_weights = [
            weight
            for weight in (*self.w, self.b)
            if isinstance(weight, Value)
            and weight.op is not None
            and parameters.isdisjoint(find_leaves(topological_order(weight)))
        ]
        return super()._find_untrainable_values(parameters) + untrainable_weights

    def __repr__(self) -> str:
        return f"Neuron({self.n_in}, {get_activation_name(self.activation)})"


def _collect_linear_tensors(neurons: list[Neuron]) -> Mapping[str, object]:
    """Return the parameters of `neurons` in the layout of `torch.nn.Linear`."""
    return {"weight": [neuron.w for neuron in neurons], "bias": [neuron.b for neuron in neurons]}


class Layer(Module):
    """`n_out` neurons that share `n_in` inputs. It returns a Value for one neuron, and a list for several.

    `bias` is True for one per neuron, "shared" for one per layer, or False for none. `weights` has a row
    of initial values per neuron, and `biases` a number per bias. The neurons are labelled `name` plus 1, 2, …
    """

    _UNSAVED_ATTRIBUTES = "n_in", "n_out", "_has_shared_bias"

    def __init__(
        self,
        n_in: int,
        n_out: int,
        activation: Activation = "tanh",
        bias: BiasMode = True,
        seed: Seed = None,
        *,
        weights: Iterable[TensorLike] | None = None,
        biases: TensorLike | None = None,
        name: str = "o",
    ) -> None:
        self.n_in = as_count(n_in, "n_in")
        self.n_out = as_count(n_out, "n_out")
        if bias not in (True, False, None, "shared"):
            raise ValueError(
                f'expected True, False or "shared" for bias, got {bias!r}; pass initial values as biases='
            )
        activation = normalize_activation(activation, self.n_out)
        weight_rows = initialize_weights((n_out, n_in), activation, seed, weights)
        bias_count = n_out if bias else 0
        if bias == "shared":
            bias_count = 1
        initial_biases = [0.0] * bias_count if biases is None else biases
        bias_values = as_parameters(initial_biases, bias_count, "the layer's biases")
        self.neurons = [
            Neuron(n_in, bias=bias_values[i % bias_count] if bias_count else None, weights=weight_row)
            for i, weight_row in enumerate(weight_rows)
        ]
        for neuron in self.neurons:
            neuron.activation = activation  # Neuron's constructor would reject a softmax
        self._has_shared_bias = bias == "shared"
        self._assign_roles(name, first_weight_number=1, layer_number=1)

    def _assign_roles(self, neuron_prefix: str, first_weight_number: int, layer_number: int) -> None:
        """Label the neurons `neuron_prefix` plus 1, 2, …, and the weights from `first_weight_number`."""
        for i, neuron in enumerate(self.neurons):
            suffix = f"_{neuron_prefix}{i + 1}"
            bias_label = f"b{layer_number}" if self._has_shared_bias else f"b{suffix}"
            neuron._assign_roles(suffix, first_weight_number + i * self.n_in, bias_label, layer_number, i)

    def forward(self, x: TensorLike) -> Value | list[Value]:
        neurons = self.neurons
        inputs = as_input_values(x, self.n_in, "Layer")
        # The user may have replaced a neuron, or changed the activation of one.
        activation = neurons[0].activation
        function = get_activation_function(activation)
        builtin_neurons = [
            (
                neuron.w,
                neuron.b,
                function if neuron.activation is activation else get_activation_function(neuron.activation),
                neuron._roles,
            )
            for neuron in neurons
            if type(neuron) is Neuron
        ]
        primitives = find_array_primitives(self.n_in, 0, "linear" if activation == SOFTMAX else activation)
        outputs: list[Value]
        if primitives and all(
            type(neuron) is Neuron and neuron.activation is activation for neuron in neurons
        ):
            pack = primitives.pack_scalars
            products = pack([neuron.w for neuron in neurons]) @ pack(inputs)
            preactivations = products + pack([0.0 if neuron.b is None else neuron.b for neuron in neurons])
            outputs = apply_array_activation(function, preactivations).tolist()
        elif len(builtin_neurons) == len(neurons):
            outputs = apply_neurons(builtin_neurons, inputs)
        else:
            outputs = [neuron(inputs) for neuron in neurons]
        if activation == SOFTMAX:
            return apply_softmax(outputs, [neuron._roles for neuron in neurons])
        return outputs[0] if len(outputs) == 1 else outputs

    def _get_tensor_attributes(self) -> Mapping[str, object]:
        return _collect_linear_tensors(self.neurons)

    def __repr__(self) -> str:
        activation_names = dict.fromkeys(get_activation_name(neuron.activation) for neuron in self.neurons)
        return f"{type(self).__name__}({self.n_in} → {self.n_out}, {'/'.join(activation_names)})"


class Sequential(Module):
    """Applies `layers`, which are modules or functions of one row, in order.

    Each Layer among them is relabelled as in an MLP.
    """

    def __init__(self, *layers: RowFunction | Iterable[RowFunction]) -> None:
        is_single_list = len(layers) == 1 and isinstance(layers[0], (list, tuple))
        self.layers: list[Any] = list(layers)
        if is_single_list:
            self.layers = list(self.layers[0])
        if not self.layers or not all(map(callable, self.layers)):
            raise TypeError(f"Sequential needs one or more modules or functions, got {self.layers!r:.80}")
        dense_layers = [layer for layer in self.layers if isinstance(layer, Layer)]
        first_weight_number = 1
        for layer_number, layer in enumerate(dense_layers, 1):
            neuron_prefix = _get_neuron_prefix(layer_number, len(dense_layers))
            layer._assign_roles(neuron_prefix, first_weight_number, layer_number)
            first_weight_number += layer.n_in * layer.n_out

    @property
    def n_in(self) -> int | None:
        return getattr(self.layers[0], "n_in", None)

    def forward(self, x: Any) -> Any:
        for layer in self.layers:
            x = layer(x)
        return x

    def _get_tensor_attributes(self) -> Mapping[str, object]:
        return {str(index): layer for index, layer in enumerate(self.layers)}

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(map(repr, self.layers))})"


def _get_neuron_prefix(layer_number: int, layer_count: int) -> str:
    """Return "o" for the output layer, "h" for a single hidden layer, and otherwise "h1_", "h2_", …"""
    if layer_number == layer_count:
        return "o"
    return "h" if layer_count == 2 else f"h{layer_number}_"


class MLP(Sequential):
    """Fully connected layers on `n_in` inputs. `sizes` has their sizes, the last being the output layer's.

    `weights[layer][neuron]` and `biases[layer]` give initial values. Otherwise the weights are random,
    from `seed` or else from `random.seed`, and the biases are 0. `bias` is as for `Layer`.
    """

    def __init__(
        self,
        n_in: int,
        sizes: Sequence[int],
        activation: Activation = "tanh",
        output_activation: Activation = "linear",
        bias: BiasMode = True,
        seed: Seed = None,
        *,
        weights: Sequence[Iterable[TensorLike]] | Array | None = None,
        biases: Sequence[TensorLike] | Array | None = None,
    ) -> None:
        if not hasattr(sizes, "__len__") or isinstance(sizes, str) or not len(sizes):
            raise ValueError(f"expected a list of layer sizes, such as [4, 1], got {sizes!r}")
        for argument_name, initial_values in (("weights", weights), ("biases", biases)):
            if initial_values is not None and len(initial_values) != len(sizes):
                raise ValueError(
                    f"expected {argument_name} for {len(sizes)} layer(s), got {len(initial_values)}"
                )
        widths = [as_count(n_in, "n_in"), *(as_count(size, "a layer's size") for size in sizes)]
        check_weight_count(sum(map(operator.mul, widths, widths[1:])))
        generator = resolve_generator(seed)
        hidden_activation = normalize_activation(activation, output_count=2)  # each Layer checks its size
        activations = [hidden_activation] * (len(sizes) - 1) + [output_activation]
        layers = [
            Layer(
                widths[i],
                widths[i + 1],
                activations[i],
                bias,
                generator,
                weights=None if weights is None else weights[i],
                biases=None if biases is None else biases[i],
            )
            for i in range(len(sizes))
        ]
        super().__init__(layers)

    def _get_tensor_attributes(self) -> Mapping[str, object]:
        return vars(self)


class Flatten(Module):
    """Flattens nested lists into one list, to connect a Conv2d or an RNN to a Layer."""

    def forward(self, x: TensorLike) -> list[Scalar]:
        return flatten_numbers(x, "the input")[0]

    def __repr__(self) -> str:
        return "Flatten()"


class LogisticRegression(Layer):
    """One linear neuron that returns a logit. `fit` trains it with the binary cross-entropy."""

    default_loss = staticmethod(binary_cross_entropy_with_logits)

    def __init__(self, n_in: int, seed: Seed = None) -> None:
        super().__init__(n_in, 1, "linear", seed=seed)

    def predict_proba(self, X: TensorLike) -> Array:
        """Return the probability of class 1 for each row of `X`."""
        return np.asarray(ops.sigmoid(self.predict(X)))
