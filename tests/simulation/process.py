"""A simulated worker: the real runner, shards and RocksDB, with a named point at each step where a fault can strike."""

import asyncio
from contextvars import ContextVar, copy_context
from dataclasses import dataclass
from functools import partial

from stream_dedupe.errors import UnavailableError
from stream_dedupe.service.catch_up import caught_up
from stream_dedupe.service.deployment import deploy
from stream_dedupe.service.retry import keep_trying
from stream_dedupe.service.runner import Runner, Worker
from stream_dedupe.service.status import PipelineStatus
from stream_dedupe.state.buffered import BufferedStore
from stream_dedupe.state.store import END_KEY, FIRST_KEY, Memory, Store
from stream_dedupe.state.sweep import Sweep
from tests.simulation.log import MemoryCluster
from tests.simulation.loop import PROCESS

COMMIT_POINTS = ["before send", "amid send", "after send", "before commit", "after commit", "after store"]
RESTORE_POINTS = ["before fence", "after fence", "after wipe", "amid restore", "after restore", "before append"]
SWEEP_POINTS = [
    *(f"{step} of the {which} slice" for which in ("first", "next", "last") for step in COMMIT_POINTS),
    "before trim",
    "after trim",
]
PURGE_POINTS = ["before purge", "after purge"]
MARKER_POINTS = ["before marker", "after marker"]
POINTS = COMMIT_POINTS + MARKER_POINTS + RESTORE_POINTS + SWEEP_POINTS + PURGE_POINTS

_MEMORY = Memory(16 * 2**20)
_LAST_STEP = ContextVar("last_step", default="")
_SLICE = ContextVar("slice", default="")


class Process:
    def __init__(self, world, disk):
        self.world, self.disk = world, disk
        self.cluster = MemoryCluster(world.broker, self._hook, world.read_records)
        self.status = PipelineStatus(world.pipeline)
        self.shards_owned = None
        self.frozen = self.dead = False
        self.tasks, self.put_off, self.stores = {}, [], []
        self._loop = asyncio.get_running_loop()
        self._placed = asyncio.Event()

    def start(self, work):
        context = copy_context()
        context.run(PROCESS.set, self)
        self.main = self._loop.create_task(work, context=context)
        return self.main

    async def serve(self, *, until_caught_up=False):
        world = self.world
        deployment = await keep_trying(self.cluster, partial(deploy, kafka=world.kafka, pipeline=world.pipeline), "")
        runner = Runner(Worker(self.cluster, self, self.disk.folder, _MEMORY, world.pace), deployment, self.status)
        world.group.join(self, deployment.generation)
        if not until_caught_up:
            return await runner.run()
        async with asyncio.TaskGroup() as tasks:
            running = tasks.create_task(runner.run())
            async with self.cluster.connect() as log:
                await caught_up(log, deployment, self.status, lambda: runner.placed)
            running.cancel()
        return None

    def assign(self, shards):
        self.shards_owned = shards
        self._placed.set()

    async def shards(self, topic, unlike):
        while self.shards_owned in (None, unlike):
            self._placed.clear()
            await self._placed.wait()
        return self.shards_owned

    async def confirm(self, shard):
        while self.world.group.owners.get(shard) is not self:
            await asyncio.sleep(0.1)

    def kill(self):
        """Its tasks unwind, but can no longer reach Kafka or the disk."""
        self.dead = True
        self.thaw()
        for task in self.tasks:
            task.cancel()

    def thaw(self):
        self.frozen = False
        for callback, arguments, context in self.put_off:
            self._loop.call_soon(callback, *arguments, context=context)
        self.put_off.clear()

    async def ended(self):
        while self.tasks:
            await asyncio.wait(self.tasks)
        for store in self.stores:
            store.close()

    def reach(self, step):
        """Let any fault strike that waits for this point."""
        points = [step, step + _SLICE.get()]
        if step == "ask" and _LAST_STEP.get() == "amid restore":
            points = ["after restore"]
        if step not in ("read", "connect"):
            _LAST_STEP.set(step)
        failed = not self.dead and self.world.spring(self, points)
        if self.dead:
            raise asyncio.CancelledError
        if failed:
            raise UnavailableError(f"A fault struck at {step!r}.")

    async def _hook(self, step):
        if step == "connect":
            _SLICE.set("")
        self.reach(step)
        await asyncio.sleep(self.world.latency())
        if self.dead:
            raise asyncio.CancelledError


class WatchedStore(Store):
    def __init__(self, folder, memory):
        self._process = PROCESS.get()
        self._process.stores.append(self)
        self.writes = 0
        super().__init__(folder, memory)

    def entries(self):
        return dict(self.scan(FIRST_KEY, END_KEY, 10**9))

    def estimated_entries(self):
        """RocksDB's own estimate depends on its threads. This one is as wrong, but the same in every run."""
        return self._process.world.estimate_error * len(self.entries())

    def apply(self, *arguments, **options):
        if self._process.dead:
            raise asyncio.CancelledError
        super().apply(*arguments, **options)
        self.writes += 1
        self._process.reach("after store" if _LAST_STEP.get() == "after commit" else "amid restore")

    def wipe(self):
        super().wipe()
        self._process.reach("after wipe")

    async def purge(self):
        self._process.reach("before purge")
        await super().purge()
        self._process.reach("after purge")


class WatchedBufferedStore(WatchedStore, BufferedStore):
    pass


def open_watched_store(folder, memory, *, rewrites_keys):
    return (WatchedBufferedStore if rewrites_keys else WatchedStore)(folder, memory)


@dataclass(frozen=True)
class WatchedSweep(Sweep):
    """Names the slice that the next commit carries."""

    def is_due(self, header, store):
        _SLICE.set("")
        return super().is_due(header, store)

    def advance(self, header, *arguments):
        piece = super().advance(header, *arguments)
        which = "last" if piece.progress.cursor is None else "first" if header.sweep.cursor is None else "next"
        _SLICE.set(f" of the {which} slice")
        return piece
