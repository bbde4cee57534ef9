"""Evaluate ops and their partials on batches, which hold one number per hypothesis."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import repeat

import numpy as np
from numpy.typing import NDArray

from ..core import ops
from ..core.op import Op

type FloatArray = NDArray[np.float64]
type BoolArray = NDArray[np.bool_]
type Batch = float | FloatArray  # a float if all hypotheses share the number

_VECTORIZED_FORWARDS: dict[Op, Callable[..., Batch]] = {
    **{op: op.forward for op in (ops.add, ops.sub, ops.mul, ops.neg, ops.identity, ops.dot, ops.total)},
    ops.div: np.divide,
    ops.power: np.power,
}
# The partials of these ops are plain arithmetic, so they accept arrays.
_OPS_WITH_VECTORIZED_PARTIALS = {*_VECTORIZED_FORWARDS, ops.sigmoid, ops.tanh, ops.exp, ops.log}


def are_scalars(batches: Iterable[Batch | None]) -> bool:
    return np.ndarray not in map(type, batches)


def get_first_element(batch: Batch) -> float:
    return float(batch[0] if isinstance(batch, np.ndarray) else batch)


def evaluate_op(op: Op, inputs: Sequence[Batch]) -> Batch:
    """Return the result of `op` on `inputs`, for each hypothesis."""
    if are_scalars(inputs):
        return op.evaluate(*map(float, inputs))
    if op in _VECTORIZED_FORWARDS:
        return _VECTORIZED_FORWARDS[op](*inputs)
    return np.array(list(map(op.evaluate, *map(_iterate_elements, inputs))))


def evaluate_partials(
    op: Op, inputs: Sequence[Batch], result: Batch, operand_indices: Sequence[int]
) -> list[Batch | None]:
    """Return the partials of `op` by the operands at `operand_indices`, given its `inputs` and `result`.

    A partial is None if the op selects its operand under no hypothesis.
    """
    if are_scalars([*inputs, result]):
        partials = op.slopes_at(tuple(map(float, inputs)), float(result))
        return [partials[index] for index in operand_indices]
    if op in _OPS_WITH_VECTORIZED_PARTIALS:
        if op.arity is not None:  # unlike a float, a NumPy scalar does not raise on division by zero
            inputs = [x if isinstance(x, np.ndarray) else np.float64(x) for x in inputs]
        return [partial for partial, _ in op.build_partials(inputs, result, operand_indices)]
    rows = [
        op.slopes_at(numbers[:-1], numbers[-1]) for numbers in zip(*map(_iterate_elements, [*inputs, result]))
    ]
    columns = [[row[index] for row in rows] for index in operand_indices]
    return [None if set(column) == {None} else np.array([x or 0.0 for x in column]) for column in columns]


def _iterate_elements(batch: Batch) -> Iterator[float]:
    """Iterate over the floats of `batch`. A scalar repeats indefinitely."""
    return iter(batch.tolist()) if isinstance(batch, np.ndarray) else repeat(float(batch))
