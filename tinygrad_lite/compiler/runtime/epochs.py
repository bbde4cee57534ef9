"""The data that `fit` exchanges with its trainers, and how many steps one native call should take."""

from dataclasses import dataclass

import numpy as np
import numpy.typing as npt

TARGET_CALL_SECONDS = 0.05  # native code returns to Python this often, for Ctrl-C and progress bars
MAX_CHUNK_GROWTH = 16  # the factor from one call's step count to the next


def compute_chunk_size(step_count: int, elapsed_seconds: float) -> int:
    """Return the step count of the next call, given that `step_count` steps took `elapsed_seconds`."""
    target_step_count = int(step_count * TARGET_CALL_SECONDS / max(elapsed_seconds, 1e-9))
    return max(1, min(MAX_CHUNK_GROWTH * step_count, target_step_count))


@dataclass
class EpochBlock:
    """Consecutive epochs to train for. Steps are numbered from the block's first batch.

    Attributes:
        row_order: A permutation of the training rows for each epoch, or a single one for all epochs.
        batch_size: The count of rows in one step.
        loss_sums: Each epoch's sum of row losses so far.
        first_epoch: The count of epochs before this block.
        validation_losses: Each epoch's mean loss on the validation rows, if there are any.
    """

    row_order: npt.NDArray[np.int64]
    batch_size: int
    loss_sums: npt.NDArray[np.float64]
    first_epoch: int
    validation_losses: npt.NDArray[np.float64]

    @property
    def steps_per_epoch(self) -> int:
        return -(-int(self.row_order.shape[1]) // self.batch_size)


@dataclass(frozen=True)
class TrainingState:
    """The parameters and the optimiser's state after `step_count` complete steps."""

    parameters: npt.NDArray[np.float64]
    optimizer_state: npt.NDArray[np.float64]
    step_count: int
