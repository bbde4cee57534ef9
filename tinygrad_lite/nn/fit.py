"""`fit`, which validates its arguments, selects the defaults and runs the training loop."""

import math
import random
import warnings
from collections.abc import Callable
from functools import cache, partial
from typing import Literal

import numpy as np

from ..compiler.policy import decide_compilation, estimate_microseconds
from ..core.backward import topological_order
from ..core.fast_paths import clear_grads, find_leaves
from ..core.floats import as_float, as_rate, check_index_alignment
from ..core.value import Value
from ..transforms.pytree import flatten_numbers
from .arguments import as_count
from .columns import ColumnNames, reorder_columns
from .dataset import Dataset
from .dropout import find_dropout_layers
from .dropout_rng import MODULUS, DropoutRNG
from .epoch_loop import EpochLoop
from .history import History
from .loss_selection import OutputGetter, check_targets, is_builtin_loss, select_loss
from .losses import Loss
from .module import Module, find_computed_values, raise_untrainable_error
from .optimizers import Adam, NonFiniteError, Optimizer
from .predict import check_input_size
from .rows import Rows
from .trainers import TrainingConfig
from .traversal import may_read_gradients
from .types import OptimizerLike, Scalar, TensorLike

type StopCallback = Callable[[History], object]
type Validation = tuple[TensorLike, TensorLike] | float | None

_DEFAULT_LEARNING_RATE = 0.01
_DEFAULT_UPDATE_COUNT = 1000
_DEFAULT_UPDATE_COUNT_WITH_UNTIL = 100_000
_MIN_DEFAULT_EPOCH_COUNT = 20


def fit(
    model: Module,
    X: TensorLike,
    y: TensorLike,
    *,
    loss: Loss | str | None = None,
    optimizer: OptimizerLike | None = None,
    lr: float | None = None,
    validation: Validation = None,
    epochs: int | None = None,
    batch_size: int | None = 32,
    shuffle: bool = True,
    seed: int | None = None,
    reduction: Literal["mean", "sum"] = "mean",
    until: float | StopCallback | None = None,
    progress: bool | None = None,
    compiled: bool | None = None,
) -> History:
    """Train `model` in place on the rows of `X` and their targets `y`. Ctrl-C leaves it usable.

    Args:
        loss: A function of one row's (prediction, target). The default is `cross_entropy` for several
            outputs with class indices or a softmax, and otherwise `mse`.
        optimizer: The default is `Adam`, with the learning rate `lr` or else 0.01.
        validation: (X, y) to measure the loss on after each epoch, or a fraction of the rows to hold out.
        epochs: The default gives 1,000 updates, or 100,000 with `until`, and is at least 20.
        batch_size: 1 for online training, None for full batches.
        shuffle: Whether to shuffle the rows in each epoch, with `seed` or else `random.seed`.
        reduction: Whether a batch's gradient is the "mean" or the "sum" of its rows' gradients.
        until: Stop after an epoch whose loss is below this number, or for which `until(history)` is true.
        progress: Whether to show a progress bar. By default, long runs in a terminal or notebook do.
        compiled: By default, the training step is compiled if that is possible and estimated to be faster.
    """
    if not callable(model) or not hasattr(model, "parameters") or isinstance(model, type):
        raise TypeError(f"expected a model such as nn.MLP(2, [4, 1]), got {model!r:.50}")
    if reduction not in ("mean", "sum"):
        raise ValueError(f'expected "mean" or "sum" for reduction, got {reduction!r}')
    seed = None if seed is None else as_count(seed, "seed", minimum=0)
    training_set, validation_set = _build_datasets(model, X, y, validation, seed)
    datasets = [training_set] if validation_set is None else [training_set, validation_set]
    row_count = len(training_set)
    batch_size = row_count if batch_size is None else min(as_count(batch_size, "batch_size"), row_count)
    steps_per_epoch = math.ceil(row_count / batch_size)
    epoch_count = _resolve_epoch_count(epochs, steps_per_epoch, has_stop_condition=until is not None)
    loss_threshold = -math.inf
    if until is not None and not callable(until):
        loss_threshold = as_float(until, "until, if not a function,")
    parameters = model.parameters()
    optimizer = _resolve_optimizer(optimizer, lr, parameters)

    @cache
    def get_first_outputs() -> list[Scalar]:
        with DropoutRNG():
            return flatten_numbers(model(training_set.inputs.get_row(0)), "the model's output")[0]

    _check_weights_are_trainable(model, get_first_outputs)
    loss_function = select_loss(loss, model, get_first_outputs, training_set.targets)

    def check_all_targets() -> None:
        if is_builtin_loss(loss_function):
            for dataset in datasets:
                check_targets(loss_function, len(get_first_outputs()), dataset.targets)

    check_all_targets()
    # The cost in forward passes: about 3 per training row and per update, and 1 per validation row.
    pass_count = epoch_count * (3 * (row_count + steps_per_epoch) + len(validation_set or ()))
    # The model may be random or stateful, so it is not called only to estimate the cost.
    cached_outputs = get_first_outputs() if get_first_outputs.cache_info().currsize else []
    estimate_cost = partial(estimate_microseconds, cached_outputs, len(parameters))
    history = History(*decide_compilation(compiled, estimate_cost, pass_count))

    initial_dropout_modes = {dropout: dropout.training for dropout in find_dropout_layers(model)}
    shuffle_rng = _create_rng(seed) if shuffle and steps_per_epoch > 1 else None
    dropout_keys = None
    if initial_dropout_modes:
        dropout_keys = _create_rng(seed).integers(MODULUS // 2, size=row_count).astype(float)
    config = TrainingConfig(
        model=model,
        training_set=training_set,
        validation_set=validation_set,
        loss=loss_function,
        optimizer=optimizer,
        batch_size=batch_size,
        is_mean_reduction=reduction == "mean",
        dropout_keys=dropout_keys,
        retains_grads=may_read_gradients(until),
    )

    def force_dropout(is_forced: bool) -> None:
        for dropout, was_training in initial_dropout_modes.items():
            dropout.training = is_forced or was_training

    def run_stop_callback(callback: StopCallback) -> bool:
        force_dropout(False)
        should_stop = bool(callback(history))
        force_dropout(True)
        for dataset in datasets:
            dataset.reload()
        check_all_targets()
        return should_stop

    loop = EpochLoop(
        config=config,
        history=history,
        requires_compilation=bool(compiled),
        epoch_count=epoch_count,
        shuffle_rng=shuffle_rng,
        loss_threshold=loss_threshold,
        epoch_callback=partial(run_stop_callback, until) if callable(until) else None,
        progress=progress,
    )
    if isinstance(model, Module) and any(training_set.column_names):
        input_names, target_names = training_set.column_names
        vars(model).update(_columns=input_names, _target_columns=target_names)
    try:
        force_dropout(True)
        loop.run()
    except NonFiniteError as error:
        raise NonFiniteError(f"{error} {training_set.describe_scale_imbalance()}".strip()) from None
    finally:
        force_dropout(False)
        optimizer.zero_grad()
        clear_grads(parameters)
    if (advice := training_set.describe_scale_imbalance()) and history._has_loss_increased():
        warnings.warn(f"the loss rose during training. {advice}", stacklevel=2)
    return history


def _create_rng(seed: int | None) -> np.random.Generator:
    return np.random.default_rng(random.getrandbits(64) if seed is None else seed)


def _get_fitted_column_names(model: object) -> tuple[ColumnNames, ColumnNames]:
    """Return the column names of X and of y from an earlier `fit` of `model`."""
    return getattr(model, "_columns", None), getattr(model, "_target_columns", None)


def _resolve_epoch_count(epochs: int | None, steps_per_epoch: int, has_stop_condition: bool) -> int:
    if epochs is not None:
        return as_count(epochs, "epochs", minimum=0)
    update_count = _DEFAULT_UPDATE_COUNT_WITH_UNTIL if has_stop_condition else _DEFAULT_UPDATE_COUNT
    return max(_MIN_DEFAULT_EPOCH_COUNT, math.ceil(update_count / steps_per_epoch))


def _build_datasets(
    model: object, X: TensorLike, y: TensorLike, validation: Validation, seed: int | None
) -> tuple[Dataset, Dataset | None]:
    """Return the training set and the validation set. `seed` selects the rows of a `validation` fraction."""
    if isinstance(model, Module):
        model._check_submodule_column_order(X)
    dataset = Dataset(X, y, _get_fitted_column_names(model))
    check_input_size(model, dataset.inputs)
    if validation is None or (isinstance(validation, (int, float)) and validation == 0):
        return dataset, None
    if isinstance(validation, (tuple, list)) and len(validation) == 2:
        validation_set = Dataset(validation[0], validation[1], dataset.column_names, "validation's ")
        _check_row_shapes("X", dataset.inputs, validation_set.inputs)
        _check_row_shapes("y", dataset.targets, validation_set.targets)
        return dataset, validation_set
    fraction = as_rate(validation, "validation, if not (X, y),", upper_bound=1)
    validation_size = round(fraction * len(dataset))
    if not 0 < validation_size < len(dataset):
        empty_split = "training" if validation_size else "validation"
        raise ValueError(f"validation={fraction} of {len(dataset)} row(s) leaves none for {empty_split}")
    permutation = _create_rng(seed).permutation(len(dataset))
    return (
        Dataset(X, y, dataset.column_names, row_indices=np.sort(permutation[validation_size:])),
        Dataset(X, y, dataset.column_names, row_indices=np.sort(permutation[:validation_size])),
    )


def _check_row_shapes(name: str, training_rows: Rows, validation_rows: Rows) -> None:
    are_scalars = training_rows.row_size == validation_rows.row_size == 1
    if validation_rows.row_shape != training_rows.row_shape and not are_scalars:
        raise ValueError(
            f"validation's {name} has rows of shape {validation_rows.row_shape}, "
            f"and {name} has {training_rows.row_shape}"
        )


def _resolve_optimizer(
    optimizer: OptimizerLike | None, lr: float | None, parameters: list[Value]
) -> OptimizerLike:
    """Validate `optimizer`, or create the default one for `parameters` with the learning rate `lr`."""
    if optimizer is None:
        return Adam(parameters, lr=_DEFAULT_LEARNING_RATE if lr is None else lr)
    if lr is not None:
        raise ValueError(
            f"lr={lr!r} sets the default optimiser's rate; with optimizer=, pass lr to that optimiser instead"
        )
    if isinstance(optimizer, type) or not (hasattr(optimizer, "step") and hasattr(optimizer, "zero_grad")):
        raise TypeError(
            f"expected an optimiser such as nn.SGD(model.parameters(), lr=0.1), got {optimizer!r:.50}"
        )
    if isinstance(optimizer, Optimizer) and parameters and set(parameters).isdisjoint(optimizer.params):
        raise ValueError(
            "optimizer.params contains none of this model's parameters; was it created for another model?"
        )
    return optimizer


def _check_weights_are_trainable(model: Module, get_outputs: OutputGetter) -> None:
    """Raise UntrainableError if the forward pass uses a non-leaf Value of `model` without recomputing it."""
    initial_values = set(find_computed_values(model))
    if not initial_values:
        return
    graph = topological_order(*[output for output in get_outputs() if isinstance(output, Value)])
    retained_values = initial_values.intersection(find_computed_values(model))
    parameters = set(model.parameters())
    for value in graph:
        # A Value that depends on a parameter may be recurrent state from earlier rows.
        if value in retained_values and parameters.isdisjoint(find_leaves(topological_order(value))):
            raise_untrainable_error(model, value)


def rms_error(model: Module, X: TensorLike, y: TensorLike) -> float:
    """Return the root mean square of `model.predict(X)` − `y`. It is useful in the `until` of `fit`."""
    check_index_alignment(X, y, "X and y")
    outputs = model.predict(X)
    _, target_names = _get_fitted_column_names(model)
    targets = Rows(reorder_columns(y, target_names, "y"), "y").array
    if outputs.size != targets.size or len(outputs) != len(targets):
        raise ValueError(f"expected targets of shape {outputs.shape}, got {targets.shape}")
    return float(np.sqrt(np.mean((outputs.ravel() - targets.ravel()) ** 2)))
