"""Every use of aiokafka's private parts. Each is a guard, with a test on a real broker that fails without it."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from itertools import chain, count, islice, repeat
from typing import Any

import aiokafka.client
import aiokafka.producer.sender
import zstandard
from aiokafka import AIOKafkaConsumer, AIOKafkaProducer, TopicPartition
from aiokafka.admin import AIOKafkaAdminClient
from aiokafka.client import AIOKafkaClient
from aiokafka.consumer.fetcher import PartitionRecords
from aiokafka.errors import KafkaError, TopicAuthorizationFailedError
from aiokafka.producer.message_accumulator import BatchBuilder
from aiokafka.protocol.metadata import MetadataRequest
from aiokafka.protocol.transaction import EndTxnRequest
from aiokafka.record._crecords import default_records
from aiokafka.record.util import decode_varint

from stream_dedupe.records.batch import Messages

_HURRIED_BATCH_BYTES = 128 * 1024

_current_scope: ContextVar["Scope | None"] = ContextVar("kafka_scope", default=None)


class Scope:
    """Owns some clients and every task that they start.

    `stop()` hangs when a client's broker is down, and abandoning it leaves tasks that later send what was pending.
    """

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._clients: list[Any] = []
        self.tasks: set[asyncio.Future[Any]] = set()
        _patch_library()
        if not isinstance(self._loop.get_task_factory(), _TaskFactory):
            self._loop.set_task_factory(_TaskFactory(self._loop.get_task_factory()))

    @contextmanager
    def entered(self) -> Iterator[None]:
        """Tasks started in here, and theirs in turn, belong to this scope."""
        token = _current_scope.set(self)
        try:
            yield
        finally:
            _current_scope.reset(token)

    def adopt(self, client: Any) -> Any:
        self._clients.append(client)
        return client

    def discard(self) -> None:
        """Nothing more is sent once this returns."""
        for task in self.tasks:
            task.cancel()
        for client in self._clients:
            client._closed = True
            connections = network_client(client)._conns
            while connections:
                _, connection = connections.popitem()
                if connection._writer is not None:
                    connection._writer.transport.abort()
                connection.close()
        # Some of aiokafka's tasks swallow a cancellation, so keep at it until none is left.
        if self.tasks:
            self._loop.call_soon(self.discard)


class _TaskFactory:
    def __init__(self, inner: Any) -> None:
        self._inner = inner

    def __call__(self, loop: asyncio.AbstractEventLoop, coroutine: Any, /, **options: Any) -> Any:
        task = self._inner(loop, coroutine, **options) if self._inner else asyncio.Task(coroutine, loop=loop, **options)
        if scope := _current_scope.get():
            scope.tasks.add(task)
            task.add_done_callback(scope.tasks.discard)
        return task


@cache
def _patch_library() -> None:
    def metadata_request(topics: list[str] | None) -> MetadataRequest:
        # A broker that creates topics on demand would quietly replace a lost changelog, with the wrong settings.
        return MetadataRequest(topics, allow_auto_topic_creation=_current_scope.get() is None)

    aiokafka.client.MetadataRequest = metadata_request
    # The pause after a transaction that follows another closely; its 20 ms would be most of the delay of a record.
    aiokafka.producer.sender.BACKOFF_OVERRIDE = 0.002
    default_records.zstd_encode = _compress


def _compress(records: bytes) -> bytes:
    """Level 1 makes JSON as small as aiokafka's level 3 does, in two thirds of the time.

    A large batch of small records means that the worker is behind, so there speed comes before size. A large record
    may need level 1 to fit its topic.
    """
    first_record_bytes, _ = decode_varint(bytearray(records[:10]))
    is_behind = len(records) > _HURRIED_BATCH_BYTES and first_record_bytes < len(records) // 2
    return zstandard.compress(records, -5 if is_behind else 1)


@cache
def tolerate_emptied_markers() -> None:
    """Stop aiokafka's `read_committed` consumers from crashing on a transaction marker that compaction has emptied."""
    original = PartitionRecords._contains_abort_marker

    def contains_abort_marker(records: PartitionRecords, batch: Any) -> bool:
        try:
            return bool(original(records, batch))
        except KafkaError:
            return False

    PartitionRecords._contains_abort_marker = contains_abort_marker


def network_client(
    client: AIOKafkaProducer | AIOKafkaConsumer | AIOKafkaAdminClient | AIOKafkaClient,
) -> AIOKafkaClient:
    if isinstance(client, AIOKafkaProducer):
        return client.client
    return client if isinstance(client, AIOKafkaClient) else client._client


def fill_batches(producer: AIOKafkaProducer, messages: Messages, batch_bytes: int) -> Iterator[BatchBuilder]:
    """What `create_batch` and `append` would give, without a Python call for each record."""
    start, has_headers = 0, any(messages.headers)
    columns: list[list[Any]] = [messages.timestamps, messages.keys, messages.values, messages.headers]
    # Each batch draws one record more than it takes, so these are always just past the one at `start`.
    rests = [islice(column, 1, None) for column in columns]
    while start < len(messages):
        batch = BatchBuilder(
            batch_bytes,
            default_records.DefaultRecordBatch.CODEC_ZSTD,
            is_transactional=producer._txn_manager.transactional_id is not None,
        )
        offsets = count()
        *fields, headers = (chain([column[start]], rest) for column, rest in zip(columns, rests))
        # `append` gives None when the batch is full. Either way, one offset more than was used has been drawn.
        all(map(batch._builder.append, offsets, *fields, map(list, headers) if has_headers else repeat([])))
        batch._relative_offset = next(offsets) - 1
        start += batch._relative_offset
        yield batch


class CommitWatch:
    """Notices an EndTxn request that got no answer. It may still arrive, and commit half of the next transaction."""

    def __init__(self, producer: AIOKafkaProducer) -> None:
        self.retried = False
        self._send = producer.client.send
        producer.client.send = self._watched_send

    async def _watched_send(self, node_id: int, request: Any, **options: Any) -> Any:
        try:
            return await self._send(node_id, request, **options)
        except BaseException:
            self.retried |= isinstance(request, EndTxnRequest)
            raise


def producer_identity(producer: AIOKafkaProducer) -> tuple[int, int]:
    """The id that all writers with one transactional id share, and this writer's epoch."""
    return producer._txn_manager.producer_id, producer._txn_manager.producer_epoch


def add_to_transaction(producer: AIOKafkaProducer, partition: TopicPartition) -> None:
    """The partition gets the transaction's marker, though nothing is sent to it."""
    producer._txn_manager.maybe_add_partition_to_txn(partition)


def denied_topics(producer: AIOKafkaProducer) -> BaseException | None:
    """When a transaction may not write to one topic, its other sends fail first, with errors that hide the cause."""
    ending = producer._txn_manager._transaction_waiter
    error = ending.exception() if ending is not None and ending.done() and not ending.cancelled() else None
    return error if isinstance(error, TopicAuthorizationFailedError) else None


async def is_current_member(consumer: AIOKafkaConsumer) -> bool:
    """Ask the group. A worker that wakes from a freeze would otherwise trust an assignment that is long gone."""
    coordinator = consumer._coordinator

    def settled() -> bool:
        subscription = consumer._subscription
        return not subscription.reassignment_in_progress and not coordinator.need_rejoin(subscription.subscription)

    return settled() and coordinator.coordinator_id is not None and await coordinator._do_heartbeat() and settled()
