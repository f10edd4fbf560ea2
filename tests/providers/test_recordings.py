"""Recorded streams from real providers, read by a session and by the official SDKs."""

import csv
import json
import random
from itertools import pairwise
from pathlib import Path

import pytest

from stillframe import ProviderError
from tests.providers import oracles
from tests.providers.wire import CHAT, MESSAGES, RESPONSES, Canned, hosted, one_backend, saying
from tests.support.outside_data import STREAMS, needs

DIALECTS = {"openai-chat": CHAT, "anthropic-messages": MESSAGES, "openai-responses": RESPONSES}

pytestmark = needs(STREAMS)


def recordings():
    rows = csv.DictReader(Path(__file__).with_name("recordings.tsv").read_text().splitlines(), delimiter="\t")
    return [pytest.param(STREAMS / row["file"], DIALECTS[row["dialect"]], id=row["file"]) for row in rows]


def splits(stream):
    yield [stream]
    yield [stream[index : index + 1] for index in range(len(stream))]
    yield stream.splitlines(keepends=True)
    yield [stream.rstrip()]
    for seed, ending in enumerate([b"\n", b"\n", b"\r\n", b"\r"]):
        changed = stream.replace(b"\r\n", b"\n").replace(b"\n", ending)
        cuts = sorted(random.Random(seed).sample(range(len(changed)), len(changed) // 40))
        yield [changed[start:end] for start, end in pairwise([0, *cuts, None])]


async def first_reply(runtime):
    session = await runtime.session()
    try:
        reply = await session.send("Hello")
    except ProviderError as error:
        return error
    message = (await session.history())[1]
    calls = [(call.id, call.name, json.loads(call.arguments or "{}")) for call in message.tool_calls]
    return oracles.Reading(message.text, calls, reply.receipts[0].usage)


@one_backend
@pytest.mark.parametrize(("path", "dialect"), recordings())
async def test_a_recording_reads_as_the_sdk_reads_it_however_it_is_split(path, dialect):
    stream, model, failure = path.read_bytes(), Canned(), None
    try:
        expected = oracles.read(dialect, stream)
    except oracles.StreamError as error:
        failure = str(error)
    async with hosted(model, {"api_mode": dialect}, agent={"api_max_retries": 0}) as runtime:
        for chunks in splits(stream):
            model.steps.clear()
            model.steps.extend([chunks, saying(dialect, "Done.")])
            found = await first_reply(runtime)
            if failure:
                assert isinstance(found, ProviderError) and failure in str(found)
            else:
                assert found == expected


@one_backend
@pytest.mark.parametrize(("path", "dialect"), recordings())
async def test_every_signature_in_a_recording_goes_back_with_the_next_request(path, dialect):
    stream = path.read_bytes()
    model = Canned(stream, saying(dialect, "Done."))
    async with hosted(model, {"api_mode": dialect}, agent={"api_max_retries": 0}) as runtime:
        session = await runtime.session()
        try:
            await session.send("Hello")
        except ProviderError:
            with pytest.raises(oracles.StreamError):
                oracles.read(dialect, stream)
            return
        await session.send("Go on")
    # In the Responses dialect, only an item's `done` event has the form that is to go back.
    events = [e for e in oracles.events(stream) if dialect != RESPONSES or e["type"] == "response.output_item.done"]
    assert set(signatures(events)) == set(signatures(model.bodies[-1]))


def signatures(value):
    if isinstance(value, dict):
        yield from filter(None, map(value.get, ("signature", "encrypted_content", "thought_signature", "data")))
        value = list(value.values())
    for item in value if isinstance(value, list) else ():
        yield from signatures(item)
