"""Reading a request body as a provider would, in any of the three dialects. It shares no code with the encoders."""

from collections.abc import Iterator
from itertools import takewhile
from typing import Any

import orjson

_CACHE_MARKERS = ("cache_control", "prompt_cache_breakpoint")
_SYSTEM_ROLES = ("system", "developer")


class Body:
    def __init__(self, raw: bytes) -> None:
        self.raw = raw
        self._head: dict[str, Any] = _unmarked(orjson.loads(raw))
        self._items: list[dict[str, Any]] = self._head.pop("messages", None) or self._head.pop("input")
        self._opening = list(takewhile(lambda item: item.get("role") in _SYSTEM_ROLES, self._items))

    @property
    def system(self) -> str:
        return "\n".join(_strings([self._head.get("system"), self._head.get("instructions"), self._opening]))

    @property
    def history(self) -> str:
        """All that follows the system prompt, apart from the model's own words, since it may repeat anything."""
        given = [item for item in self._items[len(self._opening) :] if item.get("role") != "assistant"]
        return "\n".join(_strings([item for item in given if item.get("type") != "function_call"]))

    @property
    def tools(self) -> list[str]:
        return [tool.get("function", tool)["name"] for tool in self._head.get("tools", ())]

    def extends(self, earlier: "Body") -> bool:
        """Whether this is the earlier request and more, down to the order of keys, cache markers aside."""
        shared = self._items[: len(earlier._items)]
        return orjson.dumps([self._head, shared]) == orjson.dumps([earlier._head, earlier._items])


def _unmarked(value: Any) -> Any:
    if isinstance(value, list):
        return [_unmarked(item) for item in value]
    if not isinstance(value, dict):
        return value
    value = {key: _unmarked(item) for key, item in value.items() if key not in _CACHE_MARKERS}
    # A marker needs a block to sit on, so a marked string is sent as one text block.
    match value.get("content"):
        case [{"type": "text" | "input_text", "text": text}]:
            value["content"] = text
    return value


def _strings(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _strings(item)
