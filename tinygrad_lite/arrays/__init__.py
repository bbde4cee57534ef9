"""Arrays of Values, which NumPy code runs on unchanged."""

from .array import Array, array

__all__ = ["Array", "array"]

from . import functions, indexing, linalg, reductions, sequences, ufuncs  # noqa: F401 - they fill the tables in
