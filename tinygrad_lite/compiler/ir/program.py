"""The IR: immutable instructions in SSA form, and the programs that they make up.

An operand is an earlier instruction or a float constant. A pass never edits a program; it builds a new one.
"""

import hashlib
import itertools
import marshal
from collections.abc import Callable, Container, Iterable, Sequence
from dataclasses import dataclass, field
from operator import attrgetter
from typing import Final, TypeGuard

import numpy as np

from ...core import ops
from ...core.backward import topological_order
from ...core.op import Op

# A program's status is 0, or the highest code among its `guard` instructions whose condition failed.
RESULT_HAS_NAN = 0.5  # below all other codes, because the results are valid
DERIVATIVE_HAS_NAN, EAGER_REQUIRED, ASSUMPTION_FAILED = 1.0, 2.0, 3.0
guard = ops.define_nondifferentiable_op(
    "guard", lambda status, holds, code: ops.where(holds, status, ops.maximum(status, code)), 3
)
guard.__module__ = __name__  # where pickle finds it


@np.errstate(all="ignore")
def _round_to_float32(x: float) -> float:
    return float(np.float32(x))


round_to_float32 = Op(
    "round_to_float32", _round_to_float32, lambda x, out: 1.0, native="fptrunc", can_fail=False
)


class StructuralOp:
    """The base class of the ops in structural_ops.py, which are not scalar arithmetic."""

    name = "structure"


type IrOp = Op | StructuralOp

get_next_index = itertools.count().__next__


@dataclass(frozen=True, slots=True, eq=False, repr=False)
class Instruction[OpT: IrOp | None = IrOp | None]:
    """`op` applied to `operands`, or an input of a program if `op` is None.

    `index` increases with the time of creation, so an instruction's index exceeds those of its operands.
    """

    op: OpT = None  # type: ignore[assignment]
    operands: tuple[Operand, ...] = ()
    index: int = field(default_factory=get_next_index, init=False)


type Operand = Instruction | float


def has_op[OpT: IrOp](operand: Operand, op_type: type[OpT]) -> TypeGuard[Instruction[OpT]]:
    """Whether `operand` is an instruction whose op is an `op_type`."""
    return not isinstance(operand, float) and isinstance(operand.op, op_type)


def sort_topologically(
    results: Iterable[Operand], skip: Container[Instruction] = ()
) -> list[Instruction[IrOp]]:
    """Return the instructions that `results` depend on, in order of creation, without inputs or `skip`."""
    return sorted(topological_order(*results, skip=skip), key=attrgetter("index"))  # type: ignore[arg-type]


def evaluate_op(op: IrOp, operands: list[float]) -> float:
    assert isinstance(op, Op), "only machine code can evaluate a structural op"
    return op.evaluate(*operands)


class Program:
    """A function from `inputs` to `results`. A traced program's last result is its status."""

    def __init__(self, inputs: Iterable[Instruction], results: Iterable[Operand]) -> None:
        self.inputs: Final = tuple(inputs)
        self.results: Final = tuple(results)
        self.instructions: Final = tuple(sort_topologically(self.results))
        self._fingerprint = b""

    def evaluate[T](
        self, inputs: Sequence[T], apply: Callable[[IrOp, list[T | float]], T]
    ) -> list[T | float]:
        """Interpret the program on values of any type, with `apply(op, operands)` for each instruction."""
        values: dict[Instruction, T] = dict(zip(self.inputs, inputs, strict=True))
        for instruction in self.instructions:
            operands = [x if isinstance(x, float) else values[x] for x in instruction.operands]
            values[instruction] = apply(instruction.op, operands)
        return [x if isinstance(x, float) else values[x] for x in self.results]

    def _flatten[Key](self, get_key: Callable[[IrOp], Key]) -> _FlatProgram[Key]:
        """Return (input count, instructions, results), with an int position for each instruction operand."""
        flat_instructions: list[tuple[Key, list[int | float]]] = []

        def append_instruction(op: IrOp, operands: list[int | float]) -> int:
            flat_instructions.append((get_key(op), operands))
            return len(self.inputs) + len(flat_instructions) - 1

        flat_results = self.evaluate(range(len(self.inputs)), append_instruction)
        return len(self.inputs), flat_instructions, flat_results

    def compute_fingerprint(self) -> bytes:
        """Return a key that equal scalar programs share. A program with structural ops gets a unique one."""
        if self._fingerprint:
            return self._fingerprint
        if all(isinstance(instruction.op, Op) for instruction in self.instructions):
            # Later versions of marshal's format depend on reference counts.
            serialized = marshal.dumps(self._flatten(lambda op: op.name), 2)
            self._fingerprint = hashlib.blake2b(serialized).digest()
        else:
            self._fingerprint = b"%d" % get_next_index()
        return self._fingerprint

    def __reduce__(self) -> tuple[Callable[..., Program], _FlatProgram[IrOp]]:
        # Flat, because pickle would recurse through the operands.
        return _unflatten_program, self._flatten(lambda op: op)


type _FlatProgram[Key] = tuple[int, list[tuple[Key, list[int | float]]], list[int | float]]


def _unflatten_program(
    input_count: int, flat_instructions: list[tuple[IrOp, list[int | float]]], flat_results: list[int | float]
) -> Program:
    instructions: list[Instruction] = [Instruction() for _ in range(input_count)]

    def resolve_operand(operand: int | float) -> Operand:
        return instructions[operand] if isinstance(operand, int) else operand

    for op, operands in flat_instructions:
        instructions.append(Instruction(op, tuple(map(resolve_operand, operands))))
    return Program(instructions[:input_count], map(resolve_operand, flat_results))
