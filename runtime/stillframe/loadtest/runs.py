"""A load test as a whole: its runs in turn, the budget over them, and their ranking."""

import asyncio
import random
import resource
import secrets
import sys
import tempfile
import typing
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import aiofiles
import msgspec

from . import scratch_home
from .advice import best_run
from .driver import Driver
from .results import WorkloadReport, ranked
from .scenario import Policy, Scenario, Ttl
from .simulated_time import run_in_simulated_time
from .tally import Tally
from .targets import Server, choice_of


def variants(scenario: Scenario) -> list[Scenario]:
    """The scenario under each drift policy and TTL. A cache of blocks takes no TTL."""
    ttls = [scenario.cache_ttl] if scenario.simulator.get("cache") == "blocks" else typing.get_args(Ttl)
    return [
        msgspec.structs.replace(scenario, on_drift=policy, cache_ttl=ttl)
        for policy in typing.get_args(Policy)
        for ttl in ttls
    ]


class LoadTest:
    """Plays each scenario in turn.

    Ctrl-C, a spent budget or a server that answers nothing ends it early, and it reports what it has.
    """

    def __init__(
        self,
        scenario: Scenario,
        contents: scratch_home.HomeContents,
        server: Server | None,
        receipts: Path | None = None,
    ) -> None:
        self._scenario, self._contents, self._server, self._receipts = scenario, contents, server, receipts
        self._tallies: list[Tally] = []
        self._notices = list(contents.notices)
        self._stopped = self._interrupted = False

    def play(self, scenarios: list[Scenario], progress: Callable[[], None]) -> None:
        try:
            for scenario in scenarios:
                if self._stopped:
                    break
                self._tallies.append(tally := Tally(choice_of(scenario, self._server), scenario.total_turns))
                self._run(scenario, tally, progress)
                self._stopped = not tally.turns
                self._spend(tally.input_tokens + tally.output_tokens)
        except KeyboardInterrupt:
            self._stopped = self._interrupted = True

    def keep_alive_variants(self) -> list[Scenario]:
        """After a comparison: its best policy with keep-alive switched the other way, for each TTL where it matters."""
        if self._stopped:
            return []
        scenario, runs = self._scenario, [tally.result() for tally in self._tallies]
        current = next(run for run in runs if (run.on_drift, run.cache_ttl) == (scenario.on_drift, scenario.cache_ttl))
        policy = best_run(current, runs).on_drift
        other = "auto" if scenario.keep_alive == "off" else "off"
        return [
            msgspec.structs.replace(scenario, on_drift=policy, cache_ttl=run.cache_ttl, keep_alive=other)
            for run in runs
            if run.on_drift == policy and run.cost and (other == "off" or "ttl_expired" in run.misses)
        ]

    def report(self) -> WorkloadReport:
        scenario, tallies, notices = self._scenario, self._tallies, list(self._notices)
        results = ranked([tally.result() for tally in tallies])
        runs = [run for run in results if run.keep_alive == scenario.keep_alive]
        if unreported := sum(tally.unreported for tally in tallies):
            notices.append(
                f"the server reported no cached tokens for {unreported:,} requests; hit rates leave them out"
            )
        if any(run.cost is None and run.input_tokens and not run.self_hosted for run in runs):
            notices.append(f"no price is known for {scenario.model}, so runs are ranked by uncached input tokens")
        if self._server and scenario.tool_calls:
            notices.append("on a real server the model decides when to call a tool, so tool_calls only offers one")
        outcomes = {(run.on_drift, run.cost, run.cache_read_tokens) for run in runs if run.turns}
        if 0 < len(outcomes) * 2 == len(runs) and len({run.cache_ttl for run in runs}) > 1:
            notices.append(f"cache_ttl made no difference to {scenario.model} on this workload")
        return WorkloadReport(
            simulated=self._server is None or any(tally.simulated for tally in tallies),
            token_hit_rate=runs[0].token_hit_rate if runs else None,
            interrupted=self._interrupted,
            scenario=scenario,
            peak_memory_bytes=resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
            * (1 if sys.platform == "darwin" else 1024),
            left_out=list(self._contents.left_out),
            notices=[*notices, *dict.fromkeys(notice for tally in tallies for notice in tally.notices)],
            runs=runs,
            keep_alive_runs=[run for run in results if run.keep_alive != scenario.keep_alive],
        )

    def _spend(self, tokens: int) -> None:
        if self._server and self._server.budget is not None:
            self._server = replace(self._server, budget=(left := self._server.budget - tokens))
            if left <= 0:
                self._notices.append("the budget is spent, so the run was stopped")
                self._stopped = True

    def _run(self, scenario: Scenario, tally: Tally, progress: Callable[[], None]) -> None:
        contents, server = self._contents, self._server

        async def play(home: Path) -> None:
            if self._receipts is None:
                await Driver(scenario, tally, home, contents, server, progress, None).run()
            else:
                async with aiofiles.open(self._receipts, "ab") as log:
                    await Driver(scenario, tally, home, contents, server, progress, log.write).run()

        with tempfile.TemporaryDirectory(prefix="stillframe-loadtest-") as folder:
            home = Path(folder)
            scratch_home.populate(home, scenario, contents, f"Load test {secrets.token_hex(4)}.\n" if server else "")
            if server:
                asyncio.run(play(home))
            else:
                random.seed(scenario.seed)  # the jitter of retries draws on the shared generator
                run_in_simulated_time(play(home))
