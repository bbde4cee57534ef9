"""Converts an optimiser's hyperparameters and state to and from the metadata of a saved model."""

from collections.abc import Callable
from functools import partial
from typing import TypedDict

import numpy as np

from ...core.fast_paths import get_numbers, set_numbers
from ...core.value import Value
from ..analysis.access_analysis import AccessAnalysis
from ..analysis.accesses import Reference
from ..optimizers import Optimizer
from ..plain_data import decode_data, encode_data, is_plain_data

_BUILTIN_ATTRIBUTES = {"lr", "steps", "state", "momentum", "weight_decay", "betas", "eps"}


class SavedOptimizer(TypedDict):
    """An optimiser in a file: its class name as `kind`, and in `data` an encoded dict with these keys.

    - "places": the sorted indices of its parameters; see `_index_parameters`.
    - "others": the data of its parameters that are not in the model.
    - "attributes": its attributes by name. The columns of "state" are in the order of "places".
    """

    kind: str
    data: object


def get_data_attributes(optimizer: Optimizer) -> list[str]:
    """Return the names of the instance attributes of `optimizer` that hold plain data."""
    return [name for name, value in getattr(optimizer, "__dict__", {}).items() if is_plain_data(value)]


def find_read_attributes(optimizer: Optimizer) -> set[str]:
    """Return the attribute names of the built-in optimisers, and those that a subclass's methods read."""
    analysis = AccessAnalysis(optimizer)
    for name in dir(type(optimizer)):
        if not name.startswith("__") and analysis.is_user_code(getattr(type(optimizer), name)):
            analysis.mark_escaped(analysis.read_attribute((Reference(optimizer, "model"),), name))
    return _BUILTIN_ATTRIBUTES | {
        name for name in get_data_attributes(optimizer) if analysis.accesses.is_read(optimizer, name)
    }


def _check_optimizer_type(optimizer: object) -> None:
    if not isinstance(optimizer, Optimizer):
        raise TypeError(f"expected an nn.Optimizer, got {optimizer!r:.50}")


def _index_parameters(
    parameters: list[Value], model_parameters: list[Value]
) -> tuple[list[int], list[Value]]:
    """Return the index of each of `parameters`, and those of them that are not in `model_parameters`.

    The indices refer to `model_parameters` followed by those external parameters.
    """
    indices = {parameter: index for index, parameter in enumerate(model_parameters)}
    external_parameters = [parameter for parameter in parameters if parameter not in indices]
    for index, parameter in enumerate(external_parameters, len(model_parameters)):
        indices[parameter] = index
    return [indices[parameter] for parameter in parameters], external_parameters


def encode_optimizer(
    optimizer: Optimizer, model_parameters: list[Value], attribute_names: set[str]
) -> SavedOptimizer:
    """Encode the state and the `attribute_names` of `optimizer`, which trains some of `model_parameters`."""
    _check_optimizer_type(optimizer)
    indices, external_parameters = _index_parameters(optimizer.params, model_parameters)
    attributes = {
        name: value
        for name, value in vars(optimizer).items()
        if name in attribute_names and is_plain_data(value)
    }
    attributes["state"] = optimizer.state[:, np.argsort(indices)]
    data = {"places": np.sort(indices), "others": get_numbers(external_parameters), "attributes": attributes}
    return {"kind": type(optimizer).__name__, "data": encode_data(data)}


def prepare_optimizer_load(
    optimizer: Optimizer, model_parameters: list[Value], saved: SavedOptimizer, skipped_parameters: set[Value]
) -> list[Callable[[], None]]:
    """Validate `saved` against `optimizer`, and return the assignments that restore it.

    `skipped_parameters` are those of the model that an older file lacks. Their state is initialised to 0.
    """
    _check_optimizer_type(optimizer)
    data = decode_data(saved["data"])
    saved_indices = data["places"]
    state_columns = list(range(len(optimizer.params)))
    if len(saved_indices) < len(optimizer.params):
        state_columns = [
            column for column in state_columns if optimizer.params[column] not in skipped_parameters
        ]
    restored_parameters = [optimizer.params[column] for column in state_columns]
    indices, external_parameters = _index_parameters(restored_parameters, model_parameters)
    if saved["kind"] != type(optimizer).__name__:
        raise ValueError(f"the file's optimiser is {saved['kind']}, and this is {type(optimizer).__name__}")
    if saved_indices.tolist() != sorted(indices):
        raise ValueError(
            f"the file's optimiser trains {len(saved_indices)} parameter(s), which differ from the "
            f"{len(indices)} in optimizer.params"
        )
    attributes = data["attributes"]
    state = np.zeros((len(attributes["state"]), len(optimizer.params)))
    state[:, state_columns] = attributes["state"][:, np.searchsorted(saved_indices, indices)]
    attributes["state"] = state
    return [
        partial(vars(optimizer).update, attributes),
        partial(set_numbers, external_parameters, data["others"]),
    ]
