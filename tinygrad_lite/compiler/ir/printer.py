"""Format a program as text, one instruction per line."""

import dataclasses
import itertools
from collections.abc import Iterator

from ...core.op import Op
from .program import Instruction, IrOp, Operand, Program
from .relaxed_ops import STRICT_OPS
from .structural_ops import Axis, ConstantBuffer, Loop, Stride, get_buffer_size


def format_program(program: Program) -> str:
    """Return `program` as text. Instructions are numbered from 0, so equal programs give equal text."""
    return "\n".join(_format_block(program, "program", itertools.count()))


def format_type(operand: Operand) -> str:
    """Return the type of `operand`: `f64`, `buffer[size]`, `axis` or `loop`."""
    if (size := get_buffer_size(operand)) is not None:
        return f"buffer[{size}]"
    op = operand.op if isinstance(operand, Instruction) else None
    return "axis" if isinstance(op, Axis) else "loop" if isinstance(op, Loop) else "f64"


def _format_block(program: Program, title: str, numbers: Iterator[int]) -> Iterator[str]:
    names: dict[Instruction, str] = {}

    def define_name(instruction: Instruction) -> str:
        names[instruction] = f"%{next(numbers)}"
        return f"{names[instruction]}: {format_type(instruction)}"

    def format_operands(operands: tuple[Operand, ...]) -> str:
        return ", ".join(
            names.get(x, "%undefined") if isinstance(x, Instruction) else repr(x) for x in operands
        )

    yield f"{title}({', '.join(map(define_name, program.inputs))}):"
    for instruction in program.instructions:
        op = instruction.op
        expression = f"{_format_op(op)} {format_operands(instruction.operands)}".rstrip()
        yield f"  {define_name(instruction)} = {expression}"
        if isinstance(op, Loop):
            yield from (f"    {line}" for line in _format_block(op.body, "body", numbers))
    yield f"  return {format_operands(program.results)}"


def _format_op(op: IrOp) -> str:
    if isinstance(op, Op):
        return f"{STRICT_OPS[op].name}.relaxed" if op in STRICT_OPS else op.name
    if isinstance(op, ConstantBuffer):
        return f"ConstantBuffer<{op.array.dtype}>"
    assert dataclasses.is_dataclass(op)
    attributes = [
        _format_attribute(field.name, value)
        for field in dataclasses.fields(op)
        # The type shows the size, and the body follows on its own lines.
        if field.name not in ("size", "body") and (value := getattr(op, field.name)) != field.default
    ]
    return f"{type(op).__name__}<{', '.join(filter(None, attributes))}>"


def _format_attribute(name: str, value: object) -> str:
    if isinstance(value, bool):
        return name if value else ""
    if isinstance(value, Stride):
        return _format_stride(value)
    if name == "strides" and isinstance(value, tuple):
        return ", ".join(map(_format_stride, value))
    return f"{name}={value}"


def _format_stride(stride: Stride) -> str:
    """i0, i1, … are the stride's index operands."""
    terms = [
        f"i{position}" if step == 1 else f"{step}*i{position}" for position, step in enumerate(stride.steps)
    ]
    return f"[{' + '.join([str(stride.start), *terms] if stride.start or not terms else terms)}]"
