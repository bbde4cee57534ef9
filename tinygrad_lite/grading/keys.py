"""Parse keys such as "dE/dw5", "dw5", "δ_h1" or "step 2: new w5", in the notation of any course."""

import re
import unicodedata
from typing import Literal, NamedTuple

from ..chain_rule.path_analysis import PathAnalysis
from ..chain_rule.terms import factorize_derivative
from ..core.value import Value
from .forward_pass import ForwardPass

MAX_STEP_COUNT = 100
_STEP_PATTERN = re.compile(r"step\s*([0-9]{1,9})\s*[:,.]\s*(.+)", re.IGNORECASE)
_QUESTION_NUMBER_PATTERN = re.compile(r"^(?:Q?[0-9]+[.):]|\(?[a-z]\))\s+")
_PROMPT_PATTERN = re.compile(
    r"^(?:what\s+is|calculate|compute|find|enter)\s+(?:the\s+)?(?:value\s+of\s+)?", re.IGNORECASE
)
_NEW_VALUE_PATTERN = re.compile(r"(?:new|updated)[\s_]+(.+)|(.+?)(?:[\s_]+new|\s*[+⁺'′])", re.IGNORECASE)
_TERM_PATTERN = re.compile(r"term\s*([0-9])\s*(?:of|for)?\s*(.+)", re.IGNORECASE)
_FRACTION_PATTERN = re.compile(r"[dD∂𝜕δ](.+?)/\s*[dD∂𝜕δ](.+)")
_CHANGE_PATTERN = re.compile(r"(?:[Δ∆]|Delta)[\s_]*(.+)")
_DELTA_PATTERN = re.compile(r"(?:[δ𝛿]|delta)[\s_^]*(.*)")
_SHORTHAND_PATTERN = re.compile(
    r"(?:grad(?:ient)?(?:\s+of)?[\s_]+|[d∂∇]_?)(.+)|(.+?)[._\s]grad", re.IGNORECASE
)
_OUTPUT_ALIASES = ("e", "l", "c", "j", "f", "loss", "cost", "error")


class Quantity(NamedTuple):
    """The value of the node `name`, the derivative of `output_name` by it, or its change in an update.

    `step` counts from 0, so a "new" value is the value in the next step.
    """

    category: Literal["value", "derivative", "change"]
    name: str
    output_name: str = ""
    step: int = 0

    @property
    def requires_update(self) -> bool:
        return self.step > 0 or self.category == "change"


class Key(NamedTuple):
    """A parsed key. `abbreviation` is set for a gradient whose sign or scale differs between courses."""

    quantity: Quantity
    abbreviation: Literal["δ", "shorthand"] | None = None


def parse_key(raw_key: object, forward_pass: ForwardPass) -> Key:
    """Return the meaning in `forward_pass` of `raw_key`, which is a string or a Value."""
    graph = forward_pass.full_graph
    if isinstance(raw_key, Value):
        return Key(Quantity("value", graph.names[graph.find_node(forward_pass.resolve_value(raw_key))]))
    if not isinstance(raw_key, str):
        raise TypeError(f'expected keys such as "out_h1", "dE_total/dw5" or "new w5", got {raw_key!r:.60}')
    text = raw_key
    step = 0
    if text not in graph.nodes_by_name:
        text = text.strip("\N{ZERO WIDTH NO-BREAK SPACE}").strip().rstrip("=?: ")
        text = _QUESTION_NUMBER_PATTERN.sub("", text)
    if text not in graph.nodes_by_name:
        text = _PROMPT_PATTERN.sub("", text)
    if text not in graph.nodes_by_name and (match := _STEP_PATTERN.fullmatch(text)):
        text = match[2]
        step = int(match[1]) - 1
        if not 0 <= step < MAX_STEP_COUNT:
            raise ValueError(f"the key {raw_key!r} has step {match[1]}; expected 1 to {MAX_STEP_COUNT}")
    quantity, abbreviation = _KeyParser(forward_pass).parse_text(text)
    return Key(quantity._replace(step=quantity.step + step), abbreviation)


class _KeyParser:
    """Resolves the text of a key, without its step prefix, against the names in `forward_pass`."""

    def __init__(self, forward_pass: ForwardPass) -> None:
        self._forward_pass = forward_pass
        self._graph = forward_pass.full_graph
        self._output_name = forward_pass.output_name

    def parse_text(self, text: str) -> Key:
        """Return the key for the first notation that `text` matches."""
        if text in self._graph.nodes_by_name:
            return Key(Quantity("value", self._resolve_name(text)))
        if match := _FRACTION_PATTERN.fullmatch(text):
            return Key(Quantity("derivative", self._resolve_name(match[2]), self._resolve_name(match[1])))
        if name := self._find_name(text):
            return Key(Quantity("value", name))
        if match := _NEW_VALUE_PATTERN.fullmatch(text):
            return Key(Quantity("value", self._resolve_name(match[1] or match[2]), step=1))
        if match := _TERM_PATTERN.fullmatch(text):
            return Key(self._resolve_term(int(match[1]), self._resolve_name(match[2])))
        if match := _CHANGE_PATTERN.fullmatch(text):
            return Key(Quantity("change", self._resolve_name(match[1])))
        if match := _DELTA_PATTERN.fullmatch(text):
            return Key(Quantity("derivative", self._resolve_delta(match[1], text), self._output_name), "δ")
        if (match := _SHORTHAND_PATTERN.fullmatch(text)) and (name := self._find_name(match[1] or match[2])):
            return Key(Quantity("derivative", name, self._output_name), "shorthand")
        return Key(self._parse_identifier(text) or Quantity("value", self._resolve_name(text)))

    def _find_name(self, text: str) -> str | None:
        """Return the node name that `text` means. Case and underscores matter only to disambiguate."""
        names = self._graph.nodes_by_name
        normalized_text = "".join(unicodedata.normalize("NFKC", text).split())
        for spelling in (text, text.strip(), normalized_text):
            if spelling in names:
                return spelling
        is_output_alias = normalized_text.lower() in _OUTPUT_ALIASES
        if is_output_alias and len(normalized_text) == 1 and normalized_text.isupper():
            return self._output_name  # C is the cost, and never a node named `c`
        for canonicalize_name in (_strip_markup, _strip_markup_and_case):
            canonical_text = canonicalize_name(normalized_text)
            matching_names = [name for name in names if canonicalize_name(name) == canonical_text]
            if len(matching_names) == 1:
                return matching_names[0]
        return self._output_name if is_output_alias else None

    def _resolve_name(self, text: str) -> str:
        """Return the node name that `text` means, or raise ValueError with the nearest names."""
        return self._graph.names[self._graph.find_node(self._find_name(text) or text.strip())]

    def _resolve_term(self, term_number: int, name: str) -> Quantity:
        """Return factor `term_number`, from 1, of the chain rule for the gradient at the node `name`."""
        graph = self._forward_pass.graph
        terms = factorize_derivative(PathAnalysis(graph), graph.output, graph.find_node(name), 4, 0, 3)
        if not 1 <= term_number <= len(terms):
            raise ValueError(f"{name} has {len(terms)} term(s), so it has no term {term_number}")
        term = terms[term_number - 1]
        return Quantity("derivative", term.wrt, term.of)

    def _resolve_delta(self, subscript: str, key_text: str) -> str:
        """Return the name of the pre-activation whose gradient is δ with `subscript`."""
        graph = self._forward_pass.graph
        network = self._forward_pass.network
        names = self._graph.names
        nets_by_output = {
            node: next(iter(graph.get_local_derivatives(node)))
            for node in graph.named_nodes
            if network.is_activation(node)
        }
        nets_by_output |= {neuron.out: neuron.net for neuron in network.neurons}
        if name := self._find_name(subscript):
            node = self._graph.nodes_by_name[name]
            if node.op is None:
                raise ValueError(
                    f"{key_text!r:.60} could be a gradient or a change; write d{name} or Δ{name}"
                )
            return names[nets_by_output.get(node, node)]
        name_pattern = re.compile(rf"(?:net|out|[a-z]){re.escape(_strip_markup_and_case(subscript))}")
        matching_names = {
            names[net]
            for output, net in nets_by_output.items()
            if not subscript
            or any(name_pattern.fullmatch(_strip_markup_and_case(names[node])) for node in (net, output))
        }
        if len(matching_names) == 1:
            return matching_names.pop()
        message = (
            f"{key_text!r:.60} does not name one neuron; write the gradient out, as d{self._output_name}/d…"
        )
        if candidate_names := matching_names or {names[net] for net in nets_by_output.values()}:
            message += f" of one of {', '.join(sorted(candidate_names)[:6])}"
        raise ValueError(message)

    def _parse_identifier(self, text: str) -> Quantity | None:
        """Return the derivative that `text` names without a slash, such as dfdx or dL_dw, or None."""
        derivatives = {
            Quantity("derivative", name, output_name)
            for separator in re.finditer("[d∂]", text[:200])
            if text[0] in "d∂" and separator.start() > 1
            if (output_name := self._find_name(text[1 : separator.start()].removesuffix("_")))
            if (name := self._find_name(text[separator.end() :]))
        }
        if len(derivatives) > 1:
            raise ValueError(
                f"the key {text!r:.60} matches {len(derivatives)} derivatives; write it with a slash"
            )
        return derivatives.pop() if derivatives else None


def _strip_markup(name: str) -> str:
    return re.sub(r"[_{}^()]", "", unicodedata.normalize("NFKC", name))


def _strip_markup_and_case(name: str) -> str:
    return _strip_markup(name).lower()
