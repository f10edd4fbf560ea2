"""Reading lines and running each, with Ctrl-C cancelling only the one in hand."""

import signal
import sys
from collections.abc import AsyncIterator
from contextlib import suppress

import anyio
from prompt_toolkit.completion import WordCompleter
from prompt_toolkit.key_binding import KeyBindings

from stillframe_actors.errors import StillframeError

from ..output import count, note, one_line, say
from . import commands
from .conversation import Conversation, current_snapshot
from .screen import Interrupted

FAILED, INTERRUPTED = 1, 128 + signal.SIGINT


async def converse(chat: Conversation, query: str | None) -> int:
    """Returns the exit status. Without a terminal, each line of input is a turn, and the first failure ends it."""
    if query is not None:
        return await _run(chat, query)
    if chat.screen.interactive:
        await _greet(chat)
    async for line in _typed(chat) if chat.screen.interactive else _piped():
        if line.strip() in commands.EXITS:
            break
        if line.strip() and (status := await _run(chat, line)) and not chat.screen.interactive:
            return status
    return 0


async def _run(chat: Conversation, line: str) -> int:
    screen, status = chat.screen, INTERRUPTED
    failure: Exception | None = None

    async def cancel_on_signal(signals: AsyncIterator[signal.Signals]) -> None:
        async for _ in signals:
            screen.interrupt()

    with anyio.open_signal_receiver(signal.SIGINT) as signals:
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(cancel_on_signal, signals)
            with anyio.CancelScope() as screen.running:
                try:
                    await commands.run(chat, line)
                    status = 0
                except Exception as error:  # raised outside the group, which would wrap it
                    status, failure = FAILED, error
            screen.running = None
            tasks.cancel_scope.cancel()
    if failure and not isinstance(failure, StillframeError):
        raise failure
    screen.end_line()
    if failure:
        say(f"Error: {one_line(str(failure))}", err=True, fg="red")
    elif status == INTERRUPTED:
        note("[interrupted]")
    screen.show_saved()
    return status


async def _greet(chat: Conversation) -> None:
    dump = await chat.dump()
    earlier = f", resumed after {count(dump.head.turns, 'turn')}" if dump.head.turns else ""
    note(one_line(f"Session {chat.session.id}{earlier}, with {current_snapshot(dump).model.name}."))
    note(one_line(f"Working in {dump.setup.cwd or 'no folder'}. /help lists the commands."))
    chat.screen.show_notices((await chat.sources()).notices)


async def _typed(chat: Conversation) -> AsyncIterator[str]:
    keys = KeyBindings()
    keys.add("escape", "enter")(lambda event: event.current_buffer.insert_text("\n"))
    words = [f"/{name}" for name in (*commands.COMMANDS, "exit", *await commands.skill_names(chat))]
    completer = WordCompleter(words, sentence=True)
    editor = chat.screen.editor(
        key_bindings=keys, completer=completer, complete_while_typing=False, reserve_space_for_menu=4
    )
    with suppress(EOFError):
        while True:
            say(err=True)
            try:
                yield await editor.prompt_async("> ")
            except Interrupted:
                if not editor.default_buffer.text:
                    note("Ctrl-D or /exit leaves.")


async def _piped() -> AsyncIterator[str]:
    while line := await anyio.to_thread.run_sync(sys.stdin.readline, abandon_on_cancel=True):
        yield line.rstrip("\r\n")
