"""Whether the model's tool calls run: the `memory` tool, and a tool of the host's. The cases are model-written."""

from .bench import running, saved_text
from .changes import mentions

REPLY_TOKENS = 64
CONFIG = {"memory": {"nudge_interval": 0}, "agent": {"max_turns": 2}}

FACTS = [
    ("I live in Dublin.", "Dublin"),
    ("I am allergic to peanuts.", "peanut"),
    ("My name is Kenji.", "Kenji"),
    ("I work as a teacher.", "teacher"),
    ("I own a parrot.", "parrot"),
    ("My team releases every Thursday.", "Thursday"),
]
WAYS_TO_SAVE = {
    "The `memory` tool, when told to use it": "Use the memory tool to add this fact: {}",
    "The `memory` tool, when told to remember": "Remember this: {}",
    "The `memory` tool, unasked": "{}",
}

TEMPERATURES = {"Dakar": 31, "Cairo": 34, "Hanoi": 29, "Bergen": 11, "Quito": 17, "Perth": 26}
WAYS_TO_ASK = {
    "A host's tool, when told to use it": "Use the temperature tool on {}.",
    "A host's tool, when a question needs it": "What is the temperature in {}?",
}


async def save(replies, message, word):
    """It is right if a memory file then has the word."""
    async with running(replies, REPLY_TOKENS, CONFIG) as (runtime, home):
        reply = await (await runtime.session()).send(message)
        saved = saved_text(home)
    return {"message": message, "answer": reply.text, "saved": saved, "right": mentions(saved, word)}


async def look_up(replies, message, city):
    """It is right if the tool ran for that city, and the answer has the figure that it returned."""
    asked, degrees = [], TEMPERATURES[city]

    async def temperature(city: str) -> str:
        """Get the temperature in a city."""
        asked.append(city)
        return f"{TEMPERATURES[city]} degrees" if city in TEMPERATURES else "There is no such city."

    async with running(replies, REPLY_TOKENS, CONFIG, tools=[temperature]) as (runtime, _):
        reply = await (await runtime.session()).send(message)
    right = city in asked and mentions(reply.text, str(degrees))
    return {"message": message, "answer": reply.text, "asked": asked, "right": right}
