"""Prometheus figures. No label holds a profile or a session, so the number of series is fixed."""

import time

import anyio
from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector, generate_latest

from stillframe_actors.ports.store import SessionKey
from stillframe_actors.values.events import Event, Rebuilt, RequestFinished, TurnFinished
from stillframe_actors.values.receipts import Receipt

from ..system import System

LAG_INTERVAL = 0.25

_LAG_BUCKETS = (0.001, 0.005, 0.02, 0.1, 0.5, 2, 10)
_WAIT_BUCKETS = (0.05, 0.1, 0.25, 0.5, 1, 2, 5, 10, 30, 120)
_TOKEN_KINDS = ("input", "output", "cache_read", "cache_write")


class Metrics:
    def __init__(self) -> None:
        registry = self._registry = CollectorRegistry()
        ProcessCollector(registry=registry)

        def counter(name: str, text: str, *labels: str) -> Counter:
            return Counter(f"stillframe_{name}", text, labels, registry=registry)

        def gauge(name: str, text: str, *labels: str) -> Gauge:
            return Gauge(f"stillframe_{name}", text, labels, registry=registry)

        def histogram(name: str, text: str, buckets: tuple[float, ...]) -> Histogram:
            return Histogram(f"stillframe_{name}", text, buckets=buckets, registry=registry)

        self.errors = counter("http_errors", "Requests that were refused or failed.", "code")
        self._turns = counter("turns", "Turns that returned a reply.", "stop_reason")
        self._requests = counter("model_requests", "Requests to the model.", "purpose", "cache")
        self._misses = counter("cache_misses", "Requests that missed the provider's cache.", "cause")
        self._rebuilds = counter("rebuilds", "Snapshots that were replaced.", "trigger")
        tokens = counter("tokens", "Tokens as the provider reported them; input includes the cached part.", "kind")
        self._tokens = {f"{kind}_tokens": tokens.labels(kind) for kind in _TOKEN_KINDS}
        self._cost = counter("cost_dollars", "What requests to the model cost, where the price is known.", "purpose")
        self._lost = counter("lost_cost_dollars", "The part of that cost which cache misses added.", "cause")
        self._first_token = histogram("first_token_seconds", "The provider's time to first token.", _WAIT_BUCKETS)
        self._lag = histogram("loop_lag_seconds", "How late the event loop ran a timer.", _LAG_BUCKETS)
        self._open = gauge("open_requests", "HTTP requests that count against the limit.")
        self._actors = gauge("actors", "Resident actors.", "actor")
        self._depth = gauge("mailbox_depth", "Messages waiting in mailboxes.", "actor")
        self._running = gauge("actor_tasks", "Messages being worked on, waiting turns included.", "actor")

    def observe(self, session: SessionKey, event: Event) -> None:
        match event:
            case RequestFinished(receipt):
                self._count(receipt)
            case TurnFinished(reply):
                self._turns.labels(reply.stop_reason).inc()
            case Rebuilt():
                self._rebuilds.labels(event.trigger).inc()

    def _count(self, receipt: Receipt) -> None:
        self._requests.labels(receipt.purpose, "failed" if receipt.error else receipt.cache).inc()
        if receipt.miss_cause:
            self._misses.labels(receipt.miss_cause).inc()
            self._lost.labels(receipt.miss_cause).inc(receipt.lost_cost or 0)
        if receipt.cost is not None and receipt.cost >= 0:
            self._cost.labels(receipt.purpose).inc(receipt.cost)
        if receipt.first_token_seconds is not None:
            self._first_token.observe(receipt.first_token_seconds)
        for field, counter in self._tokens.items():
            if (tokens := getattr(receipt.usage, field) or 0) > 0:
                counter.inc(tokens)

    async def watch_loop(self) -> None:
        while True:
            due = time.monotonic() + LAG_INTERVAL
            await anyio.sleep(LAG_INTERVAL)
            self._lag.observe(max(time.monotonic() - due, 0))

    def render(self, system: System, open_requests: int) -> bytes:
        self._open.set(open_requests)
        for directory in system.directories:
            load = directory.statistics()
            self._actors.labels(directory.name).set(load.actors)
            self._depth.labels(directory.name).set(load.queued)
            self._running.labels(directory.name).set(load.running)
        return generate_latest(self._registry)
