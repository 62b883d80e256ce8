"""The changelog's format.

A transaction logs its changes as one MessagePack map, cut into records with no key, and then one record with the key
`header`. The header has all that a restart needs besides the state, so any earlier part of the log that the sweep has
logged again can be trimmed.
"""

from collections.abc import Iterator

import msgspec
from msgspec import Struct, field

from stream_dedupe.errors import DamageError
from stream_dedupe.records.batch import Messages, Records
from stream_dedupe.records.position import Partition, Position
from stream_dedupe.strategies.view import Changes

VERSION = 1

_PART_BYTES = 900_000
_HEADER_KEY = b"header"


class SweepProgress(Struct, frozen=True):
    complete_from: int = 0
    """The log holds the whole state from this offset on."""
    logged: int = 0
    """Entries logged from `complete_from` on."""
    swept: int = 0
    """Entries logged in the course of the last whole sweep."""
    cursor: bytes | None = None
    """The next key to visit, while a sweep is under way."""
    started_at: int = 0
    """Where the log ended when the latest sweep began."""
    logged_before_start: int = 0
    started_clock_ms: int = 0
    purges: int = 0
    """How many purges had been asked for when the latest sweep began."""


class Header(Struct, frozen=True, kw_only=True):
    version: int = VERSION
    changelog_id: str
    settings_digest: str
    seed: int
    positions: dict[Partition, Position] = {}
    written: dict[Partition, int] = {}
    """Where this writer's records end in each partition, as of this transaction."""
    files: dict[str, bytes] = {}
    """For each source, the file being read and the row reached."""
    marks: dict[Partition, tuple[int, int]] = {}
    """With a window: how far each input partition has been handled, and its newest timestamp."""
    clock_ms: int = 0
    row_version: int = 0
    replayed: int = 0
    """The rejected topic has been replayed up to this offset."""
    purges: int = 0
    sweep: SweepProgress = field(default_factory=SweepProgress)
    state_bytes: int = 0
    """The size of the writer's store, for `status`."""
    sealed: bool = False
    """The changelog was retired by `reset` or `reshard`, and no shard may add to it."""


class _Versioned(Struct):
    version: int


def pack(changes: Changes) -> bytes:
    return msgspec.msgpack.encode(changes) if changes else b""


def unpack(packed: bytes) -> Changes:
    return msgspec.msgpack.decode(packed, type=Changes) if packed else {}


def encode(packed: bytes, header: Header | None, now_ms: int) -> Messages:
    """The records for what `pack` made of a transaction's changes, and for its header unless that is to follow."""
    messages = Messages()
    for start in range(0, len(packed), _PART_BYTES):
        messages.add(None, packed[start : start + _PART_BYTES], now_ms)
    if header:
        messages.add(_HEADER_KEY, msgspec.msgpack.encode(header), now_ms)
    return messages


class Decoder:
    """Puts transactions together again, however reading cut them up."""

    def __init__(self) -> None:
        self._parts: list[bytes] = []

    def feed(self, records: Records) -> Iterator[tuple[Changes, Header, int]]:
        """Each transaction that these records complete, with the offset after it."""
        for index, (key, value) in enumerate(zip(records.keys, records.values)):
            if key != _HEADER_KEY:
                self._parts.append(value or b"")
                continue
            parts, self._parts = self._parts, []
            try:
                if (version := msgspec.msgpack.decode(value or b"", type=_Versioned).version) > VERSION:
                    raise DamageError(f"The changelog is in format {version}. Upgrade stream-dedupe to read it.")
                header = msgspec.msgpack.decode(value or b"", type=Header)
                changes = unpack(b"".join(parts))
            except msgspec.DecodeError:
                raise DamageError(
                    f"The changelog cannot be read at {records.origins[index].describe(records.offsets[index])}: it "
                    "was trimmed, or something else wrote to it. Run `stream-dedupe reset` to start over."
                ) from None
            yield changes, header, records.offsets[index] + 1


class Bookmark(Struct, frozen=True):
    """What a local store is a copy of, and up to where."""

    generation: int
    header: Header
    next_offset: int
    copied_from: int
    """The offset at which this copy began."""
    purged: int
    """How many purges this copy's files have been rewritten for."""

    def pack(self) -> bytes:
        return msgspec.msgpack.encode(self)

    @staticmethod
    def unpack(data: bytes | None) -> "Bookmark | None":
        return msgspec.msgpack.decode(data, type=Bookmark) if data else None
