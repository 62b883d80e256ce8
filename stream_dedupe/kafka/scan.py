"""Reading partitions up to a known end."""

import asyncio
from collections.abc import AsyncIterator, Collection, Mapping

from stream_dedupe.errors import UnavailableError
from stream_dedupe.kafka.log import Log, Span
from stream_dedupe.records.batch import Records
from stream_dedupe.records.position import Partition

STALL_TIMEOUT_S = 30


async def read_spans(log: Log, spans: Mapping[Partition, Span]) -> AsyncIterator[tuple[Partition, Records]]:
    """The committed records of each span, and perhaps a few after it."""
    unread = {partition: span.start for partition, span in spans.items() if span.start < span.end}
    if not unread:
        return
    reader = await log.reader(unread)
    now = asyncio.get_running_loop().time
    moved_at = now()
    while unread:
        for item in (await reader.read(0.5)).items():
            yield item
        if reader.positions != unread:
            # Logs end in transaction markers, so only the position shows that the end was reached.
            unread = {at: offset for at, offset in reader.positions.items() if offset < spans[at].end}
            reader.assign(unread)
            moved_at = now()
        elif now() - moved_at > STALL_TIMEOUT_S:
            partition, offset = next(iter(unread.items()))
            raise UnavailableError(
                f"Reading {partition} is held up at offset {offset}, by an open transaction. If that lasts, "
                "`kafka-transactions.sh find-hanging` names its producer."
            )


async def partitions_of(log: Log, topics: list[str]) -> list[Partition]:
    """Of those topics that exist."""
    counts = await log.partition_counts(topics)
    return [Partition(topic, number) for topic in topics for number in range(counts.get(topic, 0))]


async def counts_of_all(log: Log, topics: Collection[str]) -> dict[str, int]:
    """The partition counts of topics that were there a moment ago."""
    counts = await log.partition_counts(topics)
    if gone := sorted(set(topics) - counts.keys()):
        raise UnavailableError(f"The topic {gone[0]} has just been deleted.")
    return counts
