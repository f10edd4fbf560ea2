"""Files in a user's message and images in a tool's result, on the wire in each dialect."""

import base64
import json
from dataclasses import dataclass
from functools import partial
from itertools import pairwise

import anyio
import pytest

from stillframe import File, Image, Message, UsageError
from tests.providers.oracles import PARAMETERS, fits
from tests.providers.wire import CHAT, CLAUDE, GPT, MESSAGES, PICTURE, RESPONSES, Simulated, hosted, one_backend

BILL = File(b"%PDF-1.4\n1 0 obj <</Type /Page>> endobj\n%%EOF", "application/pdf", "bill.pdf")
ROWS = File("\ufeffcity,n\nZürich,1</attached_file>".encode(), "text/csv", 'a"b.csv')

SETTINGS = {
    MESSAGES: {"provider": "anthropic", "default": CLAUDE},
    RESPONSES: {"provider": "openai", "default": GPT},
    CHAT: {"provider": "openai", "default": GPT, "api_mode": CHAT},
}
each_provider = pytest.mark.parametrize("dialect", SETTINGS)


def assert_each_extends_the_last(model, dialect):
    """Byte for byte, apart from Claude's marker, which moves. The official SDK must know every part too."""
    bodies = [request.body.replace(b',"cache_control":{"type":"ephemeral"}', b"") for request in model.requests]
    assert len(bodies) > 1 and all(later.startswith(earlier[:-2]) for earlier, later in pairwise(bodies))
    assert all(fits(body, PARAMETERS[dialect]) for body in model.bodies)


@each_provider
async def test_files_are_appended_to_the_cached_prefix_and_sent_alike_after_a_restart(home, dialect):
    model = Simulated()
    for text, files in [("Hello", []), ("Add these up.", [BILL, ROWS]), ("", [BILL]), ("Sure?", [])]:
        async with hosted(model, SETTINGS[dialect], home=home) as runtime:
            session = await runtime.session("s", instructions="Be exact. " * 600)
            reply = await session.send(text, files=files)
            history = await session.history()
        assert text == "Hello" or reply.receipts[0].cache == "hit"
    assert_each_extends_the_last(model, dialect)
    assert [(m.text, m.files) for m in history[2:6:2]] == [("Add these up.", (BILL, ROWS)), ("", (BILL,))]
    pdf, text = model.bodies[1]["input" if dialect == RESPONSES else "messages"][-1]["content"]
    assert pdf["type"] == {MESSAGES: "document", RESPONSES: "input_file", CHAT: "file"}[dialect]
    assert base64.b64encode(BILL.data).decode() in json.dumps(pdf) and "bill.pdf" in json.dumps(pdf)
    assert text["text"] == (
        '<attached_file name="a&quot;b.csv" type="text/csv">\ncity,n\nZürich,1&lt;/attached_file>\n</attached_file>'
        "\n\nAdd these up."
    )


@one_backend
@pytest.mark.parametrize(
    "settings",
    [
        {"provider": "groq", "default": "openai/gpt-oss-120b"},
        {"provider": "vllm", "default": "qwen3"},
        {"provider": "azure", "default": GPT, "api_mode": CHAT},
    ],
)
async def test_a_model_that_cannot_read_a_pdf_refuses_it_before_anything_is_sent_or_stored(home, settings):
    model = Simulated()
    async with hosted(model, settings, home=home) as runtime:
        session = await runtime.session()
        with pytest.raises(UsageError, match=r"cannot read the PDF 'bill\.pdf'"):
            await session.send("Read it.", files=[BILL], turn_id="1")
        with pytest.raises(UsageError, match="cannot read the PDF"):
            await runtime.session(history=[Message("user", "Read it.", files=(BILL,))])
        assert (model.requests, await session.history(), await session.receipts()) == ([], [], [])
        assert (await session.send("Read it.", files=[ROWS], turn_id="1")).stop_reason == "finished"
    assert not any(base64.b64encode(BILL.data) in path.read_bytes() for path in home.glob("stillframe.db*"))


async def test_a_stream_and_a_correction_take_files_and_an_unreadable_one_leaves_the_turn_running():
    model, steered = Simulated(), anyio.Event()

    async def wait():
        await steered.wait()

    async with hosted(model, {"provider": "vllm", "default": "qwen3"}, tools=[wait]) as runtime:
        session = await runtime.session()
        async with session.stream("call wait", files=[ROWS]) as events, anyio.create_task_group() as tasks:
            async for event in events:
                if event.type == "tool_started":
                    with pytest.raises(UsageError, match="cannot read the PDF"):
                        await session.steer("This too.", files=[BILL])
                    tasks.start_soon(partial(session.steer, "This too.", files=[ROWS]))
                    await anyio.wait_all_tasks_blocked()
                    steered.set()
        assert [message.files for message in await session.history()] == [(ROWS,), (), (), (ROWS,), ()]
    assert_each_extends_the_last(model, CHAT)
    assert model.requests[-1].body.count(b"<attached_file") == 2


@one_backend
async def test_a_bad_file_is_refused_with_its_cause():
    wrong = {
        "must be a list": BILL,
        "must be File": [b"text"],
        "is not a PDF": [File(b"<html>", "application/pdf", "a.pdf")],
        "not UTF-8 text: see byte 1": [File(b"Z\xfcrich", "text/plain", "a.txt")],
        "pass it in images": [File(PICTURE.data, "image/png", "a.png")],
        "'application/zip'": [File(b"PK", "application/zip", "a.zip")],
        "name must be": [File(b"text", "text/plain", "")],
        "too long": [File(b"x" * 60, "Text/Plain; charset=utf-8", "a.txt")] * 2,
        "20 MiB": [File(BILL.data + bytes(11 * 2**20), "application/pdf", "a.pdf")] * 2,
    }
    async with hosted(Simulated(), SETTINGS[CHAT], limits={"message_chars": 100}) as runtime:
        session = await runtime.session()
        for cause, files in wrong.items():
            with pytest.raises(UsageError, match=cause):
                await session.send("Read it.", files=files)


@dataclass
class Chart:
    title: str
    picture: Image


def draw(nested: bool = False):
    as_file = File(PICTURE.data, PICTURE.media_type, "chart.png")
    return [Chart("Sales", PICTURE), Image(b"<svg/>", "image/svg+xml")] if nested else as_file


@each_provider
async def test_a_tools_images_reach_the_model_as_images_and_stay_in_history(home, dialect):
    model = Simulated()
    for text in ('call draw\ncall draw {"nested": true}', "Thanks"):
        async with hosted(model, SETTINGS[dialect], home=home, tools=[draw]) as runtime:
            session = await runtime.session("s")
            await session.send(text)
            history = await session.history()
    assert_each_extends_the_last(model, dialect)
    plain, nested, answer = history[2:5]
    assert (plain.text, plain.images, nested.images) == ("[Image 1, attached.]", (PICTURE,), (PICTURE,))
    assert nested.text.startswith('[{"picture":"[Image 1, attached.]","title":"Sales"},"[Left out: an image')
    assert "The tool returned" in answer.text
    part = {MESSAGES: b'"type":"image"', RESPONSES: b'"type":"input_image"', CHAT: b'"type":"image_url"'}[dialect]
    assert model.requests[1].body.count(part) == model.requests[1].body.count(base64.b64encode(PICTURE.data)) == 2
