"""`stillframe sessions import`: bring in Hermes Agent's sessions."""

from pathlib import Path

import anyio
import click
from msgspec import Struct

from stillframe_actors.messages import Open, Origin
from stillframe_actors.ports.store import Setup
from stillframe_actors.values.errors import UsageError

from .. import arguments
from ..runtime import Runtime, system_of
from . import hermes_history
from .common import Place, echo_json, home_option, json_option, profile_option
from .homes import find, run_in_home
from .output import one_line, say


class Imported(Struct):
    sessions: int = 0
    already_there: int = 0
    not_imported: list[str] = []  # each with its reason


@click.command("import")
@click.argument("file", required=False, type=click.Path(exists=True, dir_okay=False, path_type=Path))
@home_option
@profile_option
@json_option
def command(file: Path | None, home: Path | None, profile: str | None, as_json: bool) -> None:
    """Copy the sessions in Hermes Agent's state.db, so that they can be searched and resumed.

    FILE defaults to the profile's own state.db, and is never changed. A session whose ID is taken is left as it is,
    so the command is safe to run again. It names whatever it could not import, and then exits with 1.
    """
    place = find(home, profile)
    path = file or place.folders[-1] / "state.db"
    if not path.is_file():
        raise UsageError(f"there is no {path}; name the state.db to import")
    rows = hermes_history.list_sessions(path)
    report = run_in_home(place, lambda runtime: _import(runtime, place, path, rows), creates=True)
    if as_json:
        echo_json(report)
    else:
        say(f"Sessions imported: {report.sessions:,}\nAlready there: {report.already_there:,}")
        for problem in report.not_imported:
            say(f"Not imported: {one_line(problem)}", err=True)
    if report.not_imported:
        raise SystemExit(1)


async def _import(runtime: Runtime, place: Place, path: Path, rows: list[hermes_history.Row]) -> Imported:
    system, report = system_of(runtime), Imported()
    profile = system.profiles[place.profile]
    if not (await profile.settings()).persist:
        raise UsageError("this profile stores no sessions, since its memory is off or sessions.persist is false")
    taken = {info.id for info in await runtime.sessions(profile=place.profile)}
    for row in rows:
        if row["id"] in taken:
            report.already_there += 1
            continue
        try:
            session_id = arguments.identifier(row["id"], "its ID")
            theirs = await anyio.to_thread.run_sync(hermes_history.read_session, path, row)
        except (ValueError, TypeError, LookupError, AttributeError) as error:  # a damaged row stops no other session
            report.not_imported.append(f"session {row['id']!r} cannot be read: {error}")
            continue
        if theirs.messages:
            cwd = theirs.cwd if await anyio.Path(theirs.cwd or "").is_dir() else None
            origin = Origin(theirs.created, theirs.updated, theirs.title)
            await system.sessions((profile, session_id)).ask(
                Open(Setup(cwd or None), True, tuple(theirs.messages), origin=origin)
            )
            report.sessions += 1
    return report
