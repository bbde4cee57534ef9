"""A mutation models one mistake, as faults that change the numbers at some sites of a calculation.

A site is a tuple of strings, in which `node` and `operand` are the names of nodes:

    ("input", node, operand)     the number that `node` reads from `operand`
    ("value", node)              the result of `node`
    ("partial", node, operand)   the local derivative of `node` by `operand`
    ("adjoint", node)            the gradient of the loss at `node`
    ("op", op_name)              every result and partial of that op
    ("weight_change",)           every weight's change in an update
    ("early_update",)            0, or 1 if weights are updated during the backward pass
    ("optimizer_state",)         every number of the optimiser's state
    ("step_count",)              the optimiser's step count
    ("stored", category)         every number of that category, as it is written down for later use
    ("stored", category, node)   the same, for one node

The categories are in `STORED_CATEGORIES`.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Protocol

from ..batched_ops import Batch

# An "intermediate" is a product, or the result of an op that has no name.
STORED_CATEGORIES = "leaf", "value", "intermediate", "partial", "derivative", "change"


class FaultContext(Protocol):
    """What a fault may read of the calculation so far, for the hypotheses that include the fault."""

    def get_value(self, name: str) -> Batch:
        """Return the forward value of the node `name`, or NaN if it has none yet."""

    def evaluate_activation(self, name: str, operand_name: str, x: Batch) -> Batch:
        """Return the value of the node `name` if its only operand, `operand_name`, were `x`."""

    def evaluate_activation_partial(self, name: str, operand_name: str, x: Batch, out: Batch) -> Batch:
        """Return the partial of the node `name` by `operand_name`, from the input `x` and result `out`."""


type Site = tuple[str, ...]
type Fault = Callable[[Batch, FaultContext], Batch]  # maps the number at a site to the wrong number


@dataclass(frozen=True, eq=False)
class Mutation:
    """One mistake. A mutation with no `faults` does not apply to the graph, and is skipped."""

    cause: str  # a key of `catalogue.CAUSE_SUMMARIES`
    description: str  # completes "This gives your digits: …" in a report
    faults: Mapping[Site, Fault] = field(repr=False)
    rarity: int = 0  # 0 for the most common mistakes, which are tested first


def make_constant_fault(constant: float) -> Fault:
    return lambda x, context: constant


def make_scaling_fault(factor: float) -> Fault:
    return lambda x, context: factor * x


def make_substitution_fault(name: str) -> Fault:
    """Return a fault that replaces a number with the forward value of the node `name`."""
    return lambda x, context: context.get_value(name)
