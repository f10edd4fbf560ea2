"""A program that uses the anthropic SDK and pays for its whole prompt at every request. docs/cache-costs.md mends it.

It talks to `stillframe audit` or `stillframe simulate` on their default port, or to ANTHROPIC_BASE_URL.
"""

import os
import sys
from datetime import datetime

import anthropic

HANDBOOK = "\n".join(f"Orders of class {n} can be returned within {n % 30 + 7} days." for n in range(400))
QUESTIONS = ("Where is my order?", "Can I return it?", "Who pays for the postage?", "Thank you.")
MARKER = {"type": "ephemeral"}


def converse(client, customer, mended):
    history = []
    for question in QUESTIONS:
        now, text = f"The time is {datetime.now().isoformat()}.", f"{customer} writes: {question}"
        if mended:
            system, text = HANDBOOK, f"{text}\n{now}"
        else:
            system = f"{now}\n{HANDBOOK}"
        history.append({"role": "user", "content": text})
        reply = client.messages.create(
            model="claude-sonnet-5-5",
            max_tokens=200,
            system=[{"type": "text", "text": system, "cache_control": MARKER}],
            messages=history,
            cache_control=MARKER,
        )
        history.append({"role": "assistant", "content": reply.content})
        print(f"{customer}: {reply.usage.cache_read_input_tokens:,} tokens were read from cache")


if __name__ == "__main__":
    url = os.environ.get("ANTHROPIC_BASE_URL", "http://127.0.0.1:8089")
    with anthropic.Anthropic(base_url=url, api_key="none") as client:
        for customer in ("Customer 1", "Customer 2"):
            converse(client, customer, mended="--mended" in sys.argv)
