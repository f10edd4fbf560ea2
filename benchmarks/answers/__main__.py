"""Put the cases to SmolLM2-360M on llama.cpp, and print how many came out right, as Markdown."""

import argparse
import json
from collections import defaultdict
from pathlib import Path

import anyio

from tests.support.real_model import CACHE, serving

from . import changes, conversations, drift, reviews, tools
from .bench import Replies


async def _drift(replies, tuning):
    for policy in drift.POLICIES:
        for change in changes.TUNING if tuning else changes.HELD_OUT:
            result = await drift.ask(replies, policy, change)
            for check, right in result.pop("right").items():
                for row in (f"`{policy}`", f"`{policy}`, {change.kind}"):
                    yield row, drift.CHECKS[check], result | {"right": right}


async def _tools(replies, _):
    for row, message in tools.WAYS_TO_SAVE.items():
        for fact, word in tools.FACTS:
            yield row, "Right", await tools.save(replies, message.format(fact), word)
    for row, message in tools.WAYS_TO_ASK.items():
        for city in tools.TEMPERATURES:
            yield row, "Right", await tools.look_up(replies, message.format(city), city)


async def _reviews(replies, tuning):
    for conversation in conversations.TUNING if tuning else conversations.HELD_OUT:
        row = "The fact was saved" if conversation.fact else "With no fact, nothing was saved"
        yield row, "Right", await reviews.review(replies, conversation)


PARTS = {"drift": _drift, "tools": _tools, "reviews": _reviews}


def _table(results):
    cells = defaultdict(lambda: defaultdict(list))
    for row, column, result in results:
        cells[row][column].append(result["right"])
    columns = list(dict.fromkeys(column for _, column, _ in results))
    lines = [["", *columns], ["---", *["--:"] * len(columns)]]
    lines += [[row, *(f"{sum(cell)} of {len(cell)}" for cell in cells[row].values())] for row in cells]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


async def _measure(part, options):
    # Tools would distract so small a model from the questions, and its own template leaves them out.
    template = [] if part == "drift" else ["--tools"]
    with serving("--larger", "--threads", str(options.threads), *template) as url:
        replies = Replies(url, options.replies / part)
        results = [result async for result in PARTS[part](replies, options.tuning)]
    (options.replies / f"{part}.json").write_text(json.dumps(results, indent=1))
    print(_table(results), end="\n\n")


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.answers", description=__doc__)
    parser.add_argument("--only", choices=PARTS)
    parser.add_argument("--tuning", action="store_true", help="use the cases on which wording may be chosen")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--replies", type=Path, default=CACHE / "answers", help="where replies and results are kept")
    options = parser.parse_args()
    for part in [options.only] if options.only else PARTS:
        anyio.run(_measure, part, options)


if __name__ == "__main__":
    main()
