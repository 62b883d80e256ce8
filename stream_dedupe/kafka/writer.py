"""Producing whole batches, in a transaction or outside one."""

import asyncio
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from typing import Any

from aiokafka import AIOKafkaProducer, TopicPartition
from aiokafka.errors import UnknownTopicOrPartitionError

from stream_dedupe.errors import UnavailableError
from stream_dedupe.kafka.internals import CommitWatch, add_to_transaction, fill_batches, producer_identity
from stream_dedupe.kafka.log import Notice, Span
from stream_dedupe.kafka.reader import fetch_uncommitted
from stream_dedupe.kafka.session import Session
from stream_dedupe.kafka.wire import append_natives, is_abort
from stream_dedupe.records.batch import Messages, Origin, Records
from stream_dedupe.records.position import Partition

TRANSACTION_TIMEOUT_S = 10
MAX_RECORDS = 2**30
"""aiokafka's sequence numbers turn negative after 2**31 records to a partition, so a producer retires well before."""


class Sender:
    """Sends batches that fit their topics, and waits for every delivery."""

    def __init__(self, producer: AIOKafkaProducer, batch_bytes: Callable[[str], Awaitable[int]]) -> None:
        self._producer = producer
        self._batch_bytes = batch_bytes

    async def send(self, batches: Mapping[Partition, Messages], encoded: Notice = None) -> dict[Partition, int]:
        sizes = {topic: await self._batch_bytes(topic) for topic in {partition.topic for partition in batches}}
        for partition in batches:
            await self.find(partition)
        filled = {at: deque(fill_batches(self._producer, batches[at], sizes[at.topic])) for at in batches}
        if encoded:
            encoded()
        return dict(zip(filled, await asyncio.gather(*map(self._send, filled, filled.values()))))

    async def find(self, partition: Partition) -> None:
        if partition.number not in await self._producer.partitions_for(partition.topic):
            await self._producer.client.force_metadata_update()
            if partition.number not in await self._producer.partitions_for(partition.topic):
                raise UnknownTopicOrPartitionError(str(partition))

    async def _send(self, partition: Partition, filled: deque[Any]) -> int:
        deliveries, last_count = [], 0
        while filled:
            batch = filled.popleft()
            last_count = batch.record_count()
            deliveries.append(await self._producer.send_batch(batch, partition.topic, partition=partition.number))
        # aiokafka would commit a transaction in which a send has failed.
        receipts = await asyncio.gather(*deliveries)
        return int(receipts[-1].offset) + last_count


class KafkaWriter:
    """See `log.Writer`."""

    def __init__(self, session: Session, producer: AIOKafkaProducer, sender: Sender) -> None:
        self._session = session
        self._producer = producer
        self._sender = sender
        self._watch = CommitWatch(producer)
        self._records_sent = 0
        self._open = False

    async def send(self, batches: Mapping[Partition, Messages], encoded: Notice = None) -> dict[Partition, int]:
        topics = ", ".join(sorted({partition.topic for partition in batches}))
        async with self._session.call(f"write to {topics}", TRANSACTION_TIMEOUT_S):
            if not self._open:
                await self._begin()
                self._open = True
            self._records_sent += sum(map(len, batches.values()))
            return await self._sender.send(batches, encoded)

    async def commit(self, group: str | None = None, offsets: Mapping[Partition, int] | None = None) -> None:
        async with self._session.call("commit a transaction", TRANSACTION_TIMEOUT_S):
            if offsets:
                committed = {TopicPartition(*partition): offset for partition, offset in offsets.items()}
                await self._producer.send_offsets_to_transaction(committed, group)
            await self._producer.commit_transaction()
            self._open = False

    async def left_open(self, partition: Partition, span: Span) -> Records:
        _, epoch = producer_identity(self._producer)
        records = Records()
        async for batch in self._own_batches(partition, span):
            if batch.is_control_batch:
                records = Records()
            elif batch.producer_epoch < epoch:
                append_natives(records, list(batch))
        records.origins = [Origin(*partition)] * len(records)
        return records

    async def first_marker(self, partition: Partition, span: Span) -> bool | None:
        async for batch in self._own_batches(partition, span):
            if batch.is_control_batch:
                return not is_abort(batch)
        return None

    async def end_left_open(self, partition: Partition, *, commit: bool) -> None:
        async with self._session.call(f"end a transaction in {partition}", TRANSACTION_TIMEOUT_S):
            await self._begin()
            add_to_transaction(self._producer, TopicPartition(*partition))
            await (self._producer.commit_transaction() if commit else self._producer.abort_transaction())

    async def _begin(self) -> None:
        if self._watch.retried:
            raise UnavailableError("A commit had to be retried, so its producer cannot be trusted again.")
        if self._records_sent > MAX_RECORDS:
            raise UnavailableError("The producer has used up its sequence numbers.")
        await self._producer.begin_transaction()

    async def _own_batches(self, partition: Partition, span: Span) -> AsyncIterator[Any]:
        """The records and markers of this transactional id, whether committed or not."""
        (producer_id, _), offset = producer_identity(self._producer), span.start
        while offset < span.end:
            async with self._session.call(f"read {partition}"):
                await self._sender.find(partition)
                batches = await fetch_uncommitted(self._producer.client, partition, offset)
            for batch in batches:
                if batch.producer_id == producer_id:
                    yield batch
            offset = batches[-1].next_offset
