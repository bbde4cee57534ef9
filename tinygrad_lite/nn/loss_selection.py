"""Selects the loss for `fit`, and validates the targets against it."""

from collections.abc import Callable, Sequence
from typing import TypeGuard

import numpy as np
import numpy.typing as npt

from ..core import ops
from ..core.backward import topological_order
from ..core.fast_paths import find_leaves
from ..core.value import Value
from ..transforms.tables import Array
from . import losses
from .layers import Sequential
from .losses import BINARY_LOSSES, LOSSES, MULTICLASS_LOSSES, Loss
from .module import Module
from .rows import Rows
from .types import Scalar

type OutputGetter = Callable[[], list[Scalar]]  # returns the model's flattened outputs for one row


def select_loss(loss: Loss | str | None, model: object, get_outputs: OutputGetter, targets: Rows) -> Loss:
    """Resolve the `loss` argument of `fit`. None selects a default for `model` and `targets`."""
    selected_loss = _select_default_loss(model, get_outputs, targets) if loss is None else _resolve_loss(loss)
    if selected_loss is losses.cross_entropy and are_probabilities(get_outputs()):
        return losses.categorical_cross_entropy
    return selected_loss


def _resolve_loss(loss: object) -> Loss:
    if isinstance(loss, str) and loss in LOSSES:
        return LOSSES[loss]
    if not callable(loss):
        raise TypeError(f"expected a function or one of {', '.join(LOSSES)} as the loss, got {loss!r:.50}")
    return loss


def _select_default_loss(model: object, get_outputs: OutputGetter, targets: Rows) -> Loss:
    """Use the `default_loss` of `model` or of its last layer, or else infer the task from `targets`."""
    last_layer = model
    while not hasattr(last_layer, "default_loss") and _is_plain_sequential(last_layer):
        last_layer = last_layer.layers[-1]
    if hasattr(last_layer, "default_loss"):
        return _resolve_loss(last_layer.default_loss)
    outputs = get_outputs()
    has_class_indices = len(outputs) > 1 and targets.row_size == 1
    if are_probabilities(outputs) and (has_class_indices or _find_normalized_rows(targets.matrix).all()):
        return losses.categorical_cross_entropy
    if not has_class_indices:
        return losses.mse
    if all(isinstance(output, Value) and _skip_identity_ops(output).op is ops.sigmoid for output in outputs):
        return _compute_one_vs_rest_loss
    return losses.cross_entropy


def _is_plain_sequential(model: object) -> TypeGuard[Sequential]:
    """Return whether `model` is a Sequential that overrides neither `forward` nor `__call__`."""
    return (
        isinstance(model, Sequential)
        and type(model).forward is Sequential.forward
        and type(model).__call__ is Module.__call__
    )


def _compute_one_vs_rest_loss(prediction: Sequence[Scalar], target: Scalar) -> Value:
    """The binary cross-entropy of a sigmoid `prediction` against the one-hot encoding of class `target`.

    Sigmoids lie between 0 and 1, so a softmax of them could never approach a probability of 1.
    """
    return losses.binary_cross_entropy(prediction, [1.0 * (target == k) for k in range(len(prediction))])


def _skip_identity_ops(output: Value) -> Value:
    while output.op is ops.identity and isinstance(operand := output.operands[0], Value):
        output = operand
    return output


def are_probabilities(outputs: Sequence[Scalar]) -> bool:
    """Return whether `outputs` come from a softmax, including a user-written one: they sum to 1 by design."""
    values = [output for output in outputs if isinstance(output, Value) and output >= 0]
    if len(outputs) < 2 or len(values) < len(outputs):
        return False
    if not abs(sum(value.data for value in values) - 1) < 1e-9:
        return False
    nodes = list(map(_skip_identity_ops, values))
    shared_operands = set.intersection(
        *[{operand for operand in node.operands if isinstance(operand, Value)} for node in nodes]
    )
    # The normaliser may be recomputed for each output. All outputs then depend on the same leaves.
    has_common_normalizer = (
        bool(shared_operands) or len({frozenset(find_leaves(topological_order(node))) for node in nodes}) == 1
    )
    return all(
        node.op is ops.exp or (node.op in (ops.div, ops.mul) and has_common_normalizer) for node in nodes
    )


def _find_normalized_rows(y: Array) -> npt.NDArray[np.bool_]:
    """Return a column mask of the rows of `y` that sum to 1."""
    mask: npt.NDArray[np.bool_] = np.abs(y.sum(axis=1, keepdims=True) - 1) < 1e-3
    return mask


def is_builtin_loss(loss: Loss) -> bool:
    return loss in (*LOSSES.values(), _compute_one_vs_rest_loss)


def check_targets(loss: Loss, output_count: int, targets: Rows) -> None:
    """Raise ValueError if `targets` are invalid for the built-in `loss` on `output_count` outputs."""
    y = targets.matrix
    loss_name = "the default loss" if loss is _compute_one_vs_rest_loss else loss.__name__
    if loss in (*MULTICLASS_LOSSES, _compute_one_vs_rest_loss):
        if output_count == 1:
            raise ValueError(
                f"{loss_name} needs one output per class, and this model has 1; "
                "for binary classification use binary_cross_entropy_with_logits"
            )
        if targets.row_size == 1:
            is_class_index = (y == np.floor(y)) & (y >= 0) & (y < output_count)
            _check_mask(y, is_class_index, f"class indices from 0 to {output_count - 1}", loss_name)
            return
    if targets.row_size != output_count:
        hint = "; class indices need cross_entropy, or one-hot rows" if targets.row_size == 1 else ""
        raise ValueError(
            f"{loss_name} expected {output_count} target(s) per row, one per output, "
            f"got {targets.row_size}{hint}"
        )
    if loss is losses.hinge:
        _check_mask(y, np.abs(y) == 1, "targets of -1 or 1 (for 0/1 labels pass 2*y - 1)", loss_name)
    elif loss in (*BINARY_LOSSES, *MULTICLASS_LOSSES):
        _check_mask(y, (y >= 0) & (y <= 1), "targets from 0 to 1", loss_name)
    if loss in MULTICLASS_LOSSES:
        row_sums = y.sum(axis=1, keepdims=True)
        expected = "one-hot rows, or probabilities whose sum is 1"
        _check_mask(row_sums, _find_normalized_rows(y), expected, loss_name)


def _check_mask(y: Array, is_valid: npt.NDArray[np.bool_], expected: str, loss_name: str) -> None:
    """Report the first element of `y` where `is_valid` is false. `expected` describes a valid one."""
    if not is_valid.all():
        row, column = np.argwhere(~is_valid)[0]
        location = f"row {row}, column {column}" if y.shape[1] > 1 else f"row {row}"
        raise ValueError(
            f"{loss_name} expected {expected}, got {y[row, column]:g} in {location} of y (counting from 0)"
        )
