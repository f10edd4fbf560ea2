"""A quiet profile's turns through the server: alone, and then beside a profile that does its worst."""

import itertools
import json
import subprocess
import sys

import anyio
import httpx

from stillframe.server.host import MAX_PROFILE_REQUESTS

from .. import homes, mock
from ..workload import REPLY, message, percentiles, require

KEYS = {"quiet": "the-quiet-key", "noisy": "the-noisy-key"}
CHUNK_SECONDS = 0.01
SESSIONS = 20


async def neighbours(subject, folder, *, kind, connections=MAX_PROFILE_REQUESTS, rate=25, turns=200):
    """`kind` names the noisy profile's requests, in benchmarks/noisy.py."""
    homes.write(keys := folder / "keys.yaml", json.dumps(KEYS))
    with mock.serving(CHUNK_SECONDS) as url:
        model = homes.model_config(url) | {"context_length": 1_000_000}
        with subject.serving(homes.write_home(folder / "home", url, model=model), "--profile-keys", keys) as server:
            headers = {"authorization": f"Bearer {KEYS['quiet']}"}
            async with httpx.AsyncClient(base_url=server.url, headers=headers, timeout=300) as client:
                await _timed_turns(client, rate, min(turns, SESSIONS))
                alone = await _timed_turns(client, rate, turns)
                command = [sys.executable, "-m", "benchmarks.noisy", server.url, KEYS["noisy"], kind, str(connections)]
                pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
                with subprocess.Popen(command, cwd=mock.ROOT, **pipes) as noisy:
                    require(noisy.stdout.readline(), "the noisy profile could not begin")
                    beside = await _timed_turns(client, rate, turns)
                    statuses = json.loads(noisy.communicate()[0] or "{}")
    served = sum(count for status, count in statuses.items() if status.startswith("2"))
    require(served > sum(statuses.values()) / 2, f"too few of the noisy profile's requests were served: {statuses}")
    return {**percentiles(alone, "alone_"), **percentiles(beside, "beside_"), "noisy_requests": served}


async def _timed_turns(client, rate, count):
    """Each turn is timed from when it was due, so that a slow one does not put off the next."""

    async def take(number, session, due):
        await anyio.sleep_until(due)
        answer = await client.post(f"/v1/sessions/{session}/turns", json={"text": message(session, number)})
        require(answer.json().get("text") == REPLY, f"the quiet profile got {answer.text[:200]}")
        waits.append((anyio.current_time() - due) * 1000)

    waits, start = [], anyio.current_time() + 0.05
    async with anyio.create_task_group() as tasks:
        for number, session in zip(range(count), itertools.cycle(range(SESSIONS))):
            tasks.start_soon(take, number, session, start + number / rate)
    return waits
