"""An audit's totals, and its findings: the misses that have one mend, ranked by what they cost."""

from msgspec import Struct

from stillframe_actors.values.errors import UsageError

from ..simulator.options import SimulatorOptions
from .auditor import Audited, Auditor
from .causes import Cause
from .log import read_entry
from .mends import Mend
from .prompts import StoredHistoryError, dialect_at

MOST_FINDINGS = 200
MOST_NAMED = 20  # of the requests that were left out

_OTHER = Mend("there are more problems than a report lists", "mend those above, and audit again")


class Finding(Struct, kw_only=True):
    cause: Cause
    problem: str
    mend: str
    setting: str | None  # what to put in the request
    requests: int = 0
    lost_tokens: int = 0
    lost_cost: float | None = None
    saving: float | None = None  # `lost_cost`, less what the mend itself costs
    example: Audited


class Totals(Struct):
    requests: int = 0
    conversations: int = 0
    reported: int = 0  # requests with the provider's own usage
    unpriced: int = 0
    input_tokens: int = 0
    read_tokens: int = 0
    lost_tokens: int = 0
    cost: float = 0  # of the input of the requests that have a price
    lost_cost: float = 0

    @property
    def waste(self) -> float:
        """The share of the input's cost that was lost, or of its tokens if any model has no price."""
        if self.unpriced or not self.cost:
            return self.lost_tokens / max(self.input_tokens, 1)
        return self.lost_cost / self.cost


class LeftOut(Struct):
    """Requests that were not audited: how many, and the first few with their reasons."""

    count: int = 0
    named: list[str] = []

    def add(self, reason: str) -> None:
        self.count += 1
        if len(self.named) < MOST_NAMED:
            self.named.append(reason[:300])


class Report:
    """Audits requests one by one, and keeps only sums, so its size does not grow with their number."""

    def __init__(self, options: SimulatorOptions | None = None, *, unit: str = "request") -> None:
        self.totals, self.unit = Totals(), unit
        self.unreadable, self.stored, self.other_paths = LeftOut(), LeftOut(), LeftOut()
        self.simulated = False  # the usage came from the simulator
        self.too_short: str | None = None  # why, if every request so far was below its model's minimum
        self._auditor = Auditor(options)
        self._findings: dict[Mend, Finding] = {}
        self._longer_ttl_cost = 0.0

    @property
    def forgotten(self) -> int:
        return self._auditor.conversations.forgotten

    def add(self, number: int, line: bytes) -> Audited | None:
        """Audit a line of a log, or note why it was left out."""
        try:
            entry = read_entry(line)
            if not (dialect := dialect_at(entry.path)):
                route = entry.path.partition("?")[0].rpartition("@")[2]  # without any key or password
                self.other_paths.add(f"{self.unit} {number}: no prompt is sent to {route}")
                return None
            usage = entry.usage.bill() if entry.usage else None
            outcome = self._auditor.audit(number, entry.time, dialect, bytes(entry.body), usage)
        except UsageError as error:
            left_out = self.stored if isinstance(error, StoredHistoryError) else self.unreadable
            left_out.add(f"{self.unit} {number}: {error}")
            return None
        self._count(request := outcome.request)
        self._longer_ttl_cost += outcome.longer_ttl_cost
        if request.cause and outcome.mend and request.lost_tokens:
            self._file(request, request.cause, outcome.mend)
        return request

    def findings(self) -> list[Finding]:
        """List the findings, the costliest first."""
        for mend, finding in self._findings.items():
            if finding.lost_cost is not None:
                finding.saving = finding.lost_cost - self._longer_ttl_cost * mend.longer_ttl
        return sorted(self._findings.values(), key=lambda found: (-(found.lost_cost or 0), -found.lost_tokens))

    def _count(self, request: Audited) -> None:
        totals = self.totals
        if self.too_short or not totals.requests:
            self.too_short = request.problem if request.cause == "below_minimum" else None
        totals.requests += 1
        totals.conversations = self._auditor.conversations.count
        totals.reported += request.reported
        totals.unpriced += request.cost is None
        totals.input_tokens += request.input_tokens
        totals.read_tokens += request.read_tokens
        totals.lost_tokens += request.lost_tokens
        totals.cost += request.cost or 0
        totals.lost_cost += request.lost_cost or 0

    def _file(self, request: Audited, cause: Cause, mend: Mend) -> None:
        if mend not in self._findings and len(self._findings) >= MOST_FINDINGS:
            mend = _OTHER
        new = Finding(cause=cause, problem=mend.problem, mend=mend.action, setting=mend.setting, example=request)
        finding = self._findings.setdefault(mend, new)
        if finding.cause == "first_request" and cause != "first_request":  # the other cause says more
            finding.cause, finding.example = cause, request
        finding.requests += 1
        finding.lost_tokens += request.lost_tokens
        if request.lost_cost is not None:
            finding.lost_cost = (finding.lost_cost or 0) + request.lost_cost
