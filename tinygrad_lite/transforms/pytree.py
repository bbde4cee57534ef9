"""Pytrees: nested lists, tuples, mappings and dataclasses of numbers and arrays.

There are two views of a pytree:

- `tree_map` and `tree_leaves` treat an array as one leaf, and accept subclasses of the containers.
- `tree_flatten` and `tree_unflatten` convert between a pytree and its scalars, with a hashable `TreeDef`
  for the structure. They accept only the container types named in this module, because another type might
  mean something else once rebuilt from a `TreeDef`. They run on every compiled call.
"""

import copy
import dataclasses
from collections import OrderedDict
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Mapping
from enum import Enum
from functools import cached_property
from itertools import islice
from math import prod
from numbers import Integral
from typing import Any, Final, Literal, NoReturn

import numpy as np

from ..arrays.array import Array, wrap
from ..arrays.numbers import Plain
from ..arrays.protocols import Protocols
from ..core.floats import NUMBER_TYPES, as_float, reject_datetime_dtype
from ..core.functions import Probabilities
from ..core.op import Scalar
from ..core.value import Value

STATIC: Final = "static"
ARRAY_LEAF: Final = "array_leaf"
CONSTANT_ARRAY: Final = "constant_array"

type Shape = tuple[int, ...]
# The structure of a pytree: a scalar's class, or a tuple (node type, children, detail).
type TreeDef = (
    type
    # A container, its children, and its keys or field names. A list or a tuple has None for those.
    | tuple[type, tuple[TreeDef, ...], tuple[Hashable, ...] | None]
    # A list or a tuple of only floats or only ints, its length, and the set of its element types.
    | tuple[type, int, frozenset[type]]
    # np.ndarray for an array with one leaf per element, its shape, and its dtype if that is numeric.
    | tuple[type, Shape, np.dtype | None]
    # An array that is one leaf, its shape, and what a `FlattenArray` callback records of its memory layout.
    | tuple[Literal["array_leaf"], Shape, Hashable]
    # An array that has no leaves, its shape, and its contents.
    | tuple[Literal["constant_array"], Shape, tuple[bytes, np.dtype]]
    # Any other object that has no leaves, such as a string, and its class.
    | tuple[Literal["static"], object, type]
)
# A TreeDef's tuple, for code that branches on the node type, by which a type checker cannot narrow it.
type TreeNode = tuple[Any, ...]
# Floats, ints, Values, and arrays that are one leaf. Which of these occur depends on the caller.
type Leaves = list[Any]
# Returns an array's TreeDef and appends its leaves, or returns None for the default treatment.
type FlattenArray = Callable[[np.ndarray, Leaves], TreeDef | None]
# Builds an array from its leaves, its shape, and its dtype, None or ARRAY_LEAF.
type BuildArray = Callable[[Leaves, Shape, Any], object]

MAX_ELEMENT_COUNT = 25_000_000
_NON_CONTAINER_NODE_TYPES = (np.ndarray, STATIC, CONSTANT_ARRAY, ARRAY_LEAF)
_PYTHON_NUMBER_TYPES = frozenset({float, int})
_HOMOGENEOUS_TYPE_SETS = frozenset({frozenset(), frozenset({float}), frozenset({int})})
_STATIC_TYPES = (bool, np.bool_, str, range, Enum, sentinel, type(None))


# Containers


def get_children(node: object) -> Collection[object] | None:
    """Return the children of `node`, or None if it is not a container."""
    if isinstance(node, (list, tuple)):
        return node
    keyed_children = get_keyed_children(node)
    return None if keyed_children is None else keyed_children.values()


def get_keyed_children(node: object) -> Mapping[Any, object] | None:
    """Return the children of `node` by index, field name or key, or None if it is not a container."""
    if isinstance(node, (list, tuple)):
        return dict(enumerate(node))
    if dataclasses.is_dataclass(node):
        return get_dataclass_state(node)
    return node if isinstance(node, Mapping) else None


def replace_children(node: object, children: Iterable[object]) -> object:
    """Return a copy of the container `node` with new `children`, in the order of `get_children`.

    A mapping that is neither a dict nor a frozendict becomes a dict.
    """
    if isinstance(node, (list, tuple)):
        return _build_sequence(type(node), children)
    keyed_children = dict(zip(get_keyed_children(node) or (), children))
    if not isinstance(node, Mapping):
        return make_dataclass_instance(type(node), keyed_children.items())
    if not isinstance(node, dict):
        return frozendict(keyed_children) if isinstance(node, frozendict) else keyed_children
    duplicate = copy.copy(node)  # keeps a subclass and its attributes, such as a default_factory
    dict.update(duplicate, keyed_children)
    return duplicate


def _build_sequence(sequence_type: type, elements: Iterable[object]) -> object:
    """Create a list or tuple subclass from `elements`. A namedtuple has a constructor `_make` for that."""
    return getattr(sequence_type, "_make", sequence_type)(elements)


def get_dataclass_state(instance: Any) -> dict[str, object]:
    """Return the fields of a dataclass `instance`, and any other attributes that it has."""
    state = {field.name: getattr(instance, field.name) for field in dataclasses.fields(instance)}
    for name, value in getattr(instance, "__dict__", {}).items():
        # A cached property is derived from the other attributes, and is recomputed when it is read.
        if not isinstance(getattr(type(instance), name, None), cached_property):
            state[name] = value
    return state


def make_dataclass_instance[T](cls: type[T], state: Iterable[tuple[str, object]]) -> T:
    """Create a `cls` without `__init__`, because `__post_init__` has already been applied to `state`."""
    instance = object.__new__(cls)
    for name, value in state:
        object.__setattr__(instance, name, value)
    return instance


# Walks in which an array is one leaf


def walk_tree(tree: object) -> Iterator[object]:
    """Yield every container and leaf of `tree`, in pre-order."""
    yield tree
    for child in get_children(tree) or ():
        yield from walk_tree(child)


def tree_leaves(tree: object, is_leaf: Callable[[object], bool] | None = None) -> list[object]:
    """Return the nodes of `tree` that are not containers, including None, or for which `is_leaf` is true."""
    if (is_leaf is not None and is_leaf(tree)) or (children := get_children(tree)) is None:
        return [tree]
    return [leaf for child in children for leaf in tree_leaves(child, is_leaf)]


def tree_map(
    function: Callable[[Any], object], tree: object, is_leaf: Callable[[object], bool] | None = None
) -> object:
    """Return a copy of `tree` with `function` applied to each of `tree_leaves(tree, is_leaf)`, in order."""
    if (is_leaf is not None and is_leaf(tree)) or (children := get_children(tree)) is None:
        return function(tree)
    return replace_children(tree, [tree_map(function, child, is_leaf) for child in children])


# Flattening to scalars


def raise_unsupported_type(node: object) -> NoReturn:
    """Raise the TypeError for a `node` that `tree_flatten` does not support."""
    description = type(node).__name__
    if type(node) is np.ndarray:
        description = f"an array of {node.dtype}"
    elif hasattr(node, "__len__"):
        description += ". Pass np.asarray of it, if that means the same"
    raise TypeError(
        "expected real numbers, or lists, tuples, dicts, dataclasses and NumPy arrays of them; "
        f"got {description}"
    )


def convert_array_like(node: object) -> np.ndarray:
    """Convert an unsupported `node` of a result, such as a pandas Series, to an array.

    That is safe for a result, unlike an argument, because no user code computes with it afterwards.
    """
    if hasattr(node, "__array__") and type(node) is not np.ndarray and not np.ma.is_masked(node):
        return np.asarray(node)
    raise_unsupported_type(node)


def tree_flatten(
    tree: Any,
    leaves: Leaves,
    convert_unknown: Callable[[object], object] = raise_unsupported_type,
    flatten_array: FlattenArray | None = None,
) -> TreeDef:
    """Append the scalars of `tree` to `leaves`, and return its structure.

    `convert_unknown` maps a node of an unsupported type to a supported one, or returns the node itself to
    make it static. `flatten_array` can override how a NumPy array is flattened.
    """
    node_type = type(tree)
    if node_type is float or node_type is int:
        leaves.append(tree)
        return node_type
    if node_type is np.ndarray:
        if flatten_array is not None and (treedef := flatten_array(tree, leaves)):
            return treedef
        if (dtype := tree.dtype).kind in "fiu" and (shape := tree.shape):
            if tree.size > MAX_ELEMENT_COUNT:
                raise ValueError(
                    f"an array may have {MAX_ELEMENT_COUNT:,} entries, and this has {tree.size:,}"
                )
            leaves += tree.ravel().tolist()
            return node_type, shape, dtype
    elif node_type is tuple or node_type is list or (isinstance(tree, tuple) and hasattr(tree, "_make")):
        if not tree or type(tree[0]) in _PYTHON_NUMBER_TYPES:
            element_types = frozenset(map(type, tree))
            if element_types in _HOMOGENEOUS_TYPE_SETS:
                leaves += tree
                return node_type, len(tree), element_types
        children = [tree_flatten(child, leaves, convert_unknown, flatten_array) for child in tree]
        return node_type, tuple(children), None
    return _flatten_other_node(tree, node_type, leaves, convert_unknown, flatten_array)


def _flatten_other_node(
    node: Any,
    node_type: type,
    leaves: Leaves,
    convert_unknown: Callable[[object], object],
    flatten_array: FlattenArray | None,
) -> TreeDef:
    """Handle the less frequent cases of `tree_flatten`, for a `node` of `node_type`."""
    if node_type is Array:
        leaves += [float(x) if type(x) is bool else x for x in node.cells.flat]
        return np.ndarray, node.shape, None
    if isinstance(node, Protocols):  # a symbolic array under a trace
        leaves.append(node)
        return ARRAY_LEAF, node.shape, None
    if isinstance(node, (Plain, np.memmap)):
        return tree_flatten(np.asarray(node), leaves, convert_unknown, flatten_array)
    if node_type is Probabilities:
        return tree_flatten(list(node), leaves, convert_unknown, flatten_array)
    if isinstance(node, Value):
        leaves.append(node)
        return float
    if isinstance(node, _STATIC_TYPES):
        return STATIC, node, node_type
    if isinstance(node, NUMBER_TYPES):
        reject_datetime_dtype(node, "an argument")
        leaves.append(int(node) if isinstance(node, Integral) else float(node))
        return node_type if isinstance(node, np.generic) else type(leaves[-1])
    if node_type is dict or node_type is OrderedDict or node_type is frozendict:
        children = [tree_flatten(child, leaves, convert_unknown, flatten_array) for child in node.values()]
        return node_type, tuple(children), tuple(node)
    if dataclasses.is_dataclass(node_type):
        state_treedef = tree_flatten(get_dataclass_state(node), leaves, convert_unknown, flatten_array)
        _, field_treedefs, field_names = get_root_node(state_treedef)
        return node_type, field_treedefs, field_names
    if node_type is np.ndarray:
        if node.ndim == 0:
            scalar = node[()] if node.dtype.kind in "iuf" else node.item()
            return tree_flatten(scalar, leaves, convert_unknown, flatten_array)
        if node.dtype == bool:
            return make_constant_array_treedef(node)
        if all(isinstance(x, (Value, *NUMBER_TYPES)) for x in node.flat):
            leaves += [x if isinstance(x, Value) else float(x) for x in node.flat]
            return node_type, node.shape, None
    converted = convert_unknown(node)
    if converted is node:
        return STATIC, node, node_type
    return tree_flatten(converted, leaves, convert_unknown, flatten_array)


def make_constant_array_treedef(array: np.ndarray) -> TreeDef:
    """Return a TreeDef that holds the contents of `array`, which then has no leaves."""
    return CONSTANT_ARRAY, array.shape, (array.tobytes(), array.dtype)


def tree_unflatten(treedef: TreeDef, leaves: Iterator[object], make_array: BuildArray) -> Any:
    """Build the pytree of `treedef`, consuming `leaves`. `make_array` is usually `build_array`."""
    if type(treedef) is type:
        return next(leaves)
    node: TreeNode = treedef  # type: ignore[assignment]  # `isinstance` would narrow it, but is slower
    node_type, children, detail = node
    if node_type is np.ndarray:
        return make_array(list(islice(leaves, prod(children))), children, detail)
    if node_type is STATIC:
        return children
    if node_type is ARRAY_LEAF:
        return make_array([next(leaves)], children, ARRAY_LEAF)
    if node_type is CONSTANT_ARRAY:
        return np.frombuffer(*detail).reshape(children).copy()
    subtrees: Iterable[object]
    if type(children) is int:
        subtrees = islice(leaves, children)
    else:
        subtrees = [tree_unflatten(child, leaves, make_array) for child in children]
    if node_type is tuple or node_type is list:
        return node_type(subtrees)
    if issubclass(node_type, (list, tuple)):
        return _build_sequence(node_type, subtrees)
    if issubclass(node_type, (dict, frozendict)):
        return node_type(zip(detail, subtrees))
    return make_dataclass_instance(node_type, zip(detail, subtrees))


def build_array(elements: Leaves, shape: Shape, dtype: Any = None) -> Any:
    """Return an array of `elements` with `shape`, or the only element if `shape` is ().

    It is a `tg.Array` if an element is a Value. The original `dtype` is restored only for integers.
    """
    if not shape or dtype is ARRAY_LEAF:
        return elements[0]
    array = np.array(elements)
    if array.dtype.hasobject and any(isinstance(x, Value) for x in elements):
        return wrap([x if isinstance(x, Value) else float(x) for x in elements], shape)
    if dtype is not None and array.dtype.kind == "i":
        array = array.astype(dtype)
    elif dtype is not None and dtype == np.uint64 and set(map(type, elements)) == {int}:
        array = np.array(elements, dtype)  # NumPy inferred float64 for integers beyond int64
    return array if len(shape) == 1 else array.reshape(shape)


def flatten_numbers(numbers: object, description: str) -> tuple[list[Scalar], Shape]:
    """Return the elements and the shape of `numbers`, a scalar or a rectangular sequence.

    `description` names the argument in error messages.
    """
    if isinstance(numbers, (str, bytes, Mapping, set, type(None))):
        raise TypeError(
            f"{description} must be a number or a sequence of numbers, got {type(numbers).__name__}"
        )
    reject_datetime_dtype(numbers, description)
    array = np.array(numbers, dtype=object)
    element_description = f"each entry of {description}" if array.ndim else description
    return [x if isinstance(x, Value) else as_float(x, element_description) for x in array.flat], array.shape


def unwrap_value(number: Scalar) -> float:
    return number.data if isinstance(number, Value) else number


# Operations on a TreeDef


def get_root_node(treedef: TreeDef) -> TreeNode:
    """Return (node type, children, detail) for `treedef`. For a scalar it is (its class, None, None)."""
    return treedef if isinstance(treedef, tuple) else (treedef, None, None)


def walk_treedef(treedef: TreeDef) -> Iterator[TreeNode]:
    """Yield `get_root_node` of `treedef` and of each of its descendants, in pre-order."""
    yield (node := get_root_node(treedef))
    if type(node[1]) is tuple and node[0] not in _NON_CONTAINER_NODE_TYPES:
        for child in node[1]:
            yield from walk_treedef(child)


def promote_to_arrays(treedef: TreeDef) -> TreeDef:
    """Replace each scalar, and each rectangular list or tuple of scalars, in `treedef` by an array."""
    if (shape := _get_rectangular_shape(treedef)) is not None:
        return np.ndarray, shape, None
    node_type, children, detail = get_root_node(treedef)
    if node_type in _NON_CONTAINER_NODE_TYPES:
        return treedef
    if type(children) is int:  # a namedtuple of scalars
        children = [float] * children
    return node_type, tuple(map(promote_to_arrays, children)), detail


def _get_rectangular_shape(treedef: TreeDef) -> Shape | None:
    """Return the shape of `treedef` if it is a scalar or rectangular lists and tuples of them, else None."""
    if type(treedef) is type:
        return ()
    node_type, children, _ = get_root_node(treedef)
    if node_type is not list and node_type is not tuple:
        return None
    if type(children) is int:
        return (children,)
    child_shape, *other_shapes = set(map(_get_rectangular_shape, children))
    return None if other_shapes or child_shape is None else (len(children), *child_shape)


def format_leaf_paths(root_name: str, treedef: TreeDef) -> Iterator[str]:
    """Yield a Python expression for each scalar of `treedef`, such as "x['w'][0]" for the `root_name` "x"."""
    node_type, children, keys = get_root_node(promote_to_arrays(treedef))
    if node_type is np.ndarray:
        for index in np.ndindex(children):
            yield f"{root_name}{list(index) or ''}"
    elif node_type is not STATIC:
        if type(keys) is not tuple:
            keys = getattr(node_type, "_fields", range(len(children)))
        has_fields = dataclasses.is_dataclass(node_type) or hasattr(node_type, "_make")
        for key, child in zip(keys, children):
            yield from format_leaf_paths(
                f"{root_name}.{key}" if has_fields else f"{root_name}[{key!r}]", child
            )
