"""The IR's printer, verifier and rewrite driver."""

import dataclasses

import pytest

from tinygrad_lite.compiler.ir import rewrite
from tinygrad_lite.compiler.ir.builder import Builder, make_index
from tinygrad_lite.compiler.ir.printer import format_program
from tinygrad_lite.compiler.ir.program import Instruction, Program, evaluate_op
from tinygrad_lite.compiler.ir.structural_ops import BufferInput, MatMul
from tinygrad_lite.compiler.ir.verifier import InvalidProgramError, verify_program
from tinygrad_lite.core import ops


def build_sum_of_squares(is_reduced=True):
    builder, buffer = Builder(), BufferInput(40)
    [axis] = builder.allocate_axes([40])
    element = builder.load(buffer, make_index(axis))
    square = builder.emit(ops.mul, element, element)
    return Program([buffer], [builder.reduce([axis], square) if is_reduced else square])


def test_printer_shows_types_and_attributes():
    assert format_program(build_sum_of_squares()).splitlines() == [
        "program(%0: buffer[40]):",
        "  %1: axis = Axis<length=40, level=0>",
        "  %2: f64 = Load<[i0]> %0, %1",
        "  %3: f64 = mul %2, %2",
        "  %4: f64 = Reduce<is_sum> %1, %3",
        "  return %4",
    ]


def test_instructions_are_immutable():
    with pytest.raises(dataclasses.FrozenInstanceError):
        Instruction(ops.neg, (1.0,)).operands = (2.0,)


def build_loop_with_invalid_body():
    x = Instruction()
    results = Builder().build_loop(3, [x], lambda _, carries: ([Instruction(ops.add, (carries[0],))], [], []))
    return Program([x], results[:1])


@pytest.mark.parametrize(
    "build_program, message",
    [
        (lambda: build_sum_of_squares(is_reduced=False), "free axis"),
        (lambda: Program([], [Instruction(ops.neg, (Instruction(),))]), "undefined operand"),
        (lambda: Program([x := BufferInput(4)], [Instruction(ops.neg, (x,))]), r"types \(buffer\[4\]\)"),
        (
            lambda: Program([x := BufferInput(4)], [Instruction(MatMul(2, 3, 2, (False, False)), (x, x))]),
            "types",
        ),
        (lambda: Program([x := Instruction(), x], [x]), "distinct"),
        (build_loop_with_invalid_body, r"types \(f64\)"),
    ],
)
def test_verifier_rejects_an_invalid_program(build_program, message):
    verify_program(build_sum_of_squares())
    with pytest.raises(InvalidProgramError, match=message):
        verify_program(build_program())


def test_a_rewrite_leaves_the_original_program_unchanged():
    x = Instruction()
    program = Program([x], [Instruction(ops.add, (Instruction(ops.neg, (x,)), 1.0))])

    def drop_negation(instruction, operands):
        return operands[0] if instruction.op is ops.neg else rewrite.copy_instruction(instruction, operands)

    rewritten = rewrite.run_passes(program, [lambda program: rewrite.rewrite_program(program, drop_negation)])
    assert (program.evaluate([5.0], evaluate_op), rewritten.evaluate([5.0], evaluate_op)) == ([-4.0], [6.0])


def test_the_output_of_every_pass_is_verified():
    passes = [lambda _: build_sum_of_squares(is_reduced=False), lambda _: build_sum_of_squares()]
    with pytest.raises(InvalidProgramError):
        rewrite.run_passes(build_sum_of_squares(), passes)
