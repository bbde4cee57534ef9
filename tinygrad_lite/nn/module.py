"""`Module`, the base class of every model, which finds its parameters among its attributes."""

import functools
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NoReturn, Self

from ..core import fast_paths
from ..core.value import Value
from ..files import PathLike
from ..transforms.tables import Array
from .columns import ColumnNames, get_feature_names, reorder_columns
from .optimizers import Optimizer
from .predict import predict_rows
from .serialization.checkpoint import load_checkpoint, save_checkpoint
from .serialization.model_state import analyse_model, get_weight_entries
from .serialization.state_dict import ParameterTensors
from .traversal import ModuleBase, UntrainableError, find_values_and_modules, is_parameter, list_entries
from .types import TensorLike


class Module(ModuleBase):
    """A function with parameters. Subclass it, set attributes, and define `forward` or `__call__`.

    Every leaf Value in an attribute is a parameter, also inside containers, arrays, your own
    objects and other modules. There is no need to call `super().__init__()`.
    """

    # The column names of the X and y that `fit` received. Saved files contain these two attribute names.
    _columns: ColumnNames = None
    _target_columns: ColumnNames = None
    _precomputed_values: tuple[Value, ...] = ()  # the non-leaf Values that the constructor stored

    def __init_subclass__(cls, **kwargs: object) -> None:
        super().__init_subclass__(**kwargs)
        for name in ("__init__", "__post_init__"):
            if name in vars(cls) and not cls.__module__.startswith(f"{__package__}."):
                setattr(cls, name, _wrap_constructor(vars(cls)[name]))

    def forward(self, x: Any) -> Any:
        """Compute the output for one row `x`. Each subclass chooses the types of both."""
        raise NotImplementedError(f"{type(self).__name__} must define forward(self, x)")

    def __call__(self, *args: object, **kwargs: object) -> Any:
        if args and type(args[0]) is not list and (hasattr(args[0], "iloc") or hasattr(args[0], "_fields")):
            args = self._align_labeled_row(args[0]), *args[1:]
        return self.forward(*args, **kwargs)

    def _align_labeled_row(self, row: object) -> object:
        """Reorder the columns of `row`. After a fit on a DataFrame, a one-row DataFrame becomes a Series."""
        aligned_row = self._reorder_columns(row, "the row")
        if self._columns is not None and hasattr(aligned_row, "columns") and len(aligned_row) == 1:
            return aligned_row.iloc[0]
        return aligned_row

    def _reorder_columns(self, data: object, argument_name: str) -> Any:
        """Return `data` with its columns in the fitted order. Errors refer to it as `argument_name`."""
        self._check_submodule_column_order(data)
        return reorder_columns(data, self._columns, argument_name)

    def _check_submodule_column_order(self, data: object) -> None:
        """Raise ValueError if a submodule was fitted on the columns of `data` in a different order.

        They cannot be reordered here: submodules receive unlabelled numbers, which `forward` selects.
        """
        if self._columns is not None or not (names := get_feature_names(data)):
            return
        _, modules = find_values_and_modules(self, lambda _: None)
        for module in modules:
            fitted_names = module._columns
            if fitted_names and fitted_names != names and set(fitted_names) == set(names):
                raise ValueError(
                    f"a submodule of this model was fitted on these columns in another order. Pass "
                    f"X[{fitted_names!r:.200}], or np.asarray(X) to keep this order"
                )

    def parameters(self) -> list[Value]:
        """Return each parameter once, in the order in which the attributes were set."""
        values, modules = find_values_and_modules(self, _get_overridden_parameters)
        parameters = [value for value in values if is_parameter(value)]
        if len(parameters) < len(values):
            parameter_set = set(parameters)
            for module in modules:
                for value in module._find_untrainable_values(parameter_set):
                    if value in values:
                        raise_untrainable_error(self, value)
        return parameters

    def _find_untrainable_values(self, parameters: set[Value]) -> list[Value]:
        """Return the non-leaf Values that act as weights, given the whole model's `parameters`."""
        return list(self._precomputed_values)

    def zero_grad(self) -> None:
        fast_paths.clear_grads(self.parameters())

    def train(self, mode: bool = True) -> Self:
        """Enable dropout in direct calls if `mode` is true, for a custom loop. `fit` does so itself."""
        _, modules = find_values_and_modules(self, lambda _: None, follow_functions=True)
        for module in modules:
            if isinstance(module, Module):
                module._set_training_mode(mode)
        return self

    def _set_training_mode(self, is_training: bool) -> None:
        """A hook for layers that behave differently during training."""

    def eval(self) -> Self:
        """Disable dropout in direct calls, which is the initial state."""
        return Module.train(self, False)

    def predict(self, X: TensorLike, *, compiled: bool | None = None) -> Array:
        """Return the raw outputs for each row of `X`: shape (rows,) for one output, else (rows, outputs).

        Like `fit`, it compiles the model if that is estimated to be faster. `compiled` forces the choice.
        """
        return predict_rows(self, self._reorder_columns(X, "X"), compiled)

    def state_dict(self) -> dict[str, Array]:
        """Return a copy of the parameters as float64 arrays, with PyTorch's keys and shapes."""
        entries = get_weight_entries(self, analyse_model(self))
        return ParameterTensors(self, entries, self.parameters()).to_state_dict()

    def load_state_dict(self, state: Mapping[str, TensorLike]) -> Self:
        """Set the parameters from any model's `state`. An invalid key, shape or number changes nothing."""
        entries = get_weight_entries(self, analyse_model(self))
        tensors = ParameterTensors.create_for_loading(self, entries)
        assignments = tensors.match_state_dict(state, require_all_keys=False)
        fast_paths.set_numbers(list(assignments), assignments.values())
        return self

    def save(
        self, path: PathLike, optimizer: Optimizer | None = None, *, include: Iterable[str] = ()
    ) -> None:
        """Write the model and `optimizer` to `path` as a safetensors file, atomically.

        The file holds the parameters, the data that `forward` reads, and the attributes named in `include`,
        such as "vocabulary" or "encoder.vocabulary". A warning names the other attributes.
        """
        save_checkpoint(self, path, optimizer, include)

    def load(self, path: PathLike, optimizer: Optimizer | None = None) -> Self:
        """Read the file at `path` into this model and `optimizer`. The architecture must be the saved one."""
        load_checkpoint(self, path, optimizer)
        return self

    def __repr__(self) -> str:
        fields = [f"{name}={member!r}" for name, member in vars(self).items() if isinstance(member, Module)]
        values, _ = find_values_and_modules(self, _get_overridden_parameters)
        fields.append(f"{sum(map(is_parameter, values))} parameters")
        return f"{type(self).__name__}({', '.join(fields)})"


def _get_overridden_parameters(module: Module) -> list[Value] | None:
    """Return `module.parameters()` if its class overrides that method, and otherwise None."""
    return None if type(module).parameters is Module.parameters else module.parameters()


def _wrap_constructor(constructor: Callable[..., None]) -> Callable[..., None]:
    """Make `constructor` record the non-leaf Values that it stores, in `_precomputed_values`."""

    @functools.wraps(constructor)
    def wrapper(self: Module, *args: object, **kwargs: object) -> None:
        constructor(self, *args, **kwargs)
        if computed_values := find_computed_values(self):
            vars(self)["_precomputed_values"] = tuple(computed_values)

    return wrapper


def find_computed_values(model: object) -> list[Value]:
    """Return the non-leaf Values in the attributes of `model`."""
    values, _ = find_values_and_modules(model, lambda _: None)
    return [value for value in values if value.op is not None]


def raise_untrainable_error(model: object, value: Value) -> NoReturn:
    """Report that the non-leaf `value` is used as a weight of `model`."""
    key = next((entry.key for entry in list_entries(model) if entry.value is value), "a weight")
    raise UntrainableError(
        f"{key} was computed from other Values before the forward pass, so it would be neither trained nor "
        "saved. For a weight, do the arithmetic inside: Value(number * 0.1), not Value(number) * 0.1. For a "
        "constant, keep its `.data`. To derive it from a weight, compute it in forward()"
    )
