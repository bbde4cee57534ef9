"""Mark each array against the graph, and try bugs in the matrix form until one gives its numbers."""

import math
from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ...arrays.origin import Cells
from ...core import ops
from .. import notation
from ..matrices import algebra, code
from ..matrices.algebra import Formula
from ..matrices.blocks import Block
from ..matrices.form import Form
from ..matrices.writing import NoCodeError, evaluate, write
from ..report import Finding
from .bugs import AT_EVERY_STEP, Bug, Bugs
from .given import Given
from .report import as_a_gradient
from .shapes import error_of, finding, fits, shape_words

ROUNDING = 1e-4  # of an array's largest entry: float32 keeps well within this
MOST_LINES = 60  # to try one slip in at once
Lines = dict[Block, list[Formula]]  # a short form first, if there is one


class Reading(NamedTuple):
    """What right code may differ in."""

    late: int = 1  # the m of a 1/m that is left out of the intermediate arrays, and put in at the parameters
    at_a_tie: bool | None = None  # whether a ReLU at exactly 0 passes its gradient on; None is as we do


def readings(form: Form, given: dict[Block, Given]) -> list[Reading]:
    order = [x for block in form.named for x in form.region(block)]
    has_a_tie = any(
        np.any(x.operands[0].numbers == (x.operands[1].numbers if x.op is ops.maximum else 0))
        for x in order
        if x.op in (ops.maximum, ops.relu, ops.leaky_relu)
    )
    counts = [1, *_counts(form)] if any(each.path is None for each in given.values()) else [1]
    return [
        Reading(count, tie) for count in counts for tie in ((None, False, True) if has_a_tie else (None,))
    ]


def _counts(form: Form) -> list[int]:
    last = [x for x in form.named if x.operands and x.shape and form.depth[x] <= 2]
    return list(dict.fromkeys(n for x in last for n in (*x.shape, math.prod(x.shape)) if n > 1))


def _at_ties(formula: Formula, passes: bool) -> Formula:
    def change(x: Formula) -> Formula | None:
        if (
            algebra.is_a_condition(x)
            and x.detail in (ops.less, ops.less_equal)
            and x.parts[0].kind == "number"
        ):
            return algebra.call(ops.less_equal if passes else ops.less, *x.parts)
        return None

    return algebra.replaced(formula, change)


class Marking:
    """`own` are the arrays as the student's code had them: their own where given, else worked from those."""

    def __init__(self, form: Form, given: dict[Block, Given], reading: Reading) -> None:
        self.form, self.given, self.reading = form, given, reading
        self.order = form.on_the_way(list(given))
        self.right_lines: Lines = {block: self._lines_of(block) for block in self.order}
        self.lines = dict(self.right_lines)  # with the bugs that have been found
        self.key = {block: f"d{form.name[block].code}" for block in self.order}
        self.exact = dict(form.arrays)
        for block in self.order if reading.at_a_tie is not None else ():
            self.exact[self.key[block]] = self._worked(self.lines[block][-1:], block, self.exact)
        self.own = dict(self.exact)
        self._first_wrong: dict[Block, str] = {}  # for each block that is off, the array where that began

    def _lines_of(self, block: Block) -> list[Formula]:
        line = self.form.line(block)
        shares = [share for share in line.links.values() if share is not None]
        both = [
            line.formula,
            algebra.add(*shares[::-1]) if shares and len(shares) == len(line.links) else None,
        ]
        lines = [x for x in dict.fromkeys(both) if x is not None] or [
            self.form.constant(self.form.gradient(block), "G")
        ]
        return lines if self.reading.at_a_tie is None else [_at_ties(x, self.reading.at_a_tie) for x in lines]

    def _worked(self, lines: list[Formula], block: Block, arrays: dict[str, Cells]) -> Cells:
        try:
            numbers = evaluate(lines[0], arrays) if lines else self.form.gradient(block)
        except ValueError, NoCodeError, TypeError:
            return np.array(np.nan)
        return (
            np.broadcast_to(numbers, block.shape)
            if lines and lines[0] in self.right_lines[block] and numbers.shape == lines[0].shape
            else numbers
        )

    def _theirs(self, block: Block) -> Cells:
        numbers = self.given[block].numbers / (self.reading.late if self.given[block].path is None else 1)
        return numbers.reshape(block.shape) if fits(self.given[block], block.shape) else numbers

    def _size(self, block: Block) -> float:
        """Where a sum cancels or a slope is tiny, the rounding of the larger gradients before it stays."""
        sizes = [
            abs(self.exact[self.key[x]]).max(initial=1e-300)
            for x in self.order[: self.order.index(block) + 1]
            if x.operands or x is block
        ]
        return float(max(sizes[-1], 0.01 * max(sizes)))

    def _gives(self, numbers: Cells, block: Block) -> bool:
        theirs = self._theirs(block)
        size = max(float(abs(np.nan_to_num(theirs)).max(initial=0)), 0.01 * self._size(block))
        return error_of(theirs, numbers) <= min(
            ROUNDING * size, 0.05 * error_of(theirs, self.exact[self.key[block]])
        )

    @cached_property
    def slips(self) -> int:
        """How many arrays do not follow from those before them. It needs no search."""
        own, count = dict(self.exact), 0
        for block in self.order:
            worked = [self._worked([line], block, own) for line in self.lines[block]] or [
                own[self.key[block]]
            ]
            own[self.key[block]] = self._theirs(block) if block in self.given else worked[0]
            if block in self.given:
                size = max(self._size(block), abs(np.nan_to_num(self._theirs(block))).max(initial=0))
                count += all(error_of(self._theirs(block), each) > ROUNDING * size for each in worked)
        return count

    def findings(self) -> list[Finding]:
        found = []
        for block in self.order:
            sources = [self._first_wrong[x] for x in self.form.users[block] if x in self._first_wrong]
            self.own[self.key[block]] = self._worked(self.lines[block][-bool(sources) :], block, self.own)
            if block in self.given:
                found.append(self._finding(block, sources))
                self.own[self.key[block]] = (
                    self.exact[self.key[block]] if found[-1].ok else self._theirs(block)
                )
            elif sources:
                self._first_wrong[block] = sources[0]
        return found

    def _finding(self, block: Block, sources: list[str]) -> Finding:
        given, exact = self.given[block], self.exact[self.key[block]]
        expected = exact * (self.reading.late if given.path is None else 1)
        error, has_its_shape = error_of(self._theirs(block), exact), fits(given, block.shape)
        is_near = error <= ROUNDING * self._size(block)
        if is_near and not has_its_shape:
            hint = "sum with keepdims=True" if given.numbers.ndim < len(block.shape) else "reshape it"
            return finding(
                given,
                expected,
                ("axis",),
                f"its numbers are right, but {shape_words(given, block.shape)}; {hint}.",
            )
        if error <= 1e-6 * self._size(block):
            return finding(given, expected, None, "right")
        if self._is_overwritten(block):
            return finding(given, expected, None, "right, as the gradient before the activation")
        follows = sources and any(
            self._gives(self._worked([line], block, self.own), block) for line in self.lines[block]
        )
        bugs = [] if follows else self._bugs_behind(block)
        if is_near and not bugs:
            return finding(given, expected, None, "right")
        self._first_wrong[block] = sources[0] if follows else as_a_gradient(given.key)
        if follows:
            return finding(
                given, expected, ("follows",), f"it only follows from the mistake at {sources[0]}."
            )
        shape = (
            ""
            if has_its_shape
            else f" {shape_words(given, block.shape).capitalize()[:1]}{shape_words(given, block.shape)[1:]}."
        )
        if not bugs and (repeated := self._repeated_bug_behind(block)):
            changes, bug = repeated
            self._take_as_made(changes, block)
            story = f"{bug.story}{AT_EVERY_STEP}.{self._right_lines([next(iter(changes))])}"
            return finding(given, expected, bug.causes, story)
        if not bugs:
            return finding(
                given,
                expected,
                self._plain_causes(block),
                self._unexplained(block, sources) + shape + self._right_lines([block]),
            )
        place, bug = bugs[0]
        self._take_as_made({place: bug.formula}, block)
        where = f"in {self.key[place]}, " * (
            place is not block and len(self.form.users[place]) > 0 and not self._is_inlined(place)
        )
        causes = tuple(dict.fromkeys(cause for _, each in bugs for cause in each.causes))
        return finding(
            given, expected, causes, f"{where}{bug.story}.{shape}{self._right_lines([place, block])}"
        )

    def _is_overwritten(self, block: Block) -> bool:
        """As by `dH[H <= 0] = 0`, which keeps the name."""
        if self.form.slope(block) is None:
            return False
        source = next(x for x in self.form.region(block) if x in self.form.name)
        before = self.exact[self.key[source]] if source in self.key else self.form.gradient(source)
        return error_of(self._theirs(block), before) <= ROUNDING * float(abs(before).max(initial=0))

    def _plain_causes(self, block: Block) -> tuple[str, ...]:
        numbers = self.given[block].numbers
        return (
            ()
            if fits(self.given[block], block.shape)
            else ("transpose",)
            if numbers.shape == block.shape[::-1]
            else ("axis",)
        )

    def _unexplained(self, block: Block, sources: list[str]) -> str:
        theirs, exact = self._theirs(block), self.exact[self.key[block]]
        if theirs.shape != exact.shape:
            return "no common bug gives its numbers."
        worst = np.unravel_index(np.argmax(np.nan_to_num(abs(theirs - exact), nan=np.inf)), exact.shape)
        scale = self.reading.late if self.given[block].path is None else 1
        numbers = [notation.format_number(x[worst] * scale) for x in (theirs, exact)]
        may_follow = (
            f" It may follow from {sources[0]}." if sources and not self._has_a_formula(block) else ""
        )
        return (
            f"no common bug gives its numbers. At {list(map(int, worst))} it is {numbers[0]}, and "
            f"should be {numbers[1]}.{may_follow}"
        )

    # The search

    @cached_property
    def _bugs(self) -> Bugs:
        form = self.form
        names = [
            form.symbol(x)
            for x in form.name
            if x.shape and (x.operands or x.cells is not None or x.numbers.size > 1)
        ]
        return Bugs([*names, *(form.gradient_symbol(x) for x in self.order if x.operands)], _counts(form))

    def _unreported_above(self, block: Block) -> list[Block]:
        """It, and the lines that lead to it from the nearest arrays that were given."""
        found = [block]
        for each in found:
            found += [
                x for x in self.form.users[each] if x in self.key and x not in self.given and x not in found
            ]
        return found

    def _with(self, changes: dict[Block, Formula], blocks: list[Block]) -> Iterator[tuple[Block, Cells]]:
        """These blocks' numbers, had some lines been other formulas."""
        arrays, changed = dict(self.own), set(changes)
        for block in blocks:
            if block in changes or not changed.isdisjoint(self.form.users[block]):
                changed.add(block)
                arrays[self.key[block]] = self._worked(
                    [changes[block]] if block in changes else self.lines[block][-1:], block, arrays
                )
                yield block, arrays[self.key[block]]

    def _bugs_behind(self, block: Block) -> list[tuple[Block, Bug]]:
        """Those that give its numbers. The first also accounts for the most other arrays."""
        chain = self._unreported_above(block)
        in_turn, found = [x for x in self.order if x in chain], []
        for place in chain[:8]:
            for bug in (bug for line in self.lines[place] for bug in self._bugs.in_a_line(line)):
                if self._gives(
                    dict(self._with({place: bug.formula}, in_turn)).get(block, np.array(np.nan)), block
                ):
                    found.append((place, bug))

        def misses(pair: tuple[Block, Bug]) -> int:
            worked = dict(self._with({pair[0]: pair[1].formula}, self.order))
            near = [x for x in self.given if not set(self._unreported_above(x)).isdisjoint(chain)]
            return sum(
                error_of(self._theirs(x), worked.get(x, self.exact[self.key[x]]))
                > ROUNDING * max(self._size(x), abs(self._theirs(x)).max())
                for x in near
            )

        return sorted(found, key=misses) if len(found) > 1 else found

    def _repeated_bug_behind(self, block: Block) -> tuple[dict[Block, Formula], Bug] | None:
        """A slip inside a loop is made in a line of every step."""
        chain = self._unreported_above(block)
        in_turn, alike = [x for x in self.order if x in chain], dict[str, dict[Block, Bug]]()
        for place in in_turn if len(chain) <= MOST_LINES else ():
            for bug in (bug for line in self.lines[place] for bug in self._bugs.in_a_line(line)):
                alike.setdefault(bug.kind, {}).setdefault(place, bug)
        repeated = [bugs for bugs in alike.values() if len(bugs) > 1]
        for bugs in sorted(repeated, key=lambda bugs: "wrong-array" in next(iter(bugs.values())).causes):
            changes = {place: bug.formula for place, bug in bugs.items()}
            if self._gives(dict(self._with(changes, in_turn))[block], block):
                return changes, next(iter(bugs.values()))
        return None

    def _take_as_made(self, changes: dict[Block, Formula], block: Block) -> None:
        between = [x for x in self.order if x in self._unreported_above(block)]
        for each, numbers in list(self._with(changes, between)):
            self.own[self.key[each]], self._first_wrong[each] = numbers, self._first_wrong[block]

    # What it should be

    def _has_a_formula(self, block: Block) -> bool:
        return self.form.line(block).formula is not None

    def _is_inlined(self, block: Block) -> bool:
        """An activation's gradient that the student did not keep is written into the next line."""
        return block not in self.given and (block.kind == "softmax" or self.form.slope(block) is not None)

    def _right_lines(self, blocks: list[Block]) -> str:
        form, count = self.form, self.reading.late
        inner = {
            form.gradient_symbol(x): self.right_lines[x][0]
            for x in self.order
            if self._is_inlined(x) and self._has_a_formula(x)
        }
        in_theirs = {
            form.gradient_symbol(x): algebra.scaled(1 / count, form.gradient_symbol(x)) for x in self.order
        }
        lines = []
        if self._is_inlined(blocks[0]):
            blocks = [*(x for x in self.order if blocks[0] in form.users[x]), blocks[-1]]
        for block in (x for x in dict.fromkeys(blocks) if self._has_a_formula(x)):
            formula = algebra.replaced(algebra.replaced(self.right_lines[block][0], inner.get), in_theirs.get)
            formula = algebra.scaled(count if block.operands else 1, formula)
            lines += [
                f"{form.gradient_symbol(block).detail.text} = {write(formula, 'text')}",
                code.assignment(form, block, formula),
            ]
        return "".join(f"\n    {line}" for line in lines)
