"""Signatures of thinking. Each holds three digests: of the thinking, of its prefix, and of the thinking before it."""

import hashlib

from .wire import RefusalError

_SIZE = 16


def sign(thinking: str, binding: bytes, previous: str) -> str:
    context = _short(binding) + _short(previous.encode())
    return _short((thinking + context).encode()) + context


def is_genuine(signature: str, thinking: str) -> bool:
    return signature[:_SIZE] == _short((thinking + signature[_SIZE:]).encode())


def check(signature: str, thinking: str, binding: bytes | None, previous: str) -> None:
    """Refuse thinking that was edited or moved. `binding` is None for a model that does not look at the prefix."""
    if not is_genuine(signature, thinking):
        raise RefusalError("Invalid `signature` in `thinking` block")
    if binding is None:
        return
    # The oldest blocks may be left out, so any block can come first. After that none may be missing.
    skipped = previous and signature[2 * _SIZE :] != _short(previous.encode())
    if skipped or signature[_SIZE : 2 * _SIZE] != _short(binding):
        raise RefusalError("Invalid `signature` in `thinking` block. The block is bound to a different conversation.")


def _short(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:_SIZE]
