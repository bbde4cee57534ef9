"""`tg.scan` and `tg.while_loop`. They run as Python loops eagerly, and are not unrolled under `tg.jit`."""

from collections.abc import Callable, Iterator, Mapping
from enum import Enum
from typing import Any

import numpy as np

from ..arrays.protocols import Protocols
from ..arrays.steps import shape_of
from ..core.context import get_context
from ..core.floats import NUMBER_TYPES
from ..core.value import Value
from .pytree import Leaves, Shape, build_array, get_keyed_children, tree_leaves, tree_map, walk_tree

MAX_STEP_COUNT = 1_000_000_000
_NUMERIC_TYPES = (Value, np.ndarray, Protocols, *NUMBER_TYPES)
_STATIC_TYPES = (type(None), str, Enum, sentinel)  # part of the tree structure, so equal at every step


def get_loop_leaves(tree: object) -> Leaves:
    """Return the numbers and arrays in `tree`, which is a loop's state or a step's output."""
    leaves = [leaf for leaf in tree_leaves(tree) if not isinstance(leaf, _STATIC_TYPES)]
    for leaf in leaves:
        if not isinstance(leaf, _NUMERIC_TYPES):
            raise TypeError(
                f"a loop's state and results hold numbers and arrays, or containers of them; got {leaf!r:.60}"
            )
    return leaves


def replace_leaves(tree: object, new_leaves: Iterator[object]) -> object:
    """Return a copy of `tree` in which `new_leaves` replace `get_loop_leaves(tree)`."""
    return tree_map(lambda leaf: leaf if isinstance(leaf, _STATIC_TYPES) else next(new_leaves), tree)


def get_matching_leaves(template: object, tree: object) -> Leaves:
    """Return the numbers and arrays in `tree`, in the key order of `template`.

    Raise ValueError unless both have the same keys and the same static leaves.
    """
    template_children = get_keyed_children(template)
    children = get_keyed_children(tree)
    if template_children is None and children is None:
        if not isinstance(template, _STATIC_TYPES) and not isinstance(tree, _STATIC_TYPES):
            return [tree] if isinstance(tree, _NUMERIC_TYPES) else get_loop_leaves(tree)
        if isinstance(template, _STATIC_TYPES) and isinstance(tree, _STATIC_TYPES) and template == tree:
            return []
    elif (
        template_children is not None and children is not None and template_children.keys() == children.keys()
    ):
        return [
            leaf
            for key, template_child in template_children.items()
            for leaf in get_matching_leaves(template_child, children[key])
        ]
    raise ValueError(f"each step must return a result with the form of {template!r:.60}, got {tree!r:.60}")


def check_carry_shape(input_shape: Shape, output_shape: Shape) -> None:
    """Raise ValueError if a step changed the shape of a leaf of the loop's state."""
    if input_shape != output_shape:
        raise ValueError(
            f"a leaf of the loop's state has shape {input_shape} before a step and {output_shape} after it; "
            "it must keep one shape"
        )


def unpack_step_result(result: object) -> tuple[object, object]:
    """Return (state, y) from the `result` of a scan's step."""
    if not isinstance(result, (tuple, list)) or len(result) != 2:
        raise TypeError(f"scan's step must return (state, y), where y may be None; got {result!r:.60}")
    return result[0], result[1]


def _is_python_sequence(node: object) -> bool:
    return isinstance(node, (list, range))


def get_scan_inputs(xs: object) -> Leaves:
    """Return the sequences in `xs`. An array, a list or a range is one; a tuple or a dict holds several."""
    return [
        sequence if isinstance(sequence, (Protocols, list, range)) else np.asarray(sequence)
        for sequence in tree_leaves(xs, _is_python_sequence)
        if sequence is not None
    ]


def replace_scan_inputs(xs: object, elements: Iterator[object]) -> object:
    """Return a copy of `xs` in which `elements` replace `get_scan_inputs(xs)`."""
    if xs is None:
        return None
    return tree_map(lambda sequence: None if sequence is None else next(elements), xs, _is_python_sequence)


def _get_step_count(xs: object, length: object) -> int:
    """Validate the arguments `xs` and `length` of `scan`, and return their common length."""
    sequences = get_scan_inputs(xs)
    if any(getattr(sequence, "ndim", 1) == 0 for sequence in sequences):
        raise TypeError(f"scan's xs must be an array or a list, or a tuple or a dict of them; got {xs!r:.60}")
    lengths = set(map(len, sequences))
    if length is not None:
        if isinstance(length, bool) or not isinstance(length, (int, np.integer)) or length < 0:
            raise TypeError(f"scan's length must be a constant whole number, got {length!r:.60}")
        lengths.add(int(length))
    if len(lengths) != 1:
        raise ValueError(f"scan needs one length, from xs or from length=, got {sorted(lengths) or 'none'}")
    [step_count] = lengths
    if step_count > MAX_STEP_COUNT:
        raise ValueError(f"a scan may have {MAX_STEP_COUNT:,} steps, and this has {step_count:,}")
    return step_count


def _copy_arrays(leaves: Leaves) -> Leaves:
    return [leaf.copy() if shape_of(leaf) else leaf for leaf in leaves]


def _copy_state(state: object) -> object:
    """Copy the containers and arrays of `state`. A step may mutate them, as it may when compiled."""
    return replace_leaves(state, iter(_copy_arrays(get_loop_leaves(state))))


def _has_mapping(tree: object) -> bool:
    return any(isinstance(node, Mapping) for node in walk_tree(tree))


def _restore_key_order(initial_state: object, state: object) -> object:
    """Give `state` the key order of `initial_state`, because a compiled loop has one structure for both."""
    return replace_leaves(initial_state, iter(get_matching_leaves(initial_state, state)))


def _stack_outputs(outputs: Leaves) -> object:
    """Stack `outputs`, which hold one leaf of y for each step."""
    shapes = set(map(shape_of, outputs))
    if len(shapes) > 1:
        raise ValueError(f"each step of a scan must give a y of one shape, got shapes {sorted(shapes)}")
    return np.stack(outputs) if shapes != {()} else build_array(outputs, (len(outputs),))


def scan(
    step: Callable[..., tuple[object, object]], state: object, xs: object = None, length: int | None = None
) -> tuple[Any, Any]:
    """Call `step(state, x)`, which returns (state, y), for each x in `xs`, or `length` times with None.

    Return the final state, and the ys stacked into arrays. The state and y are numbers or arrays, or
    containers of them, with a fixed structure. `xs` is an array or a list, or a tuple or a dict of those.
    """
    step_count = _get_step_count(xs, length)
    trace = get_context().trace
    if trace is not None and step_count:
        traced_result = trace.trace_loop(step, state, xs, step_count)
        if traced_result is not None:
            return traced_result

    initial_state = state
    state_shapes = list(map(shape_of, get_loop_leaves(state)))
    has_arrays = any(state_shapes)
    has_mapping = _has_mapping(state)
    sequences = [
        sequence.tolist() if isinstance(sequence, np.ndarray) and sequence.ndim == 1 else sequence
        for sequence in get_scan_inputs(xs)
    ]
    first_y = None
    y_leaves_by_step = []
    for i in range(step_count):
        if i == 0 or has_arrays:
            state = _copy_state(state)
        elements = (
            sequence[i].copy() if getattr(sequence, "ndim", 1) > 1 else sequence[i] for sequence in sequences
        )
        state, y = unpack_step_result(step(state, replace_scan_inputs(xs, elements)))
        if has_mapping:
            state = _restore_key_order(initial_state, state)
        if i == 0:
            first_y = y
            for input_shape, leaf in zip(state_shapes, get_matching_leaves(initial_state, state)):
                check_carry_shape(input_shape, shape_of(leaf))
        if first_y is not None:
            # A later step may mutate an array that this step returned.
            y_leaves_by_step.append(_copy_arrays(get_matching_leaves(first_y, y)))
    if not y_leaves_by_step:
        return state, None
    return state, replace_leaves(first_y, map(_stack_outputs, map(list, zip(*y_leaves_by_step))))


def while_loop(keep_going: Callable[..., object], step: Callable[..., object], state: object) -> Any:
    """Replace `state` by `step(state)` while `keep_going(state)` is true, and return the final state.

    Under `tg.jit`, `keep_going` must combine comparisons with & and |.
    """
    trace = get_context().trace
    if trace is not None:
        traced_result = trace.trace_loop(step, state, None, None, keep_going)
        if traced_result is not None:
            return traced_result[0]

    initial_state = state = _copy_state(state)
    has_arrays = any(map(shape_of, get_loop_leaves(state)))
    has_mapping = _has_mapping(state)
    while keep_going(state):
        state = step(_copy_state(state) if has_arrays else state)
        if has_mapping:
            state = _restore_key_order(initial_state, state)
    return state
