"""Validation of the integer arguments of layers and of `fit`."""

from numbers import Integral


def as_count(number: object, name: str, minimum: int = 1) -> int:
    """Return `number` as an int of at least `minimum`. Error messages refer to it as `name`."""
    if isinstance(number, bool) or not isinstance(number, Integral):
        raise TypeError(f"{name} must be a whole number, got {number!r:.50}")
    if int(number) < minimum:
        raise ValueError(f"{name} must be at least {minimum}, got {number}")
    return int(number)


def as_size_pair(size: int | tuple[int, int], name: str, minimum: int = 1) -> tuple[int, int]:
    """Return `size` as (height, width), each at least `minimum`. A single integer applies to both."""
    sizes = size if isinstance(size, (tuple, list)) else (size, size)
    if len(sizes) != 2:
        raise ValueError(f"expected one number or (height, width) for {name}, got {size!r}")
    return as_count(sizes[0], name, minimum), as_count(sizes[1], name, minimum)
