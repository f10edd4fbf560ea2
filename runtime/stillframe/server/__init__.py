"""Sessions over HTTP, as one ASGI app. It needs the `server` extra."""

from .app import create_app

__all__ = ["create_app"]
