"""One batch's effects, and the one order in which they become durable."""

import asyncio
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from msgspec.structs import replace

from stream_dedupe.kafka.log import Log, Writer
from stream_dedupe.records.batch import Messages, SetAside
from stream_dedupe.records.json import dumps
from stream_dedupe.records.position import Partition
from stream_dedupe.service.deployment import Deployment
from stream_dedupe.service.follower import Follower
from stream_dedupe.service.outbox import Batches, Outbox
from stream_dedupe.state import changelog
from stream_dedupe.state.changelog import Header
from stream_dedupe.state.sweep import weight
from stream_dedupe.strategies.base import Decision
from stream_dedupe.strategies.view import Changes


@dataclass
class Transaction:
    header: Header
    now_ms: int
    batches: Batches = field(default_factory=Batches)
    changes: Changes = field(default_factory=dict)
    relogged: Changes = field(default_factory=dict)
    """Entries for the changelog alone: the store has them already."""
    changed_bytes: int = 0
    """The size of `changes`, once they are packed."""
    reports: list[dict[str, Any]] = field(default_factory=list)
    counts: Counter[str] = field(default_factory=Counter)
    rejected: SetAside = field(default_factory=SetAside)
    encoded: asyncio.Future[None] = field(default_factory=asyncio.Future)
    """Done when the writer has its own copy of the output, and `batches` has let go of it."""

    def note(self, **header_fields: Any) -> None:
        self.header = replace(self.header, **header_fields)

    def include(self, decision: Decision, outbox: Outbox, *, rejects_are_rows: bool = True) -> None:
        outbox.route(decision, self.batches, self.now_ms)
        if self.changes:
            self.changes.update(decision.changes)
        else:
            self.changes = decision.changes
        self.reports += decision.reports
        self.counts.update(decision.counts)
        self.counts["rejected"] += len(decision.rejected) if rejects_are_rows else 0
        self.rejected.extend(decision.rejected)
        if decision.purge or outbox.row_version > self.header.row_version:
            self.note(purges=self.header.purges + decision.purge, row_version=outbox.row_version)

    def pack_changes(self, partition: Partition) -> bytes:
        """Move the entries into `batches`, for this changelog. Returns those that the store needs, packed.

        They wait for the commit as bytes, so that their objects are freed with the rest of their batch.
        """
        entries = self.relogged | self.changes if self.relogged else self.changes
        logged, sweep = changelog.pack(entries), self.header.sweep
        self.note(sweep=replace(sweep, logged=sweep.logged + weight(len(entries), len(logged))))
        self.batches.add(partition, changelog.encode(logged, None, self.now_ms))
        own = changelog.pack(self.changes) if self.relogged else logged
        self.changes, self.relogged, self.changed_bytes = {}, {}, len(own)
        return own


@dataclass
class Committer:
    deployment: Deployment
    shard: int
    log: Log
    writer: Writer
    follower: Follower
    written: dict[Partition, int] = field(default_factory=dict)

    async def commit(self, transaction: Transaction, committed: Callable[[Transaction], None]) -> dict[Partition, int]:
        """Returns the next offset of each partition written. After an error, only the changelog knows the outcome."""
        partition, now_ms = self.deployment.changelog(self.shard), transaction.now_ms
        packed = transaction.pack_changes(partition)

        # A crash up to the commit leaves a transaction that the next writer aborts, so none of it happened.
        next_offsets = await self.writer.send(transaction.batches, partial(self._release_output, transaction))
        if transaction.reports:
            next_offsets |= await self._send_reports(transaction)
        # The header goes last, so it shows that its transaction is whole.
        self.written = self.written | {at: end for at, end in next_offsets.items() if at != partition}
        state_bytes = self.follower.store.size_bytes()
        header = replace(transaction.header, written=self.written, state_bytes=state_bytes)
        next_offsets |= await self.writer.send({partition: changelog.encode(b"", header, now_ms)})
        await self.writer.commit(self.deployment.names.group, self._offsets(header))
        committed(transaction)
        # Kafka goes first: a key that is remembered but was never delivered is a record lost for good.
        await self.follower.write(changelog.unpack(packed), header, next_offsets[partition])
        return next_offsets

    def _release_output(self, transaction: Transaction) -> None:
        for partition in [at for at in transaction.batches if at.topic == self.deployment.pipeline.output]:
            del transaction.batches[partition]
        transaction.encoded.set_result(None)

    def _offsets(self, header: Header) -> dict[Partition, int]:
        offsets = {partition: position.next_offset for partition, position in header.positions.items()}
        if header.replayed:
            offsets[Partition(self.deployment.pipeline.rejected_topic, 0)] = header.replayed
        return offsets

    async def _send_reports(self, transaction: Transaction) -> dict[Partition, int]:
        """A report says where the output ends, so that a sink knows when it has read the whole load."""
        pipeline = self.deployment.pipeline
        count = (await self.log.partition_counts([pipeline.output])).get(pipeline.output, 1)
        spans = await self.log.spans([Partition(pipeline.output, number) for number in range(count)])
        positions = {str(partition.number): span.end for partition, span in spans.items()}
        messages = Messages()
        for report in transaction.reports:
            key = str(report.get("load_id")).encode(errors="backslashreplace")
            messages.add(key, dumps(report | {"positions": positions}), transaction.now_ms)
        return await self.writer.send({Partition(pipeline.loads_topic, 0): messages})
