"""Running one message's tool calls, in parallel. Every call ends with a result, whatever happens."""

import logging
import os
import re
from collections.abc import Callable, Iterator
from itertools import chain, islice
from pathlib import Path
from typing import Any

import anyio
import orjson
from msgspec.structs import replace

from ..messages import FindRules, Sources
from ..ports.hooks import Approval, ToolRequest, pass_on_if_real
from ..ports.tools import Invocation, Tool, ToolContext, ToolOutput
from ..values.errors import ToolError
from ..values.events import Event, Notice, ToolFinished, ToolStarted
from ..values.text import clean, shorten
from ..values.transcript import AssistantMessage, Injection, ToolCall, ToolResult, ToolResults
from .ownership import Owned, Ownership

PARALLEL_CALLS = 64
PATHS_PER_CALL = 1000

INTERRUPTED = ToolOutput("This call was interrupted. It may or may not have taken effect.", is_error=True)

_SHELL_WORD = re.compile(r""""([^"]*)"|'([^']*)'|((?:\\.|[^\s;|&<>()=`"'\\])++)""")
_PATH_CHARS = 4096

log = logging.getLogger("stillframe")


class ToolCalls:
    def __init__(
        self,
        ownership: Ownership,
        owned: Owned,
        sources: Sources,
        calls: tuple[ToolCall, ...],
        emit: Callable[[Event], None],
        only: str | None = None,
    ) -> None:
        """With `only`, every other tool is refused."""
        self._ownership, self._owned, self._sources = ownership, owned, sources
        self._calls, self._emit, self._only = calls, emit, only
        self._outputs = [INTERRUPTED] * len(calls)
        self._spare = sources.settings.window  # in characters, for results that are longer than their share

    def results(self) -> ToolResults:
        return ToolResults(
            tuple(
                ToolResult(call.id, call.name, output.text, output.is_error, output.injected)
                for call, output in zip(self._calls, self._outputs, strict=True)
            )
        )

    async def run(self, deps: object) -> None:
        context = tool_context(self._ownership, self._owned, deps)
        for first in range(0, len(self._calls), PARALLEL_CALLS):
            async with anyio.create_task_group() as tasks:
                for index in range(first, min(first + PARALLEL_CALLS, len(self._calls))):
                    tasks.start_soon(self._run_one, index, context)
        if self._owned.setup.cwd and not self._only:
            await self._attach_rules(self._owned.setup.cwd)

    async def _run_one(self, index: int, context: ToolContext[Any]) -> None:
        call, settings = self._calls[index], self._sources.settings
        # A quarter of the window at most, so that one result cannot fill it.
        limit = min(self._ownership.peers.limits.tool_result_chars, settings.window)
        self._emit(ToolStarted(call.id, call.name, call.arguments))
        try:
            tool = self._find(call.name)
            approved = await self._approve(call, tool, context)
            snapshot = self._owned.context.snapshot
            invocation = Invocation(context, self._ownership.profile, settings, snapshot, limit, approved)
            output = ToolOutput(f"The tool timed out after {settings.agent.tool_timeout:g} s.", is_error=True)
            with anyio.move_on_after(settings.agent.tool_timeout):
                output = await tool.run(call.arguments, invocation)
        except ToolError as error:
            output = ToolOutput(str(error), is_error=True)
        except BaseException as error:  # its text may hold secrets, so the model does not get it
            await pass_on_if_real(error)
            log.exception("the tool %r failed", call.name)
            self._emit(Notice(f"tool:{call.name}", f"the tool {call.name!r} raised {type(error).__name__}"))
            output = ToolOutput("The tool failed with an internal error.", is_error=True)
        limit = limit if self._only else self._make_room(len(output.text), limit)
        if len(output.text) > limit:
            self._emit(Notice(f"tool:{call.name}", f"its result was cut to {limit:,} characters"))
        output = self._outputs[index] = replace(output, text=clean(shorten(output.text, limit, "this result")))
        self._emit(ToolFinished(call.id, call.name, output.text, output.is_error))

    def _make_room(self, length: int, limit: int) -> int:
        """Keep all results to half the window: the model must read them together, so no summary can shrink them."""
        share = self._sources.settings.window // len(self._calls)
        limit = min(limit, share + self._spare)
        self._spare -= max(min(length, limit) - share, 0)
        return limit

    def _find(self, name: str) -> Tool:
        offered = [spec.name for spec in self._owned.context.snapshot.tools]
        if name not in offered:
            raise ToolError(f"There is no tool named {name!r}. The tools are: {', '.join(offered) or 'none'}.")
        if self._only and name != self._only:
            raise ToolError(f"Only the {self._only} tool can be used now.")
        if name not in self._sources.tools.by_name:
            raise ToolError(f"The tool {name!r} is no longer available.")
        return self._sources.tools.by_name[name]

    async def _approve(self, call: ToolCall, tool: Tool, context: ToolContext[Any]) -> bool:
        """Whether a hook said yes. One that refuses or fails stops the call. A person may be slow: no timeout."""
        approved = False
        sensitive = tool.needs_approval(self._sources.settings)
        request = ToolRequest(context=context, name=call.name, arguments=call.arguments, sensitive=sensitive)
        for hook in self._ownership.peers.hooks["approve_tool"]:
            match await hook.call(request, Approval, None):
                case Notice() as failure:
                    self._emit(failure)
                    raise ToolError("The call was not run, because it could not be approved.")
                case Approval(allow, reason) if not allow:
                    raise ToolError(f"The call was not approved. {reason}".strip())
                case Approval():
                    approved = True
        return approved

    async def _attach_rules(self, cwd: str) -> None:
        """Give each nested context file to the first call that touched its folder."""
        delivered = set(self._owned.context.delivered)
        assembler = self._ownership.peers.assembler(self._ownership.profile)
        for index, call in enumerate(self._calls):
            paths = touched_paths(call.arguments)
            for found in await assembler.ask(FindRules(cwd, paths)) if paths else ():
                if not isinstance(found, Injection):
                    self._emit(found)
                elif found.key not in delivered:
                    delivered.add(found.key)
                    output = self._outputs[index]
                    self._outputs[index] = replace(output, injected=(*output.injected, found))


def tool_context(ownership: Ownership, owned: Owned, deps: object) -> ToolContext[Any]:
    cwd = Path(owned.setup.cwd) if owned.setup.cwd else None
    return ToolContext(deps=deps, session_id=ownership.key.id, profile=ownership.profile.name, cwd=cwd)


def touched_paths(arguments: str) -> tuple[str, ...]:
    """The paths that a call names. Any word of a shell command may be one; those that are not find no rules."""
    try:
        given = orjson.loads(arguments)
    except orjson.JSONDecodeError:
        return ()
    if not isinstance(given, dict):
        return ()
    texts = {key: value for key, value in given.items() if isinstance(value, str)}
    paths = [texts[key] for key in ("path", "file_path", "workdir") if key in texts]
    named = islice(chain(paths, _shell_paths(texts.get("command", ""), texts.get("workdir", ""))), PATHS_PER_CALL)
    return tuple(dict.fromkeys(path for path in named if len(path) <= _PATH_CHARS))


def _shell_paths(command: str, folder: str) -> Iterator[str]:
    """Each word, from where the last `cd` led. Quotes may hold one name, or a command of their own."""
    previous = ""
    for match in _SHELL_WORD.finditer(command):
        quoted = match[1] or match[2] or ""
        word = quoted or re.sub(r"\\(.)", r"\1", match[3] or "")
        yield (path := os.path.join(folder, word))
        yield from _shell_paths(quoted, folder)
        folder, previous = path[:_PATH_CHARS] if previous in ("cd", "pushd") else folder, word


def with_unique_ids(message: AssistantMessage, used: set[str]) -> AssistantMessage:
    """Rename calls whose ID is missing or repeated: a provider would refuse every later request."""
    calls: dict[str, ToolCall] = {}
    for call in message.tool_calls:
        call_id, number = call.id, len(used)
        while not call_id or call_id in used or call_id in calls:
            number += 1
            call_id = f"call{number:05}"
        calls[call_id] = replace(call, id=call_id)
    return replace(message, tool_calls=tuple(calls.values())) if calls else message
