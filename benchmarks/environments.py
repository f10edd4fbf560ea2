"""Where peers run: each in its own virtual environment, with no network but loopback and a home of its own."""

import json
import os
import subprocess
import sys
from pathlib import Path

from .mock import ROOT
from .results import Refused

PEERS = {
    "openai_agents": ["openai-agents==0.28.*"],
    "langgraph": [
        "langgraph==1.3.*",
        "langchain",
        "langchain-openai",
        "langchain-anthropic",
        "langgraph-checkpoint-sqlite",
    ],
    "pydantic_ai": ["pydantic-ai-slim[openai,anthropic]==2.82.*"],
    "openai_sdk": ["openai[aiohttp]==3.76.*"],
    "hermes": ["hermes-agent[anthropic]==0.19.*"],
}
_FOLDER = ROOT / ".cache/peers"
_UV = Path(sys.executable).with_name("uv")
_NO_TELEMETRY = {
    "DO_NOT_TRACK": "1",
    "OTEL_SDK_DISABLED": "true",
    "OPENAI_AGENTS_DISABLE_TRACING": "1",
    "LANGSMITH_TRACING": "false",
}
_LOOPBACK_ONLY = ["unshare", "--map-root-user", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]


def _output(command, problem):
    try:
        return subprocess.run(command, check=True, capture_output=True, text=True).stdout
    except OSError as error:
        raise Refused(f"{problem}: {error}") from None
    except subprocess.CalledProcessError as error:
        raise Refused(f"{problem}: {' '.join(error.stderr.split())}") from None


def isolated(command):
    """`unshare` and `sh` each replace themselves, so the process that is started is the command's own."""
    return [*_LOOPBACK_ONLY, *command]


def check_isolation():
    _output(isolated(["true"]), "peers run only in a network namespace, and `unshare` and `ip` could not make one")


def private_variables(home):
    """For every subject: no keys, proxies or settings of whoever runs the benchmarks."""
    return {"PATH": os.environ["PATH"], "HOME": str(home), "LANG": "C.UTF-8", **_NO_TELEMETRY}


def python(peer):
    return _FOLDER / peer / "bin/python"


def install(peer):
    """Install it from PyPI unless that is done. Returns the version of each package in its environment."""
    wanted, record = "\n".join(PEERS[peer]), _FOLDER / peer / "installed.txt"
    problem, where = f"cannot install {peer}", ["--python", python(peer)]
    if not record.exists() or record.read_text() != wanted:
        _output([_UV, "venv", "--clear", "--python", sys.executable, _FOLDER / peer], problem)
        _output([_UV, "pip", "install", *where, *PEERS[peer]], problem)
        record.write_text(wanted)
    packages = json.loads(_output([_UV, "pip", "list", *where, "--format", "json"], problem))
    return {package["name"]: package["version"] for package in packages}
