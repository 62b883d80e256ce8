import contextlib
import json
import uuid

import pytest

from stream_dedupe.config.load import parse_config
from stream_dedupe.records.batch import Origin, Records
from stream_dedupe.records.position import Partition, Position
from stream_dedupe.sinks.sink import Sink
from tests.support.databases import run_sql
from tests.support.product import encode


@pytest.fixture(params=["sqlite", "duckdb", "postgresql"])
def url(request, tmp_path):
    if request.param == "postgresql":
        return request.getfixturevalue("postgres").url
    return f"{request.param}:///{tmp_path}/tables.{request.param}"


class Tables:
    """Feeds a sink with no broker. In queries, @ stands for the table's name."""

    def __init__(self, url, folder, settings, name=None, table=""):
        self.url, self.name = url, name or f"t{uuid.uuid4().hex[:10]}"
        text = f'[pipelines.p]\ninput = "in"\noutput = "out"\ntable = {{ url = "{url}", name = {json.dumps(self.name)}'
        self.pipeline = parse_config(f"{text}{table} }}\n{settings}", folder).pipelines["p"]
        self.offset = 0

    @property
    def positions(self):
        return {Partition("out", 0): Position(self.offset)}

    def records(self, rows):
        """A row is a value, or a pair of a key and a value. The key is otherwise the row's id, or its offset."""
        records = Records()
        for row in rows:
            key, value = row if isinstance(row, tuple) else (self.offset, row)
            if isinstance(row, dict):
                key = row.get("id", key)
            records.add(str(key).encode(errors="surrogatepass"), encode(value), 0)
            records.origins.append(Origin("out"))
            records.offsets.append(self.offset)
            self.offset += 1
        return records

    @contextlib.contextmanager
    def sink(self):
        with contextlib.closing(Sink(self.pipeline)) as sink:
            self.checkpoint = sink.open()
            yield sink

    def write(self, *rows):
        with self.sink() as sink:
            sink.write("out", self.records(rows))
            sink.commit(self.positions, 1)
        return self

    def query(self, query):
        names, rows = run_sql(self.url, query.replace("@", self.name))
        return [dict(zip(names, row)) for row in rows]

    def select(self, columns, suffix=""):
        rows = sorted((tuple(row.values()) for row in self.query(f"select {columns} from @{suffix}")), key=str)
        return rows if "," in columns else [value for (value,) in rows]


@pytest.fixture
def tables(url, tmp_path):
    return lambda settings="", **options: Tables(url, tmp_path, settings, **options)
