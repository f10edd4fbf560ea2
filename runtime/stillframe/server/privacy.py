"""The native routes for a profile's saved settings, its export, forgetting words and pruning idle sessions."""

from collections.abc import AsyncIterator
from contextlib import aclosing
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct
from starlette.responses import Response, StreamingResponse

from stillframe_actors.values.errors import ConfigError

from .. import exporting, retention
from ..forgetting.job import Forgotten
from .call import Call
from .operations import Operation
from .problems import Problem, invalid

_MEMORY_OFF = b'{"memory":{"memory_enabled":false}}'


class SavedConfig(Struct, forbid_unknown_fields=True):
    config: dict[str, Any]


class Forget(Struct, forbid_unknown_fields=True):
    text: str
    dry_run: bool = False


class Prune(Struct, forbid_unknown_fields=True):
    days: Annotated[int, Meta(ge=1, le=2**31)] | None = None
    dry_run: bool = False


class Pruned(Struct):
    sessions: list[str]


async def get_config(call: Call) -> SavedConfig:
    """Read the profile's saved settings."""
    await call.profile.look()
    return SavedConfig(call.profile.state.config)


async def save_config(call: Call, body: SavedConfig) -> None:
    """Merge settings into the saved ones. A profile's key can only switch its memory off."""
    if not call.grant.owner and msgspec.json.encode(body.config) != _MEMORY_OFF:  # in Python, 0 equals False
        raise Problem(403, "forbidden", 'a profile\'s key can save only {"memory": {"memory_enabled": false}}')
    try:
        await call.runtime.save_config(call.profile.name, body.config)
    except ConfigError as error:
        if not call.grant.owner:  # its settings are valid, so the cause is in the server's own
            raise
        raise invalid(str(error), "config") from None


async def clear_config(call: Call) -> None:
    """Clear the profile's saved settings."""
    await call.runtime.save_config(call.profile.name, None)


async def export_profile(call: Call) -> Response:
    """Read all that is kept on the profile, as JSON Lines. After an error, the body breaks off."""
    lines = exporting.profile_lines(call.system, call.profile)
    first = await anext(lines)  # so that an error at the start still gets its status

    async def body() -> AsyncIterator[bytes]:
        async with aclosing(lines):
            yield first + b"\n"
            async for line in lines:
                yield line + b"\n"

    return StreamingResponse(body(), media_type="application/x-ndjson")


async def forget(call: Call, body: Forget) -> Forgotten:
    """Erase words from all that is kept on the profile."""
    return await call.runtime.forget(body.text, profile=call.profile.name, dry_run=body.dry_run)


async def prune(call: Call, body: Prune) -> Pruned:
    """Erase the profile's sessions that have been idle for longer than `days`, or than its own setting."""
    profiles, now = call.system.profiles, call.system.peers.clock.now()
    return Pruned(await retention.prune_profile(profiles, call.profile.name, now, body.days, body.dry_run))


OPERATIONS = (
    Operation("GET", "/v1/config", get_config, owner_only=True),
    Operation("PATCH", "/v1/config", save_config),
    Operation("DELETE", "/v1/config", clear_config, owner_only=True),
    Operation("GET", "/v1/export", export_profile, owner_only=True),
    Operation("POST", "/v1/forget", forget, owner_only=True),
    Operation("POST", "/v1/prune", prune, owner_only=True),
)
