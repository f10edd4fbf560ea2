"""Bearer keys: the owner's, those that are each bound to one profile, and the tokens of a host's own sign-in."""

import hmac
import inspect
import io
import logging
import os
import re
import secrets
import sys
import time
from collections.abc import Awaitable, Callable, Hashable, Iterable, Mapping
from functools import partial
from pathlib import Path

import anyio
from dotenv import dotenv_values
from msgspec import Struct

from stillframe_actors.ports.files import parse_yaml, read_text, stamp
from stillframe_actors.values.errors import ConfigError, StillframeError

from .. import arguments
from ..config import variables

VARIABLE = "STILLFRAME_API_KEY"
RELOAD_SECONDS = 1.0

_KEY = re.compile(r"[!-~]{1,512}")

log = logging.getLogger("stillframe.server")

# From a bearer token to its profile, or to a pair of the profile and `deps`. None refuses the token.
Identity = str | tuple[str, object] | None
Authenticate = Callable[[str], Identity | Awaitable[Identity]]
ProfileKeys = Mapping[str, str | Iterable[str]]


class Grant(Struct, frozen=True):
    """What a key may reach."""

    profile: str | None  # None for the owner, who reaches every profile
    deps: object = None  # for the tools and hooks of its turns

    @property
    def owner(self) -> bool:
        return self.profile is None


class Keys:
    def __init__(
        self, api_key: str | None, profile_keys: ProfileKeys | os.PathLike[str] | str, authenticate: Authenticate | None
    ) -> None:
        self._secret, self._authenticate = secrets.token_bytes(32), authenticate
        self._owner_key = api_key or os.environ.get(VARIABLE)
        if not self._owner_key and not profile_keys and not authenticate:
            self._owner_key = f"sf-{secrets.token_urlsafe(24)}"
            print(f"{VARIABLE} is not set, so this run's key is: {self._owner_key}", file=sys.stderr, flush=True)
        self._file: Path | None = None
        if not isinstance(profile_keys, Mapping):
            self._file = Path(arguments.path(profile_keys, "profile_keys")).absolute()
            profile_keys = read_profile_keys(self._file)
        self._grants = self._by_digest(profile_keys)
        self._stamp: Hashable = None  # of the file, when it was last read well
        self._problem, self._next_look, self._looking = "", 0.0, anyio.Lock()

    async def grant(self, authorization: str) -> Grant | None:
        scheme, _, key = authorization.partition(" ")
        if scheme.lower() != "bearer" or not (key := key.strip()):
            return None
        if self._file and time.monotonic() >= self._next_look:
            async with self._looking:  # the others wait too, or a key that is long gone could get one more request in
                if (now := time.monotonic()) >= self._next_look:
                    await anyio.to_thread.run_sync(self._reload, self._file, limiter=anyio.CapacityLimiter(1))
                    self._next_look = now + RELOAD_SECONDS
        grant = self._grants.get(self._digest(key))
        return grant or (await _ask_host(self._authenticate, key) if self._authenticate else None)

    def _reload(self, path: Path) -> None:
        """Read the file if it has changed. Blocks."""
        if (found := stamp(str(path))) == self._stamp:
            return
        try:
            self._grants = self._by_digest(read_profile_keys(path, may_be_empty=True))
            self._stamp, self._problem = found, ""
        except StillframeError as error:
            if self._problem != str(error):
                log.warning("the last good keys stay in use: %s", error)
            self._problem = str(error)

    def _by_digest(self, profile_keys: ProfileKeys) -> dict[bytes, Grant]:
        named = [(self._owner_key, Grant(None), "the owner's key")] if self._owner_key else []
        for profile, keys in profile_keys.items():
            grant = Grant(arguments.identifier(profile, "the profile of a key"))
            named += [
                (key, grant, f"a key of profile {profile!r}") for key in ([keys] if isinstance(keys, str) else keys)
            ]
        grants: dict[bytes, Grant] = {}
        for key, grant, name in named:
            if not isinstance(key, str) or not _KEY.fullmatch(key):
                raise ConfigError(f"{name} must be 1 to 512 ASCII characters, without spaces")
            if grants.setdefault(self._digest(key), grant) != grant:
                raise ConfigError(f"{name} is also the owner's or another profile's; give each its own")
        return grants

    def _digest(self, key: str) -> bytes:
        """Hash a key under this process's secret.

        Only keyed digests are compared, so the time taken says nothing of any key, however many there are.
        """
        return hmac.digest(self._secret, key.encode(), "sha256")


async def _ask_host(authenticate: Authenticate, token: str) -> Grant | None:
    """Ask the host's function whose token this is. Whatever it returns, the token never gets the owner's powers."""
    ask: Callable[[], object] = partial(authenticate, token)
    found = ask() if inspect.iscoroutinefunction(authenticate) else await anyio.to_thread.run_sync(ask)
    match await found if inspect.isawaitable(found) else found:
        case None:
            return None
        case str(profile):
            return Grant(profile)
        case (str(profile), deps):
            return Grant(profile, deps)
    raise ConfigError("authenticate must return a profile's name, a pair of that and deps, or None")


def find_owner_key(home: Path) -> str | None:
    """Find the owner's key in the environment, or else in the home's .env."""
    return os.environ.get(VARIABLE) or dotenv_values(stream=io.StringIO(read_text(home / ".env") or "")).get(VARIABLE)


def read_profile_keys(path: Path, may_be_empty: bool = False) -> dict[str, str | list[str]]:
    """Read a file of `PROFILE: KEY` lines.

    A file with no keys is a mistake at the start. Later it means that the last key was withdrawn.
    """
    if (text := read_text(path)) is None:
        raise ConfigError(f"{path} does not exist")
    found = parse_yaml(text, path)
    if may_be_empty and found in (None, {}):
        return {}
    if not found or not isinstance(found, dict):
        raise ConfigError(f"{path} holds no keys; expected `PROFILE: KEY` lines")
    for profile, given in found.items():
        keys = given if (given or may_be_empty) and isinstance(given, list) else [given]
        if problem := _entry_problem(profile, keys):
            raise ConfigError(f"{path}: {profile!r} {problem}")
    return found


def _entry_problem(profile: object, keys: list[object]) -> str | None:
    if not isinstance(profile, str):
        return "is not read as a name; put the profile's name in quotes"
    if profile.strip(" ") != profile.strip():
        return "begins or ends with an unusual space"
    for key in keys:
        if key is None or key == []:
            return "has no key; to withdraw its keys, delete the line"
        if not isinstance(key, str):
            return "needs a key or a list of keys; put numbers in quotes"
        if variables.VARIABLE.fullmatch(key):
            return "names a variable, which this file does not expand; write the key itself"
        if not _KEY.fullmatch(key):
            return "needs a key of 1 to 512 ASCII characters without spaces, or a list such as [old, new]"
    return None
