"""Erasing the sessions that have been idle for longer than their profile's `sessions.retention_days`."""

import logging

import anyio

from stillframe_actors.ports.clock import Clock
from stillframe_actors.values.errors import StillframeError, UsageError

from .profiles import Profiles
from .store import idle
from .store.sql import SqlStore

DAY = 86_400
SWEEP_SECONDS = 3600

log = logging.getLogger("stillframe")


async def keep_pruning(profiles: Profiles, clock: Clock) -> None:
    """Prune every profile after the runtime's first minute, and then every hour."""
    await clock.sleep(60)
    while True:
        await prune_all(profiles, clock.now())
        await clock.sleep(SWEEP_SECONDS)


async def prune_all(profiles: Profiles, now: float) -> None:
    """A profile whose settings cannot be read keeps its sessions, and stops no other."""
    states = profiles.states
    try:
        keys = {
            key for store in (states.ram, states.store) for key in await store.query(idle.profiles, now - DAY) or ()
        }
    except StillframeError as error:
        log.warning("idle sessions were not erased: %s", error)
        return
    for key in sorted(keys):
        try:
            if days := (await profiles.by_key(key).settings()).sessions.retention_days:
                await _prune(profiles, key, now - days * DAY)
        except StillframeError as error:
            log.warning("idle sessions were not erased: %s", error)


async def prune_profile(profiles: Profiles, name: str | None, now: float, days: int | None, dry_run: bool) -> list[str]:
    """Prune one profile now, by its own setting unless `days` is given."""
    profile = profiles[name]
    if not (days := days or (await profile.settings()).sessions.retention_days):
        raise UsageError("sessions.retention_days is not set for this profile, so give the number of days")
    return await _prune(profiles, profile.key, now - days * DAY, dry_run)


async def _prune(profiles: Profiles, key: str, before: float, dry_run: bool = False) -> list[str]:
    """Erase a profile's sessions that last changed before this time and are not running, and return their IDs."""
    erased: list[str] = []
    for store in dict.fromkeys((profiles.states.ram, profiles.states.store)):
        if dry_run:
            erased += await store.query(idle.sessions, key, before, None) or ()
        while not dry_run and (found := await store.query(idle.sessions, key, before, idle.PAGE)):
            await _erase(store, key, found)
            erased += found
    return list(dict.fromkeys(erased))


async def _erase(store: SqlStore, key: str, session_ids: list[str]) -> None:
    """They go together, so that they share a commit. A shutdown waits for that, or the log could keep their text."""
    failures: list[StillframeError] = []

    async def erase(session_id: str) -> None:
        try:
            await store.erase(key, session_id)
        except StillframeError as error:
            failures.append(error)

    with anyio.CancelScope(shield=True):
        async with anyio.create_task_group() as tasks:
            for session_id in session_ids:
                tasks.start_soon(erase, session_id)
    if failures:
        raise failures[0]
