"""The lowered form of the IR, which the optimising passes and the code generator work on.

A lowered program consists of ordinary `Instruction`s, with three more invariants:

- Every operand is an instruction. A float constant is a `Constant` instruction.
- Every scalar op has a `native` name, or is `sigmoid` or `repeated_product`.
- Every loop body is a lowered program too.

Whatever is known about an instruction is in a table beside it, keyed by the instruction.
"""

import math
from collections import Counter
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from operator import attrgetter
from typing import TYPE_CHECKING, Final, NamedTuple, TypeGuard, cast

from ...core import ops
from ...core.op import SequenceOp
from ..ir.builder import create_placeholder
from ..ir.program import Instruction, IrOp, Program
from ..ir.rewrite import RewriteRule, rewrite_instructions
from ..ir.structural_ops import (
    BATCH_AXIS_LEVEL,
    Axis,
    Constant,
    Loop,
    Reduce,
    Store,
    StructuralOp,
    compute_free_axes,
    get_buffer_size,
)
from .fast_math import FastMathMode

if TYPE_CHECKING:

    @dataclass(frozen=True, eq=False)
    class LoweredInstruction[OpT: IrOp | None = IrOp | None](Instruction[OpT]):
        """Tells the type checker that no operand is a float. At run time this is `Instruction` itself."""

        operands: tuple[LoweredInstruction, ...] = ()

else:
    LoweredInstruction = Instruction

# The product of its operands, which are all the same instruction. Strength reduction creates it.
repeated_product = SequenceOp("repeated_product", lambda *xs: math.prod(xs), lambda xs, out: [None] * len(xs))

COMPARISON_OPS = frozenset({ops.less, ops.less_equal, ops.equal, ops.not_equal})
# The ops that codegen/vector_math.py implements on whole vectors.
VECTOR_MATH_OPS = frozenset({ops.exp, ops.tanh, ops.sigmoid, ops.log, ops.log1p, ops.erfc, ops.sin, ops.cos})
_INTEGER_EXPONENTS = frozenset(range(-16, 17)) - {0}

type AxisSet = frozenset[LoweredInstruction]


class Exactness(NamedTuple):
    """The instructions that must round as Python's operations do. exactness.py computes them."""

    required: frozenset[LoweredInstruction] = frozenset()
    """Exact in every case."""
    preferred: frozenset[LoweredInstruction] = frozenset()
    """Exact too, unless they depend on an approximated function, whose last bit differs anyway."""

    def includes(self, node: LoweredInstruction) -> bool:
        return node in self.required or node in self.preferred


class LoweredProgram(Program):
    """A program in lowered form, with its tables.

    `exactness` and `next_loads` cannot be derived from the instructions, so each pass carries them over.
    `next_loads` maps a load to that of the following element, with which it may be coalesced.
    The other tables are analyses, which are computed on first use.
    """

    inputs: tuple[LoweredInstruction, ...]  # type: ignore[misc]
    results: tuple[LoweredInstruction, ...]  # type: ignore[misc]
    instructions: tuple[LoweredInstruction[IrOp], ...]  # type: ignore[misc]

    def __init__(
        self,
        inputs: Iterable[LoweredInstruction],
        results: Iterable[LoweredInstruction],
        fast_math: FastMathMode,
        exactness: Exactness,
        next_loads: Mapping[LoweredInstruction, LoweredInstruction],
    ) -> None:
        super().__init__(inputs, results)
        self.fast_math: Final = fast_math
        self.exactness: Final = exactness
        self.next_loads: Final = next_loads

    def replace_exactness(self, exactness: Exactness) -> LoweredProgram:
        """Return a program with the same instructions and another exactness table."""
        program = object.__new__(LoweredProgram)
        vars(program).update(vars(self), exactness=exactness)
        return program

    @cached_property
    def structural_instructions(self) -> tuple[LoweredInstruction[IrOp], ...]:
        """The instructions that are neither scalar arithmetic nor constants."""
        return tuple([node for node in self.instructions if is_structural(node)])

    @cached_property
    def loop_bodies(self) -> tuple[LoweredProgram, ...]:
        """The body of each loop instruction, without those of nested loops."""
        return tuple([get_loop_body(node.op) for node in self.structural_instructions if has_op(node, Loop)])

    @cached_property
    def free_axes(self) -> dict[LoweredInstruction, AxisSet]:
        """The free axes of each instruction that has any."""
        free_axes: dict[LoweredInstruction, AxisSet] = {}
        if any(type(node.op) is Axis for node in self.structural_instructions):
            for node in self.instructions:
                if axes := compute_free_axes(node.op, node, node.operands, free_axes):
                    free_axes[node] = axes
        return free_axes

    @cached_property
    def buffer_sizes(self) -> dict[LoweredInstruction, int]:
        """The element count of each input and instruction that is a buffer."""
        candidates = (*self.inputs, *self.structural_instructions)
        return {node: size for node in candidates if (size := get_buffer_size(node)) is not None}

    @cached_property
    def use_counts(self) -> Counter[LoweredInstruction]:
        return count_uses(self.instructions, self.results)


def copy_instruction(
    node: LoweredInstruction, operands: tuple[LoweredInstruction, ...] = ()
) -> LoweredInstruction:
    """Return a new input like `node`, or a new instruction with its op and with `operands`."""
    if node.op is None:
        return cast(LoweredInstruction, create_placeholder(node))
    return LoweredInstruction(node.op, operands)


def rewrite_lowered_program(
    program: LoweredProgram,
    rule: Callable[[LoweredInstruction, tuple[LoweredInstruction, ...]], LoweredInstruction],
    schedule: Iterable[LoweredInstruction] | None = None,
    uncoalesced_loads: Container[LoweredInstruction] = (),
) -> LoweredProgram:
    """Apply `rule` to each input and instruction of `program`, and carry its tables over.

    `schedule` lists them in their new order, which is by default the present one.
    `uncoalesced_loads` lose their entries in `next_loads`.
    """
    if schedule is None:
        schedule = (*program.inputs, *program.instructions)
    # `rule` keeps the invariants of the lowered form, which the types of the driver cannot express.
    instructions = cast(Iterable[Instruction[IrOp]], schedule)
    replacements = cast(
        dict[LoweredInstruction, LoweredInstruction],
        rewrite_instructions(instructions, cast(RewriteRule, rule)),
    )
    inputs = [replacements[node] for node in program.inputs]
    results = [replacements[node] for node in program.results]
    # The tables may also list instructions that lowering created and that nothing uses.
    exactness = Exactness(
        *[frozenset([replacements.get(node, node) for node in nodes]) for nodes in program.exactness]
    )
    next_loads = {
        replacements.get(load, load): replacements.get(next_load, next_load)
        for load, next_load in program.next_loads.items()
        if load not in uncoalesced_loads
    }
    return LoweredProgram(inputs, results, program.fast_math, exactness, next_loads)


def has_op[OpT: IrOp](node: LoweredInstruction, op_type: type[OpT]) -> TypeGuard[LoweredInstruction[OpT]]:
    return type(node.op) is op_type


def get_op[OpT: IrOp](node: LoweredInstruction, op_type: type[OpT]) -> OpT:
    """Return the op of `node`, which must be an `op_type`."""
    assert isinstance(node.op, op_type)
    return node.op


def is_structural(node: LoweredInstruction) -> bool:
    """Whether `node` is an axis, a reduction, a buffer operation, a loop or a loop's result."""
    return isinstance(node.op, StructuralOp) and type(node.op) is not Constant


def get_constant(node: LoweredInstruction) -> float | None:
    """Return the value of `node` if it is a constant, otherwise None."""
    return node.op.value if type(node.op) is Constant else None


def get_integer_exponent(node: LoweredInstruction) -> int | None:
    """Return n if `node` is `x ** n` for a small nonzero integer n, otherwise None."""
    exponent = get_constant(node.operands[1]) if node.op is ops.power else None
    return int(exponent) if exponent is not None and exponent in _INTEGER_EXPONENTS else None


def get_axis_length(axis: LoweredInstruction) -> int:
    return get_op(axis, Axis).length


def is_batch_axis(axis: LoweredInstruction) -> bool:
    return get_op(axis, Axis).level == BATCH_AXIS_LEVEL


def get_bound_axes(node: LoweredInstruction) -> tuple[LoweredInstruction, ...]:
    """Return the axes that `node` loops over, outermost first. Only a Store or a Reduce has any."""
    op = node.op
    if type(op) is Store:
        return node.operands[: op.axis_count]
    return node.operands[:1] if type(op) is Reduce else ()


def get_loop_body(loop: Loop) -> LoweredProgram:
    assert isinstance(loop.body, LoweredProgram)
    return loop.body


class BufferLayout(NamedTuple):
    """A row-major buffer of `size` elements over `axes`, outermost first, with the step of each axis."""

    axes: list[LoweredInstruction]
    size: int
    steps: tuple[int, ...]


def compute_buffer_layout(axes: Iterable[LoweredInstruction]) -> BufferLayout:
    """Lay out a buffer over `axes`. A batch axis is innermost, so that vectors can run along it."""
    sorted_axes = sorted(axes, key=lambda axis: (is_batch_axis(axis), axis.index))
    steps = [1]
    for axis in reversed(sorted_axes):
        steps.insert(0, steps[0] * get_axis_length(axis))
    return BufferLayout(sorted_axes, steps[0], tuple(steps[1:]))


def find_dependencies(
    roots: Iterable[LoweredInstruction], skip: Container[LoweredInstruction] = ()
) -> list[LoweredInstruction]:
    """Return `roots` and their dependencies, inputs included, in program order. `skip` ends the search."""
    visited: set[LoweredInstruction] = set()
    stack = list(roots)
    while stack:
        if (node := stack.pop()) not in visited and node not in skip:
            visited.add(node)
            stack += node.operands
    return sorted(visited, key=attrgetter("index"))


def count_uses(
    nodes: Iterable[LoweredInstruction], results: Sequence[LoweredInstruction] = ()
) -> Counter[LoweredInstruction]:
    """Count how often each instruction is an operand of one of `nodes`, or is among `results`."""
    return Counter([*results, *[operand for node in nodes for operand in node.operands]])


def count_ops(program: LoweredProgram, counted_ops: Container[IrOp]) -> int:
    """Count the instructions of `program` and of its loop bodies whose op is in `counted_ops`."""
    count = len([node for node in program.instructions if node.op in counted_ops])
    return count + sum(count_ops(body, counted_ops) for body in program.loop_bodies)
