"""The floor: a bare loop on httpx's transport. It stores nothing, and encodes each message once."""

import ssl
from contextlib import asynccontextmanager

import httpx
import orjson

from ..workload import API_KEY, MODEL, SYSTEM_PROMPT, TOOLS, tool_schema

_BODY = {
    "model": MODEL,
    "stream": True,
    "stream_options": {"include_usage": True},
    "tools": [{"type": "function", "function": tool_schema(tool)} for tool in TOOLS],
    "messages": [{"role": "system", "content": SYSTEM_PROMPT}],
}
_HEAD = orjson.dumps(_BODY).removesuffix(b"]}")
_HEADERS = {"authorization": f"Bearer {API_KEY}", "content-type": "application/json"}
_EXTENSIONS = {"timeout": httpx.Timeout(300).as_dict()}


@asynccontextmanager
async def connect(url, folder):
    """Connections are one-connection transports on a last-in, first-out list, called without the client layer."""
    address, tls, idle = httpx.URL(f"{url}/chat/completions"), ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT), []

    async def complete(body):
        transport = idle.pop() if idle else httpx.AsyncHTTPTransport(verify=tls, limits=httpx.Limits(max_connections=1))
        request = httpx.Request("POST", address, headers=_HEADERS, content=body, extensions=_EXTENSIONS)
        response = await transport.handle_async_request(request)
        pieces, rest = [], b""
        async for data in response.aiter_raw():
            *events, rest = (rest + data).split(b"\n\n")
            for event in events:
                if event != b"data: [DONE]":
                    for choice in orjson.loads(event.removeprefix(b"data: "))["choices"]:
                        pieces.append(choice["delta"].get("content", ""))
        idle.append(transport)
        return "".join(pieces)

    async def open_session(name):
        history = [_HEAD]

        async def talk(text):
            history.append(orjson.dumps({"role": "user", "content": text}))
            reply = await complete(b",".join(history) + b"]}")
            history.append(orjson.dumps({"role": "assistant", "content": reply}))
            return reply

        return talk

    yield open_session
    for transport in idle:
        await transport.aclose()
