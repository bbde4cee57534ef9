"""The validated inputs and targets that `fit` trains or validates on."""

import copy

import numpy as np
import numpy.typing as npt

from ..core.floats import check_index_alignment
from ..transforms.tables import Array
from .columns import ColumnNames, get_column_names, reorder_columns
from .rows import Rows

_INPUTS_INDEX, _TARGETS_INDEX = 0, 1  # indices into the (X, y) pairs of a Dataset
_MAX_SCALE_RATIO = 100


class Dataset:
    """Pairs each row of `X` with its target in `y`.

    Args:
        column_names: The order of the columns of X and of y, for DataFrames. None keeps the order.
        name_prefix: Precedes "X" and "y" in error messages.
        row_indices: The rows to use. The default is all of them.
    """

    def __init__(
        self,
        X: object,
        y: object,
        column_names: tuple[ColumnNames, ColumnNames],
        name_prefix: str = "",
        row_indices: npt.NDArray[np.int64] | None = None,
    ) -> None:
        input_names, target_names = column_names
        self.column_names = input_names or get_column_names(X), target_names or get_column_names(y)
        self._sources = X, y
        self._source_names = f"{name_prefix}X", f"{name_prefix}y"
        self._row_indices = row_indices
        self._source_row_counts = [0, 0]
        self._list_snapshots: list[object] = [None, None]
        self.inputs = self._read_source(_INPUTS_INDEX)
        self.targets = self._read_source(_TARGETS_INDEX)
        check_index_alignment(X, y, f"{name_prefix}X and y")

    def _read_source(self, source_index: int) -> Rows:
        """Convert and validate X or y, as `source_index` selects."""
        name = self._source_names[source_index]
        rows = Rows(reorder_columns(self._sources[source_index], self.column_names[source_index], name), name)
        self._source_row_counts[source_index] = len(rows)
        input_count = self._source_row_counts[_INPUTS_INDEX]
        if len(rows) != input_count:
            raise ValueError(
                f"expected a target for each row, got {input_count} rows in "
                f"{self._source_names[_INPUTS_INDEX]} and {len(rows)} in y"
            )
        return rows if self._row_indices is None else rows.select_rows(self._row_indices)

    def reload(self) -> None:
        """Read X and y again, because the `until` callback may have modified them in place."""
        reloaded_rows = [self.inputs, self.targets]
        for source_index, source in enumerate(self._sources):
            if type(source) is list:  # comparing a list with a snapshot is faster than converting it
                if _are_lists_equal(source, self._list_snapshots[source_index]):
                    continue
                self._list_snapshots[source_index] = copy.deepcopy(source)
            previous_shape = reloaded_rows[source_index].array.shape
            reloaded_rows[source_index] = self._read_source(source_index)
            if (shape := reloaded_rows[source_index].array.shape) != previous_shape:
                raise ValueError(
                    f"{self._source_names[source_index]} changed its shape during fit, from "
                    f"{previous_shape} to {shape}; call fit again"
                )
        self.inputs, self.targets = reloaded_rows

    def __len__(self) -> int:
        return len(self.inputs)

    def __getitem__(self, row_index: int) -> tuple[object, object]:
        """Return (input, target) as Python numbers or lists. A target of one column becomes a scalar."""
        target = self.targets.get_row(row_index)
        if self.targets.row_shape == (1,):
            [target] = target
        return self.inputs.get_row(row_index), target

    @property
    def matrices(self) -> list[Array]:
        return [self.inputs.matrix, self.targets.matrix]

    def describe_scale_imbalance(self) -> str:
        """Return advice if the magnitudes of X's columns differ by a factor of 100 or more, or else ""."""
        if len(self.inputs.row_shape) != 1:
            return ""
        magnitudes = np.abs(self.inputs.matrix).max(axis=0)
        if not magnitudes.any() or magnitudes.max() / _MAX_SCALE_RATIO < magnitudes[magnitudes > 0].min():
            return ""
        largest_index = magnitudes.argmax()
        smallest_index = np.where(magnitudes > 0, magnitudes, np.inf).argmin()
        names = self.column_names[_INPUTS_INDEX] or range(len(magnitudes))
        return (
            f"X's columns differ in scale: {names[largest_index]!r} reaches {magnitudes[largest_index]:.3g}, "
            f"and {names[smallest_index]!r} only {magnitudes[smallest_index]:.3g}. "
            "Standardise them: (X - X.mean(0)) / X.std(0)."
        )


def _are_lists_equal(source: list[object], snapshot: object) -> bool:
    try:
        return source == snapshot
    except ValueError:  # the lists contain arrays, whose comparison has no truth value
        return False
