"""A prompt as a list of readable parts, in the order in which a provider caches them, and where two prompts part."""

from collections.abc import Iterator
from typing import Literal

from msgspec import Struct

from stillframe_actors.values import diff
from stillframe_actors.values.context import Prompt
from stillframe_actors.values.text import digest, estimate_tokens
from stillframe_actors.values.transcript import AssistantMessage, StoredMessage, ToolResults, UserMessage, weigh

from ...audit.differences import common_length
from ..redaction import withhold
from .messages import Attachment, attachments


class Part(Struct, frozen=True):
    section: Literal["settings", "tools", "system", "history"]
    name: str  # of the tool or the tier, or a message's role
    text: str
    estimated_tokens: int
    attachments: tuple[Attachment, ...] = ()


class Parting(Struct):
    """The first part in which a prompt differs from an earlier one."""

    section: str
    name: str
    diff: str  # unified, from the earlier prompt's part


def parts_of(prompt: Prompt, owner: bool) -> list[Part]:
    snapshot, context = prompt.context.snapshot, prompt.context
    model = snapshot.model
    settings = model.listing if owner else f"name: {model.name}"
    parts = [Part("settings", "model", "\n".join((settings, *(f"without: {each}" for each in model.without))), 0)]
    for tool in snapshot.tools:
        text = f"{tool.description}\n\n{tool.parameters}"
        parts.append(Part("tools", tool.name, text, estimate_tokens(text)))
    tiers = {"stable": snapshot.stable, "context": snapshot.context, "volatile": snapshot.volatile}
    parts += [Part("system", name, text, estimate_tokens(text)) for name, text in tiers.items() if text]
    for index, message in enumerate((*context.messages[: prompt.length], *prompt.extra)):
        name = "summary" if index == 0 and context.start else _role(message)
        text = "\n\n".join(filter(None, _texts(message if owner else withhold(message))))
        parts.append(Part("history", name, text, weigh(message), tuple(attachments(message))))
    return parts


def compare(old: list[Part], new: list[Part]) -> tuple[int, Parting | None]:
    """How many leading parts they share, and how they differ after those. None if one only adds to the other."""
    shared = common_length(old, new)
    if shared == min(len(old), len(new)):
        return shared, None
    was, now = old[shared], new[shared]
    before, after = _whole(was), _whole(now)
    if "history" not in (was.section, now.section) or was.section != now.section:
        if _label(was) not in map(_label, new):  # a tool or a tier is gone
            now, after = was, ""
        elif _label(now) not in map(_label, old):
            before = ""
    hunks = diff.hunks(before, after)
    return shared, Parting(now.section, now.name, "\n".join(("--- before", "+++ after", *hunks)))


def _label(part: Part) -> tuple[str, str]:
    return part.section, part.name


def _whole(part: Part) -> str:
    return "\n".join((part.text, *(f"[{each.media_type}, {each.size:,} bytes]" for each in part.attachments)))


def _role(message: StoredMessage) -> str:
    return "user" if isinstance(message, UserMessage) else "tool" if isinstance(message, ToolResults) else "assistant"


def _texts(message: StoredMessage) -> Iterator[str]:
    match message:
        case UserMessage():
            yield message.sent_text
        case AssistantMessage():
            yield from (f"[the provider's own items, such as reasoning: {digest(i.data)[:8]}]" for i in message.opaque)
            yield message.sent_text
            yield from (f"[calls {call.name}] {call.arguments}" for call in message.tool_calls)
        case ToolResults():
            yield from (f"[result of {result.name}] {result.sent_text}" for result in message.results)
