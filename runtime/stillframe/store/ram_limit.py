"""The limit on the store in RAM. Once it is full, a reserve is kept for the profiles that did not fill it."""

from stillframe_actors.ports.store import Lease, SessionKey
from stillframe_actors.values.errors import StoreError
from stillframe_actors.values.text import digest

from .engine import Sql

FULL_BYTES = 1024 * 2**20
RESERVE_BYTES = 256 * 2**20
LITTLE_BYTES = 16 * 2**20  # a profile that holds less may use the reserve


def is_full(sql: Sql) -> bool:
    [(pages,)], [(free,)], [(size,)] = (
        sql(f"PRAGMA {name}", ()) for name in ("page_count", "freelist_count", "page_size")
    )
    return bool((pages - free) * size >= FULL_BYTES)


def holds_little(sql: Sql, target: Lease | SessionKey) -> bool:
    """Whether the profile of this session may use the reserve."""
    [(held,)] = sql(
        "SELECT total(length(body)) FROM messages JOIN sessions ON row_id = session "
        "WHERE profile = coalesce(?, (SELECT profile FROM sessions WHERE row_id = ?))",
        (None, target.row) if isinstance(target, Lease) else (digest(target.profile), None),
    )
    return bool(held < LITTLE_BYTES)


def refusal() -> StoreError:
    return StoreError(
        f"sessions that are not stored have filled their limit of {FULL_BYTES // 2**20:,} MiB of RAM; "
        "delete some, or set sessions.persist to true"
    )
