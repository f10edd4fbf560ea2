"""Playing one scenario on the real runtime."""

import itertools
from collections.abc import Awaitable, Callable, Iterable
from pathlib import Path

import anyio
import msgspec
from msgspec.structs import replace

from stillframe_actors.ports.clock import Clock, SystemClock
from stillframe_actors.ports.store import SessionKey
from stillframe_actors.values.errors import MemoryWriteError, OverloadedError, StillframeError
from stillframe_actors.values.events import Event, Rebuilt, RequestFinished, ToolFinished, TurnFinished
from stillframe_actors.values.receipts import MissCause, Receipt

from ..runtime import Runtime, system_of
from ..simulator import Simulator
from . import scratch_home, targets, workload
from .scenario import Scenario
from .simulated_time import SimulatedClock, real_seconds_this_instant
from .tally import Tally
from .workload import Turn

HOPELESS = 3  # turns that fail before any has been answered
CENSUSES = 50  # of resident sessions in a run; each one visits them all


class Driver:
    def __init__(
        self,
        scenario: Scenario,
        tally: Tally,
        home: Path,
        contents: scratch_home.HomeContents,
        server: targets.Server | None,
        progress: Callable[[], None],
        log: Callable[[bytes], Awaitable[object]] | None,
    ) -> None:
        self._tally, self._scenario, self._home, self._contents = tally, scenario, home, contents
        self._server, self._progress, self._log = server, progress, log
        self._clock: Clock = SystemClock() if server else SimulatedClock()
        self._unlogged: list[bytes] = []
        self._simulated = None if server else targets.simulator_options(self._scenario)
        self._scope, self._refusals = anyio.CancelScope(), 0
        self._census_turns = max(self._scenario.total_turns // CENSUSES, 1)

    async def run(self) -> None:
        scenario, tally, server = self._scenario, self._tally, self._server
        runtime = Runtime(
            self._home,
            config=targets.runtime_config(scenario, self._contents, server),
            tools=[workload.lookup_tool(scenario)] if scenario.tool_calls else [],
            model=Simulator(self._simulated, self._clock) if self._simulated else None,
            clock=self._clock,
        )
        turns, lives = workload.schedule(scenario), scenario.restarts + 1
        tally.start = self._clock.now()
        try:
            with self._scope:
                for life in range(lives):
                    tally.restarts = life
                    share = (scenario.total_turns + life) // lives
                    async with runtime:
                        system_of(runtime).peers.observers.append(self._observe)
                        await self._play(runtime, itertools.islice(turns, share))
        finally:
            tally.seconds = self._clock.now() - tally.start
            with anyio.CancelScope(shield=True):
                await self._flush()

    async def _play(self, runtime: Runtime, turns: Iterable[Turn]) -> None:
        async with anyio.create_task_group() as tasks:
            for turn in turns:
                await self._clock.sleep(max(self._tally.start + turn.due - self._clock.now(), 0))
                tasks.start_soon(self._take, runtime, turn)
                await self._flush()

    async def _take(self, runtime: Runtime, turn: Turn) -> None:
        tally = self._tally
        try:
            if turn.edit:
                edit = self._home, turn.profile, self._contents, turn.edit
                await system_of(runtime).profiles.writers.run(scratch_home.edit_by_hand, *edit)
                tally.hand_edits += 1
            session = await runtime.session(turn.session, profile=turn.profile)
            wrote = False
            async with session.stream(turn.text) as events:
                async for event in events:
                    if isinstance(event, ToolFinished) and event.name == "memory" and not event.is_error:
                        wrote = True
                    elif isinstance(event, TurnFinished):
                        tally.turn(event.reply, tally.start + turn.due, self._clock.now())
            if turn.ticket and self._server and not wrote:  # a real model cannot be made to call the tool
                wrote = await _write_for_the_agent(runtime, turn)
            tally.memory_writes += wrote
        except StillframeError as error:
            tally.failure(str(error))
            # Neither a full queue nor a fault that the scenario asked for says that later turns will fail too.
            by_chance = self._simulated and self._simulated.fault_rate
            self._refusals += not (by_chance or isinstance(error, OverloadedError))
            if not tally.turns and self._refusals >= HOPELESS:
                self._scope.cancel()
        if (self._scenario.total_turns - tally.turns - tally.failed_turns) % self._census_turns == 0:
            tally.resident_sessions = max(tally.resident_sessions, system_of(runtime).sessions.statistics().actors)
        self._progress()

    def _observe(self, session: SessionKey, event: Event) -> None:
        tally = self._tally
        if isinstance(event, Rebuilt):
            tally.rebuild(event.seconds, None if self._server else real_seconds_this_instant())
        elif isinstance(event, RequestFinished):
            receipt = _on_own_server(event.receipt) if tally.choice.self_hosted else event.receipt
            tally.request(receipt)
            if self._log:
                run = msgspec.structs.asdict(tally.choice)
                line = {**run, "profile": session.profile, "session": session.id, "receipt": receipt}
                self._unlogged.append(msgspec.json.encode(line) + b"\n")
            if self._server and self._server.budget is not None:
                if not tally.input_tokens and not receipt.error:
                    tally.notice("the server reports no usage, so the budget cannot be kept and the run was stopped")
                    self._scope.cancel()
                elif tally.input_tokens + tally.output_tokens >= self._server.budget:
                    self._scope.cancel()

    async def _flush(self) -> None:
        if self._log and self._unlogged:
            lines, self._unlogged = self._unlogged, []
            await self._log(b"".join(lines))


def _on_own_server(receipt: Receipt) -> Receipt:
    """Take back what the runtime assumed of a hosted model: this cache has no price, no expiry and no minimum."""
    if receipt.miss_cause in ("ttl_expired", "below_minimum"):
        fresh: MissCause = "rebuild" if receipt.generation else "first_request"
        receipt = replace(receipt, miss_cause="evicted" if receipt.reusable_tokens else fresh, miss_detail=None)
    return replace(receipt, cost=None)


async def _write_for_the_agent(runtime: Runtime, turn: Turn) -> bool:
    """Make the turn's memory write. Returns False if memory is off, or the model has itself rewritten the entry."""
    try:
        await runtime.memory(turn.profile).replace("memory", workload.TASK, workload.task_entry(turn.ticket))
    except MemoryWriteError:
        return False
    return True
