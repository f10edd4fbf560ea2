"""Models in process that keep what they were sent, and streams written by hand in each dialect."""

import json
from collections import deque
from contextlib import asynccontextmanager

import pytest

from stillframe import Image, Runtime
from stillframe.simulator import Simulator, SimulatorOptions
from stillframe_actors.ports.transport import WireResponse

CHAT, MESSAGES, RESPONSES = "chat_completions", "anthropic_messages", "responses"
CLAUDE, GPT = "claude-opus-5-5", "gpt-6.2-sol"
PICTURE = Image(b"\x89PNG\r\n\x1a\n not much of one", "image/png")

every_dialect = pytest.mark.parametrize("dialect", [CHAT, MESSAGES, RESPONSES])


def one_backend(test):
    """For what no event loop has a part in."""
    return pytest.mark.usefixtures("anyio_backend")(pytest.mark.parametrize("anyio_backend", ["asyncio"])(test))


class Tapped:
    def __init__(self):
        self.requests = []

    @asynccontextmanager
    async def post(self, request):
        self.requests.append(request)
        yield await self.answer(request)

    @property
    def bodies(self):
        return [json.loads(request.body) for request in self.requests]


class Canned(Tapped):
    """Each step is a stream, whole or as a list of chunks. The last one is repeated."""

    def __init__(self, *steps):
        super().__init__()
        self.steps = deque(steps)

    async def answer(self, request):
        step = self.steps.popleft() if len(self.steps) > 1 else self.steps[0]
        return WireResponse(200, {}, _each([step] if isinstance(step, bytes) else step))


class Simulated(Tapped):
    def __init__(self, clock=None, **options):
        super().__init__()
        self.simulator = Simulator(SimulatorOptions(**options), clock)

    async def answer(self, request):
        return await self.simulator.handle("POST", request.path, request.headers, request.body, request.purpose)


async def _each(chunks):
    for chunk in chunks:
        yield chunk


def hosted(model, settings, *, clock=None, home=None, tools=(), **sections):
    """A runtime that believes `settings`, whatever host they name, and sends its requests to `model`."""
    config = {"memory": {"nudge_interval": 0}, **sections, "model": settings}
    return Runtime(home, config=config, model=model, clock=clock, tools=tools)


async def weather(city: str) -> str:
    """Say what the weather is."""
    return f"Rain in {city}."


def sse(*events):
    lines = [
        "data: [DONE]"
        if event == "[DONE]"
        else (f"event: {event['type']}\n" if "type" in event else "") + f"data: {json.dumps(event)}"
        for event in events
    ]
    return "".join(line + "\n\n" for line in lines).encode()


def chat(*deltas, finish="stop", **last):
    choices = [{"choices": [{"index": 0, "delta": delta}]} for delta in deltas]
    return sse(*choices, {"choices": [{"index": 0, "delta": {}, "finish_reason": finish}], **last}, "[DONE]")


def chat_call(name="weather", arguments='{"city": "Oslo"}', **fields):
    return {"tool_calls": [{"function": {"name": name, "arguments": arguments}, **fields}]}


def messages(*blocks, stop="end_turn", usage=None, **on_block_stop):
    """Each block is its opening, then its deltas."""
    usage = {"input_tokens": 9, "output_tokens": 1, **(usage or {})}
    events = [{"type": "message_start", "message": {"id": "m", "role": "assistant", "content": [], "usage": usage}}]
    for index, (opening, *deltas) in enumerate(blocks):
        events.append({"type": "content_block_start", "index": index, "content_block": opening})
        events += [{"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas]
        events.append({"type": "content_block_stop", "index": index})
    events[-1] |= on_block_stop
    ending = {"type": "message_delta", "delta": {"stop_reason": stop}, "usage": {"output_tokens": 5}}
    return sse(*events, ending, {"type": "message_stop"})


def text_block(*pieces):
    return [{"type": "text", "text": ""}, *({"type": "text_delta", "text": piece} for piece in pieces)]


def call_block(arguments='{"city": "Oslo"}', name="weather"):
    opening = {"type": "tool_use", "id": "toolu_1", "name": name, "input": {}}
    return [opening, {"type": "input_json_delta", "partial_json": arguments}]


def responses(*items, status="completed", **fields):
    events = [{"type": "response.created", "response": {"id": "r", "output": []}}]
    for item in items:
        parts = item["content"] if item["type"] == "message" else ()
        events += [{"type": "response.output_text.delta", "delta": part["text"]} for part in parts if "text" in part]
        events.append({"type": "response.output_item.done", "item": item})
    return sse(*events, {"type": f"response.{status}", "response": {"status": status, "output": items, **fields}})


def text_item(*pieces, **fields):
    return {"type": "message", "content": [{"type": "output_text", "text": piece} for piece in pieces], **fields}


def call_item(**fields):
    return {"type": "function_call", "call_id": "call_1", "name": "weather", "arguments": '{"city": "Oslo"}', **fields}


def saying(dialect, *pieces):
    if dialect == CHAT:
        return chat(*({"content": piece} for piece in pieces))
    return messages(text_block(*pieces)) if dialect == MESSAGES else responses(text_item(*pieces))
