"""Check gradients against finite differences, and distinguish a kink from a wrong derivative rule."""

import math
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Literal

from ..core.op import Scalar
from ..core.value import Value
from .derivatives import flatten_point, grad
from .pytree import (
    build_array,
    flatten_numbers,
    format_leaf_paths,
    tree_flatten,
    tree_unflatten,
    unwrap_value,
)

MAX_STEP_REDUCTIONS = 16


@dataclass(frozen=True)
class InputCheck:
    """One input's `analytic` derivative, and the one-sided finite differences to its `left` and `right`."""

    name: str
    analytic: float
    left: float
    right: float
    status: Literal["ok", "kink", "wrong", "unsure"]

    @property
    def numeric(self) -> float:
        """The central difference."""
        return (self.left + self.right) / 2

    def __str__(self) -> str:
        prefix = f"{self.name}: {self.status}, gradient {self.analytic:.8g}"
        if self.status == "kink":
            return f"{prefix}, slope {self.left:.6g} on the left and {self.right:.6g} on the right"
        if self.status == "unsure":
            return f"{prefix}: cannot tell, since the function's own rounding hides its slope"
        text = f"{prefix}, central difference {self.numeric:.8g}"
        if self.status == "wrong" and self.analytic:
            text += f" (ratio {self.numeric / self.analytic:.4g})"
        return text


@dataclass(frozen=True, repr=False)
class GradientReport:
    """The result of `gradcheck`. It is true unless an input is "wrong" or "unsure"; a kink passes."""

    inputs: list[InputCheck]

    @property
    def kinks(self) -> list[InputCheck]:
        return [check for check in self.inputs if check.status == "kink"]

    @property
    def failures(self) -> list[InputCheck]:
        return [check for check in self.inputs if check.status in ("wrong", "unsure")]

    @property
    def ok(self) -> bool:
        return not self.failures

    def __bool__(self) -> bool:
        return self.ok

    def __repr__(self) -> str:
        return "\n".join(map(str, self.inputs))


def gradcheck(
    function: Callable[..., object], point: object, *data: object, rtol: float = 1e-6, atol: float = 1e-9
) -> GradientReport:
    """Compare `grad(function)(point, *data)` with central differences, input by input.

    `rtol` and `atol` are the relative and absolute tolerances. This checks the built-in ops and any custom
    `tg.Op`. To check a backward pass that you wrote, use `tg.check_backprop`.
    """
    leaves, treedef = flatten_point(point)
    numbers = [float(unwrap_value(leaf)) for leaf in leaves]
    gradient: list[Scalar] = []
    tree_flatten(grad(function)(tree_unflatten(treedef, iter(numbers), build_array), *data), gradient)

    def evaluate_perturbed(index: int, number: float) -> float:
        """Return the function's result with the input at `index` replaced by `number`."""
        inputs = (+Value(number if i == index else x) for i, x in enumerate(numbers))
        result = function(tree_unflatten(treedef, inputs, build_array), *data)
        outputs, _ = flatten_numbers(result, "the result")
        return unwrap_value(outputs[0])

    return GradientReport(
        [
            _check_input(
                name, partial(evaluate_perturbed, i), numbers[i], unwrap_value(gradient[i]), rtol, atol
            )
            for i, name in enumerate(format_leaf_paths("x", treedef))
        ]
    )


def _matches_richardson_estimate(f: Callable[[float], float], x: float, derivative: float) -> bool:
    """Whether `derivative` matches differences of `f` at `x` over large steps, where rounding matters less.

    Richardson extrapolation of two step sizes cancels the leading truncation error.
    """
    step = 0.05 * max(abs(x), 1)
    coarse_estimate, fine_estimate = ((f(x + h) - f(x - h)) / (2 * h) for h in (step, step / 2))
    return math.isclose(derivative, (4 * fine_estimate - coarse_estimate) / 3, rel_tol=1e-4, abs_tol=1e-6)


def _check_input(
    name: str, f: Callable[[float], float], x: float, derivative: float, rtol: float, atol: float
) -> InputCheck:
    """Compare the analytic `derivative` of `f` at `x` with finite differences.

    The step shrinks until they agree, or until rounding error would dominate the differences.
    """
    y = f(x)
    if not (math.isfinite(y) and math.isfinite(x)):
        return InputCheck(name, derivative, math.nan, math.nan, "wrong")
    step = 1e-3 * max(abs(x), 1)
    previous_gap = 0.0
    is_smooth = False
    left = right = noise = math.nan
    for attempt in range(MAX_STEP_REDUCTIONS):
        step /= 10
        lower_x, upper_x = x - step, x + step
        rounding_error = 8 * sys.float_info.epsilon * (abs(y) + abs(derivative * x)) / step
        if attempt >= 3 and (not rounding_error < 1e-6 * abs(derivative) or lower_x == x):
            break
        left = (y - f(lower_x)) / (x - lower_x)
        right = (f(upper_x) - y) / (upper_x - x)
        noise = atol + (rounding_error if math.isfinite(rounding_error) else 0)
        # The gap between the one-sided differences shrinks with the step, except at a kink.
        gap = abs(right - left)
        is_smooth = gap <= 2 * noise + rtol * abs(left) or gap <= 0.2 * previous_gap
        previous_gap = gap
        if is_smooth and math.isclose(derivative, (left + right) / 2, rel_tol=rtol, abs_tol=noise):
            is_noise_small = noise <= atol + max(rtol, 1e-3) * abs(derivative) + 1e-6
            is_conclusive = is_noise_small or _matches_richardson_estimate(f, x, derivative)
            return InputCheck(name, derivative, left, right, "ok" if is_conclusive else "unsure")
    margin = noise + 1e-3 * abs(right - left)
    is_out_of_range = derivative < min(left, right) - margin or derivative > max(left, right) + margin
    is_wrong = is_smooth or (is_out_of_range and math.isfinite(derivative))
    return InputCheck(name, derivative, left, right, "wrong" if is_wrong else "kink")
