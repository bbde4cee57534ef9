"""Formulas over whole arrays, tidied as they are built. Arithmetic is entry by entry, and broadcasts."""

import math
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from ...core import ops
from ...core.op import Op, Operand

type Shape = tuple[int, ...]


class Name(NamedTuple):
    text: str
    latex: str
    code: str


class Formula(NamedTuple):
    """The kinds, and their detail:

    number (it), name (a Name), add, multiply (a coefficient, and a power for each part), call (an op),
    matmul, transpose (the axes), sum and max ((axes, keepdims)), softmax (the axis), reshape, spread,
    take and put (an index as code), slope (an activation's: the names of its input and output).
    """

    kind: str
    parts: tuple[Formula, ...] = ()
    detail: Any = None
    shape: Shape = ()

    def inside(self) -> Iterator[Formula]:
        yield self
        for part in self.parts:
            yield from part.inside()


def number(x: float) -> Formula:
    return Formula("number", detail=float(x) + 0.0)


ZERO, ONE = number(0), number(1)


def _shape_of(parts: Iterable[Formula]) -> Shape:
    return np.broadcast_shapes(*[part.shape for part in parts])


def split(x: Formula) -> tuple[float, Formula]:
    """Its coefficient, and the rest."""
    if x.kind == "number":
        return x.detail, ONE
    return (x.detail[0], _product(1.0, dict(zip(x.parts, x.detail[1])))) if x.kind == "multiply" else (1.0, x)


def _product(coefficient: float, powers: dict[Formula, float]) -> Formula:
    powers = {part: power for part, power in powers.items() if power}
    if not powers or not coefficient:
        return number(coefficient)
    if coefficient == 1 and list(powers.values()) == [1]:
        return next(iter(powers))
    return Formula("multiply", tuple(powers), (coefficient, tuple(powers.values())), _shape_of(powers))


def multiply(*factors: Formula) -> Formula:
    coefficient, powers = 1.0, dict[Formula, float]()
    for factor in factors:
        scale, rest = split(factor)
        coefficient *= scale
        for part, power in zip(rest.parts, rest.detail[1]) if rest.kind == "multiply" else [(rest, 1.0)]:
            powers[part] = powers.get(part, 0.0) + power * (part != ONE)
    return _product(coefficient, powers)


def scaled(scale: float, x: Formula) -> Formula:
    return multiply(number(scale), x)


def raised(x: Formula, power: float) -> Formula:
    power = float(power)
    if x.kind == "number":
        return number(ops.power(x.detail, power))
    if x.kind == "multiply" and power.is_integer():
        return _product(
            ops.power(x.detail[0], power), {part: k * power for part, k in zip(x.parts, x.detail[1])}
        )
    return _product(1.0, {x: power})


def add(*addends: Formula) -> Formula:
    """A coefficient that all of them share goes in front, as the 1/m of a mean does."""
    scales: dict[Formula, float] = {}
    for addend in addends:
        for term in addend.parts if addend.kind == "add" else [addend]:
            scale, rest = split(term)
            total = scales.get(rest, 0.0) + scale
            scales[rest] = 0.0 if abs(total) < 1e-15 * abs(scale) else total
    kept = sorted(((scale, rest) for rest, scale in scales.items() if scale), key=lambda pair: pair[0] < 0)
    if len(kept) < 2:
        return scaled(*kept[0]) if kept else ZERO
    common = abs(kept[0][0]) * (1 if kept[0][0] > 0 else -1)
    common = common if all(math.isclose(abs(scale), abs(common), rel_tol=1e-15) for scale, _ in kept) else 1.0
    parts = tuple(scaled(round(scale / common) if common != 1 else scale, rest) for scale, rest in kept)
    return scaled(common, Formula("add", parts, None, _shape_of(parts)))


def subtract(a: Formula, b: Formula) -> Formula:
    return add(a, *([scaled(-1, part) for part in b.parts] if b.kind == "add" else [scaled(-1, b)]))


def is_a_condition(x: Formula) -> bool:
    return x.kind == "call" and x.detail in ops.CONDITIONS


_ARITHMETIC: dict[Op, Callable[..., Formula]] = {
    ops.add: add,
    ops.total: add,
    ops.sub: subtract,
    ops.mul: multiply,
    ops.neg: lambda x: scaled(-1, x),
    ops.identity: lambda x: x,
    ops.detach: lambda x: x,
    ops.div: lambda x, y: multiply(x, raised(y, -1)),
    ops.dot: lambda *xs: add(*map(multiply, xs[: len(xs) // 2], xs[len(xs) // 2 :]), *xs[len(xs) // 2 * 2 :]),
    ops.step: lambda x: call(ops.less, ZERO, x),
}
_OPPOSITES = {ops.less: ops.less_equal, ops.less_equal: ops.less}


def call(op: Op, *parts: Formula) -> Formula:
    if all(part.kind == "number" for part in parts):
        return number(op.evaluate(*[part.detail for part in parts]))
    if op in _ARITHMETIC:
        return _ARITHMETIC[op](*parts)
    if op is ops.power and parts[1].kind == "number":
        return raised(parts[0], parts[1].detail)
    if op in (ops.logical_and, ops.logical_or) and (known := [x for x in parts if x.kind == "number"]):
        other = next(x for x in parts if x.kind != "number")
        return other if bool(known[0].detail) == (op is ops.logical_and) else number(op is ops.logical_or)
    if op is ops.not_equal and is_a_condition(parts[0]) and parts[1] == ZERO:
        return parts[0]
    if op is ops.equal and parts[1] == ZERO and parts[0].kind == "call" and parts[0].detail in _OPPOSITES:
        return call(_OPPOSITES[parts[0].detail], *parts[0].parts[::-1])
    return Formula("call", parts, op, _shape_of(parts))


def _linear(kind: str, x: Formula, detail: Any, shape: Shape) -> Formula:
    scale, rest = split(x)
    return scaled(scale, Formula(kind, (rest,), detail, shape))


def spread(x: Formula, shape: Shape) -> Formula:
    """Broadcast in full, for a step that is not entry by entry."""
    if x.shape == shape:
        return x
    return Formula("spread", (x,), None, shape) if x == ZERO else _linear("spread", x, None, shape)


def reshape(x: Formula, shape: Shape) -> Formula:
    if x.kind == "reshape":
        return reshape(x.parts[0], shape)
    return x if x.shape == shape else _linear("reshape", x, None, shape)


def transpose(x: Formula, axes: Shape | None = None) -> Formula:
    count = len(x.shape)
    axes = axes or (*range(count - 2), count - 1, count - 2)
    if count < 2:
        return x
    if x.kind == "transpose" and tuple(x.detail[k] for k in axes) == tuple(range(count)):
        return x.parts[0]
    return _linear("transpose", x, axes, tuple(x.shape[k] for k in axes))


def matmul(a: Formula, b: Formula) -> Formula:
    (first, a), (second, b) = split(a), split(b)
    if not a.shape or not b.shape or a.shape[-1] != b.shape[-2 if len(b.shape) > 1 else 0]:
        raise ValueError("the inner sizes differ")
    shape = (
        *np.broadcast_shapes(a.shape[:-2], b.shape[:-2]),
        *a.shape[-2:-1],
        *(b.shape[-1:] if b.shape[1:] else ()),
    )
    return scaled(first * second, Formula("matmul", (a, b), None, shape))


def reduced(kind: str, x: Formula, axes: Shape, keepdims: bool) -> Formula:
    shape = tuple(1 if k in axes else size for k, size in enumerate(x.shape) if keepdims or k not in axes)
    if not axes:
        return x
    return (
        _linear(kind, x, (axes, keepdims), shape)
        if kind == "sum"
        else Formula(kind, (x,), (axes, keepdims), shape)
    )


def gathered(x: Formula, whole: Shape, shape: Shape) -> Formula:
    """Undo a broadcast from `shape` to `whole`: what was used several times gets the sum."""
    if math.prod(whole) == math.prod(shape) and (len(whole) == len(shape) or not x.shape):
        return x
    new = len(whole) - len(shape)
    stretched = tuple(new + k for k, size in enumerate(shape) if size == 1 != whole[new + k])
    if not new:
        return reduced("sum", spread(x, whole), stretched, True)
    return reshape(reduced("sum", spread(x, whole), (*range(new), *stretched), False), shape)


def softmax(x: Formula, axis: int) -> Formula:
    return Formula("softmax", (x,), axis, x.shape)


def rebuilt(x: Formula, parts: tuple[Formula, ...]) -> Formula:
    """The same step on other parts. Raises a ValueError if their shapes do not allow it."""
    match x.kind:
        case "add":
            return add(*parts)
        case "multiply":
            return multiply(number(x.detail[0]), *map(raised, parts, x.detail[1]))
        case "call":
            return call(x.detail, *parts)
        case "matmul":
            return matmul(*parts)
        case "transpose" if len(parts[0].shape) == len(x.shape):
            return transpose(parts[0], x.detail)
        case "sum" | "max" if len(parts[0].shape) == len(x.parts[0].shape):
            return reduced(x.kind, parts[0], *x.detail)
        case "transpose" if len(parts[0].shape) < 2:
            return parts[0]
        case "take" if not parts[0].shape:
            raise ValueError("one number has no entries")
        case "slope" | "softmax":
            return Formula(x.kind, parts, x.detail, parts[0].shape)
    return Formula(x.kind, parts, x.detail, x.shape)


def replaced(x: Formula, change: Callable[[Formula], Formula | None]) -> Formula:
    """With each part for which `change` gives another."""
    if (new := change(x)) is not None:
        return new
    parts = tuple(replaced(part, change) for part in x.parts)
    return x if parts == x.parts else rebuilt(x, parts)


def _operator(op: Op, swapped: bool = False) -> Callable[..., Symbolic]:
    return lambda *operands: operands[0]._apply(op, operands[::-1] if swapped else operands)


class Symbolic(Operand):
    """A formula that the op table's partials can be run on."""

    __slots__ = ("formula",)
    _is_graph_node = False

    def __init__(self, formula: Formula) -> None:
        self.formula = formula

    def _apply(self, op: Op, operands: tuple[Any, ...]) -> Symbolic:
        return Symbolic(call(op, *map(formula_of, operands)))

    __add__ = __radd__ = _operator(ops.add)
    __mul__ = __rmul__ = _operator(ops.mul)
    __sub__, __rsub__ = _operator(ops.sub), _operator(ops.sub, True)
    __truediv__, __rtruediv__ = _operator(ops.div), _operator(ops.div, True)
    __pow__, __rpow__ = _operator(ops.power), _operator(ops.power, True)
    __neg__, __abs__ = _operator(ops.neg), _operator(ops.absolute)
    __lt__, __gt__ = _operator(ops.less), _operator(ops.less, True)
    __le__, __ge__ = _operator(ops.less_equal), _operator(ops.less_equal, True)
    __eq__, __ne__ = _operator(ops.equal), _operator(ops.not_equal)  # type: ignore[assignment]
    __and__ = __rand__ = _operator(ops.logical_and)
    __or__ = __ror__ = _operator(ops.logical_or)
    __hash__ = None  # type: ignore[assignment]

    def __bool__(self) -> bool:
        raise TypeError("a formula is neither true nor false")


def formula_of(x: Any) -> Formula:
    return x.formula if isinstance(x, Symbolic) else number(x)
