"""Random lives of two runtimes on one home, with the invariants checked after every step. `--long` runs many more."""

import itertools
import json
import shutil
import tempfile
import threading
from contextlib import suppress
from pathlib import Path

import anyio
from anyio.from_thread import start_blocking_portal
from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    rule,
    run_state_machine_as_test,
)

from stillframe import (
    CompressionError,
    MemoryWriteError,
    Runtime,
    StillframeError,
    SupersededError,
    TurnConflictError,
    UsageError,
)
from stillframe.runtime import system_of
from stillframe.testing import ManualClock
from stillframe_actors.ports.transport import Endpoint
from stillframe_actors.values.errors import ActorCrashedError
from tests.reliability.world import Expected, World, defer_payments, facts, tokens
from tests.support.files import files_holding, write

RESIDENT = 3
CONFIG = {
    "sessions": {"persist": True},
    "memory": {"user_char_limit": 100_000, "nudge_interval": 3},
    "compression": {"protect_last_n": 2},
    "agent": {"api_max_retries": 0},
    "limits": {"resident_sessions": RESIDENT},
}

picks = st.integers(0, 59)  # what can be picked depends on timing, on which Hypothesis's own choices must not
nodes = st.sampled_from([0, 1])
profiles = st.sampled_from(["alice", "bob"])
keys = st.tuples(profiles, st.sampled_from(["a", "b"]))
scripts = st.lists(st.sampled_from(["act", "act", "remember"]), max_size=2)
phases = st.sampled_from(["start", "request", "token", "end", "tool"])
ticks = st.integers(0, 40)


class Machine(RuleBasedStateMachine):
    backend = "asyncio"

    @initialize(yields=st.integers(0, 3), policy=st.sampled_from(["hold", "notify"]))
    def begin(self, yields, policy):
        self.home = Path(tempfile.mkdtemp())
        self.world, self.clock, self.numbers = World(self.home), ManualClock(), itertools.count()
        self.world.ticks = yields
        self.confirmed = {"alice": set(), "bob": set()}
        self.policy = dict.fromkeys(self.confirmed, policy)
        write(self.home / "config.yaml", f"context: {{on_drift: {policy}}}")
        self.loop = start_blocking_portal(self.backend)
        self.portal = self.loop.__enter__()
        self.blocks, self.runtimes = {}, {}
        for node in (0, 1):
            self.start(node)

    def start(self, node):
        tools = [self.world.act, self.world.pay]
        runtime = Runtime(
            self.home, config=CONFIG, model=self.world, tools=tools, hooks=[defer_payments], clock=self.clock
        )
        self.blocks[node] = self.portal.wrap_async_context_manager(runtime)
        self.runtimes[node] = self.blocks[node].__enter__()

    def teardown(self):
        if hasattr(self, "portal"):
            for block in self.blocks.values():
                block.__exit__(None, None, None)
            self.loop.__exit__(None, None, None)
            shutil.rmtree(self.home)
            assert not [t for t in threading.enumerate() if t.name.startswith("stillframe")], "invariant 9: a thread"

    def run(self, step, *args):
        async def bounded():
            await self.settle()
            with anyio.fail_after(60):
                await step(*args)
            self.world.reached, self.world.pauses, self.world.script = {}, {}, []

        self.portal.call(bounded)

    async def settle(self):
        """Reviews keep sessions resident, and with room for only three the next one would be refused."""
        for runtime in self.runtimes.values():
            await system_of(runtime).drain(30)

    def user_file(self, profile):
        return self.home / f"profiles/{profile}/memories/USER.md"

    def on_disk(self, profile):
        path = self.user_file(profile)
        return facts(path.read_text(errors="replace")) if path.exists() else set()

    def new_fact(self, profile):
        return f"fact:{profile}:{next(self.numbers)}"

    async def open(self, node, key):
        self.world.sessions.setdefault(key, Expected())
        return await self.runtimes[node].session(key[1], profile=key[0])

    def prepare(self, key, script):
        """Script a turn, allow the rebuilds that it may rightly cause, and return its message."""
        steps = {
            "act": lambda: [("act", {"token": f"call-{next(self.numbers)}-"}) for _ in range(2)],
            "pay": lambda: [(name, {"token": f"call-{next(self.numbers)}-"}) for name in ("pay", "act", "pay")],
            "remember": lambda: [("memory", {"action": "add", "target": "user", "content": self.new_fact(key[0])})],
        }
        self.world.script = [steps[step]() if step in steps else step for step in script]
        expected = self.world.sessions[key]
        switched_off = key[0] in self.world.memory_off and (
            not expected.committed or b"memory" in expected.committed.body
        )
        if "overflow" in script or switched_off or self.policy[key[0]].startswith("rebuild"):
            expected.allow_rebuild()
        return f"<{key[0]}/{key[1]}#{next(self.numbers)}>"

    async def turn(self, session, key, token):
        reply = await session.send(token, turn_id=token)
        if not reply.interrupted:
            await self.acknowledge(session, key, token)
        return reply

    async def acknowledge(self, session, key, *said):
        world, expected = self.world, self.world.sessions[key]
        world.expect(all(map(world.stored, said)), 4, "an acknowledged turn is not in the database")
        expected.acknowledged += said
        expected.committed, expected.prompt = world.last, (world.last.system, world.last.tools)
        with anyio.CancelScope(shield=True):
            expected.after[len(await session.history())] = expected.committed
        results = [json.loads(m["content"]) for m in world.last.messages[-1:] if '"success"' in m["content"]]
        self.confirmed[key[0]] |= {fact for result in results for fact in facts(result.get("change", ""))}

    @rule(node=nodes, key=keys, script=scripts, overflow=st.booleans())
    def send(self, node, key, script, overflow):
        async def step():
            session = await self.open(node, key)
            long_enough = overflow and len(self.world.sessions[key].acknowledged) > 2
            token = self.prepare(key, ["overflow"] * long_enough + script)
            try:
                reply = await self.turn(session, key, token)
            except StillframeError:
                if not long_enough:
                    raise
                return
            if key[0] not in self.world.memory_off:
                differs = facts(self.world.last.system) != self.on_disk(key[0])
                self.world.expect(differs == ("USER.md" in reply.stale), 8, "reply.stale is wrong about USER.md")
            self.world.expect(await session.send(token, turn_id=token) == reply, 4, "a retry took another turn")

        self.run(step)

    @rule(node=nodes, key=keys, script=scripts, fault=st.sampled_from(["refuse", "cut", "crash"]))
    def send_into_a_fault(self, node, key, script, fault):
        async def step():
            session = await self.open(node, key)
            before, token = await session.history(), self.prepare(key, [*script, fault])
            self.world.summary_fails = fault == "refuse"  # probes too, or the session could find a way past it
            try:
                await session.send(token)
            except StillframeError:
                untouched = await session.history() == before
                self.world.expect(untouched == (not script and fault != "cut"), 5, "a failed turn left the wrong trace")
            else:
                self.world.expect(False, 8, "a fault passed for a reply")
            self.world.summary_fails = False

        self.run(step)

    async def during_turn(self, session, key, token, phase, delay, disturb):
        """Call `disturb` some turns of the event loop after the turn reaches `phase`."""
        reached = self.world.reached[phase] = anyio.Event()

        async def send():
            with scope, suppress(StillframeError):
                await self.turn(session, key, token)
            reached.set()

        scope = anyio.CancelScope()
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(send)
            if phase != "start":
                await reached.wait()
            for _ in range(delay):
                await anyio.lowlevel.checkpoint()
            await disturb(scope)

    @rule(node=nodes, key=keys, script=scripts, phase=phases, delay=ticks, how=st.sampled_from(["scope", "cancel"]))
    def cancel(self, node, key, script, phase, delay, how):
        async def step():
            async def disturb(scope):
                scope.cancel() if how == "scope" else await session.cancel()

            session = await self.open(node, key)
            await self.during_turn(session, key, self.prepare(key, script), phase, delay, disturb)

        self.run(step)

    @rule(node=nodes, key=keys, script=scripts, phase=phases, delay=ticks, victim=st.integers(0, 4))
    def crash_an_actor(self, node, key, script, phase, delay, victim):
        async def step():
            async def disturb(scope):
                system = system_of(self.runtimes[node])
                peers, profile = system.peers, system.profiles[key[0]]
                endpoint = Endpoint.of((await profile.settings()).model)
                refs = [peers.session((profile, key[1])), peers.assembler(profile), peers.memory(profile)]
                with suppress(ActorCrashedError):  # no actor knows this message
                    await [*refs, peers.compressor, peers.provider(endpoint)][victim].ask(object())

            session = await self.open(node, key)
            await self.during_turn(session, key, self.prepare(key, script), phase, delay, disturb)

        self.run(step)

    @rule(node=nodes, key=keys, phase=st.sampled_from(["token", "tool"]))
    def take_over_mid_turn(self, node, key, phase):
        async def step():
            async def lose():
                with suppress(SupersededError):
                    await loser.send(token)
                    self.world.expect(False, 6, "a superseded owner finished its turn")

            loser, winner = await self.open(node, key), await self.open(1 - node, key)
            token = self.prepare(key, ["act"])
            reached, resume = self.world.reached[phase], self.world.pauses[phase] = anyio.Event(), anyio.Event()
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(lose)
                await reached.wait()
                await self.turn(winner, key, self.prepare(key, []))
                resume.set()

        self.run(step)

    @rule(node=nodes, key=keys, script=scripts)
    def pause(self, node, key, script):
        async def step():
            session, expected = await self.open(node, key), self.world.sessions[key]
            reply = await self.turn(session, key, self.prepare(key, [*script, "pay"]))
            paused = reply.stop_reason == "paused" and reply.pending[:-2] == expected.pending
            self.world.expect(paused, 5, "a deferred call did not wait")
            expected.pending = reply.pending

        self.run(step)

    def keys_where(self, condition):
        return [key for key, expected in self.world.sessions.items() if condition(expected)]

    @rule(node=nodes, pick=picks, allow=st.booleans())
    def resolve(self, node, pick, allow):
        if not (keys := self.keys_where(lambda expected: expected.pending)):
            return
        key = keys[pick % len(keys)]
        world, expected = self.world, self.world.sessions[key]
        call = expected.pending[pick // len(keys) % len(expected.pending)]
        token = json.loads(call.arguments)["token"]

        async def step():
            here, there = await self.open(node, key), await self.open(1 - node, key)
            self.prepare(key, [])
            world.approved |= {token} if allow else set()
            expected.pending = [other for other in expected.pending if other != call]
            reply = await here.resolve(call.call_id, allow=allow)
            if reply.stop_reason == "finished":
                await self.acknowledge(here, key)
            world.expect(await there.resolve(call.call_id, allow=allow) == reply, 5, "a decision had two replies")
            with suppress(TurnConflictError):
                await there.resolve(call.call_id, allow=not allow)
                world.expect(False, 5, "a decision was overturned")
            world.expect(world.runs[token] == allow, 5, "a call did not follow its decision")

        self.run(step)

    @rule(node=nodes, other=nodes, key=keys, script=scripts, phase=phases.filter(lambda p: p != "start"), delay=ticks)
    def steer(self, node, other, key, script, phase, delay):
        async def step():
            async def send():
                with suppress(SupersededError):  # by a correction from elsewhere that saw no turn running
                    await session.send(token)
                    said.insert(0, token)
                reached.set()

            session, steering = await self.open(node, key), await self.open(other, key)
            correction, token = self.prepare(key, []), self.prepare(key, script)
            said, reached = [correction], self.world.reached.setdefault(phase, anyio.Event())
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(send)
                await reached.wait()
                for _ in range(delay):
                    await anyio.lowlevel.checkpoint()
                await steering.steer(correction)
            self.world.expect(correction in self.world.last.body.decode(), 4, "the model never saw a correction")
            await self.acknowledge(session, key, *said)

        self.run(step)

    @rule(node=nodes, pick=picks, turns=st.integers(1, 3))
    def rewind(self, node, pick, turns):
        if not (keys := self.keys_where(lambda expected: expected.acknowledged)):
            return
        key = keys[pick % len(keys)]

        async def step():
            session = await self.open(node, key)
            before = await session.history()
            try:
                await session.rewind(turns)
            except UsageError:
                self.world.expect(await session.history() == before, 4, "a refused rewind changed history")
                return
            kept = await session.history()
            self.world.expect(kept == before[: len(kept)] != before, 4, "a rewind did not drop the end of history")
            self.world.sessions[key] = self.world.sessions[key].cut_to(kept, before[len(kept) :])
            await self.turn(session, key, self.prepare(key, []))

        self.run(step)

    @rule(node=nodes, pick=picks, drop=st.integers(0, 1), script=scripts)
    def fork(self, node, pick, drop, script):
        """For one turn, the fork stands in for its parent, whose tokens it carries."""
        if not (keys := self.keys_where(lambda expected: expected.acknowledged)):
            return
        key = keys[pick % len(keys)]

        async def step():
            session, parent = await self.open(node, key), self.world.sessions[key]
            before = await session.history()
            copy = await session.fork(drop_turns=drop)
            kept = await copy.history()
            self.world.sessions[key] = parent.cut_to(kept, before[len(kept) :])
            if not drop:
                self.world.sessions[key].committed = parent.committed
            await self.turn(copy, key, self.prepare(key, script))
            self.world.expect(not await copy.pending(), 5, "a waiting call was copied")
            await copy.delete()
            self.world.sessions[key] = parent
            self.world.expect(await session.history() == before, 4, "a fork changed its parent")

        self.run(step)

    @rule(node=nodes, key=keys, how=st.sampled_from(["refresh", "compress", "failing", "overtaken"]))
    def rebuild(self, node, key, how):
        async def step():
            session, expected = await self.open(node, key), self.world.sessions[key]
            self.world.summary_fails = how == "failing"
            reached = self.world.reached["summary"] = anyio.Event()
            resume = self.world.pauses["summary"] = anyio.Event()
            if key[0] in self.world.memory_off:
                expected.allow_rebuild()

            async def ask():
                with suppress(CompressionError):
                    await (session.refresh() if how == "refresh" else session.compress())
                    expected.allow_rebuild()
                    expected.facts = set() if key[0] in self.world.memory_off else self.on_disk(key[0])
                finished.set()
                reached.set()

            finished = anyio.Event()
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(ask)
                await reached.wait()
                if how == "overtaken" and not finished.is_set():
                    await self.turn(session, key, self.prepare(key, ["remember"]))
                resume.set()
            self.world.summary_fails = False

        self.run(step)

    @rule(node=nodes, profile=profiles)
    def write_memory(self, node, profile):
        fact = self.new_fact(profile)
        self.run(self.runtimes[node].memory(profile).add, "user", fact)
        self.confirmed[profile].add(fact)

    @rule(profile=profiles)
    def edit_by_hand(self, profile):
        self.confirmed[profile] = {self.new_fact(profile)}
        write(self.user_file(profile), f"\ufeff{min(self.confirmed[profile])}\r\n")

    @rule(node=nodes, key=keys)
    def make_memory_unreadable_for_a_turn(self, node, key):
        async def step():
            session, path = await self.open(node, key), self.user_file(key[0])
            good = path.read_bytes() if path.exists() else b""
            write(path, good + b"\xe9")
            reply = await self.turn(session, key, self.prepare(key, []))
            named = any(notice.source == "USER.md" for notice in reply.notices)
            self.world.expect(named != (key[0] in self.world.memory_off), 8, "an unreadable file went unreported")
            with suppress(MemoryWriteError):
                await self.runtimes[node].memory(key[0]).add("user", "more")
            self.world.expect(path.read_bytes() == good + b"\xe9", 8, "an unreadable file was overwritten")
            await self.settle()
            write(path, good)

        self.run(step)

    @rule(
        profile=profiles,
        policy=st.sampled_from(["hold", "notify", "rebuild", "rebuild_when_cold"]),
        memory=st.sampled_from([{}, {}, {"user_profile_enabled": False}, {"memory_enabled": False}]),
    )
    def switch_config(self, profile, policy, memory):
        self.policy[profile] = policy
        self.world.memory_off = self.world.memory_off - {profile} | ({profile} if "memory_enabled" in memory else set())
        write(
            self.home / f"profiles/{profile}/config.yaml",
            json.dumps({"context": {"on_drift": policy}, "memory": memory}),
        )

    @rule(seconds=st.sampled_from([2, 400, 100_000]))
    def let_time_pass(self, seconds):
        self.portal.call(self.clock.advance, seconds)

    @rule(node=nodes)
    def restart(self, node):
        self.blocks[node].__exit__(None, None, None)
        self.start(node)

    @rule(node=nodes, key=keys)
    def delete(self, node, key):
        async def step():
            await (await self.open(node, key)).delete()
            del self.world.sessions[key]
            left = files_holding(self.home, f"<{key[0]}/{key[1]}#")
            self.world.expect(not left, 7, f"a deleted session is still in {left}")

        self.run(step)

    @invariant()
    def everything_holds(self):
        async def check():
            world, system = self.world, system_of(self.runtimes[0])
            for (profile, session_id), expected in world.sessions.items():
                dump = await system.dump(system.profiles[profile], session_id)
                said = tokens(" ".join(getattr(message, "text", "") for message in dump.messages))
                kept = [token for token in said if token in expected.acknowledged]
                world.expect(kept == expected.acknowledged, 4, "history lost, doubled or reordered a turn")
                world.expect(dump.position.pending == expected.pending, 5, "a waiting call was lost or came back")
            for profile, confirmed in self.confirmed.items():
                world.expect(confirmed <= self.on_disk(profile), 4, "a confirmed memory write is not on disk")
            for runtime in self.runtimes.values():
                world.expect(system_of(runtime).sessions.statistics().actors <= RESIDENT, 9, "too many resident")

        self.run(check)
        assert not self.world.violations


def test_the_invariants_hold_whatever_happens(anyio_backend, long):
    options = settings(
        max_examples=400 if long else 12,
        stateful_step_count=50,
        derandomize=not long,
        database=None,
        deadline=None,
        phases=[Phase.generate],  # threads make a failure's replay inexact, so shrinking would only mislead
        suppress_health_check=list(HealthCheck),
    )
    run_state_machine_as_test(type("Machine", (Machine,), {"backend": anyio_backend}), settings=options)
