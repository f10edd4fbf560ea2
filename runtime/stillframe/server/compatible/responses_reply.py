"""Wording a turn in the Responses dialect: one message, then a `function_call` for each call to a client's tool."""

import itertools
import time
from typing import Any

import msgspec

from stillframe_actors.values.events import Event, Reply, TurnFinished
from stillframe_actors.values.receipts import Usage

from ..problems import ErrorDetail
from .asking import Ask
from .responses_request import ResponsesRequest
from .stored_responses import call_id
from .streamed_text import StreamedText

Json = dict[str, Any]

_INCOMPLETE = {"finished": None, "paused": None, "refusal": "content_filter"}  # any other reply was cut short


class ResponseEncoder:
    def __init__(self, request: ResponsesRequest, ask: Ask, name: str, stored: bool) -> None:
        self._ask, self._name, self._streamed = ask, name, StreamedText(ask)
        self._said: list[str] = []
        self._numbers, self._begun = itertools.count(), False
        self._in_text = {"item_id": f"msg_{name}", "output_index": 0, "content_index": 0}
        self._head = {
            "id": f"resp_{name}",
            "object": "response",
            "created_at": int(time.time()),
            "model": ask.model,
            "instructions": request.instructions,
            "previous_response_id": request.previous_response_id,
            "store": stored,
            "tools": request.tools or [],
            "tool_choice": "auto",
            "parallel_tool_calls": True,
            "error": None,
            "incomplete_details": None,
            "output": [],
            "usage": None,
        }

    def whole(self, reply: Reply) -> bytes:
        text, calls = self._ask.text(reply), self._calls(reply)
        return msgspec.json.encode(self._ended(reply, [self._message(text), *calls] if text or not calls else calls))

    def event(self, event: Event, event_id: str) -> bytes:
        text = self._streamed.add(event)
        if not isinstance(event, TurnFinished):
            return self._begin() + self._say(text) if text else b""
        events, output, calls = [self._begin()], [], self._calls(event.reply)
        if text or not (calls or self._said):
            events.append(self._say(text))
        if self._said:
            output.append(message := self._message(text := "".join(self._said)))
            events.append(self._event("response.output_text.done", **self._in_text, text=text, logprobs=[]))
            events.append(self._event("response.content_part.done", **self._in_text, part=_text(text)))
            events.append(self._event("response.output_item.done", output_index=0, item=message))
        for index, call in enumerate(calls, len(output)):
            events.append(self._call_events(index, call))
        response = self._ended(event.reply, output + calls)
        return b"".join(events) + self._event(f"response.{response['status']}", response=response)

    def failure(self, detail: ErrorDetail) -> bytes:
        """Encode an error in each place where OpenAI puts it, since clients differ in where they look."""
        failed = self._head | {"status": "failed", "error": {"code": "server_error", "message": detail.message}}
        begin = self._begin()
        error = self._event("error", code=detail.code, message=detail.message, param=detail.param, error=detail)
        return begin + error + self._event("response.failed", response=failed)

    def _begin(self) -> bytes:
        if self._begun:
            return b""
        self._begun, response = True, self._head | {"status": "in_progress"}
        return b"".join(self._event(kind, response=response) for kind in ("response.created", "response.in_progress"))

    def _say(self, text: str) -> bytes:
        opening = b""
        if not self._said:
            empty = self._message("") | {"status": "in_progress", "content": []}
            opening = self._event("response.output_item.added", output_index=0, item=empty)
            opening += self._event("response.content_part.added", **self._in_text, part=_text(""))
        self._said.append(text)
        return opening + self._event("response.output_text.delta", **self._in_text, delta=text, logprobs=[])

    def _call_events(self, index: int, call: Json) -> bytes:
        place, arguments = {"item_id": call["id"], "output_index": index}, call["arguments"]
        empty = call | {"status": "in_progress", "arguments": ""}
        return (
            self._event("response.output_item.added", output_index=index, item=empty)
            + self._event("response.function_call_arguments.delta", **place, delta=arguments)
            + self._event("response.function_call_arguments.done", **place, name=call["name"], arguments=arguments)
            + self._event("response.output_item.done", output_index=index, item=call)
        )

    def _event(self, kind: str, **fields: object) -> bytes:
        data = msgspec.json.encode({"type": kind, "sequence_number": next(self._numbers), **fields})
        return b"event: %b\ndata: %b\n\n" % (kind.encode(), data)

    def _message(self, text: str) -> Json:
        item = {"type": "message", "id": f"msg_{self._name}", "role": "assistant", "status": "completed"}
        return {**item, "content": [_text(text)]}

    def _calls(self, reply: Reply) -> list[Json]:
        return [
            {
                "type": "function_call",
                "id": f"fc_{self._name}_{reply.pending.index(call)}",
                "status": "completed",
                "call_id": call_id(self._name, reply.pending.index(call)),
                "name": call.name,
                "arguments": call.arguments or "{}",
            }
            for call in self._ask.client_calls(reply)
        ]

    def _ended(self, reply: Reply, output: list[Json]) -> Json:
        reason = _INCOMPLETE.get(reply.stop_reason, "max_output_tokens")
        status = (
            {"status": "incomplete", "incomplete_details": {"reason": reason}} if reason else {"status": "completed"}
        )
        return {**self._head, **status, "output": output, "usage": _usage(reply.usage)}


def _text(text: str) -> Json:
    return {"type": "output_text", "text": text, "annotations": []}


def _usage(usage: Usage) -> Json:
    """Write the usage, with zero for an unknown figure, since clients refuse a response that leaves one out."""
    read, written = usage.input_tokens or 0, usage.output_tokens or 0
    cached = {"cached_tokens": usage.cache_read_tokens or 0, "cache_write_tokens": usage.cache_write_tokens or 0}
    return {
        "input_tokens": read,
        "input_tokens_details": cached,
        "output_tokens": written,
        "output_tokens_details": {"reasoning_tokens": 0},
        "total_tokens": read + written,
    }
