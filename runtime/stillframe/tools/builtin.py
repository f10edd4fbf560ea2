"""The tools that talk to actors: `memory`, `session_search` and `skill_view`. The model reads their docstrings."""

from datetime import UTC, datetime
from typing import Annotated, Literal

from msgspec import Meta

from stillframe_actors.messages import LoadSkill, Write
from stillframe_actors.peers import Peers
from stillframe_actors.ports.profile import MEMORY_FILES
from stillframe_actors.ports.tools import Invocation, ToolOutput
from stillframe_actors.values.errors import MemoryWriteError, SourceError, ToolError
from stillframe_actors.values.events import MemorySaved

from .results import to_json

_SAVED = "Saved on disk. It is not in your prompt yet, and will be after the next rebuild. Do not save it again."


class ActorTools:
    def __init__(self, peers: Peers) -> None:
        self._peers = peers

    async def memory(
        self,
        call: Invocation,
        action: Literal["add", "replace", "remove"],
        target: Literal["memory", "user"] = "memory",
        content: str | None = None,
        old_text: str | None = None,
    ) -> ToolOutput:
        """Keep short facts between sessions. replace and remove act on the line or sentence that old_text names.

        Args:
            target: user: facts about the user. memory: your own notes.
            content: The new text.
            old_text: A unique part of that line or sentence.
        """
        file = MEMORY_FILES[target]
        seen = call.snapshot.sources.get(file, "")
        by, session_id = call.made_by, call.context.session_id
        write = Write(target, action, content or "", old_text or "", by, call.approved, seen, session_id, call.lease)
        try:
            written = await self._peers.memory(call.profile).ask(write)
        except MemoryWriteError as error:
            entries = {} if error.entries is None else {"current_entries": error.entries}
            return ToolOutput(to_json({"success": False, "error": str(error), **entries}), is_error=True)
        change = {
            "add": f"added {content!r}",
            "replace": f"replaced {written.dropped!r} with {content!r}",
            "remove": f"removed {written.dropped!r}",
        }[action]
        outcome = {
            "success": True,
            "file": file,
            "changed": written.changed,
            "change": change if written.changed else "none: it was already there",
            "usage": f"{written.used:,} of {written.limit:,} characters",
            "note": _SAVED,
        }
        return ToolOutput(to_json(outcome), saved=MemorySaved(file, change) if written.changed else None)

    async def session_search(
        self,
        call: Invocation,
        query: Annotated[str, Meta(min_length=1, max_length=500)],
        limit: Annotated[int, Meta(ge=1, le=50)] = 10,
    ) -> str:
        """Find past messages, in this and earlier conversations, that contain all the words of the query."""
        stores = self._peers.stores
        # What was said while storing was off must not be quoted into a session on disk.
        searched = (stores.choose(durable=True),) if call.lease and call.lease.durable else stores.all
        hits = [hit for store in searched for hit in await store.search(call.profile.key, query, limit)]
        # A session that left the disk when storing was switched off is in both stores.
        unique = {(hit.session_id, hit.role, hit.snippet): hit for hit in hits}
        found = [
            {
                "session": "this one" if hit.session_id == call.context.session_id else hit.session_id,
                "date": datetime.fromtimestamp(hit.updated, UTC).date(),
                "role": hit.role,
                "text": hit.snippet,
            }
            for hit in unique.values()
        ]
        return to_json(found[:limit]) if found else "No matches."

    async def skill_view(self, call: Invocation, name: str, file_path: str | None = None) -> ToolOutput:
        """Load a skill's instructions, or with file_path, a file in its folder."""
        try:
            skill = await self._peers.assembler(call.profile).ask(LoadSkill(name, call.context.session_id, file_path))
        except SourceError as error:
            raise ToolError(str(error)) from error
        if skill is None:
            raise ToolError(f"There is no skill named {name!r}.")
        return ToolOutput("Loaded.", injected=(skill,))
