"""Which arrays have a name, and each one's formula in the forward pass."""

import itertools
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from ...arrays.origin import Cells
from ...core import ops
from ...core.value import Value
from .. import notation
from ..contraction import ContractedGraph
from ..typesetting import format_latex_name
from . import algebra, rules
from .algebra import ONE, Formula, Name
from .blocks import Block, in_order
from .rules import NoFormError
from .writing import NoCodeError, evaluate, identifier

LONGEST_INLINE = 12  # steps without a name, in one formula


class NamedArrays:
    """`.named` are the blocks with names, each after its sources. `.arrays` holds every name's numbers.

    `names` are for plain arrays, which cannot carry a label, and for blocks that would get a made-up one.
    """

    def __init__(
        self, fold: ContractedGraph, output: Block, names: Mapping[str, Any], is_a_network: bool = False
    ) -> None:
        self.fold, self.output, self.is_a_network, self._offered = fold, output, is_a_network, names
        self.arrays: dict[str, Cells] = {}
        self.name: dict[Block, Name] = {}
        self.unlabelled: set[Block] = set()  # code must define these itself
        self._formulas: dict[Block, Formula] = {}
        output.label = fold.names[fold.output]
        order = in_order(output)
        self._labels = {block.label for block in order}
        self._taken = {prefix + identifier(label, ()) for label in self._labels for prefix in ("", "d")}
        for block in order:
            if block.label and (block.kind != "move" or block is output or self._owns_its_entries(block)):
                self._give_name(block, block.label)
        for block, stem in self._worth_a_name(order):
            self._make_up_a_name(block, stem)
        self.named = [block for block in order if block in self.name]

    @staticmethod
    def _owns_its_entries(block: Block) -> bool:
        """A transpose holds another array's Values, and so has no gradient of its own."""
        return block.cells is not None and all(
            x.label.startswith(f"{block.label}[") for x in block.cells.flat if isinstance(x, Value)
        )

    def _give_name(self, block: Block, label: str) -> None:
        text, taken = notation.escape_unprintable(label), {name.text for name in self.name.values()}
        text = next(x for k in itertools.count(1) if (x := text + f"({k})" * (k > 1)) not in taken)
        in_use = {
            *self.arrays,
            *(f"d{name}" for name in self.arrays),
            *(name[1:] for name in self.arrays if name[0] == "d"),
        }
        code = identifier(label, in_use)
        self.name[block], self.arrays[code] = (
            Name(notation.format_operand(text), format_latex_name(notation.format_operand(text)), code),
            block.numbers,
        )
        self._taken |= {code, f"d{code}"}

    def _make_up_a_name(self, block: Block, stem: str) -> None:
        offered = (
            name for name, x in self._offered.items() if name not in self._taken and _is_the_same(x, block)
        )
        numbered = (f"{stem}{k or ''}" for k in itertools.count(stem != "Y"))
        label = next(offered, None) or next(name for name in numbered if name not in self._taken)
        self._give_name(block, label)
        self.unlabelled.add(block)

    def _worth_a_name(self, order: list[Block]) -> Iterator[tuple[Block, str]]:
        """A layer's sum and its activation, an array's leaves, and whatever would make a formula too long."""
        uses = Counter(x for block in order for x in block.operands)
        squashed = {x for block in order if _is_an_activation(block) for x in block.operands}
        multiplied = {_unmoved(x) for block in order if block.kind == "product" for x in block.operands}
        sizes, has_a_product = dict[Block, int](), set[Block]()
        for block in order:
            inner = [x for x in block.operands if x not in self.name]
            sizes[block] = 1 + sum(sizes[x] for x in inner)
            if block.kind == "product" or not has_a_product.isdisjoint(inner):
                has_a_product.add(block)
            if (
                block in self.name
                or block.cells is None
                or not any(isinstance(x, Value) for x in block.cells.flat)
            ):
                continue
            is_a_layers = block.shape and (
                block in multiplied
                or (block.operands and block.operands[0] in self.name and block.operands[0].operands)
            )
            if not block.operands or block.kind == "opaque":
                yield block, "V"
            elif (
                block in has_a_product
                and block.shape
                and block.kind != "move"
                and (block in squashed or block in multiplied or uses[block] > 1)
            ):
                yield block, "Z"
            elif is_a_layers and _is_an_activation(block):
                yield block, "A"
            elif block.kind != "move" and sizes[block] > (
                LONGEST_INLINE // uses.get(block, 1) if block.numbers.size > 1 else 4 * LONGEST_INLINE
            ):
                yield block, "U"

    def symbol(self, block: Block) -> Formula:
        return Formula("name", (), self.name[block], block.shape)

    def gradient_symbol(self, block: Block) -> Formula:
        if block is self.output:
            return ONE
        name, output = self.name[block], self.name[self.output]
        if self.is_a_network and name.text[0] == "Z":
            return Formula(
                "name",
                (),
                Name(f"δ{name.text[1:]}", rf"\delta_{{{name.text[1:]}}}", f"d{name.code}"),
                block.shape,
            )
        return Formula("name", (), partial_name(output, name), block.shape)

    def constant(self, numbers: Cells, stem: str = "C") -> Formula:
        """Plain numbers, by way of an array that has a name already if they can be."""
        if (
            numbers.size
            and (numbers == numbers.flat[0]).all()
            and (numbers.size == 1 or stem == "C")
            and not any(
                _is_the_same(x, Block("given", numbers)) for x in self._offered.values() if numbers.size > 1
            )
        ):
            return algebra.number(numbers.flat[0])
        for name, x in self._offered.items():
            if (
                name not in self._taken
                and type(x) is np.ndarray
                and any(np.array_equal(y, numbers) for y in (x, x.T, 1.0 - x, -1.0 * x))
            ):
                self._give_name(offered := Block("given", x.astype(float)), name)
                self.unlabelled.add(offered)
        for block in (x for x in self.name if not x.operands and (x.cells is None or stem == "Y")):
            known = self.symbol(block)
            for same in (
                known,
                algebra.transpose(known),
                algebra.subtract(ONE, known),
                algebra.scaled(-1, known),
            ):
                if same.shape == numbers.shape and np.allclose(
                    evaluate(same, self.arrays), numbers, 1e-12 * (stem == "Y"), 1e-9 * (stem == "Y")
                ):
                    return same
        self._make_up_a_name(block := Block("given", numbers), stem)
        return self.symbol(block)

    def formula(self, block: Block) -> Formula:
        if block not in self.name and block not in self._formulas:
            try:
                self._formulas[block] = self.definition(block)
            except NoFormError:
                self._formulas[block] = self.constant(block.numbers)
        return self.symbol(block) if block in self.name else self._formulas[block]

    def definition(self, block: Block) -> Formula:
        return rules.forward(block, list(map(self.formula, block.operands)))

    def true_definition(self, block: Block) -> Formula | None:
        try:
            formula = self.definition(block)
        except NoFormError:
            return None
        return formula if self._gives(formula, block.numbers) else None

    def _gives(self, formula: Formula, expected: Cells) -> bool:
        try:
            found = np.broadcast_to(evaluate(formula, self.arrays), expected.shape)
        except NoCodeError, ValueError, ArithmeticError:
            return False
        size = max(
            [
                float(np.abs(np.nan_to_num(x)).max(initial=0))
                for x in (
                    expected,
                    *(
                        self.arrays[part.detail.code] * 1e-3
                        for part in formula.inside()
                        if part.kind == "name" and part.detail.code[0] == "d"
                    ),
                )
            ]
        )
        return bool(np.allclose(found, expected, 1e-10, 1e-11 * size + 1e-300, equal_nan=True))


def partial_name(of: Name, wrt: Name) -> Name:
    return Name(
        f"∂{of.text}/∂{wrt.text}", rf"\frac{{\partial {of.latex}}}{{\partial {wrt.latex}}}", f"d{wrt.code}"
    )


def _is_the_same(offered: Any, block: Block) -> bool:
    if block.cells is None:
        return type(offered) is np.ndarray and np.array_equal(offered, block.numbers)
    cells = getattr(offered, "cells", None)
    return cells is not None and cells.shape == block.shape and cells.tobytes() == block.cells.tobytes()


def _unmoved(block: Block) -> Block:
    while block.kind == "move" and len(block.operands) == 1:
        block = block.operands[0]
    return block


def _is_an_activation(block: Block) -> bool:
    if block.kind != "each":
        return block.kind == "softmax"
    is_unary = (
        block.op is not None
        and block.op.arity == 1
        and block.op not in (ops.neg, ops.log, ops.exp, ops.identity, ops.absolute)
    )
    return is_unary or block.op in (ops.maximum, ops.where, ops.leaky_relu)
