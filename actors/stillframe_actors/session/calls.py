"""One message's tool calls: deciding which may run, and running those in parallel."""

import logging
from pathlib import Path
from typing import Any

import anyio
from msgspec.structs import replace

from ..messages import Decision, FindRules, Sources
from ..ports.hooks import Approval, Defer, ToolRequest, pass_on_if_real
from ..ports.store import Lease, Setup
from ..ports.tools import ClientTool, Delegate, External, Invocation, Tool, ToolContext, ToolOutput
from ..values.context import Context
from ..values.errors import ToolError
from ..values.events import Emit, Notice, ToolFinished, ToolStarted
from ..values.position import OpenCall, Position, answered_ticket
from ..values.text import clean, shorten
from ..values.transcript import Injection
from .delegation import Delegation
from .ownership import Ownership
from .paths import touched_paths

PARALLEL_CALLS = 64

log = logging.getLogger("stillframe")


class ToolCalls:
    """Approves and runs the calls of one position. It commits nothing: the turn loop saves what it returns."""

    def __init__(
        self,
        ownership: Ownership,
        lease: Lease,
        setup: Setup,
        context: Context,
        sources: Sources,
        deps: object,
        emit: Emit,
        position: Position,
        delegation: Delegation | None = None,
        only: str | None = None,
    ) -> None:
        """With `only`, as in a review, every other tool is refused and no call can wait."""
        self._ownership, self._setup, self._context, self._sources = ownership, setup, context, sources
        self._emit, self._position, self._only, self._lease = emit, position, only, lease
        self._delegation = delegation
        self._tool_context = tool_context(ownership, setup, deps)
        self._hooks = ownership.peers.hooks["approve_tool"]
        # In characters: a quarter of the window at most, so that one result cannot fill it.
        self._limit = min(ownership.peers.limits.tool_result_chars, sources.settings.window)
        self._spare = sources.settings.window  # for results that are longer than their share

    @property
    def ask_first(self) -> bool:
        """Whether there are hooks to ask, which may take any time."""
        return bool(self._hooks)

    async def screen(self, calls: tuple[OpenCall, ...]) -> tuple[OpenCall, ...]:
        """Decide for each call whether it runs, is refused, or waits for the host. None of them starts."""
        screened = list(calls)

        async def ask_hooks(index: int) -> None:
            screened[index] = await self._ask_hooks(calls[index])

        for first in range(0, len(calls) if self._hooks else 0, PARALLEL_CALLS):
            async with anyio.create_task_group() as tasks:
                for index in range(first, min(first + PARALLEL_CALLS, len(calls))):
                    tasks.start_soon(ask_hooks, index)
        return tuple([await self._with_unused_id(self._if_external(call)) for call in screened])

    def reject(self, calls: tuple[OpenCall, ...], reason: str) -> tuple[OpenCall, ...]:
        return tuple(self._settle(call, ToolOutput(reason, is_error=True)) for call in calls)

    def decide(self, calls: tuple[OpenCall, ...], decision: Decision) -> tuple[OpenCall, ...]:
        """Apply the host's decision to the waiting call that it names."""

        def apply(call: OpenCall) -> OpenCall:
            if call.child:  # the decision is for one of its calls
                return replace(call, needs=None, approved=True)
            if not decision.allow:
                return self._settle(call, ToolOutput(_refusal(decision.reason), is_error=True))
            if decision.result is not None:
                return self._settle(call, ToolOutput(decision.result, images=decision.images))
            return self._if_external(replace(call, needs=None, approved=True))

        return tuple(apply(call) if call.awaits(decision.call_id) else call for call in calls)

    async def run(self, calls: list[OpenCall]) -> None:
        """Run the calls that are ready. Each is replaced in the list as soon as it has its result, or waits."""
        ready = [index for index, call in enumerate(calls) if call.ready]

        async def run_one(index: int) -> None:
            call = calls[index].call
            if not calls[index].child:
                self._emit(ToolStarted(call.id, call.name, call.arguments))
            outcome = await self._output(calls[index])
            calls[index] = outcome if isinstance(outcome, OpenCall) else self._finish(calls[index], outcome)

        for first in range(0, len(ready), PARALLEL_CALLS):
            async with anyio.create_task_group() as tasks:
                for index in ready[first : first + PARALLEL_CALLS]:
                    tasks.start_soon(run_one, index)
        if self._setup.cwd and not self._only:
            await self._attach_rules(self._setup.cwd, calls)

    async def _ask_hooks(self, open_call: OpenCall) -> OpenCall:
        """Ask each approval hook, with no timeout, since a person may be slow. A refusal or a failure beats `Defer`."""
        call, deferred = open_call.call, False
        try:
            sensitive = self._find(open_call).needs_approval(self._sources.settings)
        except ToolError as error:
            return self._settle(open_call, ToolOutput(str(error), is_error=True))
        request = ToolRequest(context=self._tool_context, name=call.name, arguments=call.arguments, sensitive=sensitive)
        for hook in self._hooks:
            match await hook.call(request, (Approval, Defer), None):
                case Notice() as failure:
                    self._emit(failure)
                    refusal = "The call was not run, because it could not be approved."
                    return self._settle(open_call, ToolOutput(refusal, is_error=True))
                case Approval(allow, reason) if not allow:
                    return self._settle(open_call, ToolOutput(_refusal(reason), is_error=True))
                case Approval():
                    open_call = replace(open_call, approved=True)
                case Defer():
                    deferred = True
        if deferred and (self._only or self._setup.transient):
            return self._settle(open_call, ToolOutput(_refusal("Nobody is there to approve it."), is_error=True))
        return replace(open_call, needs="approval", approved=False) if deferred else open_call

    def _if_external(self, call: OpenCall) -> OpenCall:
        """Make a call to an external tool wait for its result, unless the session ends with this request."""
        try:
            tool = self._find(call) if call.ready else None
        except ToolError:
            return call  # running it reports the cause
        if isinstance(tool, ClientTool):
            return replace(call, needs="result", client=True)
        return replace(call, needs="result") if isinstance(tool, External) and not self._setup.transient else call

    async def _with_unused_id(self, call: OpenCall) -> OpenCall:
        """Give a waiting call an ID that no other has had, or a decision on an earlier one would answer it too.

        Models repeat an ID once it has left their context.
        """
        call_id, waiting = call.call.id, {other.call.id for _, other in self._position.late}
        if call.needs and (call_id in waiting or (await self._ownership.standing(answered_ticket(call_id).id)).record):
            return replace(call, call=replace(call.call, id=f"{call_id}-{self._context.end}"))
        return call

    async def _output(self, open_call: OpenCall) -> ToolOutput | OpenCall:
        call, settings, profile = open_call.call, self._sources.settings, self._ownership.profile
        try:
            snapshot, tool = self._context.snapshot, self._find(open_call)
            given = self._tool_context, profile, settings, snapshot, self._limit, open_call.approved, self._lease
            if isinstance(tool, Delegate) and self._delegation:  # its own requests and calls have their time limits
                return await self._delegation.run(open_call)
            with anyio.move_on_after(settings.agent.tool_timeout) as timeout:
                invocation = Invocation(*given, made_by="review" if self._only else "agent", timeout=timeout)
                return await tool.run(call.arguments, invocation)
            return ToolOutput(f"The tool timed out after {settings.agent.tool_timeout:g} s.", is_error=True)
        except ToolError as error:
            return ToolOutput(str(error), is_error=True)
        except BaseException as error:  # its text may hold secrets, so the model does not get it
            await pass_on_if_real(error)
            log.exception("the tool %r failed", call.name)
            self._emit(Notice(f"tool:{call.name}", f"the tool {call.name!r} raised {type(error).__name__}"))
            return ToolOutput("The tool failed with an internal error.", is_error=True)

    def _find(self, call: OpenCall) -> Tool:
        """The tool, if the model was offered it and may still use it. An approved call was offered when it was made."""
        name, offered = call.call.name, [spec.name for spec in self._context.snapshot.tools]
        if name not in offered and not call.approved:
            raise ToolError(f"There is no tool named {name!r}. The tools are: {', '.join(offered) or 'none'}.")
        if self._only and name != self._only:
            raise ToolError(f"Only the {self._only} tool can be used now.")
        if name not in self._sources.tools.by_name:
            raise ToolError(f"The tool {name!r} is no longer available.")
        return self._sources.tools.by_name[name]

    def _settle(self, call: OpenCall, output: ToolOutput) -> OpenCall:
        """Give a result to a call that does not run here. It still has both of its events."""
        self._emit(ToolStarted(call.call.id, call.call.name, call.call.arguments))
        return self._finish(call, output)

    def _finish(self, call: OpenCall, output: ToolOutput) -> OpenCall:
        name = call.call.name
        limit = self._limit if self._only else self._result_limit(len(output.text))
        if len(output.text) > limit:
            self._emit(Notice(f"tool:{name}", f"its result was cut to {limit:,} characters"))
        text = clean(shorten(output.text, limit, "this result"))
        self._emit(ToolFinished(call.call.id, name, text, output.is_error))
        if output.saved and self._only:
            self._emit(output.saved)
        return call.finished(text, output.is_error, injected=output.injected, images=output.images)

    def _result_limit(self, length: int) -> int:
        """The characters that a result may have. All of them fit half the window, as no summary can shrink them."""
        share = self._sources.settings.window // max(len(self._position.calls), 1)
        limit = min(self._limit, share + self._spare)
        self._spare -= max(min(length, limit) - share, 0)
        return limit

    async def _attach_rules(self, cwd: str, calls: list[OpenCall]) -> None:
        """Give each nested context file to the first call that touched its folder."""
        given = (item.key for call in calls if call.result for item in call.result.injected if item.kind == "rules")
        delivered = self._context.delivered.union(given)
        assembler = self._ownership.peers.assembler(self._ownership.profile)
        for index, call in enumerate(calls):
            paths = touched_paths(call.call.arguments) if call.result else ()
            for found in await assembler.ask(FindRules(cwd, paths)) if paths else ():
                if not isinstance(found, Injection):
                    self._emit(found)
                elif found.key not in delivered and (result := calls[index].result):
                    delivered.add(found.key)
                    calls[index] = replace(call, result=replace(result, injected=(*result.injected, found)))


def _refusal(reason: str) -> str:
    return f"The call was not approved. {reason}".strip()


def tool_context(ownership: Ownership, setup: Setup, deps: object) -> ToolContext[Any]:
    cwd = Path(setup.cwd) if setup.cwd else None
    session_id = setup.host_id(ownership.key.id)
    return ToolContext(deps=deps, session_id=session_id, profile=ownership.profile.name, cwd=cwd, agent=setup.agent)
