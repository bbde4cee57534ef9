"""Fast path: backward.py specialised to a node's slots. `Value.backward()` runs this.

The tests check that both give the same order and the same gradients. The loops type their nodes as `Any`:
a node's op determines which slots are set, and checking that again would slow every node down.
"""

import math
from collections.abc import Sequence
from itertools import filterfalse, repeat
from typing import TYPE_CHECKING, Any

from . import ops
from .context import get_context
from .fused_dot import BIAS, FIRST_WEIGHT, X_NUMBERS, XS
from .nan_diagnostics import warn_if_nan
from .slots import UNREACHED, set_grad

if TYPE_CHECKING:
    from .value import Value


def sort_topologically(outputs: Sequence[Value], skip: Sequence[Value] = ()) -> list[Value]:
    """Return `topological_order(*outputs, skip=skip)`. Here `skip` must not contain duplicates."""
    order: dict[Value, None] = dict.fromkeys(skip) if skip else {}
    stack: list[Any] = [None]
    for output in reversed(outputs):
        if output._source_op is not None:
            stack.append(output)
    # Entry 0 of a variadic record lists the computed operands. A layer's neurons share that list, so
    # remembering the latest one avoids pushing it for each neuron.
    pushed_operands = None
    node = stack.pop()
    while node is not None:
        if (left := node._left) is not None and left._source_op is not None and left not in order:
            stack.append(node)
            node = left
        elif (right := node._right) is not None and right._source_op is not None and right not in order:
            x, y = right._left, right._right
            if (
                x is None
                or (x._source_op is not None and x not in order)
                or (y is not None and y._source_op is not None and y not in order)
            ):
                stack.append(node)
                node = right
            else:  # the operands of `right` are already sorted, as for each product in a sum
                order[right] = order[node] = None
                node = stack.pop()
        elif left is not None or right is not None or node in order:
            order[node] = None
            node = stack.pop()
        elif node._variadic[0] is not pushed_operands:
            pushed_operands = node._variadic[0]
            stack += (node, *filterfalse(order.__contains__, reversed(pushed_operands)))
            node = stack.pop()
        else:
            order[node] = None
            # The layer's other neurons are each a unary op on a dot whose operands are already sorted.
            while (node := stack.pop()) is not None and node._right is None:
                dot = node._left
                if dot is None or not dot._source_op or dot._left is not None or dot._right is not None:
                    break
                if dot._variadic[0] is not pushed_operands:
                    break
                order[dot] = order[node] = None
    return [*order][len(skip) :] if skip else [*order]


def propagate_gradients(output: Value, order: Sequence[Any]) -> bool:
    """Accumulate the gradient of `output` directly into `.grad`, in the reverse of the topological `order`.

    Return True if the output and all contributions were finite, so that no gradient can have become NaN.
    """
    any(map(set_grad, [node for node in order if node._grad is not UNREACHED], repeat(UNREACHED)))
    set_grad(output, output._grad + 1.0)
    checksum = output._number  # stays finite if every term added to it is finite
    add, mul, relu = ops.add, ops.mul, ops.relu
    for node in reversed(order):
        if (grad := node._grad) is UNREACHED:
            continue
        op, left, right = node._source_op, node._left, node._right
        if op is add:
            if left is not None:
                set_grad(left, left._grad + grad)
            if right is not None:
                set_grad(right, right._grad + grad)
        elif op is mul:
            checksum += grad * node._result  # a product's partials are finite if its result is
            if left is not None:
                set_grad(left, left._grad + grad * node._right_input)
            if right is not None:
                set_grad(right, right._grad + grad * node._left_input)
        elif op is relu:
            if node._left_input > 0:
                set_grad(left, left._grad + grad)
        elif op.arity == 1:
            if (partial := op.float_partials[0](node._left_input, node._result)) is not None:
                set_grad(left, left._grad + grad * partial)
                checksum += grad * partial
        elif op.arity == 2:
            x, y, out = node._left_input, node._right_input, node._result
            if left is not None and (partial := op.float_partials[0](x, y, out)) is not None:
                set_grad(left, left._grad + grad * partial)
                checksum += grad * partial
            if right is not None and (partial := op.float_partials[1](x, y, out)) is not None:
                set_grad(right, right._grad + grad * partial)
                checksum += grad * partial
        elif type(record := node._variadic) is list:  # a neuron: see fused_dot.py
            xs, x_numbers, bias = record[XS], record[X_NUMBERS], record[BIAS]
            is_finite = grad - grad == 0
            input_count = len(xs)
            i = FIRST_WEIGHT
            for x in xs:
                if (number := x_numbers[i - FIRST_WEIGHT]) or not is_finite:  # after a ReLU, half are 0
                    set_grad(weight := record[i], weight._grad + grad * number)
                set_grad(x, x._grad + grad * record[input_count + i])
                i += 1
            if bias is not None:
                set_grad(bias, bias._grad + grad)
            checksum += grad * node._result
        else:
            for operand, partial in zip(record.operands, op.slopes_at(record.inputs, node._result)):
                if partial is not None and type(operand) is not float:
                    set_grad(operand, operand._grad + grad * partial)
                    checksum += grad * partial
    return math.isfinite(checksum)


def backward(output: Value) -> None:
    """Backpropagate from `output`, and warn if it or a leaf's gradient is NaN."""
    if (trace := get_context().trace) is not None:
        trace.check_attribute_write(output, "grad")
    order = sort_topologically((output,))
    if not propagate_gradients(output, order):
        leaves = (x for node in order for x in node.operands if not isinstance(x, float) and x.op is None)
        warn_if_nan("backward() from", output, (leaf for leaf in leaves if math.isnan(leaf._grad)))
