"""What the commands share: finding the home and profile, and printing safely. `--help` loads it, so it stays light."""

import os
import re
from pathlib import Path
from typing import NamedTuple

import click

from stillframe_actors.ports.files import read_text
from stillframe_actors.values.errors import UsageError
from stillframe_actors.values.text import clean

from ..home import profile_folder

ROOT_NAME = "default"
CHOSEN_PROFILE = "stillframe_profile"

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def _inherit(ctx: click.Context, option: click.Parameter, value: str | None) -> str | None:
    """Take an option's value from before the subcommand too, as in `stillframe -p work chat`."""
    key = f"stillframe.{option.name}"
    if value == "":  # as from a shell variable that is not set
        raise click.BadParameter("it is empty.")
    if value is not None:
        ctx.meta[key] = value
    return ctx.meta.get(key)


def _home(ctx: click.Context, option: click.Parameter, value: str | None) -> Path | None:
    given = _inherit(ctx, option, value)
    return None if given is None else Path(given)


home_option = click.option(
    "--home",
    type=click.Path(file_okay=False),
    callback=_home,
    help="Default: $STILLFRAME_HOME, $HERMES_HOME, then ~/.stillframe.",
)
profile_option = click.option(
    "-p", "--profile", metavar="NAME", callback=_inherit, help=f"'{ROOT_NAME}' is the root profile."
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


class Place(NamedTuple):
    home: Path
    profile: str | None

    @property
    def name(self) -> str:
        return ROOT_NAME if self.profile is None else self.profile

    @property
    def folders(self) -> tuple[Path, ...]:
        """The root, then the profile's own."""
        return tuple(dict.fromkeys((self.home, profile_folder(self.home, self.profile))))


def current_folder() -> str:
    try:
        return os.getcwd()
    except FileNotFoundError:
        raise UsageError("the current folder no longer exists") from None


def locate(home: Path | None, profile: str | None) -> Place:
    """Find the home and the profile.

    The profile is the flag's, else that of a home ending in profiles/NAME, else the one last chosen.
    """
    given = home or os.environ.get("STILLFRAME_HOME") or os.environ.get("HERMES_HOME") or "~/.stillframe"
    path = Path(os.path.expanduser(given))
    root = path if path.is_absolute() else Path(current_folder(), path)
    if ".." in root.parts:  # or the name of the last folder, and of its parent, would be misread
        root = Path(os.path.realpath(root))
    if root.is_file():
        raise UsageError(f"the home {root} is a file, not a folder")
    if root.parent.name == "profiles":
        root, profile = root.parent.parent, root.name if profile is None else profile
    for name in (CHOSEN_PROFILE, "active_profile"):  # the second is Hermes's, which we only read
        if profile is None:
            profile = (read_text(root / name) or "").strip() or None
    return Place(root, None if profile == ROOT_NAME else profile)


def printable(text: str) -> str:
    """Show control characters as escapes, since those from a model or a file could drive the terminal."""
    return _CONTROL.sub(lambda match: f"\\x{ord(match[0]):02x}", clean(text.replace("\r\n", "\n")))


def printable_json(encoded: bytes) -> bytes:
    """The same value, with the control characters that JSON allows raw escaped too. JSON is UTF-8 in any locale."""
    return _CONTROL.sub(lambda match: f"\\u{ord(match[0]):04x}", encoded.decode()).encode()


def echo_json(value: object) -> None:
    import msgspec

    click.echo(printable_json(msgspec.json.format(msgspec.json.encode(value))))
