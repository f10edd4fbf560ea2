"""Sending the simulator requests that are written by hand, so that no client's idea of them is involved."""

import json
import threading

from stillframe.simulator import Simulator, SimulatorOptions
from stillframe.testing import ManualClock

CHAT, MESSAGES, RESPONSES = "/v1/chat/completions", "/v1/messages", "/v1/responses"
VERSION = {"anthropic-version": "2023-06-01"}


class Refused(Exception):
    def __init__(self, status, body):
        super().__init__(f"{status} {body}")


class SkippingClock(ManualClock):
    """A sleep is over at once, and the time has passed."""

    def __init__(self):
        super().__init__()
        self.sleeps = []

    async def sleep(self, seconds):
        self.sleeps.append(seconds)
        self.advance(seconds)


class Client:
    def __init__(self, clock=None, **options):
        self.clock, self.headers = clock or ManualClock(), dict(VERSION)
        self.simulator = Simulator(SimulatorOptions(**options), self.clock)

    async def open(self, path, **body):
        return await self.simulator.handle("POST", path, self.headers, json.dumps(body).encode())

    async def post(self, path, **body):
        response = await self.open(path, **body)
        answer = json.loads(b"".join([chunk async for chunk in response.body]))
        if response.status != 200:
            raise Refused(response.status, answer)
        return answer

    async def claude(self, *messages, model="claude-opus-5-5", max_tokens=500, **body):
        return await self.post(MESSAGES, model=model, max_tokens=max_tokens, messages=messages, **body)

    async def billed(self, *messages, **body):
        """Tokens read from Anthropic's cache, and written to it."""
        usage = (await self.claude(*messages, **body))["usage"]
        return usage["cache_read_input_tokens"], usage["cache_creation_input_tokens"]

    async def chat(self, *messages, model="simulator", **body):
        return await self.post(CHAT, model=model, messages=messages, **body)

    async def cached(self, *messages, **body):
        return (await self.chat(*messages, **body))["usage"]["prompt_tokens_details"]["cached_tokens"]


def threads():
    """Without those in which the test runner waits for trio's I/O."""
    return {thread for thread in threading.enumerate() if not thread.name.startswith("Trio thread")}


def words(tokens, role="user", letter="a"):
    """Text that comes to this many tokens with its role's label."""
    return letter * (tokens * 4 - len(f"<{role}>"))


def text(content, ttl=None, **fields):
    return {"type": "text", "text": content, **fields} | ({"cache_control": marker(ttl)} if ttl else {})


def marker(ttl="5m"):
    return {"type": "ephemeral", "ttl": ttl}


def message(role, *content):
    return {"role": role, "content": content[0] if content and isinstance(content[0], str) else list(content)}


def user(*content):
    return message("user", *content)


def assistant(*content):
    return message("assistant", *content)


def use(call_id, **arguments):
    return {"type": "tool_use", "id": call_id, "name": "lookup", "input": arguments}


def result(call_id):
    return {"type": "tool_result", "tool_use_id": call_id, "content": "found"}
