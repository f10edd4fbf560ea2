"""Asking the person at the terminal before a write or a command."""

from collections.abc import Iterable

import anyio
import orjson

from ... import hooks
from ..output import literal, say
from .screen import Interrupted, Screen


class Approver:
    def __init__(self, screen: Screen, allowed: Iterable[str]) -> None:
        self._screen, self._allowed = screen, set(allowed)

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
            return hooks.Approval(await self._ask(request), "The user said no.")

    async def _ask(self, request: hooks.ToolRequest) -> bool:
        self._screen.end_line()
        say(f"The agent wants to use {request.name}:", err=True, bold=True)
        for name, value in _fields(request.arguments).items():
            say(literal(f"  {name}: {value}").replace("\n", "\n  │ "), err=True)
        try:
            answer = await self._screen.ask(f"Allow? y = yes, a = always {request.name} in this chat, N = no: ")
        except Interrupted:
            self._screen.interrupt()
            await anyio.sleep_forever()  # until the turn's cancellation arrives, so that no other question opens
        except EOFError:
            return False
        answer = answer.strip().lower()
        if answer in ("a", "always"):
            self._allowed.add(request.name)
        return answer in ("y", "yes", "a", "always")


def _fields(arguments: str) -> dict[str, object]:
    """Never shortened: a person approves all of it."""
    try:
        given = orjson.loads(arguments)
    except orjson.JSONDecodeError:
        given = None
    if not isinstance(given, dict):
        return {"arguments": arguments}
    return {name: f"\n{value.removesuffix(chr(10))}" if "\n" in str(value) else value for name, value in given.items()}
