"""All that surrounds the simulated workers: Kafka, their group, their disks, and faults drawn from one seed."""

import asyncio
import shutil
from collections import Counter
from dataclasses import dataclass
from functools import partial
from random import Random

import msgspec

from stream_dedupe.config.load import parse_config
from stream_dedupe.errors import DedupeError, UnavailableError
from stream_dedupe.operations.reshard import reshard_pipeline, shards_to_change
from stream_dedupe.records.position import Partition
from stream_dedupe.service.shard import Pace
from tests.simulation.log import Broker, MemoryCluster
from tests.simulation.process import COMMIT_POINTS, POINTS, RESTORE_POINTS, Process, WatchedSweep

EFFECTS = ["kill", "error", "freeze"]
"""An error after a commit is a commit that succeeded and reported failure. A long freeze makes a zombie."""
DAMAGES = ["flushed", "unflushed", "lost", "stale", "corrupt"]
EPOCH_S = 1_700_000_000

_SESSION_S = 0.5


@dataclass
class Trap:
    point: str
    effect: str
    skips: int = 0
    process: Process | None = None
    """Springs at any point that this process reaches."""


class Disk:
    def __init__(self, folder):
        self.folder = folder
        self._images = [{}]

    def damage(self, kind, random):
        """The stores have no write-ahead log, so a kill can leave the disk as it was when the process began."""
        image = {path: path.read_bytes() for path in sorted(self.folder.rglob("*")) if path.is_file()}
        if kind == "corrupt":
            # File numbers depend on RocksDB's threads, so the choice is among kinds of file.
            pattern = random.choice(["CURRENT", "*.sst", "MANIFEST-*"])
            image |= {path: b"damaged" for path in image if path.match(pattern)}
        elif kind != "flushed":
            image = {"unflushed": self._images[-1], "stale": random.choice(self._images), "lost": {}}[kind]
        self._images.append(image)
        shutil.rmtree(self.folder, ignore_errors=True)
        for path, data in image.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(data)


class Group:
    """Spreads each changelog's partitions over its members, and moves as few as it can."""

    def __init__(self):
        self.owners = {}
        self._members = {}

    def join(self, process, generation=None):
        self._members[process] = process.generation = generation or process.generation
        self._rebalance()

    def leave(self, process):
        """The process is not told, as after a session timeout."""
        was_member = self._members.pop(process, None) is not None
        self._rebalance()
        return was_member

    def _rebalance(self):
        self.owners = {shard: owner for shard, owner in self.owners.items() if owner in self._members}
        for number, count in sorted({(known.number, known.shards) for known in self._members.values()}):
            shards = [Partition(f"dedupe.p.changelog.{number}", shard) for shard in range(count)]
            held = {member: [] for member, known in self._members.items() if known.number == number}
            for shard in sorted(shards, key=lambda shard: shard not in self.owners):
                held[self.owners.get(shard) or min(held, key=lambda member: len(held[member]))].append(shard)
            while len(most := max(held.values(), key=len)) > len(least := min(held.values(), key=len)) + 1:
                least.append(most.pop())
            for member, own in held.items():
                self.owners |= dict.fromkeys(own, member)
                member.assign(frozenset(shard.number for shard in own))


class World:
    def __init__(self, seed, folder, hosts=None):
        random = self.random = Random(seed)
        marker_loss = random.choice([0, 0.3, 0.7])
        self.broker = Broker(lambda: random.choice([0, 0.001, 0.02]), lambda: random.random() < marker_loss)
        self.cluster = MemoryCluster(self.broker)
        """For the test's own use: it meets no faults."""
        self.group = Group()
        self.disks = [Disk(folder / str(host)) for host in range(hosts or random.choice([1, 2, 2, 3]))]
        self.processes = {}
        self.traps = []
        self.struck = Counter()
        self.read_records = partial(random.randint, 1, random.choice([2, 8, 50]))
        self.latency = partial(random.choice, [0, 0, 0, 0, 0.001, random.choice([0.001, 0.02])])
        self.estimate_error = random.choice([0, 1, 1, 2])
        self.pace = Pace(
            batch_bytes=random.choice([1, 500, 10_000]),
            commit_interval_s=0.003,
            upkeep_interval_s=random.choice([0.2, 1]),
            sweep=partial(WatchedSweep, slice_entries=random.choice([3, 8, 30]), min_logged=random.choice([30, 150])),
            wall_clock=lambda: EPOCH_S + self.time(),
        )
        self._folder = folder
        self._loop = asyncio.get_running_loop()
        self.time = self._loop.time
        self._hosts = []
        self._calm = False

    def configure(self, settings):
        config = parse_config(f'[pipelines.p]\noutput = "out"\n{settings}', self._folder)
        self.config, self.kafka, self.pipeline = config, config.kafka, config.pipeline("p")

    def now_ms(self):
        return int(self.pace.wall_clock() * 1000)

    def start(self):
        self._hosts = [asyncio.create_task(self._keep_running(disk)) for disk in self.disks]

    async def stop(self):
        """Stop every worker cleanly."""
        self.calm()
        for host in self._hosts:
            host.cancel()
        for process in list(self.processes.values()):
            self.strike(process, "stop")
        for process in list(self.processes.values()):
            await self._bury(process)

    async def end(self):
        for host in self._hosts:
            host.cancel()
        for process in list(self.processes.values()):
            process.kill()
        for process in list(self.processes.values()):
            await process.ended()

    def calm(self):
        """No new fault strikes from now on."""
        self._calm = True

    async def run_until_caught_up(self):
        # By then the dead have left the group, and the input's transactions have ended.
        await asyncio.sleep(3)
        process = self.processes[self.disks[0]] = Process(self, self.disks[0])
        await process.start(process.serve(until_caught_up=True))
        await self._bury(process)

    async def _keep_running(self, disk):
        while True:
            process = self.processes[disk] = Process(self, disk)
            await asyncio.wait([process.start(process.serve())])
            await self._bury(process)
            await asyncio.sleep(self.random.choice([0, 0.1, 1.5]))

    async def _bury(self, process):
        await process.ended()
        self.processes.pop(process.disk)
        self._loop.call_later(_SESSION_S if process.dead else 0, self.group.leave, process)
        if not process.main.cancelled() and (error := process.main.exception()):
            self.on_stopped(error)
        self.struck[damage := self.random.choice(DAMAGES) if process.dead else "flushed"] += 1
        process.disk.damage(damage, self.random)

    def on_stopped(self, error):
        """Nothing but a reshard may stop a pipeline."""
        if not (self.struck["reshard"] and isinstance(error, DedupeError) and "reshard" in str(error)):
            self._loop.call_exception_handler({"message": "A worker stopped.", "exception": error})

    async def reshard(self):
        """To the configured count, while the workers run. It is killed at some step, and run again until it ends."""

        async def attempt(process):
            async with self.cluster.connect() as log:
                is_needed = await shards_to_change(log, self.config, self.pipeline)
            if is_needed:
                await reshard_pipeline(process.cluster, self.config, self.pipeline)

        while True:
            self.struck["reshard"] += 1
            process = Process(self, None)
            self.traps.append(Trap("reshard", "kill", self.random.randrange(150 * self.struck["reshard"]), process))
            process.start(attempt(process))
            await process.ended()
            if not process.dead and not process.main.exception():
                return
            if not process.dead and not isinstance(process.main.exception(), UnavailableError):
                raise process.main.exception()
            # Nobody runs it again before Kafka has written the last commit's markers.
            await asyncio.sleep(0.05)

    async def make_trouble(self):
        random, trap = self.random, None
        while not self._calm:
            await asyncio.sleep(random.uniform(0, 0.8))
            self.traps = [other for other in self.traps if other is not trap]
            if random.random() < 0.7:
                point = random.choice(random.choice([POINTS, COMMIT_POINTS, RESTORE_POINTS, ["ask", "read"]]))
                self.traps.append(trap := Trap(point, random.choice(EFFECTS), random.randrange(3)))
            if random.random() < 0.3 and self.processes and not self._calm:
                self.strike(random.choice(list(self.processes.values())), random.choice(["kill", "freeze", "stop"]))

    def spring(self, process, points):
        """Whether the step that the process has reached must fail."""
        for trap in self.traps:
            if trap.process is process or (trap.point in points and not self._calm):
                trap.skips -= 1
                if trap.skips < 0:
                    self.traps.remove(trap)
                    self.struck[trap.point, trap.effect] += 1
                    self.strike(process, trap.effect)
                    return trap.effect == "error"
        return False

    def strike(self, process, effect):
        if effect == "kill":
            process.kill()
        elif effect == "stop" and not process.main.cancelling():
            process.main.cancel()
        elif effect == "freeze" and not (process.frozen or process.dead):
            self.freeze(process, self.random.choice([0.2, 1, 3]))

    def freeze(self, process, seconds):
        def expel():
            if self.group.leave(process):
                self.struck["zombie"] += 1
                # It acts on its old assignment for a while after waking.
                self._loop.call_later(seconds - _SESSION_S + self.random.choice([0, 0.3]), rejoin)

        def rejoin():
            if not process.dead and not process.main.done():
                self.group.join(process)

        process.frozen = True
        self._loop.call_later(seconds, process.thaw)
        if seconds > _SESSION_S:
            self._loop.call_later(_SESSION_S, expel)

    async def until(self, condition, what):
        deadline = self.time() + 120
        while not condition():
            assert self.time() < deadline, f"waited in vain for {what}"
            await asyncio.sleep(0.2)

    def segments(self, kind):
        """Of the newest topic of this kind, by partition."""
        topic = [topic for topic in self.broker.topics if topic.startswith(f"dedupe.p.{kind}.")][-1]
        return {Partition(topic, number): segment for number, segment in enumerate(self.broker.topics[topic])}

    async def handled(self):
        """Wait until all that was sent has been committed, as the lag tools would show it."""

        def has_no_lag():
            offsets = self.broker.groups.get("dedupe.p")
            inputs = {
                Partition(topic, number): segment
                for topic in self.pipeline.input_topics
                for number, segment in enumerate(self.broker.topics[topic])
            }
            return offsets and all(
                offsets.get(at, 0) == one.end() for at, one in (inputs | self.segments("inbox")).items()
            )

        await self.until(has_no_lag, "the input to be handled")

    async def at_rest(self):
        """Wait until no job or sweep is left, every worker is well, and no standby is still copying."""

        def is_still():
            processes = list(self.processes.values())
            writes = [store.writes for process in processes for store in process.stores]
            ends.append([segment.end() for segment in self.segments("changelog").values()] + writes)
            phases = {shard.phase for process in processes for shard in process.status.shards.values()}
            if (
                len(processes) < len(self.disks)
                or any(one.frozen for one in processes)
                or phases - {"running", "standby"}
            ):
                ends.clear()
            return len(ends) > 8 and ends[-1] == ends[-8]

        ends = []
        await self.handled()
        await self.until(is_still, "the changelog to stop growing")

    def logged_state(self, segment):
        """What a restore would give, read with none of the product's code."""
        state, packed = {}, b""
        for key, value, _, _ in (entry.message for entry in segment.entries[segment.start :] if entry.is_visible):
            if key is None:
                packed += value
            elif packed:
                state, packed = state | msgspec.msgpack.decode(packed), b""
        return {key: value for key, value in state.items() if value is not None}

    def check_state(self):
        """At rest, each owner's and standby's store is what the trimmed changelog holds, and the inboxes are empty."""
        logged = [self.logged_state(segment) for segment in self.segments("changelog").values()]
        for process in self.processes.values():
            stores = {int(store.folder.name): store for store in process.stores}
            for shard in process.status.shards:
                assert stores[shard].entries() == logged[shard], f"a store of shard {shard} differs from its changelog"
        assert all(inbox.start == inbox.end() for inbox in self.segments("inbox").values()), "an inbox is not trimmed"
