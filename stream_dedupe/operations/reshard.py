"""Carrying a pipeline's state over to another number of shards.

Input is stopped, the inboxes are drained, the old changelogs are sealed, new ones are written, and one record publishes
them. Until that record nothing reads the new ones, so a reshard that was cut short is simply run again.
"""

import dataclasses
import itertools
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from msgspec.structs import replace
from tqdm import tqdm

from stream_dedupe.config.pipeline import Pipeline
from stream_dedupe.config.settings import Config
from stream_dedupe.errors import DedupeError
from stream_dedupe.kafka.log import Cluster, Log, Span
from stream_dedupe.kafka.scan import read_spans
from stream_dedupe.operations.reset import state_topics_up_to
from stream_dedupe.records.position import Partition, Position
from stream_dedupe.service.control import (
    Generation,
    Retiring,
    Started,
    check_meaning,
    meaning_of,
    publish,
    read_control,
)
from stream_dedupe.service.deployment import Deployment, require_deployment
from stream_dedupe.service.drain import drain_inboxes
from stream_dedupe.service.fence import fence, seal
from stream_dedupe.service.follower import Follower
from stream_dedupe.service.headers import last_header
from stream_dedupe.service.retry import keep_trying
from stream_dedupe.service.topics import ensure_topics, state_topics
from stream_dedupe.state import changelog
from stream_dedupe.state.changelog import Header, SweepProgress
from stream_dedupe.state.store import FIRST_KEY, Memory, Store
from stream_dedupe.strategies.keyed import route_of
from stream_dedupe.strategies.view import Changes

_SLICE_ENTRIES = 50_000
_SLICE_BYTES = 8 * 2**20
_PATIENCE_S = 60


async def shards_to_change(log: Log, config: Config, pipeline: Pipeline) -> int | None:
    """The present count. None if it is the configured one, and no reshard was left unfinished."""
    old = await require_deployment(log, config.kafka, pipeline)
    check_meaning(old.generation, await meaning_of(log, pipeline), pipeline.name)
    is_done = old.generation.shards == pipeline.shards and not (await read_control(log, old.names)).is_retiring
    return None if is_done else old.generation.shards


async def delete_old_generations(log: Log, config: Config, pipeline: Pipeline) -> None:
    current = await require_deployment(log, config.kafka, pipeline)
    await log.delete_topics(await state_topics_up_to(log, current.names, current.generation.number - 1))


async def reshard_pipeline(cluster: Cluster, config: Config, pipeline: Pipeline) -> None:
    async with cluster.connect() as log:
        old = await require_deployment(log, config.kafka, pipeline)
    old = dataclasses.replace(old, pipeline=replace(pipeline, shards=old.generation.shards), draining=True)
    config.state.dir.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix="reshard-", dir=config.state.dir) as folder, ExitStack() as opened:
        memory, shards = Memory(config.state.memory, old.generation.shards), range(old.generation.shards)
        stores = [opened.enter_context(closing(Store(Path(folder, str(shard)), memory))) for shard in shards]
        # A worker that wakes may fence these writers before it sees that it must stop.
        attempt = partial(_reshard, old=old, pipeline=pipeline, stores=stores)
        await keep_trying(cluster, attempt, pipeline.name, patience_s=_PATIENCE_S)
    tidy = partial(delete_old_generations, config=config, pipeline=pipeline)
    await keep_trying(cluster, tidy, pipeline.name, patience_s=_PATIENCE_S)


async def _reshard(log: Log, old: Deployment, pipeline: Pipeline, stores: list[Store]) -> None:
    current = (await read_control(log, old.names)).current
    if current is None or current.id == old.generation.id:
        new = Deployment(old.kafka, pipeline, await _prepare(log, old, pipeline.shards))
        headers = await _retire(log, old, stores)
        await _copy(log, new, stores, headers)
        started = (Started(new.generation.number, shard) for shard in range(pipeline.shards))
        await publish(log, new.names, new.generation, *started)
        current = (await read_control(log, old.names)).current
    if current is None or current.shards != pipeline.shards:
        raise DedupeError("Another `reset` or `reshard` ran at the same time. See `stream-dedupe status`.")


async def _prepare(log: Log, old: Deployment, shards: int) -> Generation:
    """Topics for the next generation. Those that an earlier attempt has written to are passed over."""
    for number in itertools.count(old.generation.number + 1):
        topics = state_topics(old.names, number, shards)
        await ensure_topics(log, old.kafka, topics)
        if set((await log.partition_counts([topic.name for topic in topics])).values()) == {shards}:
            spans = await log.spans([Partition(topics[0].name, shard) for shard in range(shards)])
            if not any(span.end for span in spans.values()):
                break
    generation = old.generation
    return Generation(number, shards, generation.meaning, seed=generation.seed, follows=generation.number)


async def _retire(log: Log, old: Deployment, stores: list[Store]) -> list[Header]:
    """Bring the old generation to its final state, with a copy of each shard in `stores`."""
    shards = range(len(stores))
    await publish(log, old.names, Retiring(old.generation.number))
    # Fencing settles a seal that an earlier attempt left half committed.
    for shard in shards:
        await fence(log, old, shard)
    if not any([(await last_header(log, old, shard)).sealed for shard in shards]):
        await drain_inboxes(log, old, stores)
    headers = []
    for shard, store in enumerate(stores):
        await seal(log, old, shard)
        follower = Follower(old, shard, store)
        await follower.catch_up(log, await old.read_control(log))
        headers.append(follower.header)
    return headers


async def _copy(log: Log, new: Deployment, stores: list[Store], old_headers: list[Header]) -> None:
    shards = range(new.generation.shards)
    headers = [_first_header(new, shard, old_headers) for shard in shards]
    writer = await log.writer(new.transactional_id(0))
    total = sum(store.estimated_entries() for store in stores)
    with tqdm(desc="resharding", total=total, unit=" entries", unit_scale=True, leave=False, disable=None) as bar:
        for dealt in _deal(stores, len(shards)):
            now_ms = int(time.time() * 1000)
            for shard, changes in enumerate(dealt):
                sweep = replace(headers[shard].sweep, logged=headers[shard].sweep.logged + len(changes))
                headers[shard] = replace(headers[shard], sweep=sweep)
            logged = {new.changelog(n): changelog.encode(changelog.pack(dealt[n]), headers[n], now_ms) for n in shards}
            ends = await writer.send(logged)
            await writer.commit()
            bar.update(sum(map(len, dealt)))
    # Should Kafka lose one of these markers, no shard could write it again: the transactional id is not theirs.
    async for _ in read_spans(log, {partition: Span(end - 1, end) for partition, end in ends.items()}):
        pass


def _deal(stores: list[Store], shards: int) -> Iterator[list[Changes]]:
    """Slices of the state, each split among the new shards. There is always at least one."""
    for number, store in enumerate(stores):
        cursor: bytes | None = FIRST_KEY
        while cursor:
            entries, cursor = store.slice(cursor, _SLICE_ENTRIES, _SLICE_BYTES)
            dealt: list[Changes] = [{} for _ in range(shards)]
            for key, value in entries:
                if (route := route_of(key)) is not None:
                    dealt[route % shards][key] = value
                elif number == 0:
                    dealt[0][key] = value
            yield dealt


def _first_header(new: Deployment, shard: int, old: list[Header]) -> Header:
    inputs = {at: position for header in old for at, position in header.positions.items()}
    inputs = {at: position for at, position in inputs.items() if at.topic in new.pipeline.input_topics}
    clock_ms = min(header.clock_ms for header in old)
    return replace(
        new.generation.first_header(),
        positions={new.inbox(shard): Position(0)} | {at: inputs[at] for at in inputs if new.reader_of(at) == shard},
        marks={at: header.marks[at] for header in old for at in header.positions if at in header.marks},
        clock_ms=clock_ms,
        sweep=SweepProgress(started_clock_ms=clock_ms),
        row_version=max(header.row_version for header in old),
        files=old[0].files if shard == 0 else {},
        replayed=old[0].replayed if shard == 0 else 0,
    )
