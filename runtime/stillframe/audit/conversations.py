"""Which conversation a request belongs to. Requests carry no ID, so this goes by the messages that they share.

Only the latest request of each conversation is kept. A new one continues the first of these that exists:

1. a request that it repeats whole, or extends. That may be the one before the latest, if the latest was a side
   branch, such as a summary or a message that was then edited;
2. one whose history it extends, under other tools, another system prompt or other settings;
3. the one with which it shares most messages, if earlier messages were edited or dropped.

A request that shares only its opening with another, and then goes its own way, starts a conversation.
"""

from collections import OrderedDict
from collections.abc import Hashable, Iterable, Iterator
from itertools import islice

from msgspec import Struct
from msgspec.structs import replace

from .differences import common_characters, common_length
from .prompts import Piece, Prompt, digests

KEPT_BYTES = 64 * 2**20

_CANDIDATES = 16  # the latest so many, where many conversations have something in common
_OWN_HISTORY = 3  # fewer messages than this may be a greeting that many conversations share
_REQUEST_BYTES = 3000  # what a request takes besides its pieces


class Sent(Struct, frozen=True):
    """A request that has been audited."""

    number: int
    at: float
    prompt: Prompt
    reported_tokens: int | None  # the provider's count of the prompt


class _Extended(Struct, frozen=True):
    """The size of the request that a conversation's latest one extends."""

    messages: int
    tokens: int
    reported_tokens: int | None


class Conversations:
    def __init__(self) -> None:
        self.count = 0
        self.forgotten = 0  # dropped for want of room while the provider may still have held them
        self._latest: OrderedDict[int, Sent] = OrderedDict()  # by conversation; least recent first
        self._holders: dict[Hashable, dict[int, None]] = {}  # the conversations that have each of `_keys`
        self._extended: dict[int, _Extended] = {}
        self._bytes = 0

    def continued_by(self, prompt: Prompt) -> tuple[int, Sent] | None:
        """The conversation that this prompt goes on with, and its latest request."""
        for history in reversed(prompt.histories or [0]):
            for conversation in self._holding((prompt.head, history)):
                return conversation, self._latest[conversation]
            for conversation in self._holding(("extended", prompt.head, history)):
                return conversation, self._before_branch(conversation)
        for history in reversed(prompt.histories[:-1]):
            if candidates := list(self._holding(("history", history))):
                return self._closest(candidates, prompt)
        sharing = {found: None for digest in digests(prompt.messages) for found in self._holding(digest)}
        if not sharing and len(prompt.messages) > 1:
            sharing = dict.fromkeys(self._holding(prompt.head))
        candidates = [found for found in sharing if _edits(self._latest[found].prompt.messages, prompt.messages)]
        return self._closest(candidates, prompt) if candidates else None

    def neighbours(self, prompt: Prompt) -> list[Sent]:
        """A few recent requests to the same model, with which a new conversation might share a prefix."""
        nearby = {found for piece in prompt.pieces for found in islice(self._holding(piece.digest), 2)}
        recent = list(islice(self._holding(prompt.model), 4))
        ours = set(digests(prompt.pieces))

        def in_common(conversation: int) -> tuple[int, int]:
            sent = self._latest[conversation]
            return sum(piece.tokens for piece in sent.prompt.pieces if piece.digest in ours), sent.number

        same_model = [found for found in nearby if self._latest[found].prompt.model == prompt.model]
        best = sorted(same_model, key=in_common, reverse=True)[:2]
        return [self._latest[conversation] for conversation in dict.fromkeys([*best, *recent])]

    def remember(self, sent: Sent, conversation: int | None) -> int:
        """Make this the latest request of the conversation, or of a new one. Returns the conversation's number."""
        if conversation is None:
            conversation = self.count = self.count + 1
        else:
            old = self._drop(conversation)
            if _OWN_HISTORY <= len(old.prompt.messages) < len(sent.prompt.messages) and sent.prompt.extends(old.prompt):
                self._extended[conversation] = _Extended(
                    len(old.prompt.messages), old.prompt.tokens, old.reported_tokens
                )
        self._latest[conversation] = sent
        self._bytes += _size(sent.prompt)
        for key in _keys(sent.prompt, self._extended.get(conversation)):
            self._holders.setdefault(key, {})[conversation] = None
        while self._bytes > KEPT_BYTES and len(self._latest) > 1:
            oldest = self._drop(next(iter(self._latest)))
            self.forgotten += oldest.prompt.lifetime is None or sent.at - oldest.at < oldest.prompt.lifetime
        return conversation

    def _before_branch(self, conversation: int) -> Sent:
        """The latest request, cut back to the one that it extends."""
        sent, size = self._latest[conversation], self._extended[conversation]
        messages, cut = sent.prompt.messages[: size.messages], len(sent.prompt.messages) - size.messages
        prompt = replace(sent.prompt, messages=messages, paths=sent.prompt.paths[:-cut], tokens=size.tokens)
        return Sent(sent.number, sent.at, prompt, size.reported_tokens)

    def _drop(self, conversation: int) -> Sent:
        sent = self._latest.pop(conversation)
        self._bytes -= _size(sent.prompt)
        for key in _keys(sent.prompt, self._extended.pop(conversation, None)):
            del self._holders[key][conversation]
            if not self._holders[key]:
                del self._holders[key]
        return sent

    def _holding(self, key: Hashable) -> Iterator[int]:
        return islice(reversed(self._holders.get(key, {})), _CANDIDATES)

    def _closest(self, candidates: Iterable[int], prompt: Prompt) -> tuple[int, Sent]:
        """The one that shares most messages, then most of its system prompt, and then has waited longest."""
        ours, system = set(digests(prompt.messages)), _system_text(prompt)

        def closeness(conversation: int) -> tuple[int, bool, int, int]:
            sent = self._latest[conversation]
            shared, same = len(ours.intersection(digests(sent.prompt.messages))), sent.prompt.head == prompt.head
            return shared, same, common_length(_system_text(sent.prompt), system), -sent.number

        return (best := max(candidates, key=closeness)), self._latest[best]


def _keys(prompt: Prompt, extended: _Extended | None) -> set[Hashable]:
    history = prompt.histories[-1] if prompt.messages else 0
    keys = {prompt.model, prompt.head, (prompt.head, history), ("history", history), *digests(prompt.pieces)}
    return {*keys, ("extended", prompt.head, prompt.histories[extended.messages - 1])} if extended else keys


def _size(prompt: Prompt) -> int:
    return _REQUEST_BYTES + sum(piece.size for piece in prompt.pieces)


def _system_text(prompt: Prompt) -> str:
    return "".join(piece.text for piece in prompt.system)


def _edits(old: list[Piece], new: list[Piece]) -> bool:
    """Whether `new` is a later form of the history `old`, with some of its messages edited or dropped."""
    was, now = digests(old), digests(new)
    at = common_length(was, now)
    if at in (len(was), len(now)):
        return False
    if was[-1] in now[at:-1]:  # the latest message is still there, and has been answered
        return True
    # Or the latest message is there in another form, as when it had the time added only while it was the latest.
    if len(now) > len(was) and _alike(old[-1], new[len(was) - 1]):
        return all(one.digest == other.digest or _alike(one, other) for one, other in zip(old, new, strict=False))
    return False


def _alike(old: Piece, new: Piece) -> bool:
    shorter = min(len(old.text), len(new.text))
    return old.role == new.role and common_characters(old.text, new.text) * 2 > shorter
