"""The slash commands. Each docstring is its line in /help."""

import difflib
import re
from collections.abc import Awaitable, Callable

from stillframe_actors.assembler.skills import slug
from stillframe_actors.values.errors import UsageError
from stillframe_actors.values.snapshot import MEMORY, SKILLS, USER

from .. import memory as memory_files
from ..output import say
from ..timeline import show_totals
from .conversation import Conversation, current_snapshot

EXITS = ("/exit", "/quit")

_COMMAND = re.compile(r"/([\w.-]+)(?:\s+(.*))?", re.DOTALL)  # a path such as /etc/hosts is not one
_DIFF_COLOURS = {"+": "green", "-": "red", "@": "cyan"}


async def compress(chat: Conversation) -> None:
    """Summarise older turns, then rebuild the snapshot."""
    chat.screen.show(await chat.session.compress())


async def refresh(chat: Conversation) -> None:
    """Rebuild the snapshot from disk, without summarising."""
    chat.screen.show(await chat.session.refresh())


async def drift(chat: Conversation) -> None:
    """Show how each source differs from the snapshot."""
    found = await chat.session.drift()
    for item in found:
        told = "but the model has been told" if item.told else "and the model has not been told"
        say(f"{item.source} is stale, {told}", bold=True)
        for line in item.diff.split("\n"):
            say(f"  {line}", fg=_DIFF_COLOURS.get(line[:1]))
    if not found:
        say("The snapshot matches every source.")


async def prompt(chat: Conversation) -> None:
    """Show the frozen system prompt, tier by tier."""
    dump = await chat.dump()
    snapshot = current_snapshot(dump)
    say(f"Snapshot {dump.frames[-1].generation}, for {snapshot.model.name}", bold=True)
    say(f"Tools: {', '.join(tool.name for tool in snapshot.tools)}")
    for tier, text in {"stable": snapshot.stable, "context": snapshot.context, "volatile": snapshot.volatile}.items():
        say(f"── {tier} ──", fg="cyan")
        say(text or "(empty)")


async def memory(chat: Conversation) -> None:
    """Show USER.md and MEMORY.md as they are on disk."""
    if not (await chat.sources()).settings.memory.memory_enabled:
        say("Memory is switched off (memory.memory_enabled).")
        return
    files = await memory_files.read_files(chat.runtime, chat.profile)
    memory_files.show_files(files)
    for problem in filter(None, (file.problem for file in files.values())):
        say(problem, fg="yellow")
    if stale := [item.source for item in await chat.session.drift() if item.source in (USER, MEMORY)]:
        say(f"Not in the snapshot yet: the changes to {' and '.join(stale)}. /refresh rebuilds it.", fg="yellow")


async def usage(chat: Conversation) -> None:
    """Show this session's tokens, cache reads and cost."""
    show_totals(await chat.session.receipts())


async def new(chat: Conversation) -> None:
    """Start a new session."""
    await chat.start_anew()
    chat.screen.remark(f"New session {chat.session.id}.")


async def help(chat: Conversation) -> None:
    """Show this list."""
    lines = {f"/{name}": command.__doc__ for name, command in COMMANDS.items()}
    lines |= {"/exit": "Leave. Ctrl-D does too.", "/SKILL TEXT": "Send TEXT with that skill's instructions."}
    lines |= {"Ctrl-C": "Cancel the turn, or clear the line.", "Alt-Enter": "Start another line."}
    for name, text in lines.items():
        say(f"{name:<13}{text}")
    if skills := await skill_names(chat):
        say(f"Skills: {' '.join(f'/{name}' for name in skills)}")


COMMANDS: dict[str, Callable[[Conversation], Awaitable[None]]] = {
    command.__name__: command for command in (compress, refresh, drift, prompt, memory, usage, new, help)
}


async def skill_names(chat: Conversation) -> list[str]:
    index = (await chat.sources()).texts.get(SKILLS, "")
    return [slug(name) for name in re.findall(r"^- (.+?): ", index, re.MULTILINE)]


async def run(chat: Conversation, line: str) -> None:
    """A command, or else a turn. A misspelt command is not sent to the model."""
    if typed := _COMMAND.fullmatch(line.strip()):
        name, line = typed[1], line.strip()
        if name in COMMANDS:
            if typed[2]:
                raise UsageError(f"/{name} takes nothing after it")
            await COMMANDS[name](chat)
            return
        if not await chat.has_skill(name):
            nearest = difflib.get_close_matches(name, [*COMMANDS, *await skill_names(chat)], n=1)
            advice = f"did you mean /{nearest[0]}?" if nearest else "/help lists them"
            raise UsageError(f"there is no command or skill /{name}; {advice}")
    await chat.send(line)
