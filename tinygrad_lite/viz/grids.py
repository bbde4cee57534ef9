"""Draw an array: as a table of numbers if it is small, and as a heatmap if it is large."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..chain_rule.notation import format_number
from . import style
from .markup import Attributes, build_cell, build_table, build_text_cell

MAX_NUMERIC_SHAPE = (6, 5)
MAX_HEATMAP_SHAPE = (20, 32)
MAX_HEATMAP_SIZE = (80, 160)  # height and width, in points
MAX_HEATMAP_CELL_SIZE = 14  # points
HEATMAP_LEGEND = (
    "Green is above 0 and purple below. Of a large array, evenly spaced rows and columns are shown."
)
_POSITIVE_RGB = np.array([0, 104, 55])
_NEGATIVE_RGB = np.array([118, 42, 131])


class SizedMarkup(NamedTuple):
    """A table, and its estimated size in points."""

    markup: str
    width: float
    height: float


def needs_heatmap(values: NDArray[np.float64]) -> bool:
    return any(length > limit for length, limit in zip(_reshape_to_matrix(values).shape, MAX_NUMERIC_SHAPE))


def build_grid(
    values: NDArray[np.float64], highlight_mask: NDArray[np.bool], digits: int, text_color: str
) -> SizedMarkup:
    """Draw `values`, with the entries highlighted where `highlight_mask` is true."""
    values = _reshape_to_matrix(values)
    highlight_mask = _reshape_to_matrix(highlight_mask)
    if needs_heatmap(values):
        return _build_heatmap(values, highlight_mask, text_color)
    text_rows = [[format_number(x, digits) for x in row] for row in values.tolist()]
    column_widths = [style.estimate_cell_width(column) + 8 for column in zip(*text_rows)]
    cell_rows = [
        [
            build_text_cell(
                text,
                style.HIGHLIGHT_COLOR if is_highlighted else text_color,
                style.HIGHLIGHT_FILL if is_highlighted else "",
                bold=is_highlighted,
                width=width,
                align="right" if values.shape[1] > 1 else "center",
            )
            for text, is_highlighted, width in zip(text_row, mask_row, column_widths)
        ]
        for text_row, mask_row in zip(text_rows, highlight_mask.tolist())
    ]
    return SizedMarkup(build_table(*cell_rows), sum(column_widths), 20 * len(cell_rows))


def _reshape_to_matrix[Scalar: np.generic](array: NDArray[Scalar]) -> NDArray[Scalar]:
    """Merge all axes of `array` but the last into rows."""
    return array.reshape(-1, array.shape[-1]) if array.ndim else array.reshape(1, 1)


def _build_heatmap(
    values: NDArray[np.float64], highlight_mask: NDArray[np.bool], text_color: str
) -> SizedMarkup:
    """Draw a cell per block of `values`, in the colour of its first entry, and a caption with the scale."""
    row_bins, column_bins = (
        np.array_split(np.arange(length), min(length, limit))
        for length, limit in zip(values.shape, MAX_HEATMAP_SHAPE)
    )
    max_magnitude = float(np.abs(values[np.isfinite(values)]).max(initial=0))
    cell_height = min(MAX_HEATMAP_CELL_SIZE, MAX_HEATMAP_SIZE[0] // len(row_bins))
    cell_width = min(MAX_HEATMAP_CELL_SIZE, MAX_HEATMAP_SIZE[1] // len(column_bins))

    def build_heatmap_cell(rows: NDArray[np.intp], columns: NDArray[np.intp]) -> str:
        attributes: Attributes = {
            "bgcolor": _compute_heatmap_color(values[rows[0], columns[0]], max_magnitude),
            "width": cell_width,
            "height": cell_height,
        }
        if highlight_mask[np.ix_(rows, columns)].any():
            attributes.update({"border": 1, "color": style.HIGHLIGHT_COLOR})
        return build_cell(**attributes)

    heatmap = build_table(
        *([build_heatmap_cell(rows, columns) for columns in column_bins] for rows in row_bins),
        cellpadding=0,
        border=1,
        color=style.MUTED_LINE_COLOR,
    )
    caption = f"up to ±{format_number(max_magnitude, 2)}" if max_magnitude else "all 0"
    if not np.isfinite(values).all():
        caption += ", black is not finite"
    width = cell_width * len(column_bins) + 6  # with the border and padding
    height = cell_height * len(row_bins) + 6
    markup = build_table(
        build_cell(heatmap, fixedsize="true", width=width, height=height),
        build_text_cell(caption, text_color, font_size=12),
    )
    return SizedMarkup(markup, max(width, style.estimate_cell_width([caption])), height + 20)


def _compute_heatmap_color(x: float, max_magnitude: float) -> str:
    """Return white for `x` = 0, full colour at ±`max_magnitude`, and black if `x` is not finite."""
    if not np.isfinite(x):
        return "#000000"
    intensity = np.sqrt(abs(x) / max_magnitude) if max_magnitude else 0.0
    rgb = 255 + intensity * ((_POSITIVE_RGB if x > 0 else _NEGATIVE_RGB) - 255)
    return "#" + bytes(rgb.round().astype(np.uint8)).hex()
