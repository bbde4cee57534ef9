"""Batch inference: a model's outputs for many rows, computed eagerly or compiled."""

from collections.abc import Callable
from functools import lru_cache, partial

import numpy as np

from ..compiler.errors import TooLargeError, TraceError
from ..compiler.policy import decide_compilation, estimate_microseconds
from ..compiler.runtime.cache import MAX_CACHED_PROGRAMS, WeakIdentityCache
from ..transforms.pytree import build_array, flatten_numbers, unwrap_value
from ..transforms.tables import Array
from .dropout_rng import DropoutRNG
from .rows import Rows
from .types import Scalar, Shape

_program_cache = WeakIdentityCache(MAX_CACHED_PROGRAMS)  # by model
_row_cost_cache = WeakIdentityCache(MAX_CACHED_PROGRAMS)  # by model, and then by row shape


def check_input_size(model: object, rows: Rows) -> None:
    """Raise ValueError if `rows` do not match the `n_in` of the first layer of `model`.

    Only built-in layers are checked, because `n_in` may have another meaning in a user's class.
    """
    first_layer = model
    while _is_builtin_layer(first_layer) and hasattr(first_layer, "layers"):
        first_layer = first_layer.layers[0]
    n_in = getattr(first_layer, "n_in", None) if _is_builtin_layer(first_layer) else None
    if n_in is not None and rows.row_shape != (n_in,) and (n_in, rows.row_shape) != (1, ()):
        raise ValueError(
            f"expected X to have a row of {n_in} input(s) per example, got shape {rows.array.shape}"
        )


def _is_builtin_layer(layer: object) -> bool:
    return type(layer).__module__.startswith(f"{__package__}.")


def predict_rows(model: Callable[..., object], X: object, compiled: bool | None) -> Array:
    """Implement `Module.predict`. A flat `X` whose length is the `n_in` of `model` is a single row."""
    rows = Rows(X, "X")
    if not rows.row_shape and len(rows) == getattr(model, "n_in", None) != 1:
        single_output: Array = predict_rows(model, rows.array[None], compiled)[0]
        return single_output
    check_input_size(model, rows)

    # The model may be random or stateful, so the cost estimate and the result share one call on row 0.
    @lru_cache(maxsize=1)
    def evaluate_row(row_index: int) -> tuple[list[Scalar], Shape]:
        with DropoutRNG():
            return flatten_numbers(model(rows.get_row(row_index)), "the model's output")

    def estimate_row_cost() -> float:
        cost_by_shape: dict[Shape, float] = _row_cost_cache[model]
        if not cost_by_shape.get(rows.row_shape):
            cost_by_shape[rows.row_shape] = estimate_microseconds(evaluate_row(0)[0])
        return cost_by_shape[rows.row_shape]

    outputs: Array | None = None
    should_compile, _ = decide_compilation(compiled, estimate_row_cost, len(rows))
    if should_compile:
        from ..compiler.jit import bind_to_owner

        try:
            jit_function = bind_to_owner(partial(_compute_output_array, model), model, _program_cache)
            outputs = jit_function.map(rows.array)
        except TooLargeError, TraceError:
            if compiled:
                raise
    if outputs is None:
        flat_outputs = map(evaluate_row, range(len(rows)))
        outputs = np.array(
            [np.reshape(list(map(unwrap_value, scalars)), shape) for scalars, shape in flat_outputs]
        )
    return outputs[:, 0] if outputs.shape[1:] == (1,) else outputs


def _compute_output_array(model: Callable[..., object], row: object) -> object:
    """The function that is compiled: the output of `model` for one `row`, with dropout disabled."""
    with DropoutRNG():
        output = model(row.tolist() if isinstance(row, np.ndarray) else row)
    return build_array(*flatten_numbers(output, "the model's output"))
