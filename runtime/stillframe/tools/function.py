"""A plain typed Python function as a tool: the schema comes from its signature, and arguments are validated."""

import contextvars
import inspect
import re
from collections.abc import Callable
from functools import partial
from typing import Any

import msgspec

from stillframe_actors.kernel import Workers
from stillframe_actors.ports.tools import Invocation, ToolOutput
from stillframe_actors.values.errors import ToolError, UsageError
from stillframe_actors.values.settings import Settings

from .results import to_json
from .signature import describe, from_json, split_parameters

CANCEL_GRACE_SECONDS = 2  # a thread cannot be cancelled, only waited for

_NAME = re.compile(r"[a-zA-Z0-9_-]{1,64}")


class FunctionTool:
    """A `ToolContext` parameter, or an `Invocation` for built-in tools, is filled in and left out of the schema."""

    def __init__(
        self,
        function: Callable[..., Any],
        workers: Workers,
        needs_approval: Callable[[Settings], bool] = lambda settings: False,
    ) -> None:
        self._function, self._workers, self._needs_approval = function, workers, needs_approval
        described = function.func if isinstance(function, partial) else function
        name = getattr(described, "__name__", "")
        if not callable(function) or not _NAME.fullmatch(name):
            raise UsageError(f"a tool must be a function named with up to 64 ASCII letters, digits or _: {function!r}")
        if inspect.isgeneratorfunction(described) or inspect.isasyncgenfunction(described):
            raise UsageError(f"the tool {name!r} is a generator: it must return its result")
        try:
            self._supplied, arguments = split_parameters(function, described)
            self._decoder: msgspec.json.Decoder[Any] = msgspec.json.Decoder(arguments, strict=False, dec_hook=from_json)
            self.spec = describe(name, arguments, inspect.getdoc(described) or "")
        except (TypeError, ValueError, NameError, NotImplementedError) as error:
            raise UsageError(f"the tool {name!r} has a signature that cannot be described: {error}") from error

    def needs_approval(self, settings: Settings) -> bool:
        return self._needs_approval(settings)

    async def run(self, arguments: str, invocation: Invocation) -> ToolOutput:
        given = msgspec.structs.asdict(decode_arguments(self._decoder, arguments))
        for name, kind in self._supplied.items():
            given[name] = invocation if kind is Invocation else invocation.context
        call = partial(self._function, **given)
        if inspect.iscoroutinefunction(self._function):
            result = call()
        else:
            result = await self._workers.run(contextvars.copy_context().run, call, grace=CANCEL_GRACE_SECONDS)
        if inspect.isawaitable(result):
            result = await result
        if isinstance(result, ToolOutput):
            return result
        return ToolOutput(result if isinstance(result, str) else to_json(result))


def decode_arguments(decoder: msgspec.json.Decoder[Any], arguments: str) -> Any:
    try:
        return decoder.decode(arguments.strip() or "{}")
    except (msgspec.DecodeError, RecursionError) as error:
        raise ToolError(f"Invalid arguments: {error}. The call was not run.") from None
