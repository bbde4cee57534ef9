"""The "neurons" view: a circle per neuron and a box per weight, as a textbook draws a network."""

from collections import defaultdict
from functools import cached_property
from itertools import chain

from ..chain_rule.network import NeuronNodes
from ..chain_rule.notation import format_count, format_number
from ..core.value import Value
from . import style
from .figure import Figure
from .markup import build_table, build_text_cell
from .scene import Scene, get_natural_sort_key, is_weighted_sum

MAX_WEIGHT_COUNT = 64
MAX_LAYER_COUNT = 6
MAX_AUTO_LAYER_COUNT = 3  # past this, view="auto" selects another view
# Lengths in points.
NEURON_DIAMETER = 112
INPUT_DIAMETER = 68
INPUT_SPACING = 84
WEIGHT_BOX_HEIGHT = 46


class NeuronView:
    """Draws the neurons of `scene.network` in layers. Check `is_drawable` before calling `draw`."""

    def __init__(self, scene: Scene) -> None:
        self._scene = scene
        self._graph = scene.graph
        self._neurons = scene.network.neurons if len(scene.graph.named_nodes) < 4 * MAX_WEIGHT_COUNT else []
        self._neuron_outputs = {neuron.out for neuron in self._neurons}
        self._layer_numbers: dict[Value | float, int] = {}  # by a neuron's `out`; the inputs are layer 0
        self._layers: dict[int, list[NeuronNodes]] = defaultdict(list)
        self._inputs_by_id: dict[str, Value | float] = {}
        for neuron in self._neurons:
            sources = [source for _, source in neuron.connections]
            layer_number = 1 + max(self._layer_numbers.get(source, 0) for source in sources)
            self._layer_numbers[neuron.out] = layer_number
            self._layers[layer_number].append(neuron)
            for source in sources:
                if source not in self._neuron_outputs:
                    self._inputs_by_id[self._get_source_id(source)] = source

    def _get_source_id(self, source: Value | float) -> str:
        if isinstance(source, Value):
            return self._scene.get_node_id(source)
        return "c" + source.hex().encode().hex()

    def is_drawable(self) -> bool:
        """Whether the picture would be complete: each weight used once, and no other input to a neuron."""
        weights = [weight for neuron in self._neurons for weight, _ in neuron.connections]
        parameters = [parameter for neuron in self._neurons for parameter, _ in neuron.weighted_inputs]
        return (
            0 < len(weights) == len(set(weights)) <= MAX_WEIGHT_COUNT
            and len(self._layers) <= MAX_LAYER_COUNT
            and not any(isinstance(source, Value) and source.op for source in self._inputs_by_id.values())
            and all(
                self._graph.get_local_derivatives(neuron.net).keys() <= set(chain(*neuron.weighted_inputs))
                for neuron in self._neurons
            )
            and not any(self._get_source_id(parameter) in self._inputs_by_id for parameter in parameters)
            and any(len(neuron.weighted_inputs) > 1 for neuron in self._neurons)
            and not any(map(self._scene.network.is_parameter, self._loss_nodes))
            and None not in self._bias_signs.values()
        )

    def is_small(self) -> bool:
        """Whether the view is drawable and fits the page width."""
        return self.is_drawable() and len(self._layers) <= MAX_AUTO_LAYER_COUNT

    @cached_property
    def _bias_signs(self) -> dict[NeuronNodes, list[int] | None]:
        return {neuron: self._scene.network.find_bias_signs(neuron) for neuron in self._neurons}

    @cached_property
    def _thresholds(self) -> set[Value]:
        """The biases that are subtracted."""
        return {
            bias
            for neuron, signs in self._bias_signs.items()
            for bias, sign in zip(neuron.biases, signs or ())
            if sign < 0
        }

    @cached_property
    def _loss_nodes(self) -> list[Value]:
        """The named nodes between the last neurons and the output, which are not drawn."""
        drawn_nodes = {self._graph.output, *self._scene.caption_targets}
        for neuron in self._neurons:
            members = neuron.net, neuron.out, *chain(*neuron.weighted_inputs)
            drawn_nodes.update(member for member in members if isinstance(member, Value))
        return [node for node in self._graph.named_nodes if node not in drawn_nodes]

    def describe_omissions(self) -> str:
        if not self._loss_nodes:
            return ""
        return f"It leaves out {format_count(len(self._loss_nodes), 'value')} of the loss."

    def draw(self, note: str = "") -> Figure:
        """Return the figure, with `note` as its first caption."""
        scene = self._scene
        figure = Figure("neurons", layout="nop2", splines="line", outputorder="edgesfirst")
        if self._has_skip_connections():  # let Graphviz route the edges around the layers in between
            figure.digraph.attr(splines="true", esep="+4")
        self._add_inputs(figure, max(map(_compute_layer_height, self._layers.values())))
        right_edge = INPUT_DIAMETER / 2
        for layer_number in sorted(self._layers):
            right_edge = self._add_layer(figure, self._layers[layer_number], right_edge)
        if self._graph.output not in self._neuron_outputs:
            self._add_loss_card(figure, right_edge)
        name = scene.output_name
        legend = f"grad = ∂{name}/∂(weight), δ = ∂{name}/∂net. A weight's grad is its neuron's δ × its input."
        biases = [bias for neuron in self._neurons for bias in neuron.biases]
        if len(set(biases)) < len(biases):
            legend += " A shared bias is shown at each of its neurons, with its whole grad."
        figure.set_footer(scene.build_panels(), [scene.format_output_caption(), legend], note)
        return figure

    def _has_skip_connections(self) -> bool:
        return any(
            self._layer_numbers.get(source, 0) < self._layer_numbers[neuron.out] - 1
            for neuron in self._neurons
            for _, source in neuron.connections
        )

    def _add_inputs(self, figure: Figure, min_height: float) -> None:
        """Add a circle per input, sorted by name and spread over at least `min_height`."""
        scene = self._scene
        lines_by_id = {}
        for input_id, source in self._inputs_by_id.items():
            if isinstance(source, Value):
                lines_by_id[input_id] = [scene.format_name(source), scene.format_value(source)]
            else:
                lines_by_id[input_id] = ["input", format_number(source, scene.digits)]
        height = max(min_height, INPUT_SPACING * len(lines_by_id))
        input_ids = sorted(lines_by_id, key=lambda input_id: get_natural_sort_key(lines_by_id[input_id][0]))
        for row, input_id in enumerate(input_ids):
            y = height * (0.5 - (row + 0.5) / len(input_ids))
            is_highlighted = self._inputs_by_id[input_id] is scene.wrt
            _add_circle(figure, input_id, lines_by_id[input_id], 0, y, INPUT_DIAMETER, is_highlighted)

    def _add_layer(self, figure: Figure, neurons: list[NeuronNodes], left_edge: float) -> float:
        """Add a column of weight boxes and a column of `neurons` after `left_edge`. Return the right edge."""
        neurons = sorted(neurons, key=lambda neuron: neuron.net.role.place if neuron.net.role else ())
        box_width = style.estimate_cell_width(
            line
            for neuron in neurons
            for weight, _ in neuron.weighted_inputs
            for line in self._format_weight_lines(weight)
        )
        box_x = left_edge + (60 if len(self._layers) > 2 else 106) + box_width / 2
        circle_x = box_x + box_width / 2 + 24 + NEURON_DIAMETER / 2
        top = _compute_layer_height(neurons) / 2
        for neuron in neurons:
            height = _compute_neuron_height(neuron)
            self._add_neuron_circle(figure, neuron, circle_x, top - height / 2)
            self._add_weight_boxes(figure, neuron, box_width, box_x, top - height / 2)
            top -= height
        return circle_x + NEURON_DIAMETER / 2

    def _add_loss_card(self, figure: Figure, left_edge: float) -> None:
        """Add the output's card, with an edge from each neuron that feeds more than other neurons."""
        scene = self._scene
        output = self._graph.output
        output_id = scene.get_node_id(output)
        x = left_edge + 34 + scene.estimate_card_width(output) / 2
        figure.add_node(output_id, scene.build_card(output), pos=f"{x:.0f},0")
        nets = {neuron.net for neuron in self._neurons}
        for neuron in self._neurons:
            if not nets.issuperset(self._graph.users[neuron.out]):
                _add_edge(
                    figure, scene.get_node_id(neuron.out), output_id, neuron.out in scene.highlighted_nodes
                )

    def _format_weight_lines(self, weight: Value) -> tuple[str, str]:
        scene = self._scene
        prefix = "subtract " if weight in self._thresholds else ""
        value_line = f"{prefix}{scene.format_name(weight)} = {scene.format_value(weight)}"
        return value_line, f"grad {scene.format_gradient(weight)}"

    def _add_neuron_circle(self, figure: Figure, neuron: NeuronNodes, x: float, y: float) -> None:
        scene = self._scene
        has_separate_net = neuron.net is not neuron.out
        lines = [scene.format_title(neuron.out).removeprefix("out_")]
        if has_separate_net:
            lines.append(f"net {scene.format_value(neuron.net)}")
        lines.append(f"out {scene.format_value(neuron.out)}")
        if has_separate_net or is_weighted_sum(self._graph.find_region(neuron.net)):
            lines.append(f"δ {scene.format_gradient(neuron.net)}")
        is_highlighted = neuron.net in scene.highlighted_nodes or neuron.out in scene.highlighted_nodes
        _add_circle(figure, scene.get_node_id(neuron.out), lines, x, y, NEURON_DIAMETER, is_highlighted)

    def _add_weight_boxes(
        self, figure: Figure, neuron: NeuronNodes, width: int, x: float, center_y: float
    ) -> None:
        """Add a box for each weight and bias of `neuron`, with edges from its input and to the neuron."""
        scene = self._scene
        neuron_id = scene.get_node_id(neuron.out)
        for row, (weight, source) in enumerate(neuron.weighted_inputs):
            is_wrt = weight is scene.wrt
            is_highlighted = is_wrt or (isinstance(source, Value) and source in scene.highlighted_nodes)
            value_line, gradient_line = self._format_weight_lines(weight)
            label = build_table(
                build_text_cell(value_line, bold=is_wrt),
                build_text_cell(gradient_line, style.GRADIENT_COLOR, style.GRADIENT_FILL, width=width),
                border=2 if is_wrt else 1,
                color=style.HIGHLIGHT_COLOR if is_highlighted else style.MUTED_LINE_COLOR,
                bgcolor=style.WHITE,
                cellpadding=1,
            )
            box_id = f"{neuron_id}_{row}"
            y = center_y + WEIGHT_BOX_HEIGHT * ((len(neuron.weighted_inputs) - 1) / 2 - row)
            figure.add_node(box_id, label, pos=f"{x:.0f},{y:.0f}")
            _add_edge(figure, f"{box_id}:e", neuron_id, is_highlighted)
            if source is not None:
                source_port = f"{self._get_source_id(source)}:e"
                _add_edge(figure, source_port, f"{box_id}:w", is_highlighted and not is_wrt, arrowhead="none")


def _compute_neuron_height(neuron: NeuronNodes) -> int:
    return max(NEURON_DIAMETER, WEIGHT_BOX_HEIGHT * len(neuron.weighted_inputs)) + 22


def _compute_layer_height(neurons: list[NeuronNodes]) -> int:
    return sum(map(_compute_neuron_height, neurons))


def _add_circle(
    figure: Figure, node_id: str, lines: list[str], x: float, y: float, diameter: int, is_highlighted: bool
) -> None:
    """Add a circle at (`x`, `y`) whose title is the first of `lines`."""
    title, *body_lines = lines
    cells = [
        build_text_cell(line, style.GRADIENT_COLOR if line.startswith("δ ") else style.TEXT_COLOR)
        for line in body_lines
    ]
    figure.add_node(
        node_id,
        build_table(build_text_cell(title, bold=True), *cells, cellpadding=1),
        pos=f"{x:.0f},{y:.0f}",
        shape="circle",
        fixedsize="true",
        width=f"{diameter / 72:.2f}",  # inches
        style="filled",
        fillcolor=style.WHITE,
        color=style.HIGHLIGHT_COLOR if is_highlighted else style.MUTED_COLOR,
        penwidth="2.5" if is_highlighted else "1",
    )


def _add_edge(figure: Figure, tail: str, head: str, is_highlighted: bool, **attributes: str) -> None:
    figure.digraph.edge(
        tail, head, **attributes, **(style.HIGHLIGHTED_EDGE_ATTRIBUTES if is_highlighted else {})
    )
