"""What `first` and `latest` store in common: state keys that carry their route, and where a record came from."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import groupby, repeat
from typing import Any, Self
from zlib import crc32

import numpy as np
from murmurhash2 import murmurhash2
from numpy.typing import NDArray

from stream_dedupe.records.batch import Origin, Records, Rows
from stream_dedupe.records.packing import pack
from stream_dedupe.strategies.view import Space

KEY_PREFIX_SIZE = 5
STAMP_SIZE = 14

Hashes = NDArray[np.int64]

_JAVA_SEED = 0x9747B28C
_FILE = 0xFFFFFF


def java_hashes(keys: Iterable[Any]) -> Hashes:
    """The hash by which Kafka's Java client picks a key's partition."""
    return np.fromiter(map(murmurhash2, keys, repeat(_JAVA_SEED)), np.int64) & 0x7FFFFFFF


@dataclass(frozen=True, slots=True)
class Routing:
    """How copies are brought together: a row belongs to shard `hash % shards`."""

    by_partition: bool = False
    by_kafka_key: bool = False
    """Rows with no key of their own go by their Kafka key where they have one, and otherwise by fingerprint."""

    def hashes(self, rows: Rows) -> Hashes:
        if self.by_partition:
            return np.array([origin.partition for origin in rows.origins], np.int64)
        if rows.row_keys or not self.by_kafka_key:
            return java_hashes(rows.row_keys or rows.fingerprints)
        return java_hashes([other if key is None else key for key, other in zip(rows.keys, rows.fingerprints)])


def state_keys(hashes: Hashes, identities: list[bytes], order: NDArray[np.int64] | None = None) -> list[bytes]:
    return pack((Space.KEYED[0], 1), (hashes, 4), identities, order=order)


def route_of(state_key: bytes) -> int | None:
    """The route hash in a state key. None for an entry that stays with shard 0."""
    return int.from_bytes(state_key[1:KEY_PREFIX_SIZE]) if state_key.startswith(Space.KEYED) else None


@dataclass(frozen=True, slots=True)
class Stamp:
    """When and where a kept record came from. Stored as 6 bytes of time, 3 of place and 5 of offset."""

    timestamp_ms: int
    place: int
    offset: int

    @classmethod
    def unpack(cls, data: bytes) -> Self:
        return cls(int.from_bytes(data[:6]), int.from_bytes(data[6:9]), int.from_bytes(data[9:STAMP_SIZE]))

    def describe(self, topics: list[str]) -> str:
        if self.place == _FILE:
            return f"row {self.offset} of a file"
        names = [topic for topic in topics if _place(Origin(topic)) >> 16 == self.place >> 16]
        return f"{' or '.join(names) or 'an earlier input'}, partition {self.place & 0xFFFF}, offset {self.offset}"


def stamp_parts(records: Records) -> list[tuple[NDArray[np.int64], int]]:
    """What `pack` makes the records' stamps of."""
    runs = [(_place(origin), len(list(run))) for origin, run in groupby(records.origins)]
    places = np.repeat([place for place, _ in runs], [length for _, length in runs])
    timestamps, offsets = (
        np.fromiter(column, np.int64, len(column)) for column in (records.timestamps, records.offsets)
    )
    return [(timestamps.clip(0, 2**48 - 1), 6), (places, 3), (offsets, 5)]


def _place(origin: Origin) -> int:
    return _FILE if origin.file is not None else crc32(origin.topic.encode()) % 255 << 16 | origin.partition & 0xFFFF
