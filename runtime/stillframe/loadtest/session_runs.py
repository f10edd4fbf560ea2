"""`--replay` as a whole: which settings the sessions ran under, which to try, and the report."""

import itertools
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, cast, get_args

from msgspec.structs import replace

from stillframe_actors.values.settings import Settings
from stillframe_actors.values.snapshot import MODEL, TOOLS

from ..config.loader import ConfigLoader
from ..home import profile_folder, profile_key
from .recording import Recording
from .results import SessionsReport, ranked
from .scenario import Choice, Policy, Ttl
from .session_replay import Replayer
from .stored_sessions import read_sessions

SURPRISING = 0.2  # of a prompt; a smaller difference between the provider's read and the model's is rounding
OTHER_PRICE = 0.01  # of a request's cost


def replay_home(
    home: Path,
    profiles: list[str | None],
    overrides: Mapping[str, Any] | None,
    progress: Callable[[], None],
) -> SessionsReport:
    """Replay the one profile that is listed, or all. Without `overrides`, every combination of settings is tried."""
    folders = tuple(dict.fromkeys([home, *(profile_folder(home, name) for name in profiles)]))
    loader = ConfigLoader((), in_process=False)
    recording = read_sessions(
        home, loader.load((home,), None), profile_key(profiles[0]) if profiles else None, progress
    )
    settings = loader.load(folders, None)
    recorded = _recorded_choice(recording, settings)
    priced = {each.model.default: each for each in (*settings.loaded.agents.values(), settings) if each.model.price}
    replayer = Replayer(recording, recorded, priced)
    steps, notices = recording.steps, list(recording.notices)
    if overrides is None:
        ttls = get_args(Ttl) if any(step.frozen.model.claude for step in steps) else [recorded.cache_ttl]
        pings = dict.fromkeys(("off", "auto", recorded.keep_alive))
        choices = list(itertools.starmap(Choice, itertools.product(get_args(Policy), ttls, pings)))
    else:
        choices = [replace(recorded, **overrides)] if overrides else []
    runs = ranked([replayer.run(choice) for choice in choices]) or [replayer.as_recorded]
    if surprises := sum(
        abs(difference) > SURPRISING * (steps[number].receipt.usage.input_tokens or 0)
        for number, (_, difference) in replayer.differences.items()
    ):
        notices.append(f"in {surprises:,} requests the provider's cache departed from its rules; each run repeats that")
    if marked_up := sum(step.replayable and abs(replayer.markup(step) - 1) > OTHER_PRICE for step in steps):
        notices.append(
            f"{marked_up:,} requests were billed at other prices than are known now; each run scales by that"
        )
    receipts = [step.receipt for step in steps]
    if unpriced := sorted({receipt.model for receipt in receipts if receipt.cost is None and not receipt.error}):
        notices.append(f"receipts have no price for {', '.join(unpriced)}")
    elif replayer.as_recorded.cost is None:
        notices.append("the model's price was set in code; put model.price in config.yaml to compare in dollars")
    return SessionsReport(
        token_hit_rate=runs[0].token_hit_rate,
        sessions=recording.sessions,
        models=sorted({receipt.model for receipt in receipts}),
        recorded_cost=None if unpriced else sum(receipt.cost or 0 for receipt in receipts),
        as_recorded=replayer.as_recorded,
        notices=notices,
        runs=runs,
    )


def _recorded_choice(recording: Recording, settings: Settings) -> Choice:
    """The settings that the latest sessions show. A program may have set them in code, so config.yaml only fills in."""
    policy, pinged = settings.context.on_drift, False
    for step in recording.steps:
        pinged |= step.receipt.purpose == "keep_alive"
        if step.opens_turn and step.answered:
            if step.receipt.told:
                policy = "notify"
            elif step.frame.trigger == "cold":
                policy = "rebuild_when_cold"
            elif step.receipt.stale:
                untold = set(step.receipt.stale) - {TOOLS, MODEL}
                waits = policy == "rebuild_when_cold" and step.receipt.miss_cause != "ttl_expired"
                policy = policy if waits or (policy == "notify" and not untold) else "hold"
            elif step.frame.trigger == "drift":
                policy = "rebuild"
    configured = settings.prompt_caching.keep_alive
    keep_alive = "off" if not pinged else "auto" if configured == "off" else configured
    return Choice(policy, cast(Ttl, recording.steps[-1].frozen.model.cache_ttl), keep_alive)
