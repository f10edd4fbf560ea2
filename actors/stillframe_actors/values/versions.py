"""What is recorded of a source in place of its text, so that a replay can tell when it changed and by how much."""

from collections.abc import Iterable, Mapping

from msgspec import Struct

from .text import digest, estimate_tokens


class Version(Struct, frozen=True, array_like=True, gc=False):
    """The default is a source that is absent."""

    digest: str = ""
    tokens: int = 0


def versions(names: Iterable[str], texts: Mapping[str, str]) -> dict[str, Version]:
    return {
        name: Version(digest(texts[name])[:12], estimate_tokens(texts[name])) if name in texts else Version()
        for name in names
    }
