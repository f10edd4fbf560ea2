"""Asking the person at the terminal before a write or a command."""

from collections.abc import Hashable, Iterable

import anyio

from ... import hooks
from ..output import literal, one_line, say
from .proposals import Proposal, describe
from .screen import DIFF_COLOURS, Interrupted, Screen


class Approver:
    def __init__(self, screen: Screen, allowed: Iterable[str]) -> None:
        self._screen, self._allowed = screen, set(allowed)
        self._always: set[Hashable] = set()

    def hook(self) -> hooks.Hook:
        return hooks.approve_tool(self.approve)

    async def approve(self, request: hooks.ToolRequest) -> hooks.Approval | None:
        if not request.sensitive:
            return None
        await anyio.lowlevel.checkpoint()  # what the model said before this call is printed first
        async with self._screen.floor:
            if request.name in self._allowed:
                return hooks.Approval(True)
            if not self._screen.interactive:
                self._screen.remark(f"There is no terminal to ask on. --allow {request.name} permits this tool.")
                return hooks.Approval(False, "Nobody is there to approve it.")
            proposal = await anyio.to_thread.run_sync(describe, request, abandon_on_cancel=True)
            allowed = proposal.scope in self._always or await self._ask(request.name, proposal)
            return hooks.Approval(allowed, "The user said no.")

    async def _ask(self, tool: str, proposal: Proposal) -> bool:
        self._screen.end_line()
        say(f"The agent wants to use {tool}:", err=True, bold=True)
        for name, value in proposal.fields.items():
            text = "\n" + value.removesuffix("\n") if isinstance(value, str) and "\n" in value else value
            say(literal(f"  {name}: {text}").replace("\n", "\n  │ "), err=True)
        for line in proposal.diff:
            say(literal(f"  │ {line}"), err=True, fg=DIFF_COLOURS.get(line[:1]))
        always = literal(one_line(proposal.scope_in_words))
        try:
            answer = await self._screen.ask(f"Allow? y = yes, a = always allow {always} in this chat, N = no: ")
        except Interrupted:
            self._screen.interrupt()
            await anyio.sleep_forever()  # until the turn's cancellation arrives, so that no other question opens
        except EOFError:
            return False
        answer = answer.strip().lower()
        if answer in ("a", "always"):
            self._always.add(proposal.scope)
        return answer in ("y", "yes", "a", "always")
