"""Taking a shard's transactional id, and ending what its last owner left open.

Kafka 4.3.0 and 4.4.0 drop a transaction's marker if its partition has no leader at that moment (KAFKA-20734). The
records then stay undecided until their producer's next marker, which may be of the other kind. The changelog tells
which kind is right, because a header is its transaction's last record and says where the others end.
"""

import logging
import time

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


async def fence(log: Log, deployment: Deployment, shard: int) -> Writer:
    """The shard's only writer. All that earlier ones wrote is committed or aborted, in every partition alike."""
    writer, own = await log.writer(deployment.transactional_id(shard)), deployment.changelog(shard)
    topics = [own.topic, deployment.inbox(shard).topic, *(topic.name for topic in output_topics(deployment.pipeline))]
    partitions = await partitions_of(log, topics)
    while left := await _left_open(log, writer, [at for at in partitions if at == own or at.topic != own.topic]):
        # The changelog goes first and alone, as the others follow what it has committed.
        written = (await last_header(log, deployment, shard)).written
        if own in left:
            verdicts = {own: await _judge_changelog(log, writer, left[own], written)}
        else:
            verdicts = {at: {offset < written.get(at, 0) for offset in left[at].offsets} for at in left}
        for partition, [commit, *disagreement] in verdicts.items():
            if disagreement:
                raise DamageError(
                    f"Kafka has merged a committed and an aborted transaction in {partition}, from offset "
                    f"{left[partition].offsets[0]}. Upgrade brokers of release 4.3.0 or 4.4.0, and start over with "
                    f"`stream-dedupe reset CONFIG {deployment.pipeline.name}`."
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


async def _judge_changelog(log: Log, writer: Writer, records: Records, written: dict[Partition, int]) -> set[bool]:
    """Whether to commit, for each transaction in the records. One that is whole and nowhere aborted is committed."""
    transactions = list(changelog.Decoder().feed(records))
    verdicts = set() if transactions and transactions[-1][2] > records.offsets[-1] else {False}
    for _, header, _ in transactions:
        ends = {partition: end for partition, end in header.written.items() if end != written.get(partition)}
        spans, written = await log.spans(ends), header.written
        aborted = [await writer.was_aborted(at, Span(max(ends[at], spans[at].start), spans[at].end)) for at in ends]
        verdicts.add(not any(aborted))
    return verdicts
