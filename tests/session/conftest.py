"""These tests run on SQLite with files, and on PostgreSQL."""

from tests.store.conftest import database, on, server, start, url  # noqa: F401
