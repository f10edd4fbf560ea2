"""`stillframe chat`."""

import shlex
from pathlib import Path

import click

from stillframe_actors.values.errors import UsageError

from ...runtime import Runtime
from ..common import Place, current_folder, home_option, profile_option
from ..homes import WORKSPACE_TOOLS, cwd_option, find, run_in_home
from ..models import Flags, choose, model_options
from ..output import note
from .approval import Approver
from .conversation import Conversation
from .loop import converse
from .screen import Screen

_LATEST = "\0"  # no argument can hold this
_ASKING_TOOLS = ("write_file", "patch", "terminal", "memory")


def _tool_that_asks(name: str) -> str:
    if name not in _ASKING_TOOLS and not name.startswith("mcp__"):
        raise ValueError(f"{name!r} is not one of {', '.join(_ASKING_TOOLS)} or mcp__SERVER__TOOL.")
    return name


@click.command()
@click.option("-q", "--query", metavar="TEXT", help="Take one turn and exit. With -, standard input is the text.")
@click.option(
    "-r", "--resume", metavar="[ID]", is_flag=False, flag_value=_LATEST, help="Go on with a session, or the latest."
)
@click.option("--agent", metavar="NAME", help="One of the agents in config.yaml. With --resume, it takes over.")
@click.option(
    "--allow",
    type=_tool_that_asks,
    metavar="TOOL",
    multiple=True,
    help=f"Run this tool without asking: {', '.join(_ASKING_TOOLS)} or mcp__SERVER__TOOL.",
)
@cwd_option
@model_options
@home_option
@profile_option
def command(
    query: str | None,
    resume: str | None,
    agent: str | None,
    allow: tuple[str, ...],
    cwd: str | None,
    home: Path | None,
    profile: str | None,
    **given: str | None,
) -> None:
    """Talk to the agent. It can read the project's files, and asks before it writes one or runs a command.

    Replies go to standard output, and everything else to standard error. Type /help for the commands.
    """
    place, flags = find(home, profile), Flags(**given)
    choice = choose(place.folders, flags)
    if not agent:  # an agent may have a model of its own
        choice.usable()
    elif agent not in choice.settings.loaded.agents:
        raise UsageError(choice.settings.no_such_agent(agent))
    elif choice.settings.for_agent(agent).loaded.model_problem:
        choice.usable()
    if choice.found_key:
        note(f"Using {choice.settings.model.default}, because {choice.found_key} is set. --model chooses another.")
    screen = Screen()

    async def chat(runtime: Runtime) -> int:
        runtime.configure(place.profile, choice.config)
        conversation = Conversation(runtime, place, flags, screen, agent)
        if resume is None:
            await conversation.start(cwd or current_folder())
        else:
            await conversation.resume(None if resume == _LATEST else resume, cwd, flags.model, agent)
        try:
            return await converse(conversation, query)
        finally:
            if await conversation.leave():
                note(f"To go on: {_resume_command(conversation.session.id, place, home, profile, conversation.flags)}")

    hooks = [Approver(screen, allow).hook(), screen.review_hook()]
    status = run_in_home(place, chat, creates=True, builtin_tools=WORKSPACE_TOOLS, hooks=hooks)
    raise click.exceptions.Exit(status)


def _resume_command(session_id: str, place: Place, home: Path | None, profile: str | None, flags: Flags) -> str:
    words = ["stillframe", "chat", "--resume", session_id, *flags.words]
    words += ["--home", str(place.home)] if home else []
    words += ["-p", place.name] if profile or place.profile else []
    return shlex.join(words)
