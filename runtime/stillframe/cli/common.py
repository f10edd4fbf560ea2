"""What the commands share: finding the home and profile, and printing safely."""

import os
import re
from pathlib import Path
from typing import NamedTuple

import click
import msgspec

from stillframe_actors.files import read_text
from stillframe_actors.text import clean

ROOT_NAME = "default"

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")

home_option = click.option(
    "--home",
    type=click.Path(file_okay=False, path_type=Path),
    help="Default: $STILLFRAME_HOME, $HERMES_HOME, then ~/.stillframe.",
)
profile_option = click.option("-p", "--profile", metavar="NAME", help=f"'{ROOT_NAME}' is the root profile.")
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


class Place(NamedTuple):
    home: Path
    profile: str | None


def locate(home: Path | None, profile: str | None) -> Place:
    """The profile is the flag's, else that of a home ending in profiles/NAME, else the one last chosen."""
    given = home or os.environ.get("STILLFRAME_HOME") or os.environ.get("HERMES_HOME") or "~/.stillframe"
    root = Path(given).expanduser().absolute()
    if root.parent.name == "profiles":
        root, profile = root.parent.parent, root.name if profile is None else profile
    for name in ("stillframe_profile", "active_profile"):  # the second is Hermes's, which we only read
        if profile is None:
            profile = (read_text(root / name) or "").strip() or None
    return Place(root, None if profile == ROOT_NAME else profile)


def printable(text: str) -> str:
    """Control characters from a model or a file could drive the terminal, so they are shown as escapes."""
    return _CONTROL.sub(lambda match: f"\\x{ord(match[0]):02x}", clean(text.replace("\r\n", "\n")))


def echo_json(value: object) -> None:
    text = msgspec.json.format(msgspec.json.encode(value)).decode()
    click.echo(_CONTROL.sub(lambda match: f"\\u{ord(match[0]):04x}", text))
