"""Reference: `Op`, the record of a float function, its partial derivatives, and its names and notation.

A partial uses only arithmetic and other ops. So the same rule returns a number when called on floats,
and a graph when called on Values, which can be differentiated again, compiled or printed.
"""

import functools
import inspect
import sys
from annotationlib import Format
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, Protocol, TypedDict, Unpack, overload

import numpy as np

from .floats import as_float
from .ieee import is_retrying, wrap_ieee_semantics

if TYPE_CHECKING:
    from .value import Value

type Scalar = Value | float
type Rule = Callable[..., Any]  # runs on any number type: floats, Values, tracers, arrays or formulas
type MaskedPartial = tuple[Any, Any]  # a partial, and whether its operand was taken, in the operands' type


class Operand:
    """The base class of objects that record the ops applied to them."""

    __slots__ = ()
    _is_graph_node = True  # False for a symbolic formula, which has none of a Node's slots

    def _apply(self, op: Op, operands: tuple[Any, ...]) -> object:
        """Return the result of `op` on `operands`, which include this object."""
        raise NotImplementedError


class ValueArray(Protocol):
    """An array of Values. The `arrays` package implements it."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    def applying(self, op: Op, operands: tuple[object, ...]) -> object: ...


class OpOptions(TypedDict, total=False):
    """The optional arguments of `Op`, for functions that forward them."""

    symbol: str
    latex: str
    summary: str
    aliases: Sequence[str]
    numpy: str
    ufuncs: Sequence[str]
    sympy: Rule | None
    native: str


class Op:
    """A differentiable operation. Call it on Values or on plain numbers.

    >>> cube = Op("cube", lambda x: x**3, partials=[lambda x, out: 3 * x**2])
    >>> cube(2)
    8.0

    Args:
        name: The op's name in formulas, pictures and messages.
        forward: Computes the result from one float per operand.
        partials: One function per operand, which computes the local derivative from all the operands and
            then the result. Write it with arithmetic and `tg.` functions: no `if`, `math.` or `.data`.
        takes: For an op that selects, one predicate per operand, of all the operands. An operand that is
            not taken gets no gradient, even if the incoming gradient is inf or NaN.
        symbol: A short symbol for pictures, such as "σ". The default is `name`.
        latex: A template for formulas, with {0}, {1}, … for the operands.
        can_fail: Whether the functions can raise or return something other than a float. If so,
            overflow and domain errors are converted to inf and NaN.

    The other arguments are for the built-in ops:
        summary: A description. It makes the op a function in the command line's formulas and, if it has
            one operand, a method of Value.
        aliases: The op's other names in those formulas.
        numpy: The method that NumPy's ufunc calls on the elements of an object array.
        ufuncs: The op's other names in NumPy or SciPy.
        sympy: Builds the SymPy expression from that module and the operands. The default prints a call.
        native: The C function or the instruction that it compiles to. By default `forward` is traced.
    """

    def __init__(
        self,
        name: str,
        forward: Rule,
        partials: Rule | Sequence[Rule],
        *,
        takes: Sequence[Rule] | None = None,
        symbol: str = "",
        latex: str = "",
        can_fail: bool = True,
        summary: str = "",
        aliases: Sequence[str] = (),
        numpy: str = "",
        ufuncs: Sequence[str] = (),
        sympy: Rule | None = None,
        native: str = "",
    ) -> None:
        if not isinstance(name, str) or not name:
            raise TypeError(f"an op's name must be a non-empty string, got {name!r}")
        self.name = self.__name__ = name
        self.summary = self.__doc__ = summary
        self.__module__ = sys._getframe(1).f_globals.get("__name__", __name__)
        self.forward = forward
        self.partials = tuple(partials) if isinstance(partials, Iterable) else (partials,)
        self.takes = None if takes is None else tuple(takes)
        self.arity: int | None = len(self.partials)  # None for any number of operands
        self.symbol = symbol or name
        self.latex = latex
        self.aliases = aliases
        self.numpy = numpy
        self.ufuncs = ufuncs
        self.sympy = sympy
        self.native = native
        self.unary_method: Rule | None = None  # the fast path for one Value, set by operators.py

        if not self.partials or not all(map(callable, (forward, *self.partials, *(self.takes or ())))):
            raise TypeError(f"op {name!r} needs a forward function and one partial function per operand")
        if self.takes is not None and len(self.takes) != len(self.partials):
            raise ValueError(f"op {name!r} has {len(self.partials)} partials but {len(self.takes)} takes")

        # The same rules for floats only. A partial returns None if its operand was not taken.
        self.evaluate: Callable[..., float] = forward
        self.float_partials: tuple[Callable[..., float | None], ...] = self.partials
        if can_fail:
            _check_signatures(name, forward, self.partials)
            self.evaluate = wrap_ieee_semantics(forward)
            self.float_partials = tuple(map(wrap_ieee_semantics, self.partials))
        if self.takes is not None:
            self.float_partials = tuple(
                _mask_partial(partial, is_taken, len(self.takes))
                for partial, is_taken in zip(self.float_partials, self.takes)
            )

    @overload
    def __call__(self, x: float, /) -> float: ...
    @overload
    def __call__(self, x: Value, /) -> Value: ...
    @overload
    def __call__(self, *operands: object, **keyword_operands: object) -> Any: ...
    def __call__(self, *operands: object, **keyword_operands: object) -> object:
        if len(operands) == 1 == self.arity and not keyword_operands:  # the most frequent cases come first
            if type(x := operands[0]) is float:
                return self.evaluate(x)
            if self.unary_method is not None and isinstance(x, Operand) and x._is_graph_node:
                return self.unary_method(x)
        if keyword_operands:
            operands = self.__signature__.bind(*operands, **keyword_operands).args
        if len(operands) != self.arity and self.arity is not None:
            raise TypeError(f"{self.name} takes {self.arity} operand(s), got {len(operands)}")
        recorder = None
        for operand in operands:
            if isinstance(operand, Operand):
                recorder = operand
            elif type(operand) is not float:
                return self._convert_and_call(operands)
        return self.evaluate(*operands) if recorder is None else recorder._apply(self, operands)

    def _convert_and_call(self, operands: tuple[Any, ...]) -> object:
        """Apply the op to `operands` that include an array, or a number that is not a Python float."""
        if self.arity and any(getattr(operand, "shape", ()) for operand in operands):
            for operand in operands:
                if hasattr(operand, "applying"):  # a Value or a ValueArray
                    return operand.applying(self, operands)
        if self.arity and any(isinstance(operand, np.ndarray) for operand in operands):
            with np.errstate(all="ignore"):
                results = np.frompyfunc(self, len(operands), 1)(*operands)
            return np.array(results.tolist()) if isinstance(results, np.ndarray) else results
        description = f"an operand of {self.name}"
        result = self(*[x if isinstance(x, Operand) else as_float(x, description) for x in operands])
        return np.float64(result) if is_retrying.get() and type(result) is float else result

    def slopes_at(self, inputs: tuple[float, ...], out: float) -> Sequence[float | None]:
        """Evaluate each partial at `inputs` and the result `out`. None marks an operand that is not taken."""
        return [partial(*inputs, out) for partial in self.float_partials]

    def build_partials(
        self, operands: Sequence[object], out: object, operand_indices: Iterable[int]
    ) -> list[MaskedPartial]:
        """Return (partial, mask) for each of `operand_indices`, in the number type of `operands` and `out`.

        The mask is whether the operand is taken. If it is the constant False, the partial is None.
        """
        masks = {i: True if self.takes is None else self.takes[i](*operands) for i in operand_indices}
        return [
            (None if mask is False else self.partials[i](*operands, out), mask) for i, mask in masks.items()
        ]

    @property
    def __signature__(self) -> inspect.Signature:
        if inspect.isfunction(self.forward):
            return _get_signature(self.forward)
        return inspect.Signature(list(_get_signature(self.partials[0]).parameters.values())[:-1])

    def __repr__(self) -> str:
        return f"Op({self.name!r})"

    def __deepcopy__(self, memo: object) -> Op:
        return self

    def __reduce__(self) -> str | tuple[object, ...]:
        # Lambdas do not pickle, so an op is pickled by its name in its module, as a function is.
        for name, member in vars(sys.modules.get(self.__module__, sys)).items():
            if member is self:
                return name
        constructor = functools.partial(Op, takes=self.takes, symbol=self.symbol, latex=self.latex)
        return constructor, (self.name, self.forward, self.partials)


class SequenceOp(Op):
    """An op on any number of operands.

    `partials` maps (operands, result) to a sequence of all the partials. For an op that selects,
    `compute_masks` maps the same arguments to whether each operand is taken.
    """

    def __init__(
        self,
        name: str,
        forward: Rule,
        partials: Rule,
        compute_masks: Rule | None = None,
        **options: Unpack[OpOptions],
    ) -> None:
        super().__init__(name, forward, partials, can_fail=False, **options)
        self.arity = None
        self._compute_masks = compute_masks
        self.__module__ = sys._getframe(1).f_globals["__name__"]

    def slopes_at(self, inputs: tuple[float, ...], out: float) -> Sequence[float | None]:
        partials: Sequence[float | None] = self.partials[0](inputs, out)
        if self._compute_masks is None:
            return partials
        masks = self._compute_masks(inputs, out)
        return [partial if mask else None for partial, mask in zip(partials, masks)]

    def build_partials(
        self, operands: Sequence[object], out: object, operand_indices: Iterable[int]
    ) -> list[MaskedPartial]:
        partials = self.partials[0](tuple(operands), out)
        masks = self._compute_masks(operands, out) if self._compute_masks else [True] * len(operands)
        return [(None if masks[i] is False else partials[i], masks[i]) for i in operand_indices]


def _get_signature(function: Rule) -> inspect.Signature:
    """Return the signature of `function`, whose annotations may name types that are undefined at run time."""
    return inspect.signature(function, annotation_format=Format.FORWARDREF)


def _check_signatures(name: str, forward: Rule, partials: Sequence[Rule]) -> None:
    """Raise TypeError if a rule has the wrong parameter count, which would interrupt a backward pass."""
    arity = len(partials)
    for rule, argument_count in ((forward, arity), *((partial, arity + 1) for partial in partials)):
        try:
            if inspect.isfunction(rule):
                _get_signature(rule).bind(*range(argument_count))
        except TypeError:
            raise TypeError(
                f"op {name!r} has {arity} partial(s), so `forward` must take {arity} operand(s), and each "
                "partial must take the operands and then the result, as in `lambda x, out: …`"
            ) from None


def _mask_partial(partial: Rule, is_taken: Rule, arity: int) -> Rule:
    """Wrap `partial` to return None where the predicate `is_taken` is false for the inputs."""
    if arity == 1:  # avoids argument packing for ReLU
        return lambda x, out: partial(x, out) if is_taken(x) else None
    return lambda *numbers: partial(*numbers) if is_taken(*numbers[:-1]) else None
