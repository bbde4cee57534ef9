"""Check the invariants of a program. The tests run this after every pass."""

from collections.abc import Callable, Sequence

from ...core.op import Op
from .printer import format_program, format_type
from .program import Instruction, IrOp, Operand, Program, has_op
from .structural_ops import (
    Axis,
    BufferAlias,
    Constant,
    ConstantBuffer,
    Load,
    Loop,
    LoopResult,
    MatMul,
    Reduce,
    Store,
    compute_free_axes,
    get_buffer_size,
)


class InvalidProgramError(AssertionError):
    """A program breaks an invariant of the IR, which is a bug in the compiler."""


def verify_program(program: Program) -> None:
    """Raise InvalidProgramError unless every operand is defined and well typed, and every axis is bound."""
    if any(each.op is not None for each in program.inputs) or len(set(program.inputs)) < len(program.inputs):
        raise _make_error(program, "the inputs must be distinct instructions without an op")
    free_axes: dict[Instruction, frozenset[Instruction]] = dict.fromkeys(program.inputs, frozenset())
    for position, instruction in enumerate(program.instructions, len(program.inputs)):
        op, operands = instruction.op, instruction.operands
        if not all(type(operand) is float or operand in free_axes for operand in operands):
            raise _make_error(program, f"instruction {position} has an undefined operand")
        if not _OPERAND_CHECKS[Op if isinstance(op, Op) else type(op)](op, operands):
            types = ", ".join(map(format_type, operands))
            raise _make_error(program, f"instruction {position} cannot take operands of types ({types})")
        free_axes[instruction] = compute_free_axes(op, instruction, operands, free_axes)
        if isinstance(op, Store) and not _find_free_axes(operands, free_axes) <= set(
            operands[: op.axis_count]
        ):
            raise _make_error(
                program, f"instruction {position} stores a value with an axis that it does not bind"
            )
        if isinstance(op, Loop):
            verify_program(op.body)
    if not all(type(result) is float or result in free_axes for result in program.results):
        raise _make_error(program, "a result is undefined")
    if _find_free_axes(program.results, free_axes):
        raise _make_error(program, "a result has a free axis")


def _make_error(program: Program, problem: str) -> InvalidProgramError:
    return InvalidProgramError(f"{problem}\n{format_program(program)}")


def _find_free_axes(
    operands: Sequence[Operand], free_axes: dict[Instruction, frozenset[Instruction]]
) -> set[Instruction]:
    return {axis for operand in operands if isinstance(operand, Instruction) for axis in free_axes[operand]}


def _is_buffer(operand: Operand) -> bool:
    return get_buffer_size(operand) is not None


def _is_scalar(operand: Operand) -> bool:
    return not _is_buffer(operand) and not has_op(operand, Loop)


def _check_scalar_op(op: Op, operands: Sequence[Operand]) -> bool:
    return op.arity in (None, len(operands)) and all(map(_is_scalar, operands))


def _check_nullary(op: IrOp, operands: Sequence[Operand]) -> bool:
    return not operands


def _check_reduce(op: Reduce, operands: Sequence[Operand]) -> bool:
    return len(operands) == 2 and has_op(operands[0], Axis) and _is_scalar(operands[1])


def _check_load(op: Load, operands: Sequence[Operand]) -> bool:
    buffer, *indices = operands
    return _is_buffer(buffer) and len(indices) == len(op.stride.steps) and all(map(_is_scalar, indices))


def _check_store(op: Store, operands: Sequence[Operand]) -> bool:
    """Materialisation may append one operand that is not stored: a Store or Reduce that must run first."""
    operand_count = op.axis_count + sum(1 + len(stride.steps) for stride in op.strides)
    if len(operands) == operand_count + 1 and (has_op(operands[-1], Store) or has_op(operands[-1], Reduce)):
        operands = operands[:-1]
    has_axes = all(has_op(operand, Axis) for operand in operands[: op.axis_count])
    return len(operands) == operand_count and has_axes and all(map(_is_scalar, operands))


def _check_matmul(op: MatMul, operands: Sequence[Operand]) -> bool:
    return list(map(get_buffer_size, operands)) == [op.rows * op.depth, op.depth * op.columns]


def _check_buffer_alias(op: BufferAlias, operands: Sequence[Operand]) -> bool:
    return list(map(get_buffer_size, operands)) == [op.size]


def _check_loop(op: Loop, operands: Sequence[Operand]) -> bool:
    sizes = list(map(get_buffer_size, operands))
    next_carry_sizes = list(map(get_buffer_size, op.body.results[: op.carry_count]))
    return (
        sizes == list(map(get_buffer_size, op.body.inputs[1:]))
        and next_carry_sizes == sizes[: op.carry_count]
    )


def _check_loop_result(op: LoopResult, operands: Sequence[Operand]) -> bool:
    (loop,) = operands
    return has_op(loop, Loop) and op.position < len(loop.op.body.results)


_OPERAND_CHECKS: dict[type[IrOp], Callable[..., bool]] = {
    Op: _check_scalar_op,
    Constant: _check_nullary,
    Axis: _check_nullary,
    ConstantBuffer: _check_nullary,
    Reduce: _check_reduce,
    Load: _check_load,
    Store: _check_store,
    MatMul: _check_matmul,
    BufferAlias: _check_buffer_alias,
    Loop: _check_loop,
    LoopResult: _check_loop_result,
}
