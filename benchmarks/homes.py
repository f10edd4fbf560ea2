"""The files of the homes that are measured. Stillframe and Hermes Agent read the same layout."""

import json

from .workload import API_KEY, MODEL, SYSTEM_PROMPT, prose

REBUILD_SKILLS = 50
REBUILD_MARKS = ("skill-49", "check each change", "check each note 19")  # from the index, AGENTS.md and MEMORY.md


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def model_config(url):
    return {"provider": "custom", "default": MODEL, "base_url": url, "api_key": API_KEY}


def streaming_model_config(url, dialect):
    """Name the dialect, and let all of workload S's streams be open at once."""
    return model_config(url) | {"api_mode": dialect, "max_concurrency": 10_000}


def write_home(home, url, *, reviews=False, skills=0, **sections):
    """W's home: default settings but for reviews, and the system prompt as SOUL.md."""
    config = {"model": model_config(url), **({} if reviews else {"memory": {"nudge_interval": 0}}), **sections}
    write(home / "config.yaml", json.dumps(config))  # JSON is YAML
    write(home / "SOUL.md", SYSTEM_PROMPT)
    for number in range(skills):
        front = f"---\nname: skill-{number}\ndescription: How to handle a request of kind {number}.\n---\n"
        write(home / f"skills/group-{number % 10}/skill-{number}/SKILL.md", front + prose(2000, "request"))
    return home


def write_rebuild_sources(home, project):
    """With 50 skills, the home on which rebuilds are measured: an 8 KB AGENTS.md and a nearly full MEMORY.md."""
    write(project / "AGENTS.md", prose(8192, "change"))
    write(home / "memories/MEMORY.md", "\n§\n".join(prose(100, f"note {number}") for number in range(20)))
    edit_user(home, 0)


def edit_user(home, number):
    write(home / "memories/USER.md", fact := f"The user has {number} books.")
    return fact
