"""Trace a user-defined op, for which the compiler has no machine code.

The op's forward function is traced into built-in ops. The op itself is then emitted with that result as an
additional operand, so that differentiation still uses the user's partials.
"""

from collections.abc import Callable, Sequence
from functools import lru_cache

from ...core import ops
from ...core.op import Op
from ...transforms.eager import evaluate_rule
from ..errors import TraceError
from ..ir.program import Instruction, Operand, guard, round_to_float32
from .tracer import Tracer, TracerLevel, TracerOwner, wrap_operands

BUILTIN_OPS = {*ops.TABLE.values(), guard, round_to_float32}


def trace_user_op(
    trace: TracerOwner,
    op: Op,
    operands: Sequence[Operand],
    level: TracerLevel,
    trace_partials: Callable[[Instruction], None],
) -> Tracer:
    """Return a tracer of `level` for the user-defined `op` applied to `operands`.

    A result that depends on a captured Value may be differentiated after the call. `trace_partials` is
    called on its instruction, so that the guards cover the state that the partials read.
    """
    equivalent_op = next((builtin for builtin in BUILTIN_OPS if builtin.forward is op.forward), None)
    arguments = wrap_operands(trace, operands)
    try:
        forward_result = evaluate_rule(equivalent_op or op.forward, arguments, trace.create_variable)
        forward_operand, _ = trace.resolve_operand(forward_result)
        instruction = trace.emit(_make_passthrough_op(op), *operands, forward_operand)
        if level is TracerLevel.CAPTURED:
            trace_partials(instruction)
    except TraceError as error:
        trace.pending_error = TraceError(f"{error}\nTo compile op {op.name!r}, write it with tg. functions.")
        raise trace.pending_error from None
    return Tracer(trace, instruction, level)


@lru_cache(maxsize=256)
def _make_passthrough_op(op: Op) -> Op:
    """Return an op with the partials of `op` and one more operand, which it returns as its result."""
    operand_masks = op.takes or [lambda *_: True] * len(op.partials)
    # A partial receives the operands and then the result, so the additional operand is the last but one.
    partials = [lambda *args, partial=partial: partial(*args[:-2], args[-1]) for partial in op.partials]
    masks = [lambda *operands, mask=mask: mask(*operands[:-1]) for mask in operand_masks]
    return Op(
        f"user's {op.name}",
        lambda *operands: operands[-1],
        [*partials, lambda *_: 0.0],
        takes=[*masks, lambda *_: False],
        can_fail=False,
    )
