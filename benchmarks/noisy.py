"""A profile that does the worst that its key allows: `python -m benchmarks.noisy URL KEY KIND OPEN`.

It keeps OPEN requests open at all times. It prints a line once it has begun, and when its input is closed, how many
answers it got with each status. It writes prepared bytes to bare sockets, since it shares the machine with the server.
"""

import asyncio
import base64
import itertools
import json
import os
import sys
from collections import Counter
from urllib.parse import urlsplit

PHOTO_BYTES = 5_900_000  # in base64, just under the limit of a body
MESSAGE_CHARS = 2_000_000
ALBUM = 4  # photos in the session that is read and copied


def _body(**fields):
    return json.dumps(fields).encode()


PHOTO = _body(
    text="Look", images=[{"data": base64.b64encode(os.urandom(PHOTO_BYTES)).decode(), "media_type": "image/png"}]
)
ESSAY = _body(text="word " * (MESSAGE_CHARS // 5))

# The requests that one connection repeats. `{new}` is a session that nobody else uses.
KINDS = {
    "turns": [("POST", "sessions/{new}/turns", _body(text="Hello"))] * 10,
    "photos": [("POST", "sessions/{new}/turns", PHOTO), ("DELETE", "sessions/{new}", b"")],
    "essays": [("POST", "sessions/{new}/turns", ESSAY), ("DELETE", "sessions/{new}", b"")],
    "reads": [("GET", f"sessions/album/{part}", b"") for part in ("history", "receipts", "layers", "drift")],
    "forks": [("POST", "sessions/album/fork", b'{"id": "{new}"}'), ("DELETE", "sessions/{new}", b"")],
    "memory": [
        ("POST", "memory/user", b'{"action": "add", "content": "<{new}>"}'),
        ("POST", "sessions/album/refresh", b""),
        ("POST", "memory/user", b'{"action": "remove", "old_text": "<{new}>"}'),
    ],
}


class Client:
    def __init__(self, url, key):
        self._address, self._key = urlsplit(url), key
        self._names = itertools.count()
        self.statuses = Counter()

    async def repeat(self, requests, times=None):
        for _ in range(times) if times else itertools.count():
            reader, writer = await asyncio.open_connection(self._address.hostname, self._address.port)
            name = f"n{next(self._names)}"
            for method, path, body in requests:
                body = body.replace(b"{new}", name.encode()) if len(body) < 1000 else body
                head = f"{method} /v1/{path.format(new=name)} HTTP/1.1\r\nhost: x\r\ncontent-length: {len(body)}\r\n"
                writer.write(f"{head}authorization: Bearer {self._key}\r\n\r\n".encode())
                for start in range(0, len(body), 2**18):
                    writer.write(memoryview(body)[start : start + 2**18])
                    await writer.drain()
                self.statuses[await _skip_answer(reader)] += 1
            writer.close()


async def _skip_answer(reader):
    status, *headers = (await reader.readuntil(b"\r\n\r\n")).lower().split(b"\r\n")
    fields = dict(header.split(b": ", 1) for header in headers if header)
    if b"transfer-encoding" not in fields:
        await reader.readexactly(int(fields.get(b"content-length", 0)))
    while b"transfer-encoding" in fields and len(await reader.readexactly(int(await reader.readline(), 16) + 2)) > 2:
        pass
    return int(status.split()[1])


async def main(url, key, kind, connections):
    client = Client(url, key)
    await client.repeat([("POST", "sessions/album/turns", PHOTO)], ALBUM)
    client.statuses.clear()
    async with asyncio.TaskGroup() as tasks:
        running = [tasks.create_task(client.repeat(KINDS[kind])) for _ in range(int(connections))]
        print("begun", flush=True)
        await asyncio.to_thread(sys.stdin.read)
        print(json.dumps(client.statuses), flush=True)
        for task in running:
            task.cancel()


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
