"""Copies the `.data` of parameters to and from a flat NumPy array."""

from collections.abc import Sequence

import numpy as np

from ..core.fast_paths import get_numbers, set_numbers
from ..core.value import Value
from ..transforms.tables import Array


def read_data(parameters: Sequence[Value]) -> Array:
    return np.array(get_numbers(parameters), dtype=np.float64)


def write_data(parameters: Sequence[Value], data: Array) -> None:
    set_numbers(parameters, data.tolist())
