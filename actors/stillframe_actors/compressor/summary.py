"""Asking the model for a summary: on the session's cached prefix if that fits, and in pieces if not."""

from collections.abc import Awaitable, Callable, Iterator
from itertools import accumulate

from ..messages import View
from ..values.context import Context, Prompt
from ..values.errors import CompressionError, ContextOverflowError
from ..values.exchange import Completion
from ..values.text import estimate_tokens
from ..values.transcript import Injection, StoredMessage, UserMessage, as_history

SMALLEST_PIECE_TOKENS = 128
OPENING = "[Summary request. The user will not see this or your answer.]"

_INSTRUCTION = (
    f"{OPENING} Summarise the conversation so far, so that you "
    "can go on from the summary alone. Keep the user's goals and constraints, decisions, facts learned, names, "
    "paths and figures, and what remains to do. Carry forward everything that still matters from any earlier "
    "summary. Write at most {words} words of plain text. Do not call a tool."
)
_HEADING = "[A summary of the earlier conversation, for reference. It is not a new request.]\n"

Ask = Callable[[Prompt], Awaitable[Completion]]


async def summarise(ask: Ask, view: View, leaving: list[StoredMessage], window: int, room: int) -> Injection:
    tokens = min(max(room // 5, 60), 4000)
    if most := view.prompt.context.snapshot.model.max_tokens:
        tokens = min(tokens, most * 3 // 4)  # models overshoot, and it is the latest news that would be cut off
    instruction = _INSTRUCTION.format(words=tokens * 3 // 4)
    text = None
    if view.tokens + estimate_tokens(instruction) + tokens <= window:
        try:
            text = _text_of(await ask(view.prompt.then(UserMessage(instruction))))
        except ContextOverflowError:
            window = view.tokens  # the configured window is too generous
    text = text or await _summarise_in_pieces(ask, view, leaving, instruction, min(window, view.tokens) // 2)
    return Injection("summary", "summary", _HEADING + text)


async def _summarise_in_pieces(ask: Ask, view: View, leaving: list[StoredMessage], instruction: str, size: int) -> str:
    """Fold the transcript into the summary, a piece at a time, halving the piece whenever it overflows."""
    context = view.prompt.context
    bare = Context.bare(context.snapshot)
    summary = "".join(item.text.removeprefix(_HEADING) for item in context.frame.lead if item.kind == "summary")
    lines = list(_transcript(leaving))
    while lines:
        piece, rest = _next_piece(lines, max(size, SMALLEST_PIECE_TOKENS))
        earlier = f"Earlier summary:\n{summary}\n\n" if summary else ""
        text = "\n".join([f"{earlier}Conversation:", *piece, "", instruction])
        try:
            summary = _text_of(await ask(bare.prompt(UserMessage(text))))
            lines = rest
        except ContextOverflowError:
            if size <= SMALLEST_PIECE_TOKENS:
                raise
            size //= 2
    return summary


def _next_piece(lines: list[str], tokens: int) -> tuple[list[str], list[str]]:
    """What fits, and the rest. A message that is larger than a piece goes on in the next."""
    first = lines[0]
    if (size := estimate_tokens(first)) > tokens:
        split = len(first) * tokens // size
        return [first[:split]], [f"[continued] {first[split:]}", *lines[1:]]
    count = sum(total <= tokens for total in accumulate(map(estimate_tokens, lines)))
    return lines[:count], lines[count:]


def _transcript(messages: list[StoredMessage]) -> Iterator[str]:
    for message in as_history(messages):
        calls = "".join(f"\n[called {call.name} with {call.arguments}]" for call in message.tool_calls)
        yield f"{message.role}: {message.text}{calls}"


def _text_of(completion: Completion) -> str:
    if completion.message.tool_calls:
        raise CompressionError("the model called a tool instead of writing a summary")
    if completion.stop == "refusal" or not completion.message.text.strip():
        raise CompressionError("the model returned no summary")
    return completion.message.text.strip()
