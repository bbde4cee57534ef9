"""Find the array that a user means: by itself, by its label, or by its layer."""

import re
from typing import Any

import numpy as np

from ...arrays.array import Array
from ...arrays.origin import Cells
from ...core.value import Value
from ..contraction import ContractedGraph
from .blocks import Block
from .form import Form

_ENTRY = re.compile(r"(.+)\[([0-9]+(?:,[0-9]+)*)\]", re.DOTALL)


def labelled_arrays(fold: ContractedGraph) -> dict[str, Cells]:
    """From their entries' labels. An entry that is not in the graph is 0.0."""
    entries: dict[str, dict[tuple[int, ...], Value]] = {}
    for node in fold.named_nodes:
        if match := _ENTRY.fullmatch(node.label):
            entries.setdefault(match[1], {})[tuple(map(int, match[2].split(",")))] = node
    arrays = {}
    for label, by_place in entries.items():
        shape = [max(places) + 1 for places in zip(*by_place)]
        if len(set(map(len, by_place))) == 1 and np.prod(shape, dtype=float) <= 100 * len(by_place) + 1000:
            arrays[label] = np.full(shape, 0.0, dtype=object)
            for place, node in by_place.items():
                arrays[label][place] = node
    return arrays


def is_an_array(wanted: Any) -> bool:
    return isinstance(wanted, Array) or hasattr(wanted, "neurons")


def find(form: Form | None, fold: ContractedGraph, wanted: Any) -> tuple[Block | None, Cells, str] | None:
    """Its block, if the matrix form reaches it; its entries; and its name. None if no array is meant."""
    blocks = [block for block in (form.named if form else ()) if block.cells is not None]
    if isinstance(wanted, str):
        alike = [block for block in blocks if wanted in (block.label, form and form.name[block].text)]
        if len(alike) > 1:
            raise ValueError(
                f"the label {wanted!r} is ambiguous: {len(alike)} arrays have it. Pass the array itself"
            )
        cells, label = alike[0].cells if alike else labelled_arrays(fold).get(wanted), wanted
    elif isinstance(wanted, Array):
        cells, label = wanted.cells, wanted.label or "the array"
    else:
        cells, label = np.array([neuron.w for neuron in wanted.neurons], dtype=object), "W"
    if cells is None:
        return None
    if not any(isinstance(x, Value) and x in fold.forward_values for x in cells.flat):
        raise ValueError(f"{fold.names[fold.output]} does not depend on {label}: it is not in the graph")
    is_it = (x for x in blocks if x.shape == cells.shape and x.cells.tobytes() == cells.tobytes())  # type: ignore[union-attr]
    return next(is_it, None), cells, label
