"""Time to first token on llama.cpp, whose prefix cache is real."""

import secrets
import time
from contextlib import nullcontext

from stillframe import Runtime
from stillframe.events import TextDelta
from tests.support.real_model import serving

from .. import homes
from ..workload import prose, require

QUESTION = "How many books does the user have?"
ONE_TOKEN = " now"


async def real_model(subject, folder, *, url=None, prompt_chars=2000):
    """One session: a miss, a hit, `notify`, its reminder, a hit that adds as many tokens as the note, a rebuild."""
    home, figures = folder / "home", {}

    async def turn(name, text=QUESTION):
        """Returns the reply, and how many prompt tokens the server had to compute."""
        began = time.perf_counter()
        async with session.stream(text) as events:
            async for event in events:
                if isinstance(event, TextDelta):
                    figures.setdefault(f"{name}_ms", (time.perf_counter() - began) * 1000)
        require(f"{name}_ms" in figures, f"{name}: the model said nothing")
        usage = event.reply.usage
        figures[f"{name}_prompt_tokens"] = usage.input_tokens
        figures[f"{name}_new_tokens"] = usage.input_tokens - usage.cache_read_tokens
        return event.reply, figures[f"{name}_new_tokens"]

    with nullcontext(url) if url else serving() as url:
        model = {**homes.model_config(url), "temperature": 0, "max_tokens": 4}
        homes.write_home(home, url, model=model, context={"on_drift": "notify"})
        homes.write(home / "SOUL.md", f"{secrets.token_hex(4)}\n{prose(prompt_chars)}")  # in no cache yet
        homes.edit_user(home, 1)
        homes.write(home / "profiles/warm-up/SOUL.md", "Be brief.")
        async with Runtime(home) as runtime:
            await (await runtime.session(profile="warm-up")).send("Hello")
            session = await runtime.session()
            first, missed = await turn("miss")
            require(missed > first.usage.input_tokens * 0.9, "the miss was served from the cache")
            second, _ = await turn("hit")
            require(second.usage.cache_read_tokens >= first.usage.input_tokens, "the hit was not cached")

            homes.edit_user(home, 2)
            third, noted = await turn("notify")
            require(third.receipts[0].told == ("USER.md",), "the model was not told of the edit")
            _, reminded = await turn("reminder")
            _, padded = await turn("equal_hit", QUESTION + ONE_TOKEN * (noted - reminded))
            require(abs(padded - noted) <= 4, f"the hit added {padded} tokens, and notify {noted}")

            homes.edit_user(home, 3)
            subject.check_rebuilt(await session.refresh())
            await turn("rebuild")
    return figures
