"""Find the bug in a backward pass that was written in NumPy."""

from .checking import check_backprop

__all__ = ["check_backprop"]
