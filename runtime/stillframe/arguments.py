"""Checks on what callers pass, so that a mistake is named where it was made."""

import os
from collections.abc import Iterable
from typing import TypeVar

from stillframe_actors.values.errors import UsageError
from stillframe_actors.values.text import clean
from stillframe_actors.values.transcript import Image, UserMessage

T = TypeVar("T")

ID_CHARS = 256
IMAGE_BYTES = 20 * 1024 * 1024
IMAGE_TYPES = ("image/png", "image/jpeg", "image/gif", "image/webp")


def identifier(value: str, name: str) -> str:
    """An ID is only ever a database value, never a path, so nearly any text will do."""
    if not isinstance(value, str) or not 0 < len(value) <= ID_CHARS or "\0" in value or clean(value) != value:
        raise UsageError(f"{name} must be a string of 1 to {ID_CHARS} characters of valid Unicode, without NUL")
    return value


def text(value: str, name: str, limit: int) -> str:
    if not isinstance(value, str):
        raise UsageError(f"{name} must be a string, not {type(value).__name__}")
    if len(value) > limit:
        raise UsageError(f"{name} has {len(value):,} characters; the limit is {limit:,} (limits.message_chars)")
    return clean(value)


def items(values: Iterable[T], name: str) -> tuple[T, ...]:
    if isinstance(values, str | bytes) or not isinstance(values, Iterable):
        raise UsageError(f"{name} must be a list, not {type(values).__name__}")
    return tuple(values)


def user_message(value: str, images: Iterable[Image], limit: int) -> UserMessage:
    message = UserMessage(text(value, "the message", limit), items(images, "images") if images else ())
    if not message.text.strip() and not message.images:
        raise UsageError("the message is empty")
    for image in message.images:
        if not isinstance(image, Image) or not isinstance(image.data, bytes) or image.media_type not in IMAGE_TYPES:
            raise UsageError(f"images must be Image(bytes, media_type), with one of {', '.join(IMAGE_TYPES)}")
    if sum(len(image.data) for image in message.images) > IMAGE_BYTES:
        raise UsageError(f"the images of one message are limited to {IMAGE_BYTES // 2**20} MiB")
    return message


def path(value: str | os.PathLike[str], name: str) -> str:
    """An empty one, as from a variable that is not set, would mean the current folder."""
    if not isinstance(value, str | os.PathLike) or value == "":
        raise UsageError(f"{name} must be a path or None, not {value!r}")
    return os.path.expanduser(value)


def folder(cwd: str | os.PathLike[str]) -> str:
    """Blocks."""
    given = path(cwd, "cwd")
    if not os.path.isdir(given) or clean(real := os.path.realpath(given)) != real:
        raise UsageError(f"cwd must be a folder with a UTF-8 name, and {given!r} is not")
    return real
