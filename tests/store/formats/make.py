"""Write the sample database of the current format: python -m tests.store.formats.make

N.db holds every kind of stored record, and N.json the last request of each session. The conversations are scripted.
Run it once for each new format. The sample of a released format is never written again.
"""

import json
import shutil
import tempfile
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import anyio

from stillframe import Image, ProviderError, Runtime, hooks
from stillframe.store.engine import SCHEMA_VERSION
from stillframe.testing import ManualClock, ScriptedModel, call
from stillframe_actors.ports.transport import WireResponse
from tests.support.files import write
from tests.support.provider import OVERFLOW, Fail, until

FOLDER = Path(__file__).parent
PICTURE = Image(b"GIF89a\x01\0\x01\0\0\0\0;", "image/gif")
ZOE = "Zoë <zoe@example.com>"
CONFIG = {"context": {"on_drift": "notify"}, "compression": {"protect_last_n": 2}, "memory": {"nudge_interval": 0}}


class Model(ScriptedModel):
    """Adds reasoning and usage to each reply, and can refuse a request or stall after its text."""

    refusal, stall = None, False

    @asynccontextmanager
    async def post(self, request):
        if refusal := self.refusal:
            self.refusal = None
            yield WireResponse(refusal.status, {}, self._once(json.dumps(refusal.body).encode()))
            return
        async with super().post(request) as response:
            yield WireResponse(200, {}, self._reply(b"".join([data async for data in response.body]), request))

    async def _once(self, data):
        yield data

    async def _reply(self, events, request):
        tokens = len(request.body) // 4
        usage = {"prompt_tokens": tokens, "completion_tokens": 9, "prompt_tokens_details": {"cached_tokens": 256}}
        for event in ({"choices": [{"delta": {"reasoning_content": "Let me think."}}]}, {"usage": usage}):
            yield b"data: %b\n\n" % json.dumps(event).encode()
        if self.stall:
            yield events.partition(b"\n\n")[0] + b"\n\n"
            await anyio.sleep_forever()
        yield events


def lookup(order_id: str) -> str:
    """Find an order."""
    return f"{order_id} ships on Friday"


@hooks.pre_llm_call
async def local_time(turn):
    return hooks.Inject("It is noon.")


async def with_tools(runtime, model, project):
    """Tool calls that work and fail, nested rules, a skill, a memory write and the drift note that follows it."""
    session = await runtime.session("tools", cwd=project, instructions="Be brief.")
    model.add([call("lookup", order_id="A1"), call("lookup", wrong=1)], "On Friday.")
    await session.send("Where is A1?", turn_id="first")
    model.add([call("read_file", path="src/notes.txt"), call("skill_view", name="tea")], "Read them.")
    await session.send("Read the notes.")
    model.add(call("memory", action="add", target="user", content="Likes tea"), "Saved.", "Yes, tea.")
    await session.send("I like tea.")
    await session.send("Do I like anything?")
    return session


async def with_an_archive(runtime, model):
    """A summary of the cached prefix, one that had to do without it, a refresh and a review."""
    session = await runtime.session("archive", profile="alice")
    for refusal, bird in ((None, "heron"), (OVERFLOW, "kingfisher")):
        model.add("Noted.", "Noted again.")
        await session.send(f"We saw a {bird}. " + "It stood still. " * 40)
        await session.send("Then it rained.")
        model.refusal = refusal
        await session.compress()
    await runtime.memory("alice").add("memory", "Watches birds")
    await session.refresh()
    runtime.configure("alice", {"memory": {"nudge_interval": 1}})
    model.add("You are welcome.")
    await session.send("Thank you.")
    await until(lambda: model.requests[-1].purpose == "review")
    return session


async def with_mishaps(runtime, model):
    """An image, a refused request and an interrupted turn, under names that are not ASCII."""
    session = await runtime.session("東京/1", profile=ZOE)
    model.add("A dot.", "Once upon a time")
    await session.send("これは何ですか 🙂", images=[PICTURE])
    model.refusal = Fail(400)
    with suppress(ProviderError):
        await session.send("This is refused.")
    model.stall = True
    async with session.stream("Tell a story.", turn_id="story") as events:
        async for event in events:
            if event.type == "text_delta":
                await session.cancel()
    model.stall = False
    return session


async def make(home, project):
    write(home / "SOUL.md", "You are a careful assistant.")
    write(home / "skills/tea/SKILL.md", "---\nname: tea\ndescription: How to brew tea\n---\nSteep for three minutes.")
    write(project / "AGENTS.md", "Use British spelling.")
    write(project / "src/AGENTS.md", "Keep notes short.")
    write(project / "src/notes.txt", "Buy milk.")
    model, last = Model(summary="They saw birds."), []
    options = {"tools": [lookup], "builtin_tools": ["read_file"], "hooks": [local_time], "clock": ManualClock()}
    async with Runtime(home, config=CONFIG, model=model, **options) as runtime:
        for story, *arguments in ((with_tools, project), (with_an_archive,), (with_mishaps,)):
            session = await story(runtime, model, *arguments)
            body = next(request.body for request in reversed(model.requests) if request.purpose == "turn")
            last.append({"profile": session.profile, "session": session.id, "request": body.decode()})
        await (await runtime.session(instructions="Its slots are left spare.")).delete()
    shutil.copy(home / "stillframe.db", FOLDER / f"{SCHEMA_VERSION}.db")
    write(FOLDER / f"{SCHEMA_VERSION}.json", json.dumps(last, indent=1, ensure_ascii=False) + "\n")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        anyio.run(make, Path(scratch, "home"), Path(scratch, "project"))
