"""`stillframe simulate`."""

import signal
from collections.abc import Callable
from itertools import count
from typing import Any

import anyio
import click

from ..audit.listener import Listener
from ..audit.report import Report
from ..simulator import Simulator, SimulatorOptions, serve
from .miss_log import miss_log

_Command = Callable[..., None]

_DEFAULTS = SimulatorOptions(stream_chunks=16)
_COUNT, _SECONDS, _SHARE = click.IntRange(1), click.FloatRange(0), click.FloatRange(0, 1)


def _option(name: str, kind: Any, metavar: str, text: str) -> Callable[[_Command], _Command]:
    default = getattr(_DEFAULTS, name.replace("-", "_"))
    return click.option(f"--{name}", type=kind, metavar=metavar, default=default, show_default=True, help=text)


@click.command()
@click.option("--host", default="127.0.0.1", show_default=True, help="The address to listen on.")
@click.option("--port", type=click.IntRange(0, 65535), default=8089, show_default=True, help="0 takes a free one.")
@click.option("--api-key", metavar="KEY", help="Refuse requests without this key.")
@_option("cache", click.Choice(["auto", "blocks", "off"]), "auto|blocks|off", "auto follows each request's model.")
@_option("capacity-blocks", _COUNT, "N", "Blocks, or breakpoints, that the cache holds.")
@_option("block-tokens", _COUNT, "N", "Tokens in a block.")
@_option("context-window", _COUNT, "N", "The longest prompt, in tokens.")
@_option("first-token-seconds", _SECONDS, "S", "The least time to the first token.")
@_option("seconds-per-input-token", _SECONDS, "S", "Added for each token not read from cache.")
@_option("seconds-per-output-token", _SECONDS, "S", "The pace of the reply.")
@_option("output-tokens", click.IntRange(0, 1_000_000), "N", "Pad replies to this size.")
@_option("stream-chunks", _COUNT, "N", "The most chunks that a stream comes in.")
@_option("rate-limit-rate", _SHARE, "P", "The share of requests that get 429.")
@_option("overload-rate", _SHARE, "P", "The share that get 529, or OpenAI's 503.")
@_option("stall-rate", _SHARE, "P", "The share that stall after the first token.")
@_option("cut-rate", _SHARE, "P", "The share that are cut after the first token.")
@_option("stall-seconds", _SECONDS, "S", "How long a stall lasts.")
@_option("retry-after-seconds", _SECONDS, "S", "What a 429 asks the client to wait.")
@_option("seed", int, "N", "Decides which requests fail.")
def command(host: str, port: int, **options: Any) -> None:
    """Run a provider simulator with a prompt cache, until Ctrl-C.

    It speaks Chat Completions, Responses and Anthropic Messages. No model is behind it. Each cache miss that lost
    tokens is logged with its cause.
    """
    given = SimulatorOptions(**options)
    if given.cache == "off":  # every request misses, and there is nothing to explain
        anyio.run(_run, Simulator(given), host, port)
        return
    report, numbers = Report(given), count(1)
    with miss_log() as log:
        anyio.run(_run, Listener(lambda line: log(report.add(next(numbers), line)), given), host, port)


async def _run(simulator: Simulator, host: str, port: int) -> None:
    with anyio.open_signal_receiver(signal.SIGINT, signal.SIGTERM) as signals:
        async with serve(simulator, host, port) as address:
            click.echo(f"Simulating a provider at {address}/v1")
            click.echo(f"  OPENAI_BASE_URL={address}/v1\n  ANTHROPIC_BASE_URL={address}")
            await anext(signals)
