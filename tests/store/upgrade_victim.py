"""Opens a store, and is killed before one of its statements: `python -m tests.store.upgrade_victim HOME [URL]`.

Each line of input is the number of that statement. A child is forked for it, and its exit status is printed.
"""

import itertools
import os
import signal
import sqlite3
import sys

import anyio
import psycopg

from stillframe import Runtime


def die_at(number):
    statements = itertools.count()
    connect, execute = sqlite3.connect, psycopg.Connection.execute

    def count(statement=None):
        if next(statements) == number:
            os.kill(os.getpid(), signal.SIGKILL)

    def connect_and_count(*args, **options):
        connection = connect(*args, **options)
        connection.execute(
            "PRAGMA cache_size = 2"
        )  # so that an open transaction spills into the log, as a large one does
        connection.set_trace_callback(count)
        return connection

    sqlite3.connect = connect_and_count
    psycopg.Connection.execute = lambda *args, **options: count() or execute(*args, **options)


async def open_store(home, url=None):
    async with Runtime(home, config={"sessions": {"store": url}} if url else {}) as runtime:
        await runtime.sessions()


if __name__ == "__main__":
    anyio.run(open_store, None)  # imports all that the children need
    for line in sys.stdin:
        if (child := os.fork()) == 0:
            die_at(int(line))
            anyio.run(open_store, *sys.argv[1:])
            os._exit(0)
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
