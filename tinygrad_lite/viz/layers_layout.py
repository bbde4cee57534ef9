"""Position the cards of the "layers" view. Lengths are in points, and y increases upwards.

Computed arrays run from left to right in columns, which wrap into rows. Parameters sit above the first
column that uses them.
"""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence

from ..chain_rule.matrices.blocks import Block
from .grids import SizedMarkup
from .layout import Point

COLUMN_GAP = 68
STACKED_CARD_GAP = 12
PARAMETER_GAP = 16
WRAPPED_ROW_RESERVE = 130  # for parameters, in each row but the first, which starts with the input


def compute_card_positions(
    cards: Mapping[Block, SizedMarkup],
    sources: Mapping[Block, Sequence[Block]],
    input_block: Block,
    page_width: float,
) -> dict[Block, Point]:
    """Return the centre of each of `cards`, which are in topological order.

    `sources` holds the blocks that each block is computed from. Every leaf but `input_block` is a parameter.
    """
    levels: dict[Block, int] = {}
    for block in cards:
        levels[block] = max((levels[source] + 1 for source in sources.get(block, ())), default=0)
    columns: dict[int, list[Block]] = defaultdict(list)
    parameters: dict[int, list[Block]] = defaultdict(list)
    for block in cards:
        if sources.get(block) or block is input_block:
            columns[levels[block]].append(block)
        else:
            parameters[min(levels[user] for user in sources if block in sources[user])].append(block)
    column_widths = {level: max(cards[block].width for block in columns[level]) for level in sorted(columns)}
    column_heights = {
        level: sum(cards[block].height + STACKED_CARD_GAP for block in columns[level]) for level in columns
    }

    positions = {}
    row_top = 0.0
    for row in _wrap_columns(column_widths, page_width):
        parameters_height = max(
            (cards[block].height + COLUMN_GAP for level in row for block in parameters[level]), default=0
        )
        columns_height = max(column_heights[level] for level in row)
        columns_top = row_top - parameters_height
        column_left = 0.0
        parameter_left = -math.inf
        for level in row:
            center_x = column_left + column_widths[level] / 2
            card_top = columns_top - (columns_height - column_heights[level]) / 2
            for block in columns[level]:
                positions[block] = center_x, card_top - cards[block].height / 2
                card_top = card_top - cards[block].height - STACKED_CARD_GAP
            if parameters[level]:
                parameters_width = sum(cards[block].width + PARAMETER_GAP for block in parameters[level])
                parameter_left = max(parameter_left, center_x - parameters_width / 2)
            for block in parameters[level]:
                card = cards[block]
                positions[block] = parameter_left + card.width / 2, columns_top + COLUMN_GAP + card.height / 2
                parameter_left = parameter_left + card.width + PARAMETER_GAP
            column_left += column_widths[level] + COLUMN_GAP
        row_top -= parameters_height + columns_height + COLUMN_GAP / 2
    return positions


def _wrap_columns(column_widths: dict[int, float], page_width: float) -> list[list[int]]:
    """Split the levels in `column_widths` greedily into rows that fit `page_width`."""
    rows: list[list[int]] = [[]]
    for level, width in column_widths.items():
        available_width = page_width - sum(column_widths[previous] + COLUMN_GAP for previous in rows[-1])
        if len(rows) > 1:
            available_width -= WRAPPED_ROW_RESERVE
        if rows[-1] and width > available_width:
            rows.append([])
        rows[-1].append(level)
    return rows
