"""The setup and the return value that all Matplotlib plots share."""

from functools import partial

lazy from IPython.display import display
lazy from matplotlib import get_backend, pyplot
lazy from matplotlib.axes import Axes
lazy from matplotlib.figure import Figure


def get_or_create_axes(ax: Axes | None) -> Axes:
    """Return `ax`, or the axes of a new pyplot figure if `ax` is None."""
    if ax is None:
        return pyplot.subplots(figsize=(5.5, 3.6), layout="constrained")[1]
    if not hasattr(ax, "plot"):
        raise TypeError(f"expected Matplotlib axes for ax, got {type(ax).__name__}")
    return ax


def get_display_figure(ax: Axes) -> Figure:
    """Return the figure of `ax`, set up so that Jupyter displays it once.

    Jupyter displays every open figure when a cell ends, and would display it again as the cell's result.
    """
    figure = ax.figure.figure
    if "inline" in get_backend() and figure.canvas.manager is not None:
        figure._ipython_display_ = partial(_display_and_close_figure, figure)  # type: ignore[attr-defined]
    return figure


def _display_and_close_figure(figure: Figure) -> None:
    del figure._ipython_display_  # type: ignore[attr-defined]
    display(figure)
    pyplot.close(figure)
