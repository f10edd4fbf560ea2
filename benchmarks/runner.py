"""Running a row: its cases take turns, each sample in a new process, and then the round is repeated."""

import json
import os
import platform
import re
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from datetime import UTC, datetime
from pathlib import Path

from . import capacity, environments
from .measure import SCRATCH
from .mock import ROOT
from .results import CaseResult, Figure, Machine, RowResult, judge
from .workload import InvalidRun

SAMPLE_SECONDS = 900
PRECISION, PEER_PRECISION = 1.12, 1.25  # the factor within which a capacity is found


def machine():
    named = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    processor = named[1] if named else platform.machine()
    return Machine(processor, len(os.sched_getaffinity(0)), platform.platform(), platform.python_version())


def run_row(row, *, peers, tiny, repeats):
    """`peers` has the packages of each installed peer. If there are any, all cases run without a network."""
    started, began, load = datetime.now(UTC).isoformat(timespec="seconds"), time.monotonic(), os.getloadavg()[0]
    cases = [case for case in row.cases if not case.peer or case.peer in peers]
    found = {
        case.label: CaseResult(_options(row, case, tiny, repeats), packages=peers.get(case.peer, {})) for case in cases
    }
    samples = {case.label: defaultdict(list) for case in cases}
    for _ in range(1 if row.repeats_itself else repeats):
        for case in [case for case in cases if not found[case.label].error]:
            try:
                figures = _measure(row, case, found[case.label].options, bool(peers), tiny)
            except InvalidRun as error:
                found[case.label].error = str(error)
                continue
            for name, value in figures.items():
                samples[case.label][name] += value if isinstance(value, list) else [value]
        cases.reverse()  # so that a machine that slows down favours nobody
    for label, result in found.items():
        if not result.error:
            result.figures = {name: Figure.of(values) for name, values in samples[label].items()}
    verdicts = [judge(target, found) for target in row.targets]
    return RowResult(row.title, _revision(), started, time.monotonic() - began, load, found, verdicts)


def _options(row, case, tiny, repeats):
    return case.options | (row.tiny | case.tiny if tiny else {}) | ({"samples": repeats} if row.repeats_itself else {})


def _measure(row, case, options, isolate, tiny):
    """Take one sample. That of a capacity is a search, in which each trial has a process of its own."""
    scenario = case.scenario or row.scenario
    if not row.finds_capacity:
        return _sample(scenario, case, options, isolate)
    if tiny:  # a search has no small size, so one trial stands for it
        return {"capacity": options["streams"], **_sample(scenario, case, options, isolate)}

    def trial(streams):
        figures = _sample(scenario, case, options | {"streams": streams, "give_up": True}, isolate)
        outcome = "kept up" if figures["kept_up"] else "fell behind"
        detail = f"p99 {figures['delay_p99_ms']:.0f} ms in {figures['seconds']:.1f} s"
        print(f"{case.label}, {streams} streams: {outcome}; {detail}", file=sys.stderr)
        return figures

    return capacity.search(trial, options["streams"], PEER_PRECISION if case.peer else PRECISION)


def _sample(scenario, case, options, isolate):
    python = environments.python(case.peer) if case.peer else sys.executable
    command = [python, "-m", "benchmarks.measure", scenario, case.subject]
    command += [f"{name}={json.dumps(value)}" for name, value in options.items()]
    with tempfile.TemporaryDirectory(dir=SCRATCH) as folder:  # made here, so that it goes even if the child is killed
        try:
            done = subprocess.run(
                [*(environments.isolated(command) if isolate else command), "--scratch", folder],
                cwd=ROOT,
                env=environments.private_variables(folder),
                stdin=subprocess.DEVNULL,
                capture_output=True,
                text=True,
                timeout=SAMPLE_SECONDS,
            )
        except subprocess.TimeoutExpired:
            raise InvalidRun(f"no result after {SAMPLE_SECONDS} s") from None
    if done.returncode:
        raise InvalidRun(f"exit status {done.returncode}\n{done.stderr[-4000:]}")
    return json.loads(done.stdout.splitlines()[-1])  # a peer may print before it


def _revision():
    try:
        done = subprocess.run(["git", "describe", "--always", "--dirty"], cwd=ROOT, capture_output=True, text=True)
    except FileNotFoundError:
        return "unknown"
    return done.stdout.strip() or "unknown"
