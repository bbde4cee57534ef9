"""Evaluate and differentiate a region, the ops that are contracted into one named node, on batches."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from ..chain_rule.contraction import accumulate_contribution
from ..core import ops
from ..core.autodiff import accumulate_derivatives, add_product, build_edges
from ..core.value import Value
from .batched_ops import Batch, are_scalars, evaluate_op, evaluate_partials
from .forward_pass import CANCELLATION_TOLERANCE, SUM_OPS, ForwardPass
from .mutations.mutation import Site

type Derivatives = dict[Value, Batch | None]  # None where the branch was not taken
type Tape = dict[Value, tuple[tuple[Batch, ...], Batch]]  # each op's inputs and result
type _Injector = Callable[[Site, Batch], Batch]
_EXACT_OPS = {ops.identity, ops.neg, ops.stabilizing_shift}  # their results need no rounding


def _skip_faults(site: Site, x: Batch) -> Batch:
    return x


def accumulate_product(total: Batch | None, adjoint: Batch, partial: Batch) -> Batch:
    """Return `total` + `adjoint` × `partial`. Scalar terms that cancel give exactly 0, as on paper."""
    if isinstance(total, np.ndarray) or isinstance(adjoint, np.ndarray) or isinstance(partial, np.ndarray):
        new_total: Batch = add_product(total, adjoint, partial)
        return new_total
    return accumulate_contribution(total, adjoint, partial)


def evaluate_region(
    forward_pass: ForwardPass,
    node: Value,
    operand_values: Mapping[Value, Batch],
    inject_faults: _Injector = _skip_faults,
    stores_products: bool = False,
) -> Tape:
    """Evaluate the ops contracted into `node` from `operand_values`, and return their tape.

    With `stores_products`, each product in a dot product is stored as an intermediate.
    """
    tape: Tape = {}
    environment = dict(operand_values)
    for inner_node in forward_pass.regions[node]:
        op = inner_node.op
        assert op is not None
        recorded_inputs = inner_node.inputs
        inputs = tuple([
            environment.get(operand, recorded_input) if isinstance(operand, Value) else recorded_input
            for operand, recorded_input in zip(inner_node.operands, recorded_inputs)
        ])  # fmt: skip
        result: Batch
        if op is ops.dot and stores_products:
            pair_count = len(inputs) // 2
            products = [
                inject_faults(("stored", "intermediate"), weight * x)
                for weight, x in zip(inputs[:pair_count], inputs[pair_count:])
            ]
            result = ops.total.forward(*products, *inputs[2 * pair_count :])
        elif are_scalars(inputs) and inputs == recorded_inputs:
            result = inner_node.result
        else:
            result = evaluate_op(op, inputs)
        if op in SUM_OPS and not inner_node.result and inner_node.operands:  # a sum that cancels stays 0
            result = result * (abs(result) > CANCELLATION_TOLERANCE * max(map(abs, recorded_inputs)))
        result = inject_faults(("op", op.name), result)
        tape[inner_node] = inputs, result
        if inner_node is not node and op not in _EXACT_OPS:
            result = inject_faults(("stored", "intermediate"), result)
        environment[inner_node] = result
    return tape


def differentiate_region(
    forward_pass: ForwardPass, node: Value, tape: Tape, out: Batch, inject_faults: _Injector = _skip_faults
) -> Derivatives:
    """Return the partials of `node` by its named operands, from the `tape` of its region.

    A rule that reads the result of `node`, such as out × (1 − out), receives `out`.
    """

    def compute_partials(inner_node: Value, operand_indices: Sequence[int]) -> list[Batch | None]:
        op = inner_node.op
        assert op is not None
        inputs, result = tape[inner_node]
        partials = evaluate_partials(op, inputs, out if inner_node is node else result, operand_indices)
        return [None if x is None else inject_faults(("op", op.name), x) for x in partials]

    adjoints: Derivatives = {node: 1.0}
    accumulate_derivatives(adjoints, build_edges(tape, compute_partials), accumulate_product)
    return {operand: adjoints[operand] for operand in forward_pass.full_graph.get_local_derivatives(node)}
