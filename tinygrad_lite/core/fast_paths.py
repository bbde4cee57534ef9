"""Fast path: bulk operations on Values. Other packages use these, and never a node's slots."""

from collections import deque
from collections.abc import Callable, Iterable, Sequence
from itertools import repeat
from typing import Any

from . import ops, slots
from .context import get_context
from .fused_dot import BIAS_NUMBER, FIRST_WEIGHT, DotRecord, pack_operands
from .node import Role, VariadicOperands, allocate_node
from .op import Op, Rule, Scalar
from .slots import UNREACHED
from .slots import set_label as set_label
from .slots import set_role as set_role
from .value import Value, record_op

# (weights, bias, activation, (role of the dot product, role of the output))
type Neuron = tuple[Sequence[Scalar], Any, Rule | None, tuple[Role, Role]]


# These getters bypass the trace and the comparison log, unlike `.data` and `.grad`.


def get_number(node: Value) -> float:
    return node._number


def get_grad(node: Value) -> float:
    return node._grad


def get_numbers(values: Iterable[Value]) -> list[float]:
    return [value._number for value in values]


def get_grads(values: Iterable[Value]) -> list[float]:
    return [value._grad for value in values]


def is_detached_leaf(node: Value, number: float) -> bool:
    """Whether `detach` created `node`, with `number` as its data."""
    return node.op is None and getattr(node, "_result", None) == number


def set_numbers(values: Sequence[Value], numbers: Iterable[float]) -> None:
    """Assign `numbers` to the `.data` of `values`."""
    _assign_all(values, "data", slots.set_number, numbers)


def set_grads(values: Sequence[Value], grads: Iterable[float]) -> None:
    """Assign `grads` to the `.grad` of `values`."""
    _assign_all(values, "grad", slots.set_grad, grads)


def clear_grads(values: Sequence[Value]) -> None:
    _assign_all(values, "grad", slots.set_grad, repeat(0.0))


def _assign_all(
    values: Sequence[Value],
    attribute_name: str,
    set_slot: Callable[[Value, float], None],
    numbers: Iterable[float],
) -> None:
    if (trace := get_context().trace) is not None:
        for value in values:
            trace.check_attribute_write(value, attribute_name)
    # No Python code runs inside this loop, so Ctrl-C cannot leave only some of the values changed.
    deque(map(set_slot, values, numbers), maxlen=0)


def find_leaves(order: Iterable[Value], outputs: Iterable[Value] = ()) -> list[Value]:
    """Return the leaves among `outputs` and among the operands of the nodes in `order`."""
    leaves = {output for output in outputs if output._source_op is None}
    for node in order:
        if (left := node._left) is not None and left._source_op is None:
            leaves.add(left)
        if (right := node._right) is not None and right._source_op is None:
            leaves.add(right)
        if left is None and right is None:
            leaves.update([x for x in node.operands if not isinstance(x, float) and x._source_op is None])
    return list(leaves)


def apply_neurons(neurons: Iterable[Neuron], xs: Sequence[Value]) -> list[Value]:
    """Return `activation(dot(weights, xs, bias))` for each of `neurons`, reading `xs` only once.

    A neuron whose activation is None returns the dot product.
    """
    is_eager = get_context().trace is None
    input_count = len(xs)
    shared_xs = tuple(xs)
    x_numbers = get_numbers(xs) if is_eager else []
    computed_operands = [x for x in xs if x._source_op] if is_eager else []
    indexed_numbers = list(enumerate(x_numbers, FIRST_WEIGHT + input_count))  # faster than zip
    outputs = []
    for weights, bias, activation, (dot_role, output_role) in neurons:
        if len(weights) != input_count:
            raise ValueError(f"Neuron expected {len(weights)} input(s), got {input_count}")
        # The loop replaces the second copy of the weights by their numbers.
        record: DotRecord = [computed_operands, shared_xs, x_numbers, bias, None, *weights, *weights]
        can_fuse = is_eager  # it also requires every parameter to be a leaf
        total = 0.0
        try:
            for i, x in indexed_numbers:
                if (weight := record[i])._source_op is not None:
                    can_fuse = False
                record[i] = number = weight._number
                total += number * x
            if can_fuse and bias is not None:
                record[BIAS_NUMBER] = number = bias._number
                total += number
                can_fuse = bias._source_op is None
        except AttributeError:  # a parameter is a plain number
            can_fuse = False

        if can_fuse:
            dot = allocate_node()
            dot._variadic = record
            dot._source_op = ops.dot
            dot._role = dot_role
            dot._grad = UNREACHED
            dot._number = dot._result = total
            dot._left = dot._right = dot._label = None
            dot.__class__ = Value
        else:
            dot = ops.dot(*pack_operands(weights, xs, bias))
            set_role(dot, dot_role)

        if is_eager and type(activation) is Op and activation.arity == 1:
            output = allocate_node()
            output._source_op = activation
            output._role = output_role
            output._grad = UNREACHED
            output._left = dot
            output._left_input = total = dot._number
            output._number = output._result = activation.evaluate(total)
            output._right = output._label = None
            output.__class__ = Value
        elif activation is None:
            output = dot
        else:
            # A function may return its argument or an existing Value, so `+` makes a new node for the role.
            output = activation(dot) if type(activation) is Op else +activation(dot)
            set_role(output, output_role)
        outputs.append(output)
    get_context().record_labeled_values(outputs)
    return outputs


def record_multi_output_op(outputs: Iterable[tuple[Op, float]], operands: tuple[Scalar, ...]) -> list[Value]:
    """Return a node for each (op, result) in `outputs`. The nodes share one record of `operands`."""
    inputs = tuple([x if isinstance(x, float) else x._number for x in operands])
    computed_operands = [x for x in operands if not isinstance(x, float) and x._source_op]
    record = VariadicOperands(computed_operands, operands, inputs)
    nodes = [record_op(op, (), result) for op, result in outputs]
    deque(map(slots.set_variadic, nodes, repeat(record)), maxlen=0)
    return nodes
