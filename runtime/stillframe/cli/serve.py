"""`stillframe serve`"""

import importlib
import ipaddress
import logging
import os
import sys
from pathlib import Path
from typing import Any

import click

from stillframe_actors.values.errors import UsageError

from ..config.loader import ConfigLoader
from ..runtime import Runtime
from .common import ROOT_NAME, home_option, locate, printable
from .output import warn

_COUNT = click.IntRange(min=1)


@click.command()
@home_option
@click.option(
    "--app", "target", metavar="MODULE:NAME", help="Serve this Runtime, with its own home, Python tools and hooks."
)
@click.option("--host", default="127.0.0.1", show_default=True, help="The address to listen on.")
@click.option("--port", type=click.IntRange(0, 65535), default=8642, show_default=True, help="0 takes a free one.")
@click.option(
    "--profile-keys",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="A YAML file of `PROFILE: KEY` lines. Each key reaches only its profile. Edits apply at once.",
)
@click.option("--cors-origin", metavar="ORIGIN", multiple=True, help="Let pages from this origin call the API.")
@click.option("--max-requests", type=_COUNT, metavar="N", help="Open at once; more get 503.  [default: 8000]")
@click.option("--max-profile-requests", type=_COUNT, metavar="N", help="For one profile's keys.  [default: 256]")
@click.option("--max-body-bytes", type=_COUNT, metavar="N", help="A larger body gets 413.  [default: 8388608]")
@click.option(
    "--drain-seconds",
    type=click.IntRange(0, 86_400),
    metavar="N",
    default=25,
    show_default=True,
    help="How long running turns get after SIGTERM.",
)
@click.option(
    "--backend",
    type=click.Choice(["asyncio", "trio"]),
    default="asyncio",
    show_default=True,
    help="asyncio runs uvicorn, and trio runs Hypercorn.",
)
def command(
    home: Path | None,
    target: str | None,
    host: str,
    port: int,
    profile_keys: Path | None,
    cors_origin: tuple[str, ...],
    drain_seconds: int,
    backend: str,
    **limits: Any,
) -> None:
    """Serve sessions over HTTP, with the inspector.

    The owner's key is $STILLFRAME_API_KEY, or that name in the home's .env. With no key, one is made and printed.
    """
    try:
        from ..server import create_app, keys, process
    except ModuleNotFoundError as error:
        raise click.ClickException("serve needs an extra: pip install 'stillframe[server]'") from error

    root: Path | None
    if target is None:
        root, chosen = locate(home, click.get_current_context().meta.get("stillframe.profile"))
        unusable = ConfigLoader((), in_process=False).load((root,), None).loaded.model_problem
        runtime = Runtime(root)
    elif click.get_current_context().get_parameter_source("home") is click.core.ParameterSource.COMMANDLINE:
        raise click.UsageError("--app brings its own home, so leave out --home")
    else:
        runtime, chosen, unusable = _import_runtime(target), None, None
        root = runtime._options.home
    by_profile = keys.read_profile_keys(profile_keys) if profile_keys else {}
    if ROOT_NAME in by_profile:  # it would be a second profile of that name, which no command could reach
        raise UsageError(f"{profile_keys}: {ROOT_NAME!r} is the root profile, which only the owner's key reaches")
    listener = process.listen(host, port)
    app = create_app(
        runtime,
        api_key=keys.find_owner_key(root) if root else None,
        profile_keys=profile_keys,
        cors_origins=cors_origin,
        **{name: value for name, value in limits.items() if value is not None},
    )
    address, port = listener.getsockname()[:2]
    url = f"http://[{address}]:{port}" if ":" in address else f"http://{address}:{port}"

    def ready() -> None:
        click.echo(f"Serving {printable(target or str(root))} at {url}\nThe inspector is at {url}/inspector")
        if not ipaddress.ip_address(address).is_loopback:
            warn("keys and conversations cross the network in the clear; put TLS in front.")
        if chosen is not None:
            warn(f"the owner's key reaches the root profile, not {chosen!r}, unless a request has ?profile=NAME")
        if unusable:  # not an error: a profile may have a model of its own
            warn(f"the root profile can take no turn: {unusable}")

    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    logging.getLogger("stillframe").setLevel(logging.WARNING)  # there is no terminal here to print notices on
    logging.getLogger("stillframe.server").setLevel(logging.INFO)
    process.run(lambda: process.serve(runtime, app, listener, backend, drain_seconds, ready), backend)


def _import_runtime(target: str) -> Runtime:
    """Import from the current folder too, as uvicorn does. An error in the module itself keeps its traceback."""
    module, _, name = target.partition(":")
    if not all(part.isidentifier() for part in (*module.split("."), name)):
        raise UsageError(f"--app takes MODULE:NAME, such as shop.agent:runtime, not {target!r}")
    sys.path.insert(0, os.getcwd())
    try:
        found = getattr(importlib.import_module(module), name, None)
    except ModuleNotFoundError as error:
        raise UsageError(f"--app: {error}") from error
    if not isinstance(found, Runtime):
        raise UsageError(f"--app: {module} has no Runtime named {name!r}")
    return found
