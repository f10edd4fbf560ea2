"""The temporary home that a run plays in. A user's own home is only ever read. These functions block."""

from dataclasses import dataclass, field
from pathlib import Path
from random import Random
from typing import Any

import msgspec

from stillframe_actors.ports.files import read_text
from stillframe_actors.ports.profile import DELIMITER
from stillframe_actors.values.errors import SourceError

from ..config.loader import ConfigLoader
from ..home import profile_folder
from .scenario import Scenario
from .workload import filler, profile_name, task_entry

OWN_ENTRY_CHARS = 100  # room for the entries that a run adds to copied memory


@dataclass(frozen=True)
class HomeContents:
    """What `--from-home` brings. Keys, stores and MCP servers stay behind."""

    soul: str | None = None  # None to generate one
    soul_chars: int | None = None  # how much of it enters the prompt, if the home says
    user: str = ""
    memory: str = ""
    config: dict[str, dict[str, Any]] = field(default_factory=dict)
    defaults: dict[str, Any] = field(default_factory=dict)  # for the scenario
    notices: tuple[str, ...] = ()
    left_out: tuple[str, ...] = ()  # what the home's agent sends and a generated workload does not


def read_home(root: Path, profile: str | None) -> HomeContents:
    own = profile_folder(root, profile)
    if not own.is_dir():
        raise SourceError(f"--from-home: {own} does not exist")
    folders = tuple(dict.fromkeys((root, own)))
    settings = ConfigLoader((), in_process=False).load(folders, None)
    memory, skills = settings.memory, settings.skills
    roots = [root / folder for folder in skills.external_dirs]
    roots += filter(Path.is_dir, (folder / "skills" for folder in folders))  # a missing external folder is a notice
    config = {
        "compression": msgspec.to_builtins(settings.compression),
        "skills": {"external_dirs": [str(folder) for folder in roots], "disabled": list(skills.disabled)},
        "memory": {
            "memory_enabled": memory.memory_enabled,
            "user_profile_enabled": memory.user_profile_enabled,
            "nudge_interval": memory.nudge_interval,
            "memory_char_limit": memory.memory_char_limit + OWN_ENTRY_CHARS,
            "user_char_limit": memory.user_char_limit + OWN_ENTRY_CHARS,
        },
    }
    defaults: dict[str, Any] = {
        "on_drift": settings.context.on_drift,
        "cache_ttl": settings.prompt_caching.cache_ttl,
        "keep_alive": settings.prompt_caching.keep_alive,
        "context_length": settings.window,
    }
    if settings.model.default:
        defaults["model"] = settings.model.default

    def remembered(name: str) -> str:
        return (read_text(own / "memories" / name) or "").strip() if memory.memory_enabled else ""

    soul = next(filter(None, (read_text(folder / "SOUL.md") for folder in reversed(folders))), "")
    notices = ("--from-home copies memory from files, not from PostgreSQL",) if memory.provider == "postgres" else ()
    left_out = ("messages and pauses", "tools", "hooks", "instructions", *["MCP servers"] * bool(settings.mcp_servers))
    user, agent = remembered("USER.md"), remembered("MEMORY.md")
    return HomeContents(soul, settings.context_file_max_chars, user, agent, config, defaults, notices, left_out)


def populate(home: Path, scenario: Scenario, contents: HomeContents, salt: str) -> None:
    """Write a run's files into its home.

    `salt` opens the prompt, so that a real server has nothing of this run in its cache from an earlier one.
    """
    generated = filler(Random(f"soul {scenario.seed}"), scenario.prompt_tokens)
    (home / "SOUL.md").write_text(salt + (generated if contents.soul is None else contents.soul), encoding="utf-8")
    for profile in map(profile_name, range(scenario.profiles)):
        folder = profile_folder(home, profile) / "memories"
        folder.mkdir(parents=True)
        (folder / "MEMORY.md").write_text(_with_entry(contents.memory, task_entry(0)), encoding="utf-8")
        edit_by_hand(home, profile, contents, 0)


def edit_by_hand(home: Path, profile: str, contents: HomeContents, edit: int) -> None:
    """Change a profile's memory as an editor would: with no lock, and no word to the runtime."""
    path = profile_folder(home, profile) / "memories/USER.md"
    draft = path.with_suffix(f".{edit}.new")  # two edits can be under way at once
    draft.write_text(_with_entry(contents.user, f"The user is {profile}, at desk {edit:08}."), encoding="utf-8")
    draft.replace(path)


def _with_entry(text: str, entry: str) -> str:
    return f"{text}{DELIMITER}{entry}" if text else entry
