"""The rewrite driver that passes are built on, and the runner of a list of passes."""

from collections.abc import Callable, Iterable, Mapping

from .program import Instruction, IrOp, Operand, Program

type Pass = Callable[[Program], Program]
# Given an instruction and its already rewritten operands, a rule returns what replaces the instruction.
type RewriteRule = Callable[[Instruction[IrOp], tuple[Operand, ...]], Operand]

# Each is called on the input of `run_passes` and on the output of every pass. The tests add the verifier.
pass_listeners: list[Callable[[Program], None]] = []


def copy_instruction(instruction: Instruction[IrOp], operands: tuple[Operand, ...]) -> Operand:
    """The rule that changes nothing but the operands."""
    return Instruction(instruction.op, operands)


def rewrite_instructions(
    instructions: Iterable[Instruction[IrOp]],
    rule: RewriteRule = copy_instruction,
    substitutions: Mapping[Instruction, Operand] = frozendict(),
) -> dict[Operand, Operand]:
    """Apply `rule` to topologically sorted `instructions`, and return the replacement of each.

    An instruction in `substitutions` is replaced by its entry there, without a call of `rule`.
    """
    replacements: dict[Operand, Operand] = dict(substitutions.items())
    for instruction in instructions:
        if instruction not in replacements:
            operands = tuple([replacements.get(operand, operand) for operand in instruction.operands])
            replacements[instruction] = rule(instruction, operands)
    return replacements


def rewrite_program(program: Program, rule: RewriteRule) -> Program:
    """Return `program` with `rule` applied to each instruction. The inputs stay the same."""
    replacements = rewrite_instructions(program.instructions, rule)
    return Program(program.inputs, [replacements.get(result, result) for result in program.results])


def run_passes(program: Program, passes: Iterable[Pass]) -> Program:
    """Apply each of `passes` in turn."""
    _notify_listeners(program)
    for apply_pass in passes:
        previous, program = program, apply_pass(program)
        if program is not previous:
            _notify_listeners(program)
    return program


def _notify_listeners(program: Program) -> None:
    for listener in pass_listeners:
        listener(program)
