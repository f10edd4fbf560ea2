"""Thread pools, batches of blocking work, and pacing."""

import threading

import anyio
import pytest

from stillframe import ClosedError
from stillframe_actors.kernel import Batcher, Pacer, Workers
from tests.support.provider import until


@pytest.fixture
async def workers(anyio_backend):
    pool = Workers("test", 1)
    yield pool
    await pool.close(5)


async def test_a_job_runs_in_a_thread_that_is_gone_once_the_pool_is_closed(workers):
    thread = await workers.run(threading.current_thread)
    with pytest.raises(ValueError, match="invalid literal"):
        await workers.run(int, "x")
    await workers.close(5)
    assert thread is not threading.current_thread() and not thread.is_alive()
    with pytest.raises(ClosedError):
        await workers.run(int)


async def test_a_cancelled_job_is_dropped_if_it_has_not_started(workers):
    release, ran = threading.Event(), []
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(workers.run, release.wait)
        await until(lambda: workers.pending)
        with anyio.move_on_after(0.01):
            await workers.run(ran.append, "dropped")
        release.set()
    await workers.run(ran.append, "kept")
    assert ran == ["kept"]


async def test_a_cancelled_job_that_has_started_is_given_its_grace(workers):
    started, release, ran = threading.Event(), threading.Event(), []

    def job():
        started.set()
        ran.append(release.wait())

    async with anyio.create_task_group() as tasks:
        tasks.start_soon(lambda: workers.run(job, grace=30))
        await until(started.is_set)
        tasks.cancel_scope.cancel()
        threading.Timer(0.02, release.set).start()
    assert ran == [True]


async def test_items_that_arrive_during_a_batch_share_the_next_and_fail_alone(workers):
    release, batches = threading.Event(), []

    def handle(items):
        batches.append(items)
        release.wait()
        return [ValueError(item) if item == "bad" else item.upper() for item in items]

    batcher = Batcher(workers, handle)
    first, second, bad, third = (batcher.post(item) for item in ("a", "b", "bad", "c"))
    release.set()
    assert [await promise.wait() for promise in (first, second, third)] == ["A", "B", "C"]
    assert batches == [["a"], ["b", "bad", "c"]] and isinstance(bad.error, ValueError)


async def test_a_batch_that_fails_as_a_whole_does_not_stop_the_next(workers):
    batcher = Batcher(workers, lambda items: [1 / item for item in items])
    with pytest.raises(ZeroDivisionError):
        await batcher.submit(0)
    assert await batcher.submit(2) == 0.5


async def test_a_newcomer_can_wait_until_a_long_queue_has_moved(workers):
    release = threading.Event()
    batcher = Batcher(workers, lambda items: release.wait() and items)
    promises = [batcher.post(number) for number in range(200)]
    with anyio.move_on_after(0.05) as behind:
        await batcher.caught_up()
    release.set()
    await batcher.caught_up()
    assert behind.cancelled_caught and promises[0].done


async def test_a_burst_goes_on_a_few_at_a_time():
    pacer, passed, seen = Pacer(5), [], []

    async def task():
        await pacer.wait()
        passed.append(True)

    async with anyio.create_task_group() as tasks:
        for _ in range(100):
            tasks.start_soon(task)
        while len(passed) < 100:
            before = len(passed)
            await anyio.lowlevel.checkpoint()
            seen.append(len(passed) - before)
    assert 0 < max(seen) <= 10  # on trio, a task can run first in one pass and last in the next


async def test_an_item_that_waits_for_company_does_not_hold_back_one_that_is_posted(workers):
    batches = []
    batcher = Batcher(workers, lambda items: batches.append(items) or items, patience=3600)
    async with anyio.create_task_group() as tasks:
        for number in range(20):
            tasks.start_soon(batcher.submit, number)
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(batcher.submit, "patient")
        await anyio.wait_all_tasks_blocked()
        with anyio.fail_after(20):
            await batcher.post("posted").wait()
        tasks.cancel_scope.cancel()
    assert batches[-1] == ["patient", "posted"]
