"""`stillframe profile`."""

from pathlib import Path

import click

from stillframe_actors.values.errors import UsageError
from stillframe_actors.values.text import clean

from ..home import create_profile
from .common import CHOSEN_PROFILE, ROOT_NAME, Place, echo_json, home_option, json_option, locate
from .homes import confirm, find, profile_names, run_in_home, yes_option
from .output import count, say, table


@click.group()
@home_option
def command(**inherited: object) -> None:
    """List, create, choose or delete profiles. Each has its own memory and sessions."""


@command.command("list")
@home_option
@json_option
def list_(home: Path | None, as_json: bool) -> None:
    """List the profiles, and mark the one in use."""
    active = find(home, None)
    places = [Place(active.home, name) for name in (None, *_names(active.home))]
    rows = [(clean(place.name), place == active, clean(str(place.folders[-1]))) for place in places]
    if as_json:
        echo_json([{"name": name, "active": in_use, "folder": folder} for name, in_use, folder in rows])
    else:
        table(["", "Profile", "Folder"], [("*" * in_use, name, folder) for name, in_use, folder in rows])


@command.command()
@click.argument("name")
@home_option
def create(name: str, home: Path | None) -> None:
    """Create a profile. It inherits the root's config, .env, SOUL.md and skills, and none of its memory."""
    place = find(home, _checked(name))
    if _exists(place):
        raise UsageError(f"the profile {name!r} already exists")
    create_profile(*place)
    say(f"Created the profile {name!r} in {place.folders[-1]}")


@command.command()
@click.argument("name")
@home_option
def use(name: str, home: Path | None) -> None:
    """Make NAME the profile of every command that is given no -p."""
    place = locate(home, _checked(name))
    if not _exists(place):
        raise UsageError(f"there is no profile {name!r}; `stillframe profile create` makes one")
    _choose(place)
    say(f"Now using the profile {name!r}")


@command.command()
@click.argument("name")
@home_option
@yes_option
def delete(name: str, home: Path | None, yes: bool) -> None:
    """Erase a profile: its sessions, its memory and its folder."""
    if not name:
        raise UsageError("NAME is empty")
    place = locate(home, name)
    if place.profile is None:
        raise UsageError(f"{ROOT_NAME!r} is the root profile, which cannot be deleted")
    root, folder = Place(place.home, None), place.folders[-1]
    sessions = run_in_home(root, lambda runtime: runtime.sessions(profile=name))
    if not sessions and not _exists(place):
        raise UsageError(f"there is no profile {name!r}")
    confirm(f"Erase the profile {name!r}, with {count(len(sessions), 'session')} and the files in {folder}?", yes)
    run_in_home(root, lambda runtime: runtime.delete_profile(name))
    say(f"Erased the profile {name!r}")
    if (folder / "state.db").exists():
        say(f"Hermes's own history, {folder / 'state.db'}, was left as it is.")
    if locate(place.home, None) == place:
        _choose(root)
        say(f"Now using the profile {ROOT_NAME!r}")


def _names(home: Path) -> list[str]:
    return run_in_home(Place(home, None), profile_names) if home.is_dir() else []


def _exists(place: Place) -> bool:
    return place.profile is None or place.folders[-1].is_dir() or place.profile in _names(place.home)


def _checked(name: str) -> str:
    """The library takes any name. One that is to be chosen must come back from a line in a file as it went in."""
    if not name or name != name.strip() or not name.isprintable():
        raise UsageError(f"NAME must be printable text with no space at either end, not {name!r}")
    return name


def _choose(place: Place) -> None:
    create_profile(place.home, None)
    draft = place.home / f".{CHOSEN_PROFILE}.tmp"
    draft.write_text(f"{place.name}\n", encoding="utf-8")
    draft.replace(place.home / CHOSEN_PROFILE)
