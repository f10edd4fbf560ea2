"""Reading a file that the user attaches to a message."""

import mimetypes
import shlex
from pathlib import Path

from stillframe_actors.values.errors import UsageError
from stillframe_actors.values.transcript import PDF, File, Image

from ... import arguments

_MAX_BYTES = max(arguments.PDF_BYTES, arguments.IMAGE_BYTES)


def read_attachment(typed: str, cwd: str) -> File | Image:
    """Read an image, a PDF or a text file. This blocks. The path may be quoted, as when a file is dragged in."""
    try:
        path = Path(cwd, arguments.path(typed, "/attach"))
        if not path.exists() and len(words := shlex.split(typed)) == 1:
            path = Path(cwd, arguments.path(words[0], "/attach"))
        if not path.is_file():
            raise UsageError(f"there is no file {path}")
        if path.stat().st_size > _MAX_BYTES:
            raise UsageError(f"{path} is larger than {_MAX_BYTES // 2**20} MiB")
        data = path.read_bytes()
    except OSError as error:
        raise UsageError(f"{typed} cannot be read: {error.strerror}") from None
    except ValueError:
        raise UsageError(f"there is no file {typed}") from None
    kind = "image/webp" if path.suffix.lower() == ".webp" else mimetypes.guess_type(path.name)[0] or ""
    if kind in arguments.IMAGE_TYPES:
        return Image(data, kind)
    return File(data, kind if kind == PDF or kind.startswith("text/") else "text/plain", path.name)
