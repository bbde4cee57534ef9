"""`tg.draw`: select a view that stays readable, and draw it."""

from ..chain_rule.contraction import ContractedGraph
from ..chain_rule.matrices.form import form_of
from ..chain_rule.notation import format_count, validate_digits
from ..core.value import Value
from .figure import Figure
from .graph_view import GraphView, create_compact_view
from .layers_view import MAX_ARRAY_COUNT, LayersView, create_layers_view
from .neuron_view import NeuronView
from .path_view import draw_path
from .scene import Scene
from .summary_view import draw_summary

VIEWS = ("auto", "graph", "path", "neurons", "layers", "full")


def draw(output: Value, wrt: object = None, view: str = "auto", *, digits: int = 4) -> Figure:
    """Draw the graph of `output` with its gradients, and highlight the terms of ∂output/∂wrt.

    `wrt` is a Value, an array, a label or an `nn.Layer`. `view` is "graph" (the named values), "path" (one
    derivative's terms), "neurons", "layers" (whole arrays, the default for a graph of them) or "full"
    (every op). Past 60 values, the default is a smaller view that counts what it omits. It needs no
    `backward()`, and neither reads nor changes `.grad`.
    """
    if view not in VIEWS:
        raise ValueError(f"expected one of {', '.join(VIEWS)} as the view, got {view!r}")
    if view == "path" and wrt is None:
        raise ValueError('view="path" shows the terms of one derivative, so it needs a wrt')
    graph = ContractedGraph(output, keep_nodes=[wrt], name_all=view == "full")
    digits = validate_digits(digits)
    if (layers_view := create_layers_view(graph, wrt, view, digits)) is not None:
        return layers_view.draw()
    scene = Scene(graph, None if wrt is None else graph.find_node(wrt), digits)
    if view == "path":
        return draw_path(scene)
    fallback_reason = ""
    if view == "full":
        if (full_view := GraphView(scene, is_full=True)).is_drawable():
            return full_view.draw()
        scene = Scene(ContractedGraph(output, keep_nodes=[scene.wrt]), scene.wrt, digits)
        fallback_reason = (
            f"Unfolded, the {format_count(len(graph.named_nodes), 'value')} are too many to read."
        )
    elif view == "layers":
        fallback_reason = f"Layers need a graph of up to {MAX_ARRAY_COUNT} arrays, or of `nn`'s layers."
    elif view == "neurons":
        if (neuron_view := NeuronView(scene)).is_drawable():
            return neuron_view.draw(neuron_view.describe_omissions())
        fallback_reason = (
            "Neurons need one row through a small network whose sums add weight × input, each weight once."
        )
    graph_view = create_compact_view(scene)
    if graph_view.is_small() or (view == "graph" and graph_view.is_drawable()):
        return graph_view.draw(" ".join([fallback_reason, *_describe_omissions(scene, graph_view)]).strip())
    return _draw_large_graph(scene, fallback_reason)


def _describe_omissions(scene: Scene, graph_view: GraphView) -> list[str]:
    """Return sentences that count the nodes of `scene` that have no card in `graph_view`."""
    graph = scene.graph
    merged_count = len(graph.named_nodes) - len(graph_view.graph.named_nodes)
    unnamed_leaf_count = sum(not node.op and node not in graph.names for node in graph.forward_values)
    counts_by_description = {
        "that the next card only copies": merged_count,
        "with no label, taken as constant": unnamed_leaf_count,
    }
    return [
        f"It leaves out {format_count(count, 'value')} {description}."
        for description, count in counts_by_description.items()
        if count
    ]


def _draw_large_graph(scene: Scene, fallback_reason: str) -> Figure:
    """Draw the first of the path, neurons, layers and summary views that suits `scene`."""
    node_count = format_count(len(scene.graph.named_nodes), "named value")
    note_prefix = f"{fallback_reason} {node_count} would not fit a page, so".lstrip()
    if scene.wrt is not None:
        return draw_path(
            scene, f"{note_prefix} this shows only the terms for {scene.format_name(scene.wrt)}."
        )
    if (neuron_view := NeuronView(scene)).is_small():
        note = f"{note_prefix} this shows neurons, without the local derivatives."
        return neuron_view.draw(f"{note} {neuron_view.describe_omissions()}".strip())
    matrix_form = form_of(scene.graph)
    if matrix_form is not None and (layers_view := LayersView(matrix_form, scene.digits)).is_drawable():
        return layers_view.draw()
    return draw_summary(scene, f"{note_prefix} they are summed up in groups.")
