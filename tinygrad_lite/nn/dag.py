"""A network whose neurons are connected as an arbitrary directed acyclic graph."""

import graphlib
from collections.abc import Hashable, Iterable, Mapping, Sequence

from ..core.fast_paths import apply_neurons, set_role
from ..core.node import Role
from ..core.value import Value
from .activations import (
    SOFTMAX,
    Activation,
    get_activation_function,
    get_activation_name,
    normalize_activation,
)
from .initialization import as_parameters, initialize_weights, resolve_generator
from .module import Module
from .roles import NeuronRoles, apply_softmax, as_input_values, create_leaf, create_neuron_roles
from .types import TensorLike

type Unit = Hashable
type Link = tuple[Unit, Unit]


class DAG(Module):
    """Units connected by `links`: a list of (from, to) pairs, or a dict from those to initial weights.

    `inputs` defaults to the units with no incoming link, and `outputs` to those with no outgoing link,
    each in order of first occurrence. Unit u has `net_u` and `out_u`, and link (u, v) has weight `w_u_v`.
    """

    _COMPARED_ATTRIBUTES = "inputs", "outputs", "activation", "output_activation"
    _UNSAVED_ATTRIBUTES = "n_in", "_roles"

    def __init__(
        self,
        links: Iterable[Link] | Mapping[Link, float | Value],
        activation: Activation = "tanh",
        output_activation: Activation = "linear",
        bias: bool = True,
        seed: int | None = None,
        *,
        inputs: Sequence[Unit] | None = None,
        outputs: Sequence[Unit] | None = None,
    ) -> None:
        predecessors = _build_predecessor_lists(links)
        units_with_successors = {source for sources in predecessors.values() for source in sources}
        source_units = [unit for unit in predecessors if not predecessors[unit]]
        sink_units = [unit for unit in predecessors if unit not in units_with_successors]
        self.inputs = source_units if inputs is None else list(inputs)
        self.outputs = sink_units if outputs is None else list(outputs)
        computed_units = [unit for unit in _sort_units(predecessors) if predecessors[unit]]
        if len(self.inputs) != len(source_units) or set(self.inputs) != set(source_units):
            raise ValueError(
                f"expected inputs to be the units with no incoming link, {source_units}, got {self.inputs}"
            )
        if not self.outputs or not set(self.outputs) <= set(computed_units):
            raise ValueError(f"expected outputs among {computed_units}, got {self.outputs}")

        self.activation = normalize_activation(activation)
        self.output_activation = normalize_activation(output_activation, len(self.outputs))
        if self.output_activation == SOFTMAX and not units_with_successors.isdisjoint(self.outputs):
            raise ValueError(
                f'output_activation="softmax" needs outputs with no outgoing link, got {self.outputs}'
            )
        self.n_in = len(self.inputs)
        self.weights: dict[Unit, dict[Unit, Value]] = {}
        self._roles: dict[Unit, NeuronRoles] = {}
        generator = resolve_generator(seed)
        depths: dict[Unit, int] = {}
        for unit_index, unit in enumerate(computed_units):
            sources = predecessors[unit]
            if isinstance(links, Mapping):
                initial_weights = [links[source, unit] for source in sources]
                weights = as_parameters(initial_weights, len(sources), f"the weights into unit {unit}")
            else:
                [weights] = initialize_weights((1, len(sources)), self._get_activation(unit), generator)
            self.weights[unit] = dict(zip(sources, weights))
            depths[unit] = 1 + max(depths.get(source, 0) for source in sources)
            self._roles[unit] = create_neuron_roles(f"_{unit}", depths[unit], unit_index)
            for i, (source, weight) in enumerate(self.weights[unit].items()):
                set_role(weight, Role("weight", f"w_{source}_{unit}", depths[unit], (unit_index, i)))
        self.biases = {
            unit: create_leaf(0.0, Role("bias", f"b_{unit}", depths[unit], (unit_index,)))
            for unit_index, unit in enumerate(computed_units)
            if bias
        }

    def _get_activation(self, unit: Unit) -> Activation:
        return self.output_activation if unit in self.outputs else self.activation

    def forward(self, x: TensorLike) -> Value | list[Value]:
        unit_outputs = dict(zip(self.inputs, as_input_values(x, self.n_in, "DAG")))
        for unit, weights in self.weights.items():
            activation = get_activation_function(self._get_activation(unit))
            neuron = list(weights.values()), self.biases.get(unit), activation, self._roles[unit]
            [unit_outputs[unit]] = apply_neurons([neuron], [unit_outputs[source] for source in weights])
        outputs = [unit_outputs[unit] for unit in self.outputs]
        if self.output_activation == SOFTMAX:
            return apply_softmax(outputs, [self._roles[unit] for unit in self.outputs])
        return outputs[0] if len(outputs) == 1 else outputs

    def __repr__(self) -> str:
        hidden_summary = f"{len(self.weights) - len(self.outputs)} {get_activation_name(self.activation)}"
        output_summary = f"{len(self.outputs)} {get_activation_name(self.output_activation)}"
        return f"DAG({self.n_in} inputs, {hidden_summary}, {output_summary})"


def _build_predecessor_lists(links: Iterable[Link]) -> dict[Unit, list[Unit]]:
    """Validate `links`, and map each unit to the sources of its incoming links."""
    predecessors: dict[Unit, list[Unit]] = {}
    for link in links:
        if not isinstance(link, (tuple, list)) or len(link) != 2:
            raise ValueError(f"expected each link as a (from, to) pair, got {link!r}")
        source, destination = link
        predecessors.setdefault(source, [])
        if source in predecessors.setdefault(destination, []):
            raise ValueError(f"the link {link!r} is listed twice")
        predecessors[destination].append(source)
    if not predecessors:
        raise ValueError("expected one or more links, got none")
    return predecessors


def _sort_units(predecessors: dict[Unit, list[Unit]]) -> list[Unit]:
    """Return the units in topological order, or raise ValueError if `predecessors` has a cycle."""
    try:
        return list(graphlib.TopologicalSorter(predecessors).static_order())
    except graphlib.CycleError as error:
        raise ValueError(f"the links form a cycle: {' → '.join(map(str, error.args[1]))}") from None
