"""PostgreSQL's tables, all in the schema `stillframe`. A new database is made as format 1 was, and then upgraded."""

from stillframe_actors.values.errors import StoreError

from .engine import APPLICATION_ID, SCHEMA_VERSION, Sql, check_version
from .upgrade import upgrade_records

_SESSION = "session bigint NOT NULL REFERENCES sessions ON DELETE CASCADE"
_FORMAT_1 = f"""
CREATE TABLE format (version integer NOT NULL);
INSERT INTO format VALUES (1);
CREATE TABLE writers (id bigint PRIMARY KEY, serial bigint NOT NULL, seen timestamptz NOT NULL);
CREATE TABLE sessions (
    row_id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY, profile text NOT NULL, id text NOT NULL,
    epoch bigint NOT NULL, created float8 NOT NULL, updated float8 NOT NULL, head bytea NOT NULL, UNIQUE (profile, id)
) WITH (fillfactor = 80);
CREATE TABLE names ({_SESSION} PRIMARY KEY, body bytea NOT NULL);
CREATE TABLE setups ({_SESSION} PRIMARY KEY, body bytea NOT NULL);
CREATE TABLE snapshots (profile text, digest text, body bytea NOT NULL, PRIMARY KEY (profile, digest));
CREATE TABLE frames (
    {_SESSION}, generation integer, profile text NOT NULL, digest text NOT NULL, body bytea NOT NULL,
    PRIMARY KEY (session, generation)
);
CREATE INDEX frames_by_snapshot ON frames (profile, digest);
CREATE TABLE messages ({_SESSION}, number integer, body bytea NOT NULL, PRIMARY KEY (session, number));
CREATE TABLE requests (
    row_id bigint GENERATED ALWAYS AS IDENTITY, {_SESSION}, body bytea NOT NULL, PRIMARY KEY (session, row_id)
);
CREATE TABLE turns ({_SESSION}, id text, body bytea NOT NULL, PRIMARY KEY (session, id));
CREATE TABLE profiles (profile text PRIMARY KEY, name bytea NOT NULL);
CREATE TABLE memories (profile text, target text, body bytea NOT NULL, PRIMARY KEY (profile, target))
"""

# The three columns are renamed so that a process of format 1 which is still running can neither write nor delete.
_FORMAT_2 = f"""
SET LOCAL idle_in_transaction_session_timeout = '5min';
LOCK TABLE writers, sessions, names, setups, snapshots, frames, messages, requests, turns, profiles, memories;
UPDATE format SET version = 2;
ALTER TABLE sessions RENAME COLUMN epoch TO owner_epoch;
ALTER TABLE frames RENAME COLUMN digest TO snapshot;
ALTER TABLE memories RENAME COLUMN body TO content;
ALTER TABLE sessions
    ADD listed integer NOT NULL DEFAULT 1, ADD parent bigint, ADD forked_at integer,
    ADD requests integer NOT NULL DEFAULT 0, ADD corrections integer NOT NULL DEFAULT 0,
    ADD revision integer NOT NULL DEFAULT 0, ADD running text NOT NULL DEFAULT '', ADD runner text NOT NULL DEFAULT '',
    ADD alive_until float8 NOT NULL DEFAULT 0, ADD fenced bigint NOT NULL DEFAULT 0;
CREATE INDEX sessions_by_time ON sessions (profile, listed, updated, id);
ALTER TABLE messages ADD place integer;
CREATE INDEX messages_by_place ON messages (session, place);
ALTER TABLE requests ADD number integer, ADD unsent text;
CREATE INDEX requests_by_session ON requests (session, number);
CREATE TABLE titles ({_SESSION} PRIMARY KEY, body bytea NOT NULL);
CREATE TABLE positions ({_SESSION} PRIMARY KEY, body bytea NOT NULL);
CREATE TABLE corrections ({_SESSION}, number integer, body bytea NOT NULL, PRIMARY KEY (session, number));
CREATE TABLE unsent ({_SESSION}, digest text, body bytea NOT NULL, PRIMARY KEY (session, digest));
CREATE TABLE ledger (
    profile text COLLATE "C", at float8, id bigint, agent text, model text, purpose text, cause text, requests bigint,
    input_tokens bigint, output_tokens bigint, cache_read_tokens bigint, cache_write_tokens bigint, cost float8,
    lost_cost float8, failed integer, estimated integer, unpriced integer, simulated integer,
    PRIMARY KEY (profile, at, id)
);
CREATE INDEX ledger_by_time ON ledger USING brin (at) WITH (autosummarize = on);
CREATE TABLE ledger_names (owner text COLLATE "C" PRIMARY KEY, body bytea NOT NULL);
CREATE TABLE configs (profile text PRIMARY KEY, body bytea NOT NULL);
CREATE TABLE versions (
    profile text, target text, number bigint, author bigint, body bytea NOT NULL, PRIMARY KEY (profile, target, number)
);
CREATE TABLE profile_states (
    profile text PRIMARY KEY, epoch bigint NOT NULL DEFAULT 0, sessions bigint NOT NULL DEFAULT 0,
    changes bigint NOT NULL DEFAULT 0, erased bigint NOT NULL DEFAULT 0
)
"""


def prepare(sql: Sql, name: str) -> None:
    """Make or upgrade the schema, within a transaction. One that is not ours, or is too new, is left as it is."""
    # Replicas often start together, and the first may be at a long upgrade.
    sql(f"SET LOCAL lock_timeout = 0; SELECT pg_advisory_xact_lock({APPLICATION_ID}, 0)", ())
    tables = sql("SELECT tablename FROM pg_tables WHERE schemaname = 'stillframe'", ())
    if not tables:
        if not sql("SELECT 1 FROM pg_namespace WHERE nspname = 'stillframe'", ()):  # an administrator may make it
            if sql("SELECT 1 WHERE NOT has_database_privilege(current_database(), 'CREATE')", ()):
                raise StoreError(
                    f"{name}: permission denied to create the schema stillframe; grant this role CREATE on the "
                    "database, or run CREATE SCHEMA stillframe AUTHORIZATION with its name"
                )
            sql("CREATE SCHEMA stillframe", ())
        sql(_FORMAT_1, ())
    elif ("format",) not in tables:
        raise StoreError(f"{name} has a schema named stillframe that Stillframe did not make")
    [(version,)] = sql("SELECT coalesce(max(version), 0) FROM stillframe.format", ())
    check_version(name, version)
    if version < SCHEMA_VERSION:
        sql(_FORMAT_2, ())
        upgrade_records(sql, name)
    sql("DELETE FROM writers WHERE seen < now() - interval '30 days'", ())
