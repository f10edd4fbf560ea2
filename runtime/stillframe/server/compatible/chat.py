"""`/v1/chat/completions`. Streams hold standard chunks only; tool progress is on the native route."""

import secrets
import time
from typing import Any

import msgspec
from msgspec.structs import replace

from stillframe_actors.values.events import Event, PendingCall, Reply, TurnFinished
from stillframe_actors.values.receipts import Usage

from ..call import Call
from ..operations import Operation
from ..problems import ErrorBody, ErrorDetail
from ..turns import TurnDelivery
from .asking import Ask, from_history, ignored_header, in_session
from .chat_request import ChatRequest, read_ask
from .fields import read_request
from .models import BARE
from .streamed_text import StreamedText

_FINISH = {"finished": "stop", "paused": "stop", "refusal": "content_filter"}  # any other reply was cut short


class _Completion:
    def __init__(self, request: ChatRequest, ask: Ask) -> None:
        self._head = {"id": f"chatcmpl-{secrets.token_hex(12)}", "created": int(time.time()), "model": ask.model}
        self._with_usage = bool(request.stream_options and request.stream_options.include_usage)
        self._ask, self._streamed = ask, StreamedText(ask)
        self._role = {"role": "assistant"}  # for the first chunk

    def whole(self, reply: Reply) -> bytes:
        message: dict[str, Any] = {"role": "assistant", "content": self._ask.text(reply), "refusal": None}
        if calls := self._ask.client_calls(reply):
            message |= {"content": message["content"] or None, "tool_calls": list(map(_call, calls))}
        choice = {"index": 0, "message": message, "logprobs": None, "finish_reason": self._finish(reply)}
        body = {**self._head, "object": "chat.completion", "choices": [choice], "usage": _usage(reply.usage)}
        return msgspec.json.encode(body)

    def event(self, event: Event, event_id: str) -> bytes:
        text = self._streamed.add(event)
        if not isinstance(event, TurnFinished):
            return self._delta({"content": text}) if text else b""
        reply = event.reply
        chunks = [self._delta({"content": text})] if text or self._role else []
        for index, call in enumerate(self._ask.client_calls(reply)):
            chunks.append(self._delta({"tool_calls": [{"index": index, **_call(call)}]}))
        chunks.append(self._delta({}, self._finish(reply)))
        if self._with_usage:
            chunks.append(self._chunk(choices=[], usage=_usage(reply.usage)))
        return b"".join(chunks) + b"data: [DONE]\n\n"

    def failure(self, detail: ErrorDetail) -> bytes:
        return b"data: %b\n\n" % msgspec.json.encode(ErrorBody(detail))

    def _finish(self, reply: Reply) -> str:
        if self._ask.client_calls(reply):
            return "tool_calls"
        return _FINISH.get(reply.stop_reason, "length" if self._ask.before_stop(reply.text) == reply.text else "stop")

    def _delta(self, delta: dict[str, Any], finish: str | None = None) -> bytes:
        if self._role:
            delta, self._role = self._role | delta, {}
        return self._chunk(choices=[{"index": 0, "delta": delta, "finish_reason": finish}])

    def _chunk(self, **fields: object) -> bytes:
        return b"data: %b\n\n" % msgspec.json.encode({**self._head, "object": "chat.completion.chunk", **fields})


async def create_chat_completion(call: Call, body: dict[str, Any]) -> TurnDelivery:
    """Answer as OpenAI does: in the session that `X-Session-Id` names, or else from the client's history."""
    request, tuning = read_request(body, ChatRequest)
    session_id = None if request.model == BARE else call.header("X-Session-Id") or call.header("X-Hermes-Session-Id")
    ask = read_ask(call, request, tuning, with_history=session_id is None)
    if session_id is None:
        work = await from_history(call, ask)
    else:
        work = replace(await in_session(call, ask, session_id), turn_id=call.header("Idempotency-Key"))
    headers = await ignored_header(call, ask, work)
    return TurnDelivery(call, _Completion(request, ask), bool(request.stream), work, headers)


def _call(call: PendingCall) -> dict[str, Any]:
    return {
        "id": call.call_id,
        "type": "function",
        "function": {"name": call.name, "arguments": call.arguments or "{}"},
    }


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
        body=ChatRequest,
        reply=dict[str, Any],
        events=dict[str, Any],
    ),
)
