"""A recurrent layer. Its graph is the network unrolled, so `backward()` is backpropagation through time."""

from collections.abc import Collection, Mapping, Sequence
from itertools import repeat

from ..core.fast_paths import apply_neurons, set_role
from ..core.node import Role
from ..core.value import Value
from ..transforms.control_flow import scan
from .activations import Activation, get_activation_function, get_activation_name, normalize_activation
from .arguments import as_count
from .initialization import check_weight_count, initialize_weights, resolve_generator
from .module import Module
from .roles import as_input_values, create_leaf, create_neuron_roles
from .rows import as_row_iterable
from .types import ObjectArray, TensorLike
from .vectorization import ArrayPrimitives, apply_array_activation, find_array_primitives


class RNN(Module):
    """Computes state = activation(U · x + W · state + biases) per time step, like PyTorch's one-layer RNN.

    Called on a sequence of steps with `n_in` inputs each, it returns the state of every step, or with
    `last=True` the final one. A state is a list of `n_hidden` Values, or a Value if `n_hidden` is 1.
    The initial state is 0, unless the call passes `state`.
    """

    _COMPARED_ATTRIBUTES = "activation", "last"
    _UNSAVED_ATTRIBUTES = "input_size", "hidden_size"

    def __init__(
        self,
        n_in: int,
        n_hidden: int,
        activation: Activation = "tanh",
        bias: bool = True,
        seed: int | None = None,
        *,
        last: bool = False,
    ) -> None:
        self.input_size = as_count(n_in, "n_in")
        self.hidden_size = as_count(n_hidden, "n_hidden")
        self.activation = normalize_activation(activation)
        self.last = last
        check_weight_count(self.hidden_size * (self.input_size + self.hidden_size))
        generator = resolve_generator(seed)
        self.U = initialize_weights((n_hidden, n_in), self.activation, generator)
        # Always Glorot, because He's gain is above 1 and would compound over the time steps.
        self.W = initialize_weights((n_hidden, n_hidden), "tanh", generator)
        # Only the sum of the two biases matters. PyTorch has both, so its files and its training need both.
        self.biases = [
            [
                create_leaf(0.0, Role("bias", f"b{matrix_name}{self._format_unit_suffix(j)}", 1, (j,)))
                for j in range(n_hidden)
            ]
            for matrix_name in (("U", "W") if bias else ())
        ]
        for matrix_name, matrix in (("U", self.U), ("W", self.W)):
            for j, row in enumerate(matrix):
                for k, weight in enumerate(row):
                    label = matrix_name if n_hidden == len(row) == 1 else f"{matrix_name}{j + 1}_{k + 1}"
                    set_role(weight, Role("weight", label, 1, (j, k)))

    def _format_unit_suffix(self, unit_index: int) -> str:
        return "" if self.hidden_size == 1 else f"_{unit_index + 1}"

    def forward(
        self, x: Collection[TensorLike], state: TensorLike | None = None
    ) -> Value | Sequence[Value | list[Value]]:
        if not hasattr(x, "__len__") or not len(x):
            raise ValueError(f"RNN expected a sequence of one or more steps, got {x!r:.50}")
        hidden_size = self.hidden_size
        initial_state = as_input_values(
            [0.0] * hidden_size if state is None else state, hidden_size, "RNN's state", "s0_"
        )
        biases: Sequence[Value | None] = [None] * hidden_size
        if self.biases:
            biases = [input_bias + hidden_bias for input_bias, hidden_bias in zip(*self.biases)]
        weights = [input_row + hidden_row for input_row, hidden_row in zip(self.U, self.W)]  # [U | W]
        inputs = [
            as_input_values(step_input, self.input_size, f"step {t} of the RNN", f"x{t}_")
            for t, step_input in enumerate(as_row_iterable(x), 1)
        ]
        product_count = len(inputs) * hidden_size * len(weights[0])
        if primitives := find_array_primitives(len(inputs), product_count, self.activation):
            states = self._compute_states_with_scan(primitives, inputs, initial_state, biases)
        else:
            states = self._compute_states_unrolled(weights, inputs, initial_state, biases)
        outputs = [step_state[0] if hidden_size == 1 else step_state for step_state in states]
        return outputs[-1] if self.last else outputs

    def _compute_states_unrolled(
        self,
        weights: list[list[Value]],
        inputs: list[list[Value]],
        state: list[Value],
        biases: Sequence[Value | None],
    ) -> list[list[Value]]:
        """Return the state after each step of `inputs`, starting from `state`. `weights` is [U | W]."""
        function = get_activation_function(self.activation)
        states = []
        for t, step_input in enumerate(inputs, 1):
            roles = [
                create_neuron_roles(f"_s{t}{self._format_unit_suffix(j)}", t, j)
                for j in range(self.hidden_size)
            ]
            state = apply_neurons(zip(weights, biases, repeat(function), roles), step_input + state)
            states.append(state)
        return states

    def _compute_states_with_scan(
        self,
        primitives: ArrayPrimitives,
        inputs: list[list[Value]],
        initial_state: list[Value],
        biases: Sequence[Value | None],
    ) -> list[list[Value]]:
        """Trace the recurrence over `inputs` as one `scan`. With `self.last`, return the final state only."""
        pack = primitives.pack_scalars
        function = get_activation_function(self.activation)
        W = pack(self.W)
        input_terms = pack(inputs) @ pack(self.U).T + pack([0.0 if bias is None else bias for bias in biases])

        def compute_step(state: ObjectArray, input_term: ObjectArray) -> tuple[ObjectArray, ObjectArray]:
            next_state = apply_array_activation(function, W @ state + input_term)
            return next_state, next_state

        final_state, states = scan(compute_step, pack(initial_state), input_terms)
        return [final_state.tolist()] if self.last else states.tolist()

    def _get_tensor_attributes(self) -> Mapping[str, object]:
        biases = dict(zip(("bias_ih_l0", "bias_hh_l0"), self.biases))
        return {"weight_ih_l0": self.U, "weight_hh_l0": self.W, **biases}

    def __repr__(self) -> str:
        return f"RNN({self.input_size} → {self.hidden_size}, {get_activation_name(self.activation)})"
