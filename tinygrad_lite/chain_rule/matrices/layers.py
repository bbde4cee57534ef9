"""Rows that went through `nn`'s layers one at a time, stacked as a textbook has them: a column per row."""

from collections import defaultdict
from typing import Any

import numpy as np

from ...arrays.origin import Cells
from ...core import ops
from ...core.functions import softmax
from ...core.value import Value
from ..contraction import ContractedGraph
from .blocks import Block, numbers_in

type Row = tuple[tuple[Any, ...], list[Value]]  # a layer's inputs, and its nets


def _ids(values: Any) -> tuple[int, ...]:
    return tuple(map(id, values))


def _columns(rows: list[Any]) -> Cells:
    return np.array([list(row) for row in rows], dtype=object).T


def _rows_by_layer(fold: ContractedGraph) -> list[list[Row]]:
    calls: dict[Any, Row] = {}
    for net in fold.named_nodes:
        if net.role is not None and net.role.kind == "net" and net.op is ops.dot and len(net.role.place) == 1:
            half = len(operands := net.operands) // 2
            inputs = operands[half : 2 * half]
            calls.setdefault((_ids(inputs), net.role.layer), (inputs, []))[1].append(net)
    layers: dict[Any, list[Row]] = defaultdict(list)
    for inputs, nets in calls.values():
        nets.sort(key=lambda net: net.role.place if net.role else ())
        layers[_ids(net.operands[0] for net in nets)].append((inputs, nets))
    return list(layers.values())


def stacked_layers(fold: ContractedGraph) -> Block | None:
    """The output's block, if `nn`'s layers lie behind it. Of the loss, only its slope is known."""
    layers = _rows_by_layer(fold)
    firsts = [id(net.operands[0]) for (_, nets), *_ in layers for net in nets]
    if not layers or len(layers) > 50 or len(set(firsts)) < len(firsts):
        return None

    def block(kind: str, cells: Cells, label: str, *operands: Block, **more: Any) -> Block:
        return Block(kind, numbers_in(fold, cells), cells, list(operands), label=label, **more)

    ends: list[Block] = []
    for number, rows in enumerate(layers, 1):
        by_inputs = {_ids(inputs): (inputs, nets) for inputs, nets in rows}
        before = next((x for x in ends if set(map(_ids, x.cells.T)) == set(by_inputs)), None)  # type: ignore[union-attr]
        if before is None:
            cells = _columns([inputs for inputs, _ in rows])
            is_given = not any(isinstance(x, Value) and x.op for x in cells.flat)
            before = (
                block("given", cells, f"X{number if number > 1 else ''}")
                if is_given
                else block("opaque", cells, f"H{number - 1}", *ends[-1:])
            )
        else:
            rows = [by_inputs[_ids(column)] for column in before.cells.T]  # type: ignore[union-attr]
        ends = [x for x in ends if x is not before and x not in before.operands]
        size, nets = len(rows[0][0]), rows[0][1]
        weights = block("given", _columns([net.operands[:size] for net in nets]).T, f"W{number}")
        z = block("product", _columns([nets for _, nets in rows]), f"Z{number}", weights, before)
        if all(len(net.operands) % 2 for net in nets):
            biases = _columns([[net.operands[-1] for net in nets]])
            biases = (
                np.array(biases[0, 0], dtype=object) if len(set(_ids(biases.flat))) < len(biases) else biases
            )
            product = Block(
                "product", weights.numbers @ before.numbers, np.zeros(z.shape, dtype=object), z.operands
            )
            z.kind, z.op, z.operands = "each", ops.add, [product, block("given", biases, f"b{number}")]
        ends.append(_activated(fold, z, f"A{number}"))
    return block("opaque", np.array(fold.output, dtype=object), fold.names[fold.output], *ends)


def _activated(fold: ContractedGraph, z: Block, label: str) -> Block:
    assert z.cells is not None

    def out_of(net: Any) -> Value | None:
        return next(
            (
                x
                for x in fold.users[net]
                if x.role == net.role._replace(kind="out", label=x.role and x.role.label)
            ),
            None,
        )

    outs = np.array(list(map(out_of, z.cells.flat)), dtype=object).reshape(z.shape)
    known = [out for out in outs.flat if out is not None]
    if known and known[0].op is ops.div and len(fold.get_local_derivatives(known[0])) == len(outs) > 1:
        shares = _columns([softmax(column) for column in z.numbers.T.tolist()])
        cells = np.where(np.equal(outs, None), shares, outs)
        return Block("softmax", shares.astype(float), cells, [z], axes=(0,), label=label)
    if len(known) < outs.size:
        return z
    block = Block("each", numbers_in(fold, outs), outs, [z], known[0].op, label=label)
    if all(
        out.op is block.op and out.operands[0] is net and out.inputs[1:] == known[0].inputs[1:]
        for out, net in zip(known, z.cells.flat)
    ):
        block.operands += [Block("given", np.array(x)) for x in known[0].inputs[1:]]
    else:
        block.op, block.slopes = (
            None,
            np.array(
                [fold.get_local_derivatives(out).get(net) or 0.0 for out, net in zip(known, z.cells.flat)]
            ).reshape(z.shape),
        )
    return block
