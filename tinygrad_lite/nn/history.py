"""`History`, the record of a training run that `fit` returns."""

import numpy as np
lazy from matplotlib.axes import Axes
lazy from matplotlib.figure import Figure

from ..plotting import get_display_figure, get_or_create_axes
from ..transforms.tables import Array


class _LossCurve:
    """Losses per epoch, stored as array `chunks` and converted to a list on demand.

    Converting a million epochs takes about as long as training them.
    """

    def __init__(self) -> None:
        self.chunks: list[Array] = []
        self._converted_losses: list[float] = []
        self._converted_chunk_count = 0

    def to_list(self) -> list[float]:
        for chunk in self.chunks[self._converted_chunk_count :]:
            self._converted_losses += chunk.tolist()
        self._converted_chunk_count = len(self.chunks)
        return self._converted_losses


class History:
    """`.loss` and `.validation_loss` per epoch, whether training ran `.compiled`, and the `.reason`."""

    def __init__(self, compiled: bool, reason: str) -> None:
        self.compiled = compiled
        self.reason = reason
        self.epochs = 0
        self.stopped_early = False
        self._loss = _LossCurve()
        self._validation_loss = _LossCurve()

    @property
    def loss(self) -> list[float]:
        """The mean loss per row in each epoch. A row's loss is measured before its batch's update."""
        return self._loss.to_list()

    @property
    def validation_loss(self) -> list[float]:
        """The mean loss on the validation rows at the end of each epoch. Empty without `validation`."""
        return self._validation_loss.to_list()

    def _append_epochs(self, losses: Array, validation_losses: Array) -> None:
        self._loss.chunks.append(losses)
        self._validation_loss.chunks.append(validation_losses)
        self.epochs += len(losses)

    def _has_loss_increased(self) -> bool:
        """Return whether the loss ever exceeded its running minimum by more than 5 %."""
        losses = np.concatenate([np.zeros(0), *self._loss.chunks])
        running_minimum = np.minimum.accumulate(losses)
        return bool((losses - running_minimum > 0.05 * np.abs(running_minimum)).any())

    def plot(self, ax: Axes | None = None, label: str | None = None) -> Figure:
        """Plot the loss on `ax`, as `label` in the legend. A range of 100× or more gets a log scale."""
        ax = get_or_create_axes(ax)
        losses = np.array(self.loss)
        epoch_numbers = np.arange(1, len(losses) + 1)
        marker = "o" if len(losses) < 20 else None
        default_label = "training" if self.validation_loss else None
        [training_line] = ax.plot(epoch_numbers, losses, label=label or default_label, marker=marker)
        if self.validation_loss:
            validation_label = "validation" if label is None else f"{label}, validation"
            # Labelled runs may share the axes, so both curves of one run get the same colour.
            color = None if label is None else training_line.get_color()
            ax.plot(
                epoch_numbers, self.validation_loss, "--", label=validation_label, color=color, marker=marker
            )
        if len(losses) and 0 < 100 * losses.min() <= losses.max():
            ax.set_yscale("log")
        ax.set(xlabel="epoch", ylabel="mean loss per row")
        ax.xaxis.get_major_locator().set_params(integer=True)  # type: ignore[call-arg]
        if label is not None or self.validation_loss:
            ax.legend()
        return get_display_figure(ax)

    def __repr__(self) -> str:
        loss_summary = f", loss {self.loss[0]:.4g} → {self.loss[-1]:.4g}" if self.epochs else ""
        if self.validation_loss:
            loss_summary += f", validation {self.validation_loss[-1]:.4g}"
        mode = "compiled" if self.compiled else "eager"
        return f"History({self.epochs:,} epochs{loss_summary}; {mode}: {self.reason})"
