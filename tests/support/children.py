"""Looking at processes that a tool started."""

import os
from pathlib import Path


def pid_in(path):
    """The last process ID written to this file, or None if there is none yet."""
    words = path.read_text().split() if path.exists() else []
    return int(words[-1]) if words else None


def alive(pid):
    """A zombie counts as dead: in a container, nothing may ever reap an orphan."""
    try:
        os.kill(pid, 0)
        return not Path("/proc").is_dir() or Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    except (ProcessLookupError, FileNotFoundError):
        return False
