"""Requests in the Chat Completions dialect. A server that is not known gets only the fields that all of them take."""

import re
from functools import partial

import orjson

from ...values import output
from ...values.context import Prompt
from ...values.snapshot import SELF_HOSTED, ModelSpec, Snapshot
from ...values.transcript import AssistantMessage, Image, StoredMessage, ToolResults, UserMessage, images_of
from . import body, markers, reasoning
from .body import Json

# Gemini refuses a call without a signature. It documents this one for calls that another model made.
_UNSIGNED = {"google": {"thought_signature": "skip_thought_signature_validator"}}

# Mistral's models, on any server, refuse a user's message that directly follows a tool's.
_MISTRAL = re.compile(r"(mi|mini|dev|magi|code)stral|mixtral|pixtral", re.IGNORECASE)
_BETWEEN = {"role": "assistant", "content": "I have the results."}

_DEEPSEEK = re.compile(r"deepseek-(reasoner|v\d[\w.-]*)")  # the thinking models, as DeepSeek's own API names them


def encode(prompt: Prompt, kept: list[bytes]) -> bytes:
    snapshot = prompt.context.snapshot
    messages = body.encoded(prompt, kept, partial(_message, snapshot.model))
    if _is_mistral(snapshot.model):
        for index in range(1, len(prompt)):
            before = prompt[index - 1]
            if isinstance(prompt[index], UserMessage) and isinstance(before, ToolResults) and not images_of(before):
                messages[index] = b"%b,%b" % (orjson.dumps(_BETWEEN), messages[index])
    if _takes_cache_control(snapshot.model):
        return markers.marked_for_claude(prompt, _head, messages)
    if "head" not in snapshot.wire:
        snapshot.wire["head"] = _head(snapshot)
    return b",".join([snapshot.wire["head"], *messages]) + _ending(prompt)


def _ending(prompt: Prompt) -> bytes:
    """Close the body, with the schema of the output if the server can enforce it and leave the prompt as it is.

    Self-hosted servers enforce it while sampling, where hosted ones add it to the prompt. It also rules out tool
    calls, so a model that has tools is held to it only in a correction.
    """
    snapshot = prompt.context.snapshot
    if snapshot.model.provider in SELF_HOSTED and len(prompt):
        asked = output.asked_in(prompt[-1])
        if asked and (not snapshot.tools or output.is_correction(prompt[-1])):
            schema = {"name": "output", "schema": orjson.Fragment(asked.basis)}
            return b'],"response_format":%b}' % orjson.dumps({"type": "json_schema", "json_schema": schema})
    return b"]}"


def _is_mistral(model: ModelSpec) -> bool:
    return model.server == "mistral" or bool(_MISTRAL.search(model.name))


def _is_deepseek(model: ModelSpec) -> bool:
    """Whether requests reach DeepSeek's own API. Behind a gateway, only the model's name shows that."""
    return model.server == "deepseek" or (model.server in ("", "simulator") and bool(_DEEPSEEK.fullmatch(model.name)))


def _takes_cache_control(model: ModelSpec) -> bool:
    return bool(model.claude) and model.server in ("openrouter", "simulator")


def output_limit_field(model: ModelSpec) -> str:
    return "max_completion_tokens" if model.server in ("openai", "azure", "groq") else "max_tokens"


def _head(snapshot: Snapshot, marked: int = 3) -> bytes:
    model = snapshot.model
    fields: Json = reasoning.chat_fields(model)
    if model.server not in ("groq", "mistral") and "stream_options" not in model.without:  # those report usage unasked
        fields["stream_options"] = {"include_usage": True}
    fields[output_limit_field(model)] = model.max_tokens
    system: str | list[Json] = "\n\n".join(snapshot.tiers)
    if _takes_cache_control(model):
        system = markers.tier_parts(snapshot, "text", markers.cache_control(model), marked)
    elif markers.takes_breakpoints(model):
        system = markers.tier_parts(snapshot, "text", markers.BREAKPOINT)
    tools = [{"type": "function", "function": body.describe(tool)} for tool in snapshot.tools]
    return body.open_body(model, fields, tools, {"messages": [{"role": "system", "content": system}]})


def _message(model: ModelSpec, message: StoredMessage) -> bytes:
    match message:
        case UserMessage():
            media = [{"type": "file", "file": body.file_fields(file)} for file in message.pdfs]
            media += map(_image, message.images)
            return orjson.dumps({"role": "user", "content": _content(model, body.user_text(message), media)})
        case AssistantMessage():
            return orjson.dumps(_reply(model, message))
        case ToolResults():
            return orjson.dumps(_results(model, message))[1:-1]


def _results(model: ModelSpec, message: ToolResults) -> list[Json]:
    """Encode tool results. A tool message holds only text, so their images follow in a user message."""
    items: list[Json] = []
    shown: list[Json] = []
    for result in message.results:
        call_id = _id(model, result.call_id)
        items.append({"role": "tool", "tool_call_id": call_id, "content": _content(model, result.sent_text, [])})
        if result.images:
            shown += [{"type": "text", "text": f"[Images from the tool call {call_id}:]"}, *map(_image, result.images)]
    if shown and _is_mistral(model):
        items.append(_BETWEEN)
    return [*items, {"role": "user", "content": shown}] if shown else items


def _image(image: Image) -> Json:
    return {"type": "image_url", "image_url": {"url": body.data_url(image)}}


def _content(model: ModelSpec, text: str, media: list[Json]) -> str | list[Json]:
    """Make a message's content. Only a part can carry a marker, so it is parts wherever one may come to be."""
    if not media and not _takes_cache_control(model):
        return text
    return [*media, {"type": "text", "text": text}] if text else media


def _id(model: ModelSpec, call_id: str) -> str:
    """Return the ID to send for a call. Open models' templates may read meaning into their own, so those stay."""
    return body.plain_id(call_id, 40) if model.claude or model.gpt else call_id


def _reply(model: ModelSpec, message: AssistantMessage) -> Json:
    data = body.opaque_data(message, model) if message.opaque else None
    kept: Json = orjson.loads(data) if data else {}
    extras = kept.pop("tool_calls", None) or [None] * len(message.tool_calls)
    item = {"role": "assistant", "content": kept.pop("think", "") + message.sent_text, **kept}
    if _is_deepseek(model) if model.revision else (model.server == "deepseek" and message.tool_calls):
        item.setdefault("reasoning_content", "")  # it refuses a reply without the field, even one that it did not write
    if not message.tool_calls:
        return item
    if model.server == "gemini":
        extras[0] = extras[0] or _UNSIGNED
    item["tool_calls"] = [
        {
            "id": _id(model, call.id),
            "type": "function",
            "function": {"name": body.plain_name(call), "arguments": body.arguments(call)},
            **({"extra_content": extra} if extra else {}),
        }
        for call, extra in zip(message.tool_calls, extras, strict=True)
    ]
    return item
