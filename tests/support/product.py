"""Drives the installed command from outside, as a user does."""

import contextlib
import json
import os
import shutil
import signal
import subprocess
import sys
import time
import uuid
from dataclasses import dataclass, field
from decimal import Decimal
from pathlib import Path

from tests.support.databases import run_sql

STREAM_DEDUPE = str(Path(sys.executable).with_name("stream-dedupe"))


@dataclass
class Record:
    """An input record with more than a value. A value is bytes, JSON text, None, or something to write as JSON."""

    value: object
    key: str | None = None
    partition: int = 0
    timestamp: int = 0
    headers: dict = field(default_factory=dict)


def encode(value):
    if value is None or isinstance(value, bytes):
        return value
    return (value if isinstance(value, str) else json.dumps(value)).encode()


def decode(value):
    return None if value is None else json.loads(value, parse_float=Decimal)


def product(*args, status=0, **options):
    """Runs the command to its end, and expects this exit status (or one of these) and no traceback."""
    done = subprocess.run([STREAM_DEDUPE, *map(str, args)], capture_output=True, text=True, timeout=180, **options)
    assert "Traceback" not in done.stderr, done.stderr[-3000:]
    assert done.returncode in (status if isinstance(status, tuple) else (status,)), (
        f"exit {done.returncode}: {done.stderr[-3000:]}"
    )
    return done


class Pipeline:
    """One pipeline with topics of its own. In settings and queries, @ stands for its name."""

    def __init__(self, broker, folder, settings, partitions=1, table=None, inputs=("in",)):
        self.broker, self.folder, self.inputs = broker, folder, inputs
        self.name = f"p{uuid.uuid4().hex[:10]}"
        self.input, self.output = f"{self.name}.in", f"{self.name}.out"
        self.table_url = f"sqlite:///{folder}/tables.db" if table is True else table
        self.workers = []
        for name in inputs:
            broker.create(f"{self.name}.{name}", partitions)
        self.configure(settings)

    def configure(self, settings, state="state", top=""):
        lines = [
            f'[kafka]\nbootstrap_servers = "{self.broker.address}"\n[state]\ndir = "{state}"\n{top}',
            f'[pipelines.{self.name}]\noutput = "{self.output}"',
        ]
        if self.inputs == ("in",):
            lines.append(f'input = "{self.input}"')
        if self.table_url:
            lines.append(f'table = {{ url = "{self.table_url}", name = "{self.name}" }}')
        self.settings = settings
        self.config = self.folder / f"{self.name}-{state}.toml"
        self.config.write_text("\n".join([*lines, settings.replace("@", self.name)]) + "\n")

    def send(self, *records, to="in"):
        producer, errors = self.broker.producer(), []
        for i, record in enumerate(records):
            record = record if isinstance(record, Record) else Record(record)
            producer.produce(
                f"{self.name}.{to}",
                encode(record.value),
                record.key,
                record.partition,
                timestamp=record.timestamp,
                headers=record.headers,
                on_delivery=lambda error, _: error and errors.append(error),
            )
            if i % 20_000 == 19_999:
                producer.flush(60)
        assert producer.flush(60) == 0 and not errors, errors[:1]
        return self

    def run(self):
        """Runs until caught up, and returns the summary's counts."""
        counts = json.loads(product("run", self.config, "--until-caught-up").stdout)["pipelines"][self.name]
        assert counts["read"] == sum(counts[n] for n in ("kept", "duplicate", "stale", "conflict", "rejected")), counts
        self.broker.settle(self.output)
        return counts

    def refusal(self):
        """Expects the run to fail, and returns what it said, less the folder, which is named after the test."""
        return product("run", self.config, "--until-caught-up", status=(1, 2)).stderr.replace(str(self.folder), "")

    def start(self, state="state", top=""):
        self.configure(self.settings, state, top)
        with (self.folder / f"{state}.log").open("a") as log:
            worker = subprocess.Popen(
                [STREAM_DEDUPE, "run", self.config], stdout=log, stderr=log, start_new_session=True
            )
        self.workers.append(worker)
        return worker

    def signal(self, worker, number=signal.SIGKILL):
        with contextlib.suppress(ProcessLookupError):
            os.killpg(worker.pid, number)
        if number in (signal.SIGKILL, signal.SIGTERM):
            status = worker.wait(60)
            self.workers.remove(worker)
            return status
        return None

    def kill_workers(self):
        for worker in list(self.workers):
            self.signal(worker)

    def log(self, state="state"):
        """What the workers that `start` began with this state folder have printed."""
        return (self.folder / f"{state}.log").read_text()

    def lose_disk(self, state="state"):
        shutil.rmtree(self.folder / state, ignore_errors=True)

    def write(self, name, content, age_s=600):
        """Puts a file under incoming/, last changed this long ago."""
        path = self.folder / "incoming" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        os.utime(path, (time.time() - age_s,) * 2)
        return path

    def records(self, suffix=""):
        return list(self.broker.read(self.output + suffix))

    def values(self, suffix=""):
        return [decode(record.value()) for record in self.records(suffix)]

    def reasons(self):
        return [dict(record.headers())["dedupe.reason"].decode() for record in self.records(".rejected")]

    def current(self, suffix=""):
        """The output as compaction would leave it: key to row."""
        rows = {record.key().decode(): decode(record.value()) for record in self.records(suffix)}
        return {key: row for key, row in rows.items() if row is not None}

    def sql(self, query):
        return run_sql(self.table_url, query.replace("@", self.name))

    def table(self, columns, suffix=""):
        """These columns of every row, in a fixed order; single values for a single column."""
        rows = sorted(self.sql(f"select {columns} from @{suffix}")[1], key=str)
        return rows if "," in columns else [value for (value,) in rows]
