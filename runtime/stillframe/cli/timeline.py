"""A session's requests and rebuilds in order, for `sessions explain` and for `/usage`."""

from collections import Counter

from msgspec import Struct

from stillframe_actors.ports.store import Dump
from stillframe_actors.values.receipts import Receipt, total_usage

from ..figures import count
from .output import cache_outcome, cached, figure, one_line, say, when


class Request(Struct, frozen=True, tag="request"):
    number: int  # what `--request` takes
    at: float
    receipt: Receipt


class Snapshot(Struct, frozen=True, tag="snapshot"):
    generation: int
    at: float
    trigger: str
    model: str
    changed: tuple[str, ...]
    summarised_messages: int


def of(dump: Dump) -> list[Request | Snapshot]:
    entries: list[Request | Snapshot] = []
    cut = 0
    for frame in dump.frames:
        model = dump.snapshots[frame.digest].model.name
        entries.append(Snapshot(frame.generation, frame.at, frame.trigger, model, frame.changed, frame.cut - cut))
        cut = frame.cut
    entries += [Request(n, logged.receipt.at, logged.receipt) for n, logged in enumerate(dump.requests, 1)]
    return sorted(entries, key=_order)


def _order(entry: Request | Snapshot) -> tuple[int, int]:
    """Place an entry in the timeline. Its time is not used, since the machines that served a session may disagree."""
    return (entry.generation, 0) if isinstance(entry, Snapshot) else (entry.receipt.generation, entry.number)


def show(entries: list[Request | Snapshot]) -> None:
    say(f"{'#':>4}  {'Time':<10}{'Purpose':<9}{'Cached tokens':<20}Cache", bold=True)
    for entry in entries:
        if isinstance(entry, Snapshot):
            _show_snapshot(entry)
        else:
            _show_request(entry)
    say()
    show_totals([entry.receipt for entry in entries if isinstance(entry, Request)])


def _show_snapshot(entry: Snapshot) -> None:
    facts = [f"model: {entry.model}"]
    if entry.generation:
        facts = [f"trigger: {entry.trigger}", f"changed: {', '.join(entry.changed) or 'nothing'}"]
        facts += [f"{count(entry.summarised_messages, 'message')} summarised"] * bool(entry.summarised_messages)
    say(one_line(f"Snapshot {entry.generation}, {when(entry.at)}; {'; '.join(facts)}"), fg="cyan")


def _show_request(entry: Request) -> None:
    receipt = entry.receipt
    outcome = "failed" if receipt.error else cache_outcome(receipt)
    time = when(entry.at).split()[1]
    say(f"{entry.number:>4}  {time:<10}{receipt.purpose:<9}{cached(receipt.usage):<19} {one_line(outcome)}")
    if receipt.error:
        say(f"{'':6}error: {one_line(receipt.error)}", fg="red")
    if receipt.stale:
        say(f"{'':6}stale: {one_line(stale(receipt))}", fg="yellow")


def stale(receipt: Receipt) -> str:
    return ", ".join(name + " (the model has been told)" * (name in receipt.told) for name in receipt.stale)


def show_totals(receipts: list[Receipt]) -> None:
    if not receipts:
        say("No requests yet.")
        return
    usage, purposes = total_usage(receipts), Counter(receipt.purpose for receipt in receipts)
    # A request with no figure for the cache must not count as one that missed it.
    reported = total_usage(r for r in receipts if r.usage.cache_read_tokens is not None and r.usage.input_tokens)
    share = f" ({(reported.cache_read_tokens or 0) / reported.input_tokens:.1%})" if reported.input_tokens else ""
    costs = [receipt.cost for receipt in receipts if receipt.cost is not None]
    partly = f" for {len(costs)} of the requests" if len(costs) < len(receipts) else ""
    totals = {
        "Requests": f"{len(receipts):,} ({', '.join(f'{purpose}: {n:,}' for purpose, n in purposes.items())})",
        "Input tokens": figure(usage.input_tokens),
        "Cache reads": figure(usage.cache_read_tokens) + share,
        "Cache writes": figure(usage.cache_write_tokens),
        "Output tokens": figure(usage.output_tokens),
        "Cost": f"${sum(costs):,.4f}{partly}" if costs else "not known",
    }
    for name, value in totals.items():
        say(f"{name:<15}{value}")
    if any(receipt.simulated for receipt in receipts):
        say("These figures are simulated.", dim=True)
