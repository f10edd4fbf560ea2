"""Logs that are written by hand, and the audit as a listening process."""

import json
import signal
import subprocess
import sys
from contextlib import contextmanager

from tests.support.simulator import CHAT, MESSAGES

START = 1_798_000_000
MARKER = {"type": "ephemeral"}


def handbook(topic="returns", lines=130):
    """About twelve tokens for each line."""
    return "\n".join(f"Rule {n} on {topic}: allow {n % 30 + 7} days for {topic} of class {n}." for n in range(lines))


def history(turn, who="Ada"):
    """The messages of a conversation's request, where the first request is turn 0."""
    turns = [(f"Question {n} from {who}. " * 20, f"Answer {n} for {who}. " * 20) for n in range(turn + 1)]
    pairs = [({"role": "user", "content": asked}, {"role": "assistant", "content": said}) for asked, said in turns]
    return [message for pair in pairs for message in pair][:-1]


def claude(messages, system=None, at=0, usage=None, **fields):
    """An entry whose markers are as they should be, unless the arguments change them."""
    system = system if isinstance(system, list) else [block(system or handbook(), cache_control=MARKER)]
    body = {"model": "claude-sonnet-4-5", "system": system, "messages": messages, "cache_control": MARKER, **fields}
    return {"time": START + at, "path": MESSAGES, "body": body, "usage": usage}


def chat(messages, system=None, at=0, usage=None, **fields):
    body = {"model": "gpt-4.1", "messages": [{"role": "system", "content": system or handbook()}, *messages], **fields}
    return {"time": START + at, "path": CHAT, "body": body, "usage": usage}


def block(text, **fields):
    return {"type": "text", "text": text, **fields}


def write_log(path, entries):
    path.write_text("".join(f"{entry if isinstance(entry, str) else json.dumps(entry)}\n" for entry in entries))
    return path


def causes(report):
    return [(request["cause"], request["where"]) for request in report["requests"]]


class Listening:
    def __init__(self, process):
        self.process, self.url = process, process.stderr.readline().split()[-1].removesuffix("/v1")
        assert self.url.startswith("http://127.0.0.1:"), process.stderr.read()

    def stop(self):
        """Press Ctrl-C. Returns the report, and leaves what was logged in `logged`."""
        self.process.send_signal(signal.SIGINT)
        report, self.logged = self.process.communicate()
        return json.loads(report)


@contextmanager
def listening(*options):
    command = [sys.executable, "-m", "stillframe", "audit", "--port=0", "--json", *map(str, options)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        try:
            yield Listening(process)
        finally:
            process.kill()
