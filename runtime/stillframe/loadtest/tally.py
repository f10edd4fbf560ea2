"""Adding up a run's receipts, rebuilds and turns as they happen."""

from array import array
from collections import Counter, defaultdict

from msgspec.structs import asdict

from stillframe_actors.ports.profile import MEMORY_FILES
from stillframe_actors.values.events import Reply
from stillframe_actors.values.receipts import Receipt

from .results import Latency, Run
from .scenario import Choice
from .timeline import Timeline

MAX_MESSAGES = 10  # distinct errors, and distinct notices


class Share:
    def __init__(self) -> None:
        self.part = self.whole = 0

    def add(self, part: int, whole: int) -> None:
        self.part += min(part, whole)
        self.whole += whole

    @property
    def rate(self) -> float | None:
        return self.part / self.whole if self.whole else None


class Tally:
    def __init__(self, choice: Choice, planned_turns: int) -> None:
        self.choice, self._planned_turns = choice, planned_turns
        self.start = self.seconds = 0.0
        self.turns = self.stale_turns = self.failed_turns = 0
        self.memory_writes = self.hand_edits = self.restarts = self.resident_sessions = 0
        self.input_tokens = self.output_tokens = self._read_tokens = self.written_tokens = self.unreported = 0
        self.simulated = False
        self.notices: dict[str, None] = {}
        self.errors: Counter[str] = Counter()
        self._nanodollars: int | None = 0  # whole, so that the sum does not depend on the order
        self._requests: Counter[str] = Counter()
        self._misses: Counter[str] = Counter()
        self._all, self._reusable, self._warm, self._summaries = Share(), Share(), Share(), Share()
        self._seconds: defaultdict[str, array[float]] = defaultdict(lambda: array("d"))
        self._timeline = Timeline()

    def request(self, receipt: Receipt) -> None:
        usage = receipt.usage
        self.simulated |= receipt.simulated
        self.input_tokens += usage.input_tokens or 0
        self.output_tokens += usage.output_tokens or 0
        self.written_tokens += usage.cache_write_tokens or 0
        if receipt.cost is not None and self._nanodollars is not None:
            self._nanodollars += round(receipt.cost * 1e9)
        elif not receipt.error:
            self._nanodollars = None
        self._requests["failed" if receipt.error else receipt.purpose] += 1
        if receipt.error:
            return
        read, tokens = usage.cache_read_tokens, usage.input_tokens
        if read is None or tokens is None:
            self.unreported += 1
            return
        self._read_tokens += min(read, tokens)
        if receipt.purpose == "keep_alive":  # pings would flatter every rate
            return
        self._all.add(read, tokens)
        self._timeline.add(receipt.at - self.start, read, tokens)
        self._reusable.add(read, receipt.reusable_tokens or 0)
        if receipt.miss_cause not in ("ttl_expired", "below_minimum"):
            self._warm.add(read, receipt.reusable_tokens or 0)
        if receipt.purpose == "summary":
            self._summaries.add(read, tokens)
        if receipt.miss_cause:
            self._misses[receipt.miss_cause] += 1

    def rebuild(self, seconds: float, work_seconds: float | None) -> None:
        self._seconds["rebuild"].append(seconds)
        if work_seconds is not None:
            self._seconds["work"].append(work_seconds)

    def turn(self, reply: Reply, due: float, now: float) -> None:
        """Count a turn and its latency.

        Latency counts from when the message was due, so it includes every queue, retry and summary.
        """
        first = next((receipt for receipt in reply.receipts if not receipt.error), None)
        self.count_turn(first)
        self._seconds["turn"].append(now - due)
        for notice in reply.notices:
            if notice.source != "model" or reply.stop_reason != "length":  # that is how reply_tokens is imposed
                self.notice(f"{notice.source}: {notice.message}")
        if first and first.first_token_seconds is not None:
            self._seconds[first.cache].append(first.at + first.first_token_seconds - due)

    def count_turn(self, first: Receipt | None) -> None:
        """Count a turn, given the receipt of its first request that was answered."""
        self.turns += 1
        if first:
            self.stale_turns += any(name in first.stale and name not in first.told for name in MEMORY_FILES.values())

    def failure(self, message: str) -> None:
        self.failed_turns += 1
        self.errors[message if message in self.errors or len(self.errors) < MAX_MESSAGES else "other errors"] += 1

    def notice(self, message: str) -> None:
        if len(self.notices) < MAX_MESSAGES:
            self.notices[message] = None

    def result(self) -> Run:
        return Run(
            **asdict(self.choice),
            token_hit_rate=self._all.rate,
            reusable_read_rate=self._reusable.rate,
            warm_read_rate=self._warm.rate,
            summary_hit_rate=self._summaries.rate,
            misses=dict(sorted(self._misses.items())),
            cost=None if self._nanodollars is None else self._nanodollars / 1e9,
            turns=self.turns,
            stale_turns=self.stale_turns,
            failed_turns=self.failed_turns,
            errors=dict(self.errors),
            requests=dict(sorted(self._requests.items())),
            input_tokens=self.input_tokens,
            output_tokens=self.output_tokens,
            cache_read_tokens=self._read_tokens,
            cache_write_tokens=self.written_tokens,
            memory_writes=self.memory_writes,
            hand_edits=self.hand_edits,
            restarts=self.restarts,
            peak_resident_sessions=self.resident_sessions,
            seconds=self.seconds,
            first_token_hit_seconds=Latency.of(self._seconds["hit"]),
            first_token_miss_seconds=Latency.of(self._seconds["miss"]),
            turn_seconds=Latency.of(self._seconds["turn"]),
            rebuild_seconds=Latency.of(self._seconds["rebuild"]),
            rebuild_work_seconds=Latency.of(self._seconds["work"]),
            complete=self.turns + self.failed_turns == self._planned_turns,
            timeline=self._timeline.slices(),
        )
