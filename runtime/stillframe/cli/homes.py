"""What the commands that work on a home share: opening it, and asking before they destroy something."""

import os
import shlex
import sys
from collections.abc import Awaitable, Callable, Iterable
from pathlib import Path
from typing import Any, TypeVar

import anyio
import click

from stillframe_actors.ports.store import SessionInfo
from stillframe_actors.values.errors import SessionNotFoundError

from .. import arguments
from ..runtime import Runtime
from .common import Place, locate
from .output import note, one_line

T = TypeVar("T")

WORKSPACE_TOOLS = ("read_file", "write_file", "patch", "search_files", "terminal")

yes_option = click.option("-y", "--yes", is_flag=True, help="Do not ask first.")
cwd_option = click.option("--cwd", metavar="FOLDER", help="The project folder. Default: the current one.")


def find(home: Path | None, profile: str | None) -> Place:
    place = locate(home, profile)
    chosen = home or os.environ.get("STILLFRAME_HOME") or os.environ.get("HERMES_HOME")
    if not chosen and not place.home.exists() and (hermes := Path.home() / ".hermes").is_dir():
        path = shlex.quote(str(hermes))
        note(f"There is a Hermes home in {hermes}. To use it as it is, give --home {path} or set STILLFRAME_HOME.")
    return place


def run_in_home(place: Place, work: Callable[[Runtime], Awaitable[T]], *, creates: bool = False, **options: Any) -> T:
    """Run `work` in a runtime on this home. Opening one creates nothing and claims nothing.

    A missing home or profile is remarked on, since a misspelt one would look like an empty one. For work that
    `creates` them, a missing home is only a first run.
    """
    if not creates and not place.home.is_dir():
        note(f"The home {place.home} does not exist yet.")
    doubtful = place.profile is not None and not place.folders[-1].is_dir() and (creates or place.home.is_dir())

    async def main() -> T:
        async with Runtime(place.home, **options) as runtime:
            if doubtful and place.profile not in await runtime.profiles():
                note(f"The profile {place.name!r} does not exist yet.")
            return await work(runtime)

    return anyio.run(main)


async def stored_sessions(runtime: Runtime, place: Place, ids: Iterable[str]) -> list[SessionInfo]:
    """List the named sessions, or all if none is. One wrong ID stops a command before it has done anything."""
    stored = {info.id: info for info in await runtime.sessions(profile=place.profile)}
    wanted = [arguments.identifier(id, "ID") for id in dict.fromkeys(ids)]
    if missing := [id for id in wanted if id not in stored]:
        raise SessionNotFoundError.of(place.profile, missing[0])
    return [stored[id] for id in wanted or stored]


def confirm(question: str, yes: bool) -> None:
    if yes:
        return
    if not sys.stdin.isatty():
        raise click.ClickException(f"{one_line(question)} There is no terminal to ask on: add --yes")
    click.confirm(one_line(question), abort=True, err=True)
