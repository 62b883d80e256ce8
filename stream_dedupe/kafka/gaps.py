"""Noticing that a topic no longer goes on from where it was left."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

from stream_dedupe.errors import UnavailableError
from stream_dedupe.kafka.log import Log, Span
from stream_dedupe.kafka.scan import counts_of_all
from stream_dedupe.records.position import Partition, Position, record_digest

_READ_ATTEMPTS = 20


class Gap(NamedTuple):
    partition: Partition
    position: Position
    span: Span
    recreated: bool

    def __str__(self) -> str:
        if self.recreated:
            return (
                f"{self.partition} was recreated or cut short: it no longer holds what was read "
                f"before offset {self.position.next_offset}."
            )
        return (
            f"{self.partition} was read up to offset {self.position.next_offset}, but Kafka now starts at "
            f"{self.span.start}. The records in between are gone."
        )


async def find_gaps(log: Log, positions: Mapping[Partition, Position]) -> list[Gap]:
    """The partitions that cannot be resumed from their positions without missing records. Their topics must exist."""
    counts = await counts_of_all(log, {partition.topic for partition in positions})
    spans = await log.spans([partition for partition in positions if partition.number < counts[partition.topic]])
    gaps, witnesses = [], {}
    for partition, position in positions.items():
        span = spans.get(partition, Span(0, 0))
        if not span.start <= position.next_offset <= span.end:
            gaps.append(Gap(partition, position, span, recreated=position.next_offset > span.end))
        elif position.last_offset >= span.start:
            witnesses[partition] = position
    return gaps + [Gap(at, positions[at], spans[at], recreated=True) for at in await _replaced(log, witnesses)]


async def _replaced(log: Log, witnesses: dict[Partition, Position]) -> Collection[Partition]:
    """Those where the last offset read now holds another record. Compaction may have removed it, which is no harm."""
    if not witnesses:
        return []
    reader = await log.reader({partition: position.last_offset for partition, position in witnesses.items()})
    replaced, waiting = [], dict(witnesses)
    for _ in range(_READ_ATTEMPTS + len(witnesses)):
        batch = await reader.read(0.5)
        for partition, position in list(waiting.items()):
            if reader.positions[partition] > position.last_offset:
                del waiting[partition]
                records = batch.get(partition)
                if records and records.offsets[0] < position.next_offset:
                    found = Position(position.next_offset, records.offsets[0], record_digest(records, 0))
                    replaced += [partition] if found != position else []
        reader.assign({partition: reader.positions[partition] for partition in waiting})
        if not waiting:
            return replaced
    raise UnavailableError(f"Could not read {next(iter(waiting))} to check that it is the same topic.")
