"""An array's gradient cut into term 1, term 2 and term 3."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ...arrays.origin import Cells
from ..typesetting import format_latex_text
from . import algebra
from .algebra import Formula, Name
from .blocks import Block
from .form import Form
from .names import partial_name
from .writing import along, evaluate, shape_text, write

_G = Name("G", "G", "G")


class Row(NamedTuple):
    """`left`, then `sign`, then `right` and any `words`. Each formula is (text, LaTeX)."""

    left: Name
    sign: str
    right: tuple[str, str]
    words: str
    shape: tuple[int, ...] | None

    def text(self, width: int = 0) -> str:
        return f"{self.left.text:{width}} {self.sign} {self.right[0]}{self.words}".rstrip()

    def latex(self) -> str:
        sign = "=" if self.sign == "=" else rf"\text{{ {self.sign} }}"
        size = "" if not self.shape else rf" && {format_latex_text(shape_text(self.shape))}"
        suffix = format_latex_text(self.words) if self.words else ""
        return rf"{self.left.latex} &{sign} {self.right[1]}{suffix}{size}"


@dataclass
class MatrixTerm:
    """`.value` is the array that the term stands for, or None if it is no single array."""

    upper: Block
    lower: Block
    of: str
    wrt: str
    row: Row
    value: Cells | None

    @property
    def formula(self) -> str:
        return self.row.right[0] + self.row.words

    def __repr__(self) -> str:
        return f"Term({self.row.text()})"


class Terms:
    """`.others` are further routes, such as a penalty's, which add to that of `.terms`."""

    def __init__(self, form: Form, digits: int) -> None:
        self.form, self.digits, self.of = form, digits, form.fold.names[form.fold.output]
        self.terms: list[MatrixTerm] = []
        self.others: list[MatrixTerm] = []

    def both(self, formula: Formula) -> tuple[str, str]:
        return write(formula, "text", self.digits), write(formula, "latex", self.digits)

    def cut(self, block: Block) -> Formula | None:
        """The terms of the longest route. Returns the whole derivative, with the terms' names in it."""
        form, line = self.form, self.form.line(block)
        if line.formula is None or not line.links:
            return line.formula
        if None in line.links.values() or (
            block.operands and len(line.links) == 1 and form.output in line.links
        ):
            links = (
                {form.users[block][0]: form.links(form.users[block][0])[block]} if not block.operands else {}
            )
            if None in links.values() or not links:
                self.terms = [self._gradient_term(block)]
                return line.formula
        else:
            links = line.links
        user, *others = sorted(links, key=lambda x: -form.depth[x])
        self.others = [self._link_term(other, block, links[other]) for other in others]  # type: ignore[arg-type]
        self.terms = [self._link_term(user, block, links[user])]  # type: ignore[arg-type]
        if user is form.output:
            return line.formula
        above = form.line(user).links
        [(top, link), *more] = above.items()
        if more or top is form.output or link is None:
            self.terms.insert(0, self._gradient_term(user))
            return line.formula
        self.terms[:0] = self._gradient_term(top), self._link_term(top, user, link)
        if form.slope(top) is None:
            return line.formula
        slope = Formula("name", (), partial_name(form.name[top], form.name[user]), user.shape)
        both = algebra.multiply(self._as_a_fraction(top), slope)
        return algebra.replaced(line.formula, lambda x: both if x == form.gradient_symbol(user) else None)

    def _as_a_fraction(self, block: Block) -> Formula:
        return Formula(
            "name", (), partial_name(self.form.name[self.form.output], self.form.name[block]), block.shape
        )

    def row_of(self, block: Block) -> Row:
        """Its line of the backward pass."""
        formula, left = self.form.line(block).formula, self.form.gradient_symbol(block).detail
        if formula is None:
            return Row(left, "has", ("", ""), "no compact form", block.shape)
        return Row(
            left,
            "=",
            self.both(formula),
            ", in every entry" * (not formula.shape and bool(block.shape)),
            block.shape,
        )

    def _gradient_term(self, block: Block) -> MatrixTerm:
        row = self.row_of(block)._replace(left=self._as_a_fraction(block).detail)
        return MatrixTerm(
            self.form.output, block, self.of, self.form.name[block].text, row, self.form.gradient(block)
        )

    def _link_term(self, upper: Block, lower: Block, link: Formula) -> MatrixTerm:
        form = self.form
        sign, factor, words = describe(form, upper, link)
        is_an_array = sign != "takes G to" and (bool(factor.shape) or sign == "=")
        row = Row(
            partial_name(form.name[upper], form.name[lower]),
            sign,
            self.both(factor),
            words,
            factor.shape or None,
        )
        if upper is form.output and len(form.users[lower]) > 1:
            row = row._replace(sign="gains", words=", directly")
        value = (
            np.broadcast_to(evaluate(factor, form.arrays), factor.shape or lower.shape)
            if is_an_array
            else None
        )
        return MatrixTerm(upper, lower, form.name[upper].text, form.name[lower].text, row, value)


def describe(form: Form, upper: Block, link: Formula) -> tuple[str, Formula, str]:
    """What a link does to the gradient above it: a verb, a formula, and words to follow."""
    gradient, (scale, rest) = form.gradient_symbol(upper), algebra.split(link)
    if upper is form.output:
        return "=", link, ""
    while rest.kind == "reshape":
        rest = rest.parts[0]
    if rest.kind == "matmul":
        a, b = rest.parts
        for own, other, side in ((a, b, "right"), (b, a, "left")):
            if own in (gradient, algebra.reshape(gradient, own.shape)) and gradient not in other.inside():
                return "gives", algebra.scaled(scale, other), f", on the {side}"
    words = ", entry by entry"
    if rest.kind == "sum":
        way = along(rest.detail[0], len(rest.parts[0].shape))
        rest, words = rest.parts[0], f", and a {way} sum" if way else ", and a sum of all entries"
    if rest == gradient or (rest.kind == "multiply" and gradient in rest.parts):
        factor = algebra.multiply(algebra.scaled(scale, rest), algebra.raised(gradient, -1))
        if gradient not in factor.inside():
            return "=" if words == ", entry by entry" else "gives", factor, words
    stand_in = Formula("name", (), _G, upper.shape)
    return "takes G to", algebra.replaced(link, lambda x: stand_in if x == gradient else None), ""
