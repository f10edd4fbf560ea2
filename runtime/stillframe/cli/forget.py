"""`stillframe forget`."""

import sys
from pathlib import Path

import click

from ..figures import count
from ..forgetting.job import Forgotten
from .common import echo_json, home_option, json_option, profile_option
from .homes import confirm, find, run_in_home, yes_option
from .output import note, one_line, say, warn

SHOWN = 20  # IDs of sessions


@click.command()
@click.argument("text")
@click.option("-n", "--dry-run", is_flag=True, help="Only say what would change.")
@home_option
@profile_option
@json_option
@yes_option
def command(text: str, dry_run: bool, home: Path | None, profile: str | None, as_json: bool, yes: bool) -> None:
    """Erase TEXT, in any letter case, from a profile's memory, its history and all of its sessions.

    With - as TEXT, it is read from standard input, which keeps it out of your shell's history.
    """
    place, text = find(home, profile), sys.stdin.read() if text == "-" else text

    def forget(dry_run: bool) -> Forgotten:
        return run_in_home(place, lambda runtime: runtime.forget(text, profile=place.profile, dry_run=dry_run))

    if dry_run or not place.home.is_dir():
        report = forget(dry_run=True)
    else:
        if not yes:
            confirm(f"Erase {_places(forget(dry_run=True))}, and interrupt the profile's running turns?", yes)
        report = forget(dry_run=False)  # even if nothing is left to find, a run that crashed may need finishing
    if as_json:
        echo_json(report)
    else:
        _show(report)


def _places(report: Forgotten) -> str:
    sessions, versions = count(len(report.sessions), "session"), count(report.versions, "memory version")
    return f"{count(report.occurrences, 'occurrence')} in {', '.join((*report.memory, versions))} and {sessions}"


def _show(report: Forgotten) -> None:
    verb = "Would erase" if report.dry_run else "Erased"
    say(f"{verb} {_places(report)}" if report.occurrences else "The words are in no memory or session of this profile")
    for session_id in report.sessions[:SHOWN]:
        say(f"  {one_line(session_id)}")
    if len(report.sessions) > SHOWN:
        say(f"  and {len(report.sessions) - SHOWN:,} more; --json lists them")
    if report.cancelled_calls:
        say(f"{'Would cancel' if report.dry_run else 'Cancelled'} {count(len(report.cancelled_calls), 'waiting call')}")
    for place in report.elsewhere:
        warn(f"not erased from {one_line(place)}")
    note("A paraphrase, text in an image, backups and what a provider was sent are out of reach.")
