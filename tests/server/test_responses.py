"""`/v1/responses`, through the official SDK, which is told to check every field of each answer."""

import base64

import openai
import pydantic
import pytest

from tests.session.support import Shop, calling, contents, each_extends_the_last, meanwhile
from tests.support.files import files_holding
from tests.support.provider import Say, until

from .support import ALICE, USAGE, ok, said

TRACK = {"type": "function", "name": "track", "parameters": {"type": "object"}, "strict": False}


def ask(sdk, given, after=None, **fields):
    return sdk.responses.create(model="stillframe", input=given, previous_response_id=after and after.id, **fields)


def result(call_id, text):
    return {"type": "function_call_output", "call_id": call_id, "output": text}


def user(text):
    return {"role": "user", "content": text}


async def sessions(client):
    return [each["id"] for each in (await ok(client.get("/v1/sessions")))["sessions"]]


async def test_a_response_comes_whole_or_streamed_and_the_next_goes_on_in_its_session(connect, provider):
    provider.script(Say("one two", usage=USAGE), "three four", Say("cut", finish="length"))
    async with connect() as (sdk, client):
        first = await ask(sdk, "Hello", instructions="Be brief.")
        async with sdk.responses.stream(model="stillframe", input="More", previous_response_id=first.id) as stream:
            events = [event async for event in stream]
            second = await stream.get_final_response()
        third = await ask(sdk, "More", second, instructions="Be brief.")
        [session] = await sessions(client)
        assert await said(client, session) == ["Hello", "one two", "More", "three four", "More", "cut"]
        assert each_extends_the_last(provider.requests)
        await ask(sdk, "More", third, instructions="Be long.")
    assert (first.output_text, first.status, first.usage.input_tokens_details.cached_tokens) == (
        "one two",
        "completed",
        512,
    )
    assert "".join(event.delta for event in events if event.type == "response.output_text.delta") == "three four"
    assert [event.sequence_number for event in events] == list(
        range(len(events))
    ) and second.output_text == "three four"
    assert (third.status, third.incomplete_details.reason) == ("incomplete", "max_output_tokens")
    assert "Be long." in provider.last.system and "Be brief." not in provider.last.system


async def test_an_earlier_id_forks_and_so_does_a_request_beside_another(connect, provider):
    async with connect() as (sdk, client):
        first = await ask(sdk, "Hello")
        release = provider.hold()
        async with meanwhile(ask, sdk, "Left", first) as left:
            await until(lambda: len(provider.requests) == 2)
            await ask(sdk, "Right", first)
            release.set()
        middle = await ask(sdk, "Middle", first)
        await ask(sdk, "On", middle)
        await ask(sdk, "On", left[0])
        assert len(await sessions(client)) == 3
    assert [contents(request)[2::2] for request in provider.requests[2:]] == [
        ["Right"],
        ["Middle"],
        ["Middle", "On"],
        ["Left", "On"],
    ]
    assert all(request.extends(provider.requests[0]) for request in provider.requests[1:])


async def test_an_id_belongs_to_its_profile_and_is_gone_with_its_turn(connect):
    async with connect() as (sdk, client):
        first = await ask(sdk, "Hello")
        second, unstored = await ask(sdk, "More", first), await ask(sdk, "Hello", store=False)
        await ok(client.post(f"/v1/sessions/{(await sessions(client))[0]}/rewind"))
        for asker, gone in ((sdk, second), (sdk, unstored), (sdk.with_options(api_key=ALICE), first)):
            with pytest.raises(openai.NotFoundError, match="is not in this profile"):
                await ask(asker, "More", gone)
        assert (await ask(sdk, "Again", first)).output_text == "ok"


async def test_with_store_off_nothing_is_kept_even_after_a_stored_response(connect, provider, home):
    async with connect() as (sdk, client):
        await ask(sdk, "zebra", store=False)
        assert await sessions(client) == []
        first = await ask(sdk, "Hello")
        await ask(sdk, "zebra", first, store=False)
        assert contents(provider.last) == ["Hello", "ok", "zebra"] and provider.last.extends(provider.requests[1])
        await ask(sdk, "More", first)
        assert len(await sessions(client)) == 1 and contents(provider.last) == ["Hello", "ok", "More"]
    assert not files_holding(home, "zebra")


async def test_a_clients_call_is_answered_and_can_be_answered_otherwise_in_a_fork(connect, provider):
    shop = Shop()
    provider.script(calling(("l", "lookup", "A1"), ("a", "track", "A1"), ("b", "track", "B2")), "Sent.", "Lost.")
    async with connect(**shop.options) as (sdk, _):
        async with sdk.responses.stream(model="stillframe", input="Where?", tools=[TRACK]) as stream:
            first = await stream.get_final_response()
        assert [(item.name, item.arguments[-4:-2]) for item in first.output] == [("track", "A1"), ("track", "B2")]
        for word in ("sent", "lost"):
            reply = await ask(sdk, [result(item.call_id, word) for item in first.output], first, tools=[TRACK])
            assert reply.output_text.lower() == f"{word}." and contents(provider.last)[2:] == ["found A1", word, word]
            assert provider.last.extends(provider.requests[0])
    assert shop.lookups == ["A1"]


@pytest.mark.parametrize("way", ["id", "history", "unstored"])
async def test_the_request_after_a_paused_response_sees_what_the_owner_approved(connect, provider, way):
    shop = Shop()
    provider.script(calling(("r", "refund", "A1")), "Refunded.")
    async with connect(**shop.options) as (sdk, client):
        paused = await ask(sdk, "Refund A1")
        [session] = await sessions(client)
        assert paused.id.startswith(f"resp_{session}")
        await ok(client.post(f"/v1/sessions/{session}/resolve", json={"call_id": "r", "allow": True}))
        if way == "history":
            await ask(sdk, [user("Refund A1"), paused.output[0].model_dump(), user("Done?")])
        else:
            await ask(sdk, "Done?", paused, store=way == "id")
        assert contents(provider.last)[2:] == ["refunded A1", "Refunded.", "Done?"]
        assert await sessions(client) == [session] and each_extends_the_last(provider.requests)
        if way != "unstored":
            await ask(sdk, "Edited", paused)
            assert len(await sessions(client)) == 2 and "may have run" in contents(provider.last)[2]
    assert len(shop.refunds) == 1


async def test_a_clients_result_joins_the_owners_approval_and_another_result_forks(connect, provider):
    provider.script(calling(("r", "refund", "A1"), ("t", "track", "A1")))
    async with connect(**Shop().options) as (sdk, client):
        paused = await ask(sdk, "Refund A1", tools=[TRACK])
        [session], [call] = await sessions(client), paused.output
        await ok(client.post(f"/v1/sessions/{session}/resolve", json={"call_id": "r", "allow": True}))
        await ask(sdk, [result(call.call_id, "sent")], paused, tools=[TRACK])
        assert contents(provider.last)[2:] == ["refunded A1", "sent"] and await sessions(client) == [session]
        await ask(sdk, [result(call.call_id, "lost")], paused, tools=[TRACK])
        assert contents(provider.last)[-1] == "lost" and len(await sessions(client)) == 2


async def test_a_client_that_repeats_its_history_stays_in_one_session_until_it_edits_that(connect, provider):
    provider.script(calling(("l", "lookup", "A1"), ("a", "track", "A1")), "Sent.")
    async with connect(**Shop().options) as (sdk, client):
        items = [user("Where?")]
        [call] = (await ask(sdk, items, tools=[TRACK])).output
        items += [call.model_dump(exclude={"id"}) | {"arguments": '{"order":"A1"}'}, result(call.call_id, "sent")]
        answer = (await ask(sdk, items, tools=[TRACK])).output[0]
        items += [{"type": "item_reference", "id": answer.id}, user("Thanks")]
        await ask(sdk, items, tools=[TRACK])
        assert len(await sessions(client)) == 1 and each_extends_the_last(provider.requests)
        await ask(sdk, [user("Edited"), *items[1:]], tools=[TRACK])
        assert len(await sessions(client)) == 2
    assert contents(provider.last) == ["Edited", "", "sent", "Sent.", "Thanks"]


class Total(pydantic.BaseModel):
    total: int


async def test_a_format_and_a_file(connect, provider):
    file = {
        "type": "input_file",
        "filename": "t.csv",
        "file_data": f"data:text/csv;base64,{base64.b64encode(b'1,2').decode()}",
    }
    provider.script("Three", '{"total": 3}')
    async with connect() as (sdk, _):
        reply = await sdk.responses.parse(model="stillframe", input=[user([file])], text_format=Total)
    assert reply.output_parsed == Total(total=3) and "1,2" in contents(provider.last)[0]


async def test_what_cannot_be_honoured_is_refused_by_name_and_a_broken_stream_fails(connect, provider):
    refused = [
        ("tools", {"tools": [{"type": "web_search"}]}),
        ("background", {"background": True}),
        ("conversation", {"conversation": "c"}),
        ("input", {"input": []}),
        ("input", {"input": [{"type": "computer_call"}]}),
        ("input", {"input": [user("Hello"), result("a", "sent")]}),
        ("input", {"input": [user([{"type": "input_file", "file_url": provider.url}])]}),
    ]
    async with connect() as (sdk, client):
        for name, fields in refused:
            with pytest.raises(openai.BadRequestError) as caught:
                await sdk.responses.create(**{"model": "stillframe", "input": "Hello", **fields})
            assert caught.value.param == name
        assert not provider.requests and await sessions(client) == []
        provider.script(Say("half a", cut=True))
        with pytest.raises(openai.APIError, match=r"provider|connection"):
            async for _ in await ask(sdk, "Hello", stream=True):
                pass
