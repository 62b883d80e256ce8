"""Taking a shard's transactional id, and ending what its last owner left open.

Kafka 4.3.0 and 4.4.0 drop a transaction's marker if its partition has no leader at that moment (KAFKA-20734). The
records then stay undecided until their producer's next marker, which may be of the other kind. The changelog tells
which kind is right, because a header is its transaction's last record and says where the others end.
"""

import logging
import time
from collections.abc import Iterable

from msgspec.structs import replace

from stream_dedupe.errors import DamageError
from stream_dedupe.kafka.log import Log, Span, Writer
from stream_dedupe.kafka.scan import partitions_of
from stream_dedupe.records.batch import Records
from stream_dedupe.records.position import Partition
from stream_dedupe.service.deployment import Deployment
from stream_dedupe.service.headers import last_header
from stream_dedupe.service.topics import output_topics
from stream_dedupe.state import changelog

logger = logging.getLogger(__name__)

Ends = dict[Partition, int]
Verdict = bool | None
"""Whether to commit. None if that cannot be told, or if one marker would decide transactions of both kinds."""


async def fence(log: Log, deployment: Deployment, shard: int) -> Writer:
    """The shard's only writer. All that earlier ones wrote is committed or aborted, in every partition alike."""
    writer, own = await log.writer(deployment.transactional_id(shard)), deployment.changelog(shard)
    topics = [own.topic, deployment.inbox(shard).topic, *(topic.name for topic in output_topics(deployment.pipeline))]
    partitions = await partitions_of(log, topics)
    while left := await _left_open(log, writer, [at for at in partitions if at == own or at.topic != own.topic]):
        written = (await last_header(log, deployment, shard)).written
        # The changelog goes first and alone, as the others follow what it has committed.
        if own in left:
            verdicts = {own: await _judge_changelog(log, writer, left[own], written)}
        else:
            verdicts = {at: _agreed(offset < written.get(at, 0) for offset in left[at].offsets) for at in left}
        for partition, commit in verdicts.items():
            if commit is None:
                raise DamageError(
                    f"Kafka left the records of {partition} undecided from offset {left[partition].offsets[0]}, and "
                    "neither a commit nor an abort is known to be right. Upgrade brokers of release 4.3.0 or 4.4.0, "
                    f"and start over with `stream-dedupe reset CONFIG {deployment.pipeline.name}`."
                )
            logger.warning(
                "Kafka lost a marker in %s. Writing the %s again.", partition, "commit" if commit else "abort"
            )
            await writer.end_left_open(partition, commit=commit)
    return writer


async def seal(log: Log, deployment: Deployment, shard: int) -> None:
    """Fence the shard's owner and end its changelog. A shard that restores a seal stops."""
    writer = await fence(log, deployment, shard)
    header = replace(await last_header(log, deployment, shard), sealed=True)
    await writer.send({deployment.changelog(shard): changelog.encode(b"", header, int(time.time() * 1000))})
    await writer.commit()


async def _left_open(log: Log, writer: Writer, partitions: list[Partition]) -> dict[Partition, Records]:
    settled, spans = await log.spans(partitions, settled=True), await log.spans(partitions)
    found = {at: await writer.left_open(at, Span(settled[at].end, spans[at].end)) for at in partitions}
    return {partition: records for partition, records in found.items() if records}


async def _judge_changelog(log: Log, writer: Writer, records: Records, written: Ends) -> Verdict:
    """`written` is from the last committed header."""
    verdicts, judged_to = [], 0
    for _, header, next_offset in changelog.Decoder().feed(records):
        ends = {partition: end for partition, end in header.written.items() if end != written.get(partition)}
        verdicts.append(await _judge_whole(log, writer, ends))
        written, judged_to = header.written, next_offset
    lacks_header = judged_to <= records.offsets[-1]
    return _agreed([*verdicts, False] if lacks_header else verdicts)


async def _judge_whole(log: Log, writer: Writer, ends: Ends) -> Verdict:
    """A whole transaction ends as it did elsewhere. If it ended nowhere, a state folder may hold it, so it commits."""
    spans = await log.spans(ends)
    for partition, (start, end) in spans.items():
        if (commit := await writer.first_marker(partition, Span(max(start, ends[partition]), end))) is not None:
            return commit
    markers_may_be_gone = any(not start <= ends[partition] <= end for partition, (start, end) in spans.items())
    return None if markers_may_be_gone else True


def _agreed(verdicts: Iterable[Verdict]) -> Verdict:
    first, *others = set(verdicts)
    return None if others else first
