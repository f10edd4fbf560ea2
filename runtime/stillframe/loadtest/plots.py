"""A report's plots, as SVG that needs no script, font or style sheet."""

import math
import typing
from collections.abc import Sequence
from xml.etree import ElementTree

import leather

from .results import Replay, Report, Run, WorkloadReport
from .scenario import Policy

WIDTH, HEIGHT = 860, 420
LABEL_WIDTH, LABEL_HEIGHT = 175, 17

# Okabe and Ito's palette, which stays distinct to colour-blind readers.
_COLOURS = ("#0072b2", "#009e73", "#e69f00", "#d55e00", "#cc79a7", "#56b4e9", "#000000", "#999999")
_PALE = ("#8fc3e0", "#8fd9c4", "#f5d48a", "#f0b183")


def plots(report: Report) -> list[str]:
    label = " (simulated)" if report.simulated else ""
    charts = {"Token hit rate over time": _hit_rate(report.runs)}
    if isinstance(report, WorkloadReport):
        charts = {"Cost against staleness": _cost(report.runs), **charts, "Time to first token": _latency(report.runs)}
    return [_svg(chart, title + label) for title, chart in charts.items() if chart]


def _colour(run: Run | Replay, index: int) -> str:
    if isinstance(run, Replay):
        return _COLOURS[index]
    return (_COLOURS if run.cache_ttl == "1h" else _PALE)[typing.get_args(Policy).index(run.on_drift)]


def _hit_rate(runs: Sequence[Run | Replay]) -> leather.Chart | None:
    shown = [run for run in runs if run.timeline][: len(_COLOURS)]
    if not shown:
        return None
    end = max(run.timeline[-1].seconds for run in shown)
    unit, name = (3600, "Hours") if end > 10_800 else (60, "Minutes") if end > 180 else (1, "Seconds")
    chart = _chart(name, end / unit, "Token hit rate, %", 100)
    for index, run in reversed(list(enumerate(shown))):  # so that the first is drawn on top
        points = [(part.seconds / unit, part.token_hit_rate * 100) for part in run.timeline]
        line = points if len(points) > 1 else [(0.0, points[0][1]), *points]
        chart.add_series(leather.Series(line, name=run.name), _Line(_colour(run, index)))
    return chart


class _Line(leather.Line):  # type: ignore[misc]
    def legend_to_svg(self, *arguments: object) -> list[tuple[ElementTree.Element, int]]:
        """Three to a row. The library's own wrapping forgets the margins, and runs off the edge."""
        return [(item, WIDTH // 4 + 1) for item, _ in super().legend_to_svg(*arguments)]


def _cost(runs: list[Run]) -> leather.Chart | None:
    shown = [run for run in runs if run.turns and run.complete]
    if not shown:
        return None
    priced = all(run.cost is not None for run in shown)
    costs = [(run.cost or 0) if priced else (run.input_tokens - run.cache_read_tokens) / 1000 for run in shown]
    name = "Cost, US dollars" if priced else "Uncached input, thousand tokens"
    points = [(100 * run.stale_turns / run.turns, float(cost)) for run, cost in zip(shown, costs, strict=True)]
    room_for_labels = min(max(stale for stale, _ in points) * 1.4, 100) or 100
    chart = _chart("Turns answered from stale memory, %", room_for_labels, name, max(costs) * 1.1)
    chart.add_series(leather.Series(points), _NamedDots(shown))
    return chart


class _NamedDots(leather.Dots):  # type: ignore[misc]
    """Policies often cost the same. With a legend, one dot would hide the other; here each keeps its name."""

    def __init__(self, runs: list[Run]) -> None:
        super().__init__(lambda dot: _colour(runs[dot.i], 0), radius=6)
        self._names = [run.name for run in runs]

    def to_svg(self, width: float, *rest: object) -> ElementTree.Element:
        group: ElementTree.Element = super().to_svg(width, *rest)
        dots = [(float(dot.attrib["cy"]), float(dot.attrib["cx"])) for dot in group]
        labels: list[tuple[float, float]] = []
        for (y, x), name in sorted(zip(dots, self._names, strict=True)):
            side = 1 if x + LABEL_WIDTH < width else -1
            middle = x + side * LABEL_WIDTH / 2
            row = max([y, *(other + LABEL_HEIGHT for other, at in labels if abs(at - middle) < LABEL_WIDTH)])
            labels.append((row, middle))
            ElementTree.SubElement(group, "path", d=f"M{x + side * 7} {y}L{x + side * 24} {row}", stroke="#888")
            place = {"x": str(x + side * 27), "y": str(row + 5), "text-anchor": "start" if side > 0 else "end"}
            ElementTree.SubElement(group, "text", place).text = name
        return group


def _latency(runs: list[Run]) -> leather.Chart | None:
    """Only the first run's: the tables have the rest."""
    first = runs[0] if runs else None
    kinds = {"hits": first.first_token_hit_seconds, "misses": first.first_token_miss_seconds} if first else {}
    bars = [
        (getattr(latency, rank), f"{rank}, {kind}")
        for rank in ("p50", "p95", "p99")
        for kind, latency in kinds.items()
        if latency
    ]
    if not first or not bars:
        return None
    chart, ticks = leather.Chart(), _ticks(max(seconds for seconds, _ in bars))
    chart.add_x_scale(0, ticks[-1])
    chart.add_x_axis(ticks, _tick_label, f"Seconds from when the message was due ({first.name})")
    chart.add_bars(bars, fill_color=lambda bar: _COLOURS[0 if bar.y.endswith("hits") else 3])
    return chart


def _chart(x_name: str, x_max: float, y_name: str, y_max: float) -> leather.Chart:
    chart, x_ticks, y_ticks = leather.Chart(), _ticks(x_max), _ticks(y_max)
    chart.add_x_scale(0, x_ticks[-1])
    chart.add_y_scale(0, y_ticks[-1])
    chart.add_x_axis(x_ticks, _tick_label, x_name)
    chart.add_y_axis(y_ticks, _tick_label, y_name)
    return chart


def _ticks(highest: float) -> list[float]:
    """From zero, so that no difference looks larger than it is."""
    highest = highest if highest > 0 else 1
    power = 10.0 ** math.floor(math.log10(highest / 6))
    step = next(power * factor for factor in (1, 2, 5, 10) if power * factor * 6 >= highest)
    return [step * index for index in range(math.ceil(highest / step) + 1)]


def _tick_label(value: float, index: int, count: int) -> str:
    return f"{value:,g}"


def _svg(chart: leather.Chart, title: str) -> str:
    attributes = {"xmlns": "http://www.w3.org/2000/svg", "viewBox": f"0 0 {WIDTH} {HEIGHT}", "role": "img"}
    root = ElementTree.Element("svg", attributes)
    ElementTree.SubElement(root, "title").text = title
    root.append(chart.to_svg_group(WIDTH, HEIGHT))
    caption = ElementTree.SubElement(root, "text", {"x": "16", "y": "24", "font-weight": "bold", "fill": "#222"})
    caption.text = title
    for text in root.iter("text"):  # the library's theme is global, and names a font that only macOS has
        text.attrib |= {"font-family": "sans-serif", "font-size": "14", "fill": "#333"}
    return ElementTree.tostring(root, encoding="unicode")
