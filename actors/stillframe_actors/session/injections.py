"""What is appended to the user's message: a skill that it names, and context from hooks."""

import re
from typing import Any

from msgspec.structs import replace

from ..messages import LoadSkill, Sources
from ..ports.hooks import Inject, TurnStart
from ..ports.tools import ToolContext
from ..values.errors import SourceError
from ..values.events import Emit, Notice
from ..values.snapshot import SKILLS
from ..values.text import clean, shorten
from ..values.transcript import Injection, UserMessage
from .ownership import Ownership

HOOK_CHARS = 50_000

_SLASH_COMMAND = re.compile(r"/([\w.-]+)(?:\s|$)")


async def prepare_message(
    ownership: Ownership,
    message: UserMessage,
    context: ToolContext[Any],
    sources: Sources,
    emit: Emit,
) -> UserMessage:
    """Add the skill and the hooks' context to a message. If there is nothing to add, return the same object."""
    injected = []
    if SKILLS in sources.texts and (command := _SLASH_COMMAND.match(message.text)):
        load = LoadSkill(command[1], ownership.key.id, cwd=str(context.cwd) if context.cwd else None)
        try:
            if skill := await ownership.peers.assembler(ownership.profile).ask(load):
                injected.append(skill)
        except SourceError as error:
            emit(Notice(SKILLS, str(error)))
    for hook in ownership.peers.hooks["pre_llm_call"]:
        start = TurnStart(context=context, text=message.text)
        match await hook.call(start, Inject, sources.settings.agent.hook_timeout):
            case Notice() as failure:
                emit(failure)
            case Inject(text) if text:
                if len(text) > HOOK_CHARS:
                    emit(Notice(f"hook:{hook.name}", f"its context was cut to {HOOK_CHARS:,} characters"))
                injected.append(Injection("hook", hook.name, shorten(clean(text), HOOK_CHARS, "this context")))
    return replace(message, injected=(*injected, *message.injected)) if injected else message
