"""The parts of a message in either dialect: text, images and files. The server fetches nothing and keeps no uploads."""

import base64
import mimetypes
import re
from collections.abc import Iterable, Sequence
from typing import Literal

from msgspec.structs import replace

from stillframe_actors.values.errors import UsageError
from stillframe_actors.values.transcript import PDF, File, Image, Message

Part = str | Image | File

_DATA_URL = re.compile(r"data:([\w.+-]+/[\w.+-]+)(?:;[\w-]+=[\w-]+)*;base64,")
_TYPES = mimetypes.MimeTypes()  # Python's own table, and not this machine's


def image(url: str | None) -> Image:
    if not url or not (head := _DATA_URL.match(url)):
        raise UsageError("an image must be a base64 `data:` URL; the server fetches nothing")
    return Image(_decoded(url[head.end() :], "an image"), head[1])


def file(data: str | None, name: str | None) -> Image | File:
    """Read a file part. `data` is a data URL, or plain base64 whose type is then told by its content or its name."""
    if data is None:
        raise UsageError("a file must come as base64 in `file_data`; the server fetches nothing and keeps no uploads")
    head = _DATA_URL.match(data)
    content = _decoded(data[head.end() :] if head else data, "a file")
    guessed = PDF if content.startswith(b"%PDF-") else _TYPES.guess_type(name or "")[0] or "text/plain"
    kind = head[1] if head and head[1] != "application/octet-stream" else guessed
    return Image(content, kind) if kind.startswith("image/") else File(content, kind, name or "attachment")


def _decoded(data: str, what: str) -> bytes:
    try:
        return base64.b64decode(data, validate=True)
    except ValueError:
        raise UsageError(f"the data of {what} is not valid base64") from None


def message(role: Literal["user", "assistant", "tool"], parts: Sequence[Part]) -> Message:
    images = tuple(part for part in parts if isinstance(part, Image))
    files = tuple(part for part in parts if isinstance(part, File))
    if (files and role != "user") or (images and role == "assistant"):
        raise UsageError("only the user's messages can hold files, and only those and tools' results images")
    return Message(role, "\n".join(part for part in parts if isinstance(part, str)), images, files=files)


def joined(messages: Iterable[Message]) -> list[Message]:
    """Join neighbouring messages of the user's, or of the assistant's, into one."""
    runs: list[list[Message]] = []
    for each in messages:
        if runs and each.role == runs[-1][0].role != "tool":
            runs[-1].append(each)
        else:
            runs.append([each])
    return [
        replace(
            run[0],
            text="\n\n".join(each.text for each in run if each.text),
            images=tuple(item for each in run for item in each.images),
            files=tuple(item for each in run for item in each.files),
            tool_calls=tuple(item for each in run for item in each.tool_calls),
        )
        for run in runs
    ]
