"""Reference: what a graph node stores, which is its op, its operands, and their forward-pass numbers."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, cast

from . import fused_dot
from .op import Op, Operand, Scalar

if TYPE_CHECKING:
    from .value import Value


class Node(Operand):
    """The storage of a Value. Most ops have one or two operands, and slots for those keep a node small."""

    __slots__ = (
        "_comparison_mark",
        "_grad",
        "_label",
        "_left",
        "_left_input",
        "_number",
        "_result",
        "_right",
        "_right_input",
        "_role",
        "_source_op",
    )
    _number: float  # `.data`. Not `_data`, an attribute that NumPy's masked arrays read from any operand
    _grad: float
    _label: str | None  # None selects the role's label
    _role: Role | None
    _source_op: Op | None  # None for a leaf
    _result: float  # the op's result, even if `.data` is assigned later. A leaf has one only if detached
    _left: Value | None  # the first operand, or None if it is a plain number or the op is variadic
    _right: Value | None  # the second operand, likewise
    _left_input: float  # the first operand's number in the forward pass
    _right_input: float  # the second operand's
    _variadic: VariadicOperands | fused_dot.DotRecord  # replaces the four above for an op such as `dot`
    _comparison_mark: object  # unset or None until a comparison depends on this node: see comparison_log.py

    @property
    def op(self) -> Op | None:
        """The op that computed this Value, or None for a leaf."""
        return self._source_op

    @property
    def operands(self) -> tuple[Scalar, ...]:
        """The op's operands in order: Values and plain numbers."""
        if self._source_op is None:
            return ()
        if self._left is None and self._right is None:
            record = self._variadic
            return fused_dot.get_operands(record) if isinstance(record, list) else record.operands
        left = self._left_input if self._left is None else self._left
        if self._source_op.arity == 1:
            return (left,)
        return left, self._right_input if self._right is None else self._right

    @property
    def inputs(self) -> tuple[float, ...]:
        """The operands' numbers at the time of the forward pass."""
        if self._source_op is None:
            return ()
        if self._left is None and self._right is None:
            record = self._variadic
            return fused_dot.get_inputs(record) if isinstance(record, list) else record.inputs
        if self._source_op.arity == 1:
            return (self._left_input,)
        return self._left_input, self._right_input

    def partials(self) -> Sequence[float | None]:
        """Evaluate the op's partials at `inputs`. None marks an operand that was not taken."""
        return () if self._source_op is None else self._source_op.slopes_at(self.inputs, self._result)


# No node uses both `_right_input` and `_variadic`, so they share a slot.
Node._variadic = vars(Node)["_right_input"]

# Value validates every attribute assignment, which is slow. So a new Value is allocated as a plain Node,
# its slots are filled, and only then is its `__class__` set to Value.
allocate_node = cast("Callable[[], Value]", Node)


class VariadicOperands(NamedTuple):
    """The operand record of a node whose op is not unary or binary."""

    computed_operands: list[Value]  # the operands that are Values but not leaves
    operands: tuple[Scalar, ...]
    inputs: tuple[float, ...]


class Role(NamedTuple):
    """The function of a Value in the network or the array that created it."""

    kind: str  # "input", "weight", "bias", "net", "out", "target", "loss", or an array's "entry"
    label: str
    layer: int = 0  # counted from 1; it is 0 for inputs, targets and losses
    place: tuple[int, ...] = ()  # the index in its layer, from 0; a weight's is (neuron, input)
    origin: Any = None  # for an entry, its array's provenance, whose class is in the `arrays` package
