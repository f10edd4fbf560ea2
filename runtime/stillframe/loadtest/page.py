"""A report as one HTML file that loads nothing else."""

import jinja2
import msgspec

from .plots import plots
from .results import Report, WorkloadReport
from .tables import headline, tables, warnings

_TEMPLATE = """\
<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>Stillframe load test</title>
<style>
body { font: 15px/1.5 system-ui, sans-serif; color: #222; background: #fff; max-width: 860px; margin: 2em auto;
  padding: 0 1em; overflow-wrap: anywhere }
h2 { font-size: 1.05em; margin: 1.8em 0 .4em }
section { overflow-x: auto }
table { border-collapse: collapse; width: 100%; font-variant-numeric: tabular-nums }
th, td { padding: .25em .6em; text-align: right; border-bottom: 1px solid #ddd; white-space: nowrap }
th:first-child, td:first-child { text-align: left }
svg { display: block; margin-top: 1.5em }
.warning { background: #fff4d6; padding: .5em .8em }
</style>
<h1>Stillframe load test</h1>
<p>{{ headline }}</p>
{% for warning in warnings %}<p class="warning">{{ warning }}</p>{% endfor %}
{% for table in tables %}
<h2>{{ table.title }}</h2>
<section><table>
<tr>{% for column in table.columns %}<th>{{ column }}</th>{% endfor %}</tr>
{% for row in table.rows %}<tr>{% for cell in row %}<td>{{ cell }}</td>{% endfor %}</tr>{% endfor %}
</table></section>
{% if loop.first %}{% for plot in plots %}{{ plot | safe }}{% endfor %}{% endif %}
{% endfor %}
{% if scenario %}<h2>Scenario</h2><pre>{{ scenario }}</pre>{% endif %}
</html>
"""


def render_page(report: Report) -> str:
    scenario = msgspec.yaml.encode(report.scenario).decode() if isinstance(report, WorkloadReport) else None
    return (
        jinja2.Environment(autoescape=True)
        .from_string(_TEMPLATE)
        .render(
            headline=headline(report),
            warnings=warnings(report),
            tables=tables(report),
            plots=plots(report),
            scenario=scenario,
        )
    )
