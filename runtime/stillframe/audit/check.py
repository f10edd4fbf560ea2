"""The audit as an assertion."""

from collections.abc import Iterable, Mapping
from itertools import islice

import msgspec

from stillframe_actors.values.errors import UsageError

from . import text
from .report import Report

_SHOWN = 5  # misses in the message


def assert_within(entries: Iterable[Mapping[str, object]], max_waste: float) -> None:
    """Audit the entries of a log. Raises AssertionError, with the report, if they waste more than this share."""
    __tracebackhide__ = True
    if not 0 <= max_waste <= 1:
        raise UsageError(f"max_waste must be a share from 0 to 1, not {max_waste}")
    report = Report()
    audited = [report.add(number, msgspec.json.encode(entry)) for number, entry in enumerate(entries, 1)]
    if reasons := [*report.unreadable.named, *report.stored.named]:
        raise UsageError(f"cannot check {reasons[0]}")
    if report.totals.requests < 2:
        raise UsageError(f"the check needs at least two requests to compare, and got {report.totals.requests}")
    if report.totals.waste > max_waste or (report.totals.lost_tokens and not max_waste):
        misses = (text.miss_line(request, report.unit) for request in audited if request and text.is_notable(request))
        lines = [*text.answer(report), *text.summary(report), *islice(misses, _SHOWN), *text.ranking(report)]
        raise AssertionError("\n".join(lines))
