"""How closely an answer must match the expected number, and how many digits it must have."""

import math
from dataclasses import dataclass
from typing import NamedTuple

from ..chain_rule.notation import validate_digits
from ..core.floats import as_rate
from .answers import MAX_DIGITS, ParsedNumber, compute_rounding_bound
from .keys import Quantity

MIN_WORKING_DIGITS = 3  # the significant digits that a careful calculation keeps


@dataclass(eq=False)
class Answer:
    """A student's answer for `quantity`.

    `parsed` and `expected` are in the default convention. Multiply by `convention_factor` for the student's.
    """

    key: str
    quantity: Quantity
    parsed: ParsedNumber
    expected: float
    convention_factor: float = 1.0
    previous_value: float | None = None  # for a new value, the value before the update

    @property
    def value(self) -> float:
        return self.parsed.value

    @property
    def is_trivial(self) -> bool:
        """Whether the answer needs no calculation: it is 0, or a copy of the previous value."""
        if self.value == 0:
            return True
        return self.previous_value is not None and self.is_close_to(self.previous_value, self.parsed.margin)

    def is_close_to(self, number: float, margin: float = 0.0) -> bool:
        """Return whether the answer is within `margin` of `number`. An inf or NaN matches only itself."""
        if not (math.isfinite(number) and math.isfinite(self.value)):
            return str(number) == str(self.value)
        return abs(number - self.value) <= margin + 1e-11 * abs(number)


class Tolerance(NamedTuple):
    """The `digits` and `rtol` arguments of `check` and `worksheet`."""

    digits: int | None = None
    rtol: float | None = None

    def get_minimum_digits(self, answer: Answer) -> int:
        """Return the significant digits to which a shorter `answer` is padded with zeros."""
        if answer.is_trivial:
            if self.digits:
                return self.digits
            return MIN_WORKING_DIGITS if answer.parsed.significant_digits >= MIN_WORKING_DIGITS else 4
        if self.digits is None:
            return 2
        return min(self.digits, max(MIN_WORKING_DIGITS, self.digits - 1))

    def compute_margin(self, answer: Answer, number: float) -> float:
        """Return how far from `number` the rounding of its own last digit may put `answer`."""
        factor = answer.convention_factor
        magnitude = min(abs(answer.value * factor), abs(number * factor))
        padded_margin = compute_rounding_bound(magnitude, self.get_minimum_digits(answer)) / abs(factor)
        return min(answer.parsed.margin, padded_margin)

    def compute_padded_margin(self, answer: Answer) -> float:
        """Return the margin of `answer` with any dropped trailing zeros restored, up to `digits`."""
        if self.digits is None:
            return answer.parsed.margin if answer.value else 0.0
        factor = answer.convention_factor
        padded_margin = compute_rounding_bound(answer.value * factor, self.digits) / abs(factor)
        return min(answer.parsed.margin, padded_margin)

    def estimate_working_digits(self, answer: Answer) -> int:
        """Return the significant digits to which the calculation of `answer` may have been rounded."""
        typed_digits = answer.parsed.significant_digits
        return self.digits or max(MIN_WORKING_DIGITS, min(typed_digits, 4), typed_digits - 2)

    def compute_requested_digits(self, answer: Answer) -> int:
        """Return the digits to request if `answer` is too short. For a new value, they show its change."""
        digits = self.digits or MIN_WORKING_DIGITS
        if self.rtol:
            digits = max(digits, 1 + math.ceil(-math.log10(2 * self.rtol)))
        if self.digits or answer.previous_value is None:
            return digits
        while (
            digits < MAX_DIGITS and f"{answer.previous_value:.{digits}g}" == f"{answer.expected:.{digits}g}"
        ):
            digits += 1
        return digits


def build_tolerance(digits: int | None, rtol: float | None) -> Tolerance:
    """Validate the user's `digits` and `rtol`, and return them as a Tolerance."""
    return Tolerance(
        None if digits is None else validate_digits(digits),
        None if rtol is None else as_rate(rtol, "rtol", upper_bound=1),
    )
