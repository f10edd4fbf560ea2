"""The `terminal` tool. It is not a sandbox: a command can do whatever this process can.

The process is handled here, not by `anyio.open_process`, which watches it from a thread that is not the runtime's
and, on asyncio, waits for every holder of the pipe.
"""

import os
import re
import shutil
import signal
import subprocess
from collections.abc import Mapping
from contextlib import suppress
from typing import Annotated

import anyio
from msgspec import Meta

from stillframe_actors.kernel import Workers
from stillframe_actors.ports.tools import Invocation, ToolOutput
from stillframe_actors.values.errors import ToolError
from stillframe_actors.values.settings import Settings

from ..config.presets import PRESETS
from .deny import denied_by
from .function import CANCEL_GRACE_SECONDS
from .workspace import Workspaces

COMMANDS = 64  # running at once, over all sessions
OUTPUT_BYTES = 50_000

_POLL_SECONDS = 0.05
_PIPE_BYTES = 2**20  # the most that a pipe can hold, so one read empties it
_NEVER_SECRET = frozenset({"HOME", "LANG", "LOGNAME", "PATH", "PWD", "SHELL", "TERM", "TMPDIR", "TZ", "USER"})
_SECRET_NAME = re.compile(r".*_API_KEY|.*DATABASE_URL|ANTHROPIC_(AUTH_)?TOKEN|HF_TOKEN|PGPASSWORD")
_DATABASE_URL = re.compile(r"(postgres(ql)?|mysql|mariadb|mongodb|rediss?)(\+\w+)?://")


class Terminal:
    def __init__(self, workspaces: Workspaces, workers: Workers) -> None:
        self._workspaces, self._workers = workspaces, workers
        self._slots = anyio.Semaphore(COMMANDS)

    async def terminal(
        self,
        call: Invocation,
        command: str,
        timeout: Annotated[float, Meta(gt=0)] = 120,  # noqa: ASYNC109 (the model's argument)
        workdir: str = ".",
    ) -> ToolOutput:
        """Run a command in a new shell, with no input. Background jobs end with it.

        Args:
            timeout: In seconds.
        """
        if pattern := denied_by(command, call.settings.loaded.hermes.denied_commands):
            raise ToolError(f"The command was not run: the user forbids {pattern!r} (approvals.deny). Do not retry it.")
        output = _Output(min(OUTPUT_BYTES, call.result_chars * 3 // 4))
        started: list[subprocess.Popen[bytes]] = []  # so that a cancel during the start still finds the process
        async with self._slots:
            try:
                await self._workers.run(self._start, call, command, workdir, started, grace=CANCEL_GRACE_SECONDS)
                # End a little before the limit on all tools, which would discard the output.
                seconds = min(timeout, (anyio.current_effective_deadline() - anyio.current_time()) * 0.95)
                with anyio.move_on_after(seconds) as limit:
                    await _follow(started[0], output)
            finally:
                for process in started:
                    await _end(process, output)
        code = started[0].returncode
        ending = f"Killed after {round(seconds, 1):g} s" if limit.cancelled_caught else f"Exit code {code}"
        return ToolOutput(f"{output.text()}\n[{ending}]".lstrip("\n"), is_error=limit.cancelled_caught or code != 0)

    def _start(self, call: Invocation, command: str, workdir: str, started: list[subprocess.Popen[bytes]]) -> None:
        try:
            started.append(
                subprocess.Popen(
                    [shutil.which("bash") or "/bin/sh", "-c", command],
                    cwd=self._workspaces.open(call).resolve(workdir),
                    env=without_secrets(os.environ, call.settings),
                    stdin=subprocess.DEVNULL,
                    stdout=subprocess.PIPE,
                    stderr=subprocess.STDOUT,
                    start_new_session=True,
                )
            )
        except (OSError, ValueError) as error:
            raise ToolError(f"The command could not be started: {error}.") from error


def without_secrets(environment: Mapping[str, str], settings: Settings) -> dict[str, str]:
    """Return the environment without the variables that may hold a key or a database's address."""
    named = {*settings.loaded.variables, *(preset.key_variable for preset in PRESETS.values())}
    models = (settings.model, *settings.model.fallbacks)
    values = {value for model in models for value in (model.api_key, *model.extra_headers.values())} - {""}

    def is_secret(name: str, value: str) -> bool:
        # A short key is a placeholder for a local server, and would be found inside unrelated values.
        holds_key = value in values or any(len(model.api_key) >= 12 and model.api_key in value for model in models)
        return name in named or holds_key or bool(_SECRET_NAME.fullmatch(name) or _DATABASE_URL.match(value))

    return {name: value for name, value in environment.items() if name in _NEVER_SECRET or not is_secret(name, value)}


class _Output:
    """The first and last bytes of a stream."""

    def __init__(self, limit: int) -> None:
        self._half, self._kept, self._cut = max(limit // 2, 1), bytearray(), 0

    def read(self, pipe: int) -> bool:
        """Take what is waiting. False at the end of the stream."""
        try:
            data = os.read(pipe, _PIPE_BYTES)
        except BlockingIOError:
            return True
        self._kept += data
        self._cut += max(len(self._kept) - 2 * self._half, 0)
        del self._kept[self._half : -self._half]
        return bool(data)

    def text(self) -> str:
        marker = f"\n[... {self._cut:,} bytes were cut here ...]\n".encode() if self._cut else b""
        return (self._kept[: self._half] + marker + self._kept[self._half :]).decode(errors="replace").rstrip("\n")


def _pipe(process: subprocess.Popen[bytes]) -> int:
    assert process.stdout
    os.set_blocking(process.stdout.fileno(), False)
    return process.stdout.fileno()


async def _follow(process: subprocess.Popen[bytes], output: _Output) -> None:
    """Read the output until the shell exits. A background job may hold the pipe open for longer."""
    pipe = _pipe(process)
    while process.poll() is None and output.read(pipe):
        with anyio.move_on_after(_POLL_SECONDS):
            await anyio.wait_readable(pipe)
    await _exit_of(process)


async def _end(process: subprocess.Popen[bytes], output: _Output) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(process.pid, signal.SIGKILL)
    with anyio.move_on_after(CANCEL_GRACE_SECONDS, shield=True):
        await _exit_of(process)
    output.read(_pipe(process))
    assert process.stdout
    process.stdout.close()


async def _exit_of(process: subprocess.Popen[bytes]) -> None:
    pause = 0.001
    while process.poll() is None:
        await anyio.sleep(pause)
        pause = min(pause * 2, _POLL_SECONDS)
