"""Runs training steps eagerly or compiled. Both trainers use the same losses and update rules."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from ..compiler.errors import TraceError
from ..compiler.runtime.epochs import EpochBlock, TrainingState
from ..core.floats import as_rate
from ..core.nan_diagnostics import describe_nan_origin
from ..core.value import Value
from ..transforms.tables import Array
from .dataset import Dataset
from .dropout_rng import DropoutRNG
from .losses import Loss
from .module import Module
from .optimizers import NonFiniteError, Numeric, Optimizer, UpdateResult
from .parameter_data import read_data, write_data
from .types import OptimizerLike, Scalar

# After this many rows, the overhead of an RNN's scan about equals the time to compile it unrolled.
ROWS_BEFORE_UNROLLING = 50_000


@dataclass
class TrainingConfig:
    """The validated arguments of `fit` that determine a training step."""

    model: Module
    training_set: Dataset
    validation_set: Dataset | None
    loss: Loss
    optimizer: OptimizerLike
    batch_size: int
    is_mean_reduction: bool
    dropout_keys: Array | None  # one per training row, if the model has dropout
    retains_grads: bool  # whether each epoch must leave the gradients of its last batch in `.grad`


def compute_row_loss(model: Module, loss: Loss, x: object, target: object, *key_and_step: Scalar) -> Value:
    """Return `loss(model(x), target)`. `key_and_step` seed the DropoutRNG; without them dropout is off."""
    with DropoutRNG(*key_and_step):
        row_loss = loss(model(x), target)
    if not isinstance(row_loss, Value):
        raise TypeError(f"the loss must return one Value, got {type(row_loss).__name__}")
    return row_loss


def _call_update(
    optimizer: Optimizer, value: Numeric, grad: Numeric, state: Sequence[Numeric], lr: Numeric, step: Numeric
) -> UpdateResult:
    """Look up `optimizer.update` inside the trace, so that a guard detects its replacement."""
    return optimizer.update(value, grad, state, lr, step)


class EagerTrainer:
    """Trains by building and differentiating a graph for each row."""

    def __init__(self, config: TrainingConfig) -> None:
        self.config = config
        self._initial_step_count: int = getattr(config.optimizer, "steps", 0)

    def run_steps(self, block: EpochBlock, start: int, stop: int, loss_threshold: float) -> int:
        """Run the steps of `block` from `start` to `stop`, and return the index of the next step.

        It returns early after an epoch whose mean loss is below `loss_threshold`.
        """
        steps_per_epoch = block.steps_per_epoch
        previous_step_count = self._initial_step_count + block.first_epoch * steps_per_epoch
        for step in range(start, stop):
            epoch, batch = divmod(step, steps_per_epoch)
            row_order = block.row_order[epoch % len(block.row_order)]
            row_indices = row_order[batch * block.batch_size : (batch + 1) * block.batch_size].tolist()
            try:
                block.loss_sums[epoch] += self._train_batch(row_indices, previous_step_count + step + 1)
            except NonFiniteError as error:
                raise NonFiniteError(
                    f"in epoch {block.first_epoch + epoch + 1}, batch {batch + 1}, {error}"
                ) from None
            if batch < steps_per_epoch - 1:
                continue
            if self.config.validation_set is not None:
                block.validation_losses[epoch] = self._compute_mean_loss(self.config.validation_set)
            if block.loss_sums[epoch] / len(self.config.training_set) < loss_threshold:
                return step + 1
        return stop

    def _compute_mean_loss(self, dataset: Dataset) -> float:
        model, loss = self.config.model, self.config.loss
        row_losses = [compute_row_loss(model, loss, *dataset[i]).data for i in range(len(dataset))]
        return sum(row_losses) / len(row_losses)

    def _get_dropout_arguments(self, row_index: int, step_number: int) -> tuple[float, ...]:
        """Return the `key_and_step` of `compute_row_loss`, which are empty for a model without dropout."""
        keys = self.config.dropout_keys
        return () if keys is None else (float(keys[row_index]), float(step_number))

    def _train_batch(self, row_indices: list[int], step_number: int) -> float:
        """Run the optimiser's step `step_number` on `row_indices`, and return the sum of their losses."""
        config = self.config
        loss_sum = 0.0
        config.optimizer.zero_grad()
        for row_index in row_indices:
            x, target = config.training_set[row_index]
            key_and_step = self._get_dropout_arguments(row_index, step_number)
            loss = compute_row_loss(config.model, config.loss, x, target, *key_and_step)
            if not math.isfinite(loss.data):
                cause = f" ({describe_nan_origin(loss)})" if math.isnan(loss.data) else ""
                raise NonFiniteError(
                    f"the loss of row {row_index} is {loss.data}{cause}; the parameters keep their last "
                    "finite values. A lower learning rate or scaled inputs may help."
                )
            loss_sum += loss.data
            scaled_loss = loss / len(row_indices) if config.is_mean_reduction else loss
            scaled_loss.backward()
        config.optimizer.step()
        return loss_sum

    def to_eager_trainer(self) -> EagerTrainer:
        """Return an EagerTrainer that continues this run."""
        trainer = EagerTrainer(self.config)
        trainer._initial_step_count = self._initial_step_count
        return trainer

    def write_state(self) -> None:
        """Copy the training state to the model and the optimiser. Eager steps update them directly."""

    def read_state(self) -> None:
        """Continue from the current model, optimiser and data. Eager steps read them directly."""


class CompiledTrainer(EagerTrainer):
    """Trains in native code, on a copy of the parameters and of the optimiser's state.

    A range of steps that fails is bisected. The failing step is then run eagerly, which reports the cause.
    """

    def __init__(self, config: TrainingConfig) -> None:
        from ..compiler.training import CompiledTrainingSteps, TrainingTask

        super().__init__(config)
        self._optimizer = optimizer = _as_compilable_optimizer(config.optimizer)
        task = TrainingTask(
            row_loss=compute_row_loss,
            model=config.model,
            loss=config.loss,
            example=(*config.training_set[0], *self._get_dropout_arguments(0, 1)),
            parameters=optimizer.params,
            update=partial(_call_update, optimizer),
            state_size=optimizer.state_size,
            volatile_attributes=[(optimizer, "steps"), (optimizer, "state")],
            batch_size=config.batch_size,
            averages_loss=config.is_mean_reduction,
            has_validation=config.validation_set is not None,
        )
        self._compiled_steps = CompiledTrainingSteps(task)
        self._state: TrainingState | None = None  # None between `write_state` and `read_state`
        self.read_state()

    def read_state(self) -> None:
        config = self.config
        _as_compilable_optimizer(config.optimizer)  # a callback may have replaced one of its methods
        key_columns = [] if config.dropout_keys is None else [config.dropout_keys[:, None]]
        validation_matrices = config.validation_set.matrices if config.validation_set else []
        self._compiled_steps.set_data(config.training_set.matrices + key_columns, validation_matrices)
        self._read_parameters(after_failure=False)

    def _read_parameters(self, after_failure: bool) -> None:
        """Recompile if necessary, and copy the state. `after_failure` is true after a failed native step."""
        optimizer = self._optimizer
        self._compiled_steps.refresh(optimizer.params, after_failure)
        self._state = TrainingState(read_data(optimizer.params), optimizer.state, optimizer.steps)

    def write_state(self) -> None:
        if (state := self._state) is not None:
            self._optimizer.state, self._optimizer.steps = state.optimizer_state, state.step_count
            write_data(self._optimizer.params, state.parameters)
            self._state = None

    def run_steps(self, block: EpochBlock, start: int, stop: int, loss_threshold: float) -> int:
        # Loops are unrolled at a fixed step, not after a measured time, so that a seeded run is reproducible.
        completed_step_count = block.first_epoch * block.steps_per_epoch + start
        steps_until_unrolling = ROWS_BEFORE_UNROLLING // block.batch_size - completed_step_count
        if self._compiled_steps.has_loop and steps_until_unrolling == 0:
            self.write_state()
            self._compiled_steps.unroll_loops()
            self._read_parameters(after_failure=False)
        if self._compiled_steps.has_loop and steps_until_unrolling > 0:
            stop = min(stop, start + steps_until_unrolling)
        initial_state = self._state
        assert initial_state is not None
        lr = as_rate(self._optimizer.lr, "lr")
        if self.config.retains_grads and stop == block.steps_per_epoch:  # only an eager step sets `.grad`
            if stop - start == 1:
                return self._run_eager_step(block, start, after_failure=False)
            stop -= 1
        while True:
            new_state = self._compiled_steps.run(initial_state, block, range(start, stop), lr, loss_threshold)
            if new_state is not None:
                self._state = new_state
                return start + new_state.step_count - initial_state.step_count
            if stop - start == 1:
                return self._run_eager_step(block, start, after_failure=True)
            stop = (start + stop) // 2

    def _run_eager_step(self, block: EpochBlock, step: int, after_failure: bool) -> int:
        self.write_state()
        super().run_steps(block, step, step + 1, -math.inf)
        self._read_parameters(after_failure)
        return step + 1


def _as_compilable_optimizer(optimizer: OptimizerLike) -> Optimizer:
    """Return `optimizer`, or raise TraceError if it overrides a method that native code replaces."""
    for name in ("step", "zero_grad"):
        if getattr(getattr(optimizer, name), "__func__", None) is not getattr(Optimizer, name):
            raise TraceError(f"to compile, an optimiser must subclass nn.Optimizer and keep its {name}()")
    if not isinstance(optimizer, Optimizer):
        raise TraceError(f"to compile, an optimiser must subclass nn.Optimizer, got {optimizer!r:.50}")
    return optimizer
