"""A report as one HTML file that loads nothing else."""

import msgspec

from ..page import render_html
from .plots import plots
from .results import Report, WorkloadReport, policy_runs
from .tables import DEFINITIONS, provenance, subject, tables, warnings

_TEMPLATE = """\
<style>
body { font: 15px/1.5 system-ui, sans-serif; color: #222; background: #fff; max-width: 900px; margin: 1.5em auto;
  padding: 0 1em; overflow-wrap: break-word }
h1 { font-size: 1.3em; line-height: 1.35 }
h2 { font-size: 1.05em; margin: 1.8em 0 .4em }
pre { background: #f1f1f1; padding: .6em .8em; overflow-x: auto }
section { overflow-x: auto }
table { border-collapse: collapse; width: 100%; font-variant-numeric: tabular-nums }
th, td { padding: .25em .6em; text-align: right; border-bottom: 1px solid #ddd; vertical-align: bottom }
td { white-space: nowrap }
th:first-child, td:first-child { text-align: left; white-space: normal; padding-left: 0; position: sticky; left: 0;
  background: #fff }
figure { display: flex; flex-wrap: wrap; gap: 2em; align-items: flex-start; margin: 2em 0 }
svg { width: 430px; max-width: 100% }
dt { font-weight: bold }
dd { margin: 0 0 .6em }
.warning { background: #fff4d6; padding: .5em .8em }
@media (max-width: 500px) { table { font-size: 12px } th, td { padding: .25em } }
</style>
<h1>{{ advice.summary }}</h1>
{% if advice.config %}<pre># config.yaml
{{ advice.config }}</pre>{% endif %}
{% if advice.remarks %}<ul>{% for remark in advice.remarks %}<li>{{ remark }}</li>{% endfor %}</ul>{% endif %}
<p>{{ provenance }}. {{ subject }}</p>
{% for warning in warnings %}<p class="warning">{{ warning }}</p>{% endfor %}
{% for table in tables %}
<h2>{{ table.title }}</h2>
<section><table>
<tr>{% for column in table.columns %}<th>{{ column }}</th>{% endfor %}</tr>
{% for row in table.rows %}<tr>{% for cell in row %}<td>{{ cell }}</td>{% endfor %}</tr>{% endfor %}
</table></section>
{% if loop.first %}<figure>{% for plot in plots %}{{ plot | safe }}{% endfor %}</figure>{% endif %}
{% endfor %}
<h2>Terms</h2>
<dl>{% for term, meaning in definitions.items() %}<dt>{{ term }}</dt><dd>{{ meaning }}</dd>{% endfor %}</dl>
{% if scenario %}<h2>Scenario</h2><pre>{{ scenario }}</pre>{% endif %}
"""


def render_page(report: Report) -> str:
    shown = tables(report)
    words = str(shown).lower()
    return render_html(
        "Stillframe load test",
        _TEMPLATE,
        advice=report.advice,
        provenance=provenance(report),
        subject=subject(report),
        warnings=warnings(report),
        tables=shown,
        plots=plots(report),
        definitions={
            term: meaning
            for term, meaning in DEFINITIONS.items()
            if any(name in words for name in term.lower().split(", "))
        },
        scenario=_scenario(report) if isinstance(report, WorkloadReport) else None,
    )


def _scenario(report: WorkloadReport) -> str:
    """The scenario as YAML, without the settings in which the runs differ."""
    runs = policy_runs(report)
    varied = [key for key in ("on_drift", "cache_ttl", "keep_alive") if len({getattr(run, key) for run in runs}) > 1]
    values = msgspec.to_builtins(report.scenario)
    return msgspec.yaml.encode({key: value for key, value in values.items() if key not in varied}).decode()
