"""Lay out the parameters, the inputs that all rows share: a buffer for each matrix, and one for the rest."""

from collections.abc import Iterable, Sequence

import numpy as np
import numpy.typing as npt

from ..ir.program import Instruction
from ..ir.structural_ops import BufferInput

type ParameterIndices = npt.NDArray[np.int64]  # into the flat array of all parameters


class ParameterLayout:
    """A partition of `parameter_count` parameters into `groups`, each an input of the compiled program.

    A group is an array of parameter indices: a buffer, or one scalar if the array has no dimensions. Each of
    `matrices` becomes a group, the largest first, unless it repeats a parameter or overlaps an earlier group.

    The first `trained_count` parameters are trained. If at most `max_scalar_count` of those are outside the
    matrices, each is a scalar. The `trained_group_count` groups with any trained parameter come first.
    """

    def __init__(
        self,
        parameter_count: int,
        trained_count: int,
        matrices: Iterable[ParameterIndices],
        max_scalar_count: int = 0,
    ) -> None:
        is_assigned = np.zeros(parameter_count, bool)
        groups: list[ParameterIndices] = []
        for matrix in sorted(matrices, key=np.size, reverse=True):
            if not is_assigned[matrix].any() and np.bincount(matrix.ravel()).max() == 1:
                is_assigned[matrix] = True
                groups.append(np.ascontiguousarray(matrix))
        unassigned = np.flatnonzero(~is_assigned)
        trained_indices = unassigned[unassigned < trained_count]
        frozen_indices = unassigned[unassigned >= trained_count]
        if len(trained_indices) <= max_scalar_count:
            groups += map(np.array, trained_indices)
        else:
            groups.append(trained_indices)
        if len(frozen_indices):
            groups.append(frozen_indices)
        self.groups = sorted(groups, key=lambda group: bool(group.min() >= trained_count))
        self.trained_group_count = sum(int(group.min() < trained_count) for group in groups)
        self._locations = np.empty((parameter_count, 2), np.int64)  # (group index, offset) of each parameter
        for group_index, group in enumerate(self.groups):
            self._locations[group.ravel(), 0] = group_index
            self._locations[group.ravel(), 1] = np.arange(group.size)

    def create_inputs(self) -> list[Instruction]:
        """Return a new program input for each group."""
        return [BufferInput(group.size) if group.shape else Instruction() for group in self.groups]

    def locate_parameter(self, parameter_index: int) -> tuple[int, int]:
        """Return the index of the parameter's group, and its offset in that group."""
        group_index, offset = self._locations[parameter_index].tolist()
        return group_index, offset

    def find_matrix(self, matrix: ParameterIndices) -> tuple[int, bool] | None:
        """Return the index of the buffer group that is exactly `matrix`, and whether it is transposed."""
        group_index, _ = self.locate_parameter(matrix[0, 0])
        group = self.groups[group_index]
        for is_transposed, stored_matrix in (False, matrix), (True, matrix.T):
            if group.shape and np.array_equal(group.ravel(), stored_matrix.ravel()):
                return group_index, is_transposed
        return None

    def gather_groups[T: np.generic](
        self, parameters: npt.NDArray[T], group_count: int | None = None
    ) -> list[npt.NDArray[T]]:
        """Return the first `group_count` groups of the flat array `parameters`, or all groups for None."""
        return [parameters[group] for group in self.groups[:group_count]]

    def scatter_groups(
        self, group_values: Sequence[npt.ArrayLike], parameters: npt.NDArray[np.float64]
    ) -> None:
        """Write `group_values`, those of the leading groups, into the flat array `parameters`."""
        for group, values in zip(self.groups, group_values):
            parameters[group.ravel()] = values
