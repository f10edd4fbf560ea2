"""A plain typed Python function as a tool: the schema comes from its signature, and arguments are validated."""

import contextvars
import inspect
import math
import re
from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

import anyio
import msgspec

from stillframe_actors.kernel import SharedWorkers
from stillframe_actors.ports.tools import Invocation, ToolOutput
from stillframe_actors.values.errors import ToolError, UsageError
from stillframe_actors.values.settings import Settings
from stillframe_actors.values.snapshot import ToolSpec

from .results import to_output
from .signature import Signature
from .typed import UNDESCRIBABLE

CANCEL_GRACE_SECONDS = 2  # a thread cannot be cancelled, only waited for
QUEUE_TIMEOUTS = 10  # a call waits for a thread for this many times `agent.tool_timeout`

TOOL_NAME = re.compile(r"[a-zA-Z0-9_-]{1,64}")


class FunctionTool:
    """Runs a function for the model. A `ToolContext` or `Invocation` parameter is filled in, not described."""

    def __init__(
        self,
        function: Callable[..., Any],
        workers: SharedWorkers,
        needs_approval: Callable[[Settings], bool] = lambda settings: False,
    ) -> None:
        self._function, self._workers, self._needs_approval = function, workers, needs_approval
        described = function.func if isinstance(function, partial) else function
        name = getattr(described, "__name__", "")
        if not callable(function) or not TOOL_NAME.fullmatch(name):
            raise UsageError(f"a tool must be a function named with up to 64 ASCII letters, digits or _: {function!r}")
        if inspect.isgeneratorfunction(described) or inspect.isasyncgenfunction(described):
            raise UsageError(f"the tool {name!r} is a generator: it must return its result")
        try:
            self._signature = Signature(function, described)
            self.spec = self._signature.spec()
        except UNDESCRIBABLE as error:
            raise UsageError(f"the tool {name!r} has a signature that cannot be described: {error}") from error

    @cached_property
    def former_spec(self) -> ToolSpec:
        return self._signature.former_spec()

    def needs_approval(self, settings: Settings) -> bool:
        return self._needs_approval(settings)

    async def run(self, arguments: str, invocation: Invocation) -> ToolOutput:
        given = msgspec.structs.asdict(decode_arguments(self._signature.arguments.decode, arguments))
        for name, kind in self._signature.supplied.items():
            given[name] = invocation if kind is Invocation else invocation.context
        call = partial(self._function, **given)
        if inspect.iscoroutinefunction(self._function):
            result = call()
        else:
            result = await self._run_in_thread(partial(contextvars.copy_context().run, call), invocation)
        if inspect.isawaitable(result):
            result = await result
        return to_output(result)

    async def _run_in_thread(self, call: Callable[[], Any], invocation: Invocation) -> Any:
        """Wait for this profile's turn at a thread. The call's timeout starts only then."""
        timeout, seconds = invocation.timeout or anyio.CancelScope(), invocation.settings.agent.tool_timeout
        not_run = ToolError(f"No thread became free in {seconds * QUEUE_TIMEOUTS:g} s. The call was not run.")

        def start_timeout() -> None:
            if queued.cancel_called:
                raise not_run
            queued.deadline, timeout.deadline = math.inf, anyio.current_time() + seconds

        timeout.deadline = math.inf
        with anyio.move_on_after(seconds * QUEUE_TIMEOUTS) as queued:
            return await self._workers.run_for(invocation.profile.key, call, CANCEL_GRACE_SECONDS, start_timeout)
        raise not_run


def decode_arguments(decode: Callable[[str], Any], arguments: str) -> Any:
    try:
        return decode("{}" if arguments.strip() in ("", "null") else arguments)
    except (msgspec.DecodeError, RecursionError) as error:
        raise ToolError(f"Invalid arguments: {error}. The call was not run.") from None
