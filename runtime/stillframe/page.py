"""What every HTML report has in common: it is one file, loads nothing else, and shows values as text."""

import jinja2

_HEAD = """\
<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>{{ title }}</title>
"""


def render_html(title: str, template: str, **values: object) -> str:
    """Fill a Jinja template of a page's style and body, escaping the values."""
    return jinja2.Environment(autoescape=True).from_string(f"{_HEAD}{template}</html>\n").render(title=title, **values)
