"""Keeping an idle session's prefix in the provider's cache, by sending its last request again as a ping.

A ping is a side branch: it leaves a receipt, and changes neither the history nor the time of the session's last change.
"""

import anyio
from msgspec.structs import replace

from ..messages import Compare, View
from ..values.caching import cache_seconds
from ..values.context import Prompt
from ..values.errors import StillframeError
from ..values.events import Emit, Notice
from ..values.keep_alive import MARGIN_SECONDS, ping_interval
from ..values.rebuilds import forced_rebuild
from ..values.settings import Settings
from .ownership import Ownership
from .reports import Answered, Renewed
from .state import State


class KeepAlive:
    """The pings that follow one request. The session ends them when it sends the next."""

    def __init__(self, ownership: Ownership, request: Answered, report: Emit) -> None:
        self._ownership, self._request, self._report = ownership, request, report
        self._scope = anyio.CancelScope()
        self._pinging = self._finishing = False

    def finish(self) -> None:
        """Send no more pings. One that is on the wire is paid for, so it goes on until its cost is known."""
        self._finishing = True
        if not self._pinging:
            self.cancel()

    def cancel(self) -> None:
        self._scope.cancel()

    async def run(self) -> None:
        clock, renewed = self._ownership.peers.clock, self._request.last.at
        lifetime = cache_seconds(self._request.prompt.context.snapshot.model)
        with self._scope:
            try:
                for _ in range(self._request.pings):
                    await clock.sleep(max(renewed + ping_interval(lifetime) - clock.now(), 0))
                    allowed, now = await self._check(), clock.now()
                    if not allowed or now > renewed + lifetime:  # as when a laptop has slept; it would be a full write
                        return
                    if not await self._ping(*allowed, renewed) or self._finishing:
                        return
                    self._ownership.mailbox.tell(Renewed(renewed := now))
            except StillframeError as error:
                self._report(Notice("keep_alive", f"the cache was not kept alive: {error}"))
            # Only the loaded session knows that its cache is still warm.
            await clock.sleep(max(renewed + lifetime - clock.now(), 0))

    async def _check(self) -> tuple[State, Settings] | None:
        """The state and settings for a ping, if this runtime still owns the prompt and may still send it."""
        ownership, prompt = self._ownership, self._request.prompt
        if not (state := ownership.mailbox.state):
            return None
        sources = await ownership.peers.assembler(ownership.profile).ask(Compare(state.setup, state.context.snapshot))
        settings, state = sources.settings, await ownership.still_owned()
        if not state or state.context.lineage is not prompt.context.lineage:
            return None
        committed = len(state.context.messages) >= len(prompt)
        withdrawn = forced_rebuild(state.context, settings) or (state.lease.durable and not settings.persist)
        return (
            (state, settings) if committed and not withdrawn and settings.prompt_caching.keep_alive != "off" else None
        )

    async def _ping(self, state: State, settings: Settings, renewed: float) -> bool:
        """Send one ping, and say whether it hit. It gets one try, since a second could be too late."""
        ownership, prompt = self._ownership, Prompt(state.context, len(self._request.prompt))
        view = View(state.lease, state.setup, prompt, replace(self._request.last, at=renewed), state.tokens())
        settings = replace(settings, agent=replace(settings.agent, api_max_retries=0))
        ask, self._pinging = ownership.peers.ask_aside, True
        try:
            with anyio.move_on_after(MARGIN_SECONDS):
                return bool(
                    (await ask("keep_alive", prompt, view, settings, ownership.profile, ownership.key.id)).pings
                )
        finally:
            self._pinging = False
        return False
