"""Differentiate and freeze a graph of eager Values. The compiler's trace does the same for tracers."""

from collections.abc import Callable, Sequence

from ..core import autodiff, fast_backward, fast_paths, ops
from ..core.context import get_context
from ..core.nan_diagnostics import warn_if_nan
from ..core.op import MaskedPartial, Op, Scalar
from ..core.value import Value, record_op
from .pytree import unwrap_value


class EagerInterpreter:
    """The eager implementation of the `Tracing` methods that transforms use. An instance serves one call.

    A leaf created before the instance is captured: the caller may differentiate with respect to it later.
    """

    def __init__(self) -> None:
        self._first_local_index = len(get_context().local_leaves or ())
        self._has_value_inputs = False

    def create_variable(self, number: Scalar) -> Value:
        """Return a new node equal to `number`. It is not a leaf, so it compares and copies as a number."""
        self._has_value_inputs |= isinstance(number, Value)
        return +number if isinstance(number, Value) else +Value(number)

    def _as_value(self, number: Scalar) -> Value:
        return number if isinstance(number, Value) else self.create_variable(number)

    def _has_captured_leaf(self, leaves: list[Value]) -> bool:
        creation_indices = get_context().local_leaves or {}
        return any(creation_indices.get(leaf, -1) < self._first_local_index for leaf in leaves)

    def unwrap_constants(self, numbers: list[Scalar]) -> Sequence[Scalar]:
        """Return `numbers` as floats, unless a gradient can flow from one of them to a captured leaf."""
        values = [number for number in numbers if isinstance(number, Value)]
        leaves = fast_paths.find_leaves(fast_backward.sort_topologically(values), values)
        return numbers if self._has_captured_leaf(leaves) else list(map(unwrap_value, numbers))

    def compute_jacobian(
        self, outputs: list[Scalar], inputs: list[Value]
    ) -> tuple[Sequence[Scalar], Sequence[Sequence[Scalar]]]:
        """Return the values of `outputs`, and for each a row of derivatives with respect to `inputs`.

        They are Values if they depend on a captured leaf or the point held a Value, and otherwise floats.
        """
        output_nodes = list(map(self._as_value, outputs))
        order = fast_backward.sort_topologically(output_nodes, skip=inputs)
        leaves = fast_paths.find_leaves(order, output_nodes)
        builds_graph = self._has_value_inputs or self._has_captured_leaf(leaves)
        rows: Sequence[Sequence[Scalar]]
        if len(output_nodes) == 1 and not builds_graph:  # the graph is local, so its `.grad` slots are free
            fast_paths.clear_grads(inputs)  # the function may have called backward() itself
            fast_backward.propagate_gradients(output_nodes[0], order)
            rows = [fast_paths.get_grads(inputs)]
            fast_paths.clear_grads(leaves)
        else:
            get_partials = _build_value_partials if builds_graph else autodiff.evaluate_partials
            edges = autodiff.build_edges(order, get_partials, inputs)
            rows = [
                [0.0 if derivative is None else derivative for derivative in row]
                for row in autodiff.compute_jacobian(output_nodes, inputs, edges)
            ]
        for output, row in zip(output_nodes, rows):
            derivatives = list(map(unwrap_value, row)) if builds_graph else row
            nan_inputs = [node for node, derivative in zip(inputs, derivatives) if derivative != derivative]
            warn_if_nan("a derivative of", output, nan_inputs)
        if builds_graph:
            return output_nodes, [list(map(self._as_value, row)) for row in rows]
        return fast_paths.get_numbers(output_nodes), rows

    def call_frozen(
        self, function: Callable[[list[Scalar]], list[Scalar]], arguments: list[Scalar]
    ) -> list[Scalar]:
        """Return `function(arguments)`, with every Value that does not depend on `arguments` as a constant.

        It records the function's graph a second time, with plain numbers in place of those Values.
        """
        arguments = [+x if isinstance(x, Value) else x for x in arguments]
        argument_nodes = [x for x in arguments if isinstance(x, Value)]
        copies: dict[Scalar, Scalar] = {node: node for node in argument_nodes}
        results = function(arguments)
        output_nodes = [x for x in results if isinstance(x, Value)] if copies else []
        for node in fast_backward.sort_topologically(output_nodes, skip=argument_nodes):
            operands = tuple(map(copies.get, node.operands, node.inputs))
            if node.op is not None and any(isinstance(operand, Value) for operand in operands):
                copies[node] = record_op(node.op, operands, node.result).named(node.label)
        return [copies.get(x, x.data) if isinstance(x, Value) else x for x in results]


def evaluate_rule[Result](
    rule: Callable[..., Result], operands: Sequence[object], lift: Callable[[float], object]
) -> Result:
    """Return `rule(*operands)` with IEEE 754 semantics.

    If Python's arithmetic raises on a float operand, as in 1 / 0, the rule runs again after `lift` has
    converted each float to a graph node.
    """
    try:
        return rule(*operands)
    except ArithmeticError, TypeError:
        return rule(*[lift(operand) if type(operand) is float else operand for operand in operands])


def build_graph_partials(
    op: Op,
    operands: Sequence[object],
    out: Value,
    operand_indices: list[int],
    lift: Callable[[float], object],
) -> list[MaskedPartial]:
    """Return `op.build_partials(operands, out, operand_indices)`, using `lift` as `evaluate_rule` does."""

    def build_real_partials(*rule_operands: object) -> list[MaskedPartial]:
        partials = op.build_partials(rule_operands, out, operand_indices)
        if any(type(partial) is complex for partial, _ in partials):
            raise ArithmeticError
        return partials

    return evaluate_rule(build_real_partials, operands, lift)


def _build_value_partials(node: Value, operand_indices: list[int]) -> list[Scalar | None]:
    """Return the partials of the computed `node` as graphs, so that they can be differentiated again."""
    assert node.op is not None
    operands = [
        operand if isinstance(operand, float) else _restore_forward_number(operand, number)
        for operand, number in zip(node.operands, node.inputs)
    ]
    out = _restore_forward_number(node, node.result)
    partials = build_graph_partials(node.op, operands, out, operand_indices, lambda x: +Value(x))
    return [partial for partial, _ in partials]


def _restore_forward_number(node: Value, number: float) -> Value:
    """Return `node`, or if its `.data` is no longer the forward pass's `number`, an identity op with that."""
    return node if node.data == number else record_op(ops.identity, (node,), number)
