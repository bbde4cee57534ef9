"""Decide which leaves an update changes, from the user's arguments or by inference from the graph."""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NoReturn

from ..arrays.array import Array
from ..chain_rule.notation import format_list
from ..core.value import Value
from .exercise import UpdateRule
from .forward_pass import ForwardPass
from .forward_runner import ForwardRunner

# Matches the end of w5, w_h1 or Wxh, but not of `wage`.
_SUBSCRIPT_PATTERN = r"(?![^\W\d_]{3})(?:[\W\d_]|[hoxyijkl]\b|[hoxyijkl]{1,2}[\W\d_]|$)"
_LABEL_PATTERNS = {
    "weight": re.compile(rf"(weights?|theta|[wθω]){_SUBSCRIPT_PATTERN}", re.IGNORECASE),
    "bias": re.compile(rf"(bias|biases|b){_SUBSCRIPT_PATTERN}", re.IGNORECASE),
    "input": re.compile(rf"(inputs?|targets?|labels?|[xiyt]){_SUBSCRIPT_PATTERN}", re.IGNORECASE),
}


@dataclass
class WeightCandidates:
    """The acceptable selections of weights to update, with the default first."""

    selections: dict[str, tuple[str, ...]]  # weight names, by the note that identifies them in a verdict
    ambiguous_names: list[str] = field(default_factory=list)  # leaves that may also be weights
    is_reliable: bool = True  # whether a wrong answer may be reported despite `ambiguous_names`

    def raise_ambiguity_error(self) -> NoReturn:
        selected_names = [name for names in self.selections.values() for name in names]
        candidate_names = list(dict.fromkeys([*selected_names, *self.ambiguous_names]))
        raise ValueError(
            "the graph does not record which of its leaves are trained. The candidates are "
            f"{format_list(candidate_names, 12)}. Name those to update with weights=[…], or with "
            "--weights on the command line"
        )


def list_weight_references(argument: object) -> list[object]:
    """Flatten `argument`, which is one or several Values, labels, arrays or layers, to Values and labels."""
    if isinstance(argument, (str, Array)) or not isinstance(argument, Iterable):
        return list_weight_references([argument])
    references: list[object] = []
    for element in argument:
        if isinstance(element, Array):
            references.extend(element.cells.flat)
        elif hasattr(element, "neurons"):
            references.extend(element.parameters())
        else:
            references.append(element)
    return [reference for reference in references if not isinstance(reference, float)]


def resolve_weight_names(
    runner: ForwardRunner, references: Sequence[object], update_rule: UpdateRule
) -> tuple[str, ...]:
    """Return the names of the leaves in `references`. Raise ValueError unless they can all be updated."""
    graph = runner.original_pass.full_graph
    used_references = [
        reference for reference in references if not isinstance(reference, Value) or reference in graph.names
    ]
    nodes = list(
        dict.fromkeys(graph.find_node(reference, "weights") for reference in used_references or references)
    )
    if not nodes:
        raise ValueError("expected one or more weights, got none")
    for node in nodes:
        if node.op is not None:
            raise ValueError(
                f"{graph.names[node]} is computed from other values, so gradient descent cannot update it"
            )
        if update_rule.optimizer is not None and node not in update_rule.initial_states:
            raise ValueError(f"the weight {graph.names[node]} is not in optimizer.params")
    if not any(node in runner.original_pass.graph.names for node in nodes):
        raise ValueError(f"the loss does not depend on any of the weights, such as {graph.names[nodes[0]]}")
    return tuple(graph.names[node] for node in nodes)


def infer_weights(forward_pass: ForwardPass, answered_names: Collection[str]) -> WeightCandidates:
    """Infer the weights of `forward_pass` from the roles that `nn` recorded and from conventional labels.

    `answered_names` are the leaves whose new values were submitted, which are always updated.
    """
    leaves = {name: node for node, name in forward_pass.full_graph.names.items() if node.op is None}
    recorded_roles = {name: forward_pass.network.get_recorded_role(node) for name, node in leaves.items()}
    roles = _infer_roles(leaves, recorded_roles, answered_names)
    weight_names = tuple(name for name in leaves if roles[name] == "weight" or name in answered_names)
    parameter_names = tuple(name for name in leaves if roles[name] == "bias" or name in weight_names)
    if weight_names == parameter_names or any(roles[name] == "bias" for name in answered_names):
        selections = {"": parameter_names}
    else:
        selections = {
            ", with the biases fixed": weight_names,
            ", with the biases updated too": parameter_names,
        }
    if answered_names and all(set(answered_names) != set(names) for names in selections.values()):
        selections[", with only the weights that you give updated"] = tuple(answered_names)
    ambiguous_names = [name for name in leaves if roles[name] is None and name not in answered_names]
    is_reliable = bool(answered_names) or not ambiguous_names or "weight" in recorded_roles.values()
    return WeightCandidates(selections, ambiguous_names, is_reliable)


def _infer_roles(
    leaves: Mapping[str, Value], recorded_roles: Mapping[str, str | None], answered_names: Collection[str]
) -> dict[str, str | None]:
    """Map each name in `leaves` to its role in `recorded_roles`, or else to the one its label implies."""
    roles = {name: recorded_roles[name] or _match_label_role(leaf.label) for name, leaf in leaves.items()}
    # Next to a `w`, a `weight` or a `theta` may be an input, such as a mass or an angle.
    weight_prefixes = {
        name: match[1].lower()
        for name, leaf in leaves.items()
        if not recorded_roles[name] and (match := _LABEL_PATTERNS["weight"].match(leaf.label))
    }
    if len(set(weight_prefixes.values())) > 1 or "weight" in recorded_roles.values():
        trusted_prefixes = {prefix for name, prefix in weight_prefixes.items() if name in answered_names} or {
            "w"
        }
        roles |= {name: None for name, prefix in weight_prefixes.items() if prefix not in trusted_prefixes}
    if "weight" not in roles.values():  # in x² + y², or a·x + b, no label is reliable
        return dict.fromkeys(roles)
    return roles


def _match_label_role(label: str) -> str | None:
    return next((role for role, pattern in _LABEL_PATTERNS.items() if pattern.match(label)), None)
