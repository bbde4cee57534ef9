"""Estimate how far careful rounding can move each quantity, by simulating random rounding errors."""

import math
from collections.abc import Callable, Mapping

import numpy as np

from .answers import compute_rounding_bound
from .batched_ops import Batch, get_first_element
from .exercise import Exercise
from .fault_simulator import FaultSimulator
from .keys import Quantity
from .mutations.mutation import STORED_CATEGORIES, Fault, FaultContext, Mutation, Site

SAMPLE_COUNT = 160
# The errors are scaled down and their effect is scaled up again, so that none crosses the kink of a ReLU.
_NOISE_SCALE = 1e-3
_SAFETY_FACTOR = 1.3  # the maximum over the samples underestimates the worst case
_FLOAT32_ERROR = 2.0**-22  # a few ULPs, since exp and tanh are not correctly rounded in float32
# Each number uses one row of samples from −1 to 1. The first sample is 0, which gives the exact result.
_NOISE_TABLE = np.random.default_rng(0).uniform(-1, 1, (1021, SAMPLE_COUNT)) * (np.arange(SAMPLE_COUNT) > 0)


class RoundingErrorEstimator:
    """Bounds the effect on `exercise` of rounding every intermediate result to `digits` significant digits.

    If `digits` is None, only float32's error is simulated. `submitted_answers` maps a quantity to the
    (number, margin) that later quantities are computed from.
    """

    def __init__(
        self,
        exercise: Exercise,
        digits: int | None,
        submitted_answers: Mapping[Quantity, tuple[float, float]] | None = None,
    ) -> None:
        noisy_answers = {
            quantity: _add_noise(number, margin, salt=6)
            for quantity, (number, margin) in (submitted_answers or {}).items()
        }
        mutation = _build_noise_mutation(digits, exercise.update_rule.optimizer is not None)
        self._simulator = FaultSimulator(exercise, [(mutation,)] * SAMPLE_COUNT, noisy_answers)

    def estimate_bound(self, quantity: Quantity) -> float:
        """Return the largest absolute error that the rounding is likely to cause in `quantity`."""
        samples = self._simulator.compute_array(quantity)
        with np.errstate(all="ignore"):
            errors = abs(samples - samples[0])
            smooth_errors = errors[errors <= 0.02 * abs(samples[0]) + 1e-5]  # the others crossed a kink
        return _SAFETY_FACTOR * float(smooth_errors.max(initial=0.0)) / _NOISE_SCALE


def _add_noise(x: Batch, amplitude: float, salt: int) -> Batch:
    """Return `x` plus noise. Equal numbers round equally, so a hash of `x` and `salt` selects the samples."""
    row_index = hash((float(f"{get_first_element(x):.12g}"), salt)) % len(_NOISE_TABLE)
    return x + (amplitude * _NOISE_SCALE) * _NOISE_TABLE[row_index, :]


def _compute_error_bound(x: float, digits: int | None) -> float:
    """Return the bound on rounding `x` to `digits`, which is 0 if `x` has no more digits than that."""
    if digits is None or not math.isfinite(x) or math.isclose(float(f"{x:.{digits}g}"), x, rel_tol=1e-13):
        return 0.0
    return compute_rounding_bound(x, digits)


def _make_noise_fault(compute_amplitude: Callable[[float], float], salt: int) -> Fault:
    """Return a fault that adds noise of up to `compute_amplitude(x)` to each finite number x."""

    def add_noise(x: Batch, context: FaultContext) -> Batch:
        exact_x = get_first_element(x)
        return _add_noise(x, compute_amplitude(exact_x), salt) if math.isfinite(exact_x) else x

    return add_noise


def _build_noise_mutation(digits: int | None, has_optimizer: bool) -> Mutation:
    """Return a mutation that perturbs every stored number, including those inside a function such as σ."""
    relative_bound = 0.0 if digits is None else compute_rounding_bound(1.0, digits)
    storage_fault = _make_noise_fault(
        lambda x: _compute_error_bound(x, digits) + _FLOAT32_ERROR * abs(x), salt=0
    )
    faults: dict[Site, Fault] = {("stored", category): storage_fault for category in STORED_CATEGORIES}
    # The denominator of the sigmoid is rounded.
    faults["op", "sigmoid"] = _make_noise_fault(
        lambda x: x * x * _compute_error_bound(1 / x, digits) if x else 0.0, salt=1
    )
    # The shift in a softmax gives exp other leading digits than it has by hand.
    faults["op", "exp"] = _make_noise_fault(lambda x: relative_bound * x / 2, salt=2)
    logarithm_fault = _make_noise_fault(lambda x: relative_bound / 2 + _FLOAT32_ERROR, salt=3)
    faults["op", "softplus"] = logarithm_fault
    faults["op", "logsumexp"] = logarithm_fault
    faults["op", "gelu"] = _make_noise_fault(lambda x: relative_bound * x, salt=4)
    if has_optimizer:  # its rule has several intermediate results
        faults["weight_change",] = _make_noise_fault(lambda x: 2 * relative_bound * x, salt=5)
    return Mutation("rounding", "", faults)
