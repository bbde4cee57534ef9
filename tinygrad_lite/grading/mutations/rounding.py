"""Mutations that round intermediate results too coarsely."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from ...chain_rule.notation import format_count
from ..batched_ops import Batch
from ..forward_pass import ForwardPass
from .mutation import FaultContext, Mutation, Site


@dataclass(frozen=True, eq=False)
class _RoundingFault:
    """Rounds to `digits` significant digits if `counts_significant`, and otherwise to that many decimals."""

    digits: int
    counts_significant: bool

    @property
    def description(self) -> str:
        return format_count(self.digits, "significant digit" if self.counts_significant else "decimal")

    def __call__(self, x: Batch, context: FaultContext) -> Batch:
        biased_x = x + 1e-13 * x  # so that a tie rounds away from zero, as by hand
        if not self.counts_significant:
            return np.round(biased_x, self.digits)
        unit = 10.0 ** (np.floor(np.log10(np.where(x == 0, 1, np.abs(x)))) + 1 - self.digits)
        rounded_x: Batch = np.round(biased_x / unit) * unit
        return rounded_x


_ROUNDING_FAULTS = [
    *(_RoundingFault(digits, counts_significant=False) for digits in (2, 3, 4, 1, 5, 6, 9)),
    *(_RoundingFault(digits, counts_significant=True) for digits in (2, 3, 4, 5, 6)),
]


def keeps_three_digits(mutation: Mutation) -> bool:
    """Return whether `mutation` only rounds, to three or more decimals or significant digits."""
    return all(isinstance(fault, _RoundingFault) and fault.digits >= 3 for fault in mutation.faults.values())


def iterate_rounding_mutations(forward_pass: ForwardPass) -> Iterator[Mutation]:
    """Yield a mutation for each precision, and each set of numbers in `forward_pass` that students round."""
    names = forward_pass.graph.names
    network = forward_pass.network
    activations = [
        node
        for node in forward_pass.graph.named_nodes[:-1]
        if node.op is not None and network.is_neuron_output(node)
    ]
    output_nodes = set(network.output_nodes)  # a list would compare Values by number
    values: Site = ("stored", "value")
    intermediates: Site = ("stored", "intermediate")
    partials: Site = ("stored", "partial")
    derivatives: Site = ("stored", "derivative")
    site_groups: list[list[Site]] = [
        [values],
        [(*values, names[node]) for node in activations],
        [(*values, names[node]) for node in activations if node not in output_nodes],
        [values, partials],
        [values, partials, derivatives],
        [derivatives],
        [partials],
        [partials, derivatives],
        [partials, *((*derivatives, names[node]) for node in network.output_nodes)],
        [values, intermediates, partials, derivatives],
        [values, derivatives],
    ]
    for fault in _ROUNDING_FAULTS:
        description = f"numbers were rounded to {fault.description} along the way"
        for sites in site_groups:
            yield Mutation("rounding", description, dict.fromkeys(sites, fault))
