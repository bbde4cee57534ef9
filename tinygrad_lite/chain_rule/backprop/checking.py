"""`tg.check_backprop`."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ...arrays.array import Array
from ...core.value import Value
from .. import notation
from ..contraction import ContractedGraph
from ..matrices.blocks import Block, blocks_behind, numbers_in
from ..matrices.form import Form
from . import by_differences
from .by_graph import Marking, readings
from .given import Given, name_of, names_meant, read
from .report import BackpropReport, report_of
from .running import Forward, Graph, NoGraphError


def check_backprop(forward: Callable[[Any], Any], params: Any, grads: Any) -> BackpropReport:
    """Check a backward pass that you wrote in NumPy, and find its first wrong step.

    `forward(params)` is your own code. It returns the loss, or the loss and a dict that names its
    intermediate arrays. `params` is a dict or a list of arrays. `grads` is what your backward pass gave,
    in the same form or keyed "dW1", and may include intermediates such as "dZ2".
    """
    numbers, gradients = read(params, grads)
    running = Forward(forward, params, numbers)
    missing = [name_of(path) for path in numbers if all(each.path != path for each in gradients)]
    notes = [f"No gradient was given for {notation.format_list(missing)}."] * bool(missing)
    try:
        return _by_graph(running.graph(), gradients, notes)
    except NoGraphError as reason:
        notes.append(
            f"{reason}, so each array was checked along a few random directions and entries, by "
            "differences of "
            "forward in float64. With a graph, such as that of a few rows, more bugs can be named."
        )
    if not (of_parameters := [each for each in gradients if each.path is not None]):
        raise ValueError(f"{notes[-1]} That needs the gradient of a parameter, and grads has none")
    if others := [each.key for each in gradients if each.path is None]:
        notes.append(f"Differences cannot reach {notation.format_list(others)}, which went unchecked.")
    return report_of(by_differences.findings(running, of_parameters), notes)


def _by_graph(graph: Graph, gradients: list[Given], notes: list[str]) -> BackpropReport:
    known, arrays = {**graph.variables, **graph.named}, {}
    for name, item in graph.named.items():
        if isinstance(item, (Array, Value)) and not item.label and item is not graph.loss:
            item.named(name)
    for given in gradients:
        name = next((name for name in names_meant(given.key)[::-1] if name in known), "")
        item = graph.parameters[given.path] if given.path is not None else known.get(name)
        if item is None:
            raise ValueError(
                f"{given.key} is the gradient of nothing in params, or in the dict that forward returns. "
                f"Those have {notation.format_list([*map(name_of, graph.parameters), *graph.named], 20)}"
            )
        if isinstance(item, (Array, Value)):
            arrays[given.key] = (
                given._replace(name=name or given.name),
                item if item.label else item.named(name),
            )
        else:
            notes.append(f"{given.key} went unchecked: {name} is plain data, and no parameter leads to it.")
    if not arrays:
        raise ValueError("nothing in grads is the gradient of a parameter, or of an array computed from one")
    fold = ContractedGraph(
        graph.loss if graph.loss.label else graph.loss.named("J" if "J" not in known else "loss")
    )
    form, blocks = _form_with(fold, known, [item for _, item in arrays.values()])
    given_at = {block: given for block, (given, _) in zip(blocks, arrays.values())}
    if len(given_at) < len(arrays):
        given_at = {
            **dict(zip(blocks[::-1], [given for given, _ in arrays.values()][::-1])),
            **{b: g for b, (g, _) in zip(blocks, arrays.values()) if g.path},
        }
        twins = [key for key in arrays if all(given.key != key for given in given_at.values())]
        notes.append(
            f"{notation.format_list(twins)} went unchecked: it names an array that has another gradient too."
        )
    marking = min(
        (Marking(form, given_at, each) for each in readings(form, given_at)), key=lambda each: each.slips
    )
    if (count := marking.reading.late) > 1:
        notes.append(
            f"The mean's 1/{count} is read as left out of the intermediate arrays, and put in at "
            "the parameters."
        )
    return report_of(marking.findings(), notes)


def _form_with(fold: ContractedGraph, names: dict[str, Any], items: list[Any]) -> tuple[Form, list[Block]]:
    """With a block for each item.

    One that the matrix form does not reach hangs from the output, with no formula.
    """
    cells = [np.array(item, dtype=object) if isinstance(item, Value) else item.cells for item in items]
    output = blocks_behind(fold) or Block(
        "opaque", np.array(fold.output.result), np.array(fold.output, dtype=object)
    )
    for _ in range(2):
        form = Form(fold, output, names)
        by_cells = {(x.shape, x.cells.tobytes()): x for x in form.named if x.cells is not None}
        blocks = [by_cells.get((each.shape, each.tobytes())) for each in cells]
        if None not in blocks:
            return form, blocks  # type: ignore[return-value]
        lost = [
            Block("given", numbers_in(fold, each), each, label=item.label)
            for each, item, block in zip(cells, items, blocks)
            if block is None
        ]
        output.label = ""
        output = Block("opaque", output.numbers, output.cells, [output, *lost])
    raise NoGraphError("The arrays of forward could not be followed")
