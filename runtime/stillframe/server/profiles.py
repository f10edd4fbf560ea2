"""The native routes for profiles and their memory."""

from typing import Literal

from msgspec import Struct

from stillframe_actors.ports.profile import Target
from stillframe_actors.values.memory_history import MemoryVersion

from . import privacy
from .call import Call
from .operations import Operation
from .problems import Problem, invalid


class ProfileNames(Struct):
    profiles: list[str | None]  # null is the root


class Entries(Struct):
    entries: list[str]


class MemoryEdit(Struct, forbid_unknown_fields=True):
    action: Literal["add", "replace", "remove"]
    content: str = ""
    old_text: str = ""


class Versions(Struct):
    versions: list[MemoryVersion]


class Revert(Struct, forbid_unknown_fields=True):
    version: str


async def list_profiles(call: Call) -> ProfileNames:
    """List the profiles that this key reaches. Null is the root."""
    if not call.grant.owner:
        return ProfileNames([call.grant.profile])
    return ProfileNames([None, *await call.runtime.profiles()])


async def create_profile(call: Call) -> None:
    """Create a profile now. Its first use would also do that."""
    await call.system.profiles[call.segment("name")].create()


async def delete_profile(call: Call) -> None:
    """Erase a profile's sessions, memory and folder."""
    await call.runtime.delete_profile(call.segment("name"))


async def get_memory(call: Call) -> Entries:
    """Read USER.md (`user`) or MEMORY.md (`memory`)."""
    return Entries(await call.runtime.memory(call.profile.name).entries(_target(call)))


async def edit_memory(call: Call, body: MemoryEdit) -> Entries:
    """Add, replace or remove, durably. No session's snapshot is touched."""
    memory, target = call.runtime.memory(call.profile.name), _target(call)
    await _check_may_edit(call, target)
    match body.action:
        case "add":
            await memory.add(target, body.content)
        case "replace":
            await memory.replace(target, body.old_text, body.content)
        case "remove":
            await memory.remove(target, body.old_text)
    return Entries(await memory.entries(target))


async def get_memory_history(call: Call) -> Versions:
    """List the file's versions, oldest first. The last is the file as it is."""
    await _check_may_edit(call, target := _target(call))  # it shows what the owner has removed
    return Versions(await call.runtime.memory(call.profile.name).history(target))


async def revert_memory(call: Call, body: Revert) -> Entries:
    """Bring back the text of an earlier version."""
    memory, target = call.runtime.memory(call.profile.name), _target(call)
    await _check_may_edit(call, target)
    await memory.revert(target, body.version)
    return Entries(await memory.entries(target))


async def _check_may_edit(call: Call, target: Target) -> None:
    """Refuse a profile's key a file that is switched off, or that the owner keeps by hand."""
    if not call.grant.owner:
        switches = (await call.profile.settings()).memory
        if not switches.memory_enabled or (target == "user" and not switches.user_profile_enabled):
            raise Problem(403, "forbidden", "this memory is switched off or read-only; only the owner's key edits it")


def _target(call: Call) -> Target:
    target = call.segment("target")
    if target not in ("user", "memory"):
        raise invalid(f'the target must be "user" or "memory", not {target!r}', "target")
    return "user" if target == "user" else "memory"


OPERATIONS = (
    Operation("GET", "/v1/memory/{target}", get_memory),
    Operation("POST", "/v1/memory/{target}", edit_memory),
    Operation("GET", "/v1/memory/{target}/history", get_memory_history),
    Operation("POST", "/v1/memory/{target}/revert", revert_memory),
    Operation("GET", "/v1/profiles", list_profiles, query=()),
    Operation("PUT", "/v1/profiles/{name}", create_profile, owner_only=True, query=()),
    Operation("DELETE", "/v1/profiles/{name}", delete_profile, owner_only=True, query=()),
    *privacy.OPERATIONS,
)
