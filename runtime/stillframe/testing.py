"""Test your agent without a socket or a key.

model = ScriptedModel(call("lookup", order_id="A1"), "It ships today.")
async with Runtime(model=model, tools=[lookup]) as runtime:
    reply = await (await runtime.session()).send("Where is A1?")
assert model.requests[-1].messages[-1]["role"] == "tool"
"""

import heapq
import itertools
import re
from collections import deque
from collections.abc import AsyncIterator, Iterable, Mapping, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import Any

import anyio
import orjson

from stillframe_actors.ports.transport import WireRequest, WireResponse
from stillframe_actors.values.errors import ProviderError
from stillframe_actors.values.transcript import ToolCall

__all__ = ["ManualClock", "ModelRequest", "ScriptedModel", "assert_cacheable", "call"]

_Step = str | ToolCall | Sequence[ToolCall]


def call(name: str, /, **arguments: object) -> ToolCall:
    """A step in which the model calls a tool. A list of them is one step with parallel calls."""
    return ToolCall("", name, orjson.dumps(arguments).decode())


@dataclass(frozen=True, kw_only=True)
class ModelRequest:
    """What the model was sent, in the Chat Completions format."""

    purpose: str  # as in a receipt: "turn", "summary", "review" and so on
    system: str
    messages: list[dict[str, Any]]  # after the system prompt
    tools: list[str]
    body: bytes


class ScriptedModel:
    """Answers each request of a turn with the next step: a reply, a `call`, or a list of calls.

    Summaries get `summary`, and background reviews get the steps in `reviews`; neither consumes the script.
    """

    api_mode = "chat_completions"

    def __init__(self, *steps: _Step, summary: str = "A scripted summary.", reviews: Iterable[_Step] = ()) -> None:
        self.requests: list[ModelRequest] = []
        self._steps, self._summary, self._reviews = deque(steps), summary, deque(reviews)

    def add(self, *steps: _Step) -> None:
        """Extend the script."""
        self._steps.extend(steps)

    @asynccontextmanager
    async def post(self, request: WireRequest) -> AsyncIterator[WireResponse]:
        """The runtime's side. Not for tests to call."""
        body = orjson.loads(request.body)
        system, *messages = body["messages"]
        tools = [tool["function"]["name"] for tool in body.get("tools", ())]
        prompt = system["content"]
        prompt = prompt if isinstance(prompt, str) else "\n\n".join(part["text"] for part in prompt)
        self.requests.append(
            ModelRequest(purpose=request.purpose, system=prompt, messages=messages, tools=tools, body=request.body)
        )
        yield WireResponse(200, {}, _stream(self._next_step(request.purpose)))

    def _next_step(self, purpose: str) -> _Step:
        if purpose == "summary":
            return self._summary
        if purpose == "review":
            return self._reviews.popleft() if self._reviews else "Nothing to save."
        if purpose != "turn":  # a probe or a keep-alive ping, whose reply is thrown away
            return "OK"
        if not self._steps:
            raise ProviderError(f"the ScriptedModel has no step left for request {len(self.requests)}")
        return self._steps.popleft()


async def _stream(step: _Step) -> AsyncIterator[bytes]:
    deltas: list[dict[str, Any]]
    if isinstance(step, str):
        deltas = [{"content": word} for word in re.findall(r"\S+\s*|\s+", step)]
    else:
        deltas = [
            {"tool_calls": [{"index": i, "id": c.id, "function": {"name": c.name, "arguments": c.arguments}}]}
            for i, c in enumerate([step] if isinstance(step, ToolCall) else step)
        ]
    choices = [*({"delta": delta} for delta in deltas), {"delta": {}, "finish_reason": "stop"}]
    yield b"".join(b"data: %b\n\n" % orjson.dumps({"choices": [choice]}) for choice in choices)


def assert_cacheable(requests: Iterable[ModelRequest | Mapping[str, Any]], *, max_waste: float = 0) -> None:
    """Fail, with the cause and its mend, if these requests would lose more than this share of their input's cost.

    This is the check of `stillframe audit`. Give it a `ScriptedModel`'s `requests`, of which it checks the turns, or
    the entries of an audit log from any program.
    """
    from .audit.check import assert_within  # only here, since it loads the simulator

    __tracebackhide__ = True  # pytest then points at the caller's line

    def entry(request: ModelRequest | Mapping[str, Any]) -> Mapping[str, Any]:
        if not isinstance(request, ModelRequest):
            return request
        body = orjson.loads(request.body)
        # Claude's markers are left out only because the script speaks Chat Completions, so judge the prefix alone.
        if "claude" in body["model"] and b'"cache_control":' not in request.body:
            body["model"] = "scripted"
        return {"time": 0, "path": "/v1/chat/completions", "body": body}

    assert_within((entry(each) for each in requests if getattr(each, "purpose", "turn") == "turn"), max_waste)


class ManualClock:
    """Time that moves only when told to, for cache TTLs, idle unloading, back-off and the prompt's date."""

    def __init__(self, now: float = 1_800_000_000) -> None:
        self._now = now
        self._sleepers: list[tuple[float, int, anyio.Event]] = []
        self._order = itertools.count()

    def now(self) -> float:
        return self._now

    async def sleep(self, seconds: float) -> None:
        if seconds > 0:
            heapq.heappush(self._sleepers, (self._now + seconds, next(self._order), woken := anyio.Event()))
            await woken.wait()

    def advance(self, seconds: float) -> None:
        self._now += seconds
        while self._sleepers and self._sleepers[0][0] <= self._now:
            heapq.heappop(self._sleepers)[2].set()
