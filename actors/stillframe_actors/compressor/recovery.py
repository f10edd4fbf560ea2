"""Deciding what to change after a provider has refused a request, so that no session is stuck for good.

Each guess is tested with a probe: a request on a side branch, whose reply is a few tokens and is thrown away. The
first probe has no history. If it is refused too, the cause is the new message, the prompt or the settings, and the
history is left alone. Otherwise search.py looks for the least that must leave.
"""

from collections.abc import Awaitable, Callable

from msgspec import Struct
from msgspec.structs import replace

from ..messages import View
from ..values import refusals
from ..values.context import Context, Frame, Prompt
from ..values.errors import ContextOverflowError, ProviderError
from ..values.exchange import Completion
from ..values.snapshot import Snapshot
from ..values.transcript import AssistantMessage, Injection, StoredMessage, UserMessage, attached_bytes, weigh
from ..values.withheld import Withheld, without
from .search import Guess, search

PROBE_TOKENS = 16
THINKING_PROBE_TOKENS = 1025  # a thinking budget is 1,024 at least, and must be less than the limit
LARGE_TOKENS = 1000  # no limit on a conversation's size is lower

NEUTRAL = UserMessage("Reply with OK.")
_SEND_AGAIN = "send it again, and if it is refused again the session will look for the cause in its history"
_NOT_HISTORY = (
    "it is refused without the history too, so change the message, the model's settings, or the memory, instructions "
    "or tools, and send it again"
)
_NO_CAUSE = "a shorter reply to the same request was accepted, so send it again, or lower model.max_tokens"


class Remedy(Struct, frozen=True):
    """What the next generation is to have."""

    snapshot: Snapshot
    lead: tuple[Injection, ...]
    withheld: tuple[Withheld, ...]  # besides what is withheld already
    change: str  # for the notice


class Recovery:
    def __init__(
        self,
        view: View,
        unsent: tuple[StoredMessage, ...],
        ask: Callable[[Prompt], Awaitable[Completion]],
        assemble: Callable[[tuple[str, ...]], Awaitable[Snapshot]],
    ) -> None:
        """`unsent` ends with the user's new message. `assemble` makes a fresh snapshot without some optional parts."""
        self._context, self._ask, self._assemble = view.prompt.context, ask, assemble
        self._was_accepted = bool(view.last and view.last.generation >= self._context.frame.prefix_since)
        # What comes before the new message, such as the results of a paused turn, will be stored whatever is sent.
        known = self._context.messages if unsent else self._context.messages[: view.prompt.length]
        self._messages, self._new = (*known, *self._context.as_sent(unsent[:-1])), unsent[-1:]
        self._refusal_counts = False
        self._worth_probes = False
        self._stateless = bool(view.setup.transient)  # its history is the caller's, who sends it anew each time

    async def after_error(self, error: ProviderError, repeated: bool) -> Remedy | str:
        """Find what would get past this error, or else say what the caller can do.

        Raises ContextOverflowError if the history is just too large. `repeated` says that the last request failed too.
        """
        frozen = self._context.snapshot
        self._worth_probes = repeated or self._is_large() or refusals.names_content(error)
        names_new_part = refusals.parts_named(error) - set(frozen.model.without)
        invalid = refusals.is_invalid(error)
        blocked = error.status == 403  # as for a barred key, but also by a firewall that objects to some text
        if names_new_part or self._stateless or not self._messages or not (invalid or blocked):
            return await self._other_settings(error) or ""
        if not self._worth_probes:
            return await self._other_settings(error) or _SEND_AGAIN
        if alone := await self._objection_without_history(frozen):
            return await self._other_settings(alone, confirmed=True) or (_NOT_HISTORY if invalid else "")
        if isinstance(error, ContextOverflowError):
            return await self._without_last_result(error)
        if not await self._accepts(()):
            if (guess := await search(self._messages, self._accepts)) == "too large":
                raise ContextOverflowError(str(error), status=error.status)
            return self._remedy(guess)
        # The probe differed only in its output limit. Either the refusal has passed, or the reply no longer fits.
        if remedy := await self._other_settings(error):
            return remedy
        if repeated and self._was_accepted and self._is_large():
            raise ContextOverflowError(str(error), status=error.status)
        return _NO_CAUSE

    async def after_refusals(self) -> Remedy | None:
        """Find what to leave out for a model that ends one reply after another as a refusal, whatever it is asked."""
        self._new, self._refusal_counts = (NEUTRAL,), True
        if await self._accepts(()) or await self._objection_without_history(self._context.snapshot):
            return None
        guess = await search(self._messages, self._accepts)
        return self._remedy((("content", range(len(self._messages))),) if guess == "too large" else guess)

    def _is_large(self) -> bool:
        messages = (*self._messages, *self._new)
        return sum(map(weigh, messages)) >= LARGE_TOKENS or any(map(attached_bytes, messages))

    async def _other_settings(self, error: ProviderError, confirmed: bool = False) -> Remedy | None:
        """Try the settings and sources as they are now, without each optional part that the errors name.

        `confirmed` says that a probe with the frozen ones has been refused.
        """
        frozen = tried = self._context.snapshot
        left_out = set(frozen.model.without)
        while True:
            left_out |= refusals.parts_named(error)
            fresh = await self._assemble(tuple(sorted(left_out)))
            same_model = replace(fresh.model, revision=tried.model.revision) == tried.model
            suspect_sources = fresh.sources != tried.sources and self._worth_probes and refusals.is_invalid(error)
            if same_model and not suspect_sources:
                return None
            if same_model and not confirmed and not await self._objection_without_history(frozen):
                return None  # a refusal that has passed is no reason to give up the cached prefix
            if not (again := await self._objection_without_history(tried := fresh)):
                parts = ", ".join(sorted(left_out - set(frozen.model.without)))
                change = f"requests now leave out: {parts}" if parts else "the session now has the current sources"
                return Remedy(fresh, self._context.frame.lead, (), change)
            error = again

    async def _without_last_result(self, error: ContextOverflowError) -> Remedy:
        """Leave out a running turn's latest result if that alone is too many bytes, since no summary can reach it."""
        last = len(self._messages) - 1
        if self._new or await self._accepts((("content", range(last)),)):
            raise error
        guess: Guess = (("attachments", range(last, last + 1)),)
        if await self._accepts(guess):
            return self._remedy(guess)
        return self._remedy((("content", range(last, last + 1)),))

    def _remedy(self, guess: Guess) -> Remedy:
        frame, start = self._context.frame, self._context.start
        summary_goes = start and any(kind == "content" and 0 in span for kind, span in guess)
        withheld = tuple(
            Withheld(kind, frame.number(max(span.start - start, 0)), frame.number(span.stop - 1 - start) + 1)
            for kind, span in guess
            if span.stop > max(start, span.start)
        )
        count = sum(old != new for old, new in zip(self._messages, self._without(guess), strict=True))
        change = f"the {guess[0][0]} of {count} message{'s' * (count != 1)} left the context, though not history()"
        return Remedy(self._context.snapshot, () if summary_goes else frame.lead, withheld, change)

    def _without(self, guess: Guess) -> list[StoredMessage]:
        messages = list(self._messages)
        for kind, span in guess:
            messages[span.start : span.stop] = [without(messages[index], kind) for index in span]
        return messages

    async def _accepts(self, guess: Guess) -> bool:
        messages = self._without(guess)
        if guess:  # a rebuild would strip the reasoning that is bound to the prefix, so the probe does too
            messages = [_unbound(message) for message in messages]
        # A request that ended with the model's own message would ask it to go on with that, which some refuse.
        new = self._new or (NEUTRAL,) * isinstance(messages[-1], AssistantMessage)
        return not await self._objection(self._context.snapshot, (*messages, *new))

    async def _objection_without_history(self, snapshot: Snapshot) -> ProviderError | None:
        return await self._objection(snapshot, self._new or (NEUTRAL,))

    async def _objection(self, snapshot: Snapshot, messages: tuple[StoredMessage, ...]) -> ProviderError | None:
        """Send a probe, and return the provider's objection to it. Any other failure is raised."""
        model = snapshot.model
        if "budget_tokens" not in model.extra_body:  # which must be less than the limit
            tokens = THINKING_PROBE_TOKENS if model.reasoning_effort not in ("", "none") else PROBE_TOKENS
            snapshot = snapshot.for_model(replace(model, max_tokens=min(tokens, model.max_tokens or tokens)))
        try:
            completion = await self._ask(Context.of(snapshot, Frame(0, snapshot.digest, 0, "start"), messages).prompt())
        except ProviderError as error:
            if refusals.is_recoverable(error):
                return error
            raise
        return ProviderError("a refusal") if self._refusal_counts and completion.stop == "refusal" else None


def _unbound(message: StoredMessage) -> StoredMessage:
    if isinstance(message, AssistantMessage) and message.opaque:
        return replace(message, opaque=tuple(item for item in message.opaque if not item.bound))
    return message
