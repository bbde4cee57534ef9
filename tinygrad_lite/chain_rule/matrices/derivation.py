"""An array's gradient as term 1, term 2 and term 3, written out as text, Markdown, LaTeX or NumPy."""

import html
from collections.abc import Iterator
from functools import cached_property

import numpy as np

from ...arrays.origin import Cells
from ...core.value import Value
from .. import notation
from ..contraction import ContractedGraph
from ..derivation import Derivation
from ..path_analysis import PathAnalysis
from ..typesetting import format_latex_name
from . import algebra, code
from .algebra import Name
from .blocks import Block
from .form import Form
from .names import partial_name
from .terms import MatrixTerm, Row, Terms
from .writing import identifier, shape_text

MOST_ROWS, MOST_COLUMNS = 6, 6  # of numbers that are printed


def grid(numbers: Cells, digits: int) -> list[str] | None:
    """A line for each row, if they fit."""
    table = np.atleast_2d(numbers)
    if table.ndim > 2 or len(table) > MOST_ROWS or table.shape[1] > MOST_COLUMNS:
        return None
    cells = [[notation.format_number(x, digits) for x in row] for row in table.tolist()]
    widths = [max(map(len, column)) for column in zip(*cells)]
    return ["[" + "  ".join(map(str.rjust, row, widths)) + "]" for row in cells]


class MatrixDerivation:
    """∂of/∂wrt for a whole array. `.value` is the scalar engine's, and each line was checked against it."""

    def __init__(
        self,
        fold: ContractedGraph,
        form: Form | None,
        block: Block | None,
        cells: Cells,
        label: str,
        digits: int,
    ) -> None:
        self.fold, self.form, self.block, self.cells, self.digits = (
            fold,
            form,
            block,
            cells,
            notation.validate_digits(digits),
        )
        self.of, self.wrt = fold.names[fold.output], notation.escape_unprintable(label)
        self.terms: list[MatrixTerm] = []
        self.others: list[MatrixTerm] = []  # further routes, such as a penalty's, which add to the terms'
        name = Name(self.wrt, format_latex_name(self.wrt), identifier(label, ()))
        self._left, self._whole = partial_name(Name(self.of, format_latex_name(self.of), ""), name), None
        if form is None or block is None:
            routes = PathAnalysis(ContractedGraph(fold.output, keep_nodes=cells.flat))
            slopes = [
                routes.compute_gradient(x) if isinstance(x, Value) and x in routes.graph.names else 0.0
                for x in cells.flat
            ]
            self.value = np.array(slopes).reshape(cells.shape)
        else:
            self.wrt, self.value = form.name[block].text, form.gradient(block).copy()
            self._left = partial_name(form.name[form.output], form.name[block])
            self._cutter = Terms(form, digits)
            self._whole = self._cutter.cut(block)
            self.terms, self.others = self._cutter.terms, self._cutter.others

    @cached_property
    def _blocks(self) -> list[Block]:
        """Those whose gradients are worked out on the way. A layer's bias comes with its weights."""
        form, block = self.form, self.block
        if form is None or block is None:
            return []
        beside = [
            x
            for x in form.named
            if form.is_a_network and x.label == "b" + block.label[1:] and block.label[0] == "W"
        ]
        return form.on_the_way([block, *beside])

    def headline(self) -> Row:
        if self._whole is None:
            return Row(self._left, "has", ("", ""), "no compact form", self.value.shape)
        return Row(self._left, "=", self._cutter.both(self._whole), "", self.value.shape)

    def _sections(self) -> Iterator[tuple[str, list[tuple[str, Row]]]]:
        tags = (
            [f"term {k}" for k in range(1, len(self.terms) + 1)]
            if len(self.terms) + len(self.others) > 1
            else []
        )
        yield (
            "",
            [
                ("", self.headline()),
                *zip(tags, (x.row for x in self.terms)),
                *(("plus", x.row) for x in self.others),
            ],
        )
        form = self.form
        if form is None or len(self._blocks) < 2:
            lines = []
        else:
            lines = self._lines_to_show(form)
            yield "The backward pass, each line from those above it:", [("", row) for row in lines]
        if form is not None and (helpers := list(self._helpers(form))):
            yield "Where:", [("", row) for row in helpers]

    def _lines_to_show(self, form: Form) -> list[Row]:
        if not form.is_a_network:
            return list(map(self._cutter.row_of, self._blocks))
        # The textbook's recurrence goes from δ to δ, with ∂E/∂A written into it.
        inner = {
            form.gradient_symbol(x): form.line(x).formula
            for x in self._blocks
            if x.label[0] == "A" and x is not self.block
        }
        rows = []
        for block in self._blocks:
            row, formula = self._cutter.row_of(block), form.line(block).formula
            if inner.get(form.gradient_symbol(block)) is None:
                rows.append(
                    row._replace(right=self._cutter.both(algebra.replaced(formula, inner.get)))
                    if formula
                    else row
                )
        return rows

    def _helpers(self, form: Form) -> Iterator[Row]:
        """What the made-up names stand for."""
        formulas = [x for block in self._blocks if (x := form.line(block).formula)]
        used = {part.detail for x in formulas for part in x.inside() if part.kind == "name"}
        used |= {form.name[block] for block in self._blocks}
        for block in [x for x in form.name if x in form.unlabelled][::-1]:
            if form.name[block] in used and (definition := form.true_definition(block)):
                used |= {part.detail for part in definition.inside() if part.kind == "name"}
        for block in (x for x in list(form.name) if x in form.unlabelled and form.name[x] in used):
            if definition := form.true_definition(block):
                yield Row(form.name[block], "=", self._cutter.both(definition), "", block.shape)
            else:
                what = (
                    "the targets"
                    if form.name[block].text[0] == "Y"
                    else "an array with no label"
                    if block.cells is not None
                    else "plain numbers"
                )
                yield Row(form.name[block], "is", ("", ""), what, block.shape)

    def _entry(self) -> str:
        """Where a line has no compact form, one entry's own terms."""
        if self._whole is not None and all(self.form and self.form.line(x).formula for x in self._blocks):
            return ""
        values = [
            (abs(slope), x)
            for slope, x in zip(self.value.flat, self.cells.flat)
            if isinstance(x, Value) and x in self.fold.forward_values
        ]
        entry = max(values, key=lambda pair: pair[0])[1]
        derivation = Derivation(
            PathAnalysis(ContractedGraph(self.fold.output, keep_nodes=[entry])), entry, digits=self.digits
        )
        return f"A step on the way has no compact matrix form. Each entry still has its terms:\n{derivation}"

    def _numbers(self) -> list[str]:
        named = [
            (f"term {k}", x.value)
            for k, x in enumerate(self.terms, 1)
            if x.value is not None and len(self.terms) > 1
        ]
        grids = [
            (name, lines)
            for name, x in [*named, (self._left.text, self.value)]
            if (lines := grid(x, self.digits))
        ]
        width = max((len(name) for name, _ in grids), default=0)
        return [
            f"  {name * (k == 0):{width}} {'= '[k > 0]} {line}"
            for name, lines in grids
            for k, line in enumerate(lines)
        ]

    def __str__(self) -> str:
        sections = []
        for heading, rows in self._sections():
            width = (
                max(len(row.left.text) for tag, row in rows if tag or heading) if rows[1:] or heading else 0
            )
            texts = [
                f"  {tag:8}"[: 10 if tag else 2] + row.text(width * (row.sign == "="))
                if tag or heading
                else row.text()
                for tag, row in rows
            ]
            end = max(50, min(max(map(len, texts)), 90))
            lines = [
                f"{text:{end}}   {shape_text(row.shape) if row.shape else ''}".rstrip()
                for text, (_, row) in zip(texts, rows)
            ]
            sections.append("\n".join([heading] * bool(heading) + lines))
        numbers = self._numbers()
        sections.insert(1, "\n".join(["In numbers:", *numbers]) if numbers else "")
        return "\n\n".join(filter(None, [*sections, self._entry()]))

    __repr__ = __str__

    def markdown(self) -> str:
        """Preformatted, so that the columns hold."""
        return "\n".join(f"    {line}".rstrip() for line in str(self).splitlines())

    def latex(self) -> str:
        """For use in maths mode, with amsmath."""
        lines = [
            rf"\text{{{tag}:}}\quad " * bool(tag) + row.latex()
            for _, rows in self._sections()
            for tag, row in rows
        ]
        if grid(self.value, self.digits):
            cells = [
                " & ".join(notation.format_latex_numbers(notation.format_number(x, self.digits)) for x in row)
                for row in np.atleast_2d(self.value).tolist()
            ]
            lines.append(self._left.latex + r" &= \begin{bmatrix}" + r" \\ ".join(cells) + r"\end{bmatrix}")
        return "\\begin{aligned}\n" + " \\\\\n".join(lines) + "\n\\end{aligned}"

    def _repr_html_(self) -> str:
        first, _, rest = html.escape(str(self)).partition("\n")
        return f'<pre class="tex2jax_ignore mathjax_ignore"><b>{first}</b>\n{rest}</pre>'

    @cached_property
    def _source(self) -> tuple[str, dict[str, Cells]]:
        if self.form is None or self.block is None:
            return f"{self._left.code} = {code.literal(self.value)}  # no compact form\n", {}
        return code.source(self.form, self._blocks)

    def numpy(self) -> str:
        """The backward pass as source code. Given `np` and `.arrays`, it assigns each gradient on the way."""
        return self._source[0]

    @property
    def arrays(self) -> dict[str, Cells]:
        """The forward pass's numbers that the code reads, under their names in it."""
        return self._source[1]
