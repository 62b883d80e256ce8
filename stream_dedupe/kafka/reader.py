"""Reading committed records into columns.

This sends aiokafka's fetch requests itself instead of using its consumer, which builds an object for each record,
unpacks a response whatever its size, and waits quietly while a topic is deleted and made again. Here every error
ends the reader, and the caller starts again from its stored positions.
"""

import asyncio
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from operator import attrgetter
from typing import Any

from aiokafka import TopicPartition
from aiokafka.client import AIOKafkaClient
from aiokafka.errors import CorruptRecordException, LeaderNotAvailableError, for_code
from aiokafka.protocol.fetch import FetchRequest
from aiokafka.record.control_record import ABORT_MARKER, ControlRecord
from aiokafka.record.memory_records import MemoryRecords

from stream_dedupe.errors import DedupeError
from stream_dedupe.kafka.session import Session, by_topic
from stream_dedupe.records.batch import Origin, Records, batch_bytes
from stream_dedupe.records.position import Partition

_LONG_POLL_MS = 500
_READ_UNCOMMITTED, _READ_COMMITTED = 0, 1
_KEY, _VALUE, _HEADERS, _TIMESTAMP, _OFFSET = map(attrgetter, ["key", "value", "headers", "timestamp", "offset"])

_Batches = Iterator[tuple[list[Any], int]]


class KafkaReader:
    """See `log.Reader`. One fetch is kept in flight to each broker, so the next batch arrives while this is handled."""

    def __init__(self, session: Session, client: AIOKafkaClient, read_bytes: int) -> None:
        self.positions: dict[Partition, int] = {}
        self._session = session
        self._client = client
        self._read_bytes = read_bytes
        self._paused: Collection[Partition] = ()
        self._ends: dict[Partition, int] = {}
        self._fetched: dict[Partition, _Batches] = {}
        self._fetching: dict[int, asyncio.Task[None]] = {}

    def assign(self, positions: Mapping[Partition, int]) -> None:
        self._fetched = {
            at: batches for at, batches in self._fetched.items() if positions.get(at) == self.positions[at]
        }
        self.positions = dict(positions)

    def pause(self, partitions: Collection[Partition]) -> None:
        self._paused = partitions

    def lag(self, partition: Partition) -> int | None:
        return max(0, self._ends[partition] - self.positions[partition]) if partition in self._ends else None

    async def read(self, wait_s: float, max_bytes: int = 2**62) -> dict[Partition, Records]:
        topics = sorted({partition.topic for partition in self.positions})
        async with self._session.call(f"read {', '.join(topics)}", timeout_s=wait_s + 20):
            if any(self._client.cluster.partitions_for_topic(topic) is None for topic in topics):
                await self._client.set_topics(topics)
            self._fetch_more()
            if not self._ready():
                if self._fetching:
                    await asyncio.wait(self._fetching.values(), timeout=wait_s, return_when=asyncio.FIRST_COMPLETED)
                else:
                    await asyncio.sleep(wait_s)
            batch = self._unpack(min(max_bytes, self._read_bytes))
            self._fetch_more()
            return batch

    def _ready(self) -> list[Partition]:
        return [partition for partition in self._fetched if partition not in self._paused]

    def _fetch_more(self) -> None:
        for leader in [leader for leader, task in self._fetching.items() if task.done()]:
            self._fetching.pop(leader).result()
        wanted: dict[int, dict[Partition, int]] = defaultdict(dict)
        for partition, offset in self.positions.items():
            if partition not in self._paused:
                wanted[_leader(self._client, partition)][partition] = offset
        for leader, offsets in wanted.items():
            if leader not in self._fetching and self._fetched.keys().isdisjoint(offsets):
                self._fetching[leader] = asyncio.create_task(self._fetch(leader, offsets, len(wanted)))

    async def _fetch(self, leader: int, offsets: dict[Partition, int], leaders: int) -> None:
        total_bytes = self._read_bytes // leaders
        partition_bytes = max(2**20, total_bytes // len(offsets))
        topics = by_topic({partition: (offset, partition_bytes) for partition, offset in offsets.items()})
        # The first fetch returns at once, so that the lag is known.
        wait_ms = _LONG_POLL_MS if offsets.keys() <= self._ends.keys() else 0
        response = await self._client.send(leader, FetchRequest(wait_ms, 1, total_bytes, _READ_COMMITTED, topics))
        for topic, answers in response.topics:
            for number, error_code, _high_watermark, settled_end, _start, aborted, *_, data in answers:
                partition = Partition(topic, number)
                if self.positions.get(partition) != offsets[partition]:
                    continue
                if error_code:
                    raise for_code(error_code)(str(partition))
                self._ends[partition] = settled_end
                if (records := MemoryRecords(data or b"")).has_next():
                    self._fetched[partition] = _committed(records, aborted or [])
                    # The broker fills a response in the order asked, so a partition that was served goes to the back.
                    self.positions[partition] = self.positions.pop(partition)

    def _unpack(self, room: int) -> dict[Partition, Records]:
        batch = {}
        for partition in self._ready():
            records, position = Records(), self.positions[partition]
            try:
                for natives, next_offset in self._fetched[partition]:
                    if natives and natives[0].offset < position:
                        natives = [native for native in natives if native.offset >= position]
                    room -= append_natives(records, natives)
                    position = max(position, next_offset)
                    if room <= 0:
                        break
                else:
                    del self._fetched[partition]
            except UnicodeDecodeError:
                raise DedupeError(f"{partition} has a header name that is not UTF-8, from offset {position}.") from None
            self.positions[partition] = position
            if records:
                records.origins = [Origin(*partition)] * len(records)
                batch[partition] = records
            if room <= 0:
                break
        return batch


async def fetch_uncommitted(client: AIOKafkaClient, partition: Partition, offset: int) -> list[Any]:
    """One or more of aiokafka's batches from this offset on, with markers and open transactions."""
    request = FetchRequest(_LONG_POLL_MS, 1, 2**20, _READ_UNCOMMITTED, by_topic({partition: (offset, 2**20)}))
    while True:
        # A fetch that is over its quota is answered with no topics.
        for _, [(_, error_code, *_, data)] in (await client.send(_leader(client, partition), request)).topics:
            if error_code:
                raise for_code(error_code)(str(partition))
            if batches := list(iter(MemoryRecords(data or b"").next_batch, None)):
                return batches


def is_abort(control_batch: Any) -> bool:
    """Compaction may have left a marker's batch with no record in it."""
    return any(ControlRecord.parse(marker.key) == ABORT_MARKER for marker in control_batch)


def _leader(client: AIOKafkaClient, partition: Partition) -> int:
    leader: int | None = client.cluster.leader_for_partition(TopicPartition(*partition))
    if leader is None or leader < 0:
        raise LeaderNotAvailableError(str(partition))
    return leader


def append_natives(records: Records, natives: list[Any]) -> int:
    """Returns the bytes that they count for."""
    keys, values, headers = list(map(_KEY, natives)), list(map(_VALUE, natives)), list(map(_HEADERS, natives))
    records.keys += keys
    records.values += values
    records.headers += headers if any(headers) else [()] * len(natives)
    records.timestamps += map(_TIMESTAMP, natives)
    records.offsets += map(_OFFSET, natives)
    return batch_bytes(values)


def _committed(records: MemoryRecords, aborted: list[tuple[int, int]]) -> _Batches:
    """Each batch's committed records, and the offset after it. `aborted` has producer ids and first offsets."""
    upcoming = sorted(aborted, key=lambda transaction: -transaction[1])
    aborting = set()
    while records.has_next():
        batch = records.next_batch()
        if not batch.validate_crc():
            raise CorruptRecordException("a batch has a wrong checksum")
        while upcoming and upcoming[-1][1] < batch.next_offset:
            aborting.add(upcoming.pop()[0])
        if batch.is_control_batch:
            if is_abort(batch):
                aborting.discard(batch.producer_id)
            yield [], batch.next_offset
        elif batch.is_transactional and batch.producer_id in aborting:
            yield [], batch.next_offset
        else:
            yield list(batch), batch.next_offset
