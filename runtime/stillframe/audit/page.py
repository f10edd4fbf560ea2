"""A report as a page."""

import heapq
from collections.abc import Iterable

from ..page import render_html
from . import text
from .auditor import Audited
from .report import Finding, Report

MOST_MISSES = 100

_TEMPLATE = """\
<style>
body { font: 15px/1.5 system-ui, sans-serif; color: #222; background: #fff; max-width: 760px; margin: 2em auto;
  padding: 0 1em; overflow-wrap: anywhere }
h1 { font-size: 1.4em }
h2 { font-size: 1.1em; margin: 1.8em 0 .4em }
p { margin: .4em 0 }
code { font: 13px/1.5 ui-monospace, monospace; white-space: pre-wrap; unicode-bidi: isolate }
#answer { background: #eef5ff; border-left: 4px solid #2563eb; padding: .5em 1em; margin-bottom: 1em }
#answer p:first-child { font-weight: 600; font-size: 1.1em }
.warning { background: #fff4d6; padding: .5em .8em }
ol, ul { padding-left: 1.5em } ul { list-style: none; padding: 0 }
li { padding: .6em 0; border-top: 1px solid #ddd }
.bar { height: 8px; background: #c2410c; min-width: 2px }
dl { display: grid; grid-template-columns: max-content 1fr; gap: .2em .7em; margin: .4em 0; align-items: baseline }
dt { color: #555; font-size: 13px } dd { margin: 0; padding: .1em .4em; background: #f4f4f4 }
</style>
{% macro sides(request) %}{% if request.before is not none %}<dl>
<dt>{{ report.unit }} {{ request.compared_with }}</dt><dd><code>{{ request.before }}</code></dd>
<dt>{{ report.unit }} {{ request.number }}</dt><dd><code>{{ request.after }}</code></dd>
</dl>{% endif %}{% endmacro %}
<h1>Stillframe cache audit</h1>
<div id="answer">{% for line in text.answer(report) %}<p>{{ line }}</p>{% endfor %}</div>
<p>{{ text.summary(report) | join(" ") }}</p>
{% for warning in text.warnings(report) %}<p class="warning">{{ warning }}</p>{% endfor %}
{% if findings %}<h2>Causes, by cost</h2>
<p>A token is lost when it had been sent before, and was not read from cache.
Each bar is a share of all that was lost.</p>
<ol id="findings">{% for finding in findings %}<li>
<p><b>{{ finding.cause }}</b>: {{ text.loss(finding.lost_tokens, finding.lost_cost) }},
in {{ text.count(finding.requests, "request") }}</p>
<div class="bar" style="width: {{ (100 * share(finding)) | round(1) }}%"></div>
<p>{{ text.advice(finding) }}.</p>
{% if text.setting(finding) %}<p><code>{{ finding.setting }}</code></p>{% endif %}
{{ sides(finding.example) }}</li>{% endfor %}</ol>{% endif %}
{% if misses %}<h2>{{ "The %d costliest misses" % most if cut else "Each miss" }}</h2>
<ul id="misses">{% for miss in misses %}<li>
<p>{{ report.unit | capitalize }} {{ miss.number }}, conversation {{ miss.conversation }}: <b>{{ miss.cause }}</b>
{%- if miss.where %} at <code>{{ miss.where }}</code>{% endif %}.
Lost {{ text.loss(miss.lost_tokens, miss.lost_cost) }}.</p>
{{ sides(miss) }}</li>{% endfor %}</ul>{% endif %}
"""


def render_page(report: Report, requests: Iterable[Audited]) -> str:
    totals = report.totals
    costliest = heapq.nlargest(
        MOST_MISSES + 1, filter(text.is_notable, requests), key=lambda miss: (miss.lost_cost or 0, miss.lost_tokens)
    )

    def share(finding: Finding) -> float:
        if totals.lost_cost:
            return (finding.lost_cost or 0) / totals.lost_cost
        return finding.lost_tokens / totals.lost_tokens

    return render_html(
        "Stillframe cache audit",
        _TEMPLATE,
        report=report,
        text=text,
        share=share,
        findings=report.findings(),
        misses=sorted(costliest[:MOST_MISSES], key=lambda miss: miss.number),
        cut=len(costliest) > MOST_MISSES,
        most=MOST_MISSES,
    )
