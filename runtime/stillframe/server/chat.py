"""The OpenAI-compatible routes. Streams hold standard chunks only; tool progress is on the native route."""

import secrets
import time
from typing import Any

import msgspec

from stillframe_actors.ports.store import Setup, Transient
from stillframe_actors.values.events import Event, Reply, TextDelta, ToolStarted, TurnFinished
from stillframe_actors.values.receipts import Usage

from .call import Call
from .chat_request import ChatRequest, read_conversation, read_request, unsupported
from .operations import Operation
from .problems import ErrorBody, ErrorDetail, Problem
from .turns import TurnDelivery

AGENT = "stillframe"
BARE = "stillframe-bare"  # for titles and tags: no session, tools, skills or memory

_HERMES = "hermes-agent"
_FINISH = {"finished": "stop", "refusal": "content_filter"}  # any other reply was cut short


class _Completion:
    def __init__(self, request: ChatRequest) -> None:
        self._head = {
            "id": f"chatcmpl-{secrets.token_hex(12)}",
            "created": int(time.time()),
            "model": request.model or AGENT,
        }
        self._with_usage = bool(request.stream_options and request.stream_options.include_usage)
        self._spoke = False
        self._gap = ""  # between the texts of two messages of one turn

    def whole(self, reply: Reply) -> bytes:
        message = {"role": "assistant", "content": reply.text, "refusal": None}
        choice = {"index": 0, "message": message, "logprobs": None, "finish_reason": _finish(reply)}
        body = {**self._head, "object": "chat.completion", "choices": [choice], "usage": _usage(reply.usage)}
        return msgspec.json.encode(body)

    def event(self, event: Event, event_id: str) -> bytes:
        match event:
            case TextDelta(text):
                return self._say(text)
            case ToolStarted() if self._spoke:
                self._gap = "\n\n"
            case TurnFinished(reply):
                unsaid = b"" if self._spoke else self._say(reply.text)  # a retried turn has no deltas
                usage = self._chunk(choices=[], usage=_usage(reply.usage)) if self._with_usage else b""
                return unsaid + self._delta({}, _finish(reply)) + usage + b"data: [DONE]\n\n"
        return b""

    def failure(self, detail: ErrorDetail) -> bytes:
        return b"data: %b\n\n" % msgspec.json.encode(ErrorBody(detail))

    def _say(self, text: str) -> bytes:
        delta = {"content": self._gap + text} if self._spoke else {"role": "assistant", "content": text}
        self._spoke, self._gap = True, ""
        return self._delta(delta, None)

    def _delta(self, delta: dict[str, str], finish: str | None) -> bytes:
        return self._chunk(choices=[{"index": 0, "delta": delta, "finish_reason": finish}])

    def _chunk(self, **fields: object) -> bytes:
        return b"data: %b\n\n" % msgspec.json.encode({**self._head, "object": "chat.completion.chunk", **fields})


async def create_chat_completion(call: Call, body: dict[str, Any]) -> TurnDelivery:
    """Answer as OpenAI does: in the session that `X-Session-Id` names, or else from the client's history."""
    request = read_request(body)
    await _check_model(call, request.model or AGENT)
    bare = request.model == BARE
    session_id = None if bare else call.header("X-Session-Id") or call.header("X-Hermes-Session-Id")
    limit = call.system.peers.limits.message_chars
    instructions, history, message = read_conversation(request.messages, limit, with_history=session_id is None)
    encoder, stream = _Completion(request), bool(request.stream)
    if session_id is None:
        transient = Transient(bare, request.temperature, request.max_completion_tokens or request.max_tokens)
        return TurnDelivery(call, encoder, stream, message, Setup(None, instructions, transient), history=history)
    for name in ("temperature", "max_tokens", "max_completion_tokens"):
        if getattr(request, name) is not None:
            raise unsupported(name, "is frozen in a stored session; leave it out, or leave out X-Session-Id")
    setup, turn_id = Setup(None, instructions), call.header("Idempotency-Key")
    return TurnDelivery(call, encoder, stream, message, setup, session_id=session_id, turn_id=turn_id)


async def list_models(call: Call) -> dict[str, Any]:
    """List the agent, and the bare model for titles and tags."""
    return {"object": "list", "data": [_model(AGENT), _model(BARE)]}


async def get_model(call: Call) -> dict[str, Any]:
    """Describe one of those."""
    await _check_model(call, name := call.segment("model"))
    return _model(name)


async def _check_model(call: Call, name: str) -> None:
    if name not in (AGENT, BARE, _HERMES) and name != (await call.profile.settings()).model.default:
        message = f"there is no model {name[:100]!r} here; use {AGENT!r} or {BARE!r}"
        raise Problem(404, "model_not_found", message, param="model")


def _model(name: str) -> dict[str, Any]:
    return {"id": name, "object": "model", "created": 0, "owned_by": AGENT}


def _finish(reply: Reply) -> str:
    return _FINISH.get(reply.stop_reason, "length")


def _usage(usage: Usage) -> dict[str, Any] | None:
    if usage.input_tokens is None or usage.output_tokens is None:
        return None
    cached = usage.cache_read_tokens
    return {
        "prompt_tokens": usage.input_tokens,
        "completion_tokens": usage.output_tokens,
        "total_tokens": usage.input_tokens + usage.output_tokens,
        **({} if cached is None else {"prompt_tokens_details": {"cached_tokens": cached}}),
    }


OPERATIONS = (
    Operation(
        "POST",
        "/v1/chat/completions",
        create_chat_completion,
        headers=("X-Session-Id", "X-Hermes-Session-Id", "Idempotency-Key"),
        reply=dict[str, Any],
        events=dict[str, Any],
    ),
    Operation("GET", "/v1/models", list_models),
    Operation("GET", "/v1/models/{model}", get_model),
)
