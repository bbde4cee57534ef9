"""Build the JVP or the VJP of a finished scalar program, as another program.

The derivative program takes the seeds and then the original inputs. It returns the derivatives and then a
status of 0. It masks every untaken branch, so it needs no guard against NaN.
"""

from collections.abc import Sequence

from ...core import autodiff, ops
from ..ir.program import Instruction, Operand, Program
from .scalar import UNIT_PARTIAL, ChainRuleEmitter, DerivativeSum, Mask
from .trace import DifferentiableTrace


def build_jvp(program: Program, outputs: Sequence[Operand], inputs: Sequence[Instruction]) -> Program:
    """Return the program that maps a tangent for each of `inputs` to the tangents of `outputs`."""
    return _build_derivative_program(program, outputs, inputs, is_forward=True)


def build_vjp(program: Program, outputs: Sequence[Operand], inputs: Sequence[Instruction]) -> Program:
    """Return the program that maps an adjoint for each of `outputs` to the adjoints of `inputs`."""
    return _build_derivative_program(program, outputs, inputs, is_forward=False)


def _build_derivative_program(
    program: Program, outputs: Sequence[Operand], inputs: Sequence[Instruction], is_forward: bool
) -> Program:
    trace = DifferentiableTrace(masks_untaken_branches=True, has_size_limit=False)
    with trace.activate():
        chain_rule = ChainRuleEmitter(trace)
        edges = autodiff.build_edges(program.instructions, chain_rule.emit_partials, inputs)
        if is_forward:
            edges = autodiff.transpose_edges(edges)
        sources, targets = (inputs, outputs) if is_forward else (outputs, inputs)
        seeds: list[Instruction] = [Instruction() for _ in sources]
        derivatives: dict[Operand, DerivativeSum | None] = {}
        for source, seed in zip(sources, seeds):
            # A seed of 0 counts as an untaken branch, so another source's inf or NaN cannot spread.
            mask: Mask = True if len(seeds) == 1 else trace.emit(ops.not_equal, seed, 0.0)
            masked_seed = DerivativeSum(mask, total=seed)
            derivatives[source] = chain_rule.add_product(derivatives.get(source), masked_seed, UNIT_PARTIAL)
        autodiff.accumulate_derivatives(derivatives, edges, chain_rule.add_product)
        results = [chain_rule.emit_total(derivatives.get(target)) for target in targets]
    return Program([*seeds, *program.inputs], [*results, 0.0])
