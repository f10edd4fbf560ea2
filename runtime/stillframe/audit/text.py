"""A report in words, for the terminal, the page and a failed test alike."""

import json

from ..figures import count, dollars
from .auditor import Audited
from .report import Finding, LeftOut, Report


def loss(tokens: int, cost: float | None) -> str:
    return f"{tokens:,} tokens" + ("" if cost is None else f", {dollars(cost)}")


def answer(report: Report) -> list[str]:
    """What to change first, what that saves, and the setting if it is one."""
    findings, totals = report.findings(), report.totals
    if report.too_short:
        return [f"Nothing to change: the prompts are too short, as {report.too_short}."]
    if not findings:
        if totals.requests == totals.conversations and not totals.read_tokens:
            return ["Nothing to change was found, but no request repeated enough of another to be read from cache."]
        return ["Nothing to change: no request lost tokens that the cache could have held."]
    best = max(findings, key=lambda finding: (finding.saving or 0, finding.lost_tokens))
    if best.saving is None:
        gain = (
            f"That would read up to {best.lost_tokens:,} more of the {totals.input_tokens:,} input tokens from cache."
        )
    elif best.saving <= 0 < (best.lost_cost or 0):
        return [f"Nothing to change: {advice(best)}."]
    else:
        share = best.saving / totals.cost if totals.cost else 0
        gain = (
            f"That would save up to {dollars(best.saving)} of the {dollars(totals.cost)} spent on input ({share:.0%})."
        )
    return [f"Change this first: {advice(best)}.", gain, *([f"The setting: {best.setting}"] if best.setting else [])]


def advice(finding: Finding) -> str:
    """The problem and its mend, or why the mend does not pay."""
    if finding.saving is not None and finding.lost_cost and finding.saving <= 0:
        extra = dollars(finding.lost_cost - finding.saving)
        return f"{finding.problem}, but a longer lifetime would add {extra} to the writes, which is more than it saves"
    return f"{finding.problem}; {finding.mend}"


def setting(finding: Finding) -> str | None:
    """What to put in the request, if that is the mend and it pays."""
    return finding.setting if finding.saving is None or finding.saving > 0 else None


def summary(report: Report) -> list[str]:
    """What was audited, and where the figures come from."""
    totals = report.totals
    lost = loss(totals.lost_tokens, None if totals.unpriced == totals.requests else totals.lost_cost)
    if report.simulated:
        source = "The figures are simulated."
    elif totals.reported == totals.requests:
        source = "Tokens read are the provider's own figures."
    else:
        predicted = count(totals.requests - totals.reported, "request")
        source = f"For {predicted} with no cache figures in a usage, tokens are predicted by the simulator's rules."
    return [
        f"{count(totals.requests, 'request')} in {count(totals.conversations, 'conversation')} read "
        f"{totals.read_tokens:,} of {totals.input_tokens:,} input tokens from cache "
        f"({totals.read_tokens / max(totals.input_tokens, 1):.0%}).",
        f"Lost: {lost}, which is {waste(report)}.",
        source,
    ]


def waste(report: Report) -> str:
    return f"{report.totals.waste:.1%} of the input's {'tokens' if report.totals.unpriced else 'cost'}"


def warnings(report: Report) -> list[str]:
    """What the figures leave out."""
    found = [
        *_left_out(report.unreadable, "could not be read", report.unit),
        *_left_out(report.stored, "continued a stored response", report.unit),
        *_left_out(report.other_paths, "went to another path", report.unit, most=1),
    ]
    if 0 < report.totals.unpriced < report.totals.requests:
        found.append(f"The dollars leave out {count(report.totals.unpriced, 'request')} to models with no price.")
    if report.forgotten:
        forgotten = count(report.forgotten, "conversation")
        found.append(f"The audit had no room for {forgotten}; a later request of one counts as a first request.")
    return found


def _left_out(left_out: LeftOut, why: str, unit: str, most: int | None = None) -> list[str]:
    named = [f"Left out {reason}" for reason in left_out.named[:most]]
    more = left_out.count - len(named)
    return [*named, f"Left out {count(more, f'more {unit}')} that {why}."] if more else named


def is_notable(request: Audited) -> bool:
    """Whether this is a miss that something could have been done about."""
    return request.cause is not None and (request.lost_tokens > 0 or request.before is not None)


def miss_line(request: Audited, unit: str) -> str:
    """One line for a miss: its cause, the place, both sides of the difference, and the loss."""
    line = f"{unit} {request.number} (conversation {request.conversation}): {request.cause}"
    if request.where:
        line += f" at {request.where}"
    if request.before is not None:
        before, after = (json.dumps(side, ensure_ascii=False) for side in (request.before, request.after))
        line += f": {before} in {unit} {request.compared_with}, now {after}"
    elif request.problem:
        line += f": {request.problem}"
    return f"{line}; lost {loss(request.lost_tokens, request.lost_cost)}"


def ranking(report: Report) -> list[str]:
    """The findings, costliest first, each with its mend."""
    found = []
    for rank, finding in enumerate(report.findings(), 1):
        size = f"{loss(finding.lost_tokens, finding.lost_cost)}, in {count(finding.requests, 'request')}"
        found += [f"{rank}. {finding.cause}: {size}", f"   {advice(finding)}"]
        if setting(finding):
            found.append(f"   {finding.setting}")
    return found
