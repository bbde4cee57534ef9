"""Attaches to a network's Values the roles and textbook labels that derivations and diagrams show."""

from collections.abc import Iterable
from functools import lru_cache

from ..core import functions
from ..core.fast_paths import set_role
from ..core.floats import as_list
from ..core.node import Role
from ..core.value import Value

type NeuronRoles = tuple[Role, Role]  # of the pre-activation `net` and of the output `out`

_VALUE_TYPE_SET = {Value}


def create_leaf(data: float, role: Role) -> Value:
    leaf = Value(data)
    set_role(leaf, role)
    return leaf


def create_neuron_roles(suffix: str, layer_number: int, *index: int) -> NeuronRoles:
    """Return the roles `net{suffix}` and `out{suffix}` of the neuron at `index` in layer `layer_number`."""
    return Role("net", f"net{suffix}", layer_number, index), Role("out", f"out{suffix}", layer_number, index)


def apply_softmax(logits: list[Value], neuron_roles: Iterable[NeuronRoles]) -> list[Value]:
    """Return the softmax of `logits`, and give each probability the output role from `neuron_roles`."""
    probabilities: list[Value] = functions.softmax(logits)
    for probability, (_, output_role) in zip(probabilities, neuron_roles):
        set_role(probability, output_role)
    return probabilities


@lru_cache(maxsize=64)
def _create_input_roles(label_prefix: str, input_count: int) -> list[Role]:
    return [Role("input", f"{label_prefix}{i + 1}", 0, (i,)) for i in range(input_count)]


def as_input_values(row: object, input_count: int, layer_name: str, label_prefix: str = "i") -> list[Value]:
    """Convert `row` to `input_count` Values. Error messages name `layer_name`.

    Plain numbers become leaves that are labelled with `label_prefix` and their position from 1.
    """
    if type(row) is list:
        inputs = row
    elif isinstance(row, (str, bytes, dict, set)):
        raise TypeError(
            f"{layer_name} expected a sequence of {input_count} number(s), got {type(row).__name__}"
        )
    elif hasattr(row, "__iter__") and getattr(row, "ndim", True):
        inputs = as_list(row, layer_name)
    else:
        inputs = [row]
    if len(inputs) != input_count:
        raise ValueError(f"{layer_name} expected {input_count} input(s), got {len(inputs)}")
    if _VALUE_TYPE_SET.issuperset(map(type, inputs)):
        return list(inputs)
    return [
        scalar if isinstance(scalar, Value) else create_leaf(scalar, role)
        for scalar, role in zip(inputs, _create_input_roles(label_prefix, input_count))
    ]
