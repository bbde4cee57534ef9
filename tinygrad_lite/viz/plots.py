"""Matplotlib plots. Each draws on `ax`, or on a new figure if `ax` is None, and returns the figure."""

from collections import defaultdict
from collections.abc import Iterable

import numpy as np
from numpy.typing import ArrayLike, NDArray
lazy from matplotlib import colormaps
lazy from matplotlib.axes import Axes
lazy from matplotlib.colors import ListedColormap
lazy from matplotlib.figure import Figure

from ..chain_rule.contraction import ContractedGraph
from ..chain_rule.groups import NodeGroup
from ..chain_rule.network import Network
from ..chain_rule.path_analysis import PathAnalysis
from ..core.floats import check_index_alignment
from ..core.value import Value
from ..nn import History, Module
from ..nn.columns import reorder_columns
from ..plotting import get_display_figure, get_or_create_axes
from ..transforms.tables import as_array

_MARKERS = "os^Dv<>PX*"  # so that colour is not the only cue
_GRID_RESOLUTION = 150  # points per axis
_MAX_MARKER_COUNT = 60


def plot_loss(history: History, ax: Axes | None = None, label: str | None = None) -> Figure:
    """Plot the loss per epoch, as `history.plot()` does."""
    if not isinstance(history, History):
        raise TypeError(f"expected the History that nn.fit returns for history, got {type(history).__name__}")
    return history.plot(ax, label)


def plot_decision_boundary(
    model: Module, X: ArrayLike, y: ArrayLike, ax: Axes | None = None, *, threshold: float | None = None
) -> Figure:
    """Shade the plane by the class that the two-input `model` predicts, and scatter `X` by its targets `y`.

    A single output is split at `threshold`. By default that is 0 if the lower class's outputs are well
    below 0, as logits and hinge scores are, and otherwise halfway between the two targets.
    """
    check_index_alignment(X, y, "X and y")
    points = as_array(reorder_columns(X, getattr(model, "_columns", None), "X"), "X")
    targets = as_array(y, "y")
    if points.ndim != 2 or points.shape[1] != 2 or not len(points) or targets.shape[:1] != points.shape[:1]:
        raise ValueError(
            "expected X of shape (n, 2) and y with a target per row, "
            f"got shapes {points.shape} and {targets.shape}"
        )
    labels = targets.ravel() if targets.size == len(points) else targets.argmax(axis=1)
    margin = np.where(np.ptp(points, axis=0) > 0, 0.15 * np.ptp(points, axis=0), 1)
    grid_axes = np.linspace(points.min(axis=0) - margin, points.max(axis=0) + margin, _GRID_RESOLUTION).T
    grid_x, grid_y = np.meshgrid(*grid_axes)
    outputs = model.predict(np.column_stack([grid_x.ravel(), grid_y.ravel()]))
    if outputs.ndim == 1:
        classes = np.unique(labels)
        if len(classes) != 2:
            raise ValueError(f"a model with one output separates 2 classes, and y has {len(classes)}")
        if threshold is None:
            threshold = (
                0.0 if _has_signed_scores(model, points[labels == classes[0]]) else float(classes.mean())
            )
        predicted_indices = (outputs > threshold).astype(int)
    else:
        classes = np.arange(outputs.shape[1])
        if not np.isin(labels, classes).all():
            raise ValueError(f"expected class indices from 0 to {classes[-1]} in y, or one-hot rows")
        predicted_indices = outputs.argmax(axis=1)
    ax = get_or_create_axes(ax)
    colors = [colormaps["tab10"](class_index % 10) for class_index in range(len(classes))]
    ax.imshow(
        predicted_indices.reshape(grid_x.shape),
        origin="lower",
        extent=(grid_x.min(), grid_x.max(), grid_y.min(), grid_y.max()),
        aspect="auto",
        cmap=ListedColormap(colors),
        vmin=-0.5,
        vmax=len(classes) - 0.5,
        alpha=0.22,
    )
    for class_index, label in enumerate(classes):
        class_points = points[labels == label]
        ax.scatter(
            class_points[:, 0],
            class_points[:, 1],
            color=colors[class_index],
            marker=_MARKERS[class_index % len(_MARKERS)],
            s=22,
            label=f"class {label:g}",
        )
    ax.set(xlabel="input 1", ylabel="input 2")
    ax.legend()
    return get_display_figure(ax)


def _has_signed_scores(model: Module, lower_class_points: NDArray[np.float64]) -> bool:
    """Whether the output of `model` is a logit or a hinge score, whose sign gives the class."""
    return bool(model.predict(lower_class_points).mean() < -0.25) or hasattr(model, "predict_proba")


def plot_gradient_sizes(
    output: Value,
    groups: Iterable[Value | Module | Iterable[Value]] | None = None,
    ax: Axes | None = None,
    label: str | None = None,
) -> Figure:
    """Plot the size of the gradient of `output` per layer or time step, to show vanishing gradients.

    Each of `groups` is a Value, several Values or a module, and gives one point on a log scale: the root
    mean square of their gradients. By default a group is the `net` values at one depth. It needs no
    `backward()`.
    """
    node_lists = [] if groups is None else [_list_group_nodes(group) for group in groups]
    graph = ContractedGraph(output, keep_nodes=[node for nodes in node_lists for node in nodes])
    if groups is None:
        node_lists = _group_nets_by_depth(graph)
    if not node_lists or not all(node_lists):
        raise ValueError(
            f"expected one or more non-empty groups, got group sizes {list(map(len, node_lists))}"
        )
    paths = PathAnalysis(graph)
    gradient_sizes = [
        NodeGroup([graph.find_node(node, "groups") for node in nodes], paths).gradient_rms
        for nodes in node_lists
    ]
    ax = get_or_create_axes(ax)
    marker = "o" if len(gradient_sizes) <= _MAX_MARKER_COUNT else None
    ax.plot(range(1, len(gradient_sizes) + 1), gradient_sizes, marker=marker, markersize=4, label=label)
    ax.set(xlabel="layer or time step, from the input", ylabel="size of the gradient")
    ax.set_yscale("log" if any(size > 0 for size in gradient_sizes) else "linear")
    ax.xaxis.get_major_locator().set_params(integer=True)  # type: ignore[call-arg]
    if label is not None:
        ax.legend()
    return get_display_figure(ax)


def _list_group_nodes(group: Value | Module | Iterable[Value]) -> list[Value]:
    if isinstance(group, Value):
        return [group]
    return group.parameters() if isinstance(group, Module) else list(group)


def _group_nets_by_depth(graph: ContractedGraph) -> list[list[Value]]:
    """Group the `net` nodes of `graph`, or all computed nodes if it has none, by depth, deepest first."""
    nodes_by_depth = defaultdict(list)
    for node in Network(graph).net_nodes or [node for node in graph.named_nodes if node.op is not None]:
        nodes_by_depth[graph.depths[node]].append(node)
    return [nodes_by_depth[depth] for depth in sorted(nodes_by_depth, reverse=True)]
