"""Type inference: the scalar type that Python or NumPy would give the result of an operation.

A scalar type is a class: `float`, `int`, `bool`, or a NumPy one such as `np.float32`. Python's types
are weak in NumPy's promotion rules, so `float` and `np.float64` differ: `np.float32(1) * 0.1` is a float32.
"""

import math
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple, cast

import numpy as np

from ...arrays.array import Array
from ...arrays.protocols import Protocols
from ...core.value import Value
from ...transforms import pytree
from .tracer import Tracer, TracerLevel

type ScalarType = type

PYTHON_TYPES = frozenset({bool, int, float})
BOOL_TYPES = frozenset({bool, np.bool_})
FLOAT64_TYPES = frozenset({float, np.float64})
MAX_EXACT_INTEGER = 2**53 - 1  # float64 represents every integer up to this magnitude


class Signature(NamedTuple):
    """The types that an operation converts its operands to, and the type of its result."""

    operand_types: tuple[ScalarType, ...]
    result_type: ScalarType


def is_integer_type(scalar_type: ScalarType) -> bool:
    return scalar_type is int or issubclass(scalar_type, np.integer)


@cache
def get_type_range(scalar_type: ScalarType) -> tuple[float, float]:
    """Return the lowest and the highest value of `scalar_type`."""
    if scalar_type in BOOL_TYPES:
        return 0, 1
    if issubclass(scalar_type, np.integer):
        return np.iinfo(scalar_type).min, np.iinfo(scalar_type).max
    return -math.inf, math.inf


def to_numpy_type(scalar_type: ScalarType) -> ScalarType:
    return np.dtype(scalar_type).type if scalar_type in PYTHON_TYPES else scalar_type


def to_python_type(scalar_type: ScalarType) -> ScalarType:
    if scalar_type in BOOL_TYPES:
        return bool
    return int if is_integer_type(scalar_type) else float


def get_scalar_type(operand: object) -> ScalarType:
    """Return the type that `operand`, or each of its elements, would have in eager code."""
    if type(operand) is Tracer:
        return operand.scalar_type if operand.level == TracerLevel.PLAIN else np.float64
    if type(operand) in PYTHON_TYPES:
        return type(operand)
    if isinstance(operand, Value):
        return np.float64
    if type(operand) is Array:  # its elements share one type, because assignment converts them
        return to_numpy_type(get_scalar_type(operand.cells.flat[0])) if operand.size else np.float64
    array = cast(np.ndarray, operand) if isinstance(operand, Protocols) else np.asarray(operand)
    if array.dtype.kind in "biuf":
        return array.dtype.type
    if array.dtype == object and array.ndim and array.size:
        return np.result_type(*set(map(get_scalar_type, array.flat))).type
    return np.float64 if array.ndim else float


def get_leaf_types(treedef: pytree.TreeDef) -> Iterator[ScalarType]:
    """Yield the type of each leaf that `tree_flatten` returned with `treedef`."""
    for node_type, children, metadata in pytree.walk_treedef(treedef):
        if children is None and node_type is not pytree.STATIC:
            yield node_type
        elif node_type is pytree.ARRAY_LEAF:
            yield np.float64 if metadata is None else metadata[0].type
        elif node_type is np.ndarray:
            yield from [np.float64 if metadata is None else metadata.type] * math.prod(children)
        elif node_type is not pytree.STATIC and type(children) is int:
            yield from [*metadata] * children


def restore_types[Leaf](leaves: Sequence[Leaf], treedef: pytree.TreeDef) -> list[Leaf]:
    """Undo the conversion of NumPy's scalars to Python's that `tree_flatten` made in `leaves`."""
    return [
        leaf_type(leaf) if type(leaf) in PYTHON_TYPES else leaf
        for leaf, leaf_type in zip(leaves, get_leaf_types(treedef), strict=True)
    ]


def promote_types(scalar_types: Sequence[ScalarType]) -> ScalarType:
    """Return the type that NumPy promotes `scalar_types` to. Python types alone give a Python type."""
    promoted = np.result_type(*[scalar_type(0) for scalar_type in scalar_types]).type
    return to_python_type(promoted) if PYTHON_TYPES.issuperset(scalar_types) else promoted


@cache
def infer_operator_signature(ufunc: np.ufunc, operand_types: tuple[ScalarType, ...]) -> Signature:
    """Return the signature of the Python operator that corresponds to `ufunc`."""
    if not PYTHON_TYPES.issuperset(operand_types):
        return infer_ufunc_signature(ufunc, operand_types)
    arithmetic_type = float if float in operand_types else int
    if infer_ufunc_signature(ufunc, (np.float64,) * ufunc.nin).result_type is np.bool_:
        return Signature((arithmetic_type,) * ufunc.nin, bool)
    return Signature((arithmetic_type,) * ufunc.nin, float if ufunc is np.divide else arithmetic_type)


@cache
def infer_ufunc_signature(
    ufunc: np.ufunc, operand_types: tuple[ScalarType, ...], dtype: ScalarType | None = None
) -> Signature:
    """Return the signature of the loop that NumPy selects, or raise NumPy's error if it has none."""
    dtypes: list[type | np.dtype] = [
        operand_type if operand_type in (int, float) else np.dtype(operand_type)
        for operand_type in operand_types
    ]
    result_dtype: np.dtype | None = None if dtype is None else np.dtype(dtype)
    signature: tuple[np.dtype | None, ...] = (None,) * ufunc.nin + (result_dtype,) * ufunc.nout
    loop_dtypes = ufunc.resolve_dtypes((*dtypes, *[None] * ufunc.nout), signature=signature)
    loop_types = [loop_dtype.type if loop_dtype.kind != "O" else int for loop_dtype in loop_dtypes]
    result_type = loop_types[-1]
    if result_type is np.bool_:
        # A comparison never wraps an integer into the other operand's range.
        loop_types = [
            loop_type if issubclass(loop_type, np.floating) else operand_type
            for loop_type, operand_type in zip(loop_types, operand_types)
        ]
    return Signature(tuple(loop_types[: ufunc.nin]), result_type)


def infer_result_types(
    function: Callable[..., object], args: Sequence[object], options: Mapping[str, object]
) -> list[ScalarType] | None:
    """Return the type of each result of a NumPy function, or None if NumPy rejects the arguments.

    NumPy itself decides, on sample arrays of the same dtypes. Their axes are truncated to 2 elements unless
    another argument, such as a new shape, depends on the real size.
    """
    for max_length in (2, None):
        try:
            with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
                sample_options = {name: _make_sample(option, max_length) for name, option in options.items()}
                result = function(*[_make_sample(arg, max_length) for arg in args], **sample_options)
        except TypeError, ValueError, IndexError, OverflowError:
            continue
        results = result if isinstance(result, (tuple, list)) else [result]
        dtypes = [np.asarray(sample_result).dtype for sample_result in results]
        return [dtype.type if dtype.kind in "biuf" else np.float64 for dtype in dtypes]
    return None


def _make_sample(argument: Any, max_length: int | None) -> object:
    """Return a concrete value with the type of `argument`, and with axes of at most `max_length`."""
    if type(argument) in (list, tuple):
        return type(argument)(_make_sample(element, max_length) for element in argument)
    if isinstance(argument, Value):
        return get_scalar_type(argument)(1)
    if not isinstance(argument, np.ndarray) and not hasattr(argument, "iloc"):
        return argument
    if not isinstance(argument, Protocols) and (array := np.asarray(argument)).dtype != object:
        return np.array(array[(slice(max_length),) * array.ndim])
    scalar_type = get_scalar_type(argument)
    if max_length is None:
        return np.broadcast_to(scalar_type(1), argument.shape)
    shape = [min(length, max_length) for length in argument.shape]
    # A matrix is an identity, because np.linalg needs a positive definite one.
    return np.full(shape, np.eye(shape[-2], shape[-1]) if len(shape) > 1 else 1, scalar_type)
