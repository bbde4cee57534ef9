"""A backward pass as NumPy source. A label is only ever an identifier here."""

import numpy as np

from ...arrays.origin import Cells
from .algebra import Formula, spread
from .blocks import Block
from .form import Form
from .writing import shape_text, write


def literal(numbers: Cells) -> str:
    return f"np.array({numbers.tolist()!r})".replace("inf", "np.inf").replace("nan", "np.nan")


def assignment(form: Form, block: Block, formula: Formula) -> str:
    return f"d{form.name[block].code} = {write(spread(formula, block.shape), 'code')}"


def source(form: Form, blocks: list[Block]) -> tuple[str, dict[str, Cells]]:
    """The code that assigns these blocks' gradients, and the labelled arrays that it reads."""
    lines: list[str] = []
    read: dict[str, Cells] = {}
    defined: set[Block] = set()

    def provide(formula: Formula) -> None:
        by_name = {name: block for block, name in form.name.items()}
        for block in (
            by_name[x.detail] for x in formula.inside() if x.kind == "name" and x.detail in by_name
        ):
            code = form.name[block].code
            if block not in form.unlabelled:
                read[code] = np.array(block.numbers)
            elif block not in defined:
                defined.add(block)
                if definition := form.true_definition(block):
                    provide(definition)
                right = (
                    write(spread(definition, block.shape), "code") if definition else literal(block.numbers)
                )
                lines.append(f"{code} = {right}")

    for block in blocks:
        if formula := form.line(block).formula:
            provide(formula)
            lines.append(f"{assignment(form, block, formula)}  # {shape_text(block.shape)}")
        else:
            lines.append(f"d{form.name[block].code} = {literal(form.gradient(block))}  # no compact form")
    return "\n".join(lines) + "\n", read
