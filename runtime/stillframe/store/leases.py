"""The statements by which processes share a session: claiming it, showing that a turn runs, and queueing corrections.

A running turn shows a label and a time until which its process counts as alive, by the database's clock. The process
renews that time every second. On the same machine, one that is gone counts as dead at once. Taking a living process
for dead is safe, if wasteful: the claim that follows fences it off.
"""

import os
from collections.abc import Sequence
from functools import cache
from pathlib import Path

from msgspec import Struct
from msgspec.json import encode
from msgspec.structs import replace

from stillframe_actors.ports.store import Correction, Lease, Resumed, SessionKey, Standing
from stillframe_actors.values.text import digest

from . import reads, writes
from .engine import Sql
from .rows import BY_KEY, CORRECTION, ROWS_PER_STATEMENT, TURN, digests, marks, values
from .states import CHANGES_OF

ALIVE_SECONDS = 4
RENEW_SECONDS = 1

_RUNNING = "CASE WHEN alive_until > $now THEN running END, runner"


class Mark(Struct, frozen=True, gc=False):
    """Shows a turn with this label as running, or with None, shows no turn."""

    lease: Lease
    label: str | None


@cache
def _machine() -> str:
    """A name for the processes that share this one's process IDs, or nothing where the system does not tell."""
    try:
        return digest(Path("/proc/sys/kernel/random/boot_id").read_text() + os.readlink("/proc/self/ns/pid"))[:16]
    except OSError:
        return ""


def _runner() -> str:
    return f"{_machine()}:{os.getpid()}"


def _if_alive(label: str | None, runner: str) -> str | None:
    machine, _, process = runner.partition(":")
    if label is not None and machine and machine == _machine():
        try:
            os.kill(int(process), 0)
        except ProcessLookupError:
            return None
        except PermissionError:  # it is another user's
            pass
    return label


def holding(sql: Sql, leases: Sequence[Lease]) -> list[tuple[str, int] | None]:
    """For each lease that holds: the digest of its profile, and that profile's count of changes."""
    rows = [lease.row for lease in leases]
    select = f"SELECT row_id, owner_epoch, {CHANGES_OF} FROM sessions s WHERE row_id IN ({marks(rows)})"
    held = {(row, epoch): (profile, changes) for row, epoch, profile, changes in sql(select, rows)}
    return [held.get((lease.row, lease.epoch)) for lease in leases]


def claim(sql: Sql, key: SessionKey, label: str | None, unless_running: bool, durable: bool) -> Resumed | None:
    if unless_running:
        for shown in sql(f"SELECT {_RUNNING} FROM sessions WHERE {BY_KEY} {{FOR UPDATE}}", digests(key)):
            if _if_alive(*shown) is not None:
                return None
    alive = f"$now + {ALIVE_SECONDS}" if label is not None and durable else "0"
    sql(
        f"UPDATE sessions SET owner_epoch = owner_epoch + 1, running = ?, runner = ?, alive_until = {alive} "
        f"WHERE {BY_KEY}",
        (label or "", _runner(), *digests(key)),
    )
    return reads.resume(sql, key, durable)


def mark_all(sql: Sql, wanted: Sequence[Mark]) -> list[bool]:
    """Write these marks, the last one for each lease, and say whose lease still holds."""
    latest = {(mark.lease.row, mark.lease.epoch): mark.label or "" for mark in wanted}
    clause, parameters = values([(*lease, label) for lease, label in latest.items()])
    held = sql(
        "UPDATE sessions SET running = v.column3, runner = ?, "
        f"alive_until = CASE v.column3 WHEN '' THEN 0 ELSE $now + {ALIVE_SECONDS} END FROM ({clause}) AS v "
        "WHERE row_id = v.column1 AND owner_epoch = v.column2 RETURNING row_id, owner_epoch",
        [_runner(), *parameters],
    )
    landed = set(held)
    return [(mark.lease.row, mark.lease.epoch) in landed for mark in wanted]


def renew(sql: Sql, leases: Sequence[Lease]) -> list[Lease]:
    """Extend the life of the turns that still show as running. Returns the leases that no longer hold."""
    held = set[tuple[int, ...]]()
    for first in range(0, len(leases), ROWS_PER_STATEMENT):
        clause, parameters = values([(lease.row, lease.epoch) for lease in leases[first : first + ROWS_PER_STATEMENT]])
        held.update(
            sql(
                f"UPDATE sessions SET alive_until = CASE alive_until WHEN 0 THEN 0 ELSE $now + {ALIVE_SECONDS} END "
                f"FROM ({clause}) AS v WHERE row_id = v.column1 AND owner_epoch = v.column2 "
                "RETURNING row_id, owner_epoch",
                parameters,
            )
        )
    return [lease for lease in leases if (lease.row, lease.epoch) not in held]


def standing(sql: Sql, key: SessionKey, ticket_id: str | None, durable: bool) -> Standing | None:
    record_of = "(SELECT body FROM turns WHERE session = s.row_id AND id = ?)"
    for row, epoch, position, end, body, label, runner in sql(
        f"SELECT row_id, owner_epoch, {reads.POSITION_OF}, {reads.END_OF}, {record_of}, {_RUNNING} "
        f"FROM sessions s WHERE {BY_KEY}",
        (digest(ticket_id) if ticket_id else "", *digests(key)),
    ):
        record, rewound = TURN.decode(body) if body else None, False
        if record and record.first is not None:
            select = "SELECT 1 FROM messages$slots WHERE session = ? AND number = ? AND place IS NULL"
            rewound = bool(sql(select, (row, record.first)))
        running = _if_alive(label, runner)
        return Standing(Lease(row, epoch, durable), reads.position(position), end, running, record, rewound)
    return None


def reserve(sql: Sql, lease: Lease, ticket_id: str, reserved: bool) -> bool:
    sql("{SELECT 1 FROM sessions WHERE row_id = ? FOR UPDATE}", (lease.row,))
    for (body,) in sql("SELECT body FROM turns WHERE session = ? AND id = ?", (lease.row, digest(ticket_id))):
        if (record := TURN.decode(body)).reserved != reserved:
            writes.insert_turns(sql, [(lease.row, replace(record, reserved=reserved))])
            return True
    return False


def correct(sql: Sql, lease: Lease, correction: Correction, most: int) -> bool:
    queued = sql(
        "UPDATE sessions SET corrections = corrections + 1 WHERE row_id = ? AND owner_epoch = ? AND running = ? "
        "AND alive_until > 0 AND corrections < ? RETURNING corrections",
        (lease.row, lease.epoch, correction.label, most),
    )
    for (number,) in queued:
        sql("INSERT INTO corrections (session, number, body) VALUES (?, ?, ?)", (lease.row, number, encode(correction)))
    return bool(queued)


def corrections(sql: Sql, lease: Lease) -> list[Correction]:
    rows = sql(
        "SELECT body FROM sessions JOIN corrections ON session = row_id WHERE row_id = ? AND owner_epoch = ? "
        "ORDER BY number",
        (lease.row, lease.epoch),
    )
    return [CORRECTION.decode(body) for (body,) in rows]
