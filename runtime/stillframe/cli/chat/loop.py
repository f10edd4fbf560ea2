"""Reading lines and running each, with Ctrl-C cancelling only the one in hand."""

import asyncio
import signal
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from functools import partial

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
    """Run the chat.

    Returns the exit status. Without a terminal, each line of input is a turn, and the first failure ends it.
    """
    typing = query is None and chat.screen.interactive
    status, whole_chat, later = 0, anyio.CancelScope(), deque[str]()

    def on_signal(number: int) -> None:
        nonlocal status
        if typing and number == signal.SIGINT:
            chat.screen.interrupt()
        else:  # leaving this way keeps the partial reply, and ends the commands that the agent started
            status = SIGNALLED + number
            whole_chat.cancel()

    with _handling_signals(on_signal), whole_chat:
        async for line in _typed(chat, later) if typing else unattended_lines(query, chat.message_chars):
            if line.strip() in commands.EXITS:
                break
            if (failed := await _run(chat, line, later if typing else None)) and not typing:
                return failed
    chat.screen.end_line()
    return status


@contextmanager
def _handling_signals(handler: Callable[[int], None]) -> Iterator[None]:
    """Handle the chat's signals for the length of a block.

    The line editor ties a chat to asyncio. A signal that is ignored, as under nohup, stays ignored.
    """
    loop = asyncio.get_running_loop()
    numbers = [n for n in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP) if signal.getsignal(n) != signal.SIG_IGN]
    for number in numbers:
        loop.add_signal_handler(number, handler, number)
    try:
        yield
    finally:
        for number in numbers:
            loop.remove_signal_handler(number)


async def _run(chat: Conversation, line: str, later: deque[str] | None) -> int:
    """Run one line. What is typed meanwhile joins the turn, or else goes to `later`, which is None if nobody types."""
    screen, errors = chat.screen, list[StillframeError]()

    async def attempt(work: Callable[[], Awaitable[None]]) -> None:
        try:
            await work()
        except StillframeError as error:
            if error not in errors:  # a correction fails with the turn that it joined
                errors.append(error)
                screen.end_line()
                say(f"Error: {one_line(str(error))}", err=True, fg="red")

    def on_line(typed: str) -> None:
        assert later is not None
        if chat.in_turn and not commands.is_command(typed):
            screen.show_typed(typed, "joins this turn")
            corrections.start_soon(attempt, partial(chat.steer, typed))
        else:
            screen.show_typed(typed, "comes next")
            later.append(typed)

    listening = screen.keyboard.listening(on_line) if screen.keyboard and later is not None else nullcontext()
    with anyio.CancelScope() as screen.running, listening, _ungrouped():
        async with anyio.create_task_group() as corrections:
            await attempt(partial(commands.run, chat, line))
    status = FAILED if errors else 0
    if screen.running.cancelled_caught:
        status = SIGNALLED + signal.SIGINT
        screen.remark("[interrupted]")
    screen.running = None
    screen.end_line()
    screen.show_saved()
    return status


@contextmanager
def _ungrouped() -> Iterator[None]:
    """Let a closed pipe end the command as quietly as it does outside a task group."""
    try:
        yield
    except* OSError as group:
        raise group.exceptions[0] from None


async def _typed(chat: Conversation, later: deque[str]) -> AsyncIterator[str]:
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
            while later:
                yield later.popleft()
            say(err=True)
            begun = chat.screen.keyboard.take_unfinished() if chat.screen.keyboard else ""
            try:
                if (line := await editor.prompt_async("> ", default=begun, handle_sigint=False)).strip():
                    yield line
            except Interrupted:
                if not editor.default_buffer.text:
                    note("Ctrl-D or /exit leaves.")
