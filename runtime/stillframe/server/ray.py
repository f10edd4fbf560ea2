"""The same app on Ray Serve: `serve run stillframe.server.ray:app home=PATH replicas=2`. It needs the `ray` extra.

Ray keeps the replicas alive and sends one X-Session-Id to one of them. That only saves reloads: it is the epoch in
the store that keeps a session correct when it moves.
"""

from pathlib import Path
from typing import Annotated, Any

import click
import msgspec
from ray import serve
from ray.serve.config import RequestRouterConfig
from starlette.applications import Starlette

from stillframe_actors.values.errors import ConfigError, StillframeError

from ..config.loader import ConfigLoader
from ..runtime import Runtime
from ..store.backends import is_postgres
from . import keys
from .app import create_app
from .host import MAX_REQUESTS

__all__ = ["app"]


class _Arguments(msgspec.Struct, forbid_unknown_fields=True):
    home: str
    replicas: Annotated[int, msgspec.Meta(ge=1)] = 2
    profile_keys: str | None = None


def app(args: dict[str, Any]) -> Any:
    """Ray's application builder. Every node needs the home, and the file of keys if any, at the same path."""
    try:
        given = msgspec.convert(args, _Arguments, strict=False)
        home = Path(given.home).expanduser().absolute()
        profile_keys = Path(given.profile_keys).expanduser().absolute() if given.profile_keys else None
        _replica(home, profile_keys)  # so that a mistake is named here, and not in the log of each replica
    except msgspec.ValidationError as error:
        raise click.ClickException(f"expected home=PATH [replicas=N] [profile_keys=FILE]: {error}") from None
    except StillframeError as error:
        raise click.ClickException(str(error)) from None
    deployment = serve.deployment(
        serve.ingress(lambda: _replica(home, profile_keys))(type("Stillframe", (), {})),
        num_replicas=given.replicas,
        max_ongoing_requests=MAX_REQUESTS,
        health_check_period_s=1,
        health_check_timeout_s=3,
        graceful_shutdown_timeout_s=25,
        logging_config={"enable_access_log": False},  # paths hold session IDs, and erasure would not reach them
        request_router_config=RequestRouterConfig(
            request_router_class="ray.serve.experimental.consistent_hash_router.ConsistentHashRouter",
            request_router_kwargs={"num_fallback_replicas": 0},
        ),
    )
    return deployment.bind()


def _replica(home: Path, profile_keys: Path | None) -> Starlette:
    """Make one replica's app. Keys are read on each node, so they never travel through Ray."""
    settings = ConfigLoader((), in_process=False).load((home,), None)
    if not is_postgres(settings.sessions.store) or settings.memory.provider != "postgres":
        needed = "a postgresql:// URL in sessions.store, and memory.provider: postgres"
        raise ConfigError(f"{home / 'config.yaml'}: replicas need {needed}")
    api_key = keys.find_owner_key(home)
    if not api_key and not profile_keys:
        raise ConfigError(f"set {keys.VARIABLE} in {home / '.env'}, or each replica would make up a key of its own")
    return create_app(Runtime(home), api_key=api_key, profile_keys=profile_keys)
