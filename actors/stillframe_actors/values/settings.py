"""A profile's configuration, as validated values. The runtime loads it; docs/config.md describes each key."""

import re
from functools import cached_property
from typing import Annotated, Any, Literal
from urllib.parse import urlsplit

import orjson
from msgspec import Meta, Struct
from msgspec.structs import astuple, replace

from .errors import ConfigError
from .events import Notice
from .keep_alive import KeepAlive
from .rates import Dollars, Price
from .roles import Role
from .snapshot import REVISION, ModelSpec
from .text import digest

Count = Annotated[int, Meta(ge=0, le=2**31)]
Size = Annotated[int, Meta(ge=1, le=2**31)]
Seconds = Annotated[float, Meta(gt=0)]

DEFAULT_WINDOW = 128_000
COMPRESS_AT_BYTES = 16 * 2**20  # of images and files; in base64 they grow by a third, and Anthropic takes 32 MB
PRICE_STEP_SHARE = 0.85  # leaves room for one more step of a turn, and for the summary request

# The servers whose quirks are known, by their domain.
SERVERS = {
    "api.anthropic.com": "anthropic",
    "api.openai.com": "openai",
    "openai.azure.com": "azure",
    "openrouter.ai": "openrouter",
    "api.deepseek.com": "deepseek",
    "generativelanguage.googleapis.com": "gemini",
    "api.groq.com": "groq",
    "api.mistral.ai": "mistral",
}


class ModelSettings(Struct, frozen=True):
    provider: str = ""
    default: str = ""
    base_url: str = ""
    api_key: str = ""
    api_mode: Literal["", "chat_completions", "anthropic_messages", "responses", "codex_responses"] = ""
    context_length: Size | None = None
    max_tokens: Size | None = None
    temperature: Annotated[float, Meta(ge=0)] | None = None
    extra_body: dict[str, Any] = {}
    extra_headers: dict[str, str] = {}
    max_concurrency: Size = 1000
    connect_timeout: Seconds = 10
    first_byte_timeout: Seconds = 300
    idle_timeout: Seconds = 120
    reasoning_effort: Literal["", "none", "minimal", "low", "medium", "high", "xhigh", "max"] = ""
    fallbacks: "tuple[ModelSettings, ...]" = ()
    price: Price | None = None

    @property
    def host(self) -> str:
        try:
            return urlsplit(self.base_url).hostname or ""
        except ValueError:
            return ""

    @property
    def hosted_by(self) -> str:
        """The known server that `base_url` points to, if any."""
        host = f".{self.host}"
        return next((name for domain, name in SERVERS.items() if host.endswith(f".{domain}")), "")

    @property
    def server(self) -> str:
        """Whose quirks apply. A named provider's apply to any URL, as a gateway in front of it needs."""
        return self.hosted_by or (self.provider if self.provider in (*SERVERS.values(), "simulator") else "")

    def __repr__(self) -> str:  # keys and headers stay out of logs and tracebacks
        return f"ModelSettings(provider={self.provider!r}, default={self.default!r})"


class MemorySettings(Struct, frozen=True):
    memory_enabled: bool = True
    user_profile_enabled: bool = True
    memory_char_limit: Size = 2200
    user_char_limit: Size = 1375
    write_approval: bool = False
    provider: str = "file"
    nudge_interval: Count = 10


class CompressionSettings(Struct, frozen=True):
    enabled: bool = True
    threshold: Annotated[float, Meta(gt=0, le=1)] = 0.5
    protect_last_n: Count = 20
    timeout: Seconds = 300


class CachingSettings(Struct, frozen=True):
    cache_ttl: Literal["5m", "1h"] = "5m"
    cold_wait: Annotated[float, Meta(ge=0)] = 10
    keep_alive: KeepAlive = "off"


class BudgetSettings(Struct, frozen=True):
    turn_usd: Dollars | None = None
    daily_usd: Dollars | None = None
    monthly_usd: Dollars | None = None

    @property
    def has_period(self) -> bool:
        return self.daily_usd is not None or self.monthly_usd is not None

    @property
    def is_set(self) -> bool:
        return self.has_period or self.turn_usd is not None

    def within(self, other: "BudgetSettings") -> "BudgetSettings":
        """The lower of each pair of budgets."""
        pairs = zip(astuple(self), astuple(other), strict=True)
        return BudgetSettings(*(min((limit for limit in pair if limit is not None), default=None) for pair in pairs))


class ContextSettings(Struct, frozen=True):
    on_drift: Literal["hold", "notify", "rebuild_when_cold", "rebuild"] = "hold"


class SessionSettings(Struct, frozen=True):
    persist: bool | None = None
    store: str | None = None
    retention_days: Size | None = None

    def __repr__(self) -> str:  # a database URL can hold a password
        return f"SessionSettings(persist={self.persist!r})"


class SkillSettings(Struct, frozen=True):
    external_dirs: tuple[str, ...] = ()
    disabled: tuple[str, ...] = ()
    template_vars: bool = True


class AgentSettings(Struct, frozen=True):
    max_turns: Size = 90
    api_max_retries: Count = 3
    tool_timeout: Seconds = 180
    hook_timeout: Seconds = 30


class Limits(Struct, frozen=True):
    """Read from the root's configuration when the runtime starts."""

    resident_sessions: Size = 10_000
    idle_seconds: Seconds = 900
    queued_turns: Size = 64
    tool_threads: Size = 64
    message_chars: Size = 2_000_000
    tool_result_chars: Size = 100_000
    shutdown_seconds: Annotated[float, Meta(ge=0)] = 5


class HermesSettings(Struct, frozen=True):
    """What the keys of a Hermes Agent configuration ask for, where no key of our own says the same."""

    system_prompt: str = ""
    denied_commands: tuple[str, ...] = ()  # glob patterns
    tools_off: tuple[tuple[str, str], ...] = ()  # built-in tools, each with the reason
    not_obeyed: tuple[Notice, ...] = ()  # keys that are set, each with what happens instead


class Loaded(Struct, frozen=True):
    """What loading the configuration found out. It is not itself configurable."""

    notices: tuple[Notice, ...] = ()
    variables: frozenset[str] = frozenset()  # named by `${...}` or `.env`, so possibly secret
    model_problem: str | None = None  # why no request can be made, and what to set
    fell_back: bool = False  # a file could not be used, so its last good text was
    price_step: int | None = None  # the prompt size at which the price rises, unless `compression.threshold` is set
    own_concurrency: bool = False  # the profile sets `model.max_concurrency` itself, so it shares the limit with none
    default_dialect: bool = False  # `model.api_mode` is not set
    store_problem: str | None = None  # why `sessions.store` cannot be opened
    hermes: HermesSettings = HermesSettings()
    agents: dict[str, "Settings"] = {}  # of a profile: each named agent's settings
    role: Role | None = None  # of a named agent


class Settings(Struct, frozen=True, dict=True):
    model: ModelSettings = ModelSettings()
    memory: MemorySettings = MemorySettings()
    compression: CompressionSettings = CompressionSettings()
    prompt_caching: CachingSettings = CachingSettings()
    budget: BudgetSettings = BudgetSettings()
    context: ContextSettings = ContextSettings()
    sessions: SessionSettings = SessionSettings()
    skills: SkillSettings = SkillSettings()
    agent: AgentSettings = AgentSettings()
    limits: Limits = Limits()
    context_file_max_chars: Size | None = None
    mcp_servers: dict[str, dict[str, Any]] = {}
    agents: dict[str, Any] = {}  # as given; see `for_agent`
    loaded: Loaded = Loaded()

    def __repr__(self) -> str:
        return f"Settings(model={self.model!r}, memory={self.memory!r})"

    def for_agent(self, name: str | None) -> "Settings":
        """A profile's settings, as this agent's `config` overlays them. None is the unnamed agent."""
        if name is None:
            return self
        own = self.loaded.agents.get(name)
        if own is None or own.loaded.role is None:
            raise ConfigError(f"{self.no_such_agent(name)}. Define it, or hand off with runtime.session(id, agent=...)")
        if own.loaded.role.problem:
            raise ConfigError(own.loaded.role.problem)
        return own

    def no_such_agent(self, name: str) -> str:
        return f"there is no agent {name[:100]!r}; the agents are: {', '.join(self.loaded.agents) or 'none'}"

    @property
    def persist(self) -> bool:
        return self.memory.memory_enabled if self.sessions.persist is None else self.sessions.persist

    @property
    def window(self) -> int:
        return self.model.context_length or DEFAULT_WINDOW

    @cached_property
    def compress_at(self) -> int:
        """The prompt size, in tokens, at which compression starts: earlier if the reply or a price step needs it."""
        room_for_reply = min(self.model.max_tokens or 0, self.window // 2)
        before_step = int(step * PRICE_STEP_SHARE) if (step := self.loaded.price_step) else self.window
        return min(int(self.window * self.compression.threshold), self.window - room_for_reply, before_step)

    @cached_property
    def file_chars(self) -> int:
        """How much of SOUL.md or a project file enters the prompt."""
        return self.context_file_max_chars or min(max(int(self.window * 0.24), 20_000), 500_000)

    @cached_property
    def model_spec(self) -> ModelSpec:
        """The part of these settings that a snapshot freezes."""
        model = self.model
        address = re.sub(r"(?<=//)[^/]*@|\?.*", "", model.base_url)  # a new password is not a new endpoint
        return ModelSpec(
            name=model.default,
            provider=model.provider,
            dialect=model.api_mode or "chat_completions",
            endpoint=digest(f"{model.provider} {address}")[:12],
            max_tokens=model.max_tokens,
            temperature=model.temperature,
            cache_ttl=self.prompt_caching.cache_ttl,
            extra_body=orjson.dumps(model.extra_body, option=orjson.OPT_SORT_KEYS).decode(),
            server=model.server,
            reasoning_effort=model.reasoning_effort,
            revision=REVISION,
        )

    @cached_property
    def fallbacks(self) -> "tuple[Settings, ...]":
        """These settings, with each fallback in the model's place."""
        return tuple(replace(self, model=model) for model in self.model.fallbacks)

    def model_spec_for(self, frozen: ModelSpec) -> ModelSpec:
        """The spec to compare a frozen one with. Revision 0 spoke Chat Completions to Azure, which is no drift."""
        live = self.model_spec
        if not frozen.revision and frozen.server == "azure" and self.loaded.default_dialect:
            return replace(live, dialect="chat_completions") if live.dialect == "responses" else live
        return live
