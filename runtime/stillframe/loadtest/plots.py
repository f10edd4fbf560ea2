"""A report's plots, as SVG that needs no script, font or style sheet.

Every run has a row of its own, so no mark or label can hide another. The plots are as narrow as a phone's screen, and
every scale starts at zero.
"""

from collections.abc import Sequence
from typing import NamedTuple
from xml.etree.ElementTree import Element, SubElement, tostring

from ..figures import dollars, percent, span
from .results import Replay, Report, Run, TraceReport, policy_runs

WIDTH = 400
LINE = 18  # the height of a line of text
STRIP = 44  # the height of one run's hit rate over time
VALUE_WIDTH = 78  # kept free after the longest bar

# From Okabe and Ito's palette, which stays distinct to colour-blind readers.
_BLUE, _ORANGE, _PALE, _GREY = "#0072b2", "#d55e00", "#bcdcee", "#555"


class _Measure(NamedTuple):
    heading: str
    values: list[float]
    labels: list[str]
    highest: float = 0  # the end of the scale, if that is beyond the values


def plots(report: Report) -> list[str]:
    label = " (simulated)" if report.simulated else ""
    found = []
    runs: Sequence[Run | Replay]
    if isinstance(report, TraceReport):
        runs = report.runs
        if len(runs) > 1:
            priced = all(run.cost is not None for run in runs)
            title, measures = ("Cost and hit rate", [_cost(runs)]) if priced else ("Hit rate", [])
            found.append(_dot_plot(title + label, runs, [*measures, _hit_rate(runs)]))
    else:
        runs = policy_runs(report)
        if whole := [run for run in runs if run.turns and run.complete]:
            found.append(_dot_plot(f"Cost against staleness{label}", whole, [_cost(whole), _staleness(whole)]))
    if shown := [run for run in runs if run.timeline]:
        found.append(_strips(f"Token hit rate over time{label}", shown))
    if timed := [run for run in runs if isinstance(run, Run) and run.turn_seconds]:
        found.append(_dot_plot(f"Time to first token{label}", timed, _latencies(timed)))
    return [tostring(plot, encoding="unicode") for plot in found]


def _cost(runs: Sequence[Run | Replay]) -> _Measure:
    if all(run.cost is not None for run in runs):
        costs = [run.cost or 0 for run in runs]
        return _Measure("Cost", costs, [dollars(cost, min(costs)) for cost in costs])
    thousands = [run.uncached_tokens / 1000 for run in runs if isinstance(run, Run)]
    return _Measure("Uncached input tokens", thousands, [f"{value:,.0f}k" for value in thousands])


def _hit_rate(runs: Sequence[Replay]) -> _Measure:
    rates = [run.token_hit_rate for run in runs]
    return _Measure("Token hit rate", [rate or 0 for rate in rates], list(map(percent, rates)), 1)


def _staleness(runs: Sequence[Run]) -> _Measure:
    shares = [run.stale_turns / run.turns for run in runs]
    return _Measure("Stale turns", shares, [percent(share, 0) for share in shares], 1)


def _latencies(runs: Sequence[Run]) -> list[_Measure]:
    kinds = {
        "Hits, p95": [run.first_token_hit_seconds for run in runs],
        "Misses, p95": [run.first_token_miss_seconds for run in runs],
    }
    seconds = {kind: [each.p95 if each else 0 for each in latencies] for kind, latencies in kinds.items()}
    highest = max(map(max, seconds.values()))
    return [
        _Measure(kind, values, [f"{value:,.2f} s" if value else "-" for value in values], highest)
        for kind, values in seconds.items()
    ]


def _dot_plot(title: str, runs: Sequence[Run | Replay], measures: list[_Measure]) -> Element:
    """A row for each run, with a column for each of one or two measures."""
    row, column = 2 * LINE + 8, WIDTH / len(measures)
    svg = _frame(title, 3 * LINE + row * len(runs))
    names = SubElement(svg, "g", {"class": "dots"})
    for index, run in enumerate(runs):
        _text(names, 0, 3.6 * LINE + row * index, run.name)
    for place, (measure, colour) in enumerate(zip(measures, (_BLUE, _ORANGE), strict=False)):
        left = place * column + 5
        _text(svg, left - 5, 2.2 * LINE, measure.heading, fill=colour)
        highest = max(measure.highest, *measure.values) or 1
        for index, (value, label) in enumerate(zip(measure.values, measure.labels, strict=True)):
            x, y = left + (column - VALUE_WIDTH - 15) * value / highest, 4.3 * LINE + row * index
            SubElement(svg, "path", {"d": f"M{left} {y:.1f}H{x:.1f}", "stroke": colour, "stroke-width": "3"})
            SubElement(svg, "circle", cx=f"{x:.1f}", cy=f"{y:.1f}", r="5", fill=colour)
            _text(svg, x + 9, y + 5, label, fill=colour)
    return svg


def _strips(title: str, runs: Sequence[Run | Replay]) -> Element:
    """One small chart for each run, from 0 to 100%, on a shared axis of time."""
    row, end = LINE + STRIP + 10, max(run.timeline[-1].seconds for run in runs)
    svg = _frame(title, 4 * LINE + row * len(runs))
    _text(svg, 0, 2.2 * LINE, "Each strip is 0% at its foot and 100% at its top.", fill=_GREY)
    for index, run in enumerate(runs):
        top = 4 * LINE + row * index
        _text(svg, 0, top - 5, run.name)
        _text(svg, WIDTH, top - 5, percent(run.token_hit_rate), fill=_BLUE, anchor="end")
        SubElement(svg, "rect", y=str(top), width=str(WIDTH), height=str(STRIP), fill="#f1f1f1")
        points = [(WIDTH * part.seconds / end, top + STRIP * (1 - part.token_hit_rate)) for part in run.timeline]
        line = "L".join(f"{x:.1f} {y:.1f}" for x, y in [(0, points[0][1]), *points])
        SubElement(svg, "path", d=f"M0 {top + STRIP}L{line}V{top + STRIP}Z", fill=_PALE)
        SubElement(svg, "path", {"d": f"M{line}", "fill": "none", "stroke": _BLUE, "stroke-width": "1.5"})
    for share, anchor in ((0, "start"), (0.5, "middle"), (1, "end")):
        _text(svg, WIDTH * share, 3.4 * LINE + row * len(runs), span(end * share), fill=_GREY, anchor=anchor)
    return svg


def _frame(title: str, height: float) -> Element:
    box = f"-4 0 {WIDTH + 8} {height:.0f}"
    svg = Element("svg", {"xmlns": "http://www.w3.org/2000/svg", "viewBox": box, "role": "img", "font-size": "14"})
    svg.set("font-family", "sans-serif")
    SubElement(svg, "title").text = title
    SubElement(svg, "rect", x="-4", width="100%", height="100%", fill="#fff")
    _text(svg, 0, LINE, title).set("font-weight", "bold")
    return svg


def _text(parent: Element, x: float, y: float, text: str, fill: str = "#222", anchor: str = "start") -> Element:
    element = SubElement(parent, "text", {"x": f"{x:.1f}", "y": f"{y:.1f}", "fill": fill, "text-anchor": anchor})
    element.text = text
    return element
