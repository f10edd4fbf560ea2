"""Where cache markers go.

Anthropic and OpenAI each write at most four cache entries for a request. Three go to the ends of the system
prompt's tiers, so that a new session or a rebuild reads every tier that has not changed. The fourth goes to the
end of the conversation: OpenAI puts it there by itself, and Claude has to be told.
"""

from collections.abc import Callable

import orjson

from ...values.caching import EXPLICIT_GPT
from ...values.context import Prompt
from ...values.snapshot import ModelSpec, Snapshot
from ...values.transcript import AssistantMessage, StoredMessage, ToolResults, images_of
from .body import Json

BREAKPOINT: Json = {"prompt_cache_breakpoint": {"mode": "explicit"}}
LOOK_BACK_BLOCKS = 20  # how far before a marker Claude searches for an entry


def takes_breakpoints(model: ModelSpec) -> bool:
    servers = ("openai", "simulator", "azure", "openrouter") if model.revision else ("openai", "simulator")
    return model.gpt >= EXPLICIT_GPT and model.server in servers and "breakpoints" not in model.without


def cache_control(model: ModelSpec) -> Json:
    return {"cache_control": {"type": "ephemeral", "ttl": "1h"} if model.cache_ttl == "1h" else {"type": "ephemeral"}}


def tier_parts(snapshot: Snapshot, kind: str, marker: Json, marked: int = 3) -> list[Json]:
    """The system prompt as content parts. Servers join parts with nothing, so each brings its own blank line."""
    return [
        {"type": kind, "text": f"\n\n{tier}" if index else tier, **(marker if index < marked else {})}
        for index, tier in enumerate(snapshot.tiers)
    ]


def marked_for_claude(prompt: Prompt, head: Callable[[Snapshot, int], bytes], messages: list[bytes]) -> bytes:
    """The head and the messages, marked. `head` is told how many tiers to mark; `messages` is used up."""
    snapshot = prompt.context.snapshot
    # The last request's entry may be out of the final marker's reach. Then the third tier gives up its marker.
    far = len(prompt) > 2 and _blocks(prompt[-1]) + _blocks(prompt[-2]) >= LOOK_BACK_BLOCKS
    key = "far head" if far else "head"
    if key not in snapshot.wire:
        snapshot.wire[key] = head(snapshot, 2 if far else 3)
        snapshot.wire["marker"] = b"," + orjson.dumps(cache_control(snapshot.model))[1:] + b"]}"
    resumed = len(prompt) > 1 and isinstance(prompt[-1], AssistantMessage)  # a paused reply goes back as it came
    for index in (-2,) if resumed else (-3, -1) if far else (-1,):
        # Bytes that end in `}]}` end with a content block, however many wire messages they hold.
        if messages and not isinstance(prompt[index], AssistantMessage):
            messages[index] = messages[index][:-3] + snapshot.wire["marker"]
    opened: bytes = snapshot.wire[key]
    return b"".join((opened, b"" if opened.endswith(b"[") else b",", b",".join(messages), b"]}"))


def _blocks(message: StoredMessage) -> int:
    if isinstance(message, AssistantMessage):  # an upper bound: each opaque block has a type
        return 1 + len(message.tool_calls) + sum(item.data.count('"type":') for item in message.opaque)
    if isinstance(message, ToolResults):  # in Chat Completions, images come apart from their result, with a label
        return len(message.results) + 2 * len(images_of(message))
    return 1 + len(message.images) + len(message.pdfs) + any(item.leads for item in message.injected)
