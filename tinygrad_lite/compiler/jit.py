"""`tg.jit`: look up or compile the machine code for a call's arguments, and run it."""

import inspect
import sys
import warnings
from collections.abc import Callable, Hashable, Sequence
from functools import partial
from types import MethodType
from typing import Any

import numpy as np

from ..core.context import get_context
from ..core.fast_paths import get_numbers
from ..transforms.derivatives import Derivative, Transform
from ..transforms.frozen import frozen
from ..transforms.pytree import Leaves, TreeDef, raise_unsupported_type, tree_flatten
from .cache_entry import CacheEntry, Redirect, compile_entry
from .codegen.llvm import is_available
from .eager_fallback import call_eagerly
from .errors import TraceError
from .guards.aliasing import has_aliases
from .ir.printer import format_program
from .ir.program import ASSUMPTION_FAILED, DERIVATIVE_HAS_NAN, RESULT_HAS_NAN
from .log import COMPILATION_MESSAGE, EAGER_FALLBACK_MESSAGE, REDIRECT_MESSAGE, logger
from .runtime import cache
from .runtime.map_arguments import MapArguments, RowFunction, scan_over_rows, stack_results, trim_results
from .strategies import FULLY_UNROLLED, SYMBOLIC, TracingStrategy
from .trace_result import Leaf, TraceRequest, TraceResult
from .tracing.nan_check import has_nan

MAX_ENTRIES_PER_FUNCTION = 32
MAX_INSTANCES_PER_METHOD = 1024
MAX_EAGER_RERUN_COST = 2_000_000  # operations that are worth running again, to name the op behind a NaN
_LEAF_TYPES = frozenset({float, int, np.ndarray})
_NO_KWARGS = tree_flatten({}, [])
_NO_LLVM_REASON = "llvmlite is not available"
_FAILED_CHECK = "a run-time check failed: an index bound, an integer range, or a case only NumPy computes"
_NAN_WARNING = "the result has a NaN. To learn which op made it so, run a few rows or steps without tg.jit"

# By (args treedef, kwargs treedef, strategy, row width); and for `map` as a scan, by the row's treedef.
type EntryCache = dict[Hashable, CacheEntry | Redirect | JitFunction]
type CacheKey = tuple[TreeDef, TreeDef, TracingStrategy, int | None]


class JitFunction(Transform):
    """A function that compiles itself on the first call with each structure of arguments."""

    _owner: object = None  # the instance that it is bound to
    _defining_classes: tuple[type, ...] = ()  # the class that it is a method of, if any

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function, "jit")
        self.__doc__ = function.__doc__
        self._entries: EntryCache = {}
        self._entries_by_instance = cache.WeakIdentityCache(MAX_INSTANCES_PER_METHOD)

    def retrace(self) -> None:
        """Discard the compiled code, so that the next call traces the function again."""
        self._entries.clear()

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        context = get_context()
        if context.trace is not None:
            return self.__wrapped__(*args, **kwargs)
        strategy = SYMBOLIC
        while True:
            leaves: Leaves = []
            try:
                key = _flatten_arguments(args, kwargs, strategy, leaves)
            except TypeError:
                if not args or not isinstance(args[0], self._defining_classes):
                    raise
                return self.__get__(args[0])(*args[1:], **kwargs)  # as in Base.method(self, x)
            if not _LEAF_TYPES.issuperset(map(type, leaves)):
                return self.__wrapped__(*args, **kwargs)  # on Values, it is part of a larger graph
            if not is_available():
                return self._run_eagerly(_NO_LLVM_REASON, args, kwargs)
            entry, outputs = self._run_compiled(key, leaves)
            if isinstance(entry, CacheEntry):
                break
            if entry.strategy is None:
                return self._run_eagerly(entry.reason, args, kwargs)
            strategy = entry.strategy

        result, status = entry.trace_result, outputs[-1]
        if result.captured_ids is not None and has_aliases([*args, *kwargs.values()], result.captured_ids):
            return self._run_eagerly(
                "it uses `is`, and an argument is an alias of another object", args, kwargs
            )
        if status > DERIVATIVE_HAS_NAN:
            return self._run_eagerly(_FAILED_CHECK, args, kwargs)
        if status and (status != RESULT_HAS_NAN or _would_warn_of_nan(result, leaves)):
            if not result.has_structural_ops or entry.executable.cost <= MAX_EAGER_RERUN_COST:
                return self._run_eagerly("the result has a NaN", args, kwargs)
            warnings.warn(_NAN_WARNING, RuntimeWarning, stacklevel=2)
        if result.result_casts or result.array_results:
            outputs = result.convert_results(outputs)
        if entry.call_recorder is not None:
            if context.derivative_depth:
                return self._run_eagerly("its result may be differentiated twice", args, kwargs)
            outputs = list(outputs)
            entry.call_recorder.record_results(outputs, leaves, result.captured_values)
        return entry.build_result(outputs)

    def format_ir(self, /, *args: object, **kwargs: object) -> str:
        """Return the optimised IR for a call with these arguments, as text. The call is not run."""
        entry: CacheEntry | Redirect = Redirect(SYMBOLIC if is_available() else None, _NO_LLVM_REASON)
        while isinstance(entry, Redirect):
            if entry.strategy is None:
                raise TraceError(f"{self!r} has no IR for these arguments, and runs eagerly: {entry.reason}")
            leaves: Leaves = []
            key = _flatten_arguments(args, kwargs, entry.strategy, leaves)
            if not _LEAF_TYPES.issuperset(map(type, leaves)):
                raise TypeError("format_ir takes plain numbers and arrays, got a Value; pass its .data")
            entry, _ = self._get_entry(key, leaves)
        return format_program(entry.executable.program)

    def map(self, rows: object, *shared: object) -> Any:
        """Call the function on each of `rows`, and stack the results into arrays of floats.

        A row is the first argument, and `shared` are the others. If the function needs more arguments
        than that, a row's elements are its first arguments.
        """
        if reorder_columns := getattr(inspect.unwrap(self), "_reorder_columns", None):  # of a fitted model
            rows = reorder_columns(rows, "rows")
        arguments = MapArguments(self.__wrapped__, rows, shared)
        row_count, row_width = arguments.table.shape
        if arguments.shares_long_arrays:
            return self._map_as_scan(arguments, shared)
        if is_available():
            entry: CacheEntry | Redirect = Redirect(SYMBOLIC, "")
            while isinstance(entry, Redirect):
                if entry.strategy is None or entry.strategy is FULLY_UNROLLED:  # a row has loops of its own
                    return self._map_as_scan(arguments, shared)
                key = arguments.treedef, _NO_KWARGS, entry.strategy, row_width
                entry, columns = self._run_compiled(key, arguments.get_leaves(0), arguments)
            result_treedef = entry.trace_result.result_treedef
            eager_rows = _find_eager_rows(entry.trace_result, arguments, columns[-1])
        else:
            columns, eager_rows = None, list(range(max(row_count, 1)))
        for row in eager_rows:
            logger.debug(EAGER_FALLBACK_MESSAGE, repr(self), f"map has no compiled result for row {row}")
            results: Leaves = []
            returned = call_eagerly(RowFunction(self.__wrapped__), arguments.build_arguments(row), {})
            result_treedef = tree_flatten(returned, results)
            columns = np.empty((len(results), row_count)) if columns is None else columns
            columns[: len(results), row : row + 1] = np.array(results)[:, None]
        return stack_results(result_treedef, columns, row_count)

    def _map_as_scan(self, arguments: MapArguments, shared: tuple[object, ...]) -> object:
        function = self._entries.get(arguments.row_treedef)
        if not isinstance(function, JitFunction):
            function = JitFunction(partial(scan_over_rows, frozen(self.__wrapped__), arguments.row_treedef))
            cache.insert_with_eviction(
                self._entries, arguments.row_treedef, function, MAX_ENTRIES_PER_FUNCTION
            )
        table = arguments.typed_table
        # An empty table needs one row, to find the structure of the results.
        nonempty_table = table if len(table) else np.ones((1, table.shape[1]), table.dtype)
        try:
            return trim_results(function(nonempty_table, *shared), len(table))
        except IndexError as error:
            error.add_note("An index in a row of map may be out of range, or not an integer.")
            raise

    def _run_eagerly(self, reason: str, args: tuple[object, ...], kwargs: dict[str, object]) -> object:
        logger.debug(EAGER_FALLBACK_MESSAGE, repr(self), reason)
        return call_eagerly(self.__wrapped__, args, kwargs)

    def _get_entry(self, key: CacheKey, leaves: Sequence[Leaf]) -> tuple[CacheEntry | Redirect, bool]:
        """Return an entry whose guards hold, and whether it has just been compiled."""
        entry = self._entries.get(key)
        if isinstance(entry, CacheEntry):
            result = entry.trace_result
            if result.guards.check_all():
                return entry, False
            reason = result.guards.describe_failure() or "a guard failed"
            return self._compile(key, leaves, reason, result.masks_untaken_branches), True
        if isinstance(entry, Redirect):
            return entry, False
        if key[2] is not SYMBOLIC:
            reason = "the previous strategy did not apply"
        else:
            reason = "the arguments have a new structure, shape or type" if self._entries else "first call"
        return self._compile(key, leaves, reason, masks_untaken_branches=False), True

    def _run_compiled(
        self, key: CacheKey, leaves: Sequence[Leaf], batch: MapArguments | None = None
    ) -> tuple[CacheEntry | Redirect, Any]:
        """Return an entry and its outputs, which end with the status. Recompile while that may clear it."""
        entry, is_new = self._get_entry(key, leaves)
        while isinstance(entry, CacheEntry):
            result = entry.trace_result
            captured_numbers = get_numbers(result.captured_values) if result.captured_values else []
            if batch is None:
                outputs = entry.executable(leaves, captured_numbers)
                status = outputs[-1]
            else:
                outputs = entry.executable(batch.table, batch.shared_leaves + captured_numbers)
                status = outputs[-1].max(initial=0)
            if status == DERIVATIVE_HAS_NAN and result.has_unmasked_branches:
                reason = "a derivative is NaN, possibly on a branch that is not taken"
                entry = self._compile(key, leaves, reason, masks_untaken_branches=True)
            elif status == ASSUMPTION_FAILED and not is_new:
                reason = "a captured Value that a branch or a conversion depends on has changed"
                entry = self._compile(key, leaves, reason, result.masks_untaken_branches)
            else:
                return entry, outputs
            is_new = True
        return entry, None

    def _compile(
        self, key: CacheKey, leaves: Sequence[Leaf], reason: str, masks_untaken_branches: bool
    ) -> CacheEntry | Redirect:
        args_treedef, kwargs_treedef, strategy, row_width = key
        logger.debug(COMPILATION_MESSAGE, repr(self), strategy.name, reason)
        request = TraceRequest(
            self.__wrapped__ if row_width is None else RowFunction(self.__wrapped__),
            (tuple, (args_treedef, kwargs_treedef), None),
            leaves,
            strategy,
            self._owner,
            checks_nan=not isinstance(self.__wrapped__, Derivative),  # a derivative has its own check
        )
        with cache.pause_garbage_collection():
            entry = compile_entry(request, repr(self), masks_untaken_branches, row_width)
        if isinstance(entry, Redirect):
            logger.debug(REDIRECT_MESSAGE, strategy.name, repr(self), entry.reason)
        cache.insert_with_eviction(self._entries, key, entry, MAX_ENTRIES_PER_FUNCTION)
        return entry

    def __set_name__(self, owner: type, name: str) -> None:
        self._defining_classes = (owner,) if hasattr(self.__wrapped__, "__get__") else ()

    def __get__(self, instance: object, owner: type | None = None) -> JitFunction:
        """As a method, it compiles separately for each `instance`."""
        if instance is None or not hasattr(self.__wrapped__, "__get__"):
            return self
        return bind_to_owner(MethodType(self.__wrapped__, instance), instance, self._entries_by_instance)

    def __reduce__(self) -> tuple[Callable[..., object], tuple[object, ...]]:
        function = self.__wrapped__
        module, name = getattr(function, "__module__", ""), getattr(function, "__name__", "")
        if getattr(sys.modules.get(module), name, None) is self:
            function.__qualname__ = f"{name}.__wrapped__"  # under @jit, this is where pickle can find it
        if isinstance(function, MethodType) and function.__self__ is self._owner:
            return getattr, (self._owner, name)
        return JitFunction, (function,)


def bind_to_owner(
    function: Callable[..., Any], owner: object, entries: cache.WeakIdentityCache
) -> JitFunction:
    """Return `jit(function)`, whose compiled code stays in `entries` for as long as `owner` lives."""
    bound = object.__new__(JitFunction)  # this runs on every method call, and __init__ would be slow
    Transform.__init__(bound, function, "jit")
    bound._owner, bound._entries = owner, entries[owner]
    return bound


def _flatten_arguments(
    args: tuple[object, ...], kwargs: dict[str, object], strategy: TracingStrategy, leaves: Leaves
) -> CacheKey:
    """Append the arguments' leaves to `leaves`, and return the key of their cache entry."""
    flatten_array = strategy.flatten_array
    args_treedef = tree_flatten(args, leaves, raise_unsupported_type, flatten_array)
    kwargs_treedef = (
        tree_flatten(kwargs, leaves, raise_unsupported_type, flatten_array) if kwargs else _NO_KWARGS
    )
    return args_treedef, kwargs_treedef, strategy, None


def _would_warn_of_nan(result: TraceResult, inputs: Sequence[Leaf]) -> bool:
    """Whether NumPy would warn of a NaN result. It passes an existing NaN on silently."""
    return np.geterr()["invalid"] != "ignore" and not result.has_nan_constant and not has_nan(inputs)


def _find_eager_rows(result: TraceResult, arguments: MapArguments, statuses: np.ndarray) -> list[int]:
    """Return the rows whose run-time checks failed, and one row with a NaN, to give the warning."""
    nan_rows = np.flatnonzero((statuses > 0) & (statuses <= DERIVATIVE_HAS_NAN))
    if len(nan_rows) and not _would_warn_of_nan(result, [arguments.table, *arguments.shared_leaves]):
        nan_rows = np.flatnonzero(statuses == DERIVATIVE_HAS_NAN)
    return [*nan_rows[:1].tolist(), *np.flatnonzero(statuses > DERIVATIVE_HAS_NAN).tolist()]


def jit(function: Callable[..., Any]) -> JitFunction:
    """Compile `function`. The result returns what `function` would return now, or refuses.

    It takes and gives numbers, and lists, tuples, dicts, dataclasses and arrays of them. It may be the
    result of `grad` or another transform. `.map(rows)` runs it over many rows at once, and
    `.format_ir(*args)` shows the program that it compiles.

    Captured Values, such as weights, are read at each call, and make the results Values;
    `tg.jit(tg.frozen(function))` gives floats. Other state that it reads is checked at each call, and
    a change compiles it again. Whatever could give another answer than eager code, such as `if x > 0`,
    raises a `TraceError` that names the line and the fix. Without llvmlite, the function runs eagerly.
    """
    return function if isinstance(function, JitFunction) else JitFunction(function)
