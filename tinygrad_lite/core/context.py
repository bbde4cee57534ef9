"""Support: the execution context, which holds the active trace and the nesting depth of derivatives.

Each thread has its own context, so one thread's trace is never visible in another.
"""

from collections.abc import Callable, Iterable, Sequence
from contextvars import ContextVar, Token
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Protocol

from .op import Op, Scalar, ValueArray

if TYPE_CHECKING:
    from .value import Value

# An entry of a flattened argument or result. It is an array only if a trace keeps that array symbolic.
type Leaf = Scalar | ValueArray


class Tracing(Protocol):
    """The interface of the compiler's trace to the packages below the compiler."""

    # Used by Value

    def apply_op(self, op: Op, operands: tuple[Scalar, ...]) -> Value | bool:
        """Record `op` on `operands`, and return its result. A comparison of constants gives a bool."""

    def read_data(self, value: Value) -> Scalar:
        """Return `value.data`: a constant, or a tracer that stands for a plain number."""

    def detach_value(self, value: Value) -> Value:
        """Return `value.detach()`."""

    def register_traced_leaf(self, leaf: Value, number: Value) -> float:
        """Record that `leaf` is `Value(number)` for a traced `number`, and return the data to store in it."""

    def record_attribute_read(self, value: Value, name: str, /) -> None:
        """Record that the traced function read the attribute `name` of `value`."""

    def check_attribute_write(self, value: Value, name: str, /) -> None:
        """Raise TraceError if compiled code could not reproduce an assignment to `name` of `value`."""

    def check_text_use(self) -> None:
        """Abort the trace if the caller formats a traced value for anything but display."""

    def add_guard(self, condition: object) -> None:
        """Make compiled code check `condition` at each call, and fall back to eager code if it is false."""

    # Used by `tg.grad` and `tg.frozen`. transforms/eager.py implements the same methods without a trace.

    def create_variable(self, number: Leaf, /) -> Leaf:
        """Return a new node equal to `number`, to differentiate with respect to."""

    def compute_jacobian(
        self, outputs: list[Leaf], inputs: list[Leaf], /
    ) -> tuple[Sequence[Leaf], Sequence[Sequence[Leaf]]]:
        """Return the values of `outputs`, and for each a row of derivatives with respect to `inputs`."""

    def unwrap_constants(self, leaves: list[Leaf], /) -> Sequence[Leaf]:
        """Return `leaves` as plain numbers, unless a gradient can flow from them to a captured Value."""

    def call_frozen(
        self, function: Callable[[list[Leaf]], list[Leaf]], arguments: list[Leaf], /
    ) -> Sequence[Leaf]:
        """Return `function(arguments)`, with every captured Value treated as a constant."""

    # Used by arrays and loops. The two `Any` results have interfaces in terms of the `arrays` package,
    # which this package must not import.

    min_symbolic_axis_length: int  # a shorter axis is unrolled

    @property
    def typed_ops(self) -> Any:
        """The object that applies operators and NumPy functions with NumPy's dtype rules."""

    def get_array_primitives(self, is_required: bool, /) -> Any:
        """Return the primitives for symbolic arrays, or None if arrays are unrolled and not `is_required`."""

    def trace_loop(
        self,
        step: Callable[..., object],
        state: object,
        xs: object,
        length: int | None,
        condition: Callable[..., object] | None = None,
        /,
    ) -> tuple[object, object] | None:
        """Record a scan, or a while loop if there is a `condition`.

        Return (final state, stacked ys), or None if the caller must unroll the loop.
        """


@dataclass(slots=True)
class Context:
    """The state that Values consult. Entering it in a `with` statement makes it the thread's context."""

    trace: Tracing | None = None
    derivative_depth: int = 0  # the number of enclosing derivative calls
    suppresses_warnings: bool = False  # for a run that the user did not request
    # The leaves created inside a derivative or a trace, with their creation index. Any other is captured.
    local_leaves: dict[Value, int] | None = None
    labeled_values: list[Value] | None = None  # if a list, it collects each Value that gets a label
    # If a list, float(value) is allowed, and the list collects each converted Value.
    float_conversions: list[Value] | None = None
    _token: Token[Context] | None = field(default=None, init=False)

    def record_labeled_values(self, values: Iterable[Value]) -> None:
        if self.labeled_values is not None:
            self.labeled_values += values

    def create_derivative_context(self) -> Context:
        """Return the context for a derivative call nested in this one."""
        local_leaves = {} if self.local_leaves is None else self.local_leaves
        return Context(self.trace, self.derivative_depth + 1, self.suppresses_warnings, local_leaves)

    def __enter__(self) -> Context:
        if self.trace is not None:
            active_traces.append(None)
        self._token = _context.set(self)
        return self

    def __exit__(self, *_: object) -> None:
        assert self._token is not None
        _context.reset(self._token)
        if self.trace is not None:
            active_traces.pop()


_context = ContextVar("context", default=Context())  # noqa: B039 - the default is never mutated
get_context = _context.get
# One entry per active trace in any thread. While it is empty, an operator skips the context lookup.
active_traces: list[None] = []
