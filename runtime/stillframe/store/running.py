"""Showing other processes which turns this runtime is running, and that it is still alive."""

from contextlib import suppress
from functools import partial

import anyio

from stillframe_actors.kernel import Promise
from stillframe_actors.ports.store import SHOW_SECONDS, Commit, Lease
from stillframe_actors.values.errors import StoreError

from . import leases
from .leases import Mark
from .writer import Other, Writer


class RunningTurns:
    def __init__(self, writer: Writer) -> None:
        self._writer = writer
        self._shown: dict[Lease, str] = {}  # with each turn's label
        self._due: dict[Lease, str] = {}  # these are to be shown soon
        self._some_shown, self._some_due = anyio.Event(), anyio.Event()

    def is_shown(self, lease: Lease, label: str) -> bool:
        return self._shown.get(lease) == label

    def show(self, lease: Lease, label: str) -> Promise[bool]:
        self.keep_alive(lease, label)
        return self._writer.post(Mark(lease, label))

    def show_soon(self, lease: Lease, label: str) -> None:
        """Leave the write until the turn's request is on its way, and share it with other turns."""
        self._due[lease] = label
        self._some_due.set()

    def keep_alive(self, lease: Lease, label: str) -> None:
        self._shown[lease] = label
        self._some_shown.set()

    def hide(self, lease: Lease) -> None:
        self._due.pop(lease, None)
        if self._shown.pop(lease, None) is not None:
            self._writer.post(Mark(lease, None))

    def before(self, commit: Commit) -> None:
        """No mark may follow the commit that ends its turn, and a turn that goes on must show before it commits."""
        if (label := self._due.pop(commit.lease, None)) is not None and not commit.change.ends_turn:
            self.show(commit.lease, label)

    def after(self, commit: Commit) -> None:
        if commit.change.ends_turn:
            self._shown.pop(commit.lease, None)

    async def run(self) -> None:
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(self._show_due)
            await self._renew()

    async def _show_due(self) -> None:
        while True:
            await self._some_due.wait()
            await anyio.sleep(SHOW_SECONDS)
            due, self._due, self._some_due = self._due, {}, anyio.Event()
            for lease, label in due.items():
                self.show(lease, label)

    async def _renew(self) -> None:
        while True:
            if not self._shown:
                self._some_shown = anyio.Event()
                await self._some_shown.wait()
            await anyio.sleep(leases.RENEW_SECONDS)
            if shown := list(self._shown):
                with suppress(StoreError):  # the turns themselves report an outage
                    for lost in await self._writer.submit(
                        Other(shown, partial(leases.renew, leases=shown), synced=False)
                    ):
                        self._shown.pop(lost, None)
