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
from .driver import Driver
from .results import WorkloadReport
from .scenario import Policy, Scenario, Ttl
from .simulated_time import run_in_simulated_time
from .tally import Tally
from .targets import Server


def variants(scenario: Scenario) -> list[Scenario]:
    return [
        msgspec.structs.replace(scenario, on_drift=policy, cache_ttl=ttl)
        for policy in typing.get_args(Policy)
        for ttl in typing.get_args(Ttl)
    ]


def run_all(
    scenarios: list[Scenario],
    material: scratch_home.Material,
    server: Server | None,
    progress: Callable[[], None],
    receipts: Path | None = None,
) -> WorkloadReport:
    """Ctrl-C, a spent budget or a server that answers nothing ends it early, with what it has."""
    tallies: list[Tally] = []
    notices, interrupted = list(material.notices), False
    try:
        for scenario in scenarios:
            tallies.append(tally := Tally(scenario))
            _run(tally, material, server, progress, receipts)
            if server and server.budget is not None:
                server = replace(server, budget=(left := server.budget - tally.input_tokens - tally.output_tokens))
                if left <= 0:
                    notices.append("the budget is spent, so the run was stopped")
                    break
            if not tally.turns:
                break
    except KeyboardInterrupt:
        interrupted = True
    runs = [tally.result() for tally in tallies]
    runs.sort(key=lambda run: (not run.complete, run.cost or 0, run.input_tokens - run.cache_read_tokens))
    if unreported := sum(tally.unreported for tally in tallies):
        notices.append(f"the server reported no cached tokens for {unreported:,} requests; hit rates leave them out")
    if any(run.cost is None and run.input_tokens for run in runs):
        notices.append(f"no price is known for {scenarios[0].model}, so runs are ranked by uncached input tokens")
    if server and scenarios[0].tool_calls:
        notices.append("on a real server the model decides when to call a tool, so tool_calls only offers one")
    outcomes = {(run.on_drift, run.cost, run.cache_read_tokens) for run in runs if run.turns}
    if 0 < len(outcomes) * 2 == len(runs):
        notices.append(f"cache_ttl made no difference to {scenarios[0].model} on this workload")
    return WorkloadReport(
        simulated=server is None or any(tally.simulated for tally in tallies),
        token_hit_rate=runs[0].token_hit_rate if runs else None,
        interrupted=interrupted,
        scenario=scenarios[0],
        peak_memory_bytes=resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        * (1 if sys.platform == "darwin" else 1024),
        notices=[*notices, *dict.fromkeys(notice for tally in tallies for notice in tally.notices)],
        runs=runs,
    )


def _run(
    tally: Tally,
    material: scratch_home.Material,
    server: Server | None,
    progress: Callable[[], None],
    receipts: Path | None,
) -> None:
    async def play(home: Path) -> None:
        if receipts is None:
            await Driver(tally, home, material, server, progress, None).run()
        else:
            async with aiofiles.open(receipts, "ab") as log:
                await Driver(tally, home, material, server, progress, log.write).run()

    with tempfile.TemporaryDirectory(prefix="stillframe-loadtest-") as folder:
        home = Path(folder)
        scratch_home.furnish(home, tally.scenario, material, f"Load test {secrets.token_hex(4)}.\n" if server else "")
        if server:
            asyncio.run(play(home))
        else:
            random.seed(tally.scenario.seed)  # the jitter of retries draws on the shared generator
            run_in_simulated_time(play(home))
