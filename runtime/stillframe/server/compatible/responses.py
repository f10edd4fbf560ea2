"""`/v1/responses`: choosing the session in which a request is answered."""

from typing import Any

import msgspec
from msgspec.structs import replace

from stillframe_actors.values.position import bookmark_ticket
from stillframe_actors.values.text import digest
from stillframe_actors.values.transcript import Message

from ...session import new_id
from ..call import Call
from ..client_tools import read_tools
from ..operations import Operation
from ..problems import invalid
from ..turns import TurnDelivery
from . import parts, stored_responses
from .asking import Ask, from_history, ignored_header, in_session, instructions_of
from .fields import Tuning, read_request, unsupported
from .models import AGENT, BARE
from .responses_reply import ResponseEncoder
from .responses_request import CallItem, ResponsesRequest, ResultItem, Said, as_message, is_system
from .stored_responses import Stored, name_in


async def create_response(call: Call, body: dict[str, Any]) -> TurnDelivery:
    """Answer as OpenAI does. `previous_response_id` goes on in that response's session, or forks it."""
    request, tuning = read_request(body, ResponsesRequest)
    items = await stored_responses.without_references(call, request.items())
    ask, keep = _read_ask(call, request, tuning, items), request.store is not False and request.model != BARE
    replies = _origins(items)
    if request.previous_response_id is not None:
        previous: Stored | None = await _previous(call, request, request.previous_response_id, replies)
    else:
        previous = await _repeated(call, ask, replies[-1]) if keep and replies else None
    if previous:
        work = await in_session(call, _news_for(ask, previous), previous.session_id, previous.bookmark.position)
        headers = await ignored_header(call, ask, work)  # what can fail comes before any fork
        session_id = await stored_responses.go_on_from(call, previous, keep)
        work = replace(work, session_id=session_id, dropped=not keep, follows_instructions=True)
    else:
        work = await from_history(call, ask, new_id(None) if keep else None)
        headers = await ignored_header(call, ask, work)
    name = stored_responses.new_name(work.session_id)
    if keep:
        asked = _digest(ask.messages) if request.previous_response_id is None else ""
        work = replace(work, bookmark=bookmark_ticket(name, asked))
    encoder = ResponseEncoder(request, ask, name, keep)
    return TurnDelivery(call, encoder, bool(request.stream), work, headers)


def _read_ask(call: Call, request: ResponsesRequest, tuning: Tuning, items: list[Said]) -> Ask:
    system = [request.instructions, *(as_message(item).text for item in items if is_system(item))]
    if request.text and request.text.verbosity:
        tuning = replace(tuning, dropped=(*tuning.dropped, "text.verbosity"))
    return Ask(
        model=request.model or AGENT,
        instructions=instructions_of([text for text in system if text is not None], call),
        messages=parts.joined(as_message(item) for item in items if not is_system(item)),
        tools=read_tools(request.functions()),
        output=request.text.format.output("text") if request.text and request.text.format else None,
        tuning=tuning,
        param="input",
    )


def _origins(items: list[Said]) -> list[str | None]:
    """For each item of the assistant's, the name of the response that gave it."""
    replies = (
        item for item in items if not isinstance(item, ResultItem) and getattr(item, "role", "assistant") == "assistant"
    )
    return [name_in(item.call_id if isinstance(item, CallItem) else item.id) for item in replies]


def _news_for(ask: Ask, previous: Stored) -> Ask:
    """What is new to the session, with each result under the ID that its call has there."""
    own = {given: call.call_id for given, call in previous.calls.items()}
    news = [replace(each, tool_call_id=own.get(each.tool_call_id or "", each.tool_call_id)) for each in ask.news]
    return replace(ask, messages=news)


async def _previous(call: Call, request: ResponsesRequest, response_id: str, replies: list[str | None]) -> Stored:
    if request.model == BARE:
        raise unsupported("previous_response_id", f"needs a session, which {BARE} does not have")
    if not (stored := await stored_responses.find(call, name_in(response_id))):
        raise stored_responses.not_found("previous_response_not_found", response_id, "previous_response_id")
    if replies and replies[-1] != stored.name:
        raise invalid("with `previous_response_id`, the input holds only what follows that response", "input")
    return stored


async def _repeated(call: Call, ask: Ask, name: str | None) -> Stored | None:
    """The earlier response whose input and output this input repeats unchanged, before it adds something new.

    Most clients send their whole history each time. Without this, each of their requests would make another session.
    """
    if not (stored := await stored_responses.find(call, name)):
        return None
    *before, answer = ask.messages[: len(ask.messages) - len(ask.news)]
    reply = stored.record.reply
    calls = {given: (each.name, _parsed(each.arguments)) for given, each in stored.calls.items()}
    same_calls = all(calls.get(each.id) == (each.name, _parsed(each.arguments)) for each in answer.tool_calls)
    same_text = answer.text.endswith(reply.text) or stored.record.output is not None
    return stored if same_calls and same_text and stored.record.digest == _digest(before) else None


def _parsed(arguments: str) -> object:
    """Parse a call's arguments to compare them, since some clients write them again in their own way."""
    try:
        return msgspec.json.decode(arguments or "{}")
    except (msgspec.DecodeError, RecursionError):
        return arguments


def _digest(messages: list[Message]) -> str:
    return digest(msgspec.json.encode(messages))


OPERATIONS = (
    Operation(
        "POST", "/v1/responses", create_response, body=ResponsesRequest, reply=dict[str, Any], events=dict[str, Any]
    ),
)
