"""What a named agent is, apart from its Python tools and its settings. A profile is the person; this is the role."""

from msgspec import Struct


class Role(Struct, frozen=True, cache_hash=True):
    name: str
    instructions: str = ""
    description: str = ""
    delegates: tuple[tuple[str, str], ...] = ()  # the name and the description of each
    builtin_tools: tuple[str, ...] = ()
    skills: bool = True
    mcp_servers: bool = True
    public: bool = False  # a profile's key may name it
    problem: str | None = None  # why it cannot be used
