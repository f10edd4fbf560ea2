"""The statements that find idle sessions. A delegate's session is never among them: it goes with its parent."""

from stillframe_actors.values.text import digest

from .engine import Sql
from .reads import ALL
from .rows import KEY

PAGE = 100

_IDLE = "listed = 1 AND updated < ? AND alive_until <= $now"


def profiles(sql: Sql, before: float) -> list[str]:
    """The key of each profile that has a session which last changed before this time."""
    one_of_each = f"SELECT min(row_id) FROM sessions WHERE {_IDLE} GROUP BY profile"
    rows = sql(f"SELECT body FROM names WHERE session IN ({one_of_each})", (before,))
    return [KEY.decode(body).profile for (body,) in rows]


def sessions(sql: Sql, profile: str, before: float, limit: int | None) -> list[str]:
    name = "(SELECT body FROM names WHERE session = s.row_id)"
    select = f"SELECT {name} FROM sessions s WHERE profile = ? AND {_IDLE} ORDER BY updated LIMIT ?"
    return [KEY.decode(body).id for (body,) in sql(select, (digest(profile), before, limit or ALL))]
