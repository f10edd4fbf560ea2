"""Reading the sessions in Hermes Agent's state.db, without changing it. Everything here blocks."""

import base64
import json
import re
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

from msgspec.structs import replace

from stillframe_actors.values.errors import StoreError
from stillframe_actors.values.text import clean
from stillframe_actors.values.transcript import (
    AssistantMessage,
    Image,
    StoredMessage,
    ToolCall,
    ToolResult,
    ToolResults,
    UserMessage,
    ends_turn,
)

Row = dict[str, Any]  # older versions of Hermes have fewer columns

_PARTS = "\0json:"  # begins content that is a list of parts
_SUMMARY = re.compile(r"\[CONTEXT (COMPACTION|SUMMARY)")
_IMAGE = re.compile(r"data:(image/(?:png|jpeg|gif|webp));base64,(.*)", re.DOTALL)
_HIDDEN_SOURCES = ("subagent", "tool")  # Hermes's own search leaves them out too
_ONE_WRITE_SECONDS = 0.01
_NO_RESULT = "This call was interrupted. It may or may not have taken effect."


class HermesSession(NamedTuple):
    id: str
    title: str
    cwd: str | None
    created: float
    updated: float
    messages: list[StoredMessage]  # valid to send


@contextmanager
def _open(path: Path) -> Iterator[sqlite3.Connection]:
    """Open the file to read. Unless Hermes has it open, SQLite must not even create its side files."""
    path = path.resolve()
    in_use = any(Path(f"{path}{suffix}").exists() for suffix in ("-wal", "-journal"))
    try:
        with closing(
            sqlite3.connect(f"{path.as_uri()}?{'mode=ro' if in_use else 'immutable=1'}", uri=True)
        ) as database:
            database.row_factory = sqlite3.Row
            database.text_factory = lambda data: data.decode(errors="replace")
            yield database
    except sqlite3.Error as error:
        raise StoreError(f"{path} cannot be read as Hermes's state.db: {error}") from error


def list_sessions(path: Path) -> list[Row]:
    with _open(path) as database:
        rows = map(dict, database.execute("SELECT * FROM sessions ORDER BY started_at"))
        return [row | {"system_prompt": None} for row in rows if row.get("source") not in _HIDDEN_SOURCES]


def read_session(path: Path, session: Row) -> HermesSession:
    """Read what was said, summarised messages included, but not the turns that the user took back."""
    with _open(path) as database:
        found = map(dict, database.execute("SELECT * FROM messages WHERE session_id = ? ORDER BY id", [session["id"]]))
        rows = [row for row in found if row.get("active", 1) or row.get("compacted")]
    created = float(session["started_at"])
    updated = max([created, *(float(row["timestamp"]) for row in rows)])
    messages = _conversation(list(_without_copies(rows)))
    return HermesSession(session["id"], session.get("title") or "", session.get("cwd"), created, updated, messages)


def _without_copies(rows: list[Row]) -> Iterator[Row]:
    """Leave out the copies that Hermes writes, with each summary, of the messages that it keeps."""
    summaries = [row["timestamp"] for row in rows if _SUMMARY.match(str(row["content"]))]
    times: dict[tuple[object, ...], set[float]] = {}
    for row in rows:
        call_ids = tuple(filter(None, (row["tool_call_id"], *(call.id for call in _calls(row)))))
        said, at = (row["role"], call_ids or row["content"]), row["timestamp"]
        if said in times and (at in times[said] or any(abs(at - other) < _ONE_WRITE_SECONDS for other in summaries)):
            continue
        if row.get("compacted"):
            times.setdefault(said, set()).add(at)
        yield row


def _conversation(rows: list[Row]) -> list[StoredMessage]:
    """Put rows in the order that providers demand: turns alternate, and each call has one result."""
    messages: list[StoredMessage] = []
    numbers = count(1)
    waiting: list[tuple[str, int]] = []  # Hermes's ID and our position, for each call that has no result yet
    for row in rows:
        text, images = _content(row["content"])
        last = messages[-1] if messages else None
        if row["role"] == "user":
            messages += [AssistantMessage("", interrupted=True)] if last and not ends_turn(last) else []
            messages.append(UserMessage(text if text.strip() or images else "[no message]", images))
        elif row["role"] == "tool" and isinstance(last, ToolResults) and waiting:
            _, at = waiting.pop(next((n for n, (id, _) in enumerate(waiting) if id == row["tool_call_id"]), 0))
            result = replace(last.results[at], text=text, is_error=False, images=images)
            messages[-1] = ToolResults((*last.results[:at], result, *last.results[at + 1 :]))
        elif row["role"] in ("assistant", "tool"):  # a result without its call is kept as text
            if isinstance(last, AssistantMessage):
                text = "\n\n".join(filter(None, (last.text, text)))
                messages.pop()
            messages += [] if messages else [UserMessage("[no message]")]
            theirs = _calls(row)
            waiting = [(call.id, at) for at, call in enumerate(theirs)]
            calls = tuple(replace(call, id=f"imported{next(numbers):05}") for call in theirs)
            messages.append(AssistantMessage(text, calls))
            if calls:
                messages.append(ToolResults(tuple(ToolResult(c.id, c.name, _NO_RESULT, True) for c in calls)))
    return [*messages, AssistantMessage("", interrupted=True)] if messages and not ends_turn(messages[-1]) else messages


def _calls(row: Row) -> list[ToolCall]:
    calls = []
    for call in json.loads(row["tool_calls"] or "[]"):
        function = call.get("function") or call
        arguments = function.get("arguments") or "{}"
        arguments = arguments if isinstance(arguments, str) else json.dumps(arguments)
        calls.append(ToolCall(str(call.get("id") or ""), clean(function.get("name") or "tool"), clean(arguments)))
    return calls


def _content(content: object) -> tuple[str, tuple[Image, ...]]:
    if not (isinstance(content, str) and content.startswith(_PARTS)):
        return "" if content is None else str(content), ()
    parts = json.loads(content.removeprefix(_PARTS))
    texts, images = [], []
    for part in parts if isinstance(parts, list) else [parts]:
        match part:
            case {"text": str(text)} | str(text):
                texts.append(text)
            case {"image_url": {"url": str(url)} | str(url)} if found := _IMAGE.fullmatch(url):
                with suppress(ValueError):
                    images.append(Image(base64.b64decode(found[2]), found[1]))
            case _:
                texts.append(json.dumps(part, ensure_ascii=False))
    return clean("\n".join(texts)), tuple(images)
