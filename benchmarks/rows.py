"""The rows of the table: who is measured, at what size, and against which target."""

from msgspec import Struct

from .replies import CHAT, MESSAGES, RESPONSES


class Case(Struct, frozen=True):
    """One subject with its options. Each sample of it is taken in a new process."""

    label: str
    subject: str
    options: dict = {}
    tiny: dict = {}  # replaces options in a tiny run, as the row's does
    scenario: str | None = None  # if it is not the row's

    @property
    def peer(self):
        return self.subject.removeprefix("peers.") if self.subject.startswith("peers.") else None


class Target(Struct, frozen=True):
    """`figure` of `case`, divided by the best among `against`. Without `against`, the figure itself."""

    case: str
    figure: str
    against: tuple[str, ...] = ()
    limit: float | None = None  # None: reported, not judged
    aim: float | None = None
    base_figure: str | None = None  # if it is not `figure`
    at_least: bool = False  # more is better, so the limit is a lower one


class Row(Struct, frozen=True):
    name: str
    title: str
    scenario: str
    cases: list[Case]
    targets: list[Target]
    tiny: dict
    repeats_itself: bool = False  # too slow to set up more than once, so the scenario takes `samples`
    finds_capacity: bool = False  # by trials of the scenario, the first with each case's `streams`


OURS, OURS_TRIO, FLOOR, FLOOR_TRIO = "Stillframe", "Stillframe, trio", "httpx floor", "httpx floor, trio"
SERVER, PROTOCOL = "Stillframe, server", "Protocol floor"
SDK, SDK_AIOHTTP, HERMES = "openai SDK", "openai SDK, aiohttp", "Hermes Agent"
_LIBRARIES = {"OpenAI Agents SDK": "openai_agents", "Pydantic AI": "pydantic_ai", "LangGraph": "langgraph"}
FRAMEWORKS, SDKS = (*_LIBRARIES, HERMES), (SDK, SDK_AIOHTTP)
_SMALL = {"sessions": 2, "turns": 3}
_NOISE = ("turns", "photos", "essays", "reads", "forks", "memory")
_PAGES = ("history", "receipts", "sessions")


def _frameworks(options, hermes):
    libraries = [Case(label, f"peers.{peer}", options) for label, peer in _LIBRARIES.items()]
    return [*libraries, Case(HERMES, "peers.hermes", hermes)]


def _sdks(**options):
    return [Case(SDK, "peers.openai_sdk", options), Case(SDK_AIOHTTP, "peers.openai_sdk", {**options, "aiohttp": True})]


def _both_backends(profiles=0, **options):
    ours, tiny = ({**options, "profiles": profiles}, {"profiles": 2}) if profiles else (options, {})
    return [
        Case(OURS, "stillframe", ours, tiny),
        Case(FLOOR, "floor", options),
        Case(OURS_TRIO, "stillframe", {**ours, "backend": "trio"}, tiny),
        Case(FLOOR_TRIO, "floor", {**options, "backend": "trio"}),
    ]


def _within_floor(limit, aim=None):
    return [Target(OURS, "cpu_ms", (FLOOR,), limit, aim), Target(OURS_TRIO, "cpu_ms", (FLOOR_TRIO,), limit, aim)]


_STREAMING = {  # the subject of each case on workload S, its options, and a guess at its capacity
    PROTOCOL: ("protocol", {}, 700),
    OURS: ("stillframe", {}, 500),
    OURS_TRIO: ("stillframe", {"backend": "trio"}, 500),
    SERVER: ("server", {}, 350),
    SDK_AIOHTTP: ("peers.openai_sdk", {"aiohttp": True}, 130),
    **{label: (f"peers.{peer}", {}, 45) for label, peer in _LIBRARIES.items()},
    HERMES: ("peers.hermes", {}, 10),
}
_NOT_IN = {CHAT: (), MESSAGES: (SDK_AIOHTTP, "OpenAI Agents SDK"), RESPONSES: (SDK_AIOHTTP,)}


def _streaming_rows(dialect, suffix, title):
    """Make workload S's two rows for a dialect. Peers fall far behind at 200 streams, so only the second has them."""
    fixed, searched = [], []
    for label, (subject, options, guess) in _STREAMING.items():
        if label not in _NOT_IN[dialect]:
            searched.append(case := Case(label, subject, {**options, "dialect": dialect, "streams": guess}))
            fixed += [] if case.peer else [Case(label, subject, case.options | {"streams": 200})]
    frameworks = tuple(label for label in FRAMEWORKS if label not in _NOT_IN[dialect])
    costs = [Target(ours, "cpu_us", (PROTOCOL,), 1.6, aim=1.2) for ours in (OURS, OURS_TRIO)]
    capacities = [
        *(Target(ours, "capacity", (PROTOCOL,), 0.6, aim=0.85, at_least=True) for ours in (OURS, OURS_TRIO)),
        *(Target(ours, "capacity", frameworks, 7, aim=10, at_least=True) for ours in (OURS, OURS_TRIO)),
        Target(SERVER, "capacity", (OURS,), 0.5, aim=0.7, at_least=True),
    ]
    tiny = {"streams": 2, "tokens": 5}
    return [
        Row(f"streams{suffix}", f"CPU a token and delay on S, {title}", "streams", fixed, costs, tiny),
        Row(f"capacity{suffix}", f"Capacity on S, {title}", "streams", searched, capacities, tiny, finds_capacity=True),
    ]


ROWS = [
    *_streaming_rows(CHAT, "", "Chat Completions"),
    *_streaming_rows(MESSAGES, "-anthropic", "Anthropic Messages"),
    *_streaming_rows(RESPONSES, "-responses", "Responses"),
    Row(
        "turns",
        "CPU per turn on W",
        "turns",
        [
            *_both_backends(),
            Case("Stillframe, reviews on", "stillframe", {"reviews": True}, tiny={"turns": 11}),
            *_sdks(),
            *_frameworks({"sessions": 20}, hermes={"sessions": 2}),
        ],
        [
            *(Target(ours, "cpu_ms", FRAMEWORKS, 1 / 12, aim=1 / 20) for ours in (OURS, OURS_TRIO)),
            *(Target(ours, "cpu_ms", SDKS, 1) for ours in (OURS, OURS_TRIO)),
            *_within_floor(2),
            Target("Stillframe, reviews on", "cpu_ms", (OURS,)),
        ],
        _SMALL,
    ),
    Row(
        "first-byte",
        "From the call to the first request byte, on a warm session",
        "turns.first_byte",
        [
            Case(OURS, "stillframe"),
            Case(FLOOR, "floor"),
            *_sdks(),
            *_frameworks({"sessions": 3}, hermes={"sessions": 1}),
        ],
        [Target(OURS, "p50_ms", FRAMEWORKS, 1 / 5, aim=1 / 8), Target(OURS, "p50_ms", SDKS)],
        _SMALL,
    ),
    Row(
        "rebuild",
        "Rebuild latency",
        "rebuilds.refresh",
        [
            Case(OURS, "stillframe", tiny={"rebuilds": 3}),
            Case(HERMES, "peers.hermes", tiny={"rebuilds": 3}),
            Case("compress(), less the model", "stillframe", tiny={"rebuilds": 3}, scenario="rebuilds.compress"),
            Case("Many at once", "stillframe", {"sessions": 1000}, tiny={"sessions": 3}, scenario="rebuilds.at_once"),
        ],
        [Target(OURS, "p50_ms", (HERMES,), 1 / 4, aim=1 / 6)],
        {},
    ),
    Row(
        "import",
        "Start of a new process",
        "startup.importing",
        [
            Case(OURS, "stillframe"),
            Case("stillframe --help", "stillframe", scenario="startup.command_help"),
            *_frameworks({}, hermes={}),
        ],
        [Target(ours, "ms", FRAMEWORKS, 1 / 4) for ours in (OURS, "stillframe --help")],
        {},
    ),
    Row(
        "paced",
        "CPU per turn with 10 ms between chunks",
        "turns",
        _both_backends(delay=0.01, turns=10),
        _within_floor(2.5),
        {"sessions": 2, "turns": 1},
    ),
    Row(
        "profiles",
        "CPU per turn with a profile for each session",
        "turns.steady",
        _both_backends(profiles=1000, sessions=1000, turns=2),
        _within_floor(2, aim=1.5),
        _SMALL,
    ),
    Row(
        "skills",
        "CPU per turn with many skills",
        "turns",
        [Case("No skills", "stillframe"), Case("Many skills", "stillframe", {"skills": 500})],
        [Target("Many skills", "cpu_ms", ("No skills",), 1.2)],
        _SMALL,
    ),
    Row(
        "depth",
        "CPU per turn deep in a conversation",
        "turns.depth",
        [Case(OURS, "stillframe", {"shallow": 10, "deep": 200})],
        [Target(OURS, "deep_cpu_ms", (OURS,), 1.25, base_figure="shallow_cpu_ms")],
        {"sessions": 2, "shallow": 2, "deep": 6},
    ),
    Row(
        "contention",
        "Turn latency while other sessions write memory and compress",
        "contention",
        [Case(OURS, "stillframe")],
        [Target(OURS, "busy_p99_ms", (OURS,), 2, base_figure="quiet_p99_ms")],
        {"sessions": 2, "others": 1, "rate": 4, "rounds": 1},
    ),
    Row(
        "neighbours",
        "A quiet profile's turns beside one that does the worst that its key allows",
        "neighbours",
        [Case(kind, "server", {"kind": kind}) for kind in _NOISE],
        [Target(kind, "beside_p99_ms", (kind,), 2, base_figure="alone_p99_ms") for kind in _NOISE],
        {"connections": 2, "turns": 20},
    ),
    Row(
        "stalls",
        "The longest stall of the event loop, for one input at its limit",
        "stalls",
        [Case(OURS, "stillframe")],
        [Target(OURS, "longest_ms")],
        {"scale": 0.001},
    ),
    Row(
        "paging",
        "A page from a session or a profile a hundred times the size",
        "paging",
        [Case(OURS, "stillframe")],
        [Target(OURS, f"{page}_many_ms", (OURS,), 1.5, base_figure=f"{page}_few_ms") for page in _PAGES],
        {"few": 4, "many": 8},
    ),
    Row(
        "model",
        "Time to first token on llama.cpp",
        "real_model",
        [Case(OURS, "stillframe")],
        [
            Target(OURS, "notify_ms", (OURS,), 1.5, base_figure="equal_hit_ms"),
            *(Target(OURS, f"{turn}_ms", (OURS,), base_figure="miss_ms") for turn in ("hit", "rebuild")),
        ],
        {"prompt_chars": 100},
    ),
    Row(
        "ram",
        "RAM per resident idle session",
        "turns.ram",
        [Case(OURS, "stillframe")],
        [Target(OURS, "kib", limit=40)],
        _SMALL,
        repeats_itself=True,
    ),
    Row(
        "resume",
        "Resuming a session from a large store",
        "resume",
        [Case(OURS, "stillframe", {"few": 1000, "many": 1_000_000})],
        [Target(OURS, "many_ms", (OURS,), 1.5, base_figure="few_ms")],
        {"few": 40, "many": 200},
        repeats_itself=True,
    ),
    Row(
        "ledger",
        "A month's report over 1,000,000 requests",
        "ledger",
        [Case(OURS, "stillframe")],
        [
            *(Target(OURS, figure, (OURS,), 20, base_figure="floor_ms") for figure in ("report_ms", "days_ms")),
            Target(OURS, "budgeted_turn_ms", (OURS,), base_figure="turn_ms"),
        ],
        {"requests": 20, "profiles": 2},
        repeats_itself=True,
    ),
    Row(
        "concurrency",
        "CPU per turn with many concurrent sessions",
        "turns.steady",
        [
            Case("Few sessions", "stillframe", {"sessions": 50, "turns": 10}),
            Case("Many sessions", "stillframe", {"sessions": 5000, "turns": 1}, tiny={"sessions": 10}),
        ],
        [Target("Many sessions", "cpu_ms", ("Few sessions",), 2)],
        _SMALL,
    ),
]
