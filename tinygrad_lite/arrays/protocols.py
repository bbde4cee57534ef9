"""NumPy's two protocols, for a Value and for an array of them. What is not in the tables is refused."""

import difflib
import sys
import traceback
from collections.abc import Callable, Iterable
from types import FrameType
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from ..core.context import get_context
from ..core.op import Op

# Under `tg.jit`, an axis this long stays a loop. The second is for a large array with no longer one.
LONG, FAIRLY_LONG = 32, 16
UFUNCS: dict[str, Callable[..., Any]] = {}  # by name, for NumPy's and SciPy's
METHODS: dict[str, Callable[..., Any]] = {}  # such as "add.reduce"
FUNCTIONS: dict[Any, Callable[..., Any]] = {}
_INSTEAD = {
    **dict.fromkeys(["pinv", "lstsq", "tensorsolve"], "np.linalg.solve(A.T @ A, A.T @ b)"),
    **dict.fromkeys(
        ["eig", "eigh", "eigvals", "eigvalsh", "svd", "svdvals"], "a few steps of power iteration"
    ),
    **dict.fromkeys(["fft", "rfft", "ifft", "irfft"], "a product with matrices of np.cos and np.sin"),
    **dict.fromkeys(["histogram", "digitize", "isin"], "it on `.data`, since it has no slope"),
    **dict.fromkeys(["bincount", "reduceat"], "np.add.at on a tg.array of zeros"),
    **dict.fromkeys(["partition", "unique"], "np.sort"),
    **{name: f"tg.{name}" for name in ("logsumexp", "softmax", "log_softmax")},
    "polyfit": "np.linalg.solve on the normal equations",
    "qr": "np.linalg.cholesky(A.T @ A)",
    "piecewise": "np.where",
}


def long_axis() -> int:
    return LONG if (trace := get_context().trace) is None else trace.min_symbolic_axis_length


def _called_in_scipy(frames: Iterable[tuple[FrameType, int]]) -> str:
    """The function that the user called, if any. Frames go outwards, and an optimiser may lie past theirs."""
    name = ""
    for frame, _ in frames:
        package, *modules = frame.f_globals.get("__name__", "").split(".")
        if package == "scipy":
            name = ".".join([package, *modules[:1], frame.f_code.co_name])
        elif package not in ("numpy", "tinygrad_lite"):
            break
    return name


def _refusal(name: str) -> str:
    short = name.rpartition(".")[2]
    known = [*UFUNCS, *(function.__name__ for function in FUNCTIONS if callable(function))]
    near = [each for each in difflib.get_close_matches(short, known, 2, 0.8) if each != short]
    if name.startswith("scipy.linalg.") and getattr(np.linalg, short, None) in FUNCTIONS:
        near = [f"np.linalg.{short}"]
    instead = _INSTEAD.get(short) or " or ".join(near) or "arithmetic and np.where"
    return (
        f"{name} does not work on Values. The nearest way to write it is {instead}. tg.Op makes a "
        "function of your own, and `.data` gives plain numbers with no gradient"
    )


def refuse(name: str) -> NoReturn:
    raise TypeError(_refusal(_called_in_scipy(traceback.walk_stack(None)) or name))


def explain_if_from_scipy(error: Exception) -> None:
    """SciPy makes plain arrays of its arguments, and then fails in its own words."""
    frames = list(traceback.walk_tb(error.__traceback__))[::-1]
    if _called_in_scipy(frames[:1]) and not hasattr(error, "__notes__"):
        error.add_note(f"If it runs on plain numbers: {_refusal(_called_in_scipy(frames))}")


def _is_known(ufunc: np.ufunc) -> bool:
    """Another library's function of the same name may mean something else."""
    name = ufunc.__name__
    homes = np, np._core.umath, sys.modules.get("scipy.special")  # type: ignore[attr-defined]
    return any(getattr(home, name, None) is ufunc for home in homes)


def is_supported_ufunc(ufunc: np.ufunc) -> bool:
    return ufunc.__name__ in UFUNCS and _is_known(ufunc)


def array_ufunc(_: Any, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
    trace = get_context().trace
    return (apply_ufunc if trace is None else trace.typed_ops.apply_ufunc)(ufunc, method, inputs, options)


def apply_ufunc(ufunc: np.ufunc, method: str, inputs: tuple[Any, ...], options: dict[str, Any]) -> Any:
    name = ufunc.__name__
    if (
        method == "__call__"
        and not options
        and name in UFUNCS
        and (getattr(np, name, None) is ufunc or _is_known(ufunc))
    ):
        return UFUNCS[name](*inputs)
    if name.endswith("(vectorized)"):  # the user's own function, from np.frompyfunc
        return METHODS["vectorized"](getattr(ufunc, method), *inputs, **options)
    rule = METHODS.get(f"{name}.{method}") or METHODS.get(method)
    if rule is None or not is_supported_ufunc(ufunc):
        home = "np" if hasattr(np, name) else "scipy.special"
        refuse(f"{home}.{name}" + f".{method}" * (method != "__call__"))
    return rule(ufunc, *inputs, **options)


def array_function(_: Any, function: Callable[..., Any], types: Any, args: Any, options: Any) -> Any:
    trace = get_context().trace
    return (apply_function if trace is None else trace.typed_ops.apply_function)(function, args, options)


def apply_function(function: Callable[..., Any], args: tuple[Any, ...], options: dict[str, Any]) -> Any:
    name = f"{function.__module__.replace('numpy', 'np')}.{function.__name__}"
    if function not in FUNCTIONS:
        refuse(name)
    try:
        return FUNCTIONS[function](*args, **options)
    except TypeError as error:
        if error.__traceback__ and error.__traceback__.tb_next is None:  # an option that ours lacks
            raise TypeError(f"on Values, {name}{str(error).partition('()')[2]}") from None
        raise


def implements(*functions: Any) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    def register(ours: Callable[..., Any]) -> Callable[..., Any]:
        FUNCTIONS.update(dict.fromkeys(functions, ours))
        return ours

    return register


def _as_method(function: Any) -> Callable[..., Any]:
    def method(self: Any, *args: Any, **options: Any) -> Any:
        return array_function(self, function, (), (self, *args), options)

    return method


class Protocols:
    """What every kind of array of Values has."""

    __slots__ = ()
    if TYPE_CHECKING:
        shape: Any

        def copy(self) -> Any: ...
        def take_over(self, result: Any) -> None: ...

    __array_ufunc__, __array_function__ = array_ufunc, array_function
    sum, mean, var, std, prod = map(_as_method, (np.sum, np.mean, np.var, np.std, np.prod))
    max, min, argmax, argmin = map(_as_method, (np.max, np.min, np.argmax, np.argmin))
    any, all, dot, trace = map(_as_method, (np.any, np.all, np.dot, np.trace))
    cumsum, cumprod, round, argsort = map(_as_method, (np.cumsum, np.cumprod, np.round, np.argsort))

    def clip(self, min: Any = None, max: Any = None) -> Any:
        return array_function(self, np.clip, (), (self, min, max), {})

    def astype(self, dtype: Any, *_: Any, **__: Any) -> Any:
        """Values stay Values, and so stay in float64."""
        kind = np.dtype(dtype).kind
        if kind not in "fObiu":
            refuse(f"astype({np.dtype(dtype)})")
        if (trace := get_context().trace) is not None and trace.typed_ops.is_plain_data(self):
            return trace.typed_ops.convert(self.copy(), np.float64 if kind == "O" else np.dtype(dtype).type)
        return (
            self.copy()
            if kind in "fO"
            else UFUNCS["not_equal"](self, 0.0)
            if kind == "b"
            else UFUNCS["trunc"](self)
        )

    def applying(self, op: Op, operands: tuple[Any, ...]) -> Any:
        """How an op reaches the entries: `tg.exp(A)`, or `tg.total(A)` for an op on any number."""
        trace = get_context().trace
        return METHODS["op"](op, operands) if trace is None else trace.typed_ops.apply_op(op, operands)
