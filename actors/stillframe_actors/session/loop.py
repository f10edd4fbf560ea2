"""The turn loop: ask the model, approve its calls, run them, and ask again.

Each step takes a position (see values/position.py) to the next one, and saves it. A turn saves to the store, so it can
start from any stored position. A review runs the same loop and saves to RAM.
"""

from abc import ABC, abstractmethod
from typing import Literal

from msgspec.structs import replace

from ..values.exchange import Completion
from ..values.position import OpenCall, Position
from ..values.transcript import StoredMessage, with_unique_ids
from .calls import ToolCalls

Rest = Literal["asking", "paused", "idle"]  # the stages that a finished step can lead to


class TurnLoop(ABC):
    position = Position()

    async def converse(self) -> None:
        """Take steps until the turn has ended or paused."""
        while True:
            match self.position.stage:
                case "asking":
                    await self._ask()
                case "approving":
                    await self._approve()
                case "calling":
                    await self._call()
                case _:
                    return

    async def _ask(self) -> None:
        completion = await self.request()
        if completion is None:
            return
        if not completion.message.tool_calls:
            await self.answered(completion)
            return
        message, tools = with_unique_ids(completion.message, self.call_ids()), self.tools()
        calls = tuple(OpenCall(call, call.id) for call in message.tool_calls)
        if completion.rejection:  # the reply is broken, so none of its calls may run
            await self.save(self.position.to("calling", calls=tools.reject(calls, completion.rejection)), message)
        elif tools.ask_first:
            await self.save(self.position.to("approving", calls=calls), message)
        else:  # nobody is asked, so one commit serves for both stages
            await self.save(self.position.to("calling", calls=await tools.screen(calls)), message)

    async def _approve(self) -> None:
        await self.save(self.position.to("calling", calls=await self.tools().screen(self.position.calls)))

    async def _call(self) -> None:
        calls = list(self.position.calls)
        try:
            await self.tools().run(calls)
        finally:  # a turn that is cancelled keeps the results that it has
            self.position = replace(self.position, calls=tuple(calls))
        await self.called()

    async def called(self) -> None:
        """Each call has its result, or waits for the host."""
        await self.rest("paused" if any(call.needs for call in self.position.calls) else "asking")

    async def answered(self, completion: Completion) -> None:
        """The model has replied without a call."""
        await self.rest("idle", completion.message)

    async def rest(self, stage: Rest, *messages: StoredMessage) -> None:
        """A step is complete, and nothing is running."""
        position, messages = self.at_rest(stage, messages)
        await self.save(position, *messages)

    def at_rest(self, stage: Rest, messages: tuple[StoredMessage, ...]) -> tuple[Position, tuple[StoredMessage, ...]]:
        """The position after a complete step, and its messages. A paused turn keeps its results to itself."""
        results, position = ((), self.position) if stage == "paused" else self.position.close_calls()
        return position.to(stage), (*results, *messages)

    @abstractmethod
    async def request(self) -> Completion | None:
        """Ask the model. To stop instead, go to the idle position and return None."""

    @abstractmethod
    async def save(self, position: Position, *messages: StoredMessage) -> None:
        """Add these messages to the conversation, and make this the position."""

    @abstractmethod
    def tools(self) -> ToolCalls:
        """What approves and runs the calls of the current position."""

    @abstractmethod
    def call_ids(self) -> set[str]:
        """The IDs that calls in the prompt already have."""
