"""Groups a model's parameters into named tensors, with PyTorch's keys and shapes."""

import warnings
from collections.abc import Iterable, Iterator, Mapping
from typing import Protocol

import numpy as np

from ...core.value import Value
from ...transforms.tables import Array, as_array
from ..parameter_data import read_data
from ..traversal import ModelEntry, ModuleBase, UntrainableError, is_parameter
from ..types import ObjectArray, Shape


class Model(Protocol):
    """The part of `Module` that serialisation uses. `Module` imports this package, so it is not named."""

    def __call__(self, *args: object) -> object: ...
    def parameters(self) -> list[Value]: ...


class ParameterTensors:
    """The parameters of `model` as arrays of Values, in `by_key`.

    A parameter in `entries` or `parameters` that PyTorch's layout omits becomes a scalar tensor, whose key is
    in `extra_keys`.
    """

    def __init__(self, model: object, entries: list[ModelEntry], parameters: list[Value]) -> None:
        self.by_key = dict(_iterate_tensors("", model, set()))
        self.extra_keys: set[str] = set()
        visited = {parameter for tensor in self.by_key.values() for parameter in tensor.flat}
        # An overridden `parameters()` may return Values that no attribute path reaches.
        fallback_entries = [
            ModelEntry(("parameters", index), None, parameter)
            for index, parameter in enumerate(parameters)
            if parameter not in visited
        ]
        for entry in [*entries, *fallback_entries]:
            if is_parameter(entry.value) and entry.value not in visited:
                key = entry.key
                while key in self.by_key:
                    key += "'"
                self.by_key[key] = np.array(entry.value, dtype=object)
                self.extra_keys.add(key)
                visited.add(entry.value)

    @classmethod
    def create_for_loading(cls, model: Model, entries: list[ModelEntry]) -> ParameterTensors:
        """Group the parameters of `model`, even if an untrainable weight prevents training or saving it."""
        try:
            return cls(model, entries, model.parameters())
        except UntrainableError:
            return cls(model, entries, [])

    def to_state_dict(self) -> dict[str, Array]:
        """Return a copy of each tensor's data."""
        return {
            key: read_data(list(tensor.flat)).reshape(tensor.shape) for key, tensor in self.by_key.items()
        }

    def list_parameters(self) -> list[Value]:
        """Return each parameter once, in an order that depends only on the keys."""
        tensors = (self.by_key[key] for key in sorted(self.by_key))
        return list(dict.fromkeys(parameter for tensor in tensors for parameter in tensor.flat))

    def match_state_dict(self, state: Mapping[str, object], require_all_keys: bool) -> dict[Value, float]:
        """Validate `state`, and return the number that it assigns to each parameter.

        Unless `require_all_keys` is set, missing `extra_keys` cause a warning instead of an error.
        """
        if not isinstance(state, Mapping):
            raise TypeError(f"expected a dict of arrays for state, got {type(state).__name__}")
        missing_keys = sorted(set(self.by_key) - set(state))
        unexpected_keys = sorted(set(state) - set(self.by_key), key=str)
        optional_keys = set() if require_all_keys else self.extra_keys
        if unexpected_keys or not optional_keys.issuperset(missing_keys):
            raise ValueError(
                f"the keys do not match this model's: missing {missing_keys}, unexpected {unexpected_keys}"
            )
        assignments: dict[Value, float] = {}
        for key, data in state.items():
            numbers = as_array(data, key)
            tensor = self.by_key[key]
            if numbers.shape != tensor.shape:
                raise ValueError(f"{key}: expected shape {tensor.shape}, got {numbers.shape}")
            for parameter, number in zip(tensor.flat, numbers.ravel().tolist()):
                if assignments.setdefault(parameter, number) != number:
                    raise ValueError(
                        f"{key}: a parameter that this model shares between several elements was assigned "
                        f"both {assignments[parameter]} and {number}"
                    )
        if missing_keys:
            warnings.warn(
                f"these weights have no numbers for {missing_keys}, which keep their values", stacklevel=3
            )
        return assignments


def _iterate_tensors(key: str, node: object, ancestor_ids: set[int]) -> Iterator[tuple[str, ObjectArray]]:
    """Yield (key, array of Values) for each rectangular block of parameters in `node`, whose path is `key`.

    Files of format version 1 contain exactly these. `ancestor_ids` stops the recursion at a cycle.
    """
    if id(node) in ancestor_ids:
        return
    if (shape := _infer_tensor_shape(node)) is not None:
        yield key, np.array(node, dtype=object).reshape(shape)
        return
    children: Iterable[tuple[object, object]]
    if isinstance(node, ModuleBase):
        children = node._get_tensor_attributes().items()
    elif isinstance(node, dict):
        children = node.items()
    elif isinstance(node, (list, tuple)) or (isinstance(node, np.ndarray) and node.dtype == object):
        children = enumerate(node)
    else:
        return
    for name, child in children:
        yield from _iterate_tensors(f"{key}.{name}" if key else str(name), child, ancestor_ids | {id(node)})


def _infer_tensor_shape(node: object) -> Shape | None:
    """Return the shape of `node` if it is a parameter or a rectangular nesting of them, or else None."""
    if isinstance(node, Value):
        return () if is_parameter(node) else None
    if not isinstance(node, (list, tuple, np.ndarray)) or getattr(node, "dtype", object) != np.dtype(object):
        return None
    element_shapes = set(map(_infer_tensor_shape, node))
    element_shape = element_shapes.pop() if len(element_shapes) == 1 else None
    return None if element_shape is None else (len(node), *element_shape)
