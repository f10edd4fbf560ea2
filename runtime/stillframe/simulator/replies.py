"""What the simulator says. It depends on the request alone."""

import re
from typing import Any

import msgspec
import orjson

from stillframe_actors.compressor import summary

from . import notes, signatures
from .examples import example
from .options import BYTES_PER_TOKEN, Answer, Call, Question
from .prefix import Prefix
from .wire import LABEL, Bill, Reply, Request, as_json

_FILLER = " These words only fill the reply to its length."
_CALL = re.compile(r"^call ([\w-]+)(?: +(\{.*\}))? *$", re.MULTILINE)
_COMMON = frozenset({"about", "does", "have", "that", "this", "what", "when", "where", "which", "with", "your"})


def default_answer(question: Question, request: Request, corrections: notes.Corrections, tokens: int) -> Answer:
    if question.purpose == "summary" or question.text.rpartition("\n")[2].startswith(summary.OPENING):  # over HTTP
        return Answer(f"This stands for a summary of {question.input_tokens:,} tokens.", tokens)
    if request.forced_tool is not None and question.tools:
        return Answer(calls=(_example_call(request.forced_tool or question.tools[0], request),))
    wanted = [] if question.after_tool else _CALL.findall(question.text)
    if request.schema is not None and not wanted:
        return Answer(msgspec.json.encode(example(request.schema)).decode())  # orjson has no big integers
    if question.after_tool:
        return Answer(f"The tool returned {_quote(question.text)}.", tokens)
    if wanted:
        return _calls(wanted, () if request.no_tools else question.tools)
    line = _closest_line(question.system, corrections, question.text) if "?" in question.text else None
    return Answer(f"My prompt says {_quote(line)}" if line else f"You said {_quote(question.text)}", tokens)


def wanted_schema(request: Request, prefix: Prefix) -> dict[str, Any] | None:
    """Find the schema that the answer must fit: the request's own, or one that the user's message asks for."""
    if request.schema is not None or not prefix.output_schema:
        return request.schema
    try:
        return msgspec.json.decode(prefix.output_schema, type=dict[str, Any])
    except (msgspec.DecodeError, RecursionError):
        return None


def _calls(wanted: list[tuple[str, str]], tools: tuple[str, ...]) -> Answer:
    calls = []
    for name, arguments in wanted:
        if name not in tools:
            return Answer(f"I have no tool named {name}.")
        try:
            calls.append(Call(name, orjson.loads(arguments or "{}")))
        except orjson.JSONDecodeError:
            return Answer(f"The arguments for {name} are not JSON.")
    return Answer(calls=tuple(calls))


def _example_call(name: str, request: Request) -> Call:
    """A value of the right type for each required argument."""
    for tool in orjson.loads(bytes(request.tools)):
        match tool.get("function", tool):
            case {"name": found, "parameters": dict(schema)} | {"name": found, "input_schema": dict(schema)}:
                if found == name:
                    return Call(name, arguments if isinstance(arguments := example(schema), dict) else {})
    return Call(name)


def _closest_line(system: str, corrections: notes.Corrections, text: str) -> str | None:
    """The line with most of the question's words. Of equals, the last: that is where memory is."""
    words = set(re.findall(r"\w{4,}", text[:400].lower())) - _COMMON
    lines = notes.apply(corrections, system[-20_000:].splitlines())
    scores = {line: sum(word in line.lower() for word in words) for line in reversed(lines)}
    best = max(scores, key=scores.__getitem__, default="")
    return best if scores.get(best) else None


def _quote(text: str) -> str:
    line = " ".join(text[:400].split())
    return f'"{line}"' if len(line) <= 120 else f'"{line[:117]}..."'


def compose(answer: Answer, request: Request, prefix: Prefix, bill: Bill, now: float) -> Reply:
    """Label, pad and cut the answer, and add its tokens to the bill."""
    limit = 2**60 if request.max_tokens is None else request.max_tokens
    thinking = answer.thinking or (f"{LABEL} Thinking about {prefix.tokens:,} tokens." if request.thinking else "")
    text = ""
    if request.schema is not None:  # a label or padding would break the JSON
        text = answer.text
    elif answer.text or answer.tokens or not answer.calls:
        text = f"{LABEL} {answer.text}".rstrip()
        missing = max(answer.tokens * BYTES_PER_TOKEN - len(text.encode()), 0)
        text += (_FILLER * (missing // len(_FILLER) + 1))[: missing - 1] + "." if missing else ""
    name = prefix.key[:8].hex()
    calls = [(f"call_{name}{n}", call.name, as_json(dict(call.arguments))) for n, call in enumerate(answer.calls)]
    wanted = _tokens(thinking) + _tokens(text) + sum(_tokens(name + arguments) for _, name, arguments in calls)
    if wanted > limit:
        thinking = _cut(thinking, limit)
        text, calls = _cut(text, limit - _tokens(thinking)), []
    bill.output, bill.thinking = min(wanted, limit), _tokens(thinking)
    signature = signatures.sign(thinking, prefix.binding, prefix.signature) if thinking else ""
    return Reply(
        name,
        request.model,
        int(now),
        thinking,
        signature,
        text,
        calls,
        wanted > limit,
        bill,
        request.refused,
        request.limited_by_window,
    )


def _tokens(text: str) -> int:
    return -(-len(text.encode()) // BYTES_PER_TOKEN)


def _cut(text: str, tokens: int) -> str:
    return text.encode()[: tokens * BYTES_PER_TOKEN].decode(errors="ignore")
