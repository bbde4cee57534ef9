"""The options and the state that all the code of one kernel shares."""

from dataclasses import dataclass, field

from ..passes.exactness import find_exact_instructions
from ..passes.fast_math import FastMathMode
from ..passes.lowered_ir import LoweredInstruction, LoweredProgram
from .workspace import WorkspaceLayout


@dataclass
class CodegenContext:
    """One instance serves a program and all its loop bodies."""

    lane_count: int
    """The doubles in a vector register."""
    fast_math: FastMathMode
    inlines_math: bool
    """Whether the functions of vector_math.py are inlined, and not called."""
    allows_threads: bool
    persistent_thread_count: int
    """If not 0, the size of a pool that keeps running from one parallel loop to the next."""
    workspace: WorkspaceLayout = field(default_factory=WorkspaceLayout)
    accumulated_in_place: set[LoweredInstruction] = field(default_factory=set)
    """The stores that add directly to a loop's summed result, and so must not be zeroed."""
    updated_in_place: set[LoweredInstruction] = field(default_factory=set)
    """The stores that overwrite a loop's carried buffer."""
    has_threads: bool = False
    is_pool_running: bool = False
    """Whether the pool runs at the point where code is being emitted."""
    _exact_instructions: dict[LoweredProgram, frozenset[LoweredInstruction]] = field(default_factory=dict)

    @property
    def approximates_scalar_math(self) -> bool:
        """Whether a scalar sin, cos, tanh or sigmoid is inlined, instead of calling the C library."""
        return self.inlines_math and self.fast_math is not FastMathMode.STRICT

    def get_exact_instructions(self, program: LoweredProgram) -> frozenset[LoweredInstruction]:
        """Return the instructions of `program` that must round as Python's operations do."""
        if program not in self._exact_instructions:
            self._exact_instructions[program] = find_exact_instructions(
                program, self.approximates_scalar_math
            )
        return self._exact_instructions[program]
