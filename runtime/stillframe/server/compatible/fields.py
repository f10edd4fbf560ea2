"""The fields that OpenAI's two dialects share. Each is honoured, ignored where that changes no meaning, or refused."""

from typing import Annotated, Any, Literal, TypeVar

import msgspec
from msgspec import Meta, Struct

from stillframe_actors.values.sampling import Sampling

from ...output import JsonSchema
from ..problems import Problem, invalid

T = TypeVar("T", bound="Request")

Limit = Annotated[int, Meta(ge=1, le=2**31)]
Share = Annotated[float, Meta(ge=0, le=1)]
Penalty = Annotated[float, Meta(ge=-2, le=2)]

# For OpenAI's own platform.
_BOOKKEEPING = frozenset(
    {
        "metadata",
        "prompt_cache_key",
        "prompt_cache_options",
        "prompt_cache_retention",
        "safety_identifier",
        "service_tier",
        "store",
        "stream_options",
        "user",
    }
)
# These tune a reply, and are never passed on: they would change the prefix, or fit only one model.
_NOT_PASSED_ON = frozenset(
    {
        "include",
        "logit_bias",
        "parallel_tool_calls",
        "prediction",
        "reasoning",
        "reasoning_effort",
        "repeat_penalty",
        "repetition_penalty",
        "truncation",
        "verbosity",
    }
)
# Clients often spell out a default, which asks for nothing.
_DEFAULTS: dict[str, tuple[object, ...]] = {
    "background": (False,),
    "frequency_penalty": (0,),
    "function_call": ("none", "auto"),
    "functions": ([],),
    "include": ([],),
    "logit_bias": ({},),
    "logprobs": (False,),
    "modalities": (["text"],),
    "n": (1,),
    "parallel_tool_calls": (True,),
    "presence_penalty": (0,),
    "stop": ([],),
    "tool_choice": ("auto",),
    "top_logprobs": (0,),
    "top_p": (1,),
}
_LIMITS = ("max_tokens", "max_completion_tokens", "max_output_tokens")
_SAMPLING = ("temperature", "top_p", "top_k", "min_p", "seed", "frequency_penalty", "presence_penalty", *_LIMITS)


class Request(Struct, kw_only=True):
    model: str | None = None
    stream: bool | None = None
    temperature: Annotated[float, Meta(ge=0, le=2)] | None = None
    top_p: Share | None = None
    top_k: Annotated[int, Meta(ge=-1, le=2**31)] | None = None
    min_p: Share | None = None
    seed: Annotated[int, Meta(ge=-(2**63), le=2**63 - 1)] | None = None
    frequency_penalty: Penalty | None = None
    presence_penalty: Penalty | None = None


class Tuning(Struct, frozen=True):
    """What a request asks for that does not change its meaning."""

    fields: dict[str, int | float]  # sampling settings, by the names that the client used
    dropped: tuple[str, ...]  # the fields that are never passed on

    @property
    def sampling(self) -> Sampling:
        return tuple({_usual(name): value for name, value in self.fields.items()}.items())

    def ignored(self, in_force: Sampling) -> list[str]:
        unmet = (name for name, value in self.fields.items() if (_usual(name), value) not in in_force)
        return sorted((*self.dropped, *unmet))


class Format(Struct):
    """`text.format` of the Responses dialect. Chat Completions nests the schema one level deeper."""

    type: Literal["text", "json_object", "json_schema"]
    schema: dict[str, Any] | None = None

    def output(self, param: str) -> JsonSchema | None:
        if self.type != "json_schema":
            return JsonSchema({"type": "object"}) if self.type == "json_object" else None
        if self.schema is None:
            raise invalid("the format json_schema needs a `schema`", param)
        return JsonSchema(self.schema)


def read_request(body: dict[str, Any], kind: type[T]) -> tuple[T, Tuning]:
    asked = [name for name, value in body.items() if value is not None and value not in _DEFAULTS.get(name, ())]
    for name in asked:
        if name not in kind.__struct_fields__ and name not in _BOOKKEEPING and name not in _NOT_PASSED_ON:
            default = msgspec.json.encode(_DEFAULTS.get(name, [None])[0]).decode()
            raise unsupported(name[:100], f"can only be {default}" if name in _DEFAULTS else "is not supported")
    try:
        request = msgspec.convert(body, kind)
    except msgspec.ValidationError as error:
        raise invalid(f"the body is invalid: {error}") from None
    fields = {name: getattr(request, name) for name in _SAMPLING if name in asked}
    return request, Tuning(fields, tuple(_NOT_PASSED_ON.intersection(asked)))


def unsupported(name: str, why: str) -> Problem:
    return Problem(400, "unsupported_parameter", f"`{name}` {why}; leave it out", param=name)


def _usual(name: str) -> str:
    return "max_tokens" if name in _LIMITS else name
