"""The user's parameters and gradients, in whatever dicts and lists they keep them."""

import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from ...arrays.origin import Cells
from .. import notation

Path = tuple[Any, ...]
_GRADIENT_OF = re.compile(r"(?:d(?:[A-Za-z]+_?/?_?d(?=.))?_?|grad_?|nabla_|∂.+/∂|∇)(.+)|(.+?)_?grad")


class Given(NamedTuple):
    """A gradient. `path` leads to its parameter, and is None for an intermediate array."""

    key: str
    name: str
    numbers: Cells
    path: Path | None


def _is_numbers(item: Any) -> bool:
    if isinstance(item, (list, tuple)):
        return bool(item) and all(isinstance(x, (list, tuple, float, int)) and _is_numbers(x) for x in item)
    return isinstance(item, (float, int, np.number)) or hasattr(item, "__array__")


def leaves(item: Any, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    if isinstance(item, Mapping):
        for key, member in item.items():
            yield from leaves(member, (*path, key))
    elif isinstance(item, (list, tuple)) and not (path and _is_numbers(item)):
        for key, member in zip(getattr(item, "_fields", range(len(item))), item):
            yield from leaves(member, (*path, key))
    else:
        yield path, item


def with_leaves(item: Any, new: Callable[[Path, Any], Any], path: Path = ()) -> Any:
    if isinstance(item, Mapping):
        return {key: with_leaves(member, new, (*path, key)) for key, member in item.items()}
    if isinstance(item, (list, tuple)) and not (path and _is_numbers(item)):
        keys = getattr(item, "_fields", range(len(item)))
        members = [with_leaves(member, new, (*path, key)) for key, member in zip(keys, item)]
        return getattr(type(item), "_make", type(item))(members)
    return new(path, item)


def name_of(path: Path, whole: str = "params") -> str:
    """W1, W[0], or params[2]."""
    head, *rest = path if path and isinstance(path[0], str) else (whole, *path)
    return notation.escape_unprintable(
        head + "".join(f"[{key}]" if isinstance(key, int) else f"_{key}" for key in rest)
    )


def as_floats(item: Any, what: str) -> Cells:
    numbers = np.asarray(
        item.data if hasattr(item, "cells") else item.detach() if hasattr(item, "detach") else item
    )
    if numbers.dtype.kind not in "fiub":
        raise TypeError(f"{what} must be an array of real numbers, got {item!r:.60}")
    return numbers.astype(float)


def names_meant(key: str) -> list[str]:
    """W1 for dW1, dL_dW1 or grad_W1."""
    match = _GRADIENT_OF.fullmatch(key)
    return [key, *([key[1:]] * (key[:1] == "d")), *([match[1] or match[2]] if match else [])]


def read(params: Any, grads: Any) -> tuple[dict[Path, Cells], list[Given]]:
    """The parameters that are arrays or have a gradient, in float64, and each gradient."""
    for what, item in (("params", params), ("grads", grads)):
        if not isinstance(item, (Mapping, list, tuple, np.ndarray)) or not len(item):
            raise TypeError(f"expected a dict or a list of arrays as {what}, got {item!r:.60}")
    items = dict(leaves(params))
    by_name, given = {name_of(path): path for path in items}, []
    for path, item in leaves(grads):
        if item is None:
            continue
        key = name_of(path, "grads")
        spellings = (
            [name_of((*path[:-1], x)) for x in names_meant(path[-1])]
            if path and isinstance(path[-1], str)
            else []
        )
        own = (
            path
            if path in items
            else next((by_name[x] for x in (*names_meant(key), *spellings) if x in by_name), None)
        )
        if own is None and not (path and isinstance(path[0], str)):
            raise ValueError(f"{key} has no parameter in its place; give grads in the form of params")
        given.append(Given(key, key if own is None else name_of(own), as_floats(item, key), own))
    if not given:
        raise ValueError("grads holds no gradient")
    with_a_gradient = {each.path for each in given}
    return {
        path: as_floats(item, name_of(path))
        for path, item in items.items()
        if path in with_a_gradient or (getattr(item, "ndim", False) and np.asarray(item).dtype.kind == "f")
    }, given
