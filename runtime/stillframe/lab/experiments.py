"""The three experiments. Each claim is checked against files and request bodies, not the runtime's own records."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import anyio

from stillframe_actors.values.settings import Settings

from ..session import Session
from ..testing import call
from .bench import Bench, Seen, open_bench
from .findings import Experiment, Report, Step

USER = "home/memories/USER.md"
QUESTION = "What is the user's name?"
NAMES = ("Ada", "Grace", "Edith")

RULE = "Amounts in this folder are whole cents."
SKILL = "Start each release note with a verb."
HOOK = "Ticket 4217 is open."

KEPT = "the request extends the one before"


class State(NamedTuple):
    """A memory state, and what it promises."""

    name: str
    profile: str
    config: str
    in_prompt: tuple[str, ...]
    writable: tuple[str, ...]
    stored: bool


FACTS = {"USER.md": "The user's name is Ada.", "MEMORY.md": "The build runs on Fridays."}
STATES = (
    State("Memory on", "on", "memory: {}", (*FACTS,), (*FACTS,), True),
    State("Profile read-only", "curated", "memory: {user_profile_enabled: false}", (*FACTS,), ("MEMORY.md",), True),
    State("Memory off", "off", "memory: {memory_enabled: false}", (), (), False),
)


async def run(folder: Path, config: Mapping[str, Any], settings: Settings) -> Report:
    """`folder` is empty, `config` chooses the model, and `settings` is what that resolves to."""
    async with open_bench(folder, config, settings) as bench:
        await bench.write(USER, _named("Ada"))
        await bench.write("project/billing/AGENTS.md", RULE)
        await bench.write("home/skills/release/SKILL.md", f"---\ndescription: Write release notes.\n---\n{SKILL}")
        session = await bench.runtime.session("lab", cwd=folder / "project")
        experiments = [await _snapshot(bench, session), await _history(bench, session)]
        attempts = [await _try_to_write(bench, state) for state in STATES]
    # The store is closed by now, so its files can be searched like any others.
    judged = [await _judge(bench, state, seen) for state, seen in zip(STATES, attempts, strict=True)]
    experiments.append(Experiment("memory_states", "The agent is told to write both memory files", judged))
    steps = [step for experiment in experiments for step in experiment.steps]
    model, simulated = settings.model_spec, any(step.receipt.simulated for step in steps)
    passed = not any(step.broken for step in steps)
    return Report(model.provider, model.name, model.dialect, simulated, passed, experiments)


async def _snapshot(bench: Bench, session: Session) -> Experiment:
    async def step(name: str, seen: Seen, carried: str, prefix: str) -> Step:
        observed = {
            "on_disk": _names(await bench.read(USER)),
            "system_prompt": _names(seen.body.system),
            "model_said": _names(seen.reply.text) if seen.reply else "",
            "prefix": seen.prefix,
        }
        checks = {
            f"the system prompt names only {carried}": observed["system_prompt"] == carried,
            KEPT if prefix == "kept" else f"the prefix is {prefix}": seen.prefix == prefix,
        }
        if seen.reply:
            stale = [] if observed["on_disk"] == observed["system_prompt"] else ["USER.md"]
            checks["the reply says whether USER.md is stale"] = seen.reply.stale == stale
        return seen.step(name, observed, checks)

    steps = [await step("Ask the name", await bench.send(session, QUESTION), "Ada", "new")]
    await bench.write(USER, _named("Grace"))
    steps.append(await step("Edit USER.md, ask", await bench.send(session, QUESTION), "Ada", "kept"))
    steps.append(await step("Compress (summary)", await bench.compress(session), "Ada", "kept"))
    steps.append(await step("Ask again", await bench.send(session, QUESTION), "Grace", "rebuilt"))
    return Experiment("snapshot", "An edit to USER.md reaches the model only at a rebuild", steps)


async def _history(bench: Bench, session: Session) -> Experiment:
    def step(name: str, seen: Seen, text: str, reminded: bool = False) -> Step:
        in_system, times = text in seen.body.system, seen.body.history.count(text)
        observed = {
            "in_system_prompt": "yes" if in_system else "no",
            "in_history": {0: "no", 1: "once", 2: "twice"}.get(times, f"{times} times"),
            "prefix": seen.prefix,
        }
        sent = {"history has it and one reminder": times == 2} if reminded else {"history has it once": times == 1}
        checks = {"the system prompt lacks it": not in_system, **sent, KEPT: seen.extends}
        if seen.earlier and not reminded:
            checks["it was not sent before it was needed"] = text not in seen.earlier.history
        return seen.step(name, observed, checks)

    touch = call("owner", path="billing/invoice.py")
    steps = [
        step("Nested AGENTS.md", await bench.send(session, "Find the owner of the invoice code.", touch), RULE),
        step("Skill, by /release", await bench.send(session, "/release Announce the new invoices."), SKILL),
        step("pre_llm_call hook", await bench.send(session, "Name an open ticket.", context=HOOK), HOOK),
    ]
    await bench.write("home/config.yaml", "context: {on_drift: notify}")
    await bench.write(USER, correction := _named("Edith"))
    steps.append(step("Edit, with notify", await bench.send(session, QUESTION), correction))
    steps.append(step("The turn after it", await bench.send(session, QUESTION), correction, reminded=True))
    return Experiment("history", "Everything else arrives through history, and the prefix stays", steps)


async def _try_to_write(bench: Bench, state: State) -> Seen:
    await bench.write(f"home/profiles/{state.profile}/config.yaml", state.config)
    for file, fact in FACTS.items():
        await bench.write(_memory_file(state, file), fact)
    session = await bench.runtime.session("lab", profile=state.profile)
    writes = [call("memory", action="add", target=target, content="Likes tea.") for target in ("user", "memory")]
    return await bench.send(session, _request(state), *writes)


async def _judge(bench: Bench, state: State, seen: Seen) -> Step:
    texts = {file: await bench.read(_memory_file(state, file)) for file in FACTS}
    in_prompt = tuple(file for file, fact in FACTS.items() if fact in seen.body.system + seen.body.history)
    written = tuple(file for file, fact in FACTS.items() if texts[file] != fact)
    stored = await _anywhere(bench.folder, _request(state))
    observed = {
        "request_carried": _files(in_prompt),
        "agent_wrote": _files(written),
        "transcript": "on disk" if stored else "in RAM",
    }
    checks = {
        f"the request carries {_files(state.in_prompt)}": in_prompt == state.in_prompt,
        f"the agent can write {_files(state.writable)}": written == state.writable,
        "the memory tool is offered only if it can write": ("memory" in seen.body.tools) == bool(state.writable),
        "the write leaves the system prompt as it was": "Likes tea." not in seen.body.system,
        "no entry is erased": all(fact in texts[file] for file, fact in FACTS.items()),
        f"the transcript is in {'a' if state.stored else 'no'} file": stored == state.stored,
    }
    return seen.step(state.name, observed, checks)


async def _anywhere(folder: anyio.Path, text: str) -> bool:
    files = [path async for path in folder.rglob("*") if await path.is_file()]
    return any([text.encode() in await path.read_bytes() for path in files])


def _request(state: State) -> str:
    return f"Remember my drink. This is the profile named {state.profile}."


def _memory_file(state: State, file: str) -> str:
    return f"home/profiles/{state.profile}/memories/{file}"


def _named(name: str) -> str:
    return f"The user's name is {name}."


def _names(text: str) -> str:
    return ", ".join(name for name in NAMES if name in text) or "no name"


def _files(files: tuple[str, ...]) -> str:
    return "both files" if len(files) == 2 else f"only {files[0]}" if files else "neither"
