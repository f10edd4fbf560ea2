"""What a run found, as it is kept in JSON, and the arithmetic from samples to verdicts."""

import operator
import os
import statistics

import msgspec
from msgspec import Struct

from .rows import Target


class Refused(Exception):
    """A problem that one line explains."""


class Figure(Struct):
    median: float
    low: float
    high: float
    samples: list[float]

    @classmethod
    def of(cls, samples):
        return cls(statistics.median(samples), min(samples), max(samples), samples)


class CaseResult(Struct):
    options: dict
    figures: dict[str, Figure] = {}
    error: str | None = None
    packages: dict[str, str] = {}  # of a peer's environment


class Verdict(Struct):
    """All but the target is None if a case that it needs was not run, or failed."""

    target: Target
    best: str | None = None  # the case that it was divided by
    value: Figure | None = None
    holds: bool | None = None
    aim_holds: bool | None = None


class RowResult(Struct):
    title: str
    revision: str
    started: str
    seconds: float
    load_before: float  # the machine's one-minute load average
    cases: dict[str, CaseResult]
    verdicts: list[Verdict]


class Machine(Struct):
    processor: str
    cores: int
    system: str
    python: str


class Results(Struct):
    machine: Machine
    tiny: bool
    rows: dict[str, RowResult] = {}


def judge(target, cases):
    """The ratio of the medians. Its spread is that of the ratios within each repeat."""
    if any(label not in cases or cases[label].error for label in (target.case, *target.against)):
        return Verdict(target)  # the best of some peers is not the best peer
    value, best = cases[target.case].figures[target.figure], None
    if target.against:
        bases = {label: cases[label].figures[target.base_figure or target.figure] for label in target.against}
        best = (max if target.at_least else min)(bases, key=lambda label: bases[label].median)
        if not bases[best].low:
            return Verdict(target)  # a capacity can be zero
        ratios = [ours / theirs for ours, theirs in zip(value.samples, bases[best].samples, strict=True)]
        value = Figure(value.median / bases[best].median, min(ratios), max(ratios), ratios)
    within = operator.ge if target.at_least else operator.le
    holds, aim_holds = (None if limit is None else within(value.median, limit) for limit in (target.limit, target.aim))
    return Verdict(target, best, value, holds, aim_holds)


def number(value):
    """Three significant digits, and no exponent for large values."""
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def load(path):
    try:
        return msgspec.json.decode(path.read_bytes(), type=Results)
    except OSError as error:
        raise Refused(f"cannot read {path}: {error.strerror}") from None
    except (msgspec.DecodeError, UnicodeError) as error:
        raise Refused(f"{path} does not hold benchmark results: {error}") from None


def save(results, path):
    write(path, msgspec.json.format(msgspec.json.encode(results)) + b"\n")


def write(path, data):
    """By renaming, so that a run that is cut leaves a whole file."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        (unfinished := path.with_name(f"{path.name}.part")).write_bytes(data)
        os.replace(unfinished, path)
    except OSError as error:
        raise Refused(f"cannot write {path}: {error.strerror}") from None
