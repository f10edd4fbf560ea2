"""Stillframe's server in a process of its own, whose CPU is what counts.

Its clients use the OpenAI route with stored sessions. They are the floor's bare protocol, because they share the
machine with the server.
"""

import json
import os
import subprocess
import sys
from contextlib import asynccontextmanager, contextmanager
from pathlib import Path

from .. import homes, mock
from ..replies import CHAT
from ..workload import API_KEY, require
from . import protocol


class _Sessions:
    def __init__(self, dial, pid):
        self._dial, self._pid = dial, pid

    async def __call__(self, name):
        connection = await self._dial()

        async def talk(text, note=str):
            body = json.dumps({"model": "stillframe", "stream": True, "messages": [{"role": "user", "content": text}]})
            return await connection.post("/v1/chat/completions", body.encode(), note, f"x-session-id: {name}\r\n")

        return talk

    def cpu_seconds(self):
        user, system = Path(f"/proc/{self._pid}/stat").read_text().rpartition(")")[2].split()[11:13]
        return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")


@contextmanager
def serving(home, *options):
    """Run `stillframe serve`, and give its process, with its address as `url`."""
    command = [sys.executable, "-m", "stillframe", "serve", "--home", home, "--port", "0", *options]
    variables = os.environ | {"STILLFRAME_API_KEY": API_KEY}
    with subprocess.Popen(command, cwd=mock.ROOT, env=variables, stdout=subprocess.PIPE, text=True) as server:
        try:
            server.url = server.stdout.readline().rpartition(" at ")[2].strip()
            require(server.url.startswith("http://"), "the server did not start")
            yield server
        finally:
            server.kill()


@asynccontextmanager
async def connect(url, folder, *, dialect=CHAT, server_backend="asyncio"):
    """It has the built-in tools only, since a home cannot name functions."""
    home = homes.write_home(folder / "home", url, model=homes.streaming_model_config(url, dialect))
    with serving(home, "--backend", server_backend) as server:
        async with protocol.dialling(server.url, CHAT) as dial:
            yield _Sessions(dial, server.pid)
