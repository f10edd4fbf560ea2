"""Checks on what callers pass, so that a mistake is named where it was made."""

import os
import re
from collections.abc import Iterable
from typing import TypeVar

from stillframe_actors.values.errors import UsageError
from stillframe_actors.values.text import clean
from stillframe_actors.values.transcript import PDF, File, Image, UserMessage

T = TypeVar("T")


ID_CHARS = 256
IMAGE_BYTES = 20 * 1024 * 1024
IMAGE_TYPES = ("image/png", "image/jpeg", "image/gif", "image/webp")
PDF_BYTES = 20 * 1024 * 1024  # in base64, it stays under Claude's 32 MB for a request

_TEXT_TYPE = re.compile(r"text/[\w.+-]+|application/([\w.-]+\+)?(json|x-ndjson|xml|yaml|x-yaml|toml|sql|javascript)")


def identifier(value: str, name: str) -> str:
    """Check an ID. It is only ever a database value, never a path, so nearly any text will do."""
    if not isinstance(value, str) or not 0 < len(value) <= ID_CHARS or "\0" in value or clean(value) != value:
        raise UsageError(f"{name} must be a string of 1 to {ID_CHARS} characters of valid Unicode, without NUL")
    return value


def text(value: str, name: str, limit: int) -> str:
    if not isinstance(value, str):
        raise UsageError(f"{name} must be a string, not {type(value).__name__}")
    if len(value) > limit:
        raise UsageError(f"{name} has {len(value):,} characters; the limit is {limit:,} (limits.message_chars)")
    return clean(value)


def count(value: int, name: str, least: int) -> int:
    if not isinstance(value, int) or isinstance(value, bool) or value < least:
        raise UsageError(f"{name} must be a whole number of at least {least}, not {value!r}")
    return value


def span(offset: int, limit: int | None) -> tuple[int, int | None]:
    """The bounds of a page."""
    if not isinstance(offset, int) or isinstance(offset, bool):
        raise UsageError(f"offset must be a whole number, not {offset!r}")
    return offset, None if limit is None else count(limit, "limit", least=0)


def items(values: Iterable[T], name: str) -> tuple[T, ...]:
    if isinstance(values, str | bytes) or not isinstance(values, Iterable):
        raise UsageError(f"{name} must be a list, not {type(values).__name__}")
    return tuple(values)


def user_message(value: str, images: Iterable[Image], limit: int, files: Iterable[File] = ()) -> UserMessage:
    message = UserMessage(
        text(value, "the message", limit),
        pictures(images) if images else (),
        files=_files(items(files, "files"), limit - len(value)) if files else (),
    )
    if not message.text.strip() and not message.images and not message.files:
        raise UsageError("the message is empty")
    return message


def pictures(given: Iterable[Image]) -> tuple[Image, ...]:
    images = items(given, "images")
    for image in images:
        if not isinstance(image, Image) or not isinstance(image.data, bytes) or image.media_type not in IMAGE_TYPES:
            raise UsageError(f"images must be Image(bytes, media_type), with one of {', '.join(IMAGE_TYPES)}")
    if sum(len(image.data) for image in images) > IMAGE_BYTES:
        raise UsageError(f"the images of one message are limited to {IMAGE_BYTES // 2**20} MiB")
    return images


def _files(given: tuple[File, ...], room: int) -> tuple[File, ...]:
    """Check a message's files. Those that are text share the `room` that its own text leaves, in characters."""
    files = tuple(map(_file, given))
    if sum(len(file.data) for file in files if file.media_type == PDF) > PDF_BYTES:
        raise UsageError(f"the PDFs of one message are limited to {PDF_BYTES // 2**20} MiB")
    for file in files:
        try:
            room -= len(file.name) + (0 if file.media_type == PDF else len(file.data.decode()))
        except UnicodeDecodeError as error:
            raise UsageError(f"the file {file.name!r} is not UTF-8 text: see byte {error.start:,}") from None
        if room < 0:
            raise UsageError(f"the file {file.name!r} makes the message too long (limits.message_chars)")
    return files


def _file(file: File) -> File:
    if not isinstance(file, File) or not isinstance(file.data, bytes) or not isinstance(file.media_type, str):
        raise UsageError("files must be File(bytes, media_type, name)")
    name, kind = identifier(file.name, "a file's name"), file.media_type.partition(";")[0].strip().lower()
    if kind != PDF and not _TEXT_TYPE.fullmatch(kind):
        advice = "pass it in images" if kind in IMAGE_TYPES else f"files must be {PDF}, or text such as text/plain"
        raise UsageError(f"the file {name!r} is {kind!r}: {advice}")
    if kind == PDF and b"%PDF-" not in file.data[:1024]:
        raise UsageError(f"the file {name!r} is not a PDF")
    return File(file.data, kind, name)


def path(value: str | os.PathLike[str], name: str) -> str:
    """Check a path and expand `~`. An empty one, as from a variable that is not set, would mean the current folder."""
    if not isinstance(value, str | os.PathLike) or value == "":
        raise UsageError(f"{name} must be a path or None, not {value!r}")
    return os.path.expanduser(value)


def folder(cwd: str | os.PathLike[str]) -> str:
    """Check that `cwd` is a folder, and return its real path. This blocks, so call it in a thread."""
    given = path(cwd, "cwd")
    if not os.path.isdir(given) or clean(real := os.path.realpath(given)) != real:
        raise UsageError(f"cwd must be a folder with a UTF-8 name, and {given!r} is not")
    return real
