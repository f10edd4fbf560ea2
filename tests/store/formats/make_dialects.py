"""Write the samples that hold a session in each dialect, on SQLite and on PostgreSQL.

Run `python -m tests.store.formats.make_dialects N` with the release of format N installed. It uses only public names,
so any release can run it. The model is the simulator, which signs its reasoning and checks it as a provider does.
"""

import enum
import json
import sys
import tempfile
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path

import anyio

from stillframe import Image, Runtime
from stillframe.simulator import Simulator
from stillframe.testing import ManualClock
from tests.store.formats.saving import FOLDER, save_postgres, save_sqlite
from tests.support import postgres

PICTURE = Image(b"GIF89a\x01\0\x01\0\0\0\0;", "image/gif")
MODELS = {
    "anthropic_messages": {"provider": "anthropic", "default": "claude-opus-5-5"},
    "responses": {"provider": "openai", "default": "gpt-6.2-sol"},
    "chat_completions": {"provider": "openai", "default": "gpt-5.2"},
}
THINKING = {
    "anthropic_messages": {"thinking": {"type": "adaptive"}},
    "responses": {"reasoning": {"effort": "low"}},
    "chat_completions": {},
}
SHIP = 'call ship {"to": {"street": "Elm 1", "city": "Oslo"}, "speed": "fast"}'


class Speed(enum.Enum):
    SLOW = "slow"
    FAST = "fast"


@dataclass
class Address:
    street: str
    city: str


class Recorder:
    """The simulator, keeping the last request of a turn."""

    def __init__(self, dialect, clock):
        self.api_mode, self._simulator, self.last = dialect, Simulator(clock=clock), None

    def post(self, request):
        if request.purpose == "turn":
            self.last = request.body.decode()
        return self._simulator.post(request)


@asynccontextmanager
async def speaking(dialect, home, url, at_tool=None):
    """A runtime in that dialect, and its recorder. Each dialect has a profile of its name."""

    async def ship(to: Address, speed: Speed) -> str:
        """Send a parcel."""
        if at_tool:
            await at_tool()
        return f"On its way to {to.city}"

    config = {
        "model": {**MODELS[dialect], "api_mode": dialect, "api_key": "unused", "extra_body": THINKING[dialect]},
        "context": {"on_drift": "notify"},
        "compression": {"protect_last_n": 4},
        "memory": {"nudge_interval": 0, **({"provider": "postgres"} if url else {})},
        "sessions": {"store": url} if url else {},
    }
    model = Recorder(dialect, clock := ManualClock())
    async with Runtime(home, config=config, tools=[ship], model=model, clock=clock) as runtime:
        yield runtime, model


async def converse(dialect, home, url):
    """A summary, then a tool call, an image and a drift note that are all still in the context."""
    async with speaking(dialect, home, url) as (runtime, model):
        await runtime.memory(dialect).add("user", "Lives in Oslo")
        session = await runtime.session("talk", profile=dialect)
        for text in ("Hello. " * 300, "How are you?", "Fine."):
            await session.send(text)
        await session.compress()
        await session.send(SHIP, turn_id="parcel")
        await runtime.memory(dialect).replace("user", "Oslo", "Lives in Bergen")
        await session.send("What is this?", images=[PICTURE])
        await session.send("Thanks.")
        return model.last


async def make(home, url, save):
    """`save` copies the store while a tool runs, which leaves the session "cut" as a crash would."""
    last = {dialect: await converse(dialect, home, url) for dialect in MODELS}
    async with speaking("responses", home, url, at_tool=save) as (runtime, _):
        await (await runtime.session("cut", profile="responses")).send(SHIP, turn_id="parcel")
    return last


async def main(version, scratch):
    async def copy_file():
        save_sqlite(scratch / "files", FOLDER / f"dialects-{version}.sqlite")

    async def copy_database():
        save_postgres(url, FOLDER / f"dialects-{version}.sql")

    last = await make(scratch / "files", None, copy_file)
    with postgres.serving() as server:
        url = server.new_database()
        assert await make(scratch / "postgres", url, copy_database) == last
    (FOLDER / f"dialects-{version}.json").write_text(json.dumps(last, indent=1) + "\n")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        anyio.run(main, int(sys.argv[1]), Path(folder))
