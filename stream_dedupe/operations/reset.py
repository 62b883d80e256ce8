"""Starting a pipeline over. Every step can be done again, so a reset that was cut short is simply run again."""

import asyncio
import shutil
from contextlib import suppress

from msgspec.structs import replace

from stream_dedupe.config.pipeline import Pipeline
from stream_dedupe.config.settings import Config
from stream_dedupe.errors import DamageError
from stream_dedupe.kafka.log import Log
from stream_dedupe.service.control import (
    Control,
    Generation,
    Retired,
    Retiring,
    orphaned_generation,
    publish,
    read_control,
)
from stream_dedupe.service.deployment import Deployment
from stream_dedupe.service.fence import seal
from stream_dedupe.service.topics import Names, control_topic, ensure_topics, output_topics
from stream_dedupe.sinks import drop_tables

_LEFTOVERS = 20
"""How many generations past the current one may have been begun by a `reshard` that did not finish."""


async def doomed_topics(log: Log, config: Config, pipeline: Pipeline) -> list[str]:
    """The outputs and the state topics that a reset deletes."""
    names = Names.of(config.kafka, pipeline)
    control = await read_control(log, names)
    last = control.last_number or await orphaned_generation(log, names) or 0
    return await _outputs(log, pipeline, control) + await state_topics_up_to(log, names, last + _LEFTOVERS)


async def reset_pipeline(log: Log, config: Config, pipeline: Pipeline) -> None:
    names = Names.of(config.kafka, pipeline)
    control = await read_control(log, names)
    if not control.last_number and (orphan := await orphaned_generation(log, names)):
        # The control topic was lost. Numbering goes on from the changelog, so that every old state folder gives way.
        await ensure_topics(log, config.kafka, [control_topic(names)])
        stand_in = Generation(orphan, pipeline.shards, pipeline.meaning())
        await publish(log, names, stand_in, Retiring(orphan))
        control.learn(stand_in)
    if generation := control.current:
        await publish(log, names, Retiring(generation.number))
        deployment = Deployment(config.kafka, pipeline, generation)
        changelog = deployment.changelog(0).topic
        for shard in range((await log.partition_counts([changelog])).get(changelog, 0)):
            # A log that cannot be read needs no seal, and its owner has been fenced all the same.
            with suppress(DamageError):
                await seal(log, deployment, shard)
    # The outputs go before the table, or a sink that is still running could fill it again.
    await log.delete_topics(await _outputs(log, pipeline, control))
    if pipeline.table:
        await asyncio.to_thread(drop_tables, pipeline)
    await log.delete_topics(await state_topics_up_to(log, names, control.last_number + _LEFTOVERS))
    for folder in [config.state.dir / names.group, *config.state.dir.glob(f"worker-*/{names.group}")]:
        shutil.rmtree(folder, ignore_errors=True)
    if generation:
        await publish(log, names, Retired(generation.number))


async def state_topics_up_to(log: Log, names: Names, last: int) -> list[str]:
    numbers = range(max(1, last - 2 * _LEFTOVERS), last + 1)
    return list(await log.partition_counts([name(n) for n in numbers for name in (names.changelog, names.inbox)]))


async def _outputs(log: Log, pipeline: Pipeline, control: Control) -> list[str]:
    """Those that the state was made with: the config may by now name a topic that holds other records."""
    meaning = control.current.meaning if control.current else pipeline.meaning()
    old = replace(pipeline, output=meaning["output"], strategy=meaning["strategy"])
    topics = [topic.name for topic in output_topics(old)]
    return list(await log.partition_counts([topic for topic in topics if topic not in pipeline.input_topics]))
