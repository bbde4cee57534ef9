"""Compare a traced program with eager runs of its function, to catch what a tracer cannot imitate."""

import random
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ..arrays.protocols import explain_if_from_scipy
from ..core import ops
from ..core.context import Context
from ..core.fast_paths import get_numbers
from ..transforms import pytree
from ..transforms.derivatives import Transform
from ..transforms.handled_errors import ErrorRecorder, annotate_handled_error, is_raised_in_library
from .errors import EagerExecutionRequiredError, make_trace_error
from .guards.observer import TraceObserver
from .ir.program import RESULT_HAS_NAN, IrOp, evaluate_op
from .trace_result import Leaf, TraceRequest, TraceResult, trace_function
from .tracing.dtypes import get_leaf_types, restore_types

# The most operations in a function that is run eagerly: on long arrays, and in a loop, which is slower.
MAX_ARRAY_COST, MAX_LOOP_COST = 1_000_000_000, 10_000_000
_RELATIVE_NOISE = 1e-7  # float32's rounding error
_NOISY_RUN_COUNT = 3
_EXACT_OPS = {*ops.CONDITIONS, ops.identity, ops.detach, ops.where}

type OpEvaluator = Callable[[IrOp, list[float]], float]


class Outcome(NamedTuple):
    """A function's result, split into its numbers and the rest, such as strings and flags."""

    numbers: np.ndarray
    static_values: list[object]


def compare_with_eager_runs(request: TraceRequest, result: TraceResult, observer: TraceObserver) -> None:
    """Raise a TraceError if the undifferentiated function and its trace differ at one of two points."""
    # On long arrays an eager run can be slow, so it needs a reason.
    if result.has_structural_ops and not (result.needs_validation or observer.may_inspect_types()):
        return
    if isinstance(request.function, Transform):
        request = replace(request, function=_unwrap_transforms(request.function), checks_nan=False)
        try:
            result = trace_function(request, request.create_trace())
        except TypeError:  # it needs Values, or returns more than numbers
            return
    max_cost = MAX_LOOP_COST if result.has_loop else MAX_ARRAY_COST
    if result.has_structural_ops and result.executable.cost > max_cost:
        return
    leaf_types = list(get_leaf_types(request.treedef))
    has_unsigned = any(issubclass(leaf_type, np.unsignedinteger) for leaf_type in leaf_types)
    for point in (request.leaves, _perturb_leaves(request.leaves, has_unsigned)):
        with np.errstate(all="ignore"):
            leaves = restore_types(point, request.treedef)
        # An array that compiled code cannot read in place has been converted.
        original_leaves: list[object] = [
            leaf.astype(leaf_type, copy=False) if isinstance(leaf, np.ndarray) else leaf
            for leaf, leaf_type in zip(leaves, leaf_types)
        ]
        if not _matches_outcome(result, leaves, _run_function(request, original_leaves)):
            raise make_trace_error(
                observer.function_location,
                "this function gives another answer on plain numbers than it did when traced",
                "It may test an argument's type, rely on pandas to align rows or skip NaN, or be random.",
            )
    if failed_guard := observer.find_failed_guard():
        raise observer.make_side_effect_error(failed_guard)


def check_handled_errors(request: TraceRequest, result: TraceResult, observer: TraceObserver) -> None:
    """Refuse a trace in which the function caught an error that plain numbers do not cause."""
    request = replace(request, function=_unwrap_transforms(request.function))
    with ErrorRecorder() as eager_errors:
        _run_function(request, restore_types(request.leaves, request.treedef))
    for handler, error in result.handled_errors.items():
        if handler in eager_errors:
            continue
        if is_raised_in_library(error):
            explain_if_from_scipy(error)
            raise annotate_handled_error(error)
        problem = f"this function catches an error that only a traced value causes ({error})"
        trace_error = make_trace_error(observer.function_location, problem, "Avoid that error.")
        raise EagerExecutionRequiredError(*trace_error.args)


def have_same_outcome(first: TraceResult, second: TraceResult, leaves: Sequence[Leaf]) -> bool:
    """Whether two traces of one function agree on `leaves`."""
    return _matches_outcome(first, leaves, _run_program(second, leaves, evaluate_op))


def _unwrap_transforms(function: Callable[..., object]) -> Callable[..., object]:
    while isinstance(function, Transform):
        function = function.__wrapped__
    return function


def _make_outcome(returned: object) -> Outcome:
    leaves: pytree.Leaves = []
    treedef = pytree.tree_flatten(returned, leaves, pytree.convert_array_like)
    static_values = [
        node[1] if node[0] is pytree.STATIC else node[1:]
        for node in pytree.walk_treedef(treedef)
        if node[0] in (pytree.STATIC, pytree.CONSTANT_ARRAY)
    ]
    return Outcome(np.array(list(map(pytree.unwrap_value, leaves)), dtype=float), static_values)


def _run_function(request: TraceRequest, leaves: Sequence[object]) -> Outcome | None:
    """Run the function eagerly. Return None if it raises, as `x.tanh()` and `1 / 0` do on floats."""
    args, kwargs = request.build_arguments(leaves)
    try:
        with np.errstate(all="ignore"), Context(suppresses_warnings=True):
            return _make_outcome(request.function(*args, **kwargs))
    except Exception:
        return None


def _run_program(result: TraceResult, leaves: Sequence[Leaf], evaluate: OpEvaluator) -> Outcome | None:
    """Interpret a scalar program with `evaluate`, or run any other as machine code. None if a guard fails."""
    captured_numbers = get_numbers(result.captured_values)
    if result.has_structural_ops:
        *outputs, status = result.executable(leaves, captured_numbers)
    else:
        *outputs, status = result.program.evaluate([*map(float, leaves), *captured_numbers], evaluate)
    if status > RESULT_HAS_NAN:
        return None
    converted = iter(result.convert_results(outputs))
    return _make_outcome(pytree.tree_unflatten(result.result_treedef, converted, pytree.build_array))


def _perturb_leaves(leaves: Sequence[Leaf], has_unsigned: bool) -> list[Leaf]:
    """Return a second point, since two functions often agree at 0 or 1. Long arrays stay unchanged."""

    def perturb_leaf(index: int, leaf: Leaf) -> Leaf:
        if type(leaf) is int:
            return leaf ^ 1 if has_unsigned else ~leaf
        return leaf if isinstance(leaf, np.ndarray) else 0.83 * leaf + 0.29 + 0.013 * (index % 7)

    return [perturb_leaf(index, leaf) for index, leaf in enumerate(leaves)]


def _matches_outcome(result: TraceResult, leaves: Sequence[Leaf], expected: Outcome | None) -> bool:
    """Whether the program gives `expected` on `leaves`, up to rounding. A run without an outcome matches."""
    if expected is None or (actual := _run_program(result, leaves, evaluate_op)) is None:
        return True
    if actual.numbers.shape != expected.numbers.shape:
        return False
    # Machine code cannot be run with noise, as below, so a program with long arrays gets an absolute margin.
    has_arrays = np.ndarray in map(type, leaves)
    scale = np.abs(np.nan_to_num(expected.numbers)).max(initial=0) if has_arrays else 0.0
    is_close = np.isclose(
        actual.numbers, expected.numbers, 10 * _RELATIVE_NOISE, _RELATIVE_NOISE * scale, equal_nan=True
    )
    has_same_statics = actual.static_values == expected.static_values
    if is_close.all() and has_same_statics:
        return True

    # NumPy sums in another order, which chaos or cancellation can magnify. Noise measures by how much.
    generator = random.Random(0)

    def evaluate_with_noise(op: IrOp, operands: list[float]) -> float:
        value = float(evaluate_op(op, operands))
        is_exact = op in _EXACT_OPS or (value.is_integer() and abs(value) < 1e15)
        return value if is_exact else value * (1 + generator.uniform(-_RELATIVE_NOISE, _RELATIVE_NOISE))

    deviations = []
    for _ in range(_NOISY_RUN_COUNT):
        noisy = _run_program(result, leaves, evaluate_with_noise)
        if noisy is None or noisy.static_values != actual.static_values:
            return True
        with np.errstate(all="ignore"):
            deviations.append(np.abs(noisy.numbers - actual.numbers))
    with np.errstate(all="ignore"):
        is_close |= np.abs(actual.numbers - expected.numbers) <= 30 * np.max(deviations, axis=0)
    return bool(is_close.all()) and has_same_statics
