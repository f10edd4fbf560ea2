"""From what a request in either dialect asks for to the turn that answers it."""

import re
from collections.abc import Sequence

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from stillframe_actors.messages import Decision
from stillframe_actors.ports.store import SessionKey, Setup, Transient
from stillframe_actors.provider.dialects import reasoning
from stillframe_actors.values.errors import UsageError
from stillframe_actors.values.events import PendingCall, Reply
from stillframe_actors.values.position import Position
from stillframe_actors.values.sampling import takes, with_sampling
from stillframe_actors.values.snapshot import ToolSpec
from stillframe_actors.values.transcript import Message, UserMessage

from ... import arguments
from ...importing import read_history
from ...output import JsonSchema
from ..call import Call
from ..problems import invalid
from ..turns import Work
from .fields import Tuning
from .models import AGENT, BARE, find_agent

IGNORED = "X-Ignored-Parameters"
INLINE_MESSAGES = 32  # a longer history is checked in a thread

_WAITING = "[This request is waiting for the operator to answer a tool call.]"


class Ask(Struct, frozen=True, kw_only=True):
    model: str
    instructions: str | None
    messages: list[Message]  # neighbours of one role are joined
    tools: tuple[ToolSpec, ...]
    output: JsonSchema | None
    tuning: Tuning
    param: str  # the field that holds the messages
    stop: tuple[str, ...] = ()  # applied here: sent to the provider, they would be frozen, and cut summaries too

    @property
    def news(self) -> list[Message]:
        """What the client has added since the last reply."""
        replies = (index for index, message in enumerate(self.messages, 1) if message.role == "assistant")
        return self.messages[max(replies, default=0) :]

    def client_calls(self, reply: Reply) -> list[PendingCall]:
        names = {tool.name for tool in self.tools}
        return [call for call in reply.pending if call.needs == "result" and call.name in names]

    def text(self, reply: Reply) -> str:
        """The reply's content. Typed output is plain JSON, whatever the model wrapped it in."""
        if self.output and reply.stop_reason == "finished":
            return msgspec.json.encode(reply.output).decode()
        if reply.stop_reason == "paused" and not reply.text and not self.client_calls(reply):
            return _WAITING
        return self.before_stop(reply.text)

    def before_stop(self, text: str) -> str:
        """Cut a text at the stop sequence that a model would have completed first."""
        found = [(start + len(each), start) for each in self.stop if (start := text.find(each)) >= 0]
        return text[: min(found)[1]] if found else text


async def from_history(call: Call, ask: Ask, session_id: str | None = None) -> Work:
    """Plan a turn after the client's own history: in a new session, or with no ID in one that is then dropped."""
    _check_end(ask)
    # A chat UI sends the empty message of a bare attachment again with every turn, so refusing it would end the chat.
    past = [replace(m, text="[no text]") if _is_empty(m) else m for m in ask.messages[:-1]]
    messages, limits = [*past, ask.messages[-1]], call.system.peers.limits
    try:
        if len(messages) > INLINE_MESSAGES:
            stored = await call.system.source_cache.workers.run(read_history, messages, limits)
        else:
            stored = read_history(messages, limits)
    except UsageError as error:  # the index is not the client's, whose messages were joined
        raise invalid(re.sub(r"^history\[\d+]: ", "", str(error)), ask.param) from None
    first, given = [(index, each) for index, each in enumerate(stored) if isinstance(each, UserMessage)][-1]
    setup = replace(await _setup(call, ask), transient=None if session_id else Transient(ask.model == BARE))
    return Work(given, setup, session_id, history=stored[:first], following=stored[first + 1 :], output=ask.output)


async def in_session(call: Call, ask: Ask, session_id: str, position: Position | None = None) -> Work:
    """Plan a turn in a session that has the history. Only the results and message since the last reply are read.

    `position` is where the turn will start, if that is not where the session stands now.
    """
    _check_end(ask)
    limit, news = call.system.peers.limits.message_chars, ask.news
    results, said = [_decision(each) for each in news if each.role == "tool"], None
    if any(each.role == "user" for each in news[:-1]):
        raise invalid("the results of tools must come before the user's next message", ask.param)
    if news[-1].role == "user":
        said = arguments.user_message(news[-1].text, news[-1].images, limit, news[-1].files)
    if said and results:  # results that the session has had must not stand in the way of the message
        if position is None:
            position = (
                await call.system.read(call.profile, session_id, lambda store, key: store.standing(key))
            ).position
        waiting = {each.call_id for each in position.pending}
        results = [result for result in results if result.call_id in waiting]
    setup = await _setup(call, ask)
    if said and not results:
        return Work(said, setup, session_id, output=ask.output)
    following = (replace(said, kind="correction"),) if said else ()
    return Work(results[-1], setup, session_id, earlier=tuple(results[:-1]), following=following, output=ask.output)


async def ignored_header(call: Call, ask: Ask, work: Work) -> dict[str, str]:
    """Name the fields that will have no effect. A session keeps the sampling settings that it was made with."""
    setup, agent = work.setup, work.setup.agent
    if ask.tuning.fields:
        if work.session_id:
            key = SessionKey(call.profile.key, work.session_id)
            setup = await call.system.peers.stores.read(lambda store: store.setup(key)) or setup
        settings = (await call.profile.settings()).for_agent(agent or setup.agent)
        model = with_sampling(settings.model_spec, setup.sampling)
        passed = [name for name in takes(model) if name != "temperature" or reasoning.temperature(model) is not None]
        setup = replace(setup, sampling=tuple(pair for pair in setup.sampling if pair[0] in passed))
    ignored = ask.tuning.ignored(setup.sampling)
    return {IGNORED: ", ".join(ignored)} if ignored else {}


def instructions_of(texts: Sequence[str], call: Call) -> str | None:
    limit = call.system.peers.limits.message_chars
    return arguments.text("\n\n".join(texts), "the system message", limit) if texts else None


async def _setup(call: Call, ask: Ask) -> Setup:
    agent = None if ask.model == AGENT else await find_agent(call, ask.model)
    return Setup(instructions=ask.instructions, agent=agent, tools=ask.tools, sampling=ask.tuning.sampling)


def _check_end(ask: Ask) -> None:
    if not ask.news:
        raise invalid("the last message must be the user's, or the result of a tool", ask.param)


def _is_empty(message: Message) -> bool:
    return message.role == "user" and not (message.text.strip() or message.images or message.files)


def _decision(result: Message) -> Decision:
    call_id = arguments.identifier(result.tool_call_id or "", "the call ID of a tool's result")
    return Decision(call_id, True, result=result.text, images=arguments.pictures(result.images), by_client=True)
