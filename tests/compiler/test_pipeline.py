"""What each pass of the pipeline does to the IR. conftest.py verifies the result of every pass."""

import numpy as np
import pytest
from support import assert_close, needs_llvm

from tinygrad_lite.compiler.ir import relaxed_ops
from tinygrad_lite.compiler.ir.builder import Builder, make_index
from tinygrad_lite.compiler.ir.printer import format_program
from tinygrad_lite.compiler.ir.program import Instruction, Program
from tinygrad_lite.compiler.ir.structural_ops import BufferInput, Constant, Store, walk_instructions
from tinygrad_lite.compiler.passes.cost_model import estimate_array_cost
from tinygrad_lite.compiler.passes.fast_math import FastMathMode
from tinygrad_lite.compiler.passes.input_packing import MAX_UNPACKED_SCALAR_INPUTS
from tinygrad_lite.compiler.passes.lowered_ir import repeated_product
from tinygrad_lite.compiler.passes.materialization import MAX_STORED_ELEMENTS
from tinygrad_lite.compiler.passes.pipeline import PipelineOptions, optimize_program
from tinygrad_lite.compiler.runtime.executable import Executable
from tinygrad_lite.core import ops


def list_optimized_ops(program, fast_math=FastMathMode.SELECTIVE):
    optimized = optimize_program(program, PipelineOptions(fast_math))
    return [instruction.op for instruction in walk_instructions(optimized.instructions)]


def build_array_program(build_element, length=100):
    """Return a program of a buffer and a scalar that sums `build_element(builder, element, scalar)`."""
    builder = Builder()
    buffer, scalar = BufferInput(length), Instruction()
    [axis] = builder.allocate_axes([length])
    element = build_element(builder, builder.load(buffer, make_index(axis)), scalar)
    return Program([buffer, scalar], [builder.reduce([axis], element)])


def build_softmax_program(length):
    builder = Builder()
    logits = BufferInput(length)
    [axis] = builder.allocate_axes([length])
    weight = builder.emit(ops.exp, builder.load(logits, make_index(axis)))
    probability = builder.emit(ops.div, weight, builder.reduce([axis], weight))
    return Program([logits], [builder.store(length, [axis], [(make_index(axis), probability)], False)])


def test_lowering_folds_constants_and_eliminates_common_subexpressions():
    x = Instruction()
    one = Instruction(ops.sub, (3.0, 2.0))
    first_sine = Instruction(ops.sin, (Instruction(ops.mul, (x, one)),))
    second_sine = Instruction(ops.sin, (x,))
    program = Program([x], [Instruction(ops.add, (first_sine, second_sine))])
    assert list_optimized_ops(program) == [ops.sin, ops.add]


def test_loop_bodies_are_lowered():
    builder = Builder()
    x = Instruction()

    def build_body(_, carries):
        return [builder.emit(ops.sigmoid, carries[0])], [], []

    program = Program([x], builder.build_loop(5, [x], build_body)[:1])
    body_ops = list_optimized_ops(program)[1:-1]
    assert body_ops == [ops.neg, ops.exp, Constant(1.0), ops.add, ops.div]


@pytest.mark.parametrize(
    ("division", "fast_math", "is_reduced"),
    [
        (ops.div, FastMathMode.SELECTIVE, False),
        (ops.div, FastMathMode.FAST, True),
        (relaxed_ops.div, FastMathMode.SELECTIVE, True),
        (relaxed_ops.div, FastMathMode.STRICT, False),
    ],
)
def test_only_an_inexact_division_becomes_a_multiplication(division, fast_math, is_reduced):
    program = build_array_program(lambda builder, element, scalar: builder.emit(division, element, scalar))
    assert (ops.mul in list_optimized_ops(program, fast_math)) == is_reduced


def test_division_that_a_comparison_reads_stays_exact():
    def build_element(builder, element, scalar):
        return builder.emit(ops.less, builder.emit(relaxed_ops.div, element, scalar), 1.0)

    assert ops.mul not in list_optimized_ops(build_array_program(build_element))


@needs_llvm
def test_negative_integer_power_becomes_a_product_of_reciprocals():
    program = build_array_program(lambda builder, element, _: builder.emit(relaxed_ops.power, element, -5.0))
    executable = Executable(program)
    assert repeated_product in [instruction.op for instruction in executable.program.instructions]
    x = np.linspace(1, 2, 100)
    assert_close(executable([x, 0.0], [])[0], np.sum(x**-5))


@pytest.mark.parametrize(("length", "store_count"), [(MAX_STORED_ELEMENTS, 2), (MAX_STORED_ELEMENTS + 1, 1)])
def test_value_of_two_loops_is_stored_if_it_is_small(length, store_count):
    optimized_ops = list_optimized_ops(build_softmax_program(length))
    assert [type(op) for op in optimized_ops].count(Store) == store_count


@needs_llvm
@pytest.mark.parametrize("scalar_count", [MAX_UNPACKED_SCALAR_INPUTS, MAX_UNPACKED_SCALAR_INPUTS + 1])
def test_many_scalar_inputs_are_packed(scalar_count):
    inputs = [Instruction() for _ in range(scalar_count)]
    executable = Executable(Program(inputs, [Builder().store_scalars(inputs[::-1])]))
    assert len(executable.program.inputs) == (
        1 if scalar_count > MAX_UNPACKED_SCALAR_INPUTS else scalar_count
    )
    arguments = np.arange(float(scalar_count))
    assert np.array_equal(executable(arguments.tolist(), [])[0], arguments[::-1])


def test_passes_leave_their_input_unchanged():
    program = build_softmax_program(100)
    listing = format_program(program)
    assert format_program(optimize_program(program, PipelineOptions(FastMathMode.FAST))) != listing
    assert format_program(program) == listing


def test_array_cost_counts_each_element_and_no_scalar_arithmetic():
    def build_element(builder, element, scalar):
        return builder.emit(ops.add, element, builder.emit(ops.tan, scalar))

    assert (
        estimate_array_cost(build_array_program(build_element, length=100)) == 200
    )  # a load and an addition
