"""Background reviews: a side branch on the cached prefix that may only write memory. It never enters history."""

import anyio

from ..messages import Compare, Sources, View
from ..ports.hooks import ReviewEnd
from ..ports.store import Setup
from ..values.errors import StillframeError
from ..values.events import Emit, Event, MemorySaved, Notice
from ..values.exchange import Completion
from ..values.position import Position
from ..values.rebuilds import forced_rebuild
from ..values.settings import Settings
from ..values.transcript import AssistantMessage, StoredMessage, UserMessage
from .calls import ToolCalls
from .loop import TurnLoop
from .ownership import Ownership

MAX_REQUESTS = 4
MAX_NEWS = 50

_INSTRUCTION = (
    "[Memory review. The user will not see this or your answer.] Look back over the conversation for {wanted} "
    "Save each one that memory lacks with the memory tool, and correct entries that turned out to be wrong. "
    'Use no other tool. If there is nothing to save, answer "Nothing to save."'
)
_WITH_PROFILE = 'lasting facts about the user (target "user") and about their work and tools (target "memory").'
_WITHOUT_PROFILE = 'lasting facts about the work and its tools (target "memory"). Leave out personal facts.'


def reviews_allowed(settings: Settings, setup: Setup) -> bool:
    memory = settings.memory  # nobody is there to approve a background write
    allowed = memory.memory_enabled and memory.nudge_interval > 0 and not memory.write_approval
    return allowed and not setup.transient and not setup.root


class Reviewer:
    """Runs a session's reviews, and keeps the news of its side branches for the next turn."""

    __slots__ = ("_latest", "_news", "_ownership", "_reviewed", "_running")

    def __init__(self, ownership: Ownership) -> None:
        self._ownership = ownership
        self._news: list[Event] = []
        self._reviewed = 0  # a review has started on the messages before this one
        self._latest: anyio.Event | None = None  # set when that review ends
        self._running: list[anyio.CancelScope] = []

    def take_news(self) -> list[Event]:
        """What reviews saved or failed at since the last turn began."""
        news, self._news = self._news, []
        return news

    def cancel(self) -> None:
        self._reviewed = 0
        for scope in self._running:
            scope.cancel()

    async def review(self, view: View) -> list[str]:
        """Review, and return what was saved. Two can overlap, so a slow one never stops that before a compression."""
        saved: list[str] = []
        if view.prompt.end <= self._reviewed or len(self._running) >= 2:
            if self._latest:  # compress() wants what it saves
                await self._latest.wait()
            return saved
        self._reviewed, self._latest = view.prompt.end, (ended := anyio.Event())
        with anyio.CancelScope() as scope:
            self._running.append(scope)
            try:
                await _Review(self._ownership, view, self.report, saved).converse()
            except StillframeError as error:
                self.report(Notice("review", f"the memory review failed: {error}"))
            finally:
                self._running.remove(scope)
                ended.set()
        return [] if scope.cancel_called else saved

    async def announce(self, saved: list[str]) -> None:
        ownership = self._ownership
        end = ReviewEnd(session_id=ownership.key.id, profile=ownership.profile.name, saved=saved)
        for hook in ownership.peers.hooks["after_review"]:
            settings = await ownership.profile.settings()
            if isinstance(failure := await hook.call(end, object, settings.agent.hook_timeout), Notice):
                self.report(failure)

    def report(self, event: Event) -> None:
        """Keep an event of a side branch for the next turn."""
        self._news = [*self._news[1 - MAX_NEWS :], event]


class _Review(TurnLoop):
    """The turn loop on a side branch: its messages follow the session's prompt, and are never stored."""

    _sources: Sources

    def __init__(self, ownership: Ownership, view: View, report: Emit, saved: list[str]) -> None:
        self._ownership, self._view, self._report, self._saved = ownership, view, report, saved
        self._prompt, self._requests = view.prompt, 0
        self.position = Position("asking")

    async def request(self) -> Completion | None:
        ownership, view, context = self._ownership, self._view, self._prompt.context
        self._sources = await ownership.peers.assembler(ownership.profile).ask(Compare(view.setup, context.snapshot))
        settings = self._sources.settings
        allowed = reviews_allowed(settings, view.setup) and not forced_rebuild(context, settings)
        allowed &= context.snapshot.model.takes_tools and await ownership.store(view.lease).intact(view.lease)
        if not allowed or not context.snapshot.has_memory or self._requests >= MAX_REQUESTS:
            self.position = Position()
            return None
        if not self._requests:
            wanted = _WITH_PROFILE if settings.memory.user_profile_enabled else _WITHOUT_PROFILE
            self._prompt = self._prompt.then(UserMessage(_INSTRUCTION.format(wanted=wanted)))
        self._requests += 1
        peers, session_id = ownership.peers, ownership.key.id
        return await peers.ask_aside("review", self._prompt, view, settings, ownership.profile, session_id)

    async def save(self, position: Position, *messages: StoredMessage) -> None:
        self.position, self._prompt = position, self._prompt.then(*messages)

    def tools(self) -> ToolCalls:
        view, context, sources = self._view, self._prompt.context, self._sources
        return ToolCalls(
            self._ownership, view.lease, view.setup, context, sources, None, self._emit, self.position, only="memory"
        )

    def call_ids(self) -> set[str]:
        own = (message for message in self._prompt.extra if isinstance(message, AssistantMessage))
        return self._prompt.context.call_ids | {call.id for message in own for call in message.tool_calls}

    def _emit(self, event: Event) -> None:
        if isinstance(event, MemorySaved):
            self._saved.append(f"{event.source}: {event.change}")
        if isinstance(event, MemorySaved | Notice):
            self._report(event)
