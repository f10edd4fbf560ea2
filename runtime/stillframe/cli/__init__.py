"""The `stillframe` command. Each subcommand is `command` in the module of its name, imported only when run."""

import importlib
import io
import sys
from typing import Any

import click

from stillframe_actors.values.errors import StillframeError

from .common import home_option, printable, profile_option

_COMMANDS = {
    "lab": "See disk, model context and provider cache drift apart.",
    "chat": "Talk to the agent.",
    "status": "Show what a new session would be given, and any problems.",
    "memory": "Show, edit or revert USER.md and MEMORY.md.",
    "profile": "List, create, choose, configure, export or delete profiles.",
    "sessions": "List, show, explain, export or delete sessions.",
    "forget": "Erase words from all that is kept on a profile.",
    "usage": "Show what was spent, and what cache misses added.",
    "backup": "Copy the database while it is in use.",
    "serve": "Serve sessions over HTTP, with the inspector.",
    "simulate": "Run a provider simulator with a prompt cache.",
    "loadtest": "Measure hit rate, latency and cost for a workload.",
    "audit": "Say why any program's requests miss the cache, and what to change.",
}


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return importlib.import_module(f"{__name__}.{cmd_name}").command if cmd_name in _COMMANDS else None

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        if args[0] not in _COMMANDS and not ctx.resilient_parsing:
            import difflib

            for nearest in difflib.get_close_matches(args[0], _COMMANDS, n=1):
                ctx.fail(f"No such command {args[0]!r}. Did you mean {nearest!r}?")
        return super().resolve_command(ctx, args)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(list(_COMMANDS.items()))

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except StillframeError as error:
            raise _failure(str(error)) from error
        except BrokenPipeError:  # click ends quietly on this one
            raise
        except OSError as error:
            where = f"{error.filename}: " if error.filename else ""
            raise _failure(f"{where}{error.strerror or error}") from error


def _failure(message: str) -> click.ClickException:
    return click.ClickException(printable(message).replace("\n", "\\n"))


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="stillframe")
@home_option
@profile_option
def main(**inherited: object) -> None:
    """An agent runtime that keeps durable state, model context and provider cache apart."""
    import logging

    logging.getLogger("stillframe").setLevel(logging.ERROR)  # warnings are also notices, which commands print
    logging.getLogger("mcp").setLevel(logging.CRITICAL)  # it logs a traceback for any banner that a server prints
    sys.stdin = sys.stdin or io.StringIO()  # it is None if the caller closed it
    if isinstance(sys.stdout, io.TextIOWrapper):  # a reply may hold characters that the terminal's encoding lacks
        sys.stdout.reconfigure(errors="backslashreplace")
