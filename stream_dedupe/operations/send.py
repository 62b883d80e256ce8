"""Putting files into a pipeline's input: their rows or, where the pipeline reads files itself, a manifest."""

import asyncio
import time
import uuid
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import msgspec
import numpy as np

from stream_dedupe.config.files import FileLayout, FileSettings
from stream_dedupe.config.pipeline import Pipeline
from stream_dedupe.config.settings import Config
from stream_dedupe.config.strategies import LOADS
from stream_dedupe.errors import BadFileError, BadRecordError, ConfigError, DedupeError, UnavailableError
from stream_dedupe.kafka.cluster import KafkaCluster
from stream_dedupe.kafka.log import Log
from stream_dedupe.kafka.scan import counts_of_all
from stream_dedupe.records.batch import Messages
from stream_dedupe.records.fields import locate, lookup
from stream_dedupe.records.headers import ROW
from stream_dedupe.records.instants import read_instant
from stream_dedupe.records.json import dumps, loads
from stream_dedupe.records.keys import row_keys
from stream_dedupe.records.parser import Rules, typed
from stream_dedupe.records.position import Partition
from stream_dedupe.records.types import FieldType, Spelling, convert
from stream_dedupe.service.limits import Limits
from stream_dedupe.service.topics import ensure_topics, input_topics
from stream_dedupe.sources.files.load_headers import marker_headers, row_headers
from stream_dedupe.sources.files.manifests import MAX_LOAD_ID, Entry, Manifest
from stream_dedupe.sources.files.root import Version, joint_digest
from stream_dedupe.sources.files.source import open_root
from stream_dedupe.sources.formats import read_path
from stream_dedupe.sources.formats.reading import STDIN, display_name
from stream_dedupe.strategies.keyed import java_hashes

_REFUSALS = {
    "too_large": "it is too large for the input topic. Raise that topic's max.message.bytes.",
    "bad_timestamp": "its timestamp is further from now than the input topic's message.timestamp.*.max.ms allows.",
}


@dataclass(frozen=True)
class Sending:
    """What to send. Each field but `files` and `layout` is the flag of the same name."""

    files: Sequence[str]
    source: str | None = None
    layout: FileLayout = field(default_factory=FileLayout)
    kafka_key: str | None = None
    timestamp: str | None = None
    refresh: bool = False
    load_id: str | None = None
    expect_rows: int | None = None
    force: bool = False


@dataclass
class Sent:
    topic: str
    rows: int | None = None
    """None if a manifest was sent."""
    load_id: str | None = None


async def send_files(config: Config, name: str, sending: Sending) -> Sent:
    """Returns once Kafka holds it all. A load that cannot be sent whole is marked as failed, and changes nothing."""
    pipeline = config.pipeline(name)
    source_name = pipeline.source_named(sending.source)
    source = pipeline.all_sources[source_name]
    sent = Sent(source.inputs[0], load_id=_load_id(pipeline, sending))
    manifest = _manifest(source.files, sending, sent.load_id) if source.files else None
    if manifest is None:
        for file in sending.files:
            if file != STDIN and not Path(file).exists():
                raise BadFileError(f"{file} does not exist, so nothing was sent. Check the path.")

    async with KafkaCluster(config.kafka).connect() as log:
        await ensure_topics(log, config.kafka, [topic for topic in input_topics(pipeline) if topic.name == sent.topic])
        if manifest is not None:
            await log.append({Partition(sent.topic, 0): Messages([None], [manifest], [()], [_now_ms()])})
        else:
            # A load is one whole, and in one partition a second attempt cannot mingle with the first.
            partitions = 1 if pipeline.strategy in LOADS else (await counts_of_all(log, [sent.topic]))[sent.topic]
            limits = Limits.of(await log.topic_settings(sent.topic))
            batches = _batches(sending, pipeline.rules_for(source_name), limits)
            await _send_rows(log, batches, partitions, sending, sent)
    return sent


def _load_id(pipeline: Pipeline, sending: Sending) -> str | None:
    """None if the files are no load."""
    if sending.refresh and not pipeline.takes_loads:
        raise ConfigError(f'--refresh needs strategy = "latest", and {pipeline.name} has "{pipeline.strategy}".')
    if not sending.refresh and pipeline.strategy not in LOADS:
        if sending.load_id is not None or sending.expect_rows is not None or sending.force:
            raise ConfigError("--load-id, --expect-rows and --force are for loads: a load strategy, or --refresh.")
        return None
    if sending.load_id is not None:
        if not 0 < len(sending.load_id) <= MAX_LOAD_ID or not sending.load_id.isprintable():
            raise ConfigError(f"--load-id must be 1 to {MAX_LOAD_ID} printable characters.")
        return sending.load_id
    # Only appending twice does harm. Any other load should apply whenever it is sent, as when going back to an old one.
    if pipeline.strategy == "full_refresh_append":
        if pipeline.files:
            root = open_root(pipeline.files)
            return joint_digest(root.stat(name) for name in _names(pipeline.files, sending.files)).hex()
        paths = [Path(file).resolve() for file in sending.files]
        if STDIN not in sending.files and all(path.is_file() for path in paths):
            return joint_digest(Version(ascii(p), p.stat().st_size, p.stat().st_mtime_ns) for p in paths).hex()
    return uuid.uuid4().hex


def _manifest(settings: FileSettings, sending: Sending, load_id: str | None) -> bytes:
    if sending.kafka_key or sending.timestamp or sending.expect_rows is not None or sending.layout != FileLayout():
        raise ConfigError(
            "This pipeline reads files itself, so it is sent a manifest and not rows. Leave out --kafka-key, "
            "--timestamp and --expect-rows, and put settings such as delimiter in its files section."
        )
    entries: list[Entry | str] = [Entry(name) for name in _names(settings, sending.files)]
    return msgspec.json.encode(Manifest(files=entries, load_id=load_id, refresh=sending.refresh, force=sending.force))


def _names(settings: FileSettings, files: Sequence[str]) -> list[str]:
    """Each file's name under the root. A relative path starts here or, if there is no such file, at the root."""
    root = open_root(settings)
    try:
        uris = [str(Path(file).absolute()) if Path(file).exists() else file for file in files]
        return [root.stat(root.name_of(uri)).name for uri in uris]
    except BadFileError as error:
        raise ConfigError(f"Nothing was sent. This pipeline reads its files from {settings.root}. {error}") from None


async def _send_rows(log: Log, batches: Iterator[Messages], partitions: int, sending: Sending, sent: Sent) -> None:
    load_id = sent.load_id and sent.load_id.encode()
    sent.rows = 0

    async def end_load(load_id: bytes, failure: str | None) -> None:
        headers = marker_headers(load_id, sent.rows or 0, force=sending.force, failure=failure)
        await log.append({Partition(sent.topic, 0): Messages([None], [None], [headers], [_now_ms()])})

    try:
        for batch in batches:
            if load_id:
                numbered = row_headers(load_id, sent.rows + 1, len(batch))
                batch.headers = [(*own, *more) for own, more in zip(batch.headers, numbered)]
            await log.append(_partitioned(batch, sent.topic, partitions))
            sent.rows += len(batch)
        if sending.expect_rows not in (None, sent.rows):
            raise BadFileError(f"--expect-rows is {sending.expect_rows}, but the files hold {sent.rows} rows.")
    except (DedupeError, OSError, asyncio.CancelledError) as error:
        # If Kafka is away the load gets no marker, and times out.
        if load_id and not isinstance(error, UnavailableError):
            with suppress(DedupeError):
                await end_load(load_id, str(error) or "the sender was interrupted")
        if not isinstance(error, DedupeError):
            raise
        outcome = "The load changes nothing, and can be sent again." if load_id else f"{sent.rows} rows were sent."
        raise type(error)(f"{error}\n{outcome}") from None
    if load_id:
        await end_load(load_id, None)


def _batches(sending: Sending, rules: Rules, limits: Limits) -> Iterator[Messages]:
    # The pipeline would look for `rows_at` in each row, unless told that it is one.
    headers = () if rules.rows_at is None else ((ROW, b""),)
    spelling = Spelling(sending.layout.date_order or rules.spelling.date_order, sending.layout.decimal)
    # The pipeline will not know the flags, so the declared fields that they settle are converted here.
    types = rules.types if spelling != rules.spelling else {}
    for file in sending.files:
        rows_before = 0
        for rows in read_path(file, sending.layout, rows_at=rules.rows_at):
            count = len(rows)
            batch = Messages([None] * count, [*rows], [headers] * count, [_now_ms()] * count)
            problems = _fill_in(batch, sending, types, spelling) or _refused(batch, limits)
            for index, problem in sorted(problems.items()):
                raise BadFileError(f"{display_name(file)}, row {rows_before + index + 1}: {problem}")
            rows_before += count
            yield batch


def _fill_in(batch: Messages, sending: Sending, types: Mapping[str, FieldType], spelling: Spelling) -> dict[int, str]:
    """Set what is taken from the rows' fields. Stops at the first problem, and returns it by its index."""
    for index, row in enumerate(batch.values if sending.kafka_key or sending.timestamp or types else ()):
        try:
            document = loads(row or b"")
            if sending.kafka_key:
                batch.keys[index] = _key(document, sending.kafka_key)
            if sending.timestamp:
                batch.timestamps[index] = _timestamp_ms(document, sending.timestamp, spelling)
            if types:
                batch.values[index] = dumps(typed(document, types, spelling))
        except (ValueError, RecursionError, BadRecordError) as error:
            return {index: str(error)}
    return {}


def _refused(batch: Messages, limits: Limits) -> dict[int, str]:
    refusals = limits.refusals(batch.keys, batch.values, batch.headers, batch.timestamps, _now_ms())
    return {index: _REFUSALS[error.reason] for index, error in refusals.items()}


def _key(document: object, name: str) -> bytes | None:
    if locate(document, name) is None:
        raise ValueError(f"it has no field {name}, which --kafka-key names.")
    return row_keys({name: [lookup(document, name)]}, {})[0]


def _timestamp_ms(document: object, name: str, spelling: Spelling) -> int:
    text = convert(name, lookup(document, name), "timestamp", spelling)
    if text is None:
        raise ValueError(f"it has no value for {name}, which --timestamp names.")
    if (instant_ns := read_instant(text)) < 0:
        raise ValueError(f"its {name} is before 1970, which a Kafka timestamp cannot be.")
    return instant_ns // 10**6


def _partitioned(batch: Messages, topic: str, partitions: int) -> dict[Partition, Messages]:
    """Keys go where the Java client would put them. Rows with none share a partition, and so keep their order."""
    if partitions == 1 or batch.keys.count(None) == len(batch):
        return {Partition(topic, 0): batch}
    numbers = java_hashes(key or b"" for key in batch.keys) % partitions
    return {Partition(topic, n): batch.take(np.flatnonzero(numbers == n).tolist()) for n in np.unique(numbers).tolist()}


def _now_ms() -> int:
    return time.time_ns() // 10**6
