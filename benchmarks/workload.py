"""The workloads, as every subject sees them. Peers import this from their own environments, so it needs only anyio."""

import inspect
import statistics
import time

import anyio

SESSIONS = 50
TURNS = 20
MODEL = "bench-model"
API_KEY = "not-a-key"
CHUNKS = [f"word{number:02} " for number in range(19)] + ["done."]
REPLY = "".join(CHUNKS)
MESSAGE_CHARS = 200
IDLE_SECONDS = 0.05

TOKENS = 200  # in each reply of workload S
TOKEN_SECONDS = 0.02
MOST_DELAY_MS = 100  # at p99, for a subject that keeps up
WARM_UP = "warm-up"  # the name of the untimed session, whose reply is not paced


def stamp():
    """Make a token of workload S: the present microsecond, on the clock that all processes of a machine share."""
    return b" %014d" % (time.monotonic_ns() // 1000)


def prose(chars, topic="order"):
    """Numbered sentences, exactly this long."""
    rules = (f"Rule {n}: check each {topic} with care, and then answer plainly.\n" for n in range(chars // 40 + 1))
    return "".join(rules)[: chars - 1] + "."


SYSTEM_PROMPT = prose(8192)
_FILLER = "Please look at my last order and tell me where it is now. " * 4


def message(session, turn):
    return f"Customer {session}, message {turn}. {_FILLER}"[: MESSAGE_CHARS - 1] + "?"


def find_order(order_id: str) -> str:
    """Find an order by its ID."""
    return f"Order {order_id} has shipped."


def track_parcel(parcel_id: str) -> str:
    """Say where a parcel is."""
    return f"Parcel {parcel_id} is at the depot."


def check_stock(product: str) -> str:
    """Say whether a product is in stock."""
    return f"{product} is in stock."


def refund_order(order_id: str, reason: str) -> str:
    """Refund an order."""
    return f"Order {order_id} was refunded: {reason}"


def open_ticket(title: str, details: str) -> str:
    """Pass a problem to the support team."""
    return f"Opened {title}: {details}"


TOOLS = [find_order, track_parcel, check_stock, refund_order, open_ticket]


def tool_schema(tool):
    """For subjects that do not make schemas from functions."""
    names = list(inspect.signature(tool).parameters)
    parameters = {"type": "object", "properties": {name: {"type": "string"} for name in names}, "required": names}
    return {"name": tool.__name__, "description": tool.__doc__, "parameters": parameters}


class InvalidRun(Exception):
    """The subject did not do the work, so its time means nothing."""


def require(condition, problem):
    if not condition:
        raise InvalidRun(problem)


class Conversation:
    """One session of a subject. `talk` takes a message and returns the text that was streamed in reply."""

    def __init__(self, name, talk):
        self.name, self.talk, self.turns = name, talk, 0

    async def take(self, turns=1):
        for _ in range(turns):
            self.turns += 1
            if (text := await self.talk(message(self.name, self.turns))) != REPLY:
                raise InvalidRun(f"session {self.name}, turn {self.turns}: the reply was {text!r}")


async def together(function, items, *arguments):
    """Call `function(item, *arguments)` for all items at once. The results keep their order."""
    items = list(items)
    results = [None] * len(items)

    async def call(index):
        results[index] = await function(items[index], *arguments)

    async with anyio.create_task_group() as tasks:
        for index in range(len(items)):
            tasks.start_soon(call, index)
    return results


async def cpu_ms(work):
    """What this process spends, on all its threads, on `work` and on whatever that leaves running, such as reviews."""
    began = time.process_time()
    await work
    while True:
        ended = time.process_time()
        await anyio.sleep(IDLE_SECONDS)
        if time.process_time() - ended < IDLE_SECONDS / 20:
            return (ended - began) * 1000


async def wall_ms(work):
    began = time.perf_counter()
    await work
    return (time.perf_counter() - began) * 1000


def percentiles(samples, prefix=""):
    cuts = statistics.quantiles(samples, n=100, method="inclusive")
    return {f"{prefix}p{rank}_ms": cuts[rank - 1] for rank in (50, 99)}
