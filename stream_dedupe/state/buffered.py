"""A store for keys that are written again and again."""

from collections.abc import Collection, Iterator
from contextlib import suppress
from io import BytesIO
from itertools import compress
from operator import not_
from pathlib import Path
from typing import Any

from stream_dedupe.errors import DedupeError
from stream_dedupe.state.store import Memory, Store
from stream_dedupe.strategies.view import Changes

_ENTRY_OVERHEAD_BYTES = 125
"""What Python spends on two bytes objects and their place in a dict."""
_MOST_BYTES = 256 * 2**20
"""Writing out more than this at once would hold up the event loop for many seconds."""


def open_store(folder: Path, memory: Memory, *, rewrites_keys: bool) -> Store:
    return (BufferedStore if rewrites_keys else Store)(folder, memory)


class BufferedStore(Store):
    """Holds recent changes in a dict, which is several times quicker than a memtable and keeps one version of a key.

    They reach RocksDB all at once, with the newest bookmark. Until then the disk lags, as it always may.
    """

    def __init__(self, folder: Path, memory: Memory) -> None:
        self._recent: Changes = {}
        self._recent_bookmark: bytes | None = None
        self._entry_bytes = 0.0
        self._most_bytes = min(_MOST_BYTES, memory.write_bytes * 7 // 8)
        super().__init__(folder, memory, write_bytes=memory.write_bytes - self._most_bytes)

    def get_many(self, keys: list[bytes]) -> list[bytes | None]:
        recent = self._recent
        found = list(map(recent.get, keys))
        if all(found) or super().bookmark() is None:
            return found
        missing = sorted(key for key in compress(keys, map(not_, found)) if key not in recent)
        stored = dict(zip(missing, super().get_many(missing)))
        return list(map(stored.get, keys, found))

    def scan(self, start: bytes, end: bytes, limit: int, room: int = 2**62) -> list[tuple[bytes, bytes]]:
        self._spill()
        return super().scan(start, end, limit, room)

    def bookmark(self) -> bytes | None:
        return super().bookmark() if self._recent_bookmark is None else self._recent_bookmark

    def apply(self, changes: Changes, bookmark: bytes = b"") -> None:
        self._recent.update(zip(_copies(changes), _copies(changes.values())) if all(changes.values()) else changes)
        self._recent_bookmark = bookmark
        if changes:
            # The mean size of an entry, weighted towards the latest, since those replace the older ones.
            size = sum(map(len, changes)) + sum(map(len, filter(None, changes.values())))
            self._entry_bytes += (size - self._entry_bytes * len(changes)) / len(self._recent)
        if self._recent_bytes() > self._most_bytes:
            self._spill()

    def estimated_entries(self) -> int:
        return super().estimated_entries() + len(self._recent)

    def size_bytes(self) -> int:
        return super().size_bytes() + int(self._entry_bytes * len(self._recent))

    def close(self) -> None:
        with suppress(DedupeError):
            self._spill()
        super().close()

    def wipe(self) -> None:
        self._recent, self._recent_bookmark = {}, None
        super().wipe()

    def _recent_bytes(self) -> float:
        return len(self._recent) * (self._entry_bytes + _ENTRY_OVERHEAD_BYTES)

    def _spill(self) -> None:
        recent, bookmark = self._recent, self._recent_bookmark
        # If the write fails these are dropped all the same: the store is then as a crash would leave it.
        self._recent, self._recent_bookmark = {}, None
        if bookmark is not None:
            self.ingest(recent, bookmark)


def _copies(items: Collection[Any]) -> Iterator[bytes]:
    """Each is made as it is needed, and so takes the memory of the entry that was just replaced.

    Keeping the originals would leave holes all over the heap, and parsing into those is a quarter slower.
    """
    return map(BytesIO(b"".join(items)).read, map(len, items))
