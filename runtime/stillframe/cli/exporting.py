"""Exports: a line of JSON for each session, so that only one is in memory at a time."""

import secrets
from collections.abc import AsyncIterator
from contextlib import suppress
from functools import partial
from os import open as open_descriptor
from pathlib import Path

import aiofiles
import aiofiles.os
import anyio
import click
import msgspec

from stillframe_actors.values.errors import UsageError
from stillframe_actors.values.text import clean
from stillframe_actors.values.transcript import as_history

from ..runtime import Runtime, system_of
from .common import Place, printable_json
from .homes import stored_sessions


async def lines(runtime: Runtime, place: Place, ids: tuple[str, ...]) -> AsyncIterator[bytes]:
    system = system_of(runtime)
    for info in await stored_sessions(runtime, place, ids):
        dump = await system.dump(system.profiles[place.profile], info.id)
        record = {
            "id": info.id,
            "profile": clean(place.name),
            "created": dump.created,
            "updated": dump.updated,
            "cwd": dump.setup.cwd,
            "instructions": dump.setup.instructions,
            "messages": list(as_history(message for _, message in dump.kept())),
            "receipts": [request.receipt for request in dump.requests],
        }
        yield printable_json(msgspec.json.encode(record))


async def to_terminal(records: AsyncIterator[bytes]) -> None:
    async for line in records:
        click.echo(line)


async def to_file(records: AsyncIterator[bytes], path: Path) -> int:
    """Only its owner can read the file, and an older one stays until the new one is whole."""
    draft, written = path.with_name(f".export-{secrets.token_hex(4)}.tmp"), 0
    try:
        async with aiofiles.open(draft, "xb", opener=partial(open_descriptor, mode=0o600)) as file:
            async for line in records:
                await file.write(line + b"\n")
                written += 1
        await aiofiles.os.replace(draft, path)
    except OSError as error:
        raise UsageError(f"--output: {path} cannot be written: {error.strerror}") from error
    finally:
        with suppress(OSError), anyio.CancelScope(shield=True):
            await aiofiles.os.remove(draft)
    return written
