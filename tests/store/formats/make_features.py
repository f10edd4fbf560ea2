"""Write the samples that hold what came with format 2, on SQLite and on PostgreSQL.

Run `python -m tests.store.formats.make_features N` with the release of format N installed. The model is scripted.
"""

import sys
import tempfile
from pathlib import Path

import anyio

from stillframe.testing import call
from tests.store.formats.saving import FOLDER, save_postgres, save_sqlite
from tests.store.formats.shop import BILL, Outcome, shop
from tests.support import postgres


async def make(home, url):
    async with shop(home, url) as runtime:
        await runtime.save_config("ann", {"context": {"on_drift": "notify"}})
        await runtime.memory("ann").add("user", "Lives in Oslo")
        await runtime.memory("ann").replace("user", "Oslo", "Lives in Bergen")
        paused, late, edited = [await runtime.session(name, profile="ann") for name in ("paused", "late", "edited")]

        runtime.model.add(call("refund", order="A1"))
        await paused.send("Refund A1", files=[BILL], output=Outcome, turn_id="refund")

        runtime.model.add(call("refund", order="B2"), "Done.", call("ask"), "Still waiting.")
        await late.resolve((await late.send("Refund B2")).pending[0].call_id, allow=True)
        await late.send("Ask me")
        await late.send("Well?")

        runtime.model.add("One.", "Two.", "Three.")
        await edited.send("one")
        await edited.send("two", turn_id="dropped")
        await edited.fork("copy")
        await edited.rewind()
        await edited.send("three")

        runtime.model.add(call("clerk", task="Refund C3"), call("refund", order="C3"))
        await (await runtime.session("team", profile="ann", agent="lead")).send("Refund C3")


async def main(version, scratch):
    await make(scratch / "files", None)
    save_sqlite(scratch / "files", FOLDER / f"features-{version}.sqlite")
    with postgres.serving() as server:
        await make(scratch / "postgres", url := server.new_database())
        save_postgres(url, FOLDER / f"features-{version}.sql")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        anyio.run(main, int(sys.argv[1]), Path(folder))
