"""What a caller decides: the simulator's settings, and each reply."""

import math
from collections.abc import Callable, Mapping
from typing import Literal

from msgspec import Struct

from stillframe_actors.values.errors import UsageError

BYTES_PER_TOKEN = 4


class Question(Struct, frozen=True, kw_only=True):
    """A request, the same in every dialect."""

    model: str
    dialect: str
    purpose: str  # "turn", "summary" or "review" in process, and empty over HTTP
    system: str
    text: str  # of the last message, be it the user's words or tool results
    after_tool: bool
    tool_rounds: int  # since the user last wrote
    tools: tuple[str, ...]
    messages: int
    input_tokens: int
    digest: int  # of the prompt's content, and the same in every process


class Call(Struct, frozen=True):
    name: str
    arguments: Mapping[str, object] = {}


class Answer(Struct, frozen=True):
    """The text is labelled as the simulator's, and padded to `tokens`, unless the request asks for JSON."""

    text: str = ""
    tokens: int = 0
    calls: tuple[Call, ...] = ()
    thinking: str = ""


class SimulatorOptions(Struct, frozen=True, kw_only=True):
    cache: Literal["auto", "blocks", "off"] = "auto"
    capacity_blocks: int = 1_000_000
    block_tokens: int = 16
    context_window: int = 1_000_000

    first_token_seconds: float = 0
    seconds_per_input_token: float = 0  # that was not read from cache
    seconds_per_output_token: float = 0
    stream_chunks: int = 2  # and so the most sleeps that a request takes, a stall aside
    output_tokens: int = 0  # pads the default reply

    rate_limit_rate: float = 0
    overload_rate: float = 0
    stall_rate: float = 0
    cut_rate: float = 0
    stall_seconds: float = 30
    retry_after_seconds: float = 1
    seed: int = 0

    api_key: str | None = None  # without one, any key or none is accepted
    respond: Callable[[Question], Answer] | None = None

    def __post_init__(self) -> None:
        if self.cache not in ("auto", "blocks", "off"):
            raise UsageError(f"cache must be auto, blocks or off, not {self.cache!r}")
        for name in self.__struct_fields__:
            least = 1 if name in ("capacity_blocks", "block_tokens", "context_window", "stream_chunks") else 0
            value = getattr(self, name)
            if name != "seed" and isinstance(value, int | float) and not least <= value < math.inf:
                raise UsageError(f"{name} must be a finite number of at least {least}, not {value}")
        if self.fault_rate > 1 + 1e-9:
            raise UsageError(f"the four fault rates add up to {self.fault_rate:g}, which is more than 1")

    @property
    def fault_rate(self) -> float:
        return self.rate_limit_rate + self.overload_rate + self.stall_rate + self.cut_rate
