"""Two real replicas on one PostgreSQL database, behind HAProxy or Ray Serve."""

import json
import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import httpx

from .files import write
from .postgres import free_port, program

KEY = "failover-key"
ROOT = Path(__file__).parents[2]

# Ray looks for cloud metadata and listens on every address, so it only ever runs in a network with nothing but
# loopback. The PID namespace ends all of its processes with the command.
ISOLATED = [
    "unshare",
    *([] if os.geteuid() == 0 else ["--map-current-user", "--keep-caps"]),
    *("--net", "--pid", "--fork", "--mount-proc", "--kill-child"),
    *("sh", "-c", 'ip link set lo up && "$@"', "sh"),
]
SERVE_RUN = [Path(sys.executable).with_name("serve"), "run", "stillframe.server.ray:app"]


def ray_variables(folder):
    write(folder / "user/ray_bootstrap_config.yaml", "provider: {type: local}\n")  # skips the metadata probe
    return {
        "HOME": str(folder / "user"),
        "RAY_TMPDIR": str(folder),
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        "RAY_SERVE_THROUGHPUT_OPTIMIZED": "1",
        "RAY_SERVE_FORCE_STOP_UNHEALTHY_REPLICAS": "1",
        "RAY_worker_niceness": "0",  # at Ray's 15, a busy machine starves the replicas past their health checks
    }


def is_isolated():
    return [name for _, name in socket.if_nameindex()] == ["lo"] and os.getppid() == 1


class Front:
    def __init__(self, folder, config):
        self.folder, self.config, self.processes = folder, config, []

    def home(self, name):
        write(self.folder / name / "config.yaml", json.dumps(self.config))
        write(self.folder / name / ".env", f"STILLFRAME_API_KEY={KEY}")
        return self.folder / name

    def spawn(self, *command, **variables):
        """Ray starts some twenty interpreters against fixed deadlines, which they miss if each compiles its imports."""
        variables |= {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": str(ROOT / ".cache/bytecode")}
        with open(self.folder / "log", "ab") as log:
            process = subprocess.Popen(command, env=os.environ | variables, stdout=log, stderr=log, cwd=self.folder)
        self.processes.append(process)
        return process

    def await_health(self, url, process):
        deadline = time.monotonic() + 240
        while process.poll() is None and time.monotonic() < deadline:
            with suppress(httpx.HTTPError):
                if httpx.get(f"{url}/health", trust_env=False).is_success:
                    return
            time.sleep(0.1)
        raise RuntimeError((self.folder / "log").read_text()[-4000:])

    def close(self):
        for process in self.processes:
            process.kill()
            process.wait()


class HAProxy(Front):
    """The recipe in examples/, unchanged. Each replica has its own home, as on two machines."""

    reads_paths = True

    def start(self):
        self._ports = {"a": free_port(), "b": free_port()}
        self._replicas = {name: self._serve(name) for name in self._ports}
        for name, port in self._ports.items():
            self.await_health(f"http://127.0.0.1:{port}", self._replicas[name])
        self.url = f"http://127.0.0.1:{free_port()}"
        addresses = {f"STILLFRAME_{name.upper()}": f"127.0.0.1:{port}" for name, port in self._ports.items()}
        command = program("haproxy"), "-db", "-n", "200", "-f", ROOT / "examples/haproxy.cfg"
        self.await_health(self.url, self.spawn(*command, STILLFRAME_BIND=self.url.removeprefix("http://"), **addresses))

    def _serve(self, name):
        port = str(self._ports[name])
        return self.spawn(sys.executable, "-m", "stillframe", "serve", "--home", self.home(name), "--port", port)

    def replica(self):
        return self._replicas["a"].pid

    def replace_killed(self):
        self._replicas["a"].wait()
        self._replicas["a"] = self._serve("a")


class Ray(Front):
    """The documented command, unchanged."""

    url = "http://127.0.0.1:8000"
    reads_paths = False

    def start(self):
        if not is_isolated():
            raise RuntimeError("Ray runs only under ISOLATED")
        command, variables = [*SERVE_RUN, f"home={self.home('home')}", "replicas=2"], ray_variables(self.folder)
        for attempts_left in (2, 1, 0):
            try:
                self.await_health(self.url, self.spawn(*command, **variables))
                break
            except RuntimeError as error:  # Ray gives a node a fixed 30 s to start, which a busy machine can miss
                if "timed out during startup" not in str(error) or not attempts_left:
                    raise

    def replica(self):
        """This PID namespace holds only what we started."""
        titles = {int(path.parent.name): path.read_bytes() for path in Path("/proc").glob("[0-9]*/cmdline")}
        return min(pid for pid, title in titles.items() if title.startswith(b"ray::ServeReplica"))

    def replace_killed(self):
        """Ray does that."""

    def close(self):
        for process in self.processes:
            process.send_signal(signal.SIGINT)
            with suppress(subprocess.TimeoutExpired):
                process.wait(1)
        super().close()
