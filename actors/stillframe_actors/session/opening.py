"""What is appended to the user's message: a skill that it names, and context from hooks."""

import re
from collections.abc import Callable
from typing import Any

from msgspec.structs import replace

from ..errors import SourceError
from ..events import Event, Notice
from ..hooks import Inject, TurnStart
from ..messages import LoadSkill, Sources
from ..snapshot import SKILLS
from ..text import clean, shorten
from ..tools import ToolContext
from ..transcript import Injection, UserMessage
from .custody import Custody

HOOK_CHARS = 50_000

_SLASH_COMMAND = re.compile(r"/([\w.-]+)(?:\s|$)")


async def prepare_message(
    custody: Custody, message: UserMessage, context: ToolContext[Any], sources: Sources, emit: Callable[[Event], None]
) -> UserMessage:
    """Returns the same object if there is nothing to add."""
    injected = []
    if SKILLS in sources.texts and (command := _SLASH_COMMAND.match(message.text)):
        try:
            if skill := await custody.peers.assembler(custody.profile).ask(LoadSkill(command[1], custody.key.id)):
                injected.append(skill)
        except SourceError as error:
            emit(Notice(SKILLS, str(error)))
    for hook in custody.peers.hooks["pre_llm_call"]:
        start = TurnStart(context=context, text=message.text)
        match await hook.call(start, Inject, sources.settings.agent.hook_timeout):
            case Notice() as failure:
                emit(failure)
            case Inject(text) if text:
                if len(text) > HOOK_CHARS:
                    emit(Notice(f"hook:{hook.name}", f"its context was cut to {HOOK_CHARS:,} characters"))
                injected.append(Injection("hook", hook.name, shorten(clean(text), HOOK_CHARS, "this context")))
    return replace(message, injected=tuple(injected)) if injected else message
