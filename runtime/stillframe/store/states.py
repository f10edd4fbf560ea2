"""The statements on what all processes must know of a profile: its saved settings, and its epoch.

The epoch rises when words are forgotten or the profile is deleted. Work that began before that may hold the erased
text, so it must not store anything. For a stored session, raising the epoch also takes the lease away.
"""

from collections.abc import Callable, Sequence
from typing import Any

from msgspec import Struct
from msgspec.json import Decoder, encode

from stillframe_actors.ports.store import Lease
from stillframe_actors.values.text import digest

from .engine import Sql
from .rows import marks, overwrite

Config = dict[str, Any]

# Columns of a query on `sessions s`, by which a check of a session also finds out whether its profile has changed.
CHANGES_OF = "s.profile, coalesce((SELECT changes FROM profile_states p WHERE p.profile = s.profile), 0)"

_CONFIG = Decoder(Config)


class Stored(Struct, frozen=True):
    changes: int = 0  # how often any of the others has changed
    epoch: int = 0
    erased: int = 0  # the epoch that its latest deletion began
    config: Config = {}


def read(sql: Sql, profile: str) -> Stored:
    return read_all(sql, [profile])[0]


def read_all(sql: Sql, profiles: Sequence[str]) -> list[Stored]:
    saved, keys = "(SELECT body FROM configs c WHERE c.profile = p.profile)", list(map(digest, profiles))
    select = f"SELECT profile, changes, epoch, erased, {saved} FROM profile_states p WHERE profile IN ({marks(keys)})"
    found = {
        key: Stored(changes, epoch, erased, _CONFIG.decode(body) if body else {})
        for key, changes, epoch, erased, body in sql(select, keys)
    }
    return [found.get(key, Stored()) for key in keys]


def lock(sql: Sql, profile: str) -> int:
    """Keep other writers from this profile until the transaction ends. Returns its epoch."""
    upsert = "INSERT INTO profile_states (profile) VALUES (?) ON CONFLICT (profile) DO UPDATE"
    return int(sql(f"{upsert} SET epoch = profile_states.epoch RETURNING epoch", (digest(profile),))[0][0])


def save_config(sql: Sql, profile: str, change: Callable[[Config], Config]) -> Stored:
    lock(sql, profile)
    if config := change(read(sql, profile).config):
        overwrite(sql, "configs", "profile", [(digest(profile), encode(config))])
    else:
        sql("DELETE FROM configs WHERE profile = ?", (digest(profile),))
    sql("UPDATE profile_states SET changes = changes + 1 WHERE profile = ?", (digest(profile),))
    return read(sql, profile)


def raise_epoch(sql: Sql, profile: str, erasing: bool) -> Stored:
    """End all work on the profile that is under way, in every process. A deletion also takes its own records."""
    key = (digest(profile),)
    sql("{SELECT 1 FROM sessions WHERE profile = ? ORDER BY row_id FOR UPDATE}", key)
    lock(sql, profile)
    fence(sql, "profile = ?", key[0])
    erased = "epoch + 1" if erasing else "erased"
    sql(f"UPDATE profile_states SET changes = changes + 1, epoch = epoch + 1, erased = {erased} WHERE profile = ?", key)
    for table in ("configs", "versions") if erasing else ():
        sql(f"DELETE FROM {table} WHERE profile = ?", key)
    return read(sql, profile)


def fence(sql: Sql, where: str, parameter: object) -> None:
    """Take these sessions from their owners, and mark every lease so far as one that may have seen erased text.

    Their running turns end with that, and so the corrections that were queued for those go too.
    """
    changes = "owner_epoch = owner_epoch + 1, fenced = owner_epoch + 1, alive_until = 0, corrections = 0"
    sql(f"UPDATE sessions SET {changes} WHERE {where}", (parameter,))
    sql(f"DELETE FROM corrections WHERE session IN (SELECT row_id FROM sessions WHERE {where})", (parameter,))


def intact(sql: Sql, lease: Lease) -> bool:
    return bool(sql("SELECT 1 FROM sessions WHERE row_id = ? AND fenced <= ?", (lease.row, lease.epoch)))
