"""Validated input or target data, indexed by row."""

import math
from typing import Any

import numpy as np
import numpy.typing as npt

from ..transforms.tables import Array, as_array
from .types import Shape


def as_row_iterable[Table](table: Table) -> Table | npt.NDArray[np.generic]:
    """Convert a DataFrame to an array, because iterating over it yields column labels instead of rows."""
    return np.asarray(table) if hasattr(table, "columns") else table


class Rows:
    """One or more rows of finite numbers, converted from `data`. Error messages refer to it as `name`.

    `array` holds the data as float64. `row_shape` and `row_size` describe one row.
    """

    def __init__(self, data: object, name: str) -> None:
        self.array = as_array(data, name)
        if self.array.ndim == 0 or not len(self.array):
            raise ValueError(f"expected {name} to have one or more rows, got {data!r:.50}")
        self.row_shape: Shape = self.array.shape[1:]
        self.row_size = math.prod(self.row_shape)
        self._source_data = data
        self._typed_array: npt.NDArray[np.number] | None = None

    def __len__(self) -> int:
        return len(self.array)

    @property
    def matrix(self) -> Array:
        """The data with each row flattened."""
        return self.array.reshape(len(self), self.row_size)

    def _get_typed_array(self) -> npt.NDArray[np.number]:
        """Like `array`, except that integer data keeps its dtype, so that a model can index with it."""
        if self._typed_array is None:
            source_array = np.asarray(self._source_data)
            is_integer = source_array.dtype.kind in "iu"
            self._typed_array = source_array.reshape(self.array.shape) if is_integer else self.array
        return self._typed_array

    def get_row(self, index: int) -> Any:
        """Return row `index` as a model or a loss receives it: a Python number, or nested lists."""
        return self._get_typed_array()[index].tolist()

    def select_rows(self, indices: npt.NDArray[np.int64]) -> Rows:
        return Rows(self._get_typed_array()[indices], "the selected rows")
