"""Reading lines and running each, with Ctrl-C cancelling only the one in hand."""

import asyncio
import signal
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import contextmanager, suppress

import anyio
from prompt_toolkit.completion import WordCompleter
from prompt_toolkit.key_binding import KeyBindings

from stillframe_actors.values.errors import StillframeError

from ..output import note, one_line, say
from . import commands
from .conversation import Conversation
from .recap import introduce
from .screen import Interrupted
from .unattended import unattended_lines

FAILED, SIGNALLED = 1, 128


async def converse(chat: Conversation, query: str | None) -> int:
    """Returns the exit status. Without a terminal, each line of input is a turn, and the first failure ends it."""
    typing = query is None and chat.screen.interactive
    status, whole_chat = 0, anyio.CancelScope()

    def on_signal(number: int) -> None:
        nonlocal status
        if typing and number == signal.SIGINT:
            chat.screen.interrupt()
        else:  # leaving this way keeps the partial reply, and ends the commands that the agent started
            status = SIGNALLED + number
            whole_chat.cancel()

    with _handling_signals(on_signal), whole_chat:
        async for line in _typed(chat) if typing else unattended_lines(query, chat.message_chars):
            if line.strip() in commands.EXITS:
                break
            if (failed := await _run(chat, line)) and not typing:
                return failed
    chat.screen.end_line()
    return status


@contextmanager
def _handling_signals(handler: Callable[[int], None]) -> Iterator[None]:
    """The line editor ties a chat to asyncio. A signal that is ignored, as under nohup, stays ignored."""
    loop = asyncio.get_running_loop()
    numbers = [n for n in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP) if signal.getsignal(n) != signal.SIG_IGN]
    for number in numbers:
        loop.add_signal_handler(number, handler, number)
    try:
        yield
    finally:
        for number in numbers:
            loop.remove_signal_handler(number)


async def _run(chat: Conversation, line: str) -> int:
    screen, status = chat.screen, 0
    with anyio.CancelScope() as screen.running:
        try:
            await commands.run(chat, line)
        except StillframeError as error:
            status = FAILED
            screen.end_line()
            say(f"Error: {one_line(str(error))}", err=True, fg="red")
    if screen.running.cancelled_caught:
        status = SIGNALLED + signal.SIGINT
        screen.remark("[interrupted]")
    screen.running = None
    screen.end_line()
    screen.show_saved()
    return status


async def _typed(chat: Conversation) -> AsyncIterator[str]:
    await introduce(chat)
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
                if (line := await editor.prompt_async("> ", handle_sigint=False)).strip():
                    yield line
            except Interrupted:
                if not editor.default_buffer.text:
                    note("Ctrl-D or /exit leaves.")
