"""Getting a pipeline ready to run: its topics exist, and its settings agree with its stored state."""

import asyncio
import logging
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from stream_dedupe.config.kafka import KafkaSettings
from stream_dedupe.config.pipeline import Pipeline
from stream_dedupe.errors import DamageError, DedupeError, UnavailableError
from stream_dedupe.kafka.log import Log
from stream_dedupe.kafka.scan import partitions_of
from stream_dedupe.records.position import Partition
from stream_dedupe.service import topics
from stream_dedupe.service.control import (
    Control,
    Generation,
    check_meaning,
    check_shards,
    meaning_of,
    orphaned_generation,
    publish,
    read_control,
)
from stream_dedupe.service.topics import Names

logger = logging.getLogger(__name__)

_METADATA_LAG_S = 0.5


@dataclass(frozen=True)
class Deployment:
    """A pipeline and the generation of its state."""

    kafka: KafkaSettings
    pipeline: Pipeline
    generation: Generation
    draining: bool = False
    """This is `reshard` at work, which alone may run a generation that is retiring."""

    @property
    def names(self) -> Names:
        return Names.of(self.kafka, self.pipeline)

    def changelog(self, shard: int) -> Partition:
        return Partition(self.names.changelog(self.generation.number), shard)

    def inbox(self, shard: int) -> Partition:
        return Partition(self.names.inbox(self.generation.number), shard)

    def transactional_id(self, shard: int) -> str:
        return self.names.transactional_id(self.generation.number, shard)

    def reader_of(self, partition: Partition) -> int:
        """The shard that reads this input partition. Manifests all go to the one that remembers the files."""
        return 0 if self.pipeline.files else partition.number % self.generation.shards

    def store_folder(self, state_dir: Path, shard: int) -> Path:
        return state_dir / self.names.group / str(shard)

    async def read_control(self, log: Log) -> Control:
        """The control topic as it is now, provided that it still names this generation and its topics exist."""
        control = await read_control(log, self.names)
        if control.current is None or control.current.id != self.generation.id:
            raise DedupeError("The pipeline was reset or resharded while this worker ran. Restart the worker.")
        if control.is_retiring and not self.draining:
            raise DedupeError("A `reset` or `reshard` of this pipeline has begun. Let it finish, or run it again.")
        await _check_intact(log, self, control)
        return control


async def find_deployment(log: Log, kafka: KafkaSettings, pipeline: Pipeline) -> Deployment | None:
    """Changes nothing, and compares no settings. None if the pipeline has never run, or not since a reset."""
    generation = (await read_control(log, Names.of(kafka, pipeline))).current
    return None if generation is None else Deployment(kafka, pipeline, generation)


async def require_deployment(log: Log, kafka: KafkaSettings, pipeline: Pipeline) -> Deployment:
    deployment = await find_deployment(log, kafka, pipeline)
    if deployment is None:
        raise DedupeError(f"The pipeline {pipeline.name} has not run yet, so it holds nothing.")
    return deployment


async def inspect(log: Log, kafka: KafkaSettings, pipeline: Pipeline) -> tuple[Control, list[str]]:
    """Make every check that a start makes, and change nothing. Returns the control topic and any warnings."""
    names = Names.of(kafka, pipeline)
    control = await read_control(log, names)
    # Another worker may have started the pipeline meanwhile, hence the second look.
    if not control.last_number and (orphan := await orphaned_generation(log, names)):
        control = await read_control(log, names)
        if not control.last_number:
            raise DamageError(
                f"The topic {names.control} was deleted or emptied, though {names.changelog(orphan)} holds state. "
                f"Restore it from a backup, or start over with `stream-dedupe reset CONFIG {pipeline.name}`."
            )
    own = [topics.control_topic(names)]
    if generation := control.current:
        own += topics.state_topics(names, generation.number, generation.shards)
        await _check_intact(log, Deployment(kafka, pipeline, generation), control)
        check_meaning(generation, await meaning_of(log, pipeline), pipeline.name)
        check_shards(generation, pipeline)
    warnings = await topics.check_topics(log, own)
    return control, warnings + await topics.check_topics(log, topics.output_topics(pipeline), internal=False)


async def deploy(log: Log, kafka: KafkaSettings, pipeline: Pipeline) -> Deployment:
    """Create what is missing. Safe when several workers do it at once."""
    names = Names.of(kafka, pipeline)
    control, warnings = await inspect(log, kafka, pipeline)
    for warning in warnings:
        logger.warning("%s: %s", pipeline.name, warning)
    await topics.ensure_topics(log, kafka, topics.input_topics(pipeline))
    wanted = await topics.planned_outputs(log, pipeline)
    if control.current is None:
        state = topics.state_topics(names, control.last_number + 1, pipeline.shards)
        await topics.ensure_topics(log, kafka, [*wanted, topics.control_topic(names), *state])
        await topics.check_topics(log, state)
        meaning = await meaning_of(log, pipeline)
        await publish(
            log, names, Generation(control.last_number + 1, pipeline.shards, meaning, follows=control.last_number)
        )
        control, _ = await inspect(log, kafka, pipeline)
    else:
        await topics.ensure_topics(log, kafka, wanted)
        if (meaning := await meaning_of(log, pipeline)) != control.current.meaning:
            await publish(log, names, replace(control.current, meaning=meaning))
    if control.current is None:
        raise UnavailableError("The pipeline is being reset.")
    return Deployment(kafka, pipeline, control.current)


async def _check_intact(log: Log, deployment: Deployment, control: Control) -> None:
    try:
        await _check_present(log, deployment)
        await _check_not_emptied(log, deployment, control)
    except DamageError:
        # To a worker that was frozen since it read `control`, the topics that were retired meanwhile look lost.
        now = await read_control(log, deployment.names)
        if (now.current, now.is_retiring) != (control.current, control.is_retiring):
            raise UnavailableError("A `reset` or `reshard` of this pipeline ran meanwhile.") from None
        raise


async def _check_not_emptied(log: Log, deployment: Deployment, control: Control) -> None:
    """Before any store is opened, since one that is behind its changelog's start is wiped."""
    changelogs = await partitions_of(log, [deployment.changelog(0).topic])
    spans = await log.spans([partition for partition in changelogs if control.has_started(partition.number)])
    for partition, span in spans.items():
        if span.start == span.end:
            raise _state_lost(f"The changelog {partition} is empty", deployment.pipeline)


def _state_lost(problem: str, pipeline: Pipeline) -> DamageError:
    return DamageError(
        f"{problem}, and it held this pipeline's state. Any state folder is now the only copy. Restore the topic "
        f"from a backup or a mirror, or start over with `stream-dedupe reset CONFIG {pipeline.name}`."
    )


async def _check_present(log: Log, deployment: Deployment) -> None:
    pipeline = deployment.pipeline
    own, output = [deployment.changelog(0).topic, deployment.inbox(0).topic], pipeline.output
    needed = [*own, output] if output == deployment.generation.meaning["output"] else own
    if len(existing := await log.partition_counts(needed)) < len(needed):
        # The broker that was asked may not have heard of a new topic yet.
        await asyncio.sleep(_METADATA_LAG_S)
        existing = await log.partition_counts(needed)
    reset = f"`stream-dedupe reset CONFIG {pipeline.name}`"
    for topic in own:
        if topic not in existing:
            raise _state_lost(f"The topic {topic} is gone", pipeline)
    if output in needed and output not in existing:
        raise DamageError(
            f"The output {output} was deleted, and what it held will not be emitted again. "
            f"To fill it anew, run {reset}. To go on without those records, create the topic again."
        )
