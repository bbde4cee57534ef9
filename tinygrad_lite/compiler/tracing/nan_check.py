"""Detect a NaN that NumPy would have warned of. Compiled code raises no floating-point warnings itself."""

import math
from collections.abc import Iterable

import numpy as np

from ...core import ops
from ..ir.program import RESULT_HAS_NAN, Operand, Program
from ..ir.structural_ops import ConstantBuffer, walk_instructions
from .array_tracer import ArrayTracer
from .trace import Trace
from .tracer import Tracer, TracerLevel


def guard_results_against_nan(trace: Trace, results: Iterable[object]) -> None:
    """Set the status to RESULT_HAS_NAN if a float among `results` that NumPy computed is NaN."""
    magnitudes: list[Operand] = []
    for result in results:
        if type(result) is ArrayTracer:
            if result.dtype.kind == "f" and result.lazy_array.level is TracerLevel.PLAIN:
                magnitudes.append(trace.resolve_operand(np.sum(np.abs(result), dtype=float))[0])
        elif (
            type(result) is Tracer
            and result.level is TracerLevel.PLAIN
            and issubclass(result.scalar_type, np.floating)
        ):
            magnitudes.append(trace.emit(ops.absolute, result.instruction))
    if magnitudes:
        trace.emit_nan_guard(trace.emit(ops.total, *magnitudes), RESULT_HAS_NAN)


def has_nan(values: Iterable[object]) -> bool:
    """Whether any of `values`, which are numbers and arrays, is or contains NaN."""
    return any(np.isnan(value).any() if type(value) is np.ndarray else value != value for value in values)


def has_nan_constant(program: Program) -> bool:
    """Whether `program` has NaN as a constant operand or in a constant buffer."""
    instructions = list(walk_instructions(program.instructions))
    operands = [
        *program.results,
        *[operand for instruction in instructions for operand in instruction.operands],
    ]
    if any(isinstance(operand, float) and math.isnan(operand) for operand in operands):
        return True
    return has_nan(
        instruction.op.array for instruction in instructions if isinstance(instruction.op, ConstantBuffer)
    )
