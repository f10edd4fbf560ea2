"""Streaming recorded traffic: Mooncake's and WEKA's formats, and a plain CSV."""

import bisect
import csv
import itertools
import operator
import pickle
import re
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated, Literal, NamedTuple, TypeVar

import msgspec
from msgspec import Meta, Struct, field

from stillframe_actors.values.errors import SourceError
from stillframe_actors.values.text import clean

T = TypeVar("T")

MAX_RECORD_CHARS = 256 * 2**20  # one line, or one WEKA session
MAX_SECONDS = 1e11  # later than this, a Unix time must be in some smaller unit
BLOCK_TOKENS, WEKA_BLOCK_TOKENS = 512, 64  # unless the trace or the user gives another size
CLOCK_SLACK = 0.01  # seconds by which rounding may put a sub-agent's first request before its start
SERIAL_DATES = (36_526, 73_051)  # the years 2000 to 2099, as a spreadsheet numbers their days
COLUMNS = ("time", "session", "input_tokens", "output_tokens")

Format = Literal["mooncake", "weka", "csv"]
Tokens = Annotated[int, Meta(ge=0, le=10**9)]
BlockSize = Annotated[int, Meta(ge=1, le=10**9)]
Time = Annotated[float, Meta(ge=0, le=1e18)]


class Request(NamedTuple):
    seconds: float
    session: str  # empty if the format has no sessions
    input_tokens: int
    output_tokens: int
    blocks: list[int]
    block_tokens: int
    scope: str = ""  # where its block IDs mean something; empty if they mean the same everywhere
    delegated: bool = False  # a sub-agent of the session sent it


class _MooncakeRequest(Struct):
    timestamp: Time  # in milliseconds
    input_length: Tokens
    hash_ids: list[int]
    output_length: Tokens = 0
    block_size: BlockSize | None = None


class _WekaRequest(Struct):
    """A request, or a sub-agent with requests of its own."""

    t: Time
    input: Tokens | None = field(default=None, name="in")
    out: Tokens = 0
    hash_ids: list[int] | None = None
    requests: "list[_WekaRequest] | None" = None


class _WekaSession(Struct):
    requests: list[_WekaRequest]
    block_size: BlockSize | None = None
    hash_id_scope: Literal["local", "global"] = "local"


def read_trace(path: Path, block_tokens: int | None) -> tuple[Format, Iterator[Request]]:
    """Open a trace. `path` is a file, or a folder of WEKA files. A trace that names its own block size keeps it."""
    if path.is_dir():
        files = sorted(file for file in path.glob("[!.]*") if file.suffix.lower() in (".json", ".jsonl"))
        if not files:
            raise SourceError(f"{path} holds no .json files; give a trace file, or a folder of WEKA sessions")
        return "weka", _by_time(request for file in files for request in _weka(file, _lines(file), block_tokens))
    lines = _lines(path)
    first = next(lines)
    lines, opening = itertools.chain([first], lines), first[1].strip()
    if not opening.startswith("{"):
        return "csv", _refuse_serial_dates(path, _by_time(_csv(path, lines, block_tokens or BLOCK_TOKENS)))
    if '"requests"' in opening or opening == "{":
        return "weka", _by_time(_weka(path, lines, block_tokens))
    return "mooncake", _mooncake(path, lines, block_tokens or BLOCK_TOKENS)


def _lines(path: Path) -> Iterator[tuple[int, str]]:
    """The lines that are not blank, with their numbers. A file without any is an error."""
    empty = True
    try:
        with path.open(encoding="utf-8-sig", errors="surrogateescape") as file:
            for number, line in enumerate(iter(lambda: file.readline(MAX_RECORD_CHARS), ""), 1):
                if len(line) == MAX_RECORD_CHARS:
                    raise SourceError(f"{path}, line {number}: longer than the limit of 256 MiB")
                if not line.isascii() and clean(line) != line:
                    raise SourceError(f"{path}, line {number}: not UTF-8 text; decompress it, or save it as UTF-8")
                if not line.isspace():
                    empty = False
                    yield number, line
    except OSError as error:
        raise SourceError(f"{path} cannot be read: {error.strerror}") from error
    if empty:
        raise SourceError(f"{path} is empty")


def _decode(text: str, kind: type[T], where: str) -> T:
    try:
        return msgspec.json.decode(text, type=kind, strict=False)
    except (msgspec.DecodeError, RecursionError) as error:
        raise SourceError(f"{where}: {error}") from None


def _mooncake(path: Path, lines: Iterable[tuple[int, str]], block_tokens: int) -> Iterator[Request]:
    for number, line in lines:
        row = _decode(line, _MooncakeRequest, f"{path}, line {number}")
        size = row.block_size or block_tokens
        yield Request(row.timestamp / 1000, "", row.input_length, row.output_length, row.hash_ids, size)


def _weka(path: Path, lines: Iterator[tuple[int, str]], block_tokens: int | None) -> Iterator[Request]:
    """Read WEKA's format: one session to a line, or one indented session to the file."""
    for number, text in lines:
        where = f"{path}, line {number}"
        if text.strip() == "{":
            if path.stat().st_size > MAX_RECORD_CHARS:
                raise SourceError(f"{path} is larger than the limit of 256 MiB for one session")
            session, where = _indented_session(path, [(number, text), *lines]), str(path)
        else:
            session = _decode(text, _WekaSession, where)
        scope = where if session.hash_id_scope == "local" else ""
        size = session.block_size or block_tokens or WEKA_BLOCK_TOKENS
        yield from _weka_requests(session.requests, Request(0, where, 0, 0, [], size, scope))


def _indented_session(path: Path, lines: list[tuple[int, str]]) -> _WekaSession:
    """Decode a file that holds one session.

    The decoder places a wrong value by its JSON path, but bad syntax only by its byte.
    """
    try:
        return _decode("".join(line for _, line in lines), _WekaSession, str(path))
    except SourceError as error:
        if not (found := re.search(r": (JSON is malformed.*) \(byte (\d+)\)$", str(error))):
            raise
        ends = list(itertools.accumulate(len(line.encode()) for _, line in lines[:-1]))
        raise SourceError(f"{path}, line {lines[bisect.bisect(ends, int(found[2]))][0]}: {found[1]}") from None


def _weka_requests(rows: list[_WekaRequest], origin: Request) -> Iterator[Request]:
    """Yield the requests in some rows. `origin` has what these rows share, and the time from which they count."""
    for row in rows:
        if row.requests is not None:
            # Some releases time a sub-agent's requests from its own start, and others from the session's.
            own_clock = any(inner.t < row.t - CLOCK_SLACK for inner in row.requests)
            start = origin.seconds + row.t if own_clock else origin.seconds
            yield from _weka_requests(row.requests, origin._replace(seconds=start, delegated=True))
        elif row.input is None or row.hash_ids is None:
            raise SourceError(f"{origin.session}: the request at t={row.t:g} needs both `in` and `hash_ids`")
        else:
            yield origin._replace(
                seconds=origin.seconds + row.t, input_tokens=row.input, output_tokens=row.out, blocks=row.hash_ids
            )


def _csv(path: Path, lines: Iterator[tuple[int, str]], block_tokens: int) -> Iterator[Request]:
    csv.field_size_limit(MAX_RECORD_CHARS)  # a log may have a column for the prompt itself
    delimiter, names = _header(path, lines)
    places = [names.index(column) for column in COLUMNS]
    wanted, least, number = operator.itemgetter(*places), max(places) + 1, 0

    def texts() -> Iterator[str]:
        nonlocal number
        for number, line in lines:  # noqa: B007 (read by the error messages below)
            yield line

    try:
        for cells in csv.reader(texts(), delimiter=delimiter, skipinitialspace=True, strict=True):
            cells = list(map(str.strip, cells))
            if not any(cells):
                continue
            if len(cells) < least or any(cells[len(names) :]):
                raise ValueError(f"{len(cells)} values, but the header has {len(names)}")
            time, session, sent, received = wanted(cells)
            if time.lower() == "time" and _names(cells) == names:  # several files, joined
                continue
            if not session:
                raise ValueError("the session is empty")
            tokens = _count(sent, "input_tokens"), _count(received, "output_tokens")
            yield Request(_seconds(time), session, *tokens, [], block_tokens)
    except (ValueError, csv.Error) as error:
        raise SourceError(f"{path}, line {number}: {error}") from None


def _header(path: Path, lines: Iterator[tuple[int, str]]) -> tuple[str, list[str]]:
    """Find a CSV's header. Spreadsheets put a title above it, and choose their own delimiter."""
    for _, line in itertools.islice(lines, 10):
        for delimiter in ",;\t|":
            names = _names(next(csv.reader([line], delimiter=delimiter, skipinitialspace=True)))
            if set(COLUMNS) <= set(names):
                return delimiter, names
    raise SourceError(f"{path}, line 1: expected Mooncake or WEKA JSON, or the CSV header {','.join(COLUMNS)}")


def _names(cells: list[str]) -> list[str]:
    return ["_".join(cell.lower().split()) for cell in cells]


def _count(text: str, column: str) -> int:
    digits = text.removesuffix(".0")  # as a data frame writes a column that has gaps
    if not digits.isdecimal() or len(digits) > 9:
        raise ValueError(f"{column} must be a whole number of up to 9 plain digits, not {text[:40]!r}")
    return int(digits)


def _seconds(text: str) -> float:
    try:
        seconds = float(text)
    except ValueError:
        try:
            moment = datetime.fromisoformat(text)
        except ValueError:
            raise ValueError(f"time must be seconds or ISO 8601 (2027-01-31T09:30:00Z), not {text[:40]!r}") from None
        return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
    if not 0 <= seconds < MAX_SECONDS:
        raise ValueError(f"time must be in seconds, from 0 to 1e11, not {text[:40]!r}; divide milliseconds by 1000")
    return seconds


def _refuse_serial_dates(path: Path, requests: Iterator[Request]) -> Iterator[Request]:
    """Pass on requests that are in order of time, unless a spreadsheet has written those times in days.

    Read as seconds, days give themselves away: the numbers are this century's, and most of a session's requests
    follow each other in under a second. The verdict comes at the end of the file.
    """
    latest: dict[str, float] = {}
    quick = pauses = 0
    for request in requests:
        yield request
        if not SERIAL_DATES[0] <= request.seconds <= SERIAL_DATES[1]:
            yield from requests
            return
        if (last := latest.get(request.session)) is not None:
            pauses, quick = pauses + 1, quick + (request.seconds - last < 1)
        latest[request.session] = request.seconds
    if quick * 2 > pauses:
        raise SourceError(
            f"{path}: times such as {request.seconds:.5f} look like a spreadsheet's serial dates, which count days; "
            "format the time column as ISO 8601, or multiply it by 86400. If they are seconds, count them from 0"
        )


def _by_time(requests: Iterable[Request]) -> Iterator[Request]:
    """A stable sort that spills to a temporary file."""
    try:
        with closing(sqlite3.connect("")) as database:
            database.execute("CREATE TABLE requests (seconds REAL, body BLOB)")
            database.execute("CREATE INDEX by_time ON requests (seconds)")
            rows = ((request.seconds, pickle.dumps(tuple(request))) for request in requests)
            database.executemany("INSERT INTO requests VALUES (?, ?)", rows)
            for (body,) in database.execute("SELECT body FROM requests ORDER BY seconds, rowid"):
                yield Request(*pickle.loads(body))
    except sqlite3.Error as error:
        raise SourceError(f"the trace could not be sorted in the temporary folder: {error}") from error
