"""Exporting all that is kept on a profile, as JSON Lines. Only one session is in memory at a time."""

import secrets
from collections.abc import AsyncGenerator, AsyncIterator, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import anyio
import msgspec

from stillframe_actors.ports.profile import MEMORY_FILES
from stillframe_actors.ports.store import Dump
from stillframe_actors.values.context import within
from stillframe_actors.values.errors import SourceError, UsageError
from stillframe_actors.values.text import clean
from stillframe_actors.values.transcript import PDF, UserMessage

from .profiles import HomeProfile
from .store.engine import DamagedRecordError
from .system import System
from .usage import report

WRITE_BYTES = 2**20
WRITE_SECONDS = 60


async def profile_lines(system: System, profile: HomeProfile) -> AsyncGenerator[bytes, None]:
    """Each line has a `kind`. The profile's own come first, and then those of one session after another."""
    settings, states = await profile.settings(), system.profiles.states
    name, now = profile.name and clean(profile.name), system.peers.clock.now()
    yield _line("profile", name=name, exported=now, saved_config=profile.state.config)
    active = profile.memory(settings)
    for target, file in MEMORY_FILES.items():
        for memory in (active, *await profile.unused_memory(settings)):
            try:
                yield _line("memory", file=file, in_use=memory is active, text=await memory.read(target))
            except SourceError as error:
                yield _line("memory", file=file, in_use=memory is active, text=None, problem=clean(str(error)))
        for version, session_id in await active.history.versions(target):
            yield _line("memory_version", file=file, session_id=session_id, **msgspec.structs.asdict(version))
    for row in await report(system, None, None, [profile.name], ["day", "agent", "model", "purpose", "cause"]):
        yield _line("usage", **msgspec.to_builtins(row))
    for store in dict.fromkeys((states.store, states.ram)):
        for key in await store.keys(profile.key):
            try:
                dump = await store.dump(key)
            except DamagedRecordError as error:
                yield _line("session", session_id=key.id, problem=clean(str(error)))
                continue
            if dump:
                lines = _session_lines(key.id, dump, stored=store is not states.ram)
                for line in await system.source_cache.workers.run(list, lines):
                    yield line


def _session_lines(session_id: str, dump: Dump, stored: bool) -> Iterator[bytes]:
    line = partial(_line, session_id=session_id)
    about = {name: getattr(dump, name) for name in ("title", "created", "updated", "parent", "setup", "position")}
    yield line("session", stored=stored, **about)
    for its_digest, snapshot in dump.snapshots.items():
        yield line("snapshot", digest=its_digest, snapshot=snapshot)
    for frame in dump.frames:
        yield line("generation", frame=frame)
    for number, message in enumerate(dump.messages):
        files = message.files if isinstance(message, UserMessage) else ()
        texts = {"file_texts": [file.data.decode() for file in files if file.media_type != PDF]} if files else {}
        yield line("message", number=number, rewound=within(dump.rewound, number), message=message, **texts)
    for request in dump.requests:
        yield line("request", receipt=request.receipt, unsent=request.sent.extra)
    for turn in dump.turns:
        yield line("reply", turn_id=None if turn.turn_id.startswith("\0") else turn.turn_id, reply=turn.reply)


def _line(kind: str, **fields: Any) -> bytes:
    return msgspec.json.encode({"kind": kind, **fields})


async def to_file(system: System, lines: AsyncIterator[bytes], path: Path, argument: str) -> int:
    """Write lines, and return how many. Only its owner can read the file, and an older one stays until it is whole."""
    run, written, waiting = system.profiles.writers.run, 0, bytearray()
    draft = path.parent / f".export-{secrets.token_hex(4)}.tmp"
    try:
        await run(partial(draft.touch, mode=0o600, exist_ok=False), grace=WRITE_SECONDS)
        async for line in lines:
            waiting += line + b"\n"
            written += 1
            if len(waiting) > WRITE_BYTES:
                await run(_append, draft, waiting, grace=WRITE_SECONDS)
                waiting = bytearray()
        await run(_append, draft, waiting, grace=WRITE_SECONDS)
        await run(draft.replace, path, grace=WRITE_SECONDS)
    except OSError as error:
        raise UsageError(f"{argument}: {path} cannot be written: {error.strerror}") from error
    finally:
        with suppress(OSError), anyio.CancelScope(shield=True):
            await run(draft.unlink)
    return written


def _append(path: Path, data: bytearray) -> None:
    with path.open("ab") as file:
        file.write(data)
