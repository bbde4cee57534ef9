"""A layered graph layout whose columns wrap into horizontal bands, so that it fits the page width.

Graphviz cannot wrap, so node positions and edge splines are computed here. Lengths are in points, and y
increases downwards. A column's depth counts from the output's, so depth decreases from left to right.
"""

from collections import defaultdict
from dataclasses import dataclass, field
from itertools import pairwise
from typing import NamedTuple

type Point = tuple[float, float]
CARD_GAP = 10
EDGE_GAP = 7
BAND_GAP = 22
LABEL_HEIGHT = 24
MIN_COLUMN_GAP = 30
MAX_COLUMN_GAP = 50


@dataclass(eq=False)
class Box:
    """A card, or a dummy node of zero size where the edges from one card cross a column."""

    depth: int
    width: float = 0
    height: float = 0
    pin_offsets: list[float] = field(default_factory=list)  # from `y` to where each edge enters
    sources: list[Box] = field(default_factory=list)  # one per pin
    is_bias: bool = False  # placed after the other boxes that have the same users
    label_width: float = 0  # of the name that marks its edges where they enter a new band
    x: float = 0  # of the centre
    y: float = 0


class _Wrapping(NamedTuple):
    """A division of columns into `bands`, each a descending range of depths."""

    cost: float
    bands: list[range]


class Layout:
    """Sets `x` and `y` of each of `cards`, and sorts its `sources` from top to bottom.

    `continuation_labels` lists where to name a source card, at the point where its edges enter a new band.
    """

    def __init__(self, cards: list[Box], page_width: float) -> None:
        self._dummies: dict[tuple[Box, int], Box] = {}  # by source card and depth
        self._columns: list[list[Box]] = [[] for _ in range(max(card.depth for card in cards) + 1)]
        self._source_cards = {card: card for card in cards}  # also gets an entry for each dummy
        self._users: dict[Box, dict[Box, None]] = defaultdict(dict)
        for card in cards:
            self._columns[card.depth].append(card)
            for source in card.sources:
                for left_box, right_box in pairwise(self._route_edge(source, card)):
                    self._users[left_box][right_box] = None
        for column in self._columns[1:]:
            self._sort_column(column)
            self._assign_vertical_positions(column)
        for card in cards:
            card.sources.sort(key=lambda source: self._route_edge(source, card)[-2].y)
        self._column_widths = [max(box.width for box in column) for column in self._columns]
        self._column_right_edges: dict[int, float] = {}
        self._wrap_waypoints: dict[Box, list[Point]] = {}  # from the end of a band to the start of the next
        self.continuation_labels: list[tuple[Box, Point]] = []
        bands = self._split_into_bands(page_width)
        self._position_bands(bands, self._choose_column_gap(bands, page_width))

    def _route_edge(self, source: Box, card: Box) -> list[Box]:
        """Return one box per column from `source` to `card`. All edges from `source` share its dummies."""
        route = [source]
        for depth in range(source.depth - 1, card.depth, -1):
            if (source, depth) not in self._dummies:
                dummy = Box(depth, label_width=source.label_width)
                self._dummies[source, depth] = dummy
                self._columns[depth].append(dummy)
                self._source_cards[dummy] = source
            route.append(self._dummies[source, depth])
        return [*route, card]

    def _compute_barycenter(self, box: Box) -> float:
        """Return the mean y of the users of `box`."""
        return sum(user.y for user in self._users[box]) / len(self._users[box])

    def _sort_column(self, column: list[Box]) -> None:
        """Sort `column` by barycenter. Among ties a bias is last, or in the middle if it is shared."""
        boxes_by_barycenter: dict[float, list[Box]] = defaultdict(list)
        for box in sorted(column, key=lambda box: box.is_bias):
            tied_boxes = boxes_by_barycenter[round(self._compute_barycenter(box), 3)]
            is_shared_bias = box.is_bias and len(self._users[box]) > 1
            tied_boxes.insert(len(tied_boxes) // 2 if is_shared_bias else len(tied_boxes), box)
        column[:] = [box for _, tied_boxes in sorted(boxes_by_barycenter.items()) for box in tied_boxes]

    def _assign_vertical_positions(self, column: list[Box]) -> None:
        """Put each box as near its barycenter as it can be without overlap, by pooling adjacent violators."""
        offsets = [0.0]  # of each box from the first, if the column were packed tightly
        for upper_box, lower_box in pairwise(column):
            gap = CARD_GAP if upper_box.height or lower_box.height else EDGE_GAP
            offsets.append(offsets[-1] + (upper_box.height + lower_box.height) / 2 + gap)
        pools: list[
            tuple[float, int]
        ] = []  # boxes that touch: the sum of their ideal shifts, and their count
        for box, offset in zip(column, offsets):
            shift_sum = self._compute_barycenter(box) - offset
            box_count = 1
            while pools and pools[-1][0] / pools[-1][1] > shift_sum / box_count:
                previous_sum, previous_count = pools.pop()
                shift_sum += previous_sum
                box_count += previous_count
            pools.append((shift_sum, box_count))
        shifts = [shift_sum / box_count for shift_sum, box_count in pools for _ in range(box_count)]
        for box, shift, offset in zip(column, shifts, offsets):
            box.y = shift + offset

    def _get_column(self, depth: int) -> list[Box]:
        """Return the column at `depth`, which is empty left of the first column."""
        return self._columns[depth] if depth < len(self._columns) else []

    def _compute_wrap_margin(self, depth: int) -> float:
        """Return the margin that the edges from column `depth` need to turn in, if a band ends there."""
        return EDGE_GAP * (len(self._columns[depth]) + 1) if 0 < depth < len(self._columns) else 0

    def _compute_label_width(self, depth: int) -> float:
        """Return the width of the continuation labels for column `depth`. A single edge needs no label."""
        column = self._get_column(depth)
        return max(box.label_width for box in column) if len(column) > 1 else 0

    def _compute_entry_positions(self, depth: int) -> list[float]:
        """Return the y at which each edge from column `depth` enters a new band, spaced to fit the labels."""
        positions: list[float] = []
        for box in self._get_column(depth):
            positions.append(max(box.y, positions[-1] + LABEL_HEIGHT) if positions else box.y)
        return positions

    def _compute_vertical_extent(self, band: range) -> tuple[float, float]:
        """Return the top and bottom of `band`, including the edges that enter it and their labels."""
        boxes = [box for depth in band for box in self._columns[depth]]
        entry_positions = self._compute_entry_positions(band[0] + 1)
        top = min([box.y - box.height / 2 for box in boxes] + [y - LABEL_HEIGHT for y in entry_positions])
        bottom = max([box.y + box.height / 2 for box in boxes] + entry_positions)
        return top, bottom

    def _compute_left_margin(self, band: range) -> float:
        return self._compute_wrap_margin(band[0] + 1) + self._compute_label_width(band[0] + 1)

    def _compute_band_width(self, band: range, column_gap: float) -> float:
        margins = self._compute_left_margin(band) + self._compute_wrap_margin(band[-1])
        is_first_band = band[0] + 1 == len(self._columns)
        gap_count = len(band) - 1 if is_first_band else len(band)
        return sum(self._column_widths[depth] for depth in band) + gap_count * column_gap + margins

    def _split_into_bands(self, page_width: float) -> list[range]:
        """Return the bands that minimise the picture's height and raggedness, by dynamic programming."""
        single_band = range(len(self._columns))[::-1]
        if self._compute_band_width(single_band, MIN_COLUMN_GAP) <= page_width:
            return [single_band]
        best_wrappings = [_Wrapping(0, [])]  # entry i covers the i columns nearest the output
        for first_depth in range(len(self._columns)):
            candidates: list[_Wrapping] = []
            for last_depth in range(first_depth, -1, -1):
                band = range(first_depth, last_depth - 1, -1)
                width = self._compute_band_width(band, MIN_COLUMN_GAP)
                if width > page_width and candidates:
                    break
                top, bottom = self._compute_vertical_extent(band)
                raggedness = 60 * (1 - width / page_width) ** 2
                cost = bottom - top + BAND_GAP + 4 * self._compute_wrap_margin(last_depth) + raggedness
                remainder = best_wrappings[last_depth]
                candidates.append(_Wrapping(cost + remainder.cost, [band, *remainder.bands]))
            best_wrappings.append(min(candidates, key=lambda wrapping: wrapping.cost))
        return best_wrappings[-1].bands

    def _choose_column_gap(self, bands: list[range], page_width: float) -> float:
        """Return the widest gap between columns at which all `bands` fit in `page_width`."""
        for column_gap in range(MAX_COLUMN_GAP, MIN_COLUMN_GAP, -2):
            if all(self._compute_band_width(band, column_gap) <= page_width for band in bands):
                return column_gap
        return MIN_COLUMN_GAP

    def _position_bands(self, bands: list[range], column_gap: float) -> None:
        """Stack `bands` from top to bottom, and set the final position of every box."""
        extents = [self._compute_vertical_extent(band) for band in bands]
        band_top = 0.0
        wrapped_edges: list[tuple[Box, float]] = []  # the previous band's last column, and each entry y
        for band, (top, bottom) in zip(bands, extents):
            y_shift = band_top + EDGE_GAP * len(wrapped_edges) - top
            self._route_wrapped_edges(wrapped_edges, band, band_top, y_shift)
            right_edge = self._compute_left_margin(band)
            if not wrapped_edges:
                right_edge -= column_gap
            wrapped_edges = list(zip(self._columns[band[-1]], self._compute_entry_positions(band[-1])))
            for depth in band:
                right_edge = right_edge + column_gap + self._column_widths[depth]
                self._column_right_edges[depth] = right_edge
                for box in self._columns[depth]:
                    box.x = right_edge - box.width / 2
                    box.y += y_shift
            band_top = bottom + y_shift + BAND_GAP

    def _route_wrapped_edges(
        self, wrapped_edges: list[tuple[Box, float]], band: range, band_top: float, y_shift: float
    ) -> None:
        """Route `wrapped_edges` from the right of the previous band to the left of `band`, and label them."""
        label_width = self._compute_label_width(band[0] + 1)
        entry_x = self._compute_left_margin(band)
        for index, (box, unshifted_y) in enumerate(wrapped_edges):
            inset = EDGE_GAP * (len(wrapped_edges) - index)  # the top edge is outermost, so that none cross
            right_x = self._column_right_edges[box.depth] + inset + EDGE_GAP
            left_x = inset - EDGE_GAP
            return_y = band_top - BAND_GAP / 2 + inset - EDGE_GAP / 2
            entry_y = unshifted_y + y_shift
            self._wrap_waypoints[box] = [
                (right_x, box.y),
                (right_x, return_y),
                (left_x, return_y),
                (left_x, entry_y),
                (entry_x, entry_y),
            ]
            if label_width:
                label_position = entry_x - label_width / 2, entry_y - 11
                self.continuation_labels.append((self._source_cards[box], label_position))

    def build_edge_spline(self, card: Box, pin_index: int, start_offset: float) -> list[Point]:
        """Return cubic Bézier control points from `start_offset` right of a source to its pin on `card`."""
        route = self._route_edge(card.sources[pin_index], card)
        points = [(self._column_right_edges[route[0].depth] + start_offset, route[0].y)]
        for left_box, right_box in pairwise(route):
            if left_box in self._wrap_waypoints:
                _append_rounded_polyline(points, self._wrap_waypoints[left_box])
            start_x, start_y = points[-1]
            end_x = self._column_right_edges[right_box.depth] - self._column_widths[right_box.depth]
            end_y = right_box.y + (card.pin_offsets[pin_index] if right_box is card else 0)
            handle_length = (end_x - start_x) / 3
            points += [(start_x + handle_length, start_y), (end_x - handle_length, end_y), (end_x, end_y)]
            _append_segment(points, (right_box.x - right_box.width / 2, end_y))
        return points


def _append_segment(points: list[Point], end: Point) -> None:
    """Extend the spline `points` in a straight line to `end`, unless it is already there."""
    if abs(end[0] - points[-1][0]) + abs(end[1] - points[-1][1]) > 0.5:
        points += [points[-1], end, end]


def _append_rounded_polyline(points: list[Point], waypoints: list[Point]) -> None:
    """Extend the spline `points` through `waypoints`, with rounded corners."""
    for corner, next_waypoint in pairwise(waypoints):
        _append_segment(points, _compute_tangent_point(corner, points[-1]))
        points += [corner, corner, _compute_tangent_point(corner, next_waypoint)]
    _append_segment(points, waypoints[-1])


def _compute_tangent_point(corner: Point, neighbor: Point) -> Point:
    """Return where the rounding of `corner` meets the segment towards `neighbor`."""
    x, y = (start + max(-EDGE_GAP, min(EDGE_GAP, end - start)) for start, end in zip(corner, neighbor))
    return x, y
