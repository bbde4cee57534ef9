"""The backward pass over whole arrays: a line for each, checked against the scalar gradient."""

import itertools
from collections.abc import Mapping
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from ...arrays.origin import Cells
from ...core.autodiff import accumulate_derivatives, build_edges
from ...core.value import Value
from ..contraction import ContractedGraph
from . import algebra, rules
from .algebra import ONE, Formula
from .blocks import Block, blocks_behind, in_order
from .layers import stacked_layers
from .names import NamedArrays
from .rules import NoFormError
from .shortcuts import guesses


class Line(NamedTuple):
    """`formula` is None where there is no compact form. `links` are the shares that add up to it, by user."""

    formula: Formula | None
    links: dict[Block, Formula | None]


def form_of(fold: ContractedGraph, names: Mapping[str, Any] | None = None) -> Form | None:
    """None unless arrays or `nn`'s layers lie behind the output."""
    output, layers = blocks_behind(fold), stacked_layers(fold)
    if layers is not None:
        return Form(fold, layers, {}, is_a_network=True)
    return None if output is None else Form(fold, output, names or {})


class Form(NamedArrays):
    def __init__(
        self, fold: ContractedGraph, output: Block, names: Mapping[str, Any], is_a_network: bool = False
    ) -> None:
        super().__init__(fold, output, names, is_a_network)
        self._lines: dict[Block, Line] = {}
        self._links: dict[Block, dict[Block, Formula | None]] = {}

    @cached_property
    def _slopes(self) -> dict[Value, float | None]:
        slopes: dict[Value, float | None] = {self.fold.output: 1.0}
        accumulate_derivatives(
            slopes, build_edges(node for node in self.fold.forward_values if node.op is not None)
        )
        return slopes

    def gradient_of(self, cells: Cells) -> Cells:
        """By the scalar engine."""
        slopes = self._slopes
        return np.array([(isinstance(x, Value) and slopes.get(x)) or 0.0 for x in cells.flat]).reshape(
            cells.shape
        )

    def gradient(self, block: Block) -> Cells:
        assert block.cells is not None
        key = f"d{self.name[block].code}"
        if key not in self.arrays:
            self.arrays[key] = self.gradient_of(block.cells)
        return self.arrays[key]

    def region(self, block: Block) -> list[Block]:
        """The named blocks that it is computed from, the steps between, and then itself."""
        return [x for x in in_order(block, self.name.__contains__) if x.cells is not None]

    @cached_property
    def users(self) -> dict[Block, list[Block]]:
        users: dict[Block, list[Block]] = {block: [] for block in self.named}
        for block in self.named:
            for source in self.region(block)[:-1] if block.cells is not None else ():
                users.get(source, []).append(block)
        return users

    def passed_back(self, block: Block, gradient: Formula) -> dict[Block, Formula | None]:
        """What each named source gets, if the block's own gradient is this. None has no compact form."""
        region = self.region(block)
        steps = [x for x in region if x is block or x not in self.name]
        along = [
            (step, x, (step, k))
            for step in reversed(steps)
            for k, x in enumerate(step.operands)
            if x.cells is not None
        ]
        lost = Formula("lost")

        def add(so_far: Formula | None, slope: Formula, place: tuple[Block, int]) -> Formula:
            try:
                share = lost if lost in (slope, so_far) else rules.backward(*place, slope, self.formula)
            except NoFormError:
                return lost
            return share if so_far is None or share is lost else algebra.add(so_far, share)

        found: dict[Block, Formula] = {block: gradient}
        accumulate_derivatives(found, along, add)
        return {
            x: None if found.get(x) is lost else found.get(x) or algebra.ZERO
            for x in region[:-1]
            if x in self.name
        }

    def slope(self, block: Block) -> Formula | None:
        """Its derivative, if it is a function of each entry of one named array."""
        region = self.region(block)
        sources = [x for x in region[:-1] if x in self.name]
        if (
            len(sources) != 1
            or not block.shape
            or any(x.shape != block.shape or (x.kind != "each" and x not in sources) for x in region)
        ):
            return None
        inside = (
            self.passed_back(block, ONE)[sources[0]]
            if block.slopes is None
            else self.constant(block.slopes, "S")
        )
        return inside and Formula(
            "slope", (inside,), (self.symbol(sources[0]), self.symbol(block)), inside.shape
        )

    def links(self, block: Block) -> dict[Block, Formula | None]:
        if block not in self._links:
            gradient, slope = self.gradient_symbol(block), self.slope(block)
            if slope is not None and slope.parts[0].kind == "number":
                slope = slope.parts[0]
            links = self.passed_back(block, gradient)
            self._links[block] = (
                links if slope is None else dict.fromkeys(links, algebra.multiply(gradient, slope))
            )
        return self._links[block]

    def line(self, block: Block) -> Line:
        if block not in self._lines:
            users, expected = self.users[block], self.gradient(block)
            for user in users:
                self.gradient(user)
            links = {user: self.links(user)[block] for user in reversed(users)}
            shares = [share for share in links.values() if share is not None]
            whole = algebra.add(*reversed(shares)) if shares and len(shares) == len(links) else None
            if whole is None or not self._gives(whole, expected):
                links = dict.fromkeys(links)
            tries = itertools.chain(guesses(self, block, whole), [whole] if whole else [])
            self._lines[block] = Line(next((x for x in tries if self._gives(x, expected)), None), links)
        return self._lines[block]

    def on_the_way(self, wanted: list[Block]) -> list[Block]:
        """These, and the named blocks between them and the output, in the order of the backward pass."""
        needed = set(wanted)
        for block in self.named:
            if block in needed:
                needed.update(self.users[block])
        return sorted(
            (x for x in self.named if x in needed and x is not self.output),
            key=lambda x: (self.depth[x], bool(x.operands)),
        )

    @cached_property
    def depth(self) -> dict[Block, int]:
        depth: dict[Block, int] = {}
        for block in reversed(self.named):
            depth[block] = max((depth[user] + 1 for user in self.users[block]), default=0)
        return depth
