"""Reference: `Value`, a float that records which op computed it and from which operands.

Each op creates one Value that references its operands, so the result of a calculation holds the whole
graph. A Value that no op computed, such as an input or a weight, is a leaf.
"""

from typing import NoReturn, Self

import numpy as np

from . import comparison_log, fast_backward, operators, ops, slots
from .context import get_context
from .floats import as_float, resolve_clip_bounds
from .node import Node, Role, VariadicOperands, allocate_node
from .op import Op, Scalar
from .value_protocols import ValueProtocols, as_label


def record_op(op: Op, operands: tuple[Scalar, ...], result: float | None = None) -> Value:
    """One step of the forward pass: evaluate `op` on `operands`, and return a node that records the call.

    If `result` is given, it replaces the evaluation.
    """
    inputs = tuple([x if isinstance(x, float) else x._number for x in operands])
    node = allocate_node()
    node._number = node._result = op.evaluate(*inputs) if result is None else result
    # The rest stores the op, the operands and the inputs in the slots that node.py lists.
    node._source_op = op
    node._grad = 0.0
    node._left = node._right = node._label = node._role = node._comparison_mark = None
    if op.arity in (1, 2):
        node._left = None if isinstance(operands[0], float) else operands[0]
        node._left_input = inputs[0]
        if op.arity == 2:
            node._right = None if isinstance(operands[1], float) else operands[1]
            node._right_input = inputs[1]
    else:
        computed_operands = [x for x in operands if not isinstance(x, float) and x._source_op]
        node._variadic = VariadicOperands(computed_operands, operands, inputs)
    node.__class__ = Value
    return node


class Value(Node, operators.Operators, ops.Methods, ValueProtocols):
    """A number that records how it was computed.

    >>> x = Value(3.0, label="x")
    >>> (x * x).backward()
    >>> x.grad
    6.0
    """

    __slots__ = ()

    def __init__(self, data: float | np.number, label: str = "") -> None:
        slots.initialize_leaf(self, data, label if type(label) is str else as_label(label))

    def backward(self) -> None:
        """Add ∂self/∂leaf to every leaf's `.grad`. A computed Value's `.grad` is overwritten."""
        fast_backward.backward(self)

    # Data, gradient and label. While `tg.jit` traces a function, each access is reported to the trace.

    @property
    def data(self) -> float:
        """The number, as a Python float."""
        if (trace := get_context().trace) is not None:
            return trace.read_data(self)  # type: ignore[return-value]  # a tracer that acts as a float
        if self._source_op is not None:
            comparison_log.record_data_read(self)
        return self._number

    @data.setter
    def data(self, data: float) -> None:
        self._check_write("data")
        # The product is a new float object, by whose identity comparison_log.py detects the assignment.
        slots.set_number(self, as_float(data) * 1.0)

    @property
    def result(self) -> float:
        """The op's result in the forward pass. For a leaf, its current data."""
        return self.data if self._source_op is None else self._result

    @property
    def grad(self) -> float:
        """The derivative of the output with respect to this Value, once `backward()` has run."""
        self._record_read("grad")
        return self._grad

    @grad.setter
    def grad(self, grad: float) -> None:
        self._check_write("grad")
        slots.set_grad(self, grad)

    @property
    def label(self) -> str:
        """The name of this Value in derivations and pictures."""
        self._record_read("label")
        if self._label is not None:
            return self._label
        return "" if self._role is None else self._role.label

    @label.setter
    def label(self, label: str) -> None:
        slots.set_label(self, label)
        get_context().record_labeled_values([self])

    def named(self, label: str) -> Self:
        """Set the `label` of this Value, and return the Value."""
        slots.set_label(self, as_label(label))
        get_context().record_labeled_values([self])
        return self

    @property
    def role(self) -> Role | None:
        """The function of this Value in an `nn` model or an array, or None."""
        return self._role

    def _record_read(self, attribute_name: str) -> None:
        if (trace := get_context().trace) is not None:
            trace.record_attribute_read(self, attribute_name)

    def _check_write(self, attribute_name: str) -> None:
        if (trace := get_context().trace) is not None:
            trace.check_attribute_write(self, attribute_name)

    # Ops. operators.py generates the operators, and methods such as `exp`, from the op table.

    def _apply(self, op: Op, operands: tuple[Scalar, ...]) -> Value | bool:
        trace = get_context().trace
        return record_op(op, operands) if trace is None else trace.apply_op(op, operands)

    def leaky_relu(self, slope: Value | float = 0.01) -> Value:
        """Return this Value if it is positive, else `slope` times it."""
        result: Value = ops.leaky_relu(self, slope)
        return result

    def clip(self, low: Value | float | None = None, high: Value | float | None = None) -> Value:
        """Return this Value limited to [`low`, `high`]. None means no bound."""
        result: Value = ops.clip(self, *resolve_clip_bounds(low, high))
        return result

    def detach(self) -> Value:
        """Return a Value with the same data, through which no gradient flows."""
        context = get_context()
        if context.trace is not None:
            return context.trace.detach_value(self)
        leaf = Value(self._number)
        slots.set_result(leaf, self._number)
        # Inside `tg.grad` the result must compare by number, whereas two leaves compare by identity.
        return +leaf if context.derivative_depth else leaf


operators.bind_value_class(Value)


class SymbolicValue(Value):
    """The base class of a Value that has no number, such as the compiler's tracer."""

    __slots__ = ()

    def _reject_slot_read(self) -> NoReturn:
        """Raise the error for eager code that reads the number or the op of this node."""
        raise NotImplementedError

    _number = _source_op = property(lambda self: self._reject_slot_read())
