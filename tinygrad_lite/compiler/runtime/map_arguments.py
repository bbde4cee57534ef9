"""The arguments of `.map` as a table, and its results as stacked arrays."""

import inspect
from annotationlib import Format
from collections.abc import Callable, Iterable, Sized
from math import prod

import numpy as np

from ...core.context import get_context
from ...core.value import Value
from ...transforms.control_flow import scan
from ...transforms.derivatives import Transform
from ...transforms.frozen import frozen
from ...transforms.pytree import (
    Leaves,
    TreeDef,
    build_array,
    get_children,
    replace_children,
    tree_flatten,
    tree_map,
    tree_unflatten,
)
from ...transforms.tables import as_array
from ..tracing.dtypes import PYTHON_TYPES, get_leaf_types, restore_types
from ..tracing.marshalling import flatten_long_array

MAX_UNROLLED_SHARED_SIZE = 1000  # a smaller shared array is unrolled, so that vectors can run across the rows
_MAP_AS_SCAN = "tg.scan(lambda _, row: (None, f(row)), None, rows)[1]"


class RowFunction(Transform):
    """A frozen `function` whose Boolean results are floats, so that every row's result has one structure."""

    def __init__(self, function: Callable[..., object]) -> None:
        super().__init__(frozen(function), "map")

    def __call__(self, *args: object) -> object:
        return tree_map(_convert_boolean, self.__wrapped__(*args))


def _convert_boolean(leaf: object) -> object:
    if type(leaf) is np.ndarray and leaf.dtype == bool:
        return leaf.astype(float)
    return float(leaf) if isinstance(leaf, (bool, np.bool_)) else leaf


class MapArguments:
    """The arguments of `jit(function).map(rows, *shared)`.

    Attributes:
        table: The rows, flattened and converted to float64, as compiled code reads them.
        typed_table: The same in their original dtype, as the function sees them.
        shared_leaves: The leaves of `shared`.
        row_treedef: The structure of the arguments that one row supplies.
        treedef: The structure of all the arguments of one call.
    """

    def __init__(self, function: Callable[..., object], rows: object, shared: tuple[object, ...]) -> None:
        if isinstance(rows, Iterable) and not isinstance(rows, Sized):
            rows = list(rows)
        try:
            table = as_array(rows, "map's table", require_finite=False)
        except (TypeError, ValueError) as error:
            if get_context().trace or get_context().derivative_depth:
                error.add_note(f"Inside jit or grad, write {_MAP_AS_SCAN}.")
            raise
        row_shape = table.shape[1:]
        self.table = table.reshape(len(table), prod(row_shape))
        original = np.asarray(rows)
        self.typed_table = original.reshape(self.table.shape) if original.dtype.kind in "biuf" else self.table

        self.shared_leaves: Leaves = []
        shared_treedefs = [
            tree_flatten(argument, self.shared_leaves, flatten_array=_flatten_large_array)
            for argument in shared
        ]
        self.shares_long_arrays = np.ndarray in map(type, self.shared_leaves)
        if any(isinstance(leaf, Value) for leaf in self.shared_leaves):
            raise TypeError("map takes plain numbers, not Values; pass their .data")

        dtype = self.typed_table.dtype
        if row_shape and _count_required_arguments(function) - len(shared) == row_shape[0] > 1:
            row_treedefs = (_get_row_treedef(rows, row_shape[1:], dtype),) * row_shape[0]
        else:
            row_treedefs = (_get_row_treedef(rows, row_shape, dtype),)
        self.row_treedef: TreeDef = tuple, row_treedefs, None
        self.treedef: TreeDef = tuple, (*row_treedefs, *shared_treedefs), None

    def get_leaves(self, row: int) -> Leaves:
        """Return the leaves of the call for `row`. An empty table gives ones, to trace the function on."""
        row_leaves = self.typed_table[row].tolist() if len(self.table) else [1] * self.table.shape[1]
        return [*row_leaves, *self.shared_leaves]

    def build_arguments(self, row: int) -> tuple[object, ...]:
        leaves = restore_types(self.get_leaves(row), self.treedef)
        return tuple(tree_unflatten(self.treedef, iter(leaves), build_array))


def _flatten_large_array(array: np.ndarray, leaves: Leaves) -> TreeDef | None:
    return flatten_long_array(array, leaves) if array.size > MAX_UNROLLED_SHARED_SIZE else None


def _get_row_treedef(rows: object, shape: tuple[int, ...], dtype: np.dtype) -> TreeDef:
    """Return the structure that iterating over `rows` gives: Python's lists and numbers, or NumPy's."""
    if isinstance(rows, (list, tuple, range)) and len(rows) > 0 and not hasattr(rows[0], "dtype"):
        return tree_flatten(np.zeros(shape, float if dtype.kind == "f" else int).tolist(), [])
    return (np.ndarray, shape, dtype) if shape else dtype.type


def _count_required_arguments(function: Callable[..., object]) -> int:
    try:
        parameters = inspect.signature(function, annotation_format=Format.FORWARDREF).parameters.values()
    except TypeError, ValueError:
        return 1
    return sum(
        parameter.default is parameter.empty and parameter.kind <= parameter.POSITIONAL_OR_KEYWORD
        for parameter in parameters
    )


def stack_results(treedef: TreeDef, columns: Iterable[np.ndarray], row_count: int) -> object:
    """Build a result of structure `treedef` with a leading axis of rows, from one column per leaf."""

    def stack_columns(array_columns: Leaves, shape: tuple[int, ...], _: object) -> np.ndarray:
        if not array_columns:
            return np.empty((row_count, *shape))
        return np.stack(array_columns, axis=1).reshape(row_count, *shape)

    return trim_results(tree_unflatten(treedef, iter(columns), stack_columns), row_count)


def trim_results(tree: object, row_count: int) -> object:
    """Cut each array in `tree` to `row_count` rows of floats, and stack each list of equal arrays."""
    if (children := get_children(tree)) is None:
        return np.ascontiguousarray(tree[:row_count], float) if isinstance(tree, np.ndarray) else tree
    trimmed = [trim_results(child, row_count) for child in children]
    arrays = [child for child in trimmed if isinstance(child, np.ndarray)]
    if isinstance(tree, list) and len(arrays) == len(trimmed) and len({array.shape for array in arrays}) == 1:
        return np.stack(arrays, axis=1)
    return replace_children(tree, trimmed)


def scan_over_rows(
    function: Callable[..., object], row_treedef: TreeDef, table: np.ndarray, *shared: object
) -> object:
    """`.map` as a loop, for a function that has loops or long arrays of its own."""

    def call_on_row(_: None, row: np.ndarray) -> tuple[None, object]:
        match row_treedef:
            case _, ((np.ndarray, tuple(shape), _),), _:
                return None, function(row.reshape(shape), *shared)
        leaves = row.tolist() if PYTHON_TYPES.issuperset(get_leaf_types(row_treedef)) else row
        return None, function(*tree_unflatten(row_treedef, iter(leaves), build_array), *shared)

    return scan(call_on_row, None, table)[1]
