"""Loss functions. Each takes the (prediction, target) of one row, and labels its result E_total.

If neither argument contains a Value, the result is a float, as with every function of this package.
"""

import math
from collections.abc import Callable
from typing import Any

from ..core import functions, ops
from ..core.fast_paths import set_role
from ..core.floats import NUMBER_TYPES, as_float, check_index_alignment
from ..core.node import Role
from ..core.value import Value
from ..transforms.pytree import flatten_numbers
from .roles import create_leaf
from .types import Scalar, TensorLike

type Loss = Callable[[Any, Any], Scalar]  # the model and the data determine the two argument types

_LOSS_ROLE = Role("loss", "E_total")


def half_squared_error(prediction: TensorLike, target: TensorLike) -> Value:
    """Σ (target − output)² / 2, the textbooks' error."""
    squared_errors = [(t - output) ** 2 for output, t in _pair_with_targets(prediction, target)]
    return _label_loss(0.5 * functions.total(squared_errors))


def mse(prediction: TensorLike, target: TensorLike) -> Value:
    """The mean over the outputs of (output − target)²."""
    squared_errors = [(output - t) ** 2 for output, t in _pair_with_targets(prediction, target)]
    return _label_loss(_compute_mean(squared_errors))


def cross_entropy(prediction: TensorLike, target: TensorLike) -> Value:
    """−log softmax(prediction)[target], where `target` is a class index from 0 or a row of probabilities.

    If `prediction` is the list that `tg.softmax` or a "softmax" layer returned, no second softmax is applied.
    """
    if _get_softmax_logits(prediction) is not None:
        return categorical_cross_entropy(prediction, target)
    # Subtracting the maximum first preserves the precision of the difference between two large logits.
    logits = ops.subtract_max(_flatten_class_scores(prediction))
    log_sum_exp = ops.log(functions.total(map(ops.exp, logits)))
    targets = _flatten_scalars(target, "the target")
    if len(targets) == 1:
        return _label_loss(log_sum_exp - functions.pick(logits, targets[0]))
    _pair_with_targets(logits, targets)  # checks the lengths
    # A logit of −inf with a target of 0 contributes 0, whereas 0 × −inf would be NaN.
    logits = [_replace_if((z == -math.inf) & (t == 0), 0.0, z) for z, t in zip(logits, targets)]
    return _label_loss(log_sum_exp * functions.total(targets) - functions.dot(targets, logits))


def categorical_cross_entropy(prediction: TensorLike, target: TensorLike) -> Value:
    """−log prediction[target], for probabilities. `target` is a class index or a row of probabilities."""
    probabilities = _flatten_class_scores(prediction)
    targets = _flatten_scalars(target, "the target")
    # A derivation through the probabilities has the textbook's terms, but a tiny probability loses precision.
    # In a trace, a comparison is a Value and never `True`, so the logits are used.
    logits = _get_softmax_logits(prediction)
    if logits is not None and not all((p > 1e-100) is True for p in probabilities):
        return cross_entropy(logits, target)
    _check_elements(
        probabilities,
        _is_probability,
        "categorical_cross_entropy needs probabilities; for logits use cross_entropy",
    )
    if len(targets) == 1:
        return _label_loss(-ops.log(functions.pick(probabilities, targets[0])))
    # A probability of 0 with a target of 0 contributes 0, whereas 0 × log 0 would be NaN.
    log_probabilities = [
        ops.log(_replace_if((p == 0) & (t == 0), 1.0, p)) for p, t in zip(probabilities, targets)
    ]
    labeled_targets = [t for _, t in _pair_with_targets(probabilities, targets)]
    return _label_loss(-functions.dot(labeled_targets, log_probabilities))


def binary_cross_entropy(prediction: TensorLike, target: TensorLike) -> Value:
    """The mean over the outputs of −t log p − (1 − t) log(1 − p), for p and t from 0 to 1."""
    _check_elements(target, _is_probability, "binary_cross_entropy needs targets from 0 to 1")
    _check_elements(
        prediction,
        _is_probability,
        "binary_cross_entropy needs probabilities; for logits use binary_cross_entropy_with_logits",
    )
    output_losses = [_compute_log_loss(p, t) for p, t in _pair_with_targets(prediction, target)]
    return _label_loss(_compute_mean(output_losses))


def _compute_log_loss(p: Scalar, t: Scalar) -> Scalar:
    """Use the textbook's formula, or the numerically stable op if `p` is near 0 or 1, or is traced."""
    if ((p > 1e-6) & (p < 1 - 1e-6)) is True:
        loss: Scalar = -t * ops.log(p) - (1 - t) * ops.log(1 - p)
    else:
        loss = ops.log_loss(p, t)
    return loss


def binary_cross_entropy_with_logits(prediction: TensorLike, target: TensorLike) -> Value:
    """The mean over the outputs of −t log σ(z) − (1 − t) log(1 − σ(z)), for logits z and t from 0 to 1."""
    _check_elements(target, _is_probability, "binary_cross_entropy_with_logits needs targets from 0 to 1")
    output_losses = [ops.softplus(z) - t * z for z, t in _pair_with_targets(prediction, target)]
    return _label_loss(_compute_mean(output_losses))


def hinge(prediction: TensorLike, target: TensorLike) -> Value:
    """The mean over the outputs of max(0, 1 − target × score), for targets of −1 and 1."""
    _check_elements(
        target, lambda t: abs(t) == 1, "hinge needs targets of -1 or 1 (for 0/1 labels pass 2*y - 1)"
    )
    output_losses = [ops.relu(1 - t * score) for score, t in _pair_with_targets(prediction, target)]
    return _label_loss(_compute_mean(output_losses))


MULTICLASS_LOSSES = cross_entropy, categorical_cross_entropy
BINARY_LOSSES = binary_cross_entropy, binary_cross_entropy_with_logits
LOSSES: dict[str, Loss] = {
    loss.__name__: loss for loss in (half_squared_error, mse, hinge, *MULTICLASS_LOSSES, *BINARY_LOSSES)
}


def _flatten_scalars(row: object, name: str) -> list[Scalar]:
    """Return `row` as a flat list. Error messages refer to it as `name`."""
    if isinstance(row, Value):
        return [row]
    if isinstance(row, NUMBER_TYPES):
        return [as_float(row)]
    if isinstance(row, list) and all(isinstance(element, (Value, float)) for element in row):
        return row
    return flatten_numbers(row, name)[0]


def _flatten_class_scores(prediction: object) -> list[Scalar]:
    scores = _flatten_scalars(prediction, "the prediction")
    if len(scores) < 2:
        raise ValueError(
            f"cross_entropy needs an output per class, got {len(scores)}; "
            "for one logit use binary_cross_entropy_with_logits"
        )
    return scores


def _get_softmax_logits(prediction: object) -> list[Scalar] | None:
    """Return the logits if `prediction` is the unmodified result of a softmax, and otherwise None."""
    return prediction.logits if type(prediction) is functions.Probabilities else None


def _pair_with_targets(prediction: object, target: object) -> list[tuple[Scalar, Scalar]]:
    """Zip `prediction` with `target`. A plain target becomes a leaf that is labelled after its output."""
    check_index_alignment(prediction, target, "the prediction and the target")
    outputs = _flatten_scalars(prediction, "the prediction")
    targets = _flatten_scalars(target, "the target")
    if len(outputs) != len(targets) or not outputs:
        raise ValueError(
            f"expected one target per output, got {len(outputs)} output(s) and {len(targets)} target(s)"
        )
    pairs = []
    for index, (output, t) in enumerate(zip(outputs, targets)):
        if isinstance(output, Value) and not isinstance(t, Value):
            suffix = "" if len(outputs) == 1 else f"_{index + 1}"
            if output.role is not None and output.role.kind == "out":
                suffix = output.role.label.removeprefix("out")
            t = create_leaf(t, Role("target", f"target{suffix}", 0, (index,)))
        pairs.append((output, t))
    return pairs


def _check_elements(row: object, predicate: Callable[[Scalar], bool], requirement: str) -> None:
    """Raise ValueError with the text `requirement` if an element of `row` fails `predicate`."""
    for element in _flatten_scalars(row, "the row"):
        if not functions.check_condition(predicate(element)):
            raise ValueError(f"{requirement}, got {element:g}")


def _is_probability(x: Scalar) -> bool:
    return ((x >= 0) & (x <= 1)) | (x != x)  # a NaN passes, and is reported with the op that produced it


def _replace_if(condition: bool | Value, replacement: float, x: Scalar) -> Scalar:
    """Like `where(condition, replacement, x)`, but records no node if `condition` is known to be false."""
    result: Scalar = x if condition is False else ops.where(condition, replacement, x)
    return result


def _compute_mean(terms: list[Scalar]) -> Scalar:
    """Return the mean of `terms`. A single term records no node."""
    mean: Scalar = terms[0] if len(terms) == 1 else functions.mean(terms)
    return mean


def _label_loss(loss: Scalar) -> Value:
    if isinstance(loss, Value):
        set_role(loss, _LOSS_ROLE)
    return loss  # type: ignore[return-value]  # a float only for plain arguments; see the module docstring
