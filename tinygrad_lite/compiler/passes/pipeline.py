"""The list of passes between a traced program and the code generator.

To add a pass, write a function from a program to a program in a module of its own, and list it in
`build_passes`. The passes also run on each loop body, with `is_loop_body` set. A scalar program for one row
first has its dot products fused: see `dot_fusion.py` and `matmul_recognition.py`.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from ..ir.program import Program
from ..ir.rewrite import Pass, run_passes
from .exactness import infer_exactness
from .fast_math import FastMathMode
from .input_packing import pack_scalar_inputs
from .loop_batching import batch_inner_loops
from .lowered_ir import LoweredProgram
from .lowering import lower_program
from .materialization import materialize_shared_values
from .strength_reduction import reduce_strength


@dataclass(frozen=True)
class PipelineOptions:
    """`batch_lane_count` is the vector width to batch loops for, or None to leave them unbatched."""

    fast_math: FastMathMode = FastMathMode.SELECTIVE
    batch_lane_count: int | None = None
    packs_scalar_inputs: bool = True
    is_loop_body: bool = False


def build_passes(options: PipelineOptions) -> list[Pass]:
    """Return the passes that `options` select, in the order in which they run."""
    body_options = PipelineOptions(options.fast_math, packs_scalar_inputs=False, is_loop_body=True)
    optimize_body = partial(optimize_program, options=body_options)
    passes: list[Pass] = []
    if options.batch_lane_count is not None:
        passes.append(partial(batch_inner_loops, lane_count=options.batch_lane_count))
    if options.packs_scalar_inputs:
        passes.append(pack_scalar_inputs)
    return [
        *passes,
        # Lowering also folds constants, eliminates common subexpressions and hoists expensive values.
        partial(lower_program, fast_math=options.fast_math, optimize_body=optimize_body),
        _adapt_lowered_pass(partial(infer_exactness, is_loop_body=options.is_loop_body)),
        _adapt_lowered_pass(reduce_strength),
        _adapt_lowered_pass(materialize_shared_values),
    ]


def optimize_program(program: Program, options: PipelineOptions) -> LoweredProgram:
    """Run the passes that `options` select on `program`."""
    return _require_lowered(run_passes(program, build_passes(options)))


def _adapt_lowered_pass(lowered_pass: Callable[[LoweredProgram], LoweredProgram]) -> Pass:
    return lambda program: lowered_pass(_require_lowered(program))


def _require_lowered(program: Program) -> LoweredProgram:
    assert isinstance(program, LoweredProgram), "lower_program must run first"
    return program
