"""Derivatives of Python functions: `grad`, `value_and_grad`, `jacobian` and `hessian`.

Each call wraps its point in new variables and differentiates with respect to those alone, which avoids
perturbation confusion between nested calls. If a derivative may be differentiated again, the ops' partials
are called on Values in place of floats, so the result is itself a graph.
"""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from typing import Any

import numpy as np

from ..arrays.protocols import explain_if_from_scipy
from ..core.context import Leaf, get_context
from ..core.op import Scalar
from ..core.value import Value
from . import pytree
from .eager import EagerInterpreter
from .handled_errors import ErrorRecorder, HandledErrors, annotate_handled_error
from .pytree import (
    ARRAY_LEAF,
    Leaves,
    Shape,
    TreeDef,
    build_array,
    tree_flatten,
    tree_unflatten,
    unwrap_value,
)

ArgNums = int | Sequence[int]


class Transform:
    """A callable that wraps `function`. It is a class and not a closure, so that it can be pickled."""

    def __init__(self, function: Callable[..., Any], transform_name: str) -> None:
        if not callable(function):
            raise TypeError(f"{transform_name} needs a function, got {type(function).__name__}")
        self.__wrapped__ = function
        self.transform_name = transform_name

    def __repr__(self) -> str:
        return f"{self.transform_name}({getattr(self.__wrapped__, '__name__', self.__wrapped__)})"


class Derivative(Transform):
    """The function that `grad`, `value_and_grad` or `jacobian` returns, according to `transform_name`.

    With the name "hessian" it is the inner gradient of a Hessian.
    """

    def __init__(
        self, function: Callable[..., object], transform_name: str, argnums: ArgNums, has_aux: bool
    ) -> None:
        super().__init__(function, transform_name)
        self.returns_tuple = isinstance(argnums, Sequence)
        self.argnums = tuple(argnums) if isinstance(argnums, Sequence) else (argnums,)
        if not self.argnums or any(type(argnum) is not int for argnum in self.argnums):
            raise TypeError(f"argnums must be an argument's index or a sequence of indices, got {argnums!r}")
        self.has_aux = has_aux

    def __call__(self, /, *args: object, **kwargs: object) -> Any:
        context = get_context()
        with context.create_derivative_context():
            interpreter = context.trace or EagerInterpreter()
            arguments = list(args)
            inputs: Leaves = []
            input_treedefs = []
            for index in self._resolve_argnums(len(args)):
                leaves, treedef = flatten_point(args[index])
                variables = [interpreter.create_variable(leaf) for leaf in leaves]
                arguments[index] = tree_unflatten(treedef, iter(variables), build_array)
                inputs += variables
                input_treedefs.append(pytree.promote_to_arrays(treedef))
            try:
                # The compiler checks the errors that a traced function handles.
                with ErrorRecorder() if context.trace is None else nullcontext({}) as handled_errors:
                    result, aux = self._split_aux(self.__wrapped__(*arguments, **kwargs))
            except Exception as error:
                explain_if_from_scipy(error)
                raise
            if handled_errors:
                self._check_handled_errors(handled_errors, result, args, kwargs)
            outputs, output_treedef = self._flatten_result(result, len(inputs))
            values, rows = interpreter.compute_jacobian(outputs, inputs)
            if self.has_aux:
                aux_leaves: Leaves = []
                aux_treedef = tree_flatten(aux, aux_leaves, convert_unknown=lambda node: node)
                aux = tree_unflatten(aux_treedef, iter(interpreter.unwrap_constants(aux_leaves)), build_array)
        input_treedef = (tuple, tuple(input_treedefs), None) if self.returns_tuple else input_treedefs[0]
        derivative = _unflatten_jacobian(rows, output_treedef, input_treedef)
        if self.transform_name == "value_and_grad":
            return ((values[0], aux) if self.has_aux else values[0]), derivative
        return (derivative, aux) if self.has_aux else derivative

    def _check_handled_errors(
        self, errors: HandledErrors, result: object, args: Sequence[object], kwargs: Mapping[str, object]
    ) -> None:
        """Raise one of the `errors` that the function caught, if catching it changed the `result`.

        A fallback such as `except TypeError: return x.exp()` does not. The result is compared with a run on
        floats at `args` and at a nearby point, since a penalty can equal the true value by chance.
        """

        def evaluate_function(relative_shift: float, convert_number: Callable[[float], Scalar]) -> object:
            """Call the function at a shifted point. Return None if it raises."""
            arguments = list(args)
            for index in self._resolve_argnums(len(args)):
                leaves, treedef = flatten_point(args[index])
                shifted_leaves = (
                    convert_number(x + relative_shift * (abs(x) + 1)) for x in map(unwrap_value, leaves)
                )
                arguments[index] = tree_unflatten(treedef, shifted_leaves, build_array)
            try:
                with np.errstate(all="ignore"):
                    return self._split_aux(self.__wrapped__(*arguments, **kwargs))[0]
            except Exception:
                return None

        with ErrorRecorder() as float_errors:
            expected = evaluate_function(0.0, float)
        value_only_errors = [error for handler, error in errors.items() if handler not in float_errors]
        if not value_only_errors:
            return
        if not _are_results_close(result, expected) or not _are_results_close(
            evaluate_function(1e-3, lambda x: +Value(x)), evaluate_function(1e-3, float)
        ):
            explain_if_from_scipy(value_only_errors[0])
            raise annotate_handled_error(value_only_errors[0])

    def _resolve_argnums(self, argument_count: int) -> list[int]:
        """Return `argnums` as non-negative indices into `argument_count` positional arguments."""
        indices = [i % argument_count for i in self.argnums if -argument_count <= i < argument_count]
        if len(set(indices)) < len(self.argnums):
            raise TypeError(
                f"{self.transform_name}: argnums={list(self.argnums)} must be distinct indices, counting "
                f"from 0, and this call has {argument_count} positional argument(s)"
            )
        return indices

    def _split_aux(self, return_value: object) -> tuple[object, object]:
        """Split the function's `return_value` into (result, aux). Without `has_aux`, aux is None."""
        if not self.has_aux:
            return return_value, None
        if not isinstance(return_value, (tuple, list)) or len(return_value) != 2:
            raise TypeError(f"with has_aux, the function must return (result, aux), got {return_value!r:.60}")
        return return_value[0], return_value[1]

    def _flatten_result(self, result: object, input_count: int) -> tuple[Leaves, TreeDef]:
        """Return the leaves of `result` and the outer structure of its derivative by `input_count` inputs."""
        if result is None or isinstance(result, str):
            raise TypeError(f"the function's result must be a number or numbers, got {result!r:.60}")
        outputs: Leaves = []
        treedef = tree_flatten(_convert_booleans(result), outputs, pytree.convert_array_like)
        element_count = sum(getattr(output, "size", 1) for output in outputs)
        is_jacobian = self.transform_name == "jacobian"
        if not is_jacobian and element_count != 1:
            raise ValueError(
                f"{self.transform_name} needs a function that returns one number, got {element_count}; "
                "tg.jacobian takes several, and has_aux=True passes further results on"
            )
        if len(outputs) * input_count > pytree.MAX_ELEMENT_COUNT:
            raise ValueError(
                f"a Jacobian or Hessian may have {pytree.MAX_ELEMENT_COUNT:,} entries, "
                f"and this one has {len(outputs):,} × {input_count:,}"
            )
        return outputs, pytree.promote_to_arrays(treedef if is_jacobian else float)


def _are_results_close(first: object, second: object) -> bool:
    """Compare two results of a function. None stands for a run that raised."""
    first_leaves: list[Scalar] = []
    second_leaves: list[Scalar] = []
    tree_flatten(first, first_leaves, pytree.convert_array_like)
    tree_flatten(second, second_leaves, pytree.convert_array_like)
    first_numbers = list(map(unwrap_value, first_leaves))
    second_numbers = list(map(unwrap_value, second_leaves))
    if len(first_numbers) != len(second_numbers):
        return False
    return np.allclose(first_numbers, second_numbers, rtol=1e-9, atol=1e-12, equal_nan=True)


def flatten_point(point: object) -> tuple[Leaves, TreeDef]:
    """Validate `point`, an argument to differentiate with respect to, and return its leaves and structure."""
    if point is None or isinstance(point, str):
        raise TypeError(
            f"the point must be a number or a sequence, dict or dataclass of them, got {point!r:.40}"
        )
    leaves: Leaves = []
    treedef = tree_flatten(_convert_booleans(point), leaves)
    for node_type, _, attribute_names in pytree.walk_treedef(treedef):
        if dataclasses.is_dataclass(node_type):
            init_names = {field.name for field in dataclasses.fields(node_type) if field.init}
            if derived_names := [name for name in attribute_names if name not in init_names]:
                raise TypeError(
                    f"the point's `{derived_names[0]}` is not an argument of its dataclass. If it was "
                    "computed from the fields, their gradient would miss it: make it a property"
                )
    return leaves, treedef


def _convert_booleans(tree: object) -> object:
    """Convert bools to floats, and ranges to lists, at the root of `tree` and in its lists and tuples.

    In a dict or a dataclass they are options, and stay static.
    """
    return pytree.tree_map(_convert_boolean_leaf, tree, _is_conversion_leaf)


def _is_conversion_leaf(node: object) -> bool:
    """Whether `_convert_booleans` stops at `node`. It skips a sequence that holds only floats and ints."""
    if type(node) is list or type(node) is tuple:
        return {float, int}.issuperset(map(type, node))
    return True


def _convert_boolean_leaf(leaf: object) -> object:
    if isinstance(leaf, (bool, np.bool_)) or (type(leaf) is np.ndarray and leaf.dtype == bool):
        return leaf * 1.0
    return list(leaf) if type(leaf) is range else leaf


def _unflatten_jacobian(
    rows: Sequence[Sequence[Leaf]], output_treedef: TreeDef, input_treedef: TreeDef
) -> object:
    """Nest the Jacobian `rows` as `output_treedef`, and inside that as `input_treedef`.

    The block for an output array and an input array has the concatenation of their shapes.
    """

    def build_output_blocks(
        output_rows: list[Sequence[Leaf]], output_shape: Shape, output_dtype: object
    ) -> object:
        if not output_shape:
            return tree_unflatten(input_treedef, iter(output_rows[0]), build_array)

        def build_block(columns: Leaves, input_shape: Shape, input_dtype: object) -> object:
            entries = [entry for row in zip(*columns) for entry in row]
            if ARRAY_LEAF not in (output_dtype, input_dtype):
                return build_array(entries, output_shape + input_shape)
            # Under a trace, each entry for a symbolic output or input array is itself an array.
            axis = -1 if output_dtype is ARRAY_LEAF else 0
            return np.stack(entries, axis).reshape(output_shape + input_shape)

        return tree_unflatten(input_treedef, zip(*output_rows), build_block)

    return tree_unflatten(output_treedef, iter(rows), build_output_blocks)


def grad(function: Callable[..., object], argnums: ArgNums = 0, has_aux: bool = False) -> Derivative:
    """Return the gradient of `function` with respect to the point: its argument at index `argnums`.

    A sequence of indices gives a tuple of gradients. The other arguments are constants.

    The point is a number, or a nested sequence, dict, namedtuple or dataclass. The gradient has the same
    structure, except that a list or tuple of numbers becomes an array. With `has_aux`, `function` returns
    (result, aux), and the transformed function returns (gradient, aux).

    If the point holds Values, or `function` captures Values, the gradient consists of Values and can be
    differentiated again. No `.grad` is changed.
    """
    return Derivative(function, "grad", argnums, has_aux)


def value_and_grad(
    function: Callable[..., object], argnums: ArgNums = 0, has_aux: bool = False
) -> Derivative:
    """Like `grad`, but the result is (value, gradient), as `scipy.optimize.minimize(…, jac=True)` expects.

    With `has_aux`, it is ((value, aux), gradient).
    """
    return Derivative(function, "value_and_grad", argnums, has_aux)


def jacobian(function: Callable[..., object], argnums: ArgNums = 0, has_aux: bool = False) -> Derivative:
    """Like `grad`, for a `function` with several outputs: one row per output, one column per input."""
    return Derivative(function, "jacobian", argnums, has_aux)


def hessian(function: Callable[..., object], argnums: ArgNums = 0, has_aux: bool = False) -> Derivative:
    """Like `grad`, for the second derivatives of `function`."""
    return jacobian(Derivative(function, "hessian", argnums, has_aux), argnums, has_aux)
