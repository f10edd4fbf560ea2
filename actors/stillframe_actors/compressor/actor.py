"""The compressor actor. It starts a child task for each request; the work itself is in job.py."""

from typing import Any, assert_never
from weakref import WeakValueDictionary

from ..kernel import Actor, Promise
from ..messages import (
    Compress,
    CompressorMessage,
    Recover,
    Refresh,
    Rewind,
    Withhold,
)
from ..peers import Peers
from ..ports.profile import Profile
from .job import Job, Locks


class CompressorActor(Actor[CompressorMessage]):
    def __init__(self, peers: Peers) -> None:
        self._peers = peers
        self._locks: WeakValueDictionary[tuple[Profile, str], Locks] = WeakValueDictionary()

    def receive(self, message: CompressorMessage, reply: Promise[Any]) -> None:
        locks = self._locks.setdefault((message.profile, message.session_id), Locks())
        job = Job(self._peers, message.profile, message.session_id, locks)
        match message:
            case Refresh():
                self.spawn(reply, job.refresh, message.trigger)
            case Compress():
                self.spawn(reply, job.compress, message)
            case Rewind():
                self.spawn(reply, job.rewind, message.turns)
            case Recover():
                self.spawn(reply, job.recover, message.error, message.unsent)
            case Withhold():
                self.spawn(reply, job.withhold, message.turn)
            case _:
                assert_never(message)
