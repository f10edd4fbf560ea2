"""The corrections that wait to join a running turn: from this process's mailbox, and from others through the store."""

from msgspec import Struct
from msgspec.structs import replace

from ..kernel import Promise
from ..messages import Send
from ..ports.store import Correction
from ..values.events import Reply
from ..values.position import Ticket
from ..values.transcript import UserMessage

Local = tuple[Send, Promise[Reply]]


class Taken(Struct, frozen=True):
    """The corrections that one commit takes in."""

    messages: tuple[UserMessage, ...] = ()
    tickets: tuple[Ticket, ...] = ()  # under which other processes look for the turn's reply
    local: tuple[Local, ...] = ()
    stored: tuple[Correction, ...] = ()  # they leave the store's queue, even those that were meant for an earlier turn


NOTHING = Taken()


class Corrections:
    __slots__ = ("local", "stored")

    def __init__(self) -> None:
        self.local: list[Local] = []
        self.stored: list[Correction] = []

    def offer(self, label: str) -> Taken:
        """What the turn with this label should take in now. One whose sender has given up is left out."""
        if not self.local and not self.stored:
            return NOTHING
        local = tuple((send, answer) for send, answer in self.local if not answer.abandoned)
        remote = [correction for correction in self.stored if correction.label == label]
        said = [correction.message for correction in remote] + [send.input for send, _ in local]
        messages = tuple(replace(message, kind="correction") for message in said if isinstance(message, UserMessage))
        return Taken(messages, tuple(correction.ticket for correction in remote), local, tuple(self.stored))

    def committed(self, taken: Taken, answer: Promise[Reply]) -> None:
        """These are in history now, so their senders get the turn's answer."""
        answer.followers += tuple(follower for _, follower in taken.local)
        self.local = [entry for entry in self.local if entry not in taken.local]
        self.stored = []
