"""The traffic of a scenario: who says what and when, and how the simulated model answers. No I/O."""

import heapq
import math
import re
from collections.abc import Awaitable, Callable, Iterator
from random import Random
from typing import NamedTuple

from ..simulator import Answer, Call, Question
from .scenario import Scenario

TASK = "The open ticket is"  # begins the entry of MEMORY.md that each write replaces, so the file never fills
THINK_SIGMA = 1.0  # log-normal: most replies come quickly, and a few after the cache has expired

# With its space, each is one token to the simulator and to real tokenizers alike.
_WORDS = "the and for you can not but all new one our out use way day get has how now see two who old set".split()  # noqa: SIM905
_STEPS = re.compile(r"\[lookups (\d+), ticket (\d+)\]")


class Turn(NamedTuple):
    due: float  # seconds from the start
    session: str
    profile: str
    text: str
    ticket: int  # to write to memory; 0 for no write
    edit: int  # to write to USER.md first; 0 for no edit


def filler(random: Random, tokens: int) -> str:
    return " ".join(random.choices(_WORDS, k=tokens))


def profile_name(number: int) -> str:
    return f"user-{number}"


def task_entry(ticket: int) -> str:
    return f"{TASK} {ticket:08}."


def schedule(scenario: Scenario) -> Iterator[Turn]:
    """Yield the turns in order of time.

    Open loop: no time depends on a reply, so a slow server gets the same traffic as a fast one.
    """
    random = Random(scenario.seed)
    waiting = [(0.0, 0, 0)]  # when, which session, and which of its turns
    for count in range(1, scenario.total_turns + 1):
        due, session, turn = heapq.heappop(waiting)
        if turn == 0 and session + 1 < scenario.sessions:
            heapq.heappush(waiting, (due + random.expovariate(scenario.arrival_rate), session + 1, 0))
        if turn + 1 < scenario.turns:
            pause = scenario.think_seconds * random.lognormvariate(-(THINK_SIGMA**2) / 2, THINK_SIGMA)
            heapq.heappush(waiting, (due + pause, session, turn + 1))
        lookups = math.floor(scenario.tool_calls + random.random())
        ticket = count if random.random() < scenario.memory_writes else 0
        edit = count if random.random() < scenario.hand_edits else 0
        words = filler(random, round(scenario.user_tokens * random.uniform(0.5, 1.5)))
        text = f"{words} {_steps(lookups, ticket)}"
        yield Turn(due, f"session-{session}", profile_name(session % scenario.profiles), text, ticket, edit)


def _steps(lookups: int, ticket: int) -> str:
    """Say which tool calls a turn has left.

    What is left of a turn travels in its text, so that every policy is given exactly the same work.
    """
    return f"[lookups {lookups}, ticket {ticket}]"


def lookup_tool(scenario: Scenario) -> Callable[[int, int], Awaitable[str]]:
    result = filler(Random(scenario.seed), scenario.tool_result_tokens)

    async def lookup(more: int = 0, ticket: int = 0) -> str:
        """Look up a record."""
        return f"{result} {_steps(more, ticket)}"

    return lookup


def respond(scenario: Scenario, question: Question) -> Answer:
    if question.purpose == "summary":
        return Answer("Summary.", tokens=min(scenario.context_length // 40, 1000))
    if question.purpose == "review":
        return Answer("Nothing to save.")
    steps = _STEPS.search(question.text)
    lookups, ticket = (int(steps[1]), int(steps[2])) if steps else (0, 0)
    if lookups:
        return Answer(calls=(Call("lookup", {"more": lookups - 1, "ticket": ticket}),))
    if ticket and "memory" in question.tools:
        return Answer(calls=(Call("memory", {"action": "replace", "old_text": TASK, "content": task_entry(ticket)}),))
    return Answer("Reply.", tokens=scenario.reply_tokens)
