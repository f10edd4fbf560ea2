"""`stillframe profile`."""

from collections.abc import AsyncIterator
from pathlib import Path
from typing import Any

import click
import yaml

from stillframe_actors.ports.files import parse_yaml
from stillframe_actors.values.errors import UsageError
from stillframe_actors.values.text import clean

from ..exporting import profile_lines
from ..figures import count
from ..home import create_profile
from ..runtime import Runtime, system_of
from . import exporting
from .common import CHOSEN_PROFILE, ROOT_NAME, Place, echo_json, home_option, json_option, locate, profile_option
from .homes import confirm, find, run_in_home, yes_option
from .output import note, say, table


@click.group()
@home_option
@profile_option
def command(**inherited: object) -> None:
    """List, create, choose, configure, export or delete profiles. Each has its own memory and sessions."""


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


@command.command()
@click.argument("changes", metavar="[KEY=VALUE]...", nargs=-1)
@click.option("--clear", is_flag=True, help="Take all saved settings out.")
@home_option
@profile_option
@json_option
def config(changes: tuple[str, ...], clear: bool, home: Path | None, profile: str | None, as_json: bool) -> None:
    """Show or change the profile's saved settings, as in memory.memory_enabled=false.

    They are kept in the store, so every process that shares it applies them. KEY= takes a key out.
    """
    if clear and changes:
        raise UsageError("give either --clear or KEY=VALUE")
    place, change = find(home, profile), _read_changes(changes)

    async def save(runtime: Runtime) -> dict[str, Any]:
        if clear or change:
            await runtime.save_config(place.profile, change or None)
        await (owner := system_of(runtime).profiles[place.profile]).look()
        return owner.state.config

    saved = run_in_home(place, save, creates=bool(change))
    if as_json:
        echo_json(saved)
    elif saved:
        say(yaml.safe_dump(saved, allow_unicode=True), nl=False)
    else:
        note(f"The profile {place.name!r} has no saved settings.")


@command.command()
@exporting.output_option
@home_option
@profile_option
@yes_option
def export(output: Path | None, home: Path | None, profile: str | None, yes: bool) -> None:
    """Write all that is kept on the profile as JSON Lines: memory, its history, sessions and their snapshots."""
    place = find(home, profile)

    def lines(runtime: Runtime) -> AsyncIterator[bytes]:
        return profile_lines(system := system_of(runtime), system.profiles[place.profile])

    if (written := exporting.write(place, lines, output, yes)) is not None:
        say(f"Wrote {count(written, 'record')} to {output}")


def _read_changes(changes: tuple[str, ...]) -> dict[str, Any]:
    """Turn KEY=VALUE arguments into settings. Each value is read as it would be in config.yaml."""
    config: dict[str, Any] = {}
    for change in changes:
        path, equals, value = change.partition("=")
        if not equals or not all(keys := path.split(".")):
            raise UsageError(f"{path!r} is not of the form KEY=VALUE, as in memory.memory_enabled=false")
        section = config
        for key in keys[:-1]:
            if not isinstance(section := section.setdefault(key, {}), dict):
                raise UsageError(f"{key} is given both as a value and as a section")
        section[keys[-1]] = parse_yaml(value, Path(path))
    return config


def _names(home: Path) -> list[str]:
    return run_in_home(Place(home, None), Runtime.profiles) if home.is_dir() else []


def _exists(place: Place) -> bool:
    return place.profile is None or place.folders[-1].is_dir() or place.profile in _names(place.home)


def _checked(name: str) -> str:
    """Refuse a name that would not come back from a line in a file as it went in. The library takes any name."""
    if not name or name != name.strip() or not name.isprintable():
        raise UsageError(f"NAME must be printable text with no space at either end, not {name!r}")
    return name


def _choose(place: Place) -> None:
    create_profile(place.home, None)
    draft = place.home / f".{CHOSEN_PROFILE}.tmp"
    draft.write_text(f"{place.name}\n", encoding="utf-8")
    draft.replace(place.home / CHOSEN_PROFILE)
