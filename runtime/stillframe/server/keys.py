"""Bearer keys: the owner's, and those that are each bound to one profile."""

import hmac
import io
import os
import re
import secrets
import sys
from collections.abc import Iterable, Mapping
from pathlib import Path

from dotenv import dotenv_values
from msgspec import Struct

from stillframe_actors.ports.files import parse_yaml, read_text
from stillframe_actors.values.errors import ConfigError

from .. import arguments

VARIABLE = "STILLFRAME_API_KEY"

_KEY = re.compile(r"[!-~]{1,512}")


class Grant(Struct, frozen=True):
    """What a key may reach."""

    profile: str | None  # None for the owner, who reaches every profile

    @property
    def owner(self) -> bool:
        return self.profile is None


class Keys:
    def __init__(self, api_key: str | None, profile_keys: Mapping[str, str | Iterable[str]]) -> None:
        self._secret = secrets.token_bytes(32)
        self._grants: dict[bytes, Grant] = {}
        api_key = api_key or os.environ.get(VARIABLE)
        if not api_key and not profile_keys:
            api_key = f"sf-{secrets.token_urlsafe(24)}"
            print(f"{VARIABLE} is not set, so this run's key is: {api_key}", file=sys.stderr, flush=True)
        if api_key:
            self._add(api_key, Grant(None), "the owner's key")
        for profile, keys in profile_keys.items():
            grant = Grant(arguments.identifier(profile, "the profile of a key"))
            for key in [keys] if isinstance(keys, str) else keys:
                self._add(key, grant, f"a key of profile {profile!r}")

    def _add(self, key: str, grant: Grant, name: str) -> None:
        if not isinstance(key, str) or not _KEY.fullmatch(key):
            raise ConfigError(f"{name} must be 1 to 512 ASCII characters, without spaces")
        if self._grants.setdefault(self._blind(key), grant) != grant:
            raise ConfigError(f"{name} is also the owner's or another profile's; give each its own")

    def _blind(self, key: str) -> bytes:
        """Only keyed digests are compared, so the time taken says nothing of any key, however many there are."""
        return hmac.digest(self._secret, key.encode(), "sha256")

    def grant(self, authorization: str) -> Grant | None:
        scheme, _, key = authorization.partition(" ")
        return self._grants.get(self._blind(key.strip())) if scheme.lower() == "bearer" else None


def find_owner_key(home: Path) -> str | None:
    """From the environment, or else the home's .env."""
    return os.environ.get(VARIABLE) or dotenv_values(stream=io.StringIO(read_text(home / ".env") or "")).get(VARIABLE)


def read_profile_keys(path: Path) -> dict[str, str | list[str]]:
    found = parse_yaml(read_text(path) or "", path)
    if not found or not isinstance(found, dict):
        raise ConfigError(f"{path} holds no keys; expected `PROFILE: KEY` lines")
    for profile, given in found.items():
        keys = given if given and isinstance(given, list) else [given]
        if not all(isinstance(text, str) for text in (profile, *keys)):
            raise ConfigError(f"{path}: {profile!r} needs a key or a list of keys; put numbers in quotes")
    return found
