"""A command on a pseudo-terminal."""

import io
import os
import re
import signal

import pexpect

CTRL_A, CTRL_C, CTRL_D, LEFT, UP, ALT_ENTER = "\x01", "\x03", "\x04", "\x1b[D", "\x1b[A", "\x1b\r"

_EDITOR_OPENS, _EDITOR_CLOSES = "\x1b[?2004h", "\x1b[?2004l"  # bracketed paste is on for as long as it reads


def _heed_signals():
    """A child inherits ignored signals, as when the tests run under nohup or in the background."""
    for number in (signal.SIGHUP, signal.SIGINT):
        signal.signal(number, signal.SIG_DFL)


class Terminal:
    def __init__(self, command):
        variables = os.environ | {"TERM": "xterm", "PROMPT_TOOLKIT_NO_CPR": "1"}
        self.child = pexpect.spawn(
            command[0],
            command[1:],
            env=variables,
            encoding="utf-8",
            dimensions=(40, 200),
            timeout=90,
            preexec_fn=_heed_signals,
        )
        self.child.delaybeforesend = None
        self.child.ptyproc.delayafterclose = 0
        self.child.logfile_read = self._log = io.StringIO()

    @property
    def raw(self):
        return self._log.getvalue()

    def see(self, text):
        """Wait for this text, and return what came before it, without colours."""
        self.child.expect_exact(text)
        return re.sub(r"\x1b\[[\d;?]*[A-Za-z]", "", self.child.before)

    def ready(self):
        """Wait until a line editor is reading keys."""
        return self.see(_EDITOR_OPENS)

    def press(self, keys):
        self.child.send(keys)

    def enter(self, keys, end="\r"):
        """Finish a line in the editor that is open."""
        self.press(keys + end)
        self.see(_EDITOR_CLOSES)

    def line(self, keys, end="\r"):
        """Finish a line, and return what is printed until an editor opens again."""
        self.enter(keys, end)
        return self.ready()

    def status(self):
        self.child.expect(pexpect.EOF)
        assert "Traceback" not in self.raw
        return self.child.wait()
