"""The slash commands. Each docstring is its line in /help."""

import difflib
import inspect
import re
from collections.abc import Awaitable, Callable

from stillframe_actors.assembler.skills import slug
from stillframe_actors.values.errors import UsageError
from stillframe_actors.values.snapshot import MEMORY, SKILLS, USER

from ...figures import count
from .. import memory as memory_files
from ..output import one_line, say, table, when
from ..timeline import show_totals
from .conversation import Conversation, current_snapshot
from .recap import introduce
from .screen import DIFF_COLOURS

EXITS = ("/exit", "/quit")

_COMMAND = re.compile(r"/([\w.-]+)(?:\s+(.*))?", re.DOTALL)  # a path such as /etc/hosts is not one
_LISTED_SESSIONS = 15
_QUOTED_CHARS = 100
_YIELD_TO_SKILLS = ("attach", "model", "retry", "sessions", "undo")  # a skill with one of these names keeps it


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
            say(f"  {line}", fg=DIFF_COLOURS.get(line[:1]))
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


async def model(chat: Conversation, name: str) -> None:
    """Show the model, or go on with another: /model NAME, or /model PROVIDER NAME."""
    if name:
        first, _, rest = name.partition(" ")
        await (chat.use_model(first, rest.strip()) if rest else chat.use_model(None, first))
    spec = (await chat.snapshot()).model
    say(one_line(f"The model is {spec.name} ({spec.provider})."))


async def sessions(chat: Conversation, id: str) -> None:
    """List the latest sessions, or go to one: /sessions ID, of which the first letters are enough."""
    stored = await chat.runtime.sessions(profile=chat.profile)
    if not id:
        marks = {chat.session.id: "*"}
        rows = [
            (marks.get(s.id, ""), s.id, f"{s.turns:,}", when(s.updated), s.title) for s in stored[:_LISTED_SESSIONS]
        ]
        table(["", "ID", "Turns", "Changed", "Title"], rows)
        return
    matches = [s.id for s in stored if s.id == id] or [s.id for s in stored if s.id.startswith(id)]
    if len(matches) != 1:
        raise UsageError(f"{id!r} begins the IDs of {count(len(matches), 'session')}; /sessions lists them")
    await chat.switch_to(matches[0])
    await introduce(chat)


async def attach(chat: Conversation, path: str) -> None:
    """Send an image, a PDF or a text file with the next message: /attach PATH. With no path, take them off."""
    if path:
        await chat.attach(path)
    else:
        chat.attached = []
    chat.screen.remark(f"{count(len(chat.attached), 'file')} will go with the next message.")


async def undo(chat: Conversation) -> None:
    """Take back the last turn. What its tools did stays done."""
    message = await chat.take_back()
    chat.screen.remark(f"Took back: {one_line(message.text, _QUOTED_CHARS)}")


async def retry(chat: Conversation) -> None:
    """Send the last message again, in place of its turn."""
    await chat.retry()


async def help(chat: Conversation) -> None:
    """Show this list."""
    lines = {f"/{name}": command.__doc__ for name, command in COMMANDS.items()}
    lines |= {"/exit": "Leave. Ctrl-D does too.", "/SKILL TEXT": "Send TEXT with that skill's instructions."}
    lines |= {"Ctrl-C": "Cancel the turn, or clear the line.", "Alt-Enter": "Start another line."}
    lines |= {"Typing": "A line that you enter during a turn joins that turn."}
    for name, text in lines.items():
        say(f"{name:<13}{text}")
    if skills := await skill_names(chat):
        say(f"Skills: {' '.join(f'/{name}' for name in skills)}")


COMMANDS: dict[str, Callable[..., Awaitable[None]]] = {
    command.__name__: command
    for command in (undo, retry, attach, compress, refresh, drift, prompt, memory, usage, model, new, sessions, help)
}


async def skill_names(chat: Conversation) -> list[str]:
    index = (await chat.sources()).texts.get(SKILLS, "")
    return [slug(name) for name in re.findall(r"^- (.+?): ", index, re.MULTILINE)]


def is_command(line: str) -> bool:
    return bool(_COMMAND.fullmatch(line.strip()))


async def run(chat: Conversation, line: str) -> None:
    """Run a command, or else take a turn. A misspelt command is not sent to the model."""
    if typed := _COMMAND.fullmatch(line.strip()):
        name, line = typed[1], line.strip()
        if name in COMMANDS and not (name in _YIELD_TO_SKILLS and await chat.has_skill(name)):
            if len(inspect.signature(COMMANDS[name]).parameters) > 1:
                await COMMANDS[name](chat, typed[2] or "")
            elif typed[2]:
                raise UsageError(f"/{name} takes nothing after it")
            else:
                await COMMANDS[name](chat)
            return
        if not await chat.has_skill(name):
            nearest = difflib.get_close_matches(name, [*COMMANDS, *await skill_names(chat)], n=1)
            advice = f"did you mean /{nearest[0]}?" if nearest else "/help lists them"
            raise UsageError(f"there is no command or skill /{name}; {advice}")
    await chat.send(line)
