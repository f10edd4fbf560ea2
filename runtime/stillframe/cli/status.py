"""`stillframe status`."""

from functools import partial
from pathlib import Path

import click
from msgspec import Struct

from stillframe_actors.messages import Assemble
from stillframe_actors.ports.store import Setup
from stillframe_actors.values.events import Notice
from stillframe_actors.values.settings import Settings
from stillframe_actors.values.snapshot import MODEL, SKILLS, TOOLS
from stillframe_actors.values.text import clean, estimate_tokens

from .. import arguments
from ..figures import count
from ..runtime import Runtime, system_of
from .common import Place, current_folder, echo_json, home_option, json_option, profile_option
from .homes import WORKSPACE_TOOLS, cwd_option, find, run_in_home
from .models import Choice, Flags, choose, model_options
from .output import one_line, say, table

_HERMES_ONLY = {
    "plugins": "Hermes's plugins are not loaded",
    "hooks": "Hermes's hook scripts are not run",
    "cron": "Hermes's scheduled jobs are not run",
    "auth.json": "Hermes's logins are not used; set a provider key in .env",
    "state.db": "Hermes's session history is never changed; `stillframe sessions import` copies it",
}


class Source(Struct, frozen=True):
    name: str
    characters: int
    estimated_tokens: int
    version: str


class Status(Struct, frozen=True):
    home: str
    profile: str
    cwd: str
    provider: str
    model: str
    api_mode: str
    key_found_in: str | None  # the variable that decided the provider, where nothing else did
    memory: str
    on_drift: str
    sessions_persist: bool
    sessions: int
    sources: list[Source]
    tools: list[str]
    skills: int
    problems: list[Notice]
    not_carried_over: list[Notice]


@click.command()
@home_option
@profile_option
@cwd_option
@model_options
@json_option
def command(home: Path | None, profile: str | None, cwd: str | None, as_json: bool, **flags: str | None) -> None:
    """Show what a new chat would be given, and any problems. No request is made, and nothing is written."""
    place = find(home, profile)
    choice, setup = choose(place.folders, Flags(**flags)), Setup(arguments.folder(cwd or current_folder()))
    gather = partial(_gather, place, choice, setup, _not_carried_over(place))
    status = run_in_home(place, gather, config=choice.config, builtin_tools=WORKSPACE_TOOLS)
    if as_json:
        echo_json(status)
    else:
        _show(status)


async def _gather(place: Place, choice: Choice, setup: Setup, hermes: list[Notice], runtime: Runtime) -> Status:
    system = system_of(runtime)
    snapshot, sources = await system.assemblers(system.profiles[place.profile]).ask(Assemble(setup, sent=False))
    settings, texts = sources.settings, snapshot.sources
    return Status(
        home=clean(str(place.home)),
        profile=clean(place.name),
        cwd=setup.cwd or "",
        provider=snapshot.model.provider,
        model=snapshot.model.name,
        api_mode=snapshot.model.dialect,
        key_found_in=choice.found_key,
        memory=_memory_state(settings),
        on_drift=settings.context.on_drift,
        sessions_persist=settings.persist,
        sessions=len(await runtime.sessions(profile=place.profile)),
        sources=[
            Source(name, len(text), estimate_tokens(text), snapshot.versions[name])
            for name, text in texts.items()
            if name != MODEL
        ],
        tools=[tool.name for tool in snapshot.tools],
        skills=sum(line.startswith("- ") for line in texts.get(SKILLS, "").split("\n")),
        problems=[Notice(MODEL, choice.problem), *sources.notices] if choice.problem else list(sources.notices),
        not_carried_over=[*hermes, *settings.loaded.hermes.not_obeyed],
    )


def _memory_state(settings: Settings) -> str:
    memory = settings.memory
    if not memory.memory_enabled:
        return "off"
    state = "on" if memory.user_profile_enabled else "on, USER.md read-only"
    return f"{state}, writes need approval" if memory.write_approval else state


def _not_carried_over(place: Place) -> list[Notice]:
    found = [(folder / name, what) for folder in place.folders for name, what in _HERMES_ONLY.items()]
    return [Notice(clean(str(path)), what) for path, what in found if path.is_file() or any(path.glob("*"))]


def _show(status: Status) -> None:
    because = f"; chosen because {status.key_found_in} is set" if status.key_found_in else ""
    facts = {
        "Home": status.home,
        "Profile": status.profile,
        "Folder": status.cwd,
        "Model": f"{status.model} ({status.provider}, {status.api_mode}){because}" if status.model else "none",
        "Memory": status.memory,
        "On drift": status.on_drift,
        "Sessions": f"{status.sessions:,} stored" + ("" if status.sessions_persist else "; new ones stay in RAM"),
        "Tools": ", ".join(status.tools),
    }
    for name, value in facts.items():
        say(f"{name:<10}{one_line(value)}")
    say()
    labels = {
        SKILLS: f"index of {count(status.skills, 'skill')}",
        TOOLS: f"schemas of {count(len(status.tools), 'tool')}",
    }
    table(
        ["In the prompt", "Characters", "Tokens (estimate)", "Version"],
        [
            (labels.get(s.name, s.name), f"{s.characters:,}", f"{s.estimated_tokens:,}", s.version)
            for s in status.sources
        ],
    )
    if status.not_carried_over:
        say("\nNot carried over", bold=True)
    for item in status.not_carried_over:
        say(f"  {one_line(item.source)}: {item.message}")
    say("\nProblems" if status.problems else "\nNo problems.", bold=bool(status.problems))
    for problem in status.problems:
        say(f"  {one_line(problem.message)}", fg="yellow")
