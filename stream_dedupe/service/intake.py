"""A shard's reading and parsing: all that happens to a record before state is consulted."""

import asyncio
from collections.abc import Collection

from stream_dedupe.config.pipeline import Pipeline
from stream_dedupe.config.strategies import UNTOUCHED
from stream_dedupe.kafka.log import Reader
from stream_dedupe.records.batch import Records, Rows, SetAside
from stream_dedupe.records.parser import CHUNK_BYTES, without_errors
from stream_dedupe.records.position import Partition, Position
from stream_dedupe.service.batch import Batch
from stream_dedupe.service.inbox import Forwarded, Letter, Marks, Replayed, Signals, read_letters
from stream_dedupe.service.limits import Limits
from stream_dedupe.sources.envelopes import as_signals, build_parser
from stream_dedupe.strategies.base import Strategy

_SLICE_BYTES = 3 * CHUNK_BYTES
"""Parsed between two turns of the event loop. A commit takes dozens of turns, and should end within one batch."""
_CLOCK_SKEW_MS = 60_000
"""A timestamp this far ahead counts as now, or a producer whose clock is a little fast would expire nothing."""


class Intake:
    def __init__(
        self, pipeline: Pipeline, strategy: Strategy, seed: int, reader: Reader, inbox: Partition, limits: Limits
    ) -> None:
        self.reader = reader
        self.positions: dict[Partition, Position] = {}
        """How far reading has got, which is ahead of what is committed."""
        self.replayed = 0
        self._pipeline = pipeline
        self._strategy = strategy
        self._inbox = inbox
        self._limits = limits
        self._held: set[Partition] = set()
        self._newest_ms: dict[Partition, int] = {}
        self._sources = pipeline.all_sources
        self._source_of = {topic: name for name, source in self._sources.items() for topic in source.inputs}
        self._parsers = {name: build_parser(pipeline, name, seed) for name in self._sources}
        self._signals = {name: as_signals(pipeline, name) for name in self._sources}

    @property
    def inputs(self) -> list[Partition]:
        return [partition for partition in self.positions if partition != self._inbox]

    def assign(self, positions: dict[Partition, Position]) -> None:
        self.positions = dict(positions)
        self.reader.assign({partition: position.next_offset for partition, position in positions.items()})

    def hold_back(self, sources: Collection[str]) -> None:
        """Read no input of these sources for now. The inbox is always read."""
        self._held = {partition for partition in self.inputs if self._source_of[partition.topic] in sources}
        self.reader.pause(self._held)

    def has_backlog(self) -> bool:
        return any(self.reader.lag(partition) != 0 for partition in self.positions if partition not in self._held)

    def lag(self, committed: dict[Partition, int], now_ms: int) -> tuple[int, float]:
        """The input offsets not yet committed, and the age in seconds of the last record read where there are any."""
        lags = {at: (self.reader.lag(at) or 0) + self.reader.positions[at] - committed[at] for at in self.inputs}
        oldest_ms = min((self._newest_ms.get(at, now_ms) for at, lag in lags.items() if lag), default=now_ms)
        return sum(lags.values()), max(0, now_ms - oldest_ms) / 1000

    async def gather(self, batch: Batch, wait_s: float, max_bytes: int, now_ms: int) -> None:
        """Add what Kafka has to the batch."""
        fetched = await self.reader.read(wait_s, max_bytes)
        for partition, offset in self.reader.positions.items():
            if offset != self.positions[partition].next_offset:
                position = self.positions[partition].after(fetched.get(partition), offset)
                self.positions[partition] = batch.positions[partition] = position
        for partition, records in fetched.items():
            if partition == self._inbox:
                batch.size += records.size()
                for letter in read_letters(records):
                    await self._open(letter, batch, now_ms)
                continue
            newest_ms = max(records.timestamps)
            if newest_ms > (latest_ms := now_ms + _CLOCK_SKEW_MS):
                newest_ms = max((time_ms for time_ms in records.timestamps if time_ms <= latest_ms), default=0)
            batch.newest_ms[partition] = self._newest_ms[partition] = max(newest_ms, self._newest_ms.get(partition, 0))
            source = self._source_of[partition.topic]
            if self._sources[source].files:
                batch.size += records.size()
                batch.sources[source].manifests.extend(records)
            else:
                await self.parse(source, records, batch, now_ms)

    async def parse(self, source: str, records: Records, batch: Batch, now_ms: int) -> None:
        arrivals, parser = batch.sources[source], self._parsers[source]
        if self._sources[source].schema_registry:
            records = await asyncio.to_thread(self._signals[source], records)
        else:
            records = self._signals[source](records)
        records, signals = self._strategy.sift(records)
        arrivals.signals.extend(signals)
        batch.size += signals.size()
        for part in records.cut(_SLICE_BYTES):
            if self._sources[source].schema_registry:
                parsed, rejected = await asyncio.to_thread(parser.parse, part)
            else:
                parsed, rejected = parser.parse(part)
            batch.size += part.size()
            arrivals.rejected.extend(rejected)
            arrivals.rows.extend(self._admit(parsed, arrivals.rejected, now_ms))
            # The last batch's commit, and the group's heartbeats, need the event loop meanwhile.
            await asyncio.sleep(0)

    def _admit(self, rows: Rows, rejected: SetAside, now_ms: int) -> Rows:
        """The rows that the output will take."""
        strategy = self._pipeline.strategy
        if strategy in UNTOUCHED:
            errors = self._limits.refusals(rows.keys, rows.values, rows.headers, rows.timestamps, now_ms)
        else:
            timestamps = rows.timestamps if strategy == "latest" else ()
            errors = self._limits.refusals(rows.row_keys or rows.keys, rows.contents, rows.headers, timestamps, now_ms)
        return without_errors(rows, errors, rows, rejected)

    async def _open(self, letter: Letter, batch: Batch, now_ms: int) -> None:
        match letter:
            case Forwarded(rows):
                batch.forwarded.rows.extend(rows)
            case Signals(records):
                batch.forwarded.signals.extend(records)
            case Marks(marks):
                batch.marks |= marks
            case Replayed(source, records, offsets):
                # Two runs of `replay` may post the same records.
                records = records.take([index for index, offset in enumerate(offsets) if offset >= self.replayed])
                self.replayed = batch.replayed = max(self.replayed, offsets[-1] + 1)
                if self._sources[source].files:
                    are_rows = [origin.is_row for origin in records.origins]
                    manifests = records.take([index for index, is_row in enumerate(are_rows) if not is_row])
                    batch.sources[source].manifests.extend(manifests)
                    records = records.take([index for index, is_row in enumerate(are_rows) if is_row])
                await self.parse(source, records, batch, now_ms)
            case _:
                batch.commands.append(letter)
