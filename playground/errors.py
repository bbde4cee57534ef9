"""The error type that attaches a message to one of the page's form fields."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager


class FieldError(ValueError):
    """Invalid input. The page shows `message` next to the form field named `field`."""

    def __init__(self, field: str, message: str) -> None:
        super().__init__(message)
        self.field = field


@contextmanager
def attribute_errors_to(field: str) -> Iterator[None]:
    """Re-raise a ValueError or ArithmeticError as a FieldError for `field`."""
    try:
        # NaN warnings are redundant, because a non-finite result raises FieldError.
        with warnings.catch_warnings(action="ignore"):
            yield
    except FieldError:
        raise
    except (ValueError, ArithmeticError) as error:
        raise FieldError(field, str(error)) from None
