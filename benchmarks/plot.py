"""The rows that have peers, as one SVG of bar charts. Bars start at zero and show medians."""

from xml.etree import ElementTree

import leather

from .results import Refused, number
from .rows import ROWS

WIDTH, BAR, FRAME, CAPTION = 860, 24, 110, 34
_PANELS = {
    "capacity": ("capacity", "Streams of 50 tokens a second that one process keeps up with; longer is better"),
    "turns": ("cpu_ms", "CPU per turn on workload W, ms"),
    "first-byte": ("p50_ms", "From the call to the first request byte, p50, ms"),
    "rebuild": ("p50_ms", "Prompt rebuild, p50, ms"),
    "import": ("ms", "Import in a new process, ms"),
}
_OURS, _OTHERS = "#0072b2", "#999999"


def svg(found):
    root, top = ElementTree.Element("svg", xmlns="http://www.w3.org/2000/svg", role="img"), 0
    ElementTree.SubElement(root, "title").text = "Stillframe's benchmarks, beside other runtimes"
    for row in ROWS:
        if row.name in _PANELS and row.name in found.rows and (bars := _bars(row, found.rows[row.name])):
            height = FRAME + BAR * len(bars)
            panel = ElementTree.SubElement(root, "g", transform=f"translate(0 {top})")
            panel.append(_chart(bars).to_svg_group(WIDTH, height))
            caption = ElementTree.SubElement(panel, "text", {"x": "16", "y": str(CAPTION), "font-weight": "bold"})
            caption.text = _PANELS[row.name][1] + (" (tiny run: means nothing)" if found.tiny else "")
            top += height
    if not top:
        raise Refused(f"nothing to plot: the results have none of the rows {', '.join(_PANELS)}")
    root.set("viewBox", f"0 0 {WIDTH} {top}")
    for text in root.iter("text"):
        text.attrib |= {"font-family": "sans-serif", "font-size": "14", "fill": "#333"}
    return ElementTree.tostring(root)


def _bars(row, result):
    """Each bar's length, label and colour. Rebuilds of other kinds have no peer, so they stay in the table."""
    bars = []
    for case in row.cases:
        measured = result.cases.get(case.label)
        if measured and not measured.error and not (row.name == "rebuild" and case.scenario):
            median = measured.figures[_PANELS[row.name][0]].median
            colour = _OURS if case.subject in ("stillframe", "server") else _OTHERS
            bars.append((median, f"{case.label}: {number(median)}", colour))
    return sorted(bars)


def _chart(bars):
    chart, colours = leather.Chart(), {label: colour for _, label, colour in bars}
    chart.add_bars([(length, label) for length, label, _ in bars], fill_color=lambda bar: colours[bar.y])
    return chart
