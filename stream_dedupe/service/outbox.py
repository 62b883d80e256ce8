"""From a decision to the records of each output partition."""

from collections import defaultdict
from collections.abc import Iterator
from operator import attrgetter
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from stream_dedupe.config.pipeline import Pipeline
from stream_dedupe.config.strategies import UNTOUCHED
from stream_dedupe.kafka.log import Log
from stream_dedupe.kafka.scan import counts_of_all
from stream_dedupe.records import headers as names
from stream_dedupe.records.batch import Messages, Records, SetAside
from stream_dedupe.records.fields import is_in_value
from stream_dedupe.records.json import dumps, loads, with_fields
from stream_dedupe.records.position import Partition
from stream_dedupe.service.inbox import LETTER_BYTES
from stream_dedupe.service.limits import Limits
from stream_dedupe.service.topics import output_topics
from stream_dedupe.strategies.base import Decision
from stream_dedupe.strategies.keyed import Hashes, java_hashes

_MAX_DETAIL_BYTES = 1000


class Batches(defaultdict[Partition, Messages]):
    """The records of one transaction."""

    def __init__(self) -> None:
        super().__init__(Messages)

    def add(self, partition: Partition, messages: Messages) -> None:
        if partition in self:
            self[partition].extend(messages)
        elif messages:
            self[partition] = messages


def groups(numbers: NDArray[Any]) -> Iterator[tuple[int, list[int]]]:
    """Each distinct number, with the indexes at which it stands."""
    order = numbers.astype(np.uint16).argsort(kind="stable")
    for indexes in np.split(order, np.flatnonzero(np.diff(numbers[order])) + 1):
        yield int(numbers[indexes[0]]), indexes.tolist()


class Outbox:
    def __init__(self, pipeline: Pipeline, counts: dict[str, int], limits: dict[str, Limits]) -> None:
        self._pipeline = pipeline
        self.counts = counts
        self.limits = limits
        self.row_version = 0

    @classmethod
    async def open(cls, log: Log, pipeline: Pipeline) -> Self:
        topics = [topic.name for topic in output_topics(pipeline)]
        # A row that is forwarded must fit the inbox, in which it may stand twice.
        at_most = LETTER_BYTES // 2 if pipeline.shards > 1 else 2**62
        limits = {topic: Limits.of(await log.topic_settings(topic), at_most) for topic in topics}
        return cls(pipeline, await counts_of_all(log, topics), limits)

    def route(self, decision: Decision, batches: Batches, now_ms: int) -> None:
        pipeline = self._pipeline
        output = decision.output
        if pipeline.deletes == "row":
            output = self._with_versions(output, now_ms)
        self._spread(pipeline.output, output, batches, decision.output_hashes)
        self._spread(pipeline.links_topic, decision.links, batches)
        self._set_aside(pipeline.rejected_topic, decision.rejected, batches, now_ms)
        if pipeline.dropped:
            self._set_aside(pipeline.dropped, decision.dropped, batches, now_ms)

    def _spread(self, topic: str, messages: Messages, batches: Batches, hashes: Hashes | None = None) -> None:
        if not messages:
            return
        count = self.counts[topic]
        plain = Messages(messages.keys, messages.values, messages.headers, messages.timestamps)
        if count == 1 or self._pipeline.strategy == "full_refresh_append":
            batches.add(Partition(topic, 0), plain)
            return
        if self._pipeline.strategy in UNTOUCHED and isinstance(messages, Records):
            numbers = np.fromiter(map(attrgetter("partition"), messages.origins), np.int64, len(messages))
        else:
            numbers = java_hashes(messages.keys) if hashes is None else hashes
        for number, indexes in groups(numbers % count):
            batches.add(Partition(topic, number), plain.take(indexes))

    def _set_aside(self, topic: str, records: SetAside, batches: Batches, now_ms: int) -> None:
        limits = self.limits[topic]
        for key, value, headers, time_ms, origin, offset, reason, detail in zip(*records.columns()):
            notes = [(names.REASON, reason.encode()), (names.SOURCE, _utf8(origin.address(offset)))]
            if detail:
                notes.insert(1, (names.DETAIL, _utf8(detail)))
            if origin.is_row:
                notes.append((names.ROW, _utf8(origin.file or "")))
            headers = [*(header for header in headers if header[0] not in names.NOTES), *notes]
            if not limits.takes_size(key, value, headers):
                key, value, headers = None, None, [*notes, (names.OMITTED, b"")]
            time_ms = time_ms if limits.takes_time(time_ms, now_ms) else now_ms
            batches[Partition(topic, 0)].add(key, value, time_ms, headers)

    def _with_versions(self, upserts: Messages, now_ms: int) -> Messages:
        """For readers that ignore tombstones. Versions start from the clock, so they go on rising after a reset."""
        first = max(self.row_version, now_ms * 1000) + 1
        self.row_version = first + len(upserts)
        values: list[bytes | None] = []
        for version, (key, value) in enumerate(zip(upserts.keys, upserts.values), first):
            row = self._key_columns(key or b"") if value is None else value
            if b'"_deleted"' in row or b'"_version"' in row:
                row = dumps({name: item for name, item in loads(row).items() if name not in ("_deleted", "_version")})
            deleted = b"true" if value is None else b"false"
            values.append(with_fields(row, b'{"_deleted":%b,"_version":%d}' % (deleted, version)))
        return Messages(upserts.keys, values, upserts.headers, upserts.timestamps)

    def _key_columns(self, key: bytes) -> bytes:
        """What is known of a deleted row: its key, as text."""
        pipeline = self._pipeline
        columns = ["_master_id"] if pipeline.strategy == "golden" else pipeline.key
        if pipeline.strategy == "drop_and_load" or not columns or not all(map(is_in_value, columns)):
            return b"{}"
        return key if len(columns) > 1 else dumps({columns[0]: key.decode(errors="surrogatepass")})


def _utf8(text: str) -> bytes:
    return text[:_MAX_DETAIL_BYTES].encode(errors="backslashreplace")
