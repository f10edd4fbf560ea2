"""`stillframe memory`."""

from pathlib import Path

import click
from msgspec import Struct

from stillframe_actors.memory import entries
from stillframe_actors.messages import Write, Written
from stillframe_actors.ports.profile import MEMORY_FILES, Target, char_limit
from stillframe_actors.values.errors import MemoryWriteError, SourceError, UsageError
from stillframe_actors.values.text import clean

from ..runtime import Runtime, system_of
from .common import echo_json, home_option, json_option, profile_option
from .homes import find, run_in_home
from .output import note, one_line, say, when

_TARGET = click.Choice(list(MEMORY_FILES), case_sensitive=False)
_AUTHORS = {"owner": "by the owner", "agent": "by the agent", "review": "by a review", "file": "an edit to the file"}


class MemoryFile(Struct, frozen=True):
    file: str
    entries: list[str] | None  # None if it cannot be read
    used: int | None
    limit: int
    in_prompt: bool
    agent_writes: bool
    problem: str | None


@click.group()
@home_option
@profile_option
def command(**inherited: object) -> None:
    """Show or edit USER.md (the target "user") and MEMORY.md (the target "memory").

    An edit is on disk at once. A session that is under way gets it at its next rebuild.
    """


@command.command()
@click.argument("target", type=_TARGET, required=False)
@home_option
@profile_option
@json_option
def show(target: Target | None, home: Path | None, profile: str | None, as_json: bool) -> None:
    """Show the entries of both files, or of one."""
    place = find(home, profile)
    files = run_in_home(place, lambda runtime: read_files(runtime, place.profile, target))
    if as_json:
        echo_json(files)
    else:
        show_files(files)
    if problems := [file.problem for file in files.values() if file.problem]:
        raise SourceError("; ".join(problems))


@command.command()
@click.argument("target", type=_TARGET)
@click.argument("text")
@home_option
@profile_option
def add(target: Target, text: str, home: Path | None, profile: str | None) -> None:
    """Add TEXT as an entry. Put -- before a TEXT that starts with a dash."""
    _write(home, profile, Write(target, "add", text))


@command.command()
@click.argument("target", type=_TARGET)
@click.argument("old")
@click.argument("new")
@home_option
@profile_option
def replace(target: Target, old: str, new: str, home: Path | None, profile: str | None) -> None:
    """Put NEW in place of the whole line or sentence that contains OLD."""
    _write(home, profile, Write(target, "replace", new, old))


@command.command()
@click.argument("target", type=_TARGET)
@click.argument("old")
@home_option
@profile_option
def remove(target: Target, old: str, home: Path | None, profile: str | None) -> None:
    """Remove the line or sentence that contains OLD, and print it."""
    _write(home, profile, Write(target, "remove", "", old))


@command.command()
@click.argument("target", type=_TARGET)
@home_option
@profile_option
@json_option
def history(target: Target, home: Path | None, profile: str | None, as_json: bool) -> None:
    """Show each version of a file, oldest first: when it was made, by whom, and what it changed."""
    place = find(home, profile)
    versions = run_in_home(place, lambda runtime: runtime.memory(place.profile).history(target))
    if as_json:
        echo_json(versions)
        return
    if not versions:
        note(f"{MEMORY_FILES[target]} has no versions yet.")
    for each in versions:
        session = f" in session {one_line(each.session_id)}" if each.session_id else ""
        say(f"{each.version}  {when(each.at)}  {_AUTHORS[each.by]}{session}", bold=True)
        for line in each.diff.split("\n")[2:]:
            say(f"  {line}", fg={"+": "green", "-": "red"}.get(line[:1]), dim=line.startswith("@"))


@command.command()
@click.argument("target", type=_TARGET)
@click.argument("version", required=False)
@home_option
@profile_option
def revert(target: Target, version: str | None, home: Path | None, profile: str | None) -> None:
    """Bring back VERSION, as `memory history` names it. Without one, undo the last change."""
    place, file = find(home, profile), MEMORY_FILES[target]

    async def bring_back(runtime: Runtime) -> str:
        memory = runtime.memory(place.profile)
        earlier = [each.version for each in await memory.history(target)][:-1]
        if version is None and not earlier:
            raise UsageError(f"{file} has no earlier version; `memory remove` removes an entry")
        await memory.revert(target, wanted := earlier[-1] if version is None else version)
        return wanted

    say(f"{file}: back to version {run_in_home(place, bring_back)}")


def _write(home: Path | None, profile: str | None, write: Write) -> None:
    place, file = find(home, profile), MEMORY_FILES[write.target]
    if write.action != "add" and not write.old_text.strip():
        raise UsageError("OLD is empty")
    if write.action != "remove" and not write.content.strip():
        raise UsageError("TEXT is empty" if write.action == "add" else "NEW is empty; `memory remove` removes")
    if clean(write.content) != write.content:
        raise UsageError(f"the text for {file} is not valid in this locale's encoding")

    async def ask_writer(runtime: Runtime) -> Written:
        system = system_of(runtime)
        owner = system.profiles[place.profile]
        if not (await owner.settings()).memory.memory_enabled:
            note("Memory is switched off in this profile, so the model will not see this file.")
        try:
            return await system.memories(owner).ask(write)
        except MemoryWriteError as error:
            raise MemoryWriteError(str(error) if file in str(error) else f"{file}: {error}") from error

    written = run_in_home(place, ask_writer, creates=write.action == "add")
    done = {
        "add": "added",
        "replace": f"replaced {written.dropped!r} with {write.content!r}",
        "remove": f"removed {written.dropped!r}",
    }
    change = done[write.action] if written.changed else "unchanged, since it says that already"
    say(f"{file}: {one_line(change)} ({written.used:,} of {written.limit:,} characters)")


async def read_files(runtime: Runtime, profile: str | None, only: Target | None = None) -> dict[Target, MemoryFile]:
    settings = await system_of(runtime).profiles[profile].settings()
    enabled = settings.memory.memory_enabled
    files = {}
    targets: tuple[Target, ...] = (only,) if only else ("user", "memory")
    for target in targets:
        found, used, problem = None, None, None
        try:
            found = await runtime.memory(profile).entries(target)
            used = entries.size(tuple(found))
        except SourceError as error:
            problem = str(error)
        writes = enabled and (target == "memory" or settings.memory.user_profile_enabled)
        limit = char_limit(settings, target)
        files[target] = MemoryFile(MEMORY_FILES[target], found, used, limit, enabled, writes, problem)
    return files


def show_files(files: dict[Target, MemoryFile]) -> None:
    for file in files.values():
        size = "cannot be read" if file.used is None else f"{file.used:,} of {file.limit:,} characters"
        state = "" if file.agent_writes else "; read-only for the agent" if file.in_prompt else "; switched off"
        say(f"{file.file} ({size}{state})", bold=True)
        for entry in file.entries or ():
            say("  - " + entry.replace("\n", "\n    "))
