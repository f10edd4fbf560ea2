"""A model, a tool and an oracle for the state machine. The oracle sees only request bytes and files.

Every message carries a token such as `<alice/a#7>`, and every memory entry one such as `fact:alice:7`, so any
request shows whose it is and what it has kept.
"""

import json
import re
import sqlite3
from collections import Counter
from contextlib import asynccontextmanager, closing
from dataclasses import dataclass, field

import anyio

from stillframe import hooks
from stillframe_actors.ports.transport import WireResponse
from tests.support.provider import Request

TOKEN = re.compile(r"<(\w+)/(\w+)#\d+>")
FACT = re.compile(r"fact:(\w+):\d+")


def tokens(text):
    return [match[0] for match in TOKEN.finditer(text)]


def facts(text):
    return {match[0] for match in FACT.finditer(text)}


@dataclass
class Expected:
    """What is known of one session."""

    acknowledged: list = field(default_factory=list)  # tokens
    committed: Request | None = None  # the last request of the last acknowledged turn
    prompt: tuple | None = None  # the system prompt and tools, if no rebuild has been allowed since they were seen
    facts: set | None = None  # what the prompt must hold, after a rebuild that was asked for
    after: dict = field(default_factory=dict)  # `committed` at each length of history that a turn ended on
    dropped: frozenset = frozenset()  # tokens of turns that were rewound, or left out of a fork
    pending: list = field(default_factory=list)  # of PendingCall

    def allow_rebuild(self):
        self.committed = self.prompt = self.facts = None

    def cut_to(self, kept, dropped):
        """What is expected once only the first part of history is left."""
        gone, calls = (
            set(tokens(repr(dropped))),
            {call.arguments for m in dropped for call in getattr(m, "tool_calls", ())},
        )
        return Expected(
            acknowledged=[token for token in self.acknowledged if token not in gone],
            committed=self.after.get(len(kept)),
            after={length: request for length, request in self.after.items() if length <= len(kept)},
            dropped=self.dropped | gone,
            pending=[call for call in self.pending if call.arguments not in calls],
        )


@hooks.approve_tool
async def defer_payments(request):
    return hooks.Defer() if request.name == "pay" else None


class World:
    api_mode = "chat_completions"

    def __init__(self, home):
        self.home = home
        self.sessions = {}
        self.memory_off = set()
        self.violations = []
        self.script = []  # what the next requests of a turn do
        self.summary_fails = False
        self.ticks = 0
        self.last = None
        self.runs = Counter()
        self.approved = set()  # the tokens of payments
        self.reached = {}  # an event for each phase that a step is waiting for
        self.pauses = {}  # an event for each phase that must wait to go on

    def expect(self, condition, invariant, detail):
        """Recorded, not raised: the runtime would swallow an exception from a model or a tool."""
        if not condition:
            self.violations.append(f"invariant {invariant}: {detail}")

    async def phase(self, name):
        if name in self.reached:
            self.reached.pop(name).set()
        if name in self.pauses:
            await self.pauses.pop(name).wait()
        for _ in range(self.ticks):
            await anyio.lowlevel.checkpoint()

    def stored(self, text):
        with closing(sqlite3.connect(self.home / "stillframe.db")) as database:
            return database.execute("SELECT count(*) FROM messages WHERE instr(body, ?)", (text.encode(),)).fetchone()[
                0
            ]

    async def act(self, token: str) -> str:
        """The tool."""
        self.runs[token] += 1
        self.expect(self.runs[token] == 1, 5, "a tool call ran twice")
        self.expect(self.stored(token), 5, "a tool call ran before it was committed")
        await self.phase("tool")
        return "acted"

    async def pay(self, token: str) -> str:
        """The tool that waits for an approval."""
        self.expect(token in self.approved, 5, "a call ran without its approval")
        return await self.act(token)

    @asynccontextmanager
    async def post(self, wire):
        request = Request(wire.body, {})
        self._check(request, wire.purpose)
        if wire.purpose == "turn":
            self.last = request
            step = self.script.pop(0) if self.script else "text"
        else:
            step = "refuse" if self.summary_fails else wire.purpose
        await self.phase("request" if wire.purpose == "turn" else wire.purpose)
        if step == "crash":
            raise RuntimeError("a bug in the provider client")
        if step in ("refuse", "overflow"):  # not as an invalid request, from which the session would recover
            status, code = (400, "context_length_exceeded") if step == "overflow" else (500, "server_error")
            yield WireResponse(status, {}, _chunks(json.dumps({"error": {"message": code, "code": code}}).encode()))
        else:
            yield WireResponse(200, {}, self._stream(step, request))

    async def _stream(self, step, request):
        text = request.body.decode()
        if step in ("summary", "review"):
            yield _event({"content": " ".join(dict.fromkeys(tokens(text)))}, "stop")
            return
        yield _event({"content": "Well, "})
        await self.phase("token")
        if step == "cut":
            return
        if isinstance(step, list):
            calls = [
                {"index": index, "id": "same", "function": {"name": name, "arguments": json.dumps(arguments)}}
                for index, (name, arguments) in enumerate(step)
            ]
            yield _event({"tool_calls": calls})
        yield _event({"content": "so."}, "stop")
        await self.phase("end")

    def _check(self, request, purpose):
        text = request.body.decode()
        owners = set(TOKEN.findall(text))
        self.expect(len(owners) == 1 or (purpose == "probe" and not owners), 7, f"one request carried {owners}")
        if len(owners) != 1:
            return
        [(profile, session_id)] = owners
        self.expect(set(FACT.findall(text)) <= {profile}, 7, "a request carried another profile's memory")
        try:
            request.check_valid()
        except AssertionError as error:
            self.expect(False, 5, error)
        if purpose != "turn":
            return
        expected = self.sessions[profile, session_id]
        shown = facts(request.system + "".join(message["content"] for message in request.messages))
        self.expect(profile not in self.memory_off or not shown, 1, "memory was sent while switched off")
        prompt = request.system, request.tools
        self.expect(expected.prompt in (None, prompt), 1, "the snapshot changed without a rebuild")
        self.expect(expected.facts in (None, facts(request.system)), 3, "the rebuild missed an edit")
        self.expect(not expected.committed or request.extends(expected.committed), 2, "a request broke the prefix")
        self.expect(expected.dropped.isdisjoint(tokens(text)), 2, "a request carried a turn that was dropped")
        carried = [token for token in dict.fromkeys(tokens(text)) if token in expected.acknowledged]
        self.expect(carried == expected.acknowledged, "3 or 6", "a request lacked an acknowledged turn")


def _event(delta, finish=None):
    return b"data: %b\n\n" % json.dumps({"choices": [{"delta": delta, "finish_reason": finish}]}).encode()


async def _chunks(data):
    yield data
