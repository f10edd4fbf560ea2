"""The kernel alone, with an actor that knows nothing of agents."""

import contextvars
from contextlib import asynccontextmanager

import anyio
import pytest

from stillframe import ClosedError, OverloadedError, UsageError
from stillframe_actors.kernel import Actor, Directory, MailboxStatistics
from stillframe_actors.kernel.cell import MAILBOX_CAPACITY
from stillframe_actors.values.errors import ActorCrashedError

caller = contextvars.ContextVar("caller", default="nobody")


class Obedient(Actor):
    """Each message is a function of the actor and the reply, which it calls."""

    def __init__(self, key):
        self.key, self.seen = key, []

    def receive(self, message, reply):
        message(self, reply)


class SlowToStart(Obedient):
    @asynccontextmanager
    async def lifespan(self):
        await anyio.wait_all_tasks_blocked()
        try:
            yield
        finally:
            self.seen.append("left")


def note(value):
    def handle(actor, reply):
        actor.seen.append(value)
        reply.resolve(list(actor.seen))

    return handle


def raising(error):
    def handle(actor, reply):
        raise error

    return handle


def spawning(work, *args):
    return lambda actor, reply: actor.spawn(reply, work, *args)


def handing_back(work, *args):
    return lambda actor, reply: actor.hand_back(reply, work, *args)


@asynccontextmanager
async def directory(create=Obedient, capacity=10, now=lambda: 0):
    async with anyio.create_task_group() as tasks:
        yield Directory("helper", create, tasks, now, capacity)
        tasks.cancel_scope.cancel()


async def test_each_actor_handles_its_own_messages_in_order():
    async with directory() as actors:
        replies = [await actors(number % 2).post(note(number)) for number in range(6)]
        assert [await reply.wait() for reply in replies[-2:]] == [[0, 2, 4], [1, 3, 5]]


async def test_a_sender_waits_while_the_mailbox_is_full_and_nothing_is_lost():
    async with directory(SlowToStart) as actors:
        for number in range(MAILBOX_CAPACITY + 5):
            reply = await actors("a").post(note(number))
            assert actors.statistics().queued <= MAILBOX_CAPACITY
        assert await reply.wait() == list(range(MAILBOX_CAPACITY + 5))


async def test_a_refusal_fails_one_request_and_keeps_the_state():
    async with directory() as actors:
        await actors("a").ask(note(1))
        with pytest.raises(UsageError):
            await actors("a").ask(raising(UsageError("no")))
        assert await actors("a").ask(note(2)) == [1, 2]


@pytest.mark.parametrize("kind", [Obedient, SlowToStart])
async def test_a_crash_stops_the_children_and_a_new_instance_takes_the_rest_of_the_mailbox(caplog, kind):
    async with directory(kind) as actors:
        await actors("a").ask(note(1))
        child = await actors("a").post(spawning(anyio.sleep_forever))
        crash, after = await actors("a").post(raising(KeyError("secret"))), await actors("a").post(note(2))
        with pytest.raises(ActorCrashedError, match="the helper crashed with KeyError") as caught:
            await crash.wait()
        with pytest.raises(ClosedError):
            await child.wait()
        assert await after.wait() == [2]
    assert "secret" not in str(caught.value) and "secret" in caplog.text


@pytest.mark.parametrize("way", [spawning, handing_back])
async def test_a_child_that_fails_leaves_its_actor_running(way):
    async def divide():
        return 1 / 0

    async with directory() as actors:
        await actors("a").ask(note(1))
        with pytest.raises(ActorCrashedError, match="ZeroDivisionError"):
            await actors("a").ask(way(divide))
        assert await actors("a").ask(note(2)) == [1, 2]


async def test_an_actor_that_cannot_start_fails_its_askers_and_is_tried_again_for_the_next():
    problems = [UsageError("not yet")]

    def create(key):
        if problems:
            raise problems.pop()
        return Obedient(key)

    async with directory(create) as actors:
        with pytest.raises(UsageError, match="not yet"):
            await actors("a").ask(note(1))
        assert await actors("a").ask(note(2)) == [2]


@pytest.mark.parametrize("way", [spawning, handing_back])
async def test_an_asker_who_gives_up_cancels_the_work_and_waits_for_its_cleanup(way):
    cleaned = []

    async def work():
        try:
            scope.cancel()
            await anyio.sleep_forever()
        finally:
            with anyio.CancelScope(shield=True):
                await anyio.sleep(0.01)
            cleaned.append(True)

    async with directory() as actors:
        with anyio.CancelScope() as scope:
            await actors("a").ask(way(work))
        assert cleaned and actors.statistics() == MailboxStatistics(1, 0, 0)


async def test_work_is_handed_back_to_the_askers_task_unless_its_message_was_queued():
    async def task():
        return anyio.get_current_task().id

    async with directory(SlowToStart) as actors:
        queued, handed_back = [await actors("a").ask(handing_back(task)) for _ in range(2)]
        assert queued != handed_back == await task()


async def test_stopping_an_actor_ends_the_work_that_it_handed_back_and_spares_the_asker():
    async def stop():
        await anyio.wait_all_tasks_blocked()
        assert actors.statistics() == MailboxStatistics(1, 0, 1)
        await actors.stop(["a"])

    async with directory() as actors, anyio.create_task_group() as tasks:
        tasks.start_soon(stop)
        with pytest.raises(ClosedError):
            await actors("a").ask(handing_back(anyio.sleep_forever))
        assert await actors("a").ask(note(1)) == [1]


async def test_a_message_that_was_given_up_in_the_mailbox_is_never_handled():
    async with directory(SlowToStart) as actors:
        await (await actors("a").post(note(1))).abandon()
        assert await actors("a").ask(note(2)) == [2]


async def test_equal_questions_share_a_task_only_if_it_starts_after_them():
    started, release = [], anyio.Event()

    async def work():
        started.append(number := len(started))
        await release.wait()
        return number

    def question(actor, reply):
        actor.spawn_once("same", reply, work)

    async with directory() as actors:
        early = [await actors("a").post(question) for _ in range(3)]
        await anyio.wait_all_tasks_blocked()
        late = await actors("a").post(question)
        await early.pop().abandon()
        release.set()
        assert [await reply.wait() for reply in (*early, late)] == [0, 0, 1]


async def test_the_least_recently_used_idle_actor_makes_way_and_a_busy_one_never_does():
    async with directory(capacity=3) as actors:
        await actors("busy").post(spawning(anyio.sleep_forever))
        for key in "abac":
            await actors(key).ask(note(key))
        assert actors.resident() == ["busy", "a", "c"]
        for key in "ac":
            await actors(key).post(spawning(anyio.sleep_forever))
        with pytest.raises(OverloadedError, match="all 3 resident helpers are busy"):
            await actors("d").ask(note("d"))


@pytest.mark.parametrize("optional", [False, True])
async def test_a_daemon_keeps_its_actor_loaded_and_only_an_optional_one_makes_way(optional):
    def begin(actor, reply):
        (actor.spawn_optional if optional else actor.spawn_daemon)(anyio.sleep_forever)
        reply.resolve(None)

    async with directory(capacity=1) as actors:
        await actors("a").ask(begin)
        actors.unload_idle(0)
        assert actors.statistics() == MailboxStatistics(1, 0, 0)
        if optional:
            assert await actors("b").ask(note(1)) == [1]
        else:
            with pytest.raises(OverloadedError):
                await actors("b").ask(note(1))


async def test_an_idle_actor_is_unloaded_and_comes_back_new():
    time = [0]
    async with directory(now=lambda: time[0]) as actors:
        await actors("old").ask(note(1))
        time[0] = 60
        await actors("recent").ask(note(1))
        actors.unload_idle(30)
        assert [await actors(key).ask(note(2)) for key in ("old", "recent")] == [[2], [1, 2]]


async def test_stopping_answers_every_request_and_a_closed_directory_takes_none():
    async with directory() as actors:
        running = await actors("a").post(spawning(anyio.sleep_forever))
        await anyio.wait_all_tasks_blocked()
        await actors.stop(["a"])
        assert isinstance(running.error, ClosedError)
        actors.close()
        with pytest.raises(ClosedError):
            await actors("a").ask(note(1))


@pytest.mark.parametrize("stopped", [False, True])
async def test_a_lifespan_is_left_only_after_the_last_child(stopped):
    async def work(actor):
        try:
            await anyio.sleep_forever()
        finally:
            with anyio.CancelScope(shield=True):
                await anyio.sleep(0.01)
            actor.seen.append("cleaned")

    async with directory(SlowToStart) as actors:
        actor = await actors("a").ask(lambda actor, reply: reply.resolve(actor))
        await actors("a").post(spawning(work, actor))
        if stopped:
            await actors.stop(["a"])
    assert actor.seen == ["cleaned", "left"]


async def test_an_idle_actor_has_no_task():
    async with directory() as actors:
        before = len(anyio.get_running_tasks())
        await actors("a").ask(spawning(anyio.sleep, 0))
        await anyio.wait_all_tasks_blocked()
        assert len(anyio.get_running_tasks()) == before


async def test_a_child_task_does_not_inherit_the_variables_of_its_asker():
    async def read():
        return caller.get()

    async with directory() as actors:
        caller.set("the asker")
        assert await actors("a").ask(spawning(read)) == "nobody"
