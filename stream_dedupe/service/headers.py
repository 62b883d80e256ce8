"""Reading a changelog's header from outside a running shard."""

from stream_dedupe.kafka.log import Log, Span
from stream_dedupe.kafka.scan import read_spans
from stream_dedupe.service.deployment import Deployment
from stream_dedupe.state import changelog
from stream_dedupe.state.changelog import Header


async def last_header(log: Log, deployment: Deployment, shard: int) -> Header:
    """The header of the shard's last committed transaction, found without reading the whole log."""
    partition = deployment.changelog(shard)
    span = (await log.spans([partition], settled=True))[partition]
    end, step, found = span.end, 4, None
    while found is None and end > span.start:
        start = max(span.start, end - step)
        async for _, records in read_spans(log, {partition: Span(start, end)}):
            headers = records.take([index for index, key in enumerate(records.keys) if key is not None][-1:])
            found = next((header for _, header, _ in changelog.Decoder().feed(headers)), found)
        end, step = start, step * 4
    return found or deployment.generation.first_header()
