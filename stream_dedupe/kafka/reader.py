"""Reading committed records into columns.

This sends aiokafka's fetch requests itself instead of using its consumer, which builds an object for each record,
unpacks a response whatever its size, and waits quietly while a topic is deleted and made again. Here every error
ends the reader, and the caller starts again from its stored positions.
"""

import asyncio
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from aiokafka import TopicPartition
from aiokafka.client import AIOKafkaClient
from aiokafka.errors import LeaderNotAvailableError, for_code
from aiokafka.protocol.fetch import FetchRequest

from stream_dedupe.errors import DedupeError
from stream_dedupe.kafka.session import Session, by_topic
from stream_dedupe.kafka.wire import append_natives, committed, whole_batches
from stream_dedupe.records.batch import Origin, Records
from stream_dedupe.records.position import Partition

_LONG_POLL_MS = 500
_READ_UNCOMMITTED, _READ_COMMITTED = 0, 1


@dataclass(frozen=True, eq=False)
class _Piece:
    """What one response brought of one partition."""

    partition: Partition
    batches: Iterator[tuple[list[Any], int]]
    next_offset: int
    size: int


class KafkaReader:
    """See `log.Reader`. Fetching stays a response ahead of reading, so that no read waits for a backlog."""

    def __init__(self, session: Session, client: AIOKafkaClient, read_bytes: int) -> None:
        self.positions: dict[Partition, int] = {}
        self._session = session
        self._client = client
        self._read_bytes = read_bytes
        self._paused: Collection[Partition] = ()
        self._ends: dict[Partition, int] = {}
        self._pieces: list[_Piece] = []
        self._fetching: dict[int, asyncio.Task[None]] = {}

    def assign(self, positions: Mapping[Partition, int]) -> None:
        unmoved = {partition for partition, offset in positions.items() if self.positions.get(partition) == offset}
        self._pieces = [piece for piece in self._pieces if piece.partition in unmoved]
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

    def _ready(self) -> list[_Piece]:
        return [piece for piece in self._pieces if piece.partition not in self._paused]

    def _unfetched(self) -> dict[Partition, int]:
        """The offset at which each partition's next fetch starts."""
        return self.positions | {piece.partition: piece.next_offset for piece in self._pieces}

    def _fetch_more(self) -> None:
        for leader in [leader for leader, task in self._fetching.items() if task.done()]:
            self._fetching.pop(leader).result()
        wanted: dict[int, dict[Partition, int]] = defaultdict(dict)
        for partition, offset in self._unfetched().items():
            if partition not in self._paused:
                wanted[_leader(self._client, partition)][partition] = offset
        for leader, offsets in wanted.items():
            share_bytes = self._read_bytes // len(wanted)
            waiting_bytes = sum(piece.size for piece in self._pieces if piece.partition in offsets)
            if leader not in self._fetching and waiting_bytes <= share_bytes:
                self._fetching[leader] = asyncio.create_task(self._fetch(leader, offsets, share_bytes))

    async def _fetch(self, leader: int, offsets: dict[Partition, int], total_bytes: int) -> None:
        partition_bytes = max(2**20, total_bytes // len(offsets))
        topics = by_topic({partition: (offset, partition_bytes) for partition, offset in offsets.items()})
        # The first fetch returns at once, so that the lag is known.
        wait_ms = _LONG_POLL_MS if offsets.keys() <= self._ends.keys() else 0
        response = await self._client.send(leader, FetchRequest(wait_ms, 1, total_bytes, _READ_COMMITTED, topics))
        still_wanted = self._unfetched()
        for topic, answers in response.topics:
            for number, error_code, _high_watermark, settled_end, _start, aborted, *_, data in answers:
                partition = Partition(topic, number)
                if still_wanted.get(partition) != offsets[partition]:
                    continue
                if error_code:
                    raise for_code(error_code)(str(partition))
                self._ends[partition] = settled_end
                if batches := whole_batches(data):
                    next_offset = max(offsets[partition], batches[-1].next_offset)
                    self._pieces.append(_Piece(partition, committed(batches, aborted or []), next_offset, len(data)))
                    # The broker fills a response in the order asked, so a partition that was served goes to the back.
                    self.positions[partition] = self.positions.pop(partition)

    def _unpack(self, room: int) -> dict[Partition, Records]:
        batch: dict[Partition, Records] = defaultdict(Records)
        for piece in self._ready():
            partition, position = piece.partition, self.positions[piece.partition]
            try:
                for natives, next_offset in piece.batches:
                    if natives and natives[0].offset < position:
                        natives = [native for native in natives if native.offset >= position]
                    room -= append_natives(batch[partition], natives)
                    position = max(position, next_offset)
                    if room <= 0:
                        break
            except UnicodeDecodeError:
                raise DedupeError(f"{partition} has a header name that is not UTF-8, from offset {position}.") from None
            self.positions[partition] = position
            if position >= piece.next_offset:
                self._pieces.remove(piece)
            if room <= 0:
                break
        for partition, records in batch.items():
            records.origins = [Origin(*partition)] * len(records)
        return {partition: records for partition, records in batch.items() if records}


async def fetch_uncommitted(client: AIOKafkaClient, partition: Partition, offset: int) -> Sequence[Any]:
    """One or more of aiokafka's batches from this offset on, with markers and open transactions."""
    request = FetchRequest(_LONG_POLL_MS, 1, 2**20, _READ_UNCOMMITTED, by_topic({partition: (offset, 2**20)}))
    while True:
        # A fetch that is over its quota is answered with no topics.
        for _, [(_, error_code, *_, data)] in (await client.send(_leader(client, partition), request)).topics:
            if error_code:
                raise for_code(error_code)(str(partition))
            if batches := whole_batches(data):
                return batches


def _leader(client: AIOKafkaClient, partition: Partition) -> int:
    leader: int | None = client.cluster.leader_for_partition(TopicPartition(*partition))
    if leader is None or leader < 0:
        raise LeaderNotAvailableError(str(partition))
    return leader
