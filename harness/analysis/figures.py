"""A report's two kinds of figure, as SVG. The warning is written into each, as it may be copied without its page."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from textwrap import wrap

from harness.analysis.calibration import Bin, Calibration
from harness.analysis.svg import CHARACTER_WIDTH, Drawing
from harness.metrics.bootstrap import Interval

# A bin with fewer predictions is mostly noise.
FEWEST_IN_BIN = 10
_COLOURS = (
    *("#1f77b4", "#ff7f0e", "#2ca02c", "#d62728", "#9467bd"),
    *("#8c564b", "#e377c2", "#7f7f7f", "#bcbd22", "#17becf"),
)
_GRID, _FAINT = "#e3e3e3", "#8a8a8a"
_PLOT, _LINE, _MARGIN = 360, 17, 14
_LONGEST_NAME = 40


@dataclass(frozen=True)
class Point:
    """A line of a forest plot. One without a value is a heading."""

    name: str
    value: float | None = None
    interval: Interval | None = None
    too_small: bool = False
    # What its value is to be set against.
    mark: float | None = None


def forest_plot(points: Sequence[Point], axis: str, warning: str, reference: float | None = None) -> str:
    """Values between 0 and 1 with their intervals, and a dashed line at `reference`."""
    drawn = [value for point in points for value in (point.value, point.mark, reference, *(point.interval or ()))]
    first_tick = min(math.floor(10 * min(value for value in drawn if value is not None)), 8)
    left = 2 * _MARGIN + CHARACTER_WIDTH * max(len(_short(point.name)) for point in points)
    drawing, top = _start(left + _PLOT + 2 * _MARGIN, _LINE * (len(points) + 2.5), warning)
    bottom = top + _LINE * len(points)

    def x(value: float) -> float:
        return left + _PLOT * (10 * value - first_tick) / (10 - first_tick)

    for tick in range(first_tick, 11):
        drawing.line([(x(tick / 10), top), (x(tick / 10), bottom)], _GRID)
        drawing.text(x(tick / 10), bottom + _LINE * 0.7, f"{tick / 10:.1f}", "middle")
    drawing.text(left + _PLOT / 2, bottom + _LINE * 1.9, axis, "middle")
    if reference is not None:
        drawing.line([(x(reference), top), (x(reference), bottom)], "black", stroke_dasharray="4 3")
    for place, point in enumerate(points):
        y, colour = top + _LINE * (place + 0.5), _FAINT if point.too_small else _COLOURS[0]
        if point.value is None:
            drawing.text(left - _MARGIN, y, _short(point.name), "end", font_weight="bold")
            continue
        drawing.text(left - _MARGIN, y, _short(point.name), "end")
        drawing.line([(x(end), y) for end in point.interval or ()], colour, stroke_width=1.5)
        drawing.dot(x(point.value), y, colour, hollow=point.too_small)
        if point.mark is not None:
            drawing.line([(x(point.mark), y - 5), (x(point.mark), y + 5)], "black")
    return drawing.svg()


def reliability_plot(calibration: Calibration, warning: str) -> str:
    """All classes together, and each by itself if there are few enough to tell apart."""
    classes = calibration.classes if 1 < len(calibration.classes) <= len(_COLOURS) else {}
    curves = [
        (name, found.reliability, colour) for (name, found), colour in zip(classes.items(), _COLOURS, strict=False)
    ]
    curves.append(("all classes" if len(calibration.classes) > 1 else "this row", calibration.reliability, "black"))
    left, legend = 60, 60 + CHARACTER_WIDTH * max(len(_short(name)) for name, _, _ in curves)
    drawing, top = _start(left + _PLOT + legend, _PLOT + 2.5 * _LINE, warning)

    def at(predicted: float, observed: float) -> tuple[float, float]:
        return left + _PLOT * predicted, top + _PLOT * (1 - observed)

    for tick in (step / 5 for step in range(6)):
        drawing.line([at(tick, 0), at(tick, 1)], _GRID)
        drawing.line([at(0, tick), at(1, tick)], _GRID)
        drawing.text(*at(tick, -0.035), f"{tick:.1f}", "middle")
        drawing.text(*at(-0.02, tick), f"{tick:.1f}", "end")
    drawing.text(*at(0.5, -0.09), "Predicted probability", "middle")
    drawing.text(-at(0, 0.5)[1], _MARGIN, "Share of positives", "middle", transform="rotate(-90)")
    drawing.line([at(0, 0), at(1, 1)], _FAINT, stroke_dasharray="4 3")
    for place, (name, bins, colour) in enumerate(curves):
        is_main = place == len(classes)
        full = [at(found.predicted, found.observed) for found in bins if not _is_sparse(found)]
        drawing.line(full, colour, stroke_width=2 if is_main else 1)
        for found in bins:
            if is_main or not _is_sparse(found):
                drawing.dot(*at(found.predicted, found.observed), colour, _is_sparse(found), 3.5 if is_main else 2)
        x, y = left + _PLOT + _MARGIN, top + _LINE * (place + 0.5)
        drawing.line([(x, y), (x + 20, y)], colour, stroke_width=2)
        drawing.text(x + 26, y, _short(name))
    return drawing.svg()


def _is_sparse(found: Bin) -> bool:
    return found.samples < FEWEST_IN_BIN


def _start(width: float, height: float, warning: str) -> tuple[Drawing, float]:
    """A drawing with the warning at its top and `height` below that, and where that begins."""
    lines = wrap(warning, int(width / CHARACTER_WIDTH))
    top = _MARGIN + _LINE * len(lines)
    drawing = Drawing(width, top + height)
    for place, line in enumerate(lines):
        drawing.text(_MARGIN / 2, _LINE * (place + 0.7), line, fill="firebrick")
    return drawing, top


def _short(name: str) -> str:
    return name if len(name) <= _LONGEST_NAME else name[: _LONGEST_NAME - 1] + "…"
