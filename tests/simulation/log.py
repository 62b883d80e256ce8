"""Kafka in memory, behind the protocols of `stream_dedupe.kafka.log`.

tests/kafka/test_log_contract.py holds it to the same behaviour as a real broker. It differs in that it never compacts
or expires anything, keeps no limits on size, and has no group members.
Every call passes through `hook` on its way out and on its way back,
which is where a simulation delays it, fails it or kills its caller.
"""

import asyncio
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field

from stream_dedupe.errors import UnavailableError
from stream_dedupe.kafka.log import Span
from stream_dedupe.records.batch import Origin, Records
from stream_dedupe.records.position import Partition

TRANSACTION_TIMEOUT_S = 10


@dataclass(eq=False)
class Transaction:
    producer: object = field(default_factory=object)
    epoch: int = 0
    outcome: str | None = None
    forwards: bool = False
    segments: dict = field(default_factory=dict)
    """Those that are still to get its marker."""
    group_offsets: dict = field(default_factory=dict)


@dataclass
class Entry:
    message: tuple | None
    """Key, value, timestamp and headers. None for a transaction's marker."""
    transaction: Transaction | None
    marked: str | None = None
    """The kind of the producer's next marker here. It is what readers go by."""

    @property
    def is_visible(self):
        if self.message is None or self.transaction is None:
            return self.message is not None
        return (self.marked or self.transaction.outcome) == "committed"


@dataclass
class Segment:
    """One partition. Trimming only moves `start`, so that a test can still see what was there."""

    entries: list = field(default_factory=list)
    start: int = 0
    open: dict = field(default_factory=dict)
    """The first offset of each open transaction."""

    def end(self, settled=False):
        return max(self.start, min(self.open.values())) if settled and self.open else len(self.entries)


class Broker:
    """`marker_delay` gives the time from a commit to each of its markers, as Kafka writes those afterwards.

    `loses_marker` is asked for each marker that is still due when its writer fails or is fenced.
    """

    def __init__(self, marker_delay=lambda: 0, loses_marker=lambda: False):
        self.loses_marker = loses_marker
        self.topics = {}
        self.settings = {}
        self.groups = {}
        self.writers = {}
        self.watchers = []
        self._marker_delay = marker_delay

    def segment(self, partition):
        if partition.number >= len(self.topics.get(partition.topic, ())):
            raise UnavailableError(f"{partition} does not exist.")
        return self.topics[partition.topic][partition.number]

    def create(self, topic, partitions, settings=()):
        if topic not in self.topics:
            self.topics[topic], self.settings[topic] = [Segment() for _ in range(partitions)], dict(settings)

    def grow(self, topic, partitions):
        self.topics[topic] += [Segment() for _ in range(partitions - len(self.topics[topic]))]

    def append(self, partition, messages, transaction=None):
        segment = self.segment(partition)
        if transaction:
            segment.open.setdefault(transaction, len(segment.entries))
            transaction.segments[partition] = segment
            transaction.forwards |= "inbox" in partition.topic
        segment.entries += [Entry(message, transaction) for message in messages]
        self._wake()
        return len(segment.entries)

    def end(self, transaction, outcome):
        """The outcome is final at once. Readers of each partition learn of it only from its marker."""
        if transaction.outcome is None:
            transaction.outcome = outcome
            for group, offsets in transaction.group_offsets.items() if outcome == "committed" else ():
                self.groups.setdefault(group, {}).update(offsets)
            for partition in transaction.segments:
                asyncio.get_running_loop().call_later(self._marker_delay(), self._mark, transaction, partition)

    def write_markers(self, transaction):
        for partition in list(transaction.segments):
            self._mark(transaction, partition)

    def _mark(self, transaction, partition):
        if segment := transaction.segments.pop(partition, None):
            for ended in [one for one in segment.open if one.producer == transaction.producer]:
                for entry in segment.entries[segment.open.pop(ended) :]:
                    entry.marked = transaction.outcome if entry.transaction is ended else entry.marked
            segment.entries.append(Entry(None, transaction))
            self._wake()

    def _wake(self):
        for reader in self.watchers:
            reader.wake()

    def committed(self, topic):
        """Each message that was ever committed, after its partition's number."""
        segments = enumerate(self.topics.get(topic, ()))
        return [
            (number, *entry.message) for number, segment in segments for entry in segment.entries if entry.is_visible
        ]


async def _no_hook(step):
    pass


class MemoryCluster:
    """`read_records` gives the most records that the next read may take from a partition."""

    def __init__(self, broker, hook=_no_hook, read_records=lambda: 1000):
        self.broker, self.hook, self.read_records = broker, hook, read_records

    @asynccontextmanager
    async def connect(self):
        await self.hook("connect")
        log = MemoryLog(self)
        try:
            yield log
        except BaseException:
            for writer in log.writers:
                writer.lose_markers()
            raise


class MemoryLog:
    def __init__(self, cluster):
        self._cluster, self._broker, self._hook = cluster, cluster.broker, cluster.hook
        self.writers = []

    async def partition_counts(self, topics):
        await self._hook("ask")
        return {topic: len(self._broker.topics[topic]) for topic in topics if topic in self._broker.topics}

    async def topic_settings(self, topic):
        self._broker.segment(Partition(topic, 0))
        return dict(self._broker.settings[topic])

    async def create_topics(self, topics):
        await self._hook("create")
        for topic in topics:
            self._broker.create(*topic)

    async def grow_topic(self, topic, partitions):
        await self._hook("create")
        self._broker.grow(topic, partitions)

    async def delete_topics(self, topics):
        for topic in topics:
            await self._hook("delete")
            self._broker.topics.pop(topic, None)

    async def spans(self, partitions, *, settled=False):
        starts = {partition: self._broker.segment(partition).start for partition in partitions}
        await self._hook("ask")
        return {at: Span(start, self._broker.segment(at).end(settled)) for at, start in starts.items()}

    async def offsets_at(self, partitions, time_ms):
        def first(segment):
            offsets = range(segment.start, segment.end(settled=True))
            messages = ((offset, segment.entries[offset].message) for offset in offsets)
            return next((offset for offset, message in messages if message and message[2] >= time_ms), offsets.stop)

        await self._hook("ask")
        return {partition: first(self._broker.segment(partition)) for partition in partitions}

    async def group_offsets(self, group):
        await self._hook("ask")
        return dict(self._broker.groups.get(group, {}))

    async def trim(self, offsets):
        await self._hook("before trim")
        for partition, offset in offsets.items():
            segment = self._broker.segment(partition)
            if offset > segment.end():
                raise UnavailableError(f"{partition} ends before offset {offset}.")
            segment.start = max(segment.start, offset)
        await self._hook("after trim")

    async def append(self, batches):
        for partition, messages in batches.items():
            await self._hook("before append")
            self._broker.append(partition, _rows(messages))
        await self._hook("after append")

    async def reader(self, positions):
        await self._hook("connect")
        return MemoryReader(self._cluster, positions)

    async def writer(self, transactional_id):
        await self._hook("before fence")
        if last := self._broker.writers.get(transactional_id):
            last.fence()
        writer = self._broker.writers[transactional_id] = MemoryWriter(self._cluster, transactional_id, last)
        self.writers.append(writer)
        await self._hook("after fence")
        return writer


class MemoryReader:
    def __init__(self, cluster, positions):
        self._cluster, self._broker = cluster, cluster.broker
        self.positions = dict(positions)
        self._paused = ()
        self._ends = {}
        self._news = asyncio.Event()

    def assign(self, positions):
        self.positions = dict(positions)

    def pause(self, partitions):
        self._paused = partitions

    def lag(self, partition):
        return max(0, self._ends[partition] - self.positions[partition]) if partition in self._ends else None

    def wake(self):
        if self._has_news():
            self._news.set()

    async def read(self, wait_s, max_bytes=None):
        if not self._has_news():
            self._news.clear()
            self._broker.watchers.append(self)
            try:
                with suppress(TimeoutError):
                    async with asyncio.timeout(wait_s):
                        await self._news.wait()
            finally:
                self._broker.watchers.remove(self)
            if not self._has_news():
                return {}
        await self._cluster.hook("read")
        batch = {partition: self._fetch(partition) for partition in self._active()}
        return {partition: records for partition, records in batch.items() if records}

    def _active(self):
        return [partition for partition in self.positions if partition not in self._paused]

    def _has_news(self):
        try:
            ends = ((at, self._broker.segment(at).end(settled=True)) for at in self._active())
            return any(at not in self._ends or end != self.positions[at] for at, end in ends)
        except UnavailableError:
            return True

    def _fetch(self, partition):
        segment, position, records = self._broker.segment(partition), self.positions[partition], Records()
        if not segment.start <= position <= segment.end():
            raise UnavailableError(f"Offset {position} of {partition} is out of range.")
        self._ends[partition] = segment.end(settled=True)
        self.positions[partition] = max(position, min(self._ends[partition], position + self._cluster.read_records()))
        for offset in range(position, self.positions[partition]):
            if segment.entries[offset].is_visible:
                records.add(*segment.entries[offset].message)
                records.offsets.append(offset)
        records.origins = [Origin(*partition)] * len(records)
        return records


class MemoryWriter:
    def __init__(self, cluster, transactional_id, predecessor):
        self._broker, self._hook = cluster.broker, cluster.hook
        self._id, self.epoch = transactional_id, predecessor.epoch + 1 if predecessor else 0
        self._transaction = None
        self._fenced = False

    def fence(self):
        self._fenced = True
        if self._transaction:
            self.lose_markers()
            self._broker.end(self._transaction, "aborted")
            self._broker.write_markers(self._transaction)

    def lose_markers(self):
        """A transaction that forwards keeps its changelog's: once the inbox is trimmed, that loss stops a pipeline."""
        transaction = self._transaction or Transaction()
        for partition in list(transaction.segments):
            if not (transaction.forwards and "changelog" in partition.topic) and self._broker.loses_marker():
                del transaction.segments[partition]

    async def send(self, batches, encoded=None):
        await self._hook("before send")
        next_offsets = {}
        copies = {partition: _rows(messages) for partition, messages in batches.items()}
        if encoded:
            encoded()
        for partition, rows in copies.items():
            if next_offsets:
                await self._hook("amid send")
            next_offsets[partition] = self._broker.append(partition, rows, self._open())
        await self._hook("after send")
        return next_offsets

    async def commit(self, group=None, offsets=None):
        await self._hook("before commit")
        transaction = self._open()
        transaction.group_offsets = {group: dict(offsets)} if offsets else {}
        self._broker.end(transaction, "committed")
        await self._hook("after commit")

    async def left_open(self, partition, span):
        segment, records = self._broker.segment(partition), Records()
        for offset in range(*span):
            entry = segment.entries[offset]
            if entry.transaction in segment.open and self._is_own(entry) and entry.transaction.epoch < self.epoch:
                records.add(*entry.message)
                records.offsets.append(offset)
        records.origins = [Origin(*partition)] * len(records)
        return records

    async def first_marker(self, partition, span):
        await self._hook("ask")
        entries = self._broker.segment(partition).entries[slice(*span)]
        markers = [entry.transaction.outcome for entry in entries if entry.message is None and self._is_own(entry)]
        return markers[0] == "committed" if markers else None

    async def end_left_open(self, partition, *, commit):
        await self._hook("before marker")
        transaction = self._open()
        transaction.segments[partition] = self._broker.segment(partition)
        self._broker.end(transaction, "committed" if commit else "aborted")
        await self._hook("after marker")

    def _is_own(self, entry):
        return entry.transaction is not None and entry.transaction.producer == self._id

    def _open(self):
        if self._fenced:
            raise UnavailableError("The writer was fenced.")
        if self._transaction is None or self._transaction.outcome:
            if self._transaction:
                self._broker.write_markers(self._transaction)
            self._transaction = Transaction(self._id, self.epoch)
            asyncio.get_running_loop().call_later(TRANSACTION_TIMEOUT_S, self._time_out, self._transaction)
        return self._transaction

    def _time_out(self, transaction):
        if transaction.outcome is None:
            self.fence()


def _rows(messages):
    return list(zip(messages.keys, messages.values, messages.timestamps, map(tuple, messages.headers), strict=True))
