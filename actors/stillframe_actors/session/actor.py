"""The session actor. `receive` is the one place where a session's state changes; child tasks do the I/O.

A turn itself is in turn.py, and the order in which jobs run is in queue.py.
"""

from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager
from functools import partial
from typing import Any, assert_never

import anyio

from ..kernel import Actor, Promise
from ..kernel.promise import WIND_DOWN_SECONDS
from ..messages import (
    Cancel,
    CheckDrift,
    Delete,
    Fork,
    Inspect,
    Open,
    Rebuild,
    Review,
    Send,
    SessionMessage,
    View,
    Watch,
)
from ..peers import Peers
from ..ports.profile import Profile
from ..values.errors import TurnConflictError
from ..values.events import Reply
from . import forking, lifecycle, rebuilding
from .asking import Backoff
from .keep_alive import KeepAlive
from .ownership import Ownership
from .queue import JobQueue
from .reports import (
    Answered,
    Asking,
    Began,
    Changed,
    ChangeEnded,
    Created,
    Exclusive,
    Lost,
    Outdated,
    Renewed,
    Report,
    Resume,
    TurnEnded,
    Yielded,
)
from .review import Reviewer
from .state import State
from .turn import Turn
from .watching import LocalTurn, Watchers, follow, is_current


class SessionActor(Actor[SessionMessage | Report]):
    def __init__(self, peers: Peers, profile: Profile, session_id: str) -> None:
        self.state: State | None = None  # None until the session is claimed, and after it is lost
        self._ownership = Ownership(peers, profile, session_id, self)
        self._queue = JobQueue(peers.limits.queued_turns)
        self._watchers = Watchers()
        self._reviewer = Reviewer(self._ownership)
        self._backoff = Backoff()
        self._keep_alive: KeepAlive | None = None
        self.renewed = 0.0  # when a ping last renewed the provider's cache
        self._halted = False

    def lifespan(self) -> AbstractAsyncContextManager[object] | None:
        return self._ownership.profile.available()

    def receive(self, message: SessionMessage | Report, reply: Promise[Any]) -> None:
        ownership, queue = self._ownership, self._queue
        match message:
            # From the session's own child tasks
            case Changed():
                self.state = message.state
            case Created():
                self.state = self.state if queue.busy else message.state
            case Lost():
                self.state = None if self.state and self.state.lease == message.lease else self.state
            case Began():
                assert queue.current
                self._watchers.begin(LocalTurn(queue.current.feed, queue.current.turn_ids, message.lease))
            case Outdated():
                self._watchers.drop(message.feed)
            case Yielded():
                queue.turn_yielded()
            case Resume():
                queue.turn_resumes(reply)
            case TurnEnded():
                self._end_turn(message.review)
            case Exclusive():
                queue.add_change((message.work, reply))
            case ChangeEnded():
                queue.change_ended()
            case Asking():
                if self._keep_alive:
                    self._keep_alive.finish()
            case Answered():
                self._keep_alive = KeepAlive(ownership, message, self._reviewer.report)
                self.spawn_optional(self._keep_alive.run)
            case Renewed():
                self.renewed = message.at

            # From callers
            case Send():
                self._accept(message, reply)
            case Open():
                self.spawn(reply, lifecycle.open_session, ownership, message)
            case Watch():
                self._watch(message, reply)
            case Cancel(everything=True):
                self._halted = True
                self.spawn(reply, self._halt, [turn.interrupt() for turn in queue.turns])
            case Cancel():
                self.spawn(reply, _wind_down, [turn.interrupt() for turn in queue.turns[:1]])
            case CheckDrift():
                self.spawn(reply, lifecycle.check_drift, ownership)
            case Fork():
                self.spawn(reply, forking.fork, ownership, message)
            case Delete():
                for turn in queue.turns:
                    turn.interrupt()
                queue.add_change((partial(lifecycle.erase, ownership), reply))
                self._forget_turns()

            # From the compressor
            case Inspect():
                self._refuse_during_turn(message.between_turns)
                self.hand_back(reply, rebuilding.inspect, ownership, message)
            case Review():
                self.spawn(reply, self._review, message.view)
            case Rebuild():
                self._refuse_during_turn(message.restore is not None)
                queue.add_change((partial(rebuilding.rebuild, ownership, message), reply))
                if message.restore:
                    self._forget_turns()
            case _:
                assert_never(message)
        self._start_next()

    def backlog(self) -> int:
        return len(self._queue.waiting) + self._queue.corrections

    def _accept(self, send: Send, reply: Promise[Reply]) -> None:
        self._queue.check_room()
        if send.steer and (running := self._queue.current) and not running.interrupted:
            running.corrections.local.append((send, reply))
        else:
            self._queue.waiting.append(self._turn(send, reply))

    def _turn(self, send: Send, reply: Promise[Reply]) -> Turn:
        turn = Turn(self._ownership, send, reply, self._backoff, self._reviewer.take_news)
        if self._halted:
            turn.interrupt()
        return turn

    def _start_next(self) -> None:
        job = self._queue.next()
        if isinstance(job, Turn):
            self.spawn(job.answer, job.run)
        elif job:
            self.spawn(job[1], self._change, job[0])

    async def _change(self, work: Callable[[], Awaitable[object]]) -> object:
        try:
            return await work()
        finally:
            self.tell(ChangeEnded())

    def _end_turn(self, review: View | None) -> None:
        """Clear the current turn away. A correction that came too late for it becomes the next turn."""
        assert self._queue.current
        self._queue.waiting[:0] = [self._turn(*late) for late in self._queue.current.corrections.local]
        self._queue.turn_ended()
        self._watchers.end()
        if review:
            self.spawn(Promise(), self._review, review)

    async def _halt(self, interrupted: list[anyio.Event]) -> bool:
        """Wait for interrupted turns, and then interrupt again, since their corrections have become turns."""
        if any_ran := await _wind_down(interrupted):
            await self.tell(Cancel(everything=True)).wait()
        return any_ran

    def _forget_turns(self) -> None:
        """Drop what is kept in RAM about past turns, and stop their reviews and pings, as they are being taken away."""
        self._watchers.forget()
        self._reviewer.cancel()
        if self._keep_alive:
            self._keep_alive.cancel()
            self._keep_alive = None

    def _refuse_during_turn(self, wanted: bool) -> None:
        if wanted and self._queue.turns:
            raise TurnConflictError(rebuilding.DURING_TURN)

    def _watch(self, watch: Watch, reply: Promise[None]) -> None:
        if ended := self._watchers.ended_turn(watch):
            self.spawn(reply, self._replay, ended, watch)
        elif self._watchers.add(watch):
            reply.resolve(None)
        else:
            expected = any(watch.turn_id in turn.turn_ids for turn in self._queue.turns)
            self.spawn_daemon(follow, self._ownership, watch, expected, reply)

    async def _replay(self, ended: LocalTurn, watch: Watch) -> None:
        """Give a watcher the last turn's feed, or else treat it as if that had not been kept."""
        if await is_current(self._ownership, ended, watch):
            watch.feed.move(ended.feed)
        else:
            self.tell(Outdated(ended.feed))
            await self.tell(watch).wait()

    async def _review(self, view: View) -> None:
        """Review, and announce it in another task, since `compress()` waits for this one and a hook may call it."""
        if saved := await self._reviewer.review(view):
            self.spawn(Promise(), self._reviewer.announce, saved)


async def _wind_down(interrupted: list[anyio.Event]) -> bool:
    with anyio.move_on_after(WIND_DOWN_SECONDS):
        for ended in interrupted:
            await ended.wait()
    return bool(interrupted)
