"""Calls that arrive at an awkward moment."""

import errno
from contextlib import suppress
from pathlib import Path

import anyio

from stillframe import ClosedError, Runtime, ToolContext, UsageError, hooks
from stillframe.testing import ScriptedModel, call
from tests.support.files import write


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


async def test_a_read_that_failed_for_a_moment_is_tried_again(tmp_path, monkeypatch):
    def exhausted(*args, **kwargs):
        raise OSError(errno.EMFILE, "Too many open files")

    write(tmp_path / "config.yaml", "memory: {user_profile_enabled: true}")
    async with Runtime(tmp_path, model=ScriptedModel()) as runtime:
        session = await runtime.session()
        write(tmp_path / "config.yaml", "memory: {user_profile_enabled: false}")
        write(tmp_path / "memories/USER.md", "Grace")
        write(tmp_path / "skills/new/SKILL.md", "A skill")
        await anyio.sleep(0.05)  # a file as fresh as that is read again anyway
        with monkeypatch.context() as patch:
            patch.setattr(Path, "read_text", exhausted)
            assert await session.drift() == []
        assert {"memory policy", "USER.md", "skills"} <= {drift.source for drift in await session.drift()}


async def test_a_hook_can_compress_the_session_whose_review_it_follows():
    compressed = anyio.Event()

    @hooks.after_review
    async def apply(end):
        await session.compress()
        compressed.set()

    model = ScriptedModel(*["word " * 500] * 4, reviews=[call("memory", action="add", target="user", content="Tea")])
    config = {"memory": {"nudge_interval": 4}, "compression": {"protect_last_n": 2}}
    async with Runtime(model=model, hooks=[apply], config=config) as runtime:
        session = await runtime.session()
        for _ in range(4):
            await session.send("hello")
        with anyio.fail_after(20):
            await compressed.wait()
        assert await session.drift() == []
    assert model.requests[-1].purpose == "summary"
