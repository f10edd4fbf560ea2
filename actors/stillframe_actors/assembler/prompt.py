"""From sources to the three tiers of a snapshot. No I/O."""

from collections.abc import Mapping
from datetime import date

from ..values.settings import MemorySettings
from ..values.snapshot import (
    EXTERNAL,
    INSTRUCTIONS,
    MEMORY,
    MODEL,
    POLICY,
    SKILLS,
    SOUL,
    TOOLS,
    USER,
    ModelSpec,
    Snapshot,
    ToolSpec,
    memory_block,
)

IDENTITY = "You are a helpful assistant. Be accurate and concise, and say so when you are unsure."

_MEMORY_GUIDANCE = (
    "You have a memory that lasts between sessions. A write is saved at once, but the copy in this prompt stays "
    "as it is until the prompt is rebuilt, so trust the conversation where the two differ. "
)
_PROFILING = (
    "At each turn, consider whether you learned a lasting fact, and save it with the memory tool without being "
    'asked: facts about the user go to target "user", and facts about their work and tools to target "memory".'
)
_NO_PROFILING = (
    'Save lasting facts about the work and its tools with the memory tool, to target "memory". USER.md is '
    "read-only. Keep personal facts about the user out of MEMORY.md."
)
_SKILLS_GUIDANCE = "Skills hold instructions for particular tasks. When one fits, load it with skill_view first."

_NOT_PROJECT_FILES = (SOUL, POLICY, SKILLS, INSTRUCTIONS, MEMORY, USER, TOOLS, MODEL)


def policy(memory: MemorySettings, writable: bool) -> str:
    if not writable:
        return "Your memory is read-only in this conversation."
    return _MEMORY_GUIDANCE + (_PROFILING if memory.user_profile_enabled else _NO_PROFILING)


def freeze(texts: Mapping[str, str], model: ModelSpec, tools: tuple[ToolSpec, ...], today: date) -> Snapshot:
    external = [name for name in texts if name.startswith(EXTERNAL)]
    project = [name for name in texts if name not in _NOT_PROJECT_FILES and name not in external]
    skills = f"{_SKILLS_GUIDANCE}\n{texts[SKILLS]}" if SKILLS in texts else None
    return Snapshot(
        model=model,
        tools=tools,
        stable=_join(texts.get(SOUL, IDENTITY), texts.get(POLICY), skills),
        context=_join(texts.get(INSTRUCTIONS), *(f"Project rules, from {name}:\n{texts[name]}" for name in project)),
        volatile=_join(
            *(memory_block(name, texts[name]) for name in (MEMORY, USER, *external) if name in texts),
            f"Date: {today.isoformat()}\nModel: {model.name}",
        ),
        sources=dict(texts),
    )


def _join(*parts: str | None) -> str:
    return "\n\n".join(filter(None, parts))
