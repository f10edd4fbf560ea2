"""What a chat says when it enters a session: where it is, and how the conversation last stood."""

from stillframe_actors.values.transcript import as_history

from ...figures import count
from ..output import note, one_line
from .conversation import Conversation, current_snapshot

_EXCHANGES = 3
_LINE_CHARS = 200


async def introduce(chat: Conversation) -> None:
    dump = await chat.dump()
    earlier = f", resumed after {count(dump.head.turns, 'turn')}" if dump.head.turns else ""
    title = f' "{dump.title}"' if dump.title else ""
    note(one_line(f"Session {chat.session.id}{title}{earlier}, with {current_snapshot(dump).model.name}."))
    note(one_line(f"Working in {dump.setup.cwd or 'no folder'}. /help lists the commands."))
    exchanges: list[dict[str, str]] = []
    for message in as_history(message for _, message in dump.kept()):
        if message.role == "user":
            exchanges.append({"You": message.text or "(an attachment)"})
        elif message.role == "assistant" and message.text.strip() and exchanges:
            exchanges[-1]["Agent"] = message.text
    for exchange in exchanges[-_EXCHANGES:]:
        for speaker, text in exchange.items():
            note(f"  {speaker}: {one_line(' '.join(text.split()), _LINE_CHARS)}")
    chat.screen.show_notices((await chat.sources()).notices)
