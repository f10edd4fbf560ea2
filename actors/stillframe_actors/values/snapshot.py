"""The frozen part of a session's context: everything that shapes a request, apart from history."""

import re
from functools import cached_property
from typing import Any

import msgspec
from msgspec import Struct

from .text import digest, estimate_tokens

# The names of sources, as drift, receipts and `reply.stale` give them. A project file goes by its own name.
SOUL = "SOUL.md"
MEMORY = "MEMORY.md"
USER = "USER.md"
INSTRUCTIONS = "instructions"
POLICY = "memory policy"
SKILLS = "skills"
TOOLS = "tools"
MODEL = "model"
EXTERNAL = "memory:"  # followed by the provider's name

# The values of `model.provider` that mean llama.cpp, Ollama or vLLM.
SELF_HOSTED = ("local", "llamacpp", "llama.cpp", "llama-cpp", "ollama", "vllm")

# A snapshot is always encoded as it was first sent, so a change to what requests carry by default takes a new revision.
REVISION = 1

_BLOCK_TAG = re.compile(r"<(?=\s*+/?\s*+memory\b)", re.IGNORECASE)


def is_memory(source: str) -> bool:
    return source in (MEMORY, USER) or source.startswith(EXTERNAL)


def memory_block(source: str, text: str) -> str:
    """Mark text as memory. The model and users write it, so it must not be able to close its block or open another."""
    about = {MEMORY: "your notes", USER: "the user"}.get(source, "recalled facts")
    return f'<memory source="{source}" about="{about}">\n{_BLOCK_TAG.sub("&lt;", text)}\n</memory>'


class ToolSpec(Struct, frozen=True):
    name: str
    description: str
    parameters: str  # a JSON Schema, in canonical encoding


def tools_digest(tools: tuple[ToolSpec, ...] | None) -> str:
    """Tells one set of a client's tools from another. It is empty for none."""
    return digest(msgspec.json.encode(tools)) if tools else ""


class ModelSpec(Struct, frozen=True, dict=True, omit_defaults=True):
    """The model, and the settings that shape its requests.

    A field that has a default is stored and listed only when it is set, so adding one changes no stored snapshot.
    """

    name: str
    provider: str
    dialect: str
    endpoint: str  # a digest: the URL itself is read live and never stored
    max_tokens: int | None
    temperature: float | None
    cache_ttl: str
    extra_body: str  # a JSON object, in canonical encoding
    server: str  # whose quirks apply, such as "openrouter"; empty for a server that is only known to be compatible
    reasoning_effort: str = ""
    revision: int = 0
    without: tuple[str, ...] = ()  # optional parts of a request that this endpoint has refused, such as "tools"

    @cached_property
    def claude(self) -> str:
        """The name of a Claude model as Anthropic spells it, whatever a gateway calls it. Empty for other models."""
        found = re.search(r"claude-[\w.-]+", self.name.lower())
        return found[0].replace(".", "-") if found else ""

    @cached_property
    def claude_version(self) -> tuple[int, ...]:
        """The version of a Claude model, such as (5, 5). Empty for other models."""
        found = re.search(r"-(\d{1,2})(?:-(\d{1,2}))?(?!\d)", self.claude)
        return (int(found[1]), int(found[2] or 0)) if found else ()

    @cached_property
    def gpt(self) -> tuple[int, ...]:
        """The version of a GPT model, such as (5, 6). Empty for other models."""
        found = re.search(r"\bgpt-(\d)(?:\.(\d+))?(?!\d)", self.name.lower())
        return (int(found[1]), int(found[2] or 0)) if found else ()

    @cached_property
    def takes_tools(self) -> bool:
        """False if `extra_body` removes the `tools` field, or the endpoint has refused it."""
        return "tools" not in self.without and msgspec.json.decode(self.extra_body).get("tools", []) is not None

    @cached_property
    def listing(self) -> str:
        """One line for each setting, for drift to compare. What no configuration can set is left out."""
        fields = msgspec.to_builtins(msgspec.structs.replace(self, revision=0, without=()))
        return "\n".join(f"{name}: {value}" for name, value in fields.items())


class Snapshot(Struct, frozen=True, dict=True, weakref=True, omit_defaults=True):
    """Holds nothing unique to one session, so sessions share it: in RAM, in the store and in the provider's cache."""

    model: ModelSpec
    tools: tuple[ToolSpec, ...]
    stable: str
    context: str
    volatile: str
    sources: dict[str, str]  # the text of each source that went in
    agent: str | None = None  # the named agent that it was made for
    client_tools: str = ""  # see `tools_digest`

    @property
    def tiers(self) -> tuple[str, ...]:
        """The system prompt's non-empty parts, most stable first."""
        return tuple(tier for tier in (self.stable, self.context, self.volatile) if tier)

    @property
    def has_memory(self) -> bool:
        return POLICY in self.sources

    def for_model(self, model: ModelSpec) -> "Snapshot":
        """The same prompt under other model settings, for one request. No session keeps it."""
        return msgspec.structs.replace(self, model=model, tools=self.tools if model.takes_tools else ())

    @cached_property
    def encoded(self) -> bytes:
        return msgspec.json.encode(self)

    @cached_property
    def digest(self) -> str:
        return digest(self.encoded)

    @cached_property
    def versions(self) -> dict[str, str]:
        return {name: self.version(name) for name in self.sources}

    def version(self, source: str) -> str:
        """A short digest of the source's text, or nothing if the source is absent."""
        return digest(self.sources[source])[:12] if source in self.sources else ""

    @cached_property
    def tokens(self) -> int:
        return sum(map(estimate_tokens, (*self.tiers, self.sources.get(TOOLS, ""))))

    @cached_property
    def wire(self) -> dict[str, Any]:
        """Where the dialect keeps its encoding of this snapshot, made once for all sessions that share it."""
        return {}
