"""Inputs past their limits, private files, and a short soak."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.files import write
from tests.support.provider import Fail, calls

ROOT = Path(__file__).parents[2]
HUGE = 8 * 2**30  # sparse, so it takes no disk
LAUGHS = "a0: &a0 [x]\n" + "".join(f"a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 9)}]\n" for n in range(1, 30))
DEEP = "metadata: " + "[" * 200_000

CAPPED = """
import resource, sys, anyio
from stillframe import Runtime, StillframeError

async def main():
    async with Runtime(sys.argv[1], config={"model": {"default": "mock", "base_url": sys.argv[2]}}) as runtime:
        reply = await (await runtime.session(cwd=sys.argv[1])).send("Hello" * int(sys.argv[3]))
        print(*(notice.message for notice in reply.notices))

resource.setrlimit(resource.RLIMIT_DATA, (400 * 2**20,) * 2)
try:
    anyio.run(main)
except StillframeError as error:
    print(error)
"""


def turn_under_a_memory_cap(home, provider, words=1):
    command = [sys.executable, "-c", CAPPED, home, provider.url, str(words)]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


@pytest.mark.parametrize(
    "names", [["config.yaml"], [".env"], ["memories/USER.md", "SOUL.md", "AGENTS.md", "skills/one/SKILL.md"]]
)
def test_a_huge_file_is_refused_by_name_without_being_read(home, provider, names):
    for name in names:
        write(home / name, "")
        os.truncate(home / name, HUGE)
    said = turn_under_a_memory_cap(home, provider)
    assert [name for name in names if f"{name} is larger than the limit of 4 MiB" not in said] == []


@pytest.mark.parametrize(("text", "cause"), [(LAUGHS, "100,000 values"), (DEEP, "nest")], ids=["aliases", "nesting"])
@pytest.mark.parametrize("name", ["config.yaml", "skills/one/SKILL.md"])
def test_yaml_that_would_expand_without_end_is_refused(home, provider, name, text, cause):
    write(home / name, text if name == "config.yaml" else f"---\n{text}\n---\nBody")
    said = turn_under_a_memory_cap(home, provider)
    assert name in said and cause in said


def test_a_huge_message_is_refused_before_any_request(home, provider):
    assert "limits.message_chars" in turn_under_a_memory_cap(home, provider, words=10_000_000)
    assert provider.requests == []


def test_a_stream_event_that_never_ends_is_refused(home, provider):
    provider.script(Fail(200, b"data: " + b"x" * 40 * 2**20))
    assert "over the limit of 16 MiB" in turn_under_a_memory_cap(home, provider)


async def test_everything_written_is_private_whatever_the_umask(home, start, provider):
    provider.script(calls(("memory", {"action": "add", "target": "user", "content": "Likes tea"})))
    home.rmdir()
    before = os.umask(0)
    try:
        async with start() as runtime:
            await (await runtime.session(profile="alice")).send("Hello")
            await runtime.memory().add("memory", "A note")
            modes = {str(path.relative_to(home)): path.stat().st_mode for path in (home, *home.rglob("*"))}
    finally:
        os.umask(before)
    assert {"stillframe.db", "stillframe.db-wal", "profiles/alice/memories/USER.md"} <= set(modes)
    assert [name for name, mode in modes.items() if mode & 0o077] == []


def test_tasks_and_descriptors_level_off_as_sessions_come_and_go(anyio_backend):
    """This is the soak at a small size. The full one also judges memory."""
    command = [sys.executable, "-m", "benchmarks.soak", "--turns", "2000", "--backend", anyio_backend, "--no-verdict"]
    output = subprocess.run(command, cwd=ROOT, check=True, stdout=subprocess.PIPE).stdout
    samples = [json.loads(line) for line in output.splitlines()]
    middle, last = samples[4], samples[-1]
    assert last["turns"] == 2000
    assert last["tasks"] <= middle["tasks"] + 10 and last["descriptors"] <= middle["descriptors"] + 6
