"""Convert a figure to LaTeX's `picture` environment, so that a worksheet needs no image file.

Graphviz's JSON output lists xdot drawing operations: curves, polygons, ellipses and text. Each becomes one or
more LaTeX commands.
"""

import json
import math
import re
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import TypedDict

from ...chain_rule.typesetting import escape_latex
from ...viz import style
from ...viz.figure import Figure
from ...viz.scene import ANSWER_PLACEHOLDER

# Lengths are in points.
_MAX_WIDTH = 500
_MAX_HEIGHT = 600
_MIN_FONT_SIZE = 7  # a picture whose text would be smaller is rotated, if that enlarges it
_MAX_SCALE = 0.75
_MAX_DOT_COUNT = 30_000  # LaTeX draws a slanted line as dots, and too many exhaust its memory
# The bits of xdot's font flags
_BOLD_FLAG = 1
_SUPERSCRIPT_FLAG = 8
_SUBSCRIPT_FLAG = 16
_BASELINE_SHIFTS = {_SUPERSCRIPT_FLAG: 0.35, _SUBSCRIPT_FLAG: -0.2}  # in ems
_CENTER_OFFSETS = {"l": 0.5, "c": 0, "r": -0.5}  # from the anchor of a text, as a fraction of its width

type Point = Sequence[float]


class _XdotOperation(TypedDict, total=False):
    """One drawing operation. `op` determines which of the other keys are present."""

    op: str
    color: str
    size: float
    fontchar: int
    points: list[Point]
    rect: tuple[float, float, float, float]
    pt: Point
    align: str
    width: float
    text: str


def render_latex_picture(figure: Figure) -> str:
    """Return LaTeX that draws `figure`. It needs the packages graphicx and color, and the command \\piece."""
    layout = json.loads(figure.render("json"))
    builder = _PictureBuilder()
    for element in (*layout.get("edges", ()), *layout["objects"]):
        for attribute in ("_draw_", "_hdraw_", "_tdraw_", "_ldraw_"):
            builder.add_operations(element.get(attribute, []))
    builder.add_operations(layout.get("_ldraw_", []))
    left, bottom, right, top = map(float, layout["bb"].split(","))
    width = right - left
    height = top - bottom
    upright_scale = min(_MAX_SCALE, _MAX_WIDTH / width, _MAX_HEIGHT / height)
    rotated_scale = min(_MAX_SCALE, _MAX_HEIGHT / width, _MAX_WIDTH / height)
    is_rotated = upright_scale * style.FONT_SIZE < _MIN_FONT_SIZE and rotated_scale > 1.15 * upright_scale
    angle = 90 if is_rotated else 0
    scale = rotated_scale if is_rotated else upright_scale
    return "%\n".join(
        [
            rf"\rotatebox{{{angle}}}{{\scalebox{{{scale:.3f}}}{{",
            r"\setlength{\unitlength}{1pt}\linethickness{1pt}\fontsize{10}{12}\sffamily",
            rf"\begin{{picture}}{_format_points((width, height), (left, bottom))}",
            *builder.iterate_commands(),
            r"\end{picture}}}",
        ]
    )


class _PictureBuilder:
    """Collects xdot operations as fills, quadratic Bézier curves and text, which are drawn in that order."""

    def __init__(self) -> None:
        # An ordered set of (colour, control points), so that coincident curves are drawn once.
        self._curves: dict[tuple[str, tuple[Point, ...]], None] = {}
        self._fill_commands: list[str] = []
        self._text_commands: list[str] = []

    def add_operations(self, operations: list[_XdotOperation]) -> None:
        """Interpret `operations`, starting from the default colours and font."""
        pen_color = "#000000"
        fill_color = "#000000"
        font_size = 14.0
        font_flags = 0
        for operation in operations:
            match operation["op"]:
                case "c":
                    pen_color = operation["color"]
                case "C":
                    fill_color = operation["color"]
                case "F":
                    font_size = operation["size"]
                case "t":
                    font_flags = operation["fontchar"]
                case "T":
                    self._add_text(operation, pen_color, font_size, font_flags)
                case "b":
                    self._add_cubic_spline(operation["points"], pen_color)
                case "e" | "E":
                    self._add_ellipse(pen_color, *operation["rect"])
                case "L":
                    self._add_polyline(operation["points"], pen_color)
                case "p":
                    self._add_polygon(operation["points"], pen_color, None)
                case "P":
                    self._add_polygon(operation["points"], pen_color, fill_color)

    def _add_curve(self, color: str, *control_points: Point) -> None:
        is_transparent = color.startswith("#") and len(color) != len("#rrggbb")
        if not is_transparent:
            self._curves[color, tuple((round(x, 1), round(y, 1)) for x, y in control_points)] = None

    def _add_polyline(self, points: Sequence[Point], color: str) -> None:
        for start, end in pairwise(points):
            midpoint = [(a + b) / 2 for a, b in zip(start, end)]
            self._add_curve(color, start, midpoint, end)

    def _add_cubic_spline(self, points: Sequence[Point], color: str) -> None:
        """Approximate each cubic segment of the spline through `points` with two quadratic curves."""
        for segment in zip(points[::3], points[1::3], points[2::3], points[3::3]):
            axes = list(zip(*segment))
            midpoint = [(a + 3 * b + 3 * c + d) / 8 for a, b, c, d in axes]
            first_control = [(9 * a + 21 * b + 3 * c - d) / 32 for a, b, c, d in axes]
            second_control = [(9 * d + 21 * c + 3 * b - a) / 32 for a, b, c, d in axes]
            self._add_curve(color, segment[0], first_control, midpoint)
            self._add_curve(color, midpoint, second_control, segment[3])

    def _add_ellipse(self, color: str, x: float, y: float, x_radius: float, y_radius: float) -> None:
        """Draw an ellipse centred at (`x`, `y`) as eight arcs, since LaTeX's circles are limited to 40 pt."""
        angle_step = math.pi / 8
        radius_scales = 1, 1 / math.cos(angle_step)  # for an end point, and for a control point
        points = [
            (
                x + x_radius * radius_scales[i % 2] * math.cos(i * angle_step),
                y + y_radius * radius_scales[i % 2] * math.sin(i * angle_step),
            )
            for i in range(17)
        ]
        for i in range(0, 16, 2):
            self._add_curve(color, *points[i : i + 3])

    def _add_polygon(self, points: Sequence[Point], pen_color: str, fill_color: str | None) -> None:
        """Outline `points`. With `fill_color`, hatch a triangle, or fill another shape's bounding box."""
        self._add_polyline([*points, points[0]], pen_color)
        if fill_color and len(points) == 3:  # an arrowhead
            base_start, tip, base_end = points
            for fraction in (0.2, 0.35, 0.5, 0.65, 0.8):
                base_point = [a + fraction * (b - a) for a, b in zip(base_start, base_end)]
                self._add_polyline([tip, base_point], pen_color)
        elif fill_color and fill_color[:7] != style.WHITE:
            left, bottom, right, top = _compute_bounding_box(points)
            rectangle = rf"\rule{{{right - left:.1f}pt}}{{{top - bottom:.1f}pt}}"
            self._fill_commands.append(
                rf"\put{_format_points((left, bottom))}{{{_format_color(fill_color)}{rectangle}}}"
            )

    def _add_text(self, operation: _XdotOperation, color: str, font_size: float, font_flags: int) -> None:
        """Draw the text of `operation`, no wider than Graphviz measured it."""
        text = operation["text"].replace(ANSWER_PLACEHOLDER, "." * 12).replace("\N{ZERO WIDTH SPACE}", "")
        segments = re.split(r"([A-Za-z0-9 .,()/=+:]+)", text)  # plain text is at the odd indices
        latex = "".join(
            segment.replace(" ", "~") if index % 2 else f"${escape_latex(segment)}$"
            for index, segment in enumerate(segments)
            if segment
        )
        if font_flags & _BOLD_FLAG:
            latex = rf"\bfseries {latex}"
        baseline_shift = _BASELINE_SHIFTS.get(font_flags & (_SUPERSCRIPT_FLAG | _SUBSCRIPT_FLAG), 0.0)
        width = operation["width"]
        x, y = operation["pt"]
        position = x + width * _CENTER_OFFSETS[operation["align"]], y + baseline_shift * font_size
        scale = 1.08 * font_size / 10 * (0.75 if baseline_shift else 1)
        self._text_commands.append(
            rf"\put{_format_points(position)}{{{_format_color(color)}"
            rf"\piece{{{width:.1f}}}{{{scale:.2f}}}{{{latex}}}}}"
        )

    def iterate_commands(self) -> Iterator[str]:
        """Yield the LaTeX commands for everything that was added."""
        slanted_length = sum(
            math.dist(start, end)
            for _, (start, _, end) in self._curves
            if start[0] != end[0] and start[1] != end[1]
        )
        dots_per_point = min(1.5, _MAX_DOT_COUNT / (1 + slanted_length))
        current_color = ""
        yield from self._fill_commands
        for color, points in sorted(self._curves, key=lambda curve: curve[0]):
            if color != current_color:
                current_color = color
                yield _format_color(color)
            left, bottom, right, top = _compute_bounding_box(points)
            if left == right or top == bottom:
                direction = "(0,1)" if left == right else "(1,0)"
                length = right - left + top - bottom
                yield rf"\put{_format_points((left, bottom))}{{\line{direction}{{{length:.1f}}}}}"
            else:
                dot_count = 2 + round(dots_per_point * math.dist(points[0], points[2]))
                yield rf"\qbezier[{dot_count}]{_format_points(*points)}"
        yield from self._text_commands


def _compute_bounding_box(points: Sequence[Point]) -> tuple[float, float, float, float]:
    """Return (left, bottom, right, top) of `points`."""
    x_coordinates, y_coordinates = zip(*points)
    return min(x_coordinates), min(y_coordinates), max(x_coordinates), max(y_coordinates)


def _format_points(*points: Point) -> str:
    return "".join(f"({x:.1f},{y:.1f})" for x, y in points)


def _format_color(color: str) -> str:
    """Return the command that selects `color`, given as "#rrggbb". A named colour becomes black."""
    channels = [int(color[i : i + 2], 16) / 255 for i in (1, 3, 5)] if color.startswith("#") else [0, 0, 0]
    return rf"\color[rgb]{{{','.join(f'{channel:.2f}' for channel in channels)}}}"
