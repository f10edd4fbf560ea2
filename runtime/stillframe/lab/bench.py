"""The apparatus: a home and a project, a runtime whose requests pass through the tap, and one turn at a time."""

import itertools
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import anyio
from msgspec import Raw
from msgspec.structs import replace

from stillframe_actors.ports.transport import Endpoint
from stillframe_actors.values.caching import minimum_tokens
from stillframe_actors.values.events import Reply
from stillframe_actors.values.receipts import Receipt
from stillframe_actors.values.settings import Settings
from stillframe_actors.values.transcript import ToolCall

from .. import hooks
from ..models import endpoints
from ..runtime import Runtime, system_of
from ..session import Session
from . import scripted
from .findings import Step
from .tap import Tap
from .wire import Body

# No review runs beside the experiments, and a compression summarises even these few turns.
_CONTROLS = {"memory": {"nudge_interval": 0}, "compression": {"protect_last_n": 0}, "agent": {"max_turns": 6}}


@dataclass(frozen=True)
class Plan:
    """What one turn is to do. It reaches the hooks as the turn's `deps`."""

    calls: tuple[ToolCall, ...] = ()
    context: str = ""


@dataclass(frozen=True)
class Seen:
    """One request that went to the provider."""

    body: Body
    earlier: Body | None  # the latest request of the session's previous turn
    receipt: Receipt
    reply: Reply | None = None
    scripted: bool = False

    @property
    def extends(self) -> bool:
        return self.earlier is not None and self.body.extends(self.earlier)

    @property
    def prefix(self) -> str:
        return "kept" if self.extends else "rebuilt" if self.earlier else "new"

    def step(self, name: str, observed: dict[str, str], checks: dict[str, bool]) -> Step:
        return Step(name, observed, checks, self.scripted, Raw(self.body.raw), self.receipt)


class Bench:
    def __init__(self, folder: Path, runtime: Runtime, tap: Tap, dialect: str) -> None:
        self.folder, self.runtime, self._tap, self._dialect = anyio.Path(folder), runtime, tap, dialect
        self._latest: dict[Session, Body] = {}
        self._call_numbers = itertools.count(1)

    async def write(self, path: str, text: str) -> None:
        """As a person would with an editor, behind the runtime's back."""
        await (self.folder / path).parent.mkdir(parents=True, exist_ok=True)
        await (self.folder / path).write_text(text, encoding="utf-8")

    async def read(self, path: str) -> str:
        return await (self.folder / path).read_text(encoding="utf-8")

    async def send(self, session: Session, text: str, *calls: ToolCall, context: str = "") -> Seen:
        """With `calls`, the turn's first request is answered with them, and the next goes to the provider."""
        calls = tuple(replace(call, id=f"call{next(self._call_numbers):05}") for call in calls)
        self._tap.script = scripted.stream(self._dialect, calls) if calls else None
        reply = await session.send(text, deps=Plan(calls, context))
        seen = Seen(self._tap.sent[-1], self._latest.get(session), reply.receipts[-1], reply, bool(calls))
        self._latest[session] = seen.body
        return seen

    async def compress(self, session: Session) -> Seen:
        await session.compress()
        return Seen(self._tap.sent[-1], self._latest[session], (await session.receipts())[-1])


@asynccontextmanager
async def open_bench(folder: Path, config: Mapping[str, Any], settings: Settings) -> AsyncIterator[Bench]:
    tap = Tap()
    runtime = Runtime(
        folder / "home", config={**config, **_CONTROLS}, tools=[owner], hooks=[_context, _as_planned], model=tap
    )
    bench = Bench(folder, runtime, tap, settings.model_spec.dialect)
    await bench.write("home/SOUL.md", _soul(minimum_tokens(settings.model_spec)))
    failure = None
    async with runtime:
        system = system_of(runtime)
        connection = endpoints.connect(Endpoint.of(settings.model), system.source_cache.workers, system.options.clock)
        async with connection as tap.provider:
            try:
                yield bench
            except Exception as error:  # raised outside, or a hosted server's task group would wrap it
                failure = error
    if failure:
        raise failure


def _soul(cacheable_from: int) -> str:
    """Padded where the provider caches only long prompts, or the lab would have no cache to show."""
    padding = [f"House rule {number}: keep it short." for number in range(cacheable_from // 6)]
    return "\n".join(["You are a helpful assistant. Answer in one short sentence.", *padding])


async def owner(path: str) -> str:
    """Say which team owns a file."""
    return f"The payments team owns {path}."


@hooks.pre_llm_call
async def _context(turn: hooks.TurnStart) -> hooks.Inject:
    return hooks.Inject(turn.context.deps.context)


@hooks.approve_tool
async def _as_planned(request: hooks.ToolRequest) -> hooks.Approval | None:
    """A capable model may make calls of its own, which would spoil the experiment."""
    planned = [call.arguments for call in request.context.deps.calls]
    return None if request.arguments in planned else hooks.Approval(False, "Answer without tools.")
