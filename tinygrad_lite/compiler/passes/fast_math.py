"""How far a compiled program may deviate from the rounding of Python's operations."""

from enum import Enum, auto


class FastMathMode(Enum):
    """Selects the exact instructions, which round as Python's operations do.

    The others may fuse into a multiply-add, be reassociated, or multiply by a reciprocal.
    """

    STRICT = auto()
    """Every instruction is exact."""
    SELECTIVE = auto()
    """The user's arithmetic is exact, as is whatever a comparison or a loop's next iteration may read."""
    FAST = auto()
    """No instruction is exact."""
