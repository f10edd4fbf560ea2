"""What a tool returns, as text and images for the model."""

import json
from collections.abc import AsyncIterator, Collection, Iterator
from typing import Any

import msgspec
import orjson

from stillframe_actors.ports.tools import ToolOutput
from stillframe_actors.values.errors import UsageError
from stillframe_actors.values.transcript import Image

from ..arguments import IMAGE_BYTES, IMAGE_TYPES

IMAGES_PER_RESULT = 20


class Attachments:
    """Collects the images of one result."""

    def __init__(self) -> None:
        self.images: list[Image] = []

    def add(self, image: Image) -> str:
        """Keep an image if providers take it, and return the words that stand in its place in the text."""
        if image.media_type not in IMAGE_TYPES or not image.data:
            return f"[Left out: an image that is empty, or is not one of {', '.join(IMAGE_TYPES)}.]"
        if len(self.images) == IMAGES_PER_RESULT or sum(len(one.data) for one in (*self.images, image)) > IMAGE_BYTES:
            return f"[Left out: an image beyond a result's {IMAGES_PER_RESULT} images or {IMAGE_BYTES // 2**20} MiB.]"
        self.images.append(image)
        return f"[Image {len(self.images)}, attached.]"

    def take_from(self, plain: object) -> object:
        """Replace each image in a value that `to_builtins` has made, where it is a dict that still holds bytes."""
        match plain:
            case {"data": bytes(data), "media_type": str(kind), **rest} if (
                kind.startswith("image/") and rest.keys() <= {"name"}  # an `Image`, or a `File` that is one
            ):
                return self.add(Image(data, kind))
            case dict():
                return {key: self.take_from(value) for key, value in plain.items()}
            case list() | tuple():
                return list(map(self.take_from, plain))
        return msgspec.to_builtins(plain)


def to_output(result: object) -> ToolOutput:
    """Convert a result. A string stays as it is, anything else becomes JSON, and images are taken out of it."""
    if isinstance(result, ToolOutput):
        return result
    if isinstance(result, str):
        return ToolOutput(result)
    text = to_json(result)
    if '"media_type":"image/' not in text:  # which spares nearly every result a walk in Python
        return ToolOutput(text)
    attachments = Attachments()
    plain = attachments.take_from(_to_builtins(result, bytes))
    return ToolOutput(plain if isinstance(plain, str) else to_json(plain), images=tuple(attachments.images))


def to_json(value: object) -> str:
    """Encode any value canonically, so that equal values are equal bytes."""
    plain = _to_builtins(value)
    try:
        return orjson.dumps(plain, option=orjson.OPT_SORT_KEYS).decode()
    except orjson.JSONEncodeError:  # a lone surrogate, or an integer beyond 64 bits
        return json.dumps(plain, sort_keys=True, ensure_ascii=False, separators=(",", ":"))


def _to_builtins(value: object, *kept: type) -> object:
    try:
        return msgspec.to_builtins(value, builtin_types=kept, str_keys=True, order="deterministic", enc_hook=_to_plain)
    except TypeError:  # keys that JSON cannot hold; the work is done, so this is no reason to report a failure
        return str(value)


def _to_plain(value: Any) -> object:
    """Convert what msgspec does not know. A container is listed, since its `str` often leaves out what it holds."""
    if isinstance(value, Iterator | AsyncIterator):  # reading it here could block the event loop, or never end
        raise UsageError(f"a tool cannot return a {type(value).__name__}: return a list")
    if hasattr(value, "model_dump"):
        return value.model_dump(mode="json", by_alias=True)
    if hasattr(value, "tolist"):  # arrays and their scalars
        return value.tolist()
    if isinstance(value, Collection) and not isinstance(value, str):
        return dict(value) if hasattr(value, "keys") else list(value)
    return str(value)
