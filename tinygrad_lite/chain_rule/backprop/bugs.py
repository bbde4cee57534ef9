"""The bugs that people write, each as a change to one part of a right line."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import pairwise, permutations
from typing import Any, NamedTuple

from ...core import ops
from ..matrices import algebra
from ..matrices.algebra import ONE, ZERO, Formula, call, matmul, multiply, raised, scaled, subtract, transpose
from ..matrices.writing import write


class Bug(NamedTuple):
    causes: tuple[str, ...]
    story: str
    formula: Formula

    @property
    def kind(self) -> str:
        """The same for the same slip at each step of a loop: its story, with steps counted from the first."""
        first = _NUMBER.search(self.story)
        return (
            _NUMBER.sub(lambda step: str(int(step[0]) - int(first[0])), self.story) if first else self.story
        )


Change = tuple[tuple[str, ...], str, Callable[[], Formula]]
AT_EVERY_STEP = ", and so at every step"
_NUMBER = re.compile(r"(?:(?<=\[)-|(?<=[^\W\d])|(?<=\[))\d+")  # in a name
_WRONG_SLOPE = ("activation-derivative",)
_SLOPES: list[Callable[[Formula], Formula]] = [
    lambda v: multiply(v, subtract(ONE, v)),
    lambda v: subtract(ONE, raised(v, 2)),
    lambda v: multiply(call(ops.sigmoid, v), subtract(ONE, call(ops.sigmoid, v))),
    lambda v: subtract(ONE, raised(call(ops.tanh, v), 2)),
    lambda v: call(ops.less, ZERO, v),
    lambda v: call(ops.less_equal, v, ZERO),
    lambda v: call(ops.less_equal, ZERO, v),
    lambda v: v,
    lambda v: subtract(ONE, v),
    lambda v: algebra.add(ONE, raised(v, 2)),
    lambda v: raised(subtract(ONE, v), 2),
    lambda v: call(ops.sigmoid, v),
]


def _text(x: Formula) -> str:
    """With gradients as a student's code has them."""

    def short(part: Formula) -> Formula | None:
        is_a_gradient = part.kind == "name" and part.detail.text[0] == "∂"
        return part._replace(detail=part.detail._replace(text=part.detail.code)) if is_a_gradient else None

    return write(algebra.replaced(x, short), "text")


class Bugs:
    """`names` are the arrays that could be taken for one another, and `counts` what a mean could be over."""

    def __init__(self, names: Sequence[Formula], counts: Sequence[int]) -> None:
        self.names = names
        self.factors = {-1.0: "the sign is wrong"}
        for count in counts:
            self.factors.setdefault(count, f"the 1/m of the mean, 1/{count}, is missing")
            self.factors.setdefault(1 / count, f"it is divided by m = {count} once too often")
        for right, wrong in permutations(counts, 2):
            self.factors.setdefault(right / wrong, f"it is divided by {wrong}, and the mean is over {right}")
        for factor, story in ((2.0, "a ½ is missing"), (0.5, "a 2 is missing")):
            self.factors[factor] = f"{self.factors[factor]}, or {story}" if factor in self.factors else story

    def in_a_line(self, line: Formula) -> Iterator[Bug]:
        for factor, story in self.factors.items():
            yield Bug(("sign" if factor < 0 else "factor",), story, scaled(factor, line))
        yield from self._anywhere_in(line)
        yield from self._with_steps_shifted(line)
        if len(line.shape) == 2:
            yield Bug(("transpose",), "the result is transposed", transpose(line))
        for name in (x for x in self.names if x in line.inside() and x.shape == line.shape):
            story = f"it was multiplied by the slope {_text(_SLOPES[0](name))}, which is in it already"
            yield Bug(_WRONG_SLOPE, story, multiply(line, _SLOPES[0](name)))

    def _with_steps_shifted(self, line: Formula) -> Iterator[Bug]:
        """As when a loop reads h[t] for h[t − 1]."""
        series: dict[Any, list[Formula]] = {}
        for name in sorted(self.names, key=lambda x: list(map(int, _NUMBER.findall(x.detail.text)))):
            series.setdefault((_NUMBER.sub("", name.detail.text), name.shape), []).append(name)
        inside = set(line.inside())
        for names in series.values():
            for instead in (dict(pairwise(names)), dict(pairwise(names[::-1]))):
                if len(used := [x for x in instead if x in inside]) > 1:
                    story = (
                        f"{_text(instead[used[0]])} was used where {_text(used[0])} belongs{AT_EVERY_STEP}"
                    )
                    yield Bug(("wrong-array",), story, algebra.replaced(line, instead.get))

    def _anywhere_in(self, x: Formula) -> Iterator[Bug]:
        for causes, story, build in self._at(x):
            with suppress(ValueError):  # NumPy would have refused those shapes
                yield Bug(causes, story, build())
        for k, part in enumerate(x.parts):
            for bug in self._anywhere_in(part):
                with suppress(ValueError):
                    yield bug._replace(
                        formula=algebra.rebuilt(x, (*x.parts[:k], bug.formula, *x.parts[k + 1 :]))
                    )

    def _at(self, x: Formula) -> Iterator[Change]:
        finder = getattr(self, f"_at_{x.kind}", None)
        return iter(()) if finder is None else finder(x, *x.parts)

    def _at_name(self, x: Formula) -> Iterator[Change]:
        for other in sorted(
            self.names, key=lambda other: (other.detail.code[0] != x.detail.code[0], other.shape != x.shape)
        ):
            if other != x and len(other.shape) == len(x.shape):
                yield (
                    ("wrong-array",),
                    f"{_text(other)} was used where {_text(x)} belongs",
                    partial(scaled, 1, other),
                )

    def _at_transpose(self, _: Formula, inside: Formula) -> Iterator[Change]:
        yield ("transpose",), f"{_text(inside)} was not transposed", lambda: inside

    def _at_matmul(self, _: Formula, a: Formula, b: Formula) -> Iterator[Change]:
        for side, build in ((a, lambda: matmul(transpose(a), b)), (b, lambda: matmul(a, transpose(b)))):
            if side.kind != "transpose":
                yield ("transpose",), f"{_text(side)} was transposed, and should not be", build
        yield (
            ("transpose",),
            "the transpose is on the wrong factor",
            lambda: matmul(transpose(a), transpose(b)),
        )
        for left, right in ((a, b), (transpose(a), b), (a, transpose(b))):
            yield (
                ("elementwise",),
                "`*` was used for `@`",
                partial(multiply, left, right),
            )
            yield (
                ("transpose",),
                "the two factors are in the wrong order",
                partial(matmul, right, left),
            )

    def _at_multiply(self, x: Formula, *parts: Formula) -> Iterator[Change]:
        if len(parts) == 2 and x.detail[1] == (1, 1):
            yield ("elementwise",), "`@` was used for `*`", lambda: scaled(x.detail[0], matmul(*parts))
        if any(
            part.kind == "add" and any(y.kind == "sum" for y in part.inside()) for part in parts
        ):  # a softmax's
            yield (
                ("missing-path",),
                "the softmax's slope was left out",
                lambda: next(p.parts[0] for p in parts if p.kind == "add"),
            )
        for part, power in zip(parts, x.detail[1]):
            if part.kind == "name" and part.detail.text[0] != "∂" and len(parts) > 1:
                factor = raised(part, power)
                story = f"the factor {_text(factor)} was left out"
                yield ("missing-term",), story, partial(multiply, x, raised(factor, -1))
        if (size := abs(x.detail[0])) != 1:
            yield (
                ("factor",),
                f"the factor {_text(algebra.number(size))} was left out",
                lambda: scaled(1 / size, x),
            )

    def _at_sum(self, x: Formula, inside: Formula) -> Iterator[Change]:
        (axes, keepdims), count = x.detail, len(inside.shape)
        for other in [*((k,) for k in range(count)), tuple(range(count))]:
            which = f"over axis {other[0]}" if len(other) == 1 else "over all entries"
            if other != axes:
                story = f"the sum is {which}, and should be over axis {', '.join(map(str, axes))}"
                yield (
                    ("axis",),
                    story,
                    partial(algebra.reduced, "sum", inside, other, keepdims and len(other) < count),
                )
        yield ("axis",), f"{_text(inside)} was not summed over axis {axes[0]}", lambda: inside

    def _at_reshape(self, _: Formula, inside: Formula) -> Iterator[Change]:
        yield from self._at(inside) if inside.kind == "sum" else ()

    def _at_add(self, _: Formula, *parts: Formula) -> Iterator[Change]:
        for k, part in enumerate(parts):
            others, rest = (*parts[:k], *parts[k + 1 :]), algebra.split(part)[1]
            is_a_penalty = any(y.kind == "matmul" for other in others for y in other.inside()) and all(
                y.kind != "matmul" for y in rest.inside()
            )
            what = f"the regulariser's {_text(part)}" if is_a_penalty else _text(part)
            causes = ("missing-path", "missing-term") if is_a_penalty else ("missing-term", "missing-path")
            yield causes, f"{what} was left out", partial(algebra.add, *others)
            if len(part.shape) == 2:
                yield ("transpose",), f"{what} is transposed", partial(algebra.add, *others, transpose(part))
            for factor, story in self.factors.items():
                change = partial(algebra.add, *others, scaled(factor, part))
                yield ("sign" if factor < 0 else "factor",), f"in {what}, {story}", change
        for part in (parts[0], parts[-1]) if len(parts) > 2 else ():
            story = f"it has only {_text(part)}, as when `=` is written for `+=`"
            yield ("missing-path",), story, partial(scaled, 1, part)

    def _at_slope(self, x: Formula, inside: Formula) -> Iterator[Change]:
        right = _text(inside)
        yield ("missing-term", *_WRONG_SLOPE), f"the activation's slope, {right}, was left out", lambda: ONE
        yield ("divided",), f"it was divided by the activation's slope, {right}", lambda: raised(x, -1)
        for wrong in (slope(name) for name in x.detail[::-1] for slope in _SLOPES):
            yield (
                _WRONG_SLOPE,
                f"{_text(wrong)} was used for the activation's slope, which is {right}",
                partial(scaled, 1, wrong),
            )
        for own in (name for name in x.detail if name in inside.inside()):
            for other in (name for name in self.names if name not in x.detail and name.detail.text[0] != "∂"):
                story = f"the activation's slope was taken from {_text(other)}, and belongs to {_text(own)}"
                yield (
                    ("wrong-array", *_WRONG_SLOPE),
                    story,
                    partial(algebra.replaced, inside, {own: other}.get),
                )
