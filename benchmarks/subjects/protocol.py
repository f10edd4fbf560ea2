"""Workload S's floor: a bare `asyncio.Protocol` with httptools and msgspec. It stores nothing, and checks nothing.

Its reader is a function that the protocol calls, so no task wakes for a token.
"""

import asyncio
import ssl
from contextlib import asynccontextmanager
from urllib.parse import urlsplit

import httptools
import msgspec
from msgspec import Struct

from ..replies import CHAT, DIALECTS, MESSAGES, RESPONSES
from ..workload import API_KEY, MODEL, SYSTEM_PROMPT, TOOLS, require, tool_schema

_BODY = {"model": MODEL, "stream": True, "system": SYSTEM_PROMPT, "tools": list(map(tool_schema, TOOLS))}
_HEAD = msgspec.json.encode(_BODY | {"messages": []}).removesuffix(b"]}")


class _Delta(Struct, gc=False):
    content: str | None = None
    text: str | None = None


class _Choice(Struct, gc=False):
    delta: _Delta


class _Event(Struct, gc=False):
    choices: list[_Choice] = []
    delta: _Delta | str | None = None


_EVENT = msgspec.json.Decoder(_Event)
_TEXT = {
    CHAT: lambda event: event.choices and event.choices[0].delta.content,
    MESSAGES: lambda event: event.delta and event.delta.text,
    RESPONSES: lambda event: event.delta,
}


class Connection(asyncio.Protocol):
    def __init__(self, dialect):
        self._text, self._parser, self._rest = _TEXT[dialect], httptools.HttpResponseParser(self), b""
        self._ended = None

    def connection_made(self, transport):
        self.transport = transport

    async def post(self, path, body, note, headers=""):
        """Send a request, and return the text of its reply. Each piece passes through `note` as it arrives."""
        self._pieces, self._note, self._ended = [], note, asyncio.Event()
        head = f"POST {path} HTTP/1.1\r\nhost: bench\r\nauthorization: Bearer {API_KEY}\r\n{headers}"
        self.transport.write(b"%bcontent-length: %d\r\n\r\n%b" % (head.encode(), len(body), body))
        await self._ended.wait()
        require(self._parser.get_status_code() == 200, f"status {self._parser.get_status_code()}")
        return "".join(self._pieces)

    def data_received(self, data):
        self._parser.feed_data(data)

    def on_body(self, data):
        *events, self._rest = (self._rest + data).split(b"\n\n")
        for event in events:
            if (start := event.find(b"{")) > 0 and (text := self._text(_EVENT.decode(event[start:]))):
                self._pieces.append(self._note(text))

    def on_message_complete(self):
        self._ended.set()

    def connection_lost(self, error):
        if self._ended:
            self._ended.set()


@asynccontextmanager
async def dialling(url, dialect):
    """Give a function that opens a connection to `url`. All are closed at the end."""
    address, opened = urlsplit(url), []
    tls = ssl.create_default_context() if address.scheme == "https" else None

    async def dial():
        loop = asyncio.get_running_loop()
        _, connection = await loop.create_connection(
            lambda: Connection(dialect), address.hostname, address.port, ssl=tls
        )
        opened.append(connection)
        return connection

    try:
        yield dial
    finally:
        for connection in opened:
            connection.transport.abort()


@asynccontextmanager
async def connect(url, folder, *, dialect=CHAT):
    async def open_session(name):
        connection, history = await dial(), []

        async def talk(text, note=str):
            history.append(msgspec.json.encode({"role": "user", "content": text}))
            reply = await connection.post("/v1" + DIALECTS[dialect].path, _HEAD + b",".join(history) + b"]}", note)
            history.append(msgspec.json.encode({"role": "assistant", "content": reply}))
            return reply

        return talk

    async with dialling(url, dialect) as dial:
        yield open_session
