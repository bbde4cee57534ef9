"""Products and linear algebra, as arithmetic on the entries."""

import math
import re
from collections.abc import Callable
from functools import cache, reduce
from typing import Any

import numpy as np

from ..core import ops
from ..core.functions import check_condition
from ..core.value import Value
from .array import as_cells
from .protocols import FUNCTIONS, implements, refuse
from .steps import axes_of, move, product, shape_of
from .ufuncs import where

LARGEST_BY_MINORS = 8


@implements(np.dot)
def _dot(a: Any, b: Any) -> Any:
    if not shape_of(a) or not shape_of(b):
        return np.multiply(a, b)
    return product(a, b) if np.ndim(b) <= 2 else _tensordot(a, b, (-1, -2))


@implements(np.tensordot)
def _tensordot(a: Any, b: Any, axes: Any = 2) -> Any:
    ours, theirs = (range(-axes, 0), range(axes)) if isinstance(axes, int) else map(np.atleast_1d, axes)
    a, b = np.moveaxis(a, list(ours), range(-len(ours), 0)), np.moveaxis(b, list(theirs), range(len(theirs)))
    left, inner, right = a.shape[: a.ndim - len(ours)], b.shape[: len(theirs)], b.shape[len(theirs) :]
    if a.shape[len(left) :] != inner:
        raise ValueError(f"tensordot cannot sum the sizes {a.shape[len(left) :]} against {inner}")
    result = product(a.reshape(math.prod(left), -1), b.reshape(-1, math.prod(right)))
    return result.reshape(left + right) if left + right else result[0, 0]


@implements(np.einsum)
def _einsum(subscripts: Any, *operands: Any, optimize: Any = None) -> Any:
    if not isinstance(subscripts, str):
        refuse("np.einsum with lists of axes")
    # NumPy itself says what is wrong with the subscripts or the shapes.
    np.einsum(subscripts, *[np.broadcast_to(0.0, [min(size, 2) for size in shape_of(x)]) for x in operands])
    terms, output = _spelled_out(subscripts.replace(" ", ""), list(map(np.ndim, operands)))
    pairs = [
        _without_repeats(term, x if np.ndim(x) == 0 or hasattr(x, "shape") else np.asarray(x))
        for term, x in zip(terms, operands)
    ]
    if len(pairs) == 2 and all(len(term) == 2 for term, _ in pairs) and len(output) == 2:
        (first, a), (second, b) = sorted(pairs, key=lambda pair: output[0] not in pair[0])
        if set(first) ^ set(second) == set(output) and output[0] in first:
            return product(a if first[0] == output[0] else a.T, b if second[1] == output[1] else b.T)
    letters = "".join(dict.fromkeys(output + "".join(terms)))
    aligned = [
        np.transpose(x, [term.index(k) for k in letters if k in term])[
            tuple(slice(None) if k in term else None for k in letters)
        ]
        if term
        else x
        for term, x in pairs
    ]
    whole = reduce(np.multiply, aligned)
    return np.sum(whole, tuple(range(len(output), len(letters)))) if len(letters) > len(output) else whole


def _spelled_out(subscripts: str, dimensions: list[int]) -> tuple[list[str], str]:
    """With a digit for each axis that `...` stands for, and with the output that was left to be implied."""
    inputs, arrow, output = subscripts.partition("->")
    terms = inputs.split(",")
    hidden = [count - len(term) + 3 if "..." in term else 0 for term, count in zip(terms, dimensions)]
    digits = "0123456789"[: max(hidden)]
    if not arrow:
        output = "..." + "".join(sorted(k for k in re.findall("[A-Za-z]", inputs) if inputs.count(k) == 1))
    return [
        term.replace("...", digits[len(digits) - count :]) for term, count in zip(terms, hidden)
    ], output.replace("...", digits)


def _without_repeats(term: str, x: Any) -> tuple[str, Any]:
    while twice := next((k for k in term if term.count(k) > 1), None):
        first, second = term.index(twice), term.rindex(twice)
        term, x = (
            term[:first] + term[first + 1 : second] + term[second + 1 :] + twice,
            np.diagonal(x, 0, first, second),
        )
    return term, x


FUNCTIONS |= {
    np.outer: lambda a, b: product(np.reshape(a, (-1, 1)), np.reshape(b, (1, -1))),
    np.inner: lambda a, b: _tensordot(a, b, (-1, -1)) if np.ndim(a) and np.ndim(b) else np.multiply(a, b),
    np.vdot: lambda a, b: product(np.ravel(a), np.ravel(b)),
    np.trace: lambda x, offset=0, axis1=0, axis2=1: np.sum(np.diagonal(x, offset, axis1, axis2), -1),
    np.linalg.multi_dot: lambda arrays: reduce(np.dot, arrays),
}


@implements(np.cov)
def _cov(x: Any, y: Any = None, rowvar: bool = True, bias: bool = False, ddof: int | None = None) -> Any:
    rows = np.vstack(
        [each if rowvar or np.ndim(each) == 1 else np.transpose(each) for each in (x, y) if each is not None]
    )
    centred = rows - np.mean(rows, 1, keepdims=True)
    result = centred @ centred.T / (rows.shape[1] - ((not bias) if ddof is None else ddof))
    return result if len(rows) > 1 else result[0, 0]


@implements(np.corrcoef)
def _corrcoef(x: Any, y: Any = None, rowvar: bool = True) -> Any:
    covariances = _cov(x, y, rowvar)
    spreads = np.sqrt(np.diagonal(covariances))
    return covariances / np.outer(spreads, spreads)


@implements(np.linalg.norm)
def _norm(x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Any:
    axes = axes_of(x, axis)
    if ord in (None, "fro") or (ord == 2 and len(axes) == 1):
        squares = np.sum(x**2, axis, keepdims=keepdims)  # type: ignore[call-overload]
        is_zero = np.equal(squares, 0)  # its slope there is 0, as that of abs is
        return where(is_zero, 0.0, np.sqrt(where(is_zero, 1.0, squares)))
    sizes = np.abs(x)
    if len(axes) == 2 and ord in (1, -1, math.inf, -math.inf):
        down, across = (axes if axis is None else axis)[:: 1 if ord in (1, -1) else -1]
        sums = np.sum(sizes, down, keepdims=True)
        return (np.max if ord > 0 else np.min)(sums, (down, across), keepdims=keepdims)  # type: ignore[call-overload]
    if len(axes) != 1 or isinstance(ord, str):
        refuse(f"np.linalg.norm of a matrix with ord={ord!r}, which takes an SVD,")
    if ord in (0, 1, math.inf, -math.inf):
        return {0: np.count_nonzero, 1: np.sum, math.inf: np.max}.get(ord, np.min)(
            sizes, axis, keepdims=keepdims
        )  # type: ignore[operator]
    return np.sum(sizes**ord, axis, keepdims=keepdims) ** (1 / ord)  # type: ignore[call-overload]


def _for_each_matrix(work: Callable[..., Any], a: Any, *others: Any) -> Any:
    """`work` takes lists of rows, and gives a number or such a list."""
    if np.ndim(a) < 2 or shape_of(a)[-1] != shape_of(a)[-2]:
        raise np.linalg.LinAlgError(f"expected a square matrix, got the shape {shape_of(a)}")
    stack = np.broadcast_shapes(*[shape_of(x)[:-2] for x in (a, *others)])
    cells = [np.broadcast_to(as_cells(x), stack + shape_of(x)[-2:]) for x in (a, *others)]
    results = np.array(
        [work(*[x[index].tolist() for x in cells]) for index in np.ndindex(stack)], dtype=object
    )
    return move(lambda *_: results.reshape(stack + results.shape[1:]), a, *others)


def _eliminated(rows: list[list[Any]]) -> Any:
    """Gauss's elimination in place, with the largest pivot. Returns the sign that the swaps give."""
    sign: Any = 1.0
    for k in range(len(rows)):
        for i in range(k + 1, len(rows)):
            is_larger = abs(rows[i][k]) > abs(rows[k][k])
            if isinstance(is_larger, Value):  # traced, so either may come first
                pairs = list(zip(rows[k][k:], rows[i][k:]))
                rows[k][k:] = [ops.where(is_larger, y, x) for x, y in pairs]
                rows[i][k:] = [ops.where(is_larger, x, y) for x, y in pairs]
            elif is_larger:
                rows[k], rows[i] = rows[i], rows[k]
            sign = ops.where(is_larger, -sign, sign)
        for row in rows[k + 1 :]:
            factor = ops.div(row[k], rows[k][k])
            row[k + 1 :] = [x - factor * y for x, y in zip(row[k + 1 :], rows[k][k + 1 :])]
    return sign


def _solved(a: list[list[Any]], b: list[list[Any]]) -> list[list[Any]]:
    rows, size = [left + right for left, right in zip(a, b)], len(a)
    _eliminated(rows)
    if not all(check_condition(rows[k][k] != 0) for k in range(size)):
        raise np.linalg.LinAlgError("Singular matrix")
    found: list[list[Any]] = []
    for k in reversed(range(size)):
        known = list(zip(*found)) or [()] * len(b[0])
        found.insert(
            0,
            [
                ops.div(x - ops.dot(*rows[k][k + 1 : size], *xs), rows[k][k])
                for x, xs in zip(rows[k][size:], known)
            ],
        )
    return found


@implements(np.linalg.solve)
def _solve(a: Any, b: Any) -> Any:
    is_a_vector = np.ndim(b) == 1
    if shape_of(b)[-1 if is_a_vector else -2] != shape_of(a)[-1]:
        raise ValueError(
            f"solve needs a row of b for each of a, got the shapes {shape_of(a)} and {shape_of(b)}"
        )
    solution = _for_each_matrix(_solved, a, np.reshape(b, (-1, 1)) if is_a_vector else b)
    return solution[..., 0] if is_a_vector else solution


def _by_minors(rows: list[list[Any]]) -> Any:
    """With no division, so that a singular matrix has its right slopes too."""

    @cache
    def minor(columns: tuple[int, ...]) -> Any:
        row = rows[len(rows) - len(columns)]
        if len(columns) == 1:
            return +row[columns[0]]
        signed = [-row[j] if k % 2 else row[j] for k, j in enumerate(columns)]
        return ops.dot(*signed, *[minor(columns[:k] + columns[k + 1 :]) for k in range(len(columns))])

    return minor(tuple(range(len(rows))))


def _determinant(rows: list[list[Any]]) -> Any:
    if 0 < len(rows) <= LARGEST_BY_MINORS:
        return _by_minors(rows)
    sign = _eliminated(rows)
    return _unless_singular(rows, 0.0, math.prod([row[k] for k, row in enumerate(rows)], start=sign))


def _unless_singular(rows: list[list[Any]], stand_in: float, x: Any) -> Any:
    """After a pivot of 0, the rest are NaN."""
    for k in range(len(rows) - 1):
        x = x if (is_zero := rows[k][k] == 0) is False else ops.where(is_zero, stand_in, x)
    return x


def _sign_and_logarithm(rows: list[list[Any]]) -> list[Any]:
    sign, pivots = _eliminated(rows), [row[k] for k, row in enumerate(rows)]
    sign, size = math.prod(map(ops.sign, pivots), start=sign), ops.total(*[ops.log(abs(x)) for x in pivots])
    return [_unless_singular(rows, 0.0, sign), _unless_singular(rows, -math.inf, size)]


@implements(np.linalg.slogdet)
def _slogdet(a: Any) -> Any:
    both = _for_each_matrix(_sign_and_logarithm, a)
    return type(np.linalg.slogdet(np.eye(1)))(*np.moveaxis(both, -1, 0))


def _factor(rows: list[list[Any]]) -> list[list[Any]]:
    """It reads the lower triangle, as NumPy does."""
    lower: list[list[Any]] = [[0.0] * len(rows) for _ in rows]
    for i, row in enumerate(lower):
        for j in range(i + 1):
            rest = rows[i][j] - ops.dot(*row[:j], *lower[j][:j])
            if i == j and not check_condition(rest > 0):
                raise np.linalg.LinAlgError("Matrix is not positive definite")
            row[j] = ops.sqrt(rest) if i == j else ops.div(rest, lower[j][j])
    return lower


@implements(np.linalg.matrix_power)
def _matrix_power(a: Any, n: int) -> Any:
    return reduce(product, [a if n > 0 else np.linalg.inv(a)] * abs(n)) if n else np.eye(len(a))


FUNCTIONS |= {
    np.linalg.inv: lambda a: _solve(a, np.eye(shape_of(a)[-1])),
    np.linalg.det: lambda a: _for_each_matrix(_determinant, a),
    np.linalg.cholesky: lambda a: _for_each_matrix(_factor, a),
}
