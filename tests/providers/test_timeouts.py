"""How long a reply is waited for. The limits are the defaults, and the event loop's clock is moved to reach them."""

import anyio
import pytest
import trio.testing

from stillframe import ProviderError
from stillframe.testing import ManualClock
from stillframe_actors.ports.transport import WireResponse
from tests.providers.wire import CHAT, MESSAGES, Tapped, call_block, hosted, messages, saying, sse, weather

CLOCK = trio.testing.MockClock()
HI, EMPTY = (sse({"choices": [{"delta": {"content": text}}]}) for text in ("Hi", ""))
CALL = messages(call_block(), stop="tool_use").partition(b"event: content_block_delta")

pytestmark = pytest.mark.parametrize("anyio_backend", [("trio", {"clock": CLOCK})], ids=["trio"])


class Slow(Tapped):
    """The first reply sends `opening`, then `filler` once a minute, then `rest`. Later replies are prompt."""

    def __init__(self, dialect, opening, filler, minutes, rest):
        super().__init__()
        self.dialect, self.chunks, self.minutes = dialect, [opening, *[filler] * minutes, rest], 0

    async def answer(self, request):
        return WireResponse(200, {}, self.body(self.chunks if len(self.requests) == 1 else []))

    async def body(self, chunks):
        for chunk in chunks:
            if chunk:
                yield chunk
            if chunk is not chunks[-1]:
                self.minutes += 1
                CLOCK.jump(60)
                for _ in range(3):  # the loop looks at its deadlines between passes
                    await anyio.lowlevel.checkpoint()
        if not chunks:
            yield saying(self.dialect, "Later")

    async def send(self):
        async with hosted(self, {"api_mode": self.dialect}, tools=[weather], clock=ManualClock()) as runtime:
            return await (await runtime.session()).send("Hello")


@pytest.mark.parametrize(
    "plan",
    [
        (CHAT, b"", b": processing\n\n", 20, saying(CHAT, "Hi")),
        (CHAT, HI, b": processing\n\n", 20, saying(CHAT, "!")),
        (MESSAGES, b"", sse({"type": "ping"}), 20, saying(MESSAGES, "Hi")),
        (MESSAGES, CALL[0], b"", 3, CALL[1] + CALL[2]),
    ],
    ids=["comments", "comments in mid-reply", "pings", "buffered arguments"],
)
async def test_a_reply_that_is_alive_is_waited_for(anyio_backend, plan):
    assert not any(receipt.error for receipt in (await Slow(*plan).send()).receipts)


@pytest.mark.parametrize("opening", [b"", HI], ids=["at first", "in mid-reply"])
async def test_empty_chunks_hold_a_reply_for_half_an_hour_and_it_is_not_paid_for_again(anyio_backend, opening):
    model = Slow(CHAT, opening, EMPTY, 1000, saying(CHAT, "!"))
    with pytest.raises(ProviderError, match=r"only keep-alives for 1800 s.*model.first_byte_timeout"):
        await model.send()
    assert (model.minutes, len(model.requests)) == (31, 1)
