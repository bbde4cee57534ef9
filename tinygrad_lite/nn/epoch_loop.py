"""The outer loop of `fit`: shuffling, early stopping, and the fallback from compiled to eager training."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np

from ..compiler.errors import TooLargeError, TraceError
from ..compiler.runtime.epochs import EpochBlock, compute_chunk_size
from .history import History
from .progress_bar import ProgressCallback, open_progress_bar
from .trainers import CompiledTrainer, EagerTrainer, TrainingConfig

_INITIAL_COMPILED_CHUNK_SIZE = 16


@dataclass
class EpochLoop:
    """Trains for up to `epoch_count` epochs, and records them in `history`.

    Steps run in chunks, whose size adapts so that control returns regularly for Ctrl-C and the progress bar.
    """

    config: TrainingConfig
    history: History
    requires_compilation: bool
    epoch_count: int
    shuffle_rng: np.random.Generator | None  # None keeps the order of the rows
    loss_threshold: float  # training stops after an epoch whose loss is below it
    epoch_callback: Callable[[], bool] | None  # called after each epoch; true stops training
    progress: bool | None

    def run(self) -> None:
        self._trainer = EagerTrainer(self.config)
        if self.history.compiled:
            with self._fall_back_to_eager():
                self._trainer = CompiledTrainer(self.config)
        try:
            with open_progress_bar(self.progress, self.epoch_count, self.history) as report_progress:
                self._run_epochs(report_progress)
        finally:
            self._trainer.write_state()

    @contextmanager
    def _fall_back_to_eager(self) -> Iterator[None]:
        """Switch to eager training if the body fails to compile, unless `requires_compilation` is set."""
        try:
            yield
        except (TooLargeError, TraceError) as error:
            if self.requires_compilation:
                raise
            self._trainer = self._trainer.to_eager_trainer()
            self.history.compiled = False
            self.history.reason = f"the model, loss or optimiser does not compile: {error}"

    def _is_finished(self) -> bool:
        return self.history.epochs >= self.epoch_count or self.history.stopped_early

    def _run_epochs(self, report_progress: ProgressCallback) -> None:
        history = self.history
        row_count = len(self.config.training_set)
        steps_per_epoch = math.ceil(row_count / self.config.batch_size)
        max_block_epochs = 1 if self.epoch_callback else self.epoch_count
        chunk_size = _INITIAL_COMPILED_CHUNK_SIZE if history.compiled else 1  # in steps
        latest_loss = None
        while not self._is_finished():
            remaining_epochs = self.epoch_count - history.epochs
            block_epochs = max(1, min(chunk_size // steps_per_epoch, remaining_epochs, max_block_epochs))
            block = self._create_block(block_epochs)
            block_steps = block_epochs * steps_per_epoch
            step = 0
            while step < block_steps and not history.stopped_early:
                start_time = time.perf_counter()
                start = step
                stop = min(start + chunk_size, block_steps)
                step = self._trainer.run_steps(block, start, stop, self.loss_threshold)
                chunk_size = compute_chunk_size(step - start, time.perf_counter() - start_time)
                if step >= steps_per_epoch:
                    latest_loss = float(block.loss_sums[step // steps_per_epoch - 1]) / row_count
                    history.stopped_early = latest_loss < self.loss_threshold
                report_progress(history.epochs + step / steps_per_epoch, latest_loss)
            completed_epochs = step // steps_per_epoch
            mean_losses = block.loss_sums[:completed_epochs]
            mean_losses /= row_count  # in place: an allocation costs a tenth of a tiny network's epoch
            history._append_epochs(mean_losses, block.validation_losses[:completed_epochs])
            if self.epoch_callback:
                self._run_callback(self.epoch_callback)

    def _create_block(self, epoch_count: int) -> EpochBlock:
        """Allocate the row order and the loss buffers of the next `epoch_count` epochs."""
        row_order = np.arange(len(self.config.training_set), dtype=np.int64)[None]
        if self.shuffle_rng is not None:
            row_order = row_order.repeat(epoch_count, axis=0)
            self.shuffle_rng.permuted(row_order, axis=1, out=row_order)
        return EpochBlock(
            row_order=row_order,
            batch_size=self.config.batch_size,
            loss_sums=np.zeros(epoch_count),
            first_epoch=self.history.epochs,
            validation_losses=np.zeros(0 if self.config.validation_set is None else epoch_count),
        )

    def _run_callback(self, callback: Callable[[], bool]) -> None:
        """Call `callback` on an up-to-date model, and continue with any change that it makes."""
        self._trainer.write_state()
        self.history.stopped_early = callback()
        if not self._is_finished():
            with self._fall_back_to_eager():
                self._trainer.read_state()
