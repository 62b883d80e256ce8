"""Batches of records, held as columns so that no step needs an object for each record."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from operator import itemgetter
from typing import Any, Self, TypeVar

import numpy as np
from msgspec import Struct, structs

T = TypeVar("T")
Headers = Sequence[tuple[str, bytes | None]]


def take(column: Sequence[T], indexes: Sequence[int]) -> list[T]:
    """The items at these indexes, in that order."""
    return _taker(indexes)(column)


def all_but(indexes: Iterable[int], count: int) -> list[int]:
    """The other indexes of a column of this length, in order."""
    others: list[int] = np.delete(np.arange(count), list(indexes)).tolist()
    return others


def _taker(indexes: Sequence[int]) -> Callable[[Sequence[T]], list[T]]:
    if len(indexes) < 2:
        return lambda column: [column[index] for index in indexes]
    pick = itemgetter(*indexes)
    return lambda column: list(pick(column))


def batch_bytes(values: Sequence[bytes | None]) -> int:
    """Each record counts for 100 bytes besides its value, which bounds a batch of tiny ones."""
    return 100 * len(values) + sum(map(len, filter(None, values)))


def header(headers: Headers, name: str) -> bytes | None:
    """The value of the last header with this name."""
    for found, value in reversed(headers):
        if found == name:
            return value
    return None


class Columns(Struct, array_like=True):
    """Lists of equal length. A column that does not apply to a batch stays empty."""

    def columns(self) -> tuple[list[Any], ...]:
        return structs.astuple(self)

    def __len__(self) -> int:
        return len(self.columns()[0])

    def __getitem__(self, span: slice) -> Self:
        return type(self)(*(column[span] for column in self.columns()))

    def take(self, indexes: Sequence[int]) -> Self:
        pick: Callable[[Sequence[Any]], list[Any]] = _taker(indexes)
        return type(self)(*(pick(column) if column else [] for column in self.columns()))

    def extend(self, other: Self) -> None:
        for mine, theirs in zip(self.columns(), other.columns()):
            mine += theirs


class Messages(Columns):
    """What Kafka stores of each record. A null value is a tombstone."""

    keys: list[bytes | None] = []
    values: list[bytes | None] = []
    headers: list[Headers] = []
    timestamps: list[int] = []

    def add(self, key: bytes | None, value: bytes | None, timestamp_ms: int, headers: Headers = ()) -> None:
        self.keys.append(key)
        self.values.append(value)
        self.headers.append(headers)
        self.timestamps.append(timestamp_ms)

    def size(self) -> int:
        """Roughly the bytes that these take in memory."""
        return batch_bytes(self.values)

    def cut(self, piece_bytes: int, least_records: int = 1) -> Iterator[Self]:
        """Pieces of equal length, and of roughly this `size` unless they would then be too short."""
        # A prime step, so that kinds of record that take turns are all in the sample.
        sample = self.values[::17]
        pieces = round(len(self) * batch_bytes(sample) / (piece_bytes * len(sample))) if sample else 0
        length = len(self) // max(1, min(pieces, len(self) // least_records)) + 1
        return (self if length > len(self) else self[start : start + length] for start in range(0, len(self), length))


class Origin(Struct, frozen=True, array_like=True):
    """Where records came from. Neighbours in a batch share one object."""

    topic: str = ""
    partition: int = 0
    file: str | None = None
    is_row: bool = False
    """The value was already taken out of its file or `rows_at` array, so it is plain JSON."""

    def describe(self, offset: int) -> str:
        return f"{self.file}, row {offset}" if self.file is not None else self.address(offset)

    def address(self, offset: int) -> str:
        """As `dedupe.source` gives it. For a file's row, the topic and partition are its manifest's."""
        return f"{self.topic}:{self.partition}:{offset}" + (f":{self.file}" if self.file is not None else "")


class Records(Messages):
    """Messages that were read from somewhere. The offset of a file's row is its number, from 1."""

    origins: list[Origin] = []
    offsets: list[int] = []

    @classmethod
    def of_rows(cls, values: Sequence[bytes | None], origin: Origin, *, first: int = 1, timestamp_ms: int = 0) -> Self:
        """Rows that were never Kafka records: they have no key and no headers."""
        count = len(values)
        numbers = list(range(first, first + count))
        return cls([None] * count, list(values), [()] * count, [timestamp_ms] * count, [origin] * count, numbers)


class Rows(Records):
    """Records that were parsed and found sound: all that a strategy needs to know of each."""

    contents: list[bytes | None] = []
    """The row as JSON. It is the value itself, unless the value is an envelope or is not JSON."""
    fingerprints: list[bytes] = []
    row_keys: list[bytes] = []
    """The text of the row's `key`, which is also its Kafka key in an upsert topic. Empty when there is no `key`."""
    sort_values: list[bytes] = []
    """Bytes that compare in the order of `sort_key`. An empty value means that arrival decides."""
    deletes: list[bool] = []

    def records(self) -> Records:
        return Records(self.keys, self.values, self.headers, self.timestamps, self.origins, self.offsets)


class SetAside(Records):
    """Records that were dropped or rejected, as they came, and why."""

    reasons: list[str] = []
    details: list[str] = []

    def put(self, records: Records, index: int, reason: str, detail: str = "") -> None:
        self.add(records.keys[index], records.values[index], records.timestamps[index], records.headers[index])
        self.origins.append(records.origins[index])
        self.offsets.append(records.offsets[index])
        self.reasons.append(reason)
        self.details.append(detail)
