"""Compile the program that training_program.py builds, and run ranges of its steps."""

import numpy as np
import numpy.typing as npt

from ...transforms.tables import Array
from ..ir.program import Program
from ..passes.fast_math import FastMathMode
from .epochs import EpochBlock, TrainingState
from .executable import Executable, get_lane_count
from .training_program import TrainingConfig, TrainingInputs, TrainingProgramBuilder


class TrainingLoop:
    """Machine code for training. `TrainingProgramBuilder` describes the constructor's arguments."""

    def __init__(
        self, loss: Program, validation_loss: Program | None, update: Program, config: TrainingConfig
    ) -> None:
        program_builder = TrainingProgramBuilder(loss, validation_loss, update, config, get_lane_count())
        self._config = config
        self._has_validation = validation_loss is not None
        self._layout = program_builder.layout
        self._executable = Executable(program_builder.build_program(), FastMathMode.FAST)

    def run(
        self,
        state: TrainingState,
        frozen_parameters: Array,
        tables: tuple[Array, Array],
        epochs: EpochBlock,
        steps: range,
        learning_rate: float,
        target_loss: float,
    ) -> TrainingState | None:
        """Take `steps` from `state`, or stop after an epoch whose mean loss is below `target_loss`.

        `tables` are the training rows and the validation rows. The losses are written into `epochs`.
        Return the new state, or None if a step failed, in which case `epochs` is unchanged.
        """
        config, layout, group_count = self._config, self._layout, self._layout.trained_group_count
        training_data, validation_data = tables
        first_epoch, first_batch = divmod(steps.start, epochs.steps_per_epoch)
        is_shuffled = len(epochs.row_order) > 1
        stop_epoch = -(-steps.stop // epochs.steps_per_epoch)
        row_order = epochs.row_order[first_epoch if is_shuffled else 0 : stop_epoch]
        self._check_arguments(training_data, validation_data, row_order, epochs, steps)
        inputs = TrainingInputs[float | np.ndarray](
            training_data=training_data,
            row_order=row_order,
            validation_data=validation_data,
            training_row_count=len(training_data),
            validation_row_count=len(validation_data),
            row_order_stride=len(training_data) if is_shuffled else 0,
            first_row=first_batch * config.batch_size,
            loss_sum=epochs.loss_sums[first_epoch],
            step_count=state.step_count,
            final_step_count=state.step_count + len(steps),
            learning_rate=learning_rate,
            target_loss=target_loss,
        )

        # Slot 0 holds the parameters, and each further slot one item of optimiser state.
        slots = np.zeros((1 + len(state.optimizer_state), config.trained_count + len(frozen_parameters)))
        slots[0] = np.concatenate([state.parameters, frozen_parameters])
        slots[1:, : config.trained_count] = state.optimizer_state
        parameter_groups = layout.gather_groups(slots[0])
        state_groups = parameter_groups[:group_count]
        for slot in slots[1:]:
            state_groups += layout.gather_groups(slot, group_count)
        final_step_count, status, *results = self._executable(
            [*inputs, *parameter_groups[group_count:], *state_groups], ()
        )
        for slot_index, slot in enumerate(slots):
            layout.scatter_groups(results[slot_index * group_count :][:group_count], slot)
        trained_slots = slots[:, : config.trained_count].copy()

        step_count = int(final_step_count)
        batch_count = first_batch + step_count - state.step_count  # from the start of `first_epoch`
        completed_epoch_count, extra_batch_count = divmod(batch_count, epochs.steps_per_epoch)
        loss_sums, *validation_results = map(np.asarray, results[len(slots) * group_count :])
        loss_sums = loss_sums[: completed_epoch_count + (extra_batch_count > 0)]
        if status or not (np.isfinite(loss_sums).all() and np.isfinite(trained_slots).all()):
            return None
        epochs.loss_sums[first_epoch:][: len(loss_sums)] = loss_sums
        for mean_losses in validation_results:
            epochs.validation_losses[first_epoch:][:completed_epoch_count] = mean_losses[
                :completed_epoch_count
            ]
        return TrainingState(trained_slots[0], trained_slots[1:], step_count)

    def _check_arguments(
        self,
        training_data: Array,
        validation_data: Array,
        row_order: npt.NDArray[np.int64],
        epochs: EpochBlock,
        steps: range,
    ) -> None:
        """Raise ValueError unless the machine code, which checks no bounds, can read these arrays safely."""
        config, arrays = self._config, (training_data, validation_data, row_order)
        epoch_count = len(epochs.loss_sums)
        if not (
            [array.dtype for array in arrays] == [np.float64, np.float64, np.int64]
            and all(array.flags.c_contiguous for array in arrays)
            and training_data.shape == (row_order.shape[1], config.row_width)
            and (not self._has_validation or validation_data.shape[1:] == (config.validation_row_width,))
            and len(epochs.row_order) in (1, epoch_count)
            and epochs.batch_size == config.batch_size
            and 0 <= steps.start < steps.stop <= epoch_count * epochs.steps_per_epoch
            and 0 <= row_order.min() <= row_order.max() < len(training_data)
        ):
            array_types = ", ".join(f"{array.dtype}{list(array.shape)}" for array in arrays)
            raise ValueError(
                f"the training loop was compiled for row_width={config.row_width} and "
                f"batch_size={config.batch_size}, and needs contiguous arrays and row indices in range; got "
                f"training data, validation data and row_order of {array_types}, "
                f"batch_size={epochs.batch_size}, and steps={steps} for {epoch_count} epoch(s)"
            )
