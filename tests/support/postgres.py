"""A real PostgreSQL server on loopback, in a folder of its own, and a proxy that breaks its connections."""

import glob
import itertools
import os
import shutil
import signal
import socket
import subprocess
import tempfile
import threading
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

PASSWORD = "s3cret-pw"


def missing(what):
    (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {what}")


def program(name):
    folders = [os.environ["PATH"], "/usr/sbin", *sorted(glob.glob("/usr/lib/postgresql/*/bin"), reverse=True)]
    return shutil.which(name, path=os.pathsep.join(folders)) or missing(name)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def sql(url, statement, *parameters):
    import psycopg

    with psycopg.connect(url, autocommit=True) as connection:
        cursor = connection.execute(statement, parameters or None)
        return cursor.fetchall() if cursor.description else []


class Postgres:
    def __init__(self, folder, fsync):
        self.port, self._folder, self._fsync, self._names = free_port(), folder, fsync, itertools.count()
        self._as = {"cwd": folder}
        if os.geteuid() == 0:  # PostgreSQL refuses to run as root
            self._as["user"] = "nobody"
            shutil.chown(folder, "nobody")
        (folder / "password").write_text(PASSWORD)
        (folder / "password").chmod(0o644)
        options = ["-U", "owner", "--pwfile", "password", "-A", "password", "-E", "UTF8", "--no-locale", "--no-sync"]
        subprocess.run([program("initdb"), *options, "data"], check=True, capture_output=True, **self._as)

    def url(self, database="postgres"):
        return f"postgresql://owner:{PASSWORD}@127.0.0.1:{self.port}/{database}"

    def new_database(self):
        name = f"test{next(self._names)}"
        sql(self.url(), f"CREATE DATABASE {name}")
        return self.url(name)

    def start(self):
        import psycopg

        options = ["-D", "data", "-h", "127.0.0.1", "-p", str(self.port), "-k", "", *([] if self._fsync else ["-F"])]
        with open(self._folder / "log", "ab") as log:
            self._process = subprocess.Popen([program("postgres"), *options], stdout=log, stderr=log, **self._as)
        while self._process.poll() is None:
            with suppress(psycopg.OperationalError):
                return sql(self.url(), "SELECT 1")
            time.sleep(0.02)
        raise RuntimeError(self.log())

    def stop(self):
        """An immediate shutdown: no checkpoint, so the next start recovers as after a crash."""
        self._process.send_signal(signal.SIGQUIT)
        self._process.wait()

    @contextmanager
    def frozen(self):
        """Every process of the server is stopped, and its connections stay open."""
        os.kill(first := self._process.pid, signal.SIGSTOP)
        children = list(map(int, Path(f"/proc/{first}/task/{first}/children").read_text().split()))
        try:
            for process in children:
                os.kill(process, signal.SIGSTOP)
            yield
        finally:
            for process in (*children, first):
                os.kill(process, signal.SIGCONT)

    @contextmanager
    def pooled(self, url):
        """The URL of PgBouncer in transaction mode, which lends one connection to all of its clients."""
        import psycopg

        port, folder = free_port(), self._folder
        (folder / "users").write_text(f'"owner" "{PASSWORD}"')
        (folder / "pooler.ini").write_text(
            f"[databases]\n* = host=127.0.0.1 port={self.port}\n[pgbouncer]\nlisten_addr = 127.0.0.1\n"
            f"listen_port = {port}\nunix_socket_dir =\nauth_type = plain\nauth_file = users\n"
            "pool_mode = transaction\ndefault_pool_size = 1\n"
        )
        url = url.replace(f":{self.port}/", f":{port}/")
        with subprocess.Popen([program("pgbouncer"), "-q", "pooler.ini"], **self._as) as pooler:
            try:
                while pooler.poll() is None:
                    with suppress(psycopg.OperationalError):
                        sql(url, "SELECT 1")
                        break
                    time.sleep(0.02)
                yield url
            finally:
                pooler.kill()

    def log(self):
        return (self._folder / "log").read_text()


@contextmanager
def serving(fsync=False):
    with tempfile.TemporaryDirectory(prefix="stillframe-pg-") as folder:
        server = Postgres(Path(folder), fsync)
        server.start()
        try:
            yield server
        finally:
            server.stop()


class Proxy:
    """Passes traffic on, until the COMMIT of a transaction that sent `marker` meets `fault`.

    "before" drops the connection without passing the COMMIT on, "after" passes it on and drops the answer, and
    "stall" holds it until `release` is set, as a paused process would.
    """

    def __init__(self, port):
        self._port, self._listener = port, socket.create_server(("127.0.0.1", 0))
        self.marker = self.fault = None
        self.struck, self.release = threading.Event(), threading.Event()
        threading.Thread(target=self._accept, daemon=True).start()

    def url(self, direct):
        return direct.replace(f":{self._port}/", f":{self._listener.getsockname()[1]}/")

    def arm(self, fault, marker):
        self.struck.clear()
        self.fault, self.marker = fault, marker.encode()

    def close(self):
        self.release.set()
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self):
        with suppress(OSError):
            while True:
                client, server = self._listener.accept()[0], socket.create_connection(("127.0.0.1", self._port))
                for ends in ((client, server), (server, client)):
                    ends[0].setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    threading.Thread(target=self._pump, args=ends, daemon=True).start()

    def _pump(self, source, sink):
        marked = False
        with source, suppress(OSError):
            try:
                while data := source.recv(1 << 16):
                    marked = marked or bool(self.marker and self.marker in data)
                    if marked and b"COMMIT" in data and (fault := self.fault):
                        self.fault = None
                        self.struck.set()
                        if fault == "stall":
                            self.release.wait()
                        else:
                            source.shutdown(socket.SHUT_RDWR)
                            sink.sendall(data if fault == "after" else b"")
                            return
                    sink.sendall(data)
            finally:
                sink.shutdown(socket.SHUT_WR)
