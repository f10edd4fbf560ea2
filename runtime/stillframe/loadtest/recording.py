"""Stored sessions, reduced to what decides their cost: for each request, its time, its size and what it extends.

No text is kept. A source is its version and its size, and a conversation is a hash of its messages.
"""

from collections import Counter
from collections.abc import Iterable
from contextlib import suppress

import msgspec
from msgspec import Struct

from stillframe_actors.ports.store import Dump, LoggedRequest
from stillframe_actors.values.context import Frame, Prompt
from stillframe_actors.values.receipts import Receipt
from stillframe_actors.values.snapshot import TOOLS, ModelSpec, Snapshot
from stillframe_actors.values.text import estimate_tokens
from stillframe_actors.values.transcript import (
    AssistantMessage,
    StoredMessage,
    ToolResults,
    UserMessage,
    injections,
    weigh,
)
from stillframe_actors.values.versions import Version, versions

EARLIER_PROMPTS = 3  # how many of a conversation's earlier prompts a request may find in the cache
DRIFT_TRIGGERS = ("drift", "cold")

Sources = dict[str, Version]


class Frozen(Struct, frozen=True):
    """A snapshot, without its text."""

    model: ModelSpec
    sources: Sources
    tiers: tuple[int, int, int]  # the estimated tokens of each, with the tools in the first

    @classmethod
    def of(cls, snapshot: Snapshot) -> "Frozen":
        stable, context, volatile = map(estimate_tokens, (snapshot.stable, snapshot.context, snapshot.volatile))
        tiers = estimate_tokens(snapshot.sources.get(TOOLS, "")) + stable, context, volatile
        return cls(snapshot.model, versions(snapshot.sources, snapshot.sources), tiers)


class Step(Struct, kw_only=True):
    """One recorded request."""

    receipt: Receipt
    profile: str
    session: int
    delegated: bool  # nobody comes back to a delegate's session, so it gets no pings
    frame: Frame
    era: int  # the latest generation that the drift policy did not cause, which every policy would have too
    frozen: Frozen
    current: Sources  # the sources as they were when it was sent
    exact: bool  # False if the store does not say how a stale source stood
    on_prefix: bool  # False for a piece of a summary that is sent without the session's prompt
    opens_turn: bool
    conversations: list[int]  # its messages, and then the earlier prompts that it extends, the longest first
    scale: float  # reported tokens for each estimated one
    notes: int  # the tokens of drift notes in it
    new_notes: int  # those of them that are in its last message
    reasoning: int  # the tokens of signed reasoning in it, which a rebuild would remove
    new_reasoning: int  # what its reply adds to that
    saved: list[str]  # the memory files that the tool calls just before it changed

    @property
    def answered(self) -> bool:
        return not self.receipt.error and bool(self.receipt.usage.input_tokens)

    @property
    def replayable(self) -> bool:
        """Whether it met the session's own cache. Any other request costs in each run what it did."""
        return self.answered and self.on_prefix and not self.receipt.fallback


class Recording:
    def __init__(self) -> None:
        self.steps: list[Step] = []
        self.sessions = 0
        self.notices: list[str] = []
        self._frozen: dict[str, Frozen] = {}

    def add(self, profile: str, dump: Dump) -> None:
        self.sessions += bool(dump.requests)
        scale, reasoning = 0.0, Counter[int]()
        for request in sorted(dump.requests, key=lambda request: request.receipt.at):
            if request.receipt.purpose == "probe":  # what it carried is not kept
                continue
            receipt, prompt = request.receipt, dump.prompt(request)
            frame, messages = dump.frames[receipt.generation], [prompt[index] for index in range(len(prompt))]
            if frame.digest not in self._frozen:
                self._frozen[frame.digest] = Frozen.of(dump.snapshots[frame.digest])
            frozen = self._frozen[frame.digest]
            if not scale and not receipt.fallback and not receipt.estimated:
                scale = (receipt.usage.input_tokens or 0) / _weight(prompt)
            earlier = dump.frames[: receipt.generation + 1]
            step = Step(
                receipt=receipt,
                profile=profile,
                session=self.sessions,
                delegated=bool(dump.setup.root),
                frame=frame,
                era=max(each.generation for each in earlier if each.trigger not in DRIFT_TRIGGERS),
                frozen=frozen,
                current=frozen.sources | request.sent.stale if request.sent.stale else frozen.sources,
                exact=set(receipt.stale) <= set(request.sent.stale or ()),
                on_prefix=request.sent.end is not None,
                opens_turn=receipt.purpose == "turn" and isinstance(messages[-1], UserMessage),
                conversations=_conversations(messages),
                scale=scale or 1,
                notes=round(_note_tokens(messages) * scale),
                new_notes=round(_note_tokens(messages[-1:]) * scale),
                reasoning=reasoning[frame.prefix_since],
                new_reasoning=_signed_reasoning(dump, request, scale),
                saved=_saved(messages[-1]) if receipt.purpose != "keep_alive" and not receipt.error else [],
            )
            reasoning[frame.prefix_since] += step.new_reasoning
            self.steps.append(step)

    def finish(self) -> None:
        """Put the steps in order of time. Where the store lacks a stale source's version, count the agent's writes."""
        self.steps.sort(key=lambda step: step.receipt.at)
        writes = Counter[tuple[str, str]]()
        for step in self.steps:
            writes.update((step.profile, name) for name in step.saved)
            for name in () if step.exact else step.receipt.stale:
                tokens = step.frozen.sources.get(name, Version()).tokens
                step.current = step.current | {name: Version(f"{step.profile} {writes[step.profile, name]}", tokens)}
        if inexact := sum(step.opens_turn and not step.exact for step in self.steps):
            self.notices.append(
                f"{inexact:,} turns were stored without the versions of their stale files, so a second edit by hand "
                "goes unseen there, and rebuilding may cost more than is shown"
            )


def _weight(prompt: Prompt) -> int:
    return prompt.context.weight + sum(map(weigh, prompt.extra))


def _conversations(messages: list[StoredMessage]) -> list[int]:
    """Hash the messages up to each reply, and up to the end, without what a drift policy adds or removes."""
    ends, key = [], 0
    for message in messages:
        if isinstance(message, AssistantMessage):
            ends.append(key)
            key = hash((key, message.text, message.tool_calls))
        elif isinstance(message, UserMessage):
            added = (item.text for item in message.injected if item.kind != "drift")
            key = hash((key, message.text, message.images, *added))
        else:
            key = hash((key, *(result.sent_text for result in message.results)))
    return [key, *reversed(ends[-EARLIER_PROMPTS:])]


def _note_tokens(messages: Iterable[StoredMessage]) -> int:
    return sum(estimate_tokens(item.text) for each in messages for item in injections(each) if item.kind == "drift")


def _signed_reasoning(dump: Dump, request: LoggedRequest, scale: float) -> int:
    """The part of a turn's output that its text and calls do not account for, if the reply has signed reasoning."""
    end, receipt = request.sent.end, request.receipt
    if receipt.purpose != "turn" or receipt.error or end is None or end >= len(dump.messages):
        return 0
    reply = dump.messages[end]
    if not isinstance(reply, AssistantMessage) or not any(item.bound for item in reply.opaque):
        return 0
    visible = weigh(reply) - weigh(AssistantMessage(""))
    return max((receipt.usage.output_tokens or 0) - round(visible * scale), 0)


class _MemoryWrite(Struct):
    file: str
    changed: bool


def _saved(message: StoredMessage) -> list[str]:
    files = []
    for result in message.results if isinstance(message, ToolResults) else ():
        with suppress(msgspec.DecodeError):  # a refusal is plain text
            if result.name == "memory" and (write := msgspec.json.decode(result.text, type=_MemoryWrite)).changed:
                files.append(write.file)
    return files
