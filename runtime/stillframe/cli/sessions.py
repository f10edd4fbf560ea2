"""`stillframe sessions`. None of these commands claims a session."""

import sys
from pathlib import Path

import click
import msgspec

from stillframe_actors.ports.store import Dump
from stillframe_actors.provider.dialects import encode
from stillframe_actors.values.errors import UsageError
from stillframe_actors.values.transcript import Message

from .. import arguments, retention
from ..figures import count
from ..runtime import Runtime, system_of
from . import copy, exporting, session_import, timeline
from .common import Place, echo_json, home_option, json_option, printable_json, profile_option
from .homes import confirm, find, run_in_home, stored_sessions, yes_option
from .output import note, one_line, say, table, when


@click.group()
@home_option
@profile_option
def command(**inherited: object) -> None:
    """List, show, explain, export, import, delete, prune or copy stored sessions."""


command.add_command(copy.command, "copy")
command.add_command(session_import.command, "import")


@command.command("list")
@home_option
@profile_option
@json_option
def list_(home: Path | None, profile: str | None, as_json: bool) -> None:
    """List a profile's sessions, the most recently changed first."""
    place = find(home, profile)
    found = run_in_home(place, lambda runtime: runtime.sessions(profile=place.profile))
    if as_json:
        echo_json(found)
    elif found:
        rows = [(info.id, f"{info.turns:,}", when(info.created), when(info.updated), info.title) for info in found]
        table(["ID", "Turns", "Created", "Changed", "Title"], rows)
    else:
        note(f"The profile {place.name!r} has no stored sessions. Choose another with -p NAME.")


@command.command()
@click.argument("id")
@home_option
@profile_option
@json_option
def show(id: str, home: Path | None, profile: str | None, as_json: bool) -> None:
    """Show the whole conversation, summarised turns included."""
    place = find(home, profile)

    async def read(runtime: Runtime) -> list[Message]:
        return await (await runtime.session(id, profile=place.profile, create=False)).history()

    history = run_in_home(place, read)
    if as_json:
        echo_json(history)
    else:
        for message in history:
            _show_message(message)


@command.command()
@click.argument("id")
@click.option("--request", type=int, metavar="N", help="Print the body of request N, exactly as it was sent.")
@home_option
@profile_option
@json_option
def explain(id: str, request: int | None, home: Path | None, profile: str | None, as_json: bool) -> None:
    """Show each request and rebuild, with the cause of every cache miss."""
    dump = _read(find(home, profile), id)
    if request is not None:
        _print_request(dump, request)
    elif as_json:
        echo_json(timeline.of(dump))
    else:
        timeline.show(timeline.of(dump))


@command.command()
@click.argument("ids", metavar="[ID]...", nargs=-1)
@exporting.output_option
@home_option
@profile_option
@yes_option
def export(ids: tuple[str, ...], output: Path | None, home: Path | None, profile: str | None, yes: bool) -> None:
    """Write sessions as JSON Lines, with their messages and receipts. With no ID, all of the profile's."""
    place = find(home, profile)
    written = exporting.write(place, lambda runtime: exporting.lines(runtime, place, ids), output, yes)
    if written is not None:
        say(f"Wrote {count(written, 'session')} to {output}")


@command.command()
@click.option("--days", type=click.IntRange(1, 2**31), help="Default: the profile's sessions.retention_days.")
@home_option
@profile_option
@yes_option
def prune(days: int | None, home: Path | None, profile: str | None, yes: bool) -> None:
    """Erase the sessions that have been idle for longer than some days."""
    place = find(home, profile)

    async def erase(runtime: Runtime, dry_run: bool) -> list[str]:
        system = system_of(runtime)
        return await retention.prune_profile(system.profiles, place.profile, system.peers.clock.now(), days, dry_run)

    if found := run_in_home(place, lambda runtime: erase(runtime, dry_run=True)):
        confirm(f"Erase {count(len(found), 'idle session')}?", yes)
        found = run_in_home(place, lambda runtime: erase(runtime, dry_run=False))
    say(f"Erased {count(len(found), 'session')}")


@command.command()
@click.argument("ids", metavar="ID...", nargs=-1, required=True)
@home_option
@profile_option
@yes_option
def delete(ids: tuple[str, ...], home: Path | None, profile: str | None, yes: bool) -> None:
    """Erase sessions. What they wrote to memory stays."""
    place = find(home, profile)
    found = run_in_home(place, lambda runtime: stored_sessions(runtime, place, ids))
    what = f"the session {ids[0]!r}" if len(found) == 1 else count(len(found), "session")
    confirm(f"Erase {what}, with {count(sum(info.turns for info in found), 'turn')}?", yes)

    async def erase(runtime: Runtime) -> None:
        for info in found:
            await (await runtime.session(info.id, profile=place.profile, create=False)).delete()

    run_in_home(place, erase)
    say(f"Erased {what}")


def _read(place: Place, id: str) -> Dump:
    async def read(runtime: Runtime) -> Dump:
        system = system_of(runtime)
        return await system.dump(system.profiles[place.profile], arguments.identifier(id, "ID"))

    return run_in_home(place, read)


def _print_request(dump: Dump, number: int) -> None:
    if not 1 <= number <= len(dump.requests):
        raise UsageError(f"--request {number}: the session has {count(len(dump.requests), 'request')}, counted from 1")
    if dump.requests[number - 1].receipt.purpose == "probe":
        raise UsageError(f"request {number} was a probe for what the provider refuses, and its body is not kept")
    body = encode(dump.prompt(dump.requests[number - 1]))
    if sys.stdout.isatty():
        click.echo(printable_json(msgspec.json.format(body)))
    else:
        click.echo(body, nl=False)


def _show_message(message: Message) -> None:
    marks = ["error"] * message.is_error + ["interrupted"] * message.interrupted
    marks += [count(len(message.images), "image")] * bool(message.images)
    marks += [count(len(message.files), "file")] * bool(message.files)
    say(message.role + (f" ({', '.join(marks)})" if marks else ""), bold=True)
    if message.text:
        say("  " + message.text.replace("\n", "\n  "))  # indented, so that no text can pose as a role
    for call in message.tool_calls:
        say(f"  calls {one_line(f'{call.name} {call.arguments}')}", dim=True)
