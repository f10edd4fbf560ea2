"""Workload S's reply in each dialect, as HTTP chunks, with the fields that the providers' own events have."""

import json
from collections.abc import Callable
from typing import NamedTuple

from .mock import chunk
from .workload import MODEL, TOKENS, stamp

CHAT, MESSAGES, RESPONSES = "chat_completions", "anthropic_messages", "responses"
_PROMPT_TOKENS = 2500
_TEXT = "#" * len(stamp())


class Dialect(NamedTuple):
    path: str
    opening: bytes
    token: bytes  # with %b for its text
    ending: Callable[[str], bytes]  # given the whole text


def _json(value):
    return json.dumps(value, separators=(",", ":")).encode()


def _template(event):
    return event.replace(_TEXT.encode(), b"%b")


def _named(name, /, **fields):
    return chunk(b"event: %b\ndata: %b\n\n" % (name.encode(), _json({"type": name, **fields})))


def _chat(**fields):
    common = {"id": "chatcmpl-" + "s" * 29, "object": "chat.completion.chunk", "created": 1_800_000_000, "model": MODEL}
    return chunk(b"data: %b\n\n" % _json(common | fields))


def _chat_delta(finish_reason=None, **delta):
    return _chat(choices=[{"index": 0, "delta": delta, "logprobs": None, "finish_reason": finish_reason}])


def _chat_ending(text):
    usage = {"prompt_tokens": _PROMPT_TOKENS, "completion_tokens": TOKENS, "total_tokens": _PROMPT_TOKENS + TOKENS}
    return _chat_delta("stop") + _chat(choices=[], usage=usage) + chunk(b"data: [DONE]\n\n")


def _messages_opening():
    usage = {"input_tokens": _PROMPT_TOKENS, "output_tokens": 1}
    message = {"id": "msg_s", "type": "message", "role": "assistant", "model": MODEL, "content": [], "usage": usage}
    block = {"type": "text", "text": ""}
    return _named("message_start", message=message) + _named("content_block_start", index=0, content_block=block)


def _messages_ending(text):
    stop = _named("message_delta", delta={"stop_reason": "end_turn"}, usage={"output_tokens": TOKENS})
    return _named("content_block_stop", index=0) + stop + _named("message_stop")


_PLACE = {"item_id": "msg_" + "s" * 48, "output_index": 0, "content_index": 0, "sequence_number": 1}


def _part(text):
    return {"type": "output_text", "text": text, "annotations": []}


def _item(status, *parts):
    return {"id": _PLACE["item_id"], "type": "message", "role": "assistant", "status": status, "content": parts}


def _response(status, *items, **fields):
    common = {"id": "resp_s", "object": "response", "created_at": 1_800_000_000, "model": MODEL}
    tools = {"tools": [], "tool_choice": "auto", "parallel_tool_calls": True}
    return {**common, **tools, "status": status, "output": items, **fields}


def _responses_opening():
    return (
        _named("response.created", response=_response("in_progress"))
        + _named("response.output_item.added", output_index=0, item=_item("in_progress"))
        + _named("response.content_part.added", **_PLACE, part=_part(""))
    )


def _responses_ending(text):
    item = _item("completed", _part(text))
    usage = {
        "input_tokens": _PROMPT_TOKENS,
        "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0},
        "output_tokens": TOKENS,
        "output_tokens_details": {"reasoning_tokens": 0},
        "total_tokens": _PROMPT_TOKENS + TOKENS,
    }
    return (
        _named("response.output_text.done", **_PLACE, text=text, logprobs=[])
        + _named("response.content_part.done", **_PLACE, part=_part(text))
        + _named("response.output_item.done", output_index=0, item=item)
        + _named("response.completed", response=_response("completed", item, usage=usage))
    )


DIALECTS = {
    CHAT: Dialect(
        "/chat/completions",
        _chat_delta(role="assistant", content=""),
        _template(_chat_delta(content=_TEXT)),
        _chat_ending,
    ),
    MESSAGES: Dialect(
        "/messages",
        _messages_opening(),
        _template(_named("content_block_delta", index=0, delta={"type": "text_delta", "text": _TEXT})),
        _messages_ending,
    ),
    RESPONSES: Dialect(
        "/responses",
        _responses_opening(),
        _template(_named("response.output_text.delta", **_PLACE, delta=_TEXT, logprobs=[])),
        _responses_ending,
    ),
}
