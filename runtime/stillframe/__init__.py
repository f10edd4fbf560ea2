"""Stillframe: an agent runtime that keeps durable state, model context and provider cache apart.

async with Runtime(home="my-home") as runtime:
    session = await runtime.session("support-42", profile="alice")
    reply = await session.send("Hello")

The public surface is the names in `_exports` and the modules `events`, `hooks`, `testing`, `simulator` and `server`.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ._exports import *  # noqa: F403
else:  # loaded on first use, so that `stillframe --help` need not wait for the runtime

    def __getattr__(name: str) -> object:
        if name[:1].isupper() or name == "__all__":  # any other name is a submodule, or nothing
            exports = import_module("._exports", __name__)
            globals().update({key: getattr(exports, key) for key in (*exports.__all__, "__all__")})
        if name not in globals():
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return globals()[name]

    def __dir__() -> list[str]:
        return list(__getattr__("__all__"))
