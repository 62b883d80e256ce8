"""A shard's RocksDB: a local copy of its changelog, which may lag that log and never leads it."""

import asyncio
import shutil
from collections import deque
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager, suppress
from pathlib import Path

import rocksdict
from rocksdict import BlockBasedOptions, Cache, DBCompactionStyle, DBCompressionType, Options, Rdict, WriteBatch

from stream_dedupe.errors import DedupeError, UnavailableError
from stream_dedupe.strategies.view import Changes

FIRST_KEY, END_KEY = b"\x01", b"\xff"
"""Every entry lies between these."""

_BOOKMARK = b"\x00bookmark"
_MOST_WRITE_BYTES = 300 * 2**20
_WORTH_A_FILE = 100_000
_GET_KEYS = 512
"""RocksDB sets up some hundred bytes for each key of a multi-get, which should stay in the processor's cache."""


class CorruptStoreError(UnavailableError):
    """The store was damaged and has been wiped, so the next start restores it."""


class Memory:
    """One budget for every store of a process: a shared cache, and for each store a share for recent writes."""

    def __init__(self, total_bytes: int, stores: int = 1) -> None:
        self.write_bytes = min(total_bytes * 3 // 4 // stores, _MOST_WRITE_BYTES)
        # An LRU cache's shards are too small for a large file's Bloom filter, which is then read for every lookup.
        self.cache = Cache.new_hyper_clock_cache(total_bytes - stores * self.write_bytes, 0)


class Store:
    """Holds a `StateView`, and a bookmark that is written atomically with each batch of changes."""

    def __init__(self, folder: Path, memory: Memory, *, write_bytes: int | None = None) -> None:
        self.folder = folder
        self._options = _options(memory.cache, write_bytes or memory.write_bytes)
        self._db: Rdict | None = None
        with suppress(CorruptStoreError):
            self._open()

    def get_many(self, keys: list[bytes]) -> list[bytes | None]:
        values: list[bytes | None] = []
        with self._guarded() as db:
            for start in range(0, len(keys), _GET_KEYS):
                values += db.get(keys[start : start + _GET_KEYS])  # type: ignore[arg-type]
        return values

    def scan(self, start: bytes, end: bytes, limit: int, room: int = 2**62) -> list[tuple[bytes, bytes]]:
        """Also stops once the values have taken `room` bytes."""
        entries: list[tuple[bytes, bytes]] = []
        with self._guarded() as db:
            options = rocksdict.ReadOptions()
            options.fill_cache(False)  # type: ignore[call-arg]
            options.set_iterate_upper_bound(end)
            cursor = db.iter(options)
            cursor.seek(start)
            valid, key, value, advance = cursor.valid, cursor.key, cursor.value, cursor.next
            while len(entries) < limit and room > 0 and valid() and (found := key()) < end:
                entries.append((found, stored := value()))
                room -= len(stored)
                advance()
            cursor.status()
        return entries

    def slice(self, start: bytes, limit: int, room: int) -> tuple[list[tuple[bytes, bytes]], bytes | None]:
        """Entries of any kind, bounded as in `scan`, and the key to go on from if there are more."""
        entries = self.scan(start, END_KEY, limit, room)
        rest = self.scan(entries[-1][0] + b"\0", END_KEY, 1) if entries else []
        return entries, rest[0][0] if rest else None

    def bookmark(self) -> bytes | None:
        with self._guarded() as db:
            return db.get(_BOOKMARK)

    def apply(self, changes: Changes, bookmark: bytes = b"") -> None:
        """Quickest when the keys are in order."""
        batch = WriteBatch(raw_mode=True)
        if all(changes.values()):
            deque(map(batch.put, changes, changes.values()), maxlen=0)
        else:
            for key, value in changes.items():
                if value is None:
                    batch.delete(key)
                else:
                    batch.put(key, value)
        batch.put(_BOOKMARK, bookmark)
        with self._guarded() as db:
            db.write(batch, _UNLOGGED)

    def ingest(self, changes: Changes, bookmark: bytes) -> None:
        """As `apply`, for changes in any order. Very many go in as one new file, as atomic as a write batch."""
        keys = sorted(changes)
        if len(keys) < _WORTH_A_FILE:
            return Store.apply(self, {key: changes[key] for key in keys}, bookmark)
        path, moving = str(self.folder / "incoming"), rocksdict.IngestExternalFileOptions()
        moving.set_move_files(True)
        with self._guarded() as db:
            writer = rocksdict.SstFileWriter(self._options)
            writer.open(path)
            writer[_BOOKMARK] = bookmark
            for key, value in zip(keys, map(changes.__getitem__, keys)):
                if value is None:
                    del writer[key]
                else:
                    writer[key] = value
            writer.finish()
            return db.ingest_external_file([path], moving)

    def estimated_entries(self) -> int:
        """Counts replaced versions too, until a compaction drops them."""
        with self._guarded() as db:
            return db.property_int_value("rocksdb.estimate-num-keys") or 0

    def size_bytes(self) -> int:
        with self._guarded() as db:
            sizes = ["rocksdb.total-sst-files-size", "rocksdb.cur-size-all-mem-tables"]
            return sum(db.property_int_value(name) or 0 for name in sizes)

    async def purge(self) -> None:
        """Rewrite every file, so that none holds a deleted or replaced value."""
        bookmark = self.bookmark()
        self.close()
        options = rocksdict.CompactOptions()
        options.set_bottommost_level_compaction(rocksdict.BottommostLevelCompaction.force())
        # A large store takes a while, and the group wants its heartbeats. Leaving the block waits for the thread.
        with self._guarded() as db, ThreadPoolExecutor(1) as thread:
            compaction = thread.submit(db.compact_range, None, None, options)
            if not wait([compaction], timeout=1).done:
                await asyncio.wrap_future(compaction)
            compaction.result()
        # The manifest names the first and last key of each old file until it is written anew, on opening.
        self.close()
        if self.bookmark() != bookmark:
            raise UnavailableError(f"Cannot write to {self.folder}. Nothing is lost; check that its disk has room.")

    def wipe(self) -> None:
        self.close()
        shutil.rmtree(self.folder, ignore_errors=True)

    def close(self) -> None:
        """Flush and release the folder. The next use opens it again."""
        db, self._db = self._db, None
        if db is not None:
            # What cannot be flushed is read from the changelog at the next start.
            with suppress(Exception):
                db.close()

    def _open(self) -> None:
        with self._guarded():
            pass

    @contextmanager
    def _guarded(self) -> Iterator[Rdict]:
        """rocksdict raises a bare Exception for everything, so its text is all there is to go by."""
        try:
            if self._db is None:
                self.folder.mkdir(parents=True, exist_ok=True)
                # Unless its family is named, a store that is opened again gets a small cache of its own.
                self._db = Rdict(str(self.folder), self._options, column_families={"default": self._options})
            yield self._db
        except Exception as error:
            text = str(error)
            self.close()
            if "lock" in text.lower() and "LOCK" in text:
                raise DedupeError(f"{self.folder} is in use. Give each worker a state folder of its own.") from None
            if isinstance(error, PermissionError) or "Permission denied" in text or "Read-only" in text:
                raise DedupeError(f"Cannot write to {self.folder}. Set state.dir to a writable folder.") from None
            if "No space left" in text or "quota" in text or "Too many open files" in text or "File too large" in text:
                raise UnavailableError(
                    f"Cannot write to {self.folder}: {text}. Nothing is lost; free some up."
                ) from None
            if text.startswith(("Corruption", "IO error", "Invalid argument", "NotFound", "Not implemented")):
                self.wipe()
                raise CorruptStoreError(f"{self.folder} was damaged ({text}). Restoring it from Kafka.") from None
            raise


def _options(cache: Cache, write_bytes: int) -> Options:
    table = BlockBasedOptions()
    table.set_block_cache(cache)
    table.set_bloom_filter(10, False)
    table.set_cache_index_and_filter_blocks(True)
    options = Options(raw_mode=True)
    options.create_if_missing(True)
    options.set_block_based_table_factory(table)
    # One buffer fills while the other is flushed. A larger one than this is slower to search.
    options.set_write_buffer_size(min(write_bytes // 2, 64 * 2**20))
    options.set_max_write_buffer_number(2)
    # With one writing thread this changes no order. RocksDB uses a batch's insert hint only in this mode.
    options.set_unordered_write(True)
    options.set_memtable_whole_key_filtering(True)
    options.set_memtable_prefix_bloom_ratio(0.05)
    options.set_compaction_style(DBCompactionStyle.universal())
    universal = rocksdict.UniversalCompactOptions()
    universal.max_size_amplification_percent = 100
    options.set_universal_compaction_options(universal)
    options.set_compression_type(DBCompressionType.none())
    options.set_bottommost_compression_type(DBCompressionType.lz4())
    options.set_keep_log_file_num(2)
    options.set_max_log_file_size(2**20)
    return options


# The changelog is the write-ahead log.
_UNLOGGED = rocksdict.WriteOptions()
_UNLOGGED.disable_wal = True  # type: ignore[method-assign,assignment]
_UNLOGGED.memtable_insert_hint_per_batch = True
