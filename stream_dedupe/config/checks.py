"""Settings that are well formed but do not go together. Each check raises ValueError, naming the setting."""

import re
from collections.abc import Iterable

from stream_dedupe.config.kafka import TOPIC_NAME
from stream_dedupe.config.pipeline import Pipeline, SourceSettings
from stream_dedupe.config.strategies import BY_RECORD, LOADS, TRAITS, UPSERTS
from stream_dedupe.config.units import changed_settings
from stream_dedupe.records.fields import KAFKA_KEY, is_in_value

_SINGLE_SOURCE = (*BY_RECORD, *LOADS)
_APPLIES_TO = {
    **dict.fromkeys(["input", "files", "format", "schema_registry", "rows_at"], _SINGLE_SOURCE),
    **dict.fromkeys(["sources", "match", "not_identifying", "rules", "max_members"], ("golden",)),
    **dict.fromkeys(["window", "mode"], ("exact", "first")),
    **dict.fromkeys(["sort_key", "prefer"], ("latest", "full_refresh")),
    "key": tuple(name for name in _SINGLE_SOURCE if TRAITS[name].key != "none"),
    "delete_when": ("latest", "drop_and_load"),
    "deletes": UPSERTS,
    "identical_rows": LOADS,
    "load_timeout": ("latest", *LOADS),
    "max_shrink": ("latest", "full_refresh"),
}
_FORMAT_APPLIES_TO = {"bytes": BY_RECORD, "cloudevents": ("first",), "debezium": ("latest", "golden")}
_MERGE_RULE = re.compile(r"latest|latest_non_null|earliest|min|max|union|prefer:(.+)")


def check_pipeline(pipeline: Pipeline) -> None:
    strategy = pipeline.strategy
    for setting in changed_settings(pipeline):
        if strategy not in (strategies := _APPLIES_TO.get(setting, (strategy,))):
            raise ValueError(f'{setting} does not apply to strategy = "{strategy}", only to {", ".join(strategies)}')
    _require(not pipeline.rename, "rename belongs in a source of a golden pipeline")
    _require(pipeline.window != 0, "window must be longer than zero")
    _require(pipeline.mode == "drop" or not pipeline.dropped, 'mode = "mark" drops nothing, so remove dropped')
    _require(bool(pipeline.table) or not pipeline.child_tables, "child_tables needs a table")
    _require(pipeline.format != "bytes" or not pipeline.table, 'format = "bytes" has no fields to put in a table')
    _require(pipeline.format != "bytes" or pipeline.deletes != "row", 'deletes = "row" needs JSON values')
    for name in pipeline.ignore:
        _require(is_in_value(name) or name == KAFKA_KEY, f"ignore names {name}, which is never compared")
    try:
        pipeline.start_ms  # noqa: B018
    except ValueError:
        raise ValueError('start_at must be "earliest", "latest" or a time such as "2026-01-31T08:00:00Z"') from None
    if strategy == "golden":
        _check_golden(pipeline)
    elif pipeline.key:
        for name in pipeline.normalize:
            _require(name in pipeline.key, f"normalize names {name}, which is not in key")
    _check_shards(pipeline)
    for name, source in pipeline.all_sources.items():
        try:
            _check_source(source, pipeline)
        except ValueError as error:
            raise ValueError(f"sources.{name}: {error}" if name else str(error)) from None


def check_topic_names(pipelines: Iterable[Pipeline]) -> None:
    writers: dict[str, str] = {}
    for pipeline in pipelines:
        written = [pipeline.output, pipeline.rejected_topic, *filter(None, [pipeline.dropped])]
        read = pipeline.input_topics
        for topic in read + written:
            _require(bool(TOPIC_NAME.fullmatch(topic)), f"pipelines.{pipeline.name}: {topic!r} is no valid topic name")
            _require((read + written).count(topic) == 1, f"pipelines.{pipeline.name} uses the topic {topic} twice")
        for topic in written:
            other = writers.setdefault(topic, pipeline.name)
            _require(other == pipeline.name, f"pipelines {other} and {pipeline.name} both write to {topic}")


def _check_source(source: SourceSettings, pipeline: Pipeline) -> None:
    strategy = pipeline.strategy
    _require(bool(source.inputs), "input is missing: name the topic to read")
    strategies = _FORMAT_APPLIES_TO.get(source.format, (strategy,))
    _require(strategy in strategies, f'format = "{source.format}" needs strategy = "{strategies[0]}"')
    _require(len(set(source.key)) == len(source.key), "key names a field twice")
    if source.format == "cloudevents":
        _require(not source.key, 'format = "cloudevents" takes its key from source and id, so remove key')
    elif source.format != "debezium" and TRAITS[strategy].key == "required":
        _require(bool(source.key), f'strategy = "{strategy}" needs key, such as key = ["id"]')
    _require(bool(source.key) or not source.sort_key or source.format == "debezium", "sort_key needs key")
    if source.format == "bytes":
        named = [*source.key, *source.sort_key, *source.delete_when, *pipeline.ignore, *pipeline.types]
        for name in filter(is_in_value, [*named, *pipeline.normalize]):
            raise ValueError(f'format = "bytes" does not parse values, so it cannot find the field {name}')
    if source.format != "json":
        _require(not source.files and not source.rows_at, 'files and rows_at need format = "json"')
    _require(not (source.files and source.schema_registry), "schema_registry does not apply to files")


def _check_golden(pipeline: Pipeline) -> None:
    _require(bool(pipeline.sources), f"a golden pipeline needs [pipelines.{pipeline.name}.sources.NAME] sections")
    _require(bool(pipeline.match) and all(pipeline.match), 'a golden pipeline needs match, such as [["email"]]')
    for name in pipeline.sources:
        _require(bool(re.fullmatch(r"[A-Za-z][\w-]*", name, re.ASCII)), f"the source name {name!r} is not a plain word")
    for field, rule in pipeline.rules.items():
        match = _MERGE_RULE.fullmatch(rule)
        if match is None:
            raise ValueError(f"rules.{field} must be latest, latest_non_null, earliest, min, max, union or prefer:A,B")
        for source in match[1].split(",") if match[1] else []:
            _require(source.strip() in pipeline.sources, f"rules.{field} prefers {source}, which is not a source")


def _check_shards(pipeline: Pipeline) -> None:
    if pipeline.shards == 1 and pipeline.shard_by == "key":
        return
    if pipeline.strategy == "golden":
        raise ValueError("shards does not apply to golden records: any two records may match, so they share one state")
    if pipeline.strategy in LOADS:
        raise ValueError(f"shards does not apply to {pipeline.strategy}: a load must take effect whole, in one place")
    _require(pipeline.shard_by == "key" or not pipeline.files, 'shard_by = "partition" does not apply to files')


def _require(condition: bool, problem: str) -> None:
    if not condition:
        raise ValueError(problem)
