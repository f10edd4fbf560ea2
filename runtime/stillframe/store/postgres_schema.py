"""PostgreSQL's tables, all in the schema `stillframe`."""

from stillframe_actors.values.errors import StoreError

from .engine import APPLICATION_ID, SCHEMA_VERSION, Sql, check_version

_SESSION = "session bigint NOT NULL REFERENCES sessions ON DELETE CASCADE"
_TABLES = f"""
CREATE TABLE format (version integer NOT NULL);
INSERT INTO format VALUES ({SCHEMA_VERSION});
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


def prepare(sql: Sql, name: str) -> None:
    """Within a transaction. Nothing is written unless the schema is empty, or ours and of a version that we read."""
    sql(f"SELECT pg_advisory_xact_lock({APPLICATION_ID}, 0)", ())  # replicas often start together
    tables = sql("SELECT tablename FROM pg_tables WHERE schemaname = 'stillframe'", ())
    if not tables:
        if not sql("SELECT 1 FROM pg_namespace WHERE nspname = 'stillframe'", ()):  # an administrator may make it
            sql("CREATE SCHEMA stillframe", ())
        sql(_TABLES, ())
    elif ("format",) not in tables:
        raise StoreError(f"{name} has a schema named stillframe that Stillframe did not make")
    else:
        check_version(name, sql("SELECT coalesce(max(version), 0) FROM stillframe.format", ())[0][0])
        sql("DELETE FROM writers WHERE seen < now() - interval '30 days'", ())
