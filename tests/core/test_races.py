"""Calls that arrive at an awkward moment."""

from contextlib import suppress

import anyio

from stillframe import ClosedError, Runtime, ToolContext, UsageError
from stillframe.testing import ScriptedModel, call


async def test_a_tool_can_reopen_its_own_session_but_not_change_it():
    async def reopen(ctx: ToolContext[None], instructions: str) -> str:
        try:
            await runtime.session(ctx.session_id, instructions=instructions)
        except UsageError:
            return "refused"
        return "opened"

    model = ScriptedModel([call("reopen", instructions="same"), call("reopen", instructions="other")], "done")
    async with Runtime(model=model, tools=[reopen], config={"agent": {"tool_timeout": 10}}) as runtime:
        await (await runtime.session(instructions="same")).send("hello")
    assert [message["content"] for message in model.requests[-1].messages[-2:]] == ["opened", "refused"]


async def test_sessions_opened_during_a_profiles_deletion_keep_none_of_its_memory(tmp_path):
    async def keep_visiting():
        while True:
            with suppress(ClosedError):
                await runtime.session(profile="alice")

    async with Runtime(tmp_path, model=ScriptedModel()) as runtime:
        await runtime.memory("alice").add("user", "MARKER-7731")
        async with anyio.create_task_group() as tasks:
            for _ in range(8):
                tasks.start_soon(keep_visiting)
            await runtime.session(profile="alice")
            await runtime.delete_profile("alice")
            await runtime.session(profile="alice")
            tasks.cancel_scope.cancel()
    assert not [path for path in tmp_path.rglob("*") if path.is_file() and b"MARKER-7731" in path.read_bytes()]
