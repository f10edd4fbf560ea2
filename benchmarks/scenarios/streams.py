"""Workload S: replies as providers send them, a token at a time over TLS."""

import gc
import os
import time
from array import array
from unittest.mock import patch

import anyio

from .. import paced_mock
from ..workload import MOST_DELAY_MS, TOKEN_SECONDS, TOKENS, WARM_UP, message, percentiles, require

TURNS = 2
SLACK = 1.15  # a run that takes longer than this, beside its schedule, did not have all its streams open at once


class Delays:
    """How long each token took from the provider to its reader. A token's text is the microsecond of its sending."""

    def __init__(self):
        self.ms = array("d")

    def note(self, piece):
        now = time.monotonic() * 1000
        for token in piece.split():
            self.ms.append(now - int(token) / 1000)
        return piece


async def streams(subject, folder, *, streams=200, tokens=TOKENS, interval=TOKEN_SECONDS, give_up=False, **options):
    """Start the sessions evenly over the time of one reply, and let each take two turns.

    With `give_up`, the run ends as soon as it is certain that the subject does not keep up.
    """
    reply_seconds, expected, delays = tokens * interval, streams * TURNS * tokens, Delays()
    most_seconds = (TURNS + 1) * reply_seconds * SLACK
    given_up = False

    async def converse(name, turns, note):
        talk = await open_session(name)
        for turn in range(turns):
            stamps = (await talk(message(name, turn), note)).split()
            require(len(stamps) == tokens and stamps == sorted(stamps), f"session {name}: the reply was {stamps}")

    async def run():
        async with anyio.create_task_group() as sessions:
            for number in range(streams):
                if (early := began + reply_seconds * number / streams - time.monotonic()) > 0:
                    await anyio.sleep(early)
                sessions.start_soon(converse, number, TURNS, delays.note)
        tasks.cancel_scope.cancel()

    async def until_hopeless():
        nonlocal given_up
        late = seen = 0
        while late <= expected / 100 and time.monotonic() - began <= most_seconds:
            await anyio.sleep(0.25)
            new = delays.ms[seen:]
            late, seen = late + sum(delay > MOST_DELAY_MS for delay in new), seen + len(new)
        given_up = True
        tasks.cancel_scope.cancel()

    with (
        paced_mock.serving(folder, tokens, interval) as url,
        patch.dict(os.environ, SSL_CERT_FILE=f"{folder}/cert.pem"),
    ):
        async with subject.connect(url, folder, **options) as open_session:
            cpu_seconds = getattr(open_session, "cpu_seconds", time.process_time)
            await converse(WARM_UP, 1, str)
            gc.collect()
            spent, began = cpu_seconds(), time.monotonic()
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(run)
                if give_up:
                    tasks.start_soon(until_hopeless)
            spent, seconds = cpu_seconds() - spent, time.monotonic() - began
    read = len(delays.ms)
    require(read == expected or (given_up and read > 1), f"the reader got {read} of {expected} tokens as they came")
    figures = {"cpu_us": spent / read * 1e6, **percentiles(delays.ms, "delay_"), "seconds": seconds}
    kept_up = not given_up and figures["delay_p99_ms"] <= MOST_DELAY_MS and seconds <= most_seconds
    return figures | {"kept_up": int(kept_up)}
