"""A formula over arrays as text, as LaTeX and as NumPy code. Its numbers come from running that code."""

import keyword
import math
import re
import unicodedata
from collections.abc import Container, Mapping
from fractions import Fraction
from functools import lru_cache
from typing import Any, Literal

import numpy as np

from ...core import ops
from ...core.op import Op
from .. import notation
from ..typesetting import format_latex_text
from .algebra import ONE, ZERO, Formula, Shape, Symbolic, formula_of, is_a_condition, scaled, split

Style = Literal["text", "latex", "code"]
# How tightly each kind of formula holds together. A part that is looser than its place gets brackets.
COMPARISON, SUM, PRODUCT, ATOM = range(4)
_RAISED = str.maketrans("0123456789", "⁰¹²³⁴⁵⁶⁷⁸⁹")
_SIGNS = {
    ops.less: ("<", "<", "<"),
    ops.less_equal: ("≤", r"\le", "<="),
    ops.equal: ("=", "=", "=="),
    ops.not_equal: ("≠", r"\ne", "!="),
    ops.logical_and: ("and", r"\wedge", "*"),
    ops.logical_or: ("or", r"\vee", "+"),
}
_TURNED = {"<": ">", "≤": "≥", r"\le": r"\ge", "<=": ">="}
_IN_NUMPY = {
    ops.relu: "np.maximum(0, {0})",
    ops.sigmoid: "np.exp(-np.logaddexp(0, -({0})))",
    ops.softplus: "np.logaddexp(0, {0})",
    ops.leaky_relu: "np.where(({0}) > 0, {0}, ({1}) * ({0}))",
    ops.where: "np.where({0}, {1}, {2})",
    ops.clip: "np.clip({0}, {1}, {2})",
    ops.erfc: 'np.vectorize(__import__("math").erfc)({0})',
    ops.erf: 'np.vectorize(__import__("math").erf)({0})',
}


class NoCodeError(Exception):
    """NumPy has no such function."""


def identifier(label: str, taken: Container[str]) -> str:
    """The label if it can be a variable, and else the nearest thing that can."""
    name = unicodedata.normalize("NFKC", label)
    name = name if name.isidentifier() else re.sub(r"\W+", "_", name, flags=re.ASCII).strip("_")
    name = name if name.isidentifier() else f"a{name}"
    while (
        keyword.iskeyword(name) or name in ("np", "__import__", "__builtins__", "__debug__") or name in taken
    ):
        name += "_"
    return name


def shape_text(shape: Shape) -> str:
    return "×".join(map(str, shape)) or "one number"


def along(axes: Shape, count: int) -> str:
    """What a sum over these axes leaves one number for."""
    return (
        ""
        if len(axes) == count
        else ("column", "row")[axes[0]]
        if count == 2
        else f"axis {', '.join(map(str, axes))}"
    )


def write(formula: Formula, style: Style, digits: int = 4) -> str:
    return _Writer(style, digits).write(formula)[0]


@lru_cache(maxsize=4096)
def _compiled(formula: Formula) -> Any:
    return compile(write(formula, "code"), "<matrix form>", "eval")


def evaluate(formula: Formula, arrays: Mapping[str, Any]) -> Any:
    """`arrays` are by their names in code, and those are identifiers, so no text of the user's is run."""
    with np.errstate(all="ignore"):
        return np.asarray(eval(_compiled(formula), {"np": np}, arrays), dtype=float)


class _Writer:
    def __init__(self, style: Style, digits: int) -> None:
        self.style, self.digits = style, digits

    def pick(self, text: str, latex: str, code: str) -> str:
        return text if self.style == "text" else latex if self.style == "latex" else code

    def at_least(self, level: int, formula: Formula) -> str:
        text, own = self.write(formula)
        return text if own >= level else self.pick(f"({text})", rf"\left({text}\right)", f"({text})")

    def write(self, formula: Formula) -> tuple[str, int]:
        return getattr(self, f"_{formula.kind}")(formula, *formula.parts)  # type: ignore[no-any-return]

    def constant(self, x: float) -> str:
        code = (
            repr(x).removesuffix(".0")
            if math.isfinite(x)
            else repr(x).replace("inf", "np.inf").replace("nan", "np.nan")
        )
        text = notation.format_constant(x, self.digits)
        return self.pick(text, notation.format_latex_numbers(text), code)

    def _number(self, formula: Formula) -> tuple[str, int]:
        top, bottom = _as_a_ratio(abs(formula.detail))
        text = self.constant(math.copysign(top, formula.detail)) + self.pick("/", "/", " / ").join(
            ["", str(bottom)]
        ) * (bottom != 1)
        return text, SUM if formula.detail < 0 else ATOM if bottom == 1 else PRODUCT

    def _name(self, formula: Formula) -> tuple[str, int]:
        return self.pick(*formula.detail), ATOM

    def _slope(self, _: Formula, inside: Formula) -> tuple[str, int]:
        return self.write(inside)

    def _add(self, _: Formula, first: Formula, *others: Formula) -> tuple[str, int]:
        text = self.at_least(SUM, self.as_numbers(first))
        for part in others:
            is_negative = split(part)[0] < 0
            text += self.pick(" − ", " - ", " - ") if is_negative else " + "
            text += self.at_least(PRODUCT, scaled(-1, part) if is_negative else part)
        return text, SUM

    def as_numbers(self, x: Formula) -> Formula:
        """NumPy adds Booleans as `or`, and will not negate them."""
        while x.kind == "slope":
            x = x.parts[0]
        return (
            Formula("multiply", (x,), (1.0, (1.0,)), x.shape)
            if self.style == "code" and is_a_condition(x)
            else x
        )

    def _power(self, part: Formula, power: float, is_alone: bool) -> str:
        if power == 1:
            return self.at_least(PRODUCT if is_alone and part.kind != "slope" else ATOM, part)
        base, exponent = self.at_least(ATOM, part), self.constant(power)
        base = (
            f"({base})"
            if base[-1] == "ᵀ" or (self.style != "code" and "∂" in base and base[0] != "(")
            else base
        )
        raised = exponent.translate(_RAISED) if power.is_integer() else f"^{exponent}"
        return self.pick(base + raised, f"{{{base}}}^{{{exponent}}}", f"{base} ** {exponent}")

    def _multiply(self, formula: Formula, *parts: Formula) -> tuple[str, int]:
        coefficient, powers = formula.detail
        top, bottom = _as_a_ratio(abs(coefficient))
        times = self.pick(" ⊙ ", r" \odot ", " * ")
        pairs = sorted(zip(parts, powers), key=lambda pair: bool(pair[0].shape))
        is_alone = len(pairs) == 1 and top == 1
        above = times.join(self._power(part, power, is_alone) for part, power in pairs if power > 0)
        below = [str(bottom)] * (bottom != 1) + [
            self._power(part, -power, False) for part, power in pairs if power < 0
        ]
        if (
            top != 1
            or not above
            or (
                self.style == "code"
                and all(
                    self.as_numbers(x).parts[:1] == (x,) or (x.kind == "slope" and is_a_condition(x.parts[0]))
                    for x in parts
                )
            )
        ):
            above = self.pick(" ", r"\,", " * ").join(filter(None, [self.constant(top), above]))
        if below:
            under = (
                self.pick(" ", r"\,", " * ").join([below[0], times.join(below[1:])])
                if bottom != 1 and below[1:]
                else times.join(below)
            )
            bracketed = under if len(below) == 1 else f"({under})"
            above = self.pick(
                f"{above} / {bracketed}", rf"\frac{{{above}}}{{{under}}}", f"{above} / {bracketed}"
            )
        return (self.pick("−", "-", "-") + above, SUM) if coefficient < 0 else (above, PRODUCT)

    def _matmul(self, _: Formula, a: Formula, b: Formula) -> tuple[str, int]:
        sides = self.at_least(ATOM, self.as_numbers(a)), self.at_least(ATOM, b)
        return self.pick(" · ", r" \cdot ", " @ ").join(sides), PRODUCT

    def _transpose(self, formula: Formula, x: Formula) -> tuple[str, int]:
        inside = self.at_least(ATOM, x)
        if len(x.shape) > 2:
            return self.function(
                "transpose", f"np.transpose({inside}, {formula.detail})", inside, formula.detail
            )
        is_a_fraction = x.kind == "name" and x.detail.text.startswith("∂")
        shown = self.pick(f"({inside})", rf"\left({inside}\right)", inside) if is_a_fraction else inside
        return self.pick(f"{shown}ᵀ", rf"{{{shown}}}^{{\top}}", f"{inside}.T"), ATOM

    def function(self, name: str, code: str, *arguments: object) -> tuple[str, int]:
        inside = ", ".join(map(str, arguments))
        return self.pick(f"{name}({inside})", rf"{format_latex_text(name)}\left({inside}\right)", code), ATOM

    def _reduction(self, formula: Formula, x: Formula) -> tuple[str, int]:
        (axes, keepdims), inside = formula.detail, self.write(x)[0]
        words = along(axes, len(x.shape))
        options = (
            f", axis={axes[0] if len(axes) == 1 else axes}" * (bool(words) or keepdims)
            + ", keepdims=True" * keepdims
        )
        name = f"{words} {formula.kind}".strip()
        return self.function(name, f"np.{formula.kind}({inside}{options})", inside)

    _sum = _max = _reduction

    def _softmax(self, formula: Formula, x: Formula) -> tuple[str, int]:
        z = self.at_least(PRODUCT, x)
        code = f"np.exp({z} - np.logaddexp.reduce({z}, axis={formula.detail}, keepdims=True))"
        return self.function("softmax", code, self.write(x)[0])

    def _reshape(self, formula: Formula, x: Formula) -> tuple[str, int]:
        inside = self.write(x)[0]
        if self.style != "code" and [n for n in formula.shape if n != 1] == [n for n in x.shape if n != 1]:
            if len(x.shape) == 1 and len(formula.shape) == 2 and formula.shape[0] == 1:  # a vector as a row
                return self._transpose(formula, x)
            return self.write(x)
        return self.function(
            "reshape",
            f"np.reshape({inside}, {formula.shape})",
            inside,
            self.pick(shape_text(formula.shape), format_latex_text(shape_text(formula.shape)), ""),
        )

    def _spread(self, formula: Formula, x: Formula) -> tuple[str, int]:
        size, name = shape_text(formula.shape), "zeros" if x == ZERO else "ones"
        ones, _ = self.function(
            name, f"np.{name}({formula.shape})", self.pick(size, format_latex_text(size), "")
        )
        return (
            (ones, ATOM)
            if x in (ZERO, ONE)
            else (self.at_least(ATOM, x) + self.pick(" ⊙ ", r" \odot ", " * ") + ones, PRODUCT)
        )

    def _take(self, formula: Formula, x: Formula) -> tuple[str, int]:
        inside, index = self.at_least(ATOM, x), formula.detail
        if isinstance(index, str):  # slices
            return inside + self.pick(f"[{index}]", format_latex_text(f"[{index}]"), f"[{index}]"), ATOM
        return self.function(
            "entries", f"np.take({inside}, {list(index)}).reshape({formula.shape})", self.write(x)[0]
        )

    def _put(self, formula: Formula, x: Formula) -> tuple[str, int]:
        inside, size = self.write(x)[0], math.prod(formula.shape)
        code = f"np.bincount({list(formula.detail)}, np.ravel({inside}), {size}).reshape({formula.shape})"
        return self.function("put back", code, inside)

    def _call(self, formula: Formula, *parts: Formula) -> tuple[str, int]:
        op: Op = formula.detail
        if op in _SIGNS:
            sign = self.pick(*_SIGNS[op])
            if parts[0].kind == "number":
                sign, parts = _TURNED.get(sign, sign), parts[::-1]
            return f" {sign} ".join(self.at_least(SUM, x) for x in parts), COMPARISON
        written = [self.write(x)[0] for x in parts]
        if self.style != "code":
            return self.function(notation.escape_unprintable(op.symbol), "", *written)
        if op in _IN_NUMPY:
            return _IN_NUMPY[op].format(*written), ATOM
        if ops.TABLE.get(op.name) is op and isinstance(
            getattr(np, name := op.numpy or op.name, None), np.ufunc
        ):
            return f"np.{name}({', '.join(written)})", ATOM
        try:
            return self.write(formula_of(op.forward(*map(Symbolic, parts))))
        except TypeError, AttributeError:
            raise NoCodeError(op.name) from None


def _as_a_ratio(x: float) -> tuple[float, float]:
    """2/3, 1/8 and 1/0.7, but 0.1 and 0.35."""
    if not math.isfinite(x):
        return x, 1
    ratio = Fraction(x).limit_denominator(100_000)
    is_a_count = ratio.numerator <= 2 and ratio.denominator not in (10, 100, 1000, 10_000, 100_000)
    is_exact = math.isclose(ratio, x, rel_tol=1e-15)
    if is_a_count and is_exact:
        return float(ratio.numerator), ratio.denominator
    if math.isclose(short := float(f"{x:.6g}"), x, rel_tol=1e-15):
        return short, 1
    below = float(f"{1 / x:.3g}")
    return (1.0, below) if math.isclose(below, 1 / x, rel_tol=1e-15) else (x, 1)
